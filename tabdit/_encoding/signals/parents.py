"""Encode the parent rows that condition a denoiser."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._data.column_profile import ColumnProfile, factorize_column
from tabdit._data.keys import hash_keys
from tabdit._data.scalars import PackedScalar, pack_scalar, unpack_scalar
from tabdit._data.signal_rows import get_column, has_numbers, read_numbers
from tabdit._data.table_names import DEFAULT_PARENT_NAME
from tabdit._privacy.policy import PrivacyPolicy

# Numbers become integer codes with this many significant digits, for `PrivacyPolicy.estimate_bounds`.
_CODE_DIGITS = 14
_MAX_SCORE = 2


class ParentColumn(Struct, frozen=True, forbid_unknown_fields=True):
    """Each common value has a token, and a number also has a score. Token 0 is any other value."""

    label: PackedScalar
    value_hashes: list[int]
    bounds: tuple[float, float] | None

    @property
    def token_count(self) -> int:
        return len(self.value_hashes) + 1

    def encode_values(self, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the (entities,) tokens and scores of `values`."""
        codes, distinct_values = factorize_column(values, DEFAULT_PARENT_NAME)
        value_tokens = pd.Index(self.value_hashes).get_indexer(hash_keys(distinct_values.to_frame())) + 1
        tokens = np.append(value_tokens, 0)[codes]
        if self.bounds is None:
            return tokens, np.zeros(len(values))
        scores = np.interp(read_numbers(values, DEFAULT_PARENT_NAME), self.bounds, (-_MAX_SCORE, _MAX_SCORE))
        return tokens, np.nan_to_num(scores)


def _fit_bounds(values: pd.Series, policy: PrivacyPolicy) -> tuple[float, float] | None:
    if not has_numbers(values):
        return None
    numbers = read_numbers(values.dropna(), DEFAULT_PARENT_NAME)
    if len(numbers) < policy.min_range_support or not numbers.any():
        return None
    step = 10.0 ** (math.floor(math.log10(np.abs(numbers).max())) - _CODE_DIGITS)
    low, high = policy.estimate_bounds(np.rint(numbers / step).astype(np.int64), np.arange(len(numbers)))
    return (low * step, high * step) if low < high else None


def fit_parent_columns(parent: pd.DataFrame, policy: PrivacyPolicy) -> list[ParentColumn]:
    """Return the columns of `parent`, one row per entity, that have anything that `policy` releases."""
    columns = []
    for label, values in parent.items():
        profile = ColumnProfile.from_entity_values(values, DEFAULT_PARENT_NAME, policy)
        value_hashes = np.unique(hash_keys(profile.distinct_values[profile.is_common].to_frame()))
        bounds = _fit_bounds(values, policy)
        if len(value_hashes) or bounds:
            columns.append(ParentColumn(pack_scalar(label), value_hashes.tolist(), bounds))
    if parent.shape[1] and not columns:
        warnings.warn(
            f"Table {DEFAULT_PARENT_NAME!r} has no effect, because none of its values occurs in "
            f"min_entities={policy.min_entities} series. To condition on rarer values, lower min_entities.",
            stacklevel=4,
        )
    return columns


def encode_parents(
    columns: Sequence[ParentColumn], parent: pd.DataFrame, *, is_known: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (entities, columns) tokens and scores. Without `is_known`, all values count as missing."""
    tokens = np.zeros((len(parent), len(columns)), np.int64)
    scores = np.zeros(tokens.shape, np.float32)
    for index, column in enumerate(columns if is_known else []):
        values = get_column(parent, unpack_scalar(column.label), DEFAULT_PARENT_NAME)
        tokens[:, index], scores[:, index] = column.encode_values(values)
    return tokens, scores
