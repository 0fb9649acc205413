"""Parse and format dates from year 1 to 9999 in one text format."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tabdit._codecs.formatted.text_folding import fold_name, fold_text, to_arrow_texts
from tabdit._codecs.instants import Instants
from tabdit._codecs.time_zones import get_utc_offsets
from tabdit._codecs.value_patterns import CASE_CONVERTERS
from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    convert_days_to_months,
    convert_months_to_days,
)

MONTH_NAMES = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAY_NAMES = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_MICROSECONDS_PER_MINUTE = MICROSECONDS_PER_HOUR // 60
EXAMPLE_INSTANTS = Instants(np.array([1_735_651_800_000_000]), np.array([0]))  # 2024-12-31 13:30
SIX_DIGIT_DATE_FORMATS = ("%y%m%d", "%d%m%y", "%m%d%y")
_SHORT_INTEGER_PATTERN = re.compile(r"^[0-9]{3,5}\b")

_DATE_DIRECTIVE_REGEXES = {
    "%Y": r"(?P<year>\d{4})",
    "%y": r"(?P<year>\d{2})",
    "%m": r"(?P<month>\d{1,2})",
    "%d": r"(?P<day>\d{1,2})",
    "%b": r"(?P<month_name>[A-Za-z]{3,9})",
    "%a": r"[A-Za-z]{3,9}",
    "%q": r"(?P<quarter>[1-4])",
    "%G": r"(?P<year>\d{4})",
    "%V": r"(?P<week>\d{1,2})",
    "%u": r"(?P<weekday>[1-7])",
}
_TIME_OF_DAY_REGEX = (
    r"(?:(?:T|:|,? +)(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<meridiem>[AaPp][Mm])? ?(?:[A-Z]{1,5}|(?P<offset>[-+]\d\d(?::?\d\d)?))?)?"
)
_COMPACT_TIME_OF_DAY_REGEX = _TIME_OF_DAY_REGEX.replace(r")(?P<hour>\d{1,2}):", r")?(?P<hour>\d\d)").replace(
    ":(?P<second>", "(?P<second>"
)


def _parse_integers(texts: pa.Array) -> np.ndarray:
    return pc.cast(pc.utf8_lpad(texts, 1, "0"), pa.int64()).to_numpy()


def _map_distinct_texts(texts: pa.Array, convert: Callable[[str], int]) -> np.ndarray:
    encoded = texts.dictionary_encode()
    return np.array(list(map(convert, encoded.dictionary.to_pylist())), np.int64)[encoded.indices.to_numpy()]


def _parse_month_name(name: str) -> int:
    """Return the number of the month that `name` abbreviates, or 0."""
    for number, month_name in enumerate(MONTH_NAMES, 1):
        if month_name.lower().startswith(name.lower()):
            return number
    return 0


def _get_weekdays(days: np.ndarray) -> np.ndarray:
    """Return the weekdays of `days` since 1970, with 0 for Monday."""
    return (days + 3) % 7  # 1970-01-01 was a Thursday


def _to_iso_weeks(days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ISO years and week numbers of `days` since 1970. A week has the year of its Thursday."""
    thursdays = days - _get_weekdays(days) + 3
    epoch_years = convert_days_to_months(thursdays) // 12
    weeks = (thursdays - convert_months_to_days(epoch_years * 12)) // 7 + 1
    return epoch_years + 1970, weeks


def _parse_week_dates(years: np.ndarray, fields: dict[str, pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (texts,) days since 1970 of ISO week dates, and the mask of the weeks that exist."""
    days_in_first_week = convert_months_to_days((years - 1970) * 12) + 3  # January 4
    first_mondays = days_in_first_week - _get_weekdays(days_in_first_week)
    days = first_mondays + 7 * (_parse_integers(fields["week"]) - 1)
    if "weekday" in fields:
        days += _parse_integers(fields["weekday"]) - 1
    return days, _to_iso_weeks(days)[0] == years


def join_folded_names(names: Sequence[str]) -> str:
    """Return a regex for any of `names` in folded text, without a final period. Longer names come first."""
    return "|".join(sorted(map(re.escape, map(fold_name, names)), key=len, reverse=True))


def _parse_offset_minutes(offset: str) -> int:
    digits = offset[1:].replace(":", "").ljust(4, "0")
    return (int(digits[:2]) * 60 + int(digits[2:])) * (-1 if offset.startswith("-") else 1)


def format_offset(directive: str, offset_minutes: int) -> str:
    hours, minutes = divmod(abs(offset_minutes), 60)
    text = f"{'-' if offset_minutes < 0 else '+'}{hours:02}"
    if directive == "%-z" and not minutes:
        return text
    return f"{text}{minutes:02}" if directive == "%z" else f"{text}:{minutes:02}"


def _compute_directive_values(letter: str, instants: Instants, local_times: np.ndarray) -> np.ndarray:
    """Return the (times,) integers that directive `letter` formats. `local_times` are in microseconds."""
    days = local_times // MICROSECONDS_PER_DAY
    hours = local_times // MICROSECONDS_PER_HOUR % 24
    match letter:
        case "Y":
            return convert_days_to_months(days) // 12 + 1970
        case "y":
            return (convert_days_to_months(days) // 12 + 1970) % 100
        case "m" | "b" | "B":
            return convert_days_to_months(days) % 12 + 1
        case "q":
            return convert_days_to_months(days) % 12 // 3 + 1
        case "d":
            return days - convert_months_to_days(convert_days_to_months(days)) + 1
        case "a" | "A":
            return _get_weekdays(days)
        case "u":
            return _get_weekdays(days) + 1
        case "G":
            return _to_iso_weeks(days)[0]
        case "V":
            return _to_iso_weeks(days)[1]
        case "H":
            return hours
        case "I":
            return (hours + 11) % 12 + 1
        case "p" | "P":
            return hours // 12
        case "M":
            return local_times // _MICROSECONDS_PER_MINUTE % 60
        case "S":
            return local_times // 1_000_000 % 60
        case "f":
            return local_times % 1_000_000 * 1000 + instants.nanoseconds
        case "z":
            return (local_times - instants.microseconds) // _MICROSECONDS_PER_MINUTE
    raise ValueError(f"The time format has the unknown directive %{letter}.")


class TimeFormat(Struct, frozen=True, tag="time_format", forbid_unknown_fields=True):
    """A strftime format, with %q for the quarter and %-d for a day without a leading zero."""

    date_format: str
    time_of_day_format: str = ""
    decimal_count: int = 0
    # Whether a fraction of a second is written in full, only if it is not zero, or without trailing zeros.
    fraction_style: Literal["full", "unless_zero", "trimmed"] = "full"
    letter_case: Literal["title", "upper", "lower"] = "title"
    zone: str | None = None  # the zone whose UTC offsets %z formats
    min_two_digit_year: int = 1969  # the first year of the century that %y covers
    is_zero_padded: bool = True  # False for dates of six digits that are written as integers
    # The names in another language than English, as they are written. Weekdays start with Monday.
    month_names: tuple[str, ...] = ()
    weekday_names: tuple[str, ...] = ()
    first_day_suffix: str = ""  # as in "1er mai"

    @property
    def has_day(self) -> bool:
        return re.search("%-?[du]", self.date_format) is not None

    @property
    def example_text(self) -> str:
        return self.format_values(EXAMPLE_INSTANTS)[0]

    def _make_date_part_regex(self, part: str) -> str:
        """Return the regex of a directive, or of the literal text between two directives."""
        if self.month_names and part == "%b":
            return rf"(?P<month_name>{join_folded_names(self.month_names)})\.?"
        if self.weekday_names and part == "%a":
            return rf"(?:{join_folded_names(self.weekday_names)})\.?"
        if self.first_day_suffix and part == "%d":
            return f"{_DATE_DIRECTIVE_REGEXES[part]}(?:{re.escape(fold_text(self.first_day_suffix))})?"
        literal = fold_text(part) if self.month_names else part
        return _DATE_DIRECTIVE_REGEXES.get(part, re.escape(literal).replace("\\ ", " +"))

    @property
    def pattern(self) -> str:
        date_format = self.date_format.replace("%-", "%").replace("%B", "%b").replace("%A", "%a")
        date_regex = "".join(map(self._make_date_part_regex, re.split("(%.)", date_format)))
        if re.search("%Y%m|%V%u", self.date_format) or self.date_format in SIX_DIGIT_DATE_FORMATS:
            date_regex = date_regex.replace("{1,2}", "{2}")
        time_regex = _COMPACT_TIME_OF_DAY_REGEX if "%H%M" in self.time_of_day_format else _TIME_OF_DAY_REGEX
        flags = "(?i)" if self.month_names else ""
        return rf"{flags}^\s*{date_regex}{time_regex}\s*$"

    def extract_fields(self, texts: list[str]) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """Return the (texts,) mask of the texts that match `pattern`, and their named groups."""
        if self.month_names:
            texts = list(map(fold_text, texts))
        elif not self.is_zero_padded:
            texts = [_SHORT_INTEGER_PATTERN.sub(lambda match: match[0].zfill(6), text) for text in texts]
        results = pc.extract_regex(to_arrow_texts(texts), self.pattern)
        matches = results.drop_null()
        fields = {field.name: matches.field(field.name) for field in matches.type}
        return results.is_valid().to_numpy(zero_copy_only=False), fields

    def _parse_months(self, fields: dict[str, pa.Array]) -> np.ndarray:
        if self.month_names:
            numbers_by_name = {fold_name(name): number for number, name in enumerate(self.month_names, 1)}
            return _map_distinct_texts(fields["month_name"], lambda name: numbers_by_name.get(name, 0))
        if "month_name" in fields:
            return _map_distinct_texts(fields["month_name"], _parse_month_name)
        if "month" in fields:
            return _parse_integers(fields["month"])
        return 3 * _parse_integers(fields["quarter"]) - 2

    def _parse_calendar_dates(
        self, years: np.ndarray, fields: dict[str, pa.Array]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (texts,) days since 1970, and the mask of the dates that exist."""
        months = self._parse_months(fields)
        days = _parse_integers(fields["day"]) if "day" in fields else np.ones_like(years)
        epoch_months = (years - 1970) * 12 + months - 1
        epoch_days = convert_months_to_days(epoch_months) + days - 1
        is_in_month = convert_days_to_months(epoch_days) == epoch_months
        return epoch_days, (months >= 1) & (months <= 12) & is_in_month

    def parse_with_offsets(self, texts: list[str]) -> tuple[np.ndarray, Instants, np.ndarray]:
        """Return the (texts,) mask of valid dates, their instants, and their UTC offsets in microseconds."""
        is_parsed, fields = self.extract_fields(texts)
        years = _parse_integers(fields["year"])
        if "%y" in self.date_format:
            years = self.min_two_digit_year + (years - self.min_two_digit_year) % 100
        parse_dates = _parse_week_dates if "week" in fields else self._parse_calendar_dates
        epoch_days, is_valid_date = parse_dates(years, fields)
        hours = _parse_integers(fields["hour"])
        is_valid = (years > 0) & is_valid_date & (hours < 24)

        meridiems = _map_distinct_texts(fields["meridiem"], lambda text: ["", "am", "pm"].index(text.lower()))
        hours = np.where(meridiems > 0, hours % 12 + 12 * (meridiems - 1), hours)
        seconds = (hours * 60 + _parse_integers(fields["minute"])) * 60 + _parse_integers(fields["second"])
        fractions = _parse_integers(pc.utf8_rpad(fields["fraction"], 9, "0"))
        microseconds, nanoseconds = np.divmod(fractions, 1000)
        microseconds += epoch_days * MICROSECONDS_PER_DAY + seconds * 1_000_000
        offsets = _map_distinct_texts(fields["offset"], _parse_offset_minutes) * _MICROSECONDS_PER_MINUTE
        if self.zone:
            microseconds -= offsets
        is_parsed[is_parsed] = is_valid
        return (
            is_parsed,
            Instants(microseconds[is_valid], nanoseconds[is_valid], self.zone),
            offsets[is_valid],
        )

    def _format_fraction(self, nanoseconds: int) -> str:
        digits = f"{nanoseconds:09}"[: self.decimal_count]
        if self.fraction_style == "trimmed":
            return digits.rstrip("0")
        return digits if nanoseconds or self.fraction_style == "full" else ""

    def _format_value(self, directive: str, value: int) -> str:
        letter = directive[-1]
        if letter in "aAbB" and self.month_names:
            return self.month_names[value - 1] if letter in "bB" else self.weekday_names[value]
        if letter in "aAbB":
            name = MONTH_NAMES[value - 1] if letter in "bB" else _WEEKDAY_NAMES[value]
            return CASE_CONVERTERS[self.letter_case](name if letter.isupper() else name[:3])
        if letter in "pP":
            return ("AM", "PM")[value] if letter == "p" else ("am", "pm")[value]
        if letter == "f":
            digits = self._format_fraction(value)
            decimal_separator = directive[1]
            return decimal_separator + digits if digits else ""
        if letter == "z":
            return format_offset(directive, value)
        width = 1 if "-" in directive else {"Y": 4, "G": 4, "q": 1, "u": 1}.get(letter, 2)
        suffix = self.first_day_suffix if letter == "d" and value == 1 else ""
        return f"{value:0{width}}{suffix}"

    def _format_directive(self, directive: str, instants: Instants, local_times: np.ndarray) -> np.ndarray:
        codes, values = pd.factorize(_compute_directive_values(directive[-1], instants, local_times))
        return np.array([self._format_value(directive, value) for value in values.tolist()], object)[codes]

    def format_values(self, instants: Instants) -> list[str]:
        local_times = instants.microseconds
        if self.zone:
            local_times = local_times + get_utc_offsets(local_times, self.zone)
        columns = [
            self._format_directive(part, instants, local_times)
            if part.startswith("%")
            else [part] * len(local_times)
            for part in re.split(r"(%[-:.,]?[A-Za-z])", self.date_format + self.time_of_day_format)
        ]
        texts = list(map("".join, zip(*columns, strict=True)))
        return texts if self.is_zero_padded else [text.lstrip("0") for text in texts]
