"""A fifth of the cells of 3,000 test rows are masked. Both systems train on the complete training rows.

RMSE and MAE are over the z-scored numbers, and the error rate over the categories. IterativeImputer makes
four rounds with forests of 30 trees, which classify the categories. The median minimizes the MAE and the mean
the RMSE, so TabDiT is shown with both.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd
from context import BenchmarkContext, Row, time_call
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

SETS = ["adult"]
ROW_COUNT = 3000


class Forest(BaseEstimator):
    """IterativeImputer takes one estimator for all columns, so negative codes mark the categories."""

    def fit(self, features: np.ndarray, target: np.ndarray) -> Self:
        forest_type = RandomForestClassifier if target.max() < 0 else RandomForestRegressor
        forest = forest_type(30, min_samples_leaf=5, max_features=0.33, max_samples=0.5, random_state=0)
        self.forest_ = forest.fit(features, target)
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.forest_.predict(features)


def impute_iteratively(train: pd.DataFrame, incomplete: pd.DataFrame) -> pd.DataFrame:
    rows = pd.concat([incomplete, train], ignore_index=True)
    labels = {}
    for name in rows.select_dtypes(exclude="number"):
        labels[name] = rows[name].value_counts().index
        rows[name] = rows[name].map({label: ~code for code, label in enumerate(labels[name])})
    imputer = IterativeImputer(Forest(), max_iter=4, tol=0, initial_strategy="median")
    imputed = imputer.set_output(transform="pandas").fit_transform(rows)[: len(incomplete)]
    return imputed.assign(**{name: labels[name][~imputed[name].astype(int)] for name in labels})


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    train, test, _ = context.read_table(name)
    truth = test[:ROW_COUNT]
    is_masked = pd.DataFrame(np.random.default_rng(0).random(truth.shape) < 0.2, columns=truth.columns)
    incomplete = truth.mask(is_masked)
    numbers = truth.select_dtypes("number").columns
    categories = truth.columns.drop(numbers)

    def score_imputation(imputed: pd.DataFrame, seconds: float) -> Row:
        errors = ((imputed[numbers] - truth[numbers]) / train[numbers].std()).to_numpy(float)[
            is_masked[numbers]
        ]
        is_wrong = (imputed[categories].to_numpy() != truth[categories].to_numpy())[is_masked[categories]]
        scores = {"RMSE": np.sqrt(np.mean(errors**2)), "MAE": np.abs(errors).mean()}
        return {**scores, "error rate %": 100 * is_wrong.mean(), "run s": seconds}

    yield from context.run_peer(
        "iterative-imputer",
        lambda: [
            {
                "system": "IterativeImputer",
                **score_imputation(*time_call(impute_iteratively, train, incomplete)),
            }
        ],
    )
    syn, fit_seconds = context.fit_model(name, train)
    for method in ("median", "mean"):
        yield {
            "system": f"TabDiT, {method}",
            **score_imputation(*time_call(syn.impute, incomplete, method=method)),
            "fit s": fit_seconds,
        }
