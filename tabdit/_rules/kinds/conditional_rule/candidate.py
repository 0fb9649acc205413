"""Fit a rule on the rows that meet a condition, and restrict it to them."""

import re
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tabdit._program.cells import MISSING, is_finite
from tabdit._program.expressions import Expression
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._rules.algebra import add_terms
from tabdit._rules.candidates import FittedRule, NullModel, Precedence, RuleCandidate
from tabdit._rules.guards import add_guard, compute_slacks, make_missing_guard
from tabdit._rules.kinds.conditional_rule.conditions import Condition, ThresholdCondition, parse_condition
from tabdit._rules.kinds.constant_within_series import ConstantWithinSeries
from tabdit._rules.parser import RuleParser
from tabdit._rules.row_subset import RowSubsetTable
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.sum_rule import SumRule
from tabdit._rules.terms import Term

# A parenthesis that ends a text and is not an operand, or else the empty string at the end.
_NOTES_PATTERN = re.compile(r"(?:(?<![-+*/=]) \((?:[^()`]|`[^`]*`)*\))?$")


@dataclass(frozen=True)
class ConditionalRule(RuleCandidate):
    inner: RuleCandidate
    condition: Condition | ThresholdCondition
    null_model: NullModel | None = None

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.inner.terms, self.condition.key

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        guard = self.condition.guard
        rows = np.flatnonzero(is_finite(guard.evaluate(table.context)))
        if not len(rows):
            return None
        subset = RowSubsetTable(table, rows)
        inner_fit = self.inner.fit_rule(subset)
        if inner_fit is None:
            return None
        inner_rule, *supporting_rules = _expand_rule(inner_fit.rule)
        if not self._can_guard(inner_rule):
            return None
        rule = replace(add_guard(inner_rule, guard), text=self._format_text(inner_rule.text))
        slacks = [slack for other in supporting_rules for slack in compute_slacks(add_guard(other, guard))]
        # The time is sampled first, so a condition on a later column cannot direct the column order.
        is_undirected = rule.column == table.time or not inner_fit.precedence.is_directed
        return FittedRule(
            rule,
            Precedence.INEQUALITY if is_undirected else Precedence.CONDITION,
            parameter_count=inner_fit.parameter_count + self.condition.parameter_count,
            null_model=self.null_model,
            optional_slacks=(*slacks, *self._make_presence_slacks(table, subset)),
        )

    def _can_guard(self, rule: Rule) -> bool:
        """Return whether guarding the rule's bounds and presence gives it the meaning of its text."""
        key = self.condition.key
        bounds_rule = Rule(rule.text, rule.column, rule.low, rule.high, rule.required_presence, rule.base)
        if rule != bounds_rule or key.cell in {term.cell for term in self.inner.terms}:
            return False
        if key.cell.source == "parent":
            return True
        # "Within a series" refers to the earlier rows that meet the condition, which takes a series rule.
        named_cells = {term.cell for term in self.inner.terms}
        lagged_cells = {cell for cell in find_referenced_cells(rule) if cell.source not in ("row", "parent")}
        return lagged_cells <= named_cells and not isinstance(self.inner, ConstantWithinSeries)

    def _format_text(self, inner_text: str) -> str:
        clause = f" where {self.condition.format_text()}"
        return _NOTES_PATTERN.sub(lambda notes: clause + notes[0], inner_text, count=1)

    def _make_presence_slacks(self, table: DiscoveryTable, subset: DiscoveryTable) -> tuple[Expression, ...]:
        """Return one slack per column that is missing only outside the condition. It is -1 if both occur."""
        terms_by_cell = {term.cell: term for term in self.inner.terms if term.cell.source != "previous"}
        return tuple(
            add_terms((1, self.condition.guard), (1, make_missing_guard(cell)), constant=-1)
            for cell, term in terms_by_cell.items()
            if table.has_missing(term) and (cell.evaluate(subset.context) != MISSING).all()
        )


def _expand_rule(rule: Rule) -> list[Rule]:
    """Return `rule` as a plain `Rule`, and the exact bounds within a row that keep it satisfiable."""
    if not isinstance(rule, SumRule):
        return [rule]
    row_rule = replace(rule, is_constant_within_series=False)
    return [other for other in row_rule.expand_rules([part.column for part in rule.parts]) if other.is_exact]


def parse_conditional_rule(parser: RuleParser, text: str) -> ConditionalRule | None:
    # A name or a value can contain the separator too.
    for separator in reversed(list(re.finditer(" where ", text))):
        condition = parse_condition(parser, text[separator.end() :])
        if condition and (inner := parser.parse_rule(text[: separator.start()].strip())):
            return ConditionalRule(inner, condition)
    return None
