"""The order-aware detector: one classifier of whole series, and one of rows in their context."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score

from tabdit.metrics._comparison import Comparison
from tabdit.metrics._derived_columns import iter_columns_with_derived
from tabdit.metrics._estimates import Estimate, bootstrap_score
from tabdit.metrics._features import Feature, iter_column_features, iter_context_features
from tabdit.metrics._models import is_trainable, make_catboost_model, stack_features
from tabdit.metrics._relations import iter_parent_features, iter_parent_relations, iter_row_relations

_MAX_SERIES_PER_SIDE = 20_000
_MAX_ROWS = 100_000
# The sizes of the training matrices in one fold. They bound the time on long and on wide tables.
_MAX_SERIES_MATRIX_SIZE = 4_000_000
_MAX_ROW_MATRIX_SIZE = 3_000_000
# Small tables get more folds, so that each model trains on nearly all series.
_MIN_FOLDS = 3
_MAX_FOLDS = 8
# The row model has less weight than the series model, because it also memorizes single entities.
_ROW_WEIGHT = 0.6
_MIN_SAMPLES_FOR_DEEP_TREES = 2500
_SHALLOW_PARAMETERS = {"iterations": 180, "depth": 3, "learning_rate": 0.08, "border_count": 31}
_DEEP_PARAMETERS = {"iterations": 100, "depth": 6, "learning_rate": 0.15, "border_count": 63}
_WIDE_PARAMETERS = {"iterations": 60, "depth": 4, "learning_rate": 0.2, "border_count": 31}
_SHARED_PARAMETERS = {
    "bootstrap_type": "No",
    "leaf_estimation_iterations": 1,
    "auto_class_weights": "Balanced",
}
_FEATURES_PER_SPLIT = 40
_MIN_FEATURE_FRACTION = 0.2
_MAX_WIDE_FEATURES = 100  # of a wide table, selected in each fold
_MAX_WIDE_ROWS = 20_000


@dataclass(frozen=True)
class Detection:
    accuracy: Estimate
    data: Comparison  # the series that were classified
    features: list[Feature]  # their (series,) statistics
    importances: pd.Series  # the fraction of the feature importance of each subject, in descending order

    @property
    def is_significant(self) -> bool:
        return self.accuracy.value - self.accuracy.margin > 0.5

    @property
    def score(self) -> Estimate:
        return Estimate(1 - max(0.0, 2 * self.accuracy.value - 1), 2 * self.accuracy.margin)


def measure_detection(data: Comparison, rng: np.random.Generator) -> Detection:
    """Classify each series as real or synthetic, with cross-validation that is grouped by entity."""
    # A same-key pair of empty series is identical, and would only bias the accuracy toward 0.5.
    entity_has_rows = np.bincount(data.entity_ids, data.lengths)[data.entity_ids] > 0
    data = data.select_series(np.flatnonzero(entity_has_rows | data.has_synthetic_parents))
    data = data.balance_sides(rng, _MAX_SERIES_PER_SIDE)
    relations = list(iter_row_relations(data))
    features = _compute_series_features(data, relations)
    matrix = stack_features([feature.values for feature in features] or [data.lengths])
    # A duplicate under another key leaks the opposite label too, so it is excluded from training.
    duplicate_pairs = np.column_stack([np.arange(len(matrix)), data.find_duplicates()])
    max_folds = _MIN_FOLDS if data.is_wide else _MAX_FOLDS
    fold_count = int(np.clip(2 * _MAX_SERIES_MATRIX_SIZE // matrix.size, _MIN_FOLDS, max_folds))
    folds = data.assign_folds(fold_count, rng)[duplicate_pairs]
    log_odds, importances = _cross_validate_classifier(
        matrix, data.sides, folds, _MAX_SERIES_MATRIX_SIZE, rng, is_wide=data.is_wide
    )
    subject_importances = list(zip([feature.subject for feature in features], importances, strict=False))

    if not data.has_independent_rows:
        row_log_odds, row_importances = _classify_rows(data, relations, duplicate_pairs, rng)
        log_odds += row_log_odds
        subject_importances += row_importances

    def compute_accuracy(weights: np.ndarray) -> float:
        return accuracy_score(data.sides, log_odds > 0, sample_weight=weights)

    accuracy = bootstrap_score(compute_accuracy, data.entity_ids, rng)
    importance_table = pd.DataFrame(subject_importances, columns=["subject", "importance"])
    totals = importance_table.groupby("subject")["importance"].sum()
    return Detection(accuracy, data, features, totals.sort_values(ascending=False) / (totals.sum() or 1))


def _compute_series_features(data: Comparison, relations: list[Feature]) -> list[Feature]:
    child_features = [
        Feature("length", "having no rows", "{value} of parents have no rows", "fraction", data.lengths == 0),
        Feature("length", "number of rows", "{value} rows per series", "mean", data.lengths),
    ]
    for column in iter_columns_with_derived(data):
        child_features += filter(_has_variance, iter_column_features(data, column))
    features = [
        *child_features,
        *(replace(relation, values=data.compute_means(relation.values)) for relation in relations),
        *iter_parent_features(data),
        *iter_parent_relations(data, child_features),
    ]
    return list(filter(_has_variance, features))


def _has_variance(feature: Feature) -> bool:
    values = feature.values[~np.isnan(feature.values)]
    return len(values) > 0 and values.min() != values.max()


def _classify_rows(
    data: Comparison, relations: list[Feature], duplicate_pairs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[str, float]]]:
    """Return the (series,) weighted mean log odds of a subsample of rows, and each feature's importance."""
    rows = np.sort(rng.permutation(len(data.series_indices))[: _MAX_WIDE_ROWS if data.is_wide else _MAX_ROWS])
    subjects = []
    matrix_columns = []
    for subject, values in _iter_row_features(data, relations):
        subjects.append(subject)
        matrix_columns.append(stack_features([values[rows]]))
    series_indices = data.series_indices[rows]
    folds = data.assign_folds(_MIN_FOLDS, rng)[duplicate_pairs]
    log_odds, importances = _cross_validate_classifier(
        np.hstack(matrix_columns),
        data.sides[series_indices],
        folds[series_indices],
        _MAX_ROW_MATRIX_SIZE,
        rng,
        is_wide=data.is_wide,
    )
    row_counts = np.bincount(series_indices, minlength=len(folds))
    totals = np.bincount(series_indices, log_odds, len(folds))
    return _ROW_WEIGHT * totals / np.maximum(row_counts, 1), list(zip(subjects, importances, strict=True))


def _iter_row_features(data: Comparison, relations: list[Feature]) -> Iterator[tuple[str, np.ndarray]]:
    yield "length", data.positions
    yield "length", data.lengths[data.series_indices] - data.positions
    for column in iter_columns_with_derived(data):
        for values in iter_context_features(data, column):
            yield column.quoted_caption, values
    for relation in relations:
        yield relation.subject, relation.values


def _cross_validate_classifier(
    matrix: np.ndarray,
    sides: np.ndarray,
    folds: np.ndarray,
    max_matrix_size: int,
    rng: np.random.Generator,
    *,
    is_wide: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (samples,) out-of-fold log odds of being synthetic, and the (features,) importances.

    `matrix` is (samples, features). `folds` is (samples, 2): the fold of a sample and of its duplicate.
    """
    sample_count, feature_count = matrix.shape
    log_odds = np.zeros(sample_count)
    importances = np.zeros(feature_count)
    for fold in np.unique(folds):
        is_test = folds[:, 0] == fold
        train_indices = rng.permutation(np.flatnonzero((folds != fold).all(axis=1)))
        train_indices = train_indices[: max_matrix_size // feature_count]
        train_matrix = matrix[train_indices]
        train_sides = sides[train_indices]
        if not is_trainable(train_matrix, train_sides):
            continue
        features = _select_features(train_matrix, train_sides) if is_wide else np.arange(feature_count)
        feature_fraction = min(1, max(_MIN_FEATURE_FRACTION, _FEATURES_PER_SPLIT / len(features)))
        is_small = len(train_indices) < _MIN_SAMPLES_FOR_DEEP_TREES
        tree_parameters = _SHALLOW_PARAMETERS if is_small else _DEEP_PARAMETERS
        tree_parameters = _WIDE_PARAMETERS if is_wide else tree_parameters
        model = make_catboost_model(rng, {**tree_parameters, **_SHARED_PARAMETERS, "rsm": feature_fraction})
        model.fit(train_matrix[:, features], train_sides)
        log_odds[is_test] = model.predict(matrix[np.ix_(is_test, features)], "RawFormulaVal")
        importances[features] += np.nan_to_num(model.feature_importances_)
    return log_odds, importances


def _select_features(matrix: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the columns of (samples, features) `matrix` with the largest Kolmogorov-Smirnov statistics."""
    values = np.ascontiguousarray(np.where(np.isnan(matrix), np.inf, matrix).T)
    order = values.argsort(axis=1)
    sorted_values = np.take_along_axis(values, order, axis=1)
    cdf_differences = np.cumsum((sides - sides.mean())[order], axis=1)[:, :-1]
    is_boundary = sorted_values[:, 1:] != sorted_values[:, :-1]
    statistics = np.where(is_boundary, np.abs(cdf_differences), -1).max(axis=1)
    return np.argsort(-statistics, kind="stable")[:_MAX_WIDE_FEATURES]
