"""Derive table definitions from DataFrames, and translate them between dialects."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pandas as pd
import sqlalchemy as sa

from tabdit._data.column_profile import factorize_column, infer_value_type
from tabdit._data.database import Database
from tabdit._data.sql.reflection import TableDefinition, get_base_type
from tabdit._data.sql.values import SqlType, fits_float

_TYPES_BY_VALUE_TYPE: dict[str, SqlType] = {
    "boolean": sa.Boolean(),
    "integer": sa.BigInteger(),
    "floating": sa.Double(),
    "mixed-integer-float": sa.Double(),
    "decimal": sa.Numeric(),
    "date": sa.Date(),
    "time": sa.Time(),
    "timedelta": sa.Interval(),
    "timedelta64": sa.Interval(),
    "bytes": sa.LargeBinary(),
}
# A number or a string, and a PostgreSQL cast that may follow it.
_LITERAL_PATTERN = re.compile(
    r"(-?[\d.]+|true|false|'(?:[^']|'')*'|CURRENT_\w+)(?:::[\w \"]+)?", re.IGNORECASE
)


def _infer_type(values: pd.Series, table_name: str, dialect_name: str) -> SqlType:
    _, distinct_values = factorize_column(values, table_name)
    value_type = infer_value_type(distinct_values)
    if value_type in ("datetime", "datetime64"):
        return sa.DateTime(timezone=any(value.tzinfo for value in distinct_values.head(1)))
    if value_type == "integer" and any(abs(value) >= 2**63 for value in distinct_values):
        return sa.Text() if dialect_name == "sqlite" else sa.Numeric()
    if dialect_name == "sqlite" and (value_type.startswith("timedelta") or _exceeds_float(distinct_values)):
        return sa.Text()
    return _TYPES_BY_VALUE_TYPE.get(value_type, sa.Text())


def _exceeds_float(values: pd.Series) -> bool:
    """Return whether SQLite, which stores decimals as floats, would round any of `values`."""
    return values.dtype == object and any(
        isinstance(value, Decimal) and not fits_float(value) for value in values
    )


def define_tables(database: Database, dialect_name: str) -> dict[str, TableDefinition]:
    """Return definitions with the keys of `database`, and with column types that follow from its values."""
    schema = database.schema
    definitions = {}
    for name, frame in database.tables.items():
        columns = [
            {"name": str(label), "type": _infer_type(values, name, dialect_name), "nullable": True}
            for label, values in frame.items()
        ]
        definitions[name] = TableDefinition(name, columns, list(map(str, schema.get_primary_key(name))), [])
    for key in (key for name in schema.sort_tables() for key in schema.get_foreign_keys(name)):
        table = definitions[key.table]
        parent = definitions[key.parent]
        names = list(map(str, key.columns))
        parent_names = list(map(str, key.parent_columns))
        table.foreign_keys.append(
            {"constrained_columns": names, "referred_table": key.parent, "referred_columns": parent_names}
        )
        unique_constraint = {"name": None, "column_names": parent_names}
        if parent_names != parent.primary_key and unique_constraint not in parent.unique_constraints:
            parent.unique_constraints.append(unique_constraint)
        # A nullable key often has floats, and must have the type of the integers that it references.
        for name, parent_name in zip(names, parent_names, strict=True):
            parent_column = parent.columns[parent.column_names.index(parent_name)]
            table.columns[table.column_names.index(name)]["type"] = parent_column["type"]
    return definitions


def _translate_type(column_type: SqlType, values: pd.Series, table_name: str, dialect_name: str) -> SqlType:
    if isinstance(column_type, sa.Enum):
        return sa.Enum(*column_type.enums, native_enum=False, create_constraint=True)
    if isinstance(column_type, sa.String):
        return sa.String(column_type.length) if column_type.length else sa.Text()
    # All integers and floats of SQLite have 64 bits.
    if isinstance(column_type, sa.Integer):
        return sa.BigInteger()
    if isinstance(column_type, sa.Float):
        return sa.Double()
    if isinstance(column_type, sa.Numeric) and column_type.precision and not _exceeds_float(values):
        return sa.Numeric(column_type.precision, column_type.scale)
    if isinstance(column_type, sa.Boolean | sa.Date | sa.DateTime | sa.Time):
        return column_type.as_generic()
    return _infer_type(values, table_name, dialect_name)


def translate_definition(
    definition: TableDefinition, frame: pd.DataFrame, dialect_name: str
) -> TableDefinition:
    """Return `definition` with portable types and literal defaults. Generated columns become plain ones."""
    columns = []
    for column in definition.columns:
        values = frame.get(column["name"], pd.Series([], dtype=object))
        literal = _LITERAL_PATTERN.fullmatch(column.get("default") or "")
        column_type = _translate_type(get_base_type(column), values, definition.name, dialect_name)
        default = literal[1] if literal else None
        if isinstance(column_type, sa.Boolean):
            default = {"0": "false", "1": "true"}.get(default or "", default)
        columns.append(
            {"name": column["name"], "type": column_type, "nullable": column["nullable"], "default": default}
        )
    indexes: list[Any] = []
    for index in definition.indexes:
        predicate = index.get("dialect_options", {}).get(f"{definition.dialect_name}_where")
        options = {} if predicate is None else {f"{dialect_name}_where": str(predicate)}
        indexes.append(index | {"dialect_options": options})
    return replace(definition, columns=columns, indexes=indexes, sqlite_statements=[])
