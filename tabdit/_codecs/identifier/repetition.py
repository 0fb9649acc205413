"""Which rows share an identifier: measure it in real rows, and reproduce it in sampled ones."""

import numpy as np
import pandas as pd

from tabdit._data.column_profile import ColumnProfile
from tabdit._privacy.support import count_support


def find_run_starts(values: np.ndarray, entity_indices: np.ndarray) -> np.ndarray:
    """Return the (rows,) mask of the rows that start a series or whose value differs from the previous."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = (values[1:] != values[:-1]) | (entity_indices[1:] != entity_indices[:-1])
    return is_start


def is_constant_per_entity(profile: ColumnProfile) -> bool:
    """Return whether each entity has one value, and at least one entity has it in several rows."""
    entity_indices = profile.entity_indices[profile.is_present]
    codes = profile.codes[profile.is_present]
    entity_codes = np.zeros(entity_indices.max(initial=0) + 1, np.int64)
    entity_codes[entity_indices] = codes
    is_constant = bool((entity_codes[entity_indices] == codes).all())
    return is_constant and len(entity_indices) > len(pd.unique(entity_indices))


def count_entities_per_value(profile: ColumnProfile) -> np.ndarray:
    """Return the (values,) number of entities that have each distinct value."""
    return count_support(profile.codes[profile.is_present], profile.entity_indices[profile.is_present])[1]


def group_recurring_rows(
    entity_indices: np.ndarray,
    positions: np.ndarray,
    run_cells: np.ndarray,
    recurring_codes: tuple[int, ...],
    mean_run_length: float,
) -> np.ndarray:
    """Return for each row the position of the first row of its group. All arrays have the shape (rows,).

    An entity's rows with the same one of `recurring_codes` in `run_cells` form a group. Its other rows form
    consecutive groups of `mean_run_length` rows.
    """
    is_recurring = np.isin(run_cells, recurring_codes)
    other_ranks = pd.Series(~is_recurring).groupby(entity_indices).cumsum().to_numpy() - 1
    other_groups = (other_ranks / mean_run_length).astype(np.int64)
    groups = np.where(is_recurring, -1 - run_cells.clip(min=0), other_groups)
    return pd.Series(positions).groupby([entity_indices, groups]).transform("min").to_numpy(np.int64)
