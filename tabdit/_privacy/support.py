"""Count the support of values: the number of privacy units that have them."""

import numpy as np
import pandas as pd


def count_support(values: np.ndarray, privacy_units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending distinct integers of (rows,) `values`, and their support.

    `privacy_units` is the (rows,) nonnegative unit index of each row.
    """
    value_indices, distinct_values = pd.factorize(values, sort=True)
    value_count = len(distinct_values)
    unit_value_pairs = pd.unique(privacy_units.astype(np.int64) * value_count + value_indices)
    pair_values = unit_value_pairs % max(value_count, 1)
    return distinct_values, np.bincount(pair_values, minlength=value_count)


def compute_min_series(series_count: int, min_entities: int) -> int:
    """Return how many series need a value for its row blocks to count: a majority, or `min_entities`."""
    return min(series_count // 2 + 1, min_entities)


def count_row_support(
    rows: np.ndarray, privacy_units: np.ndarray, entity_indices: np.ndarray, min_entities: int
) -> int:
    """Return the number of privacy units in `rows`, or of entities if those are a minority of the table's.

    `rows` is a mask or an array of indices into the (rows,) `privacy_units` and `entity_indices`.
    """
    entity_count = len(pd.unique(entity_indices[rows]))
    if entity_count < min_entities:
        series_count = len(pd.unique(entity_indices))
        if entity_count < compute_min_series(series_count, min_entities):
            return entity_count
    return len(pd.unique(privacy_units[rows]))
