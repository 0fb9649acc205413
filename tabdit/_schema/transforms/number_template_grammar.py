"""Distinguish quantities with separators and units from codes, versions, phone numbers and dates.

`literals` are the texts before, between and after the numbers of a template.
"""

import calendar
import re
from collections.abc import Sequence

import numpy as np

_CURRENCY_REGEX = (
    r"[A-Z]{0,3}[$€£¥₹₩₽₺₪₫฿¢]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
    r"|kr\.?|zł|Kč|Rs\.?"
)
_QUALIFIER_REGEX = r"[<>]=?|[≤≥=~≈±]|(?i:about|approx\.?|ca\.?|over|under|up to|from|(?:less|more) than)"
_UNIT_WORD_REGEX = (
    r"[a-zµμ]{1,12}[²³]?\.?|[KMGT]i?B|[KMG]bps|[kMG]?(?:Wh?|Hz)|[mdµμ]?L|[KMB]|mmHg|[hk]Pa|IU|U"
    r"|(?i:kgs?|lbs?|oz|km|cm|mm|ml|ft|(?:year|month|week|day|hour|hr|minute|min|second|sec)s?)"
)
_UNIT_REGEX = (
    rf"(?:{_UNIT_WORD_REGEX})(?:/(?:{_UNIT_WORD_REGEX}))?|[%‰]|° ?[CF]|{_CURRENCY_REGEX}|[NSEW]\b"
    r"""|(?:''|[°'"\u2019\u201d\u2032\u2033])(?: ?[NSEW])?"""
)
_SEPARATOR_REGEX = r"[-\u2013/x\u00d7X*,;±~]|\+/?-|to|of|and"
_PREFIX_PATTERN = re.compile(
    rf"\s*(?:POINT ?)?[(\[]?(?:{_QUALIFIER_REGEX})?\s*[-+\u2212]?(?:{_CURRENCY_REGEX})?\s*"
)
_INFIX_PATTERN = re.compile(
    rf"\s*(?P<unit>{_UNIT_REGEX})??\s*(?P<separator>{_SEPARATOR_REGEX}|\()?\s*(?:{_CURRENCY_REGEX})?\s*"
)
_SUFFIX_PATTERN = re.compile(rf"\+?\s*(?P<unit>{_UNIT_REGEX})?[)\]]?\s*")
# After these units, the unit of the next number is often omitted, as in 5'11 and 4h21.
_LEADING_UNITS = ("'", "\u2019", "\u2032", "ft", "h")
_NON_UNITS = {
    *("am", "pm", "nd", "rd", "th", "rc", "alpha", "beta", "dev"),
    *(name.lower() for name in (*calendar.month_name[1:], *calendar.month_abbr[1:])),
}
_RANGE_SEPARATORS = ("-", "\u2013")
_MAX_NUMBER_COUNT = 4
_MAX_INTEGER_DIGITS = 9
_MIN_ORDERED_FRACTION = 0.95
_MAX_RANGE_RATIO = 20
_MAX_PADDED_FRACTION = 0.02


def get_units(literals: Sequence[str]) -> list[str | None] | None:
    """Return the unit after each number, or None if `literals` are not those of quantities."""
    infixes = [_INFIX_PATTERN.fullmatch(literal) for literal in literals[1:-1]]
    matches = [match for match in (*infixes, _SUFFIX_PATTERN.fullmatch(literals[-1])) if match]
    number_count = len(literals) - 1
    if len(matches) != number_count or number_count > _MAX_NUMBER_COUNT:
        return None
    units = [match["unit"] for match in matches]
    if not _PREFIX_PATTERN.fullmatch(literals[0]) or _NON_UNITS.intersection(units):
        return None
    # Letters between numbers, as in 1b3, are a unit only if the last number has one too.
    has_bare_unit = any(
        match["unit"] not in (None, *_LEADING_UNITS) and not match["separator"] for match in matches[:-1]
    )
    return None if has_bare_unit and not units[-1] else units


def is_quantity_template(literals: Sequence[str], numbers: np.ndarray) -> bool:
    """Return whether the (values, numbers per value) texts in `numbers` are quantities in this template."""
    units = get_units(literals)
    if units is None:
        return False
    numbers = np.strings.lstrip(numbers.astype(str), "+-\u2212")
    is_integer = np.strings.isdigit(numbers)
    digit_counts = np.where(is_integer, np.strings.str_len(numbers), 0)
    if np.median(digit_counts, axis=0).max() > _MAX_INTEGER_DIGITS:
        return False
    if any(units) or len(units) == 1 or re.search(_CURRENCY_REGEX, literals[0]):
        return True
    if not is_integer.all(axis=0).any():
        return True
    is_padded = (digit_counts > 1) & np.strings.startswith(numbers, "0")
    if is_padded.any(axis=1).mean() > _MAX_PADDED_FRACTION:
        return False
    separators = {literal.strip() for literal in literals[1:-1]}
    if not separators & {*_RANGE_SEPARATORS, "/", ""}:
        return True
    # Three such groups of digits are a date, a phone number or a version.
    if len(units) > 2 or "" in separators:
        return False
    first, second = np.strings.replace(np.strings.replace(numbers, ",", ""), ".", "").astype(float).T
    if "/" in separators:
        is_month_and_day = any(
            months.min() >= 1 and months.max() == 12 and 20 <= days.max() <= 99
            for months, days in ((first, second), (second, first))
        )
        return not is_month_and_day and np.median(digit_counts, axis=0).max() < 4
    is_ordered = (first <= second).mean() >= _MIN_ORDERED_FRACTION
    # The groups of a code have fixed but different lengths, as in 555-1234.
    has_fixed_lengths = not np.ptp(digit_counts, axis=0).any() and np.ptp(digit_counts[0]) > 0
    is_narrow = np.median(second) <= _MAX_RANGE_RATIO * max(np.median(first), 1)
    return bool(is_ordered and is_narrow and not has_fixed_lengths and is_integer.all())
