"""Parse and format numbers such as $1,200.00, 1.234,50 EUR, (12.5), 7%."""

import re
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._data.dtypes import to_object_series

_SPACE_CHARACTERS = " \u00a0\u202f"
_CURRENCY_REGEX = (
    r"(?:[A-Z]{0,3}[$€£¥₹₩₽₺₪₫฿¢]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč)"
)
_UNIT_REGEX = (
    r"(?:[%‰]|°[CF]?|[mk]?[gmlW]|lbs?|oz|cm|mi|ft|m?s|min|h|kWh|km/h|mph|[kKMGT]B|(?<= )[a-z]{3,12})"
)
_MINUS_SIGNS = "-\u2212"
_NUMBER_PATTERN = re.compile(
    rf"(?P<prefix>[{_MINUS_SIGNS}+(\s]*{_CURRENCY_REGEX}?[{_MINUS_SIGNS}+(\s]*)"
    rf"(?P<body>[.,]?[0-9](?:[0-9.,'\u2019{_SPACE_CHARACTERS}]*[0-9])?)(?P<exponent>[eE][-+][0-9]{{1,3}})?"
    rf"(?P<suffix>[)\s]*(?P<unit>{_CURRENCY_REGEX}|{_UNIT_REGEX})?[{_MINUS_SIGNS})\s]*)"
)
# Decimal and thousands separators. If a text such as 1.234 matches two pairs, the earlier one applies.
_SEPARATOR_PAIRS = (
    (".", ","),
    (",", "."),
    *((decimal, thousands) for thousands in f"{_SPACE_CHARACTERS}'\u2019" for decimal in ".,"),
)
DECIMAL_SEPARATORS_BY_TYPE = {"decimal_point": ".", "decimal_comma": ","}


def _is_negative(match: re.Match[str]) -> bool:
    return any(sign in match["prefix"] or sign in match["suffix"] for sign in _MINUS_SIGNS + "(")


def _extract_symbol(match: re.Match[str]) -> str:
    return (match["prefix"] + match["suffix"]).strip(f"{_MINUS_SIGNS}+()\t{_SPACE_CHARACTERS}")


def _compile_digits_pattern(decimal_separator: str, thousands_separator: str) -> re.Pattern[str]:
    """Return a pattern whose two groups are the integer part and the decimals."""
    separator = re.escape(thousands_separator)
    western_groups = rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"
    indian_groups = rf"[1-9][0-9]?(?:{separator}[0-9]{{2}})+{separator}[0-9]{{3}}"
    return re.compile(
        rf"({western_groups}|{indian_groups}|[0-9]*)(?:{re.escape(decimal_separator)}([0-9]+))?"
    )


class NumberFormat(Struct, frozen=True, tag="number_format", forbid_unknown_fields=True):
    decimal_separator: str
    thousands_separator: str
    symbol: str  # the currency or the unit
    positive_affixes: tuple[str, str]  # the prefix and the suffix
    negative_affixes: tuple[str, str]
    group_sizes: tuple[int, ...] = ()  # the digit counts of the last group and of the other groups
    min_decimals: int = 0
    min_integer_digits: int = 1
    exponent_letter: str = ""  # the letter before the exponent, if every number has one

    @property
    def example_text(self) -> str:
        return self._format_number(Decimal("1234.5") if self.min_decimals else Decimal(1234))

    def parse_texts(self, texts: list[str]) -> tuple[np.ndarray, pd.Series]:
        """Return the (texts,) mask of the texts that have this format, and their values as Decimals."""
        digits_pattern = _compile_digits_pattern(self.decimal_separator, self.thousands_separator)
        is_parsed = np.zeros(len(texts), bool)
        numbers = []
        for index, text in enumerate(texts):
            match = _NUMBER_PATTERN.fullmatch(text)
            if not match or _extract_symbol(match) not in (self.symbol, ""):
                continue
            if digits := digits_pattern.fullmatch(match["body"]):
                sign = "-" if _is_negative(match) else ""
                integer_part = digits[1].replace(self.thousands_separator, "")
                numbers.append(Decimal(f"{sign}{integer_part}.{digits[2] or ''}{match['exponent'] or ''}"))
                is_parsed[index] = True
        return is_parsed, to_object_series(numbers)

    def _group_digits(self, digits: str) -> str:
        last_size, other_size = self.group_sizes
        group_ends = reversed(range(len(digits) - last_size, 0, -other_size))
        groups = [digits[max(end - other_size, 0) : end] for end in group_ends]
        return self.thousands_separator.join([*groups, digits[-last_size:]])

    def _format_number(self, number: Decimal) -> str:
        exponent_text = ""
        if self.exponent_letter:
            exponent = number.adjusted() if number else 0
            exponent_text = f"{self.exponent_letter}{exponent:+03}"
            number = number.scaleb(-exponent)
        integer_part, _, decimals = f"{number.copy_abs():f}".partition(".")
        decimals = decimals.rstrip("0").ljust(self.min_decimals, "0")
        min_digits = self.min_integer_digits if decimals else max(self.min_integer_digits, 1)
        digits = integer_part.lstrip("0").rjust(min_digits, "0")
        if self.group_sizes:
            digits = self._group_digits(digits)
        if decimals:
            digits += self.decimal_separator + decimals
        prefix, suffix = self.negative_affixes if number < 0 else self.positive_affixes
        return f"{prefix}{digits}{exponent_text}{suffix}"

    def format_values(self, numbers: pd.Series) -> list[str]:
        return [self._format_number(Decimal(str(number))) for number in numbers.tolist()]


def _find_modal_affixes(matches: list[re.Match[str]]) -> tuple[str, str] | None:
    affix_counts = Counter((match["prefix"], match["suffix"]) for match in matches)
    return affix_counts.most_common(1)[0][0] if affix_counts else None


def _infer_affixes(matches: list[re.Match[str]]) -> tuple[tuple[str, str], tuple[str, str]]:
    """Return the affixes of positive and of negative numbers. Either is derived if it does not occur."""
    positive = _find_modal_affixes([match for match in matches if not _is_negative(match)])
    negative = _find_modal_affixes([match for match in matches if _is_negative(match)])
    if positive is None:
        prefix, suffix = negative or ("", "")
        sign_pattern = re.compile(f"[{_MINUS_SIGNS}()]")
        positive = sign_pattern.sub("", prefix), sign_pattern.sub("", suffix)
    if negative is None:
        negative = "-" + positive[0].replace("+", ""), positive[1]
    return positive, negative


def _infer_group_sizes(integer_parts: list[str], thousands_separator: str) -> tuple[int, ...]:
    grouped_parts = [part.split(thousands_separator) for part in integer_parts if thousands_separator in part]
    long_count = sum(len(part) > 3 for part in integer_parts)
    if not grouped_parts or len(grouped_parts) < long_count / 2:
        return ()
    has_indian_groups = any(len(groups) > 2 and len(groups[1]) == 2 for groups in grouped_parts)
    return (3, 2) if has_indian_groups else (3, 3)


def _infer_min_decimals(decimal_parts: list[str]) -> int:
    # Trailing zeros show how many decimals are always written.
    padded_lengths = Counter(len(part) for part in decimal_parts if part.endswith("0"))
    if padded_lengths:
        return padded_lengths.most_common(1)[0][0]
    return min(map(len, decimal_parts), default=0)


def _infer_with_separators(
    matches: list[re.Match[str]], symbol: str, decimal_separator: str, thousands_separator: str
) -> NumberFormat:
    digits_pattern = _compile_digits_pattern(decimal_separator, thousands_separator)
    bodies = [body for match in matches if (body := digits_pattern.fullmatch(match["body"]))]
    integer_parts = [body[1] for body in bodies]
    padded_lengths = [len(part) for part in integer_parts if part.startswith("0")]
    positive_affixes, negative_affixes = _infer_affixes(matches)
    is_scientific = bool(matches) and all(match["exponent"] for match in matches)
    return NumberFormat(
        decimal_separator,
        thousands_separator,
        symbol,
        positive_affixes,
        negative_affixes,
        group_sizes=_infer_group_sizes(integer_parts, thousands_separator),
        min_decimals=_infer_min_decimals([body[2] or "" for body in bodies]),
        min_integer_digits=max(padded_lengths, default=0 if "" in integer_parts else 1),
        exponent_letter=matches[0]["exponent"][0] if is_scientific else "",
    )


def score_number_format(number_format: NumberFormat, texts: list[str]) -> tuple[int, int]:
    """Return how many `texts` the format parses, and how many of them round-trip."""
    is_parsed, numbers = number_format.parse_texts(texts)
    formatted_texts = np.array(number_format.format_values(numbers), object)
    return len(numbers), int((formatted_texts == np.array(texts, object)[is_parsed]).sum())


def infer_number_format(texts: list[str], declared_type: str | None = None) -> NumberFormat | None:
    """Return the format that parses the most `texts`, with ties broken by the number that round-trip.

    A `declared_type` of "decimal_point" or "decimal_comma" fixes the decimal separator.
    """
    matches = [match for text in texts if (match := _NUMBER_PATTERN.fullmatch(text))]
    if not matches:
        return None
    symbol_counts = Counter(filter(None, map(_extract_symbol, matches)))
    symbol = symbol_counts.most_common(1)[0][0] if symbol_counts.total() >= len(matches) / 2 else ""
    matches = [match for match in matches if _extract_symbol(match) == symbol]
    characters = set("".join(match["body"] for match in matches))
    declared_separator = DECIMAL_SEPARATORS_BY_TYPE.get(declared_type or "")
    # The first pair is always a candidate, and a comma may be a decimal separator.
    possible_separators = characters | ({",", "."} if "," in characters or declared_separator else {","})
    candidates = [
        _infer_with_separators(matches, symbol, decimal_separator, thousands_separator)
        for decimal_separator, thousands_separator in _SEPARATOR_PAIRS
        if thousands_separator in possible_separators and declared_separator in (None, decimal_separator)
    ]
    return max(candidates, key=lambda candidate: score_number_format(candidate, texts))
