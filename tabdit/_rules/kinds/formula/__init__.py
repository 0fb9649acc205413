"""A column that is an arithmetic function of others, including running totals and counters."""

from tabdit._rules.kinds.formula.parser import parse_formula
from tabdit._rules.kinds.formula.search import search_formulas
from tabdit._rules.rule_kind import RuleKind

KIND = RuleKind(
    search_candidates=search_formulas,
    parse_text=parse_formula,
    syntax_examples=("a = b + c", "a = b * c", "a = 0.2 * c + 1", "a = previous a + b"),
    note_patterns=("within", "opens at", "starts at", "rounded"),
)
