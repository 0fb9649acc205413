"""The serializable description of a database: its tables, primary keys and foreign keys."""

from collections.abc import Hashable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import pandas as pd
from msgspec import Struct

from tabdit._data.inputs import parse_key_labels
from tabdit._data.scalars import PackedScalar, pack_scalar, unpack_scalar
from tabdit._data.table_arguments import FileFormat
from tabdit._messages import format_count, format_value, suggest_label

_PRIMARY_KEYS_EXAMPLE = "primary_keys={'account': 'account_id'}"
_FOREIGN_KEYS_EXAMPLE = "foreign_keys=[('loan', 'account_id', 'account')]"

type PackedLabels = tuple[PackedScalar, ...]


def _pack_labels(labels: Iterable[Hashable]) -> PackedLabels:
    return tuple(map(pack_scalar, labels))


def _unpack_labels(packed_labels: PackedLabels) -> list[Hashable]:
    return list(map(unpack_scalar, packed_labels))


def to_key_argument(labels: list[Hashable]) -> Any:
    """Return a key as users write it: a label, or a list of labels if it is composite."""
    return labels[0] if len(labels) == 1 else labels


class ForeignKey(Struct, frozen=True, forbid_unknown_fields=True):
    """`columns` of `table` reference `parent_columns` of `parent`, which are unique. It is hashable."""

    table: str
    packed_columns: PackedLabels
    parent: str
    packed_parent_columns: PackedLabels  # the parent's primary key, unless other columns were named

    @property
    def columns(self) -> list[Hashable]:
        return _unpack_labels(self.packed_columns)

    @property
    def parent_columns(self) -> list[Hashable]:
        return _unpack_labels(self.packed_parent_columns)

    @property
    def is_self_reference(self) -> bool:
        return self.table == self.parent

    def __str__(self) -> str:
        return f"{self.table}({', '.join(map(str, self.columns))}) -> {self.parent}"


class DatabaseSchema(Struct, frozen=True, forbid_unknown_fields=True):
    """It holds no value of any row."""

    table_names: tuple[str, ...]  # in the order of the input
    packed_primary_keys: dict[str, PackedLabels]  # of the tables that have one
    foreign_keys: tuple[ForeignKey, ...]
    file_formats: dict[str, FileFormat] = {}  # of the tables that were files

    def get_primary_key(self, table_name: str) -> list[Hashable]:
        """Return the labels of the primary key, or an empty list."""
        return _unpack_labels(self.packed_primary_keys.get(table_name, ()))

    def get_foreign_keys(self, table_name: str) -> list[ForeignKey]:
        """Return the keys by which `table_name` references its parents or itself."""
        return [key for key in self.foreign_keys if key.table == table_name]

    def get_referencing_keys(self, table_name: str) -> list[ForeignKey]:
        """Return the keys that reference `table_name`, self-references included."""
        return [key for key in self.foreign_keys if key.parent == table_name]

    def get_key_columns(self, table_name: str) -> list[Hashable]:
        """Return the labels of all columns that are in the primary key, in a foreign key, or referenced."""
        labels = self.get_primary_key(table_name)
        labels += [label for key in self.get_foreign_keys(table_name) for label in key.columns]
        labels += [label for key in self.get_referencing_keys(table_name) for label in key.parent_columns]
        return list(dict.fromkeys(labels))

    def sort_tables(self) -> list[str]:
        """Return the table names in topological order, parents first. Self-references are ignored."""
        sorter = TopologicalSorter[str](dict.fromkeys(self.table_names, ()))
        for key in self.foreign_keys:
            if not key.is_self_reference:
                sorter.add(key.table, key.parent)
        try:
            return list(sorter.static_order())
        except CycleError as error:
            raise ValueError(self._describe_cycle(error.args[1][::-1])) from None

    def _describe_cycle(self, path: list[str]) -> str:
        """Each table of `path` references the next, and the last equals the first."""
        key = next(key for key in self.get_foreign_keys(path[0]) if key.parent == path[1])
        return (
            f"The foreign keys form a cycle of {format_count(len(path) - 1, 'table')}: "
            f"{' -> '.join(map(repr, path))}. Remove one of its keys from foreign_keys, such as "
            f"{(key.table, to_key_argument(key.columns), key.parent)!r}, and drop that key's columns."
        )

    def to_arguments(self) -> dict[str, Any]:
        """Return `primary_keys` and `foreign_keys` as users write them."""
        primary_keys = {
            name: to_key_argument(self.get_primary_key(name)) for name in self.packed_primary_keys
        }
        foreign_keys = []
        for key in self.foreign_keys:
            entry = [key.table, to_key_argument(key.columns), key.parent]
            if key.parent_columns != self.get_primary_key(key.parent):
                entry.append(to_key_argument(key.parent_columns))
            foreign_keys.append(tuple(entry))
        return {"primary_keys": primary_keys, "foreign_keys": foreign_keys}


def _check_table_name(name: Any, tables: Mapping[str, pd.DataFrame], argument_name: str) -> None:
    if not isinstance(name, str) or name not in tables:
        raise ValueError(
            f"{argument_name} names the table {format_value(name)}, which is not in the database. "
            f"{suggest_label(name, tables)}"
        )


def _parse_columns(
    key: Any, table_name: Any, tables: Mapping[str, pd.DataFrame], argument_name: str
) -> list[Hashable]:
    """Return the labels of `key`, each of which is a column or an index level of the table."""
    _check_table_name(table_name, tables, argument_name)
    frame = tables[table_name]
    available_labels = [*frame.columns, *(name for name in frame.index.names if name is not None)]
    labels = parse_key_labels(key, frame)
    for label in labels:
        if label not in available_labels:
            raise ValueError(
                f"Table {table_name!r} has no column {format_value(label)}, which {argument_name} names. "
                f"{suggest_label(label, available_labels)}"
            )
    return labels


def _parse_primary_keys(primary_keys: Any, tables: Mapping[str, pd.DataFrame]) -> dict[str, list[Hashable]]:
    if not isinstance(primary_keys, Mapping):
        raise TypeError(
            f"primary_keys must be a dict by table name, such as {_PRIMARY_KEYS_EXAMPLE}, not "
            f"{format_value(primary_keys)}."
        )
    keys = {name: _parse_columns(key, name, tables, "primary_keys") for name, key in primary_keys.items()}
    return {name: keys[name] for name in tables if keys.get(name)}


def _parse_foreign_key(
    entry: Any, tables: Mapping[str, pd.DataFrame], primary_keys: Mapping[str, list[Hashable]]
) -> ForeignKey:
    if not isinstance(entry, tuple | list) or len(entry) not in (3, 4):
        error_type = ValueError if isinstance(entry, tuple | list) else TypeError
        raise error_type(
            "Each entry of foreign_keys must be (table, column, parent) or (table, column, parent, "
            f"parent_column), as in {_FOREIGN_KEYS_EXAMPLE}, not {format_value(entry)}."
        )
    table_name, key, parent_name = entry[:3]
    labels = _parse_columns(key, table_name, tables, "foreign_keys")
    parent_key = entry[3] if len(entry) == 4 else None
    named_parent_labels = _parse_columns(parent_key, parent_name, tables, "foreign_keys")
    primary_labels = primary_keys.get(parent_name, [])
    parent_labels = named_parent_labels or primary_labels
    location = f"The foreign key {format_value(key)} of table {table_name!r}"
    if not parent_labels:
        raise ValueError(
            f"{location} references table {parent_name!r}, which has no primary key. Add it to primary_keys."
        )
    if len(labels) != len(parent_labels):
        raise ValueError(
            f"{location} has {format_count(len(labels), 'column')}, but it references "
            f"{format_value(parent_labels)} of table {parent_name!r}. Name one column for each, in order."
        )
    if table_name == parent_name and labels == parent_labels:
        raise ValueError(f"{location} references itself. Name the column that holds the parent row's key.")
    if set(parent_labels) == set(primary_labels):
        labels = [labels[parent_labels.index(label)] for label in primary_labels]
        parent_labels = primary_labels
    return ForeignKey(table_name, _pack_labels(labels), parent_name, _pack_labels(parent_labels))


def parse_database_schema(
    tables: Mapping[str, pd.DataFrame], primary_keys: Any, foreign_keys: Any
) -> DatabaseSchema:
    """Validate the keys against the tables' labels. It reads no row, and accepts a cycle."""
    primary_labels = _parse_primary_keys({} if primary_keys is None else primary_keys, tables)
    entries = [] if foreign_keys is None else foreign_keys
    if isinstance(entries, str | Mapping) or not isinstance(entries, Iterable):
        raise TypeError(
            f"foreign_keys must be a list of tuples, such as {_FOREIGN_KEYS_EXAMPLE}, not "
            f"{format_value(entries)}."
        )
    keys = [_parse_foreign_key(entry, tables, primary_labels) for entry in entries]
    packed_primary_keys = {name: _pack_labels(labels) for name, labels in primary_labels.items()}
    return DatabaseSchema(tuple(tables), packed_primary_keys, tuple(dict.fromkeys(keys)))
