"""Time every public call on small, long, wide and high-cardinality tables. It needs no data.

    OMP_NUM_THREADS=1 python examples/benchmarks/calls.py --cache cache

Fits have a time limit, so their rows show how well `max_time` holds. Every other call works on as many rows
as the table has: `impute` on a tenth of the amounts, `forecast` for ten rows of each series.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
from common import print_markdown, run_cached

from tabdit import Oversampler, TabDiTSynthesizer, datasets, metrics

KEY = "client_id"
MAX_TIME = 15
Tables = tuple[pd.DataFrame, pd.DataFrame]


def make_bank(rows: int) -> Tables:
    child, parent = datasets.make_transactions(rows // 20, random_state=0)
    child = child[:rows]
    return child, parent[parent[KEY].isin(child[KEY])]


def make_wide_bank(rows: int, columns: int) -> Tables:
    child, parent = make_bank(rows)
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(len(child), 3)) @ rng.normal(size=(3, columns - child.shape[1]))
    extra_columns = pd.DataFrame(numbers + rng.normal(size=numbers.shape)).round(2).add_prefix("x")
    kinds = extra_columns.iloc[:, ::2].round().clip(-3, 3).astype(str).radd("kind ")
    return child.join(extra_columns.assign(**kinds)), parent


def make_bank_with_shops(rows: int, categories: int) -> Tables:
    child, parent = make_bank(rows)
    shops = np.random.default_rng(0).permutation(len(child)) % categories
    return child.assign(shop=pd.Series(shops).astype(str).radd("shop ")), parent


TABLES: dict[str, Callable[[], Tables]] = {
    "1,000 rows": partial(make_bank, 1000),
    "1,000,000 rows": partial(make_bank, 1_000_000),
    "200 columns": partial(make_wide_bank, 20_000, 200),
    "50,000 categories": partial(make_bank_with_shops, 300_000, 50_000),
}


def iterate_calls(
    child: pd.DataFrame, parent: pd.DataFrame, path: Path
) -> Iterator[tuple[str, Callable[[], object]]]:
    syn = TabDiTSynthesizer(max_time=MAX_TIME, verbose=False, random_state=0)
    samples = []
    yield f"`fit`, `max_time={MAX_TIME}`", lambda: syn.fit(child, parent, key=KEY)
    yield "`sample`", lambda: samples.append(syn.sample(parent))
    yield "`sample`, one series", lambda: syn.sample(parent[:1], length=round(len(child) / len(parent)))
    yield "`sample_parents`", lambda: syn.sample_parents(len(child))
    incomplete = child.assign(amount=child["amount"].mask(child.index % 10 == 5))
    yield "`impute`", lambda: syn.impute(incomplete, parent, columns=["amount"])
    yield "`forecast`", lambda: syn.forecast(child, parent, horizon=10)
    yield "`save`", lambda: syn.save(path)
    yield "`load`", lambda: TabDiTSynthesizer.load(path)
    oversampler = Oversampler(sampling_strategy=0.1, max_time=MAX_TIME, random_state=0)
    is_rare = child.index % 20 == 0
    rows = child.drop(columns=KEY)
    yield f"`fit_resample`, `max_time={MAX_TIME}`", lambda: oversampler.fit_resample(rows, is_rare)
    metric_options = {"key": KEY, "random_state": 0}
    is_train = child[KEY].isin(parent[KEY][max(len(parent) // 5, 10) :])
    yield (
        "`detection_score`",
        lambda: metrics.detection_score(child, *samples, parent=parent, **metric_options),
    )
    yield "`row_detection_score`", lambda: metrics.row_detection_score(child, *samples, **metric_options)
    yield (
        "`efficacy_score`",
        lambda: metrics.efficacy_score(child, *samples, target="rents", parent=parent, **metric_options),
    )
    yield (
        "`novelty_score`",
        lambda: metrics.novelty_score(child[is_train], *samples, holdout=child[~is_train], **metric_options),
    )
    yield "`report`", lambda: metrics.report(child, *samples, parent=parent, **metric_options).save(path)


def time_call(call: Callable[[], object]) -> float:
    start_time = perf_counter()
    call()
    return perf_counter() - start_time


def time_calls(table: str) -> dict[str, float]:
    seconds = {}
    with TemporaryDirectory() as temporary_directory:
        for name, call in iterate_calls(*TABLES[table](), Path(temporary_directory) / "file"):
            seconds[name] = time_call(call)
            print(f"{table}: {name} {seconds[name]:.2f} s", file=sys.stderr)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--cache", type=Path, help="a directory that caches each table's times")
    options = parser.parse_args()
    times = {
        name: run_cached(options.cache, f"calls-{name}", partial(time_calls, name)) for name in options.tables
    }
    print_markdown(
        pd.DataFrame(times)
        .map(lambda time: f"{time:.{2 - (time >= 1) - (time >= 10)}f}")
        .rename_axis("Seconds")
    )
    for code in ("import tabdit", "from tabdit import TabDiTSynthesizer"):
        print(f"{code}: {time_call(partial(subprocess.run, [sys.executable, '-c', code], check=True)):.2f} s")


if __name__ == "__main__":
    main()
