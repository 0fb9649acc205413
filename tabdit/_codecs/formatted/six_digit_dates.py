"""Distinguish dates such as 930107 from other numbers of up to six digits."""

import math
import re

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs.formatted.time_format import SIX_DIGIT_DATE_FORMATS, TimeFormat
from tabdit._codecs.formatted.time_format_inference import TIME_OF_DAY_REGEX, make_time_format, refine_format
from tabdit._codecs.value_patterns import subsample_texts

# An integer loses up to three leading zeros: 107 is 2000-01-07.
_SIX_DIGIT_PATTERN = re.compile(rf"(?P<digits>[0-9]{{3,6}})(?:{TIME_OF_DAY_REGEX})?")
_MISSING_DATE_CODES = (-1, 0, 999_999)
_DATE_FORMATS_BY_TYPE = {"day_first": ("%d%m%y",), "month_first": ("%m%d%y",)}
_SIGNIFICANCE_LEVEL = 1e-9
_DECLARED_SIGNIFICANCE_LEVEL = 1e-2
_MIN_DATE_COUNT = 8
_MIN_DECLARED_VALID_FRACTION = 0.9
_MIN_MONTH_DENSITY = 0.25
_RANDOM_INTEGER_COUNT = 2000
_SUBSAMPLE_SIZE = 200


def can_be_six_digit_dates(integers: np.ndarray) -> bool:
    """Return whether all the distinct `integers` have a month in their first or second pair of digits."""
    dates = integers[~np.isin(integers, _MISSING_DATE_CODES)]
    if len(dates) < _MIN_DATE_COUNT or dates.min() <= 100 or dates.max() >= 10**6:
        return False
    dates = dates.astype(np.int64)
    return any(((months >= 1) & (months <= 12)).all() for months in (dates // 100 % 100, dates // 10_000))


def _estimate_log_p_value(time_format: TimeFormat, integers: np.ndarray) -> float:
    """Return the log probability that as many random values on the grid of `integers` are all dates."""
    if not time_format.parse_with_offsets(list(map(str, integers)))[0].all():
        return 0
    low = integers.min()
    step = max(np.gcd.reduce(integers - low), 1)
    grid_indices = np.random.default_rng(0).integers(
        (integers.max() - low) // step + 1, size=_RANDOM_INTEGER_COUNT
    )
    is_date, _, _ = time_format.parse_with_offsets([f"{value:06}" for value in low + step * grid_indices])
    # Codes that only differ in their last two digits are no independent evidence if those are the year.
    value_count = len(np.unique(integers // 100)) if time_format.date_format.endswith("%y") else len(integers)
    return value_count * math.log((is_date.sum() + 1) / (_RANDOM_INTEGER_COUNT + 1))


def _covers_calendar(dates: pd.DatetimeIndex, integers: np.ndarray) -> bool:
    """Return False for hierarchical codes such as 110105 or room 1204, whose parts stay small."""
    day_numbers = dates.day.to_numpy()
    month_numbers = dates.month.to_numpy()
    if integers.max() < 10_000:
        return day_numbers.max() == 31 and np.ptp(month_numbers) >= 6
    if np.ptp(day_numbers) == 0:
        return month_numbers.max() >= 10 and len(np.unique(month_numbers)) >= 4
    # The postcodes of a few cities fill a few scattered months.
    months = np.unique(dates.year * 12 + dates.month)
    if len(months) < _MIN_MONTH_DENSITY * min(np.ptp(months) + 1, len(dates)):
        return False
    covers_year = dates.year.nunique() == 1 or month_numbers.max() >= 7
    return covers_year and day_numbers.max() >= 25 and day_numbers.mean() > 10


def _is_significant(time_format: TimeFormat, dates: pd.DatetimeIndex, integers: np.ndarray) -> bool:
    return (
        len(integers) >= _MIN_DATE_COUNT
        and _covers_calendar(dates.normalize().unique(), integers)
        and _estimate_log_p_value(time_format, integers) < math.log(_SIGNIFICANCE_LEVEL)
    )


def _fits_declaration(time_format: TimeFormat, integers: np.ndarray, matches: list[re.Match[str]]) -> bool:
    """Return False for short integers that may be spreadsheet serial numbers or years instead."""
    if any(len(match[0]) >= 6 for match in matches):
        return True
    return _estimate_log_p_value(time_format, integers) < math.log(_DECLARED_SIGNIFICANCE_LEVEL)


def infer_six_digit_format(texts: list[str], declared_type: str | None) -> TimeFormat | None:
    """Return the format of dates as YYMMDD, DDMMYY or MMDDYY, or None if `texts` may be other numbers."""
    missing_texts = {*map(str, _MISSING_DATE_CODES), "000000"}
    texts = [text for text in texts if text not in missing_texts]
    min_valid_fraction = _MIN_DECLARED_VALID_FRACTION if declared_type else 1
    is_match = [bool(_SIX_DIGIT_PATTERN.fullmatch(text)) for text in subsample_texts(texts, _SUBSAMPLE_SIZE)]
    if not texts or np.mean(is_match) < min_valid_fraction:
        return None
    matches = [match for text in texts if (match := _SIX_DIGIT_PATTERN.fullmatch(text))]
    integers = np.unique([int(match["digits"]) for match in matches])
    example = max(matches, key=lambda match: len(match[0]))
    is_zero_padded = all(len(match["digits"]) == 6 for match in matches)

    spans_by_format = {}
    for date_format in _DATE_FORMATS_BY_TYPE.get(declared_type or "", SIX_DIGIT_DATE_FORMATS):
        time_format = replace(make_time_format(date_format, example), is_zero_padded=False)
        if time_format.parse_with_offsets(texts)[0].mean() < min_valid_fraction:
            continue
        time_format = refine_format(time_format, texts)
        dates = pd.to_datetime(time_format.parse_with_offsets(texts)[1].local_microseconds, unit="us")
        is_significant = _is_significant(time_format, dates, integers)
        if is_significant or (declared_type and _fits_declaration(time_format, integers, matches)):
            # Days that are read as years scatter over three decades. Otherwise the year comes first.
            weight = 1 if date_format == "%y%m%d" else 2
            spans_by_format[time_format] = (not is_significant, weight * (dates.max() - dates.min()))
    if not spans_by_format:
        return None
    best_format = min(spans_by_format, key=spans_by_format.__getitem__)
    return replace(best_format, is_zero_padded=is_zero_padded)
