"""Factorize, hash, format and cast the keys of entities."""

from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabdit._data.column_profile import factorize_column
from tabdit._data.dtypes import DtypeSpec, to_base_dtype, to_object_series
from tabdit._messages import format_value


def find_first_occurrences(indices: np.ndarray, known_count: int = 0) -> np.ndarray:
    """Return the first row of each index from `known_count` up.

    The (rows,) `indices` must be numbered in order of first appearance.
    """
    running_maximum = np.maximum.accumulate(np.append(known_count - 1, indices))
    return np.flatnonzero(np.diff(running_maximum))


class KeyFactorizer:
    """Numbers keys in order of first appearance, across tables or chunks. 7 and 7.0 are the same key."""

    def __init__(self) -> None:
        self._indices_by_key: dict[Hashable, int] = {}

    def assign_indices(self, keys: pd.DataFrame, table_name: str) -> np.ndarray:
        """Return the (rows,) index of each row of `keys`, which has no missing value."""
        columns = [factorize_column(keys.iloc[:, position], table_name) for position in range(keys.shape[1])]
        if not columns:
            return np.zeros(len(keys), np.int64)
        key_codes = columns[0][0]
        for codes, _ in columns[1:]:
            key_codes = pd.factorize(key_codes * len(keys) + codes)[0]
        first_rows = find_first_occurrences(key_codes)
        key_columns = [values.to_numpy(object)[codes[first_rows]] for codes, values in columns]
        distinct_keys = key_columns[0] if len(columns) == 1 else zip(*key_columns, strict=True)
        known_indices = self._indices_by_key
        indices = [known_indices.setdefault(key, len(known_indices)) for key in distinct_keys]
        return np.array(indices, np.int64)[key_codes]


def factorize_keys(*tables: tuple[pd.DataFrame, str]) -> list[np.ndarray]:
    """Return the (rows,) key indices of each pair of keys and table name, in one common numbering."""
    factorizer = KeyFactorizer()
    return [factorizer.assign_indices(keys, table_name) for keys, table_name in tables]


def to_canonical_text(value: Any) -> str:
    is_integral = isinstance(value, float | Decimal) and abs(value) != np.inf and value == int(value)
    return str(int(value) if is_integral else value)


def hash_keys(keys: pd.DataFrame, first_entity: int = 0) -> np.ndarray:
    """Return a (rows,) hash that is the same in every process. Without key columns, hash the entity index."""
    if keys.shape[1] == 0:
        return pd.util.hash_array(first_entity + np.arange(len(keys))).view(np.int64)
    hashes = np.zeros(len(keys), np.uint64)
    for position in range(keys.shape[1]):
        texts = np.array([to_canonical_text(value) for value in keys.iloc[:, position].tolist()], object)
        hashes = pd.util.hash_array(hashes ^ pd.util.hash_array(texts, categorize=False))
    return hashes.view(np.int64)


def format_key(keys: pd.DataFrame, row: int) -> str:
    return ", ".join(
        f"{label}={format_value(keys.iloc[row, position])}" for position, label in enumerate(keys.columns)
    )


def try_cast_losslessly(values: pd.Series, dtype: DtypeSpec) -> pd.Series:
    """Return `values` in `dtype`, or unchanged if the cast would fail or change a value."""
    if DtypeSpec.from_series(values) == dtype:
        return values
    base_values = to_base_dtype(values)
    try:
        with np.errstate(all="ignore"):
            converted = dtype.build_series(base_values, np.arange(len(values)))
    except (ValueError, TypeError, OverflowError, pa.ArrowException):
        return values
    is_lossless = to_object_series(converted.tolist()).eq(to_object_series(base_values.tolist())).all()
    return converted if is_lossless else values
