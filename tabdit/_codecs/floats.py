"""Separate the decimal digits of floats from the rounding error in their last bits.

`magnitudes` are the absolute values of a column's distinct nonzero floats.
"""

import math

import numpy as np

from tabdit._codecs.grid import (
    MAX_DECIMAL_DIGITS,
    LinearGrid,
    LogarithmicGrid,
    fit_linear_grid,
    fit_logarithmic_grid,
)

# Floats without a decimal grid keep this many digits of their spread, and half as many of small values.
_SIGNIFICANT_DIGITS = 6
# The error of a sum of decimal numbers is at most this fraction of the column's median magnitude.
_RELATIVE_ROUNDING_ERROR = 1e-12
# A rounding error must also be far below a cent, and far below the last digit.
_MAX_ABSOLUTE_ERROR = 1e-5
_MAX_LAST_DIGIT_ERROR = 1e-4
_MAX_NOISY_FRACTION = 0.05
_MIN_NOISY_DIGITS = 10
_MIN_MAGNITUDE = 1e-300


def _find_last_digits(magnitudes: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the decimal exponent of each magnitude's last digit, and its number of significant digits."""
    leading_exponents = np.floor(np.log10(magnitudes))
    mantissas = magnitudes / 10.0**leading_exponents
    summation_error = _RELATIVE_ROUNDING_ERROR * np.quantile(magnitudes, 0.5)
    relative_errors = np.minimum(
        summation_error / np.maximum(magnitudes, summation_error),
        _MAX_ABSOLUTE_ERROR / np.maximum(magnitudes, _MAX_ABSOLUTE_ERROR),
    )
    digit_counts = np.full(len(magnitudes), MAX_DECIMAL_DIGITS + 1)
    for digit_count in range(MAX_DECIMAL_DIGITS, 0, -1):
        scaled = mantissas * 10.0 ** (digit_count - 1)
        tolerances = np.maximum(epsilon * scaled, np.minimum(relative_errors * scaled, _MAX_LAST_DIGIT_ERROR))
        digit_counts[np.abs(scaled - np.rint(scaled)) <= tolerances] = digit_count
    return (leading_exponents - digit_counts + 1).astype(np.int64), digit_counts


def _infer_decimal_exponent(magnitudes: np.ndarray, epsilon: float) -> int | None:
    """Return the exponent of the column's last decimal digit, or None if its floats use all their digits."""
    exponents, digit_counts = _find_last_digits(magnitudes, epsilon)
    is_long = digit_counts >= _MIN_NOISY_DIGITS
    if not is_long.all():
        is_noisy = is_long & (exponents < exponents[~is_long].min() - 3)
        # The digits of a sum that should be zero are meaningless, however many such sums there are.
        max_cancellation_error = 1e3 * _RELATIVE_ROUNDING_ERROR * np.quantile(magnitudes[~is_long], 0.5)
        noisy_count = (is_noisy & (magnitudes >= max_cancellation_error)).sum()
        max_noisy_count = max(_MAX_NOISY_FRACTION * len(magnitudes), 1 if len(magnitudes) >= 10 else 0)
        if noisy_count <= max_noisy_count:
            return int(exponents[~is_noisy].min())
    return int(exponents.min()) if digit_counts.max() < MAX_DECIMAL_DIGITS else None


def _choose_fallback_exponent(floats: np.ndarray, magnitudes: np.ndarray) -> int:
    # Halving prevents an overflow of the interquartile range.
    low, high = np.quantile(floats / 2, [0.25, 0.75])
    spread_exponent = math.floor(math.log10(high - low or magnitudes.max()) + math.log10(2))
    # If all values have the same sign, even the smallest must not round to zero.
    small_magnitude = np.quantile(magnitudes, 0.05 if floats.min() < 0 < floats.max() else 0)
    small_exponent = math.floor(math.log10(small_magnitude))
    return min(spread_exponent - _SIGNIFICANT_DIGITS, small_exponent - _SIGNIFICANT_DIGITS // 2 + 1)


def fit_float_grid(floats: np.ndarray, effective_count: float) -> tuple[LinearGrid | LogarithmicGrid, bool]:
    """Return the grid of finite `floats`, and whether they are float32 values in a wider dtype."""
    has_narrow_dtype = floats.dtype.itemsize < 8
    floats = floats.astype(np.float64)
    magnitudes = np.abs(floats[np.abs(floats) > _MIN_MAGNITUDE])
    if not len(magnitudes) or (magnitudes.max() <= 2**53 and (floats == np.rint(floats)).all()):
        return fit_linear_grid(np.rint(floats), 0, effective_count) or LinearGrid(), False

    exponent = None if has_narrow_dtype else _infer_decimal_exponent(magnitudes, 3 * np.finfo(np.float64).eps)
    max_digits = MAX_DECIMAL_DIGITS
    is_float32 = False
    if exponent is None:
        exponent = _choose_fallback_exponent(floats, magnitudes)
        max_digits = _SIGNIFICANT_DIGITS + 1
        is_in_range = magnitudes.max() <= float(np.finfo(np.float32).max)
        is_float32 = bool(is_in_range and (floats.astype(np.float32) == floats).all())
        if is_float32:
            exponents, _ = _find_last_digits(magnitudes, float(np.finfo(np.float32).eps))
            exponent = max(int(exponents.min()), exponent)
    grid = (
        fit_linear_grid(floats, min(exponent, 0), effective_count)
        or fit_linear_grid(floats, exponent, effective_count)
        or fit_logarithmic_grid(floats, max_digits)
    )
    return grid, is_float32 and not has_narrow_dtype
