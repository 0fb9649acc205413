import json
from pathlib import Path

import pytest
import safetensors
import torch
from pandas.testing import assert_frame_equal

from tabdit import AutoregressiveSynthesizer, TabDiTSynthesizer
from tabdit._persistence import model_file
from tabdit._persistence.format_1_names import TAGS
from tabdit._training.checkpoint import Checkpoint, FitProgress

FORMAT_1_PATHS = sorted((Path(__file__).parents[1] / "released" / "format_1").glob("*.tabdit"))
ESTIMATORS = {estimator.__name__: estimator for estimator in (TabDiTSynthesizer, AutoregressiveSynthesizer)}


def read_metadata(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()


@pytest.mark.parametrize("path", FORMAT_1_PATHS, ids=lambda path: path.stem)
def test_format_1_file_round_trips_through_the_current_format(path, tmp_path):
    metadata = read_metadata(path)
    estimator = ESTIMATORS[json.loads(metadata["model"])["estimator"]]
    migrated = estimator.load(path, device="cpu")

    migrated.save(tmp_path / "model")
    reloaded = estimator.load(tmp_path / "model", device="cpu")

    assert metadata["tabdit_format"] == "1"
    assert read_metadata(tmp_path / "model")["tabdit_format"] == str(model_file.FORMAT_VERSION)
    assert reloaded.rules_ == migrated.rules_
    assert reloaded.get_params() == migrated.get_params()
    arguments = {} if migrated.time_ is None and migrated.key_ is None else {"length": 6}
    assert_frame_equal(
        reloaded.sample(8, **arguments, random_state=0),
        migrated.sample(8, **arguments, random_state=0),
        check_exact=True,
    )


def test_recorded_files_cover_every_format_1_tag():
    recorded_tags = set()
    for path in FORMAT_1_PATHS:
        json.loads(read_metadata(path)["model"], object_hook=lambda node: recorded_tags.add(node.get("type")))

    assert recorded_tags - {None} == set(TAGS)


@pytest.mark.parametrize("version", [1, model_file.FORMAT_VERSION + 1])
def test_checkpoint_of_another_format_is_rejected_and_kept(version, tmp_path, monkeypatch):
    checkpoint = Checkpoint(tmp_path, {"data": "digest"})
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", version)
        checkpoint.initialize_file(FitProgress(seed=0), {"weight": torch.ones(1)})
    content = checkpoint.path.read_bytes()

    with pytest.raises(ValueError, match=r"from another version of tabdit\. .* delete that file"):
        checkpoint.load_state()

    assert read_metadata(checkpoint.path)["tabdit_format"] == str(version)
    assert checkpoint.path.read_bytes() == content
