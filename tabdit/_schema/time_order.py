"""Detect the time column, and sort the rows of each series by it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._codecs.pii.labels import split_label
from tabdit._codecs.recognition import is_epoch_range, is_year_range
from tabdit._program.cells import is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.segments import Segments

_MIN_MONOTONIC_FRACTION = 0.9
_MIN_NUMERIC_MONOTONIC_FRACTION = 0.98
_MIN_PRESENT_FRACTION = 0.5
_MIN_CHANGE_COUNT = 8
_MIN_CHANGE_FRACTION = 0.3
_MIN_REGULAR_FRACTION = 0.5  # of the changes, that equal the most frequent one
_RUNNING_TOTAL_SAMPLE_SIZE = 2000
_MIN_RUNNING_TOTAL_MATCH_FRACTION = 0.9
_ROUNDING_TOLERANCE_STEPS = 1.5
_MIN_DISTINCT_FRACTION = 0.8  # of the rows of a shuffled series, whose time differs from the previous one
_MIN_INTERLEAVED_FRACTION = 0.5
_MIN_REGULARITY_Z_SCORE = 5
_TIME_WORDS = frozenset(
    {"second", "minute", "hour", "day", "week", "month", "year", "date", "time", "timestamp", "t", "ts"}
    | {"cycle", "epoch", "period", "seq", "sequence", "step", "tick"}
)

type _Score = tuple[float, ...]  # compared lexicographically; the highest wins


@dataclass
class _RowDeltas:
    """The differences between consecutive finite cells of a column, within each series."""

    deltas: np.ndarray  # (pairs,) in grid steps
    row_indices: np.ndarray  # (pairs,) the later row of each pair
    max_series_length: int

    @classmethod
    def from_cells(cls, cells: np.ndarray, entity_indices: np.ndarray) -> "_RowDeltas":
        """Both arguments are (rows,), grouped by entity."""
        rows = np.flatnonzero(is_finite(cells))
        is_same_series = entity_indices[rows[1:]] == entity_indices[rows[:-1]]
        deltas = np.diff(cells[rows])[is_same_series]
        return cls(deltas, rows[1:][is_same_series], int(np.bincount(entity_indices).max(initial=0)))

    @property
    def change_count(self) -> int:
        return int(np.count_nonzero(self.deltas))

    @property
    def increasing_fraction(self) -> float:
        return np.count_nonzero(self.deltas > 0) / self.change_count if self.change_count else 0.5

    @property
    def monotonic_fraction(self) -> float:
        return max(self.increasing_fraction, 1 - self.increasing_fraction)


def _is_running_total(
    index: int, row_deltas: _RowDeltas, columns: Sequence[ColumnMetadata], cells: np.ndarray
) -> bool:
    """Return whether column `index` changes by another column's value in the same or the previous row."""
    pairs = np.flatnonzero(row_deltas.deltas)[:_RUNNING_TOTAL_SAMPLE_SIZE]
    step = float(columns[index].step or 1)
    changes = np.abs(row_deltas.deltas[pairs]) * step
    if np.ptp(changes) == 0:
        return False
    later_rows = row_deltas.row_indices[pairs]
    tolerance = _ROUNDING_TOLERANCE_STEPS * step if step < 1 else 0
    for other_index, metadata in enumerate(columns):
        if other_index == index or metadata.kind != "number":
            continue
        for rows in (later_rows, later_rows - 1):
            amounts = np.abs(metadata.to_floats(cells[rows, other_index]))
            if np.mean(np.abs(amounts - changes) <= tolerance) >= _MIN_RUNNING_TOTAL_MATCH_FRACTION:
                return True
    return False


def _score_date_column(row_deltas: _RowDeltas, cells: np.ndarray) -> _Score | None:
    present_fraction = float(is_finite(cells).mean())
    is_mostly_present = present_fraction >= _MIN_PRESENT_FRACTION
    is_constant = len(row_deltas.deltas) > 0 and not row_deltas.change_count
    if present_fraction == 0 or is_constant:
        return None
    if row_deltas.monotonic_fraction < _MIN_MONOTONIC_FRACTION:
        return (0, present_fraction) if is_mostly_present else None
    return (
        is_mostly_present,
        round(row_deltas.monotonic_fraction * present_fraction, 2),
        row_deltas.increasing_fraction > 0.5,
        row_deltas.change_count,
    )


def _score_numeric_column(
    index: int, row_deltas: _RowDeltas, columns: Sequence[ColumnMetadata], cells: np.ndarray
) -> _Score | None:
    change_count = row_deltas.change_count
    if change_count < _MIN_CHANGE_COUNT or row_deltas.monotonic_fraction < _MIN_NUMERIC_MONOTONIC_FRACTION:
        return None
    metadata = columns[index]
    values = metadata.to_floats(cells[:, index])
    if np.isnan(values).mean() > 1 - _MIN_PRESENT_FRACTION:
        return None
    low = np.nanmin(values)
    high = np.nanmax(values)
    distinct_count = pd.Series(values).nunique()
    is_calendar = (is_year_range(low, high) and metadata.step == 1) or is_epoch_range(low, high)
    is_duration = metadata.kind == "duration"
    # A flag or a level that never decreases changes too rarely to be the time.
    changes_often = change_count >= _MIN_CHANGE_FRACTION * len(row_deltas.deltas) and distinct_count > 2
    if not (is_calendar or is_duration or changes_often):
        return None
    modal_change_count = pd.Series(row_deltas.deltas[row_deltas.deltas != 0]).value_counts().iloc[0]
    is_regular = modal_change_count >= _MIN_REGULAR_FRACTION * change_count
    is_shared_by_series = distinct_count <= 2 * row_deltas.max_series_length
    is_time_like = is_calendar or is_duration or (is_regular and (metadata.step == 1 or is_shared_by_series))
    # Sorting by any other quantity that sometimes decreases would reorder the rows incorrectly.
    if not is_time_like and row_deltas.increasing_fraction < 1:
        return None
    if not is_calendar and _is_running_total(index, row_deltas, columns, cells):
        return None
    return (is_calendar, is_duration, row_deltas.increasing_fraction > 0.5, is_regular, change_count)


def _compute_sorted_deltas(cells: np.ndarray, entity_indices: np.ndarray) -> np.ndarray:
    order = np.lexsort((cells, entity_indices))
    return _RowDeltas.from_cells(cells[order], entity_indices[order]).deltas


def _has_regular_steps(deltas: np.ndarray, cells: np.ndarray, entity_indices: np.ndarray) -> bool:
    """Return whether most sorted `deltas` are one step, and more than if the series shared no structure."""
    steps, step_counts = np.unique(deltas[deltas != 0], return_counts=True)
    step = steps[step_counts.argmax()]
    step_count = step_counts.max()
    if step_count < _MIN_REGULAR_FRACTION * len(deltas):
        return False
    null_deltas = _compute_sorted_deltas(np.random.default_rng(0).permutation(cells), entity_indices)
    null_count = np.count_nonzero(null_deltas == step)
    # The variance of a binomial count is at most a quarter of its trials.
    return bool(step_count - null_count > _MIN_REGULARITY_Z_SCORE * np.sqrt(len(deltas) / 4))


def _score_shuffled_column(
    metadata: ColumnMetadata, cells: np.ndarray, entity_indices: np.ndarray, *, is_interleaved: bool
) -> _Score | None:
    """Score a number by which the rows are not sorted.

    The input order may be the real one, so two independent signs of a time are required.
    """
    values = metadata.to_floats(cells)
    if metadata.step is None or np.isnan(values).mean() > 1 - _MIN_PRESENT_FRACTION:
        return None
    words = split_label(metadata.name)
    has_time_label = bool(words) and _TIME_WORDS.issuperset(words)
    low = np.nanmin(values)
    high = np.nanmax(values)
    is_year = is_year_range(low, high) and metadata.step == 1
    is_epoch = is_epoch_range(low, high)
    mentions_time = not _TIME_WORDS.isdisjoint(words)
    if not (is_interleaved or is_year or mentions_time):
        return None
    deltas = _compute_sorted_deltas(cells, entity_indices)
    if np.count_nonzero(deltas) < max(_MIN_CHANGE_COUNT, _MIN_DISTINCT_FRACTION * len(deltas)):
        return None
    is_regular = _has_regular_steps(deltas, cells, entity_indices)
    is_named_time = has_time_label or (is_epoch and mentions_time)
    if not (is_regular or (is_interleaved and is_named_time) or (is_epoch and has_time_label)):
        return None
    return (is_year or is_epoch, has_time_label, is_regular, int(np.count_nonzero(deltas)))


def choose_time_column(
    columns: Sequence[ColumnMetadata], cells: np.ndarray, entity_indices: np.ndarray
) -> int | None:
    """Return the index of the best date column, or else of a monotonic or shuffled numeric time.

    The (rows, columns) `cells` and the (rows,) `entity_indices` are in the input's row order.
    """
    entity_change_count = np.count_nonzero(np.diff(entity_indices))
    order = np.argsort(entity_indices, kind="stable")
    cells = cells[order]
    entity_indices = entity_indices[order]
    for kinds in (("time",), ("number", "duration")):
        scores = {}
        for index, metadata in enumerate(columns):
            if metadata.kind not in kinds:
                continue
            column_cells = np.ascontiguousarray(cells[:, index])
            row_deltas = _RowDeltas.from_cells(column_cells, entity_indices)
            if metadata.kind == "time":
                score = _score_date_column(row_deltas, column_cells)
            else:
                score = _score_numeric_column(index, row_deltas, columns, cells)
            if score is not None:
                scores[index] = score
        if scores:
            return max(scores, key=scores.__getitem__)

    min_change_count = np.count_nonzero(np.diff(entity_indices))
    avoidable_change_count = entity_change_count - min_change_count
    is_interleaved = bool(
        avoidable_change_count > _MIN_INTERLEAVED_FRACTION * (len(cells) - min_change_count)
    )
    for index, metadata in enumerate(columns):
        if metadata.kind in ("number", "duration") and (
            score := _score_shuffled_column(
                metadata, cells[:, index], entity_indices, is_interleaved=is_interleaved
            )
        ):
            scores[index] = score
    return max(scores, key=scores.__getitem__, default=None)


def is_newest_first(times: np.ndarray, entity_indices: np.ndarray) -> bool:
    """Return whether the (rows,) time cells mostly decrease within the series."""
    order = np.argsort(entity_indices, kind="stable")
    row_deltas = _RowDeltas.from_cells(times[order], entity_indices[order])
    return 1 - row_deltas.increasing_fraction >= _MIN_MONOTONIC_FRACTION


def compute_row_order(
    times: np.ndarray | None, entity_indices: np.ndarray, *, is_descending: bool | None = None
) -> np.ndarray:
    """Return the permutation that groups rows by entity, oldest first. `times` are (rows,) cells.

    Newest-first series are reversed, ties included. Otherwise ties keep their order, and a row without a
    time stays after the row before it. For a part of a table, `is_descending` is the whole table's direction.
    """
    order = np.argsort(entity_indices, kind="stable")
    if times is None or not len(order):
        return order
    entity_indices = entity_indices[order]
    segments = Segments(np.bincount(entity_indices))
    entity_count = len(segments.lengths)
    row_deltas = _RowDeltas.from_cells(times[order], entity_indices)
    delta_entities = entity_indices[row_deltas.row_indices]
    increase_counts = np.bincount(delta_entities[row_deltas.deltas > 0], minlength=entity_count)
    decrease_counts = np.bincount(delta_entities[row_deltas.deltas < 0], minlength=entity_count)
    if is_descending is None:
        is_descending = is_newest_first(times[order], entity_indices)
    # A series whose times are all equal takes the direction of the table.
    if is_descending:
        is_reversed = decrease_counts >= increase_counts
    else:
        is_reversed = (decrease_counts > 0) & (increase_counts == 0)
    rows = np.arange(len(order))
    first_rows = segments.starts[entity_indices]
    mirrored_rows = first_rows + segments.ends[entity_indices] - 1 - rows
    order = order[np.where(is_reversed[entity_indices], mirrored_rows, rows)]
    times = times[order]
    latest_rows = np.maximum.accumulate(np.where(is_finite(times), rows, first_rows))
    return order[np.lexsort((times[latest_rows], entity_indices))]
