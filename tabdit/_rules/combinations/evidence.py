"""Decide which combinations of a key and a value are forbidden.

A combination is forbidden if it lacks the support to be released, although its expected count makes that
improbable. A rare combination is thus treated like an absent one, and a rule does not reveal that it occurs.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaincc, gammaln, rel_entr

from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import UNKNOWN

# The probability with which an allowed combination may lack support by chance and be forbidden.
_MAX_CHANCE_PROBABILITY = 0.01
# The probability that a table of independent columns yields a rule.
_SIGNIFICANCE_LEVEL = 1e-3
# A strong association leaves many nearly empty combinations, whereas a rule leaves them entirely empty.
_MAX_NONEMPTY_FRACTION = 0.1
_MAX_VIOLATION_RATE = 0.01
# A rule must exclude this fraction of the rows that independent columns would give, or of the first states.
# Large tables have many incidental gaps that exclude less.
_MIN_EXCLUDED_FRACTION = 0.02
_MIN_EXCLUDED_START_FRACTION = 0.2
_FITTING_ITERATIONS = 20
_MIN_DIVISOR = 1e-12


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """The counts of two columns. All arrays but `keys` and `values` are (keys, values)."""

    keys: np.ndarray  # ascending cells
    values: np.ndarray
    row_counts: np.ndarray
    support: np.ndarray
    # Marks a state that follows itself. Its count says nothing about the frequency of the other next states.
    is_repeat: np.ndarray
    design_effect: float
    policy: PrivacyPolicy

    @cached_property
    def is_supported(self) -> np.ndarray:
        return self.policy.select_categories(self.support)

    @cached_property
    def is_unsupported_for_key(self) -> np.ndarray:
        """The mask of the combinations without support, of the keys that have one with support."""
        return ~self.is_supported & self.is_supported.any(axis=1, keepdims=True)

    @cached_property
    def is_forbidden(self) -> np.ndarray:
        fitted_counts = [self._fit_quasi_independence(counts) for counts in self._effective_counts]
        expected_counts = np.maximum(self._independent_counts, np.min(fitted_counts, axis=0))
        # The Poisson probability of a count below the minimum support.
        chance_probabilities = gammaincc(self.policy.min_support, expected_counts)
        return self.is_unsupported_for_key & (chance_probabilities < _MAX_CHANCE_PROBABILITY)

    def is_significant(self, hypothesis_count: int) -> bool:
        """Return whether the forbidden combinations are a rule, as one of `hypothesis_count` tables."""
        forbidden_count = int(self.is_forbidden.sum())
        violating_counts = self.row_counts[self.is_forbidden]
        max_nonempty_count = max(_MAX_NONEMPTY_FRACTION * forbidden_count, 1)
        if not forbidden_count or np.count_nonzero(violating_counts) > max_nonempty_count:
            return False
        if violating_counts.sum() > _MAX_VIOLATION_RATE * self.row_counts.sum():
            return False
        if not self._has_min_exclusion():
            return False
        observed_count = self.support[self.is_forbidden].sum()
        expected_count = self._independent_counts[self.is_forbidden].sum()
        # The Chernoff bound on the Poisson tail, corrected for all choices of this many combinations.
        divergence = rel_entr(observed_count, expected_count) + expected_count - observed_count
        cell_count = self.row_counts.size
        log_choice_count = (
            gammaln(cell_count + 1) - gammaln(forbidden_count + 1) - gammaln(cell_count - forbidden_count + 1)
        )
        threshold = log_choice_count + math.log(hypothesis_count / _SIGNIFICANCE_LEVEL)
        return bool(observed_count < expected_count and divergence > threshold)

    def _has_min_exclusion(self) -> bool:
        expected_counts = self._fit_independence(self.row_counts)
        excluded_counts = expected_counts * self.is_forbidden
        is_start = self.keys == UNKNOWN
        if excluded_counts[is_start].sum() > _MIN_EXCLUDED_START_FRACTION * expected_counts[is_start].sum():
            return True
        return bool(excluded_counts.sum() > _MIN_EXCLUDED_FRACTION * expected_counts.sum())

    @property
    def _effective_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Two estimates of the independent observations. Each can be too high, so the lower one is used."""
        return self.row_counts / self.design_effect, self.support

    @cached_property
    def _independent_counts(self) -> np.ndarray:
        return np.min([self._fit_independence(counts) for counts in self._effective_counts], axis=0)

    def _fit_independence(self, counts: np.ndarray) -> np.ndarray:
        """Return the expected `counts` if the value is independent of the key, apart from repeats."""
        change_counts = counts * ~self.is_repeat
        frequencies = _divide_counts(change_counts.sum(axis=0), change_counts.sum())
        key_totals = change_counts.sum(axis=1, keepdims=True)
        # A state that is never left is compared with the rate at which all states are.
        change_rate = _divide_counts(change_counts.sum(), counts.sum())
        key_totals = np.where(key_totals > 0, key_totals, change_rate * counts.sum(axis=1, keepdims=True))
        return key_totals * frequencies

    def _fit_quasi_independence(self, counts: np.ndarray) -> np.ndarray:
        """Return the count that each combination would have if it were allowed like the supported ones.

        It is a key factor times a value factor, by iterative proportional fitting.
        """
        is_fitted = (self.is_supported & ~self.is_repeat).astype(float)
        key_totals = (counts * is_fitted).sum(axis=1)
        value_totals = (counts * is_fitted).sum(axis=0)
        value_factors = value_totals
        for _ in range(_FITTING_ITERATIONS):
            key_factors = _divide_counts(key_totals, is_fitted @ value_factors)
            value_factors = _divide_counts(value_totals, key_factors @ is_fitted)
        return np.outer(key_factors, value_factors)


def _divide_counts(dividend: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    return dividend / np.maximum(divisor, _MIN_DIVISOR)
