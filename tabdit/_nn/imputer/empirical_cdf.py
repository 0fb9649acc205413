"""The marginal distribution function of a column."""

import numpy as np
from scipy.special import ndtri

from tabdit._program.vocabulary import Vocabulary

_MAX_NORMAL_SCORE = 8.0


class EmpiricalCdf:
    """A piecewise linear CDF from a vocabulary's token counts. The density is uniform within a token."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        starts = vocabulary.token_starts.clip(min=vocabulary.low)
        ends = (vocabulary.token_starts + vocabulary.token_widths).clip(max=vocabulary.high + 1)
        token_densities = np.array(vocabulary.token_counts) / sum(vocabulary.token_counts) / (ends - starts)
        self.edges = np.unique([starts, ends])
        self._densities = np.zeros(len(self.edges))
        # An exact value may lie inside a bin, so the two kinds of token are added separately.
        exact_count = len(vocabulary.exact_values)
        for tokens in (slice(exact_count), slice(exact_count, None)):
            if len(starts[tokens]):
                indices = np.searchsorted(starts[tokens], self.edges, side="right") - 1
                is_covered = (indices >= 0) & (self.edges < ends[tokens][indices])
                self._densities += token_densities[tokens][indices] * is_covered
        self._cumulative_probabilities = np.append(0, np.cumsum(self._densities[:-1] * np.diff(self.edges)))

    def compute_probability_below(self, cells: np.ndarray) -> np.ndarray:
        """Return the fraction of the column that is less than each of `cells`, which have any shape."""
        cells = cells.clip(self.edges[0], self.edges[-1])
        indices = np.searchsorted(self.edges, cells, side="right") - 1
        offsets = cells - self.edges[indices]
        return self._cumulative_probabilities[indices] + self._densities[indices] * offsets


def to_normal_scores(probabilities: np.ndarray) -> np.ndarray:
    """Return the standard normal quantiles of `probabilities`, clipped to be finite."""
    return ndtri(probabilities.clip(0, 1)).clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)
