"""Validate the held-out entities of a privacy score, and find their parent rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tabdit.metrics._comparison import HOLDOUT, REAL, Comparison
from tabdit.metrics._neighbors import NeighborIndex


def check_holdout_is_disjoint(data: Comparison, index: NeighborIndex) -> None:
    """Raise ValueError if one side is a subset of the other, unless duplicates are common within a side."""
    unique_indices = index.select_unique(index.real_indices)
    holdout_indices = data.find_series(HOLDOUT)
    training_indices = data.find_series(REAL)
    for indices, name, other_name in [
        (holdout_indices, "holdout", "real"),
        (training_indices, "real", "holdout"),
    ]:
        if np.isin(indices, unique_indices).any():
            continue
        if all(
            len(index.select_unique(side)) > len(side) / 2 for side in (holdout_indices, training_indices)
        ):
            raise ValueError(
                f"Every series of `{name}` is also in `{other_name}`, so training set membership cannot be "
                "tested. Pass the training entities as `real`, and other entities as `holdout`."
            )


def attach_holdout_parents(data: Comparison) -> Comparison | None:
    """Return the non-empty series, the held-out ones with their parent rows; None if `parent` lacks any.

    Those rows are among the real parents without children.
    """
    holdout_indices = data.find_series(HOLDOUT)
    childless_indices = np.flatnonzero((data.sides == REAL) & (data.lengths == 0))
    positions = pd.Index(data.entity_ids[childless_indices]).get_indexer(data.entity_ids[holdout_indices])
    if (positions < 0).any():
        return None
    parent_indices = np.arange(len(data.sides))
    parent_indices[holdout_indices] = childless_indices[positions]
    parent_columns = tuple(column.select_rows(parent_indices) for column in data.parent_columns)
    return replace(data, parent_columns=parent_columns).drop_empty_series()


def subsample_real_series(data: Comparison, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of at most `max_count` training series, and of as many held-out ones."""
    return np.concatenate([rng.permutation(data.find_series(side))[:max_count] for side in (REAL, HOLDOUT)])
