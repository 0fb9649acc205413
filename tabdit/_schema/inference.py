"""Fit the codecs of both tables, and sort the child's rows into series."""

import re
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tabdit._codecs.type_names import resolve_type_names
from tabdit._data.chunks import open_table
from tabdit._data.encoded import EncodedTable
from tabdit._data.entity_index import EntityIndex
from tabdit._data.inputs import LinkedTables, link_tables, move_index_to_columns, parse_key_labels
from tabdit._data.subsampling import compute_max_in_memory_rows
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._messages import format_value
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.builder import (
    SchemaBuilder,
    check_not_empty,
    make_schema_builder,
    parse_time_labels,
    validate_schema_arguments,
)
from tabdit._schema.identifiers.protection import IdentifierProtector
from tabdit._schema.information_loss import warn_on_information_loss
from tabdit._schema.out_of_core.codec_refinement import refine_codecs
from tabdit._schema.out_of_core.external_sort import store_sorted_series
from tabdit._schema.posting_order import LEDGER_SEARCH_ROWS, Ledger, find_unordered_ledger
from tabdit._schema.schema import Schema
from tabdit._schema.transforms.frames import apply_transforms
from tabdit._schema.transforms.search import TableTransforms, find_table_transforms


def validate_column_types(column_types: Any) -> Mapping[Any, str]:
    """Return `column_types` with the registered name of each type."""
    if column_types is None:
        return {}
    if not isinstance(column_types, Mapping):
        raise TypeError(
            f"column_types must be a dict such as {{'zip': 'category'}}, not {format_value(column_types)}."
        )
    return resolve_type_names(column_types)


@contextmanager
def _suppress_column_warnings(table_name: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"Column .* of table {re.escape(repr(table_name))}")
        yield


def _find_ledger(builder: SchemaBuilder, *, is_out_of_core: bool) -> Ledger | None:
    if builder.time_column is None:
        return None
    fitter = builder.child_fitter
    rows = builder.row_order[:LEDGER_SEARCH_ROWS]
    cells = fitter.cells[rows]
    if is_out_of_core:
        # The codecs have been refined since these cells were encoded.
        for index in range(fitter.column_count):
            cells[:, index] = fitter.encode_values(index, fitter.frame.iloc[rows, index])
    columns = fitter.metadata
    return find_unordered_ledger(columns, cells, builder.time_column, fitter.entity_indices[rows])


def _sort_series_in_memory(builder: SchemaBuilder) -> EncodedTable:
    tables = builder.linked_tables
    fitter = builder.child_fitter
    row_order = builder.row_order
    if builder.ledger:
        row_order = builder.ledger.reorder_ties(
            row_order,
            fitter.metadata,
            fitter.cells[:, builder.ledger.column_indices],
            fitter.cells[:, builder.time_column],
            fitter.entity_indices,
        )
    return EncodedTable(
        cells=np.ascontiguousarray(fitter.cells[row_order]),
        lengths=np.bincount(tables.entity_indices, minlength=len(tables.keys)),
        parents=np.ascontiguousarray(builder.parent_fitter.cells),
        privacy_units=fitter.privacy_units[row_order],
        source_rows=row_order,
    )


def infer_schema(
    child: Any,
    parent: Any,
    *,
    key: Any,
    time: Any,
    column_types: Mapping[Any, str] | None,
    policy: PrivacyPolicy,
    table_names: tuple[str, str] = (DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME),
    transform_columns: bool = False,
) -> tuple[Schema, EncodedTable]:
    """Validate the tables, infer each column's codec, and return the schema and the encoded rows.

    An out-of-core child table is inferred on a subsample, and then refined in passes over all rows.
    Without `transform_columns` each of the user's columns has one codec, and of several columns in `time`
    the coarsest is the time.
    """
    child_name, parent_name = table_names
    column_types = validate_column_types(column_types)
    child_source = open_table(child, child_name)
    empty_child = child_source.make_empty_frame()
    time_labels = parse_time_labels(time, [*empty_child, *empty_child.index.names])
    is_time_inferred = time is not None and not time_labels
    parent_frame = None if parent is None else open_table(parent, parent_name).read_all()
    row_count, column_count = child_source.shape
    row_width = column_count + (0 if parent_frame is None else parent_frame.shape[1])

    entity_index = None
    subsample = None
    if column_count and row_count > compute_max_in_memory_rows(row_width):
        entity_index = EntityIndex(child_source, parent_frame, key, time_labels, table_names)
        validate_schema_arguments(entity_index.empty_tables, time_labels, column_types)
        entity_index.scan_keys()
        subsample_size = compute_max_in_memory_rows(entity_index.empty_tables.full_child.shape[1])
        subsample = entity_index.draw_subsample(subsample_size)
        tables = entity_index.link_subsample(subsample)
    else:
        required_labels = [*parse_key_labels(key, empty_child), *time_labels]
        child_frame = move_index_to_columns(child_source.read_all(), required_labels)
        tables = link_tables(child_frame, parent_frame, key, table_names=table_names)
    check_not_empty(tables)
    return infer_linked_schema(
        tables,
        time_labels,
        column_types,
        policy,
        is_time_inferred=is_time_inferred,
        transform_columns=transform_columns,
        entity_index=entity_index,
        subsample=subsample,
    )


def infer_linked_schema(
    tables: LinkedTables,
    time_labels: list[Hashable],
    column_types: Mapping[Any, str],
    policy: PrivacyPolicy,
    *,
    is_time_inferred: bool,
    transform_columns: bool = True,
    entity_index: EntityIndex | None = None,
    subsample: Any = None,
) -> tuple[Schema, EncodedTable]:
    """Run `infer_schema` on `tables`, whose child rows are the `subsample` of any `entity_index`."""
    child_name = tables.child_name
    validate_schema_arguments(tables, time_labels, column_types)
    transforms = TableTransforms(tables)
    if transform_columns or len(time_labels) > 1:
        transforms = find_table_transforms(
            tables, time_labels, column_types, policy, entity_index, is_time_inferred=is_time_inferred
        )
    if not transform_columns and transforms.child:
        time_labels = transforms.child[0].source_labels[:1]
        transforms = TableTransforms(tables)
    if entity_index is not None:
        entity_index.convert_chunk = partial(apply_transforms, transforms.child)

    # `refine_codecs` refits the child's columns, and would repeat their warnings.
    with nullcontext() if entity_index is None else _suppress_column_warnings(child_name):
        builder = make_schema_builder(
            transforms.transform_tables(),
            transforms.translate_time(time_labels[0]) if time_labels else None,
            transforms.translate_column_types(column_types),
            policy,
            entity_index,
            is_time_inferred=is_time_inferred,
        )
        protector = IdentifierProtector(builder, entity_index)
        protector.retype_columns()
    if entity_index is None:
        warn_on_information_loss([builder.child_fitter])
    else:
        warn_on_information_loss(refine_codecs(builder, entity_index, subsample))
    warn_on_information_loss([builder.parent_fitter])
    protector.replace_categories()
    builder.ledger = _find_ledger(builder, is_out_of_core=entity_index is not None)

    if entity_index is None:
        encoded_table = _sort_series_in_memory(builder)
    else:
        encoded_table = store_sorted_series(builder, entity_index)
    if builder.person_units is not None:
        encoded_table = replace(encoded_table, entity_persons=builder.person_units.entity_units)
    schema = protector.protect_schema(builder.build_schema(), len(encoded_table.cells))
    return transforms.attach_to_schema(schema), encoded_table
