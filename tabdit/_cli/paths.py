"""Check paths before any work is done, and replace output files atomically."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def check_output_paths(outputs: Iterable[Path], inputs: Sequence[Path | None], *, overwrite: bool) -> None:
    """Raise unless each output can be created or, with `overwrite`, replaced. An input is never replaced."""
    for output in outputs:
        target = output.resolve()
        for source in filter(None, inputs):
            if target.is_relative_to(source.resolve()) or (target.exists() and target.samefile(source)):
                raise ValueError(
                    f"Writing {output} would change the input {source}. Choose another --output."
                )
        if target.exists() and not target.is_file():
            raise ValueError(f"{output} exists and is not a regular file. Choose another --output.")
        if target.exists() and not overwrite:
            raise FileExistsError(f"{output} exists already. Choose another --output, or pass --overwrite.")
        directory = next(parent for parent in target.parents if parent.exists())
        if not directory.is_dir():
            raise NotADirectoryError(f"{directory} is not a directory. Choose another --output.")
        if not os.access(directory, os.W_OK | os.X_OK):
            raise PermissionError(f"The directory {directory} is not writable. Choose another --output.")


def check_input_paths(inputs: Sequence[Path | None]) -> None:
    for path in filter(None, inputs):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")


@contextmanager
def replace_atomically(outputs: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a temporary path for each output. They replace the outputs only after all are written."""
    targets = [output.resolve() for output in outputs]
    temporary_paths = [target.with_name(f".tabdit-{secrets.token_hex(8)}.tmp") for target in targets]
    try:
        for target, temporary_path in zip(targets, temporary_paths, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary_path)
        yield temporary_paths
        for target, temporary_path in zip(targets, temporary_paths, strict=True):
            temporary_path.replace(target)
    finally:
        for temporary_path in temporary_paths:
            temporary_path.unlink(missing_ok=True)
