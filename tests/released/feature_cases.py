"""Cases for the estimators, networks and calls that format 2 added. The rules of `cases.py` apply."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tabdit import AutoregressiveSynthesizer, Denoiser, RelationalSynthesizer, TabDiTSynthesizer, datasets
from tests.released.cases import START, TINY, describe_tables

# Probabilities and denoised values are rounded, because their last digits depend on the processor.
DECIMALS = 2
UNCONDITIONAL = replace(TINY, foresight=False)


@dataclass
class FeatureCase:
    estimator: Any
    fit_estimator: Callable[[Any], Any]
    run_calls: Callable[[Any], dict[str, pd.DataFrame]]

    def fit(self):
        return self.fit_estimator(self.estimator)

    def describe_results(self, estimator):
        return {
            "rules": getattr(estimator, "rules_", []),
            "tables": describe_tables(self.run_calls(estimator)),
        }


def make_database_case():
    tables, keys = datasets.make_database(200, random_state=0)
    estimator = RelationalSynthesizer(TINY, public_tables=["regions", "products"], random_state=0)
    return FeatureCase(estimator, lambda syn: syn.fit(tables, **keys), lambda syn: syn.sample(0.15))


def make_private_case():
    child, parent = datasets.make_transactions(1000, random_state=0)

    def run_calls(syn):
        return {
            "ledger": syn.privacy_ledger_,
            "sample_parents": syn.sample_parents(40),
            "sample": syn.sample(parent[:20], length=6),
        }

    estimator = TabDiTSynthesizer(replace(TINY, training_length=0.05), epsilon=20, random_state=0)
    return FeatureCase(estimator, lambda syn: syn.fit(child, parent, key="client_id"), run_calls)


def make_private_database_case():
    rng = np.random.RandomState(0)
    tables = {
        "users": pd.DataFrame({"user": range(1000), "plan": rng.choice(["free", "paid"], 1000)}),
        "visits": pd.DataFrame({"user": rng.randint(1000, size=3000), "pages": rng.randint(1, 9, 3000)}),
    }
    keys = {"primary_keys": {"users": "user"}, "foreign_keys": [("visits", "user", "users")]}
    estimator = RelationalSynthesizer(TINY, epsilon=20, random_state=0)
    return FeatureCase(estimator, lambda syn: syn.fit(tables, **keys), lambda syn: syn.sample(0.04))


def make_waves(series_count, series_length):
    """Return sine waves whose period depends on the parent's `site`, and that parent table."""
    rng = np.random.RandomState(0)
    parent = pd.DataFrame(
        {"sensor": range(series_count), "site": rng.choice(["roof", "cellar"], series_count)}
    )
    periods = np.where(parent["site"] == "roof", 40, 25)[:, None]
    levels = np.sin(2 * np.pi * (np.arange(series_length) / periods + rng.uniform(size=(series_count, 1))))
    child = pd.DataFrame(
        {
            "sensor": np.repeat(np.arange(series_count), series_length),
            "step": np.tile(np.arange(series_length), series_count),
            "level": (levels + rng.normal(0, 0.02, levels.shape)).ravel().round(3),
        }
    )
    return child, parent


def make_denoiser_case():
    clean, parent = make_waves(40, 64)
    noisy = clean.assign(level=clean["level"] + np.random.RandomState(1).normal(0, 0.3, len(clean)))

    def run_calls(denoiser):
        results = {
            "transform": denoiser.transform(noisy[:128], parent),
            "sample": denoiser.sample(noisy[:64], parent, n_draws=2, random_state=1),
        }
        return {name: table.round(DECIMALS) for name, table in results.items()}

    fit_denoiser = partial(Denoiser.fit, clean=clean, parent=parent, key="sensor", time="step", noisy=noisy)
    return FeatureCase(Denoiser(max_steps=20, random_state=0), fit_denoiser, run_calls)


def make_dense_column_case():
    child, parent = make_waves(320, 64)
    return FeatureCase(
        TabDiTSynthesizer(replace(UNCONDITIONAL, training_length=0.02), random_state=0),
        lambda syn: syn.fit(child, parent, key="sensor", time="step"),
        lambda syn: {"sample": syn.sample(parent[:12]).round(DECIMALS)},
    )


def make_catalog_case():
    """Enough items for tied embeddings."""
    rng = np.random.RandomState(0)
    items = (rng.randint(1100, size=(1200, 1)) + rng.randint(1, 4, (1200, 8)).cumsum(axis=1)) % 1100
    child = pd.DataFrame({"user": np.arange(1200).repeat(8), "item": [f"item {item}" for item in items.flat]})
    history = child[:80]

    def run_calls(syn):
        return {
            "sample": syn.sample(12),
            "predict_next": syn.predict_next(history, column="item").drop(columns="probability"),
            "score_samples": syn.score_samples(history, by="cell").round(DECIMALS).reset_index(),
        }

    estimator = AutoregressiveSynthesizer(
        UNCONDITIONAL, min_entities=1, column_types={"item": "category"}, random_state=0
    )
    return FeatureCase(estimator, lambda syn: syn.fit(child, key="user", time=None), run_calls)


def make_invoice_case():
    """Series that stop, with rules on whole series, and cells that hold several values or part of one."""
    rng = np.random.RandomState(0)
    lengths = rng.randint(2, 9, 300)
    invoices = np.arange(len(lengths)).repeat(lengths)
    row_count = len(invoices)
    positions = pd.Series(invoices).groupby(invoices).cumcount()
    minutes = pd.Series(rng.exponential(20_000, row_count).astype(int) + 1).groupby(invoices).cumsum()
    times = START + pd.to_timedelta(minutes + rng.randint(300_000, size=len(lengths))[invoices], unit="min")
    child = pd.DataFrame(
        {
            "invoice": invoices,
            "date": times.dt.strftime("%Y-%m-%d"),
            "time": times.dt.strftime("%H:%M"),
            "article": np.concatenate([rng.choice(list("abcdefghijkl"), n, replace=False) for n in lengths]),
            "amount": rng.randint(100, 9000, row_count) / 100,
            "size": [f"{width}x{height}" for width, height in rng.randint(10, 400, (row_count, 2))],
            "state": np.where(
                positions == lengths[invoices] - 1, "closed", rng.choice(["new", "held"], row_count)
            ),
        }
    )
    parent = child.groupby("invoice")["amount"].sum().round(2).rename("total").reset_index()
    parent["channel"] = rng.choice(["shop", "web", "phone"], len(parent))

    def run_calls(syn):
        return {
            "sample": syn.sample(parent[:20]),
            "where": syn.sample(parent[:20], where={"article": list("abcdefgh")}),
            "sample_parents": syn.sample_parents(40, where={"total": pd.Interval(100, 200)}),
        }

    estimator = TabDiTSynthesizer(TINY, random_state=0)
    return FeatureCase(estimator, lambda syn: syn.fit(child, parent, key="invoice"), run_calls)


def make_purchase_case():
    """Customers who churn, so that the next-event model decides the rows of a period."""
    rng = np.random.RandomState(0)
    customers = np.arange(400).repeat(rng.geometric(0.15, 400))
    days = pd.Series(rng.exponential(25, len(customers)).astype(int)).groupby(customers).cumsum()
    child = pd.DataFrame({"customer": customers, "date": START + pd.to_timedelta(days, unit="D")})
    child["amount"] = rng.randint(5, 90, len(child))
    child = child[days < 300]
    as_of = START + pd.Timedelta(days=299)

    def run_calls(syn):
        return {
            "end": syn.sample(30, end=START + pd.Timedelta(days=400)),
            "forecast": syn.forecast(child, horizon="90D", as_of=as_of),
        }

    estimator = TabDiTSynthesizer(TINY, random_state=0)
    return FeatureCase(estimator, lambda syn: syn.fit(child, key="customer"), run_calls)


FEATURE_CASES = {
    "database": make_database_case,
    "private": make_private_case,
    "private_database": make_private_database_case,
    "denoiser": make_denoiser_case,
    "dense_column": make_dense_column_case,
    "catalog": make_catalog_case,
    "invoices": make_invoice_case,
    "purchases": make_purchase_case,
}
