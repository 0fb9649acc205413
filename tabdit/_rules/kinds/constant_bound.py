"""A column that is compared with a constant: a number, a duration or a time.

Without a condition, discovery proposes one such rule: a running total is nonnegative.
"""

import math
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL, is_finite
from tabdit._program.expressions import Constant
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._rules.candidates import FittedRule, NullModel, Precedence, RuleCandidate
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector
from tabdit._rules.significance import verify_candidate
from tabdit._rules.terms import Term
from tabdit._rules.value_text import (
    COMPARISON_PATTERN,
    DATE_PATTERN,
    QUANTITY_PATTERN,
    format_comparison,
    format_quantity,
    parse_term_quantity,
)

# In microseconds. The cells of a nanosecond grid do not overflow up to this magnitude, about 290 years.
_MAX_NANOSECOND_GRID_INSTANT = 9 * 10**15


@dataclass(frozen=True)
class ConstantBound(RuleCandidate):
    target: Term
    value: Fraction
    is_lower_bound: bool = True
    is_strict: bool = False
    null_model: NullModel | None = None

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.target,)

    def compute_bound(self) -> int | None:
        """Return the inclusive bound as a cell, or None if the target is not a quantity."""
        scale = self.target.scale
        if scale is None or not self.target.is_quantity:
            return None
        # An upper bound is negated, rounded up like a lower bound, and negated again.
        sign = 1 if self.is_lower_bound else -1
        grid_position = sign * (self.value - scale.origin) / scale.step
        rounded_position = math.floor(grid_position) + 1 if self.is_strict else math.ceil(grid_position)
        return max(-MAX_ABS_CELL, min(sign * rounded_position, MAX_ABS_CELL))

    def format_text(self) -> str:
        assert self.target.scale is not None
        operator = format_comparison(is_greater=self.is_lower_bound, is_strict=self.is_strict)
        return f"{self.target.name} {operator} {format_quantity(self.value, self.target.scale.unit)}"

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        return _fit_threshold(self, self.null_model)


@dataclass(frozen=True)
class ConstantValue(RuleCandidate):
    target: Term
    value: Fraction

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.target,)

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        scale = self.target.scale
        if scale is None or not (self.target.is_column and self.target.is_quantity):
            return None
        cell = scale.to_cell(self.value)
        if cell is None:
            return None
        text = f"{self.target.name} = {format_quantity(self.value, scale.unit)}"
        rule = Rule(text, self.target.cell.column, low=Constant(cell), high=Constant(cell))
        return FittedRule(rule, Precedence.FORMULA, parameter_count=1)


@dataclass(frozen=True)
class TimeBound(RuleCandidate):
    """`time` is in the local time of the column. Without a time of day, it is midnight."""

    target: Term
    time: datetime
    is_lower_bound: bool
    is_strict: bool

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.target,)

    def compute_bound(self) -> int | None:
        """Return the inclusive bound as a cell, or None if the target is not a time."""
        grid = self.target.metadata.time_grid
        if grid is None or self.target.expression != self.target.cell:
            return None
        instant = np.array([self.time], "datetime64[us]").astype(np.int64)
        if grid.unit == "ns":
            instant = instant.clip(-_MAX_NANOSECOND_GRID_INSTANT, _MAX_NANOSECOND_GRID_INSTANT)
        if self.is_lower_bound:
            return grid.round_up_to_index(instant + self.is_strict).item()
        return grid.round_down_to_index(instant - self.is_strict).item()

    def format_text(self) -> str:
        operator = format_comparison(is_greater=self.is_lower_bound, is_strict=self.is_strict)
        return f"{self.target.name} {operator} '{self.time.isoformat(' ').removesuffix(' 00:00:00')}'"

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        return _fit_threshold(self, None)


def _fit_threshold(threshold: ConstantBound | TimeBound, null_model: NullModel | None) -> FittedRule | None:
    bound = threshold.compute_bound()
    if bound is None or not threshold.target.is_column:
        return None
    low, high = (Constant(bound), None) if threshold.is_lower_bound else (None, Constant(bound))
    rule = Rule(threshold.format_text(), threshold.target.cell.column, low, high)
    return FittedRule(rule, Precedence.INEQUALITY, null_model=null_model)


def select_nonnegative_totals(selector: RuleSelector) -> None:
    table = selector.table
    for determining in selector.determined_columns.values():
        candidate = _propose_nonnegative_total(determining.candidate.terms[0], determining.rule, table)
        if candidate and (evaluation := verify_candidate(candidate, table)):
            selector.try_accept_rule(evaluation)


def _propose_nonnegative_total(total: Term, rule: Rule, table: DiscoveryTable) -> ConstantBound | None:
    """Return `total >= 0` if `rule` is a running total. The null model permutes the previous totals."""
    previous = table.previous_terms.get(total.cell)
    if previous is None or total.zero_cell is None:
        return None
    if rule.base is None or previous.cell not in find_referenced_cells(rule.base):
        return None
    with table.shuffle_column(previous.cell) as context:
        cells = rule.base.evaluate(context)
        negative_rate = float((is_finite(cells) & (cells < total.zero_cell)).mean())
    trial_count = len(table.data.cells) / table.get_design_effect(total.cell)
    return ConstantBound(total, Fraction(0), null_model=NullModel(trial_count, negative_rate))


def parse_constant_comparison(parser: RuleParser, text: str) -> RuleCandidate | None:
    return parse_threshold(parser, text) or _parse_value(parser, text)


def parse_threshold(parser: RuleParser, text: str) -> ConstantBound | TimeBound | None:
    return _parse_bound(parser, text) or _parse_time_bound(parser, text)


def _parse_time_bound(parser: RuleParser, text: str) -> TimeBound | None:
    match = parser.match_text(f"{COMPARISON_PATTERN}(?P<time>{DATE_PATTERN})", text)
    if not match:
        return None
    time = datetime.fromisoformat(match["time"].strip("'\""))
    target = parser.terms_by_name[match["subject"]]
    return TimeBound(target, time, is_lower_bound=match["operator"] == ">", is_strict=not match["equals"])


def _parse_value(parser: RuleParser, text: str) -> ConstantValue | None:
    match = parser.match_text(f" *= *(?P<value>{QUANTITY_PATTERN})", text)
    if not match:
        return None
    target = parser.terms_by_name[match["subject"]]
    return ConstantValue(target, parse_term_quantity(target, match["value"]))


def _parse_bound(parser: RuleParser, text: str) -> ConstantBound | None:
    match = parser.match_text(f"{COMPARISON_PATTERN}(?P<value>{QUANTITY_PATTERN})", text)
    if not match:
        return None
    target = parser.terms_by_name[match["subject"]]
    value = parse_term_quantity(target, match["value"])
    return ConstantBound(
        target, value, is_lower_bound=match["operator"] == ">", is_strict=not match["equals"]
    )


KIND = RuleKind(
    select_dependent_rules=select_nonnegative_totals,
    parse_text=parse_constant_comparison,
    syntax_examples=("a >= 0",),
)
