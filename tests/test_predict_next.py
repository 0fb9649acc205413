import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests import sequence_models
from tests.sequence_models import NIGHT_PROBABILITY, STATE_PROBABILITIES, STATES


def make_order(*product_numbers):
    return pd.DataFrame({"id": 7, "product": [f"product {n}" for n in product_numbers], "quantity": 1})


def score_last_rows(syn, history, last_rows):
    """Return the cell probabilities of each of `last_rows` after its own copy of `history`."""
    copies = [pd.concat([history, last_rows[[*history]][i : i + 1]]).assign(id=i) for i in last_rows.index]
    return np.exp(syn.score_samples(pd.concat(copies), by="cell")[len(history) :: len(history) + 1])


def test_probabilities_equal_the_likelihoods_of_the_next_rows(tiny_preset):
    syn = sequence_models.fit_orders(tiny_preset)[1]
    history = make_order(3, 5)

    ranking = syn.predict_next(history, column="product", k=100, exclude_seen=False)

    assert list(ranking) == ["id", "product", "rank", "probability"]
    assert ranking["rank"].tolist() == list(range(1, 11))
    assert sorted(ranking["product"]) == [f"product {n}" for n in range(10)]
    assert ranking["probability"].is_monotonic_decreasing
    unseen = ranking[~ranking["product"].isin(history["product"])].reset_index(drop=True)
    expected = score_last_rows(syn, history, unseen.assign(quantity=1))["product"]
    np.testing.assert_allclose(unseen["probability"], expected, rtol=1e-3)
    # The rest is the placeholder's.
    assert 0.98 < ranking["probability"].sum() < 1


def test_seen_values_are_excluded_beyond_the_window_if_a_rule_forbids_repeats(tiny_preset):
    syn = sequence_models.fit_orders(tiny_preset)[1]
    history = make_order(0, 1, 2, 3, 4, 5, 6)
    included = syn.predict_next(history, column="product", exclude_seen=False).set_index("product")
    seen_mass = included["probability"][history["product"]].sum()

    ranking = syn.predict_next(history, column="product")

    assert sorted(ranking["product"]) == ["product 7", "product 8", "product 9"]
    expected = included["probability"][ranking["product"]] / (1 - seen_mass)
    np.testing.assert_allclose(ranking["probability"], expected, rtol=1e-4)


def test_numbers_with_few_values_are_ranked_and_may_repeat(tiny_preset):
    orders, syn = sequence_models.fit_orders(tiny_preset)

    ranking = syn.predict_next(make_order(3), column="quantity")

    assert sorted(ranking["quantity"]) == [1, 2, 3, 4]
    assert ranking["quantity"].dtype == orders["quantity"].dtype
    assert ranking["probability"].sum() == pytest.approx(1, abs=1e-5)
    assert 1 not in syn.predict_next(make_order(3), column="quantity", exclude_seen=True)["quantity"].array


def test_event_log_gets_only_allowed_transitions_and_none_after_its_end(tiny_preset):
    tickets, syn = sequence_models.fit_tickets(tiny_preset)
    history = tickets.groupby("id").head(2)[:40]
    last_states = history.groupby("id")["state"].last()

    ranking = syn.predict_next(history, column="state")

    assert set(last_states) == {"triaged", "rejected"}
    assert ranking["id"].tolist() == last_states.index[last_states == "triaged"].tolist()
    assert set(ranking["state"]) == {"assigned"}
    np.testing.assert_allclose(ranking["probability"], 1, atol=1e-5)


def test_missing_values_keep_their_probability(fitted_synthesizer, bank_tables):
    child, parent = bank_tables
    history = child[:5]

    payees = fitted_synthesizer.predict_next(history, parent, column="payee", k=1000)
    draws = fitted_synthesizer.forecast(history, parent, horizon=1, n_draws=1000)

    assert payees["payee"].notna().all()
    is_named = draws["payee"].notna() & (draws["payee"] != "(other)")
    assert payees["probability"].sum() == pytest.approx(is_named.mean(), abs=0.12)


@pytest.mark.slow
def test_earlier_columns_of_the_next_row_are_marginalized(tiny_preset):
    syn = sequence_models.fit_markov_chains(tiny_preset)
    history = sequence_models.make_markov_chains(60).groupby("id").head(4)
    last_states = history.groupby("id")["state"].last()

    ranking = syn.predict_next(history, column="state")

    probabilities = ranking.pivot_table("probability", "id", "state").groupby(last_states).mean()
    for state in STATES:
        by_shift = [STATE_PROBABILITIES[state, "day"], STATE_PROBABILITIES[state, "night"]]
        expected = np.array([1 - NIGHT_PROBABILITY, NIGHT_PROBABILITY]) @ by_shift
        np.testing.assert_allclose(probabilities.loc[state], expected, atol=0.06)


def test_a_series_result_does_not_depend_on_the_other_series():
    case, syn = sequence_models.load_released_case("baseline")
    history = case.child.groupby("client_id").head(6)[:16]
    last_series = history[history["client_id"] == history["client_id"].iloc[-1]]

    ranking = syn.predict_next(history, case.parent, column="kind", k=2)

    assert len(ranking) == 6
    expected = syn.predict_next(last_series, case.parent, column="kind", k=2)
    assert_frame_equal(ranking[4:].reset_index(drop=True), expected, atol=1e-4)
    assert_frame_equal(syn.predict_next(history[:0], case.parent, column="kind"), ranking[:0])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"column": "knd"}, ValueError, "Did you mean 'kind'"),
        ({"column": ["kind"]}, TypeError, "column takes column labels"),
        ({"column": "age"}, ValueError, "'age', which belongs to the parent rows"),
        ({"column": "date"}, ValueError, "time column 'date'. Use forecast"),
        ({"column": "amount"}, ValueError, "too many values to rank.*column_types={'amount': 'category'}"),
        ({"column": "kind", "k": 0}, ValueError, "k must be at least 1"),
        ({"column": "kind", "exclude_seen": "yes"}, ValueError, "exclude_seen must be 'auto', True or"),
    ],
)
def test_invalid_arguments_raise_and_name_the_cause(options, error, message, fitted_synthesizer, bank_tables):
    with pytest.raises(error, match=message):
        fitted_synthesizer.predict_next(*bank_tables, **options)


def test_independent_rows_have_no_next_value():
    case, syn = sequence_models.load_released_case("single_table")
    with pytest.raises(ValueError, match="predict_next needs series"):
        syn.predict_next(case.child, column="left")
