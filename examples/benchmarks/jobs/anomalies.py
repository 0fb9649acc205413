"""ROC AUC for finding the 1% of held-out transactions whose amount, payee or date was perturbed.

An amount is multiplied by 3 to 10, a payee (the partner's bank) is replaced by another one, and a date moves
by 5 to 15 days. "rebalanced" then recomputes the running balance, so that no constraint reveals the row.
IsolationForest gets each row's columns, their values in the two previous rows, the days since the previous
row, the error of the running balance, and how often the account has had the same amount and payee before.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from context import BenchmarkContext, Row, time_call
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

SETS = ["berka"]
KEY = "account_id"
KINDS = ["amount", "payee", "date"]
PERTURBED_FRACTION = 0.01
SEED_COUNT = 3


def sign_amounts(rows: pd.DataFrame) -> pd.Series:
    return rows["amount"].where(rows["type"] == "credit", -rows["amount"])


def compute_balance_errors(rows: pd.DataFrame) -> pd.Series:
    return rows["balance"] - rows.groupby(KEY)["balance"].shift(fill_value=0) - sign_amounts(rows)


def perturb_rows(rows: pd.DataFrame, seed: int, *, is_rebalanced: bool) -> tuple[pd.DataFrame, pd.Series]:
    """Return the perturbed rows in time order, and the kind of each row's perturbation, or ""."""
    rng = np.random.default_rng(seed)
    count = len(rows)
    kinds = pd.Series(np.where(rng.random(count) < PERTURBED_FRACTION, rng.choice(KINDS, count), ""))
    banks = pd.Index(rows["bank"].dropna().unique())
    other_banks = banks[(banks.get_indexer(rows["bank"]) + rng.integers(1, len(banks), count)) % len(banks)]
    shifts = pd.to_timedelta(rng.integers(5, 16, count) * rng.choice([-1, 1], count), "D")
    perturbed = rows.assign(
        amount=rows["amount"].mask(kinds == "amount", (rows["amount"] * rng.integers(3, 11, count)).round(1)),
        bank=rows["bank"].mask(kinds == "payee", pd.Series(other_banks)),
        date=rows["date"].mask(kinds == "date", rows["date"] + shifts),
    ).sort_values([KEY, "date"], kind="stable")
    if is_rebalanced:
        # The real balances have rounding errors, which are kept.
        changes = sign_amounts(perturbed) + compute_balance_errors(rows)[perturbed.index]
        perturbed["balance"] = changes.groupby(perturbed[KEY]).cumsum().round(1)
    return perturbed, kinds[perturbed.index]


def make_lag_features(rows: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """Return numeric features, with each category as its frequency in `train`."""
    features = pd.DataFrame({"amount": np.log1p(rows["amount"]), "balance": rows["balance"]})
    for label in ["type", "operation", "k_symbol", "bank"]:
        frequencies = train[label].astype(object).fillna("").value_counts(normalize=True)
        features[label] = rows[label].astype(object).fillna("").map(frequencies)
    features["day"] = rows["date"].dt.day
    features["days"] = rows.groupby(KEY)["date"].diff().dt.days
    lags = [features.groupby(rows[KEY]).shift(lag).add_suffix(f" {lag}") for lag in (1, 2)]
    features["balance error"] = np.log1p(compute_balance_errors(rows).abs())
    for label in ["amount", "bank"]:
        features[f"{label} repeats"] = np.log1p(rows.groupby([KEY, label], dropna=False).cumcount())
    return pd.concat([features, *lags], axis=1).fillna(0)


def score_detector(
    system: str, score_rows: Callable, test: pd.DataFrame, fit_seconds: float
) -> Iterator[Row]:
    """`score_rows` returns low scores for anomalies."""
    for variant, is_rebalanced in [("as perturbed", False), ("rebalanced", True)]:
        trials = [perturb_rows(test, seed, is_rebalanced=is_rebalanced) for seed in range(SEED_COUNT)]
        results = [time_call(score_rows, rows) for rows, _ in trials]
        scores = -np.concatenate([trial_scores for trial_scores, _ in results])
        kinds = np.concatenate([trial_kinds for _, trial_kinds in trials])
        row: Row = {"system": system, "rows": variant, "AUC": roc_auc_score(kinds != "", scores)}
        for kind in KINDS:
            is_compared = np.isin(kinds, ["", kind])
            row[kind] = roc_auc_score(kinds[is_compared] == kind, scores[is_compared])
        yield {**row, "fit s": fit_seconds, "run s": results[0][1]}


def run_benchmark(context: BenchmarkContext, name: str) -> Iterator[Row]:
    data = context.read_series(name)
    train = data.get_train_entities().child
    test, test_parent = data.get_test_entities()

    def score_forest() -> Iterator[Row]:
        forest, seconds = time_call(
            IsolationForest(n_estimators=200, random_state=0).fit, make_lag_features(train, train)
        )
        return score_detector(
            "IsolationForest",
            lambda rows: forest.score_samples(make_lag_features(rows, train)),
            test,
            seconds,
        )

    yield from context.run_peer(f"isolation-forest-{name}", score_forest)
    syn, seconds = context.fit_series_model(name)
    yield from score_detector(
        "score_samples", lambda rows: syn.score_samples(rows, test_parent), test, seconds
    )
