"""Series that fill an interval of their owner, as the measurements of a hospital stay do.

A free series would end long before or after the interval. So the owner's model samples the length of each
series and the position of its last time, as hidden columns, and the series is generated to reach them.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import permutations

import numpy as np

from tabdit._data.database_schema import ForeignKey
from tabdit._program.cells import MISSING, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._relational.rows import Context, TableRows, compute_instants
from tabdit._relational.spec import HiddenColumn, TableSpec

LENGTH_NAME = "(series length)"
LAST_TIME_NAME = "(last time)"

_MAX_TIME_COLUMNS = 6
_MIN_SERIES_COUNT = 10
_MIN_INSIDE_FRACTION = 0.5
# In the median series, at most this fraction of the interval lies after the last row.
_MAX_UNFILLED_FRACTION = 0.25
_POSITIONS_PER_INTERVAL = 1000


def _get_time_metadata(spec: TableSpec) -> ColumnMetadata | None:
    return None if spec.time_column is None else spec.metadata[spec.time_column]


def _get_interval(owner: TableRows, columns: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (owners,) ends and durations in microseconds, with NaN unless the duration is positive."""
    start, end = (compute_instants(owner.cells[:, column], owner.spec.metadata[column]) for column in columns)
    is_valid = end > start
    return np.where(is_valid, end, np.nan), np.where(is_valid, end - start, np.nan)


def compute_last_times(times: np.ndarray, owners: np.ndarray, owner_count: int) -> np.ndarray:
    """Return the (owners,) largest finite of the (rows,) `times` of the (rows,) `owners`, or MISSING."""
    last_times = np.full(owner_count, MISSING)
    np.maximum.at(last_times, owners[is_finite(times)], times[is_finite(times)])
    return last_times


def _iter_filled_intervals(
    owner: TableRows, instants: np.ndarray, owners: np.ndarray, last_instants: np.ndarray
) -> Iterator[tuple[float, tuple[int, int]]]:
    """Yield the fraction of the (rows,) `instants` in each interval that they fill, and its two columns."""
    time_columns = [index for index, column in enumerate(owner.spec.modeled_metadata) if column.time_grid]
    for start_column, end_column in permutations(time_columns[:_MAX_TIME_COLUMNS], 2):
        ends, durations = _get_interval(owner, (start_column, end_column))
        unfilled_fractions = (ends - last_instants) / durations
        if np.isfinite(unfilled_fractions).sum() < _MIN_SERIES_COUNT:
            continue
        times_left = ends[owners] - instants
        inside_fraction = float(np.mean((times_left >= 0) & (times_left <= durations[owners])))
        is_filled = np.nanmedian(np.abs(unfilled_fractions)) <= _MAX_UNFILLED_FRACTION
        if is_filled and inside_fraction >= _MIN_INSIDE_FRACTION:
            yield inside_fraction, (start_column, end_column)


def fit_last_time_column(
    owner: TableRows, child: TableRows, key: ForeignKey, rows: np.ndarray
) -> tuple[HiddenColumn, np.ndarray] | None:
    """Return the column and its (owners,) cells, if the series of the child's `rows` fill an interval.

    A cell counts the steps after the interval's end or, if negative, the thousandths of it before the end.
    """
    metadata = _get_time_metadata(child.spec)
    if metadata is None or metadata.time_grid is None:
        return None
    times = child.cells[rows, child.spec.time_column]
    owners = child.parent_rows[key][rows]
    last_times = compute_last_times(times, owners, len(owner.cells))
    last_instants = compute_instants(last_times, metadata)
    intervals = _iter_filled_intervals(owner, compute_instants(times, metadata), owners, last_instants)
    if (best := max(intervals, default=None)) is None:
        return None
    ends, durations = _get_interval(owner, best[1])
    positions = np.floor(_POSITIONS_PER_INTERVAL * (last_instants - ends) / durations)
    late_steps = last_times - metadata.time_grid.round_down_to_index(np.nan_to_num(ends).astype(np.int64))
    cells = np.where(positions >= 0, late_steps, np.nan_to_num(positions).astype(np.int64))
    return HiddenColumn("last time", key, best[1]), np.where(np.isnan(positions), MISSING, cells)


def _find_last_time_column(owner: TableSpec, key: ForeignKey) -> HiddenColumn | None:
    return next((column for column in owner.hidden_columns if column.interval and column.key == key), None)


def _decode_last_instants(owner: TableRows, key: ForeignKey, metadata: ColumnMetadata) -> np.ndarray:
    """Invert `fit_last_time_column` for a time of `metadata`. Return (owners,) microseconds, or NaN."""
    column = _find_last_time_column(owner.spec, key)
    assert column is not None
    assert column.interval is not None
    assert metadata.time_grid is not None
    cells = owner.cells[:, owner.spec.find_hidden_column(column)]
    ends, durations = _get_interval(owner, column.interval)
    end_times = metadata.time_grid.round_down_to_index(np.nan_to_num(ends).astype(np.int64))
    late_instants = metadata.time_grid.to_instants(end_times + cells.clip(min=0))
    instants = np.where(cells >= 0, late_instants, ends + durations * cells / _POSITIONS_PER_INTERVAL)
    return np.where(is_finite(cells) & np.isfinite(ends), instants, np.nan)


def append_series_targets(
    context: Context,
    owner: TableRows,
    members: Sequence[tuple[ForeignKey, TableSpec]],
    clock_member: int,
    real_last_times: np.ndarray | None = None,
) -> Context:
    """Add the length and the last time that the owner's hidden columns state for the series of `members`.

    For training, the (owners,) `real_last_times` replace the rounded ones.
    """
    length_columns = [owner.spec.find_hidden_column(HiddenColumn("length", key)) for key, _ in members]
    if None in length_columns:
        return context
    lengths = owner.cells[:, np.array(length_columns)].clip(min=0).sum(axis=1, keepdims=True)
    length_metadata = ColumnMetadata(LENGTH_NAME, "number", step=Fraction(1))
    context = context.append_columns(Context(lengths, (length_metadata,)))
    if not all(_find_last_time_column(owner.spec, key) for key, _ in members):
        return context
    time_metadata = [spec.metadata[spec.time_column or 0] for _, spec in members]
    grid = time_metadata[clock_member].time_grid
    assert grid is not None
    last_times = real_last_times
    if last_times is None:
        pairs = zip(members, time_metadata, strict=True)
        instants = np.fmax.reduce(
            [_decode_last_instants(owner, key, metadata) for (key, _), metadata in pairs]
        )
        last_times = grid.round_down_to_index(np.nan_to_num(instants).astype(np.int64))
        last_times = np.where(np.isnan(instants), MISSING, last_times)
    time_context = Context(last_times[:, None], (ColumnMetadata(LAST_TIME_NAME, "time", time_grid=grid),))
    return context.append_columns(time_context)
