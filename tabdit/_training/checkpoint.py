"""The checkpoint file from which a killed fit resumes."""

import hashlib
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from tabdit._persistence import model_file

# The step, the training loss and the validation loss. JSON stores NaN as null.
LossRecord = tuple[int, float | None, float | None]
_RESTART_HINT = "To restart the fit, delete that file or choose another checkpoint_dir."


class FitProgress(msgspec.Struct, forbid_unknown_fields=True):
    """The state of a fit, apart from its tensors."""

    seed: int
    stage_index: int = 0  # of the first unfinished stage
    elapsed_seconds: float = 0.0
    loss_records: list[list[LossRecord]] = []  # by stage

    def get_loss_records(self, stage_index: int) -> list[tuple[int, float, float]]:
        return [
            (step, _replace_none_with_nan(training_loss), _replace_none_with_nan(validation_loss))
            for step, training_loss, validation_loss in self.loss_records[stage_index]
        ]


class _CheckpointHeader(msgspec.Struct, forbid_unknown_fields=True):
    fingerprint: dict[str, str]
    progress: FitProgress


def compute_fingerprint(inputs: Mapping[str, Any]) -> dict[str, str]:
    """Return a SHA-256 digest of each input of a fit. Error messages quote the keys."""
    return {name: hashlib.sha256(model_file.encode_json(value)).hexdigest() for name, value in inputs.items()}


class Checkpoint:
    def __init__(self, directory: str | os.PathLike[str], fingerprint: dict[str, str]) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise TypeError(f"checkpoint_dir must be the path of a directory or None, not {directory!r}.")
        self.path = Path(directory).expanduser().absolute() / "checkpoint.safetensors"
        self.fingerprint = fingerprint
        if self.path.parent.is_file():
            raise ValueError(f"checkpoint_dir must be a directory, but {directory} is a file.")
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)

    def load_state(self) -> tuple[FitProgress, dict[str, Tensor]] | None:
        """Return the saved state, or None if there is no file. Raise if it belongs to another fit."""
        if not self.path.exists():
            return None
        try:
            header, tensors = model_file.read_model_file(self.path, _CheckpointHeader)
        except ValueError as error:
            raise ValueError(
                f"The checkpoint {self.path} is damaged, or from another version of tabdit. {_RESTART_HINT}"
            ) from error
        for name, digest in self.fingerprint.items():
            if header.fingerprint.get(name) != digest:
                raise ValueError(
                    f"The checkpoint {self.path} belongs to another fit, which differs in its {name}. "
                    f"{_RESTART_HINT}"
                )
        return header.progress, tensors

    def initialize_file(self, progress: FitProgress, tensors: dict[str, Tensor]) -> None:
        """Write the initial state, so that an unwritable directory raises before training starts."""
        model_file.remove_temporary_files(self.path)
        if not self.path.exists():
            self._write_state(progress, tensors)

    def try_save_state(self, progress: FitProgress, tensors: dict[str, Tensor]) -> None:
        try:
            self._write_state(progress, tensors)
        except OSError as error:
            # Raising would discard all training since the last checkpoint.
            warnings.warn(f"Training continues without a new checkpoint. {error}", stacklevel=2)

    def _write_state(self, progress: FitProgress, tensors: dict[str, Tensor]) -> None:
        header = _CheckpointHeader(self.fingerprint, progress)
        model_file.write_model_file(self.path, header, tensors, mode=0o600)


def _replace_none_with_nan(value: float | None) -> float:
    return math.nan if value is None else value
