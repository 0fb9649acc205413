"""Narrow the domains of unobserved cells to a fixed point, under prioritized constraints.

Observed cells may contradict the rules, so constraints are soft. A row is solved as several cases, at least
one per strictness level, and a case applies only the constraints up to its level. Each constraint that it
skips or violates adds to its cost, and callers select the cheapest cases.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tabdit._program.arrays import Array
from tabdit._program.expressions import Cell, Expression
from tabdit._program.propagation.interval_evaluation import IntervalNode, evaluate_interval
from tabdit._program.propagation.intervals import UNBOUNDED_INTERVAL, Interval

# Each level includes the constraints of the levels before it.
EXACT_LEVEL = 0  # exact rules
SIGN_LEVEL = 1  # the sign of each column's privacy bounds
APPROXIMATE_LEVEL = 2  # approximate rules
PRIVACY_LEVEL = 3  # privacy bounds
STRICTNESS_LEVELS = range(PRIVACY_LEVEL + 1)
# Indexed by level. The ratio of 2**15 makes the comparison of total costs lexicographic.
VIOLATION_COSTS = (2**48, 2**33, 2**18, 2**3)
INFINITE_COST = 2**62
# Without a limit, a cycle of contradictory rules would shrink an interval by one value per round.
_MAX_PROPAGATION_ROUNDS = 8


class Constraint(NamedTuple):
    """Requires the value of `expression` to lie in `target_interval`."""

    expression: Expression
    target_interval: Interval
    level: int = EXACT_LEVEL  # the lowest strictness level that applies it
    is_optional: bool = False  # whether a violation costs nothing


class DomainStore:
    """The domain of each referenced cell in a batch of cases.

    The (cases,) arrays `row_indices`, which is sorted, and `levels` give each case's row and strictness.
    """

    def __init__(self, nodes: dict[Cell, IntervalNode], row_indices: np.ndarray, levels: np.ndarray) -> None:
        self.nodes = nodes
        self.row_indices = row_indices
        self.levels = levels
        self._constraints: list[Constraint] = []
        self._violation_masks: list[Array] = []
        self._constraints_by_cell: dict[Cell, set[int]] = {cell: set() for cell in nodes}

    def get_interval(self, cell: Cell) -> Interval:
        return self.nodes[cell].interval

    def compute_costs(self) -> np.ndarray:
        """Return the (cases,) costs. Ties are broken in favor of the stricter level."""
        costs = PRIVACY_LEVEL - self.levels
        for constraint, is_violated in zip(self._constraints, self._violation_masks, strict=True):
            if not constraint.is_optional:
                is_skipped = constraint.level > self.levels
                costs += VIOLATION_COSTS[constraint.level] * (is_violated | is_skipped)
        return costs

    def compute_row_minimum(self, costs: np.ndarray, is_included: Array = True) -> np.ndarray:
        """Reduce (cases,) `costs` to their (rows,) minimum over the included cases, or INFINITE_COST."""
        row_starts = np.flatnonzero(np.diff(self.row_indices, prepend=-1))
        return np.minimum.reduceat(np.where(is_included, costs, INFINITE_COST), row_starts)

    def add_constraints(self, constraints: Iterable[Constraint]) -> None:
        """Add `constraints` and propagate. A constraint narrows nothing in the cases that violate it."""
        pending = set()
        for constraint in constraints:
            is_skipped = constraint.level > self.levels
            target = UNBOUNDED_INTERVAL.select_where(is_skipped, constraint.target_interval)
            pending.add(len(self._constraints))
            self._constraints.append(constraint._replace(target_interval=target))
            self._violation_masks.append(np.False_)
        for _ in range(_MAX_PROPAGATION_ROUNDS):
            for index in range(len(self._constraints)):
                if index in pending:
                    for cell in self._propagate_constraint(index):
                        pending |= self._constraints_by_cell[cell]
                    pending.remove(index)
            if not pending:
                break

    def _propagate_constraint(self, index: int) -> list[Cell]:
        """Narrow the cells of one constraint, and return those that changed."""
        constraint = self._constraints[index]
        node = evaluate_interval(constraint.expression, self.nodes)
        narrowed_intervals: dict[Cell, Interval] = {}
        if node.narrow_inputs:
            for cell, interval in node.narrow_inputs(constraint.target_interval):
                current = narrowed_intervals.get(cell, self.get_interval(cell))
                narrowed_intervals[cell] = current.intersect_intervals(interval)
                self._constraints_by_cell[cell].add(index)

        is_satisfiable = node.interval.intersect_intervals(constraint.target_interval).is_satisfiable
        for interval in narrowed_intervals.values():
            is_satisfiable = is_satisfiable & interval.is_satisfiable
        self._violation_masks[index] = self._violation_masks[index] | ~is_satisfiable

        changed_cells = []
        for cell, new in narrowed_intervals.items():
            old = self.get_interval(cell)
            has_new_bounds = old.has_value & ((new.low != old.low) | (new.high != old.high))
            has_changed = has_new_bounds | (new.is_nullable != old.is_nullable)
            if (is_satisfiable & has_changed).any():
                self.nodes[cell] = self.nodes[cell]._replace(interval=new.select_where(is_satisfiable, old))
                changed_cells.append(cell)
        return changed_cells
