"""Guards: lookups that are 0 where a condition holds, and null elsewhere.

Adding a guard to a bound makes the bound null, and so ineffective, outside the condition.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN
from tabdit._program.expressions import Cell, Expression, Lookup, Sum
from tabdit._program.rule import Rule
from tabdit._rules.algebra import add_terms


def make_guard(key: Expression, values: Iterable[int], *, is_inverted: bool = False) -> Lookup:
    """Return the guard of "`key` is in `values`" or, if `is_inverted`, of "`key` is not in `values`"."""
    if is_inverted:
        # An unobserved key meets no condition.
        keys = tuple(sorted({*values, UNKNOWN}))
        return Lookup(key, keys, (UNKNOWN,) * len(keys), default=0)
    keys = tuple(sorted(values))
    return Lookup(key, keys, (0,) * len(keys))


def make_missing_guard(cell: Expression) -> Lookup:
    return make_guard(cell, [MISSING])


def make_negative_guard(expression: Expression) -> Lookup:
    """Return the guard of `expression < 0`, for a difference of two cells."""
    return make_guard(Sum(((1, expression),), divisor=MAX_ABS_CELL), [-2, -1])


def is_guard(expression: Expression) -> bool:
    return isinstance(expression, Lookup) and {*expression.values, expression.default} == {0, UNKNOWN}


def split_guards(expression: Expression) -> tuple[Expression, list[Lookup]]:
    """Return `expression` without the guards that are terms of its nested sums, and those guards."""
    if isinstance(expression, Lookup) and is_guard(expression):
        return add_terms(), [expression]
    if not isinstance(expression, Sum):
        return expression, []
    terms = []
    guards = []
    for weight, term in expression.terms:
        unguarded_term, term_guards = split_guards(term)
        terms.append((weight, unguarded_term))
        guards += term_guards
    return add_terms(*terms, constant=expression.constant, divisor=expression.divisor), guards


def add_guard(rule: Rule, guard: Lookup) -> Rule:
    """Return `rule` with its bounds and its presence restricted to the rows where `guard` is 0.

    The result has no base, so its column keeps its privacy bounds, which the other rows need. The program
    builder still models the column relative to a bound that predicts it.
    """
    # Any weight gives the same value. Different ones keep the guard in the difference of two rules' bounds.
    low_weight = 1 if rule.high else -1
    high_weight = 1 if rule.low else 2
    presence = rule.required_presence
    return replace(
        rule,
        low=rule.low and add_terms((1, rule.low), (low_weight, guard)),
        high=rule.high and add_terms((1, rule.high), (high_weight, guard)),
        required_presence=presence and add_terms((1, presence), (1, guard)),
        base=None,
    )


def compute_slacks(rule: Rule) -> list[Expression]:
    """Return the cell's distances from the bounds of `rule`, which are negative where it is violated."""
    cell = Cell(rule.column)
    signed_bounds = ((1, rule.low), (-1, rule.high))
    return [add_terms((sign, cell), (-sign, bound)) for sign, bound in signed_bounds if bound]
