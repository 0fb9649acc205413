"""Rules that span whole series hold by construction, so nearly untrained models must satisfy them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tabdit
from tabdit import TabDiTSynthesizer
from tests.series_tables import (
    TERMINAL_STATES,
    TRANSITIONS,
    aggregate_lines,
    make_lines,
    make_orders,
    make_panel,
    make_rents,
    make_tickets,
)

TOTALS = {"n": ("amount", "size"), "total": ("amount", "sum")}


@pytest.fixture(scope="module")
def fit_model(tiny_preset):
    preset = replace(tiny_preset, handover=0, training_length=0.002)

    def fit_tables(child, parent=None, **options):
        return TabDiTSynthesizer(preset, random_state=0, verbose=False, **options).fit(
            child, parent, key="id"
        )

    return fit_tables


@pytest.fixture(scope="module")
def invoices():
    lines = make_lines(min_length=0)
    return lines, aggregate_lines(lines, range(300), **TOTALS).fillna(0).astype({"n": int})


@pytest.fixture(scope="module")
def invoice_model(fit_model, invoices):
    return fit_model(*invoices)


@pytest.fixture(scope="module")
def ticket_model(fit_model):
    return fit_model(make_tickets())


@pytest.fixture(scope="module")
def panel_model(fit_model):
    return fit_model(make_panel(dept=list("abcdef")))


@pytest.fixture(scope="module")
def order_model(fit_model):
    return fit_model(make_orders())


def mask_cells(table, column):
    """Return `table` without a third of the values of `column`."""
    return table.assign(**{column: table[column].mask(np.random.default_rng(0).random(len(table)) < 1 / 3)})


def assert_totals_match(lines, parent):
    actual = aggregate_lines(lines, parent.id, **TOTALS).fillna(0)
    np.testing.assert_allclose(actual[["n", "total"]], parent[["n", "total"]], atol=1e-6)


@pytest.mark.slow
def test_samples_match_the_totals_of_sampled_parents(invoice_model, invoices, tmp_path):
    real_lines, _ = invoices
    invoice_model.save(tmp_path / "model.tabdit")
    model = tabdit.load(tmp_path / "model.tabdit")
    parent = model.sample_parents(300)

    lines = model.sample(parent)

    assert_totals_match(lines, parent)
    assert (parent.n == 0).any()
    assert lines.amount.between(real_lines.amount.min(), real_lines.amount.max()).all()
    assert lines.date.max() <= real_lines.date.max()
    pd.testing.assert_frame_equal(pd.concat(model.sample_batches(parent, batch_rows=600)), lines)


def test_parents_beyond_the_training_range_are_matched(invoice_model):
    parent = pd.DataFrame({"id": range(3), "n": [20, 2, 3], "total": [1000.01, 99_999.99, 0.5]})

    assert_totals_match(invoice_model.sample(parent), parent)
    assert_totals_match(invoice_model.sample(parent, where={"kind": "goods"}), parent)
    with pytest.raises(ValueError, match="states -1 rows"):
        invoice_model.sample(parent.assign(n=-1))


def test_length_takes_precedence_over_the_parent(invoice_model, invoices):
    _, parent = invoices

    lines = invoice_model.sample(parent, length=3)

    assert (lines.groupby("id").size().reindex(parent.id) == 3).all()
    assert_totals_match(lines, parent[parent.n == 3])


@pytest.mark.slow
@pytest.mark.parametrize(
    "aggregates",
    [
        {
            "opened": ("date", "min"),
            "closed": ("date", "max"),
            "n": ("date", "size"),
            "low": ("amount", "min"),
            "high": ("amount", "max"),
        },
        {
            "opened": ("date", "min"),
            "closed": ("date", "max"),
            "total": ("amount", "sum"),
        },
    ],
)
def test_samples_match_other_aggregates_and_are_empty_where_they_are_missing(fit_model, aggregates):
    lines = make_lines(min_length=0)
    model = fit_model(lines, aggregate_lines(lines, range(300), **aggregates))
    parent = model.sample_parents(200)

    actual = aggregate_lines(model.sample(parent), parent.id, **aggregates)

    pd.testing.assert_frame_equal(actual, parent, check_dtype=False, rtol=1e-9)
    real_parent = aggregate_lines(lines, **aggregates)
    imputed = model.impute(mask_cells(lines, "amount"), real_parent)
    pd.testing.assert_frame_equal(aggregate_lines(imputed, **aggregates), real_parent, rtol=1e-9)


def test_a_sum_and_the_formula_of_its_column_both_hold(fit_model):
    lines = make_lines().rename(columns={"amount": "price"})
    lines["quantity"] = np.random.default_rng(1).integers(1, 5, len(lines))
    lines["amount"] = (lines.price * lines.quantity).round(2)
    model = fit_model(lines, aggregate_lines(lines, **TOTALS))
    parent = model.sample_parents(200)

    sample = model.sample(parent)

    assert_totals_match(sample, parent)
    np.testing.assert_allclose(sample.amount, sample.price * sample.quantity)
    assert sample.price.min() > 0


def test_a_running_total_ends_at_the_closing_balance(fit_model):
    lines = make_lines()
    lines["amount"] = (lines.amount - 60).round(2)
    lines["balance"] = (lines.groupby("id").amount.cumsum() + 1000).round(2)
    model = fit_model(lines, aggregate_lines(lines, closing=("balance", "last")))
    parent = model.sample_parents(200)

    sample = model.sample(parent)

    np.testing.assert_allclose(sample.groupby("id").balance.last(), parent.closing)
    np.testing.assert_allclose(sample.balance, sample.groupby("id").amount.cumsum() + 1000)


def assert_ends_exactly_at_terminal_states(tickets):
    is_last = ~tickets.id.duplicated(keep="last")
    assert (tickets.state.isin(TERMINAL_STATES) == is_last).all()


def test_series_end_exactly_at_terminal_states(ticket_model):
    real = make_tickets()

    sample = ticket_model.sample(600)

    assert_ends_exactly_at_terminal_states(sample)
    steps = sample.assign(next_state=sample.groupby("id").state.shift(-1)).dropna()
    assert all(
        after in TRANSITIONS[before] for before, after in zip(steps.state, steps.next_state, strict=True)
    )
    assert len(sample) / 600 == pytest.approx(len(real) / 200, rel=0.1)
    assert sample.time.max() <= real.time.max()
    assert_ends_exactly_at_terminal_states(ticket_model.sample(20, length=7))


def test_a_forecast_stops_at_a_terminal_state(ticket_model):
    tickets = make_tickets(30)
    history = tickets.groupby("id").head(2)
    finished_ids = history.id[history.state == "rejected"]

    forecast = ticket_model.forecast(history, horizon=8, n_draws=2)

    assert set(forecast.id) == set(history.id) - set(finished_ids)
    is_last = ~forecast.duplicated(["id", "draw"], keep="last")
    is_terminal = forecast.state.isin(TERMINAL_STATES)
    assert is_terminal.any()
    assert is_last[is_terminal].all()


def test_time_advances_when_all_values_of_a_date_are_used(panel_model):
    sample = panel_model.sample(30, length=60)

    assert len(sample) == 30 * 60
    assert not sample.duplicated(["id", "dept", "date"]).any()


def test_a_key_of_several_columns_is_unique(fit_model):
    sample = fit_model(make_panel(a=list("xyz"), b=[1, 5, 7])).sample(30, length=40)

    assert len(sample) == 30 * 40
    assert not sample.duplicated(["id", "a", "b", "date"]).any()


def test_a_series_ends_when_all_values_are_used(order_model):
    assert not order_model.sample(200).duplicated(["id", "product"]).any()
    products = order_model.sample(5, length=12).groupby("id")["product"]
    assert products.size().tolist() == products.nunique().tolist() == [10] * 5


def test_a_forecast_does_not_repeat_keys_of_the_history(panel_model, order_model):
    panel = make_panel(dept=list("abcdef")).sort_values("date").groupby("id").head(9)
    for model, history, key in (
        (panel_model, panel, ["id", "dept", "date"]),
        (order_model, make_orders(20), ["id", "product"]),
    ):
        for _, forecast in model.forecast(history, horizon=2, n_draws=2).groupby("draw"):
            assert len(forecast) == 2 * history.id.nunique()
            assert not pd.concat([history, forecast]).duplicated(key).any()


@pytest.mark.parametrize("method", ["mean", "sample"])
def test_impute_recovers_amounts_from_the_total(invoice_model, invoices, method):
    lines, parent = invoices
    masked = mask_cells(lines, "amount")

    imputed = invoice_model.impute(masked, parent, method=method)

    assert_totals_match(imputed, parent)
    is_determined = masked.amount.isna().groupby(masked.id).transform("sum") <= 1
    np.testing.assert_allclose(imputed.amount[is_determined], lines.amount[is_determined])
    assert imputed.amount.min() > 0


def test_impute_keeps_terminal_states_and_unique_keys(ticket_model, panel_model, order_model):
    assert_ends_exactly_at_terminal_states(ticket_model.impute(mask_cells(make_tickets(40), "state")))
    panel = panel_model.impute(mask_cells(make_panel(dept=list("abcdef")), "dept"))
    assert panel.dept.notna().all()
    assert not panel.duplicated(["id", "dept", "date"]).any()
    orders = order_model.impute(mask_cells(make_orders(40), "product"), method="sample")
    assert not orders.duplicated(["id", "product"]).any()


@pytest.mark.slow
def test_each_series_has_one_rent(fit_model):
    real = make_rents()
    model = fit_model(real)
    history = real.groupby("id").head(4)

    results = [
        model.sample(50),
        model.sample(20, where={"kind": "rent"}),
        pd.concat([history, model.forecast(history, horizon=4)]),
        model.impute(mask_cells(real, "amount")),
        model.impute(mask_cells(real, "kind")),
    ]

    for result in results:
        rents = result.query("kind == 'rent'").groupby("id").amount
        assert rents.nunique().max() == 1
        assert rents.size().max() > 1
        assert rents.first().nunique() > 10
