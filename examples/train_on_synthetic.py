"""Train a classifier on synthetic series and test it on real ones, as with health records or signals."""

import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from tabdit import TabDiTSynthesizer, datasets, model_selection

KEY = "client_id"
LABEL = "segment"


def extract_features(child: pd.DataFrame, parent: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    features = child.groupby(KEY)["amount"].agg(["median", "min", "max", "count"])
    return features, parent.set_index(KEY)[LABEL][features.index]


child, parent = datasets.make_transactions(300, random_state=0)
train, test, train_parent, test_parent = model_selection.split_entities(
    child, parent, key=KEY, random_state=0
)
syn = TabDiTSynthesizer(max_time=100, random_state=0).fit(train, train_parent, key=KEY)
clients = syn.sample_parents(len(train_parent))
transactions = syn.sample(clients)

training_sets = {"real": (train, train_parent), "synthetic": (transactions, clients)}
accuracies = {}
for name, tables in training_sets.items():
    classifier = RandomForestClassifier(random_state=0).fit(*extract_features(*tables))
    accuracies[name] = classifier.score(*extract_features(test, test_parent))
print("Accuracy on real clients, by training set:", accuracies)
