"""Ledgers whose rows of one day are not in posting order."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._data import subsampling
from tabdit._schema import inference
from tests._codecs.round_trips import infer_stored_schema


def make_ledger(layout, day_count=40):
    rng = np.random.default_rng(0)
    days = np.sort(rng.integers(0, day_count, (40, 30))).ravel()
    table = pd.DataFrame(
        {"id": np.repeat(range(40), 30), "date": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, unit="D")}
    )
    amounts = pd.Series(rng.integers(1, 90_000, len(table)) * rng.choice([-1, 1], len(table)) / 100)
    table["balance"] = (amounts.groupby(table.id).cumsum() + 1000 * table.id).round(2)
    if layout == "signed":
        return table.assign(amount=amounts)
    if layout == "unsigned":
        return table.assign(amount=amounts.abs(), kind=np.where(amounts > 0, "credit", "debit"))
    return table.assign(debit=-amounts.where(amounts < 0), credit=amounts.where(amounts > 0))


def shuffle_ties(table):
    return table.sample(frac=1, random_state=0).sort_values(["id", "date"], kind="stable")


@pytest.mark.parametrize("day_count", [4, 40])
@pytest.mark.parametrize("layout", ["signed", "unsigned", "debit and credit"])
def test_posting_order_is_restored(layout, day_count):
    table = make_ledger(layout, day_count)
    _, expected = infer_stored_schema(table)
    _, actual = infer_stored_schema(shuffle_ties(table))
    assert np.array_equal(actual.cells, expected.cells)


def test_posting_order_is_restored_out_of_core(monkeypatch):
    monkeypatch.setattr(inference, "compute_max_in_memory_rows", lambda _: 600)
    monkeypatch.setattr(subsampling, "_MIN_SUBSAMPLE_ENTITIES", 4)
    schema, encoded = infer_stored_schema(shuffle_ties(make_ledger("signed")))
    balances = schema.child.metadata[1].to_floats(encoded.get_context(np.arange(1200)).row[:, 1])
    assert np.allclose(balances, make_ledger("signed").balance)


def test_ordered_ledger_and_unrelated_columns_are_not_reordered():
    table = make_ledger("signed")
    for child in (table, table.assign(amount=table.amount.sample(frac=1, random_state=0).to_numpy())):
        schema, _ = infer_stored_schema(child)
        assert schema.child.ledger is None


def test_forecast_continues_from_the_last_posted_balance(tiny_preset):
    table = make_ledger("signed")
    export = shuffle_ties(table)
    syn = TabDiTSynthesizer(tiny_preset, random_state=0).fit(export, key="id")

    forecast = syn.forecast(export, horizon=1).set_index("id").sort_index()

    assert np.allclose(forecast.balance - forecast.amount, table.groupby("id").balance.last())
