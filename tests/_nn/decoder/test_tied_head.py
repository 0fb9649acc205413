from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from msgspec import structs
from pandas.testing import assert_frame_equal

from tabdit import AutoregressiveSynthesizer, Config
from tabdit._nn.decoder.tied_head import TiedCategoryHead
from tabdit._nn.random import TrainingRng
from tabdit._sampling.autoregressive.row_fields import RowFields
from tabdit._training.auto_config import make_auto_config
from tabdit._training.optimizer import Optimizer
from tests import series_tables

# About half of the ten products are above it.
FREQUENT_FRACTION = 0.1


@pytest.fixture
def fit_tied_model(tiny_preset, monkeypatch):
    monkeypatch.setattr("tabdit._encoding.fields._MIN_TIED_TOKENS", 10)
    monkeypatch.setattr("tabdit._nn.decoder.tied_head._MIN_FREQUENT_FRACTION", FREQUENT_FRACTION)
    syn = AutoregressiveSynthesizer(replace(tiny_preset, foresight=False), random_state=0)
    return lambda omitted=(): syn.fit(
        series_tables.make_orders().drop(columns=list(omitted)), key="id", time=None
    )


def test_sampled_softmax_estimates_the_exact_loss(fit_tied_model, monkeypatch):
    compute_loss = TiedCategoryHead.compute_loss
    loss_pairs = []

    def record_losses(head, inputs, codes, tokens):
        with torch.no_grad():
            # Logits far from the prior, and a strong shift of those of the series' earlier categories.
            head.token_bias.copy_(torch.linspace(-2, 2, len(head.token_bias)))
            head.parameter_projection.bias.fill_(-0.5)
            head.dropout_rate = 0
            sampled_inputs = replace(inputs, rng=TrainingRng(0, torch.device("cpu")))
            exact_loss = -head.predict_distribution(inputs).compute_log_likelihoods(codes, tokens).sum()
            loss_pairs.append([compute_loss(head, sampled_inputs, codes, tokens), exact_loss])
        return compute_loss(head, inputs, codes, tokens)

    monkeypatch.setattr(TiedCategoryHead, "compute_loss", record_losses)
    fit_tied_model()

    sampled_losses, exact_losses = torch.tensor(loss_pairs).T
    torch.testing.assert_close(sampled_losses, exact_losses, rtol=0.01, atol=0)
    assert not torch.equal(sampled_losses, exact_losses)


def test_sampling_embeds_categories_as_training_does(fit_tied_model):
    model = fit_tied_model()._models["child"]
    (field,) = (index for index, entry in enumerate(model.spec.fields) if entry.is_tied)
    embedding = model.decoder.embeddings[field]
    row_fields = RowFields([model.spec.fields[field].vocabulary], [embedding])

    row_fields.start_row(3, np.arange(3))
    row_fields.record_codes(0, np.arange(3))

    torch.testing.assert_close(row_fields.embed_fields(slice(1)), embedding(torch.arange(3), torch.zeros(3)))


def test_loaded_model_still_shares_the_embeddings(fit_tied_model, tmp_path):
    syn = fit_tied_model()
    history = series_tables.make_orders()[:1]
    syn.save(tmp_path / "model.tabdit")

    loaded = AutoregressiveSynthesizer.load(tmp_path / "model.tabdit")

    ranking = loaded.predict_next(history, column="product")
    assert_frame_equal(ranking, syn.predict_next(history, column="product"))
    assert ranking["probability"].sum() == pytest.approx(1, abs=1e-5)
    assert_frame_equal(loaded.sample(5), syn.sample(5))


@pytest.mark.parametrize(("omitted", "factor"), [(["quantity"], 0.8), ([], 1)])
def test_only_rare_categories_of_the_last_column_get_the_weight_decay(fit_tied_model, omitted, factor):
    model = fit_tied_model(omitted)._models["child"]
    decoder = model.decoder
    expected = [embedding.table.detach().clone() for embedding in decoder.embeddings]
    (field,) = (index for index, entry in enumerate(model.spec.fields) if entry.is_tied)
    counts = np.array(model.spec.fields[field].vocabulary.token_counts)
    rare_tokens = np.flatnonzero(counts / counts.sum() < FREQUENT_FRACTION)
    expected[field][rare_tokens] *= factor
    decoder.state_projection.bias.grad = torch.zeros_like(decoder.state_projection.bias)

    Optimizer(decoder, 0, uses_bfloat16=False, uses_muon=True, tied_weight_decay=2).step(0.1)

    assert 0 < len(rare_tokens) < len(counts)
    torch.testing.assert_close([embedding.table.detach() for embedding in decoder.embeddings], expected)


def test_repeat_logit_spares_frequent_categories(fit_tied_model):
    syn = fit_tied_model()
    orders = series_tables.make_orders()
    products = orders["product"].value_counts().index
    history = pd.DataFrame({"id": 0, "product": products[[0, -1]], "quantity": 1})
    heads = syn._models["child"].decoder.heads.values()
    (head,) = (head for head in heads if isinstance(head, TiedCategoryHead))
    with torch.no_grad():
        head.parameter_projection.bias[:2] = torch.tensor([20, -20])  # no copies, and no repeats

    ranking = syn.predict_next(history, column="product", exclude_seen=False).set_index("product")

    assert ranking["probability"].get(products[-1], 0) < 1e-9
    assert ranking["probability"][products[0]] > 1e-3


def test_auto_preset_omits_the_dit_only_for_tied_categories(fit_tied_model):
    spec = fit_tied_model()._models["child"].spec
    untied_fields = tuple(structs.replace(field, is_tied=False) for field in spec.fields)
    lengths = np.full(200, 4)

    assert make_auto_config(spec, lengths).handover == 0
    assert make_auto_config(structs.replace(spec, fields=untied_fields), lengths).handover > 0


def test_short_fit_learns_which_of_many_items_occur_together():
    """Each user takes 6 items from one of 110 groups of 10."""
    rng = np.random.default_rng(0)
    items = 10 * rng.integers(110, size=(2000, 1)) + rng.random((2000, 10)).argsort()[:, :6]
    child = pd.DataFrame({"user": np.arange(2000).repeat(6), "item": items.ravel()})
    config = Config(width=32, memory=16, head_width=16, foresight=False, batch_rows=512, training_length=0.2)
    syn = AutoregressiveSynthesizer(config, min_entities=1, column_types={"item": "category"}, random_state=0)
    syn.fit(child[1200:], key="user", time=None)

    ranking = syn.predict_next(child[:1200].groupby("user").head(3), column="item", k=5, exclude_seen=True)

    assert (ranking["item"] // 10 == items[ranking["user"], 0] // 10).mean() > 0.8
