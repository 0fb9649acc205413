"""Infer the text format of a column's dates."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tabdit._codecs.formatted.century import choose_min_two_digit_year
from tabdit._codecs.formatted.time_format import MONTH_NAMES, TimeFormat, format_offset
from tabdit._codecs.instants import Instants
from tabdit._codecs.time_zones import get_utc_offsets
from tabdit._codecs.value_patterns import subsample_texts
from tabdit._messages import format_count, format_value
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, convert_days_to_months

_MONTH_NAME_REGEX = "(?i:" + "|".join(f"{month[:3]}(?:{month[3:]})?" for month in MONTH_NAMES) + "|sept)"
_DATE_PART_REGEX = rf"[0-9]{{1,4}}|{_MONTH_NAME_REGEX}"
TIME_OF_DAY_REGEX = (
    # A time without colons can only follow a date of eight digits without separators.
    r"(?P<time_separator>T|:|,? +|(?<=[0-9]{8}))"
    r"(?:[0-9]{1,2}(?P<colon>:)|(?:(?<=[0-9]{8})|(?<=[0-9]{8}[T ]))[0-9]{2})"
    r"[0-9]{2}(?P<seconds>(?(colon):)[0-9]{2}(?:(?P<decimal_separator>[.,])[0-9]{1,9})?)?"
    r"(?P<meridiem> ?[AaPp][Mm])?(?P<zone_separator> ?)"
    r"(?P<zone>Z|[A-Z]{2,4}T|UTC|[-+][0-9]{2}(?::?[0-9]{2})?)?"
)
_WEEK_DATE_PATTERN = re.compile(
    r"[0-9]{4}(?P<week_separator>[-/ ]?[Ww])[0-9]{1,2}(?:(?P<day_separator>-|(?<=[0-9]{2}))[1-7])?"
    rf"(?:{TIME_OF_DAY_REGEX})?"
)
_DATE_PATTERN = re.compile(
    r"\s*(?:(?P<weekday>(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]*)(?P<weekday_separator>,? ))?"
    rf"(?:(?P<first>{_DATE_PART_REGEX})"
    r"(?P<first_separator>[-/]|\.? |\.|-?Q|(?=[A-Za-z])|(?<=[A-Za-z]))"
    rf"(?P<second>{_DATE_PART_REGEX})"
    rf"(?:(?P<second_separator>[-/]|[.,]? |\.|(?<=[A-Za-z]))(?P<third>[0-9]{{1,4}}))?"
    r"|(?P<compact>[0-9]{8}|[0-9]{6}))"
    rf"(?:{TIME_OF_DAY_REGEX})?\s*"
)
# Text gives UTC offsets but no zone, so one zone represents each common daylight saving schedule.
_CANDIDATE_ZONES = (
    *(f"Europe/{city}" for city in ("London", "Berlin", "Helsinki")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Halifax", "Santiago")),
    *("America/Anchorage", "America/Sao_Paulo", "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
)
_PLAUSIBLE_DAY_RANGE = np.array(["1600-01-01", "2300-01-01"], "datetime64[D]").astype(np.int64)
_COMPACT_DATE_DAY_RANGE = np.array(["1880-01-01", "2100-01-01"], "datetime64[D]").astype(np.int64)
_OFFSET_DIRECTIVES_BY_LENGTH = {3: "%-z", 5: "%z", 6: "%:z"}
_MAX_ZONE_CHECK_COUNT = 5000
_SINGLE_DIGIT_PART_PATTERN = re.compile(r"(?<![\d:])\d\.")


class AmbiguousDateError(Exception):
    """The texts do not determine whether the day or the month comes first."""


def _list_date_orders(match: re.Match[str]) -> list[str]:
    """Return the possible orders of a date's parts, as strings of strftime letters."""
    first, second, third = match.group("first", "second", "third")
    separator = match["first_separator"]
    if "Q" in separator:
        return ["Yq"] if len(first) == 4 and not third else []
    if third is None:
        return _list_year_month_orders(first, separator, second)
    year = "Y" if len(third) == 4 else "y"
    if len(first) == 4 and first.isdigit():
        return ["Ybd" if second.isalpha() else "Ymd"]
    if first.isalpha() or second.isalpha():
        return [f"bd{year}" if first.isalpha() else f"db{year}"]
    if separator != match["second_separator"]:
        return []
    orders = [f"dm{year}", f"md{year}"]
    if year == "y" and len(first) == 2:
        orders.append("ymd")
    return orders


def _list_year_month_orders(first: str, separator: str, second: str) -> list[str]:
    if len(second) == 4:
        return ["bY" if first.isalpha() else "mY"]
    if len(second) == 2 and first.isalpha():
        return ["by"] if separator == "-" else []
    return ["Ym"] if len(second) == 2 and len(first) == 4 and separator in "-/" else []


def _infer_time_of_day_format(match: re.Match[str]) -> str:
    if match["time_separator"] is None:
        return ""
    meridiem = match["meridiem"]
    directives = ["%I" if meridiem else "%H", "%M"]
    if match["seconds"]:
        directives.append("%S")
    time_format = match["time_separator"] + (match["colon"] or "").join(directives)
    if match["decimal_separator"]:
        time_format += f"%{match['decimal_separator']}f"
    if meridiem:
        time_format += meridiem[:-2] + ("%p" if meridiem.isupper() else "%P")
    if zone := match["zone"]:
        time_format += match["zone_separator"]
        time_format += zone if zone.isalpha() else _OFFSET_DIRECTIVES_BY_LENGTH[len(zone)]
    return time_format


def make_time_format(date_format: str, match: re.Match[str] | None) -> TimeFormat:
    """Return `date_format` with the time of day in `match`, which has the groups of `TIME_OF_DAY_REGEX`."""
    if match is None:
        return TimeFormat(date_format)
    zone = "UTC" if re.match("Z|UTC|GMT|[-+]", match["zone"] or "") else None
    return TimeFormat(date_format, _infer_time_of_day_format(match), zone=zone)


def _list_date_formats(match: re.Match[str]) -> list[str]:
    if match["compact"]:
        return ["%Y%m%d" if len(match["compact"]) == 8 else "%Y%m"]
    separators = (match["first_separator"], match["second_separator"] or "", "")
    return [
        "".join(f"%{letter}{separator}" for letter, separator in zip(order, separators, strict=False))
        for order in _list_date_orders(match)
    ]


def _list_candidate_formats(match: re.Match[str]) -> list[TimeFormat]:
    month_name = next((part for part in match.group("first", "second") if part and part.isalpha()), "Jan")
    is_full_name = len(month_name) > 4 or month_name.lower() in ("june", "july")
    weekday_format = ""
    if match["weekday"]:
        weekday_format = ("%A" if len(match["weekday"]) > 3 else "%a") + match["weekday_separator"]
    month_directive = "%B" if is_full_name else "%b"
    letter_case = "upper" if month_name.isupper() else "lower" if month_name.islower() else "title"
    return [
        replace(
            make_time_format(weekday_format + date_format.replace("%b", month_directive), match),
            letter_case=letter_case,
        )
        for date_format in _list_date_formats(match)
    ]


def _infer_zone(instants: Instants, offsets: np.ndarray) -> str:
    """Return a zone with these (times,) UTC `offsets` in microseconds, or else the modal offset."""
    if np.ptp(offsets) > 0:
        utc_times = instants.microseconds[:_MAX_ZONE_CHECK_COUNT]
        for zone in _CANDIDATE_ZONES:
            if (get_utc_offsets(utc_times, zone) == offsets[:_MAX_ZONE_CHECK_COUNT]).all():
                return zone
    modal_minutes = Counter((offsets * 60 // MICROSECONDS_PER_HOUR).tolist()).most_common(1)[0][0]
    return format_offset("%:z", modal_minutes) if modal_minutes else "UTC"


def _get_text_lengths(texts: pa.Array) -> np.ndarray:
    return pc.utf8_length(texts).to_numpy()


def infer_century(time_format: TimeFormat, texts: list[str]) -> TimeFormat:
    """Return `time_format` with the century that suits the two-digit years in `texts`, if it has any."""
    if "%y" not in time_format.date_format:
        return time_format
    microseconds = time_format.parse_with_offsets(texts)[1].microseconds
    if not len(microseconds):
        return time_format
    years = convert_days_to_months(microseconds // MICROSECONDS_PER_DAY) // 12 + 1970
    return replace(time_format, min_two_digit_year=choose_min_two_digit_year(years % 100))


def refine_format(time_format: TimeFormat, texts: list[str]) -> TimeFormat:
    """Infer what one example cannot show: the century, leading zeros, decimals and the zone."""
    time_format = infer_century(time_format, texts)
    _, fields = time_format.extract_fields(texts)
    date_format = time_format.date_format
    time_of_day_format = time_format.time_of_day_format
    letters_by_field = {"day": "d", "month": "m", "week": "V", "hour": "HI"}
    unpadded_fields = {
        name for name in letters_by_field if name in fields and (_get_text_lengths(fields[name]) == 1).any()
    }
    is_date_unpadded = bool(unpadded_fields - {"hour"})
    for name, letters in letters_by_field.items():
        has_leading_zero = name in fields and pc.any(pc.starts_with(fields[name], "0")).as_py()
        if name in unpadded_fields or (is_date_unpadded and not has_leading_zero):
            date_format = re.sub(f"%([{letters}])", r"%-\1", date_format)
            time_of_day_format = re.sub(f"%([{letters}])", r"%-\1", time_of_day_format)

    decimal_counts = np.unique(_get_text_lengths(fields["fraction"]))
    fraction_style = "full"
    if len(decimal_counts) != 1:
        fraction_style = "unless_zero" if np.count_nonzero(decimal_counts) == 1 else "trimmed"
    zone = None
    if time_format.zone:
        _, instants, offsets = time_format.parse_with_offsets(texts)
        zone = _infer_zone(instants, offsets)
    return replace(
        time_format,
        date_format=date_format,
        time_of_day_format=time_of_day_format,
        decimal_count=int(decimal_counts[-1]),
        fraction_style=fraction_style,
        zone=zone,
    )


def _is_year_first(year_first_format: TimeFormat, texts: list[str], alternative: Instants) -> bool:
    """Return whether `year_first_format` explains `texts` better than the `alternative` instants do."""
    microseconds = year_first_format.parse_with_offsets(texts)[1].microseconds
    if len(microseconds) != len(alternative.microseconds) or not len(microseconds):
        return len(microseconds) > len(alternative.microseconds)
    # Days that are parsed as years scatter over three decades.
    return bool(2 * np.ptp(microseconds) < np.ptp(alternative.microseconds))


def _choose_date_order(
    candidates: list[TimeFormat], texts: list[str], declared_type: str | None
) -> TimeFormat:
    """Choose among `candidates`: one format, or day first, month first and optionally year first."""
    if len(candidates) == 1 or declared_type == "day_first":
        return candidates[0]
    if declared_type == "month_first":
        return candidates[1]
    is_day_first, day_first_instants, _ = candidates[0].parse_with_offsets(texts)
    is_month_first, month_first_instants, _ = candidates[1].parse_with_offsets(texts)
    prefers_month_first = is_month_first.sum() > is_day_first.sum()
    preferred_instants = month_first_instants if prefers_month_first else day_first_instants
    if len(candidates) == 3 and _is_year_first(candidates[2], texts, preferred_instants):
        return candidates[2]

    is_only_day_first = is_day_first & ~is_month_first
    is_only_month_first = is_month_first & ~is_day_first
    minority_count, majority_count = sorted((is_only_day_first.sum(), is_only_month_first.sum()))
    if minority_count > 0.02 * majority_count and (is_day_first | is_month_first).mean() >= 0.9:
        raise AmbiguousDateError(
            f"has dates with the day first, such as {format_value(texts[is_only_day_first.argmax()])}, and "
            f"with the month first, such as {format_value(texts[is_only_month_first.argmax()])}"
        )
    if majority_count == 0 and is_day_first.mean() >= 0.5:
        is_ambiguous = day_first_instants.microseconds != month_first_instants.microseconds
        if is_ambiguous.any():
            example = texts[np.flatnonzero(is_day_first)[is_ambiguous.argmax()]]
            raise AmbiguousDateError(
                f"has {format_count(is_ambiguous.sum(), 'date')}, such as {format_value(example)}, "
                "whose day and month cannot be told apart"
            )
    return candidates[1] if prefers_month_first else candidates[0]


def _get_date_layout(match: re.Match[str]) -> tuple[object, ...]:
    orders = tuple(_list_date_orders(match)) if match["first"] else None
    return match["first_separator"], match["second_separator"], orders


def has_plausible_years(time_format: TimeFormat, texts: list[str], *, is_strict: bool = False) -> bool:
    """Return whether the format parses some `texts`, and nearly all of them to years that real data has."""
    days = time_format.parse_with_offsets(texts)[1].microseconds // MICROSECONDS_PER_DAY
    first_day, last_day = _COMPACT_DATE_DAY_RANGE if is_strict else _PLAUSIBLE_DAY_RANGE
    outlier_count = ((days < first_day) | (days > last_day)).sum()
    return len(days) > 0 and bool(outlier_count <= min(2, len(days) // 2) + len(days) // 50)


def infer_week_format(texts: list[str], declared_type: str | None) -> TimeFormat | None:
    """Return the format of ISO week dates such as 2024-W05 or 2024-W05-3, or None."""
    matches = [match for text in subsample_texts(texts, 500) if (match := _WEEK_DATE_PATTERN.fullmatch(text))]
    if not matches:
        return None
    layout_counts = Counter(match.group("week_separator", "day_separator") for match in matches)
    week_separator, day_separator = layout_counts.most_common(1)[0][0]
    day_format = "" if day_separator is None else f"{day_separator}%u"
    example = max(matches, key=lambda match: len(match[0]))
    time_format = make_time_format(f"%G{week_separator}%V{day_format}", example)
    if not time_format.parse_with_offsets(texts)[0].any():
        return None
    is_accepted = declared_type or has_plausible_years(time_format, texts, is_strict=True)
    return refine_format(time_format, texts) if is_accepted else None


def infer_time_format(texts: list[str], declared_type: str | None) -> TimeFormat | None:
    """Return the format of the most frequent date layout in `texts`, or None if they are not dates."""
    matches = [match for text in subsample_texts(texts, 500) if (match := _DATE_PATTERN.fullmatch(text))]
    if not matches:
        return None
    modal_layout = Counter(map(_get_date_layout, matches)).most_common(1)[0][0]
    modal_matches = [match for match in matches if _get_date_layout(match) == modal_layout]
    # The longest text has every optional part.
    example = max(modal_matches, key=lambda match: len(match[0].strip()))
    candidates = _list_candidate_formats(example)
    if not candidates:
        return None
    resembles_versions = candidates[0].date_format == "%d.%m.%y" and any(
        _SINGLE_DIGIT_PART_PATTERN.search(match[0]) for match in matches
    )  # such as 1.2.10
    if resembles_versions and declared_type is None:
        return None
    time_format = _choose_date_order(candidates, texts, declared_type)
    # Six digits with an implausible year are a date with a two-digit year.
    if declared_type and time_format.date_format != "%Y%m":
        is_accepted = bool(time_format.parse_with_offsets(texts)[0].any())
    else:
        is_accepted = has_plausible_years(time_format, texts, is_strict=not example["third"])
    return refine_format(time_format, texts) if is_accepted else None
