"""List a Parquet directory's files in natural order, and parse its Hive partition values (`key=value/`)."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

import pyarrow as pa

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# DuckDB, Dask and fastparquet write these for null. In a text column they are ordinary values.
_NULL_MARKERS = {"NULL", "nan", "NaT", "<NA>", "None", ""}
_INTEGER = r"0|-?[1-9][0-9]*"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIMESTAMP = _DATE + r"[ T][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
# A number matches only if parsing loses nothing: "007", "+1" and "1.10" are text.
_TYPE_PATTERNS = [
    (pa.int64(), _INTEGER),
    (pa.bool_(), r"true|false|True|False"),
    (pa.float64(), rf"(?=.{{1,15}}$)({_INTEGER})|-?(0|[1-9][0-9]*)\.(0|[0-9]*[1-9])"),
    (pa.date32(), _DATE),
    *((pa.timestamp(unit), _TIMESTAMP) for unit in ("us", "ns")),
    *((pa.timestamp(unit, "UTC"), _TIMESTAMP + r"(Z|[+-][0-9]{2}(:?[0-9]{2})?)") for unit in ("us", "ns")),
]


def is_text_type(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def _raise_error(error: OSError) -> NoReturn:
    raise error


def list_data_files(root: Path) -> list[Path]:
    """Return the files under `root`, except metadata such as `_SUCCESS`, `_temporary/` and checksums."""
    paths: list[Path] = []
    for directory, subdirectories, names in root.walk(on_error=_raise_error, follow_symlinks=True):
        subdirectories[:] = [name for name in subdirectories if not re.fullmatch(r"\..*|_[^=]*", name)]
        paths += [
            directory / name for name in names if not re.fullmatch(r"[._].*|.*(\.crc|\$folder\$)", name)
        ]
    return paths


def parse_partition_texts(relative_path: Path) -> dict[str, str | None]:
    """Return the unescaped text of each partition key in the directories of a file. None is null."""
    matches = (re.fullmatch(r"([^=]+)=(.*)", name) for name in relative_path.parts[:-1])
    return {
        unquote(match[1]): None if match[2] == _HIVE_NULL else unquote(match[2]) for match in matches if match
    }


def parse_partition_value(text: str | None, data_type: pa.DataType) -> pa.Scalar:
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    if text is None or (text in _NULL_MARKERS and not is_text_type(data_type)):
        return pa.scalar(None, data_type)
    return pa.scalar(text).cast(data_type)


def infer_partition_type(texts: Iterable[str | None], pandas_column: Mapping[str, Any]) -> pa.DataType:
    """Return the type of a partition key. `pandas_column` is its entry in the pandas metadata, or empty."""
    values = list({text for text in texts if text is not None} - _NULL_MARKERS)
    numpy_type = str(pandas_column.get("numpy_type")).lower()
    if (
        not values
        or numpy_type.startswith(("str", "large_str"))
        or pandas_column.get("pandas_type") == "unicode"
    ):
        return pa.string()
    candidates = [
        data_type
        for data_type, pattern in _TYPE_PATTERNS
        if all(re.fullmatch(pattern, text) for text in values)
    ]
    if numpy_type.startswith(("float", "double")):
        candidates.insert(0, pa.float64())
    for data_type in candidates:
        with suppress(pa.ArrowInvalid):
            pa.array(values).cast(data_type)
            zone = (pandas_column.get("metadata") or {}).get("timezone")
            return (
                pa.timestamp(data_type.unit, zone) if zone and getattr(data_type, "tz", None) else data_type
            )
    return pa.string()


def _compute_name_key(name: str) -> list[Any]:
    """Return alternating texts and numbers. A numeric partition value is one number, with its sign."""
    if match := re.fullmatch(r"([^=]+=)(-?[0-9]+(?:\.[0-9]+)?)", name):
        return [match[1], Decimal(match[2]), ""]
    parts = re.split(r"([0-9]+)", unquote(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def sort_paths(paths: Iterable[Path]) -> list[Path]:
    """Return the paths in natural order: `part.2` before `part.10`, and `day=-2` before `day=-1`."""
    return sorted(paths, key=lambda path: [(_compute_name_key(name), name) for name in path.parts])
