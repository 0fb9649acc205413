"""Merge generated and observed values in the user's columns that are sources of a transform."""

from collections.abc import Collection, Hashable, Mapping

import numpy as np
import pandas as pd

from tabdit._data.column_profile import to_texts
from tabdit._data.dtypes import DtypeSpec, to_base_dtype, to_object_series
from tabdit._data.keys import try_cast_losslessly
from tabdit._decoding.merging import replace_rows
from tabdit._decoding.value_conversion import decode_matching_dtype, has_text_values
from tabdit._encoding.observed import ObservedTable
from tabdit._schema.table_schema import TableSchema
from tabdit._schema.transforms.base import find_missing_values
from tabdit._schema.transforms.composite_time import CompositeTime
from tabdit._schema.transforms.registry import ColumnTransform


def merge_imputed_sources(
    table: TableSchema,
    result: pd.DataFrame,
    observed: ObservedTable,
    cells: np.ndarray,
    selected_labels: Collection[Hashable],
) -> None:
    """Fill the selected sources in `result` from the (rows, columns) `cells` where missing, in place."""
    input_rows = observed.sorted_frame.index.to_numpy()
    for transform in table.transforms:
        rng = np.random.default_rng(0)
        outputs = [
            table.codecs[column].decode(cells[:, column], rng)
            for column in table.get_output_columns(transform)
        ]
        sources = transform.restore_sources(outputs, is_imputing=True)
        for index, (label, imputed_values) in enumerate(zip(transform.source_labels, sources, strict=True)):
            # Index levels are not imputed.
            if label not in selected_labels or label not in list(result):
                continue
            is_missing = find_missing_values(observed.get_column(label), table.name)
            rows = np.flatnonzero(is_missing & ~find_missing_values(imputed_values, table.name))
            if not len(rows):
                continue
            position = list(result).index(label)
            values = result.iloc[:, position]
            replacements = _convert_to_observed_type(imputed_values.iloc[rows], values, transform, index)
            result.isetitem(position, replace_rows(values, input_rows[rows], replacements))


def _convert_to_observed_type(
    values: pd.Series, observed_values: pd.Series, transform: ColumnTransform, source_index: int
) -> pd.Series:
    """Return the non-missing `values` of a source in the type that the user now passes for it."""
    if isinstance(transform, CompositeTime):
        codec = (*transform.parts, *transform.companions)[source_index].codec
        if codec is not None:
            return decode_matching_dtype(observed_values, codec, codec.encode(values))
    values = to_base_dtype(values).reset_index(drop=True)
    if has_text_values(observed_values) and observed_values.notna().any():
        values = to_object_series(to_texts(values))
    elif observed_values.notna().any() and has_text_values(values) and values.str.isdecimal().all():
        values = values.astype(np.int64)
    return try_cast_losslessly(values, DtypeSpec.from_series(observed_values))


def merge_future_sources(
    table: TableSchema, forecast: pd.DataFrame, future: ObservedTable, draw_count: int
) -> None:
    """Write the observed values of the sources in `future` to each draw of `forecast`, in place."""
    for transform in table.transforms:
        for label, dtype in zip(transform.source_labels, transform.source_dtypes, strict=True):
            if label in list(future.sorted_frame):
                values = future.get_column(label)
                is_observed = np.tile(~find_missing_values(values, table.name), draw_count)
                rows = np.flatnonzero(is_observed)
                _write_source_values(forecast, label, dtype, rows, values.iloc[rows % max(len(values), 1)])


def merge_fixed_sources(
    table: TableSchema, sample: pd.DataFrame, fixed_values: Mapping[int, pd.Series]
) -> None:
    """Write the sources among the `fixed_values` of `parse_where` to all rows of `sample`, in place."""
    for transform in table.transforms:
        first_column = table.get_output_columns(transform)[0]
        for index, value in fixed_values.get(first_column, {}).items():
            label = transform.source_labels[index]
            if pd.isna(value):
                position = list(sample).index(label)
                sample.isetitem(position, sample.iloc[:, position].mask(np.ones(len(sample), bool)))
            else:
                values = pd.Series([value]).repeat(len(sample))
                _write_source_values(
                    sample, label, transform.source_dtypes[index], np.arange(len(sample)), values
                )


def _write_source_values(
    frame: pd.DataFrame, label: Hashable, dtype: DtypeSpec, rows: np.ndarray, values: pd.Series
) -> None:
    """Set `rows` of column `label` to the non-missing `values`, if those convert to the training `dtype`.

    Values of another type, such as timestamps for dates as text, are already there in the training format.
    """
    position = list(frame).index(label)
    generated_values = frame.iloc[:, position]
    if not len(rows):
        return
    values = try_cast_losslessly(to_base_dtype(values).reset_index(drop=True), dtype)
    is_same_type = str(DtypeSpec.from_series(values)) == str(dtype) and (
        has_text_values(values) == has_text_values(generated_values)
    )
    if is_same_type or generated_values.iloc[rows].isna().any():
        frame.isetitem(position, replace_rows(generated_values, rows, values))
