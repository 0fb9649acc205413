import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.exceptions import NotFittedError

from tabdit import TabDiTSynthesizer
from tabdit._encoding.observed import read_observed_tables
from tabdit._nn.random import TrainingRng
from tabdit._training.batching import FULL_BATCH, Batcher
from tests import sequence_models, series_tables


@pytest.fixture(scope="module")
def rows(bank_tables):
    """The first 10 rows of three clients."""
    return bank_tables[0].groupby("client_id").head(10)[:30]


def test_scores_equal_the_training_loss_of_the_same_rows(tiny_preset, monkeypatch):
    syn = sequence_models.fit_tickets(tiny_preset)[1]
    sample = syn.sample(5)
    model = syn._models["child"]
    table = read_observed_tables(syn._schema, {"child": sample}, None)[1][0].encoded_table
    batcher = Batcher(table, model.spec, model.config, torch.device("cpu"))
    (make_batch,) = batcher.iter_window_batches(np.arange(5), np.random.default_rng(0))
    batch = make_batch(FULL_BATCH)
    monkeypatch.setattr("tabdit._nn.model._POSITION_DROPOUT_RATE", 1)
    with torch.no_grad():
        field_losses = model.compute_decoder_loss(batch, TrainingRng(0, torch.device("cpu")))

    # The last field is the end of the series.
    assert syn.score_samples(sample).sum() == pytest.approx(-float(field_losses[:-1].sum()), rel=1e-3)


@pytest.mark.slow
def test_scores_recover_the_probabilities_of_a_markov_chain(tiny_preset):
    syn = sequence_models.fit_markov_chains(tiny_preset)
    chains = sequence_models.make_markov_chains(50)
    previous_states = chains.groupby("id")["state"].shift(fill_value="a")
    expected = [
        sequence_models.STATE_PROBABILITIES[previous, shift][sequence_models.STATES.index(state)]
        for previous, shift, state in zip(previous_states, chains["shift"], chains["state"], strict=True)
    ]

    probabilities = np.exp(syn.score_samples(chains, by="cell"))

    assert np.abs(probabilities["state"] - expected).mean() < 0.08
    assert probabilities["shift"][chains["shift"] == "night"].mean() == pytest.approx(0.3, abs=0.04)


def test_scores_follow_the_rows_in_any_order_and_keep_duplicate_labels(fitted_synthesizer, rows, bank_tables):
    parent = bank_tables[1]
    expected = fitted_synthesizer.score_samples(rows, parent)
    order = np.random.default_rng(0).permutation(len(rows))
    assert rows.duplicated(["client_id", "date"]).any()
    shuffled = rows.iloc[order].set_axis(["x", "y", "z"] * 10)
    original = shuffled.copy()

    scores = fitted_synthesizer.score_samples(shuffled, parent[::-1])

    assert_series_equal(scores, expected.iloc[order].set_axis(shuffled.index), atol=1e-3)
    assert_frame_equal(shuffled, original)


def test_cell_scores_sum_to_row_scores_and_determined_cells_score_zero(fitted_synthesizer, rows, bank_tables):
    cell_scores = fitted_synthesizer.score_samples(rows, bank_tables[1], by="cell")

    assert list(cell_scores) == ["date", "kind", "payee", "amount", "balance"]
    np.testing.assert_allclose(
        cell_scores.sum(axis=1), fitted_synthesizer.score_samples(rows, bank_tables[1])
    )
    assert (cell_scores["balance"] == 0).all()
    assert (cell_scores["amount"] < 0).all()


def test_scores_of_a_long_series_do_not_depend_on_later_rows():
    case, syn = sequence_models.load_released_case("long_series")

    scores = syn.score_samples(case.child[:100])

    assert (scores < 0).all()
    for row_count in (1, 32, 33):
        assert_series_equal(syn.score_samples(case.child[:row_count]), scores[:row_count], atol=1e-3)


@pytest.mark.parametrize(
    ("column", "value"),
    [("amount", -1e9), ("amount", np.inf), ("amount", np.nan), ("kind", "bribe"), ("balance", 0.01)],
)
def test_a_cell_that_cannot_be_generated_scores_low_and_finite(
    column, value, fitted_synthesizer, rows, bank_tables
):
    changed = rows[:10].copy()
    changed.loc[changed.index[5], column] = value

    scores = fitted_synthesizer.score_samples(changed, bank_tables[1], by="cell")

    assert np.isfinite(scores).all(axis=None)
    assert scores[column].iloc[5] <= -25
    assert scores[column].iloc[5] < scores[column][:5].min()


def test_scores_fall_with_the_distance_beyond_a_bound():
    case, syn = sequence_models.load_released_case("long_series")
    maximum = case.child["load"].max()

    scores = [syn.score_samples(case.child[:1].assign(load=maximum * factor))[0] for factor in (2, 20, 200)]

    assert syn.score_samples(case.child[:1])[0] > scores[0] > scores[1] > scores[2] > -np.inf


def test_repeated_unique_value_and_rare_category_score_low(tiny_preset):
    syn = sequence_models.fit_orders(tiny_preset)[1]
    products = ["product 1", "product 2", "product 1", "new product"]

    scores = syn.score_samples(pd.DataFrame({"id": 0, "product": products, "quantity": 1}), by="cell")

    assert (scores["product"] < -12).tolist() == [False, False, True, True]


def test_forbidden_transition_and_row_after_the_end_score_low(tiny_preset):
    tickets, syn = sequence_models.fit_tickets(tiny_preset)
    states = ["opened", "solved", "opened", "rejected", "assigned"]
    changed = pd.DataFrame(
        {"id": [0, 0, 1, 1, 1], "time": tickets["time"][:5].sort_values(), "state": states}
    )

    scores = syn.score_samples(changed, by="cell")

    assert (scores["state"] <= -25).tolist() == [False, True, False, False, True]


@pytest.mark.slow
def test_rows_that_contradict_a_parent_aggregate_score_low(tiny_preset):
    lines = series_tables.make_lines()
    parent = series_tables.aggregate_lines(lines, count=("amount", "size"), largest=("amount", "max"))
    syn = TabDiTSynthesizer(tiny_preset, random_state=0).fit(lines, parent, key="id")
    series = lines[lines["id"] == parent["count"].idxmax()].assign(amount=[50.0, 70.0, 50, 50, 50, 50])

    scores = syn.score_samples(series, parent.assign(count=5, largest=60.0), by="cell")

    assert (scores.min(axis=1) <= -25).tolist() == [False, True, False, False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["mixed_architecture", "baseline", "single_table", "codecs", "rules", "few_series"]
)
def test_released_models_score_their_own_samples_as_possible(name):
    case, syn = sequence_models.load_released_case(name)
    parent = None if case.parent is None else case.parent[:10]
    sample = syn.sample(10 if parent is None else parent, length=5 if syn.key_ else None)

    scores = syn.score_samples(sample, parent, by="cell")

    assert np.isfinite(syn.score_samples(case.child[:20], case.parent)).all()
    assert scores.index.equals(sample.index)
    assert (scores != -25).all(axis=None)


def test_empty_table_gives_empty_scores_and_blank_row_gives_nan(fitted_synthesizer, rows, bank_tables):
    assert fitted_synthesizer.score_samples(rows[:0], bank_tables[1]).shape == (0,)
    with_blank_row = rows[:2].reindex([0, -1, 1])
    assert fitted_synthesizer.score_samples(with_blank_row, bank_tables[1]).isna().tolist() == [0, 1, 0]


def test_invalid_calls_raise_and_name_the_cause(fitted_synthesizer, rows, bank_tables):
    parent = bank_tables[1]
    with pytest.raises(ValueError, match="by must be 'row' or 'cell', not 'column'"):
        fitted_synthesizer.score_samples(rows, parent, by="column")
    with pytest.raises(ValueError, match="parent is None"):
        fitted_synthesizer.score_samples(rows)
    with pytest.raises(ValueError, match=r"lacks 1 column.*'amount'"):
        fitted_synthesizer.score_samples(rows.drop(columns="amount"), parent)
    with pytest.raises(NotFittedError):
        TabDiTSynthesizer().score_samples(rows, parent)
    with pytest.raises(ValueError, match="score_samples requires decoder='recurrent'"):
        sequence_models.load_released_case("paper")[1].score_samples(rows, parent)
