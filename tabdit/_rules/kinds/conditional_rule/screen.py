"""Detect cheaply whether some rows have a relation that the whole table lacks, and so merit a search."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabdit._program.cells import RowContext, is_finite
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

_MAX_BASELINE_ROWS = 2000
_MIN_COMPARABLE_ROWS = 10
# An order between two columns is new if this fraction of the table's rows, and of shuffled rows, violate it.
_MIN_VIOLATION_RATE = 0.05
# A column copies another if they differ this many times as often as in shuffled rows.
_MAX_UNEQUAL_RATIO = 0.15
# A column is explained if a regression on the others leaves this fraction of its typical deviation.
_MAX_RELATIVE_RESIDUAL = 0.02
# That is new only if the regression on the whole table leaves this fraction.
_MIN_BASELINE_RESIDUAL = 0.05
_MAX_PRODUCT_OPERANDS = 8
_MAX_FACTOR_MISSING_RATE = 0.5
_MIN_DEGREES_OF_FREEDOM = 12
_MIN_DISTINCT_VALUES = 4
# Small blocks of rows are likely to be free of an inexact rule's violations.
_BLOCK_COUNT = 3
_RIDGE = 1e-10


class ScreenResult(NamedTuple):
    """The evidence for relations that hold in some rows, and not in the whole table."""

    equation_residual: float  # the least relative residual of a target, or infinity if none is small
    ordered_operands: list[Term]  # of inequalities
    monotonic_operands: list[Term]


class RelationScreen:
    """Compares subsets of the rows of `table` with all of them, in the numeric and time `operands`.

    `targets` are the operands that a new rule may constrain: the columns that no rule determines.
    """

    def __init__(self, table: DiscoveryTable, operands: Sequence[Term], targets: Sequence[Term]) -> None:
        self._operands = operands
        self._previous_terms = [table.previous_terms.get(term.cell) for term in operands]
        kinds = np.array([term.metadata.kind for term in operands])
        is_target = np.array([term in targets for term in operands])
        self._is_comparable = (kinds[:, None] == kinds) & (is_target[:, None] | is_target)
        # A determined column would explain its own inputs.
        self._is_regressor = is_target | np.array([not term.is_column for term in operands])

        baseline = table.subsample.select_rows(slice(_MAX_BASELINE_ROWS))
        values = _read_values(operands, baseline)
        previous_values = _read_values(self._previous_terms, baseline)
        self._greater_rates = _compute_greater_rates(values[:, :, None], values[:, None])
        self._change_rates = _compute_change_rates(values, previous_values)
        residuals = self._compute_residuals(values, previous_values)
        self._is_unexplained_target = is_target & (residuals > _MIN_BASELINE_RESIDUAL)

    def screen_rows(self, context: RowContext) -> ScreenResult:
        """Screen the rows of `context`, which must be in random order."""
        values = _read_values(self._operands, context)
        previous_values = _read_values(self._previous_terms, context)
        # (operands, operands)
        greater_rates = _compute_greater_rates(values[:, :, None], values[:, None])
        shuffled_rates = _compute_greater_rates(values[:, :, None], np.roll(values, 1, axis=0)[:, None])
        is_new = self._is_comparable & (
            np.minimum(shuffled_rates, self._greater_rates) >= _MIN_VIOLATION_RATE
        )
        is_ordered = is_new & (greater_rates == 0)
        is_copy = is_new & (greater_rates + greater_rates.T <= _MAX_UNEQUAL_RATIO * shuffled_rates)

        change_rates = _compute_change_rates(values, previous_values)
        is_monotonic = (change_rates == 0) & (self._change_rates >= _MIN_VIOLATION_RATE)
        return ScreenResult(
            0 if is_copy.any() else self._find_small_residual(values, previous_values),
            list(itertools.compress(self._operands, (is_ordered | is_ordered.T).any(axis=0))),
            list(itertools.compress(self._operands, is_monotonic.any(axis=0))),
        )

    def _find_small_residual(self, values: np.ndarray, previous_values: np.ndarray) -> float:
        """Return a target's small residual in all (rows, operands) `values` or in a block, or infinity."""
        block_size = 2 * len(self._operands) + _MIN_DEGREES_OF_FREEDOM + 1
        block_starts = range(0, len(values) - block_size, block_size)[:_BLOCK_COUNT]
        for rows in [slice(None), *(slice(start, start + block_size) for start in block_starts)]:
            residuals = self._compute_residuals(values[rows], previous_values[rows])
            min_residual = residuals[self._is_unexplained_target].min(initial=np.inf)
            if min_residual < _MAX_RELATIVE_RESIDUAL:
                return float(min_residual)
        return np.inf

    def _compute_residuals(self, values: np.ndarray, previous_values: np.ndarray) -> np.ndarray:
        residuals = np.full(len(self._operands), np.inf)
        regressors = values[:, self._is_regressor]
        residuals[self._is_regressor] = _compute_relative_residuals(regressors, previous_values)
        return residuals


def _read_values(terms: Sequence[Term | None], context: RowContext) -> np.ndarray:
    """Return the (rows, terms) values, with times as instants, and NaN for a missing value or term."""
    values = np.full((len(context.row), len(terms)), np.nan)
    for index, term in enumerate(terms):
        if term and term.metadata.time_grid:
            cells = term.expression.evaluate(context)
            has_value = is_finite(cells)
            values[has_value, index] = term.metadata.time_grid.to_instants(cells[has_value])
        elif term:
            values[:, index] = term.evaluate_as_float(context)
    return values


def _compute_greater_rates(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the rate of `left > right` over the first axis, or NaN where few rows have both values."""
    row_counts = np.count_nonzero(~np.isnan(left) & ~np.isnan(right), axis=0)
    greater_counts = np.count_nonzero(left > right, axis=0)
    return greater_counts / np.where(row_counts >= _MIN_COMPARABLE_ROWS, row_counts, np.nan)


def _compute_change_rates(values: np.ndarray, previous_values: np.ndarray) -> np.ndarray:
    """Return the (2, operands) rates of increases and of decreases. Both inputs are (rows, operands)."""
    increase_rates = _compute_greater_rates(values, previous_values)
    return np.array([increase_rates, _compute_greater_rates(previous_values, values)])


def _compute_relative_residuals(values: np.ndarray, previous_values: np.ndarray) -> np.ndarray:
    """Return the (operands,) residual deviations of regressions, relative to each operand's spread.

    Each of the (rows, operands) `values` is regressed on the others, their products and the (rows, n)
    `previous_values`. The result is infinite for an operand with too few values.
    """
    row_count, operand_count = values.shape
    features = [values, previous_values]
    if operand_count <= _MAX_PRODUCT_OPERANDS and row_count > operand_count**2 + 2 * _MIN_DEGREES_OF_FREEDOM:
        # A sparse factor can be constant in the complete rows, so that its product repeats the other factor.
        dense_values = values[:, np.isnan(values).mean(axis=0) < _MAX_FACTOR_MISSING_RATE]
        first, second = np.triu_indices(dense_values.shape[1], 1)
        centered_values = dense_values - np.fmin.reduce(dense_values)
        features.append(centered_values[:, first] * centered_values[:, second])
    feature_indices, matrix = _select_complete_matrix(np.hstack(features))
    if len(feature_indices) < 2:
        return np.full(operand_count, np.inf)

    matrix = matrix - matrix.mean(axis=0)
    matrix /= np.linalg.norm(matrix, axis=0)
    # The diagonal of the inverse Gram matrix has the reciprocal of each feature's residual sum of squares.
    precisions = np.linalg.inv(matrix.T @ matrix + _RIDGE * np.eye(len(feature_indices))).diagonal()
    residual_variances = 1 / precisions / (len(matrix) - len(feature_indices))
    sorted_matrix = np.sort(matrix, axis=0)
    spreads = sorted_matrix[-1 - len(matrix) // 8] - sorted_matrix[len(matrix) // 8]
    distinct_counts = 1 + np.count_nonzero(np.diff(sorted_matrix, axis=0), axis=0)
    is_valid = (distinct_counts >= _MIN_DISTINCT_VALUES) & (spreads > 0) & (feature_indices < operand_count)
    residuals = np.full(operand_count, np.inf)
    residuals[feature_indices[is_valid]] = (
        2 * np.sqrt(np.abs(residual_variances[is_valid])) / spreads[is_valid]
    )
    return residuals


def _select_complete_matrix(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of as many varying `features` as leave enough complete rows, and those rows.

    `features` is (rows, features), with NaN for missing values. The result has no constant column.
    """
    is_present = ~np.isnan(features)
    dense_first = np.argsort(-is_present.sum(axis=0), kind="stable")
    is_complete = np.logical_and.accumulate(is_present[:, dense_first], axis=1)
    spare_row_counts = is_complete.sum(axis=0) - np.arange(1, len(dense_first) + 1)
    feature_count = np.count_nonzero(spare_row_counts >= _MIN_DEGREES_OF_FREEDOM)
    feature_indices = dense_first[:feature_count]
    matrix = features[is_complete[:, feature_count - 1]][:, feature_indices]
    is_varying = (matrix != matrix[:1]).any(axis=0)
    return feature_indices[is_varying], matrix[:, is_varying]
