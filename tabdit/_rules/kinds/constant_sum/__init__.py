"""A group of columns with a constant sum: shares of a whole, or the flags of a one-hot encoding."""

from tabdit._rules.kinds.constant_sum.parser import parse_constant_sum
from tabdit._rules.kinds.constant_sum.search import find_constant_sums
from tabdit._rules.rule_kind import RuleKind

KIND = RuleKind(
    search_candidates=find_constant_sums,
    parse_text=parse_constant_sum,
    syntax_examples=("a + c = 100",),
    note_patterns=("within",),
)
