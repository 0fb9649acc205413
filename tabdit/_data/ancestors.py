"""Follow the foreign keys of a database upward, to each row's ancestors."""

from collections.abc import Mapping

import numpy as np

from tabdit._data.database_schema import ForeignKey

# By table name, the (rows,) position of each row's ancestor there, or -1.
type Ancestors = dict[str, np.ndarray]


def take_rows(values: np.ndarray, rows: np.ndarray, fill_value: int = -1) -> np.ndarray:
    """Return `values[rows]`, with `fill_value` where the (rows,) index is -1."""
    taken = np.full((len(rows), *values.shape[1:]), fill_value, np.int64)
    taken[rows >= 0] = values[rows[rows >= 0]]
    return taken


def find_ancestors(
    parent_rows: Mapping[ForeignKey, np.ndarray], ancestors_by_table: Mapping[str, Ancestors]
) -> Ancestors:
    """Follow the (rows,) `parent_rows` upward. Of several paths to a table, the first non-null one counts."""
    ancestors: Ancestors = {}
    for key, rows in parent_rows.items():
        paths = {name: take_rows(path, rows) for name, path in ancestors_by_table[key.parent].items()}
        for name, path in {key.parent: rows, **paths}.items():
            ancestors[name] = (
                np.where(ancestors[name] >= 0, ancestors[name], path) if name in ancestors else path
            )
    return ancestors
