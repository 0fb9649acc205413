"""A column that never falls or never rises within a series, or a time that never repeats."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from tabdit._program.cells import RowContext, is_finite
from tabdit._program.expressions import Cell
from tabdit._program.rule import Rule
from tabdit._rules.algebra import add_constant
from tabdit._rules.candidates import MAX_VIOLATION_RATE, FittedRule, NullModel, Precedence, RuleCandidate
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

ForbiddenChange = Literal["falls", "rises", "repeats"]


@dataclass(frozen=True)
class Monotonicity(RuleCandidate):
    target: Term
    forbidden_change: ForbiddenChange

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.target,)

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        target = self.target
        if target.metadata.placeholder_code is not None:
            return None
        if self.forbidden_change == "repeats" and not table.is_time(target):
            return None
        rows, deltas = _compute_row_deltas(target, table.context)
        if not len(rows):
            return None
        column = target.cell.column
        latest = Cell(column, "latest")
        text = f"{target.name} never {self.forbidden_change}"
        if self.forbidden_change == "repeats":
            rule = Rule(text, column, low=add_constant(latest, 1))
            # Random times tie with a probability of about one over the typical delta, in grid steps.
            null_model = NullModel(len(deltas), 1 / (1 + float(np.median(deltas))))
            return FittedRule(rule, Precedence.MONOTONICITY, null_model=null_model)
        if self.forbidden_change == "rises":
            rule = Rule(text, column, high=latest)
        else:
            rule = Rule(text, column, low=latest)
        # Under the null hypothesis, half of the changes have the forbidden direction.
        change_rate = np.count_nonzero(deltas) / len(deltas)
        trial_count = len(deltas) / table.estimate_design_effect(deltas, rows)
        return FittedRule(rule, Precedence.MONOTONICITY, null_model=NullModel(trial_count, change_rate / 2))


def _compute_row_deltas(term: Term, context: RowContext) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) rows that have a value and an earlier value, and the (n,) differences in cells."""
    cells = term.expression.evaluate(context)
    latest_cells = context.latest[:, term.cell.column]
    rows = np.flatnonzero(is_finite(cells) & is_finite(latest_cells))
    return rows, cells[rows] - latest_cells[rows]


def search_monotonic_columns(table: DiscoveryTable) -> Iterator[Monotonicity]:
    for term in table.list_varying_terms():
        if not (term.is_column and table.is_series):
            continue
        if table.is_time(term):
            _, deltas = _compute_row_deltas(term, table.context)
            if deltas.all():
                yield Monotonicity(term, "repeats")
            continue
        _, deltas = _compute_row_deltas(term, table.subsample)
        decrease_count = (deltas < 0).sum()
        increase_count = (deltas > 0).sum()
        if min(decrease_count, increase_count) < MAX_VIOLATION_RATE * (decrease_count + increase_count):
            yield Monotonicity(term, "falls" if decrease_count < increase_count else "rises")


def parse_monotonicity(parser: RuleParser, text: str) -> Monotonicity | None:
    match = parser.match_text(" never (?P<change>falls|rises|repeats)", text)
    if not match:
        return None
    target = parser.terms_by_name[match["subject"]]
    return Monotonicity(target, cast(ForbiddenChange, match["change"])) if target.is_column else None


KIND = RuleKind(
    search_candidates=search_monotonic_columns,
    parse_text=parse_monotonicity,
    syntax_examples=("a never falls",),
)
