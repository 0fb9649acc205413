"""Recognize the values that identify a person, however many entities share them."""

import re
from collections.abc import Hashable

import numpy as np

from tabdit._codecs.pii.labels import (
    is_account_label,
    is_id_label,
    is_non_person_label,
    is_personal_id_label,
    is_quantity_label,
)
from tabdit._codecs.pii.names import find_names
from tabdit._codecs.value_patterns import (
    PHONE_PATTERN,
    UUID_PATTERN,
    estimate_match_fraction,
    get_distinct_integers,
)
from tabdit._data.column_profile import ColumnProfile, is_null_marker, to_texts

_EMAIL_PATTERN = re.compile(r"[^@\s]@[^@\s]+\.[^\W\d]{2}")
_IBAN_PATTERN = re.compile(r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]){4}(?: ?\d){6,}", re.IGNORECASE)
_CARD_PATTERN = re.compile(r"(?<![\d.])[2-6]\d{3}(?:[ -]?\d){9,15}(?!\d)")
_FORMATTED_NUMBER_PATTERN = re.compile(
    r"(?<![\w.-])(\d{4}([ -])\d{4}\2\d{4}\2\d{4}"  # a card number in groups
    r"|[*xX]{4}[*xX -]*\d{4}"  # a masked one
    r"|\d{3}-\d{2}-\d{4}"  # a US social security number
    r"|\+\d(?:[ ().-]{0,2}\d){8,14}|\(?\d{3}\)?[ .-]\d{3}[.-]\d{4})(?![\d-])"  # a phone number
)
_NATIONAL_PHONE_PATTERN = re.compile(r"0[1-9](?: ?\d){8,9}")
_DATE_PATTERN = re.compile(r"\d{4}[-./]\d\d[-./]\d\d|\d\d[-./]\d\d[-./]\d{4}")
_LONG_NUMBER_PATTERN = re.compile(r"(?:\d[ ./()-]{0,2}){6}")
_INTEGER_PATTERN = re.compile(r"[0-9 +-]+")
# A hash has a digit and a letter, so that neither a long number nor a word matches.
_HASH_PATTERN = re.compile(r"(?<![0-9a-f])(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{16}", re.IGNORECASE)
_HEXADECIMAL_PATTERN = re.compile(r"[0-9a-f]{16}", re.IGNORECASE)
_MIN_ID_COUNT = 10


def _has_luhn_checksum(text: str) -> bool:
    digits = [int(character) for character in reversed(text) if character.isdecimal()]
    doubled_sum = sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return (sum(digits[::2]) + doubled_sum) % 10 == 0


def _find_matches(pattern: re.Pattern[str], texts: list[str]) -> np.ndarray:
    return np.array([pattern.search(text) is not None for text in texts], bool)


def _has_personal_number_format(text: str) -> bool:
    if UUID_PATTERN.fullmatch(text):
        return False
    if PHONE_PATTERN.fullmatch(text):
        return _DATE_PATTERN.search(text) is None
    return bool(_IBAN_PATTERN.search(text) or _FORMATTED_NUMBER_PATTERN.search(text))


def _find_card_numbers(texts: list[str]) -> np.ndarray:
    """Return the (texts,) mask of the texts that contain a card number."""
    matches = [_CARD_PATTERN.search(text) for text in texts]
    is_valid = [_has_luhn_checksum(match[0]) for match in matches if match]
    # One in ten numbers has a valid checksum by chance, so most of the long numbers must have one.
    has_cards = sum(is_valid) >= max(0.7 * len(is_valid), 1)
    return np.array([has_cards and match is not None for match in matches], bool)


def _find_labeled_numbers(texts: list[str], label: Hashable) -> np.ndarray:
    """Return which values are personal numbers according to the column's `label`."""
    if is_personal_id_label(label):
        # A few short values are a count or a type.
        is_varied = len(texts) >= _MIN_ID_COUNT
        return np.array([is_varied or len(text) >= 4 for text in texts], bool) & ~is_null_marker(texts)
    return _find_matches(_LONG_NUMBER_PATTERN, texts) & is_account_label(label)


def _find_personal_numbers(texts: list[str], label: Hashable, is_labeled: np.ndarray) -> np.ndarray:
    """Return the (texts,) mask of the phone, card and account numbers, including those in `is_labeled`."""
    if is_non_person_label(label):
        return is_labeled
    has_format = np.array([_has_personal_number_format(text) for text in texts], bool)
    is_number = is_labeled | has_format | _find_card_numbers(texts)
    # Among phone or account numbers, long numbers in other formats are personal too.
    has_national_phones = estimate_match_fraction(_NATIONAL_PHONE_PATTERN, texts) >= 0.9
    if has_national_phones or is_number.sum() >= 0.3 * len(texts):
        is_number |= _find_matches(_LONG_NUMBER_PATTERN, texts)
    return is_number


def _find_opaque_ids(texts: list[str]) -> np.ndarray:
    """Return the (texts,) mask of the texts that contain a UUID or a long hexadecimal hash."""
    is_hash = _find_matches(_HASH_PATTERN, texts)
    # Among hashes, one that lacks a letter or a digit does so by chance.
    if is_hash.sum() >= 0.5 * len(texts):
        is_hash = _find_matches(_HEXADECIMAL_PATTERN, texts)
    return is_hash | _find_matches(UUID_PATTERN, texts)


def classify_unambiguous_values(texts: list[str], label: Hashable) -> np.ndarray:
    """Return "email", "number" or "" for each of the distinct `texts`, where its format is the evidence."""
    is_number = _find_personal_numbers(texts, label, np.zeros(len(texts), bool))
    return np.select([_find_matches(_EMAIL_PATTERN, texts), is_number], ["email", "number"], "")


def classify_personal_values(texts: list[str], label: Hashable) -> np.ndarray:
    """Return "email", "number", "opaque_id", "name" or "" for each of a column's distinct `texts`."""
    masks_by_kind = {
        "email": _find_matches(_EMAIL_PATTERN, texts),
        "number": _find_personal_numbers(texts, label, _find_labeled_numbers(texts, label)),
        "opaque_id": _find_opaque_ids(texts),
        "name": find_names(texts, label) & ~is_null_marker(texts),
    }
    return np.select(list(masks_by_kind.values()), list(masks_by_kind), "")


def is_personal_number(profile: ColumnProfile) -> bool:
    """Return whether integers or digit strings, which would parse as quantities, are identifiers."""
    label = profile.values.name
    if is_quantity_label(label) or not len(profile.distinct_values):
        return False
    if profile.inferred_type != "string" and get_distinct_integers(profile) is None:
        return False
    texts = to_texts(profile.distinct_values.iloc[:: len(profile.distinct_values) // 1000 + 1])
    if estimate_match_fraction(_INTEGER_PATTERN, texts) < 0.8:
        return False
    min_distinct_count = max(_MIN_ID_COUNT, 0.95 * profile.is_present.sum())
    if is_id_label(label) and len(profile.distinct_values) >= min_distinct_count:
        return True
    if len(texts) >= 3 and not is_non_person_label(label) and _find_card_numbers(texts).mean() >= 0.8:
        return True
    return bool(_find_labeled_numbers(texts, label).mean() >= 0.8)
