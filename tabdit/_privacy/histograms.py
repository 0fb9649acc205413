"""Release histograms of columns within one budget of zero-concentrated differential privacy (zCDP)."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tabdit._privacy import mechanisms

# The tolerance for rounding errors in sums of budget shares. `spent_rho` never exceeds `max_rho`.
_SHARE_MARGIN = 1 - 1e-9


@dataclass(frozen=True)
class NoisyCounts:
    counts: np.ndarray  # (bins,) of entities; may be negative
    noise_scale: float  # the standard deviation of each count

    def exceeds_noise(self, z_score: float) -> np.ndarray:
        """Return the (bins,) mask of the counts that are more than `z_score` deviations above 0."""
        return self.counts > z_score * self.noise_scale


@dataclass
class HistogramBudget:
    """Counts one random row of each entity, so that an entity changes one count of a histogram by 1.

    A `share` is a fraction of `max_rho` and `max_delta`. Shares may depend on earlier releases, since a
    release that would exceed the budget raises before it reads the data. Together, all releases are
    `max_delta`-approximate `max_rho`-zCDP.
    """

    max_rho: float
    max_delta: float
    spent_share: float = 0.0
    release_count: int = 0

    def _spend_share(self, share: float) -> tuple[float, float]:
        """Return the rho and the delta of one release."""
        share *= _SHARE_MARGIN
        if not 0 < share <= 1 - self.spent_share:
            raise RuntimeError(f"A share of {share} exceeds the remaining budget of {1 - self.spent_share}.")
        self.spent_share += share
        self.release_count += 1
        return share * self.max_rho, share * self.max_delta

    def count_bins(
        self, bin_indices: np.ndarray, entity_indices: np.ndarray, bin_count: int, share: float
    ) -> NoisyCounts:
        """Release a histogram over public bins. The (rows,) `bin_indices` outside them are not counted."""
        rho, _ = self._spend_share(share)
        selected = bin_indices[mechanisms.select_one_row_per_entity(entity_indices)]
        counts = np.bincount(selected[(selected >= 0) & (selected < bin_count)], minlength=bin_count)
        return NoisyCounts(mechanisms.release_histogram(counts, rho), mechanisms.compute_gaussian_scale(rho))

    def find_frequent_keys(
        self, keys: np.ndarray, entity_indices: np.ndarray, share: float
    ) -> dict[str, int]:
        """Release the frequent ones of the (rows,) texts `keys`, with their noisy entity counts."""
        rho, delta = self._spend_share(share)
        counts = Counter(keys[mechanisms.select_one_row_per_entity(entity_indices)].tolist())
        return mechanisms.release_frequent_keys(counts, rho, delta)
