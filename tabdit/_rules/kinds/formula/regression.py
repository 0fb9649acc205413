"""Sparse least squares, with coefficients rounded to the simplest numbers that fit."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

# A feature is added if its squared t statistic is at least this.
_MIN_T_SQUARED = 10
# A feature is kept if the residual sum of squares grows by this factor without it.
_MIN_RESIDUAL_GROWTH = 1.25
# Of equally good features, the first is selected.
_INDEX_PENALTY = 1e-7
# A feature with a smaller fraction of its variance left is a linear function of the selected ones.
_MIN_UNEXPLAINED_FRACTION = 1e-12
_TRIMMED_FRACTION = 0.08
_MAX_TRIMMING_ROUNDS = 3
# Rows are trimmed only if that divides the residual variance by this, which it does not for normal errors.
_MIN_TRIMMING_GAIN = 4
_MAX_SIGNIFICANT_DIGITS = 12
_MIN_RELATIVE_ERROR = 1e-10
_MAX_DENOMINATOR = 1000


class LinearFit(NamedTuple):
    coefficients: np.ndarray  # (features + 1,); the last is the intercept
    unit_variances: np.ndarray  # (features + 1,) the coefficients' variances for a residual variance of 1
    residuals: np.ndarray  # (rows,)


def fit_least_squares(features: np.ndarray, targets: np.ndarray, rows: np.ndarray | slice) -> LinearFit:
    """Fit the (rows,) `targets` to (rows, features) `features` in `rows`. Residuals cover all rows."""
    means = features[rows].mean(axis=0)
    deviations = features[rows] - means
    norms = np.linalg.norm(deviations, axis=0).clip(min=np.finfo(float).tiny)
    inverse = np.linalg.pinv(deviations / norms) / norms[:, None]  # (features, rows)
    target_mean = targets[rows].mean()
    slopes = inverse @ (targets[rows] - target_mean)
    residuals = targets - target_mean - (features - means) @ slopes
    intercept_variance = 1 / len(deviations) + np.square(means @ inverse).sum()
    unit_variances = np.append(np.square(inverse).sum(axis=1), intercept_variance)
    return LinearFit(np.append(slopes, target_mean - means @ slopes), unit_variances, residuals)


def select_features_forward(
    features: np.ndarray, targets: np.ndarray, max_count: int, resolution: float
) -> list[int]:
    """Return columns of (rows, features) `features` in the order in which they reduce the residual most.

    The selection stops once the (rows,) `targets` are explained to within their `resolution`.
    """
    remainders = np.ascontiguousarray((features - features.mean(axis=0)).T)  # (features, rows)
    min_norms = _MIN_UNEXPLAINED_FRACTION * np.einsum("fr,fr->f", remainders, remainders)
    preferences = 1 - _INDEX_PENALTY * np.arange(len(remainders))
    residuals = targets - targets.mean()
    selected: list[int] = []
    while len(selected) < max_count and np.abs(residuals).max() > resolution / 2:
        norms = np.einsum("fr,fr->f", remainders, remainders)
        gains = np.square(remainders @ residuals) / np.where(norms > min_norms, norms, np.inf)
        best = int((gains * preferences).argmax())
        if gains[best] * len(targets) <= _MIN_T_SQUARED * (residuals @ residuals):
            break
        direction = remainders[best] / np.sqrt(norms[best])
        residuals = residuals - (direction @ residuals) * direction
        remainders -= np.outer(remainders @ direction, direction)
        selected.append(best)
    return selected


def find_sparse_fit(
    features: np.ndarray, targets: np.ndarray, max_count: int, resolution: float, max_error: float
) -> list[int] | None:
    """Return few columns of (rows, features) `features` that give nearly all `targets` within `max_error`."""
    is_inlier = np.ones(len(targets), bool)
    for _ in range(_MAX_TRIMMING_ROUNDS):
        selected = select_features_forward(features[is_inlier], targets[is_inlier], max_count, resolution)
        if not selected:
            return None
        errors = np.abs(fit_least_squares(features[:, selected], targets, is_inlier).residuals)
        if errors[is_inlier].max() <= max_error:
            return _eliminate_features(features[is_inlier], targets[is_inlier], selected, resolution)
        is_inlier = errors <= np.quantile(errors, 1 - _TRIMMED_FRACTION)
        if _MIN_TRIMMING_GAIN * np.square(errors[is_inlier]).mean() > np.square(errors).mean():
            return None
    return None


def _eliminate_features(
    features: np.ndarray, targets: np.ndarray, selected: list[int], resolution: float
) -> list[int]:
    """Drop the `selected` features that those selected after them made unnecessary."""
    selected = sorted(selected)
    while len(selected) > 1:
        fit = fit_least_squares(features[:, selected], targets, slice(None))
        growths = np.square(fit.coefficients[:-1]) / fit.unit_variances[:-1]
        residual_sum = max(fit.residuals @ fit.residuals, resolution**2)
        if growths.min() >= (_MIN_RESIDUAL_GROWTH - 1) * residual_sum:
            break
        del selected[int(growths.argmin())]
    return selected


def round_coefficients(
    features: np.ndarray, targets: np.ndarray, z_score: float
) -> tuple[list[Fraction], float, float]:
    """Return the simplest slopes within `z_score` standard errors, the intercept, and its margin of error.

    `features` is (rows, features). The most precise slope is rounded first, and the others are fitted again.
    """
    slopes: dict[int, Fraction] = {}
    free_indices = list(range(features.shape[1]))
    while True:
        fit = fit_least_squares(features[:, free_indices], targets, slice(None))
        margins = z_score * fit.residuals.std() * np.sqrt(fit.unit_variances)
        margins = margins.clip(min=_MIN_RELATIVE_ERROR * np.abs(fit.coefficients))
        if not free_indices:
            return [slopes[index] for index in sorted(slopes)], fit.coefficients[-1], margins[-1]
        precisions = np.abs(fit.coefficients) / margins.clip(min=np.finfo(float).tiny)
        position = int(precisions[:-1].argmax())
        index = free_indices.pop(position)
        slopes[index] = find_simplest_number(fit.coefficients[position], margins[position])
        targets = targets - float(slopes[index]) * features[:, index]


def find_simplest_number(value: float, margin: float) -> Fraction:
    """Return the decimal or the fraction with the fewest digits that is within `margin` of `value`."""
    if abs(value) <= margin:
        return Fraction(0)
    decimals = (Fraction(f"{value:.{digits}e}") for digits in range(_MAX_SIGNIFICANT_DIGITS))
    decimal = next((number for number in decimals if abs(number - value) <= margin), None)
    candidates = [decimal or Fraction(f"{value:.{_MAX_SIGNIFICANT_DIGITS}e}")]
    for exponent in range(1, len(str(_MAX_DENOMINATOR))):
        fraction = Fraction(value).limit_denominator(10**exponent)
        if fraction and abs(fraction - value) <= margin:
            candidates.append(fraction)
    return min(candidates, key=count_digits)


def count_digits(number: Fraction) -> int:
    """Return the significant digits of a decimal, or the digits of a fraction's two parts. 0 has none."""
    scaled = abs(number) * 10 ** math.ceil(math.log2(number.denominator))
    if scaled.denominator == 1:
        return len(str(scaled.numerator).strip("0"))
    return len(str(abs(number.numerator)).rstrip("0")) + len(str(number.denominator).rstrip("0"))
