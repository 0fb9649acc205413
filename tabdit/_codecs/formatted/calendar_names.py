"""The names of months and weekdays in the official languages of the world, from Babel."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

from tabdit._codecs.formatted.text_folding import fold_name, fold_text, strip_accents

type Names = tuple[str, ...]  # of the 12 months, or of the 7 weekdays from Monday
type Converter = Callable[[str], str]

# Letters and combining marks, which \w does not match.
WORD_PATTERN = re.compile(r"[^\s\d!-/:-@\[-`{-~\u060c]+")
# Abbreviations that operating systems and spreadsheets use, and that Babel lacks.
_ALTERNATIVE_ABBREVIATIONS = {"Mär": "Mrz", "mrt": "maa", "juil.": "juill.", "avr.": "avril"}
_TRUNCATED_LENGTHS = (3, 4)


@dataclass
class CalendarNames:
    """The names in one locale. Each form is wide or abbreviated, and inflected or stand-alone."""

    month_forms: list[Names]
    weekday_forms: list[Names]
    connecting_words: set[str]  # folded, such as "de"

    @cached_property
    def month_words(self) -> set[str]:
        """The folded words in the month names, also with a connecting word as a prefix, as in Hebrew."""
        words = WORD_PATTERN.findall(fold_text(" ".join(map(" ".join, self.month_forms))))
        return {prefix + word for prefix in ("", *self.connecting_words) for word in words}


@cache
def list_official_locales() -> dict[str, list[str]]:
    """Return the regional locales of each official language. Widely written languages come first."""
    from babel import localedata
    from babel.core import get_global

    locales_by_language: dict[str, list[str]] = {}
    weights: Counter[str] = Counter()
    for territory, languages in get_global("territory_languages").items():
        for language, usage in languages.items():
            if usage["official_status"] and localedata.exists(language):
                locales = locales_by_language.setdefault(language, [])
                weights[language] += usage["population_percent"]
                if localedata.exists(f"{language}_{territory}"):
                    locales.append(f"{language}_{territory}")
    return {language: locales_by_language[language] for language, _ in weights.most_common()}


def _list_forms(names_by_context: Mapping) -> list[Names]:
    """Return the forms in Babel's `names_by_context`, and their truncations, if their names are distinct."""
    forms = [
        tuple(name for _, name in sorted(names_by_context[context][width].items()))
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
    ]
    forms += [tuple(_ALTERNATIVE_ABBREVIATIONS.get(name, name) for name in form) for form in forms]
    forms += [tuple(name[:length] for name in form) for length in _TRUNCATED_LENGTHS for form in forms]
    return [form for form in dict.fromkeys(forms) if len(set(map(fold_name, form))) == len(form)]


@cache
def load_calendar_names(locale_name: str) -> CalendarNames:
    from babel import Locale

    locale = Locale.parse(locale_name)
    patterns = [*locale.date_formats.values(), *locale.datetime_formats.values()]
    # Latin letters are literal only within quotes.
    literals = re.findall(r"'[^']+'|[^\x00-\x7f]+", " ".join(map(str, patterns)))
    connecting_words = set(WORD_PATTERN.findall(fold_text(" ".join(literals))))
    # The Korean abbreviation of Sunday also follows the number of every day.
    weekday_forms = [
        form for form in _list_forms(locale.days) if connecting_words.isdisjoint(map(fold_name, form))
    ]
    return CalendarNames(_list_forms(locale.months), weekday_forms, connecting_words)


def _to_turkish_upper(name: str) -> str:
    return name.replace("i", "İ").upper()


_CASE_CONVERTERS: tuple[Converter, ...] = (
    str,
    str.capitalize,
    str.lower,
    str.upper,
    str.title,
    _to_turkish_upper,
)
_ACCENT_CONVERTERS: tuple[Converter, ...] = (str, strip_accents)


def _iter_name_variants(form: Names, wide_names: set[str]) -> Iterator[Names]:
    """Yield `form` with each use of periods, case and accents. `wide_names` are folded."""
    bare_names = [name.removesuffix(".") for name in form]
    period_variants = (
        form,
        bare_names,
        [name if fold_name(name) in wide_names else f"{name}." for name in bare_names],
        [f"{name}." for name in bare_names],
    )
    for names, convert_case, convert_accents in product(
        period_variants, _CASE_CONVERTERS, _ACCENT_CONVERTERS
    ):
        yield tuple(convert_accents(convert_case(name)) for name in names)


def choose_name_variant(form: Names, wide_form: Names, written_names: list[str]) -> Names:
    """Return the variant of `form` that most `written_names` have. It copies no text from the data."""
    counts = Counter(written_names)
    name_variants = _iter_name_variants(form, set(map(fold_name, wide_form)))
    return max(name_variants, key=lambda names: sum(counts[name] for name in names))
