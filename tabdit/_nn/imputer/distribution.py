"""The imputer's predictive distribution for one column."""

from dataclasses import dataclass

import numpy as np

from tabdit._nn.imputer.empirical_cdf import EmpiricalCdf, to_normal_scores
from tabdit._program.queries import clip_bounds
from tabdit._program.vocabulary import Vocabulary

# Added to every feasible range, so that a cell can be selected where all probabilities underflow.
_MIN_PROBABILITY = 1e-12
# Keeps a weighted mean defined where no range is feasible.
_MIN_WEIGHT = 1e-30


@dataclass
class CellDistribution:
    """A mixture per row: logistic components or a categorical one, and point masses on two neighbors.

    The logistic components are over normal scores. `low` and `high` arguments are inclusive (rows,) bounds.
    """

    vocabulary: Vocabulary
    empirical_cdf: EmpiricalCdf
    missing_log_odds: np.ndarray  # (rows,)
    mixture_weights: np.ndarray  # (rows, components + 2); the last two are of the neighbors
    neighbor_cells: np.ndarray  # (rows, 2) the nearest observed cells before and after
    locations: np.ndarray  # (rows, components)
    inverse_scales: np.ndarray  # (rows, components)
    category_probabilities: np.ndarray | None  # (rows, categories); replaces the logistic components

    def __getitem__(self, rows: np.ndarray) -> "CellDistribution":
        return CellDistribution(
            self.vocabulary,
            self.empirical_cdf,
            self.missing_log_odds[rows],
            self.mixture_weights[rows],
            self.neighbor_cells[rows],
            self.locations[rows],
            self.inverse_scales[rows],
            None if self.category_probabilities is None else self.category_probabilities[rows],
        )

    def compute_range_probability(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the (rows, ranges) probability of the (rows or 1, ranges) half-open ranges."""
        if len(starts) > 1:
            return (self.compute_probability_below(ends) - self.compute_probability_below(starts)).clip(min=0)
        edges, edge_indices = np.unique(np.append(starts, ends), return_inverse=True)
        cumulative = self.compute_probability_below(edges[None])[:, edge_indices]
        lower, upper = np.split(cumulative, 2, axis=1)
        return (upper - lower).clip(min=0)

    def compute_probability_below(self, cells: np.ndarray) -> np.ndarray:
        """Return the (rows, points) probability of a value less than the (rows or 1, points) `cells`."""
        component_weights = self.mixture_weights[:, :-2]
        mass_before = self.mixture_weights[:, [-2]] * (self.neighbor_cells[:, [0]] < cells)
        mass_after = self.mixture_weights[:, [-1]] * (self.neighbor_cells[:, [1]] < cells)
        probabilities = mass_before + mass_after
        if self.category_probabilities is not None:
            cumulative = np.pad(self.category_probabilities.cumsum(axis=1), ((0, 0), (1, 0)))
            category_cdf = np.take_along_axis(cumulative, self.vocabulary.token_starts.searchsorted(cells), 1)
            return probabilities + component_weights.sum(axis=1, keepdims=True) * category_cdf
        scores = to_normal_scores(self.empirical_cdf.compute_probability_below(cells))
        components = zip(component_weights.T, self.locations.T, self.inverse_scales.T, strict=True)
        for weight, location, inverse_scale in components:
            half_logits = (scores - location[:, None]) * (inverse_scale[:, None] / 2)
            probabilities += weight[:, None] / 2 * (1 + np.tanh(half_logits))
        return probabilities

    def select_cells(
        self, levels: np.ndarray | None, low: np.ndarray, high: np.ndarray, is_allowed: np.ndarray | None
    ) -> np.ndarray:
        """Return the quantiles at the (rows,) `levels` within the bounds; for None, the median or the mode.

        `is_allowed` is a (rows or 1, exact values) mask, for a vocabulary without bins.
        """
        if levels is None:
            if not self.vocabulary.is_ordered:
                tokens = self._compute_exact_value_weights(low, high, is_allowed).argmax(axis=1)
                return self.vocabulary.token_starts[tokens].clip(low, high)
            levels = np.full(len(low), 0.5)
        return self._compute_quantile(levels, low, high, is_allowed)

    def compute_mean(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the (rows,) mean within the bounds, rounded to a cell."""
        if self.vocabulary.bin_starts:
            starts = self.empirical_cdf.edges[:-1]
            ends = self.empirical_cdf.edges[1:]
        else:
            starts = self.vocabulary.token_starts
            ends = starts + 1
        starts = starts.clip(low[:, None], high[:, None] + 1)
        ends = ends.clip(low[:, None], high[:, None] + 1)
        probabilities = self.compute_range_probability(starts, ends)
        weights = probabilities + _MIN_PROBABILITY * (starts < ends) + _MIN_WEIGHT
        # Relative to the first cell, because float64 has fewer significant digits than a cell.
        midpoints = (starts - starts[:, :1]) + (ends - starts - 1) / 2
        offsets = np.rint(np.average(midpoints, axis=1, weights=weights)).astype(np.int64)
        return (starts[:, 0] + offsets).clip(low, high)

    def _compute_quantile(
        self, levels: np.ndarray, low: np.ndarray, high: np.ndarray, is_allowed: np.ndarray | None
    ) -> np.ndarray:
        if not self.vocabulary.bin_starts:
            cumulative = self._compute_exact_value_weights(low, high, is_allowed).cumsum(axis=1)
            tokens = (cumulative < levels[:, None] * cumulative[:, -1:]).sum(axis=1)
            return self.vocabulary.token_starts[tokens].clip(low, high)
        low, high = clip_bounds(low, high, (self.vocabulary.low, self.vocabulary.high))
        min_level, max_level = self.compute_probability_below(np.column_stack([low, high + 1])).T
        target_level = min_level + levels * (max_level - min_level)
        # Bisect for the smallest cell whose CDF reaches the target.
        while (low < high).any():
            middle = low + (high - low) // 2
            middle_level = self.compute_probability_below(middle[:, None] + 1)[:, 0]
            is_reached = (middle_level >= target_level) | (low == high)
            low = np.where(is_reached, low, middle + 1)
            high = np.where(is_reached, middle, high)
        return low

    def _compute_exact_value_weights(
        self, low: np.ndarray, high: np.ndarray, is_allowed: np.ndarray | None
    ) -> np.ndarray:
        """Return (rows, exact values) unnormalized probabilities, which are 0 for infeasible values."""
        values = self.vocabulary.token_starts[None]
        is_feasible = (low[:, None] <= values) & (values <= high[:, None])
        if is_allowed is not None:
            is_feasible = is_feasible & is_allowed
        return (self.compute_range_probability(values, values + 1) + _MIN_PROBABILITY) * is_feasible
