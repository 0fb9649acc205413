import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from tabdit import AutoregressiveSynthesizer, TabDiTSynthesizer
from tabdit._nn.embeddings import ParentEncoder
from tabdit._training import warm_start
from tabdit._training.parameter_labels import label_parameters
from tests import sequence_models, series_tables


@pytest.fixture
def freeze_weights(monkeypatch):
    """Make a warm start copy the weights without changing them."""
    monkeypatch.setattr(warm_start, "_LEARNING_RATE_SCALE", 0)


def copy_for_warm_start(syn, **parameters):
    return copy.deepcopy(syn).set_params(warm_start=True, **parameters)


def get_category_embedding(syn, label, category):
    table = syn._schema.child
    model = syn._models["child"]
    column = table.labels.index(label)
    (step,) = (step for step in model.spec.program.steps if step.column == column)
    field = step.encodings[0].field
    code = table.metadata[column].labels.index(category)
    token = model.spec.fields[field].vocabulary.to_tokens(np.array([code]))
    return model.decoder.embeddings[field](torch.as_tensor(token), torch.zeros(1))


def test_weights_follow_their_columns_and_categories(tiny_preset, freeze_weights):
    orders, previous = sequence_models.fit_orders(tiny_preset)
    # The new category sorts first and the columns are swapped, so all codes and column indices change.
    new_orders = orders.replace({"product": {"product 9": "a new product"}})[["quantity", "product", "id"]]

    syn = copy_for_warm_start(previous, random_state=1).fit(new_orders, key="id", time=None)

    for category in ("product 0", "product 8"):
        embeddings = [get_category_embedding(model, "product", category) for model in (previous, syn)]
        torch.testing.assert_close(*embeddings)
    products = set(syn.sample(100)["product"])
    assert "a new product" in products
    assert "product 9" not in products


@pytest.mark.slow
@pytest.mark.parametrize("thresholds", [(5, 50, 50), (50, 5)], ids=["from tied", "to tied"])
def test_embeddings_survive_crossing_the_threshold_of_weight_tying(freeze_weights, monkeypatch, thresholds):
    syn = TabDiTSynthesizer(max_time=2, warm_start=True, random_state=0)
    embeddings = []

    for threshold in thresholds:
        monkeypatch.setattr("tabdit._encoding.fields._MIN_TIED_TOKENS", threshold)
        syn.fit(series_tables.make_orders(), key="id", time=None)
        embeddings.append(get_category_embedding(syn, "product", "product 0"))

    torch.testing.assert_close(embeddings[0], embeddings[-1])
    assert not syn._models["child"].config.handover


@pytest.mark.slow
def test_same_data_keeps_the_weights_of_all_networks(fitted_synthesizer, bank_tables, freeze_weights):
    syn = copy_for_warm_start(fitted_synthesizer, random_state=1).fit(*bank_tables, key="client_id")

    expected = fitted_synthesizer._models.state_dict()
    for name, weight in syn._models.named_parameters():
        if name.split(".")[1] not in ("length_model", "next_event_model"):
            torch.testing.assert_close(weight, expected[name], msg=name)
    assert "row VAE" in set(fitted_synthesizer.history_["stage"]) - set(syn.history_["stage"])


@pytest.mark.slow
def test_a_fifth_of_the_steps_reaches_the_likelihood_of_a_fresh_fit(tiny_preset):
    previous = sequence_models.fit_markov_chains(tiny_preset)
    chains = sequence_models.make_markov_chains(600)

    syn = copy_for_warm_start(previous, random_state=1).fit(chains, key="id", time=None)

    assert syn.history_["step"].max() == pytest.approx(previous.history_["step"].max() / 5, abs=1)
    assert syn.score_samples(chains).mean() > previous.score_samples(chains).mean() - 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", ["baseline", "mixed_architecture", "paper"])
def test_released_model_continues_on_later_dates(name, tmp_path):
    case, previous = sequence_models.load_released_case(name)
    shift = pd.Timedelta(days=1461)
    child = case.child.assign(date=case.child["date"] + shift)
    parent = case.parent.assign(opened=case.parent["opened"] + shift)

    syn = copy_for_warm_start(previous).fit(child, parent, key="client_id")

    sample = syn.sample(5, length=2)
    assert (sample["date"].dt.year >= 2028).all()
    syn.save(tmp_path / "model.tabdit")
    loaded = type(syn).load(tmp_path / "model.tabdit")
    assert loaded.warm_start
    assert_frame_equal(loaded.sample(5, length=2), sample)


def test_encoder_with_inputs_besides_the_parent_is_copied_by_position(fitted_synthesizer):
    model = copy.deepcopy(fitted_synthesizer._models["child"])
    vocabularies = (*model.spec.parent_vocabularies, model.spec.fields[0].vocabulary)
    model.cell_encoder = ParentEncoder(vocabularies, width=4, dropout_rate=0)
    schema = fitted_synthesizer._schema

    parameters = label_parameters(model, schema.child.metadata, schema.parent.metadata)

    assert parameters["cell_encoder", "cell_encoder.embedding.table"].labels is None
    assert ("segment", ("student", 1)) in parameters["dit", "dit.parent_encoder.embedding.table"].labels


def test_unfitted_estimator_fits_from_scratch(tiny_preset):
    orders, expected = sequence_models.fit_orders(tiny_preset)

    syn = AutoregressiveSynthesizer(**expected.get_params() | {"warm_start": True})

    assert_frame_equal(syn.fit(orders, key="id", time=None).sample(3), expected.sample(3))


def test_another_architecture_trains_from_scratch_with_a_warning(tiny_preset):
    orders, previous = sequence_models.fit_orders(tiny_preset)
    syn = copy_for_warm_start(previous, preset=replace(previous.preset, width=32))

    with pytest.warns(UserWarning, match="cannot reuse the weights of table 'child'"):
        syn.fit(orders, key="id", time=None)

    assert syn.history_["step"].max() == previous.history_["step"].max()


@pytest.mark.parametrize(
    ("parameters", "renamed_columns", "key", "message"),
    [
        ({"min_entities": 6}, {}, "id", "cannot raise min_entities from 5 to 6"),
        ({"epsilon": 1.0}, {}, "id", "or add epsilon to a fitted model"),
        ({}, {"quantity": "units"}, "id", "table 'child' lacks 'quantity' and adds 'units'"),
        ({}, {"id": "order"}, "order", r"needs the key of the fitted model, \['id'\]"),
    ],
)
def test_refused_fit_names_the_cause_and_keeps_the_model(
    parameters, renamed_columns, key, message, tiny_preset
):
    orders, previous = sequence_models.fit_orders(tiny_preset)
    syn = copy_for_warm_start(previous, **parameters)

    with pytest.raises(ValueError, match=message):
        syn.fit(orders.rename(columns=renamed_columns), key=key, time=None)

    assert_frame_equal(syn.sample(3), previous.sample(3))


def test_differentially_private_model_is_not_continued(tiny_preset):
    orders, previous = sequence_models.fit_orders(tiny_preset)
    syn = copy_for_warm_start(previous)
    syn.privacy_ledger_ = pd.DataFrame({"epsilon": [1.0], "delta": [1e-6]})

    with pytest.raises(ValueError, match="cannot continue a fit with epsilon"):
        syn.fit(orders, key="id", time=None)


def test_model_survives_a_fit_that_fails_during_training(tiny_preset, monkeypatch):
    orders, previous = sequence_models.fit_orders(tiny_preset)
    syn = copy_for_warm_start(previous)

    def raise_error(trainer):
        raise MemoryError

    monkeypatch.setattr("tabdit._training.trainer.Trainer.finish_stage", raise_error)
    with pytest.raises(MemoryError):
        syn.fit(orders, key="id", time=None)

    torch.testing.assert_close(syn._models.state_dict(), previous._models.state_dict(), rtol=0, atol=0)


def test_model_file_states_the_min_entities_of_its_weights(tiny_preset, tmp_path):
    syn = copy_for_warm_start(sequence_models.fit_orders(tiny_preset)[1], min_entities=50)

    syn.save(tmp_path / "model.tabdit")

    assert AutoregressiveSynthesizer.load(tmp_path / "model.tabdit").min_entities == 5


def test_warm_start_must_be_a_boolean(bank_tables):
    with pytest.raises(ValueError, match="warm_start must be True or False, not 'yes'"):
        TabDiTSynthesizer(warm_start="yes").fit(*bank_tables, key="client_id")
