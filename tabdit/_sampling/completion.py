"""Imputation and forecasting on the user's DataFrames."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs.categorical import PLACEHOLDER
from tabdit._codecs.surrogate import SurrogateCodec
from tabdit._data.aligned import restore_aligned_tables
from tabdit._data.encoded import EncodedTable
from tabdit._decoding.merging import merge_future_values, merge_imputed_cells, merge_series_constants
from tabdit._decoding.sources import merge_future_sources, merge_imputed_sources
from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.observed import ObservedTable, check_future_follows_history, read_observed_tables
from tabdit._encoding.unseen_values import mark_unseen_as_present, mark_unseen_parents_as_present
from tabdit._nn.model import TableModel
from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._program.expressions import Cell
from tabdit._program.model_spec import ModelSpec
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._program.segments import Segments
from tabdit._sampling.capacity import check_output_size
from tabdit._sampling.conditions import select_labels_to_impute
from tabdit._sampling.continuation import forecast_period
from tabdit._sampling.forecasting import derive_draw_seeds, forecast_series
from tabdit._sampling.imputation import ImputationOptions, impute_cells
from tabdit._sampling.partial_times import (
    complete_partial_times,
    find_partial_times,
    forecast_with_partial_times,
)
from tabdit._sampling.time_arguments import ForecastPeriod
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema

_DRAW_COLUMN = "draw"


def impute_table(
    schema: Schema, model: TableModel, child: Any, parent: Any, columns: Any, method: str, seed: int
) -> pd.DataFrame:
    """Return a copy of `child` with the missing values in `columns` imputed."""
    table = schema.child
    selected_labels = select_labels_to_impute(schema, columns)
    selected_columns = table.get_modeled_columns(selected_labels)
    entities, (observed,) = read_observed_tables(schema, {table.name: child}, parent)
    is_imputed = observed.is_missing & np.isin(np.arange(len(table.codecs)), selected_columns)
    masked_table = _make_conditioning_table(schema, model.spec, observed, is_imputed)
    options = _make_imputation_options(table, method, seed)
    cells = impute_cells(model, masked_table, entities.key_hashes, options)
    if partial_times := find_partial_times(table, observed, masked_table):
        masked_table = complete_partial_times(table, partial_times, masked_table, cells)
        cells = impute_cells(model, masked_table, entities.key_hashes, options)
    is_copy_only = _find_optional_surrogates(
        table, model.spec, replace(masked_table, cells=cells), is_imputed
    )
    constant_columns = _find_series_constant_columns(model.spec)
    result = merge_imputed_cells(table, observed, cells, is_imputed, is_copy_only, constant_columns)
    merge_imputed_sources(table, result, observed, cells, selected_labels)
    return result


def _find_optional_surrogates(
    table: TableSchema, spec: ModelSpec, imputed_table: EncodedTable, is_imputed: np.ndarray
) -> np.ndarray:
    """Return the (rows, columns) mask of imputed surrogates that no presence rule requires.

    A surrogate among real names is misleading, so the cell stays missing unless that violates a rule.
    """
    cells = imputed_table.cells
    is_optional = np.zeros(cells.shape, bool)
    for column, codec in enumerate(table.codecs):
        if isinstance(codec, SurrogateCodec):
            is_optional[:, column] = is_imputed[:, column] & np.isin(cells[:, column], codec.surrogate_codes)
    rules = [rule for step in spec.program.steps for rule in step.rules]
    presence_rules = [rule for rule in rules if rule.required_presence is not None and rule.low is None]
    if not presence_rules or not is_optional.any():
        return is_optional

    context = imputed_table.compute_context()
    # Restoring one surrogate can make another one required, so iterate to a fixed point.
    optional_count = None
    while optional_count != is_optional.sum():
        optional_count = is_optional.sum()
        output_context = replace(context, row=np.where(is_optional, MISSING, cells))
        for rule in presence_rules:
            is_violated = rule.is_satisfied(context) & ~rule.is_satisfied(output_context)
            key_columns = [cell.column for cell in find_referenced_cells(rule) if cell.source == "row"]
            is_optional[:, [rule.column, *key_columns]] &= ~is_violated[:, None]
    return is_optional


def _make_conditioning_table(
    schema: Schema, spec: ModelSpec, observed: ObservedTable, is_sampled: np.ndarray | bool
) -> EncodedTable:
    """Return the cells on which the model conditions, UNKNOWN where (rows, columns) `is_sampled`."""
    table = observed.encoded_table
    # Missing values in non-nullable columns are always inferred, so that rules hold across them.
    cells = np.where(is_sampled, UNKNOWN, spec.program.mask_invalid_missing(table.cells))
    return replace(
        table,
        cells=mark_unseen_as_present(spec, schema.child.metadata, cells, observed.is_observed),
        parents=mark_unseen_parents_as_present(spec, schema.get_context_columns(schema.child), table.parents),
    )


def _make_imputation_options(table: TableSchema, method: str, seed: int) -> ImputationOptions:
    mean_columns = set()
    excluded_codes = {}
    output_columns = table.output_columns
    for column, metadata in enumerate(table.metadata):
        if method == "mean" and metadata.step:
            mean_columns.add(column)
        # The placeholder of rare categories is not a real value, so it is never imputed.
        # Free text stays missing where it is drawn, or every cell would get one of the few common values.
        codec = table.codecs[column]
        is_free_text = isinstance(codec, SurrogateCodec) and codec.is_free_text
        if metadata.placeholder_code is not None and not is_free_text:
            excluded_codes[column] = metadata.placeholder_code
        elif column in output_columns and PLACEHOLDER in metadata.labels:
            excluded_codes[column] = metadata.labels.index(PLACEHOLDER)
    return ImputationOptions(seed if method == "sample" else None, frozenset(mean_columns), excluded_codes)


def forecast_table(
    schema: Schema,
    model: TableModel,
    history: Any,
    parent: Any,
    period: ForecastPeriod,
    future: Any,
    draw_count: int,
    seed: int,
) -> pd.DataFrame:
    """Return `draw_count` continuations of `history`: the rows of `period`, or those of `future`."""
    table = schema.child
    _check_forecast_support(table)
    history, parent = restore_aligned_tables(history, parent, table.key_labels)
    inputs = {"history": history} if future is None else {"history": history, "future": future}
    entities, observed_tables = read_observed_tables(schema, inputs, parent, partial_table_name="future")
    observed_history = observed_tables[0]
    history_table = _make_conditioning_table(schema, model.spec, observed_history, is_sampled=False)
    key_hashes = entities.key_hashes
    entity_count = len(key_hashes)

    if future is not None:
        observed_future = observed_tables[1]
        check_future_follows_history(schema, entities, observed_history, observed_future)
        future_rows = _make_conditioning_table(
            schema, model.spec, observed_future, observed_future.is_missing
        )
        mean_length = -(-len(future_rows.cells) // max(entity_count, 1))
        check_output_size(model.spec, entity_count * draw_count, mean_length)
        lengths, cells = forecast_series(model, history_table, future_rows, key_hashes, draw_count, seed)
        if partial_times := find_partial_times(table, observed_future, future_rows):
            cells = forecast_with_partial_times(
                table, model, partial_times, history_table, future_rows, cells, key_hashes, seed
            )
    elif period.row_count and period.as_of is None:
        check_output_size(model.spec, entity_count * draw_count, period.row_count)
        lengths, cells = forecast_series(model, history_table, period.row_count, key_hashes, draw_count, seed)
    else:
        as_of, end = period.resolve_cells(schema, history_table.cells)
        seeds = derive_draw_seeds(model, key_hashes, np.arange(draw_count), seed)
        lengths, cells = forecast_period(model, history_table, seeds, as_of, end, period.row_count)
    series_entities = np.tile(np.arange(entity_count), draw_count)
    history_lengths = history_table.lengths[series_entities]
    forecast = decode_child_table(
        schema, entities[series_entities], lengths, cells, seed, history_lengths=history_lengths
    )
    row_entities = Segments(lengths).repeat_values(series_entities)
    constant_columns = _find_series_constant_columns(model.spec)
    merge_series_constants(table, forecast, cells, observed_history, row_entities, constant_columns)
    if future is not None:
        merge_future_values(table, forecast, observed_future, draw_count)
    forecast = table.restore_user_columns(forecast)
    if future is not None:
        merge_future_sources(table, forecast, observed_future, draw_count)
        forecast = _restore_input_order(forecast, observed_future, draw_count)
    rows_per_draw = lengths.reshape(draw_count, -1).sum(axis=1)
    forecast.insert(forecast.shape[1], _DRAW_COLUMN, Segments(rows_per_draw).indices)
    return forecast


def _check_forecast_support(table: TableSchema) -> None:
    if not table.is_series:
        raise ValueError(
            "forecast needs series, and this model was fitted on independent rows. Fit with key= or time=."
        )
    if _DRAW_COLUMN in table.all_user_labels:
        raise ValueError(
            f"forecast adds a column {_DRAW_COLUMN!r}, but table 'history' already has one. "
            "Rename that column, and fit again."
        )


def _restore_input_order(forecast: pd.DataFrame, future: ObservedTable, draw_count: int) -> pd.DataFrame:
    """Give each draw of `forecast` the row order and the index of the user's `future` table."""
    input_rows = future.sorted_frame.index.to_numpy()
    draw_starts = np.arange(draw_count) * len(input_rows)
    forecast = forecast.iloc[(draw_starts[:, None] + input_rows.argsort()).ravel()]
    index = future.input_frame.index[np.tile(np.sort(input_rows), draw_count)]
    # Index levels that became columns would be duplicated.
    if set(index.names) & set(forecast.columns):
        return forecast.reset_index(drop=True)
    return forecast.set_axis(index)


def _find_series_constant_columns(spec: ModelSpec) -> set[int]:
    return {rule.column for step in spec.program.steps for rule in step.rules if _is_constancy_rule(rule)}


def _is_constancy_rule(rule: Rule) -> bool:
    """Return whether `rule` equates its column to its earlier value or to a function of the parent."""
    if rule.low is None or rule.low != rule.high:
        return False
    if rule.low in (Cell(rule.column, "previous"), Cell(rule.column, "latest")):
        return True
    return all(cell.source == "parent" for cell in find_referenced_cells(rule.low))
