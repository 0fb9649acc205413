"""Infer the format of dates with month names in any language: 5. März 2024, lunes, 4 de marzo de 2024."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from tabdit._codecs.formatted.calendar_names import (
    WORD_PATTERN,
    CalendarNames,
    Names,
    choose_name_variant,
    list_official_locales,
    load_calendar_names,
)
from tabdit._codecs.formatted.text_folding import fold_name, fold_text
from tabdit._codecs.formatted.time_format import TimeFormat, join_folded_names
from tabdit._codecs.formatted.time_format_inference import (
    TIME_OF_DAY_REGEX,
    has_plausible_years,
    make_time_format,
    refine_format,
)
from tabdit._codecs.value_patterns import subsample_texts

_TIME_OF_DAY_PATTERN = re.compile(rf"{TIME_OF_DAY_REGEX}(?P<time_suffix> ?(?:Uhr|uur|h|hs|hrs))?$")
_NUMBER_PATTERN = re.compile(r"[0-9]+")
_FIRST_DAY_PATTERN = re.compile(r"(?<![1-9]1)(?<=1)(?:er|º|°)(?= )")
_PUNCTUATION = " \u00a0\u202f\u060c.,/-'()"
# Folded words that usage has around a date or before its time, and that Babel's patterns lack.
_COMMON_CONNECTING_WORDS = {
    *("a", "alle", "am", "as", "at", "de", "del", "dem", "den", "el", "il", "kl", "klo", "la", "las", "le"),
    *("o", "of", "om", "ore", "r", "roku", "um", "v", "\u0432", "\u0433", "года", "року"),
}
_SUBSAMPLE_SIZE = 200
_MAX_TEXT_LENGTH = 70
_MAX_DISTINCT_WORDS = 50
_MIN_DATE_FRACTION = 0.5
# One name may be another word, as "set" and "pro" are.
_MIN_MONTH_COUNT = 3


@dataclass
class _Layout:
    """The format of one text, with the names as it writes them."""

    date_format: str
    month_name: str
    weekday_name: str | None


def _extract_date_text(text: str) -> str:
    """Return `text` without its time of day and the ordinal suffix of the first day."""
    return _FIRST_DAY_PATTERN.sub("", _TIME_OF_DAY_PATTERN.sub("", text))


def has_date_shape(text: str) -> bool:
    """Return whether `text` has a word and the numbers of a date. This test needs no month names."""
    if len(text) > _MAX_TEXT_LENGTH or not _NUMBER_PATTERN.search(text):
        return False
    date_text = _extract_date_text(text)
    has_word = any(len(word) >= 3 or not word.isascii() for word in WORD_PATTERN.findall(date_text))
    numbers = sorted(_NUMBER_PATTERN.findall(date_text), key=int)
    if not has_word or not 1 <= len(numbers) <= 4:
        return False
    if len(numbers[-1]) == 4:
        return all(1 <= int(number) <= 31 for number in numbers[:-1])
    is_month_and_year = len(numbers) == 1 and f"-{numbers[0]}" in date_text
    has_day = len(numbers) == 2 and int(numbers[0]) <= 31
    return len(numbers[-1]) == 2 and (is_month_and_year or has_day)


@cache
def _compile_name_pattern(form: Names) -> re.Pattern[str]:
    """Return a pattern for a whole name in folded text. It includes the period of an abbreviation."""
    # Scripts without case join words, as in 2024年3月5日火曜日.
    has_case = form[0].lower() != form[0].upper()
    boundary = r"[^\W\d]" if has_case else "_"
    return re.compile(rf"(?<!{boundary})(?:{join_folded_names(form)})(?!{boundary})\.?")


def _choose_form(forms: list[Names], folded_texts: list[str]) -> tuple[Names, int]:
    """Return the first of `forms` that occurs in the most texts, and the number of these texts."""
    counts = {form: sum(map(bool, map(_compile_name_pattern(form).search, folded_texts))) for form in forms}
    return max(counts.items(), key=lambda item: item[1], default=((), 0))


def _score_locale(names: CalendarNames, texts: list[str], folded_texts: list[str]) -> tuple[int, int, int]:
    """Return the numbers of texts with a month name, with only known words, and with its exact variant."""
    month_form, month_count = _choose_form(names.month_forms, folded_texts)
    weekday_form, _ = _choose_form(names.weekday_forms, folded_texts)
    name_pattern = _compile_name_pattern(month_form + weekday_form)
    known_count = sum(_has_known_literals(name_pattern.sub(" ", text), names) for text in folded_texts)
    layouts = [layout for text in texts if (layout := _find_layout(text, month_form, weekday_form))]
    month_names = [layout.month_name for layout in layouts]
    name_variant = choose_name_variant(month_form, names.month_forms[0], month_names)
    return month_count, known_count, sum(name in name_variant for name in month_names)


def _choose_locale(locale_names: Iterable[str], texts: list[str], folded_texts: list[str]) -> str | None:
    """Return the first of `locale_names` with the best score on `texts`, which have no time of day."""
    word_sets = Counter(frozenset(WORD_PATTERN.findall(text)) for text in folded_texts)
    best_locale = None
    best_score = (int(_MIN_DATE_FRACTION * len(texts)) + 1, 0, 0)
    for locale_name in locale_names:
        names = load_calendar_names(locale_name)
        max_month_count = sum(count for words, count in word_sets.items() if words & names.month_words)
        if max_month_count < best_score[0]:
            continue
        score = _score_locale(names, texts, folded_texts)
        if min(score) == len(texts):
            return locale_name
        if score > best_score:
            best_locale = locale_name
            best_score = score
    return best_locale


def _choose_calendar_names(texts: list[str], folded_texts: list[str]) -> CalendarNames | None:
    """Return the names of the language of `texts`, or of a region that spells them differently."""
    locales_by_language = list_official_locales()
    language = _choose_locale(locales_by_language, texts, folded_texts)
    if language is None:
        return None
    locale_name = _choose_locale([language, *locales_by_language[language]], texts, folded_texts)
    return load_calendar_names(locale_name or language)


def _list_number_directives(numbers: list[str]) -> list[str] | None:
    """Return the directives of the day and the year in `numbers`. A two-digit year comes last."""
    match [len(number) for number in numbers]:
        case [4]:
            return ["%Y"]
        case [2]:
            return ["%y"]
        case [4, 1 | 2]:
            return ["%Y", "%d"]
        case [1 | 2, 4]:
            return ["%d", "%Y"]
        case [1 | 2, 2]:
            return ["%d", "%y"]
    return None


def _find_layout(text: str, month_form: Names, weekday_form: Names) -> _Layout | None:
    """Return the layout of `text`, which has no time of day, or None if it is not a date."""
    folded_text = fold_text(text)
    # The month is the last match, since Spanish "mar" is a Tuesday too.
    month_matches = list(_compile_name_pattern(month_form).finditer(folded_text))
    if not month_matches:
        return None
    spans_by_directive = {"%B": month_matches[-1].span()}
    folded_text = _mask_span(folded_text, *month_matches[-1].span())
    weekday_match = _compile_name_pattern(weekday_form).search(folded_text) if weekday_form else None
    if weekday_match:
        spans_by_directive["%A"] = weekday_match.span()
        folded_text = _mask_span(folded_text, *weekday_match.span())
    number_matches = list(_NUMBER_PATTERN.finditer(folded_text))
    directives = _list_number_directives([match[0] for match in number_matches])
    if directives is None or "%" in text:
        return None
    spans_by_directive.update(zip(directives, (match.span() for match in number_matches), strict=True))

    date_format = text
    for directive, (start, end) in sorted(spans_by_directive.items(), key=lambda item: item[1], reverse=True):
        date_format = date_format[:start] + directive + date_format[end:]
    weekday_name = text[slice(*weekday_match.span())] if weekday_match else None
    return _Layout(date_format, text[slice(*spans_by_directive["%B"])], weekday_name)


def _mask_span(text: str, start: int, end: int) -> str:
    return text[:start] + " " * (end - start) + text[end:]


def _has_known_literals(text: str, names: CalendarNames) -> bool:
    """Return whether `text` has only directives, digits, punctuation and connecting words."""
    words = re.split(f"%.|[0-9{re.escape(_PUNCTUATION)}]", fold_text(text))
    return set(words) <= {"", *names.connecting_words, *_COMMON_CONNECTING_WORDS}


def _infer_with_names(texts: list[str], names: CalendarNames, is_declared: bool) -> TimeFormat | None:
    """Return the most frequent format of `texts`, before refinement."""
    suffix_counts = Counter(match[0] for text in texts if (match := _FIRST_DAY_PATTERN.search(text)))
    date_texts = list(map(_extract_date_text, texts))
    folded_texts = list(map(fold_text, date_texts))
    month_form, _ = _choose_form(names.month_forms, folded_texts)
    weekday_form, weekday_count = _choose_form(names.weekday_forms, folded_texts)
    layouts = [layout for text in date_texts if (layout := _find_layout(text, month_form, weekday_form))]
    if not layouts:
        return None
    date_format = Counter(layout.date_format for layout in layouts).most_common(1)[0][0]
    month_names = [layout.month_name for layout in layouts]
    has_full_date = "%d" in date_format and "%Y" in date_format
    has_min_month_count = len(set(map(fold_name, month_names))) >= _MIN_MONTH_COUNT
    if not _has_known_literals(date_format, names) or not (
        is_declared or has_full_date or has_min_month_count
    ):
        return None

    time_matches = [match for text in texts if (match := _TIME_OF_DAY_PATTERN.search(text))]
    example = max(time_matches, key=lambda match: len(match[0]), default=None)
    time_format = make_time_format(date_format, example)
    time_suffix = ""
    if example and example["time_suffix"]:
        time_suffix = example["zone_separator"] + example["time_suffix"]
    weekday_names = [layout.weekday_name for layout in layouts if layout.weekday_name]
    has_weekday = weekday_count > 0 and "%A" in date_format
    return replace(
        time_format,
        time_of_day_format=time_format.time_of_day_format + time_suffix,
        month_names=choose_name_variant(month_form, names.month_forms[0], month_names),
        weekday_names=choose_name_variant(weekday_form, names.weekday_forms[0], weekday_names)
        if has_weekday
        else (),
        first_day_suffix=suffix_counts.most_common(1)[0][0] if suffix_counts else "",
    )


def infer_localized_format(texts: list[str], declared_type: str | None) -> TimeFormat | None:
    """Return the format of dates with month names, or None. Babel is only loaded for texts of that shape."""
    subsample = [unicodedata.normalize("NFC", text) for text in subsample_texts(texts, _SUBSAMPLE_SIZE)]
    candidates = list(filter(has_date_shape, subsample))
    if len(candidates) <= _MIN_DATE_FRACTION * len(subsample):
        return None
    date_texts = list(map(_extract_date_text, candidates))
    folded_texts = list(map(fold_text, date_texts))
    if len(set(WORD_PATTERN.findall(" ".join(folded_texts)))) > _MAX_DISTINCT_WORDS:
        return None
    names = _choose_calendar_names(date_texts, folded_texts)
    time_format = _infer_with_names(candidates, names, bool(declared_type)) if names else None
    if time_format is None or not time_format.parse_with_offsets(texts)[0].any():
        return None
    is_accepted = declared_type or has_plausible_years(time_format, texts, is_strict=not time_format.has_day)
    return refine_format(time_format, texts) if is_accepted else None
