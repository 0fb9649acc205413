"""The tables, estimators and calls whose results are recorded for each released format.

Only public names and `RandomState`, whose stream NumPy never changes, are used here, so that every release
builds the same inputs. Add cases freely, but do not change one that a released format has recorded.
"""

import datetime as dt
import uuid
from dataclasses import dataclass, field, replace
from decimal import Decimal

import numpy as np
import pandas as pd

from tabdit import AutoregressiveSynthesizer, Config, TabDiTSynthesizer, datasets

START = pd.Timestamp("2023-01-02")
TINY = Config(
    width=8, memory=8, head_width=8, dit_width=8, dit_layers=1, dit_heads=2, batch_rows=256, window=16
)
TINY = replace(TINY, training_length=0.2)
TINY_PAPER = replace(
    Config.paper(),
    width=8,
    vae_layers=1,
    vae_heads=1,
    latent_size=4,
    dit_width=8,
    dit_layers=1,
    dit_heads=2,
    batch_rows=64,
    dit_batch=4,
    vae_steps=20,
    dit_steps=20,
    sampling_steps=4,
    window=16,
)


@dataclass
class Case:
    estimator: TabDiTSynthesizer
    child: pd.DataFrame
    parent: pd.DataFrame | None = None
    fit_arguments: dict = field(default_factory=dict)
    where: dict | None = None  # None for a model that cannot condition on observed cells

    def fit(self):
        return self.estimator.fit(self.child, self.parent, **self.fit_arguments)

    def describe_results(self, syn):
        return {"rules": syn.rules_, "tables": describe_tables(run_calls(syn, self))}


def make_bank_case(estimator, where=None):
    child, parent = datasets.make_transactions(60, random_state=0)
    return Case(estimator, child, parent, {"key": "client_id"}, where)


def make_paper_case():
    return make_bank_case(TabDiTSynthesizer(TINY_PAPER, random_state=0))


def make_mixed_architecture_case():
    config = replace(TINY, encoder="transformer", dit="original", numbers="digits", vae_layers=1, vae_heads=2)
    return make_bank_case(TabDiTSynthesizer(config, guidance=2.0, random_state=0), {"kind": "card"})


def make_baseline_case():
    return make_bank_case(AutoregressiveSynthesizer(TINY, random_state=0), {"kind": "rent"})


def make_single_table_case():
    estimator = TabDiTSynthesizer(column_types={"complaints": "category"}, max_time=3, random_state=0)
    return Case(estimator, datasets.make_customers(400, random_state=0), where={"left": True})


def make_long_series_case():
    readings = datasets.make_readings(30, random_state=0)
    return Case(TabDiTSynthesizer(TINY, random_state=0), readings, None, {"time": "time"}, {"load": 40.0})


def make_codec_case():
    """A single table with a column for each codec, text format and surrogate generator."""
    rng = np.random.RandomState(0)
    row_count = 300
    index = np.arange(row_count)
    dates = pd.Series(START + pd.to_timedelta(rng.randint(700, size=row_count), unit="D"))
    times = pd.Series(START + pd.to_timedelta(rng.randint(10**7, size=row_count), unit="s"))
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))

    def sample_words(length):
        return ["".join(rng.choice(letters, length)) for _ in index]

    def sample_integers(low, high):
        return rng.randint(low, high, size=row_count, dtype=np.int64)

    uuids = [uuid.UUID(bytes=rng.bytes(16), version=4) for _ in index]
    columns = {
        "label": np.where(index < 2, "rare", rng.choice(["a", "b", "c"], row_count)),
        "grade": pd.Categorical(rng.choice(["low", "high"], row_count), ["low", "high"], ordered=True),
        "flag": pd.array(rng.choice([True, False, None], row_count), "boolean"),
        "count": pd.array(5 * sample_integers(0, 40), "int16[pyarrow]"),
        "fraction": rng.choice([1 / 3, 2 / 3, 0.5, 0.1], row_count),
        "single": rng.normal(size=row_count).astype(np.float32).astype(np.float64),
        "magnitude": 10.0 ** rng.uniform(-40, 40, row_count),
        "ratio": np.where(index % 9 == 0, np.inf, rng.uniform(size=row_count).round(2)),
        "decimal": [Decimal(int(cents)).scaleb(-2) for cents in sample_integers(0, 9999)],
        "duration": pd.to_timedelta(sample_integers(0, 900), unit="min"),
        "time_of_day": times.dt.time,
        "zoned": times.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
        "valid_to": dates.astype("datetime64[s]").mask(index % 4 == 0, dt.datetime(9999, 12, 31)),
        "valid_from": dates[::-1].dt.date.mask(index % 5 == 0, dt.date(1900, 1, 1)).to_numpy(),
        "month": pd.period_range("2015-01", periods=60, freq="M")[sample_integers(0, 60)],
        "payday": pd.date_range("2015-01-01", periods=60, freq="BME")[sample_integers(0, 60)],
        "price_text": np.where(
            index % 7 == 0, "n/a", [f"${n / 100:,.2f}" for n in sample_integers(1, 10**6)]
        ),
        "date_text": dates.sample(frac=1, random_state=1).dt.strftime("%d %b %Y").to_numpy(),
        "date_integer": dates.sample(frac=1, random_state=2).dt.strftime("%Y%m%d").astype(int).to_numpy(),
        "duration_text": [f"{n // 60:02}:{n % 60:02}" for n in sample_integers(0, 1440)],
        "serial": 5000 + index,
        "serial_text": [f"C{number:05}" for number in index],
        "card": sample_integers(10**15, 10**16),
        "code": [
            f"{word.upper()}-{n}"
            for word, n in zip(sample_words(3), sample_integers(1000, 9999), strict=True)
        ],
        "name": [
            f"{first} {last}".title() for first, last in zip(sample_words(5), sample_words(7), strict=True)
        ],
        "email": np.where(index % 6 == 0, "", [f"{word}@mail.test" for word in sample_words(8)]),
        "address": [".".join(map(str, rng.randint(1, 200, 4))) for _ in index],
        "uuid": list(map(str, uuids)),
        "token": [rng.bytes(8) for _ in index],
        "stamp": pd.date_range(START, periods=row_count, freq="h"),
    }
    estimator = TabDiTSynthesizer(TINY, column_types={"stamp": "identifier"}, random_state=0)
    return Case(estimator, pd.DataFrame(columns), where={"label": "b"})


def make_rule_case():
    """Orders to the second under a composite key, with each kind of rule and of recurring identifier."""
    rng = np.random.RandomState(0)
    entity_count = 80
    series_length = 12
    row_count = entity_count * series_length
    entities = np.repeat(np.arange(entity_count), series_length)
    parent = pd.DataFrame(
        {
            "region": np.arange(entity_count) % 2,
            "shop": [f"S{number // 2:03}" for number in range(entity_count)],
            "opened": START + pd.to_timedelta(rng.randint(300, size=entity_count), unit="D"),
            "limit": rng.randint(10, 40, entity_count),
        }
    )
    child = parent.iloc[entities].reset_index(drop=True)
    seconds = rng.exponential(60_000, (entity_count, series_length // 2)).astype(int).cumsum(axis=1)
    child["time"] = child.pop("opened") + pd.to_timedelta(seconds.ravel().repeat(2) + 1, unit="s")
    child["order"] = [f"O{number // 2:06}" for number in range(row_count)]
    child["contact"] = [f"owner{number}@mail.test" for number in entities]
    child["courier"] = [f"courier{number}@mail.test" for number in rng.randint(30, size=row_count)]
    child["weekday"] = child["time"].dt.day_of_week
    child["kind"] = rng.choice(["sale", "refund", "void"], row_count)
    child["ledger"] = child["kind"].map({"sale": "credit", "refund": "debit", "void": "debit"})
    child["reason"] = pd.Series(rng.choice(["late", "broken"], row_count)).where(child["kind"] == "refund")
    child["quantity"] = 1 + rng.randint(child.pop("limit"))
    child["price"] = rng.randint(100, 5000, row_count) / 100
    child["total"] = (child["price"] * child["quantity"]).round(2)
    child["points"] = rng.randint(1, 500, row_count)
    signed_points = child["points"].where(child["ledger"] == "credit", -child["points"])
    child["balance"] = signed_points.groupby(entities).cumsum()
    child["weight"] = rng.randint(100, 900, row_count)
    child["gross"] = child["weight"] + np.where(np.arange(row_count) % 60, rng.randint(1, 50, row_count), -9)
    signal = rng.normal(size=(entity_count, series_length))
    signal = (signal - signal.mean(axis=1, keepdims=True)) / signal.std(axis=1, keepdims=True)
    child["signal"] = signal.ravel().round(4)
    estimator = TabDiTSynthesizer(TINY, random_state=0)
    return Case(estimator, child, parent, {"key": ["region", "shop"]}, {"kind": "refund"})


def make_few_series_case():
    """Three sensors on business days, without a parent table, and with listed rules."""
    rng = np.random.RandomState(0)
    table = pd.DataFrame({"sensor": np.repeat(["north", "south", "roof"], 150)})
    table["day"] = np.tile(pd.bdate_range(START, periods=150), 3)
    table["state"] = rng.choice(["idle", "busy"], 450)
    table["low"] = rng.normal(10, 2, 450).round(1)
    table["high"] = (table["low"] + rng.uniform(1, 5, 450)).round(1)
    estimator = TabDiTSynthesizer(TINY, rules=["low <= high"], min_entities=3, random_state=0)
    return Case(estimator, table, None, {"key": "sensor", "time": "day"}, {"state": "busy"})


CASES = {
    "paper": make_paper_case,
    "mixed_architecture": make_mixed_architecture_case,
    "baseline": make_baseline_case,
    "single_table": make_single_table_case,
    "long_series": make_long_series_case,
    "codecs": make_codec_case,
    "rules": make_rule_case,
    "few_series": make_few_series_case,
}


def run_calls(syn, case):
    """Return the result of each public call of the fitted `syn`, by the call's name."""
    is_series = bool(case.fit_arguments)
    count = 12 if is_series else 40
    length_argument = {"length": 20} if is_series else {}
    results = {"sample": syn.sample(count, **length_argument, random_state=1)}
    if syn.key_ is not None:
        results["sample_lengths"] = syn.sample(count, random_state=2).groupby(syn.key_).head(20)
    if case.parent is not None:
        results["sample_parents"] = syn.sample_parents(40, random_state=3)
        results["sample_real_parents"] = syn.sample(case.parent[:count], length=6, random_state=4)
    if case.where is None:
        return results
    results["where"] = syn.sample(count, **length_argument, where=case.where, random_state=5)
    observed = case.child[:120]
    incomplete = observed.copy()
    for position, label in enumerate(observed.columns[-4:] if is_series else observed.columns):
        if label not in (syn.key_, syn.time_):
            incomplete[label] = observed[label].mask(np.arange(len(observed)) % 11 == position % 11)
    for method in ("sample", "median", "mean"):
        results[f"impute_{method}"] = syn.impute(incomplete, case.parent, method=method, random_state=6)
    if is_series:
        results["forecast"] = syn.forecast(observed, case.parent, horizon=4, n_draws=8, random_state=7)
        observed_columns = [*np.atleast_1d(syn.key_ or []), syn.time_]
        future = case.child[120:126][observed_columns]
        results["forecast_future"] = syn.forecast(
            observed, case.parent, future=future, n_draws=8, random_state=8
        )
    return results


def describe_tables(tables):
    """Return the dtypes and the CSV rows of each of the named `tables`, as JSON data."""
    return {
        name: {"dtypes": list(map(str, table.dtypes)), "rows": table.to_csv(index=False).splitlines()}
        for name, table in tables.items()
    }
