"""Propagate observed cells through a constant sum of many columns, such as a one-hot group.

The interval solver would take time cubic in the number of parts for each of them. Here one part's domain is
a few array operations: the total, minus the known parts, minus what the unknown parts can still take.
"""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep, Program
from tabdit._program.expressions import Cell, Constant, Sum
from tabdit._program.propagation.column_solver import CellDomain
from tabdit._program.rule import Rule, find_referenced_cells

# A sum with fewer parts is left to the interval solver, which also combines it with the other rules.
_MIN_PART_COUNT = 9


class _WideSum:
    """`min_total <= sum(weights * cells) <= max_total`, from the upper bound `high` of the last part."""

    def __init__(self, rule: Rule, high: Sum, steps: Mapping[int, ColumnStep]) -> None:
        weights = {term.column: -weight for weight, term in high.terms if isinstance(term, Cell)}
        weights[rule.column] = high.divisor
        self.columns = list(weights)
        self.weights = np.array(list(weights.values()))
        self.max_total = high.constant
        self.min_total = rule.low.constant - high.divisor + 1 if isinstance(rule.low, Sum) else None
        limits = [_get_constant_limits(steps[column]) for column in self.columns]
        self.min_cells, self.max_cells = np.transpose(limits)

    def compute_bounds(self, column: int, context: RowContext) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows,) bounds of the part `column`, given the known cells of the other parts."""
        index = self.columns.index(column)
        is_other = np.arange(len(self.columns)) != index
        cells = context.row[:, self.columns][:, is_other]
        weight = self.weights[index]

        def sum_others(limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return the (rows,) sums with `limits` for unknown cells, and where they are finite."""
            completed_cells = np.where(cells == UNKNOWN, limits[is_other], cells)
            return completed_cells @ self.weights[is_other], is_finite(completed_cells).all(axis=1)

        min_sums, has_minimum = sum_others(self.min_cells)
        high = np.where(has_minimum, (self.max_total - min_sums) // weight, MAX_ABS_CELL)
        low = np.full_like(high, -MAX_ABS_CELL)
        if self.min_total is not None:
            max_sums, has_maximum = sum_others(self.max_cells)
            low = np.where(has_maximum, -((max_sums - self.min_total) // weight), low)
        return low, np.maximum(low, high)


class WideSumPropagator:
    """Handles the wide constant sums of `program`. `remaining_program` has the other rules."""

    def __init__(self, program: Program) -> None:
        steps = {step.column: step for step in program.steps}
        self._sums_by_column: dict[int, _WideSum] = {}
        sum_rules = set()
        for step in program.steps:
            for rule in filter(_is_wide_sum, step.rules):
                assert isinstance(rule.high, Sum)
                wide_sum = _WideSum(rule, rule.high, steps)
                self._sums_by_column |= dict.fromkeys(wide_sum.columns, wide_sum)
                sum_rules.add(rule)

        def remove_rules(step: ColumnStep) -> ColumnStep:
            rules = tuple(rule for rule in step.rules if not (rule in sum_rules or self._is_derived(rule)))
            return replace(step, rules=rules)

        self.remaining_program = replace(program, steps=tuple(map(remove_rules, program.steps)))

    def _is_derived(self, rule: Rule) -> bool:
        """Return whether `rule` has no text and bounds a part of a wide sum by other parts."""
        wide_sum = self._sums_by_column.get(rule.column)
        if rule.text or wide_sum is None:
            return False
        row_cells = (cell for cell in find_referenced_cells(rule) if cell.source == "row")
        return any(self._sums_by_column.get(cell.column) is wide_sum for cell in row_cells)

    def restrict_domain(self, domain: CellDomain, column: int, context: RowContext) -> None:
        """Narrow the `domain` of `column` in place. In a conflict, the sum takes precedence."""
        if wide_sum := self._sums_by_column.get(column):
            low, high = wide_sum.compute_bounds(column, context)
            domain.low = domain.low.clip(low, high)
            domain.high = domain.high.clip(low, high)


def _is_wide_sum(rule: Rule) -> bool:
    if not rule.text or rule.base is not None or not isinstance(rule.high, Sum):
        return False
    terms = rule.high.terms
    is_sum_of_columns = all(
        weight < 0 and isinstance(term, Cell) and term.source == "row" for weight, term in terms
    )
    return is_sum_of_columns and len(terms) + 1 >= _MIN_PART_COUNT


def _get_constant_limits(step: ColumnStep) -> tuple[int, int]:
    """Return the constant bounds that exact rules put on the column, with UNKNOWN for an open end."""
    rules = [rule for rule in step.rules if rule.is_exact]
    lows = [rule.low.value for rule in rules if isinstance(rule.low, Constant)]
    highs = [rule.high.value for rule in rules if isinstance(rule.high, Constant)]
    return max(lows, default=UNKNOWN), min(highs, default=UNKNOWN)
