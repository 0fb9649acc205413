"""Convert a column to a base dtype, and build new values in its original dtype."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct

from tabdit._data.scalars import get_zone_name

_MISSING_VALUES_BY_TEXT = {str(value): value for value in (None, pd.NA, pd.NaT)}


def to_object_series(values: Any) -> pd.Series:
    """Return a Series of dtype object, without pandas' dtype inference."""
    return pd.Series(values, dtype=object)


def to_base_dtype(values: pd.Series) -> pd.Series:
    """Return non-missing `values` in their NumPy or basic pandas dtype, with text as objects."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return to_base_dtype(pd.Series(dtype.categories.take(values.cat.codes), dtype=dtype.categories.dtype))
    if isinstance(dtype, pd.ArrowDtype):
        array = pa.array(values)
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        return to_base_dtype(array.to_pandas())
    if isinstance(dtype, pd.StringDtype):
        return to_object_series(values.to_numpy(object))
    if isinstance(dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    return values.astype(dtype.numpy_dtype) if hasattr(dtype, "numpy_dtype") else values


class DtypeSpec(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A column's dtype. For a categorical it stores the dtype of the categories, never the categories."""

    name: str
    arrow_schema: bytes | None = None  # a schema with one field of this type
    is_categorical: bool = False
    is_ordered: bool = False
    missing_value_text: str = "nan"  # str() of the missing value in an object column

    @classmethod
    def from_series(cls, values: pd.Series) -> "DtypeSpec":
        dtype = values.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            category_spec = cls.from_series(pd.Series([], dtype=dtype.categories.dtype))
            return cls(
                category_spec.name,
                category_spec.arrow_schema,
                is_categorical=True,
                is_ordered=bool(dtype.ordered),
            )
        if isinstance(dtype, pd.ArrowDtype):
            return cls(str(dtype), pa.schema([("", dtype.pyarrow_dtype)]).serialize().to_pybytes())
        if isinstance(dtype, pd.DatetimeTZDtype):
            return cls(f"datetime64[{dtype.unit}, {get_zone_name(dtype.tz)}]")
        if isinstance(dtype, pd.StringDtype) and dtype.name == "string":
            return cls(f"string[{dtype.storage}]")
        if pd.api.types.is_object_dtype(dtype):
            return cls("object", missing_value_text=str(next(iter(values[values.isna()]), None)))
        return cls(str(dtype))

    def __str__(self) -> str:
        return "category" if self.is_categorical else self.name

    @property
    def arrow_type(self) -> pa.DataType | None:
        return pa.ipc.read_schema(pa.py_buffer(self.arrow_schema)).types[0] if self.arrow_schema else None

    def cast_values(self, values: pd.Series) -> pd.Series:
        """Return base-dtype `values` in this dtype or, for a categorical, in that of its categories."""
        arrow_type = self.arrow_type
        if arrow_type is None:
            return values.astype(self.name)
        is_dictionary = pa.types.is_dictionary(arrow_type)
        value_type = arrow_type.value_type if is_dictionary else arrow_type
        input_type = value_type if values.dtype == object else None
        array = pa.array(values, input_type, from_pandas=True).cast(value_type)
        if is_dictionary:
            array = array.dictionary_encode().cast(arrow_type)
        return pd.Series(pd.arrays.ArrowExtensionArray(array))

    def build_series(self, distinct_values: pd.Series, codes: np.ndarray) -> pd.Series:
        """Return `distinct_values[codes]` in this dtype, missing where the (rows,) code is -1."""
        values = self.cast_values(distinct_values)
        if self.is_categorical:
            category_codes, unique_values = pd.factorize(values)
            categories = pd.Index(unique_values, dtype=values.dtype)
            row_codes = np.append(category_codes, -1)[codes]
            return pd.Series(pd.Categorical.from_codes(row_codes, categories, self.is_ordered))
        if values.dtype == object:
            missing_value = _MISSING_VALUES_BY_TEXT.get(self.missing_value_text, np.nan)
            lookup_table = np.append(values.to_numpy(), np.array([missing_value], object))
            return to_object_series(lookup_table[codes])
        return pd.Series(values.array.take(codes, allow_fill=True))
