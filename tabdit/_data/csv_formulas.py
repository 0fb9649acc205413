"""Escape text that a spreadsheet would evaluate as a formula, with a leading apostrophe."""

import re

import pandas as pd

_PREFIX_PATTERN = r"'*\s*[=@+-]"
# A sign before a number, an amount, a duration or a phone number.
_SIGNED_VALUE_PATTERN = re.compile(r"[+-](?:inf$|\W*(?:[A-Z]{1,3}\W+)?\d)")
# Operators, strings, references to sheets or programs, and function calls.
_FORMULA_SYNTAX_PATTERN = re.compile(r"""[=|!&"\[{*^]|(?<=[^eE\s])\+|[^\W\d][\w.]*\s*\(""")
_PUNCTUATION_PATTERN = re.compile(r"[=@]|[\s+/-]+")


def _is_formula(text: str) -> bool:
    """Return whether `text`, which matches `_PREFIX_PATTERN`, is a formula after its apostrophes."""
    text = text.lstrip("'").lstrip()
    if _PUNCTUATION_PATTERN.fullmatch(text):
        return False
    return not _SIGNED_VALUE_PATTERN.match(text) or bool(_FORMULA_SYNTAX_PATTERN.search(text))


def _find_formulas(texts: pd.Series) -> pd.Series:
    """Return the mask of formulas. It includes escaped ones, which makes escaping invertible."""
    candidates = texts[texts.str.match(_PREFIX_PATTERN, na=False)].unique()
    return texts.isin(list(filter(_is_formula, candidates)))


def escape_formulas(texts: pd.Series) -> pd.Series:
    return texts.mask(_find_formulas(texts), "'" + texts)


def unescape_formulas(texts: pd.Series) -> pd.Series:
    """Invert `escape_formulas`."""
    is_quoted = texts.str.startswith("'", na=False)
    if not is_quoted.any():
        return texts
    return texts.mask(is_quoted & _find_formulas(texts), texts.str[1:])
