"""A rule of another kind that holds where a column of the row or of its parent has certain values."""

from tabdit._rules.kinds.conditional_rule.candidate import parse_conditional_rule
from tabdit._rules.kinds.conditional_rule.search import select_conditional_rules
from tabdit._rules.rule_kind import RuleKind

KIND = RuleKind(
    select_dependent_rules=select_conditional_rules,
    parse_text=parse_conditional_rule,
    syntax_examples=("a <= c where b is 'x'",),
)
