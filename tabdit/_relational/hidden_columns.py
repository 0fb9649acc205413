"""Add the structure of the links to the real tables, as columns that their models learn with the others."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from tabdit._data.database import Database
from tabdit._data.database_schema import ForeignKey
from tabdit._data.key_matching import compute_depths
from tabdit._privacy.support import count_support
from tabdit._relational.intervals import fit_last_time_column
from tabdit._relational.partitions import list_series_keys
from tabdit._relational.real_tables import RealTable
from tabdit._relational.spec import HiddenColumn


def _pool_rare_degrees(degrees: np.ndarray, child: RealTable, target_rows: np.ndarray) -> np.ndarray:
    """Return the (public rows,) `degrees`, with those that too few privacy units make up spread evenly."""
    is_linked = target_rows >= 0
    rows, support = count_support(target_rows[is_linked], child.units.base_units[is_linked])
    is_rare = np.ones(len(degrees), bool)
    is_rare[rows[child.units.policy.select_categories(support)]] = False
    rare_count = int(is_rare.sum())
    pooled_degrees = degrees.copy()
    pooled_degrees[is_rare] = np.diff(
        np.arange(rare_count + 1) * degrees[is_rare].sum() // max(rare_count, 1)
    )
    return pooled_degrees


def _compute_degrees(
    database: Database, tables: Mapping[str, RealTable], key: ForeignKey
) -> np.ndarray | None:
    """Return the (parent rows,) number of references by `key` outside of series, or None if there is none."""
    child = tables[key.table]
    target_rows = database.parent_indices[key].copy()
    if key.is_self_reference:
        target_rows[target_rows == np.arange(len(target_rows))] = -1
    if any(partition.owner == key and partition.is_series for partition in child.spec.partitions):
        target_rows[child.list_owned_rows(key)] = -1
    if child.spec.role == "public" or not (target_rows >= 0).any():
        return None
    parent = tables[key.parent]
    degrees = np.bincount(target_rows[target_rows >= 0], minlength=len(parent.cells))
    return _pool_rare_degrees(degrees, child, target_rows) if parent.spec.role == "public" else degrees


def _iter_hidden_columns(
    database: Database, tables: Mapping[str, RealTable], table: RealTable
) -> Iterator[tuple[HiddenColumn, np.ndarray]]:
    spec = table.spec
    for key in database.schema.get_foreign_keys(spec.name) if spec.role != "public" else ():
        target_rows = database.parent_indices[key]
        if key.is_self_reference and ((depths := compute_depths(target_rows)) >= 0).all():
            yield HiddenColumn("depth", key), depths
        elif key not in spec.foreign_keys[:1] and (target_rows < 0).any():
            yield HiddenColumn("presence", key), (target_rows >= 0).astype(np.int64)
    for key in database.schema.get_referencing_keys(spec.name):
        if (degrees := _compute_degrees(database, tables, key)) is not None:
            yield HiddenColumn("degree", key), degrees


def _list_series_columns(tables: Mapping[str, RealTable], owner: RealTable) -> dict[HiddenColumn, np.ndarray]:
    """Return the last times of the series of `owner` that fill an interval and, if any does, all lengths.

    The length of a one-to-one table is always a column, so that rules can say which owners have a row.
    """
    lengths = {}
    last_times: dict[HiddenColumn, np.ndarray] = {}
    for key in list_series_keys(tables, owner.spec.name) if owner.spec.role != "public" else ():
        child = tables[key.table]
        rows = child.list_owned_rows(key)
        owners = child.parent_rows[key][rows]
        lengths[HiddenColumn("length", key)] = np.bincount(owners, minlength=len(owner.cells))
        if column := fit_last_time_column(owner, child, key, rows):
            last_times.update([column])
    return {column: cells for column, cells in lengths.items() if last_times or cells.max() == 1} | last_times


def add_hidden_columns(database: Database, tables: Mapping[str, RealTable]) -> None:
    """Extend the specification and the cells of each table. All tables have their partitions."""
    for table in tables.values():
        columns = dict(_iter_hidden_columns(database, tables, table)) | _list_series_columns(tables, table)
        table.spec = replace(table.spec, hidden_columns=tuple(columns))
        table.cells = np.column_stack([table.cells, *columns.values()])
