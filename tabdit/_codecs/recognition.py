"""Distinguish identifiers from categories and quantities, by their values."""

import re

import numpy as np
import pandas as pd

from tabdit._codecs.grid import is_step_significant
from tabdit._codecs.identifier.repetition import count_entities_per_value, is_constant_per_entity
from tabdit._codecs.pii.labels import is_code_label, is_id_label, is_magnitude_label
from tabdit._codecs.value_patterns import (
    EMAIL_PATTERN,
    PHONE_PATTERN,
    TEXT_TYPES,
    UUID_PATTERN,
    estimate_match_fraction,
    get_distinct_integers,
)
from tabdit._data.column_profile import ColumnProfile, is_null_marker

FULL_NAME_PATTERN = re.compile(
    r"[^\W\d_a-z][^\W\d_]*[.']?[^\W\d_]*(,? (\w{1,3} )?[^\W\d_a-z][\w.'-]*(?<!\d)){1,3}"
)
_LONG_CODE_PATTERN = re.compile(r"(\D*\d){6}.*")
_QUANTITY_PATTERN = re.compile(
    r"(.*[^\w.])?\d+\.\d+([^\d.].*)?"  # a decimal number, unlike a version or an IP address
    r"|(.*[^\w:])?(\d{4}:)?\d\d?:[0-5]\d(:[0-5]\d)?([^\w:].*)?"  # a time of day, unlike a MAC address
    r"|(\d{1,4} ?[a-z]{1,7},? )+\d{1,4} ?[a-z]{1,7}|\d{1,3}/\d{1,3}"  # 4h 21m, 120/80
)
_MIN_MATCH_FRACTION = 0.8
_MIN_UNIQUE_FRACTION = 0.95
_MAX_QUANTITY_LENGTH = 40
_MAX_AGE = 120
_MIN_DISTINCT_COUNT = 10
_MIN_CROSS_ENTITY_NEIGHBORS = 15
_MIN_UNIQUE_NEIGHBORS = 30
_MIN_IDENTIFIER_DIGITS = 9
_MIN_CODE_DIGITS = 12
_MIN_UNIQUE_LABEL_COUNT = 3
_MIN_EXPECTED_DUPLICATES = 7  # none occurs with a probability below 0.001
# Fewer suffice if the values are uniform over their range, or over all integers of their length.
_MIN_UNIFORM_DUPLICATES = 3
_MIN_RANDOM_CODE_DUPLICATES = 1
_MIN_RANDOM_CODE_DIGITS = 6
_MIN_RANDOM_CODE_COUNT = 50
_MAX_UNIFORM_DEVIATION = 2  # of the Kolmogorov-Smirnov statistic times sqrt(count); p = 0.001


def is_year_range(low: float, high: float) -> bool:
    return low >= 1500 and high <= 2200


def is_epoch_range(low: float, high: float) -> bool:
    """Return whether the range could hold Unix times in s, ms, us or ns."""
    return any(low >= 0.6e9 * scale and high <= 2.2e9 * scale for scale in (1, 1e3, 1e6, 1e9))


def is_mostly_matched(pattern: re.Pattern[str], texts: list[str]) -> bool:
    return estimate_match_fraction(pattern, texts) >= _MIN_MATCH_FRACTION


def is_text_identifier(profile: ColumnProfile) -> bool:
    profile = profile.filter_values(~is_null_marker(profile.distinct_values.tolist()))
    texts = list(map(str, profile.distinct_values.tolist()))
    if not texts or profile.inferred_type not in (*TEXT_TYPES, "bytes", "integer"):
        return False
    if estimate_match_fraction(EMAIL_PATTERN, texts) >= 0.5 or is_mostly_matched(PHONE_PATTERN, texts):
        return True
    is_personal = is_mostly_matched(FULL_NAME_PATTERN, texts) or is_mostly_matched(UUID_PATTERN, texts)
    is_one_to_one = count_entities_per_value(profile).max() == 1 and is_constant_per_entity(profile)
    if is_one_to_one and (is_personal or is_mostly_matched(_LONG_CODE_PATTERN, texts)):
        return True
    support = profile.support
    if is_personal:
        is_rare = support < max(profile.policy.min_support, 2)
        return bool(support[is_rare].sum() >= 0.5 * support.sum())
    # As categories, the unique labels of a small table would all become the placeholder.
    is_unique = len(texts) == len(profile.codes) >= _MIN_UNIQUE_LABEL_COUNT
    if is_unique and not profile.is_common.any():
        return True
    return len(texts) >= _MIN_DISTINCT_COUNT and (support == 1).sum() >= 0.7 * support.sum()


def is_quantity_text(profile: ColumnProfile) -> bool:
    if profile.inferred_type != "string" or len(profile.distinct_values) < _MIN_DISTINCT_COUNT:
        return False
    prefixes = [text[:_MAX_QUANTITY_LENGTH] for text in profile.distinct_values]
    return is_mostly_matched(_QUANTITY_PATTERN, prefixes)


def _can_be_identifiers(integers: np.ndarray) -> bool:
    """Return False if the distinct `integers` are negative, years, ages or round amounts."""
    low = int(integers.min())
    high = int(integers.max())
    differences = np.diff(np.sort(integers))
    is_round = is_step_significant(int(np.gcd.reduce(differences)), len(differences))
    is_age_range = low > 1 and high <= _MAX_AGE
    return low >= 0 and not (is_year_range(low, high) or is_age_range or is_round)


def _has_fixed_digit_count(integers: np.ndarray, min_digits: int) -> bool:
    low = int(integers.min())
    high = int(integers.max())
    has_fixed_length = len(str(low)) == len(str(high)) >= min_digits
    return has_fixed_length and high - low > low // 10**9 and not is_epoch_range(low, high)


def is_random_walk(profile: ColumnProfile, integers: np.ndarray) -> bool:
    """Return whether values rise and fall in small steps, as a price or a population does."""
    rows = np.flatnonzero(profile.is_present)
    rows = rows[np.argsort(profile.entity_indices[rows], kind="stable")]
    values = integers[profile.codes[rows]].astype(float)
    is_same_entity = np.diff(profile.entity_indices[rows]) == 0
    steps = np.diff(values)[is_same_entity] if is_same_entity.any() else np.diff(values)
    steps = steps[steps != 0]
    if len(steps) < _MIN_DISTINCT_COUNT or not 0.2 < (steps > 0).mean() < 0.8:
        return False
    # Consecutive random identifiers are as far apart as any two.
    random_distances = np.abs(values - np.random.default_rng(0).permutation(values))
    levels = [0.5, 0.9]
    return bool((np.quantile(np.abs(steps), levels) < np.quantile(random_distances, levels) / 2).all())


def is_numeric_code(profile: ColumnProfile) -> bool:
    """Return whether the values are repeated long integers of fixed length, as product numbers are."""
    integers = get_distinct_integers(profile)
    if integers is None or len(integers) < 3 or not _has_fixed_digit_count(integers, _MIN_CODE_DIGITS):
        return False
    is_repeated = len(integers) <= profile.is_present.sum() / 2
    return bool(is_repeated and _can_be_identifiers(integers) and not is_random_walk(profile, integers))


def _is_row_group_identifier(profile: ColumnProfile, integers: np.ndarray) -> bool:
    """Return whether entities have consecutive values but never equal ones, as with order numbers."""
    codes = profile.codes[profile.is_present]
    entity_indices = profile.entity_indices[profile.is_present]
    value_entities = np.zeros(len(integers), np.int64)
    value_entities[codes] = entity_indices
    if (value_entities[codes] != entity_indices).any() or is_epoch_range(integers.min(), integers.max()):
        return False
    order = np.argsort(integers)
    is_cross_entity_neighbor = (np.diff(integers[order]) == 1) & (np.diff(value_entities[order]) != 0)
    return bool(is_cross_entity_neighbor.sum() >= _MIN_CROSS_ENTITY_NEIGHBORS)


def _estimate_duplicate_count(values: np.ndarray) -> float:
    """Return the expected number of equal pairs in independent draws as dense as the ascending `values`."""
    offsets = values - values[0]
    offsets = (offsets // np.gcd.reduce(offsets)).astype(float)
    # Each distance up to `window` is about as frequent as the distance 0 would be.
    window = max(np.median(np.diff(offsets)), 1)
    neighbor_counts = np.searchsorted(offsets, offsets + window, side="right") - np.arange(len(offsets)) - 1
    return float(neighbor_counts.sum() / window)


def _is_uniform(values: np.ndarray, low: int, high: int) -> bool:
    """Return whether the ascending `values` are uniform between `low` and `high`, as no measurement is."""
    if values[0] < low or len(values) < _MIN_RANDOM_CODE_COUNT:
        return False
    quantiles = (values - low).astype(float) / (high - low)
    deviation = np.abs(quantiles - np.linspace(0, 1, len(values))).max()
    return bool(deviation * np.sqrt(len(values)) <= _MAX_UNIFORM_DEVIATION)


def is_unique_sparse_integer(profile: ColumnProfile, integers: np.ndarray) -> bool:
    """Return whether the distinct `integers` are unique by design, although they do not count up.

    Precise measurements are distinct by chance, so the evidence is a label, the absence of duplicates that
    the density predicts, or the distribution of random codes.
    """
    label = profile.values.name
    row_codes = profile.codes[profile.is_present]
    is_per_entity = is_constant_per_entity(profile)
    expected_count = (
        len(pd.unique(profile.entity_indices[profile.is_present])) if is_per_entity else len(row_codes)
    )
    if not _MIN_DISTINCT_COUNT <= len(integers) == expected_count:
        return False
    if is_code_label(label):
        return True
    values = np.sort(integers)
    low = int(values[0])
    high = int(values[-1])
    if low < 0 or is_magnitude_label(label) or is_year_range(low, high) or is_epoch_range(low, high):
        return False
    if is_id_label(label):
        return True
    digit_count = len(str(high))
    is_random_code = _is_uniform(values, 10 ** (digit_count - 1), 10**digit_count)
    if is_random_code and digit_count >= _MIN_RANDOM_CODE_DIGITS:
        return True
    # A running total or a time is unique because it is strictly monotonic.
    order = np.argsort(profile.entity_indices[profile.is_present], kind="stable")
    row_values = integers[row_codes[order]]
    increasing_fraction = (row_values[1:] > row_values[:-1]).mean()
    if not is_per_entity and not 0.25 < increasing_fraction < 0.75:
        return False
    min_duplicate_count = _MIN_EXPECTED_DUPLICATES
    if is_random_code:
        min_duplicate_count = _MIN_RANDOM_CODE_DUPLICATES
    elif _is_uniform(values, low, high):
        min_duplicate_count = _MIN_UNIFORM_DUPLICATES
    lacks_duplicates = _estimate_duplicate_count(values) >= min_duplicate_count
    return lacks_duplicates and not is_random_walk(profile, integers)


def is_numeric_identifier(profile: ColumnProfile) -> bool:
    integers = get_distinct_integers(profile)
    if integers is None or len(integers) < 3:
        return False
    return is_serial_number(profile, integers) or is_unique_sparse_integer(profile, integers)


def is_serial_number(profile: ColumnProfile, integers: np.ndarray) -> bool:
    """Return whether the distinct `integers` count up, or are long and of fixed length."""
    if not _can_be_identifiers(integers):
        return False
    codes = profile.codes[profile.is_present]
    entity_indices = profile.entity_indices[profile.is_present]
    value_count = len(integers)
    row_count = len(codes)
    entity_count = len(pd.unique(entity_indices))
    is_per_entity = (
        value_count < row_count
        and _MIN_UNIQUE_FRACTION * entity_count <= value_count <= entity_count
        and is_constant_per_entity(profile)
    )
    if not (value_count >= _MIN_UNIQUE_FRACTION * row_count or is_per_entity):
        return _is_row_group_identifier(profile, integers)

    is_neighbor = np.diff(np.sort(integers)) == 1
    is_increase = integers[codes[1:]] > integers[codes[:-1]]
    is_same_entity = entity_indices[1:] == entity_indices[:-1]
    is_monotonic = is_increase[is_same_entity].all() or not is_increase[is_same_entity].any()
    is_sorted = is_same_entity.any() and not is_per_entity and is_monotonic
    is_unique = value_count == (entity_count if is_per_entity else row_count) >= _MIN_DISTINCT_COUNT
    if is_unique and is_neighbor.mean() >= 0.8:
        return True
    if is_epoch_range(int(integers.min()), int(integers.max())):
        return False
    # Quantities that are this dense would also have duplicates.
    if is_unique and is_neighbor.sum() >= _MIN_UNIQUE_NEIGHBORS and (entity_count > 1 or not is_sorted):
        return True
    # No quantity keeps increasing from the end of each series to the start of the next.
    has_contiguous_series = (~is_same_entity).sum() == entity_count - 1 >= _MIN_DISTINCT_COUNT
    if is_unique and is_sorted and is_increase.all() and has_contiguous_series:
        return True
    if not (is_unique or is_per_entity) and _is_row_group_identifier(profile, integers):
        return True
    return (
        _has_fixed_digit_count(integers, _MIN_IDENTIFIER_DIGITS)
        and not is_sorted
        and not is_random_walk(profile, integers)
    )
