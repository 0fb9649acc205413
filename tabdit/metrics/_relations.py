"""Named statistics of two columns, or of a parent and its series.

Only the strongest pairs are kept. They are selected on the pooled real and synthetic rows, without their
labels, so the selection leaks nothing about the detector's test series.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tabdit.metrics._comparison import REAL, SYNTHETIC, Column, Comparison
from tabdit.metrics._derived_columns import iter_columns_with_derived
from tabdit.metrics._features import Feature, get_display_label, iter_column_features, mask_missing

_MAX_PAIRS = 40
_MAX_PAIRS_PER_COLUMN = 6
_MAX_RULES_PER_KIND = 12
_MAX_INDICATORS = 6  # categories per column that are correlated with other columns
_SUBSAMPLE_ROW_COUNT = 5000
_MAX_RULE_COMPARISONS = 12_500_000  # column pairs times rows, unless that leaves fewer than _MIN_RULE_ROWS
_MIN_RULE_ROWS = 200
_MIN_RUNNING_TOTAL_FRACTION = 0.2
_MIN_INEQUALITY_FRACTION = 0.7


def compute_standardized_ranks(values: np.ndarray) -> np.ndarray:
    """Return ranks as z-scores, so that their mean product is Spearman's correlation. NaN gives 0."""
    ranks = pd.Series(values, dtype=float).rank()
    return ((ranks - ranks.mean()) / (ranks.std(ddof=0) or np.nan)).fillna(0).to_numpy(np.float32)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation of two (samples,) arrays, or 0 if either is constant."""
    if len(first) < 2 or not np.ptp(first) or not np.ptp(second):
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])


def iter_row_relations(data: Comparison) -> Iterator[Feature]:
    """Yield (rows,) features of the consistency between two cells of a row."""
    yield from _iter_rule_features(data)
    columns = list(_iter_numeric_columns(data, list(iter_columns_with_derived(data))))
    ranks = [compute_standardized_ranks(column.values) for column in columns]
    subsample = np.column_stack([column_ranks[_get_subsample_slice(data)] for column_ranks in ranks])
    name_codes = pd.factorize(pd.Series([column.name for column in columns], dtype=object))[0]
    has_different_sources = name_codes[:, None] != name_codes
    for i, j in _iter_strongest_pairs(np.triu(subsample.T @ subsample) * has_different_sources):
        first = columns[i]
        second = columns[j]
        is_present = ~np.isnan(first.values + second.values)
        distances, correlations = _compare_ranks(ranks[i], ranks[j], is_present, data.row_sides)
        feature = Feature(
            subject=first.quoted_caption,
            statistic="rank correlation with {argument}",
            template="the rank correlation with {argument} is {value}",
            unit="mean",
            values=distances,
            argument=second.quoted_caption,
            correlations=correlations,
            column_pair=frozenset([first.name, second.name]),
        )
        yield feature
        if not data.has_independent_rows:
            products = data.standardize_values(first.values) * data.standardize_values(second.values)
            side_means = pd.Series(data.compute_means(products)).groupby(data.sides).mean()
            yield replace(
                feature,
                statistic="correlation with {argument}",
                template="the correlation with {argument} within a series is {value}",
                values=products,
                correlations=(side_means[REAL], side_means[SYNTHETIC]),
            )


def iter_parent_features(data: Comparison) -> Iterator[Feature]:
    """Yield (series,) features of the parent's cells, and the time from its dates to its series."""
    parents = data.make_parent_comparison()
    time_column = data.time_column
    for column in parents.columns:
        for feature in iter_column_features(parents, column):
            yield replace(feature, subject=f"parent's {feature.subject}")
        if column.kind == "time" and time_column and time_column.kind == "time":
            for endpoint in ("first", "last"):
                yield Feature(
                    subject=time_column.quoted_caption,
                    statistic=f"time from the parent's {{argument}} to the {endpoint} row",
                    template=f"the {endpoint} row typically comes {{value}} after the parent's {{argument}}",
                    unit="duration",
                    values=data.aggregate_values(time_column.values, endpoint) - column.values,
                    argument=column.quoted_caption,
                )


def iter_parent_relations(data: Comparison, features: Sequence[Feature]) -> Iterator[Feature]:
    """Yield (series,) features of the consistency between the `features` of a series and its parent.

    Trees rarely find these interactions: permuting the parents leaves every marginal distribution unchanged.
    """
    columns = list(_iter_numeric_columns(data.make_parent_comparison(), data.parent_columns))
    if not columns or not features:
        return
    parent_ranks = np.column_stack([compute_standardized_ranks(column.values) for column in columns])
    feature_ranks = np.column_stack([compute_standardized_ranks(feature.values) for feature in features])
    for i, j in _iter_strongest_pairs(parent_ranks.T @ feature_ranks):
        column = columns[i]
        feature = features[j]
        is_present = ~np.isnan(column.values + feature.values)
        distances, correlations = _compare_ranks(
            parent_ranks[:, i], feature_ranks[:, j], is_present, data.sides
        )
        statistic = feature.statistic.format(argument=feature.argument)
        yield Feature(
            subject=feature.subject,
            statistic="rank correlation between {argument}",
            template="the rank correlation between {argument} is {value}",
            unit="mean",
            values=distances,
            argument=f"a series' {statistic} and its parent's {column.quoted_caption}",
            correlations=correlations,
        )


def _iter_numeric_columns(data: Comparison, columns: Sequence[Column]) -> Iterator[Column]:
    """Yield the quantitative columns, and indicators of missing values and of frequent categories."""
    for column in columns:
        is_missing = np.isnan(column.values)
        if column.kind != "category":
            yield column
        if is_missing.any() and not column.derivation:
            yield Column(column.name, "number", is_missing.astype(float), derivation="is missing")
        for code in range(min(column.rare_code, _MAX_INDICATORS)):
            derivation = f"is `{get_display_label(data, column, code)}`"
            yield Column(column.name, "number", (column.values == code).astype(float), derivation=derivation)


def _iter_strongest_pairs(correlations: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the indices of the largest absolute entries of a matrix, with a limit per row and column."""
    magnitudes = np.abs(correlations)
    row_counts = np.zeros(magnitudes.shape[0], int)
    column_counts = np.zeros(magnitudes.shape[1], int)
    for _ in range(_MAX_PAIRS):
        if not magnitudes.any():
            return
        i, j = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
        yield int(i), int(j)
        row_counts[i] += 1
        column_counts[j] += 1
        magnitudes[i, j] = 0
        magnitudes[row_counts >= _MAX_PAIRS_PER_COLUMN] = 0
        magnitudes[:, column_counts >= _MAX_PAIRS_PER_COLUMN] = 0


def _compare_ranks(
    first: np.ndarray, second: np.ndarray, is_present: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return the distances between two standardized ranks, and their real and synthetic correlation.

    All arrays are (samples,). Unlike the product, the distance is small wherever the ranks agree, so one
    tree split separates consistent from inconsistent samples.
    """
    distances = np.where(is_present, np.abs(first - np.sign(first @ second) * second), np.nan)

    def compute_side_correlation(side: int) -> float:
        is_selected = is_present & (sides == side)
        return compute_correlation(first[is_selected], second[is_selected])

    return distances, (compute_side_correlation(REAL), compute_side_correlation(SYNTHETIC))


def _get_subsample_slice(data: Comparison, row_count: int = _SUBSAMPLE_ROW_COUNT) -> slice:
    return slice(None, None, max(1, len(data.series_indices) // row_count))


def _check_running_total(totals: np.ndarray, abs_changes: np.ndarray, increments: np.ndarray) -> np.ndarray:
    abs_increments = np.abs(increments)
    errors = np.abs(abs_changes - abs_increments)
    return mask_missing((errors <= 1e-7 * np.abs(totals)) & (abs_increments > 0), errors)


def _check_inequality(lower: np.ndarray, _abs_changes: np.ndarray, upper: np.ndarray) -> np.ndarray:
    excess = lower - upper
    return mask_missing(excess <= 0, excess)


def _iter_rule_features(data: Comparison) -> Iterator[Feature]:
    """Yield (rows,) indicators of the running totals and inequalities that many rows satisfy, but not all."""
    columns = [column for column in data.columns if column.kind != "category"]
    if len(columns) < 2:
        return
    row_count = np.clip(_MAX_RULE_COMPARISONS // len(columns) ** 2, _MIN_RULE_ROWS, _SUBSAMPLE_ROW_COUNT)
    rows = _get_subsample_slice(data, int(row_count))
    abs_changes = [np.abs(data.compute_differences(column.values)) for column in columns]
    subsample = np.array([column.values[rows] for column in columns])  # (columns, rows)
    kinds = np.array([column.kind for column in columns])
    is_pair = (kinds[:, None] == kinds) & ~np.eye(len(columns), dtype=bool)
    for check_rule, relation, min_fraction in [
        (_check_running_total, "changes by exactly {argument}", _MIN_RUNNING_TOTAL_FRACTION),
        (_check_inequality, "less than or equal to {argument}", _MIN_INEQUALITY_FRACTION),
    ]:
        fractions = np.zeros(is_pair.shape)
        for i, values in enumerate(subsample):
            results = check_rule(values, abs_changes[i][rows], subsample)
            fractions[i] = (results == 1).sum(axis=1) / np.maximum((results >= 0).sum(axis=1), 1)
        candidates = np.argwhere(is_pair & (min_fraction <= fractions) & (fractions < 1))
        order = np.argsort(-fractions[tuple(candidates.T)], kind="stable")
        for i, j in candidates[order[:_MAX_RULES_PER_KIND]]:
            yield Feature(
                subject=columns[i].quoted_caption,
                statistic=f"fraction of rows with the rule: {relation}",
                template=f"{relation} in {{value}} of rows",
                unit="fraction",
                values=check_rule(columns[i].values, abs_changes[i], columns[j].values),
                argument=columns[j].quoted_caption,
            )
