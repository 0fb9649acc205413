import errno
import json
import multiprocessing
import os
import pickle
import signal
from pathlib import Path
from random import Random
from unittest.mock import Mock

import msgspec
import pandas as pd
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from tabdit import TabDiTSynthesizer
from tabdit._persistence import model_file


class TextHeader(msgspec.Struct):
    text: str


@pytest.fixture(scope="module")
def model_path(fitted_synthesizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("model_path") / "bank.tabdit"
    fitted_synthesizer.save(path)
    return path


@pytest.mark.slow
def test_model_round_trips(fitted_synthesizer, model_path):
    loaded = TabDiTSynthesizer.load(model_path, device=fitted_synthesizer.device)

    assert loaded.get_params() == fitted_synthesizer.get_params()
    assert (loaded.key_, loaded.time_, loaded.rules_) == (
        fitted_synthesizer.key_,
        fitted_synthesizer.time_,
        fitted_synthesizer.rules_,
    )
    assert_frame_equal(loaded.history_, fitted_synthesizer.history_)
    assert_frame_equal(loaded.summary(), fitted_synthesizer.summary())
    assert_frame_equal(loaded.sample(10), fitted_synthesizer.sample(10))
    assert_frame_equal(loaded.sample_parents(10), fitted_synthesizer.sample_parents(10))


def test_the_file_is_safetensors_with_json(model_path):
    with safetensors.safe_open(model_path, "pt") as file:
        assert file.metadata()["tabdit_format"] == str(model_file.FORMAT_VERSION)
        assert json.loads(file.metadata()["model"])["parameters"]["random_state"] == 0


@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.999])
def test_full_disk_keeps_the_old_file_and_no_temporary_file(
    fitted_synthesizer, model_path, tmp_path, size_fraction
):
    resource = pytest.importorskip("resource")
    path = tmp_path / "bank.tabdit"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_bytes(b"old")

    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size_fraction * model_path.stat().st_size), limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot save to .*bank\.tabdit: File too large"):
            fitted_synthesizer.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.999])
def test_kill_during_save_keeps_the_old_file(model_path, tmp_path, size_fraction):
    resource = pytest.importorskip("resource")
    syn = TabDiTSynthesizer.load(model_path, device="cpu")
    path = tmp_path / "bank.tabdit"
    path.write_bytes(b"old")

    def save_until_killed():
        # A forked process has none of torch's threads. SIGXFSZ kills it when a write exceeds the limit.
        torch.set_num_threads(1)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(size_fraction * model_path.stat().st_size),) * 2)
        syn.save(path)

    process = multiprocessing.get_context("fork").Process(target=save_until_killed, daemon=True)
    process.start()
    process.join(60)

    assert (process.exitcode, path.read_bytes()) == (-signal.SIGXFSZ, b"old")
    syn.save(path)
    assert TabDiTSynthesizer.load(path).rules_ == syn.rules_


def test_old_file_is_replaced_only_after_fsync(fitted_synthesizer, model_path, tmp_path, monkeypatch):
    path = tmp_path / "bank.tabdit"
    sizes = []
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda file: sizes.extend([path.stat().st_size, os.fstat(file).st_size]))

    fitted_synthesizer.save(path)

    assert sizes == [3, model_path.stat().st_size]


def test_overwriting_preserves_file_permissions(fitted_synthesizer, tmp_path):
    path = tmp_path / ("long" * 63)
    path.touch(mode=0o600)

    fitted_synthesizer.save(path)

    assert path.stat().st_mode & 0o777 == 0o600
    assert TabDiTSynthesizer.load(path).rules_ == fitted_synthesizer.rules_


def test_save_and_load_reject_a_directory(fitted_synthesizer, tmp_path):
    (tmp_path / "directory").mkdir()

    for call in (fitted_synthesizer.save, TabDiTSynthesizer.load):
        with pytest.raises(IsADirectoryError, match=r"[iI]s a directory"):
            call(tmp_path / "directory")

    assert os.listdir(tmp_path) == ["directory"]


CORRUPTIONS = {
    "truncated": lambda content, offset, random_bytes: content[:offset],
    "overwritten": lambda content, offset, random_bytes: (
        content[:offset] + random_bytes + content[offset + len(random_bytes) :]
    ),
    "zeroed": lambda content, offset, random_bytes: content[:offset] + bytes(len(content) - offset),
    "deleted": lambda content, offset, random_bytes: content[:offset] + content[offset + len(random_bytes) :],
    "inserted": lambda content, offset, random_bytes: content[:offset] + random_bytes + content[offset:],
    "appended": lambda content, offset, random_bytes: content + random_bytes,
    "flipped": lambda content, offset, random_bytes: (
        content[:offset] + bytes([content[offset] ^ 1 << random_bytes[0] % 8]) + content[offset + 1 :]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("corruption", CORRUPTIONS)
@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 2), st.integers(0, 2**32), st.binary(min_size=1, max_size=16))
def test_corrupted_file_is_rejected(model_path, corruption, section, seed, random_bytes):
    content = model_path.read_bytes()
    # The header's length, the header and the weights.
    section_offsets = [0, 8, 8 + int.from_bytes(content[:8], "little"), len(content)]
    corrupted = CORRUPTIONS[corruption](
        content, Random(seed).randrange(section_offsets[section], section_offsets[section + 1]), random_bytes
    )
    assume(corrupted != content)
    damaged = model_path.with_name("damaged.tabdit")
    damaged.write_bytes(corrupted)

    with pytest.raises(ValueError, match=r"damaged\.tabdit is damaged"):
        TabDiTSynthesizer.load(damaged)


class MakesDirectoryOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("dump", [pickle.dump, torch.save])
def test_pickle_is_rejected_without_being_executed(tmp_path, dump):
    with open(tmp_path / "pickled", "wb") as file:
        dump(MakesDirectoryOnUnpickle(tmp_path / "marker"), file)

    with pytest.raises(ValueError, match="not a tabdit model"):
        TabDiTSynthesizer.load(tmp_path / "pickled")

    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("header", "message"),
    [({"tabdit_format": str(model_file.FORMAT_VERSION + 1)}, "Upgrade tabdit"), (None, "not a tabdit model")],
)
def test_newer_formats_and_other_safetensors_files_are_rejected(tmp_path, header, message):
    safetensors.torch.save_file({"weight": torch.zeros(1)}, tmp_path / "other", header)

    with pytest.raises(ValueError, match=message):
        TabDiTSynthesizer.load(tmp_path / "other")


def test_load_reports_why_a_file_cannot_be_opened(model_path, tmp_path, monkeypatch):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=r"Cannot load .*loop") as raised:
        TabDiTSynthesizer.load(tmp_path / "loop")
    assert raised.value.errno == errno.ELOOP
    with pytest.raises(FileNotFoundError, match="absent"):
        TabDiTSynthesizer.load(tmp_path / "absent")
    # A mock, because file modes do not apply to root.
    monkeypatch.setattr(Path, "open", Mock(side_effect=PermissionError(errno.EACCES, "Permission denied")))
    with pytest.raises(PermissionError, match=r"Cannot load .*bank\.tabdit: Permission denied"):
        TabDiTSynthesizer.load(model_path)


@pytest.mark.slow
def test_header_above_the_safetensors_limit_round_trips(tmp_path):
    header = TextHeader('"' * 26_000_000)  # 104 MB after two rounds of JSON escaping

    model_file.write_model_file(tmp_path / "model", header, {"weight": torch.ones(1)})

    loaded, weights = model_file.read_model_file(tmp_path / "model", TextHeader)
    assert (loaded == header, list(weights)) == (True, ["weight"])


def test_surrogate_code_points_round_trip(tiny_preset, tmp_path):
    values = ["caf\udce9", "\ud83d\ude00", "\U0001f600"]
    table = pd.DataFrame({"text": pd.Series(values * 20, dtype=object), "x": [1.5, 2.5, 4.0, None] * 15})
    table["day"] = pd.date_range("2024-01-01", periods=60)
    syn = TabDiTSynthesizer(tiny_preset, checkpoint_dir=tmp_path, random_state=0).fit(table)

    syn.save(tmp_path / "model")

    sample = TabDiTSynthesizer.load(tmp_path / "model").sample(60)
    assert set(sample["text"]) == set(values)
    assert sample.equals(syn.sample(60))


def test_a_path_that_is_not_utf8_round_trips(tmp_path):
    path = tmp_path / "caf\udce9.tabdit"
    try:
        path.touch()
    except OSError:
        pytest.skip("This file system accepts only UTF-8 names.")

    model_file.write_model_file(path, TextHeader("text"), {"weight": torch.ones(1)})

    assert model_file.read_model_file(path, TextHeader)[0] == TextHeader("text")
