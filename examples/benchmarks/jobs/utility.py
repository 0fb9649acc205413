"""A forest is trained on as many synthetic entities as the training set has, and tested on the rest.

On icu the stays and their parents are all synthetic, and the score is the AUC for death, from summaries of
each vital sign. On ecg a beat is sampled for each training label, and the score is the accuracy.
"""

from collections.abc import Iterator

import pandas as pd
from context import BenchmarkContext, Entities, Row, SeriesDataset, time_call
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import get_scorer

SETS = {"icu": "roc_auc", "ecg": "accuracy"}


def extract_features(
    data: SeriesDataset, entities: Entities, *, aggregate: bool
) -> tuple[pd.DataFrame, pd.Series]:
    child = entities.child.drop(columns=data.time)
    parent = entities.parent.set_index(data.key)
    if aggregate:
        features = child.groupby(data.key).agg(["mean", "min", "max", "last", "count"])
    else:
        features = child.set_index([data.key, child.groupby(data.key).cumcount()]).unstack()
    features.columns = features.columns.map(str)
    return parent.drop(columns=data.target).join(features), parent[data.target]


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    data = context.read_series(name)
    by_class = name == "ecg"
    train = data.get_train_entities()
    test, outcomes = extract_features(data, data.get_test_entities(), aggregate=not by_class)

    def compute_utility(entities: Entities) -> float:
        features, labels = extract_features(data, entities, aggregate=not by_class)
        forest = RandomForestClassifier(300, min_samples_leaf=3, random_state=0)
        return get_scorer(SETS[name])(
            forest.fit(features.reindex(columns=test.columns), labels), test, outcomes
        )

    (real,) = context.run_peer(
        f"real-entities-{name}", lambda: [{"system": "real entities", "score": compute_utility(train)}]
    )
    yield real
    syn, fit_seconds = context.fit_series_model(name)

    def sample_entities() -> Entities:
        parent = train.parent if by_class else syn.sample_parents(len(train.parent))
        return Entities(syn.sample(parent), parent)

    sample, seconds = time_call(sample_entities)
    synthetic_score = compute_utility(sample)
    yield {
        "system": "TabDiT",
        "score": synthetic_score,
        "% of real": 100 * synthetic_score / real["score"],
        "fit s": fit_seconds,
        "run s": seconds,
    }
