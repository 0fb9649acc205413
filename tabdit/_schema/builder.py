"""Infer each column's codec and the time column from rows in memory."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from tabdit._codecs.identifier import IdentifierCodec, find_run_starts, fit_identifier_codec
from tabdit._data.column_profile import ColumnProfile
from tabdit._data.entity_index import EntityIndex, LinkedChunk
from tabdit._data.inputs import LinkedTables, select_columns
from tabdit._messages import format_column_location, format_count, format_value, suggest_label
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import NEGATIVE_INFINITY, POSITIVE_INFINITY, is_finite
from tabdit._program.segments import Segments
from tabdit._schema.codec_fitter import ORDERED_KINDS, CodecFitter
from tabdit._schema.identifiers.person_units import PersonUnits, find_person_units
from tabdit._schema.posting_order import Ledger
from tabdit._schema.schema import ForeignKey, Schema
from tabdit._schema.time_order import choose_time_column, compute_row_order

_MIN_RUN_AGREEMENT = 0.9  # the fraction of rows in which an identifier changes exactly when the time does


def _check_column_types(column_types: Mapping[Any, str], tables: LinkedTables) -> None:
    labels = [*tables.child, *tables.parent]
    qualified_labels = [
        *((tables.child_name, label) for label in tables.child),
        *((tables.parent_name, label) for label in tables.parent),
    ]
    for label in column_types:
        if label in list(tables.keys):
            raise ValueError(
                f"column_types names the key {format_value(label)}, which is kept as given. Remove it."
            )
        if label not in labels and label not in qualified_labels:
            raise ValueError(
                f"column_types names {format_value(label)}, which no table has. "
                f"{suggest_label(label, labels)}"
            )


def _get_time_column_index(time_label: Hashable, tables: LinkedTables) -> int:
    labels = list(tables.child)
    if time_label in list(tables.keys):
        raise ValueError(
            f"Column {format_value(time_label)} cannot be both the key and the time. Remove it from key."
        )
    if time_label not in labels:
        raise ValueError(
            f"Table {tables.child_name!r} has no time column {format_value(time_label)}. "
            f"{suggest_label(time_label, labels)}"
        )
    return labels.index(time_label)


def fit_declared_time_column(fitter: CodecFitter, index: int) -> None:
    """Fit the column that `time=` names, and raise if its values have no order."""
    if fitter.fit_column(index, is_time=True).metadata.kind in ORDERED_KINDS:
        return
    values = fitter.frame.iloc[:, index].dropna()
    content = "no value"
    if len(values):
        content = f"{format_count(len(values), 'value')} such as {format_value(values.iloc[0])}"
    raise ValueError(
        f"{format_column_location(values.name, fitter.table_name)} cannot be the time: it holds {content}, "
        "and no dates or numbers. Convert it with pandas.to_datetime, or sort the rows and pass time=None."
    )


def _detect_time_column(fitter: CodecFitter) -> int | None:
    metadata = fitter.metadata
    time_index = choose_time_column(metadata, fitter.cells, fitter.entity_indices)
    if time_index is not None:
        # Sentinel dates are encoded as infinities, except in the time column.
        if np.isin(fitter.cells[:, time_index], (NEGATIVE_INFINITY, POSITIVE_INFINITY)).any():
            fitter.fit_column(time_index, is_time=True)
        return time_index
    is_single_series = (fitter.entity_indices == fitter.entity_indices[0]).all()
    return _detect_row_number_column(fitter) if is_single_series else None


def _detect_row_number_column(fitter: CodecFitter) -> int | None:
    """Return the index of an identifier column that can serve as the time, after refitting it as one."""
    for index, codec in enumerate(fitter.codecs):
        if codec.metadata.kind != "identifier" or fitter.declared_types[index]:
            continue
        metadata = fitter.fit_column(index, is_time=True).metadata
        if choose_time_column([metadata], fitter.cells[:, [index]], fitter.entity_indices) is not None:
            return index
        fitter.fit_column(index)
    return None


def assign_row_blocks(lengths: np.ndarray, row_order: np.ndarray, policy: PrivacyPolicy) -> np.ndarray:
    """Return the (rows,) block of each row, for series of (entities,) `lengths` in (rows,) `row_order`."""
    is_block_start = Segments(lengths).positions % policy.compute_row_block_size(lengths) == 0
    block_indices = np.empty_like(row_order)
    block_indices[row_order] = np.cumsum(is_block_start) - 1
    return block_indices


def _refit_with_row_blocks(
    fitter: CodecFitter, lengths: np.ndarray, row_order: np.ndarray, time_index: int | None
) -> None:
    fitter.set_row_blocks(assign_row_blocks(lengths, row_order, fitter.policy))
    for index in range(fitter.column_count):
        fitter.fit_column(index, is_time=index == time_index)


def _link_identifiers_to_time(fitter: CodecFitter, time_index: int, row_order: np.ndarray) -> None:
    """Set `run_column` of each identifier that changes exactly when the time does, like an order number."""
    entity_indices = fitter.entity_indices[row_order]
    is_new_time = find_run_starts(fitter.cells[row_order, time_index], entity_indices)
    for index, codec in enumerate(fitter.codecs):
        if isinstance(codec, IdentifierCodec) and codec.mean_run_length > 1:
            is_new_value = find_run_starts(fitter.make_profile(index).codes[row_order], entity_indices)
            is_present = is_finite(fitter.cells[row_order, index])
            if (is_new_value == is_new_time)[is_present].mean() >= _MIN_RUN_AGREEMENT:
                fitter.codecs_by_index[index] = structs.replace(codec, run_column=time_index)


@dataclass
class SchemaBuilder:
    """The codecs of both tables, and the order of the child's rows."""

    linked_tables: LinkedTables
    child_fitter: CodecFitter
    parent_fitter: CodecFitter
    time_column: int | None
    row_order: np.ndarray  # (rows,) the child's rows, grouped by entity and in time order
    is_series: bool
    uses_row_blocks: bool
    person_units: PersonUnits | None
    ledger: Ledger | None = None

    def get_privacy_units(self, chunk: LinkedChunk) -> np.ndarray:
        """Return the (rows,) privacy units of `chunk`, in a table without row blocks."""
        if self.person_units is None:
            return chunk.entity_indices
        return self.person_units.get_units(chunk.entity_indices, chunk.series_positions)

    def make_key_profiles(self) -> list[ColumnProfile]:
        keys = self.linked_tables.keys
        fitter = self.parent_fitter
        return [
            ColumnProfile.from_entity_values(keys.iloc[:, index], fitter.table_name, fitter.policy)
            for index in range(keys.shape[1])
        ]

    def build_schema(self) -> Schema:
        tables = self.linked_tables
        primary_key_codecs = [
            fit_identifier_codec(profile, is_unique=True) for profile in self.make_key_profiles()
        ]
        child_keys = select_columns(tables.full_child, list(tables.keys))
        foreign_key_codecs = [
            codec.replace_dtype(child_keys.iloc[:, index]) for index, codec in enumerate(primary_key_codecs)
        ]
        parent = structs.replace(
            self.parent_fitter.make_table_schema(tables.parent_labels, primary_key_codecs),
            is_implicit=tables.full_parent is None,
        )
        child = structs.replace(
            self.child_fitter.make_table_schema(tables.full_child.columns, foreign_key_codecs),
            time_column=self.time_column,
            is_series=self.is_series,
            uses_row_blocks=self.uses_row_blocks,
            ledger=self.ledger,
        )
        return Schema((parent, child), (ForeignKey(child.name, parent.name),))


def parse_time_labels(time: Any, column_labels: Sequence[Hashable]) -> list[Hashable]:
    """Return the labels that `time=` names. A tuple is a list of labels, unless it is in `column_labels`."""
    if time is None or (isinstance(time, str) and time == "auto"):
        return []
    is_list = isinstance(time, list | pd.Index) or (
        isinstance(time, tuple) and time not in list(column_labels)
    )
    labels = list(time) if is_list else [time]
    if not labels or not all(isinstance(label, Hashable) for label in labels):
        raise TypeError(
            f"time must be 'auto', None, a column's name or a list of names, not {format_value(time)}."
        )
    return list(dict.fromkeys(labels))


def validate_schema_arguments(
    tables: LinkedTables, time_labels: Sequence[Hashable], column_types: Mapping[Any, str]
) -> None:
    """Raise if `time_labels` or `column_types` do not match the user's `tables`."""
    _check_column_types(column_types, tables)
    for label in time_labels:
        _get_time_column_index(label, tables)


def check_not_empty(tables: LinkedTables) -> None:
    if tables.full_child.empty:
        empty_axis = "columns" if len(tables.child) else "rows"
        raise ValueError(
            f"Table {tables.child_name!r} has no {empty_axis}, so there is nothing to learn. "
            "Check how it was read."
        )


def _merge_into_single_series(tables: LinkedTables) -> LinkedTables:
    entity = tables.keys.iloc[:1]
    return replace(tables, keys=entity, parent=entity, entity_indices=np.zeros_like(tables.entity_indices))


def make_schema_builder(
    tables: LinkedTables,
    time_label: Hashable,
    column_types: Mapping[Any, str],
    policy: PrivacyPolicy,
    entity_index: EntityIndex | None,
    *,
    is_time_inferred: bool,
) -> SchemaBuilder:
    """Fit the codecs on `tables`, whose child rows are a subsample if there is an `entity_index`."""
    time_index = None if time_label is None else _get_time_column_index(time_label, tables)
    has_key = tables.keys.shape[1] > 0
    is_series = has_key or time_index is not None
    if is_series and not has_key:
        tables = _merge_into_single_series(tables)

    entity_count = len(tables.keys)
    child_fitter = CodecFitter(
        tables.child, tables.child_name, tables.entity_indices, tables.keys, column_types, policy
    )
    parent_fitter = CodecFitter(
        tables.parent, tables.parent_name, np.arange(entity_count), tables.keys, column_types, policy
    )
    person_units = find_person_units(tables, column_types, policy, entity_index, is_series=is_series)
    if person_units is not None:
        child_fitter.privacy_units = person_units.row_units
        if person_units.entity_units is not None:
            parent_fitter.privacy_units = person_units.entity_units
    if tables.make_value_units is not None:
        child_fitter.row_blocks = tables.make_value_units(child_fitter.privacy_units)
    if time_index is not None:
        fit_declared_time_column(child_fitter, time_index)
    child_fitter.fit_remaining_columns()
    parent_fitter.fit_remaining_columns()
    if is_time_inferred and has_key:
        time_index = _detect_time_column(child_fitter)

    times = None if time_index is None else child_fitter.cells[:, time_index]
    row_order = compute_row_order(times, tables.entity_indices)
    lengths = np.bincount(tables.entity_indices, minlength=entity_count)
    uses_row_blocks = is_series and person_units is None and policy.should_use_row_blocks(lengths)
    if uses_row_blocks:
        _refit_with_row_blocks(child_fitter, lengths, row_order, time_index)
    if time_index is not None:
        _link_identifiers_to_time(child_fitter, time_index, row_order)
    return SchemaBuilder(
        tables, child_fitter, parent_fitter, time_index, row_order, is_series, uses_row_blocks, person_units
    )
