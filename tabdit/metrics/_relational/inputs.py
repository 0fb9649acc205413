"""Read and validate the arguments of `relational_report`."""

from collections.abc import Mapping
from typing import Any

from tabdit._data.database import Database, resolve_schema
from tabdit._data.database_sources import read_source
from tabdit._data.inputs import move_index_to_columns
from tabdit._messages import format_value, suggest_label
from tabdit._schema.inference import validate_column_types
from tabdit.metrics._inputs import check_same_columns


def read_databases(
    real: Any, synthetic: Any, primary_keys: Any, foreign_keys: Any
) -> tuple[Database, Database]:
    """Link both databases by the keys of `real`. Integrity is measured, and so not required."""
    source = read_source(real, "real")
    schema = resolve_schema(source, primary_keys, foreign_keys)
    schema.sort_tables()
    real_database = Database.from_tables(schema, source.tables)
    tables = read_source(synthetic, "synthetic", like=real_database.tables).tables
    for name in {*tables} ^ {*schema.table_names}:
        verb = "also has" if name in tables else "lacks"
        raise ValueError(f"synthetic {verb} the table {name!r}. Pass the same tables as in real.")
    for name, frame in tables.items():
        frame = move_index_to_columns(frame, schema.get_key_columns(name))
        check_same_columns(real_database.tables[name], frame, name, f"synthetic {name}")
    return real_database, Database.from_tables(schema, tables)


def resolve_times(time: Any, database: Database) -> dict[str, Any]:
    """Return the `time` argument of each table."""
    times = {} if time is None else time
    if not isinstance(times, Mapping):
        raise TypeError(f"time must be a dict such as {{'orders': 'date'}}, not {format_value(time)}.")
    for name in times:
        if name not in database.tables:
            hint = suggest_label(name, database.tables)
            raise ValueError(f"time names the table {format_value(name)}, which is not in real. {hint}")
    return {name: times.get(name, "auto") for name in database.tables}


def resolve_column_types(column_types: Any, database: Database) -> dict[str, dict[Any, str]]:
    """Return the types of each table. An entry for (table, column) precedes one for the column."""
    types = validate_column_types(column_types)
    table_types: dict[str, dict[Any, str]] = {name: {} for name in database.tables}
    entries = set()
    for name, frame in database.tables.items():
        for label in frame:
            entries |= {label, (name, label)}
            column_type = types.get((name, label)) or types.get(label)
            if column_type and label not in database.schema.get_key_columns(name):
                table_types[name][label] = column_type
    for entry in types.keys() - entries:
        raise ValueError(
            f"column_types names {format_value(entry)}, which no table has. {suggest_label(entry, entries)}"
        )
    return table_types
