"""Open the command line's input databases and keys, and write its output databases."""

import json
import re
from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tabdit._cli.paths import check_input_paths, check_output_paths, replace_atomically
from tabdit._cli.table_files import choose_output_format, open_input, write_table
from tabdit._data.csv_format import is_csv_path
from tabdit._data.database_schema import DatabaseSchema
from tabdit._data.database_sources import (
    PARQUET_SUFFIXES,
    DatabaseSource,
    list_table_files,
    read_source,
    resolve_sql_database,
)
from tabdit._data.table_arguments import FileFormat

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
# Characters of a table's name that would leave the output directory or hide the file.
_UNSAFE_CHARACTER_PATTERN = re.compile(r"^\.|[/\\:\x00-\x1f]")

type Location = Path | str  # a string is a URL


def is_database(location: Location) -> bool:
    """Return whether `location` holds several tables, unlike a file or a directory of one table's parts."""
    if isinstance(location, str) or not location.is_dir():
        return resolve_sql_database(location) is not None
    paths = list(list_table_files(location).values())
    if location.suffix.lower() in PARQUET_SUFFIXES:
        return False
    if any(map(is_csv_path, paths)) or any(path.is_dir() for path in paths):
        return True
    try:
        return len({frozenset(pq.read_schema(path).names) for path in paths}) > 1
    except pa.ArrowException:
        return False


def open_database(
    options: Namespace, location: Location, like: Mapping[str, pd.DataFrame] | None = None
) -> DatabaseSource:
    if isinstance(location, Path):
        check_input_paths([location])
        if location.is_dir():
            paths = list_table_files(location)
            tables = {
                name: open_input(path, name, options.sep, options.encoding) for name, path in paths.items()
            }
            return read_source(tables, str(location), like=like)
    return read_source(location, "The input")


def read_keys(path: Path) -> dict[str, Any]:
    """Return `primary_keys` and `foreign_keys` from a file that `format_keys` wrote."""
    check_input_paths([path])
    hint = "`tabdit keys INPUT` prints an example."
    try:
        keys = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}. {hint}") from None
    if not isinstance(keys, dict) or not keys.keys() & {"primary_keys", "foreign_keys"}:
        raise ValueError(f"{path} must hold an object with primary_keys and foreign_keys. {hint}")
    return {name: keys.get(name) for name in ("primary_keys", "foreign_keys")}


def format_keys(keys: Mapping[str, Any]) -> str:
    """Return the keys as JSON, with one on each line."""

    def format_entries(entries: Iterable[str]) -> str:
        return ",".join(f"\n    {entry}" for entry in entries) + "\n  "

    primary_text = format_entries(
        json.dumps({name: key}, ensure_ascii=False)[1:-1] for name, key in keys["primary_keys"].items()
    )
    foreign_text = format_entries(json.dumps(key, ensure_ascii=False) for key in keys["foreign_keys"])
    return f'{{\n  "primary_keys": {{{primary_text}}},\n  "foreign_keys": [{foreign_text}]\n}}\n'


class DirectoryOutput:
    """A file for each table, in the format of its input. The constructor checks the paths."""

    def __init__(
        self, options: Namespace, input_formats: Mapping[str, FileFormat | None], inputs: list[Path | None]
    ) -> None:
        self.description = str(options.output)
        self._formats = {
            name: choose_output_format(value, options.format) for name, value in input_formats.items()
        }
        self._paths = []
        for name, file_format in self._formats.items():
            stem = _UNSAFE_CHARACTER_PATTERN.sub(lambda match: f"%{ord(match[0]):02X}", name)
            self._paths.append(options.output / (stem + file_format.suffix))
        check_output_paths(self._paths, inputs, overwrite=options.overwrite)

    def write_tables(self, tables: Mapping[str, pd.DataFrame], schema: DatabaseSchema) -> None:
        with replace_atomically(self._paths) as temporary_paths:
            for (name, file_format), path in zip(self._formats.items(), temporary_paths, strict=True):
                write_table([tables[name]], path, file_format)


class SqlOutput:
    """New tables in a SQL database. The constructor checks that none exists, and that `like` has them."""

    def __init__(self, url: Any, table_names: list[str], like: Any) -> None:
        from tabdit._data.sql.connection import describe_database
        from tabdit._data.sql.writing import check_target, read_definitions

        check_target(url, table_names)
        if like is not None:
            read_definitions(like, table_names)
        self.description = describe_database(url)
        self._url = url
        self._like = like

    def write_tables(self, tables: Mapping[str, pd.DataFrame], schema: DatabaseSchema) -> None:
        from tabdit._data.sql.writing import write_database

        arguments = schema.to_arguments() if self._like is None else {"like": self._like}
        write_database(tables, self._url, **arguments)


def open_output(
    options: Namespace,
    input_formats: Mapping[str, FileFormat | None],
    inputs: list[Path | None],
    like: Location | None,
) -> DirectoryOutput | SqlOutput:
    """Return the checked destination that --output names. `like` applies if both are SQL databases."""
    url = options.output
    if isinstance(url, Path):
        if url.suffix.lower() not in _SQLITE_SUFFIXES or url.is_dir():
            return DirectoryOutput(options, input_formats, inputs)
        from sqlalchemy import URL

        url = URL.create("sqlite", database=str(url))
    if options.format:
        raise ValueError("--format applies to a directory, but --output is a SQL database. Omit --format.")
    return SqlOutput(url, list(input_formats), resolve_sql_database(like))
