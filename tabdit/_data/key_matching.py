"""Match foreign keys to the rows that they reference, across dtypes."""

import numpy as np
import pandas as pd

from tabdit._data.column_profile import factorize_column
from tabdit._data.dtypes import to_object_series
from tabdit._data.keys import to_canonical_text

NULL_REFERENCE = -1
DANGLING_REFERENCE = -2

_TIME_TYPES = {"date", "datetime", "datetime64"}


def _to_comparable_indexes(*columns: pd.Series) -> list[pd.Index]:
    """Return distinct values in a common type, so that 7, 7.0 and "7" are equal, as are dates and times."""
    value_types = {pd.api.types.infer_dtype(values) for values in columns} - {"empty"}
    if len(value_types) > 1 and value_types <= _TIME_TYPES:
        columns = tuple(to_object_series(list(map(pd.Timestamp, values))) for values in columns)
    elif len(value_types) > 1 and "string" in value_types:
        columns = tuple(to_object_series(list(map(to_canonical_text, values))) for values in columns)
    dtype = columns[0].dtype if len({values.dtype for values in columns}) == 1 else object
    return [pd.Index(values, dtype=dtype, tupleize_cols=False) for values in columns]


def _factorize_jointly(
    values: pd.Series, parent_values: pd.Series, table_name: str, parent_name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows,) and (parent rows,) codes in one numbering, and -1 for a missing value."""
    codes, distinct_values = factorize_column(values, table_name)
    parent_codes, distinct_parent_values = factorize_column(parent_values, parent_name)
    index, parent_index = _to_comparable_indexes(distinct_values, distinct_parent_values)
    joint_codes = pd.factorize(np.concatenate([parent_index, index]))[0]
    parent_lookup, lookup = np.split(joint_codes, [len(parent_index)])
    if index.dtype == object:
        unmatched = np.flatnonzero(lookup > parent_lookup.max(initial=-1))
        is_blank = [isinstance(value, str) and not value.strip() for value in index[unmatched]]
        lookup[unmatched[np.array(is_blank, bool)]] = -1
    return np.append(lookup, -1)[codes], np.append(parent_lookup, -1)[parent_codes]


def combine_codes(columns: list[np.ndarray]) -> np.ndarray:
    """Return one (rows,) code for each combination of (rows,) codes, and -1 where any of them is -1."""
    key_codes = columns[0]
    for codes in columns[1:]:
        pair_codes = pd.factorize(key_codes * (codes.max(initial=0) + 1) + codes)[0]
        key_codes = np.where((key_codes < 0) | (codes < 0), -1, pair_codes)
    return key_codes


def factorize_rows(keys: pd.DataFrame, table_name: str) -> np.ndarray:
    """Return the (rows,) code of each row of `keys`, and -1 where any column is missing."""
    return combine_codes([factorize_column(values, table_name)[0] for _, values in keys.items()])


def match_keys(
    keys: pd.DataFrame, parent_keys: pd.DataFrame, table_name: str, parent_name: str
) -> np.ndarray:
    """Return the (rows,) position in `parent_keys` of each row of `keys`. Columns pair up by position.

    As in SQL, a key with any missing column is a NULL_REFERENCE; so is blank text that no parent has.
    Any other key without a match is a DANGLING_REFERENCE.
    """
    columns = [
        np.concatenate(_factorize_jointly(values, parent_values, table_name, parent_name))
        for (_, values), (_, parent_values) in zip(keys.items(), parent_keys.items(), strict=True)
    ]
    joint_codes = combine_codes(columns)
    codes, parent_codes = np.split(joint_codes, [len(keys)])
    parent_rows = np.full(joint_codes.max(initial=-1) + 2, DANGLING_REFERENCE)
    parent_rows[parent_codes] = np.arange(len(parent_codes))
    parent_rows[-1] = NULL_REFERENCE
    return parent_rows[codes]


def compute_depths(parent_indices: np.ndarray) -> np.ndarray:
    """Return the (rows,) number of ancestors under a self-reference, and -1 in or below a cycle.

    A row whose entry in the (rows,) `parent_indices` is negative or its own index is a root.
    """
    rows = np.arange(len(parent_indices))
    is_root = (parent_indices < 0) | (parent_indices == rows)
    ancestors = np.where(is_root, rows, parent_indices)
    depths = (~is_root).astype(np.int64)
    # Pointer jumping: each pass doubles the distance to `ancestors`.
    for _ in range(len(rows).bit_length()):
        depths = depths + depths[ancestors]
        ancestors = ancestors[ancestors]
    return np.where(is_root[ancestors], depths, -1)
