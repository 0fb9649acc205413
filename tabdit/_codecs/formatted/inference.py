"""Fit codecs to the dates, durations and numbers in columns of text.

An `is_parsed` argument is the (values,) mask of the profile's distinct values that a format parses.
"""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs.duration import DURATION_TYPES, DurationCodec, fit_duration_codec
from tabdit._codecs.formatted.codec import FormattedCodec, InstantFormat, TextFormat, parse_times
from tabdit._codecs.formatted.duration_format import infer_duration_format
from tabdit._codecs.formatted.localized_dates import has_date_shape, infer_localized_format
from tabdit._codecs.formatted.number_format import infer_number_format
from tabdit._codecs.formatted.serial_date_format import infer_serial_date_format
from tabdit._codecs.formatted.six_digit_dates import can_be_six_digit_dates, infer_six_digit_format
from tabdit._codecs.formatted.time_format import TimeFormat
from tabdit._codecs.formatted.time_format_inference import (
    AmbiguousDateError,
    infer_time_format,
    infer_week_format,
)
from tabdit._codecs.grid import MAX_DECIMAL_DIGITS
from tabdit._codecs.numeric import NUMERIC_TYPES, NumericCodec, fit_numeric_codec
from tabdit._codecs.recognition import is_epoch_range, is_mostly_matched, is_numeric_identifier, is_year_range
from tabdit._codecs.time import TIME_TYPES, TimeCodec, fit_codec_to_instants, fit_time_codec
from tabdit._codecs.value_patterns import (
    PHONE_PATTERN,
    estimate_match_fraction,
    get_distinct_integers,
    subsample_texts,
)
from tabdit._data.column_profile import (
    ColumnProfile,
    factorize_column,
    filter_codes,
    is_null_marker,
    to_texts,
)
from tabdit._data.dtypes import to_object_series
from tabdit._messages import format_count, format_value
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, TimeGrid, convert_months_to_days

type InnerCodec = NumericCodec | DurationCodec | TimeCodec

_DIGITS_PATTERN = re.compile(r"\s*[0-9]+\s*")
_LEADING_ZERO_PATTERN = re.compile(r"\s*0[0-9]")
_MAX_UNPARSED_FRACTION = 0.05
_MAX_DATE_FORMATS = 3
_MIN_DATE_FORMAT_FRACTION = 0.25
_MAX_CODE_LIST_LENGTH = 50
_SUBSAMPLE_SIZE = 2000
_SHAPE_SUBSAMPLE_SIZE = 200
# Of formats that parse equally many texts, the earlier one applies.
_TIME_FORMAT_INFERRERS = (
    infer_time_format,
    infer_week_format,
    infer_six_digit_format,
    infer_localized_format,
)
_MONDAY_GRID = TimeGrid("us", step=7 * MICROSECONDS_PER_DAY, origin=4 * MICROSECONDS_PER_DAY)


def _strip_texts(profile: ColumnProfile) -> ColumnProfile:
    """Return the profile without whitespace around its texts, in which equal results are one value."""
    if profile.distinct_values.dtype != object:
        return profile
    values = profile.distinct_values.tolist()
    stripped_values = [value.strip() if isinstance(value, str) else value for value in values]
    if stripped_values == values:
        return profile
    value_codes, distinct_values = factorize_column(to_object_series(stripped_values), profile.table_name)
    codes = np.append(value_codes, -1)[profile.codes]
    return dataclasses.replace(profile, codes=codes, distinct_values=distinct_values)


def _is_mostly_parsed(profile: ColumnProfile, is_parsed: np.ndarray, min_parsed_count: int = 20) -> bool:
    """Return whether all unparsed values are null markers, or few among at least `min_parsed_count`."""
    invalid_count = (~is_null_marker(profile.distinct_values[~is_parsed].tolist())).sum()
    if invalid_count == 0:
        return bool(is_parsed.any())
    max_invalid_count = max(1, _MAX_UNPARSED_FRACTION * len(is_parsed))
    return bool(is_parsed.sum() >= min_parsed_count and invalid_count <= max_invalid_count)


def _make_parsed_profile(profile: ColumnProfile, is_parsed: np.ndarray, values: pd.Series) -> ColumnProfile:
    """Return the profile with `values` in place of the parsed texts, and the other texts missing."""
    value_codes, unique_values = pd.factorize(values.to_numpy())
    distinct_values = pd.Series(unique_values, dtype=values.dtype, name=profile.values.name)
    codes = np.append(value_codes, -1)[filter_codes(profile.codes, is_parsed)]
    return dataclasses.replace(profile, values=distinct_values, codes=codes, distinct_values=distinct_values)


def _make_formatted_codec(
    profile: ColumnProfile, is_parsed: np.ndarray, inner_codec: InnerCodec, *text_formats: TextFormat
) -> FormattedCodec:
    codec = FormattedCodec(
        *profile.codec_base_fields,
        inner_codec,
        text_formats,
        is_stored_as_integers=profile.inferred_type in NUMERIC_TYPES,
    )
    if is_parsed.all():
        return codec
    texts = np.array(to_texts(profile.distinct_values[~is_parsed]), object)
    row_counts = profile.row_counts[~is_parsed]
    is_marker = profile.is_common[~is_parsed] | is_null_marker(texts.tolist())
    if not is_marker.all():
        warnings.warn(
            f"{profile.location} is read as {inner_codec.metadata.kind}s, apart from "
            f"{format_count(row_counts[~is_marker].sum(), 'row')} such as "
            f"{format_value(texts[~is_marker][0])}, modeled as missing. Correct the values, or pass "
            f"column_types={{{profile.values.name!r}: 'category'}}.",
            stacklevel=2,
        )
    marker_counts = dict(sorted(zip(texts[is_marker].tolist(), row_counts[is_marker].tolist(), strict=True)))
    if not profile.is_present.all() or not marker_counts:
        marker_counts[None] = max(int((~profile.is_present).sum()), 1)
    total_count = sum(marker_counts.values())
    fractions = tuple(round(count / total_count, 3) + 0.001 for count in marker_counts.values())
    return replace(codec, null_markers=tuple(marker_counts), null_marker_fractions=fractions)


def _infer_modal_time_format(texts: list[str], declared_type: str | None) -> TimeFormat | None:
    """Return the format that parses the most `texts`."""
    best_format = None
    unparsed_texts = texts
    for infer_format in _TIME_FORMAT_INFERRERS:
        # Loading the names of other languages is slow, and is of no use for a few typos among English dates.
        is_skipped = infer_format is infer_localized_format and not any(
            map(has_date_shape, subsample_texts(unparsed_texts, _SHAPE_SUBSAMPLE_SIZE))
        )
        time_format = infer_format(texts, declared_type) if unparsed_texts and not is_skipped else None
        if time_format is None:
            continue
        unparsed_indices = np.flatnonzero(~time_format.parse_with_offsets(texts)[0])
        if len(unparsed_indices) < len(unparsed_texts):
            best_format = time_format
            unparsed_texts = [texts[index] for index in unparsed_indices]
    return best_format


def _infer_time_formats(
    profile: ColumnProfile, texts: list[str], declared_type: str | None
) -> list[TimeFormat]:
    time_formats: list[TimeFormat] = []
    try:
        while len(time_formats) < _MAX_DATE_FORMATS and (
            time_format := _infer_modal_time_format(texts, declared_type)
        ):
            is_parsed, _, _ = time_format.parse_with_offsets(texts)
            if is_parsed.mean() < _MIN_DATE_FORMAT_FRACTION:
                break
            time_formats.append(time_format)
            texts = [texts[index] for index in np.flatnonzero(~is_parsed)]
    except AmbiguousDateError as error:
        # A few ambiguous texts among parsed dates are treated as missing, and do not fail the fit.
        if not time_formats or len(texts) > _MAX_UNPARSED_FRACTION * len(profile.distinct_values):
            raise ValueError(
                f"{profile.location} {error}. Pass column_types={{{profile.values.name!r}: 'day_first'}} or "
                "'month_first', or convert it with pandas.to_datetime and a format."
            ) from None
    return time_formats


def _restrict_to_format(codec: TimeCodec, time_format: TimeFormat) -> TimeCodec:
    """Return the codec with only the times that `time_format` can express."""
    date_format = time_format.date_format
    grid = codec.time_grid
    if not time_format.has_day and "%G" in date_format:
        if grid.unit != "us" or grid.step % _MONDAY_GRID.step:
            codec = replace(codec, time_grid=_MONDAY_GRID, roll_direction=None)
    elif not time_format.has_day and grid.unit != "month":
        codec = replace(codec, time_grid=TimeGrid("month", 3 if "%q" in date_format else 1))
    if "%y" in date_format:
        century_months = (time_format.min_two_digit_year - 1970 + np.array([0, 100])) * 12
        start, end = (convert_months_to_days(century_months) * MICROSECONDS_PER_DAY).tolist()
        codec = replace(codec, instant_range=(start, end - 1))
    return codec


def _fit_to_time_formats(
    profile: ColumnProfile,
    time_formats: Sequence[InstantFormat],
    declared_type: str | None,
    has_finite_sentinels: bool,
) -> FormattedCodec | None:
    """Return the codec, or None if `time_formats` leave too many values unparsed."""
    if not time_formats:
        return None
    is_parsed, instants = parse_times(time_formats, to_texts(profile.distinct_values))
    main_format = time_formats[0]
    if (
        isinstance(main_format, TimeFormat)
        and main_format.date_format.startswith("%Y%m")
        and not declared_type
    ):
        # Digits without separators often form a date by chance, so they need more evidence.
        min_date_count = 3 if main_format.has_day else 6
        is_accepted = _is_mostly_parsed(profile, is_parsed) and is_parsed.sum() >= min_date_count
    else:
        is_accepted = _is_mostly_parsed(profile, is_parsed, min_parsed_count=4)
    if not is_accepted:
        return None
    inner_codec = fit_codec_to_instants(
        _make_parsed_profile(profile, is_parsed, pd.Series(instants.microseconds)),
        instants,
        profile.is_common[is_parsed],
        "datetime64",
        "us",
        has_finite_sentinels=has_finite_sentinels,
    )
    if isinstance(main_format, TimeFormat):
        inner_codec = _restrict_to_format(inner_codec, main_format)
    return _make_formatted_codec(profile, is_parsed, inner_codec, *time_formats)


def fit_formatted_time(
    profile: ColumnProfile, declared_type: str | None, *, has_finite_sentinels: bool
) -> FormattedCodec | None:
    """Fit dates that are stored as text or numbers. Spreadsheet serial numbers need a `declared_type`."""
    profile = _strip_texts(profile)
    texts = to_texts(profile.distinct_values)
    present_texts = [texts[index] for index in np.flatnonzero(~is_null_marker(texts))]
    serial_format = infer_serial_date_format(present_texts, declared_type) if declared_type else None
    serial_formats = [serial_format] if serial_format else []
    codec = None
    if not (declared_type == "spreadsheet_date" and serial_format):
        time_formats = _infer_time_formats(profile, present_texts, declared_type)
        codec = _fit_to_time_formats(profile, time_formats, declared_type, has_finite_sentinels)
    return codec or _fit_to_time_formats(profile, serial_formats, declared_type, has_finite_sentinels)


def can_be_integer_dates(profile: ColumnProfile) -> bool:
    """Return whether the values are integers such as 241231, 202412, 20241231, or that with a time."""
    integers = get_distinct_integers(profile)
    if integers is None:
        return False
    # The largest value may be a sentinel such as 99991231.
    return can_be_six_digit_dates(integers) or any(
        integers.min() >= 1880 * scale and np.sort(integers)[-2:][0] < 2100 * scale
        for scale in (10**2, 10**4, 10**8, 10**10)
    )


def fit_formatted_duration(profile: ColumnProfile) -> FormattedCodec | None:
    profile = _strip_texts(profile)
    texts = to_texts(profile.distinct_values)
    # The subsample rejects other columns quickly.
    duration_format = infer_duration_format(
        subsample_texts(texts, _SUBSAMPLE_SIZE)
    ) and infer_duration_format(texts)
    if duration_format is None:
        return None
    is_parsed, durations = duration_format.parse_texts(texts)
    if not _is_mostly_parsed(profile, is_parsed):
        return None
    inner_codec = fit_duration_codec(_make_parsed_profile(profile, is_parsed, durations))
    is_within_day = bool(durations.between(pd.Timedelta(0), pd.Timedelta(days=1), "left").all())
    inner_codec = replace(inner_codec, is_time_of_day=is_within_day and not duration_format.has_days)
    return _make_formatted_codec(profile, is_parsed, inner_codec, duration_format)


def _is_code_text(texts: list[str], parsed_profile: ColumnProfile) -> bool:
    """Return whether numbers are stored as text because they are codes, as postal codes are."""
    if is_mostly_matched(PHONE_PATTERN, texts) or any(map(_LEADING_ZERO_PATTERN.match, texts)):
        return True
    integers = get_distinct_integers(parsed_profile)
    if integers is None or estimate_match_fraction(_DIGITS_PATTERN, texts) < 1:
        return False
    low = int(integers.min())
    high = int(integers.max())
    if is_year_range(low, high) or is_epoch_range(low, high):
        return False
    is_sparse = high - low >= 2 * len(integers)
    is_code_list = len(integers) <= _MAX_CODE_LIST_LENGTH and parsed_profile.is_common.all() and is_sparse
    # Salaries have a fixed length too, and as rare categories they would all be suppressed.
    min_digits = 4 if parsed_profile.is_mostly_common else 7
    has_fixed_length = len(str(low)) == len(str(high)) >= min_digits
    return has_fixed_length or bool(is_code_list) or is_numeric_identifier(parsed_profile)


def _has_full_float_precision(numbers: pd.Series) -> bool:
    """Return whether the Decimals in `numbers` are floats that were printed with all their digits."""
    return any(
        len(parts.digits) > MAX_DECIMAL_DIGITS and int(parts.exponent) < -8
        for parts in map(Decimal.as_tuple, numbers[:_SUBSAMPLE_SIZE])
    )


def fit_formatted_number(
    profile: ColumnProfile, declared_type: str | None = None, *, is_required: bool
) -> FormattedCodec | None:
    """Fit numbers that are stored as text. Without `is_required`, decline those that resemble codes."""
    profile = _strip_texts(profile)
    texts = to_texts(profile.distinct_values)
    subsample = subsample_texts(texts, _SUBSAMPLE_SIZE)
    number_format = infer_number_format(subsample, declared_type)
    if number_format is None or (len(texts) > 100 and number_format.parse_texts(subsample)[0].mean() < 0.5):
        return None
    is_parsed, numbers = number_format.parse_texts(texts)
    if not _is_mostly_parsed(profile, is_parsed):
        # The thousands separator may occur only outside the subsample.
        unparsed_texts = to_texts(profile.distinct_values[~is_parsed])
        subsample = subsample + subsample_texts(unparsed_texts, _SUBSAMPLE_SIZE)
        number_format = infer_number_format(subsample, declared_type)
        assert number_format is not None
        is_parsed, numbers = number_format.parse_texts(texts)
        if not _is_mostly_parsed(profile, is_parsed):
            return None
    if _has_full_float_precision(numbers):
        numbers = numbers.astype(float)
        number_format = replace(number_format, min_decimals=min(number_format.min_decimals, 1))
    parsed_profile = _make_parsed_profile(profile, is_parsed, numbers)
    if not is_required and _is_code_text(np.array(texts, object)[is_parsed].tolist(), parsed_profile):
        return None
    return _make_formatted_codec(profile, is_parsed, fit_numeric_codec(parsed_profile), number_format)


def fit_mixed_object_codec(profile: ColumnProfile, *, has_finite_sentinels: bool) -> FormattedCodec | None:
    """Fit number or date objects with a few texts such as "n/a" among them, as in spreadsheets."""
    is_object = np.array([not isinstance(value, str) for value in profile.distinct_values], bool)
    if is_object.all() or not _is_mostly_parsed(profile, is_object):
        return None
    object_profile = _make_parsed_profile(
        profile, is_object, to_object_series(profile.distinct_values[is_object])
    )
    inner_codec: InnerCodec
    if object_profile.inferred_type in TIME_TYPES:
        inner_codec = fit_time_codec(object_profile, has_finite_sentinels=has_finite_sentinels)
    elif object_profile.inferred_type in DURATION_TYPES:
        inner_codec = fit_duration_codec(object_profile)
    elif object_profile.inferred_type in NUMERIC_TYPES:
        inner_codec = fit_numeric_codec(object_profile)
    else:
        return None
    return _make_formatted_codec(profile, is_object, inner_codec)
