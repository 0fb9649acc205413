"""Choose the ID generator whose values have the format of a column's integers or texts."""

import re
import string
from collections import Counter

import numpy as np
import pandas as pd

from tabdit._codecs.id_generators import (
    MAX_SPACE_SIZE,
    Ipv4Ids,
    PatternIds,
    PseudowordIds,
    SequentialIds,
    SparseIds,
    UnusedResidueClass,
    UuidIds,
    choose_rounding_unit,
    choose_sequence_start,
    convert_codes_to_integers,
    fit_pseudoword_ids,
    to_character_matrix,
)
from tabdit._codecs.value_patterns import EMAIL_PATTERN, UUID_PATTERN, estimate_match_fraction
from tabdit._data.column_profile import ColumnProfile

_IPV4_PATTERN = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}")
_WORD_PATTERN = re.compile(r"[^\W\d_]{3,}")
_CHARACTER_CLASSES = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
# A code's shape is the code with "a" in place of each letter and digit.
_SHAPE_TRANSLATION = str.maketrans("".join(_CHARACTER_CLASSES), "a" * 62)
_MIN_SPARSE_SPACING = 100
_MIN_HEXADECIMAL_LENGTH = 8
_MIN_CODES_FOR_LITERALS = 10
_MAX_OVERFLOW_PADDING = 8


def fit_integer_ids(
    integers: np.ndarray, max_integer: int, min_capacity: int = 10_000
) -> SequentialIds | SparseIds:
    """Return a generator that avoids the distinct `integers`, for a dtype that ends at `max_integer`."""
    low = int(integers.min())
    high = int(integers.max())
    unit = choose_rounding_unit(low, high)
    min_integer = -max_integer - 1
    range_start = max(low // unit * unit, min(low, min_integer))
    range_end = (high // unit + 1) * unit
    space_size = max(min(range_end - range_start, max_integer - range_start, MAX_SPACE_SIZE), 1)
    used_numbers = ((integers.astype(object) - range_start) % space_size).astype(np.int64)
    residue_class = UnusedResidueClass.from_used_numbers(used_numbers, space_size)
    is_sparse = high - low >= _MIN_SPARSE_SPACING * len(integers)
    if is_sparse and residue_class.capacity >= max(min_capacity, 10 * len(integers)):
        return SparseIds(range_start, residue_class)
    # The start is rounded less coarsely if the dtype would overflow.
    for start in (choose_sequence_start(low, high), range_end, (high // 10 + 1) * 10):
        if start + 2 * len(integers) <= max_integer:
            return SequentialIds(start)
    return SequentialIds(0)


def _fit_sequential_text_ids(texts: list[str]) -> SequentialIds | None:
    """Return a generator for codes such as C00017, which are a counter between fixed affixes."""
    first_match = re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9]*)", texts[0], re.DOTALL)
    if not first_match or len(texts) < 2:
        return None
    prefix, _, suffix = first_match.groups()
    pattern = re.compile(re.escape(prefix) + "([0-9]{1,18})" + re.escape(suffix))
    counters = [match[1] for text in texts if (match := pattern.fullmatch(text))]
    if len(counters) < len(texts):
        return None
    generator = fit_integer_ids(np.array(counters).astype(np.int64), 10**19, min_capacity=1000)
    if not isinstance(generator, SequentialIds):
        return None
    return SequentialIds(generator.start, (prefix, min(map(len, counters)), suffix))


def _choose_alphabet(characters: set[str], keeps_literals: bool, is_hexadecimal: bool) -> str:
    """Return the alphabet of a position at which the real codes have `characters`."""
    if len(characters) == 1 and (keeps_literals or not min(characters).isalnum()):
        return min(characters)
    alphabet = "".join(group for group in _CHARACTER_CLASSES if characters & set(group))
    alphabet = alphabet or string.ascii_lowercase
    if is_hexadecimal:
        return "".join(character for character in alphabet if character in string.hexdigits)
    return alphabet


def _fit_pattern_ids(texts: list[str], profile: ColumnProfile) -> PatternIds:
    shapes = [text.translate(_SHAPE_TRANSLATION) for text in texts]
    modal_shape = Counter(filter(None, shapes)).most_common(1)[0][0] if any(shapes) else "a"
    modal_texts = [text for text, shape in zip(texts, shapes, strict=True) if shape == modal_shape] or ["a"]
    character_matrix = to_character_matrix(modal_texts, len(modal_shape))
    character_sets = [set(np.unique(column).tolist()) - {""} for column in character_matrix.T]
    letters = set(filter(str.isalpha, set().union(*character_sets)))
    is_hexadecimal = len(modal_shape) >= _MIN_HEXADECIMAL_LENGTH and letters <= set(string.hexdigits)

    # A character that only a few codes share is a coincidence, or part of a personal number.
    min_support = profile.policy.min_support
    has_many_codes = len(modal_texts) >= max(2 * min_support, _MIN_CODES_FOR_LITERALS)
    shape_support = profile.count_privacy_units(np.array(shapes, object) == modal_shape)
    keeps_literals = has_many_codes and shape_support >= min_support

    alphabets = tuple(_choose_alphabet(found, keeps_literals, is_hexadecimal) for found in character_sets)
    used_numbers, space_size = convert_codes_to_integers(modal_texts, alphabets)
    padding = "0" * min(max(map(len, texts)) - len(modal_shape), _MAX_OVERFLOW_PADDING)
    return PatternIds(alphabets, UnusedResidueClass.from_used_numbers(used_numbers, space_size), padding)


def fit_code_ids(texts: list[str], profile: ColumnProfile) -> SequentialIds | PatternIds:
    """Return a generator for `texts`, one for each distinct value. Literal characters need support."""
    min_support = min(profile.policy.min_support, len(pd.unique(profile.privacy_units)))
    has_support = profile.count_privacy_units(np.ones(len(texts), bool)) >= min_support
    sequential_ids = _fit_sequential_text_ids(texts) if has_support else None
    return sequential_ids or _fit_pattern_ids(texts, profile)


def _is_natural_language(texts: list[str]) -> bool:
    subsample = texts[:1000]
    is_mostly_letters = [sum(map(len, _WORD_PATTERN.findall(text))) > 0.6 * len(text) for text in subsample]
    is_words = [" " in text.strip() or text.isalpha() for text in subsample]
    has_fixed_length = len(set(map(len, texts))) == 1 and len(texts) > 1 and not texts[0].istitle()
    return bool(np.mean(is_mostly_letters) > 0.5 and np.mean(is_words) > 0.5 and not has_fixed_length)


def fit_text_ids(
    texts: list[str], profile: ColumnProfile
) -> SequentialIds | PatternIds | PseudowordIds | Ipv4Ids | UuidIds:
    if estimate_match_fraction(EMAIL_PATTERN, texts) >= 0.5:
        return PseudowordIds("email", 2, 2)
    if estimate_match_fraction(UUID_PATTERN, texts) >= 0.9:
        return UuidIds("upper" if texts[0].isupper() else "lower")
    if estimate_match_fraction(_IPV4_PATTERN, texts) >= 0.9:
        return Ipv4Ids()
    generator = fit_code_ids(texts, profile)
    if isinstance(generator, PatternIds) and _is_natural_language(texts):
        return fit_pseudoword_ids(texts)
    return generator
