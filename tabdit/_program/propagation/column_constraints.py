"""Convert rules to constraints, and group the unobserved columns that they connect.

A rule becomes up to three constraints of the form "this difference lies in this interval, or is null":
one for presence and one for each bound. Two columns with unobserved cells are connected if a constraint
reads both, in any row. The connected components are independent problems, and `ConstraintGroup` solves
each of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tabdit._program.cells import MISSING
from tabdit._program.executor import Program
from tabdit._program.expressions import Cell, Expression, Lookup, Sum
from tabdit._program.propagation.exclusions import iter_exclusion_constraints
from tabdit._program.propagation.intervals import MAX_BOUND, Interval
from tabdit._program.propagation.narrowing import APPROXIMATE_LEVEL, EXACT_LEVEL, Constraint
from tabdit._program.rule import Rule, find_referenced_cells


@dataclass
class ColumnConstraint:
    """One constraint of a rule on `column`."""

    column: int
    constraint: Constraint
    referenced_cells: set[Cell]

    @property
    def is_exact(self) -> bool:
        return self.constraint.level == EXACT_LEVEL


def find_constraint_groups(
    program: Program, has_unobserved: np.ndarray
) -> list[tuple[set[int], list[ColumnConstraint]]]:
    """Return each connected set of columns with its constraints, in generation order.

    Only the columns marked in the (columns,) mask `has_unobserved` are included.
    """
    constraints = [
        ColumnConstraint(step.column, constraint, find_referenced_cells(constraint.expression))
        for step in program.steps
        for rule in step.rules
        for constraint in iter_rule_constraints(rule)
    ]
    column_sets = [_find_unobserved_columns(constraint, has_unobserved) for constraint in constraints]
    groups = []
    for component in _merge_overlapping_sets(column_sets):
        pairs = zip(constraints, column_sets, strict=True)
        groups.append((component, [constraint for constraint, columns in pairs if columns & component]))
    return groups


def _find_unobserved_columns(constraint: ColumnConstraint, has_unobserved: np.ndarray) -> set[int]:
    columns = {cell.column for cell in constraint.referenced_cells if cell.source != "parent"}
    return {column for column in columns if has_unobserved[column]}


def _merge_overlapping_sets(column_sets: list[set[int]]) -> list[set[int]]:
    components: list[set[int]] = []
    for columns in filter(None, column_sets):
        overlapping = [component for component in components if component & columns]
        components = [component for component in components if not component & columns]
        components.append(columns.union(*overlapping))
    return components


def iter_rule_constraints(rule: Rule) -> Iterator[Constraint]:
    level = EXACT_LEVEL if rule.is_exact else APPROXIMATE_LEVEL

    def constrain_difference(left: Expression, right: Expression, low: int, high: int) -> Constraint:
        difference = Sum(((1, left), (-1, right)))
        return Constraint(difference, Interval(low, high, is_nullable=np.True_), level)

    yield from iter_exclusion_constraints(rule, level)
    cell = Cell(rule.column)
    if rule.required_presence is not None:
        presence = Lookup(cell, keys=(MISSING,), values=(0,), default=1)
        yield constrain_difference(presence, rule.required_presence, 0, 0)
    bound_distance = _get_bound_distance(rule)
    if rule.low is not None:
        max_excess = MAX_BOUND if bound_distance is None else bound_distance
        yield constrain_difference(cell, rule.low, 0, max_excess)
    if rule.high is not None and bound_distance is None:
        yield constrain_difference(cell, rule.high, -MAX_BOUND, 0)


def _get_bound_distance(rule: Rule) -> int | None:
    """Return `rule.high - rule.low` if it is a constant. One constraint then covers both bounds."""
    if rule.low == rule.high:
        return 0
    match rule.low, rule.high:
        case Sum(divisor=1) as low, Sum(divisor=1) as high if low.terms == high.terms:
            return high.constant - low.constant
    return None
