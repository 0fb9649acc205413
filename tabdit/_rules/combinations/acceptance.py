"""Add a discovered set rule to the accepted rules, if it is not implied by them and can hold with them.

Both tests shuffle one column of the subsample, which simulates rows that sampling could otherwise produce.
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
import pandas as pd

from tabdit._program.cells import MISSING, RowContext, is_finite
from tabdit._program.expressions import Cell, Expression
from tabdit._program.rule import Rule
from tabdit._rules.algebra import get_row_columns
from tabdit._rules.candidates import Precedence, RuleEvaluation
from tabdit._rules.combinations.candidate import AllowedCombinations
from tabdit._rules.combinations.evidence import ContingencyTable
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector

_MAX_SET_RULES_PER_COLUMN = 2
# A rule must exclude this fraction of what it would if its column had no other rule.
_MIN_NOVEL_FRACTION = 0.25


class Outcome(Enum):
    ACCEPTED = auto()
    UNNECESSARY = auto()  # not significant, or implied by the accepted rules
    CONFLICTING = auto()


def count_if_significant(candidate: AllowedCombinations, table: DiscoveryTable) -> ContingencyTable | None:
    counts = candidate.count_combinations(table)
    column_count = len(table.column_terms) + len(table.parent_terms)
    return counts if counts and counts.is_significant(column_count**2) else None


def try_accept_combinations(candidate: AllowedCombinations, selector: RuleSelector) -> Outcome:
    table = selector.table
    column = candidate.target.cell.column
    determining = selector.determined_columns.get(column)
    # A column that is constant within a series is still sampled in the first row.
    if determining and determining.fitted_rule.precedence is not Precedence.CONSTANT_WITHIN_SERIES:
        return Outcome.CONFLICTING
    counts = count_if_significant(candidate, table)
    fitted_rule = counts and candidate.make_fitted_rule(counts, counts.is_forbidden)
    if not fitted_rule:
        return Outcome.UNNECESSARY
    rule = fitted_rule.rule
    accepted_rules = selector.rule_set.rules
    column_rules = [other for other in accepted_rules if other.column == column]
    if _is_implied(rule, column_rules, table):
        return Outcome.UNNECESSARY
    if sum(other.allowed_values is not None for other in column_rules) >= _MAX_SET_RULES_PER_COLUMN:
        return Outcome.CONFLICTING
    if not _is_satisfiable(rule, candidate.key_expression, accepted_rules, table):
        return Outcome.CONFLICTING
    # The rule is enforced in every row: only combinations that must not be released violate it.
    evaluation = RuleEvaluation(candidate, fitted_rule, np.ones(len(table.context.row), bool), 0.0)
    return Outcome.ACCEPTED if selector.try_accept_rule(evaluation) else Outcome.CONFLICTING


def _shuffle_subsample(table: DiscoveryTable, cell: Cell) -> tuple[RowContext, np.ndarray]:
    """Return a copy of the subsample with `cell` shuffled, and the (rows,) mask of the changed rows."""
    context = table.subsample.map_arrays(np.copy)
    np.random.default_rng(0).shuffle(cell.evaluate(context))
    return context, cell.evaluate(context) != cell.evaluate(table.subsample)


def _satisfies_rules(rules: Sequence[Rule], context: RowContext) -> np.ndarray:
    return np.all([np.ones(len(context.row), bool), *(rule.is_satisfied(context) for rule in rules)], axis=0)


def _is_implied(rule: Rule, column_rules: Sequence[Rule], table: DiscoveryTable) -> bool:
    """Return whether the other rules of its column already exclude nearly all that `rule` does."""
    if not column_rules:
        return False
    context, is_changed = _shuffle_subsample(table, Cell(rule.column))
    is_violated = ~rule.is_satisfied(context)
    is_possible = is_changed & _satisfies_rules(column_rules, context)
    if not is_possible.any():
        return True
    return bool(is_violated[is_possible].mean() <= _MIN_NOVEL_FRACTION * is_violated[is_changed].mean())


def _is_satisfiable(
    rule: Rule, key: Expression, accepted_rules: Sequence[Rule], table: DiscoveryTable
) -> bool:
    """Return whether the column keeps a value that satisfies all its exact rules, for any possible key."""
    exact_rules = [other for other in accepted_rules if other.is_exact]
    column_rules = [rule, *(other for other in exact_rules if other.column == rule.column)]
    if len(column_rules) == 1:
        return True
    assert isinstance(key, Cell)
    context, is_possible = _shuffle_subsample(table, key)
    input_columns = set().union(*map(get_row_columns, column_rules))
    is_possible &= _satisfies_rules(
        [other for other in exact_rules if other.column in input_columns], context
    )
    if key.source == "parent":
        # The earlier rows of the series have the same parent, and so satisfy the rule.
        context.row[:, rule.column] = context.latest[:, rule.column]
        is_possible &= rule.is_satisfied(context)
    context = context.select_rows(is_possible)

    presences = [other.required_presence for other in column_rules if other.required_presence is not None]
    must_be_missing = np.any([presence.evaluate(context) == 0 for presence in presences], axis=0)
    context.row[:, rule.column] = MISSING
    has_solution = must_be_missing & _satisfies_rules(column_rules, context)
    cells = pd.unique(table.context.row[:, rule.column])
    for cell in cells[is_finite(cells)]:
        context.row[:, rule.column] = cell
        has_solution |= _satisfies_rules(column_rules, context)
    return bool(has_solution.all())
