"""`where=` with lists and intervals, in `sample` and in `sample_parents`."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tabdit import AutoregressiveSynthesizer
from tests import observed_cells
from tests._rules import cases
from tests.sequence_models import load_released_case


def assert_conditions_hold(sample, where):
    for label, condition in where.items():
        if isinstance(condition, pd.Interval):
            assert all(value in condition for value in sample[label]), label
        else:
            is_allowed_missing = sample[label].isna() & (None in condition)
            assert (sample[label].isin(condition) | is_allowed_missing).all(), label


@cache
def fit_loans(config):
    """Fit parents of whom 30% have a loan. Of the loans below 500, 10% default, and of the others 50%."""
    rng = np.random.default_rng(0)
    count = 2000
    has_loan = rng.random(count) < 0.3
    amounts = np.where(has_loan, rng.integers(0, 1000, count), np.nan)
    is_default = rng.random(count) < np.where(amounts < 500, 0.1, 0.5)
    statuses = pd.Series(np.where(is_default, "D", "A")).where(has_loan)
    parent = pd.DataFrame({"id": range(count), "loan_amount": amounts, "loan_status": statuses})
    child = pd.DataFrame({"id": range(100), "value": rng.integers(2, size=100)})
    config = replace(config, width=32, head_width=32, foresight=False, training_length=1)
    return AutoregressiveSynthesizer(config, random_state=0).fit(child, parent, key="id")


def test_lists_and_intervals_hold_together_with_the_running_balance(fitted_synthesizer, bank_tables):
    where = {"kind": ("rent", "card"), "amount": pd.Interval(-40, -10)}
    parents = bank_tables[1][:20]

    sample = fitted_synthesizer.sample(parents, length=3, where=where)

    assert_conditions_hold(sample, where)
    assert sample["amount"].nunique() > 30
    assert sample.dtypes.equals(bank_tables[0].dtypes)
    np.testing.assert_allclose(sample.groupby("client_id")["amount"].cumsum(), sample["balance"])
    batches = fitted_synthesizer.sample_batches(parents, batch_rows=30, length=3, where=where)
    assert_frame_equal(pd.concat(batches), sample)
    assert not fitted_synthesizer.sample(parents, length=3)["amount"].between(-40, -10).all()


@pytest.mark.parametrize(
    ("closed", "expected"),
    [("both", {-20.02, -20.01, -20}), ("left", {-20.02, -20.01}), ("neither", {-20.01})],
)
def test_interval_includes_exactly_its_closed_endpoints(closed, expected, fitted_synthesizer):
    where = {"amount": pd.Interval(-20.02, -20, closed)}
    assert set(fitted_synthesizer.sample(60, length=1, where=where)["amount"]) == expected


def test_listed_numbers_and_missing_values_are_returned_exactly(fitted_synthesizer):
    amounts = fitted_synthesizer.sample(100, length=1, where={"amount": [-20.5, -64 / 3]})["amount"]
    payees = fitted_synthesizer.sample(100, length=1, where={"payee": ["cafe", None]})["payee"]

    assert set(amounts) == {-20.5, -64 / 3}
    assert set(payees.fillna("missing")) == {"cafe", "missing"}


def test_unknown_value_and_range_beyond_training_warn_at_the_caller(fitted_synthesizer):
    with pytest.warns(UserWarning, match="lists 'crd'.*No row gets it. Did you mean 'card'") as caught:
        kinds = fitted_synthesizer.sample(3, length=1, where={"kind": ["rent", "crd"]})["kind"]
    with pytest.warns(UserWarning, match="'amount' to values beyond the range"):
        amounts = fitted_synthesizer.sample(3, length=1, where={"amount": pd.Interval(1e7, np.inf)})["amount"]

    assert caught[0].filename == __file__
    assert set(kinds) == {"rent"}
    assert (amounts > 1e7).all()


@pytest.mark.slow
def test_lists_and_intervals_of_every_dtype(tiny_preset):
    child, syn = observed_cells.fit_every_dtype(tiny_preset)
    lists = {name: values[:2].tolist() for name, values in child.drop(columns="id").items()}
    del lists["infinities"]
    # pandas has no intervals of dates or decimals.
    excluded_names = ["constant", "arrow dates", "arrow decimals"]
    ordered_names = [
        name for name in lists if child[name].dtype.kind in "iufmM" and name not in excluded_names
    ]
    intervals = {name: pd.Interval(*sorted(set(child[name].dropna().tolist()))[:2]) for name in ordered_names}

    for where in (lists, intervals):
        sample = syn.sample(3, length=1, where=where)
        assert sample.dtypes.equals(syn.sample(3, length=1).dtypes)
        assert_conditions_hold(sample, where)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_case", "where"),
    [
        (cases.make_invoices_case, {"total": pd.Interval(80, 90), "country": ["X", "Z"]}),
        (cases.make_invoices_case, {"total": [81.25, 200]}),
        (cases.make_shops_case, {"sales": pd.Interval(1000, 2000), "weekday": ["Saturday", "Sunday"]}),
        (cases.make_shops_case, {"sales": pd.Interval(-1, 600), "meter": pd.Interval(50_300, 50_310)}),
        (cases.make_warehouse_case, {"stock": pd.Interval(20, 30)}),
    ],
)
def test_rules_hold_under_lists_and_intervals(make_case, where, tiny_preset):
    case, syn = observed_cells.fit_rule_case(make_case, tiny_preset)

    sample = syn.sample(case.parent[:20], length=4, where=where) if case.key else syn.sample(80, where=where)

    assert len(sample) == 80
    assert_conditions_hold(sample, where)
    # Weekends are no consecutive days.
    assert set(observed_cells.find_violated_rules(case, sample)) <= {"date = previous date + 1 day"}


@pytest.mark.slow
def test_earlier_columns_follow_a_list_or_an_interval(tiny_preset):
    syn = observed_cells.fit_people(tiny_preset)
    people = observed_cells.make_people(100_000, seed=1)

    for condition in (pd.Interval(80, np.inf), pd.Interval(60, 90), [65, 85]):
        is_selected = people["weight"].map(condition.__contains__)
        sample = syn.sample(1000, where={"weight": condition})
        assert sample["height"].mean() == pytest.approx(people["height"][is_selected].mean(), abs=2)


@pytest.mark.slow
def test_parents_follow_the_posterior_of_their_earlier_columns(tiny_preset):
    syn = fit_loans(tiny_preset)

    defaulters = syn.sample_parents(1000, where={"loan_status": "D"})

    assert (defaulters["loan_status"] == "D").all()
    assert defaulters["loan_amount"].notna().all()
    # By Bayes' rule, 0.5 / (0.1 + 0.5) of them have a large loan.
    assert (defaulters["loan_amount"] >= 500).mean() == pytest.approx(5 / 6, abs=0.08)
    assert defaulters["id"].is_unique
    where = {"loan_status": ["A", None], "loan_amount": pd.Interval(0, 100)}
    assert set(syn.sample_parents(50, where=where)["loan_status"]) == {"A"}


@pytest.mark.parametrize("name", ["baseline", "paper"])
def test_parents_of_released_models_satisfy_conditions(name):
    case, syn = load_released_case(name)
    dates = pd.Interval(pd.Timestamp("2024-02-01"), pd.Timestamp("2024-07-01"))
    where = {"segment": ["employee", "retiree"], "opened": dates}

    parents = syn.sample_parents(20, where=where)

    assert len(parents) == 20
    assert_conditions_hold(parents, where)
    assert parents.dtypes.equals(case.parent.dtypes)


def test_conditions_on_parents_are_seeded_and_leave_the_model_unchanged(fitted_synthesizer):
    expected = fitted_synthesizer.sample_parents(5)

    parents = fitted_synthesizer.sample_parents(5, where={"age": 41})

    assert parents["age"].tolist() == [41] * 5
    restored = pickle.loads(pickle.dumps(fitted_synthesizer))
    assert_frame_equal(restored.sample_parents(5, where={"age": [41]}), parents)
    assert_frame_equal(fitted_synthesizer.sample_parents(5, where={}), expected)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"segmnt": "student"}, "Did you mean 'segment'"),
        ({"kind": "rent"}, "'kind', which belongs to the child table"),
        ({"client_id": 1}, "'client_id', which is the key"),
        ({"opened": pd.Interval(pd.Timedelta(0), pd.Timedelta(1))}, "'opened' the interval"),
    ],
)
def test_invalid_condition_on_parents_raises_and_names_the_cause(where, message, fitted_synthesizer):
    with pytest.raises(ValueError, match=message):
        fitted_synthesizer.sample_parents(1, where=where)
