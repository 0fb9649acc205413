"""Machine learning efficacy: train on synthetic data, and test on real data."""

from collections.abc import Hashable
from typing import Literal

import numpy as np
from sklearn.metrics import r2_score, recall_score

from tabdit.metrics._comparison import REAL, SYNTHETIC, Column, Comparison
from tabdit.metrics._estimates import Estimate, bootstrap_score
from tabdit.metrics._models import is_trainable, make_catboost_model, stack_features
from tabdit.metrics._paper_features import compute_paper_features

Task = Literal["auto", "classification", "regression"]

_FOLD_COUNT = 4
_MIN_LABELED_ENTITIES = 2 * _FOLD_COUNT
_PARAMETERS = {"iterations": 120, "depth": 4, "learning_rate": 0.12, "border_count": 63}
_MAX_INTEGER_CLASSES = 10  # an integer target with more distinct values is a regression target


class PredictionProblem:
    """Predict a parent column from the series, or a column of independent rows from the other columns."""

    def __init__(self, data: Comparison, target: Hashable, task: Task) -> None:
        target_column = _find_target_column(data, target)
        labeled_indices = np.flatnonzero(~np.isnan(target_column.values) & (data.lengths > 0))
        data = data.select_series(labeled_indices)
        for side, table_name in [(REAL, "real"), (SYNTHETIC, "synthetic")]:
            labeled_count = len(data.find_series(side))
            if labeled_count < _MIN_LABELED_ENTITIES:
                raise ValueError(
                    f"The target {target!r} is non-missing for only {labeled_count} {table_name} entities "
                    f"with rows, and {_MIN_LABELED_ENTITIES} are needed. Choose another target, or pass more "
                    "entities."
                )
        self._data = data
        self._targets = target_column.values[labeled_indices]
        self.is_regression = _is_regression(target_column, self._targets[data.find_series(REAL)], task)
        input_columns = [
            column for column in data.columns if not (data.has_independent_rows and column.name == target)
        ]
        if not input_columns:
            raise ValueError(f"The tables have no column to predict {target!r} from. Pass more columns.")
        self._features = stack_features(compute_paper_features(data, input_columns))

    def measure_efficacy(self, training_side: int, rng: np.random.Generator) -> Estimate:
        """Return the score on the real targets of models trained on other entities of `training_side`."""
        folds = self._data.assign_folds(_FOLD_COUNT, rng)
        is_real = self._data.sides == REAL
        predictions = np.zeros(len(folds))
        for fold in np.unique(folds[is_real]):
            is_train = (folds != fold) & (self._data.sides == training_side)
            is_test = (folds == fold) & is_real
            predictions[is_test] = self._fit_and_predict(is_train, is_test, rng)
        targets = self._targets[is_real]
        predictions = predictions[is_real]

        def compute_score(weights: np.ndarray) -> float:
            if self.is_regression:
                return r2_score(targets, predictions, sample_weight=weights)
            codes = np.unique([targets, predictions], return_inverse=True)[1]
            true_codes, predicted_codes = codes.reshape(2, -1)
            return recall_score(
                true_codes,
                predicted_codes,
                labels=np.unique(true_codes),
                average="macro",
                sample_weight=weights,
            )

        return bootstrap_score(compute_score, self._data.entity_ids[is_real], rng)

    def _fit_and_predict(
        self, is_train: np.ndarray, is_test: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        features = self._features[is_train]
        targets = self._targets[is_train]
        test_features = self._features[is_test]
        if not is_trainable(features, targets):
            return np.full(len(test_features), targets.mean() if self.is_regression else targets[0])
        if self.is_regression:
            # CatBoost stores targets as float32, which is too coarse for large values in a narrow range.
            offset = targets.mean()
            model = make_catboost_model(rng, _PARAMETERS, is_regression=True)
            return model.fit(features, targets - offset).predict(test_features) + offset
        classes, codes = np.unique(targets, return_inverse=True)
        model = make_catboost_model(rng, {**_PARAMETERS, "auto_class_weights": "Balanced"})
        return classes[model.fit(features, codes).predict(test_features).ravel()]


def _find_target_column(data: Comparison, target: Hashable) -> Column:
    columns = data.columns if data.has_independent_rows else data.parent_columns
    candidates = {column.name: column for column in columns}
    if isinstance(target, Hashable) and target in candidates:
        return candidates[target]
    if not data.has_independent_rows and not candidates:
        raise ValueError(
            f"With a key, the target {target!r} must be a column of the parent table. Pass that table as "
            "`parent`, or omit `key` to predict a column from the rest of its row."
        )
    table_name = "real" if data.has_independent_rows else "parent"
    raise ValueError(
        f"The target {target!r} is not a column of the {table_name} table, or holds identifiers. "
        f"Choose one of {list(candidates)}."
    )


def _is_regression(column: Column, real_targets: np.ndarray, task: Task) -> bool:
    if task not in ("auto", "classification", "regression"):
        raise ValueError(f"task must be 'auto', 'classification' or 'regression', not {task!r}.")
    distinct = np.unique(real_targets)
    if len(distinct) < 2:
        raise ValueError(
            f"The target {column.name!r} has one value in the real table, once rare categories are pooled, "
            "so there is nothing to predict. Choose another target, or pass more entities."
        )
    if column.kind == "category" and task == "regression":
        raise ValueError(f"The target {column.name!r} holds categories. Use task='classification'.")
    if task != "auto":
        return task == "regression"
    is_integer = column.kind == "number" and not (distinct % 1).any()
    has_integer_classes = is_integer and len(distinct) <= _MAX_INTEGER_CLASSES
    return not (column.kind == "category" or has_integer_classes)
