"""Standardize the columns that a denoiser filters, and restore their units and dtypes."""

from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct
from pandas.api import types

from tabdit._data.scalars import PackedScalar

_BLOCK_SIZE = 512
_MAX_BLOCK_COUNT = 2048
# Keeps the squares of standardized values within float32.
_MAX_STANDARDIZED_VALUE = 1e9
# At this standard deviation, rounding to integers adds an error 37 dB below the signal.
_MIN_ROUNDED_SCALE = 20


class Scaling(Struct, frozen=True, forbid_unknown_fields=True):
    center: float
    scale: float

    @classmethod
    def from_values(cls, values: np.ndarray, entity_indices: np.ndarray) -> "Scaling":
        """Return the median of the sorted (rows,) `values`, and their standard deviation within blocks.

        That ignores the differences in level between series. It is 0 if every series is constant.
        """
        present_rows = np.flatnonzero(~np.isnan(values))
        block_starts = np.arange(0, len(present_rows), _BLOCK_SIZE)
        block_starts = block_starts[:: -(-len(block_starts) // _MAX_BLOCK_COUNT)]
        indices = (block_starts[:, None] + np.arange(_BLOCK_SIZE)).ravel()
        indices = indices[indices < len(present_rows)]
        rows = present_rows[indices]
        center = np.median(values[rows])
        magnitude = np.abs(values[rows] - center).max() or 1
        normalized = pd.Series((values[rows] - center) / magnitude)
        block_means = normalized.groupby([indices // _BLOCK_SIZE, entity_indices[rows]]).transform("mean")
        relative_scale = (normalized - block_means).std(ddof=0)
        return cls(float(center), float(magnitude * relative_scale) if relative_scale > 1e-12 else 0.0)

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        standardized = (values - self.center) / self.scale
        return standardized.clip(-_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE).astype(np.float32)


class Channel(Struct, frozen=True, forbid_unknown_fields=True):
    label: PackedScalar
    clean_scaling: Scaling
    noisy_scaling: Scaling

    def restore_values(self, standardized: np.ndarray, input_dtype: Any) -> pd.Series:
        """Return (rows,) `standardized` clean values in their unit, and in `input_dtype` if it holds them."""
        values = pd.Series(standardized.astype(float) * self.clean_scaling.scale + self.clean_scaling.center)
        if types.is_float_dtype(input_dtype):
            return values.astype(input_dtype)
        if not types.is_integer_dtype(input_dtype):
            return values
        limits = np.iinfo(getattr(input_dtype, "numpy_dtype", input_dtype))
        rounded = values.round()
        is_in_range = rounded.dropna().between(limits.min, limits.max).all()
        if self.clean_scaling.scale >= _MIN_ROUNDED_SCALE and is_in_range:
            return rounded.astype(input_dtype)
        return values if isinstance(input_dtype, np.dtype) else values.astype("Float64")
