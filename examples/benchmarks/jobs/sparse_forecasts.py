"""The last ten rows of 100 held-out series, irregular or sparse, without future covariates.

The loss is twice the mean pinball loss over the deciles, in the column's unit (days for a date), on cells
that were observed in a series that had shown the column. Coverage is of the 80% interval, ends included.
TabDiT makes 30 draws, and is not told the outcome; a cell that all draws leave missing gets the last value.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import quantiles
from context import BenchmarkContext, Row, time_call

SETS = {"icu": ["HR", "Temp", "Urine"], "berka": ["date", "balance"]}
SERIES_COUNT = 100
HORIZON = 10
DRAW_COUNT = 30
_TRAINING_CUTS = (10, 15, 20, 25)


def to_numbers(values: pd.Series) -> pd.Series:
    return (values - pd.Timestamp(0)) / pd.Timedelta(days=1) if values.dtype.kind == "M" else values


def split_history(child: pd.DataFrame, key: str, from_end: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the history of each series that has one, and the rows after it with their "step"."""
    step = from_end - 1 - child.groupby(key).cumcount(ascending=False)
    history = child[step < 0]
    return history, child.assign(step=step)[step.between(0, HORIZON - 1) & child[key].isin(history[key])]


def make_examples(child: pd.DataFrame, key: str, column: str, from_end: int) -> pd.DataFrame:
    """Return the true values by key and step, with features of the history."""
    history, future = split_history(child.assign(truth=to_numbers(child[column])), key, from_end)
    observed = history.dropna(subset="truth")
    values = observed["truth"]
    last = observed.groupby(key)["truth"].last()
    deviations = values - observed[key].map(last)
    changes = values.groupby(observed[key]).diff()
    features = {
        "last": last,
        "mean": deviations.groupby(observed[key]).mean(),
        "spread": values.groupby(observed[key]).std(),
        "recent": deviations.groupby(observed[key]).tail(6).groupby(observed[key]).mean(),
        "change": changes.groupby(observed[key]).last(),
        "usual_change": changes.abs().groupby(observed[key]).mean(),
    }
    examples = future[[key, "step", "truth"]].join(pd.DataFrame(features), on=key)
    return examples.dropna(subset=["truth", "last"]).set_index([key, "step"], drop=False).drop(columns=key)


def score_deciles(column: str, system: str, test: pd.DataFrame, deciles: np.ndarray) -> Row:
    truth = test["truth"].to_numpy()
    scores = {
        "loss": quantiles.compute_quantile_loss(truth, deciles),
        "coverage %": quantiles.compute_coverage(truth, deciles),
    }
    return {"column": column, "system": system, **scores}


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    data = context.read_series(name)
    child, parent = data.get_test_entities(SERIES_COUNT)
    key = data.key
    tests = {column: make_examples(child, key, column, HORIZON) for column in SETS[name]}

    def run_peers() -> Iterator[Row]:
        for column, test in tests.items():
            yield score_deciles(column, "last value", test, test[["last"]].to_numpy())
            train = pd.concat(
                [make_examples(data.get_train_entities().child, key, column, rows) for rows in _TRAINING_CUTS]
            )
            train = train.sample(min(len(train), 40_000), random_state=0)
            change = train.pop("truth") - train["last"]
            models, fit_seconds = time_call(
                quantiles.fit_lightgbm, train, change, num_leaves=15, min_child_samples=100
            )
            changes, seconds = time_call(quantiles.predict_deciles, models, test[train.columns])
            row = score_deciles(column, "LightGBM", test, changes + test[["last"]].to_numpy())
            yield {**row, "fit s": fit_seconds, "run s": seconds}

    rows = context.run_peer(f"sparse-forecasts-{name}", run_peers)
    syn, fit_seconds = context.fit_series_model(name)
    history = split_history(child, key, HORIZON)[0]
    parent = data.mask_target(parent[parent[key].isin(history[key])])
    sample, seconds = time_call(syn.forecast, history, parent, horizon=HORIZON, n_draws=DRAW_COUNT)
    sample = sample.set_index([key, sample.groupby([key, "draw"]).cumcount().rename("step"), "draw"])
    for column, test in tests.items():
        draws = to_numbers(sample[column]).unstack("draw").reindex(test.index).astype(float)
        draws = draws.mask(draws.isna().all(axis=1), test["last"], axis=0)
        yield from (row for row in rows if row["column"] == column)
        row = score_deciles(column, "TabDiT", test, quantiles.compute_deciles(draws.to_numpy()))
        yield {**row, "fit s": fit_seconds, "run s": seconds}
