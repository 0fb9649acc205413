"""Format and parse the values in a rule's text."""

import ast
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from tabdit._program.cells import MISSING
from tabdit._rules.terms import MICROSECONDS_PER_UNIT, Term
from tabdit._rules.units import ScaleUnit

_UNIT_SIZES: dict[ScaleUnit, dict[str, int]] = {
    "us": {**MICROSECONDS_PER_UNIT, "microsecond": 1},
    "month": {"year": 12, "month": 1},
    "business_day": {"business day": 1},
}
_UNIT_PATTERN = "|".join(name for sizes in _UNIT_SIZES.values() for name in sizes)
QUANTITY_PATTERN = rf"-?\d+(?:\.\d+)?(?: (?:{_UNIT_PATTERN})s?)?"
VALUE_PATTERN = rf"""missing|{QUANTITY_PATTERN}|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|True|False"""
VALUE_LIST_PATTERN = rf"(?:{VALUE_PATTERN})(?: or (?:{VALUE_PATTERN}))*"
_ISO_TIME_PATTERN = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
DATE_PATTERN = f"{_ISO_TIME_PATTERN}|'{_ISO_TIME_PATTERN}'|\"{_ISO_TIME_PATTERN}\""
COMPARISON_PATTERN = " *(?P<operator>[<>])(?P<equals>=?) *"
_MAX_EXAMPLE_LABELS = 8
_BOOLEAN_NUMBERS = {"False": "0", "True": "1"}  # for a boolean column that is modeled as a number


def format_comparison(*, is_greater: bool, is_strict: bool) -> str:
    operator = ">" if is_greater else "<"
    return operator if is_strict else f"{operator}="


def format_quantity(value: Fraction, unit: ScaleUnit) -> str:
    """Format a duration in the largest unit that divides it, and a number without a unit."""
    if unit == "number" or value == 0:
        return format(Decimal(value.numerator) / value.denominator, "f")
    sizes = _UNIT_SIZES[unit]
    name = next((name for name, size in sizes.items() if value % size == 0), list(sizes)[-1])
    count = value / sizes[name]
    return f"{format_quantity(count, 'number')} {name}{'' if count == 1 else 's'}"


def parse_quantity(text: str, unit: ScaleUnit) -> Fraction:
    """Return the value of `text` in `unit`. Only zero may omit the name of a unit of time."""
    number_text, _, unit_text = text.partition(" ")
    number = Fraction(number_text)
    unit_name = unit_text.removesuffix("s")
    sizes = _UNIT_SIZES.get(unit, {"": 1})
    if number and unit_name not in sizes:
        unit_names = " or ".join(f"{name}s" for name in sizes)
        expected_form = "as a plain number" if unit == "number" else f"in {unit_names}"
        raise ValueError(f"{text!r} has the wrong unit. Write it {expected_form}.")
    return number * sizes.get(unit_name, 1)


def parse_term_quantity(term: Term, text: str) -> Fraction:
    """Return the value of `text` in the unit of `term`."""
    return parse_quantity(text, term.scale.unit if term.scale else "number")


def format_value_list(term: Term, cells: Sequence[int]) -> str:
    def format_cell(cell: int) -> str:
        if cell == MISSING:
            return "missing"
        if term.scale:
            return format_quantity(term.scale.to_value(cell), term.scale.unit)
        label = term.metadata.labels[cell]
        return label if label in ("True", "False") else repr(label)

    return " or ".join(map(format_cell, cells))


def parse_value_list(term: Term, text: str) -> tuple[int, ...]:
    return tuple(sorted({_parse_value(term, value) for value in re.findall(VALUE_PATTERN, text)}))


def _parse_value(term: Term, text: str) -> int:
    if text == "missing":
        return MISSING
    is_quoted = text[0] in "'\""
    label = ast.literal_eval(text) if is_quoted else text
    labels = term.metadata.labels
    if label in labels:
        return labels.index(label)
    quantity_text = _BOOLEAN_NUMBERS.get(text, text)
    if term.scale and term.is_quantity and re.fullmatch(QUANTITY_PATTERN, quantity_text):
        cell = term.scale.to_cell(parse_quantity(quantity_text, term.scale.unit))
        if cell is not None:
            return cell
    examples = ", ".join(map(repr, labels[:_MAX_EXAMPLE_LABELS]))
    hint = f" Its values include {examples}." if labels else ""
    raise ValueError(f"{term.name} has no value {text}.{hint} Name one that `min_entities` entities have.")
