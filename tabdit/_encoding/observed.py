"""Validate and encode the rows that a user passes to a fitted model."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._data.column_profile import is_null_marker
from tabdit._data.encoded import EncodedTable
from tabdit._data.inputs import (
    check_foreign_keys,
    move_index_to_columns,
    select_columns,
    select_keyed_rows,
    to_dataframe,
)
from tabdit._data.keys import factorize_keys, format_key
from tabdit._encoding.parents import ParentRows, encode_parents, format_labels, generate_entities
from tabdit._messages import format_count, format_value, suggest_label
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.executor import Program
from tabdit._program.expressions import Cell
from tabdit._program.rule import find_referenced_cells
from tabdit._schema.posting_order import Ledger
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema
from tabdit._schema.time_order import compute_row_order
from tabdit._schema.transforms.frames import apply_transforms, select_sources
from tabdit._schema.transforms.time_parts import to_datetimes


@dataclass
class ObservedTable:
    """A user's table, both as it was passed and sorted by entity and time."""

    input_frame: pd.DataFrame
    # It also has the outputs of the transforms. Its index holds each row's position in `input_frame`.
    sorted_frame: pd.DataFrame
    encoded_table: EncodedTable  # sorted; UNKNOWN in the columns that the table lacks
    # (rows, columns), sorted. An unparsed value such as "<0.1" encodes as MISSING, but is False here.
    is_missing: np.ndarray
    is_observed: np.ndarray  # (rows, columns), sorted: the table has the column, and a value in that row

    def get_column(self, label: Hashable) -> pd.Series:
        return _get_column(self.sorted_frame, label)


def read_observed_tables(
    schema: Schema,
    tables: Mapping[str, Any],
    parent: Any,
    *,
    partial_table_name: str | None = None,
    program: Program | None = None,
) -> tuple[ParentRows, list[ObservedTable]]:
    """Return the entities that occur in `tables`, and each table encoded as rows of `schema.child`.

    Error messages name a table by its key in `tables`. Only `partial_table_name` may lack columns.
    A running total among the rules of `program` orders the rows that share a time.
    """
    table = schema.child
    ledger = table.ledger or (program and _find_rule_ledger(table, program))
    input_frames = {name: to_dataframe(rows, name) for name, rows in tables.items()}
    frames = {}
    for name, input_frame in input_frames.items():
        frames[name] = _normalize_frame(table, input_frame, name)
        if name == partial_table_name:
            _reject_extra_columns(table, frames[name], name)
        else:
            _require_all_columns(table, frames[name], name)
    entities, entity_indices_by_table = _resolve_entities(schema, frames, parent)

    observed_tables = []
    for (name, user_frame), entity_indices in zip(frames.items(), entity_indices_by_table, strict=True):
        transforms = [replace(transform, table_name=name) for transform in table.transforms]
        frame = apply_transforms(transforms, user_frame, entity_indices, keep_sources=True)
        cells, is_missing = _encode_observed_cells(table, frame, name)
        times = None if table.time_column is None else cells[:, table.time_column]
        order = compute_row_order(times, entity_indices)
        if ledger and times is not None:
            ledger_cells = cells[:, ledger.column_indices]
            order = ledger.reorder_ties(order, table.metadata, ledger_cells, times, entity_indices)
        lengths = np.bincount(entity_indices, minlength=len(entities.key_hashes))
        encoded_table = EncodedTable(cells[order], lengths, entities.cells, entity_indices[order])
        has_column = np.array([label in list(frame) for label in table.labels], bool)
        is_observed = has_column & ~is_missing
        observed_tables.append(
            ObservedTable(
                input_frames[name], frame.iloc[order], encoded_table, is_missing[order], is_observed[order]
            )
        )
    return entities, observed_tables


def _find_rule_ledger(table: TableSchema, program: Program) -> Ledger | None:
    """Return a running total that a rule computes. The schema has one only if training rows were unsorted."""
    for step in program.steps:
        for rule in step.rules:
            cells = set() if rule.base is None else find_referenced_cells(rule.base)
            row_columns = sorted(cell.column for cell in cells if cell.source == "row")
            amount_columns = tuple(column for column in row_columns if table.codecs[column].metadata.step)
            if amount_columns and cells & {Cell(step.column, "previous"), Cell(step.column, "latest")}:
                return Ledger(step.column, amount_columns)
    return None


def _get_column(frame: pd.DataFrame, label: Hashable) -> pd.Series:
    return select_columns(frame, [label]).iloc[:, 0]


def _encode_observed_cells(
    table: TableSchema, frame: pd.DataFrame, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows, columns) cells of `frame`, and the mask of its missing values and null markers."""
    cells = np.full((len(frame), len(table.codecs)), UNKNOWN)
    is_missing = np.zeros(cells.shape, bool)
    for column, (label, codec) in enumerate(zip(table.labels, table.codecs, strict=True)):
        if label not in list(frame):
            continue
        values = _get_column(frame, label)
        cells[:, column] = replace(codec, table_name=name).encode(values)
        is_missing[:, column] = values.isna()
        is_unparsed = (cells[:, column] == MISSING) & ~is_missing[:, column]
        is_missing[is_unparsed, column] = is_null_marker(values[is_unparsed].tolist())
    for transform in table.transforms:
        if transform.output_labels[0] in list(frame):
            sources = select_sources(transform, frame)
            is_missing[:, table.get_output_columns(transform)] = transform.find_undetermined_outputs(sources)
    return cells, is_missing


def _normalize_frame(table: TableSchema, frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Move index levels to columns, and select the rows with a key. An unnamed date index is the time."""
    has_date_index = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None
    if has_date_index and table.time_column is not None and table.metadata[table.time_column].kind == "time":
        frame = frame.rename_axis([table.leading_time_label])
    frame = move_index_to_columns(frame, table.all_user_labels)
    return select_keyed_rows(frame, name, table.key_labels) if table.has_key else frame


def _find_extra_labels(table: TableSchema, frame: pd.DataFrame) -> list[Hashable]:
    fitted_labels = table.all_user_labels
    return [label for label in frame if label not in fitted_labels]


def _reject_extra_columns(table: TableSchema, frame: pd.DataFrame, name: str) -> None:
    if extra_labels := _find_extra_labels(table, frame):
        raise ValueError(
            f"Table {name!r} has a column {format_value(extra_labels[0])} that the model was not fitted on. "
            f"Drop or rename it. {suggest_label(extra_labels[0], table.user_labels)}"
        )


def _require_all_columns(table: TableSchema, frame: pd.DataFrame, name: str) -> None:
    absent_labels = [label for label in table.user_labels if label not in list(frame)]
    if not absent_labels:
        return
    message = (
        f"Table {name!r} lacks {format_count(len(absent_labels), 'column')} that the model was fitted on: "
        f"{format_labels(absent_labels)}. Add them, with missing values where they are unknown"
    )
    if extra_labels := _find_extra_labels(table, frame):
        raise ValueError(f"{message}, or rename yours. {suggest_label(absent_labels[0], extra_labels)}")
    raise ValueError(f"{message}.")


def _resolve_entities(
    schema: Schema, frames: Mapping[str, pd.DataFrame], parent: Any
) -> tuple[ParentRows, list[np.ndarray]]:
    """Return the entities in order of first occurrence, and the (rows,) entity indices of each frame."""
    if not schema.child.has_key:
        if parent is not None:
            raise ValueError("parent must be None, because this model was fitted without a key.")
        row_counts = [len(frame) for frame in frames.values()]
        if schema.child.is_series:
            return generate_entities(schema, 1, seed=0), [np.zeros(count, np.int64) for count in row_counts]
        return generate_entities(schema, row_counts[0], seed=0), [np.arange(count) for count in row_counts]
    if parent is None and schema.parent.codecs:
        raise ValueError(
            "parent is None, but this model was fitted with a parent table. "
            "Pass the parent rows of these entities as parent."
        )

    named_keys = [(select_columns(frame, schema.child.key_labels), name) for name, frame in frames.items()]
    if parent is None:
        key_frames = [keys for keys, _ in named_keys]
        nonempty_key_frames = [keys for keys in key_frames if len(keys)]
        parent = pd.concat(nonempty_key_frames or key_frames[:1], ignore_index=True)
    parents = encode_parents(schema, parent)
    _, *parent_rows_by_table = factorize_keys((parents.keys, schema.parent.name), *named_keys)
    for (keys, name), parent_rows in zip(named_keys, parent_rows_by_table, strict=True):
        check_foreign_keys(parents.keys, keys, parent_rows, (name, schema.parent.name))
    entity_indices, referenced_rows = pd.factorize(np.concatenate(parent_rows_by_table))
    table_ends = np.cumsum([len(parent_rows) for parent_rows in parent_rows_by_table])
    return parents[referenced_rows], np.split(entity_indices, table_ends[:-1])


def check_future_follows_history(
    schema: Schema, entities: ParentRows, history: ObservedTable, future: ObservedTable
) -> None:
    """Raise ValueError if a row of `future` precedes the last time in its entity's `history`."""
    table = schema.child
    if table.time_column is None:
        return
    last_times = np.full(len(entities.key_hashes), MISSING)
    history_times = history.encoded_table.cells[:, table.time_column]
    np.maximum.at(last_times, history.encoded_table.entity_indices, history_times)
    future_times = future.encoded_table.cells[:, table.time_column]
    if transform := table.time_transform:
        # A time with missing parts is too early only if all its completions are.
        known_parts = transform.find_known_parts(select_sources(transform, future.sorted_frame))
        latest_instants = known_parts.compute_extreme_instants(is_latest=True)
        future_times = table.codecs[table.time_column].encode(to_datetimes(latest_instants))
    entity_indices = future.encoded_table.entity_indices
    early_rows = np.flatnonzero(is_finite(future_times) & (future_times < last_times[entity_indices]))
    if not len(early_rows):
        return
    time_labels = transform.source_labels[: len(transform.parts)] if transform else [table.time_label]
    given_labels = [label for label in time_labels if label in list(future.sorted_frame)]
    example = " ".join(format_value(future.get_column(label).iloc[early_rows[0]]) for label in given_labels)
    if table.has_key:
        example += f" with {format_key(entities.keys, entity_indices[early_rows[0]])}"
    raise ValueError(
        f"Table 'future' has {format_count(len(early_rows), 'row')} whose {format_labels(given_labels)} "
        f"lies before the end of the history, such as {example}. "
        "Truncate the history, or use impute for missing values inside a series."
    )
