"""The usual names of column types, which `column_types` accepts in place of the registered ones."""

import difflib
import re
from collections.abc import Hashable, Mapping
from typing import Any

from tabdit._codecs.registry import COLUMN_TYPES
from tabdit._messages import format_value

_ALIASES = {
    "category": "binary bool boolean cat categorical categories code enum factor label nominal ordinal",
    "identifier": "address email guid id key name personal phone phone_number pii ssn uuid",
    "text": "free_text object str string varchar",
    "number": "continuous count decimal double float int integer num numeric numerical real uint",
    "duration": "time_of_day timedelta timespan",
    "time": "date datetime period timestamp",
    "spreadsheet_date": "excel_date",
}
# Separators, and the size and unit of a dtype's name, as in "datetime64[ns]".
_IGNORED_PATTERN = re.compile(r"[\s_-]|\d*(\[.*\])?$")


def _normalize_name(name: str) -> str:
    return _IGNORED_PATTERN.sub("", name.strip().lower())


def _resolve_type_name(label: Hashable, name: Any) -> str:
    types_by_name = {alias: column_type for column_type, text in _ALIASES.items() for alias in text.split()}
    types_by_name |= {column_type: column_type for column_type in COLUMN_TYPES}
    names_by_key = {_normalize_name(known_name): known_name for known_name in types_by_name}
    key = _normalize_name(str(getattr(name, "__name__", name)))
    if isinstance(name, str) and key in names_by_key:
        return types_by_name[names_by_key[key]]
    matches = difflib.get_close_matches(key, names_by_key, n=1, cutoff=0.7)
    suggestion = f"Did you mean {names_by_key[matches[0]]!r}? " if matches else ""
    raise ValueError(
        f"column_types gives column {format_value(label)} the unknown type {format_value(name)}. "
        f"{suggestion}Choose from {', '.join(map(repr, COLUMN_TYPES))}."
    )


def resolve_type_names(column_types: Mapping[Any, Any]) -> dict[Any, str]:
    """Return `column_types` with the registered name of each type, or raise for an unknown one."""
    return {label: _resolve_type_name(label, name) for label, name in column_types.items()}
