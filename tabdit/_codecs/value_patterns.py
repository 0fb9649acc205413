"""Patterns and conversions of distinct values that several codecs share."""

import re

import numpy as np

from tabdit._codecs.numeric import NUMERIC_TYPES
from tabdit._data.column_profile import ColumnProfile

TEXT_TYPES = ("string", "mixed", "mixed-integer")
CASE_CONVERTERS = {"title": str.title, "upper": str.upper, "lower": str.lower, "sentence": str.capitalize}

EMAIL_PATTERN = re.compile(r"\s*[^@\s]+@[^@\s]+\.[^@\s]+\s*")
UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
PHONE_PATTERN = re.compile(r"(?=(?:\D*\d){9,15}\D*$)(?=[+(]|.*\d[ .-]\d+[ .-]\d)[+(]{0,2}\d[\d ()./-]+")


def subsample_texts(texts: list[str], max_count: int) -> list[str]:
    """Return at most `max_count` evenly spaced `texts`."""
    return texts[:: len(texts) // max_count + 1]


def estimate_match_fraction(pattern: re.Pattern[str], texts: list[str]) -> float:
    subsample = subsample_texts(texts, 1000)
    match_count = sum(pattern.fullmatch(text) is not None for text in subsample)
    return match_count / max(len(subsample), 1)


def get_distinct_integers(profile: ColumnProfile) -> np.ndarray | None:
    """Return the distinct values as integers, or None if there are none or one is not an integer."""
    if profile.inferred_type not in NUMERIC_TYPES or profile.distinct_values.empty:
        return None
    numbers = profile.distinct_values.to_numpy()
    if numbers.dtype.kind in "iu":
        return numbers
    if numbers.dtype.kind == "f":
        is_integer = (np.abs(numbers) < 2**62) & (numbers.round() == numbers)
        return numbers.astype(np.int64) if is_integer.all() else None
    if all(abs(number) != np.inf and number == int(number) for number in numbers):
        return np.array([int(number) for number in numbers], object)
    return None
