"""The row loop on tensors, as a GPU runs it: the same cells as in NumPy, and no transfer within a row."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode

from tabdit import Config, datasets
from tabdit._encoding.spec_builder import build_table_specs
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import UNKNOWN
from tabdit._sampling.autoregressive.recurrent_sampler import RecurrentFieldSampler
from tabdit._sampling.autoregressive.row_loop import GenerationRequest, generate_series_cells
from tabdit._schema.inference import infer_schema

MAX_LENGTHS = np.array([9, 9, 7, 4, 4, 1])
CONVERSIONS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor"})
READS = frozenset(
    {"cpu", "item", "numpy", "tolist", "nonzero", "unique", "masked_select"}
    | {"__array__", "__bool__", "__float__", "__index__", "__int__"}
)


class TransferCounter(TorchFunctionMode):
    """Counts the calls that would copy between the host and a GPU, by name."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = func.__name__
        if name in CONVERSIONS:
            is_transfer = not torch.is_tensor(args[-1])
        elif name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            is_transfer = any(
                isinstance(index, list | np.ndarray) or getattr(index, "dtype", None) == torch.bool
                for index in indices
            )
        else:
            is_transfer = name in READS
        self.counts.update([name] * is_transfer)
        return func(*args, **(kwargs or {}))


def make_bank_tables():
    return *datasets.make_transactions(80, random_state=0), "client_id"


def make_event_tables():
    """Times across a clock change, allowed transitions, missing values and a product."""
    rng = np.random.default_rng(0)
    shape = (150, 12)
    seconds = rng.integers(1, 200_000, shape).cumsum(axis=1).ravel()
    states = rng.integers(1, 3, shape).cumsum(axis=1).ravel() % 5
    quantities = rng.integers(1, 9, len(states))
    prices = rng.integers(100, 9000, len(states))
    events = {
        "case": np.arange(shape[0]).repeat(shape[1]),
        "time": pd.Timestamp("2024-03-20", tz="Europe/Berlin") + pd.to_timedelta(seconds, unit="s"),
        "state": np.array(list("abcde"))[states],
        "quantity": quantities,
        "price": prices,
        "total": quantities * prices,
        "reading": np.where(states < 2, np.nan, rng.normal(size=len(states)).round(2)),
    }
    return pd.DataFrame(events), None, "case"


@pytest.fixture(
    scope="module",
    params=[
        (make_bank_tables, Config()),
        (make_event_tables, Config()),
        (make_event_tables, Config(numbers="digits", dates="calendar")),
    ],
    ids=["bank", "events", "paper encodings"],
)
def model_and_parent_cells(request):
    make_tables, config = request.param
    child, parent, key = make_tables()
    policy = PrivacyPolicy(5)
    schema, data = infer_schema(child, parent, key=key, time="auto", column_types=None, policy=policy)
    spec = build_table_specs(schema, data, "auto", policy, config)["child"][1]
    return TableModel(spec, config).eval().requires_grad_(False), data.parents[: len(MAX_LENGTHS)]


def make_sampler(model, parent_cells, *, uses_tensors, is_open_ended=False):
    request = GenerationRequest(
        seeds=torch.arange(len(MAX_LENGTHS)),
        min_lengths=MAX_LENGTHS // 2 + 1,
        max_lengths=MAX_LENGTHS,
        parents=make_parent_tensors(model.spec, parent_cells, torch.device("cpu")),
        parent_cells=parent_cells,
        observed_cells=np.full((len(MAX_LENGTHS), 1, len(model.spec.program.steps)), UNKNOWN),
        is_open_ended=is_open_ended,
        uses_tensors=uses_tensors,
    )
    latents = torch.zeros(len(MAX_LENGTHS), MAX_LENGTHS[0], model.channel_count)
    return RecurrentFieldSampler(model.decoder, model.spec, request, latents, flow_time=0)


def generate_cells(sampler):
    return generate_series_cells(sampler, sampler.spec, sampler.request)


def test_tensors_give_the_cells_that_numpy_arrays_give(model_and_parent_cells):
    expected_lengths, expected_cells = generate_cells(
        make_sampler(*model_and_parent_cells, uses_tensors=False)
    )

    lengths, cells = generate_cells(make_sampler(*model_and_parent_cells, uses_tensors=True))

    assert expected_lengths.sum() > len(MAX_LENGTHS)
    np.testing.assert_array_equal(lengths, expected_lengths)
    np.testing.assert_array_equal(cells, expected_cells)


def test_the_only_transfer_per_row_is_the_test_for_running_series(model_and_parent_cells, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    sampler = make_sampler(*model_and_parent_cells, uses_tensors=True, is_open_ended=True)
    counter = TransferCounter()
    counts_by_row = []
    start_row = sampler.start_row

    def record_and_start_row(position, series_count):
        counts_by_row.append(counter.counts)
        counter.counts = Counter()
        start_row(position, series_count)

    sampler.start_row = record_and_start_row
    with counter:
        generate_cells(sampler)

    # The set-up copies the request to the device, and the first row copies the constant tables.
    _, _, *later_rows = counts_by_row
    assert len(later_rows) > 2
    assert later_rows == [Counter({"__bool__": 1})] * len(later_rows)
