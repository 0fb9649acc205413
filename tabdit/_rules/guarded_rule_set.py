"""Keep rules under a condition satisfiable: where one cannot hold, its condition must not be sampled."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from msgspec.structs import replace

from tabdit._program.cells import MISSING, is_finite
from tabdit._program.expressions import Cell, Coalesce, Constant, Expression, Lookup, Sum
from tabdit._program.rule import Rule
from tabdit._program.value_sets import ValuesByKey
from tabdit._rules import algebra
from tabdit._rules.guards import compute_slacks, make_guard, make_negative_guard, split_guards
from tabdit._rules.rule_set import RuleSet


class GuardedRuleSet(RuleSet):
    """A rule set that can also solve a constraint whose last column is the key of a guard.

    The solution is an exclusion: a rule that forbids the guard's values of that column in the rows where the
    rest of the constraint is violated.
    """

    def try_add_rule(self, rule: Rule) -> bool:
        snapshot = dict(self._rules_by_column)
        if not super().try_add_rule(rule):
            return False
        changed_columns = [
            column for column, rules in self._rules_by_column.items() if rules is not snapshot[column]
        ]
        if all(map(self._can_satisfy_exclusions, changed_columns)):
            return True
        self._rules_by_column = snapshot
        return False

    def try_require_nonnegative(self, slack: Expression) -> bool:
        """Add the derived rules that keep `slack` nonnegative or null, as far as that is possible."""
        return all(rule and self.try_add_rule(rule) for rule in self._derive_required_rules(slack))

    def _move_to_last_column(self, rule: Rule) -> Rule | None:
        last_column = self._find_last_column({rule.column} | algebra.get_row_columns(rule))
        slacks = compute_slacks(rule)
        if last_column == rule.column or not slacks or not _find_key_guards(slacks[0], last_column):
            return super()._move_to_last_column(rule)
        exclusion = self._make_exclusion(slacks, last_column)
        return exclusion and replace(exclusion, text=rule.text, is_exact=rule.is_exact)

    def _derive_required_rules(self, slack: Expression) -> list[Rule | None]:
        _, guards = split_guards(slack)
        columns = algebra.get_row_columns(slack)
        if not (guards and columns):
            return super()._derive_required_rules(slack)
        if _is_always_null(slack) or algebra.is_never_negative(slack):
            return []
        last_column = self._find_last_column(columns)
        if _find_key_guards(slack, last_column):
            return [self._make_exclusion([slack], last_column)]
        return super()._derive_required_rules(slack)

    def _is_redundant(self, rule: Rule) -> bool:
        if rule.allowed_values is None and rule.required_presence is None:
            return super()._is_redundant(rule)
        return any(replace(other, text="") == rule for other in self._get_exact_rules(rule.column))

    def _make_exclusion(self, slacks: Sequence[Expression], column: int) -> Rule | None:
        """Return the rule on `column` that keeps `slacks` nonnegative or null. They share their guards."""
        key_guards = _find_key_guards(slacks[0], column)
        _, guards = split_guards(slacks[0])
        trigger_guards = [guard for guard in guards if guard not in key_guards]
        remainders = [split_guards(slack)[0] for slack in slacks]
        if not any(isinstance(remainder, Constant) for remainder in remainders):
            negative_guards: list[Expression] = list(map(make_negative_guard, remainders))
            violation = reduce(Coalesce, negative_guards)
            trigger_guards.append(violation if isinstance(violation, Lookup) else make_guard(violation, [0]))
        # It is 0 in the rows where the exclusion applies, and null in the others.
        trigger = algebra.add_terms(*((1, guard) for guard in dict.fromkeys(trigger_guards)))
        if column in algebra.get_row_columns(trigger):
            return None

        def meets_guards(cells: np.ndarray) -> np.ndarray:
            return np.all([is_finite(guard.map_keys(cells)) for guard in key_guards], axis=0)

        domain = self._list_cells(column)
        is_excluded = meets_guards(domain)
        can_be_missing = bool((self.table.context.row[:, column] == MISSING).any())
        is_missing_allowed = can_be_missing and not meets_guards(np.array([MISSING]))[0]
        if is_excluded.all():
            return Rule("", column, required_presence=trigger) if is_missing_allowed else None
        presence = algebra.add_constant(trigger, 1) if can_be_missing and not is_missing_allowed else None
        rule = Rule("", column, required_presence=presence)
        if not is_excluded.any():
            return rule
        allowed_cells = domain[~is_excluded].tolist()
        if self.table.column_metadata[column].kind == "category":
            return replace(rule, allowed_values=ValuesByKey(trigger, (0,), (tuple(allowed_cells),)))
        # These bounds disclose only the values that the condition's text names.
        if not is_excluded[: len(allowed_cells)].any():
            return replace(rule, high=algebra.add_constant(trigger, int(domain[is_excluded][0]) - 1))
        if not is_excluded[-len(allowed_cells) :].any():
            return replace(rule, low=algebra.add_constant(trigger, int(domain[is_excluded][-1]) + 1))
        return None

    def _list_cells(self, column: int) -> np.ndarray:
        """Return the ascending finite cells that `column` has in the table."""
        cells = np.unique(self.table.context.row[:, column])
        return cells[is_finite(cells)]

    def _can_satisfy_exclusions(self, column: int) -> bool:
        """Return whether each rule on a categorical column allows a value that no exclusion forbids."""
        rules = self._get_exact_rules(column)
        value_sets = [rule.allowed_values for rule in rules if isinstance(rule.allowed_values, ValuesByKey)]
        exclusions = list(filter(_is_exclusion, value_sets))
        if not exclusions:
            return True
        if any(rule.low or rule.high for rule in rules):
            return False
        never_excluded = set.intersection(*(set(exclusion.values[0]) for exclusion in exclusions))
        return all(never_excluded.intersection(cells) for other in value_sets for cells in other.values)


def _is_exclusion(value_set: ValuesByKey) -> bool:
    return value_set.keys == (0,) and split_guards(value_set.key)[0] == Constant(0)


def _find_key_guards(slack: Expression, column: int) -> list[Lookup]:
    return [guard for guard in split_guards(slack)[1] if guard.key == Cell(column)]


def _is_always_null(slack: Expression) -> bool:
    """Return whether the lookups among the terms of `slack` are never all finite, as for disjoint guards."""
    remainder, guards = split_guards(slack)
    terms = [term for _, term in algebra.flatten_sum((1, remainder)).terms]
    lookups = guards + [term for term in terms if isinstance(term, Lookup)]
    return algebra.is_never_negative(Sum(tuple((0, lookup) for lookup in lookups), constant=-1))
