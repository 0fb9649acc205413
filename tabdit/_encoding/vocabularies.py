"""Fit a field's tokens to its codes, without releasing values that lack support."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tabdit._encoding.clusters import refine_bins
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import MAX_ABS_CELL, POWERS_OF_TEN, compute_magnitude, round_down_to_power_of_ten
from tabdit._program.vocabulary import Vocabulary

_MAX_EXACT_VALUES = 256
# If the supported values cover fewer of the rows than this, only point masses get exact-value tokens.
_MIN_EXACT_VALUE_COVERAGE = 0.9
_MAX_POINT_MASSES = 256
_MIN_POINT_MASS_FRACTION = 0.0003
_MAX_DIGIT_PAIRS = 9
# A decade gets two leading digits if it has this many rows and this fraction of all rows; otherwise one.
_MIN_FINE_DECADE_ROWS = 450
_MIN_FINE_DECADE_FRACTION = 0.03
# The decades nearest to zero share one bin until they hold this fraction of the rows.
_MAX_MERGED_DECADE_FRACTION = 0.005
# The 0.999 quantile of the chi-square distribution with 9 degrees of freedom.
_CHI_SQUARE_CRITICAL_VALUE = 27.9
_KNOT_NORMAL_SCORES = np.linspace(-3.5, 3.5, 29)
_MAX_ABS_NORMAL_SCORE = 4


def fit_categorical_vocabulary(codes: np.ndarray) -> Vocabulary:
    """Return a vocabulary with one token for each distinct value of the (rows,) `codes`."""
    values, counts = np.unique(codes if len(codes) else [0], return_counts=True)
    return Vocabulary(tuple(values.tolist()), tuple(counts.tolist()), int(values[0]), int(values[-1]))


def fit_binary_vocabulary(codes: np.ndarray) -> Vocabulary:
    """Return an unordered vocabulary with the tokens 0 and 1, even if the (rows,) `codes` lack one."""
    counts = tuple(max(int((codes == code).sum()), 1) for code in (0, 1))
    return Vocabulary((0, 1), counts, low=0, high=1)


def fit_numeric_vocabulary(
    codes: np.ndarray,
    privacy_units: np.ndarray,
    policy: PrivacyPolicy,
    max_exact_values: int = _MAX_EXACT_VALUES,
    range_width: int = MAX_ABS_CELL,
    *,
    finds_clusters: bool = False,
) -> Vocabulary:
    """Return exact-value tokens and decimal bins for the (rows,) finite `codes` of (rows,) `privacy_units`.

    `range_width` is the width of the privacy bounds of the column that the codes come from. With
    `finds_clusters`, the bins are finer around narrow clusters of values.
    """
    if not len(codes):
        return fit_categorical_vocabulary(codes)
    low, high = policy.estimate_bounds(codes, privacy_units, range_width)
    is_in_bounds = (codes >= low) & (codes <= high)
    if low == high or not is_in_bounds.any():
        return fit_categorical_vocabulary(np.array([low]))
    codes = codes[is_in_bounds]
    privacy_units = privacy_units[is_in_bounds]
    values, counts, is_exact = policy.count_tokens(codes, privacy_units)
    origin = _choose_bin_origin(low, high)
    has_low_coverage = counts[is_exact].sum() < _MIN_EXACT_VALUE_COVERAGE * counts.sum()
    if is_exact.sum() > max_exact_values or has_low_coverage:
        is_exact &= _find_point_masses(values - origin, counts)
    exact_values = values[is_exact]

    binned_values = values[~is_exact] - origin
    binned_counts = counts[~is_exact]
    widths = _compute_bin_widths(binned_values, binned_counts)
    bin_starts, first_indices, bin_indices = np.unique(
        binned_values // widths * widths + origin, return_index=True, return_inverse=True
    )
    bin_widths = widths[first_indices]
    bin_counts = np.bincount(bin_indices, binned_counts)
    is_binned = ~np.isin(codes, exact_values)
    bin_clusters = []
    if finds_clusters and is_binned.any():
        row_values = codes[is_binned] - origin
        row_widths = widths[np.searchsorted(binned_values, row_values)]
        bounds = (low - origin, high - origin)
        if (
            bins := refine_bins(row_values, row_widths, privacy_units[is_binned], bounds, policy)
        ) is not None:
            bin_starts = bins["start"].to_numpy() + origin
            bin_widths = bins["width"].to_numpy()
            bin_counts = bins["count"].to_numpy()
            bin_clusters = bins["cluster"].tolist()
            widths = bin_widths[np.searchsorted(bin_starts, binned_values + origin, side="right") - 1]
    token_counts = np.concatenate([counts[is_exact], bin_counts]).astype(np.int64)
    token_centers = np.concatenate([exact_values, bin_starts + bin_widths // 2])
    knots, knot_scores = _fit_normal_score_knots(token_centers, token_counts, low, high)

    # The networks would memorize the trailing digits of few privacy units, so those are drawn uniformly.
    digit_pair_count = 0
    binned_units = pd.unique(privacy_units[is_binned])
    if len(binned_units) >= policy.min_range_support:
        digit_pair_count = _count_digit_pairs(binned_values, binned_counts, widths)
    has_uniform_digits = digit_pair_count == 1 and _is_first_pair_uniform(
        binned_values, binned_counts, widths
    )
    return Vocabulary(
        exact_values=tuple(exact_values.tolist()),
        token_counts=tuple(token_counts.tolist()),
        low=low,
        high=high,
        bin_starts=tuple(bin_starts.tolist()),
        bin_widths=tuple(bin_widths.tolist()),
        digit_pair_count=digit_pair_count,
        knots=tuple(knots.tolist()),
        knot_scores=tuple(knot_scores.round(4).tolist()),
        has_uniform_digits=has_uniform_digits,
        bin_clusters=tuple(bin_clusters),
    )


def _choose_bin_origin(low: int, high: int) -> int:
    """Return 0 or, if all values share their leading digits as years do, a round number below `low`."""
    if min(abs(low), abs(high)) < high - low or low <= 0 <= high:
        return 0
    unit = round_down_to_power_of_ten(high - low)
    return (low // unit - 1) * unit


def _compute_bin_widths(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the bin width, a power of ten, of each of the distinct `values` with these row `counts`."""
    # Bins include their lower edge, so -1000 is in the decade of -999.
    decades = compute_magnitude(np.where(values < 0, ~values, values))
    signed_decades = 2 * decades + (values < 0)
    decade_rows = np.bincount(signed_decades, counts)[signed_decades]
    row_count = counts.sum()
    is_fine = (decade_rows >= _MIN_FINE_DECADE_ROWS) & (decade_rows >= _MIN_FINE_DECADE_FRACTION * row_count)
    cumulative_rows = np.cumsum(np.bincount(decades, counts))
    merged_decades = np.searchsorted(cumulative_rows, _MAX_MERGED_DECADE_FRACTION * row_count)
    exponents = np.where(decades < merged_decades, merged_decades, np.maximum(decades - is_fine, 0))
    return POWERS_OF_TEN[exponents]


def _find_point_masses(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mask of distinct `values` that are far more frequent than the rest of their bin."""
    widths = _compute_bin_widths(values, counts)
    _, bin_indices = np.unique(values // widths * widths, return_inverse=True)
    bin_counts = np.bincount(bin_indices, counts)[bin_indices]
    expected_counts = (bin_counts - counts) / np.maximum(widths - 1, 1)
    is_outlier = counts > 4 * expected_counts + 10
    is_point_mass = (widths > 1) & is_outlier & (counts > _MIN_POINT_MASS_FRACTION * counts.sum())
    most_frequent_first = np.argsort(-np.where(is_point_mass, counts, 0), kind="stable")
    is_point_mass[most_frequent_first[_MAX_POINT_MASSES:]] = False
    return is_point_mass


def _count_digit_pairs(values: np.ndarray, counts: np.ndarray, widths: np.ndarray) -> int:
    """Return the number of digit pairs after the bin, beyond which the next digit is nearly uniform."""
    if not (widths > 1).any():
        return 0
    for pair_count in range(1, _MAX_DIGIT_PAIRS):
        digit_counts = _count_digits(values, counts, widths, 2 * pair_count + 1)
        row_count = digit_counts.sum()
        total_variation = np.abs(digit_counts - row_count / 10).sum() / 2
        # The tolerance is 1% of all rows plus the sampling noise.
        if total_variation <= 0.01 * counts.sum() + 2 * np.sqrt(row_count):
            return pair_count
    return _MAX_DIGIT_PAIRS


def _is_first_pair_uniform(values: np.ndarray, counts: np.ndarray, widths: np.ndarray) -> bool:
    """Return whether both digits after the bin pass a chi-square test of uniformity."""
    histograms = (_count_digits(values, counts, widths, position) for position in (1, 2))
    return all(
        10 * histogram.var() <= _CHI_SQUARE_CRITICAL_VALUE * histogram.mean() for histogram in histograms
    )


def _count_digits(values: np.ndarray, counts: np.ndarray, widths: np.ndarray, position: int) -> np.ndarray:
    """Return the (10,) row counts of the digit at the one-based `position` after the bin."""
    units = widths // 10**position
    has_digit = units > 0
    digits = values[has_digit] // units[has_digit] % 10
    return np.bincount(digits, counts[has_digit], minlength=10)


def _fit_normal_score_knots(
    token_centers: np.ndarray, token_counts: np.ndarray, low: int, high: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots and scores of the piecewise linear map from a code to its normal score.

    It is fitted to the (tokens,) centers and counts, so that no knot releases a real value.
    """
    # An uncapped point mass would put a step in the map, and distort it for all other values.
    max_weight = max(0.02, 3 / len(token_counts)) * token_counts.sum()
    weights = np.concatenate([[0.5, 0.5], np.minimum(token_counts, max_weight)])
    points = np.concatenate([[low, high], token_centers.clip(low, high)])
    knots, knot_indices = np.unique(points, return_inverse=True)
    masses = np.bincount(knot_indices, weights)
    midpoint_ranks = (np.cumsum(masses) - masses / 2) / masses.sum()
    scores = ndtri(midpoint_ranks).clip(-_MAX_ABS_NORMAL_SCORE, _MAX_ABS_NORMAL_SCORE)
    nearest_indices = np.abs(scores[:, None] - _KNOT_NORMAL_SCORES).argmin(axis=0)
    selected_indices = np.unique([0, *nearest_indices, len(knots) - 1])
    return knots[selected_indices], scores[selected_indices]
