"""Read a DataFrame, an Arrow table or Parquet files in chunks of bounded size."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from tabdit._data.inputs import from_arrow, to_pandas_or_arrow
from tabdit._data.parquet import ParquetTable, open_parquet
from tabdit._data.store import compute_rows_per_block, iter_blocks


@dataclass(frozen=True)
class DataFrameSource:
    frame: pd.DataFrame

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.shape

    def make_empty_frame(self) -> pd.DataFrame:
        return self.frame.iloc[:0]

    def read_all(self) -> pd.DataFrame:
        return self.frame

    def iter_chunks(self) -> Iterator[pd.DataFrame]:
        return (self.frame.iloc[rows] for rows in iter_blocks(*self.shape))


@dataclass(frozen=True)
class ArrowSource:
    """All chunks have the same dtypes, and the same boundaries as those of an equal DataFrame."""

    dataset: ds.Dataset | ParquetTable

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.dataset.count_rows(), self.make_empty_frame().shape[1]

    def make_empty_frame(self) -> pd.DataFrame:
        return from_arrow(self.dataset.schema.empty_table())

    def read_all(self) -> pd.DataFrame:
        return from_arrow(pa.Table.from_batches(self._iter_batches(), self.dataset.schema))

    def iter_chunks(self) -> Iterator[pd.DataFrame]:
        chunk_size = compute_rows_per_block(self.shape[1])
        buffer = self.dataset.schema.empty_table()
        for batch in self._iter_batches():
            buffer = pa.Table.from_batches([*buffer.to_batches(), batch], self.dataset.schema)
            while len(buffer) >= chunk_size:
                yield from_arrow(buffer.slice(0, chunk_size), self._columns_with_nulls)
                buffer = buffer.slice(chunk_size)
        if len(buffer):
            yield from_arrow(buffer, self._columns_with_nulls)

    @cached_property
    def _columns_with_nulls(self) -> set[str]:
        """The integer and boolean columns that have a null, which changes their pandas dtype."""
        schema = self.dataset.schema
        names = [
            field.name
            for field in schema
            if pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)
        ]
        return {name for batch in self._iter_batches(names) for name in names if batch[name].null_count}

    def _iter_batches(self, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        return self.dataset.to_batches(columns=columns, batch_size=compute_rows_per_block(self.shape[1]))


def open_table(table: Any, table_name: str) -> DataFrameSource | ArrowSource:
    """Validate a table's column labels, without reading its rows."""
    if isinstance(table, str | os.PathLike):
        return ArrowSource(open_parquet(table, table_name))
    table = to_pandas_or_arrow(table, table_name)
    return DataFrameSource(table) if isinstance(table, pd.DataFrame) else ArrowSource(ds.dataset(table))
