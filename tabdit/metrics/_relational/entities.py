"""Group each table's rows by entity: the unit of privacy thresholds, of series and of cross-validation."""

from typing import Any

import numpy as np

from tabdit._data.database import Database
from tabdit._data.database_schema import ForeignKey
from tabdit._schema.table_roles import SUBJECT_ROLES, assign_roles, order_foreign_keys, parse_table_names
from tabdit.metrics._comparison import DISPLAY_POLICY


def find_entity_paths(database: Database, entity_tables: Any) -> dict[str, list[ForeignKey]]:
    """Return the keys that lead from each table to its topmost entity table, as the estimator finds them."""
    roles = assign_roles(database, parse_table_names("entity_tables", entity_tables), [], DISPLAY_POLICY)
    ordered_keys = order_foreign_keys(database, roles)
    paths: dict[str, list[ForeignKey]] = {}
    for name in database.schema.sort_tables():
        keys = [key for key in ordered_keys[name] if roles[key.parent] in SUBJECT_ROLES]
        paths[name] = [keys[0], *paths[keys[0].parent]] if keys else []
    return paths


def compute_entity_indices(database: Database, table_name: str, path: list[ForeignKey]) -> np.ndarray:
    """Return the (rows,) entity indices, from 0 without gaps. A row without a parent is its own entity."""
    indices = np.arange(len(database.tables[path[-1].parent if path else table_name]))
    for key in reversed(path):
        parent_indices = database.parent_indices[key]
        is_linked = parent_indices >= 0
        child_indices = indices.max(initial=-1) + 1 + np.arange(len(parent_indices))
        child_indices[is_linked] = indices[parent_indices[is_linked]]
        indices = child_indices
    return np.unique(indices, return_inverse=True)[1]
