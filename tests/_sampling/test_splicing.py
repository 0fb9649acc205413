"""Spliced segments against the sequential series, with a sampler that is a known autoregression."""

import numpy as np
import pandas as pd
import pytest
import torch

from tabdit._encoding.spec_builder import build_table_specs
from tabdit._nn.inputs import make_parent_tensors
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import UNKNOWN
from tabdit._sampling import splicing
from tabdit._sampling.autoregressive.row_loop import (
    GenerationRequest,
    generate_series_cells,
    merge_observed_codes,
)
from tabdit._schema.inference import infer_schema

LENGTHS = np.array([1000, 700, 50])
NOISE = np.random.default_rng(0).normal(0, 10, (len(LENGTHS), LENGTHS.max()))


def build_spec(table):
    policy = PrivacyPolicy(5)
    schema, data = infer_schema(table, None, key=None, time="time", column_types=None, policy=policy)
    return build_table_specs(schema, data, "auto", policy)["child"][1]


def make_readings():
    values = np.random.default_rng(0).integers(-5000, 5000, 600)
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=len(values), freq="h"), "value": values})


@pytest.fixture(scope="module")
def spec():
    return build_spec(make_readings())


@pytest.fixture(autouse=True)
def _use_short_segments(monkeypatch):
    monkeypatch.setattr(splicing, "_MIN_SEGMENT_ROWS", 100)
    monkeypatch.setattr(splicing, "_MAX_OVERLAP_ROWS", 100)


class AutoregressiveSampler:
    """Samples `coefficient * previous value + noise`. A request's seeds are indices into NOISE."""

    def __init__(self, spec, request, coefficient):
        self.value_field = spec.program.steps[1].encodings[0].field
        self.vocabularies = [field.vocabulary for field in spec.fields]
        self.series = request.seeds.numpy()
        self.offsets = np.zeros_like(self.series) if request.noise_offsets is None else request.noise_offsets
        self.coefficient = coefficient
        # A segment starts far from the series that it continues.
        self.values = np.where(self.offsets > 0, 3000.0, 0.0)

    def start_row(self, position, series_count):
        self.row_count = position + 1
        noise = NOISE[self.series[:series_count], self.offsets[:series_count] + position]
        self.values = self.coefficient * self.values[:series_count] + noise

    def sample_field(self, query):
        codes = self.values.round().astype(int)
        if query.field != self.value_field:
            codes = np.clip(self.vocabularies[query.field].low, query.low, query.high)
        return merge_observed_codes(query, codes)

    def finish_row(self):
        pass


def generate_both_ways(spec, coefficient):
    """Return the sequential cells, the spliced cells, and the number of row steps that splicing took."""
    parent_cells = np.zeros((len(LENGTHS), 0), np.int64)
    request = GenerationRequest(
        seeds=torch.arange(len(LENGTHS)),
        min_lengths=LENGTHS,
        max_lengths=LENGTHS,
        parents=make_parent_tensors(spec, parent_cells, torch.device("cpu")),
        parent_cells=parent_cells,
        observed_cells=np.full((len(LENGTHS), 1, 2), UNKNOWN),
        is_open_ended=True,
        is_position_free=True,
    )
    samplers = []

    def generate(request, constraint):
        samplers.append(AutoregressiveSampler(spec, request, coefficient))
        return generate_series_cells(samplers[-1], spec, request, observer=constraint)

    assert splicing.should_splice(spec, request)
    _, sequential_cells = generate(request, None)
    lengths, cells = splicing.generate_spliced_series(spec, request, generate)
    assert lengths.tolist() == LENGTHS.tolist()
    return sequential_cells, cells, samplers[-1].row_count


def test_segments_of_a_stationary_process_give_the_sequential_series_in_few_steps(spec):
    expected_cells, cells, step_count = generate_both_ways(spec, coefficient=0.7)

    np.testing.assert_array_equal(cells, expected_cells)
    assert step_count < LENGTHS.max() / 4


@pytest.mark.parametrize("coefficient", [0.995, 1])
def test_segments_that_do_not_converge_are_replaced_by_the_sequential_series(spec, coefficient):
    expected_cells, cells, step_count = generate_both_ways(spec, coefficient)

    np.testing.assert_array_equal(cells, expected_cells)
    assert step_count == LENGTHS.max()


def test_a_running_total_or_an_irregular_time_prevents_splicing():
    readings = make_readings()
    ledger = readings.assign(balance=readings["value"].cumsum())
    irregular = readings.sample(frac=0.6, random_state=0).sort_index()

    assert not build_spec(ledger).allows_splicing
    assert not build_spec(irregular).allows_splicing
