"""The conditions that restrict a rule to some rows: a list of values, or a comparison with a constant."""

from dataclasses import dataclass

from tabdit._program.expressions import Lookup
from tabdit._rules.algebra import add_terms
from tabdit._rules.guards import make_guard, make_negative_guard
from tabdit._rules.kinds.constant_bound import parse_threshold
from tabdit._rules.parser import RuleParser
from tabdit._rules.terms import Term
from tabdit._rules.value_text import VALUE_LIST_PATTERN, format_value_list, parse_value_list


@dataclass(frozen=True)
class Condition:
    """`key` has one of the cells `values` or, if `is_inverted`, none of them."""

    key: Term
    values: tuple[int, ...]
    is_inverted: bool = False

    @property
    def guard(self) -> Lookup:
        return make_guard(self.key.expression, self.values, is_inverted=self.is_inverted)

    @property
    def parameter_count(self) -> int:
        return len(self.values)

    def format_text(self) -> str:
        verb = "is not" if self.is_inverted else "is"
        return f"{self.key.name} {verb} {format_value_list(self.key, self.values)}"


@dataclass(frozen=True)
class ThresholdCondition:
    """`key` is at least the cell `bound` if `is_lower_bound`, and otherwise at most that."""

    key: Term
    bound: int
    is_lower_bound: bool
    text: str
    parameter_count: int = 1

    @property
    def guard(self) -> Lookup:
        sign = -1 if self.is_lower_bound else 1
        return make_negative_guard(add_terms((sign, self.key.expression), constant=-sign * self.bound - 1))

    def format_text(self) -> str:
        return self.text


def parse_condition(parser: RuleParser, text: str) -> Condition | ThresholdCondition | None:
    if match := parser.match_text(f" is (?P<not>not )?(?P<values>{VALUE_LIST_PATTERN})", text):
        key = parser.terms_by_name[match["subject"]]
        return Condition(key, parse_value_list(key, match["values"]), is_inverted=bool(match["not"]))
    threshold = parse_threshold(parser, text)
    bound = threshold.compute_bound() if threshold else None
    if threshold is None or bound is None:
        return None
    return ThresholdCondition(threshold.target, bound, threshold.is_lower_bound, threshold.format_text())
