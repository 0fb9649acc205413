"""Cached fits for the tests of score_samples and predict_next."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import tabdit
from tabdit import AutoregressiveSynthesizer
from tests import series_tables
from tests.released.cases import CASES

STATES = ["a", "b", "c"]
# The probabilities of the next state, by state and by the next row's `shift`, which precedes it in the row.
STATE_PROBABILITIES = {
    ("a", "day"): [0.1, 0.8, 0.1],
    ("a", "night"): [0.1, 0.1, 0.8],
    ("b", "day"): [0.1, 0.1, 0.8],
    ("b", "night"): [0.1, 0.1, 0.8],
    ("c", "day"): [0.8, 0.1, 0.1],
    ("c", "night"): [0.1, 0.8, 0.1],
}
NIGHT_PROBABILITY = 0.3


def make_markov_chains(series_count, length=8):
    rng = np.random.default_rng(0)
    rows = []
    for key in range(series_count):
        state = "a"
        for _ in range(length):
            shift = "night" if rng.random() < NIGHT_PROBABILITY else "day"
            state = str(rng.choice(STATES, p=STATE_PROBABILITIES[state, shift]))
            rows.append((key, shift, state))
    return pd.DataFrame(rows, columns=["id", "shift", "state"])


def _make_estimator(config, **options):
    return AutoregressiveSynthesizer(replace(config, foresight=False), random_state=0, **options)


@cache
def fit_markov_chains(config):
    config = replace(config, width=32, memory=32, head_width=32, training_length=0.4)
    return _make_estimator(config, rules=None).fit(make_markov_chains(600), key="id", time=None)


@cache
def fit_orders(config):
    """Return orders in which no product repeats and two are rare, and a model with a window of 4 rows."""
    orders = series_tables.make_orders()
    orders.loc[[0, 50], "product"] = ["rare 1", "rare 2"]
    return orders, _make_estimator(replace(config, window=4)).fit(orders, key="id", time=None)


@cache
def fit_tickets(config):
    tickets = series_tables.make_tickets()
    return tickets, _make_estimator(config).fit(tickets, key="id")


@cache
def load_released_case(name):
    """Return the tables of a model file of format 1, and its model."""
    return CASES[name](), tabdit.load(Path(__file__).parent / "released" / "format_1" / f"{name}.tabdit")
