"""Input just above each documented limit raises ValueError within a CPU time and memory limit."""

import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The resource limits require Linux.")


@contextmanager
def expect_value_error(message, *, seconds, megabytes):
    """Limit the CPU time to `seconds`, and the memory to `megabytes` above the process's current use."""
    import resource

    original_handler = signal.signal(
        signal.SIGPROF, lambda *_: pytest.fail(f"No ValueError within {seconds} s of CPU time")
    )
    original_limits = resource.getrlimit(resource.RLIMIT_DATA)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + megabytes * 10**6, original_limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with pytest.raises(ValueError, match=message):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, original_handler)
        resource.setrlimit(resource.RLIMIT_DATA, original_limits)


def test_memory_limit_is_enforced():
    with pytest.raises(MemoryError), expect_value_error("never", seconds=5, megabytes=100):
        np.ones(10**9)


@pytest.mark.parametrize("is_path", [False, True])
def test_too_many_columns_are_rejected(tmp_path, is_path):
    table = pd.DataFrame(np.zeros((10, 2001))).add_prefix("x")
    if is_path:
        table.to_parquet(tmp_path / "wide.parquet")
        table = tmp_path / "wide.parquet"

    with expect_value_error("2,001 columns, and the limit is 2,000", seconds=5, megabytes=500):
        TabDiTSynthesizer().fit(table)


def test_too_many_categories_are_rejected():
    table = pd.DataFrame({"product": np.arange(500_005) // 5})

    with expect_value_error("'product' .* the limit is 100,000", seconds=15, megabytes=500):
        TabDiTSynthesizer(column_types={"product": "category"}).fit(table)


@pytest.mark.slow
def test_oversized_series_is_rejected():
    table = pd.DataFrame({"sensor": np.full(10_000_001, 7, np.int8), "on": True})

    with expect_value_error("more than 10,000,000 rows, the one with sensor=7", seconds=15, megabytes=500):
        TabDiTSynthesizer().fit(table, key="sensor")


@pytest.mark.parametrize(
    ("method", "sample_count", "options", "message"),
    [
        ("sample", 10**8 + 1, {}, "n must be at most 100,000,000"),
        ("sample_parents", 10**8 + 1, {}, "n must be at most 100,000,000"),
        ("sample_batches", 10**10 + 1, {}, "n must be at most 10,000,000,000"),
        ("sample", 1, {"length": 10**7 + 1}, "length must be at most 10,000,000"),
        ("sample", 10**8, {}, "at most 4,000,000,000 cells.*sample_batches"),
        ("sample_batches", 10**8, {"batch_rows": 10**9}, "at most 4,000,000,000 cells"),
    ],
)
def test_oversized_sample_is_rejected(fitted_synthesizer, method, sample_count, options, message):
    with expect_value_error(message, seconds=2, megabytes=50):
        getattr(fitted_synthesizer, method)(sample_count, **options)


@pytest.mark.parametrize("options", [{"horizon": 10**7 + 1}, {"horizon": 10, "n_draws": 10**9}])
def test_oversized_forecast_is_rejected(fitted_synthesizer, bank_tables, options):
    with expect_value_error("at most", seconds=2, megabytes=50):
        fitted_synthesizer.forecast(*bank_tables, **options)
