"""Integers, floats and Decimals."""

import sys
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cache
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from tabdit._codecs.base import Codec
from tabdit._codecs.floats import fit_float_grid
from tabdit._codecs.grid import LinearGrid, LogarithmicGrid, estimate_effective_count, fit_exact_grid
from tabdit._data.column_profile import ColumnProfile
from tabdit._data.dtypes import DtypeSpec, to_base_dtype, to_object_series
from tabdit._messages import format_value
from tabdit._program.cells import MAX_ABS_CELL, NEGATIVE_INFINITY, POSITIVE_INFINITY, is_finite
from tabdit._program.column_metadata import ColumnMetadata

NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "decimal")
_MAX_EXACT_VALUES = 250


def drop_default_range(bounds: tuple[int, int]) -> tuple[int, int] | None:
    """Return `bounds` as a `ColumnMetadata.representable_range`, which is None for the full cell range."""
    return None if bounds == (-MAX_ABS_CELL, MAX_ABS_CELL) else bounds


@cache
def get_dtype_limits(dtype: DtypeSpec) -> tuple[Fraction, Fraction] | None:
    """Return the minimum and the maximum of a numeric dtype, or None for any other dtype."""
    arrow_type = dtype.arrow_type
    if arrow_type is not None and pa.types.is_decimal(arrow_type):
        max_value = (10**arrow_type.precision - 1) / Fraction(10) ** arrow_type.scale
        return -max_value, max_value
    base_dtype = to_base_dtype(dtype.cast_values(to_object_series([]))).dtype
    if base_dtype.kind in "iu":
        return Fraction(int(np.iinfo(base_dtype).min)), Fraction(int(np.iinfo(base_dtype).max))
    if base_dtype.kind == "f":
        max_value = Fraction(min(float(np.finfo(base_dtype).max), sys.float_info.max))
        return -max_value, max_value
    return None


def _is_infinite(numbers: np.ndarray) -> np.ndarray:
    return (numbers == np.inf) | (numbers == -np.inf)


class NumericCodec(Codec, frozen=True, tag="numeric"):
    grid: LinearGrid | LogarithmicGrid
    # "float32" is for float32 values that are stored in a wider dtype, with their rounding error.
    value_type: Literal["integer", "float", "float32", "decimal"]
    # The (cell, value) pairs of common floats that are finer than the grid, such as 1/3.
    exact_values: tuple[tuple[int, float], ...] = ()

    @property
    def metadata(self) -> ColumnMetadata:
        limits = get_dtype_limits(self.dtype)
        cell_range = drop_default_range(self.grid.get_cell_range(*limits)) if limits else None
        if isinstance(self.grid, LogarithmicGrid):
            return ColumnMetadata(self.name, "number", representable_range=cell_range)
        step = self.grid.step * self.grid.unit
        origin = self.grid.origin * self.grid.unit
        return ColumnMetadata(self.name, "number", step=step, origin=origin, representable_range=cell_range)

    @property
    def details(self) -> str:
        if isinstance(self.grid, LogarithmicGrid):
            return f"{self.grid.significant_digits} significant digits"
        step = Decimal(f"{self.grid.step}e{self.grid.exponent}")
        offset = Decimal(f"{self.grid.origin % self.grid.step}e{self.grid.exponent}")
        return f"steps of {step:g} from {offset:g}" if offset else f"steps of {step:g}"

    def _to_decimal(self, value: object) -> Decimal:
        try:
            return Decimal(int(value) if isinstance(value, bool) else str(value))
        except InvalidOperation:
            raise ValueError(
                f"{self.location} held numbers in training, but now holds {format_value(value)}. "
                "Convert it with pandas.to_numeric."
            ) from None

    def _encode_distinct(self, distinct_values: pd.Series) -> np.ndarray:
        numbers = distinct_values.to_numpy()
        if numbers.dtype.kind not in "iufb":
            numbers = np.array([self._to_decimal(value) for value in distinct_values], object)
        is_infinite = _is_infinite(numbers)
        cells = np.where(numbers > 0, POSITIVE_INFINITY, NEGATIVE_INFINITY)
        cell_range = self.metadata.representable_range or (-MAX_ABS_CELL, MAX_ABS_CELL)
        cells[~is_infinite] = self.grid.encode_numbers(numbers[~is_infinite]).clip(*cell_range)
        return cells

    def _decode_integers(self, cells: np.ndarray) -> pd.Series:
        if isinstance(self.grid, LinearGrid) and self.grid.exponent == 0:
            return pd.Series(self.grid.decode_units(cells))
        return to_object_series([int(number) for number in self.grid.decode_decimals(cells)])

    def decode_numbers(self, cells: np.ndarray) -> pd.Series:
        if self.value_type == "integer":
            return self._decode_integers(cells)
        is_finite_cell = is_finite(cells)
        numbers = np.where(cells == POSITIVE_INFINITY, np.inf, -np.inf)
        if self.value_type == "decimal":
            numbers = np.array([Decimal(number) for number in numbers], object)
            numbers[is_finite_cell] = self.grid.decode_decimals(cells[is_finite_cell])
        else:
            numbers[is_finite_cell] = self.grid.decode_floats(cells[is_finite_cell])
        if self.exact_values:
            exact_cells, exact_numbers = zip(*self.exact_values, strict=True)
            indices = pd.Index(exact_cells).get_indexer(cells)
            numbers[indices >= 0] = np.array(exact_numbers)[indices[indices >= 0]]
        if self.value_type == "float32":
            numbers = numbers.astype(np.float32).astype(np.float64)
        return pd.Series(numbers)

    def _decode_distinct(self, distinct_cells: np.ndarray, codes: np.ndarray) -> pd.Series:
        return self.dtype.build_series(self.decode_numbers(distinct_cells), codes)


def _add_exact_values(codec: NumericCodec, profile: ColumnProfile) -> NumericCodec:
    values = profile.distinct_values
    cells = codec.encode_factorized(np.arange(len(values)), values)
    numbers = values.to_numpy(np.float64)
    decoded_numbers = codec.decode_numbers(cells).to_numpy()
    # Neither a rounding error such as that of 0.1 + 0.2 nor a value far from a coarse grid is preserved.
    is_near_grid = np.isclose(decoded_numbers, numbers, rtol=1e-5, atol=0)
    is_on_grid = np.isclose(decoded_numbers, numbers, rtol=1e-12, atol=0)
    has_unique_cell = ~pd.Index(cells).duplicated(keep=False)
    is_stored = (
        is_near_grid & ~is_on_grid & has_unique_cell & profile.is_common & (values.dtype.itemsize >= 8)
    )
    exact_values = zip(cells[is_stored].tolist(), numbers[is_stored].tolist(), strict=True)
    return replace(codec, exact_values=tuple(sorted(exact_values)))


def fit_numeric_codec(profile: ColumnProfile) -> NumericCodec:
    numbers = profile.distinct_values.to_numpy()
    effective_count = estimate_effective_count(profile)
    if profile.inferred_type in ("integer", "boolean"):
        if numbers.dtype == object:
            numbers = np.array([int(number) for number in numbers], object)
        grid = fit_exact_grid(numbers, 0, effective_count)
        return NumericCodec(*profile.codec_base_fields, grid, "integer")
    numbers = numbers[~_is_infinite(numbers)]
    if profile.inferred_type == "decimal":
        exponents = [int(Decimal(str(number)).as_tuple().exponent) for number in numbers]
        grid = fit_exact_grid(numbers, min([0, *exponents]), effective_count)
        return NumericCodec(*profile.codec_base_fields, grid, "decimal")
    floats = numbers.astype(float) if numbers.dtype == object else numbers
    grid, is_float32 = fit_float_grid(floats, effective_count)
    codec = NumericCodec(*profile.codec_base_fields, grid, "float32" if is_float32 else "float")
    return _add_exact_values(codec, profile) if len(numbers) <= _MAX_EXACT_VALUES else codec
