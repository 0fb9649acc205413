"""Read a table of signals: the series, the time and the numeric values of each row."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from tabdit._data.dtypes import to_base_dtype
from tabdit._data.inputs import (
    EntityLinker,
    move_index_to_columns,
    select_columns,
    select_keyed_rows,
    to_dataframe,
)
from tabdit._data.keys import factorize_keys, format_key
from tabdit._data.table_names import DEFAULT_PARENT_NAME
from tabdit._messages import format_column_location, format_count, format_value, suggest_label

_NUMBER_TYPES = ("floating", "integer", "mixed-integer-float", "decimal")
_TIME_TYPES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "period")
# A numeric column is a time if this fraction of its changes equals their median.
_MIN_REGULAR_FRACTION = 0.8
_REGULARITY_TOLERANCE = 0.01
_TIME_DETECTION_ROWS = 100_000


def get_column(frame: pd.DataFrame, label: Hashable, table_name: str) -> pd.Series:
    if label not in list(frame):
        raise ValueError(
            f"Table {table_name!r} has no column {format_value(label)}. {suggest_label(label, frame)}"
        )
    return select_columns(frame, [label]).iloc[:, 0]


def has_numbers(values: pd.Series) -> bool:
    return types.infer_dtype(values) in _NUMBER_TYPES


def has_times(values: pd.Series) -> bool:
    return types.infer_dtype(values) in _TIME_TYPES


def read_numbers(values: pd.Series, table_name: str) -> np.ndarray:
    """Return `values` as (rows,) float64, with NaN where they are missing."""
    location = format_column_location(values.name, table_name)
    if not (has_numbers(values) or values.isna().all()):
        raise ValueError(
            f"{location} must hold numbers, but has dtype {values.dtype}, with values such as "
            f"{format_value(values.dropna().iloc[0])}. Convert it with pandas.to_numeric."
        )
    numbers = values.to_numpy(float, na_value=np.nan)
    if infinite_count := int(np.isinf(numbers).sum()):
        raise ValueError(
            f"{location} is infinite in {format_count(infinite_count, 'row')}. Replace those values with NaN."
        )
    return numbers


def _read_times(values: pd.Series, table_name: str) -> np.ndarray:
    """Return (rows,) numbers, timedelta64, or datetime64 in UTC."""
    location = format_column_location(values.name, table_name)
    if missing_count := int(values.isna().sum()):
        raise ValueError(
            f"{location} is the time, and is missing in {format_count(missing_count, 'row')}. Fill in the "
            "times, drop those rows, or fit with time=None to use the row order."
        )
    values = to_base_dtype(values)
    if types.is_signed_integer_dtype(values):
        return values.to_numpy(np.int64)
    if has_numbers(values):
        return read_numbers(values, table_name)
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.array.asi8
    if types.infer_dtype(values).startswith("timedelta"):
        return pd.to_timedelta(values).to_numpy()
    try:
        return pd.to_datetime(values, utc=True).dt.tz_localize(None).to_numpy()
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{location} is the time, but holds neither numbers nor dates. Convert it with "
            "pandas.to_datetime, or fit with time=None to use the row order."
        ) from error


@dataclass(frozen=True)
class SignalRows:
    """A table's rows, sorted by entity and then by time. Blank rows of a table with a key are omitted."""

    table_name: str
    frame: pd.DataFrame  # in the input's order, with row positions as its index
    keys: pd.DataFrame  # one row for each entity
    parent: pd.DataFrame  # one row for each entity, without the key columns
    order: np.ndarray  # (rows,) the position in `frame` of each sorted row
    entity_indices: np.ndarray  # (rows,) ascending
    times: np.ndarray | None = None  # (rows,)

    @classmethod
    def from_table(
        cls,
        table: Any,
        table_name: str,
        parent: Any,
        key_labels: list[Hashable],
        time_labels: Sequence[Hashable],
    ) -> "SignalRows":
        """Group the rows by key, and sort them by the column or index level in `time_labels`, if any."""
        frame = to_dataframe(table, table_name)
        frame = move_index_to_columns(frame, frame.index.names)
        if key_labels:
            frame = select_keyed_rows(frame, table_name, key_labels)
        key_frame = select_columns(frame, key_labels)
        names = (table_name, DEFAULT_PARENT_NAME)
        linker = EntityLinker(frame, parent, key_labels, names, is_single_series=True)
        tables = linker.build_tables(key_frame, linker.link_rows(key_frame))
        order = np.argsort(tables.entity_indices, kind="stable")
        rows = cls(table_name, frame, tables.keys, tables.parent, order, tables.entity_indices[order])
        return rows.sort_by_time(time_labels[0]) if time_labels else rows

    @property
    def is_continuation(self) -> np.ndarray:
        """The (rows - 1,) mask of the rows, from the second, that belong to the previous row's entity."""
        return self.entity_indices[1:] == self.entity_indices[:-1]

    def sort_by_time(self, label: Hashable) -> "SignalRows":
        times = _read_times(get_column(self.frame, label, self.table_name), self.table_name)[self.order]
        order = self.order
        is_continuation = self.is_continuation
        if ((times[1:] < times[:-1]) & is_continuation).any():
            permutation = np.lexsort((times, self.entity_indices))
            order = order[permutation]
            times = times[permutation]
        duplicate_rows = np.flatnonzero((times[1:] == times[:-1]) & is_continuation)
        if len(duplicate_rows):
            labels = [*self.keys.columns, label]
            example = format_key(select_columns(self.frame, labels), order[duplicate_rows[0]])
            raise ValueError(
                f"Table {self.table_name!r} repeats a time within a series in "
                f"{format_count(len(duplicate_rows), 'row')}, such as {example}. Fit with the key that "
                "identifies a series, drop the duplicates, or fit with time=None to use the row order."
            )
        return replace(self, order=order, times=times)

    def compute_intervals(self) -> np.ndarray:
        """Return the (rows - 1,) time deltas: in seconds for dates, and 1 without a time column."""
        if self.times is None:
            return np.ones(max(len(self.order) - 1, 0))
        deltas = np.diff(self.times)
        return deltas / np.timedelta64(1, "s") if deltas.dtype.kind == "m" else deltas.astype(float)

    def read_column(self, label: Hashable) -> np.ndarray:
        """Return the sorted (rows,) numbers of a column."""
        return read_numbers(get_column(self.frame, label, self.table_name), self.table_name)[self.order]

    def find_time_labels(self) -> list[Hashable]:
        """Return the first column of dates, or else of evenly spaced numbers, that is unique in a series."""
        # The first series, in full: a part of a shuffled series is not evenly spaced.
        last_entity = self.entity_indices[:_TIME_DETECTION_ROWS].max(initial=0)
        entity_indices = self.entity_indices[: np.searchsorted(self.entity_indices, last_entity, "right")]
        head = self.frame.iloc[self.order[: len(entity_indices)]]
        columns = [values for label, values in head.items() if label not in list(self.keys)]
        columns = [values for values in columns if values.notna().all()]
        for values in [*filter(has_times, columns), *filter(has_numbers, columns)]:
            times = _read_times(values, self.table_name)
            sorted_times = times[np.lexsort((times, entity_indices))]
            deltas = np.diff(sorted_times)[np.diff(entity_indices) == 0].astype(float)
            if not len(deltas) or not deltas.all():
                continue
            is_regular = np.isclose(deltas, np.median(deltas), rtol=_REGULARITY_TOLERANCE, atol=0)
            if has_times(values) or is_regular.mean() >= _MIN_REGULAR_FRACTION:
                return [values.name]
        return []

    def match_rows(self, other: "SignalRows") -> np.ndarray:
        """Return for each sorted row the sorted row of `other` with its key and time, or -1.

        Without times, rows match by their position in the series.
        """
        entities, other_entities = factorize_keys(
            (self.keys, self.table_name), (other.keys, other.table_name)
        )
        row_levels = [entities[self.entity_indices], self._get_match_times()]
        other_levels = [other_entities[other.entity_indices], other._get_match_times()]
        if all(map(np.array_equal, row_levels, other_levels)):
            return np.arange(len(self.order))
        matches = pd.MultiIndex.from_arrays(other_levels).get_indexer(pd.MultiIndex.from_arrays(row_levels))
        if self.times is None and (len(self.order) != len(other.order) or (matches < 0).any()):
            raise ValueError(
                f"Tables {self.table_name!r} and {other.table_name!r} differ in their keys or in the lengths "
                "of their series, so rows cannot be paired by position. Pass the time column as time=."
            )
        if (matches < 0).all():
            raise ValueError(
                f"No row of table {other.table_name!r} has the key and time of a row of table "
                f"{self.table_name!r}. Pass the same series in both, or a recording of noise alone as noise=."
            )
        return matches

    def _get_match_times(self) -> np.ndarray:
        if self.times is not None:
            return self.times
        return np.arange(len(self.order)) - np.searchsorted(self.entity_indices, self.entity_indices)
