"""Validate the input tables, and link child rows to their parents."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabdit._data.column_profile import factorize_column
from tabdit._data.concatenation import concatenate_frames
from tabdit._data.csv_dtypes import convert_columns
from tabdit._data.csv_format import is_csv_path
from tabdit._data.csv_reader import read_csv_table
from tabdit._data.keys import KeyFactorizer, factorize_keys, find_first_occurrences, format_key
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._messages import format_count, format_value, suggest_label
from tabdit._privacy.row_blocks import RowBlocks

MAX_COLUMNS = 2000


def from_arrow(table: pa.Table, nullable_columns: Container[str] = ()) -> pd.DataFrame:
    """Convert `table` to pandas. `nullable_columns` get the dtype that they would have with a null."""
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name not in frame or not (column.null_count or name in nullable_columns):
            continue
        # pandas would convert integers with nulls to float64, which rounds large values.
        if pa.types.is_integer(column.type):
            nullable_dtype = pd.api.types.pandas_dtype(str(column.type).replace("u", "U").replace("i", "I"))
            frame[name] = nullable_dtype.__from_arrow__(column)
        elif frame[name].dtype == bool:
            frame[name] = frame[name].astype(object)
    return frame


def to_dataframe(table: Any, table_name: str) -> pd.DataFrame:
    """Return a pandas, polars or Arrow table or a CSV file as a DataFrame, which must not be modified."""
    if is_csv_path(table):
        table, _ = convert_columns(read_csv_table(Path(table).expanduser(), table_name), {})
    table = to_pandas_or_arrow(table, table_name)
    return from_arrow(table) if isinstance(table, pa.Table) else table


def to_pandas_or_arrow(table: Any, table_name: str) -> pd.DataFrame | pa.Table:
    if not isinstance(table, pd.DataFrame):
        if not (hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns")):
            raise TypeError(
                f"Table {table_name!r} must be a pandas or polars DataFrame or an Arrow table, but it is "
                f"of type {type(table).__name__}. Read or convert it first, for example with "
                "pandas.read_csv, pandas.DataFrame or a lazy frame's collect()."
            )
        table = table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)
    check_column_labels(
        pd.Index(table.column_names) if isinstance(table, pa.Table) else table.columns, table_name
    )
    return table


def check_column_labels(labels: pd.Index, table_name: str) -> None:
    if len(labels) > MAX_COLUMNS:
        raise ValueError(
            f"Table {table_name!r} has {len(labels):,} columns, and the limit is {MAX_COLUMNS:,}. Select "
            "fewer, or if they are the time steps of a series, turn them into rows with DataFrame.melt."
        )
    if labels.has_duplicates:
        duplicates = labels[labels.duplicated()].unique()
        raise ValueError(
            f"Table {table_name!r} has duplicate column names: {format_count(len(duplicates), 'name')}, "
            f"such as {format_value(duplicates[0])}. Rename or drop the copies."
        )


def parse_key_labels(key: Any, frame: pd.DataFrame) -> list[Hashable]:
    if key is None:
        return []
    is_composite = isinstance(key, list | pd.Index) or (isinstance(key, tuple) and key not in list(frame))
    labels = list(key) if is_composite else [key]
    if not all(isinstance(label, Hashable) for label in labels):
        raise TypeError(f"key must be a column's name or a list of names, not a {type(key).__name__}.")
    return list(dict.fromkeys(labels))


def select_columns(frame: pd.DataFrame, labels: Sequence[Hashable]) -> pd.DataFrame:
    """Return columns by label. Unlike `frame[labels]`, it treats True, None and tuples as ordinary labels."""
    positions = {label: index for index, label in enumerate(frame.columns)}
    return frame.iloc[:, [positions[label] for label in labels]]


def move_index_to_columns(frame: pd.DataFrame, required_labels: Sequence[Hashable]) -> pd.DataFrame:
    """Reset the index. Keep all named levels if one is in `required_labels`, else only levels of times."""
    levels = [name for name in frame.index.names if name is not None and name not in list(frame)]
    if not set(levels) & set(required_labels):
        time_index_types = (pd.DatetimeIndex, pd.PeriodIndex)
        levels = [name for name in levels if isinstance(frame.index.get_level_values(name), time_index_types)]
    if levels:
        frame = frame.reset_index(levels)
    return frame.reset_index(drop=True)


def _is_blank(values: pd.Series) -> np.ndarray:
    is_missing = values.isna().to_numpy(bool)
    if values.dtype == object or pd.api.types.is_string_dtype(values.dtype):
        is_whitespace = [isinstance(value, str) and not value.strip() for value in values.to_numpy(object)]
        return is_missing | np.array(is_whitespace, bool)
    return is_missing


def _drop_blank_rows(frame: pd.DataFrame, has_key: bool) -> pd.DataFrame:
    blank_rows = np.arange(len(frame))
    for position in range(frame.shape[1]):
        blank_rows = blank_rows[_is_blank(frame.iloc[blank_rows, position])]
        if not len(blank_rows):
            return frame
    other_rows = frame.drop(index=frame.index[blank_rows])
    # If every column has missing values, a row without any value can be an observation.
    keeps_blank_rows = not has_key and (
        frame.shape[1] == 1 or not len(other_rows) or other_rows.isna().any().all()
    )
    return frame if keeps_blank_rows else other_rows


def normalize_table(
    table: Any, table_name: str, key_labels: Sequence[Hashable], other_labels: Sequence[Hashable] = ()
) -> pd.DataFrame:
    """Return `table` with a RangeIndex and no blank rows. Both kinds of labels may name index levels."""
    frame = move_index_to_columns(to_dataframe(table, table_name), [*key_labels, *other_labels])
    return select_keyed_rows(frame, table_name, key_labels).reset_index(drop=True)


def select_keyed_rows(
    frame: pd.DataFrame, table_name: str, key_labels: Sequence[Hashable], *, is_chunk: bool = False
) -> pd.DataFrame:
    """Return the rows that are not blank, and raise if one lacks a key. `frame.index` holds row positions."""
    for label in key_labels:
        if label not in list(frame):
            raise ValueError(
                f"Table {table_name!r} has no key column {format_value(label)}. {suggest_label(label, frame)}"
            )
    frame = _drop_blank_rows(frame, bool(key_labels))
    for label in key_labels:
        codes, distinct_values = factorize_column(select_columns(frame, [label]).iloc[:, 0], table_name)
        missing_rows = np.flatnonzero(np.append(_is_blank(distinct_values), True)[codes])
        if len(missing_rows):
            raise ValueError(
                f"Key {format_value(label)} of table {table_name!r} is missing in "
                f"{_format_row_count(len(missing_rows), is_chunk)}, such as the one at position "
                f"{frame.index[missing_rows[0]]}. Fill in the keys, or drop those rows with "
                f"dropna(subset=[{format_value(label)}])."
            )
    return frame


def _format_row_count(row_count: int, is_chunk: bool) -> str:
    text = format_count(row_count, "row")
    return f"at least {text}" if is_chunk else text


def deduplicate_parent_rows(
    parent: pd.DataFrame, key_labels: Sequence[Hashable], table_name: str
) -> pd.DataFrame:
    """Drop exact duplicates of parent rows, and raise if rows with the same key differ."""
    keys = select_columns(parent, key_labels)
    (key_indices,) = factorize_keys((keys, table_name))
    first_rows = find_first_occurrences(key_indices)
    if len(first_rows) == len(parent):
        return parent
    for position, label in enumerate(parent.columns):
        codes, _ = factorize_column(parent.iloc[:, position], table_name)
        conflicting_rows = np.flatnonzero(codes != codes[first_rows[key_indices]])
        if len(conflicting_rows):
            key_count = len(set(key_indices[conflicting_rows]))
            raise ValueError(
                f"Table {table_name!r} has conflicting rows for {format_count(key_count, 'key')}: those with "
                f"{format_key(keys, conflicting_rows[0])} differ in column {format_value(label)}. Keep one "
                f"row for each key, for example with drop_duplicates({list(key_labels)!r}), and check that "
                "the child table comes first and the parent table second."
            )
    return parent.iloc[first_rows].reset_index(drop=True)


@dataclass(frozen=True)
class LinkedTables:
    """Validated tables. Without a key, each child row is an entity."""

    child: pd.DataFrame  # without the key columns
    parent: pd.DataFrame  # one row for each entity, without the key columns; no columns if none was passed
    keys: pd.DataFrame  # one row for each entity
    entity_indices: np.ndarray  # (child rows,)
    full_child: pd.DataFrame  # with the key columns at their original positions
    full_parent: pd.DataFrame | None
    child_name: str
    parent_name: str
    # In a database, the tables above the child decide how support is counted.
    row_units: np.ndarray | None = None  # (child rows,) privacy units, which replace the inferred ones
    # Given the (child rows,) privacy units, returns what adjusts them for each column's values.
    make_value_units: Callable[[np.ndarray], RowBlocks | None] | None = None

    @property
    def parent_labels(self) -> pd.Index:
        """The labels of all parent columns, keys included."""
        return (self.keys if self.full_parent is None else self.full_parent).columns


def check_foreign_keys(
    parent_keys: pd.DataFrame,
    row_keys: pd.DataFrame,
    entity_indices: np.ndarray,
    table_names: tuple[str, str],
    *,
    is_chunk: bool = False,
) -> None:
    """Raise if any of the (rows,) `entity_indices` of `row_keys` lies beyond `parent_keys`."""
    child_name, parent_name = table_names
    orphan_rows = np.flatnonzero(entity_indices >= len(parent_keys))
    if not len(orphan_rows):
        return
    if len(orphan_rows) == len(entity_indices) and len(parent_keys):
        example = format_key(parent_keys, 0)
        hint = f"No key matches; that table has {example}. Give both the same type and format."
    else:
        hint = f"Add them to table {parent_name!r}, or drop those rows."
    raise ValueError(
        f"Table {child_name!r} has {_format_row_count(len(orphan_rows), is_chunk)} with a key that is not in "
        f"table {parent_name!r}, such as {format_key(row_keys, orphan_rows[0])}. {hint}"
    )


def _read_parent_table(
    parent: Any, table_name: str, key_labels: list[Hashable], child: pd.DataFrame
) -> pd.DataFrame:
    """Return the validated parent table, with one row for each key."""
    parent = normalize_table(parent, table_name, key_labels)
    if not key_labels:
        shared_labels = [label for label in parent if label in list(child)]
        example = f", such as key={format_value(shared_labels[0])}" if shared_labels else ""
        raise ValueError(f"A parent table needs a key: name the column that both tables have{example}.")
    return deduplicate_parent_rows(parent, key_labels, table_name)


class EntityLinker:
    """Assigns child rows to entities, one chunk at a time. An in-memory table is a single chunk.

    The entities are the rows of `parent` or, without one, the child's keys in order of first appearance.
    Without keys each row is an entity, unless `is_single_series`. Only the columns of `child` are read.
    """

    def __init__(
        self,
        child: pd.DataFrame,
        parent: Any,
        key_labels: list[Hashable],
        table_names: tuple[str, str],
        *,
        is_single_series: bool = False,
    ) -> None:
        self._key_labels = key_labels
        self._child_name, self._parent_name = table_names
        self._is_single_series = is_single_series
        self._factorizer = KeyFactorizer()
        self._key_chunks: list[pd.DataFrame] = []
        self._parent = None
        self.entity_count = 0
        if parent is not None:
            self._parent = _read_parent_table(parent, self._parent_name, key_labels, child)
            self._key_chunks.append(select_columns(self._parent, key_labels))
            self._factorizer.assign_indices(self._key_chunks[0], self._parent_name)
            self.entity_count = len(self._parent)

    def link_rows(self, row_keys: pd.DataFrame, *, is_chunk: bool = False) -> np.ndarray:
        """Return the (rows,) entity indices of the next child rows, given their key columns."""
        if self._key_labels or self._is_single_series:
            entity_indices = self._factorizer.assign_indices(row_keys, self._child_name)
        else:
            entity_indices = self.entity_count + np.arange(len(row_keys))
        if self._parent is None:
            new_rows = find_first_occurrences(entity_indices, self.entity_count)
            self._key_chunks.append(row_keys.iloc[new_rows])
            self.entity_count += len(new_rows)
        else:
            table_names = (self._child_name, self._parent_name)
            check_foreign_keys(self._key_chunks[0], row_keys, entity_indices, table_names, is_chunk=is_chunk)
        return entity_indices

    def build_tables(self, child: pd.DataFrame, entity_indices: np.ndarray) -> LinkedTables:
        """Return the rows of `child`, with their (rows,) `entity_indices`, and all entities so far."""
        keys = concatenate_frames(self._key_chunks or [select_columns(child, self._key_labels)])
        return LinkedTables(
            child=self._drop_key_columns(child),
            parent=self._drop_key_columns(keys if self._parent is None else self._parent),
            keys=keys,
            entity_indices=entity_indices,
            full_child=child,
            full_parent=self._parent,
            child_name=self._child_name,
            parent_name=self._parent_name,
        )

    def _drop_key_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        return select_columns(frame, [label for label in frame if label not in self._key_labels])


def link_tables(
    child: Any,
    parent: Any,
    key: Any,
    *,
    table_names: tuple[str, str] = (DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME),
    time: Hashable = None,
) -> LinkedTables:
    """Validate both tables and find each child row's entity. `key` and `time` may name index levels."""
    child_name = table_names[0]
    child = to_dataframe(child, child_name)
    key_labels = parse_key_labels(key, child)
    child = normalize_table(child, child_name, key_labels, [time])
    linker = EntityLinker(child, parent, key_labels, table_names)
    entity_indices = linker.link_rows(select_columns(child, key_labels))
    return linker.build_tables(child, entity_indices)
