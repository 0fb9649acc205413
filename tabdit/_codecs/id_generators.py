"""ID generators, which map distinct (rows,) serial numbers to distinct values that no real row has."""

import math
import re
import uuid
from collections import Counter
from ipaddress import IPv4Address
from typing import Literal

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._codecs.value_patterns import CASE_CONVERTERS
from tabdit._data.dtypes import to_object_series

type LetterCase = Literal["title", "upper", "lower", "sentence"]

MAX_SPACE_SIZE = 2**62

_SYLLABLES = np.array([consonant + vowel for consonant in "bdfghjklmnprstvz" for vowel in "aeiou"], object)
_EMAIL_DOMAINS = np.array(["@example.com", "@example.org", "@example.net"], object)
_INVERSE_GOLDEN_RATIO = 0.6180339887
_FIRST_RESERVED_ADDRESS = 240 * 2**24
_RESERVED_ADDRESS_COUNT = 2**28
_MAX_WORD_COUNT = 50


def hash_serials(serials: np.ndarray, seed: int, stream: int, bound: int) -> np.ndarray:
    """Return (rows,) random integers below `bound`, each a function of its serial number alone."""
    salt = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)
    hashes = pd.util.hash_array(serials.astype(np.uint64) ^ salt)
    return (hashes % np.uint64(bound)).astype(np.int64)


def draw_uniform(serials: np.ndarray, seed: int) -> np.ndarray:
    """Map serial numbers to a low-discrepancy sequence in [0, 1), so that frequencies have little noise."""
    return (serials * (math.sqrt(2) - 1) + np.random.default_rng(seed).random()) % 1


def shuffle_serials(serials: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Apply a random affine permutation of `range(size)` to the (rows,) `serials`."""
    multiplier = int(size * _INVERSE_GOLDEN_RATIO) | 1
    while math.gcd(multiplier, size) != 1:
        multiplier += 2
    offset = int(np.random.default_rng(seed).integers(size))
    return ((serials.astype(object) * multiplier + offset) % size).astype(np.int64)


class UnusedResidueClass(Struct, frozen=True, forbid_unknown_fields=True):
    """The numbers below `space_size` with a remainder that no real ID has, so real IDs need no storage."""

    space_size: int
    modulus: int
    remainder: int

    @classmethod
    def from_used_numbers(cls, used_numbers: np.ndarray, space_size: int) -> "UnusedResidueClass":
        modulus = 10 ** len(str(len(used_numbers) // 10)) + 1
        while (remainder_counts := np.bincount(used_numbers % modulus, minlength=modulus)).all():
            modulus = 2 * modulus + 1
        unused_remainders = np.flatnonzero(remainder_counts == 0)
        return cls(space_size, modulus, int(unused_remainders[len(unused_remainders) // 2]))

    @property
    def capacity(self) -> int:
        return self.space_size // self.modulus

    def contains(self, numbers: np.ndarray) -> np.ndarray:
        return numbers % self.space_size % self.modulus == self.remainder

    def select_numbers(self, serials: np.ndarray, seed: int) -> np.ndarray:
        return shuffle_serials(serials, max(self.capacity, 1), seed) * self.modulus + self.remainder


class SequentialIds(Struct, frozen=True, tag="sequential_ids", forbid_unknown_fields=True):
    """Consecutive integers, optionally between a prefix and a suffix."""

    start: int
    text_format: tuple[str, int, str] | None = None  # prefix, minimum number of digits, suffix

    def generate_ids(self, serials: np.ndarray, seed: int) -> pd.Series:
        numbers = serials.astype(np.int64 if abs(self.start) < MAX_SPACE_SIZE else object) + self.start
        if self.text_format is None:
            return pd.Series(numbers)
        prefix, width, suffix = self.text_format
        return to_object_series([f"{prefix}{number:0{width}}{suffix}" for number in numbers.tolist()])


class SparseIds(Struct, frozen=True, tag="sparse_ids", forbid_unknown_fields=True):
    """Long integers in random order, such as card numbers."""

    low: int
    residue_class: UnusedResidueClass

    def generate_ids(self, serials: np.ndarray, seed: int) -> pd.Series:
        numbers = self.residue_class.select_numbers(serials, seed)
        cycles = (serials // self.residue_class.capacity).astype(object)
        return to_object_series(numbers + cycles * self.residue_class.space_size + self.low)


class PatternIds(Struct, frozen=True, tag="pattern_ids", forbid_unknown_fields=True):
    """Codes with one alphabet for each position. A counter is appended once the capacity is exhausted."""

    alphabets: tuple[str, ...]
    residue_class: UnusedResidueClass  # of the codes' last positions, read as a mixed-radix number
    overflow_padding: str  # makes a code with a counter longer than any real code

    def generate_ids(self, serials: np.ndarray, seed: int) -> pd.Series:
        numbers = self.residue_class.select_numbers(serials, seed)
        remaining_space = self.residue_class.space_size
        characters = np.empty((len(serials), len(self.alphabets)), "U1")
        for position, alphabet in reversed(list(enumerate(self.alphabets))):
            if remaining_space > 1:
                numbers, digits = np.divmod(numbers, len(alphabet))
                remaining_space //= len(alphabet)
            else:
                digits = hash_serials(serials, seed, position, len(alphabet))
            characters[:, position] = np.array(list(alphabet))[digits]
        codes = characters.view(f"U{len(self.alphabets)}").ravel().astype(object)
        is_overflow = serials >= self.residue_class.capacity
        counters = (serials[is_overflow] - self.residue_class.capacity).tolist()
        codes[is_overflow] += np.array([f"{self.overflow_padding}{counter}" for counter in counters], object)
        return to_object_series(codes)


def _join_syllables(numbers: np.ndarray, syllable_count: int) -> np.ndarray:
    """Return (rows,) words whose syllables are the lowest digits of `numbers`, least significant first."""
    base = len(_SYLLABLES)
    words = _SYLLABLES[numbers % base]
    for power in range(1, syllable_count):
        words = words + _SYLLABLES[numbers // base**power % base]
    return words


class PseudowordIds(Struct, frozen=True, tag="pseudoword_ids", forbid_unknown_fields=True):
    """Names, e-mail addresses and free text that consist of random syllables."""

    style: Literal["title", "upper", "lower", "sentence", "email"]
    min_words: int
    max_words: int

    def generate_ids(self, serials: np.ndarray, seed: int) -> pd.Series:
        base = len(_SYLLABLES)
        separator = "." if self.style == "email" else " "
        word_counts = self.min_words + hash_serials(serials, seed, 0, self.max_words - self.min_words + 1)
        texts = np.full(len(serials), "", object)
        for word_index in range(1, self.max_words):
            has_word = word_counts > word_index
            # Half of the words have a third syllable.
            numbers = hash_serials(serials[has_word], seed, word_index, base**3 * 2)
            third_syllables = np.where(numbers >= base**3, _SYLLABLES[numbers // base**2 % base], "")
            texts[has_word] += _join_syllables(numbers, 2) + third_syllables + separator

        # The last word encodes the serial number, which keeps the values distinct.
        texts += _join_syllables(shuffle_serials(serials, base**4, seed), 4)
        cycles = serials // base**4
        texts[cycles > 0] += cycles[cycles > 0].astype(str).astype(object)
        if self.style == "email":
            domain_indices = hash_serials(serials, seed, self.max_words, len(_EMAIL_DOMAINS))
            return to_object_series(texts + _EMAIL_DOMAINS[domain_indices])
        return to_object_series(list(map(CASE_CONVERTERS[self.style], texts)))


class Ipv4Ids(Struct, frozen=True, tag="ipv4_ids", forbid_unknown_fields=True):
    """IPv4 addresses in the reserved block 240.0.0.0/4."""

    def generate_ids(self, serials: np.ndarray, seed: int) -> pd.Series:
        addresses = _FIRST_RESERVED_ADDRESS + shuffle_serials(serials, _RESERVED_ADDRESS_COUNT, seed)
        return to_object_series([str(IPv4Address(address)) for address in addresses.tolist()])


class UuidIds(Struct, frozen=True, tag="uuid_ids", forbid_unknown_fields=True):
    output_format: Literal["lower", "upper", "object"]

    def generate_ids(self, serials: np.ndarray, seed: int) -> pd.Series:
        words = np.stack([hash_serials(serials, seed, stream, 2**32) for stream in range(4)], axis=1)
        uuids = [uuid.UUID(bytes=row.tobytes(), version=4) for row in words.astype(">u4")]
        if self.output_format == "object":
            return to_object_series(uuids)
        convert_case = CASE_CONVERTERS[self.output_format]
        return to_object_series([convert_case(str(value)) for value in uuids])


def _extract_last_integers(texts: list[str]) -> np.ndarray:
    """Return the last integer in each text, or 0 if it has none."""
    return np.array([int((re.findall(r"[0-9]+", text) or ["0"])[-1]) for text in texts], object)


def is_generated(generator: object, texts: list[str]) -> bool:
    """Return whether `generator` could have generated most of the `texts`, which holds for any UUIDs."""
    if isinstance(generator, PseudowordIds):
        pattern = re.compile(rf"(.*[ .])?({'|'.join(_SYLLABLES)}){{4}}\d*(@example\.(com|org|net))?")
        matches = [pattern.fullmatch(text.lower()) is not None for text in texts]
    elif isinstance(generator, PatternIds):
        numbers, _ = convert_codes_to_integers(texts, generator.alphabets)
        matches = generator.residue_class.contains(numbers).tolist()
    elif isinstance(generator, SequentialIds):
        matches = list((_extract_last_integers(texts) >= generator.start) & (generator.start > 0))
    elif isinstance(generator, SparseIds):
        matches = list(generator.residue_class.contains(_extract_last_integers(texts) - generator.low))
    elif isinstance(generator, Ipv4Ids):
        matches = [text >= "240" for text in texts]
    else:
        return True
    return sum(matches) >= 0.9 * len(texts)


def choose_rounding_unit(low: int, high: int) -> int:
    """Return the power of ten to round a range's ends to, so that they keep at most four digits."""
    return 10 ** max(len(str(high - low)) - 1, len(str(abs(high))) - 4, 1)


def choose_sequence_start(low: int, high: int) -> int:
    """Return a round number above `high`, which reveals only the order of magnitude of the range."""
    unit = 10 * choose_rounding_unit(low, high)
    return (high // unit + 1) * unit


def to_character_matrix(texts: list[str], length: int) -> np.ndarray:
    """Return the (texts, length) characters, truncated or padded with empty strings."""
    return np.array(texts, f"U{length}").view("U1").reshape(len(texts), length)


def convert_codes_to_integers(texts: list[str], alphabets: tuple[str, ...]) -> tuple[np.ndarray, int]:
    """Return each code's last positions as a mixed-radix number, and the size of that number space."""
    characters = to_character_matrix(texts, len(alphabets))
    numbers = np.zeros(len(texts), np.int64)
    space_size = 1
    for alphabet, column in zip(alphabets[::-1], characters.T[::-1], strict=True):
        if space_size * len(alphabet) > MAX_SPACE_SIZE:
            break
        indices, code_points = pd.factorize(column.view(np.uint32))
        digits = np.array([max(alphabet.find(chr(code_point)), 0) for code_point in code_points], np.int64)
        numbers += space_size * digits[indices]
        space_size *= len(alphabet)
    return numbers, space_size


def _detect_letter_case(text: str) -> LetterCase:
    if text.isupper():
        return "upper"
    if text.islower():
        return "lower"
    return "title" if text.istitle() else "sentence"


def fit_pseudoword_ids(texts: list[str]) -> PseudowordIds:
    """Return a generator with the modal letter case and the interquartile word counts of `texts`."""
    subsample = texts[:1000]
    word_counts = [max(len(text.split()), 1) for text in subsample]
    min_words, max_words = np.quantile(word_counts, [0.25, 0.75], method="nearest").clip(max=_MAX_WORD_COUNT)
    letter_case = Counter(map(_detect_letter_case, subsample)).most_common(1)[0][0]
    return PseudowordIds(letter_case, int(min_words), int(max_words))
