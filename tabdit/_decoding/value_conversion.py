"""Convert values between a column's training type and the type that the user now passes.

The two can differ: dates as text, text as numbers, or another time zone.
"""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs import ColumnCodec
from tabdit._codecs.categorical import CategoricalCodec
from tabdit._codecs.formatted.codec import FormattedCodec
from tabdit._codecs.numeric import NUMERIC_TYPES, NumericCodec
from tabdit._codecs.time import TimeCodec
from tabdit._data.column_profile import infer_value_type, to_texts
from tabdit._data.dtypes import DtypeSpec, to_base_dtype, to_object_series
from tabdit._data.keys import try_cast_losslessly
from tabdit._program.cells import is_finite
from tabdit._program.time_grid import TimeGrid

_TEXT_TYPES = ("string", "mixed", "mixed-integer")


def decode_matching_dtype(observed: pd.Series, codec: ColumnCodec, cells: np.ndarray) -> pd.Series:
    """Decode the (rows,) `cells` to values of the same type as the user's `observed` column."""
    present_values = to_base_dtype(observed.dropna())
    value_type = infer_value_type(present_values) if len(present_values) else None
    if isinstance(codec, FormattedCodec) and value_type:
        is_formatted_integer = codec.is_stored_as_integers and value_type in NUMERIC_TYPES
        if value_type not in _TEXT_TYPES and not is_formatted_integer:
            codec = codec.inner_codec

    if value_type in ("date", "datetime64") and isinstance(codec, TimeCodec) and codec.value_type != "period":
        decoded = pd.to_datetime(codec.decode_times(cells))
        if value_type == "date":
            decoded = decoded.dt.date
        elif _has_time_zone(decoded) != _has_time_zone(present_values):
            decoded = decoded.dt.tz_localize(
                present_values.dt.tz, ambiguous=True, nonexistent="shift_forward"
            )
    else:
        decoded = _decode_cells(codec, cells)

    if value_type == "string" and not has_text_values(decoded):
        if decoded.dtype.kind == "f":
            decoded = to_object_series(to_texts(to_base_dtype(decoded)))
        else:
            decoded = decoded.astype(str)
    elif observed.dtype.kind in "iuf" and value_type and decoded.dtype.kind == "O":
        decoded = _try_to_numeric(decoded)
    if observed.dtype.kind == "f" and decoded.dtype.kind in "iuf":
        return decoded.astype(observed.dtype)
    return try_cast_losslessly(decoded, DtypeSpec.from_series(observed))


def cast_to_training_dtype(values: pd.Series, codec: ColumnCodec) -> pd.Series:
    """Return the non-missing `values` in the training dtype of `codec`, if the conversion is lossless."""
    values = values.reset_index(drop=True)
    cast_values = try_cast_losslessly(values, codec.dtype)
    # The object dtype holds values of any type, so a match proves nothing.
    if DtypeSpec.from_series(cast_values) == codec.dtype and cast_values.dtype != object:
        return cast_values
    if isinstance(codec, CategoricalCodec):
        cells = codec.encode(values)
        has_category = is_finite(cells) & (cells != codec.metadata.placeholder_code)
        objects = values.to_numpy(object, copy=True)
        objects[has_category] = _decode_cells(codec, cells[has_category]).to_numpy(object)
        return try_cast_losslessly(to_object_series(objects).infer_objects(), codec.dtype)
    is_text = has_text_values(values)
    if isinstance(codec, NumericCodec) and is_text:
        return try_cast_losslessly(_try_to_numeric(values), codec.dtype)
    if isinstance(codec, TimeCodec) and (
        values.dtype.kind != "M" or _has_time_zone(values) != bool(codec.zone)
    ):
        exact_codec = replace(codec, time_grid=TimeGrid("us"), roll_direction=None, uses_local_time=False)
        return _decode_cells(exact_codec, exact_codec.encode(values))
    if codec.metadata.kind == "identifier":
        return cast_values
    round_tripped = _decode_cells(codec, codec.encode(values))
    if has_text_values(round_tripped) != is_text and round_tripped.notna().all():
        return round_tripped
    return cast_values


def _decode_cells(codec: ColumnCodec, cells: np.ndarray) -> pd.Series:
    return codec.decode(cells, np.random.default_rng(0))


def has_text_values(values: pd.Series) -> bool:
    return infer_value_type(to_base_dtype(values.dropna())) == "string"


def _has_time_zone(times: pd.Series) -> bool:
    return times.dt.tz is not None


def _try_to_numeric(values: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(to_base_dtype(values), errors="coerce")
    return numbers if numbers.notna().all() else values
