"""Recognize personal names among the distinct values of a text column."""

# ruff: noqa: SIM905

import importlib
import itertools
import pkgutil
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache

import numpy as np

from tabdit._codecs.pii.labels import is_name_label, is_non_person_label, is_party_label, is_person_label

_WORD_PATTERN = re.compile(r"[^\W\d_]+(?:['\u2019][^\W\d_]{2,})?")
_NAME_PATTERN = re.compile(r"(?:[^\W\d]|[ ,.'\u2019/-]){2,60}")
_HONORIFICS = frozenset("dr frau herr miss mme mr mrs ms mx prof".split())
_PARTICLES = frozenset(
    "al bin da de del della den der di dos du el ii iii jr la le md phd sr van von".split()
)
# Words of businesses, places and products that are also in the name lists, or that follow a founder's name.
_NON_NAME_WORDS = frozenset(
    """ab ag air airlines airport auto avenue bakery bank bar bay beach books burger cafe center centre city
    clinic club co coffee college company corp county creek depot electric energy express falls fitness
    foods fort gas gmbh grill group heights hospital hotel inc insurance island kitchen lake las llc los ltd
    market mart motors mount new north oil pharmacy pizza plc port restaurant river road saint san santa sao
    school sarl srl services shop sons south springs st station store stores street supermarket university
    valley""".split()
)
# Large cities that are also given names or surnames, and that Faker's lists of places lack.
_AMBIGUOUS_CITIES = frozenset(
    """adelaide alexandria athens atlanta aurora austin berlin boston bristol charlotte chester cleveland
    columbus dallas denver florence geneva hamilton houston kingston lincoln london lyon madison memphis
    milan orlando paris phoenix portland preston raleigh richmond rome savannah valencia vienna
    york""".split()
)
_HAN_NAME_PATTERN = re.compile(r"[\u4e00-\u9fff]{2,5}")
_MIN_SINGLE_WORD_COUNT = 5
_MAX_NAME_WORDS = 5


def _split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case and without accents."""
    if not text.isascii():
        text = "".join(itertools.filterfalse(unicodedata.combining, unicodedata.normalize("NFKD", text)))
    return _WORD_PATTERN.findall(text.casefold())


@cache
def _load_words(provider: str, attribute_pattern: str) -> frozenset[str]:
    """Return the normalized entries of the matching lists in all locales of a Faker provider."""
    package = importlib.import_module(f"faker.providers.{provider}")
    entries: set[str] = set()
    for locale in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{locale.name}")
        for attribute, values in vars(getattr(module, "Provider", object)).items():
            if re.fullmatch(attribute_pattern, attribute) and isinstance(values, tuple | list | dict):
                entries.update(value for value in values if isinstance(value, str))
    return frozenset(" ".join(_split_words(entry)) for entry in entries)


class _Lexicon:
    def __init__(self) -> None:
        # Imported here, since only a fit on text columns needs the lists.
        from faker.providers.geo import Provider as GeoProvider
        from faker.providers.lorem.en_US import Provider as LoremProvider

        self.given_names = _load_words("person", r"first_(romanized_)?names.*")
        self.surnames = _load_words("person", r".*last_(romanized_)?names.*")
        cities = {" ".join(_split_words(entry[2])) for entry in GeoProvider.land_coords} | _AMBIGUOUS_CITIES
        self.locations = _load_words("address", "cities|city_names|countries|states|provinces") | cities
        self.common_words = frozenset(word.lower() for word in LoremProvider.word_list)
        self.dictionary_words = _load_words("lorem", "word_list")  # of all languages

    def is_ordinary_word(self, word: str) -> bool:
        """Return whether `word` is a dictionary word or its plural, and neither a name nor a particle."""
        if len(word) < 3 or word in _HONORIFICS or word in _PARTICLES:
            return False
        if word in self.given_names or word in self.surnames:
            return False
        return word in self.dictionary_words or word.removesuffix("s") in self.common_words

    def is_name_pair(self, given_name: str, surname: str) -> bool:
        if given_name in self.common_words and surname in self.common_words:
            return False
        has_given_name = len(given_name) == 1 or given_name in self.given_names
        return has_given_name and len(surname) > 1 and surname in self.surnames

    def is_full_name(self, words: list[str]) -> bool:
        """Return whether `words` are a listed given name or an initial and a surname, in either order."""
        if words[0] in _HONORIFICS:
            return True
        pairs = [(words[0], words[-1]), (words[-1], words[0]), (words[0], words[1]), (words[1], words[0])]
        # "Grade A" and "Plan B" are not names.
        return any(
            self.is_name_pair(given_name, surname)
            and (len(given_name) > 1 or surname not in self.common_words)
            for given_name, surname in pairs
        )

    def contains_full_name(self, words: list[str]) -> bool:
        return any(
            min(map(len, pair)) > 2 and self.is_name_pair(*pair) and self.common_words.isdisjoint(pair)
            for pair in itertools.pairwise(words)
        )


_get_lexicon = cache(_Lexicon)


def _find_single_names(phrases: list[list[str]], label: Hashable) -> np.ndarray:
    """Return which values are given names or surnames, in a column that holds only those."""
    lexicon = _get_lexicon()
    is_single = np.array([len(words) == 1 for words in phrases], bool)
    words = [phrase[0] for phrase in phrases if len(phrase) == 1]
    is_suggested = is_person_label(label)
    if len(words) < (2 if is_suggested else _MIN_SINGLE_WORD_COUNT) or is_single.mean() < 0.7:
        return np.zeros(len(phrases), bool)
    candidates = [word for word in words if len(word) > 2 and word not in lexicon.common_words]
    location_count = sum(word in lexicon.locations for word in words)
    name_count = max(
        sum(word in names for word in candidates) for names in (lexicon.given_names, lexicon.surnames)
    )
    # Chinese and Japanese full names start with the surname, and have no space.
    name_count += sum(
        not lexicon.surnames.isdisjoint((word[:1], word[:2]))
        for word in words
        if _HAN_NAME_PATTERN.fullmatch(word)
    )
    min_name_fraction = 0.5 if is_suggested else 0.75
    is_name_column = name_count >= min_name_fraction * len(words) and location_count < 0.5 * len(words)
    return np.full(len(phrases), is_name_column)


@dataclass(frozen=True)
class _NameEvidence:
    """(values,) masks over a column's distinct values. All are False for single words and for locations."""

    has_name_format: np.ndarray
    has_given_name: np.ndarray
    has_surname: np.ndarray
    has_full_name: np.ndarray


def _collect_evidence(texts: list[str], phrases: list[list[str]]) -> _NameEvidence:
    lexicon = _get_lexicon()
    evidence = _NameEvidence(*np.zeros((4, len(texts)), bool))
    for index, (text, phrase) in enumerate(zip(texts, phrases, strict=True)):
        words = [word for word in phrase if word not in _PARTICLES]
        words = words if len(words) > 1 else phrase
        if len(words) < 2 or " ".join(phrase) in lexicon.locations:
            continue
        if (
            len(words) <= _MAX_NAME_WORDS
            and _NAME_PATTERN.fullmatch(text)
            and _NON_NAME_WORDS.isdisjoint(words)
        ):
            uncommon_words = {word for word in words if len(word) > 1} - lexicon.common_words
            evidence.has_name_format[index] = True
            evidence.has_given_name[index] = not lexicon.given_names.isdisjoint(uncommon_words)
            evidence.has_surname[index] = not lexicon.surnames.isdisjoint(uncommon_words)
            evidence.has_full_name[index] = lexicon.is_full_name(words)
        if words[-1] not in _NON_NAME_WORDS and not evidence.has_full_name[index]:
            candidates = [word for word in words if word not in _NON_NAME_WORDS]
            evidence.has_full_name[index] = lexicon.contains_full_name(candidates)
    return evidence


def _exclude_businesses(evidence: _NameEvidence, phrases: list[list[str]]) -> _NameEvidence:
    """Drop the evidence for values of a name and an ordinary word, such as "Rose Gardens"."""
    lexicon = _get_lexicon()
    is_business = np.array(
        [len(words) == 2 and any(map(lexicon.is_ordinary_word, words)) for words in phrases], bool
    )
    is_business &= ~evidence.has_full_name
    return _NameEvidence(
        has_name_format=evidence.has_name_format & ~is_business,
        has_given_name=evidence.has_given_name & ~is_business,
        has_surname=evidence.has_surname & ~is_business,
        has_full_name=evidence.has_full_name,
    )


def _has_names(evidence: _NameEvidence, label: Hashable, multiword_count: int) -> bool:
    full_name_count = int(evidence.has_full_name.sum())
    given_name_count = int(evidence.has_given_name.sum())
    if is_person_label(label) or is_party_label(label):
        return full_name_count >= max(1, 0.02 * multiword_count) or given_name_count >= 0.3 * multiword_count
    return (
        full_name_count >= max(3, 0.2 * multiword_count)
        or full_name_count == len(evidence.has_full_name) > 1
        or given_name_count >= max(5, 0.7 * multiword_count)
    )


def _select_names(evidence: _NameEvidence, phrases: list[list[str]], multiword_count: int) -> np.ndarray:
    """Return the (values,) mask of the names in a column that has some, including unlisted names."""
    is_listed = evidence.has_full_name | evidence.has_given_name | evidence.has_surname
    # Unlisted names share words with listed ones.
    name_indices = np.flatnonzero(evidence.has_full_name | evidence.has_given_name)
    name_words = {word for index in name_indices for word in phrases[index]}
    is_related = np.array([not name_words.isdisjoint(words) for words in phrases], bool)
    # If nearly all values are names, so are the others that have no dictionary word.
    if is_listed.sum() >= 0.7 * len(phrases) and multiword_count == len(phrases):
        is_related |= np.array([_get_lexicon().common_words.isdisjoint(words) for words in phrases], bool)
    # A sentence such as "Transfer to ..." has a name if others with the same prefix have one.
    prefix_counts = Counter(tuple(phrases[index][:2]) for index in np.flatnonzero(evidence.has_full_name))
    has_name_prefix = np.array(
        [len(words) > 2 and prefix_counts[tuple(words[:2])] >= 3 for words in phrases], bool
    )
    return is_listed | has_name_prefix | (evidence.has_name_format & is_related)


def find_possible_names(texts: list[str]) -> np.ndarray:
    """Return the (texts,) mask of the `texts` that may name a person, judging each one alone."""
    lexicon = _get_lexicon()
    phrases = [_split_words(text) for text in texts]
    evidence = _exclude_businesses(_collect_evidence(texts, phrases), phrases)
    single_names = lexicon.given_names - lexicon.common_words
    is_single_name = np.array(
        [len(words) == 1 and len(words[0]) > 3 and words[0] in single_names for words in phrases], bool
    )
    is_capitalized = np.array([text.istitle() or text.isupper() for text in texts], bool)
    return evidence.has_full_name | (evidence.has_given_name & is_capitalized) | is_single_name


def find_names(texts: list[str], label: Hashable) -> np.ndarray:
    """Return the (texts,) mask of a column's distinct `texts` that are, or contain, personal names.

    One value is weak evidence, since shops and towns are named after persons. The fraction of values in the
    name lists, and the `label`, decide whether the column has names at all.
    """
    phrases = [_split_words(text) for text in texts]
    has_words = np.array([any(len(word) > 1 for word in words) for words in phrases], bool)
    if is_non_person_label(label) or not has_words.any():
        return np.zeros(len(texts), bool)
    if is_name_label(label):
        return has_words
    if (is_single_name := _find_single_names(phrases, label)).any():
        return is_single_name
    evidence = _collect_evidence(texts, phrases)
    multiword_count = max(sum(len(words) > 1 for words in phrases), 1)
    name_count = (evidence.has_full_name | evidence.has_given_name).sum()
    if is_person_label(label) and name_count >= 0.4 * multiword_count:
        return evidence.has_full_name | evidence.has_name_format
    # Where most values are listed full names, an ordinary word is more likely an unlisted surname.
    if not is_person_label(label) and evidence.has_full_name.sum() < 0.5 * multiword_count:
        evidence = _exclude_businesses(evidence, phrases)
    if not _has_names(evidence, label, multiword_count):
        return np.zeros(len(texts), bool)
    return _select_names(evidence, phrases, multiword_count)
