"""Estimate the fraction of synthetic series that copy a training series.

A new series has several real neighbors at similar distances, and its nearest one is a training or a
held-out series in proportion to their counts. A copy has one neighbor that is far nearer than the second,
and that neighbor is a training series.
"""

from typing import NamedTuple

import numpy as np

from tabdit.metrics._comparison import HOLDOUT, REAL, SYNTHETIC, Comparison
from tabdit.metrics._estimates import Estimate
from tabdit.metrics._holdout import check_holdout_is_disjoint
from tabdit.metrics._neighbors import MAX_COPY_RATIO, NeighborIndex, NeighborMatches
from tabdit.metrics._same_key_matches import find_explained_matches

# The distance ratio that marks a copy is clipped so that 1% to 5% of the real series fall below it.
_FALSE_POSITIVE_RATES = (0.01, 0.05)
_MAX_CALIBRATION_SERIES = 3000
_LOOSE_THRESHOLD_COUNT = 3
# Any fitted model is biased toward its training data. This fraction of the equally near series may match a
# training series beyond chance (76% instead of 70%) without counting as copies.
BIAS_TOLERANCE = 0.2
MIN_COPY_FRACTION = 0.01
# A claim of copies needs an excess this many margins beyond the tolerance, since six tests can make it.
_SIGNIFICANCE_MARGINS = 0.75
# One match is conclusive if its ratio is below the maximum, and that of each real series above the minimum.
_MIN_SEPARATED_NULL_RATIO = 0.3
_MAX_CONCLUSIVE_RATIO = 0.02
_MIN_CONCLUSIVE_CONTROLS = 100


class Novelty(NamedTuple):
    score: Estimate  # 1 minus the fraction of synthetic series that copy a training series
    has_copies: bool  # whether that fraction exceeds what chance and training bias explain
    suspected_ids: tuple[int, ...]  # the entity IDs of the probable copies; empty unless `has_copies`


class _Excess(NamedTuple):
    """The fraction of the sample by which matches with training series exceed those with held-out ones."""

    fraction: float
    margin: float
    tolerance: float  # the largest fraction that is expected without copies

    @property
    def certainty(self) -> float:
        """A ramp from 0 at the tolerance to 1 at twice the tolerance, which keeps the score continuous."""
        return float(np.clip(self.fraction / self.tolerance - 1, 0, 1))

    @property
    def is_significant(self) -> bool:
        return self.fraction > self.tolerance + _SIGNIFICANCE_MARGINS * self.margin


class _MembershipTest:
    """Counts how often the nearest neighbor of a synthetic series is a member of the training set."""

    def __init__(self, data: Comparison, rng: np.random.Generator) -> None:
        index = NeighborIndex(data)
        self._series_count = len(data.sides)
        # A series that several real entities have identifies none of them, so only unique ones count.
        self._unique_indices = index.select_unique(index.real_indices)
        check_holdout_is_disjoint(data, index)
        is_training = data.sides[self._unique_indices] == REAL
        self._is_held_out = data.sides[self._unique_indices] == HOLDOUT
        matches = index.find_nearest(data.find_series(SYNTHETIC))
        # No threshold selects an infinite ratio.
        is_explained = find_explained_matches(data, matches, rng)
        self._matches = matches._replace(ratios=np.where(is_explained, np.inf, matches.ratios))
        self.sample_size = len(self._matches.indices)
        self.unique_training_count = is_training.sum()
        if is_training.any() and self._is_held_out.any():
            self._training_odds = is_training.sum() / self._is_held_out.sum()
        else:
            self._training_odds = len(data.find_series(REAL)) / len(data.find_series(HOLDOUT))
        # Without copies the weights of the matches sum to 0. Each copy adds 1 / sample_size.
        self._match_weights = (is_training - self._training_odds * self._is_held_out) / self.sample_size

        # Real series, matched with the other real ones, give the null distribution of the ratios.
        control_indices = rng.permutation(index.real_indices)[:_MAX_CALIBRATION_SERIES]
        self.controls = index.find_nearest(control_indices)
        self.null_ratios = self.controls.ratios[np.isin(control_indices, self._unique_indices)]

    def measure_close_copies(self, max_ratio: float, min_second_distance: float = 0) -> _Excess:
        def is_close(matches: NeighborMatches) -> np.ndarray:
            return (matches.ratios <= max_ratio) & (matches.second_distances >= min_second_distance)

        null_rate = max(int(is_close(self.controls).sum()), 1) / len(self.controls.indices)
        counts = self._count_matches(is_close(self._matches))
        # A large sample matches the same series repeatedly, and those matches are not independent.
        held_out_counts = counts[self._is_held_out]
        design_effect = max(1, np.sum(held_out_counts**2) / max(held_out_counts.sum(), 1))
        margin = 2 * np.sqrt(self._training_odds * null_rate * design_effect / self.sample_size)
        tolerance = margin + BIAS_TOLERANCE * null_rate + 1 / self.sample_size
        return _Excess(counts @ self._match_weights, margin, tolerance)

    def measure_loose_copies(self, min_ratio: float, max_ratio: float) -> _Excess:
        ratios = self._matches.ratios
        counts = self._count_matches((min_ratio < ratios) & (ratios <= max_ratio))
        # The margin under a random reassignment of entities to the training and holdout sets.
        margin = 2 * np.sqrt(self._training_odds * np.sum(counts**2)) / self.sample_size
        tolerance = max(1.5 * margin, BIAS_TOLERANCE * counts.sum() / self.sample_size, 1 / self.sample_size)
        return _Excess(counts @ self._match_weights, margin, tolerance)

    def find_conclusive_copies(self) -> np.ndarray:
        """Return the (queries,) mask of near duplicates, in a table whose real series are all far apart."""
        controls = self.controls
        is_separated = (
            len(self.null_ratios) >= _MIN_CONCLUSIVE_CONTROLS
            and self.null_ratios.min() >= _MIN_SEPARATED_NULL_RATIO
            and controls.distances.min() > 0
        )
        is_isolated = self._matches.second_distances >= np.quantile(controls.second_distances, 0.1)
        is_duplicate = self._matches.ratios <= _MAX_CONCLUSIVE_RATIO
        return is_separated & is_isolated & is_duplicate & (self._get_query_weights() > 0)

    def find_probable_copies(self, copy_fraction: float) -> np.ndarray:
        """Return the (queries,) mask of training matches, up to the ratio at which most are by chance."""
        ratios = self._matches.ratios
        weights = self._get_query_weights()
        # The weights sum to the copies, and the negative ones estimate the training matches by chance.
        gains = weights + np.minimum(weights, 0)
        thresholds, threshold_indices = np.unique(ratios, return_inverse=True)
        total_gains = np.cumsum(np.bincount(threshold_indices, gains))
        # A penalty of three standard deviations keeps a run of chance matches from raising the threshold.
        chance_counts = np.searchsorted(np.sort(self.controls.ratios), thresholds, side="right")
        chance_fractions = (1 - copy_fraction) * chance_counts / len(self.controls.ratios)
        penalties = 3 * np.sqrt(self._training_odds * chance_fractions / self.sample_size)
        return (ratios <= thresholds[np.argmax(total_gains - penalties)]) & (weights > 0)

    def _get_query_weights(self) -> np.ndarray:
        """Return the (queries,) weight of each match: positive if training, negative if held out."""
        series_weights = np.bincount(self._unique_indices, self._match_weights, self._series_count)
        return series_weights[self._matches.indices] * np.isfinite(self._matches.ratios)

    def _count_matches(self, is_selected: np.ndarray) -> np.ndarray:
        """Return how many of the (queries,) selected synthetic series match each unique real series."""
        counts = np.bincount(self._matches.indices[is_selected], minlength=self._series_count)
        return counts[self._unique_indices]


def measure_novelty(data: Comparison, rng: np.random.Generator) -> Novelty:
    """Estimate the fraction of copies, and test whether it is significant."""
    data = data.drop_empty_series()
    test = _MembershipTest(data, rng)
    if len(test.null_ratios):
        min_threshold, max_threshold = np.quantile(test.null_ratios, _FALSE_POSITIVE_RATES)
    else:
        min_threshold = max_threshold = 0.0
    threshold = float(np.clip(MAX_COPY_RATIO, min_threshold, max_threshold))

    close = test.measure_close_copies(threshold)
    # Many new series have the ratios of loose copies, so those count only far beyond chance.
    loose_thresholds = np.linspace(threshold, 1, _LOOSE_THRESHOLD_COUNT + 1)[1:]
    loose = max(
        (test.measure_loose_copies(threshold, max_ratio) for max_ratio in loose_thresholds),
        key=lambda excess: excess.fraction * excess.certainty,
    )
    # A few copies are significant where chance matches are rarest: at tiny ratios, or among isolated series.
    very_close = test.measure_close_copies(min(min_threshold, threshold))
    isolated = test.measure_close_copies(threshold, np.median(test.controls.second_distances))
    excesses = (close, loose, very_close, isolated)
    certainty = max(excess.certainty for excess in excesses)

    # A generator that copies unique series copies duplicated ones too. The extrapolation is weighted by
    # the certainty, so that it does not amplify noise.
    scale = 1 + certainty * (len(data.find_series(REAL)) / max(test.unique_training_count, 1) - 1)
    copy_fraction = float(np.clip(scale * (close.fraction + loose.certainty * loose.fraction), 0, 1))
    sampling_margin = 2 * np.sqrt(copy_fraction / test.sample_size)
    margin = np.linalg.norm([close.margin, loose.certainty * loose.margin, sampling_margin])
    score = Estimate(1 - copy_fraction, float(scale * np.sqrt(1 - copy_fraction) * margin))
    is_suspected = test.find_conclusive_copies()
    if copy_fraction > MIN_COPY_FRACTION and any(excess.is_significant for excess in excesses):
        is_suspected |= test.find_probable_copies(copy_fraction)
    suspected_ids = data.entity_ids[data.find_series(SYNTHETIC)[is_suspected]]
    return Novelty(score, bool(is_suspected.any()), tuple(suspected_ids.tolist()))
