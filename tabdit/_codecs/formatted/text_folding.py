"""Prepare texts for matching: without case and accents, or as an Arrow array."""

import re
import unicodedata
from functools import cache

import pyarrow as pa

_ACCENT_PATTERN = re.compile("[\u0300-\u036f]")


def strip_accents(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT_PATTERN.sub("", unicodedata.normalize("NFD", text)))


@cache
def _fold_character(character: str) -> str:
    if character.isspace():
        return " "
    # The upper case unites variants of a letter, such as the final sigma and the dotless i.
    folded = strip_accents(character).upper().lower()
    return folded if len(folded) == 1 else character


def fold_text(text: str) -> str:
    """Return `text` in lower case and without accents, with one character for each of its NFC form."""
    return "".join(map(_fold_character, unicodedata.normalize("NFC", text)))


def fold_name(name: str) -> str:
    """Return the folded name of a month or a weekday, without the period of an abbreviation."""
    return fold_text(name).removesuffix(".")


def to_arrow_texts(texts: list[str]) -> pa.Array:
    """Return `texts` with "?" for each surrogate code point, which Arrow cannot store."""
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())
