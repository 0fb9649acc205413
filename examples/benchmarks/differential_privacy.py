"""Measure what differential privacy costs: utility, fidelity, fit time and memory, by epsilon.

    OMP_NUM_THREADS=1 python examples/benchmarks/differential_privacy.py data/adult --epsilon 1 --cache cache

A data set is a directory as for peers.py or, for a single table, with table.parquet and a meta.json that
names the "target". Fits use four fifths of the entities. A single table gets the AUC on the other fifth of
a classifier that is trained on a sample. Series get the detection accuracy against that fifth, where 50 is
best. An epsilon of inf is the default fit. Private fits are not reproducible, so pass --repeats.
The table also lists the peers whose samples private_peers.py has stored in the cache.
"""

import argparse
import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import process_time

import pandas as pd
from common import (
    DELTA,
    Split,
    get_peak_gigabytes,
    get_private_fit_directory,
    print_markdown,
    run_cached,
    split_single_table,
)
from private_peers import PEERS
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from tabdit import TabDiTSynthesizer, metrics


def is_single_table(directory: Path) -> bool:
    return (directory / "table.parquet").exists()


def fit_and_sample(directory: Path, epsilon: float, seed: int, fit_directory: Path) -> dict[str, float]:
    """Store a sample in `fit_directory`, and return the costs of the fit."""
    syn = TabDiTSynthesizer(random_state=seed, verbose=False)
    if epsilon < math.inf:
        syn.set_params(epsilon=epsilon, delta=DELTA)
    if is_single_table(directory):
        train, _ = split_single_table(directory)
        fit = partial(syn.fit, train)
        sample = partial(syn.sample, len(train))
    else:
        data = Split.read(directory, 0)
        fit = partial(syn.fit, data.train, data.train_parent if data.has_parent else None, key=data.key)
        sample = partial(syn.sample, data.test_parent)
    start_time = process_time()
    fit()
    costs = {"Fit, s": process_time() - start_time, "Peak, GB": get_peak_gigabytes()}
    sample().to_parquet(fit_directory / "sample.parquet")
    return costs


def score_sample(directory: Path, fit_directory: Path) -> dict[str, float]:
    sample = pd.read_parquet(fit_directory / "sample.parquet")
    if not is_single_table(directory):
        data = Split.read(directory, 0)
        parent = data.test_parent if data.has_parent else None
        accuracy = metrics.detection_accuracy(data.test, sample, parent=parent, key=data.key, random_state=0)
        return {"Detection, %": 100 * accuracy}
    target = json.loads((directory / "meta.json").read_text())["target"]
    _, test = split_single_table(directory)
    rows = pd.concat([sample, test])
    labels = rows.pop(target) == test[target].mode()[0]
    features = pd.get_dummies(rows).to_numpy("float32")
    classifier = HistGradientBoostingClassifier(random_state=0)
    classifier.fit(features[: len(sample)], labels[: len(sample)])
    return {
        "AUC": roc_auc_score(labels[len(sample) :], classifier.decision_function(features[len(sample) :]))
    }


def iter_runs(directory: Path, epsilon: float, repeat_count: int, cache: Path) -> Iterator[dict[str, object]]:
    fit_directories = []
    for seed in range(repeat_count):
        fit_directory = get_private_fit_directory(cache, directory, epsilon, f"tabdit-{seed}")
        run_cached(fit_directory, "fit", partial(fit_and_sample, directory, epsilon, seed, fit_directory))
        fit_directories.append(("tabdit", fit_directory))
    fit_directories += [(name, get_private_fit_directory(cache, directory, epsilon, name)) for name in PEERS]
    for system, fit_directory in fit_directories:
        if (costs_path := fit_directory / "fit.json").exists():
            scores = run_cached(fit_directory, "scores", partial(score_sample, directory, fit_directory))
            costs = json.loads(costs_path.read_text())
            yield {"Data": directory.name, "Epsilon": epsilon, "System": system, **scores, **costs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--epsilon", nargs="+", type=float, default=[1, 8])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--cache", type=Path, required=True)
    options = parser.parse_args()
    runs = [
        run
        for directory in options.directories
        for epsilon in options.epsilon
        for run in iter_runs(directory, epsilon, options.repeats, options.cache)
    ]
    means = pd.DataFrame(runs).groupby(["Data", "Epsilon", "System"], sort=False).mean()
    print_markdown(means.round(3).astype(object))


if __name__ == "__main__":
    main()
