"""Validate the tables, and stack them into one `Comparison`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec
from tabdit._data.inputs import LinkedTables, link_tables, select_columns
from tabdit._data.keys import factorize_keys
from tabdit._data.table_arguments import read_table_arguments
from tabdit._messages import format_count, format_value
from tabdit._program.cells import is_finite
from tabdit._program.segments import Segments
from tabdit._schema.inference import infer_schema, validate_column_types
from tabdit._schema.table_schema import TableSchema
from tabdit._schema.time_order import compute_row_order
from tabdit._schema.transforms.number_templates import NumberTemplates
from tabdit._schema.transforms.search import TableTransforms, find_table_transforms
from tabdit.metrics._column_values import encode_categories, encode_quantities
from tabdit.metrics._comparison import DISPLAY_POLICY, HOLDOUT, Column, Comparison

type Table = Any  # a pandas or polars DataFrame, an Arrow table, or a CSV or Parquet path
type ColumnTypes = Mapping[Any, str] | None

MIN_ENTITY_COUNT = 10  # per table
_MIN_DESCENDING_FRACTION = 0.9  # of the nonzero time deltas, in a table that is sorted newest first
_MAX_LISTED_COLUMNS = 10


def build_comparison(
    real: Table,
    synthetic: Table,
    key: Any,
    time: Hashable,
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    holdout: Table | None = None,
    *,
    column_types: ColumnTypes = None,
) -> Comparison:
    """Encode all tables with the schema that `fit` would infer from `real`. Identifiers are dropped."""
    arguments = read_table_arguments(
        {"real": real, "synthetic": synthetic, "holdout": holdout},
        {"parent": parent, "synthetic_parent": synthetic_parent},
        key,
    )
    real, synthetic, holdout, parent, synthetic_parent = arguments.tables.values()
    key = arguments.key
    tables = _link_and_validate_tables(real, synthetic, key, time, parent, synthetic_parent, holdout)
    tables, column_types = _split_multi_number_columns(tables, column_types)
    schema, _ = infer_schema(
        tables["real"].full_child,
        tables["real"].full_parent,
        key=key,
        time=time,
        column_types=column_types,
        policy=DISPLAY_POLICY,
    )
    side_segments = Segments(np.array([len(table.keys) for table in tables.values()]))
    sides = side_segments.indices
    series_indices = _concatenate_indices(
        [table.entity_indices for table in tables.values()], side_segments.starts
    )
    children = {name: table.child for name, table in tables.items()}
    columns = encode_columns(children, schema.child.codecs, series_indices, sides)
    if not columns:
        raise ValueError(
            "Table 'real' has only keys and identifiers, so there is nothing to compare. Pass its other "
            "columns too."
        )
    parent_columns = _encode_parent_columns(tables, schema.parent.codecs, sides)

    if schema.child.has_key:
        entity_ids = np.concatenate(factorize_keys(*((table.keys, name) for name, table in tables.items())))
    else:
        entity_ids = side_segments.positions
    row_orders = _compute_row_orders(tables, schema.child)
    row_order = _concatenate_indices(row_orders, Segments(np.array(list(map(len, row_orders)))).starts)
    return Comparison(
        columns=tuple(column.select_rows(row_order) for column in columns),
        parent_columns=parent_columns,
        lengths=np.bincount(series_indices, minlength=len(sides)),
        sides=sides,
        entity_ids=entity_ids,
        time_label=schema.child.time_label if schema.child.has_key else None,
        has_independent_rows=not schema.child.has_key,
        has_synthetic_parents=synthetic_parent is not None,
        synthetic_keys=_make_key_index(tables["synthetic"].keys, synthetic),
    )


def _make_key_index(keys: pd.DataFrame, child: Table) -> pd.Index:
    """Return the (entities, key columns) `keys` as an index or, without a key, the row labels of `child`."""
    if keys.shape[1] > 1:
        return pd.MultiIndex.from_frame(keys)
    if keys.shape[1]:
        return pd.Index(keys.iloc[:, 0])
    return child.index if isinstance(child, pd.DataFrame) else pd.RangeIndex(len(keys))


def _split_multi_number_columns(
    tables: dict[str, LinkedTables], column_types: ColumnTypes
) -> tuple[dict[str, LinkedTables], ColumnTypes]:
    """Return the tables with a column for each number in text such as 120/80, and the types of all columns.

    The parts of a time stay separate, since each can be compared as it is.
    """
    column_types = validate_column_types(column_types)
    found = find_table_transforms(
        tables["real"], [], column_types, DISPLAY_POLICY, None, is_time_inferred=False
    )
    child_transforms, parent_transforms = (
        tuple(transform for transform in transforms if isinstance(transform, NumberTemplates))
        for transforms in (found.child, found.parent)
    )
    split_tables = {
        name: TableTransforms(
            table, child_transforms, () if table.full_parent is None else parent_transforms
        ).transform_tables()
        for name, table in tables.items()
    }
    output_types = {
        label: output_type
        for transform in (*child_transforms, *parent_transforms)
        for label, output_type in zip(transform.output_labels, transform.output_types, strict=True)
        if output_type
    }
    return split_tables, {**column_types, **output_types}


def _concatenate_indices(table_indices: list[np.ndarray], offsets: np.ndarray) -> np.ndarray:
    return np.concatenate([offset + indices for offset, indices in zip(offsets, table_indices, strict=True)])


def _link_and_validate_tables(
    real: Table,
    synthetic: Table,
    key: Any,
    time: Hashable,
    parent: Table | None,
    synthetic_parent: Table | None,
    holdout: Table | None,
) -> dict[str, LinkedTables]:
    """Return the tables by name, in the order of the side constants."""
    if parent is None and synthetic_parent is not None:
        raise ValueError("Table 'synthetic_parent' has no real table to be compared with. Pass `parent` too.")
    time_label = time if isinstance(time, Hashable) and time != "auto" else None
    tables = {
        "real": link_tables(real, parent, key, table_names=("real", "parent"), time=time_label),
        "synthetic": link_tables(
            synthetic, synthetic_parent, key, table_names=("synthetic", "synthetic_parent"), time=time_label
        ),
    }
    if holdout is not None:
        tables["holdout"] = link_tables(
            holdout, None, key, table_names=("holdout", "parent"), time=time_label
        )
    for name, table in tables.items():
        _check_entity_count(table, name)
        check_same_columns(tables["real"].child, table.child, "real", name)
    if synthetic_parent is not None:
        check_same_columns(tables["real"].parent, tables["synthetic"].parent, "parent", "synthetic_parent")
    elif parent is not None:
        try:
            tables["synthetic"] = link_tables(
                tables["synthetic"].full_child, parent, key, table_names=("synthetic", "parent")
            )
        except ValueError as error:
            raise ValueError(
                f"{error} If the sample has parents of its own, pass them as `synthetic_parent`."
            ) from None
    return tables


def _check_entity_count(table: LinkedTables, name: str) -> None:
    entity_count = len(np.unique(table.entity_indices))
    if not entity_count:
        raise ValueError(f"Table {name!r} is empty, so there is nothing to compare. Pass a table with rows.")
    if entity_count >= MIN_ENTITY_COUNT:
        return
    if table.keys.shape[1]:
        size = f"rows of {entity_count} {'entity' if entity_count == 1 else 'entities'}"
    else:
        size = format_count(entity_count, "row")
    raise ValueError(
        f"Table {name!r} has {size}, too few to compare: at least {MIN_ENTITY_COUNT} are needed, and "
        "100 or more for a precise score. Pass a larger table."
    )


def check_same_columns(
    expected: pd.DataFrame, actual: pd.DataFrame, expected_name: str, actual_name: str
) -> None:
    mismatches = {
        "lacks": [label for label in expected if label not in list(actual)],
        "also has": [label for label in actual if label not in list(expected)],
    }
    clauses = [
        f"{verb} {', '.join(map(format_value, labels[:_MAX_LISTED_COLUMNS]))}"
        for verb, labels in mismatches.items()
        if labels
    ]
    if clauses:
        raise ValueError(
            f"Tables {expected_name!r} and {actual_name!r} have different columns: {actual_name!r} "
            f"{' and '.join(clauses)}. Rename or select columns so that both have the same."
        )


def _get_column(frame: pd.DataFrame, label: Hashable) -> pd.Series:
    return select_columns(frame, [label]).iloc[:, 0]


def encode_columns(
    frames: dict[str, pd.DataFrame],
    codecs: Sequence[ColumnCodec],
    series_indices: np.ndarray,
    sides: np.ndarray,
) -> list[Column]:
    """Return the stacked columns of `frames`, the first of which is the real table."""
    columns = []
    real_frame = next(iter(frames.values()))
    for label, codec in zip(real_frame, codecs, strict=True):
        if codec.metadata.kind == "identifier":
            continue
        values_by_table = {name: _get_column(frame, label) for name, frame in frames.items()}
        if codec.metadata.kind == "category":
            columns.append(encode_categories(values_by_table, codec, series_indices, sides))
        else:
            columns.append(encode_quantities(values_by_table, codec))
    return columns


def _encode_parent_columns(
    tables: dict[str, LinkedTables], codecs: Sequence[ColumnCodec], sides: np.ndarray
) -> tuple[Column, ...]:
    """Return (series,) columns. Held-out series have no parent rows, so their values are NaN."""
    frames = {"parent": tables["real"].parent, "synthetic_parent": tables["synthetic"].parent}
    indices = np.flatnonzero(sides != HOLDOUT)
    padding = (0, len(sides) - len(indices))
    return tuple(
        replace(column, values=np.pad(column.values, padding, constant_values=np.nan))
        for column in encode_columns(frames, codecs, indices, sides[indices])
    )


def _compute_row_orders(tables: dict[str, LinkedTables], schema: TableSchema) -> list[np.ndarray]:
    """Return each table's row order. Real rows are sorted as in `fit`.

    Synthetic rows are not sorted by time, because that would hide decreasing times.
    """

    def encode_column(table: LinkedTables, index: int) -> np.ndarray:
        return schema.codecs[index].encode(_get_column(table.child, schema.labels[index]))

    time_column = schema.time_column if schema.has_key else None
    times = {
        name: None if time_column is None else encode_column(table, time_column)
        for name, table in tables.items()
    }
    row_orders = {}
    for name, table in tables.items():
        table_times = times[name]
        row_order = compute_row_order(None if name == "synthetic" else table_times, table.entity_indices)
        if schema.ledger and table_times is not None:
            cells = np.column_stack([encode_column(table, index) for index in schema.ledger.column_indices])
            row_order = schema.ledger.reorder_ties(
                row_order, schema.metadata, cells, table_times, table.entity_indices
            )
        row_orders[name] = row_order
    if all(_is_descending(times[name], tables[name].entity_indices) for name in ("real", "synthetic")):
        entity_indices = tables["synthetic"].entity_indices
        row_orders["synthetic"] = np.lexsort([-np.arange(len(entity_indices)), entity_indices])
    return list(row_orders.values())


def _is_descending(times: np.ndarray | None, entity_indices: np.ndarray) -> bool:
    if times is None:
        return False
    is_present = is_finite(times)
    deltas = pd.Series(times[is_present]).groupby(entity_indices[is_present]).diff()
    return bool((deltas < 0).sum() >= max(1, _MIN_DESCENDING_FRACTION * (deltas.abs() > 0).sum()))
