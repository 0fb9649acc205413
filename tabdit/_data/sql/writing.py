"""Create and fill tables in one transaction."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
import sqlalchemy as sa

from tabdit._data.database import Database, read_database
from tabdit._data.database_schema import parse_database_schema
from tabdit._data.database_sources import read_source
from tabdit._data.inputs import check_column_labels
from tabdit._data.sql.connection import (
    describe_database,
    describe_error,
    get_sqlite_path,
    open_transaction,
    parse_url,
)
from tabdit._data.sql.creation import build_tables, drop_unsupported_expressions, finish_table
from tabdit._data.sql.definitions import define_tables, translate_definition
from tabdit._data.sql.reflection import (
    TableDefinition,
    get_base_type,
    get_declared_keys,
    make_table_clause,
    reflect_tables,
)
from tabdit._data.sql.values import to_driver_values
from tabdit._messages import format_count, format_value, suggest_label

# The dialects that tabdit writes. MySQL and Oracle cannot roll back CREATE TABLE.
_TARGET_DIALECTS = ("sqlite", "postgresql")
_BATCH_ROW_COUNT = 10_000


def write_database(
    synthetic: Mapping[str, Any],
    url: Any,
    *,
    like: Any = None,
    primary_keys: Any = None,
    foreign_keys: Any = None,
) -> None:
    """Create and fill tables in SQLite or PostgreSQL, with their constraints on, in one transaction.

    If a table exists already or a row violates a constraint, it raises ValueError and changes nothing.

    Parameters
    ----------
    synthetic : dict of DataFrame
        The tables by name, as `RelationalSynthesizer.sample` returns them.
    url : str, URL or Engine
        The target, such as ``"sqlite:///synthetic.db"``. A SQLite file is created if it is missing.
    like : str, URL or Engine, optional
        The database whose column types, keys, constraints, defaults and indexes the tables get. It may
        have another dialect than `url`. None of its rows is copied.
    primary_keys, foreign_keys : optional
        Without `like`, the keys as for `RelationalSynthesizer.fit`. Column types then follow the dtypes.

    Examples
    --------
    >>> from tabdit.datasets import make_database
    >>> tables, keys = make_database(20, random_state=0)
    >>> write_database(tables, "sqlite:///shop.db", **keys)  # doctest: +SKIP
    """
    dialect_name = _check_target_url(url)
    if like is not None and (primary_keys is not None or foreign_keys is not None):
        raise ValueError("like declares the keys. Pass either like, or primary_keys and foreign_keys.")
    if not isinstance(synthetic, Mapping):
        raise TypeError(
            f"synthetic must be a dict of DataFrames by table name, not a {type(synthetic).__name__}."
        )
    frames = read_source(synthetic, "synthetic").tables
    if like is None:
        database = read_database(frames, primary_keys, () if foreign_keys is None else foreign_keys)
        definitions = define_tables(database, dialect_name)
    else:
        database, definitions = _copy_definitions(like, frames, dialect_name)
    frames = {name: _rename_columns(database.tables[name], table) for name, table in definitions.items()}
    table_names = list(frames)
    with suppress(ValueError):  # tables that form a cycle keep their order
        table_names = database.schema.sort_tables()

    with open_transaction(url, is_writing=True) as connection:
        _check_tables_are_new(connection, table_names, url)
        for name in table_names:
            definitions[name] = drop_unsupported_expressions(connection, definitions[name])
        tables = build_tables(definitions, dialect_name)
        for name in table_names:
            with _translate_errors(name):
                _create_table(connection, definitions[name], tables[name])
        with _defer_foreign_keys(connection, [definitions[name] for name in table_names]):
            for name in table_names:
                with _translate_errors(name):
                    _insert_rows(connection, definitions[name], frames[name])
        for name in table_names:
            with _translate_errors(name):
                finish_table(connection, definitions[name], tables[name])


def check_target(url: Any, table_names: Iterable[str]) -> None:
    """Raise if `write_database` would fail to connect to `url` or find any of the tables there."""
    _check_target_url(url)
    with open_transaction(url, is_writing=True) as connection:
        _check_tables_are_new(connection, table_names, url)
        connection.rollback()  # a commit would give a new SQLite file its header


def _check_target_url(url: Any) -> str:
    """Return the name of the dialect."""
    parsed_url = parse_url(url)
    dialect_name = parsed_url.get_backend_name()
    if dialect_name not in _TARGET_DIALECTS:
        raise ValueError(
            f"url must be a SQLite or PostgreSQL database, not {describe_database(url)}. For any other, "
            "create the tables and fill them with DataFrame.to_sql."
        )
    if dialect_name == "sqlite" and not isinstance(url, sa.Engine) and not get_sqlite_path(parsed_url):
        raise ValueError("url is an in-memory database, which would be lost. Pass 'sqlite:///name.db'.")
    return dialect_name


def _check_tables_are_new(connection: sa.Connection, table_names: Iterable[str], url: Any) -> None:
    inspector = sa.inspect(connection)
    if existing_names := [name for name in table_names if inspector.has_table(name)]:
        raise ValueError(
            f"{describe_database(url)} already has {format_count(len(existing_names), 'table')} of the same "
            f"name, such as {existing_names[0]!r}, and existing tables are never changed. Write to an empty "
            "database, or drop them first."
        )


def read_definitions(like: Any, table_names: list[str]) -> dict[str, TableDefinition]:
    """Return the definitions of `table_names`, which must include every table that they reference."""
    with open_transaction(like) as connection:
        source_definitions = reflect_tables(connection)
    for name in table_names:
        if name not in source_definitions:
            hint = suggest_label(name, source_definitions) if source_definitions else "It has no table."
            raise ValueError(f"like ({describe_database(like)}) has no table {name!r}. {hint}")
        for key in source_definitions[name].foreign_keys:
            if key["referred_table"] not in table_names:
                raise ValueError(
                    f"Table {name!r} references table {key['referred_table']!r} in like, which synthetic "
                    "lacks. Add it."
                )
    return {name: source_definitions[name] for name in table_names}


def _copy_definitions(
    like: Any, frames: dict[str, pd.DataFrame], dialect_name: str
) -> tuple[Database, dict[str, TableDefinition]]:
    """Return `frames`, validated against the keys of `like`, and the definitions for the target."""
    definitions = read_definitions(like, list(frames))
    database = Database.from_tables(parse_database_schema(frames, *get_declared_keys(definitions)), frames)
    database.check_integrity()
    for name, definition in definitions.items():
        if definition.dialect_name != dialect_name:
            definitions[name] = translate_definition(definition, database.tables[name], dialect_name)
    return database, definitions


def _rename_columns(frame: pd.DataFrame, definition: TableDefinition) -> pd.DataFrame:
    """Return `frame` with strings as labels, each of which is a column of `definition`."""
    names = pd.Index(map(str, frame.columns), dtype=object)
    check_column_labels(names, definition.name)
    for name in names.difference(definition.column_names, sort=False):
        raise ValueError(
            f"Table {definition.name!r} has the column {format_value(name)}, which it lacks in like. "
            f"{suggest_label(name, definition.column_names)}"
        )
    return frame.set_axis(names, axis=1)


@contextmanager
def _translate_errors(table_name: str) -> Iterator[None]:
    try:
        yield
    except sa.exc.SQLAlchemyError as error:
        raise ValueError(
            f"Cannot write table {table_name!r}: {describe_error(error)}. The database is unchanged."
        ) from None


def _create_table(connection: sa.Connection, definition: TableDefinition, table: sa.Table) -> None:
    """SQLite's own statements keep what reflection loses, such as collations and AUTOINCREMENT."""
    for statement in definition.sqlite_statements:
        connection.exec_driver_sql(statement)
    if not definition.sqlite_statements:
        table.create(connection)


@contextmanager
def _defer_foreign_keys(connection: sa.Connection, definitions: list[TableDefinition]) -> Iterator[None]:
    """Let SQLite check the foreign keys at commit, so that a row may precede the row that it references.

    While any reference is unresolved, each insert searches for its children. Temporary indexes keep that
    from taking quadratic time. `definitions` are in the order of insertion.
    """
    indexes = []
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA defer_foreign_keys = ON")
        quote = connection.dialect.identifier_preparer.quote_identifier
        for position, definition in enumerate(definitions):
            later_names = {later.name for later in definitions[position:]}
            for key in definition.foreign_keys:
                if key["referred_table"] in later_names:
                    indexes.append(f"tabdit_{secrets.token_hex(8)}")
                    columns = ", ".join(map(quote, key["constrained_columns"]))
                    connection.exec_driver_sql(
                        f"CREATE INDEX {indexes[-1]} ON {quote(definition.name)} ({columns})"
                    )
    yield
    for index in indexes:
        connection.exec_driver_sql(f"DROP INDEX {index}")


def _insert_rows(connection: sa.Connection, definition: TableDefinition, frame: pd.DataFrame) -> None:
    table = make_table_clause(definition)
    parameters: dict[str, Any] = {}
    column_values = {}
    for position, column in enumerate(definition.columns):
        name = column["name"]
        if name not in frame or column.get("computed"):
            continue
        # Numbered parameters, since SQLAlchemy escapes names such as "a b" and "a_b" alike.
        parameter_name = f"tabdit_value_{position}"
        parameters[table.columns[name]] = sa.bindparam(parameter_name)
        column_values[parameter_name] = to_driver_values(
            frame[name],
            definition.name,
            get_base_type(column),
            is_sqlite=connection.dialect.name == "sqlite",
            time_example=definition.time_examples.get(name, ""),
        )
    statement = sa.insert(table).values(parameters)
    for start in range(0, len(frame), _BATCH_ROW_COUNT):
        rows = zip(
            *(values[start : start + _BATCH_ROW_COUNT] for values in column_values.values()), strict=True
        )
        connection.execute(statement, [dict(zip(column_values, row, strict=True)) for row in rows])
