"""Foreign keys inside and between the tables: columns whose values are those of a protected column."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._codecs.id_generators import draw_uniform, hash_serials, shuffle_serials

# What has one target value: an entity, a row of the same series, any row, or an entry of a pool.
type ReferenceScope = Literal["entity", "series", "row", "pool"]

_SELF_FRACTION_RESOLUTION = 10**6


class Reference(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How a column chooses the entities or rows that it refers to."""

    column: int  # the index in the `codecs` of the referring table
    target_table: str
    target_position: int  # among all columns of that table, keys included
    scope: ReferenceScope
    self_fraction: float  # of the references that are to their own entity or row
    # For evenly spaced fractions of the references, the fraction of the targets that receives them.
    rank_quantiles: tuple[float, ...]
    is_acyclic: bool = False
    codes: tuple[int, ...] | None = None  # the categories that refer, if not all values do

    def draw_targets(
        self, serials: np.ndarray, self_indices: np.ndarray, target_counts: np.ndarray, seed: int
    ) -> np.ndarray:
        """Return a target index below `target_counts` for each row, or -1 for the root of a hierarchy.

        All arrays are (rows,). Rows with equal `serials` and `target_counts` get the same target.
        """
        fractions = (self_indices + 0.5) / target_counts if self.is_acyclic else draw_uniform(serials, seed)
        ranks = np.interp(fractions, np.linspace(0, 1, len(self.rank_quantiles)), self.rank_quantiles)
        indices = np.minimum((ranks * target_counts).astype(np.int64), target_counts - 1)
        if self.is_acyclic:
            indices = np.minimum(indices, self_indices - 1)
        elif self.scope == "entity" and len(target_counts):
            indices = shuffle_serials(indices, int(target_counts[0]), seed)
        if self.scope != "pool":
            indices = np.where(indices == self_indices, (indices + 1) % target_counts, indices)
        draws = hash_serials(serials, seed, 1, _SELF_FRACTION_RESOLUTION)
        is_self = draws < self.self_fraction * _SELF_FRACTION_RESOLUTION
        return np.where(is_self, self_indices, indices)


@dataclass
class Population:
    """All entities of a sample, of which a batch holds a subset."""

    count: int
    # By position in the parent table, the (count,) values that the user passed. Others are generated.
    given_values: dict[int, pd.Series]
