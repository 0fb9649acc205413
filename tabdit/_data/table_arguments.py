"""Resolve the tables of a public call: read paths, and make the columns of related tables agree."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
from msgspec import Struct

from tabdit._data.chunks import ArrowSource, open_table
from tabdit._data.csv_dtypes import convert_columns
from tabdit._data.csv_format import CsvFormat, is_csv_path
from tabdit._data.csv_reader import CsvTable, read_csv_table
from tabdit._data.dtypes import DtypeSpec
from tabdit._data.inputs import move_index_to_columns, parse_key_labels, to_dataframe
from tabdit._data.key_mapping import KeyMapping, parse_key_mapping, rename_parent_keys
from tabdit._data.parquet import resolve_location

TEXT_DTYPE = DtypeSpec("str")
# By `pandas.api.types.infer_dtype` of an object column, a dtype with the same kind of values.
_DTYPES_BY_OBJECT_TYPE = {
    "boolean": DtypeSpec("bool"),
    "date": DtypeSpec("date32[pyarrow]"),
    "datetime": DtypeSpec("datetime64[us]"),
    **dict.fromkeys(["decimal", "floating", "integer", "mixed-integer-float"], DtypeSpec("float64")),
}

# Whether a column is a parent's, and its label. Keys count as the child's columns.
type ColumnId = tuple[bool, Hashable]


class ParquetFormat(Struct, frozen=True, forbid_unknown_fields=True, tag="parquet"):
    arrow_schema: bytes | None = None  # the serialized names and types of the columns
    suffix: str = ".parquet"

    def get_types(self) -> dict[str, pa.DataType]:
        schema = pa.ipc.read_schema(pa.py_buffer(self.arrow_schema)) if self.arrow_schema else []
        return {field.name: field.type for field in schema}


type FileFormat = CsvFormat | ParquetFormat


@dataclass(frozen=True)
class TableArguments:
    tables: dict[str, Any]  # by name, the children and then the parents; None where the argument is None
    key: Any  # the child's, which the parents in `tables` have too
    key_mapping: KeyMapping
    file_formats: dict[str, FileFormat]  # by name, of the tables that are files


class _DtypeResolver:
    """Chooses the dtypes of CSV columns, so that a column has the same kind of values in all tables."""

    def __init__(self, parent_names: set[str], key: Any, key_mapping: KeyMapping) -> None:
        self._parent_names = parent_names
        self._key_labels = parse_key_labels(key, pd.DataFrame())
        self._key_mapping = key_mapping
        self.dtypes: dict[ColumnId, DtypeSpec] = {}

    def _get_column_id(self, table_name: str, label: Hashable) -> ColumnId:
        is_parent = table_name in self._parent_names
        label = self._key_mapping.get(label, label) if is_parent else label
        return is_parent and label not in self._key_labels, label

    def add_dtypes(self, table_name: str, frame: pd.DataFrame) -> None:
        """Record the dtypes of `frame`. Those recorded earlier take precedence."""
        for label, values in frame.items():
            value_type = pd.api.types.infer_dtype(values) if values.dtype == object else ""
            dtype = _DTYPES_BY_OBJECT_TYPE.get(value_type) or DtypeSpec.from_series(values)
            self.dtypes.setdefault(self._get_column_id(table_name, label), dtype)

    def convert_table(self, table_name: str, table: CsvTable) -> tuple[pd.DataFrame, CsvFormat]:
        dtypes = {}
        for label in table.texts:
            if dtype := self.dtypes.get(self._get_column_id(table_name, label)):
                dtypes[label] = dtype.cast_values(pd.Series([], dtype=object)).dtype
        return convert_columns(table, dtypes)

    def convert_tables(self, tables: dict[str, CsvTable]) -> dict[str, tuple[pd.DataFrame, CsvFormat]]:
        """Convert each table. A column that is text in one, as with leading zeros, stays text in all."""
        results = {name: self.convert_table(name, table) for name, table in tables.items()}
        if len(tables) == 1:
            return results
        for name, (frame, file_format) in results.items():
            is_text = ~frame.columns.isin(list(file_format.number_formats)) & frame.notna().any()
            self.add_dtypes(name, frame.loc[:, is_text].iloc[:0])
        for name, (_, file_format) in results.items():
            column_ids = [self._get_column_id(name, label) for label in file_format.number_formats]
            if any(self.dtypes.get(column_id) == TEXT_DTYPE for column_id in column_ids):
                results[name] = self.convert_table(name, tables[name])
        return results


def read_table_arguments(
    children: Mapping[str, Any],
    parents: Mapping[str, Any],
    key: Any,
    *,
    dtypes: Mapping[ColumnId, DtypeSpec] | None = None,
    out_of_core_name: str | None = None,
    accepts_child_key: bool = False,
) -> TableArguments:
    """Replace paths with DataFrames, and give the parents' keys the child's names.

    `children` and `parents` are tables by name. CSV columns get the kind of values of their entry in
    `dtypes`, or else that of the same column in the other tables. If the table `out_of_core_name` is a
    Parquet path, it remains one. Other objects are passed through, to be validated where they are used.
    With `accepts_child_key`, a parent may have the child's key names instead of its own.
    """
    key, key_mapping = parse_key_mapping(key)
    tables = {**children, **parents}
    file_formats: dict[str, FileFormat] = {}
    for name, table in tables.items():
        if is_csv_path(table):
            tables[name] = read_csv_table(resolve_location(table, name), name)
        elif isinstance(table, str | os.PathLike):
            source = open_table(table, name)
            assert isinstance(source, ArrowSource)
            schema = pa.schema((field.name, field.type) for field in source.dataset.schema)
            file_formats[name] = ParquetFormat(schema.serialize().to_pybytes())
            tables[name] = table if name == out_of_core_name else source.read_all()

    if csv_tables := {name: table for name, table in tables.items() if isinstance(table, CsvTable)}:
        resolver = _DtypeResolver(set(parents), key, key_mapping)
        resolver.dtypes.update(dtypes or {})
        for name, table in tables.items():
            if table is not None and name not in csv_tables:
                other_source = open_table(table, name)
                frame = next(other_source.iter_chunks(), other_source.make_empty_frame())
                resolver.add_dtypes(name, move_index_to_columns(frame, frame.index.names))
        for name, (frame, file_format) in resolver.convert_tables(csv_tables).items():
            tables[name] = frame
            file_formats[name] = file_format

    for name in parents:
        if key_mapping and tables[name] is not None:
            parent = to_dataframe(tables[name], name)
            labels = {*parent.columns, *parent.index.names}
            if not accepts_child_key or labels >= set(key_mapping) or not labels >= set(key_mapping.values()):
                tables[name] = rename_parent_keys(parent, key_mapping, name)
    return TableArguments(tables, key, key_mapping, file_formats)
