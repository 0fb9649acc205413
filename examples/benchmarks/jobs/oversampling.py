"""F1 of the minority class on a held-out third of the rows, after the rest is balanced.

The four classifiers are those of the SOS paper. SMOTENC finds its neighbors among standardized numbers.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from context import BenchmarkContext, Row, time_call
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from tabdit import Oversampler

SETS = ["adult", "shoppers"]
SEED = 0


def make_classifiers() -> dict[str, Any]:
    return {
        "tree": DecisionTreeClassifier(min_samples_leaf=10, random_state=0),
        "AdaBoost": AdaBoostClassifier(random_state=0),
        "logistic": LogisticRegression(max_iter=1000),
        "MLP": MLPClassifier((64,), early_stopping=True, n_iter_no_change=3, max_iter=500, random_state=0),
    }


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    *parts, target = context.read_table(name)
    rows = pd.concat(parts, ignore_index=True)
    labels = rows.pop(target)
    labels = labels == labels.value_counts().idxmin()
    X, X_test, y, y_test = train_test_split(rows, labels, test_size=1 / 3, stratify=labels, random_state=SEED)
    numbers = list(X.select_dtypes("number"))
    categories = list(X.select_dtypes(exclude="number"))
    encoder = make_column_transformer(
        (StandardScaler(), numbers), (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories)
    ).fit(X)

    def score_classifiers(system: str, balanced: tuple[pd.DataFrame, pd.Series], seconds: float) -> Row:
        train, test = (encoder.transform(part).astype("float32") for part in (balanced[0], X_test))
        scores = {
            label: f1_score(y_test, model.fit(train, balanced[1]).predict(test))
            for label, model in make_classifiers().items()
        }
        return {"system": system, "mean F1": np.mean(list(scores.values())), **scores, "run s": seconds}

    def run_smotenc() -> tuple[pd.DataFrame, pd.Series]:
        from imblearn.over_sampling import SMOTENC

        scale = X[numbers].std()
        sample, classes = SMOTENC(categories, random_state=0).fit_resample(X.assign(**X[numbers] / scale), y)
        return sample.assign(**sample[numbers] * scale), classes

    yield from context.run_peer(
        f"smotenc-{name}",
        lambda: [
            score_classifiers("unbalanced", (X, y), np.nan),
            score_classifiers("SMOTENC", *time_call(run_smotenc)),
        ],
    )
    yield score_classifiers(
        "Oversampler", *time_call(Oversampler(max_time=context.max_time, random_state=0).fit_resample, X, y)
    )
