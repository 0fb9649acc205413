"""The operands of the search for sums and products, and the rows on which they are probed."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tabdit._program.cells import RowContext
from tabdit._program.expressions import Cell
from tabdit._rules.kinds.formula.candidate import SignedTerms
from tabdit._rules.kinds.formula.rounding import MAX_RELATIVE_ERROR, compute_spread
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

# Probe rows are the few rows on which every combination of operands is tested.
PROBE_ROW_COUNT = 32

_PROBE_POOL_SIZE = 4 * PROBE_ROW_COUNT

RELATIVE_FLOAT64_ERROR = 1e-14

_MIN_SPARSE_ZERO_RATIO = 3


@dataclass(frozen=True, eq=False)
class Operand:
    """A term, or the difference of two."""

    signed_terms: SignedTerms
    values: np.ndarray  # (subsample rows,) in the unit of the terms' scale; NaN where missing
    subsample: RowContext

    @property
    def first_term(self) -> Term:
        return self.signed_terms[0][1]

    @cached_property
    def float_error(self) -> float:
        """The largest error of `values` that float64 causes."""
        magnitudes = np.abs(self.first_term.evaluate_as_float(self.subsample))
        return RELATIVE_FLOAT64_ERROR * float(np.nanmax(magnitudes, initial=0))

    @cached_property
    def tolerance(self) -> float:
        """The largest error, in the unit of `values`, that the screen accepts."""
        return MAX_RELATIVE_ERROR * compute_spread(self.values[~np.isnan(self.values)]) + self.float_error


class OperandPool:
    """The operands that the right side of a formula may have."""

    def __init__(self, operands: list[Operand]) -> None:
        self.operands = operands
        self._values = np.array([operand.values for operand in operands]).T.copy()  # (rows, operands)
        self.is_sparse = np.array([is_sparse(operand.values) for operand in operands])
        self._indices_by_cell: dict[Cell, list[int]] = defaultdict(list)
        for index, operand in enumerate(operands):
            self._indices_by_cell[operand.first_term.base_cell].append(index)

    def select_probe_values(self, left: Operand) -> tuple[np.ndarray, np.ndarray]:
        """Return the (probes,) values of `left` and the (probes, operands) values of the pool.

        Zeros and missing values satisfy too many formulas, so rows with few of them are selected. The
        operands that share a column with `left` are NaN, and so match nothing.
        """
        rows = np.flatnonzero(np.abs(left.values) > 0)[:_PROBE_POOL_SIZE]
        values = self._values[rows]
        for _, term in left.signed_terms:
            values[:, self._indices_by_cell[term.base_cell]] = np.nan
        missing_counts = np.isnan(values).sum(axis=1, dtype=np.int32)
        probes = np.argsort(missing_counts, kind="stable")[:PROBE_ROW_COUNT]
        return left.values[rows[probes]], values[probes]


def evaluate_signed_sum(signed_terms: SignedTerms, context: RowContext) -> np.ndarray:
    total = np.zeros(len(context.row))
    for sign, term in signed_terms:
        total += sign * term.evaluate_as_float(context)
    return total


def make_operand(table: DiscoveryTable, *signed_terms: tuple[int, Term]) -> Operand:
    return Operand(signed_terms, evaluate_signed_sum(signed_terms, table.subsample), table.subsample)


def is_sparse(values: np.ndarray) -> bool:
    """Return whether the zeros among the (rows,) `values` far outnumber the other values."""
    return bool((values == 0).sum() > _MIN_SPARSE_ZERO_RATIO * (np.abs(values) > 0).sum())
