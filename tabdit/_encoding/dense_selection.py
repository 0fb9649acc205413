"""Select the columns that the signal DiT generates. The decoder alone is better at all others."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._data.encoded import EncodedTable
from tabdit._encoding.program_builder import ProgramBuilder
from tabdit._program.cells import RowContext, is_finite
from tabdit._program.dense_columns import DenseColumn
from tabdit._program.executor import ColumnStep
from tabdit._program.expressions import Constant
from tabdit._program.field_encodings import DeltaEncoding
from tabdit._program.model_spec import ModelSpec
from tabdit._program.rule import find_referenced_cells
from tabdit._program.series_rules import ConditionalConstant, UniqueKey
from tabdit._program.vocabulary import Vocabulary

# With less data, the DiT memorizes series before it learns their details.
_MIN_PRIVACY_UNITS = 100
_MIN_ROWS = 20_000
_MIN_MEAN_LENGTH = 32
_MAX_DENSE_COLUMNS = 16
_MIN_DISTINCT_CELLS = 50
_MIN_CONTINUOUS_FRACTION = 0.75
# At lag 1, within series. The decoder is better at noise around each series' level, such as daily sales.
_MIN_AUTOCORRELATION = 0.8
_FREQUENT_CHANGE_COUNT = 5
_MIN_RESOLUTION_FRACTION = 0.9
# A continuous signal repeats a cell about as often as it rises by its resolution.
_MAX_REPEAT_RATIO = 2.5
_REPEAT_RATE_TOLERANCE = 0.01
_MAX_REPEAT_RATE = 0.4
# A point mass is this many times as frequent as the mean of the cells within the radius.
_POINT_MASS_RATIO = 4
_POINT_MASS_RADIUS = 5
_MIN_POINT_MASS_FRACTION = 0.002
# The limit on the variance fraction that another column explains. The decoder keeps sharp relations better.
_MAX_EXPLAINED_VARIANCE = 0.5
_GROUP_COUNT = 16
# The last digits span at most this fraction of the lower quartile of the absolute change between rows.
_MAX_MODULUS_FRACTION = 0.2


def select_dense_columns(
    builder: ProgramBuilder, table: EncodedTable, spec: ModelSpec
) -> tuple[DenseColumn, ...]:
    """Return the dense columns of `table`, in sampling order. `builder` has built `spec.program`."""
    lengths = table.full_table.lengths
    has_enough_rows = lengths.sum() >= max(_MIN_ROWS, _MIN_MEAN_LENGTH * spec.series_count)
    if not builder.config.dense_channels or spec.series_count < _MIN_PRIVACY_UNITS or not has_enough_rows:
        return ()
    candidates = {}
    for step in spec.program.steps:
        if not _is_plain_number(builder, spec, step):
            continue
        if column := _fit_dense_column(builder, spec, step, table.entity_indices):
            candidates[step.column] = column
    if len(candidates) > _MAX_DENSE_COLUMNS:
        return ()
    # A rejected candidate is sampled by the decoder, which can disqualify the candidates related to it.
    while rejected_columns := _find_constrained_columns(spec, set(candidates)) or _find_explained_columns(
        builder, spec, list(candidates.values())
    ):
        candidates = {index: column for index, column in candidates.items() if index not in rejected_columns}
    return tuple(candidates.values())


def _is_plain_number(builder: ProgramBuilder, spec: ModelSpec, step: ColumnStep) -> bool:
    """Return whether the column is a number on a linear grid, with one field that holds its cell."""
    metadata = builder.column_metadata[step.column]
    if metadata.kind != "number" or metadata.step is None or step.column == spec.program.time_column:
        return False
    is_identity = bool(step.encodings) and step.encodings == (
        DeltaEncoding(Constant(0), step.encodings[0].field),
    )
    return is_identity and spec.fields[step.encodings[0].field].vocabulary.is_ordered


def _fit_dense_column(
    builder: ProgramBuilder, spec: ModelSpec, step: ColumnStep, entity_indices: np.ndarray
) -> DenseColumn | None:
    """Return the column's channel, or None if its cells do not vary continuously from row to row."""
    field = step.encodings[0].field
    vocabulary = spec.fields[field].vocabulary
    cells = builder.context.row[:, step.column]
    previous_cells = builder.context.previous[:, step.column]
    resolution = _find_resolution((cells - previous_cells)[is_finite(cells) & is_finite(previous_cells)])
    point_masses = _find_point_masses(cells[is_finite(cells)], vocabulary, resolution)
    column = DenseColumn(step.column, field, builder.policy.min_support, point_masses=point_masses)
    is_continuous = _is_in_bounds(cells, vocabulary) & ~np.isin(cells, point_masses)
    is_continuous &= ~_find_cells_on_bounds(step, builder.context)
    has_change = is_continuous & _is_in_bounds(previous_cells, vocabulary)
    has_change &= ~np.isin(previous_cells, point_masses)
    privacy_units = builder.column_privacy_units[step.column][has_change]
    if is_continuous.mean() < _MIN_CONTINUOUS_FRACTION or not builder.policy.has_support(privacy_units):
        return None
    if len(pd.unique(privacy_units)) < _MIN_PRIVACY_UNITS:
        return None

    current = cells[has_change].astype(np.float64)
    previous = previous_cells[has_change].astype(np.float64)
    if len(pd.unique(current)) < _MIN_DISTINCT_CELLS or _has_excess_repeats(current - previous, resolution):
        return None
    is_ratio_scale = builder.column_metadata[step.column].origin == 0 and current.min() > 0 < previous.min()
    column = replace(column, is_logarithmic=bool(is_ratio_scale and _has_relative_changes(current, previous)))
    values = column.to_channel(current)
    deviations = values - pd.Series(values).groupby(entity_indices[has_change]).transform("mean").to_numpy()
    change_variance = (values - column.to_channel(previous)).var()
    if change_variance >= 2 * (1 - _MIN_AUTOCORRELATION) * deviations.var():
        return None
    digit_modulus = resolution
    # Uniform digits have no pattern for the decoder to keep.
    if not vocabulary.has_uniform_digits:
        max_modulus = max(_MAX_MODULUS_FRACTION * np.quantile(np.abs(current - previous), 0.25), 1)
        digit_modulus = max(10 ** int(np.log10(max_modulus)), resolution)
    return replace(
        column, mean=float(values.mean()), standard_deviation=float(values.std()), digit_modulus=digit_modulus
    )


def _is_in_bounds(cells: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    return (cells >= vocabulary.low) & (cells <= vocabulary.high)


def _find_cells_on_bounds(step: ColumnStep, context: RowContext) -> np.ndarray:
    """Return the (rows,) mask of the cells that equal a bound of one of the column's rules."""
    is_on_bound = np.zeros(len(context.row), bool)
    for rule in step.rules:
        for bound in filter(None, (rule.low, rule.high)):
            is_on_bound |= context.row[:, step.column] == bound.evaluate(context)
    return is_on_bound


def _find_resolution(changes: np.ndarray) -> int:
    """Return the step, in cells, of which nearly all (rows,) `changes` are multiples.

    It exceeds 1 if a few series, such as those of another instrument, make the column's grid finer.
    """
    magnitudes = np.abs(changes[changes != 0])
    if not len(magnitudes):
        return 1
    resolution = int(np.gcd.reduce(pd.Series(magnitudes).value_counts().index[:_FREQUENT_CHANGE_COUNT]))
    return resolution if np.mean(magnitudes % resolution == 0) >= _MIN_RESOLUTION_FRACTION else 1


def _find_point_masses(cells: np.ndarray, vocabulary: Vocabulary, resolution: int) -> tuple[int, ...]:
    """Return the point masses of the (rows,) finite `cells`, among the values that `vocabulary` releases."""
    sorted_cells = np.sort(cells)
    values = np.array((*vocabulary.exact_values, vocabulary.low, vocabulary.high), np.int64)

    def count_cells(radius: int) -> np.ndarray:
        return sorted_cells.searchsorted(values + radius, "right") - sorted_cells.searchsorted(
            values - radius
        )

    counts = count_cells(0)
    neighbor_counts = (count_cells(_POINT_MASS_RADIUS * resolution) - counts) / (2 * _POINT_MASS_RADIUS)
    min_counts = np.maximum(_POINT_MASS_RATIO * neighbor_counts, _MIN_POINT_MASS_FRACTION * len(cells))
    return tuple(np.unique(values[counts > min_counts]).tolist())


def _has_excess_repeats(changes: np.ndarray, resolution: int) -> bool:
    """Return whether more of the (rows,) `changes` are 0 than rounding explains, as with a stale reading."""
    unit_change_rate = np.mean(np.abs(changes) == resolution) / 2
    max_rate = min(_MAX_REPEAT_RATIO * unit_change_rate + _REPEAT_RATE_TOLERANCE, _MAX_REPEAT_RATE)
    return bool(np.mean(changes == 0) > max_rate)


def _has_relative_changes(current: np.ndarray, previous: np.ndarray) -> bool:
    """Return whether a Laplace distribution fits the changes better in logarithms of the (rows,) cells."""
    relative_change = np.abs(np.log(current / previous)).mean()
    geometric_mean = np.exp(np.log(current).mean())
    return bool(relative_change * geometric_mean < np.abs(current - previous).mean())


def _find_constrained_columns(spec: ModelSpec, dense_columns: set[int]) -> set[int]:
    """Return the `dense_columns` that a rule would not allow to change after the decoder has finished."""
    constrained_columns: set[int | None] = set()
    for series_rule in spec.series_rules:
        if isinstance(series_rule, UniqueKey):
            constrained_columns.update(series_rule.columns)
        else:
            constrained_columns.add(series_rule.column)
        if isinstance(series_rule, ConditionalConstant):
            constrained_columns.update(cell.column for cell in find_referenced_cells(series_rule.guard))
    for step in spec.program.steps:
        for rule in step.rules:
            # The bounds of a dense column can be recomputed from the new cells of its own row.
            is_recomputed = step.column in dense_columns and rule.required_presence is None
            for cell in find_referenced_cells(rule):
                if cell.source != "parent" and not (is_recomputed and cell.source == "row"):
                    constrained_columns.add(cell.column)
            if rule.allowed_values is not None:
                constrained_columns.add(step.column)
    return dense_columns & constrained_columns


def _find_explained_columns(
    builder: ProgramBuilder, spec: ModelSpec, columns: Sequence[DenseColumn]
) -> set[int]:
    """Return the dense `columns` whose level or change is largely a function of another column."""
    context = builder.context
    excluded_columns = {spec.program.time_column, *(column.column for column in columns)}
    explained_columns = set()
    for column in columns:
        cells = context.row[:, column.column]
        previous_cells = context.previous[:, column.column]
        is_selected = is_finite(cells) & is_finite(previous_cells)
        is_selected &= ~np.isin(cells, column.point_masses) & ~np.isin(previous_cells, column.point_masses)
        levels = column.to_channel(cells[is_selected])
        changes = levels - column.to_channel(previous_cells[is_selected])
        targets = pd.DataFrame({"level": levels, "change": changes, "speed": np.abs(changes)})
        for index, metadata in enumerate(builder.column_metadata):
            if index in excluded_columns:
                continue
            groups = context.row[is_selected, index]
            if metadata.kind != "category":
                groups = (_GROUP_COUNT * pd.Series(groups).rank(pct=True)).astype(int).to_numpy()
            explained_variances = targets.groupby(groups).transform("mean").var()
            if (explained_variances > _MAX_EXPLAINED_VARIANCE * targets.var()).any():
                explained_columns.add(column.column)
                break
    return explained_columns
