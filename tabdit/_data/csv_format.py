"""The dialect of a CSV file, and access to its text."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Literal

import pandas as pd
from msgspec import Struct

from tabdit._data.column_profile import is_null_marker

BYTE_ORDER_MARK = "\ufeff"

_COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
_SUFFIX_PATTERN = re.compile(r"\.(csv|tsv|tab|psv|txt)(\.(gz|bz2|xz|zip|zst))?$", re.IGNORECASE)


class CsvNumberFormat(Struct, frozen=True, forbid_unknown_fields=True):
    """The text format of a column that is read as numbers."""

    min_decimals: int | None = None  # None is the shortest representation, which may have an exponent
    null_marker: str = ""


class CsvFormat(Struct, frozen=True, forbid_unknown_fields=True, tag="csv"):
    """What is needed to write a table like the file that was read. It holds no value of any row."""

    suffix: str = ".csv"
    separator: str = ","
    encoding: str = "utf-8"
    line_terminator: str = "\n"
    has_byte_order_mark: bool = False
    has_separator_line: bool = False  # Excel's first line, such as "sep=;"
    unnamed_labels: tuple[str, ...] = ()  # the generated labels of columns whose header cell is empty
    number_formats: dict[str, CsvNumberFormat] = {}


def get_csv_suffix(path: str | os.PathLike[str]) -> str | None:
    """Return a suffix such as ".csv" or ".tsv.gz", or None if `path` is not named like a CSV file."""
    match = _SUFFIX_PATTERN.search(os.fspath(path))
    return match[0] if match else None


def is_csv_path(table: Any) -> bool:
    # Spark gives such names to directories too.
    return isinstance(table, str | os.PathLike) and bool(get_csv_suffix(table)) and not os.path.isdir(table)


def mask_null_markers(texts: pd.Series) -> pd.Series:
    """Return `texts` with missing values in place of empty cells and markers such as "NA"."""
    candidates = texts[~texts.str.contains("[1-9]", na=True)].unique().tolist()
    markers = [
        text for text, is_marker in zip(candidates, is_null_marker(candidates), strict=True) if is_marker
    ]
    return texts.mask(texts.isin(markers)) if markers else texts


def _get_only_member(archive: zipfile.ZipFile) -> str:
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")
    ]
    if len(names) != 1:
        raise ValueError(f"the archive has {len(names)} files instead of one")
    return names[0]


@contextmanager
def open_text(path: Path, mode: Literal["r", "w"], suffix: str, **options: Any) -> Iterator[IO[str]]:
    """Open `path` as text, with the compression that `suffix` ends in. `options` are those of `open`."""
    extension = "." + suffix.lower().rpartition(".")[2]
    if extension == ".zip":
        with zipfile.ZipFile(path, mode, zipfile.ZIP_DEFLATED) as archive:
            name = _get_only_member(archive) if mode == "r" else "table.csv"
            with io.TextIOWrapper(archive.open(name, mode, force_zip64=True), **options) as file:
                yield file
    else:
        with import_module(_COMPRESSION_MODULES.get(extension, "builtins")).open(
            path, f"{mode}t", **options
        ) as file:
            yield file
