"""Convert the plain numbers and booleans among a CSV file's columns of text.

Dates and formatted numbers stay text, which the codecs parse and write back in the same format.
"""

import datetime
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd
from msgspec.structs import replace

from tabdit._data.csv_format import CsvFormat, CsvNumberFormat, mask_null_markers
from tabdit._data.csv_reader import CsvTable

# A leading zero, a plus sign or an exponent as in "12E3" marks a code. 18 digits fit in int64.
_INTEGER_PATTERN = r"-?(0|[1-9][0-9]{0,17})"
_FLOAT_PATTERN = r"-?((0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-][0-9]+)?|inf)"
_GROUPED_INTEGER_PATTERN = r"-?([1-9][0-9]{0,2}\.[0-9]{3}|[0-9]{1,3})"
_DECIMAL_COMMA_PATTERN = r"-?[0-9.]+,[0-9]{1,2}|-?[0-9]{1,3}(\.[0-9]{3}){2,}(,[0-9]+)?"
_DECIMAL_POINT_PATTERN = r"-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})"
_BOOLEANS = {"True": True, "False": False}
_SUBSAMPLE_ROWS = 1000


def _parse_numbers(texts: pd.Series) -> pd.Series | None:
    """Return the numbers, or None unless all `texts` that are present are plain numbers."""
    values = texts.dropna()
    if values.str.fullmatch(_INTEGER_PATTERN).all():
        return texts.astype("int64[pyarrow]").astype("Int64" if texts.hasnans else "int64")
    if values.str.fullmatch(_FLOAT_PATTERN).all():
        return texts.astype("float64[pyarrow]").astype("float64")
    return None


def _parse_booleans(texts: pd.Series) -> pd.Series | None:
    if not texts.dropna().isin(list(_BOOLEANS)).all():
        return None
    return texts.map(_BOOLEANS).astype("boolean" if texts.hasnans else bool)


def _suggests_decimal_comma(table: CsvTable) -> bool:
    """Return whether the unambiguous numbers, or else the separator, suggest that "1.234" means 1234."""
    cells = pd.Series(table.texts.head(_SUBSAMPLE_ROWS).to_numpy().ravel(), dtype="str")
    if cells.str.fullmatch(_DECIMAL_COMMA_PATTERN, na=False).any():
        return True
    has_decimal_point = cells.str.fullmatch(_DECIMAL_POINT_PATTERN, na=False).any()
    return table.file_format.separator == ";" and not has_decimal_point


def _can_have_thousands_separator(texts: pd.Series, suggests_decimal_comma: bool) -> bool:
    """Return whether "1.234" among the present `texts` may mean 1234. The codecs then decide."""
    has_point = texts.str.contains(".", regex=False)
    if not has_point.any() or not texts.str.fullmatch(_GROUPED_INTEGER_PATTERN).all():
        return False
    # A program that writes 950 for 950.0 would not write 1.200 for 1.2.
    return suggests_decimal_comma or (not has_point.all() and texts[has_point].str.endswith("0").any())


def _infer_values(texts: pd.Series, suggests_decimal_comma: bool) -> pd.Series | None:
    present_texts = texts.dropna()
    if present_texts.empty or _can_have_thousands_separator(present_texts, suggests_decimal_comma):
        return None
    numbers = _parse_numbers(texts)
    return _parse_booleans(texts) if numbers is None else numbers


def _cast_values(texts: pd.Series, dtype: Any) -> pd.Series | None:
    """Return `texts` as values that compare equal to those of `dtype`, or None if they stay text."""
    with suppress(ValueError, TypeError):
        if dtype.kind == "b":
            return _parse_booleans(texts.str.capitalize())
        if dtype.kind in "iuf":
            numbers = _parse_numbers(texts)
            return pd.to_numeric(texts) if numbers is None else numbers
        if dtype.type is datetime.date:
            return pd.to_datetime(texts, format="ISO8601").dt.date
        if dtype.kind == "M":
            zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
            times = pd.to_datetime(texts, format="ISO8601", utc=zone is not None)
            return times if zone is None else times.dt.tz_convert(zone)
        if dtype.kind == "m":
            return pd.to_timedelta(texts)
    return None


def _infer_number_format(texts: pd.Series, masked_texts: pd.Series) -> CsvNumberFormat:
    null_texts = texts[masked_texts.isna()].fillna("")
    null_marker = null_texts.mode().iloc[0] if len(null_texts) else ""
    values = masked_texts.dropna()
    if values.empty or values.str.contains("[a-zA-Z]").any():
        return CsvNumberFormat(None, null_marker)
    decimal_counts = values.str.replace(r"^[^.]*\.?", "", regex=True).str.len()
    return CsvNumberFormat(int(decimal_counts.min()), null_marker)


def convert_columns(table: CsvTable, dtypes: Mapping[Any, Any]) -> tuple[pd.DataFrame, CsvFormat]:
    """Return the table with inferred dtypes, and its format with that of the converted columns.

    A column in `dtypes` is converted to the same kind of values instead, if its text allows it.
    """
    frame = table.texts.copy()
    number_formats = {}
    suggests_decimal_comma = _suggests_decimal_comma(table)
    for position, (label, texts) in enumerate(table.texts.items()):
        masked_texts = mask_null_markers(texts)
        if label in dtypes:
            values = _cast_values(masked_texts, dtypes[label])
        else:
            values = _infer_values(masked_texts, suggests_decimal_comma)
        if values is not None:
            frame.isetitem(position, values)
            number_formats[label] = _infer_number_format(texts, masked_texts)
    # The codecs use the separator to choose between a decimal point and a decimal comma.
    frame.attrs["separator"] = table.file_format.separator
    return frame, replace(table.file_format, number_formats=number_formats)
