"""Describe the specification of a database to the user."""

from collections.abc import Hashable, Iterator

import pandas as pd

from tabdit._data.database_schema import ForeignKey
from tabdit._relational.spec import DatabaseSpec, TableSpec
from tabdit._schema.summary import summarize_columns

_LABELS = ["table", "column", "dtype", "type", "details", "role", "counted_by"]


def _list_counting_tables(database: DatabaseSpec, spec: TableSpec) -> list[str]:
    """Return the entity tables at or above the table `spec`."""
    names = [spec.name] if spec.role == "entity" else []
    for key in spec.foreign_keys:
        names += _list_counting_tables(database, database.tables[key.parent])
    return list(dict.fromkeys(names))


def _describe_foreign_key(database: DatabaseSpec, spec: TableSpec, key: ForeignKey) -> str:
    details = f"refers to {key.parent!r}"
    for group in database.groups:
        keys = [member.key for member in group.members]
        if key in keys:
            sibling_names = ", ".join(repr(other.table) for other in keys if other != key)
            return f"{details}; forms series" + (
                f", interleaved with {sibling_names}" if sibling_names else ""
            )
    is_series = any(partition.owner == key and partition.is_series for partition in spec.partitions)
    return f"{details}; {'forms series' if is_series else 'links are learned'}"


def _iter_column_descriptions(database: DatabaseSpec, spec: TableSpec) -> Iterator[tuple[Hashable, str, str]]:
    """Yield the label, the type and the details of each column."""
    descriptions: dict[Hashable, tuple[str, str]] = {}
    if spec.schema is not None:
        summary = summarize_columns(spec.schema)
        summary = summary[summary["table"] == spec.schema.child.name]
        types_and_details = zip(summary["type"], summary["details"], strict=True)
        descriptions |= zip(spec.schema.child.all_user_labels, types_and_details, strict=True)
    for column in spec.key_columns:
        details = "numbers the rows" if column.codec is None else "new ones are generated"
        descriptions[spec.labels[column.position]] = ("key", details)
    for key in reversed(database.schema.get_foreign_keys(spec.name)):
        descriptions |= dict.fromkeys(
            key.columns, ("foreign key", _describe_foreign_key(database, spec, key))
        )
    for label in spec.labels:
        column_type, details = descriptions.get(label, ("not modeled", ""))
        yield label, column_type, "copied as it is" if spec.role == "public" else details


def summarize_database(database: DatabaseSpec) -> pd.DataFrame:
    """Return one row for each column, with its type, its table's role and the tables that count for it."""
    rows = []
    for name in database.schema.table_names:
        spec = database.tables[name]
        counted_by = (
            "" if spec.role == "public" else ", ".join(_list_counting_tables(database, spec) or [name])
        )
        descriptions = _iter_column_descriptions(database, spec)
        for dtype, (label, column_type, details) in zip(spec.dtypes, descriptions, strict=True):
            rows.append((name, label, str(dtype), column_type, details, spec.role, counted_by))
    return pd.DataFrame(rows, columns=_LABELS, dtype=object)
