"""Compare tabdit with MOSTLY AI's TabularARGN, on the same cores: quality, novelty, time and memory.

    OMP_NUM_THREADS=1 python examples/benchmarks/peers.py data --cache cache

Each data set is a directory with child.parquet, parent.parquet if there is one, and meta.json, which names
the "key", the "time" and the "target", of which the last two may be null. jobs/requirements.txt installs the
peer. Every fit, sample and score is kept in the cache; delete tabdit's directories there after you change it.
The table has all that the cache has, so several processes with different --sets or --run can share the work.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from common import TABDIT_MAX_TIME, Split, get_fit_directory, print_markdown, run_cached
from generators import GENERATORS

from tabdit import metrics

PEER = "TabularARGN"
PEER_SECONDS = 600
ROW_COUNTS = [10_000, 100_000]
# With fewer entities the test set is small, so scores are averaged over several splits.
MIN_ENTITIES_FOR_ONE_SPLIT = 2000
FORMATS = {
    "Detection, %": "{:.0f}",
    "Novelty": "{:.2f}",
    "Fit, s": "{:.0f}",
    "Peak, GB": "{:.1f}",
    **{f"Rows/s of {rows:,}": "{:,.0f}" for rows in ROW_COUNTS},
}


@dataclass
class Trial:
    """One generator's fit on one split."""

    directory: Path
    seed: int
    name: str
    seconds: int
    cache: Path
    runs_missing_trials: bool

    def collect_results(self) -> dict[str, float]:
        if not (fit := self._run_generator("fit", "--seconds", self.seconds)):
            return {}
        results = {
            "Fit, s": fit["fit s"],
            "Peak, GB": fit["peak GB"],
            **run_cached(self.fit_directory, "scores", self._score_sample),
        }
        for rows in ROW_COUNTS if self.seed == 0 else []:
            if speed := self._run_generator(f"rows-{rows}", "--rows", rows):
                results[f"Rows/s of {rows:,}"] = speed["rows/s"]
                results["Peak, GB"] = max(results["Peak, GB"], speed["peak GB"])
        return results

    @property
    def fit_directory(self) -> Path:
        return get_fit_directory(self.cache, self.directory, self.seed, self.name, self.seconds)

    def _run_generator(self, result: str, *options: object) -> dict[str, float]:
        path = self.fit_directory / f"{result}.json"
        if self.runs_missing_trials and not path.exists():
            command = [
                Path(__file__).with_name("generators.py"),
                self.name,
                self.directory,
                self.seed,
                self.fit_directory,
            ]
            subprocess.run([sys.executable, *map(str, [*command, *options])], check=True)
        return json.loads(path.read_text()) if path.exists() else {}

    def _score_sample(self) -> dict[str, float]:
        data = Split.read(self.directory, self.seed)
        sample = pd.read_parquet(self.fit_directory / "sample.parquet")
        metric_options = {"key": data.key, "random_state": 0}
        parent = data.test_parent if data.has_parent else None
        return {
            "Detection, %": 100
            * metrics.detection_accuracy(data.test, sample, parent=parent, **metric_options),
            "Novelty": metrics.novelty_score(data.train, sample, holdout=data.test, **metric_options),
        }


def run_trials(directory: Path, options: argparse.Namespace) -> Iterator[dict[str, object]]:
    data = Split.read(directory, 0)
    is_small = len(data.train_parent) + len(data.test_parent) < MIN_ENTITIES_FOR_ONE_SPLIT
    seeds = range(options.splits if is_small else 1)
    has_dates = data.time and pd.api.types.is_datetime64_any_dtype(data.train[data.time])
    trials = [(seed, name, TABDIT_MAX_TIME) for seed in seeds for name in ("tabdit", "baseline")]
    trials += [(0, name, PEER_SECONDS) for name in (["argn", "argn-gaps"] if has_dates else ["argn"])]
    for seed, name, seconds in trials:
        trial = Trial(directory, seed, name, seconds, options.cache, name in options.run)
        if results := trial.collect_results():
            yield {"Data": directory.name, "name": name, "seconds": seconds, "seed": seed, **results}


def summarize_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the means over splits and the highest peak memory, with the peer's least detected setting."""
    fits = runs.groupby(["Data", "name", "seconds"], sort=False)
    means = fits.mean().assign(**{"Peak, GB": fits["Peak, GB"].max()}).reset_index()
    means["name"] = means["name"].replace({"argn": PEER, "argn-gaps": PEER})
    best = means.groupby(["Data", "name", "seconds"], sort=False)["Detection, %"].idxmin()
    return means.loc[best].reindex(columns=["Data", "name", "seconds", *FORMATS])


def format_numbers(numbers: pd.Series, template: str, missing_text: str) -> pd.Series:
    return numbers.map(lambda number: missing_text if pd.isna(number) else template.format(number))


def format_comparison(means: pd.DataFrame) -> pd.DataFrame:
    """Return cells of "tabdit / peer (ratio)". For detection it is the ratio of the excesses over 50."""
    means = means.set_index("Data")
    tabdit_means, baseline, peer = (
        means[means["name"] == name][list(FORMATS)] for name in ("tabdit", "baseline", PEER)
    )
    peer = peer.reindex(tabdit_means.index)
    chance = pd.Series({"Detection, %": 50}).reindex(list(FORMATS), fill_value=0)
    ratios = (tabdit_means - chance).clip(lower=0) / (peer - chance)
    table = {}
    for column, template in FORMATS.items():
        tabdit_texts, peer_texts = (
            format_numbers(side[column], template, "-") for side in (tabdit_means, peer)
        )
        ratio = format_numbers(ratios[column], " (**{:.2f}**)", "")
        table[column] = tabdit_texts + " / " + peer_texts + ("" if column == "Novelty" else ratio)
    if not baseline.empty:
        table["Baseline's detection"] = baseline["Detection, %"].map("{:.0f}".format)
    return pd.DataFrame(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", help="all that have a child table, by default")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument(
        "--run",
        nargs="*",
        choices=GENERATORS,
        default=list(GENERATORS),
        help="the generators to fit if the cache lacks them; all by default",
    )
    parser.add_argument("--splits", type=int, default=3, help="of a data set with few entities")
    options = parser.parse_args()
    names = options.sets or sorted(path.parent.name for path in options.data.glob("*/child.parquet"))
    runs = [run for name in names for run in run_trials(options.data / name, options)]
    means = summarize_runs(pd.DataFrame(runs))
    print(f"tabdit / {PEER} (their ratio)\n")
    print_markdown(format_comparison(means))


if __name__ == "__main__":
    main()
