"""A column that keeps the value of its series' first row."""

from collections.abc import Iterator
from dataclasses import dataclass

from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.expressions import Cell, Lookup
from tabdit._program.rule import Rule
from tabdit._rules.candidates import MAX_VIOLATION_RATE, FittedRule, Precedence, RuleCandidate
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term


@dataclass(frozen=True)
class ConstantWithinSeries(RuleCandidate):
    target: Term
    previous: Term

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.target, self.previous

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        column = self.target.cell.column
        is_missing = table.get_cells(self.target) == MISSING
        value = Cell(column, "previous")
        presence = None
        if is_missing.any():
            previous_cells = table.get_cells(self.previous)
            has_same_presence = is_missing == (previous_cells == MISSING)
            if has_same_presence[previous_cells != UNKNOWN].all():
                presence = Lookup(self.previous.cell, (MISSING, UNKNOWN), (0, UNKNOWN), 1)
            else:
                value = Cell(column, "latest")
        text = f"{self.target.name} is constant within a series"
        rule = Rule(text, column, low=value, high=value, required_presence=presence)
        return FittedRule(rule, Precedence.CONSTANT_WITHIN_SERIES)


def search_series_constants(table: DiscoveryTable) -> Iterator[ConstantWithinSeries]:
    for term in table.list_varying_terms():
        if not (term.is_column and table.is_series):
            continue
        cells = table.get_cells(term)
        latest_cells = table.context.latest[:, term.cell.column]
        is_comparable = is_finite(cells) & is_finite(latest_cells)
        # Count series, not rows: a column that changes rarely, but in most series, is not constant.
        changing_count = table.count_privacy_units(is_comparable & (cells != latest_cells))
        if changing_count <= MAX_VIOLATION_RATE * table.count_privacy_units(is_comparable):
            yield ConstantWithinSeries(term, table.previous_terms[term.cell])


def parse_series_constant(parser: RuleParser, text: str) -> ConstantWithinSeries | None:
    match = parser.match_text(" is constant within a series", text)
    if not match:
        return None
    target = parser.terms_by_name[match["subject"]]
    previous = parser.table.previous_terms.get(target.cell)
    return ConstantWithinSeries(target, previous) if previous else None


KIND = RuleKind(
    search_candidates=search_series_constants,
    parse_text=parse_series_constant,
    syntax_examples=("a is constant within a series",),
)
