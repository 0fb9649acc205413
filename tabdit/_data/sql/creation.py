"""Create tables from their definitions, and finish them once they have their rows."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import DOMAIN

from tabdit._data.sql.connection import describe_error
from tabdit._data.sql.reflection import TableDefinition

_FOREIGN_KEY_OPTIONS = ("ondelete", "onupdate", "deferrable", "initially", "match")


def _quote_identifier(name: str) -> sa.quoted_name:
    return sa.quoted_name(name, True)


def _has_sequence(definition: TableDefinition, column: Any) -> bool:
    """Return whether PostgreSQL numbers the column. A sole integer key is numbered as it is in SQLite."""
    if not isinstance(column["type"], sa.Integer):
        return False
    if definition.dialect_name == "postgresql":
        is_serial = (column.get("default") or "").startswith("nextval(") and not column["nullable"]
        return is_serial or "identity" in column
    is_foreign = any(column["name"] in key["constrained_columns"] for key in definition.foreign_keys)
    return definition.primary_key == [column["name"]] and not is_foreign


def _build_column(definition: TableDefinition, column: Any, dialect_name: str) -> sa.Column[Any]:
    column_type = sa.Text() if isinstance(column["type"], sa.types.NullType) else column["type"]
    default = column.get("default")
    extras: list[Any] = []
    if isinstance(column_type, DOMAIN):
        column_type.create_type = True  # reflection turns it off
    if dialect_name == "sqlite" and isinstance(column_type, sa.Integer):
        column_type = sa.Integer()  # only a key of exactly this type is SQLite's row ID
    if dialect_name == "postgresql" and _has_sequence(definition, column):
        # Every column gets a sequence of its own, so that nothing advances one of the source.
        extras.append(sa.Identity(increment=column.get("identity", {}).get("increment")))
    elif computed := column.get("computed"):
        extras.append(sa.Computed(sa.literal_column(computed["sqltext"]), computed.get("persisted")))
    elif default and "nextval(" not in default:
        extras.append(sa.DefaultClause(sa.literal_column(default)))
    is_identity = any(isinstance(extra, sa.Identity) for extra in extras)
    return sa.Column(
        _quote_identifier(column["name"]),
        column_type,
        *extras,
        nullable=column["nullable"] and column["name"] not in definition.primary_key,
        autoincrement=is_identity,
        comment=column.get("comment"),
    )


def _build_index(index: Any) -> sa.Index:
    texts = index.get("expressions", index["column_names"])
    expressions = [
        name or sa.literal_column(f"({text})")
        for name, text in zip(index["column_names"], texts, strict=True)
    ]
    options: dict[str, Any] = {
        name: sa.literal_column(str(value)) if name.endswith("_where") else value
        for name, value in index.get("dialect_options", {}).items()
    }
    return sa.Index(_quote_identifier(index["name"]), *expressions, unique=bool(index["unique"]), **options)


def _build_table(definition: TableDefinition, metadata: sa.MetaData, dialect_name: str) -> sa.Table:
    """Return the table with everything but its foreign keys."""
    return sa.Table(
        _quote_identifier(definition.name),
        metadata,
        *(_build_column(definition, column, dialect_name) for column in definition.columns),
        sa.PrimaryKeyConstraint(*definition.primary_key),
        *(
            sa.UniqueConstraint(
                *unique["column_names"], name=unique["name"], **unique.get("dialect_options", {})
            )
            for unique in definition.unique_constraints
        ),
        *(
            sa.CheckConstraint(sa.literal_column(check["sqltext"]), name=check["name"])
            for check in definition.check_constraints
        ),
        *map(_build_index, definition.indexes),
    )


def _try_creation(connection: sa.Connection, definition: TableDefinition) -> str | None:
    """Create the table and roll that back. Return the error, if any."""
    savepoint = connection.begin_nested()
    try:
        _build_table(definition, sa.MetaData(), connection.dialect.name).create(connection)
    except sa.exc.DBAPIError as error:
        return describe_error(error)
    finally:
        savepoint.rollback()
    return None


def _iter_expressions(definition: TableDefinition) -> Iterator[tuple[str, str, Any]]:
    """Yield each part that may hold SQL text: its description, its attribute in a definition, and itself."""
    for column in definition.columns:
        if column.get("default") or column.get("computed"):
            yield f"expression of column {column['name']!r}", "columns", column
    for check in definition.check_constraints:
        yield f"constraint CHECK ({check['sqltext']})", "check_constraints", check
    for index in definition.indexes:
        yield f"index {index['name']!r}", "indexes", index


def drop_unsupported_expressions(connection: sa.Connection, definition: TableDefinition) -> TableDefinition:
    """Omit, with a warning, what needs another dialect or a function that only the source has."""
    parts = list(_iter_expressions(definition))
    if definition.sqlite_statements or not parts or _try_creation(connection, definition) is None:
        return definition
    plain_columns = [
        column if _has_sequence(definition, column) else column | {"default": None, "computed": None}
        for column in definition.columns
    ]
    accepted = replace(definition, columns=plain_columns, check_constraints=[], indexes=[])
    if _try_creation(connection, accepted):
        return definition
    for description, attribute, part in parts:
        if attribute == "columns":
            entries = [part if column["name"] == part["name"] else column for column in accepted.columns]
        else:
            entries = [*getattr(accepted, attribute), part]
        changes: dict[str, Any] = {attribute: entries}
        candidate = replace(accepted, **changes)
        if cause := _try_creation(connection, candidate):
            warnings.warn(
                f"Table {definition.name!r} is created without the {description}, which the target "
                f"database rejects: {cause}.",
                stacklevel=3,
            )
        else:
            accepted = candidate
    return accepted


def build_tables(definitions: dict[str, TableDefinition], dialect_name: str) -> dict[str, sa.Table]:
    """Return tables whose foreign keys `finish_table` adds, or in SQLite are part of CREATE TABLE."""
    metadata = sa.MetaData()
    tables = {name: _build_table(table, metadata, dialect_name) for name, table in definitions.items()}
    for name, definition in definitions.items():
        for key in definition.foreign_keys:
            parent_columns = [tables[key["referred_table"]].c[column] for column in key["referred_columns"]]
            options = {name: key.get("options", {}).get(name) for name in _FOREIGN_KEY_OPTIONS}
            constraint = sa.ForeignKeyConstraint(
                key["constrained_columns"], parent_columns, name=key.get("name"), use_alter=True, **options
            )
            tables[name].append_constraint(constraint)
    return tables


def finish_table(connection: sa.Connection, definition: TableDefinition, table: sa.Table) -> None:
    """Add the foreign keys, which checks all rows, and move each sequence past its column's values."""
    if connection.dialect.name == "sqlite":
        return
    for constraint in table.foreign_key_constraints:
        connection.execute(sa.schema.AddConstraint(constraint))
    preparer = connection.dialect.identifier_preparer
    quoted_name = '"' + definition.name.replace('"', '""') + '"'
    for reflected, column in zip(definition.columns, table.columns, strict=True):
        if column.identity is None:
            continue
        is_descending = (column.identity.increment or 1) < 0
        last_value = connection.scalar(sa.select((sa.func.min if is_descending else sa.func.max)(column)))
        if last_value and (last_value < 0) == is_descending:
            sequence = sa.func.pg_get_serial_sequence(quoted_name, reflected["name"])
            connection.execute(sa.select(sa.func.setval(sequence, last_value)))
        if reflected.get("identity", {}).get("always"):
            connection.exec_driver_sql(
                f"ALTER TABLE {preparer.format_table(table)} "
                f"ALTER COLUMN {preparer.format_column(column)} SET GENERATED ALWAYS"
            )
