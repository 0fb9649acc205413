"""Derive the rules on the parent table that keep its aggregates attainable by some series."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from tabdit._program.cells import MAX_ABS_CELL, MISSING
from tabdit._program.expressions import Cell, Constant, Expression, Lookup
from tabdit._program.rule import Rule
from tabdit._program.series_rules import START_FUNCTIONS, ParentAggregate
from tabdit._rules import algebra

# Multiplied by a row count, a larger bound could overflow.
_MAX_INCREMENT = MAX_ABS_CELL // 10**7


def derive_parent_rules(
    aggregates: Sequence[ParentAggregate], parent_rules: Sequence[Rule], column_order: Sequence[int]
) -> tuple[Rule, ...]:
    """Return rules without text, for a parent table with `parent_rules` that is sampled in `column_order`."""
    count = next((aggregate for aggregate in aggregates if aggregate.function == "count"), None)
    computed_columns = {rule.column for rule in parent_rules if rule.base is not None}
    rules = []
    for slack in _iter_slacks(aggregates, count):
        last_column = max(algebra.get_row_columns(slack), key=column_order.index)
        rules.append(algebra.solve_for_column(slack, Constant(0), last_column, is_lower_bound=True))
    ordered_aggregates = sorted(aggregates, key=lambda aggregate: column_order.index(aggregate.parent_column))
    for earlier, later in combinations(ordered_aggregates, 2):
        rules.append(_derive_empty_series_rule(earlier, later))
    return tuple(rule for rule in rules if rule is not None and rule.column not in computed_columns)


def _to_row_expression(aggregate: ParentAggregate) -> Expression:
    """Return the aggregate's value as the parent table's own rules read it."""
    return algebra.rewrite_expression(
        aggregate.value, lambda node: Cell(node.column) if isinstance(node, Cell) else None
    )


def _iter_slacks(
    aggregates: Sequence[ParentAggregate], count: ParentAggregate | None
) -> Iterator[Expression]:
    """Yield the expressions over a parent row that must be nonnegative."""
    values: dict[tuple[int | None, str | None], Expression] = {
        (rule.column, rule.function): _to_row_expression(rule) for rule in aggregates
    }
    for rule in aggregates:
        total = values[rule.column, rule.function]
        start = values.get((rule.column, START_FUNCTIONS.get(rule.function)))
        if start is not None:
            total = algebra.add_terms((1, total), (-1, start))
        elif rule.function != "sum":
            continue
        low = 0 if rule.function == "maximum" else -_MAX_INCREMENT
        high = _MAX_INCREMENT
        if rule.increments is not None:
            low = rule.increments.low
            high = rule.increments.high
        if count is None:
            if low >= 0:
                yield total
            continue
        # A sum has one increment per row, and a difference has one per pair of consecutive rows.
        increment_count = algebra.add_constant(_to_row_expression(count), 0 if start is None else -1)
        if max(abs(low), abs(high)) <= _MAX_INCREMENT:
            yield algebra.add_terms((1, total), (-low, increment_count))
            yield algebra.add_terms((high, increment_count), (-1, total))


def _derive_empty_series_rule(earlier: ParentAggregate, later: ParentAggregate) -> Rule | None:
    """Return the rule that makes `later` state an empty series exactly where `earlier` does."""
    if earlier.is_missing_if_empty:
        is_nonempty = Lookup(Cell(earlier.parent_column), (MISSING,), (0,), 1)
    elif earlier.function == "count":
        is_nonempty = Lookup(_to_row_expression(earlier), (0,), (0,), 1)
    else:
        return None
    if later.is_missing_if_empty:
        return Rule("", later.parent_column, required_presence=is_nonempty)
    if later.function not in ("count", "sum") or later.value != Cell(later.parent_column, "parent"):
        return None
    zero_if_empty = Lookup(is_nonempty, (0,), (0,))
    low = is_nonempty if later.function == "count" else zero_if_empty
    return Rule("", later.parent_column, low=low, high=zero_if_empty)
