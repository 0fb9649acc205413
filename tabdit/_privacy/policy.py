"""The one object that decides which statistics of the training data a fit without epsilon may release.

A fit with epsilon computes none of these statistics: it reads the data only through `mechanisms`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._privacy.bounds import compute_supported_range, fit_privacy_bounds
from tabdit._privacy.row_blocks import RowBlocks, compute_row_block_size, has_few_series
from tabdit._privacy.support import count_row_support, count_support
from tabdit._program.cells import MAX_ABS_CELL


@dataclass(frozen=True)
class PrivacyPolicy:
    """Releases a value only if at least `min_entities` privacy units have it.

    A privacy unit is an entity or, in a table of few series, a block of its rows. The support of a value is
    the number of units that have it. `privacy_units` arguments give the (rows,) unit index of each row.
    """

    min_entities: int

    @property
    def releases_all_values(self) -> bool:
        return self.min_entities == 1

    @property
    def min_support(self) -> int:
        """The support that a released value needs. Streaming passes count at least this far."""
        return self.min_entities

    @property
    def min_range_support(self) -> int:
        """The support with which both ends of a range can each be reached by `min_support` units."""
        return 2 * self.min_entities - 1

    def select_categories(self, support: np.ndarray) -> np.ndarray:
        """Return the (values,) mask of the values that may be named, given their (values,) `support`."""
        return support >= self.min_entities

    def has_support(self, privacy_units: np.ndarray) -> bool:
        """Return whether a statistic of the rows with these `privacy_units` may be released."""
        return len(pd.unique(privacy_units)) >= self.min_entities

    def count_row_support(
        self, is_selected: np.ndarray, privacy_units: np.ndarray, entity_indices: np.ndarray
    ) -> int:
        """Return the support of the (rows,) selection. Row blocks count only if most series are in it."""
        return count_row_support(is_selected, privacy_units, entity_indices, self.min_entities)

    def count_tokens(
        self, codes: np.ndarray, privacy_units: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ascending distinct (rows,) `codes`, their row counts, and which may be tokens."""
        distinct_codes, support = count_support(codes, privacy_units)
        row_counts = np.unique(codes, return_counts=True)[1]
        return distinct_codes, row_counts, self.select_categories(support)

    def estimate_bounds(
        self, codes: np.ndarray, privacy_units: np.ndarray, range_width: int = MAX_ABS_CELL
    ) -> tuple[int, int]:
        """Return the inclusive range of the (rows,) finite `codes` that may be released.

        `range_width` is the width of the released range of the column that the codes come from.
        """
        return fit_privacy_bounds(codes, privacy_units, self.min_entities, range_width)

    def estimate_length_bounds(
        self, lengths: np.ndarray, privacy_units: np.ndarray | None = None
    ) -> tuple[int, int]:
        """Return the inclusive range of the (series,) positive `lengths` that may be released.

        Without (series,) `privacy_units`, each series is one.
        """
        series_units = np.arange(len(lengths)) if privacy_units is None else privacy_units
        return compute_supported_range(lengths, series_units, self.min_entities)

    def should_use_row_blocks(self, lengths: np.ndarray) -> bool:
        """Return whether series of these (entities,) `lengths` are so few that row blocks are the units."""
        return has_few_series(lengths, self.min_entities)

    def compute_row_block_size(self, lengths: np.ndarray) -> int:
        """Return the number of rows in a row block, for series of these (entities,) `lengths`."""
        return compute_row_block_size(lengths, self.min_entities)

    def make_row_blocks(self, block_indices: np.ndarray, entity_indices: np.ndarray) -> RowBlocks | None:
        """Return what decides for which values the (rows,) blocks count; None if they count for all."""
        if self.releases_all_values:
            return None
        return RowBlocks(block_indices, entity_indices, self.min_entities)
