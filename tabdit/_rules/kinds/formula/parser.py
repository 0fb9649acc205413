"""Parse the text of a formula."""

import re
from fractions import Fraction

from tabdit._rules.candidates import RuleCandidate
from tabdit._rules.kinds.formula.candidate import Formula, Negation
from tabdit._rules.kinds.formula.polynomial_parser import parse_polynomial_formula
from tabdit._rules.parser import RuleParser
from tabdit._rules.value_text import (
    QUANTITY_PATTERN,
    VALUE_LIST_PATTERN,
    parse_term_quantity,
    parse_value_list,
)


def parse_formula(parser: RuleParser, text: str) -> RuleCandidate | None:
    return _parse_product(parser, text) or _parse_sum(parser, text) or parse_polynomial_formula(parser, text)


def _parse_product(parser: RuleParser, text: str) -> Formula | None:
    name = parser.name_pattern
    match = parser.match_text(rf" *= *(?P<left>{name}) *\* *(?P<right>{name})", text)
    if not match:
        return None
    terms = parser.terms_by_name
    factors = ((1, terms[match["left"]]), (1, terms[match["right"]]))
    return Formula(terms[match["subject"]], factors, is_product=True)


def _parse_sum(parser: RuleParser, text: str) -> Formula | None:
    operand_pattern = f"{parser.name_pattern}|{QUANTITY_PATTERN}"
    sum_pattern = f"-?(?:{operand_pattern})(?: *[-+] *(?:{operand_pattern}))*"
    negation_pattern = f", negated where (?P<key>{parser.name_pattern}) is (?P<values>{VALUE_LIST_PATTERN})"
    match = parser.match_text(f" *= *(?P<sum>{sum_pattern})(?:{negation_pattern})?", text)
    if not match:
        return None
    terms = parser.terms_by_name
    target = terms[match["subject"]]
    addends = []
    constant = Fraction(0)
    for operator, operand in re.findall(f" *([-+]?) *({operand_pattern})(?= *[-+]|$)", match["sum"]):
        sign = -1 if operator == "-" else 1
        if operand in terms:
            addends.append((sign, terms[operand]))
        else:
            constant += sign * parse_term_quantity(target, operand)
    key = terms.get(match["key"])
    negation = Negation(key, parse_value_list(key, match["values"])) if key else None
    return Formula(target, tuple(addends), constant, negation=negation) if addends else None
