"""The paper's model and the autoregressive baseline, where they differ from the default."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import distributions

from tabdit import AutoregressiveSynthesizer, Config, TabDiTSynthesizer
from tabdit._encoding.preparation import prepare_tables
from tabdit._estimators.parameters import EstimatorParameters
from tabdit._nn.model import TableModel
from tabdit._nn.paper.decoder import BetaScheduler
from tabdit._nn.paper.dit import OriginalDiT
from tabdit._nn.random import TrainingRng
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._sampling.latents import make_denoiser
from tabdit._training.batching import FULL_BATCH, Batcher
from tests.presets import TINY_PAPER

KEY = "client_id"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def tables(bank_tables):
    options = {"key": KEY, "time": "auto", "column_types": None, "rules": None, "policy": PrivacyPolicy(5)}
    return prepare_tables(*bank_tables, preset=TINY_PAPER, **options)[1]


@pytest.fixture(scope="module")
def short_series(bank_tables):
    return bank_tables[0].groupby(KEY).head(4).drop(columns=["payee", "balance"])


@pytest.fixture
def model(tables):
    return TableModel(tables["child"][1], TINY_PAPER).eval().requires_grad_(False)


@pytest.fixture
def batch(tables):
    batcher = Batcher(*tables["child"], TINY_PAPER, CPU)
    make_batch = next(batcher.iter_window_batches(np.flatnonzero(batcher.lengths), np.random.default_rng(0)))
    return make_batch(FULL_BATCH)


def perturb_weights(module):
    """Add noise to the initial weights, with which the DiT ignores its input."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        weight += 0.2 * torch.randn(weight.shape, generator=generator)


def run_dit(model, batch, latents, parent_embeddings):
    """Return the DiT's prediction at t = 0.5."""
    t = torch.full((len(batch),), 0.5)
    is_overlap = model.make_overlap_mask(batch.start_positions, latents.shape[1])
    return model.dit(latents, t, parent_embeddings, batch.start_positions, batch.max_lengths, is_overlap)


def test_paper_preset_has_the_published_parameter_count(tables):
    parameters = EstimatorParameters.from_arguments(TabDiTSynthesizer("paper").get_params())
    with torch.device("meta"):
        dit = OriginalDiT(tables["child"][1], parameters.preset, parameters.preset.latent_size, 1)

    assert sum(weight.numel() for weight in dit.parameters()) == pytest.approx(140e6, rel=0.01)
    assert parameters.to_arguments()["preset"] == "paper"


def test_adaln_zero_initializes_blocks_to_the_identity_and_the_output_to_zero(model, batch):
    residuals = []
    for block in model.dit.blocks:
        block.register_forward_hook(lambda _, inputs, output: residuals.append(output - inputs[0]))
    latents = torch.ones(*batch.is_row.shape, model.channel_count)

    prediction = run_dit(model, batch, latents, model.dit.parent_encoder(batch.parents))

    assert [residual.count_nonzero() for residual in residuals] == [0] * TINY_PAPER.dit_layers
    assert not prediction.any()


@pytest.mark.parametrize("guidance", [0, 1, 4])
def test_guidance_matches_equation_2_of_the_paper(model, batch, guidance):
    perturb_weights(model.dit)
    latents = torch.ones(*batch.is_row.shape, model.channel_count)
    parent_embeddings = model.dit.parent_encoder(batch.parents)
    conditional = run_dit(model, batch, latents, parent_embeddings)
    unconditional = run_dit(model, batch, latents, model.dit.null_parent_embedding)
    denoiser = make_denoiser(model, parent_embeddings, batch.start_positions, batch.max_lengths, guidance)

    guided = denoiser(latents, 0.5)

    assert not torch.allclose(conditional, unconditional)
    expected = {0: unconditional, 1: conditional, 4: 4 * conditional - 3 * unconditional}[guidance]
    torch.testing.assert_close(guided, expected)


def test_encoder_kl_divergence_matches_torch_distributions(model, batch):
    encoder = model.encoder
    embeddings = encoder.embedding(encoder.tokenizer.tokenize_batch(batch))
    mean = encoder.mean_transformer(embeddings, None)
    scale = encoder.log_variance_transformer(embeddings, None).exp().sqrt()
    expected = distributions.kl_divergence(distributions.Normal(mean, scale), distributions.Normal(0, 1))

    _, divergence = encoder(batch, TrainingRng(0, CPU))

    torch.testing.assert_close(divergence, expected.sum())


def test_greedy_decoding_matches_teacher_forcing_on_the_same_tokens(model):
    perturb_weights(model.decoder)
    latents = TrainingRng(0, CPU).sample_normal(20, model.channel_count)

    logits = model.decoder.decode_greedily(latents)

    tokens = torch.stack([field_logits.argmax(-1) for field_logits in logits], 1)
    assert len(tokens.unique(dim=0)) > 1
    torch.testing.assert_close(model.decoder(tokens, latents), logits)


def test_kl_weight_decays_after_five_plateau_epochs_down_to_its_minimum():
    scheduler = BetaScheduler(5.0, 0.05)
    kl_weights = []
    for loss in [3, 2, 2, 2, 2, 2, 1, *[1] * 100]:
        scheduler.record_epoch_loss(loss)
        kl_weights.append(float(scheduler.kl_weight))

    assert kl_weights[:17] == pytest.approx([5] * 11 + [3.5] * 5 + [2.45])
    assert kl_weights[-1] == pytest.approx(0.05)


def test_five_percent_of_vae_training_rows_are_end_of_series_rows(tables, model):
    batcher = Batcher(*tables["child"], replace(TINY_PAPER, batch_rows=3000), CPU)
    make_batch = next(batcher.iter_row_batches(np.flatnonzero(batcher.lengths), np.random.default_rng(0)))
    decoder_inputs = []
    model.decoder.register_forward_hook(lambda _, inputs, __: decoder_inputs.append(inputs[0]))

    model.compute_vae_loss(make_batch(FULL_BATCH), TrainingRng(0, CPU))

    is_end_token = decoder_inputs[0] == model.decoder.tokenizer.get_end_tokens(CPU)
    assert (is_end_token.any(1) == is_end_token.all(1)).all()
    assert is_end_token.float().mean() == pytest.approx(0.05, abs=0.012)


def test_parent_model_has_one_latent_vector_per_column(tables, model, bank_tables):
    assert TableModel(tables["parent"][1], TINY_PAPER).vectors_per_row == bank_tables[1].shape[1] - 1
    assert model.vectors_per_row == 1


@pytest.mark.slow
def test_small_paper_model_learns_rows_and_length_from_the_parent():
    moves_by_kind = {"short": ["c", "a"], "long": ["a", "b", "c", "b"]}
    parent = pd.DataFrame({"id": range(2000), "kind": [*moves_by_kind] * 1000})
    expected_moves = parent["kind"].map(moves_by_kind)
    child = parent.assign(move=expected_moves).explode("move")[["id", "move"]]
    sizes = {"latent_size": 2, "dit_width": 32, "dit_batch": 64, "vae_steps": 50, "dit_steps": 150}
    rates = {"learning_rate": 0.02, "dit_learning_rate": 0.01, "beta": 0.02, "dropout": 0}
    config = replace(TINY_PAPER, sampling_steps=20, **sizes, **rates)

    synthesizer = TabDiTSynthesizer(config, rules=None, random_state=0).fit(child, parent, key="id")

    sampled_moves = synthesizer.sample(parent).groupby("id")["move"].agg(list)
    assert (sampled_moves == expected_moves).mean() > 0.9
    assert synthesizer.sample_parents(200)["kind"].eq("short").mean() == pytest.approx(0.5, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"numbers": "digits", "dates": "calendar", "lengths": "padding", "recall": False},
        {"encoder": "transformer", "dit": "original", "optimizer": "adamw"},
        {"decoder": "transformer", "diffusion": "ddpm", "handover": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_paper_options_combine_with_the_defaults(short_series, tiny_preset, options):
    config = replace(tiny_preset, vae_layers=1, vae_heads=1, **options)

    synthesizer = TabDiTSynthesizer(config, rules=None, random_state=0).fit(short_series, key=KEY)

    assert synthesizer.sample(5).dtypes.equals(short_series.dtypes)
    assert synthesizer.sample(5, where={"kind": "card"})["kind"].eq("card").all()


@pytest.mark.parametrize(("rules", "is_ordered"), [(None, False), ("auto", True)])
def test_paper_model_orders_dates_only_with_rules(short_series, rules, is_ordered):
    synthesizer = TabDiTSynthesizer(TINY_PAPER, rules=rules, random_state=0).fit(short_series, key=KEY)

    dates = synthesizer.sample(50, length=4, start="2024-06-15").groupby(KEY)["date"]

    assert dates.is_monotonic_increasing.all() == is_ordered
    assert (dates.first() == pd.Timestamp("2024-06-15")).all()


def test_paper_model_rejects_observed_cells(short_series):
    synthesizer = TabDiTSynthesizer(TINY_PAPER, rules=None, random_state=0).fit(short_series, key=KEY)

    with pytest.raises(ValueError, match=r"impute.*default preset"):
        synthesizer.impute(short_series)
    with pytest.raises(ValueError, match=r"forecast.*default preset"):
        synthesizer.forecast(short_series, horizon=1)
    with pytest.raises(ValueError, match=r"where.*default preset"):
        synthesizer.sample(1, where={"kind": "card"})


def test_baseline_has_no_latent_networks_and_its_file_records_its_class(bank_tables, tiny_preset, tmp_path):
    synthesizer = AutoregressiveSynthesizer(tiny_preset, random_state=0).fit(bank_tables[1].drop(columns=KEY))
    synthesizer.save(tmp_path / "model")

    network_names = {name for name, _ in synthesizer._models["child"].named_children()}
    assert network_names == {"length_model", "decoder", "imputer"}
    with pytest.raises(ValueError, match=r"AutoregressiveSynthesizer\.load"):
        TabDiTSynthesizer.load(tmp_path / "model")
    with pytest.raises(ValueError, match="without a latent"):
        AutoregressiveSynthesizer(Config.paper()).fit(bank_tables[1])
