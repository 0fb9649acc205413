"""A column as its distinct values and a code for each row, with the statistics that codecs are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from tabdit._data.dtypes import DtypeSpec, to_base_dtype, to_object_series
from tabdit._data.scalars import SERIALIZABLE_TYPES
from tabdit._messages import format_column_location, format_count, format_value
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.support import count_support

_CONTAINER_TYPES = (list, tuple, dict, set, frozenset, np.ndarray)
_NULL_MARKERS = {
    *("", "-", "--", "---", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"),
    *("null", "\\n", "none", "nil", "unknown", "missing", "0000-00-00", "0000-00-00 00:00:00"),
}


def _check_scalar_values(values: pd.Series, location: str) -> None:
    value_types = set(map(type, values.dropna().to_numpy()))
    invalid_types = {
        value_type
        for value_type in value_types
        if issubclass(value_type, _CONTAINER_TYPES) or not issubclass(value_type, SERIALIZABLE_TYPES)
    }
    if not invalid_types:
        return
    invalid_values = [value for value in values if type(value) in invalid_types]
    example = invalid_values[0]
    if isinstance(example, _CONTAINER_TYPES):
        hint = "Split it into columns of single values, use DataFrame.explode, or drop it."
    else:
        hint = "Convert them to text or numbers, for example with .map(str), or drop the column."
    raise ValueError(
        f"{location} holds {type(example).__name__} objects in {format_count(len(invalid_values), 'row')}, "
        f"such as {format_value(example)}. {hint}"
    )


def factorize_column(values: pd.Series, table_name: str) -> tuple[np.ndarray, pd.Series]:
    """Return the (rows,) codes, -1 for a missing value, and the distinct values in their base dtype."""
    if values.dtype in (np.float64, np.int64):
        # The general path costs a millisecond, which dominates the schema inference of a wide table.
        codes, uniques = pd.factorize(values.to_numpy())
        return codes, pd.Series(uniques)
    location = format_column_location(values.name, table_name)
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.type in (list, dict):
        values = to_object_series(values.tolist())
    if values.dtype == object:
        _check_scalar_values(values, location)
    if values.dtype in ("float16", "halffloat[pyarrow]"):
        values = values.astype("float32")
    if values.isna().all():
        return np.full(len(values), -1), to_base_dtype(values.iloc[:0].reset_index(drop=True))
    codes, uniques = pd.factorize(values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array)
    distinct_values = to_base_dtype(pd.Series(uniques, dtype=values.dtype))
    if isinstance(values.dtype, pd.CategoricalDtype) and distinct_values.dtype == object:
        _check_scalar_values(distinct_values, location)
    is_present = distinct_values.notna().to_numpy()  # Arrow distinguishes NaN from null
    return filter_codes(codes, is_present), distinct_values[is_present].reset_index(drop=True)


def filter_codes(codes: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Renumber the (rows,) `codes`, so that values outside the (values,) mask `is_kept` are missing."""
    if is_kept.all():
        return codes
    new_codes = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
    return np.append(new_codes, -1)[codes]


def infer_value_type(distinct_values: pd.Series) -> str:
    """Return `pandas.api.types.infer_dtype`, or "decimal" for a mix of Decimal, int and float."""
    value_type = pd.api.types.infer_dtype(distinct_values)
    if value_type in ("mixed", "mixed-integer") and set(map(type, distinct_values)) <= {Decimal, int, float}:
        return "decimal"
    return value_type


def is_null_marker(texts: Sequence[object]) -> np.ndarray:
    """Return the mask of the `texts` that conventionally denote a missing value."""
    return np.array([isinstance(text, str) and text.strip().lower() in _NULL_MARKERS for text in texts], bool)


def to_texts(distinct_values: pd.Series) -> list[str]:
    """Return the values as texts, integral floats without a fractional part."""
    values = distinct_values.tolist()
    if infer_value_type(distinct_values) == "string":
        return values
    return [str(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values]


@dataclass
class ColumnProfile:
    """The input for fitting a codec."""

    values: pd.Series
    table_name: str
    codes: np.ndarray  # (rows,) indices into `distinct_values`, -1 for a missing value
    distinct_values: pd.Series
    privacy_units: np.ndarray  # (rows,)
    entity_indices: np.ndarray  # (rows,)
    policy: PrivacyPolicy

    @classmethod
    def from_entity_values(cls, values: pd.Series, table_name: str, policy: PrivacyPolicy) -> "ColumnProfile":
        """Return the profile of a column in which each row is an entity and a privacy unit."""
        codes, distinct_values = factorize_column(values, table_name)
        entity_indices = np.arange(len(values))
        return cls(values, table_name, codes, distinct_values, entity_indices, entity_indices, policy)

    @property
    def location(self) -> str:
        return format_column_location(self.values.name, self.table_name)

    @property
    def codec_base_fields(self) -> tuple[str, str, DtypeSpec]:
        """The fields of the `Codec` base class, in order."""
        return self.table_name, str(self.values.name), DtypeSpec.from_series(self.values)

    def filter_values(self, is_selected: np.ndarray) -> "ColumnProfile":
        """Return the profile in which the values outside the (values,) mask `is_selected` are missing."""
        distinct_values = self.distinct_values[is_selected].reset_index(drop=True)
        return replace(self, codes=filter_codes(self.codes, is_selected), distinct_values=distinct_values)

    def count_privacy_units(self, is_selected: np.ndarray) -> int:
        """Return the number of privacy units that have any value in the (values,) mask `is_selected`."""
        is_selected_row = np.append(is_selected, False)[self.codes]
        return self.policy.count_row_support(is_selected_row, self.privacy_units, self.entity_indices)

    @cached_property
    def inferred_type(self) -> str:
        return infer_value_type(self.distinct_values)

    @cached_property
    def is_present(self) -> np.ndarray:
        return self.codes >= 0

    @cached_property
    def row_counts(self) -> np.ndarray:
        """(values,) the number of rows with each distinct value."""
        return np.bincount(self.codes[self.is_present], minlength=len(self.distinct_values))

    @cached_property
    def support(self) -> np.ndarray:
        """(values,) the number of privacy units with each distinct value."""
        return count_support(self.codes[self.is_present], self.privacy_units[self.is_present])[1]

    @cached_property
    def is_common(self) -> np.ndarray:
        return self.policy.select_categories(self.support)

    @property
    def is_mostly_common(self) -> bool:
        """Whether most rows would keep their values as categories."""
        return bool(self.row_counts[self.is_common].sum() >= self.row_counts.sum() / 2)
