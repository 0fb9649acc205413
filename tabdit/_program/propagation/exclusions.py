"""Propagate an observed value back to the cells that would exclude it.

An exclusion forbids some values of a column where a difference of earlier cells is negative. It is how
`date >= parent.loan_date where kind is 'instalment'` restricts the kind. If the kind is observed, it must
restrict the date instead.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN, RowContext
from tabdit._program.expressions import Cell, Lookup, Sum
from tabdit._program.propagation.interval_evaluation import IntervalNode, make_cell_node
from tabdit._program.propagation.intervals import EMPTY_INTERVAL, Interval, make_point_interval
from tabdit._program.propagation.narrowing import EXACT_LEVEL, Constraint, DomainStore
from tabdit._program.rule import Rule, find_referenced_cells, iter_subexpressions
from tabdit._program.value_sets import ValuesByKey

_NULL_INTERVAL = EMPTY_INTERVAL._replace(is_nullable=np.True_)


def has_sign_test(rule: Rule) -> bool:
    """Return whether `rule` depends on the sign of a difference, which is its quotient by MAX_ABS_CELL."""
    return any(isinstance(node, Sum) and node.divisor == MAX_ABS_CELL for node in iter_subexpressions(rule))


def iter_exclusion_constraints(rule: Rule, level: int) -> Iterator[Constraint]:
    """Yield the constraint that an exclusion's key is null or its cell is allowed, if `rule` has one."""
    value_set = rule.allowed_values
    if isinstance(value_set, ValuesByKey) and has_sign_test(rule):
        keys = (MISSING, UNKNOWN, *value_set.values[0])
        excluded_guard = Lookup(Cell(rule.column), keys, (UNKNOWN,) * len(keys), default=0)
        yield Constraint(Sum(((1, value_set.key), (1, excluded_guard))), _NULL_INTERVAL, level)


def compute_time_window(constraints: Sequence[Constraint], time: Cell, context: RowContext) -> Interval:
    """Return the (rows,) times that satisfy `constraints`, given the known cells of `context`."""
    row_count = len(context.row)
    nodes = {}
    for constraint in constraints:
        for cell in find_referenced_cells(constraint.expression):
            cells = cell.evaluate(context)
            nodes[cell] = IntervalNode(make_point_interval(cells), null_value=cells)
    high = np.full(row_count, MAX_ABS_CELL)
    any_time = Interval(-high, high, np.zeros(row_count, bool))
    nodes[time] = make_cell_node(time, any_time, np.full(row_count, MISSING))
    store = DomainStore(nodes, np.arange(row_count), np.full(row_count, EXACT_LEVEL))
    store.add_constraints(constraints)
    return store.get_interval(time)
