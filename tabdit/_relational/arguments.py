"""Validate the arguments that name the columns of a database."""

from collections.abc import Mapping
from typing import Any

from tabdit._data.database import Database
from tabdit._messages import format_value, suggest_label
from tabdit._relational.keys import list_inherited_labels
from tabdit._schema.table_roles import check_table_names


def _check_column_types(database: Database, column_types: Mapping[Any, str]) -> None:
    qualified_labels = [(name, label) for name, table in database.tables.items() for label in table]
    labels = [label for _, label in qualified_labels]
    key_labels = [
        (name, label) for name in database.tables for label in list_inherited_labels(database.schema, name)
    ]
    for label in column_types:
        if label in key_labels:
            raise ValueError(
                f"column_types names the foreign key {format_value(label)}, whose values are those of its "
                "parent table. Remove it."
            )
        if label not in labels and label not in qualified_labels:
            hint = suggest_label(label, qualified_labels if isinstance(label, tuple) else labels)
            raise ValueError(f"column_types names {format_value(label)}, which no table has. {hint}")


def check_column_arguments(database: Database, column_types: Mapping[Any, str], time_labels: Any) -> None:
    """Raise if `column_types` or the `time` of `fit` names a table or a column that does not exist."""
    _check_column_types(database, column_types)
    if not isinstance(time_labels, Mapping):
        raise TypeError(
            f"time must be a dict by table name, such as {{'orders': 'date'}}, not "
            f"{format_value(time_labels)}."
        )
    check_table_names("time", time_labels, database)
    for name, label in time_labels.items():
        labels = list(database.tables[name])
        if label is not None and label not in labels:
            raise ValueError(
                f"Table {name!r} has no time column {format_value(label)}. {suggest_label(label, labels)}"
            )
