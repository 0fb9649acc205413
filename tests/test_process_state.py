"""Results depend neither on the caller's torch settings, nor on other threads, nor on sys.stderr."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from pandas.testing import assert_frame_equal

from tabdit import TabDiTSynthesizer, datasets
from tabdit._nn import model
from tabdit._nn.device import choose_device
from tabdit._nn.random import TrainingRng
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._training.distributed import DistributedContext
from tabdit._training.gradient_accumulation import GradientAccumulator
from tabdit._training.progress import make_progress_bar
from tests.presets import TINY_PAPER

CPU = torch.device("cpu")


@contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": partial(torch.autocast, "cpu"),
    "float64": use_float64,
    "default_device": partial(torch.device, "meta"),
}


def get_torch_state():
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
    return modes, torch.get_default_dtype(), torch.get_default_device(), torch.get_rng_state().tolist()


def run_all_methods(preset, path):
    child, parent = datasets.make_transactions(12, random_state=0)
    child = child.groupby("client_id").head(4)[["client_id", "amount", "kind"]]
    parent = parent[["client_id"]]
    fitted_synthesizer = TabDiTSynthesizer(preset, device="cpu", rules=None, random_state=0)
    fitted_synthesizer.fit(child, parent, key="client_id").save(path)
    loaded = TabDiTSynthesizer.load(path, device="cpu")
    return [
        fitted_synthesizer.history_,
        fitted_synthesizer.sample(3),
        *loaded.sample_batches(3),
        loaded.impute(child.assign(amount=child["amount"].mask(child.index % 2 == 0)), parent),
        loaded.forecast(child, parent, horizon=1),
    ]


def assert_all_equal(actual, expected):
    for frame, expected_frame in zip(actual, expected, strict=True):
        assert_frame_equal(frame, expected_frame, check_exact=True)


@pytest.fixture(scope="module")
def expected(tiny_preset, tmp_path_factory):
    return run_all_methods(tiny_preset, tmp_path_factory.mktemp("expected") / "model")


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_torch_settings_are_ignored_and_restored(setting, tiny_preset, tmp_path, expected):
    with SETTINGS[setting]():
        state = get_torch_state()
        actual = run_all_methods(tiny_preset, tmp_path / "model")
        assert get_torch_state() == state

    assert_all_equal(actual, expected)


@pytest.mark.slow
def test_seeded_fits_in_threads_are_identical(tiny_preset, tmp_path, expected):
    with use_float64(), ThreadPoolExecutor(2) as pool:
        state = get_torch_state()
        results = list(pool.map(partial(run_all_methods, tiny_preset), [tmp_path / "a", tmp_path / "b"]))
        assert get_torch_state() == state

    for actual in results:
        assert_all_equal(actual, expected)


@pytest.mark.parametrize("is_paper", [False, True])
def test_initialization_matches_the_seeded_global_generator(is_paper, tiny_preset, bank_tables, monkeypatch):
    syn = TabDiTSynthesizer(TINY_PAPER if is_paper else tiny_preset, max_time=0, device="cpu", rules=None)
    child_model = syn.fit(bank_tables[0][:200], key="client_id")._models["child"]
    state = get_torch_state()

    actual = model.TableModel(child_model.spec, child_model.config, seed=7)

    assert get_torch_state() == state
    monkeypatch.setattr(model, "SeededInitialization", nullcontext)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(7)
        reference = model.TableModel(child_model.spec, child_model.config)
    torch.testing.assert_close(actual.state_dict(), reference.state_dict(), rtol=0, atol=0)


def test_bfloat16_training_inside_autocast_uses_updated_weights():
    layer = torch.nn.Linear(1, 1, bias=False)
    compute_loss = GradientAccumulator(
        layer, lambda batch, _: (layer(batch).sum(), 1), CPU, 1, uses_bfloat16=True
    )

    with torch.autocast("cpu"), use_torch_defaults():
        for weight in (1, 2):
            torch.nn.init.constant_(layer.weight, weight)
            assert compute_loss(torch.ones(1, 1), TrainingRng(0, CPU))[0] == weight


def test_bfloat16_gradients_do_not_depend_on_autocast_in_other_threads():
    layer = torch.nn.Linear(1, 1, bias=False)

    def compute_gradient(callback):
        def sum_outputs(batch, rng):
            first = layer(batch)
            thread = threading.Thread(target=callback)
            thread.start()
            thread.join()
            return (first + layer(batch / 1024)).sum(), 1

        layer.zero_grad()
        compute_loss = GradientAccumulator(layer, sum_outputs, CPU, 1, uses_bfloat16=True)
        compute_loss(torch.ones(1, 1), TrainingRng(0, CPU))
        return layer.weight.grad.item()

    assert compute_gradient(torch.clear_autocast_cache) == compute_gradient(lambda: None)


def test_torchrun_on_a_mac_trains_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")

    assert choose_device("auto") == CPU
    with pytest.raises(ValueError, match="device='mps' cannot train under torchrun"):
        DistributedContext.join_process_group(choose_device("mps"))


@pytest.mark.parametrize("verbose", ["auto", True, False])
@pytest.mark.parametrize("stream", ["none", "closed", "write_only"])
def test_progress_bar_accepts_any_stderr(stream, verbose, monkeypatch):
    output = []
    closed = io.StringIO()
    closed.close()
    streams = {"none": None, "closed": closed, "write_only": SimpleNamespace(write=output.append)}
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys, "stderr", streams[stream])

    with make_progress_bar(verbose) as bar:
        bar.set_description_str("stage", refresh=False)
        bar.update(1)

    assert ("100%" in "".join(output)) == (stream == "write_only" and verbose is True)
