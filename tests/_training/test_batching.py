import numpy as np
import pandas as pd
import pytest
import torch
from msgspec.structs import replace

from tabdit import Config
from tabdit._training.batching import FULL_BATCH, Batcher
from tests._schema.out_of_core.cases import make_visits, prepare_with_defaults

CPU = torch.device("cpu")


def test_one_long_series_does_not_increase_padding_of_short_series():
    lengths = np.array([100_000, *[8] * 2000])
    rng = np.random.default_rng(0)
    child = pd.DataFrame({"id": np.repeat(range(2001), lengths), "x": rng.integers(9, size=lengths.sum())})
    with pytest.warns(UserWarning, match="86% of its rows in 1 series of up to 100,000 rows.* at most 8"):
        data, spec = prepare_with_defaults(child, rules=None)[1]["child"]
    batcher = Batcher(data, spec, Config(batch_rows=4096), CPU)

    batches = [make_batch(FULL_BATCH) for make_batch in batcher.iter_window_batches(np.arange(2001), rng)]

    assert max(batch.is_row.shape[1] for batch in batches) == Config.window
    assert sum(batch.is_row.numel() for batch in batches) < 1.05 * len(child)
    assert sum(int(batch.is_row.sum()) for batch in batches) == pytest.approx(len(child), abs=Config.window)


def test_code_without_a_token_is_not_a_target():
    child = make_visits(100).assign(price=np.arange(1000) % 4 * 1.0)[["id", "price"]]
    data, spec = prepare_with_defaults(child, rules=None, time=None)[1]["child"]
    field, end_field = spec.fields
    vocabulary = replace(field.vocabulary, exact_values=(0, 1, 3), token_counts=(1, 1, 1))
    spec = replace(spec, fields=(replace(field, vocabulary=vocabulary), end_field))

    make_batch = next(
        Batcher(data, spec, Config(), CPU).iter_row_batches(np.arange(100), np.random.default_rng(0))
    )

    batch = make_batch(FULL_BATCH)
    assert torch.equal(batch.is_target[0], batch.codes[0] != 2)


def test_empty_shard_has_all_fields_and_no_windows():
    data, spec = prepare_with_defaults(make_visits(20))[1]["child"]
    make_batch = next(
        Batcher(data, spec, Config(), CPU).iter_window_batches(np.arange(20), np.random.default_rng(0))
    )

    assert make_batch(slice(0)).codes.shape == (len(spec.fields), 0, 10)
