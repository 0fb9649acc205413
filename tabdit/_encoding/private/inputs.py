"""Read the tables of a private fit, without any step whose result for one entity depends on the others."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabdit._data.chunks import ArrowSource, open_table
from tabdit._data.csv_format import is_csv_path
from tabdit._data.inputs import LinkedTables, from_arrow, link_tables, move_index_to_columns, parse_key_labels
from tabdit._data.parquet import ParquetTable
from tabdit._data.store import compute_rows_per_block
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._schema.builder import check_not_empty, parse_time_labels, validate_schema_arguments

MAX_PRIVATE_COLUMNS = 200


def read_private_table(table: Any, table_name: str) -> pd.DataFrame | None:
    """Return `table` as a DataFrame whose dtypes depend only on the table's declared types."""
    if table is None:
        return None
    if is_csv_path(table):
        raise ValueError(
            f"Table {table_name!r} is a CSV file, whose dtypes and format would be inferred from the data. "
            "A fit with epsilon treats dtypes as public, so read it with pandas.read_csv(dtype=...) first."
        )
    source = open_table(table, table_name)
    if not isinstance(source, ArrowSource):
        return source.read_all()
    if isinstance(source.dataset, ParquetTable) and source.dataset.has_inferred_types:
        raise ValueError(
            f"Table {table_name!r} is Parquet with partition columns, INT96 timestamps or files whose "
            "schemas differ, so its dtypes would be inferred from the data. A fit with epsilon treats dtypes "
            "as public, so read it with pandas.read_parquet, and set them with astype first."
        )
    schema = source.dataset.schema
    batches = source.dataset.to_batches(columns=None, batch_size=compute_rows_per_block(len(schema)))
    # Otherwise, an integer column would be nullable only if some entity has a null.
    return from_arrow(pa.Table.from_batches(batches, schema), schema.names)


def link_private_tables(
    child: pd.DataFrame,
    parent: pd.DataFrame | None,
    key: Any,
    time: Any,
    column_types: Mapping[Any, str],
    *,
    allows_empty_child: bool,
) -> tuple[LinkedTables, Sequence[Hashable]]:
    """Return the validated tables, and the label that `time` names in a list of at most one item."""
    time_labels = parse_time_labels(time, [*child, *child.index.names])
    key_labels = parse_key_labels(key, child)
    if len(time_labels) > 1:
        raise ValueError(
            f"time={time!r} names several columns, but a fit with epsilon takes one. Combine them first."
        )
    if time_labels and not key_labels:
        raise ValueError(
            "With time but no key, the table is the series of one entity, of which a fit with epsilon can "
            "learn nothing. Pass the key of the entities to protect, or omit time to protect each row."
        )
    frame = move_index_to_columns(child, [*key_labels, *time_labels])
    if key_labels or parent is not None:
        tables = link_tables(frame, parent, key)
    else:
        # `link_tables` would keep or drop blank rows depending on the other rows.
        keys = frame.iloc[:, :0]
        names = (DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME)
        tables = LinkedTables(frame, keys, keys, np.arange(len(frame)), frame, None, *names)
    if not allows_empty_child:
        check_not_empty(tables)
    validate_schema_arguments(tables, time_labels, column_types)
    column_count = tables.child.shape[1] + tables.parent.shape[1]
    if column_count > MAX_PRIVATE_COLUMNS:
        raise ValueError(
            f"The tables have {column_count:,} columns, and the limit of a fit with epsilon is "
            f"{MAX_PRIVATE_COLUMNS}, since all columns share the budget. Select fewer columns."
        )
    return tables, time_labels
