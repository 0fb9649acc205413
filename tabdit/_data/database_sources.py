"""Read the tables of a database from a dict, a directory or a URL."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from tabdit._data.csv_format import get_csv_suffix
from tabdit._data.inputs import to_dataframe
from tabdit._data.parquet import resolve_location
from tabdit._data.table_arguments import FileFormat, read_table_arguments
from tabdit._messages import format_value

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_SQLITE_HEADER = b"SQLite format 3\0"


@dataclass(frozen=True)
class DatabaseSource:
    tables: dict[str, pd.DataFrame]
    # The keys that the source declares, as users write them, or None.
    primary_keys: Any = None
    foreign_keys: Any = None
    file_formats: dict[str, FileFormat] = field(default_factory=dict)


def list_table_files(directory: Path) -> dict[str, Path]:
    """Return the CSV and Parquet tables in `directory`, by their names without suffix."""
    paths: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        suffix = path.suffix if path.suffix.lower() in PARQUET_SUFFIXES else get_csv_suffix(path)
        # Text files next to tables are notes, such as README.txt.
        if not suffix or suffix.lower() == ".txt" or path.name.startswith("."):
            continue
        name = path.name.removesuffix(suffix)
        if name in paths:
            raise ValueError(f"Table {name!r} has two files, {paths[name]} and {path}. Remove one.")
        paths[name] = path
    return paths


def _read_tables(tables: Mapping[Any, Any], like: Mapping[str, pd.DataFrame]) -> DatabaseSource:
    frames = {}
    file_formats: dict[str, FileFormat] = {}
    for name, table in tables.items():
        if not isinstance(name, str):
            raise TypeError(f"Table names must be strings, not {format_value(name)}.")
        arguments = read_table_arguments({name: table, f"real {name}": like.get(name)}, {}, None)
        frames[name] = to_dataframe(arguments.tables[name], name)
        file_formats.update(arguments.file_formats)
    return DatabaseSource(frames, file_formats=file_formats)


def is_sql_database(value: Any) -> bool:
    """Return whether `value` is a SQLAlchemy URL or Engine, without importing SQLAlchemy."""
    if isinstance(value, str):
        return "://" in value and not value.lower().startswith("file:")
    return type(value).__module__.startswith("sqlalchemy.")


def _is_sqlite_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def resolve_sql_database(value: Any) -> Any:
    """Return a URL or Engine unchanged, the URL of a SQLite file's path, or else None."""
    if is_sql_database(value):
        return value
    if isinstance(value, str | os.PathLike) and _is_sqlite_file(path := Path(value).expanduser()):
        from sqlalchemy import URL

        return URL.create("sqlite", database=str(path))
    return None


def read_source(
    tables: Any, argument_name: str = "tables", *, like: Mapping[str, pd.DataFrame] | None = None
) -> DatabaseSource:
    """Read a dict of tables or paths, a directory of CSV or Parquet files, or a SQL database.

    The columns of a CSV file get the same kind of values as those of its table in `like`.
    """
    if isinstance(tables, DatabaseSource):
        return tables
    if (url := resolve_sql_database(tables)) is not None:
        from tabdit._data.sql.reading import read_sql_tables

        frames, primary_keys, foreign_keys = read_sql_tables(url)
        if not primary_keys and not foreign_keys:
            return DatabaseSource(frames)
        return DatabaseSource(frames, primary_keys, foreign_keys)
    if isinstance(tables, str | os.PathLike):
        directory = resolve_location(tables, argument_name)
        if not directory.is_dir():
            raise ValueError(
                f"{argument_name} is the file {str(directory)!r}. Pass a directory with one file per table."
            )
        tables = list_table_files(directory)
    if not isinstance(tables, Mapping):
        raise TypeError(
            f"{argument_name} must be a dict of DataFrames by table name, a directory or a SQLAlchemy URL, "
            f"not a {type(tables).__name__}."
        )
    if not tables:
        raise ValueError(
            f"{argument_name} has no table. Pass at least one DataFrame, or CSV or Parquet file."
        )
    return _read_tables(tables, like or {})
