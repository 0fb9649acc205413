"""Convert columns between pandas and the values of a database driver."""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from tabdit._data.column_profile import factorize_column
from tabdit._data.dtypes import to_object_series

_ISO_TIME_PATTERN = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?"
# The lengths of an ISO 8601 text to the day, second, millisecond and microsecond, by NumPy unit.
_ISO_LENGTHS = {"D": 10, "s": 19, "ms": 23, "us": 26}
_EMPTY_DTYPES: list[tuple[Any, str]] = [
    (sa.Boolean, "boolean"),
    (sa.Integer, "Int64"),
    (sa.Numeric | sa.Float, "float64"),
    (sa.Date | sa.DateTime, "datetime64[us]"),
    (sa.String, "str"),
]

type SqlType = sa.types.TypeEngine[Any]


def fits_float(value: Decimal) -> bool:
    return not value.is_finite() or Decimal(repr(float(value))) == value


def _parse_times(texts: pd.Series, column_type: SqlType) -> pd.Series:
    """Return ISO 8601 `texts` as times. A column with any other text stays text, which the codecs parse."""
    has_zone = getattr(column_type, "timezone", False)
    if texts.dropna().str.fullmatch(_ISO_TIME_PATTERN + (r"\+00" if has_zone else "")).all():
        with suppress(ValueError):
            return pd.to_datetime(texts, format="ISO8601", utc=has_zone).dt.as_unit("us")
    return texts


def _convert_decimals(values: pd.Series) -> pd.Series:
    """Return integers or floats, unless that would change a value."""
    decimals = values.dropna()
    if all(value.as_tuple().exponent == 0 and abs(value) < 2**63 for value in decimals):
        integers = [None if value is None else int(value) for value in values]
        return pd.Series(integers, dtype="Int64" if values.hasnans else "int64")
    return values.astype("float64") if all(map(fits_float, set(decimals))) else values


def to_series(driver_values: Sequence[Any], column_type: SqlType) -> pd.Series:
    """Return the values in a pandas dtype. It follows from the values, since SQLite enforces no types."""
    values = to_object_series(driver_values)
    value_type = pd.api.types.infer_dtype(values)
    if values.isna().all():
        dtypes = (dtype for sql_type, dtype in _EMPTY_DTYPES if isinstance(column_type, sql_type))
        return values.astype(next(dtypes, object))
    if value_type == "boolean" or (isinstance(column_type, sa.Boolean) and set(values) <= {0, 1, None}):
        return values.astype("boolean" if values.hasnans else bool)
    if value_type == "integer":
        return values.astype("Int64" if values.hasnans else "int64")
    if value_type in ("floating", "mixed-integer-float"):
        return values.astype("float64")
    if value_type == "decimal":
        return _convert_decimals(values)
    if value_type == "string":
        texts = values.astype("str")
        return _parse_times(texts, column_type) if isinstance(column_type, sa.Date | sa.DateTime) else texts
    return values.infer_objects()


def _format_times(times: pd.Series, column_type: SqlType, example: str) -> list[str]:
    """Return ISO 8601 texts in the format of `example`, with more digits only if a value needs them."""
    suffix = "+00:00" if times.dt.tz else ""
    instants = (times.dt.tz_convert(None) if times.dt.tz else times).to_numpy("datetime64[us]")
    exact_length = next(
        length for unit, length in _ISO_LENGTHS.items() if (instants.astype(f"M8[{unit}]") == instants).all()
    )
    default_length = _ISO_LENGTHS["s" if suffix or isinstance(column_type, sa.DateTime) else "D"]
    length = max(exact_length, len(example) or default_length)
    separator = "T" if "T" in example else " "
    return [
        text[:length].replace("T", separator) + suffix for text in np.datetime_as_string(instants).tolist()
    ]


def _to_driver_value(value: Any, column_type: SqlType, is_sqlite: bool) -> Any:
    if isinstance(value, np.generic):
        value = pd.Series([value]).tolist()[0]
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, int | float | Decimal):
        if isinstance(column_type, sa.Boolean) and value in (0, 1):
            return bool(value)
        if isinstance(column_type, sa.Integer) and float(value).is_integer():
            return int(value)
        if isinstance(value, float):
            is_exact_type = isinstance(column_type, sa.Numeric) and not isinstance(column_type, sa.Float)
            return Decimal(repr(value)) if is_exact_type and not is_sqlite else value
        return str(value) if isinstance(value, Decimal) or abs(value) >= 2**63 else value
    if is_sqlite or not isinstance(value, dt.date | dt.time | dt.timedelta):
        return str(value)
    if isinstance(value, pd.Timestamp):
        return value.to_pydatetime(warn=False)
    return value.to_pytimedelta() if isinstance(value, pd.Timedelta) else value


def to_driver_values(
    values: pd.Series, table_name: str, column_type: SqlType, *, is_sqlite: bool, time_example: str = ""
) -> np.ndarray:
    """Return the (rows,) built-in objects that a driver accepts, and None for a missing value."""
    codes, distinct_values = factorize_column(values, table_name)
    if distinct_values.dtype == np.float32:
        distinct_values = distinct_values.astype(str).astype(float)  # 0.1, and not 0.10000000149
    driver_values: list[Any]
    if is_sqlite and distinct_values.dtype.kind == "M":
        driver_values = _format_times(distinct_values, column_type, time_example)
    else:
        driver_values = [_to_driver_value(value, column_type, is_sqlite) for value in distinct_values]
    return np.array([*driver_values, None], object)[codes]
