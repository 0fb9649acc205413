import dataclasses
import errno
import os
import shutil
import signal
import subprocess
import sys
import types
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from pandas.testing import assert_frame_equal

from tabdit import TabDiTSynthesizer
from tabdit._persistence import model_file
from tabdit._training.trainer import Trainer

KEY = "client_id"
CHECKPOINT_NAME = "checkpoint.safetensors"

KILLED_WHILE_WRITING = """
import itertools, os, signal, sys
import numpy as np, pandas as pd, torch
from tabdit import Config, TabDiTSynthesizer

writes = itertools.count()
os.fsync = lambda file: next(writes) == 12 and os.kill(os.getpid(), signal.SIGKILL)
torch.set_num_threads({threads})
syn = TabDiTSynthesizer({preset}, device="cpu", checkpoint_dir=sys.argv[1])
syn.set_params(random_state=np.random.default_rng(0)).fit(*pd.read_pickle(sys.argv[2]), key="client_id")
"""


@pytest.fixture(scope="module")
def preset(tiny_preset):
    return dataclasses.replace(tiny_preset, foresight=False, training_length=0.03)


@pytest.fixture(scope="module")
def tables(bank_tables):
    child, parent = bank_tables
    child = child[child.groupby(KEY).cumcount() < 2 + child[KEY] % 9]
    return child[[KEY, "kind", "amount", "balance"]], parent[[KEY, "segment"]]


@pytest.fixture(scope="module")
def fit_bank(tables, preset):
    def fit_model(directory, child=tables[0], **arguments):
        arguments = {"preset": preset, "device": "cpu", "random_state": 0} | arguments
        return TabDiTSynthesizer(checkpoint_dir=directory, **arguments).fit(child, tables[1], key=KEY)

    return fit_model


@pytest.fixture(scope="module")
def uninterrupted(fit_bank):
    return fit_bank(None)


@pytest.fixture(scope="module")
def checkpoints(fit_bank, tmp_path_factory):
    """Return a copy of each checkpoint that one fit wrote, and the fitted estimator."""
    directory = tmp_path_factory.mktemp("checkpoints")
    copies = []
    write_file = model_file.write_model_file

    def write_and_copy(path, *arguments, **options):
        write_file(path, *arguments, **options)
        copies.append(shutil.copy(path, directory / str(len(copies))))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_file, "write_model_file", write_and_copy)
        syn = fit_bank(directory / "new" / "directory")
    return types.SimpleNamespace(paths=copies, syn=syn)


@pytest.fixture
def steps(monkeypatch):
    """Return a list to which each training step appends its stage's name."""
    stage_names = []
    run_step = Trainer.run_step

    def record_step(trainer):
        stage_names.append(trainer.stage.name)
        run_step(trainer)

    monkeypatch.setattr(Trainer, "run_step", record_step)
    return stage_names


def assert_same_fit(actual, expected):
    torch.testing.assert_close(actual._models.state_dict(), expected._models.state_dict(), rtol=0, atol=0)
    assert_frame_equal(actual.history_, expected.history_, check_exact=True)


@pytest.mark.slow
def test_checkpoints_do_not_change_a_fit(checkpoints, uninterrupted):
    assert_same_fit(checkpoints.syn, uninterrupted)


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0, 0.3, 0.8])
def test_resumed_fit_matches_uninterrupted_fit(
    fit_bank, checkpoints, uninterrupted, tmp_path, steps, fraction
):
    shutil.copy(checkpoints.paths[int(fraction * len(checkpoints.paths))], tmp_path / CHECKPOINT_NAME)

    assert_same_fit(fit_bank(tmp_path), uninterrupted)
    assert (
        len(steps)
        <= (1.1 - fraction) * uninterrupted.history_.groupby(["table", "stage"])["step"].max().sum()
    )


@pytest.mark.slow
def test_unseeded_fit_resumes_after_sigkill_during_a_write(fit_bank, tables, preset, uninterrupted, tmp_path):
    directory = tmp_path / "checkpoints"
    pd.to_pickle(tables, tmp_path / "tables")
    # A Generator seeded with 0 is equivalent to random_state=0, but has the fingerprint of None.
    script = KILLED_WHILE_WRITING.format(preset=preset, threads=torch.get_num_threads())
    killed = subprocess.run([sys.executable, "-c", script, directory, tmp_path / "tables"], timeout=600)
    assert (killed.returncode, len(os.listdir(directory))) == (-signal.SIGKILL, 2)

    assert_same_fit(fit_bank(directory, random_state=None), uninterrupted)
    assert os.listdir(directory) == [CHECKPOINT_NAME]


@pytest.mark.slow
def test_final_checkpoint_has_only_weights_and_owner_permissions(fit_bank, checkpoints, uninterrupted, steps):
    directory = checkpoints.syn.checkpoint_dir

    assert_same_fit(fit_bank(directory), uninterrupted)

    assert (steps, os.listdir(directory)) == ([], [CHECKPOINT_NAME])
    assert (directory / CHECKPOINT_NAME).stat().st_mode & 0o077 == 0
    assert set(safetensors.torch.load_file(directory / CHECKPOINT_NAME)) == set(
        uninterrupted._models.state_dict(prefix="models.")
    )


@pytest.mark.slow
def test_checkpoint_interval_is_at_most_five_percent_of_steps(tiny_preset, tmp_path, steps, monkeypatch):
    write_steps = []
    monkeypatch.setattr(model_file, "write_model_file", lambda *_, **__: write_steps.append(len(steps)))
    preset = dataclasses.replace(tiny_preset, handover=0, foresight=False, training_length=1)

    TabDiTSynthesizer(preset, checkpoint_dir=tmp_path).fit(pd.DataFrame({"coin": ["heads", "tails"] * 50}))

    assert (write_steps[0], write_steps[-1]) == (0, len(steps))
    assert np.diff(write_steps).max() <= len(steps) / 20
    assert len(write_steps) < len(steps) / 2


def test_max_time_includes_training_before_resumption(tiny_preset, tmp_path, steps, monkeypatch):
    # On this clock, a step takes a second.
    clock = types.SimpleNamespace(perf_counter=lambda: len(steps))
    monkeypatch.setattr("tabdit._training.pipeline.time", clock)
    monkeypatch.setattr("tabdit._training.trainer.time", clock)
    monkeypatch.setattr("tabdit._estimators.synthesizer.perf_counter", clock.perf_counter)
    preset = dataclasses.replace(tiny_preset, handover=0, foresight=False, training_length=1)
    syn = TabDiTSynthesizer(preset, max_time=40, checkpoint_dir=tmp_path)
    table = pd.DataFrame({"coin": ["heads", "tails"] * 50})
    run_step = Trainer.run_step

    def exit_after_25_steps(trainer):
        if len(steps) == 25:
            sys.exit()
        run_step(trainer)

    with mock.patch.object(Trainer, "run_step", exit_after_25_steps), pytest.raises(SystemExit):
        syn.fit(table)
    syn.fit(table)

    assert 38 <= len(steps) <= 40


@pytest.mark.parametrize(
    ("name", "value"), [("random_state", 1), ("random_state", None), ("max_time", 600), ("rules", None)]
)
def test_checkpoint_of_other_settings_is_rejected(fit_bank, checkpoints, tmp_path, name, value):
    shutil.copy(checkpoints.paths[5], tmp_path / CHECKPOINT_NAME)

    with pytest.raises(ValueError, match=f"differs in its {name}.* delete that file"):
        fit_bank(tmp_path, **{name: value})

    assert (tmp_path / CHECKPOINT_NAME).read_bytes() == checkpoints.paths[5].read_bytes()


def test_checkpoint_of_other_data_or_preset_is_rejected(fit_bank, checkpoints, tables, tiny_preset):
    directory = checkpoints.syn.checkpoint_dir
    child = tables[0].copy()
    child.loc[child.index[0], "kind"] = next(kind for kind in child["kind"] if kind != child["kind"].iloc[0])

    with pytest.raises(ValueError, match="differs in its data"):
        fit_bank(directory, child)
    with pytest.raises(ValueError, match=r"differs in its .* or preset"):
        fit_bank(directory, preset=tiny_preset)


def test_checkpoints_model_files_and_damaged_files_are_distinguished(
    fit_bank, checkpoints, uninterrupted, tmp_path
):
    checkpoint_path = checkpoints.paths[5]
    with pytest.raises(ValueError, match="not a tabdit model"):
        TabDiTSynthesizer.load(checkpoint_path)

    for write_file in (uninterrupted.save, lambda path: path.write_bytes(checkpoint_path.read_bytes()[:-1])):
        write_file(tmp_path / CHECKPOINT_NAME)
        with pytest.raises(ValueError, match=r"checkpoint .* is damaged"):
            fit_bank(tmp_path)


def test_checkpoint_dir_must_be_a_directory(fit_bank):
    with pytest.raises(TypeError, match="checkpoint_dir must be"):
        fit_bank(True)
    with pytest.raises(ValueError, match="checkpoint_dir must be a directory"):
        fit_bank(__file__)


def test_full_disk_raises_before_training_and_warns_during_it(
    fit_bank, checkpoints, uninterrupted, tmp_path, steps, monkeypatch
):
    def raise_disk_full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fit_bank(tmp_path)
    assert not steps

    shutil.copy(checkpoints.paths[-4], tmp_path / CHECKPOINT_NAME)
    with pytest.warns(UserWarning, match="continues without a new checkpoint.*No space"):
        assert_same_fit(fit_bank(tmp_path), uninterrupted)
    assert (tmp_path / CHECKPOINT_NAME).read_bytes() == checkpoints.paths[-4].read_bytes()


def test_tilde_expands_to_the_home_directory(fit_bank, checkpoints, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    shutil.copy(checkpoints.paths[-1], home / CHECKPOINT_NAME)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)

    fit_bank("~").save("~/model")

    assert TabDiTSynthesizer.load("~/model").key_ == KEY
    assert {path.name for path in tmp_path.rglob("*")} == {"home", CHECKPOINT_NAME, "model"}
