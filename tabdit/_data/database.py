"""Read the tables of a database, validate its keys, and link each row to its parents."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._data.database_schema import DatabaseSchema, ForeignKey, parse_database_schema, to_key_argument
from tabdit._data.database_sources import DatabaseSource, read_source
from tabdit._data.inputs import move_index_to_columns, select_columns
from tabdit._data.key_matching import DANGLING_REFERENCE, factorize_rows, match_keys
from tabdit._data.keys import format_key
from tabdit._messages import format_count, format_value


@dataclass(frozen=True)
class Database:
    schema: DatabaseSchema
    tables: dict[str, pd.DataFrame]  # with a RangeIndex and all key columns; they must not be modified
    # (rows of `key.table`,) positions in `key.parent`: -1 for a null key, and -2 for a dangling one,
    # which `check_integrity` rejects.
    parent_indices: dict[ForeignKey, np.ndarray]

    @classmethod
    def from_tables(cls, schema: DatabaseSchema, tables: dict[str, pd.DataFrame]) -> "Database":
        """Link the rows of `tables`, which have the key columns of `schema`, without checking integrity."""
        frames = {
            name: move_index_to_columns(tables[name], schema.get_key_columns(name))
            for name in schema.table_names
        }
        parent_indices = {}
        for key in schema.foreign_keys:
            keys = select_columns(frames[key.table], key.columns)
            parent_keys = select_columns(frames[key.parent], key.parent_columns)
            parent_indices[key] = match_keys(keys, parent_keys, key.table, key.parent)
        return cls(schema, frames, parent_indices)

    def count_children(self, key: ForeignKey) -> np.ndarray:
        """Return the (parent rows,) number of rows that reference each row of `key.parent`."""
        indices = self.parent_indices[key]
        return np.bincount(indices[indices >= 0], minlength=len(self.tables[key.parent]))

    def check_integrity(self) -> None:
        """Raise for a missing or duplicate primary key, or a dangling foreign key."""
        for name in self.schema.packed_primary_keys:
            self._check_unique_key(name, self.schema.get_primary_key(name), is_primary=True)
        for key in self.schema.foreign_keys:
            if key.parent_columns != self.schema.get_primary_key(key.parent):
                self._check_unique_key(key.parent, key.parent_columns, is_primary=False)
            self._check_references(key)

    def _check_unique_key(self, table_name: str, labels: list[Hashable], *, is_primary: bool) -> None:
        keys = select_columns(self.tables[table_name], labels)
        codes = factorize_rows(keys, table_name)
        kind = "primary key" if is_primary else "referenced key"
        missing_rows = np.flatnonzero(codes < 0)
        if is_primary and len(missing_rows):
            raise ValueError(
                f"The primary key {format_value(to_key_argument(labels))} of table {table_name!r} is missing "
                f"in {format_count(len(missing_rows), 'row')}, such as the one at position "
                f"{missing_rows[0]}. Fill in the keys, or drop those rows with dropna(subset={labels!r})."
            )
        duplicate_rows = np.flatnonzero(pd.Index(codes).duplicated() & (codes >= 0))
        if len(duplicate_rows):
            raise ValueError(
                f"Table {table_name!r} has {format_count(len(duplicate_rows), 'row')} with a duplicate "
                f"{kind}, such as {format_key(keys, duplicate_rows[0])}. Keep one row for each key, for "
                f"example with drop_duplicates({labels!r}), or name columns that are unique together."
            )

    def _check_references(self, key: ForeignKey) -> None:
        indices = self.parent_indices[key]
        dangling_rows = np.flatnonzero(indices == DANGLING_REFERENCE)
        if not len(dangling_rows):
            return
        keys = select_columns(self.tables[key.table], key.columns)
        parent_keys = select_columns(self.tables[key.parent], key.parent_columns)
        if len(parent_keys) and not (indices >= 0).any():
            hint = f"No key matches; that table has {format_key(parent_keys, 0)}. Check columns and formats."
        else:
            hint = f"Add the keys to table {key.parent!r}, set them to missing, or drop those rows."
        raise ValueError(
            f"Table {key.table!r} has {format_count(len(dangling_rows), 'row')} with a dangling foreign key "
            f"that is not in table {key.parent!r}, such as {format_key(keys, dangling_rows[0])}. {hint}"
        )


def resolve_schema(source: DatabaseSource, primary_keys: Any, foreign_keys: Any) -> DatabaseSchema:
    """Return the schema of `source`. Where an argument is None, the keys that `source` declares apply."""
    primary_keys = source.primary_keys if primary_keys is None else primary_keys
    foreign_keys = source.foreign_keys if foreign_keys is None else foreign_keys
    if primary_keys is None and foreign_keys is None and len(source.tables) > 1:
        raise ValueError(
            f"The {len(source.tables)} tables have no declared keys. Pass primary_keys and foreign_keys; "
            "tabdit.infer_keys(tables) proposes them. For unrelated tables, pass foreign_keys=[]."
        )
    schema = parse_database_schema(source.tables, primary_keys, foreign_keys)
    return replace(schema, file_formats=source.file_formats)


def read_database(tables: Any, primary_keys: Any = None, foreign_keys: Any = None) -> Database:
    """Return the validated database in `tables`: a dict of tables or paths, a directory, or a URL.

    Raises for a cycle of tables, a missing or duplicate primary key, and a dangling foreign key.
    """
    source = read_source(tables)
    schema = resolve_schema(source, primary_keys, foreign_keys)
    schema.sort_tables()
    database = Database.from_tables(schema, source.tables)
    database.check_integrity()
    return database
