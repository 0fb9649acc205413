"""The least-squares search for sums of three or more addends."""

from collections.abc import Iterator

import numpy as np

from tabdit._rules.kinds.formula.candidate import SignedTerms
from tabdit._rules.kinds.formula.operands import Operand
from tabdit._rules.kinds.formula.rounding import MAX_RELATIVE_ERROR

_MIN_LONG_SUM_ADDENDS = 3

_MAX_MISSING_FRACTION = 0.6

_EXTRA_BLOCK_ROWS = 12  # beyond one row per operand

_MAX_BLOCKS = 8

_MAX_WEIGHT_ERROR = 0.1


def search_long_sums(addends: list[Operand], deltas: list[Operand]) -> list[SignedTerms]:
    """Return signed sums that equal zero and have three or more addends, from rows without missing values."""
    operands = [
        operand for operand in addends + deltas if np.isnan(operand.values).mean() < _MAX_MISSING_FRACTION
    ]
    if len(operands) <= _MIN_LONG_SUM_ADDENDS:
        return []
    matrix = np.array([operand.values for operand in operands]).T  # (rows, operands)
    matrix = matrix[~np.isnan(matrix).any(axis=1)]
    # A small block may have no violation of an inexact rule. The full matrix covers rarely nonzero addends.
    block_size = len(addends) + _EXTRA_BLOCK_ROWS
    block_starts = range(0, len(matrix) - block_size + 1, block_size)[:_MAX_BLOCKS]
    if not block_starts:
        return []
    blocks = [matrix, *(matrix[start : start + block_size] for start in block_starts)]
    equations = (
        equation for block in blocks for equation in _iter_linear_dependencies(block, operands, addends)
    )
    return list(dict.fromkeys(equations))


def _iter_linear_dependencies(
    matrix: np.ndarray, operands: list[Operand], addends: list[Operand]
) -> Iterator[SignedTerms]:
    """Run Gram-Schmidt on the (rows, operands) `matrix`, and yield dependencies with weights of 1 and -1.

    Only the `operands` that are in `addends` can enter the basis.
    """
    basis_indices: list[int] = []
    basis_buffer = np.zeros((len(addends), len(matrix)))
    for index, column in enumerate(np.ascontiguousarray(matrix.T)):
        basis = basis_buffer[: len(basis_indices)]  # (rank, rows), orthonormal
        coordinates = basis @ column
        residual = column - coordinates @ basis
        residual_norm = np.linalg.norm(residual)
        max_dependent_norm = MAX_RELATIVE_ERROR * np.linalg.norm(column - column.mean()) / 10
        if residual_norm > max_dependent_norm > 0:
            if operands[index] in addends:
                basis_buffer[len(basis_indices)] = residual / residual_norm
                basis_indices.append(index)
        elif basis_indices and column.any():
            weights = np.linalg.lstsq(basis @ matrix[:, basis_indices], coordinates, rcond=None)[0]
            signs = np.round(weights).clip(-1, 1)
            has_unit_weights = np.abs(weights - signs).max() < _MAX_WEIGHT_ERROR
            if has_unit_weights and np.count_nonzero(signs) >= _MIN_LONG_SUM_ADDENDS:
                negated_addends = [
                    (-int(sign), operands[basis_index].first_term)
                    for sign, basis_index in zip(signs, basis_indices, strict=True)
                    if sign
                ]
                yield (*operands[index].signed_terms, *negated_addends)
