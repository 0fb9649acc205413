"""Tables and cached fits for the tests of impute, forecast and where=."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from tabdit import TabDiTSynthesizer
from tests._codecs.strategies import COLUMNS


def mask_cells(table, fraction, columns=None):
    """Return `table` with a random `fraction` of the cells in `columns` missing."""
    rng = np.random.default_rng(0)
    columns = columns or table.columns.drop("id", errors="ignore")
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < fraction) for name in columns})


def split_history(child, row_count, key="id"):
    """Split `child` into the first `row_count` rows of each series and the remaining rows."""
    is_history = child.groupby(key).cumcount() < row_count
    return child[is_history], child[~is_history]


def find_violated_rules(case, *parts):
    rows = pd.concat(parts).infer_objects()
    if case.key:
        rows = rows.sort_values("id", kind="stable", ignore_index=True)
    satisfaction_rates = case.compute_satisfaction_rates(rows, case.parent)
    return [text for text, fraction in satisfaction_rates.items() if fraction < 1]


@cache
def fit_rule_case(make_case, config):
    """Return a case with known rules, truncated to its first rows, and a model fitted on all rows."""
    case = make_case()
    syn = TabDiTSynthesizer(config, random_state=0).fit(case.child, case.parent, key=case.key)
    return replace(case, child=case.child[:336]), syn


@cache
def fit_every_dtype(config):
    rng = np.random.default_rng(0)
    # Every series has each value. A missing value would convert 19-digit integers to floats.
    codes = np.concatenate([rng.permutation([3, 40, 41, 62, 97, 98]) for _ in range(8)])
    columns = {
        name: make_column(codes)
        for name, make_column in COLUMNS.items()
        if not name.startswith(("empty", "19"))
    }
    child = pd.DataFrame({"id": np.repeat(range(8), 6), **columns})
    return child, TabDiTSynthesizer(config, rules=None, random_state=0).fit(child, key="id", time=None)


@cache
def fit_visits(config):
    """Return series with constant, identifier and text-formatted columns, and a model fitted on them."""
    rng = np.random.default_rng(0)
    ids = np.repeat(range(40), 8)
    day_offsets = rng.integers(1, 9, (40, 8)).cumsum(axis=1).ravel()
    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(day_offsets, "D")
    child = pd.DataFrame(
        {
            "id": ids,
            "day": days,
            "town": np.array(["Hamlet", "Thorp", *["Leeds", "York"] * 19])[ids],
            "plan": np.array(["basic", "basic", "plus", "plus"] * 10)[ids],
            "height": rng.integers(150, 200, 40)[ids] / 100,
            "card": rng.integers(2**62, 2**63 - 1, 40)[ids],
            "note": [f"user{row}@mail.test" if row % 7 else None for row in range(320)],
            "drug": np.where(rng.random(320) < 0.4, [f"rare {i}" for i in ids], rng.choice(["a", "b"], 320)),
            "fee": [f"${cents / 100:,.2f}" for cents in rng.integers(90_000, 200_000, 320)],
            "due": rng.integers(20240113, 20240129, 320),
            "holiday": rng.choice(["0", "a"], 320, p=[0.8, 0.2]),
        }
    )
    syn = TabDiTSynthesizer(config, column_types={"card": "identifier", "due": "time"}, random_state=0)
    return child, syn.fit(child, key="id", time="day")


def make_sales(shop_count, day_count, seed):
    """Return sales = a per-shop level (SD 15) + 20 * promo + noise (SD 2)."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(range(shop_count), day_count)
    promo = rng.random(len(ids)) < 0.5
    sales = rng.normal(100, 15, shop_count)[ids] + 20 * promo + rng.normal(0, 2, len(ids))
    days = np.tile(pd.date_range("2024-01-01", periods=day_count), shop_count)
    return pd.DataFrame({"id": ids, "day": days, "sales": sales.round(), "promo": promo})


def make_people(count, seed):
    """Return height = 165 + 20 * tall (30%) + noise (SD 3), and weight = height - 100 + noise (SD 2)."""
    rng = np.random.default_rng(seed)
    is_tall = rng.random(count) < 0.3
    height = rng.normal(165 + 20 * is_tall, 3)
    weight = rng.normal(height - 100, 2)
    return pd.DataFrame({"height": height.round(), "tall": is_tall, "weight": weight.round()})


def _enlarge_config(config):
    return replace(config, width=32, memory=32, head_width=32, handover=0, window=32, training_length=1)


@cache
def fit_sales(config):
    syn = TabDiTSynthesizer(replace(_enlarge_config(config), training_length=0.6), random_state=0)
    return syn.fit(make_sales(200, 10, seed=0), key="id")


@cache
def fit_people(config):
    return TabDiTSynthesizer(_enlarge_config(config), rules=None, random_state=0).fit(
        make_people(1000, seed=0)
    )
