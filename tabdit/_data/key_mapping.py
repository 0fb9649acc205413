"""Support a key that has different names in the child and the parent table.

The parent's key columns get the child's names on input, and their own names back on output.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from tabdit._data.inputs import parse_key_labels
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._messages import format_value, suggest_label

# The child's label of each key column, by the parent's label. It omits the labels that are equal.
type KeyMapping = dict[Hashable, Hashable]


def parse_key_mapping(key: Any) -> tuple[Any, KeyMapping]:
    """Return the child's key and the mapping, which is empty unless `key` is a dict by table name."""
    if not isinstance(key, Mapping):
        return key, {}
    example = "such as key={'child': 'account', 'parent': 'id'}"
    if set(key) != {DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME}:
        raise ValueError(f"key={format_value(key)} must have the entries 'child' and 'parent', {example}.")
    child_labels = parse_key_labels(key[DEFAULT_CHILD_NAME], pd.DataFrame())
    parent_labels = parse_key_labels(key[DEFAULT_PARENT_NAME], pd.DataFrame())
    if not child_labels or len(child_labels) != len(parent_labels):
        raise ValueError(f"key={format_value(key)} must name equally many columns of each table, {example}.")
    pairs = zip(parent_labels, child_labels, strict=True)
    return key[DEFAULT_CHILD_NAME], {parent: child for parent, child in pairs if parent != child}


def rename_parent_keys(parent: pd.DataFrame, mapping: KeyMapping, table_name: str) -> pd.DataFrame:
    """Return `parent` with the child's labels for its key columns or index levels."""
    labels = [*parent.columns, *(name for name in parent.index.names if name is not None)]
    for parent_label, child_label in mapping.items():
        if parent_label not in labels:
            raise ValueError(
                f"Table {table_name!r} has no key column {format_value(parent_label)}. "
                f"{suggest_label(parent_label, labels)}"
            )
        if child_label in labels and child_label not in mapping:
            raise ValueError(
                f"Table {table_name!r} has the key {format_value(parent_label)} and also a column "
                f"{format_value(child_label)}, the name of the child's key. Rename or drop that column."
            )
    return parent.rename(columns=mapping).rename_axis(index=mapping)


def restore_parent_keys(parent: pd.DataFrame, mapping: KeyMapping) -> pd.DataFrame:
    """Invert `rename_parent_keys`, for a table whose keys are columns."""
    if not mapping:
        return parent
    return parent.rename(columns={child_label: label for label, child_label in mapping.items()})
