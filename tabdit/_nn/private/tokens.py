"""The network's view of a released vocabulary: coarse tokens as outputs, and a few features as inputs.

The vocabulary's own tokens are called bins here. They are contiguous, and within a coarse token they keep
their released frequencies, so the network needs no weights for fine structure such as common prices.
"""

import numpy as np
from scipy.special import ndtri

from tabdit._program.vocabulary import Vocabulary

_MAX_ORDERED_TOKENS = 40
_MAX_ABS_SCORE = 3
_INPUT_BASIS_SIZE = 6
_OUTPUT_BASIS_SIZE = 8
# An ordered field with at most this many tokens has one free logit for each.
_MAX_FREE_LOGITS = 16


def _make_hat_basis(token_count: int, size: int) -> np.ndarray:
    """Return the (token_count, at most size) values of evenly spaced piecewise linear functions."""
    size = min(size, token_count)
    distances = np.linspace(0, size - 1, token_count)[:, None] - np.arange(size)
    return (1 - np.abs(distances)).clip(min=0)


class TokenTable:
    """Arrays by bin have one more entry, for a code that is missing or not in the vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.is_ordered = bool(vocabulary.bin_starts)
        counts = np.array(vocabulary.token_counts, np.float64)
        self.bin_probabilities = counts / counts.sum()
        self._bin_edges = np.append(vocabulary.token_starts, vocabulary.high + 1)
        self._bin_ranks = np.append(0, np.cumsum(self.bin_probabilities))
        midpoint_ranks = self._bin_ranks[:-1] + self.bin_probabilities / 2
        scores = ndtri(midpoint_ranks).clip(-_MAX_ABS_SCORE, _MAX_ABS_SCORE)
        self.bin_scores = np.append(scores, 0)

        tokens = np.arange(vocabulary.size)
        if self.is_ordered:
            # Tokens are spaced halfway between equal probabilities and equal normal scores.
            positions = (midpoint_ranks + (scores / _MAX_ABS_SCORE + 1) / 2) / 2
            tokens = np.unique((positions * _MAX_ORDERED_TOKENS).astype(np.int64), return_inverse=True)[1]
        self.size = int(tokens[-1]) + 1
        self.bin_tokens = np.append(tokens, self.size)
        edge_bins = np.searchsorted(self.bin_tokens, np.arange(self.size + 1))
        self.token_edges = self._bin_edges[edge_bins]  # (tokens + 1,) codes
        self.token_ranks = self._bin_ranks[edge_bins]  # (tokens + 1,) cumulative probabilities
        self.token_scores = np.bincount(tokens, self.bin_probabilities * scores) / np.diff(self.token_ranks)

    def compute_ranks(self, codes: np.ndarray) -> np.ndarray:
        """Return the probability of a code below each of the (rows,) `codes`."""
        low = self.vocabulary.low
        return np.interp(
            codes.clip(low, self.vocabulary.high + 1) - low, self._bin_edges - low, self._bin_ranks
        )

    def invert_ranks(self, ranks: np.ndarray) -> np.ndarray:
        """Return the code at each of the (rows,) cumulative probabilities."""
        low = self.vocabulary.low
        return low + np.interp(ranks, self._bin_ranks, self._bin_edges - low).astype(np.int64)

    def make_input_features(self, max_categories: int, *, has_basis: bool = True) -> np.ndarray:
        """Return (bins + 1, features) centered features: of the most frequent categories, or of a number."""
        if self.size == 1:
            features = np.zeros((self.vocabulary.size, 0))
        elif not self.is_ordered:
            frequent_codes = np.argsort(-self.bin_probabilities, kind="stable")[:max_categories]
            features = np.equal.outer(np.arange(self.size), frequent_codes)
        elif has_basis:
            basis = self._make_basis(_INPUT_BASIS_SIZE)[self.bin_tokens[:-1]]
            features = np.column_stack([self.bin_scores[:-1], basis])
        else:
            features = self.bin_scores[:-1, None]
        centered = features - self.bin_probabilities @ features
        return np.pad(centered, ((0, 1), (0, 0))).astype(np.float32)

    def make_output_basis(self) -> np.ndarray | None:
        """Return the (tokens, functions) basis of the logits, or None if each token has its own."""
        if not self.is_ordered or self.size <= _MAX_FREE_LOGITS:
            return None
        return self._make_basis(_OUTPUT_BASIS_SIZE).astype(np.float32)

    def _make_basis(self, size: int) -> np.ndarray:
        """Return smooth functions of the tokens, and the indicator of the most probable one."""
        is_mode = np.arange(self.size) == np.diff(self.token_ranks).argmax()
        return np.column_stack([_make_hat_basis(self.size, size), is_mode])
