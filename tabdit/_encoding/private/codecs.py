"""Build codecs from a column's label and dtype, and from released values."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from tabdit._codecs import ColumnCodec
from tabdit._codecs.formatted.codec import FormattedCodec
from tabdit._codecs.formatted.number_format import NumberFormat
from tabdit._codecs.formatted.time_format import TimeFormat
from tabdit._codecs.grid import LinearGrid
from tabdit._codecs.id_generators import SequentialIds
from tabdit._codecs.identifier import IdentifierCodec
from tabdit._codecs.numeric import NumericCodec
from tabdit._codecs.pii.labels import is_name_label, is_personal_id_label
from tabdit._codecs.time import TimeCodec, TimeValueType
from tabdit._data.dtypes import DtypeSpec
from tabdit._data.scalars import get_zone_name
from tabdit._encoding.private.values import ColumnValues, ValueType
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, TimeGrid

# The table's name, the column's name and its dtype.
type BaseFields = tuple[str, str, DtypeSpec]

# Generated IDs cannot avoid the real ones, which are not released. These forms make a collision unlikely.
_TEXT_ID_FORMAT = ("synthetic-", 7, "")
_FIRST_WIDE_INTEGER_ID = 9 * 10**11
_FIRST_INTEGER_ID = 2 * 10**9
_TEXT_DTYPE = DtypeSpec("object")
_NANOSECOND_DATES = ("1677-09-22", "2262-04-11")
_ALL_DATES = ("0001-01-01", "9999-12-31")


def is_personal_label(column: ColumnValues, value_type: ValueType) -> bool:
    """Return whether the label shows that a column holds the names or IDs of persons."""
    is_text = value_type == ValueType.OTHER and column.can_hold_text
    if is_text and is_name_label(column.label):
        return True
    return (is_text or column.base_dtype.kind in "iu") and is_personal_id_label(column.label)


def make_identifier_codec(column: ColumnValues, table_name: str) -> IdentifierCodec:
    """Return a codec that generates consecutive IDs in the column's dtype."""
    dtype = column.base_dtype
    base_fields = (table_name, str(column.label), column.dtype)
    if dtype.kind in "iuf":
        is_int32 = dtype.kind != "f" and dtype.itemsize == 4
        start = _FIRST_WIDE_INTEGER_ID if dtype.itemsize == 8 else _FIRST_INTEGER_ID if is_int32 else 0
        return IdentifierCodec(*base_fields, SequentialIds(start))
    if column.values.dtype.kind in "Mm" and column.dtype.arrow_type is None:
        return IdentifierCodec(*base_fields, SequentialIds(0))
    if not column.can_hold_text:
        base_fields = (table_name, str(column.label), _TEXT_DTYPE)
    return IdentifierCodec(*base_fields, SequentialIds(0, _TEXT_ID_FORMAT))


def make_number_codec(
    base_fields: BaseFields, value_type: ValueType, decimal_count: int
) -> tuple[ColumnCodec, int]:
    """Return the codec of numbers with `decimal_count` decimals, and the decimals that its dtype keeps."""
    table_name, name, dtype = base_fields
    if dtype.arrow_type is not None and pa.types.is_decimal(dtype.arrow_type):
        decimal_count = min(decimal_count, max(dtype.arrow_type.scale, 0))
    grid = LinearGrid(-decimal_count)
    if value_type == ValueType.NUMBER_TEXT:
        inner_codec = NumericCodec(table_name, name, _TEXT_DTYPE, grid, "decimal")
        number_format = NumberFormat(".", ",", "", ("", ""), ("-", ""), min_decimals=decimal_count)
        return FormattedCodec(*base_fields, inner_codec, (number_format,)), decimal_count
    if value_type == ValueType.DECIMAL:
        return NumericCodec(*base_fields, grid, "decimal"), decimal_count
    is_integer = dtype.name == "object" and decimal_count == 0
    return NumericCodec(*base_fields, grid, "integer" if is_integer else "float"), decimal_count


def make_time_codec(
    base_fields: BaseFields, base_dtype: Any, value_type: ValueType, grid: TimeGrid
) -> ColumnCodec:
    """Return the codec of times on `grid`. `base_dtype` is that of `to_base_dtype`."""
    kind: TimeValueType = "datetime64"
    unit = "us"
    zone = None
    if isinstance(base_dtype, pd.PeriodDtype):
        kind = "period"
        unit = pd.PeriodIndex([], dtype=base_dtype).freqstr
    elif isinstance(base_dtype, pd.DatetimeTZDtype):
        unit = base_dtype.unit
        zone = get_zone_name(base_dtype.tz)
    elif base_dtype.kind == "M":
        unit, _ = np.datetime_data(base_dtype)
    elif value_type == ValueType.DATE:
        kind = "date"
    elif value_type == ValueType.DATETIME:
        kind = "datetime"
    first, last = np.array(_NANOSECOND_DATES if unit == "ns" else _ALL_DATES, "datetime64[us]").astype(
        np.int64
    )
    codec = TimeCodec(*base_fields, grid, kind, unit, (int(first), int(last)), zone)
    if value_type in (ValueType.DATE, ValueType.DATETIME):
        return codec
    time_format = TimeFormat("%Y-%m-%d")
    if grid.step_microseconds < MICROSECONDS_PER_DAY or value_type == ValueType.TIME_TEXT_WITH_T:
        separator = "T" if value_type == ValueType.TIME_TEXT_WITH_T else " "
        decimal_count = {1: 6, 1000: 3}.get(grid.step_microseconds, 0)
        time_format = TimeFormat("%Y-%m-%d", f"{separator}%H:%M:%S", decimal_count)
    inner_codec = replace(codec, dtype=DtypeSpec("datetime64[us]"))
    return FormattedCodec(*base_fields, inner_codec, (time_format,))
