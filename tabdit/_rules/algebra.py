"""Rearrange inequalities between integer expressions, exactly."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from msgspec.structs import asdict, replace

from tabdit._program.cells import MAX_ABS_CELL, RowContext, is_finite
from tabdit._program.expressions import Cell, Constant, ConvertTimeGrid, Expression, Lookup, Product, Sum
from tabdit._program.rule import Rule, find_referenced_cells

_MAX_COMBINATIONS = 10**6
_UNLISTED_KEY = MAX_ABS_CELL  # represents every key for which a lookup returns its default


def get_row_columns(node: Expression | Rule) -> set[int]:
    """Return the indices of the columns that `node` reads from the current row."""
    return {cell.column for cell in find_referenced_cells(node) if cell.source == "row"}


def rewrite_expression(
    expression: Expression, rewrite_node: Callable[[Expression], Expression | None]
) -> Expression:
    """Replace the outermost subexpressions for which `rewrite_node` does not return None."""
    replacement = rewrite_node(expression)
    if replacement is not None:
        return replacement
    if isinstance(expression, Sum):
        terms = tuple((weight, rewrite_expression(term, rewrite_node)) for weight, term in expression.terms)
        return replace(expression, terms=terms)
    operands = {
        name: rewrite_expression(value, rewrite_node)
        for name, value in asdict(expression).items()
        if isinstance(value, Expression)
    }
    return replace(expression, **operands)


def flatten_sum(*terms: tuple[int, Expression], constant: int = 0) -> Sum:
    """Return the sum of (weight, expression) `terms`, with nested sums expanded and equal terms merged."""
    weights: Counter[Expression] = Counter()
    for weight, term in terms:
        if isinstance(term, Constant):
            constant += weight * term.value
        elif isinstance(term, Sum) and term.divisor == 1:
            nested_sum = flatten_sum(*term.terms, constant=term.constant)
            constant += weight * nested_sum.constant
            weights.update({nested_term: weight * factor for factor, nested_term in nested_sum.terms})
        else:
            weights[term] += weight
    return Sum(tuple((weight, term) for term, weight in weights.items() if weight), constant)


def add_terms(*terms: tuple[int, Expression], constant: int = 0, divisor: int = 1) -> Expression:
    """Return the simplest expression for `(constant + sum(weight * term)) // divisor`."""
    total = flatten_sum(*terms, constant=constant)
    if not total.terms:
        return Constant(total.constant // divisor)
    first_weight, first_term = total.terms[0]
    if len(total.terms) == 1 and first_weight == 1 and total.constant == 0 and divisor == 1:
        return first_term
    return replace(total, divisor=divisor)


def add_constant(expression: Expression, constant: int) -> Expression:
    return add_terms((1, expression), constant=constant)


def solve_for_column(
    expression: Expression, bound: Expression, column: int, *, is_lower_bound: bool
) -> Rule | None:
    """Restate `expression >= bound` (or `<=`) as a rule on `column`. Return None if that is impossible."""
    if isinstance(expression, Cell):
        return Rule("", column, low=bound) if is_lower_bound else Rule("", column, high=bound)
    if isinstance(expression, Sum):
        return _solve_sum(expression, bound, column, is_lower_bound)
    if isinstance(expression, ConvertTimeGrid):
        return _solve_time_conversion(expression, bound, column, is_lower_bound)
    if isinstance(expression, Product) and isinstance(expression.left, Lookup):
        return _solve_signed_product(expression.left, expression.right, bound, column, is_lower_bound)
    return None


def _solve_sum(total: Sum, bound: Expression, column: int, is_lower_bound: bool) -> Rule | None:
    column_terms = [(weight, term) for weight, term in total.terms if column in get_row_columns(term)]
    if len(column_terms) != 1:
        return None
    weight, term = column_terms[0]
    sign = 1 if weight > 0 else -1
    other_terms = [(-sign * factor, other) for factor, other in total.terms if other != term]
    # x // d <= b is equivalent to x <= d * b + d - 1.
    max_remainder = 0 if is_lower_bound else total.divisor - 1
    constant = sign * (max_remainder - total.constant)
    is_lower_term_bound = is_lower_bound == (weight > 0)
    if is_lower_term_bound:
        constant += abs(weight) - 1  # rounds the division by the weight up
    term_bound = add_terms(
        (sign * total.divisor, bound), *other_terms, constant=constant, divisor=abs(weight)
    )
    return solve_for_column(term, term_bound, column, is_lower_bound=is_lower_term_bound)


def _solve_time_conversion(
    conversion: ConvertTimeGrid, bound: Expression, column: int, is_lower_bound: bool
) -> Rule | None:
    # A time that is rounded toward the valid range only has to lie strictly inside the next grid point.
    offset = 0
    if is_lower_bound == conversion.should_round_up:
        offset = -1 if is_lower_bound else 1
    converted_bound = ConvertTimeGrid(
        add_constant(bound, offset),
        conversion.target_grid,
        conversion.source_grid,
        not conversion.should_round_up,
    )
    time_bound = add_constant(converted_bound, -offset)
    return solve_for_column(conversion.time, time_bound, column, is_lower_bound=is_lower_bound)


def _solve_signed_product(
    sign_lookup: Lookup, magnitude: Expression, bound: Expression, column: int, is_lower_bound: bool
) -> Rule | None:
    if column in get_row_columns(sign_lookup) or not {*sign_lookup.values, sign_lookup.default} <= {1, -1}:
        return None
    branch_rules = []
    for sign in (1, -1):
        guard = Lookup(sign_lookup, (sign,), (0,))  # UNKNOWN for the other sign, which disables the bound
        branch_bound = add_terms((sign, bound), (1, guard))
        is_lower_branch_bound = is_lower_bound == (sign > 0)
        branch_rule = solve_for_column(magnitude, branch_bound, column, is_lower_bound=is_lower_branch_bound)
        if branch_rule is None:
            return None
        branch_rules.append(branch_rule)
    positive_rule, negative_rule = branch_rules
    low = positive_rule.low or negative_rule.low
    high = positive_rule.high or negative_rule.high
    return Rule("", column, low=low, high=high)


def is_never_negative(expression: Expression) -> bool:
    """Return whether enumerating all lookup keys proves it. Cells outside lookups prevent the proof."""
    without_lookups = rewrite_expression(
        expression, lambda node: Constant(0) if isinstance(node, Lookup) else None
    )
    if find_referenced_cells(without_lookups):
        return False
    key_domains: dict[Expression, set[int]] = {}

    def replace_key_by_column(node: Expression) -> Expression | None:
        if not isinstance(node, Lookup):
            return None
        key_domains.setdefault(node.key, {_UNLISTED_KEY}).update(node.keys)
        return replace(node, key=Cell(list(key_domains).index(node.key)))

    indexed_expression = rewrite_expression(expression, replace_key_by_column)
    if math.prod(map(len, key_domains.values())) > _MAX_COMBINATIONS:
        return False
    # The extra domain gives an expression without lookups one row.
    axes = [np.array(list(domain), np.int64) for domain in [*key_domains.values(), {0}]]
    combinations = np.stack([grid.ravel() for grid in np.meshgrid(*axes)], axis=1)  # (rows, keys + 1)
    values = indexed_expression.evaluate(RowContext(combinations, combinations, combinations, combinations))
    return not (is_finite(values) & (values < 0)).any()
