"""The search finds planted relations with their known parameters, and nothing in unrelated columns."""

import numpy as np
import pandas as pd
import pytest

from tabdit._encoding.spec_builder import build_table_specs
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import is_finite
from tabdit._schema.inference import infer_schema

ROW_COUNT = 1200
KEYS = np.arange(ROW_COUNT) // 12


def find_predictions(column, child, parent=None, column_types=None):
    """Return each predictor of `column` with its (rows,) predictions, and the column's cells."""
    policy = PrivacyPolicy(5)
    key = "id" if "id" in child else None
    schema, table = infer_schema(child, parent, key=key, time=None, column_types=column_types, policy=policy)
    spec = build_table_specs(schema, table, None, policy)[schema.child.name][1]
    index = [metadata.name for metadata in schema.child.metadata].index(column)
    (step,) = (step for step in spec.program.steps if step.column == index)
    context = table.compute_context()
    for predictor in step.predictors:
        assert spec.fields[predictor.field].vocabulary.exact_values == (0,)
    predictions = [(predictor, predictor.expression.evaluate(context)) for predictor in step.predictors]
    return predictions, context.row[:, index]


@pytest.mark.parametrize(
    "column_types",
    [
        {"branch": "category", "home": "category"},
        {"branch": "number", "home": "number"},
        {"branch": "number", "home": "category"},
        {"branch": "category", "home": "number"},
    ],
)
def test_child_code_that_often_equals_a_parent_code(column_types):
    rng = np.random.default_rng(0)
    parent = pd.DataFrame({"id": range(100), "branch": 100 + np.arange(100) % 20})
    branches = parent["branch"].to_numpy()[KEYS]
    homes = np.where(rng.random(ROW_COUNT) < 0.6, branches, rng.integers(90, 120, ROW_COUNT))
    child = pd.DataFrame({"id": KEYS, "home": homes})

    [(predictor, predictions)], cells = find_predictions("home", child, parent, column_types)

    np.testing.assert_array_equal(predictions == cells, homes == branches)
    assert predictor.scale == 0
    assert predictor.log_odds == pytest.approx(np.log(0.6 / 0.4), abs=0.2)


def test_origin_that_often_equals_the_previous_destination():
    rng = np.random.default_rng(0)
    destinations = rng.integers(30, size=ROW_COUNT)
    origins = np.where(
        rng.random(ROW_COUNT) < 0.7, np.roll(destinations, 1), rng.integers(30, size=ROW_COUNT)
    )
    child = pd.DataFrame({"origin": origins, "destination": destinations}).map("S{}".format).assign(id=KEYS)

    [(_, predictions)], cells = find_predictions("origin", child)

    assert (predictions == cells)[is_finite(predictions)].mean() == pytest.approx(0.71, abs=0.04)


def make_interest_table(keys):
    rng = np.random.default_rng(0)
    kinds = rng.choice(["interest", "payment"], ROW_COUNT)
    balances = rng.lognormal(9, 1, ROW_COUNT).round(2)
    interest = 0.004 * np.roll(balances, 1) * rng.normal(1, 0.02, ROW_COUNT)
    amounts = np.where(kinds == "interest", interest, rng.lognormal(4, 1, ROW_COUNT)).round(2)
    return pd.DataFrame({"id": keys, "kind": kinds, "amount": amounts, "balance": balances})


def test_number_proportional_to_a_previous_value_under_a_category():
    child = make_interest_table(KEYS)

    [(predictor, predictions)], _ = find_predictions("amount", child)

    previous_balances = child.groupby("id")["balance"].shift()
    is_predicted = (child["kind"] == "interest") & previous_balances.notna()
    np.testing.assert_array_equal(is_finite(predictions), is_predicted)
    expected_cents = 0.4 * previous_balances[is_predicted]
    np.testing.assert_allclose(predictions[is_predicted], expected_cents, rtol=0.005, atol=1)
    # A logistic distribution with this scale has the median deviation of a normal one with 0.02.
    assert predictor.is_relative
    assert predictor.scale == pytest.approx(0.02 * 0.6745 / np.log(3), rel=0.2)


def test_rate_of_few_entities_is_not_stored():
    child = make_interest_table(KEYS)
    child["id"] = np.where(KEYS < 60, KEYS // 15, KEYS)
    is_unrelated = KEYS >= 60
    child.loc[is_unrelated, "amount"] = child["amount"].to_numpy()[::-1][is_unrelated]

    predictions, _ = find_predictions("amount", child)

    assert predictions == []


def test_weakly_related_columns_have_no_predictors():
    rng = np.random.default_rng(0)
    levels = rng.normal(size=ROW_COUNT)
    table = pd.DataFrame({name: (50 + 10 * (levels + rng.normal(size=ROW_COUNT))).round() for name in "ab"})

    assert find_predictions("a", table)[0] == []
    assert find_predictions("b", table)[0] == []
