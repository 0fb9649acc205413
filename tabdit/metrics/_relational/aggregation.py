"""Join each parent row with aggregates of its children, as in the SyntheRela benchmark."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tabdit._data.database import Database
from tabdit._data.database_schema import ForeignKey
from tabdit.metrics._comparison import Column, Comparison
from tabdit.metrics._relational.tables import TablePair


def _get_child_name(database: Database, key: ForeignKey) -> str:
    """Return the child table's name, with the key's columns if the name alone is ambiguous."""
    key_count = sum(other.parent == key.parent for other in database.schema.get_foreign_keys(key.table))
    is_ambiguous = key.is_self_reference or key_count > 1
    return f"{key.table}[{', '.join(map(str, key.columns))}]" if is_ambiguous else key.table


def count_children(real: Database, synthetic: Database, key: ForeignKey) -> Column:
    """Return the (parent rows of both sides,) number of children."""
    counts = np.concatenate([database.count_children(key) for database in (real, synthetic)])
    return Column(
        _get_child_name(real, key), "number", counts.astype(float), derivation=f"count per {key.parent} row"
    )


def _iter_aggregates(
    real: Database, synthetic: Database, key: ForeignKey, child: TablePair
) -> Iterator[Column]:
    counts = count_children(real, synthetic, key)
    yield counts
    synthetic_indices = synthetic.parent_indices[key]
    offsets = np.where(synthetic_indices >= 0, len(real.tables[key.parent]), 0)
    parent_indices = np.concatenate([real.parent_indices[key], synthetic_indices + offsets])
    for column in child.columns:
        groups = pd.Series(column.values).groupby(parent_indices, sort=False)
        is_category = column.kind == "category"
        aggregates = groups.nunique() if is_category else groups.mean()
        yield Column(
            f"{counts.name}.{column.name}",
            "number" if is_category else column.kind,
            aggregates.reindex(range(len(counts.values))).to_numpy(float),
            derivation=f"{'distinct values' if is_category else 'mean'} per {key.parent} row",
        )


def compare_rows(table: TablePair, columns: list[Column]) -> Comparison:
    """Return the rows of `table` with `columns`. The rows of an entity stay in one fold."""
    return Comparison(
        columns=tuple(columns),
        parent_columns=(),
        lengths=np.ones(len(table.sides), np.int64),
        sides=table.sides,
        entity_ids=table.entity_indices,
        has_independent_rows=True,
    )


def aggregate_children(
    real: Database, synthetic: Database, tables: Mapping[str, TablePair], name: str
) -> Comparison:
    columns = [replace(column, name=f"{name}.{column.name}") for column in tables[name].columns]
    for key in real.schema.get_referencing_keys(name):
        columns += _iter_aggregates(real, synthetic, key, tables[key.table])
    return compare_rows(tables[name], columns)
