"""Read a Parquet file, or a directory of them, as one table with one schema."""

import base64
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import url2pathname

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tabdit._data.inputs import check_column_labels
from tabdit._data.partitions import (
    infer_partition_type,
    is_text_type,
    list_data_files,
    parse_partition_texts,
    parse_partition_value,
    sort_paths,
)

_READ_BUFFER_BYTES = 2**16  # bytes for each column, so that no whole column chunk is read at once
_SCAN_ROWS = 2**16


@contextmanager
def _translate_errors(table_name: str, path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        message = f"Table {table_name!r} cannot be read from {str(path)!r}: {error.strerror}."
        raise PermissionError(error.errno, message) from error
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"Table {table_name!r} cannot be read as Parquet from {str(path)!r}: {error} Pass a Parquet "
            "file, or a directory that holds only the Parquet files of one table. Read other formats with "
            "pandas first."
        ) from None


@dataclass(frozen=True)
class _File:
    table_name: str
    path: Path
    schema: pa.Schema
    row_count: int
    int96_columns: frozenset[str]
    partition_texts: dict[str, str | None]

    def read_batches(self, columns: list[str], batch_size: int, int96_unit: str) -> Iterator[pa.RecordBatch]:
        # A dataset's scanner would read ahead of a slow consumer, by as much as a whole file.
        options = {
            "buffer_size": _READ_BUFFER_BYTES,
            "pre_buffer": False,
            "coerce_int96_timestamp_unit": int96_unit,
        }
        with _translate_errors(self.table_name, self.path), pq.ParquetFile(self.path, **options) as reader:
            yield from reader.iter_batches(batch_size, columns=columns)

    def scan_column(self, name: str) -> Iterator[pa.Array]:
        """Yield a column's chunks, with INT96 timestamps in milliseconds, which cannot overflow."""
        return (batch[name] for batch in self.read_batches([name], _SCAN_ROWS, "ms"))


def _read_footer(table_name: str, path: Path, partition_texts: dict[str, str | None]) -> _File:
    with _translate_errors(table_name, path), pq.ParquetFile(path) as reader:
        schema = reader.schema_arrow
        metadata = reader.metadata
        int96_columns = frozenset(column.path for column in reader.schema if column.physical_type == "INT96")
    check_column_labels(pd.Index(schema.names), table_name)
    if int96_columns and (serialized := (metadata.metadata or {}).get(b"ARROW:schema")):
        # INT96 stores no time zone, but the writer's Arrow schema does.
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(serialized))):
            if field.name in int96_columns and pa.types.is_timestamp(field.type):
                zoned_field = field.with_type(pa.timestamp("ns", field.type.tz))
                schema = schema.set(schema.get_field_index(field.name), zoned_field)
    return _File(table_name, path, schema, metadata.num_rows, int96_columns, partition_texts)


def _promote_types(types: Sequence[pa.DataType]) -> pa.DataType:
    """Return a type that holds the values of all `types`, or raise an ArrowException."""
    if all(map(pa.types.is_dictionary, types)):
        value_type = _promote_types([data_type.value_type for data_type in types])
        # The files' categories together can overflow the index type of each.
        return pa.dictionary(pa.int32(), value_type, all(data_type.ordered for data_type in types))
    types = [data_type.value_type if pa.types.is_dictionary(data_type) else data_type for data_type in types]
    if len(set(types)) == 1:
        return types[0]
    if any(map(is_text_type, types)) and not any(map(pa.types.is_nested, types)):
        return pa.large_string()
    if any(map(pa.types.is_timestamp, types)):
        types = [pa.timestamp("s") if pa.types.is_date(data_type) else data_type for data_type in types]
    zones = {getattr(data_type, "tz", None) for data_type in types}
    if len(zones) > 1 and None not in zones:
        types = [pa.timestamp(data_type.unit, "UTC") for data_type in types]
    schemas = [pa.schema([("column", data_type)]) for data_type in types]
    return pa.unify_schemas(schemas, promote_options="permissive").types[0]


def _fits_nanoseconds(chunk: pa.Array) -> bool:
    try:
        chunk.cast(pa.timestamp("ns"))
    except pa.ArrowInvalid:
        return False
    return True


def _infer_column_type(name: str, files: Sequence[_File]) -> pa.DataType:
    """Return the common type of column `name`, which all `files` store."""
    if len({file.schema.field(name).type for file in files}) > 1:
        # The type of an all-null column is arbitrary: pandas writes float64 or null.
        files = [
            file for file in files if any(chunk.null_count < len(chunk) for chunk in file.scan_column(name))
        ] or files[:1]
    path_by_type = {file.schema.field(name).type: file.path for file in files}
    try:
        data_type = _promote_types(list(path_by_type))
    except pa.ArrowException:
        examples = " and ".join(f"{data_type} in {str(path)!r}" for data_type, path in path_by_type.items())
        raise ValueError(
            f"Column {name!r} of table {files[0].table_name!r} has incompatible types: {examples}. "
            "Rewrite the files with one type for this column."
        ) from None
    may_overflow = len(path_by_type) > 1 or any(name in file.int96_columns for file in files)
    if may_overflow and pa.types.is_timestamp(data_type) and data_type.unit == "ns":
        chunks = (chunk for file in files for chunk in file.scan_column(name))
        return data_type if all(map(_fits_nanoseconds, chunks)) else pa.timestamp("us", data_type.tz)
    return data_type


def _unify_schemas(files: Sequence[_File]) -> pa.Schema:
    """Return the columns of all files and partition keys, with the pandas metadata that holds for all."""
    first_schema = files[0].schema
    pandas_metadata = first_schema.pandas_metadata or {}
    pandas_columns = {
        column.get("field_name", column["name"]): column for column in pandas_metadata.get("columns", [])
    }
    files_by_column: dict[str, list[_File]] = {}
    texts_by_key: dict[str, list[str | None]] = {}
    for file in files:
        for name in file.schema.names:
            files_by_column.setdefault(name, []).append(file)
        for key, text in file.partition_texts.items():
            texts_by_key.setdefault(key, []).append(text)
    types: dict[str, pa.DataType] = {}
    for name in dict.fromkeys(
        [*first_schema.names, *files[0].partition_texts, *files_by_column, *texts_by_key]
    ):
        if name not in files_by_column:
            types[name] = infer_partition_type(texts_by_key[name], pandas_columns.get(name, {}))
        # pandas stores an unnamed index as a column, unless it is a RangeIndex as in the first file.
        elif name in first_schema.names or not re.fullmatch(r"__index_level_\d+__", name):
            types[name] = _infer_column_type(name, files_by_column[name])
    for field in first_schema:
        if field.name in pandas_columns and types[field.name] != field.type:
            pandas_columns[field.name].update(pandas_type="object", numpy_type="object", metadata=None)
    return pa.schema(types, {"pandas": json.dumps(pandas_metadata)} if pandas_metadata else None)


def _cast_column(values: pa.Array, data_type: pa.DataType) -> pa.Array:
    if values.type == data_type:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), data_type)
    if pa.types.is_dictionary(data_type) and not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    return pc.cast(values, options=pc.CastOptions(data_type, allow_time_truncate=True))


@dataclass(frozen=True)
class ParquetTable:
    """Has the methods of `pyarrow.dataset.Dataset` that chunked reading needs."""

    files: list[_File]
    schema: pa.Schema

    @property
    def has_inferred_types(self) -> bool:
        """Whether `schema` can depend on values, and not only on the types that the files declare."""
        return any(
            file.partition_texts or file.int96_columns or not file.schema.equals(self.files[0].schema)
            for file in self.files
        )

    def count_rows(self) -> int:
        return sum(file.row_count for file in self.files)

    def to_batches(self, *, columns: list[str] | None, batch_size: int) -> Iterator[pa.RecordBatch]:
        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        for file in self.files:
            yield from _read_file(file, schema, batch_size)


def _read_file(file: _File, schema: pa.Schema, batch_size: int) -> Iterator[pa.RecordBatch]:
    """A column that `file` lacks takes its partition value, or else null."""
    stored_names = set(file.schema.names)
    units = {
        field.name: getattr(field.type, "unit", "us") for field in schema if field.name in file.int96_columns
    }
    # A reader has one unit for all INT96 columns. Readers of the same columns have the same batch sizes.
    distinct_units = list(set(units.values())) or ["ns"]
    columns = [name for name in schema.names if name in stored_names]
    readers = [file.read_batches(columns, batch_size, unit) for unit in distinct_units]
    for batches in zip(*readers, strict=True):
        arrays = []
        for field in schema:
            batch = batches[distinct_units.index(units[field.name]) if field.name in units else 0]
            try:
                if field.name in stored_names:
                    values = batch[field.name]
                else:
                    value = parse_partition_value(file.partition_texts.get(field.name), field.type)
                    values = pa.repeat(value, len(batch))
                arrays.append(_cast_column(values, field.type))
            except pa.ArrowException as error:
                raise ValueError(
                    f"Column {field.name!r} of table {file.table_name!r} cannot be converted to "
                    f"{field.type}, the common type of its files, in {str(file.path)!r}: {error}. "
                    "Rewrite the files with one type for this column."
                ) from None
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def resolve_location(location: str | os.PathLike[str], table_name: str) -> Path:
    text = os.fspath(location)
    if match := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", text, re.IGNORECASE):
        # A URI made by concatenation is not escaped.
        text = match[1] if os.path.exists(match[1]) else url2pathname(match[1])
    elif re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text):
        raise ValueError(
            f"Table {table_name!r} is given as the URI {text!r}, and only local paths and file:/// URIs "
            "are supported. Download the files, or pass the result of pandas.read_parquet."
        )
    path = Path(text).expanduser().absolute()
    # Unlike Path.exists, stat distinguishes a missing file from a denied one.
    with _translate_errors(table_name, path), suppress(FileNotFoundError, NotADirectoryError):
        path.stat()
        return path
    raise FileNotFoundError(f"Table {table_name!r} is given as the path {str(path)!r}, which does not exist.")


def open_parquet(location: str | os.PathLike[str], table_name: str) -> ParquetTable:
    """Open a path or a `file://` URI. Only directories below it count as partitions."""
    root = resolve_location(location, table_name)
    with _translate_errors(table_name, root):
        paths = list_data_files(root) if root.is_dir() else [root]
    if not paths:
        raise ValueError(
            f"Table {table_name!r} is given as the directory {str(root)!r}, which has no Parquet files."
        )
    relative_paths = sort_paths([path.relative_to(root) for path in paths])
    files = [_read_footer(table_name, root / path, parse_partition_texts(path)) for path in relative_paths]
    schema = _unify_schemas(files)
    check_column_labels(pd.Index(schema.names), table_name)
    return ParquetTable(files, schema)
