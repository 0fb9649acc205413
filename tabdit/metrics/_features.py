"""Named statistics of one column in each series: the detector's inputs and the report's discrepancies."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from tabdit.metrics._comparison import Column, Comparison
from tabdit.metrics._formatting import Unit

HIDDEN_LABEL = "(a rare value)"

_MAX_CATEGORIES = 16
_MAX_TRANSITIONS = 10
_MAX_ENDPOINT_CATEGORIES = 3
_LAGS = (1, 2, 7)
_RESIDUAL_LAGS = (1, 7)
_DECIMAL_PLACES = range(-3, 7)
_REDUCTION_NAMES = {"median": "median", "min": "lowest", "max": "highest", "first": "first", "last": "last"}


@dataclass(frozen=True, eq=False)
class Feature:
    """A statistic of each series or row, and the templates that describe it."""

    subject: str  # the quoted caption of its column
    statistic: str  # a noun phrase such as "number of distinct values", which may contain {argument}
    template: str  # a statement such as "{value} distinct values per series", which may contain {argument}
    unit: Unit
    values: np.ndarray  # (series,) or (rows,)
    argument: str = (
        ""  # text from the user's table, which is no part of a template because it may have braces
    )
    correlations: tuple[float, float] | None = None  # real and synthetic, if the feature is a correlation
    column_pair: frozenset[Hashable] = frozenset()  # the names of the two correlated columns


def mask_missing(condition: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the boolean `condition` as floats, NaN where `values` is NaN."""
    return np.where(np.isnan(values), np.nan, condition)


def get_display_label(data: Comparison, column: Column, code: int) -> str:
    """Return the label of a category, or a placeholder if too few real entities have it."""
    if code == column.missing_code:
        return "(missing)"
    is_shown = code == column.rare_code or data.has_real_support(column.values == code)
    return column.labels[code] if is_shown else HIDDEN_LABEL


def iter_column_features(data: Comparison, column: Column) -> Iterator[Feature]:
    """Yield the (series,) statistics of `column`, the most interpretable first."""
    for feature in _iter_cell_features(data, column):
        yield replace(feature, values=data.compute_means(feature.values))
    if data.has_independent_rows:
        return
    make_feature = partial(Feature, column.quoted_caption)
    values = column.values
    distinct_counts = data.aggregate_values(values, "nunique")
    yield make_feature(
        "number of distinct values", "{value} distinct values per series", "mean", distinct_counts
    )
    if column.kind == "category":
        yield from _iter_category_sequence_features(data, column)
    else:
        yield from _iter_range_features(data, column)
        yield from _iter_shape_features(data, column)
    value_counts = pd.Series(values).groupby([data.series_indices, values]).transform("size").to_numpy(float)
    yield make_feature(
        "fraction of rows with its most frequent value",
        "a series' most frequent value fills {value} of its rows",
        "fraction",
        data.aggregate_values(value_counts, "max") / data.lengths,
    )
    is_missing = np.isnan(values).astype(float)
    if not column.derivation:
        for endpoint in ("first", "last"):
            yield make_feature(
                f"having no value in the {endpoint} row",
                f"missing in the {endpoint} row of {{value}} of series",
                "fraction",
                data.aggregate_values(is_missing, endpoint),
            )
    yield make_feature(
        "rate of switches between missing and filled",
        "switches between missing and filled in {value} of rows",
        "fraction",
        data.compute_means(np.abs(is_missing - data.shift_values(is_missing))),
    )


def _iter_cell_features(data: Comparison, column: Column) -> Iterator[Feature]:
    """Yield the (rows,) features that depend on a single cell."""
    make_feature = partial(Feature, column.quoted_caption)
    values = column.values
    if not column.derivation:
        yield make_feature(
            "fraction of missing values", "missing in {value} of rows", "fraction", np.isnan(values)
        )
    if column.kind == "category":
        for code in column.list_top_codes(_MAX_CATEGORIES):
            yield make_feature(
                "fraction of rows with `{argument}`",
                "`{argument}` in {value} of rows",
                "fraction",
                values == code,
                get_display_label(data, column, code),
            )
        if column.rare_code > _MAX_CATEGORIES:
            template = "the average frequency rank of a value (1 is the most frequent category) is {value}"
            yield make_feature("use of infrequent categories", template, "mean", values + 1)
        return
    template = "typically {value}" if data.has_independent_rows else "a series' mean is typically {value}"
    yield make_feature("mean", template, column.kind, values)
    if column.kind != "time":
        for sign, has_sign in [("zero", values == 0), ("negative", values < 0)]:
            yield make_feature(
                f"fraction of {sign} values",
                f"{sign} in {{value}} of rows",
                "fraction",
                mask_missing(has_sign, values),
            )
    if column.kind == "number" and not column.derivation:
        decimal_places = _count_decimal_places(values)
        yield make_feature(
            "number of decimal places",
            "{value} decimal places on average",
            "mean",
            np.maximum(decimal_places, 0),
        )
        yield make_feature(
            "fraction of multiples of 10",
            "a multiple of 10 in {value} of rows",
            "fraction",
            mask_missing(decimal_places < 0, decimal_places),
        )


def _count_decimal_places(values: np.ndarray) -> np.ndarray:
    """Return the decimal places that each of (rows,) `values` needs: 2 for 0.25, and -2 for 300."""
    decimal_places = np.where(np.isnan(values), np.nan, _DECIMAL_PLACES.stop)
    rows = np.flatnonzero(~np.isnan(values))
    for count in reversed(_DECIMAL_PLACES):
        is_exact = np.abs(values[rows].round(count) - values[rows]) <= 1e-12 * np.abs(values[rows])
        rows = rows[is_exact]
        decimal_places[rows] = count
    return decimal_places


def _iter_category_sequence_features(data: Comparison, column: Column) -> Iterator[Feature]:
    make_feature = partial(Feature, column.quoted_caption)
    codes = column.codes_with_missing
    for lag, relation in [(1, "same as the row before"), (2, "same as two rows before")]:
        lagged_codes = data.shift_values(codes, lag)
        yield make_feature(
            f"fraction of values that are the {relation}",
            f"{relation} in {{value}} of rows",
            "fraction",
            data.compute_means(mask_missing(codes == lagged_codes, lagged_codes)),
        )
    code_count = column.missing_code + 1
    transitions = data.shift_values(codes) * code_count + codes
    for transition in pd.Series(transitions).value_counts().index[:_MAX_TRANSITIONS]:
        labels = [get_display_label(data, column, code) for code in divmod(int(transition), code_count)]
        yield make_feature(
            "frequency of `{argument}`",
            "`{argument}` in {value} of consecutive row pairs",
            "fraction",
            data.compute_means(mask_missing(transitions == transition, transitions)),
            "` followed by `".join(labels),
        )
    for endpoint in ("first", "last"):
        endpoint_codes = data.aggregate_values(codes, endpoint)
        for code in pd.Series(endpoint_codes).value_counts().index[:_MAX_ENDPOINT_CATEGORIES]:
            yield make_feature(
                f"having `{{argument}}` in the {endpoint} row",
                f"`{{argument}}` comes {endpoint} in {{value}} of series",
                "fraction",
                mask_missing(endpoint_codes == code, endpoint_codes),
                get_display_label(data, column, int(code)),
            )
        yield make_feature(
            f"use of an infrequent {endpoint} value",
            f"the {endpoint} value's average frequency rank (1 is the most frequent category) is {{value}}",
            "mean",
            endpoint_codes + 1,
        )


def _iter_range_features(data: Comparison, column: Column) -> Iterator[Feature]:
    """Yield the location and spread of a quantitative column, and of its differences."""
    assert column.kind != "category"
    make_feature = partial(Feature, column.quoted_caption)
    differences = data.compute_differences(column.values)
    difference_unit: Unit = "duration" if column.kind == "time" else column.kind
    for verb, condition in [("falls", differences < 0), ("stays the same", differences == 0)]:
        yield make_feature(
            f"fraction of rows in which the value {verb}",
            f"{verb} from one row to the next {{value}} of the time",
            "fraction",
            data.compute_means(mask_missing(condition, differences)),
        )
    summaries = {reduction: data.aggregate_values(column.values, reduction) for reduction in _REDUCTION_NAMES}
    for reduction, name in _REDUCTION_NAMES.items():
        template = f"a series' {name} value is typically {{value}}"
        yield make_feature(f"{name} value", template, column.kind, summaries[reduction])
    spreads = {
        "range": summaries["max"] - summaries["min"],
        "standard deviation": data.aggregate_values(column.values, "std"),
    }
    for statistic, values in spreads.items():
        template = f"the {statistic} within a series is typically {{value}}"
        yield make_feature(statistic, template, difference_unit, values)
    statistic = "mean absolute change from row to row"
    template = f"the {statistic} is typically {{value}}"
    yield make_feature(statistic, template, difference_unit, data.compute_means(np.abs(differences)))
    for reduction in ("min", "max", "median"):
        statistic = f"{_REDUCTION_NAMES[reduction]} change from row to row"
        template = f"a series' {statistic} is typically {{value}}"
        yield make_feature(
            statistic, template, difference_unit, data.aggregate_values(differences, reduction)
        )


def _iter_shape_features(data: Comparison, column: Column) -> Iterator[Feature]:
    """Yield the scale-free statistics of a quantitative column."""
    make_feature = partial(Feature, column.quoted_caption)
    z_scores = data.standardize_values(column.values)
    for lag in _LAGS:
        statistic = f"autocorrelation at lag {lag}"
        autocorrelation = data.compute_autocorrelation(z_scores, lag)
        yield make_feature(statistic, f"the {statistic} is {{value}}", "mean", autocorrelation)
    trend = data.compute_means(z_scores * data.standardize_values(data.positions.astype(float)))
    yield make_feature(
        "upward trend", "the trend (correlation with the row number) is {value}", "mean", trend
    )
    if data.time_column and column.name != data.time_label:
        # The mean over all series at each time captures common effects, such as a holiday.
        common_component = pd.Series(z_scores).groupby(data.time_column.values).transform("mean").to_numpy()
        yield make_feature(
            "tendency to move with the other series",
            "how much series rise and fall together over time (a correlation) is {value}",
            "mean",
            data.compute_means(z_scores * data.standardize_values(common_component)),
        )
        residuals = data.standardize_values(z_scores - common_component)
        for lag in _RESIDUAL_LAGS:
            statistic = f"autocorrelation at lag {lag} (net of the time pattern that all series share)"
            autocorrelation = data.compute_autocorrelation(residuals, lag)
            yield make_feature(statistic, f"the {statistic} is {{value}}", "mean", autocorrelation)
    skewness = data.compute_means(z_scores * z_scores * z_scores)
    yield make_feature("skewness", "the skewness within a series is {value}", "mean", skewness)


def iter_context_features(data: Comparison, column: Column) -> Iterator[np.ndarray]:
    """Yield (rows,) arrays of each cell and of its relation to the other rows of its series."""
    is_category = column.kind == "category"
    values = column.codes_with_missing if is_category else column.values
    yield values
    yield data.shift_values(values)
    times = data.time_column.values if data.time_column else data.positions
    times_by_value = pd.Series(times, dtype=float).groupby([data.series_indices, values], sort=False)
    yield times_by_value.cumcount().to_numpy(float)
    yield times_by_value.diff().to_numpy()
    if is_category:
        yield times_by_value.transform("size").to_numpy(float) / data.lengths[data.series_indices]
        return
    yield data.compute_differences(values)
    yield data.standardize_values(values)
    if column.kind == "number" and not column.derivation:
        yield _count_decimal_places(values)
