"""Find and describe the statistics that differ significantly between the real and the synthetic data."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import kolmogorov, ndtr

from tabdit.metrics._comparison import DISPLAY_POLICY, REAL, SYNTHETIC
from tabdit.metrics._detection import Detection
from tabdit.metrics._features import Feature
from tabdit.metrics._formatting import format_quantity
from tabdit.metrics._relations import compute_correlation, compute_standardized_ranks

_MAX_DISCREPANCIES = 12
_MAX_PER_COLUMN = 3
_MAX_CORRELATIONS = 4
# Family-wise error rates. Once the detector has shown a difference, a false positive costs less.
_ALPHA = 0.01
_ALPHA_AFTER_DETECTION = 0.3
_MIN_EFFECT_SIZE = 0.04
_MIN_CORRELATION_DIFFERENCE = 0.1
_REDUNDANT_CORRELATION = 0.7  # features that are correlated beyond this describe the same discrepancy
_CORRELATION_WEIGHT = 0.75  # correlations are harder to act on than the statistics of one column


class _Discrepancy(NamedTuple):
    feature: Feature
    description: str
    effect_size: float  # the Kolmogorov-Smirnov statistic times the fraction of non-missing values
    priority: float


def find_discrepancies(detection: Detection) -> pd.DataFrame:
    """Return the statistics that individually separate the sides, in descending order of accuracy."""
    selected: list[_Discrepancy] = []
    for candidate in sorted(_test_features(detection), key=lambda candidate: -candidate.priority):
        if len(selected) == _MAX_DISCREPANCIES:
            break
        if not _is_redundant(candidate.feature, [discrepancy.feature for discrepancy in selected]):
            selected.append(candidate)
    rows = [
        (discrepancy.feature.subject, discrepancy.description, (1 + discrepancy.effect_size) / 2)
        for discrepancy in selected
    ]
    table = pd.DataFrame(rows, columns=["about", "finding", "accuracy"])
    return table.sort_values("accuracy", ascending=False, kind="stable", ignore_index=True)


def format_discrepancies(discrepancies: pd.DataFrame) -> str:
    heading = "Discrepancies (the synthetic value first, then the real one):"
    return "\n".join([heading, *(f"- {row.about}: {row.finding}" for row in discrepancies.itertuples())])


def _test_features(detection: Detection) -> list[_Discrepancy]:
    """Return the features whose two-sample test is significant after a Bonferroni correction."""
    sides = detection.data.sides
    family_alpha = _ALPHA_AFTER_DETECTION if detection.is_significant else _ALPHA
    alpha = family_alpha / max(len(detection.features), 1)
    discrepancies = []
    subject_counts: Counter[str] = Counter()
    for feature in detection.features:
        subject_counts[feature.subject] += 1
        is_present = ~np.isnan(feature.values)
        real = feature.values[is_present & (sides == REAL)].astype(float)
        synthetic = feature.values[is_present & (sides == SYNTHETIC)].astype(float)
        if min(len(real), len(synthetic)) < 2 * DISPLAY_POLICY.min_support:
            continue
        ks_statistic, p_value = _test_two_samples(*map(_round_to_float32_precision, (real, synthetic)))
        effect_size = ks_statistic * is_present.mean()
        if effect_size < _MIN_EFFECT_SIZE:
            continue
        if p_value < alpha and (description := _describe_difference(feature, real, synthetic)):
            # A column's most interpretable features come first, and get up to 10% more weight.
            order_weight = 1 - min(subject_counts[feature.subject], 20) / 200
            weight = _CORRELATION_WEIGHT if feature.correlations else order_weight
            discrepancies.append(_Discrepancy(feature, description, effect_size, effect_size * weight))
    return discrepancies


def _test_two_samples(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the Kolmogorov-Smirnov statistic, and the joint asymptotic p-value of it and Mann-Whitney's U.

    The latter has more power for an error that only some series have. SciPy's tests take milliseconds each,
    and a wide table has thousands of features.
    """
    _, codes, counts = np.unique(np.concatenate([first, second]), return_inverse=True, return_counts=True)
    first_counts = np.bincount(codes[: len(first)], minlength=len(counts))
    frequency_differences = first_counts / len(first) - (counts - first_counts) / len(second)
    ks_statistic = float(np.abs(np.cumsum(frequency_differences)).max())
    root_size = np.sqrt(len(first) * len(second) / len(codes))
    ks_p_value = kolmogorov((root_size + 0.12 + 0.11 / root_size) * ks_statistic)  # Stephens's correction
    mid_ranks = np.cumsum(counts) - counts / 2
    z_score = root_size * abs(frequency_differences @ mid_ranks) / (mid_ranks[codes].std(ddof=1) or np.inf)
    return ks_statistic, 2 * float(min(ks_p_value, 2 * ndtr(-z_score)))


def _is_redundant(feature: Feature, selected: list[Feature]) -> bool:
    if feature.correlations:
        pairs = [other.column_pair for other in selected if other.correlations]
        if len(pairs) >= _MAX_CORRELATIONS or (feature.column_pair and feature.column_pair in pairs):
            return True
    related = [other for other in selected if _get_base_subject(other) == _get_base_subject(feature)]
    if len(related) >= _MAX_PER_COLUMN:
        return True
    ranks = compute_standardized_ranks(feature.values)
    return any(
        abs(compute_correlation(ranks, compute_standardized_ranks(other.values))) >= _REDUNDANT_CORRELATION
        for other in related
    )


def _get_base_subject(feature: Feature) -> str:
    """Return the subject without its derivation: a date's delta and weekday often show the same error."""
    return feature.subject.partition("` (")[0].removesuffix("`")


def _round_to_float32_precision(values: np.ndarray) -> np.ndarray:
    """Round as the trees do. Beyond that precision, equal means differ by rounding error."""
    mantissas, exponents = np.frexp(values.round(12))
    return np.ldexp(mantissas.round(7), exponents)


def _describe_difference(feature: Feature, real: np.ndarray, synthetic: np.ndarray) -> str | None:
    """Return a sentence that compares two (series,) samples, or None if the difference would not show."""
    if feature.correlations:
        real_correlation, synthetic_correlation = feature.correlations
        if abs(real_correlation - synthetic_correlation) >= _MIN_CORRELATION_DIFFERENCE:
            return _format_finding(
                feature, [format_quantity(value, "mean") for value in feature.correlations]
            )
        return None

    compute_center = np.mean if feature.unit in ("fraction", "mean") else np.median
    centers = np.array([compute_center(real), compute_center(synthetic)])
    # At least `min_support` entities lie beyond each quantile.
    tail = max(0.1, DISPLAY_POLICY.min_support / len(real))
    intervals = np.array([np.quantile(values, [tail, 1 - tail]) for values in (real, synthetic)])
    widths = np.ptp(intervals, axis=1)
    # For a fraction that is 0 in many series, the mean is more informative than the interval.
    is_sparse = feature.unit == "fraction" and not intervals[:, 0].any()
    min_shift = 0.25 * centers.max() if is_sparse else 0.25 * np.ptp(widths) + 0.15 * widths.min()
    if np.ptp(centers) >= min_shift:
        finding = _format_finding(feature, [format_quantity(center, feature.unit) for center in centers])
        if finding:
            return finding
    if np.ptp(intervals, axis=0).max() < 0.15 * widths.max():
        return None
    interval_texts = [
        " to ".join(dict.fromkeys(format_quantity(bound, feature.unit) for bound in bounds))
        for bounds in intervals
    ]
    suffix = f" (percentiles {100 * tail:.0f} to {100 - 100 * tail:.0f})"
    return _format_finding(feature, interval_texts, suffix)


def _format_finding(feature: Feature, side_texts: list[str], suffix: str = "") -> str | None:
    if side_texts[REAL] == side_texts[SYNTHETIC]:
        return None
    statement = feature.template.format(value=side_texts[SYNTHETIC], argument=feature.argument)
    return f"{statement}, real {side_texts[REAL]}{suffix}"
