"""Distinguish integers that name something, as product numbers and postcodes do, from quantities.

Both kinds can recur. A quantity's frequencies are similar for neighboring values, apart from round and a few
popular ones, and a code's are not. `counts` arguments give the (values,) number of independent observations.
"""

import re

import numpy as np
import pandas as pd

from tabdit._codecs.pii.labels import is_code_label, is_id_label, is_magnitude_label, is_postal_label
from tabdit._codecs.recognition import is_epoch_range, is_random_walk, is_year_range
from tabdit._codecs.value_patterns import get_distinct_integers
from tabdit._data.column_profile import ColumnProfile, is_null_marker

MAX_CODE_COUNT = 50_000  # of the values that recur

_DIGITS_PATTERN = re.compile(r"\s*[0-9]{1,18}\s*")
_MIN_ENTITY_COUNT = 10  # with fewer series, runs of equal values are the observations
_MIN_COMMON_COUNT = 5
_MIN_DISTINCT_COUNT = 10
_MIN_LABELED_DISTINCT_COUNT = 3
_MIN_DENSE_DISTINCT_COUNT = 30
_MIN_CODE_DIGITS = 3
_MIN_POSTCODE = 100
_MIN_FIXED_LENGTH_FRACTION = 0.95
_MAX_SINGLETON_FRACTION = 0.3  # of the observations
_MAX_LABELED_SINGLETON_FRACTION = 0.8
_MIN_MONOTONIC_FRACTION = 0.98
_MIN_CHANGE_COUNT = 8
_MAX_ROUND_FRACTION = 0.75
_MAX_SPARSE_DENSITY = 0.1  # the fraction of the range's integers that occur
_MIN_GAP = 5
_MIN_EDGE_RATIO = 0.5
_MIN_GAP_VARIATION = 0.4  # the mean change between consecutive gaps over the mean gap; random codes have 1
_MIN_LATTICE_GAP = 2
_MIN_BACKGROUND_FRACTION = 0.05  # of the observations
_MIN_JUMP_FRACTION = 0.1
_JUMP_Z_SCORE = 3
_MAX_LAG = 12  # covers heaping at even numbers, fives, tens, weeks and dozens
_MAX_AUTOCORRELATION = 0.4


def _get_integer_profile(profile: ColumnProfile) -> tuple[ColumnProfile, np.ndarray] | None:
    """Return the profile without null markers and its (values,) integers, or None if there are others."""
    if profile.inferred_type == "string":
        texts = profile.distinct_values.iloc[:_MIN_DENSE_DISTINCT_COUNT].tolist()
        if not any(map(_DIGITS_PATTERN.fullmatch, texts)):
            return None
        profile = profile.filter_values(~is_null_marker(profile.distinct_values.tolist()))
        texts = profile.distinct_values.tolist()
        if not all(map(_DIGITS_PATTERN.fullmatch, texts)):
            return None
        integers = np.array(list(map(int, texts)), np.int64)
    else:
        distinct_integers = get_distinct_integers(profile)
        if distinct_integers is None or distinct_integers.min() < -1 or distinct_integers.max() >= 2**62:
            return None
        integers = distinct_integers.astype(np.int64)
    is_positive = integers > 0  # integer columns have 0 or -1 as their null marker
    return profile.filter_values(is_positive), integers[is_positive]


def _count_observations(profile: ColumnProfile, *, merges_runs: bool) -> np.ndarray:
    """Count each value once per entity, or by row where there are few series or none."""
    codes = profile.codes[profile.is_present]
    entity_indices = profile.entity_indices[profile.is_present]
    value_count = len(profile.distinct_values)
    entity_count = len(pd.unique(entity_indices))
    if _MIN_ENTITY_COUNT <= entity_count < len(codes):
        pairs = pd.unique(entity_indices.astype(np.int64) * value_count + codes)
        return np.bincount(pairs % value_count)
    if not merges_runs:
        return profile.row_counts
    if entity_count < len(codes):
        codes = codes[np.argsort(entity_indices, kind="stable")]
    return np.bincount(codes[np.diff(codes, prepend=-1) != 0])


def _is_monotonic(changes: np.ndarray) -> bool:
    changes = changes[changes != 0]
    increasing_fraction = (changes > 0).sum() / max(len(changes), 1)
    monotonic_fraction = max(increasing_fraction, 1 - increasing_fraction)
    return bool(len(changes) >= _MIN_CHANGE_COUNT and monotonic_fraction >= _MIN_MONOTONIC_FRACTION)


def _orders_series(profile: ColumnProfile, integers: np.ndarray) -> bool:
    """Return whether the values are monotonic within the series, as a time is."""
    rows = np.flatnonzero(profile.is_present)
    rows = rows[np.argsort(profile.entity_indices[rows], kind="stable")]
    is_same_series = np.diff(profile.entity_indices[rows]) == 0
    return _is_monotonic(np.diff(integers[profile.codes[rows]])[is_same_series])


def _is_mostly_round(values: np.ndarray) -> bool:
    """Return whether most of the distinct `values` end in 0, 5 or 9, as list prices do."""
    return bool(np.isin(values % 10, (0, 5, 9)).mean() >= _MAX_ROUND_FRACTION)


def _has_code_range(values: np.ndarray) -> bool:
    """Return whether the ascending `values` have a fixed length, or are not skewed as amounts are."""
    digit_counts = np.searchsorted(10 ** np.arange(19), values, side="right")
    modal_digit_count = np.bincount(digit_counts).argmax()
    if (digit_counts == modal_digit_count).mean() >= _MIN_FIXED_LENGTH_FRACTION:
        return bool(modal_digit_count >= _MIN_CODE_DIGITS)
    quartiles = np.quantile((values - values[0]) / (values[-1] - values[0]), [0.25, 0.5, 0.75])
    is_uniform = (np.abs(quartiles - [0.25, 0.5, 0.75]) <= 0.12).all()
    return bool(is_uniform and len(values) >= _MIN_DENSE_DISTINCT_COUNT)


def _is_lattice(values: np.ndarray) -> bool:
    """Return whether the ascending `values` are about evenly spaced, as after a conversion of units."""
    gaps = np.diff(values).astype(float)
    is_regular = np.abs(np.diff(gaps)).mean() < _MIN_GAP_VARIATION * gaps.mean()
    return bool(is_regular and np.median(gaps) >= _MIN_LATTICE_GAP)


def _has_excess_repeats(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the rare ones of the ascending `values` repeat far more often than they differ by 1."""
    rare_counts = np.where(counts < _MIN_COMMON_COUNT, counts, 0)
    equal_pair_count = rare_counts @ (rare_counts - 1) / 2
    # Under a smooth distribution, twice as many pairs differ by 1 as are equal.
    expected_count = (rare_counts[:-1] * rare_counts[1:])[np.diff(values) == 1].sum() / 2
    return bool(equal_pair_count > 2 * expected_count + _JUMP_Z_SCORE * np.sqrt(expected_count + 1))


def _has_smooth_background(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the frequent ones of the ascending `values` are popular values of a smooth quantity."""
    is_rare = counts < _MIN_COMMON_COUNT
    has_background = is_rare.mean() > 0.5 and counts[is_rare].sum() >= _MIN_BACKGROUND_FRACTION * counts.sum()
    return bool(has_background and not _has_excess_repeats(values, counts))


def _has_isolated_values(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the ascending `values` are as frequent next to wide gaps as elsewhere."""
    is_wide = np.diff(values) >= _MIN_GAP
    if is_wide.sum() < 2:
        return False
    # The first observation of a value only shows that it exists.
    repeat_counts = np.log(counts)
    edge_counts = (repeat_counts[:-1] + repeat_counts[1:])[is_wide] / 2
    return bool(edge_counts.mean() >= _MIN_EDGE_RATIO * repeat_counts.mean())


def _has_unrelated_neighbors(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether frequencies jump between consecutive integers, without a trend or a period."""
    if len(values) < _MIN_DENSE_DISTINCT_COUNT:
        return False
    frequencies = np.bincount(values - values[0], counts)  # (integers in the range,)
    pair_sums = frequencies[1:] + frequencies[:-1]
    is_jump = np.square(np.diff(frequencies)) > _JUMP_Z_SCORE**2 * pair_sums
    # Low counts show no single significant jump, but repeat although most integers never occur.
    is_clustered = len(values) < len(frequencies) / 2 and _has_excess_repeats(values, counts)
    if is_jump.sum() < _MIN_JUMP_FRACTION * len(values) and not is_clustered:
        return False
    deviations = np.log1p(frequencies) - np.log1p(frequencies).mean()
    max_covariance = max(deviations[lag:] @ deviations[:-lag] for lag in range(1, _MAX_LAG + 1))
    return bool(max_covariance < _MAX_AUTOCORRELATION * (deviations @ deviations))


def _has_code_frequencies(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the ascending `values` recur far more than a smooth distribution explains."""
    if len(values) < _MIN_DISTINCT_COUNT or (counts == 1).sum() > _MAX_SINGLETON_FRACTION * counts.sum():
        return False
    if _is_mostly_round(values) or _is_lattice(values) or _has_smooth_background(values, counts):
        return False
    if not _has_code_range(values):
        return False
    if len(values) <= _MAX_SPARSE_DENSITY * (values[-1] - values[0]):
        return _has_isolated_values(values, counts)
    return _has_unrelated_neighbors(values, counts)


def _is_labeled_code(profile: ColumnProfile, integers: np.ndarray) -> bool:
    """Return whether the values recur across entities, which suffices under a label such as "store_id"."""
    is_code = is_code_label(profile.values.name)
    # A label that ends in "number" or "id" also fits a counter, such as a line number.
    if not is_code and integers.min() < 10 ** (_MIN_CODE_DIGITS - 1):
        return False
    counts = _count_observations(profile, merges_runs=False)
    density = len(integers) / (np.ptp(integers) + 1)
    # A short range without gaps has no value that could be invented, and may be ordinal.
    if density == 1 and len(integers) < _MIN_DENSE_DISTINCT_COUNT:
        return False
    if density > 0.5 and _orders_series(profile, integers):
        return False
    if density <= _MAX_SPARSE_DENSITY and is_code:
        return bool((counts == 1).sum() <= _MAX_LABELED_SINGLETON_FRACTION * counts.sum())
    return bool(counts[counts >= _MIN_COMMON_COUNT].sum() >= counts.sum() / 2)


def is_postcode(profile: ColumnProfile) -> bool:
    """Return whether a column has postcodes by its label. They are categories even if none recurs."""
    integer_profile = _get_integer_profile(profile) if is_postal_label(profile.values.name) else None
    return integer_profile is not None and bool(integer_profile[1].max(initial=0) >= _MIN_POSTCODE)


def is_integer_code(profile: ColumnProfile) -> bool:
    """Return whether integers, integral floats or digit strings are recurring codes."""
    label = profile.values.name
    has_code_label = is_code_label(label) or (is_id_label(label) and not is_magnitude_label(label))
    if is_magnitude_label(label) and not has_code_label:
        return False
    integer_profile = _get_integer_profile(profile)
    if integer_profile is None:
        return False
    profile, integers = integer_profile
    if len(integers) < _MIN_LABELED_DISTINCT_COUNT or (profile.row_counts > 1).sum() > MAX_CODE_COUNT:
        return False
    if has_code_label and _is_labeled_code(profile, integers):
        return True
    low = int(integers.min())
    high = int(integers.max())
    if is_year_range(low, high) or is_epoch_range(low, high):
        return False
    # Runs of equal values are no evidence of recurrence, unless the table is sorted by this column.
    is_sorted = _is_monotonic(np.diff(integers[profile.codes[profile.is_present]]))
    counts = _count_observations(profile, merges_runs=not is_sorted)
    order = np.argsort(integers)
    if not _has_code_frequencies(integers[order], counts[order]):
        return False
    return not (_orders_series(profile, integers) or is_random_walk(profile, integers))
