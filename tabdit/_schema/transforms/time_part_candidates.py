"""The roles that a column could have in a composite time, judged by that column alone."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
from babel.dates import get_month_names
from msgspec.structs import replace

from tabdit._codecs import COLUMN_TYPES, ColumnCodec
from tabdit._codecs.formatted.codec import FormattedCodec
from tabdit._codecs.pii.labels import split_label
from tabdit._codecs.recognition import is_year_range
from tabdit._codecs.time import TimeCodec
from tabdit._data.column_profile import factorize_column, infer_value_type, is_null_marker, to_texts
from tabdit._program.cells import MISSING, is_finite
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, TimeGrid
from tabdit._schema.transforms.base import ColumnFit, TransformRequest
from tabdit._schema.transforms.time_parts import ROLE_RANGES, Role, TimePart, normalize_name

_ROLE_WORDS: dict[Role, str] = {
    "year": "year yr yyyy jahr ano anno annee jaar",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month mon mo mnth mth monat mes mese mois maand",
    "week": "week wk woche kw semana settimana semaine",
    "day": "day dd dom tag dia giorno jour dag",
    "date": "date day dt datum fecha data",
    "time_of_day": "time tm hour zeit uhrzeit hora heure ora tijd",
    "hour": "hour hr hh stunde hora heure ora uur",
    "minute": "minute min minuto",
    "second": "second sec sekunde segundo",
}
_NEUTRAL_WORDS = frozenset(" ".join([*_ROLE_WORDS.values(), "of the name no nr num number"]).split())
_MONTH_LOCALES = "en en_GB de fr es it pt nl sv da nb fi pl cs hu ro tr ru uk el id".split()  # noqa: SIM905
_INTEGER_ROLES: tuple[Role, ...] = ("quarter", "month", "week", "day", "hour", "minute", "second")
_QUARTER_PATTERN = re.compile(r"(?i:q|qtr|quarter|t) ?[1-4]|[1-4]Q")
_DATE_LIKE_PATTERN = re.compile(
    r"(?:\w{2,9},? )?(?:[0-9]{1,4}\W{0,2}\w+\W{0,2}|\w+\W{1,2}[0-9]{1,2}\W{1,2})[0-9].*"
)
_CLOCK_LIKE_PATTERN = re.compile(r"\s*(?:0 days )?[0-9]{1,2}:[0-9]{2}.*")
_DAY_GRID = TimeGrid("us", MICROSECONDS_PER_DAY)
_SCREENING_SIZE = 200
_MAX_PART_VALUES = 702  # of the years from 1500 to 2200, and a null marker
_MAX_DATE_LENGTH = 40


@dataclass(eq=False)
class PartCandidate:
    label: Hashable
    part: TimePart
    numbers: np.ndarray  # (rows,) with MISSING
    fit: ColumnFit | None = None  # of the part's codec

    @property
    def role(self) -> Role:
        return self.part.role

    @cached_property
    def has_role_label(self) -> bool:
        """Whether the label names the role, as "order_year" does."""
        return bool(set(split_label(self.label)) & set(_ROLE_WORDS[self.role].split()))

    @cached_property
    def qualifiers(self) -> frozenset[str]:
        """The other words and digits of the label, such as "order"."""
        digits = re.findall("[0-9]+", str(self.label))
        return frozenset([*split_label(self.label), *digits]) - _NEUTRAL_WORDS

    @cached_property
    def distinct_numbers(self) -> np.ndarray:
        return np.sort(pd.unique(self.numbers[self.numbers != MISSING]))

    @cached_property
    def has_typical_range(self) -> bool:
        """Whether the numbers spread over the role's range, unlike a count or a short duration."""
        numbers = self.distinct_numbers
        match self.role:
            case "quarter":
                return len(numbers) == 4
            case "month":
                return bool(self.part.names) or (numbers[-1] == 12 and len(numbers) >= 4)
            case "week":
                return bool(numbers[-1] >= 52)
            case "day":
                return bool(numbers[-1] >= 28)
            case "hour":
                return bool(numbers[-1] >= 12)
            case "minute" | "second":
                return bool(numbers[-1] >= 30)
            case "time_of_day":
                median = np.median(self.numbers[self.numbers != MISSING])
                return bool(median >= 6 * MICROSECONDS_PER_HOUR)
        return True


@cache
def _list_month_names() -> list[tuple[str, ...]]:
    """Return the twelve names in each language and form."""
    name_lists = [
        tuple(get_month_names(width, context, locale)[month] for month in range(1, 13))
        for locale in _MONTH_LOCALES
        for width in ("wide", "abbreviated")
        for context in ("stand-alone", "format")
    ]
    return list(dict.fromkeys([*name_lists, *(tuple(name[:3] for name in names) for names in name_lists)]))


def _match_month_names(texts: Sequence[str]) -> tuple[str, ...]:
    """Return the names of all months in the style of `texts`, or () if these are not month names."""
    texts_by_name = {normalize_name(text): text.strip() for text in texts}
    if not 2 <= len(texts_by_name) <= 12:
        return ()
    for names in _list_month_names():
        normalized_names = set(map(normalize_name, names))
        if len(normalized_names) < 12 or not normalized_names.issuperset(texts_by_name):
            continue
        variants = [
            tuple(convert(name).rstrip(suffix) for name in names)
            for convert in (str.capitalize, str.lower, str.upper)
            for suffix in ("", ".")
        ]
        return max(variants, key=lambda variant: sum(text in variant for text in texts))
    return ()


def _list_discrete_parts(distinct_values: pd.Series) -> list[TimePart]:
    """Return the parts that read all of `distinct_values` as small integers or as names."""
    all_texts = to_texts(distinct_values)
    texts = [text for text, is_null in zip(all_texts, is_null_marker(all_texts), strict=True) if not is_null]
    if not texts:
        return []
    if all(map(_QUARTER_PATTERN.fullmatch, texts)):
        return [TimePart("quarter", names=tuple(re.sub("[1-4]", digit, texts[0]) for digit in "1234"))]
    if not all(text.strip().isdecimal() and len(text) <= 4 for text in texts):
        names = _match_month_names(texts)
        return [TimePart("month", names=names)] if names else []
    integers = list(map(int, texts))
    low = min(integers)
    high = max(integers)
    min_digits = min(map(len, texts)) if infer_value_type(distinct_values) == "string" else 0
    if is_year_range(low, high):
        return [TimePart("year", min_digits=min_digits)]
    parts = [
        TimePart(role, min_digits=min_digits)
        for role in _INTEGER_ROLES
        if ROLE_RANGES[role][0] <= low and high <= ROLE_RANGES[role][1]
    ]
    if low >= 1 and high == 24:
        parts.append(TimePart("hour", min_digits=min_digits, offset=1))
    return parts


def _get_time_codec(codec: ColumnCodec) -> TimeCodec | None:
    inner_codec = codec.inner_codec if isinstance(codec, FormattedCodec) else codec
    return inner_codec if isinstance(inner_codec, TimeCodec) else None


def _keep_modal_null_marker(codec: ColumnCodec) -> ColumnCodec:
    """Return `codec` with one null marker, so that decoding does not depend on the batch."""
    if not isinstance(codec, FormattedCodec) or not codec.null_markers:
        return codec
    marker = codec.null_markers[int(np.argmax(codec.null_marker_fractions))]
    return replace(codec, null_markers=(marker,), null_marker_fractions=(1.0,))


class CandidateFinder:
    """Examines the columns of a table on demand, since most tables need no more than a screening."""

    def __init__(self, request: TransformRequest) -> None:
        self._request = request
        self._fits: dict[Hashable, ColumnFit] = {}
        self._candidates: dict[Role, list[PartCandidate]] = {}
        is_declared_composite = len(request.time_labels) > 1
        self._screened_values = {}
        for label, values in request.columns.items():
            declared_kind = COLUMN_TYPES.get(request.declared_types[label] or "")
            is_declared_part = is_declared_composite and label in request.time_labels
            if declared_kind in (None, "time", "duration") or is_declared_part:
                present_values = values.dropna()
                subsample = present_values.iloc[:: len(present_values) // _SCREENING_SIZE + 1]
                self._screened_values[label] = factorize_column(subsample, request.table_name)[1]

    def find_candidates(self, role: Role) -> list[PartCandidate]:
        if role not in self._candidates:
            if role == "date":
                parts = self._iter_date_parts()
            elif role == "time_of_day":
                parts = self._iter_time_of_day_parts()
            else:
                parts = self._iter_discrete_parts(role)
            candidates = []
            for label, part in parts:
                numbers = part.parse_values(self._request.columns[label], self._request.table_name)
                if (numbers != MISSING).any():
                    candidates.append(PartCandidate(label, part, numbers, self._fits.get(label)))
            self._candidates[role] = candidates
        return self._candidates[role]

    def iter_instants(self) -> Iterator[tuple[Hashable, np.ndarray]]:
        """Yield the label and the (rows,) local instants of each column of dates or times."""
        for label in self._list_labels_like(_DATE_LIKE_PATTERN, ("datetime64", "datetime", "date", "period")):
            fit = self._fit_column(label)
            if time_codec := _get_time_codec(fit.codec):
                instants = time_codec.decode_instants(fit.cells).local_microseconds
                yield label, np.where(is_finite(fit.cells), instants, MISSING)

    def _fit_column(self, label: Hashable) -> ColumnFit:
        if label not in self._fits:
            values = self._request.columns[label]
            declared_type = self._request.declared_types[label]
            if isinstance(values.dtype, pd.CategoricalDtype) and not declared_type:
                declared_type = self._infer_category_kind(values)
            self._fits[label] = self._request.fit_column(values, declared_type)
        return self._fits[label]

    def _infer_category_kind(self, values: pd.Series) -> str | None:
        """Return "time" or "duration" if that is the kind of the categorical `values` in a plain dtype."""
        kind = self._request.fit_column(values.astype(object), None).codec.metadata.kind
        return kind if kind in ("time", "duration") else None

    def _list_labels_like(self, pattern: re.Pattern[str], value_types: Sequence[str]) -> list[Hashable]:
        """Return the columns that have one of `value_types`, or whose texts mostly match `pattern`."""
        labels = []
        for label, values in self._screened_values.items():
            if infer_value_type(values) in value_types:
                labels.append(label)
            elif len(values) and (values.dtype.kind != "f" or not (values % 1).any()):
                texts = to_texts(values)
                is_match = [len(text) <= _MAX_DATE_LENGTH and bool(pattern.fullmatch(text)) for text in texts]
                has_min_length = values.dtype.kind not in "iuf" or values.min() >= 10_000
                if np.mean(is_match) >= 0.5 and has_min_length:
                    labels.append(label)
        return labels

    def _iter_date_parts(self) -> Iterator[tuple[Hashable, TimePart]]:
        for label, instants in self.iter_instants():
            codec = _keep_modal_null_marker(self._fits[label].codec)
            time_codec = _get_time_codec(codec)
            assert time_codec is not None
            grid = time_codec.time_grid
            is_daily = grid.unit == "business_day" or (grid.unit, grid.step) == ("us", MICROSECONDS_PER_DAY)
            has_times_of_day = (instants[instants != MISSING] % MICROSECONDS_PER_DAY).any()
            if (is_daily or label in self._request.time_labels) and not has_times_of_day:
                time_codec = replace(
                    time_codec, time_grid=_DAY_GRID, roll_direction=None, uses_local_time=True
                )
                codec = (
                    replace(codec, inner_codec=time_codec)
                    if isinstance(codec, FormattedCodec)
                    else time_codec
                )
                yield label, TimePart("date", codec)

    def _iter_time_of_day_parts(self) -> Iterator[tuple[Hashable, TimePart]]:
        for label in self._list_labels_like(_CLOCK_LIKE_PATTERN, ("timedelta64", "timedelta", "time")):
            fit = self._fit_column(label)
            metadata = fit.codec.metadata
            if metadata.kind != "duration" or (metadata.step or 0) % 1 or metadata.origin % 1:
                continue
            part = TimePart("time_of_day", _keep_modal_null_marker(fit.codec))
            numbers = part.parse_values(self._request.columns[label], self._request.table_name)
            if ((numbers != MISSING) == is_finite(fit.cells)).all():
                yield label, part

    @cached_property
    def _screened_roles(self) -> dict[Hashable, list[Role]]:
        """For each column with few values, the roles of integers that its subsample does not exclude."""
        roles: dict[Hashable, list[Role]] = {}
        for label, values in self._screened_values.items():
            texts = [text for text in to_texts(values) if not is_null_marker([text])[0]]
            if texts and all(text.strip().isdecimal() and len(text) <= 4 for text in texts):
                roles[label] = ["year"] if int(texts[0]) > 60 else list(_INTEGER_ROLES)
            elif values.dtype == object and len(texts) <= 36:
                roles[label] = ["month", "quarter"]
        return roles

    def _iter_discrete_parts(self, role: Role) -> Iterator[tuple[Hashable, TimePart]]:
        for label, roles in self._screened_roles.items():
            if role not in roles:
                continue
            _, distinct_values = factorize_column(self._request.columns[label], self._request.table_name)
            if len(distinct_values) <= _MAX_PART_VALUES:
                yield from (
                    (label, part) for part in _list_discrete_parts(distinct_values) if part.role == role
                )
