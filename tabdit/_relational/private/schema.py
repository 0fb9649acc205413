"""Describe a database from its names, dtypes and keys alone, which are public."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from tabdit._data.database import Database, read_database
from tabdit._data.database_schema import ForeignKey
from tabdit._data.database_sources import list_table_files, resolve_sql_database
from tabdit._data.parquet import resolve_location
from tabdit._encoding.private.codecs import make_identifier_codec
from tabdit._encoding.private.inputs import read_private_table
from tabdit._encoding.private.values import ColumnValues
from tabdit._messages import format_count
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._relational.keys import list_inherited_labels, list_unique_keys
from tabdit._relational.public_rows import pack_public_rows
from tabdit._relational.rows import TableRows
from tabdit._relational.spec import KeyColumn, TableSpec
from tabdit._schema.table_roles import TableRole, assign_roles, list_parent_keys
from tabdit._schema.transforms.frames import split_columns


def read_private_database(tables: Any, primary_keys: Any, foreign_keys: Any) -> Database:
    """Return the database in `tables`, with dtypes that do not depend on the rows."""
    if resolve_sql_database(tables) is not None:
        raise ValueError(
            "tables is a SQL database, whose dtypes would be inferred from the data. A fit with epsilon "
            "treats dtypes as public, so read each table with pandas.read_sql_table and set its dtypes first."
        )
    if isinstance(tables, str | os.PathLike) and (directory := resolve_location(tables, "tables")).is_dir():
        tables = list_table_files(directory)
    if isinstance(tables, Mapping):
        tables = {name: read_private_table(table, name) for name, table in tables.items()}
    return read_database(tables, primary_keys, foreign_keys)


def _check_single_entity(database: Database, name: str, roles: Mapping[str, TableRole]) -> None:
    """Raise unless each row of the private table `name` is an entity, or descends from exactly one."""
    keys = database.schema.get_foreign_keys(name)
    private_keys = [key for key in keys if roles[key.parent] != "public"]
    start = f"A fit with epsilon protects one entity with all its descendants, but table {name!r}"
    if roles[name] == "reference":
        raise ValueError(f"{start} descends from no entity table. Add it to entity_tables or public_tables.")
    max_key_count = 0 if roles[name] == "entity" else 1
    if len(private_keys) > max_key_count or any(key.is_self_reference for key in keys):
        raise ValueError(
            f"{start} has rows that can belong to two entities, by {' and '.join(map(str, private_keys))}. "
            "Add a referenced table to public_tables, or drop a foreign key with its columns."
        )
    labels = [label for key in keys for label in key.columns]
    if len(set(labels)) < len(labels):
        raise ValueError(f"{start} has foreign keys that share a column. Give each key columns of its own.")
    for key in private_keys:
        if null_count := int((database.parent_indices[key] < 0).sum()):
            raise ValueError(
                f"{start} has {format_count(null_count, 'row')} without an entity, where {key} is missing. "
                "Drop those rows."
            )


def _make_key_columns(database: Database, spec: TableSpec) -> tuple[KeyColumn, ...]:
    """Return consecutive IDs for each unique key of one column. The parts of other keys are modeled."""
    inherited_labels = list_inherited_labels(database.schema, spec.name)
    key_columns = []
    for label, *other_labels in list_unique_keys(database.schema, spec.name):
        if not other_labels and label not in inherited_labels:
            position = spec.labels.index(label)
            no_values = ColumnValues(database.tables[spec.name].iloc[:0, position], np.zeros(0, np.int64))
            key_columns.append(KeyColumn(position, make_identifier_codec(no_values, spec.name)))
    return tuple(key_columns)


def get_owner_key(spec: TableSpec) -> ForeignKey | None:
    return spec.foreign_keys[0] if spec.role == "descendant" else None


def describe_private_tables(
    database: Database, entity_tables: list[str] | None, public_tables: list[str]
) -> dict[str, TableSpec]:
    """Return the tables in topological order. By default, those without a private parent are entities."""
    if entity_tables is None:
        entity_tables = [
            name
            for name in database.tables
            if name not in public_tables
            and all(key.parent in public_tables for key in list_parent_keys(database, name))
        ]
    roles = assign_roles(database, entity_tables, public_tables, PrivacyPolicy(1))
    specs = {}
    for name, role in roles.items():
        frame = database.tables[name]
        keys = sorted(list_parent_keys(database, name), key=lambda key: roles[key.parent] == "public")
        if role == "public":
            spec = TableSpec.from_frame(name, role, frame, keys)
            columns = dict(zip(spec.labels, split_columns(frame).values(), strict=True))
            table = TableRows(spec, np.zeros((len(frame), 0), np.int64), columns, {}, {})
            specs[name] = replace(spec, public_rows=pack_public_rows(table))
        else:
            _check_single_entity(database, name, roles)
            spec = TableSpec.from_frame(name, role, frame.iloc[:0], keys)
            specs[name] = replace(spec, key_columns=_make_key_columns(database, spec))
    return specs
