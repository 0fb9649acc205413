"""LD-SR of the TabDiT paper: a random forest that classifies single rows as real or synthetic."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from tabdit.metrics._comparison import Column, Comparison
from tabdit.metrics._estimates import Estimate, bootstrap_score
from tabdit.metrics._models import draw_model_seed, get_thread_count, stack_features

_MAX_ROWS = 60_000  # of both sides together
_MAX_ONE_HOT_CATEGORIES = 100  # per column
_WIDE_TREE_COUNT = 30
_MAX_WIDE_TREE_ROWS = 500  # the bootstrap size of each tree in a wide table


def measure_row_detection(data: Comparison, rng: np.random.Generator) -> Estimate:
    """Return ``1 - max(0, 2 * AUC - 1)``, averaged over three folds of rows."""
    data = data.drop_empty_series().balance_sides(rng)
    rows = rng.permutation(len(data.series_indices))[:_MAX_ROWS]
    series_indices = data.series_indices[rows]
    columns = [column.select_rows(rows) for column in data.columns]
    if data.has_synthetic_parents:
        columns += [column.select_rows(series_indices) for column in data.parent_columns]
    matrix = stack_features(feature for column in columns for feature in _encode_one_hot(column))
    sides = data.sides[series_indices]

    splits = list(StratifiedKFold(n_splits=3).split(matrix, sides))  # the rows are already shuffled
    forest = RandomForestClassifier(
        n_estimators=_WIDE_TREE_COUNT if data.is_wide else 100,
        max_depth=5,
        max_samples=min(len(splits[0][0]), _MAX_WIDE_TREE_ROWS) if data.is_wide else None,
        n_jobs=get_thread_count(),
        random_state=draw_model_seed(rng),
    )
    fold_probabilities = [
        forest.fit(matrix[train], sides[train]).predict_proba(matrix[test])[:, 1] for train, test in splits
    ]

    def compute_score(weights: np.ndarray) -> float:
        fold_aucs = [
            roc_auc_score(sides[test], probabilities, sample_weight=weights[test])
            for (_, test), probabilities in zip(splits, fold_probabilities, strict=True)
        ]
        return 1 - float(np.mean(2 * np.maximum(fold_aucs, 0.5) - 1))

    return bootstrap_score(compute_score, data.entity_ids[series_indices], rng)


def _encode_one_hot(column: Column) -> list[np.ndarray]:
    """Return (rows,) indicators for a categorical column, or else its values."""
    if column.kind != "category":
        return [column.values]
    indicators = [column.values == code for code in column.list_top_codes(_MAX_ONE_HOT_CATEGORIES)]
    return [np.isnan(column.values), *indicators]
