"""Measure the effect of each difference from the paper, by substituting the paper's choice.

    python examples/benchmarks/ablations.py data --length 0.3 --cache results

The directory holds rossmann and berka, each as peers.py describes. All fits share one split. The default is
fitted with two seeds, whose spread is the noise that a difference has to exceed.
"""

import argparse
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import Split, format_mean_and_std, print_markdown, run_cached

from tabdit import Config, TabDiTSynthesizer, metrics

FULL_FLOW = {"handover": 1, "sampling_steps": 16}
SMALL_ROW_TRANSFORMERS = {"vae_layers": 1, "vae_heads": 2}
# Each change is measured on a set where it can matter. Apart from `rules`, the keys are a Config's.
ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "rossmann": {
        "guidance": {"guidance": 4},
        "numbers": {"numbers": "digits"},
        "encoder": {"encoder": "transformer", **SMALL_ROW_TRANSFORMERS},
        "dit": {"dit": "original", **SMALL_ROW_TRANSFORMERS},
        "optimizer": {"optimizer": "adamw"},
        "handover": FULL_FLOW,
        "diffusion": {"diffusion": "ddpm", "handover": 1, "sampling_steps": 50},
        "decoder": {"decoder": "transformer", "width": 64, **FULL_FLOW, **SMALL_ROW_TRANSFORMERS},
        "no DiT": {"handover": 0},
    },
    "berka": {
        "recall": {"recall": False},
        "rules": {"rules": None},
        "dates": {"dates": "calendar"},
        "lengths": {"lengths": "padding"},
    },
}
SEED_COUNT = 2
SAMPLE_COUNT = 2


@cache
def fit_model(directory: Path, config: Config, rules: Any, seed: int) -> tuple[TabDiTSynthesizer, float]:
    data = Split.read(directory, 0)
    start_time = time.process_time()
    syn = TabDiTSynthesizer(config, rules=rules, random_state=seed).fit(
        data.train, data.train_parent, key=data.key
    )
    return syn, time.process_time() - start_time


def measure_ablation(
    directory: Path, length: float, seed: int, rules: Any = "auto", guidance: float = 1, **changes: Any
) -> dict[str, float]:
    # Unconditional sampling does not use the imputer, and guidance needs no fit of its own.
    config = replace(Config(foresight=False, training_length=length), **changes)
    data = Split.read(directory, 0)
    syn, fit_seconds = fit_model(directory, config, rules, seed)
    syn.set_params(guidance=guidance)
    start_time = time.process_time()
    samples = [syn.sample(data.test_parent, random_state=index) for index in range(SAMPLE_COUNT)]
    rows_per_second = sum(map(len, samples)) / (time.process_time() - start_time)
    metric_options = {"key": data.key, "parent": data.test_parent, "random_state": seed}
    accuracies = [metrics.detection_accuracy(data.test, sample, **metric_options) for sample in samples]
    return {
        "Detection, %": 100 * float(np.mean(accuracies)),
        "LD-SR": 100 * metrics.row_detection_score(data.test, samples[0], **metric_options),
        "Fit, s": fit_seconds,
        "1,000 rows a second": rows_per_second / 1000,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--length", type=float, default=1.0, help="the training_length of every fit")
    parser.add_argument("--cache", type=Path, help="a directory that caches each fit's scores")
    options = parser.parse_args()
    for name in options.sets:
        runs = [("default", seed, {}) for seed in range(SEED_COUNT)]
        scores = []
        runs += [(label, 0, changes) for label, changes in ABLATIONS[name].items()]
        for label, seed, changes in runs:
            run = partial(measure_ablation, options.data / name, options.length, seed, **changes)
            run_scores = run_cached(options.cache, f"ablation-{name}-{options.length}-{label}-{seed}", run)
            scores.append({name: label, **run_scores})
        print_markdown(pd.DataFrame(scores).groupby(name, sort=False).agg(format_mean_and_std))
        print()


if __name__ == "__main__":
    main()
