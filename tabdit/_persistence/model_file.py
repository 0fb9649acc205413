"""The model file format: safetensors with a JSON header and a checksum. Loading executes no code."""

import hashlib
import json
import os
import re
import secrets
import shutil
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tabdit._persistence.migrations import migrate_format_1

FORMAT_VERSION = 2
_MIGRATIONS = {"1": migrate_format_1}
# safetensors limits the header to 100 MB, and escaping can double the JSON's size.
_MAX_HEADER_JSON_BYTES = 40_000_000
# Holds the JSON as bytes if it exceeds that size or contains surrogate code points, which UTF-8 forbids.
_JSON_TENSOR = "tabdit.description"
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf]")


class _EstimatorHeader(msgspec.Struct):
    """The field that the headers of all estimators have."""

    estimator: str


def encode_json(value: Any) -> bytes:
    """Return `value` as JSON in UTF-8, extended to surrogate code points."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        builtins = msgspec.to_builtins(value, str_keys=True)
        return json.dumps(builtins, ensure_ascii=False).encode(errors="surrogatepass")


def _decode_json(content: bytes) -> Any:
    """Invert `encode_json`, to untyped data."""
    return json.loads(content.decode(errors="surrogatepass"))


def write_model_file(
    path: str | os.PathLike[str], header: msgspec.Struct, weights: dict[str, Tensor], mode: int = 0o666
) -> None:
    """Replace the file at `path` atomically, so that a failure leaves an existing file intact.

    A new file gets the permissions `mode`, less the umask. An existing file keeps its permissions.
    """
    tensors = {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
    header_json = encode_json(header)
    if len(header_json) > _MAX_HEADER_JSON_BYTES or _SURROGATE.search(header_json):
        tensors[_JSON_TENSOR] = torch.frombuffer(bytearray(header_json), dtype=torch.uint8)
        header_json = b""
    header_text = header_json.decode()
    metadata = {
        "tabdit_format": str(FORMAT_VERSION),
        "model": header_text,
        "sha256": _compute_checksum(header_text, tensors),
    }
    _write_atomically(path, safetensors.torch.save(tensors, metadata), mode)


def _write_atomically(path: str | os.PathLike[str], content: bytes, mode: int) -> None:
    target = Path(path).expanduser().resolve()
    temporary_path = target.with_name(_make_temporary_name(target, secrets.token_hex(8)))
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"Cannot save to {path}: the directory {target.parent} does not exist. Create it first."
        ) from error
    except OSError as error:
        message = f"Cannot save to {path}: {error.strerror or error}. Any existing file is unchanged."
        raise OSError(error.errno, message) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files of writes to `path` whose process was killed."""
    target = path.resolve()
    for temporary_path in target.parent.glob(_make_temporary_name(target, "*")):
        temporary_path.unlink(missing_ok=True)


def _make_temporary_name(target: Path, token: str) -> str:
    # A hash, because the target's name may already have the file system's maximum length.
    return f".{zlib.crc32(os.fsencode(target.name)):08x}-{token}.tabdit-tmp"


def read_model_file[Header: msgspec.Struct](
    path: str | os.PathLike[str], header_type: type[Header], estimator: str | None = None
) -> tuple[Header, dict[str, Tensor]]:
    """Return the header and the weights at `path`, verified and migrated to the current format.

    With `estimator`, the name of a class, the file of any other class is rejected.
    """
    damaged_message = f"{path} is damaged, or is not a tabdit model. Copy or save it again."
    try:
        metadata, tensors = _read_safetensors(Path(path).expanduser())
    except safetensors.SafetensorError as error:
        raise ValueError(damaged_message) from error
    version = metadata.get("tabdit_format", "")
    header_text = metadata.get("model", "")
    is_known_format = version == str(FORMAT_VERSION) or version in _MIGRATIONS
    if not is_known_format or metadata.get("sha256") != _compute_checksum(header_text, tensors):
        raise ValueError(damaged_message)
    json_tensor = tensors.pop(_JSON_TENSOR, None)
    header_json = header_text.encode() if json_tensor is None else json_tensor.numpy().tobytes()
    try:
        header = _decode_json(header_json)
        if version in _MIGRATIONS:
            header, tensors = _MIGRATIONS[version](header, tensors)
        saved_estimator = estimator and msgspec.convert(header, _EstimatorHeader).estimator
        if saved_estimator == estimator:
            return msgspec.convert(header, header_type, str_keys=True), tensors
    except (ValueError, KeyError) as error:
        # The checksum matches, so the file is as it was written.
        raise ValueError(
            f"{path} is not a tabdit model that this version can read ({error}). Pass the file that `save` "
            "wrote, not a checkpoint. Upgrade tabdit if a later version wrote it."
        ) from error
    raise ValueError(
        f"{os.fspath(path)!r} holds a fitted {saved_estimator}. Open it with {saved_estimator}.load."
    )


def read_estimator_name(path: str | os.PathLike[str]) -> str:
    """Return the name of the class that wrote the model file at `path`."""
    return read_model_file(path, _EstimatorHeader)[0].estimator


def _read_safetensors(path: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    """Return the metadata and the tensors. A newer format is rejected before any tensor is read."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Pass the file that `save` wrote.")
    try:
        # safetensors reports every failure to open a file as FileNotFoundError.
        path.open("rb").close()
    except OSError as error:
        raise OSError(error.errno, f"Cannot load {path}: {error.strerror}.") from error
    # The default backend, mmap, rejects a path that is not UTF-8.
    with safetensors.safe_open(path, framework="pt", backend="pread") as file:
        metadata = file.metadata() or {}
        version = metadata.get("tabdit_format", "")
        if version.isdecimal() and int(version) > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format {version}, and this tabdit reads up to format {FORMAT_VERSION}. "
                "Upgrade tabdit to open it."
            )
        return metadata, {name: file.get_tensor(name) for name in sorted(file.keys())}


def _compute_checksum(header_text: str, tensors: dict[str, Tensor]) -> str:
    """Return a SHA-256 digest of the content. It excludes the byte layout, which safetensors may change."""
    digest = hashlib.sha256(header_text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
