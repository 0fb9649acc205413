"""MLD-TS of the TabDiT paper: the accuracy of a detector that ignores the order of rows."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from tabdit.metrics._comparison import Comparison
from tabdit.metrics._models import is_trainable, make_catboost_model, stack_features
from tabdit.metrics._paper_features import compute_paper_features, encode_ordinal

_TREE_COUNTS = (10, 15, 20)
_DEPTHS = (10, 15)
# With a fixed learning rate, each smaller model is a prefix of the largest. CatBoost's default rate depends
# on the tree count, and is 0.18 to 0.41 for 175 to 285 series, 0.5 for thousands.
_LEARNING_RATE = 0.5
_FOLD_COUNT = 5  # one fold is the test set, and one fold of the remainder is the validation set


def measure_paper_accuracy(data: Comparison, rng: np.random.Generator) -> float:
    """Return the test accuracy of the model that a grid search selects."""
    data = data.drop_empty_series().balance_sides(rng)
    features = compute_paper_features(data, data.columns)
    if data.has_synthetic_parents:
        features += map(encode_ordinal, data.parent_columns)
    matrix = stack_features(features)
    is_test = data.assign_folds(_FOLD_COUNT, rng) == 0
    is_validation = np.zeros_like(is_test)
    is_validation[~is_test] = data.select_series(np.flatnonzero(~is_test)).assign_folds(_FOLD_COUNT, rng) == 0

    def compute_accuracies(
        is_train: np.ndarray, is_evaluated: np.ndarray, tree_counts: Sequence[int], depth: int
    ) -> list[float]:
        if not is_trainable(matrix[is_train], data.sides[is_train]):
            return [0.5] * len(tree_counts)
        parameters = {"iterations": max(tree_counts), "depth": depth, "learning_rate": _LEARNING_RATE}
        model = make_catboost_model(rng, parameters).fit(matrix[is_train], data.sides[is_train])
        return [
            np.mean(model.predict(matrix[is_evaluated], ntree_end=tree_count) == data.sides[is_evaluated])
            for tree_count in tree_counts
        ]

    is_train = ~is_test & ~is_validation
    validation_accuracies = np.transpose(  # (tree counts, depths)
        [compute_accuracies(is_train, is_validation, _TREE_COUNTS, depth) for depth in _DEPTHS]
    )
    best_tree_count, best_depth = list(product(_TREE_COUNTS, _DEPTHS))[validation_accuracies.argmax()]
    return float(compute_accuracies(~is_test, is_test, [best_tree_count], best_depth)[0])
