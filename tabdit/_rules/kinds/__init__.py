"""The registry of the kinds of rule on single rows. `tabdit._rules.series` has those on whole series.

To add a kind, write one module in this package and list its `KIND` below. The module defines:

1. A frozen dataclass that subclasses `RuleCandidate`. Its `terms` are what the rule's text names, and its
   `fit_rule` returns a `FittedRule`: the `Rule` that sampling enforces, with its text, and a `Precedence`.
2. A search, `(DiscoveryTable) -> candidates`, which screens `table.subsample` and yields the best candidates
   first. It may be lenient, because each candidate is then tested for significance on all rows.
3. A parser, `(RuleParser, text) -> candidate or None`, which reads the text that `fit_rule` writes.
4. `KIND = RuleKind(...)`, with these two functions and examples of the text for error messages.

`discover_rules` then runs these steps, and none of them names a kind:

1. Run each kind's `search_candidates`, and keep the significant candidates.
2. Accept them in order of precedence, except those that are redundant (`RuleCandidate.is_redundant`) or that
   would make the accepted rules cyclic or unsatisfiable.
3. Run each kind's `select_dependent_rules`, for rules that can only be chosen once the others are known.

Significance tests, satisfiability, model files and sampling work on the `Rule` and need no change. A rule
that stores values of a column must check their support with `table.policy`. tests/_rules/test_registry.py has
a complete example.
"""

from tabdit._rules.kinds import (
    allowed_values,
    calendar_difference,
    conditional_rule,
    conditional_value,
    constant_bound,
    constant_sum,
    constant_within_series,
    duplicate_column,
    formula,
    functional_dependency,
    inequality,
    monotonicity,
    transition,
)
from tabdit._rules.rule_kind import RuleKind

# The order breaks ties between rules of equal precedence, and the first parser that matches a text wins.
RULE_KINDS: tuple[RuleKind, ...] = (
    duplicate_column.KIND,
    transition.KIND,
    allowed_values.KIND,
    calendar_difference.KIND,
    constant_sum.KIND,
    formula.KIND,
    functional_dependency.KIND,
    constant_within_series.KIND,
    conditional_value.KIND,
    monotonicity.KIND,
    inequality.KIND,
    constant_bound.KIND,
    conditional_rule.KIND,
)
