"""Print the tables of the TabDiT paper, with our models beside the published figures.

    python examples/benchmarks/paper.py data --cache results

The directory holds rossmann, airbnb and berka, each as peers.py describes. Rossmann is the paper's slice.
The other two are subsets of the paper's Airbnb and PKDD'99, so their figures compare only loosely.
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
from common import TABDIT_MAX_TIME, Split, format_mean_and_std, get_fit_directory, print_markdown, run_cached

from tabdit import AutoregressiveSynthesizer, Config, TabDiTSynthesizer, metrics

NARROW_PAPER = replace(
    Config.paper(),
    width=32,
    vae_layers=1,
    vae_heads=1,
    latent_size=24,
    # Beta weighs a mean over the latent values, so it shrinks with their count.
    beta=0.15,
    min_beta=0.0015,
    dit_width=64,
    dit_layers=2,
    dit_heads=2,
    dropout=0,
    batch_rows=96,
    dit_batch=16,
    learning_rate=5e-3,
    dit_learning_rate=5e-3,
    vae_steps=1200,
    dit_steps=2000,
    sampling_steps=25,
)
MODELS = {
    "tabdit": partial(TabDiTSynthesizer, max_time=TABDIT_MAX_TIME),
    "baseline": partial(AutoregressiveSynthesizer, max_time=TABDIT_MAX_TIME),
    "paper-narrow": partial(TabDiTSynthesizer, NARROW_PAPER, rules=None),
    "paper-full": partial(TabDiTSynthesizer, "paper", rules=None),
}
TASKS = ["unconditional", "child gt-cond", "child", "merged"]
COLUMNS = {"MLD-TS": TASKS, "LD-SR": [*TASKS, "parent"], "MLE-TS": ["child gt-cond", "child"]}
# The paper's unconditional model never sees the parent table, so that task takes a fit of its own.
FITS = ["conditional", "unconditional"]
TARGETS = {"rossmann": "Promo2"}
# Tables 2, 4, 5 and 6 of Garuti et al., in the order of COLUMNS.
PUBLISHED = {
    "rossmann": {
        "TabDiT": [82.6, 72.2, 64.0, 71.8, 77.1, 82.9, 80.1, 38.6, 91.6, 64.4, 65.9],
        "AR baseline": [97.8, 95.6, 99.6, 99.6, 50.0, 71.6, 36.0, 19.7, 52.5, 59.3, 50.4],
    },
    "airbnb": {
        "TabDiT": [55.1, 51.1, 49.3, 54.6, 78.1, 98.1, 81.1, 47.4, 84.5],
        "AR baseline": [77.2, 58.0, 82.3, 93.5, 56.4, 82.8, 62.5, 8.5, 13.3],
    },
    "berka": {
        "TabDiT": [85.5, 59.5, 51.8, 54.0, 79.1, 81.2, 79.1, 53.2, 81.8],
        "AR baseline": [92.9, 68.3, 79.1, 83.3, 71.9, 81.1, 67.6, 38.7, 63.0],
    },
}


def compute_detection_scores(
    task: str, data: Split, sample: pd.DataFrame, **parents: pd.DataFrame
) -> dict[str, float]:
    metric_options = {"key": data.key, "random_state": 0, **parents}
    return {
        f"MLD-TS/{task}": 100
        * metrics.detection_accuracy(data.test, sample, features="paper", **metric_options),
        f"LD-SR/{task}": 100 * metrics.row_detection_score(data.test, sample, **metric_options),
    }


def compute_efficacy_score(
    task: str, name: str, data: Split, sample: pd.DataFrame, **parents: pd.DataFrame
) -> dict[str, float]:
    if name not in TARGETS:
        return {}
    score = metrics.efficacy_score(
        data.test,
        sample,
        target=TARGETS[name],
        key=data.key,
        parent=data.test_parent,
        random_state=0,
        **parents,
    )
    return {f"MLE-TS/{task}": 100 * score}


def score_new_entities(name: str, data: Split, child: pd.DataFrame, parent: pd.DataFrame) -> dict[str, float]:
    real, synthetic = (table.drop(columns=data.key) for table in (data.test_parent, parent))
    return (
        compute_detection_scores("child", data, child)
        | compute_detection_scores("merged", data, child, parent=data.test_parent, synthetic_parent=parent)
        | compute_efficacy_score("child", name, data, child, synthetic_parent=parent)
        | {"LD-SR/parent": 100 * metrics.row_detection_score(real, synthetic, random_state=0)}
    )


def score_fit(
    directory: Path, model: str, seed: int, is_conditional: bool, cache: Path | None
) -> dict[str, float]:
    """Return the scores of one fit, with or without the parent table."""
    data = Split.read(directory, seed)
    if model == "real":
        parent = data.train_parent.sample(len(data.test_parent), random_state=seed)
        child = data.train[data.train[data.key].isin(parent[data.key])]
        return score_new_entities(directory.name, data, child, parent) if is_conditional else {}

    syn = MODELS[model](random_state=0)
    if not is_conditional:
        syn.fit(data.train, key=data.key)
        return compute_detection_scores("unconditional", data, syn.sample(data.test[data.key].nunique()))
    if (
        cache
        and (
            path := get_fit_directory(cache, directory, seed, model, TABDIT_MAX_TIME) / "model.tabdit"
        ).exists()
    ):
        syn = syn.load(path)
    else:
        syn.fit(data.train, data.train_parent, key=data.key)
    sample = syn.sample(data.test_parent)
    scores = compute_detection_scores("child gt-cond", data, sample, parent=data.test_parent)
    scores |= compute_efficacy_score("child gt-cond", directory.name, data, sample)
    parent = syn.sample_parents(len(data.test_parent))
    return scores | score_new_entities(directory.name, data, syn.sample(parent), parent)


def print_report(name: str, runs: pd.DataFrame) -> None:
    labels = [f"{score}/{task}" for score, tasks in COLUMNS.items() for task in tasks]
    published = {
        f"{model}, published": pd.Series(row, labels[: len(row)]) for model, row in PUBLISHED[name].items()
    }
    measured = runs.groupby("model", sort=False).agg(
        lambda values: format_mean_and_std(values.dropna()) if values.count() else ""
    )
    table = pd.concat([pd.DataFrame(published).T, measured]).rename_axis("Model")
    for score, tasks in COLUMNS.items():
        if score != "MLE-TS" or name in TARGETS:
            print(f"\n{name}: {score}, {'lower' if score == 'MLD-TS' else 'higher'} is better\n")
            print_markdown(
                table.reindex(columns=[f"{score}/{task}" for task in tasks]).set_axis(tasks, axis=1)
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument(
        "--models",
        nargs="+",
        choices=["real", *MODELS],
        default=["real", "tabdit", "baseline", "paper-narrow"],
        help="real is other real entities; paper-full takes hours on a GPU",
    )
    parser.add_argument("--fits", nargs="+", choices=FITS, default=FITS, help="with parents, and without")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="caches each fit's scores; may be that of peers.py")
    options = parser.parse_args()
    for name in options.sets:
        runs = []
        for model, seed in product(options.models, range(options.splits)):
            scores = {"model": model}
            for kind in options.fits:
                fit = partial(
                    score_fit, options.data / name, model, seed, kind == "conditional", options.cache
                )
                scores |= run_cached(options.cache, f"{name}-{model}-{seed}-{kind}", fit)
            runs.append(scores)
        print_report(name, pd.DataFrame(runs))


if __name__ == "__main__":
    main()
