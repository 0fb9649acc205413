"""Read all tables of a SQL database, and the keys that it declares."""

from typing import Any

import pandas as pd
import sqlalchemy as sa

from tabdit._data.sql.connection import describe_database, open_transaction
from tabdit._data.sql.reflection import (
    TableDefinition,
    get_base_type,
    get_declared_keys,
    make_table_clause,
    reflect_tables,
)
from tabdit._data.sql.values import SqlType, to_series

_POSTGRESQL_SETTINGS = ["SET LOCAL timezone = 'UTC'", "SET LOCAL datestyle = 'ISO'"]


def _is_read_as_text(column_type: SqlType) -> bool:
    """Return whether a PostgreSQL type is cast to text, from which the server can restore any value.

    That covers JSON, arrays, ranges and UUIDs, and also dates, which may be 'infinity'.
    """
    if isinstance(column_type, sa.Time):
        return column_type.timezone
    native_types = sa.Boolean | sa.Integer | sa.Numeric | sa.Float | sa.String | sa.LargeBinary
    return not isinstance(column_type, native_types) and type(column_type).__name__ != "INTERVAL"


def _read_table(connection: sa.Connection, definition: TableDefinition) -> pd.DataFrame:
    table = make_table_clause(definition)
    types = list(map(get_base_type, definition.columns))
    is_postgresql = connection.dialect.name == "postgresql"
    expressions = [
        sa.cast(column, sa.Text).label(None) if is_postgresql and _is_read_as_text(column_type) else column
        for column, column_type in zip(table.columns, types, strict=True)
    ]
    query = sa.select(*expressions).order_by(*(table.columns[name] for name in definition.primary_key))
    rows = connection.execute(query).all()
    columns = zip(*rows, strict=True) if rows else [()] * len(types)
    return pd.DataFrame(dict(zip(definition.column_names, map(to_series, columns, types), strict=True)))


def read_sql_tables(database: Any) -> tuple[dict[str, pd.DataFrame], dict[str, Any], list[Any]]:
    """Return the tables of one snapshot, sorted by primary key, with `primary_keys` and `foreign_keys`."""
    with open_transaction(database) as connection:
        if connection.dialect.name == "postgresql":
            for statement in _POSTGRESQL_SETTINGS:
                connection.exec_driver_sql(statement)
        definitions = reflect_tables(connection)
        tables = {name: _read_table(connection, definition) for name, definition in definitions.items()}
    if not tables:
        raise ValueError(f"{describe_database(database)} has no table in its default schema. Check the URL.")
    return tables, *get_declared_keys(definitions)
