import itertools
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_task_stream
from pandas.testing import assert_frame_equal

from tabdit import TabDiTSynthesizer

KEY = "client_id"


@pytest.fixture(scope="module")
def order_model(tiny_preset):
    """Short series, with the column types whose values are generated during decoding."""
    rng = np.random.default_rng(0)
    rows = np.arange(600)
    child = pd.DataFrame(
        {
            "id": [f"C{row // 6:04}" for row in rows],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rows % 6 // 2, "D"),
            "order": [f"ORD-{row // 2:05}" for row in rows],
            "mail": [f"user{row // 6}@shop.org" for row in rows],
            "size": pd.Categorical(rng.choice(["S", "M", "L"], 600), ["S", "M", "L"], ordered=True),
            "weight": [rng.choice([f"{rng.integers(99)} kg", "n/a", "?"], p=[0.6, 0.2, 0.2]) for _ in rows],
        }
    )
    return TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="id")


@pytest.fixture(scope="module")
def row_model(bank_tables, tiny_preset):
    return TabDiTSynthesizer(tiny_preset, random_state=0).fit(bank_tables[0][["kind", "amount"]].head(300))


@pytest.mark.slow
def test_batches_contain_complete_series_and_concatenate_to_sample(fitted_synthesizer, bank_tables):
    for parents in (bank_tables[1].head(9), 9):
        batches = list(fitted_synthesizer.sample_batches(parents, batch_rows=20, length=5))

        assert [batch[KEY].value_counts().tolist() for batch in batches] == [[5] * 4, [5] * 4, [5]]
        assert_frame_equal(pd.concat(batches), fitted_synthesizer.sample(parents, length=5))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"start": "2025-03-01", "where": {"size": "M"}, "random_state": 1}])
def test_keys_identifiers_and_null_markers_are_independent_of_batching(order_model, options):
    batches = list(order_model.sample_batches(12, batch_rows=25, **options))

    assert len(batches) == 3
    assert_frame_equal(pd.concat(batches), order_model.sample(12, **options))


def test_independent_rows_have_requested_batch_size(row_model):
    batches = list(row_model.sample_batches(250, batch_rows=100))

    assert list(map(len, batches)) == [100, 100, 50]
    assert_frame_equal(pd.concat(batches), row_model.sample(250))
    assert not list(row_model.sample_batches(0))


def test_batches_round_trip_through_parquet(order_model, tmp_path):
    for index, batch in enumerate(order_model.sample_batches(30, batch_rows=60)):
        batch.to_parquet(tmp_path / f"{index}.parquet", index=False)

    assert_frame_equal(pd.read_parquet(tmp_path), order_model.sample(30))


@pytest.mark.slow
def test_peak_memory_is_independent_of_sample_size(row_model):
    def measure_peak_bytes(n, batch_count):
        tracemalloc.start()
        try:
            batches = itertools.islice(row_model.sample_batches(n, batch_rows=2000), batch_count)
            assert sum(map(len, batches)) == 2000 * batch_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(10**10, 30) < 1.5 * measure_peak_bytes(6000, 3)


@pytest.mark.parametrize("arguments", [{"batch_rows": 0}, {"length": 0}, {"where": {"color": "red"}}])
def test_invalid_arguments_raise_before_first_iteration(order_model, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        order_model.sample_batches(5, **arguments)


@pytest.mark.slow
def test_worker_processes_match_single_process(order_model, monkeypatch):
    expected = order_model.sample(13)
    monkeypatch.setattr(order_model, "n_jobs", 2)

    assert_frame_equal(order_model.sample(13), expected)
    assert_frame_equal(pd.concat(order_model.sample_batches(13, batch_rows=18)), expected)


@pytest.mark.slow
def test_dask_cluster_matches_single_process(order_model):
    expected = order_model.sample(13)
    loopback = "127.0.0.1"
    # The workers are threads, which start fast, but their inputs and outputs go through sockets.
    cluster = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    addresses = {"dashboard_address": f"{loopback}:0", "worker_dashboard_address": f"{loopback}:0"}

    with Client(host=loopback, **cluster, **addresses), joblib.parallel_config(backend="dask"):
        with get_task_stream() as tasks:
            batches = list(order_model.sample_batches(13, batch_rows=18))
        full_sample = order_model.sample(13)

    assert len({task["worker"] for task in tasks.data}) == 2
    assert_frame_equal(pd.concat(batches), expected)
    assert_frame_equal(full_sample, expected)
