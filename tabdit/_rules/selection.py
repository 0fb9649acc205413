"""Accumulate rules that can be enforced together, and the column order that they require."""

from tabdit._program.expressions import Constant, Expression
from tabdit._program.rule import Rule
from tabdit._rules.candidates import RuleCandidate, RuleEvaluation
from tabdit._rules.guarded_rule_set import GuardedRuleSet
from tabdit._rules.rule_set import find_sampling_order
from tabdit._rules.search_table import DiscoveryTable


class RuleSelector:
    """The rules accepted so far. Add them in the order of `get_precedence_key`."""

    def __init__(self, table: DiscoveryTable) -> None:
        self.table = table
        self.accepted_candidates: list[RuleCandidate] = []
        self.determined_columns: dict[int, RuleEvaluation] = {}
        self._accepted_rules: list[Rule] = []
        self._accepted_texts: set[str] = set()
        self._directed_rules: list[Rule] = []
        self._optional_slacks: list[Expression] = []
        self._validity_cache: dict[Rule, bool] = {}
        self.rule_set = GuardedRuleSet(table, table.default_order, self._validity_cache)

    def try_accept_rule(self, evaluation: RuleEvaluation) -> bool:
        """Accept the rule, or change nothing and return False if it conflicts with the accepted rules."""
        rule = evaluation.rule
        if rule.text in self._accepted_texts:  # a listed rule that discovery finds too
            return True
        precedence = evaluation.fitted_rule.precedence
        if precedence.is_deterministic and rule.column in self.determined_columns:
            return False

        rule_set = self.rule_set
        pending_rules = [rule]
        if precedence.is_directed:
            column_order = find_sampling_order([*self._directed_rules, rule], self.table)
            if column_order is None:
                return False
            if column_order != rule_set.column_order:
                rule_set = GuardedRuleSet(self.table, column_order, self._validity_cache)
                pending_rules = [*self._accepted_rules, rule]
        if not all(map(rule_set.try_add_rule, pending_rules)):
            return False

        self.rule_set = rule_set
        self.accepted_candidates.append(evaluation.candidate)
        self._accepted_rules.append(rule)
        self._optional_slacks += evaluation.fitted_rule.optional_slacks
        if rule.text:
            self._accepted_texts.add(rule.text)
        if precedence.is_directed:
            self._directed_rules.append(rule)
        if precedence.is_deterministic:
            self.determined_columns[rule.column] = evaluation
        return True

    def finalize_rules(self) -> tuple[tuple[Rule, ...], tuple[int, ...]]:
        """Return the rules and the column order, with bounds that keep computed columns in their dtypes."""
        for slack in self._optional_slacks:
            self.rule_set.try_require_nonnegative(slack)
        for column, evaluation in self.determined_columns.items():
            dtype_range = self.table.column_metadata[column].representable_range
            if dtype_range and evaluation.rule.base and evaluation.rule.is_exact:
                low, high = dtype_range
                self.rule_set.try_add_rule(Rule("", column, low=Constant(low)))
                self.rule_set.try_add_rule(Rule("", column, high=Constant(high)))
        return self.rule_set.rules, tuple(self.rule_set.column_order)


def get_precedence_key(evaluation: RuleEvaluation) -> tuple[bool, bool, int]:
    """Return a sort key: bounds last, because the other rules decide the column order; then exact first."""
    precedence = evaluation.fitted_rule.precedence
    return precedence.is_bound, not evaluation.is_exact, precedence
