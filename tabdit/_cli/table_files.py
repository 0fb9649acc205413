"""Open the command line's input tables, and write its output tables."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tabdit._data.csv_format import CsvFormat
from tabdit._data.csv_reader import CsvTable, read_csv_table
from tabdit._data.csv_writer import write_csv_table
from tabdit._data.database_sources import PARQUET_SUFFIXES
from tabdit._data.table_arguments import FileFormat, ParquetFormat

_UNSUPPORTED_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".ods", ".json", ".jsonl", ".feather", ".pkl", ".tabdit")


def _is_parquet(path: Path) -> bool:
    if path.is_file() and path.suffix.lower() not in PARQUET_SUFFIXES:
        with path.open("rb") as file:
            return file.read(5) == b"PAR1\x15"
    return path.is_file() or path.is_dir()


def open_input(
    path: Path | None, table_name: str, separator: str | None, encoding: str
) -> CsvTable | Path | None:
    """Read a CSV file. Parquet remains a path, since the library may read it in chunks."""
    if path is None or _is_parquet(path):
        return path
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise ValueError(f"Table {table_name!r} ({str(path)!r}) is not CSV or Parquet. Export it as either.")
    return read_csv_table(path, table_name, separator=separator, encoding=encoding)


def choose_output_format(input_format: FileFormat | None, format_name: str | None) -> FileFormat:
    """Return `input_format`, unless `format_name` differs from it. Without either, return plain CSV."""
    if format_name == "parquet":
        return input_format if isinstance(input_format, ParquetFormat) else ParquetFormat()
    if format_name == "csv":
        return input_format if isinstance(input_format, CsvFormat) else CsvFormat()
    return input_format or CsvFormat()


def _write_parquet_table(batches: Iterable[pd.DataFrame], path: Path, file_format: ParquetFormat) -> int:
    tables = [pa.Table.from_pandas(batch, preserve_index=False) for batch in batches]
    table = pa.concat_tables(tables, promote_options="permissive")
    input_types = file_format.get_types()
    for position, name in enumerate(table.column_names):
        # A column keeps its wider type if the input's cannot hold it, as with more keys than int8 has.
        with suppress(KeyError, pa.ArrowException):
            table = table.set_column(position, name, table[position].cast(input_types[name]))
    pq.write_table(table, path)
    return len(table)


def write_table(batches: Iterable[pd.DataFrame], path: Path, file_format: FileFormat) -> int:
    """Write `batches`, of which there is at least one, and return the number of rows."""
    if isinstance(file_format, CsvFormat):
        return write_csv_table(batches, path, file_format)
    return _write_parquet_table(batches, path, file_format)
