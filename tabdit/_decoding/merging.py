"""Merge generated cells with the user's observed values, which are returned unchanged."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec
from tabdit._codecs.identifier import IdentifierCodec
from tabdit._data.dtypes import to_base_dtype
from tabdit._decoding.value_conversion import cast_to_training_dtype, decode_matching_dtype
from tabdit._encoding.observed import ObservedTable
from tabdit._encoding.unseen_values import get_unseen_code
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.segments import Segments
from tabdit._schema.table_schema import TableSchema

# In an array of source rows, marks a row that copies no observed value.
_NO_SOURCE = -1


def merge_imputed_cells(
    table: TableSchema,
    observed: ObservedTable,
    cells: np.ndarray,
    is_imputed: np.ndarray,
    is_copy_only: np.ndarray,
    constant_columns: Collection[int],
) -> pd.DataFrame:
    """Return a copy of the user's table with the (rows, columns) `cells` written where `is_imputed`.

    `constant_columns` are constant within a series, so they copy an observed value of the series.
    Cells where `is_copy_only` stay missing if there is no such value.
    """
    result = observed.input_frame.copy()
    input_rows = observed.sorted_frame.index.to_numpy()
    for column, (label, codec) in enumerate(zip(table.labels, table.codecs, strict=True)):
        rows = np.flatnonzero(is_imputed[:, column] & is_finite(cells[:, column]))
        # Index levels are not imputed, and `merge_imputed_sources` writes the outputs of transforms.
        if not len(rows) or label not in list(result):
            continue
        imputed_cells = cells[rows, column]
        source_rows = np.full(len(rows), _NO_SOURCE)
        if column in constant_columns:
            observed_cells = observed.encoded_table.cells[:, column]
            nearest_rows = _find_nearest_observed_rows(observed_cells, observed.encoded_table.lengths)
            source_rows = _select_copy_sources(codec, imputed_cells, observed_cells, nearest_rows[rows])
        is_copied = source_rows != _NO_SOURCE
        is_decoded = ~is_copied & ~is_copy_only[rows, column]
        is_decoded &= imputed_cells != codec.metadata.placeholder_code
        is_decoded &= imputed_cells != get_unseen_code(codec.metadata)

        position = list(result).index(label)
        values = result.iloc[:, position]
        if is_decoded.any():
            decoded_values = decode_matching_dtype(values, codec, imputed_cells[is_decoded])
            values = replace_rows(values, input_rows[rows[is_decoded]], decoded_values)
        indexer = np.arange(len(values))
        indexer[input_rows[rows[is_copied]]] = input_rows[source_rows[is_copied]]
        result.isetitem(position, values.iloc[indexer].set_axis(result.index))
    return result


def merge_fixed_values(table: TableSchema, sample: pd.DataFrame, values: Mapping[int, pd.Series]) -> None:
    """Write the single value of each column in `values` to all rows of `sample`, in place."""
    for column, value in values.items():
        if value.isna().all():
            position = table.column_positions[column]
            sample.isetitem(position, sample.iloc[:, position].mask(np.ones(len(sample), bool)))
        else:
            _copy_observed_values(table, sample, column, value, np.zeros(len(sample), np.int64))


def merge_listed_values(
    table: TableSchema, sample: pd.DataFrame, cells: np.ndarray, values: Mapping[int, pd.Series]
) -> None:
    """Write each column's `values`, which are indexed by cell, to the rows with these `cells`, in place."""
    for column, listed_values in values.items():
        source_rows = listed_values.index.get_indexer(cells[:, column])
        _copy_observed_values(table, sample, column, listed_values, source_rows)


def merge_future_values(
    table: TableSchema, forecast: pd.DataFrame, future: ObservedTable, draw_count: int
) -> None:
    """Write the observed values of `future` to each draw of `forecast`, in place."""
    future_rows = np.arange(len(future.sorted_frame))
    output_columns = table.output_columns
    for column, label in enumerate(table.labels):
        if label in list(future.sorted_frame) and column not in output_columns:
            source_rows = np.tile(np.where(future.is_missing[:, column], _NO_SOURCE, future_rows), draw_count)
            _copy_observed_values(table, forecast, column, future.get_column(label), source_rows)


def merge_series_constants(
    table: TableSchema,
    forecast: pd.DataFrame,
    cells: np.ndarray,
    history: ObservedTable,
    entity_indices: np.ndarray,
    constant_columns: Collection[int],
) -> None:
    """Copy per-entity constants, such as a town or an email address, from `history` to `forecast`, in place.

    `cells` (rows, columns) and `entity_indices` (rows,) describe the rows of `forecast`.
    """
    history_table = history.encoded_table
    if not len(history_table.cells):
        return
    output_columns = table.output_columns
    for column, (label, codec) in enumerate(zip(table.labels, table.codecs, strict=True)):
        is_entity_identifier = isinstance(codec, IdentifierCodec) and codec.is_constant_per_entity
        if column in output_columns or not (is_entity_identifier or column in constant_columns):
            continue
        history_cells = history_table.cells[:, column]
        observed_rows = np.flatnonzero(history_cells != MISSING)
        last_rows = np.full(len(history_table.lengths), _NO_SOURCE)
        np.maximum.at(last_rows, history_table.entity_indices[observed_rows], observed_rows)
        source_rows = last_rows[entity_indices]
        if not is_entity_identifier:
            source_rows = _select_copy_sources(codec, cells[:, column], history_cells, source_rows)
        _copy_observed_values(table, forecast, column, history.get_column(label), source_rows)


def _find_nearest_observed_rows(cells: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return for each of the (rows,) `cells` the previous non-missing row of its series, or else the next."""
    segments = Segments(lengths)
    is_observed = (cells != MISSING)[:, None]
    previous_rows = segments.find_previous_rows(is_observed)[:, 0]
    next_rows = segments.find_next_rows(is_observed)[:, 0]
    return np.where(previous_rows < 0, next_rows, previous_rows)


def _select_copy_sources(
    codec: ColumnCodec, generated_cells: np.ndarray, observed_cells: np.ndarray, source_rows: np.ndarray
) -> np.ndarray:
    """Return `source_rows` where the (rows,) `generated_cells` repeat that row's cell, else `_NO_SOURCE`.

    Decoding would lose a rare or unseen category, or a number off the grid, so such values are copied.
    """
    source_cells = observed_cells[source_rows]
    has_no_code = (source_cells == UNKNOWN) | (source_cells == codec.metadata.placeholder_code)
    is_repeat = is_finite(generated_cells) & ((generated_cells == source_cells) | has_no_code)
    return np.where(is_repeat, source_rows, _NO_SOURCE)


def _copy_observed_values(
    table: TableSchema, frame: pd.DataFrame, column: int, values: pd.Series, source_rows: np.ndarray
) -> None:
    """Set row i of the `column` of `frame` to `values.iloc[source_rows[i]]`, unless it has no source."""
    rows = np.flatnonzero(source_rows != _NO_SOURCE)
    if not len(rows):
        return
    distinct_sources, source_indices = np.unique(source_rows[rows], return_inverse=True)
    source_values = cast_to_training_dtype(values.iloc[distinct_sources], table.codecs[column])
    position = table.column_positions[column]
    frame.isetitem(position, replace_rows(frame.iloc[:, position], rows, source_values.iloc[source_indices]))


def replace_rows(values: pd.Series, rows: np.ndarray, replacements: pd.Series) -> pd.Series:
    """Return a copy of `values` with `replacements` at the positions `rows`, in a dtype that holds both."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        replacements = to_base_dtype(replacements)
        new_categories = pd.Index(replacements.unique()).difference(values.cat.categories, sort=False)
        values = values.cat.add_categories(new_categories)
        replacements = replacements.astype(values.dtype)
    unchanged_rows = np.setdiff1d(np.arange(len(values)), rows, assume_unique=True)
    combined = pd.concat([values.iloc[unchanged_rows], replacements]) if len(unchanged_rows) else replacements
    original_order = np.argsort(np.append(unchanged_rows, rows))
    return combined.iloc[original_order].set_axis(values.index)
