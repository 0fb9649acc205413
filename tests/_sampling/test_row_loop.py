"""Sampling processes one row at a time, and training one window. Both must define the same distribution."""

from collections import defaultdict
from itertools import cycle

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from tabdit import Config, datasets
from tabdit._data.encoded import EncodedTable
from tabdit._encoding.spec_builder import build_table_specs
from tabdit._nn.decoder.field_distribution import FieldDistribution
from tabdit._nn.decoder.heads import FieldHead
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.random import TrainingRng, derive_seeds, generate_random_bits, to_normal
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import UNKNOWN
from tabdit._sampling.autoregressive import recurrent_sampler, row_inputs
from tabdit._sampling.autoregressive.recurrent_sampler import RecurrentFieldSampler
from tabdit._sampling.autoregressive.row_loop import GenerationRequest, generate_series_cells
from tabdit._sampling.generation import SamplingOptions, sample_series
from tabdit._sampling.latents import sample_latents
from tabdit._schema.inference import infer_schema
from tabdit._training.batching import FULL_BATCH, Batcher

CPU = torch.device("cpu")
ROW_COUNT = 24
FLOW_TIME = 0.5


@pytest.fixture(scope="module")
def spec_and_parent_cells():
    tables = datasets.make_transactions(80, random_state=0)
    policy = PrivacyPolicy(5)
    schema, data = infer_schema(*tables, key="client_id", time="auto", column_types=None, policy=policy)
    spec = build_table_specs(schema, data, "auto", policy)["child"][1]
    return spec, data.parents[data.parents[:, 0].argsort()[10:11]]


@pytest.fixture
def spec(spec_and_parent_cells):
    return spec_and_parent_cells[0]


@pytest.fixture
def parent_cells(spec_and_parent_cells):
    return spec_and_parent_cells[1]


def make_random_model(spec, config):
    model = TableModel(spec, config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    return model


def sample_one_series(model, parent_cells):
    """Return the cells and the latents of a series of ROW_COUNT rows."""
    lengths = np.array([ROW_COUNT])
    parents = make_parent_tensors(model.spec, parent_cells, CPU)
    observed_cells = np.full((1, 1, len(model.spec.program.steps)), UNKNOWN)
    request = GenerationRequest(
        torch.tensor([3]),
        lengths,
        lengths,
        parents,
        parent_cells,
        observed_cells,
        is_open_ended=False,
        should_force_length=True,
    )
    latents = sample_latents(model, request, step_count=2, guidance=1.0)
    sampler = RecurrentFieldSampler(model.decoder, model.spec, request, latents, FLOW_TIME)
    _, cells = generate_series_cells(sampler, model.spec, request)
    return cells, latents


def override_sampled_codes(monkeypatch, head, codes):
    """Make `head` predict as usual, and then return the next of the cycled `codes`."""
    next_codes = cycle(codes)

    def predict_next_code(inputs):
        distribution = FieldHead.predict_distribution(head, inputs)
        distribution.sample_codes = lambda *_: torch.full([inputs.rows.selected_count], next(next_codes))
        return distribution

    monkeypatch.setattr(head, "predict_distribution", predict_next_code)


def record_predictions(monkeypatch):
    """Return a dictionary that collects each field's token logits and copy log-odds, one entry per call."""
    predictions = defaultdict(list)
    predict_distribution = FieldHead.predict_distribution

    def predict_and_record(head, inputs):
        output = predict_distribution(head, inputs)
        columns = [output.logits]
        if output.copy_distribution is not None:
            columns.append(output.copy_distribution.log_odds)
        predictions[head.field_index].append(torch.column_stack(columns).clamp(min=-50))
        return output

    monkeypatch.setattr(FieldHead, "predict_distribution", predict_and_record)
    return predictions


def tie_categories(spec):
    fields = [
        replace(field, is_tied=field.role == "value" and not field.vocabulary.is_ordered)
        for field in spec.fields
    ]
    assert any(field.is_tied and field.is_sampled for field in fields)
    return replace(spec, fields=tuple(fields))


@pytest.mark.parametrize(("includes_month_ends", "is_tied"), [(False, False), (True, False), (False, True)])
def test_training_predictions_match_sampling_predictions(
    monkeypatch, spec, parent_cells, includes_month_ends, is_tied
):
    monkeypatch.setattr("tabdit._nn.decoder.tied_head._MIN_FREQUENT_FRACTION", 0.5)
    spec = tie_categories(spec) if is_tied else spec
    model = make_random_model(spec, Config())
    if includes_month_ends:
        # Days 5, 15 and 30 of each month. Training encodes day 30 of a short month as a month end.
        encoding = model.decoder.periodic_hazard.time_encoding
        override_sampled_codes(monkeypatch, model.decoder.get_head(encoding.field), [1, 0, 0])
        override_sampled_codes(monkeypatch, model.decoder.get_head(encoding.offset_field), [4, 14, 29])
    predictions = record_predictions(monkeypatch)
    cells, latents = sample_one_series(model, parent_cells)
    sampling_predictions = {field: torch.cat(rows) for field, rows in predictions.items()}
    predictions.clear()

    table = EncodedTable(cells, np.array([ROW_COUNT]), parent_cells, np.zeros(ROW_COUNT))
    batcher = Batcher(table, spec, model.config, CPU)
    batcher.min_lengths[:] = ROW_COUNT
    batcher.max_lengths[:] = ROW_COUNT
    make_batch = next(batcher.iter_window_batches(np.array([0]), np.random.default_rng(0)))
    model.decoder.compute_loss(
        make_batch(FULL_BATCH), latents, torch.tensor([FLOW_TIME]), TrainingRng(0, CPU)
    )

    assert len(sampling_predictions) >= 4
    assert predictions.keys() == sampling_predictions.keys()
    for field, expected in sampling_predictions.items():
        torch.testing.assert_close(predictions[field][0], expected, atol=2e-3, rtol=1e-3)


def test_sliding_window_holds_the_latest_rows(monkeypatch, spec, parent_cells):
    model = make_random_model(spec, Config(window=5))
    field = max(model.decoder.copy_fields, key=lambda index: spec.fields[index].vocabulary.size)
    head = model.decoder.get_head(field)
    windows = []
    codes = []
    sample_codes = FieldDistribution.sample_codes

    def sample_and_record(distribution, *arguments):
        sampled_codes = sample_codes(distribution, *arguments)
        if distribution.token_head is head.token_head:
            windows.append(distribution.copy_distribution.series_codes[0].tolist())
            codes.append(sampled_codes.item())
        return sampled_codes

    monkeypatch.setattr(FieldDistribution, "sample_codes", sample_and_record)
    sample_one_series(model, parent_cells)

    assert windows[4:] == [codes[row - 4 : row] for row in range(4, ROW_COUNT)]


def test_overlapping_windows_integrate_each_row_exactly_once(spec):
    model = make_random_model(spec, Config(window=8))
    model.dit.output_projection.weight.zero_()
    model.dit.output_projection.bias.zero_()
    seeds = torch.tensor([3, 4])
    lengths = np.array([27, 9])
    parents = make_parent_tensors(spec, np.full((2, len(spec.parent_vocabularies)), UNKNOWN), CPU)
    request = GenerationRequest(seeds, lengths, lengths, parents, None, None, is_open_ended=True)

    latents = sample_latents(model, request, step_count=32, guidance=1.0)

    # With a zero residual, the flow is that of standard normal data: at t = 0.5 it scales noise by sqrt(0.5).
    noise = to_normal(generate_random_bits(derive_seeds(seeds, -1), 27 * 9)).view(2, 27, 9)
    expected = noise * 0.5**0.5
    expected[1, 9:] = 0
    torch.testing.assert_close(latents, expected, atol=0.005, rtol=0)


def test_sampling_a_field_in_chunks_gives_the_same_cells(monkeypatch, spec, parent_cells):
    model = make_random_model(spec, Config())
    arguments = (model, np.repeat(parent_cells, 5, axis=0), np.arange(5), SamplingOptions(0, length=4))
    _, expected = sample_series(*arguments)
    monkeypatch.setattr(recurrent_sampler, "_MAX_LOGITS", 7)

    _, cells = sample_series(*arguments)

    np.testing.assert_array_equal(cells, expected)


def test_input_block_size_does_not_change_the_cells(monkeypatch, spec, parent_cells):
    model = make_random_model(spec, Config())
    arguments = (model, np.repeat(parent_cells, 2, axis=0), np.arange(2), SamplingOptions(0, length=7))
    _, expected = sample_series(*arguments)
    monkeypatch.setattr(row_inputs, "_BLOCK_ROWS", 6)

    _, cells = sample_series(*arguments)

    np.testing.assert_array_equal(cells, expected)


def test_heads_skip_a_series_that_has_ended(monkeypatch, spec, parent_cells):
    model = make_random_model(spec, Config())
    end_field = len(spec.fields) - 1
    override_sampled_codes(monkeypatch, model.decoder.get_head(end_field), [1])
    predictions = record_predictions(monkeypatch)
    parent_cells = np.repeat(parent_cells, 2, axis=0)
    request = GenerationRequest(
        seeds=torch.tensor([3, 4]),
        min_lengths=np.array([1, 4]),
        max_lengths=np.array([4, 4]),
        parents=make_parent_tensors(spec, parent_cells, CPU),
        parent_cells=parent_cells,
        observed_cells=np.full((2, 1, len(spec.program.steps)), UNKNOWN),
        is_open_ended=True,
    )
    latents = torch.zeros(2, 4, model.channel_count)
    sampler = RecurrentFieldSampler(model.decoder, spec, request, latents, FLOW_TIME)

    lengths, _ = generate_series_cells(sampler, spec, request)

    assert lengths.tolist() == [1, 4]
    assert max(sum(map(len, rows)) for rows in predictions.values()) == lengths.sum()
