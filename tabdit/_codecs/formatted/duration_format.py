"""Durations and times of day as text: 08:30, 3:05 PM, 1:02:03.5, 2 days 01:00:00."""

import re

import numpy as np
import pandas as pd
from msgspec import Struct

_DURATION_PATTERN = re.compile(
    r"\s*(?:(?P<days>-?[0-9]{1,5}) days?,? \+?|(?P<minus>-))?(?P<hours>[0-9]{1,5}):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9])(?:\.(?P<fraction>[0-9]{1,9}))?)?(?P<meridiem> ?[AaPp][Mm])?\s*"
)
_NANOSECONDS_PER_SECOND = 10**9
_NANOSECONDS_PER_DAY = 86_400 * _NANOSECONDS_PER_SECOND
_EXAMPLE_NANOSECONDS = 30_600 * _NANOSECONDS_PER_SECOND  # 08:30


def _parse_nanoseconds(match: re.Match[str]) -> int:
    hours = int(match["hours"])
    if match["meridiem"]:
        hours = hours % 12 + (12 if "p" in match["meridiem"].lower() else 0)
    hours += int(match["days"] or 0) * 24
    seconds = (hours * 60 + int(match["minutes"])) * 60 + int(match["seconds"] or 0)
    fraction = int((match["fraction"] or "").ljust(9, "0"))
    nanoseconds = seconds * _NANOSECONDS_PER_SECOND + fraction
    return -nanoseconds if match["minus"] else nanoseconds


class DurationFormat(Struct, frozen=True, tag="duration_format", forbid_unknown_fields=True):
    has_days: bool
    min_hour_digits: int
    has_seconds: bool
    decimal_count: int
    has_fixed_decimals: bool
    am_suffix: str  # " AM", or empty on a 24-hour clock

    @property
    def example_text(self) -> str:
        return self._format_duration(_EXAMPLE_NANOSECONDS)

    def parse_texts(self, texts: list[str]) -> tuple[np.ndarray, pd.Series]:
        matches = [_DURATION_PATTERN.fullmatch(text) for text in texts]
        durations = np.array([_parse_nanoseconds(match) for match in matches if match], "timedelta64[ns]")
        return np.array([match is not None for match in matches], bool), pd.Series(durations)

    def _format_duration(self, nanoseconds: int) -> str:
        prefix = "-" if nanoseconds < 0 else ""
        if self.has_days:
            days, nanoseconds = divmod(nanoseconds, _NANOSECONDS_PER_DAY)
            prefix = f"{days} days +" if days < 0 else f"{days} days "
        seconds, fraction = divmod(abs(nanoseconds), _NANOSECONDS_PER_SECOND)
        hours = seconds // 3600
        suffix = self.am_suffix
        if suffix:
            if hours % 24 >= 12:
                suffix = suffix.replace("A", "P").replace("a", "p")
            hours = hours % 12 or 12
        text = f"{hours:0{self.min_hour_digits}}:{seconds // 60 % 60:02}"
        if self.has_seconds:
            text += f":{seconds % 60:02}"
        if self.decimal_count and (fraction or self.has_fixed_decimals):
            text += f".{fraction:09}"[: 1 + self.decimal_count]
        return prefix + text + suffix

    def format_values(self, durations: pd.Series) -> list[str]:
        return [self._format_duration(count) for count in durations.to_numpy().view(np.int64).tolist()]


def infer_duration_format(texts: list[str]) -> DurationFormat | None:
    matches = [match for text in texts if (match := _DURATION_PATTERN.fullmatch(text))]
    if not matches:
        return None
    meridiem = next((match["meridiem"] for match in matches if match["meridiem"]), "")
    return DurationFormat(
        has_days=any(match["days"] for match in matches),
        min_hour_digits=min(2, *(len(match["hours"]) for match in matches)),
        has_seconds=any(match["seconds"] for match in matches),
        decimal_count=max(len(match["fraction"] or "") for match in matches),
        has_fixed_decimals=all(match["fraction"] for match in matches),
        am_suffix=meridiem.replace("P", "A").replace("p", "a"),
    )
