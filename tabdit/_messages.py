"""Format the parts of error messages and warnings."""

import difflib
import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

_MAX_VALUE_LENGTH = 60
_MAX_LISTED_LABELS = 12
_ELLIPSIS = "..."
_CSV_DELIMITER_PATTERN = re.compile(r"[;\t|]")


def format_column_location(label: Any, table: str) -> str:
    return f"Column {label!r} of table {table!r}"


def format_count(count: int, noun: str) -> str:
    plural_suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural_suffix}"


def format_value(value: Any) -> str:
    """Return the truncated repr of `value`, with NumPy scalars shown as built-in ones."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    text = repr(value)
    if len(text) <= _MAX_VALUE_LENGTH:
        return text
    return text[: _MAX_VALUE_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS


def suggest_label(label: Any, labels: Iterable[Hashable]) -> str:
    """Return the hint that ends a message about a `label` that is not among `labels`."""
    labels_by_text = {_normalize_label(other): other for other in labels}
    if matches := difflib.get_close_matches(_normalize_label(label), labels_by_text, n=1):
        return f"Did you mean {format_value(labels_by_text[matches[0]])}?"
    if len(labels_by_text) == 1:
        (header,) = labels_by_text
        if delimiter := _CSV_DELIMITER_PATTERN.search(header):
            return f"It has a single column, so read the file again with sep={delimiter[0]!r}."
    choices = [format_value(other) for other in list(labels_by_text.values())[:_MAX_LISTED_LABELS]]
    if len(labels_by_text) > _MAX_LISTED_LABELS:
        choices.append(_ELLIPSIS)
    return f"Choose from {', '.join(choices)}."


def _normalize_label(label: Any) -> str:
    return str(label).strip().lower()
