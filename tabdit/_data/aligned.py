"""Restore two tables from the row-aligned form that scikit-learn can split."""

from typing import Any

import pandas as pd

# A column of the aligned child table. It is true in the placeholder rows of parents without children.
CHILDLESS_COLUMN = "__childless__"


def restore_aligned_tables(child: Any, parent: Any, key: Any) -> tuple[Any, Any]:
    """Undo `model_selection.align`, on any subset of its rows. Other tables are returned unchanged."""
    if not isinstance(child, pd.DataFrame) or CHILDLESS_COLUMN not in child.columns:
        return child, parent
    if key is None:
        raise ValueError(
            "These tables come from `align`, but key=None. Pass the same `key` that you gave to it."
        )
    child = child[~child[CHILDLESS_COLUMN]].drop(columns=CHILDLESS_COLUMN).reset_index(drop=True)
    if parent is not None:
        parent = parent.drop_duplicates(key, ignore_index=True)
    return child, parent
