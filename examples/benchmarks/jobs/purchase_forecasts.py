"""Each customer's purchases in the 39 weeks after the first 39, on which all models are fitted.

A purchase is a row. BG/NBD counts days with a purchase, so its counts are multiplied by the rows per such day
in the history. The total is relative to the actual one, and the errors are in purchases per customer.
TabDiT's forecast is the mean of 50 draws. All systems are scored on the same 3,000 random customers, except
for the total, which is of all customers and, for TabDiT, of one draw.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from context import BenchmarkContext, Row, time_call
from scipy.optimize import minimize
from scipy.special import betaln, expit, gammaln, hyp2f1

SETS = ["cdnow"]
PERIOD = pd.Timedelta(weeks=39)
CUSTOMER_COUNT = 3000
DRAW_COUNT = 50
_WEEK = pd.Timedelta(weeks=1)


def summarize_customers(history: pd.DataFrame, key: str, time: str, as_of: pd.Timestamp) -> pd.DataFrame:
    """Return each customer's repeat days, and the weeks from the first one to the last and to `as_of`."""
    dates = history.groupby(key)[time]
    return pd.DataFrame(
        {
            "frequency": dates.nunique() - 1,
            "recency": (dates.max() - dates.min()) / _WEEK,
            "age": (as_of - dates.min()) / _WEEK,
        }
    )


def compute_dropout_log_odds(parameters: np.ndarray, customers: pd.DataFrame) -> pd.Series:
    """Return the log-odds that each customer left after the last purchase. None leaves after the first."""
    r, alpha, a, b = parameters
    frequency = customers["frequency"]
    age_ratio = (alpha + customers["age"]) / (alpha + customers["recency"])
    log_odds = np.log(a / (b + (frequency - 1).clip(lower=0))) + (r + frequency) * np.log(age_ratio)
    return log_odds.where(frequency > 0, -np.inf)


def fit_bg_nbd(customers: pd.DataFrame) -> np.ndarray:
    """Return the maximum likelihood r, alpha, a and b of Fader, Hardie and Lee (2005), equation 6."""
    frequency = customers["frequency"]

    def compute_loss(log_parameters: np.ndarray) -> float:
        r, alpha, a, b = parameters = np.exp(log_parameters)
        count_term = gammaln(r + frequency) - gammaln(r) + r * np.log(alpha)
        time_term = -(r + frequency) * np.log(alpha + customers["age"])
        retention_term = betaln(a, b + frequency) - betaln(a, b)
        dropout_term = np.logaddexp(0, compute_dropout_log_odds(parameters, customers))
        return -float(np.mean(count_term + time_term + retention_term + dropout_term))

    return np.exp(minimize(compute_loss, np.zeros(4), method="L-BFGS-B", tol=1e-12).x)


def predict_bg_nbd(parameters: np.ndarray, customers: pd.DataFrame, weeks: float) -> pd.Series:
    """Return each customer's expected days with a purchase in the next `weeks`, by equation 10."""
    r, alpha, a, b = parameters
    frequency = customers["frequency"]
    fraction = weeks / (alpha + customers["age"] + weeks)
    shape = a + b + frequency - 1
    survival_term = (1 - fraction) ** (r + frequency) * hyp2f1(r + frequency, b + frequency, shape, fraction)
    return shape / (a - 1) * (1 - survival_term) * expit(-compute_dropout_log_odds(parameters, customers))


def score_counts(system: str, actual: pd.Series, predicted: pd.Series, total: float) -> Row:
    errors = predicted - actual[predicted.index]
    return {
        "system": system,
        "total %": 100 * (total / actual.sum() - 1),
        "MAE": errors.abs().mean(),
        "RMSE": np.sqrt((errors**2).mean()),
    }


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    data = context.read_series(name)
    child, parent = data.all_entities
    key = data.key
    times = child[data.time]
    as_of = times.min() + PERIOD - pd.Timedelta(days=1)
    history = child[times <= as_of]
    customers = summarize_customers(history, key, data.time, as_of)
    future = child[times.between(as_of, as_of + PERIOD, inclusive="right")]
    actual = future[key].value_counts().reindex(customers.index, fill_value=0)
    scored_keys = parent[key][parent[key].isin(customers.index)][:CUSTOMER_COUNT]

    def run_peers() -> Iterator[Row]:
        parameters, fit_seconds = time_call(fit_bg_nbd, customers)
        day_counts, seconds = time_call(predict_bg_nbd, parameters, customers, PERIOD / _WEEK)
        is_repeat = history[data.time] > history.groupby(key)[data.time].transform("min")
        counts = day_counts * is_repeat.sum() / customers["frequency"].sum()
        row = score_counts("BG/NBD", actual, counts[scored_keys], counts.sum())
        yield {**row, "fit s": fit_seconds, "run s": seconds}

    yield from context.run_peer(f"purchase-forecasts-{name}", run_peers)
    syn, fit_seconds = context.fit_model(f"{name}-39-weeks", history, key=key, time=data.time)
    total = len(syn.forecast(history, horizon=PERIOD, as_of=as_of))
    scored_history = history[history[key].isin(scored_keys)]
    draws, seconds = time_call(syn.forecast, scored_history, horizon=PERIOD, as_of=as_of, n_draws=DRAW_COUNT)
    counts = draws[key].value_counts().reindex(scored_keys, fill_value=0) / DRAW_COUNT
    yield {**score_counts("TabDiT", actual, counts, total), "fit s": fit_seconds, "run s": seconds}
