"""Rewrite the common alternative spellings of a listed rule in the syntax of `rules_`."""

import re

from tabdit._rules.parser import RuleParser
from tabdit._rules.value_text import DATE_PATTERN, QUANTITY_PATTERN, VALUE_PATTERN

_MIRRORED_OPERATORS = str.maketrans("<>", "><")


def normalize_rule_text(text: str, parser: RuleParser) -> list[str]:
    """Return the texts that together state `text`: two for a range, and otherwise one."""
    name = parser.name_pattern
    threshold = rf"(?:{name}) *[<>]=? *(?:{DATE_PATTERN}|{QUANTITY_PATTERN})"
    if match := re.fullmatch(rf"(.+) (?:where|when|if) ({threshold})", text.strip(), re.DOTALL):
        return [f"{comparison} where {match[2]}" for comparison in _normalize_comparison(match[1], name)]
    condition_match = re.fullmatch(
        rf"(?P<rule>.+) (?:where|when|if) (?P<key>{name})"
        rf"(?: *(?P<operator>==?|!=|is not |is |not in|in) *"
        rf"[(\[]?(?P<values>(?:{VALUE_PATTERN})(?:(?: or |, *)(?:{VALUE_PATTERN}))*),?[)\]]?)?",
        text.strip(),
        re.DOTALL,
    )
    if condition_match is None:
        return _normalize_comparison(text.strip(), name)
    operator = condition_match["operator"] or "is"
    verb = "is not" if "not" in operator or "!" in operator else "is"
    # A key without a value is a boolean.
    values = re.findall(VALUE_PATTERN, condition_match["values"] or "True")
    clause = f" where {condition_match['key']} {verb} {' or '.join(values)}"
    return [comparison + clause for comparison in _normalize_comparison(condition_match["rule"], name)]


def _normalize_comparison(text: str, name_pattern: str) -> list[str]:
    constant = f"{DATE_PATTERN}|{QUANTITY_PATTERN}"
    operand = f"{name_pattern}|{constant}"
    if match := re.fullmatch(f"({name_pattern}) (?:is )?between ({operand}) and ({operand})", text):
        return [f"{match[1]} >= {match[2]}", f"{match[1]} <= {match[3]}"]
    if match := re.fullmatch(f"({operand}) *([<>]=?) *({name_pattern})(?: *([<>]=?) *({operand}))?", text):
        mirrored_text = f"{match[3]} {match[2].translate(_MIRRORED_OPERATORS)} {match[1]}"
        return [mirrored_text, f"{match[3]} {match[4]} {match[5]}"] if match[4] else [mirrored_text]
    if match := re.fullmatch(f"({name_pattern}) *== *(.+)", text, re.DOTALL):
        return [f"{match[1]} = {match[2]}"]
    return [text]
