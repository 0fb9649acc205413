"""One series is fitted, and one twice as long is sampled from the day after its end.

The columns are Sales of the first Rossmann store, and temperature of a year of datasets.make_readings.
"cycle" and "months" are the errors of the mean by weekday (by hour for readings) and by month, in standard
deviations of the column. "lags" is the mean error of the autocorrelation at lags 1 to 48. "seam" is the
most by which the jumps at every nth row stand out, for n from 32 to 256, in standard errors; compare it with
the real series. The block bootstrap concatenates random real weeks, so it copies every row.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from context import BenchmarkContext, Row, time_call

from tabdit import datasets

SETS = {"rossmann_full": ("Date", "Sales", "day_of_week"), "readings": ("time", "temperature", "hour")}


def compute_seam_score(values: pd.Series, cycle: str) -> float:
    jumps = values.diff().abs()[1:]
    ranks = jumps.groupby(getattr(jumps.index, cycle)).rank(pct=True).to_numpy()
    scores = (ranks - ranks.mean()) / ranks.std()
    rows = np.arange(len(ranks))
    return max((np.bincount(rows % n, scores) / np.sqrt(np.bincount(rows % n))).max() for n in range(32, 257))


def score_series(real: pd.Series, sample: pd.Series, cycle: str) -> Row:
    def compute_error(part: str) -> float:
        first, second = (values.groupby(getattr(values.index, part)).mean() for values in (real, sample))
        return (first - second).abs().mean() / real.std()

    return {
        "cycle": compute_error(cycle),
        "months": compute_error("month"),
        "lags": np.mean([abs(real.autocorr(lag) - sample.autocorr(lag)) for lag in range(1, 49)]),
        "seam": compute_seam_score(sample, cycle),
        "regular steps %": 100 * np.mean(np.diff(sample.index) == real.index[1] - real.index[0]),
    }


def sample_block_bootstrap(real: pd.Series, times: pd.DatetimeIndex) -> pd.Series:
    week = pd.Timedelta(weeks=1) // (times[1] - times[0])
    weeks = real.to_numpy()[len(real) % week :].reshape(-1, week)
    return pd.Series(
        np.random.default_rng(0).choice(weeks, len(times) // week + 1).ravel()[: len(times)], times
    )


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    time, column, cycle = SETS[name]
    if name == "readings":
        table = datasets.make_readings(random_state=0)
    else:
        table = context.read_series(name).all_entities.child.query("Store == 1").drop(columns="Store")
    real = table.set_index(time)[column]
    step = real.index[1] - real.index[0]
    times = pd.date_range(real.index[-1] + step, periods=2 * len(real), freq=step)
    sample, seconds = time_call(sample_block_bootstrap, real, times)
    yield {"system": "block bootstrap", **score_series(real, sample, cycle), "run s": seconds}
    yield {"system": "real series", "seam": compute_seam_score(real, cycle)}
    syn, fit_seconds = context.fit_model(f"long-{name}", table, time=time)
    sample, seconds = time_call(syn.sample, 1, length=len(times), start=times[0])
    yield {
        "system": "TabDiT",
        **score_series(real, sample.set_index(time)[column], cycle),
        "fit s": fit_seconds,
        "run s": seconds,
    }
