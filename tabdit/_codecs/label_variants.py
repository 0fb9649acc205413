"""Spellings of one label that differ only in case, spacing or Unicode form."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tabdit._data.column_profile import ColumnProfile

# Whitespace between two digits separates numbers, so "1 23" is no variant of "12 3".
_IGNORED_PATTERN = re.compile(r"(?<!\d) | (?!\d)|[\u00ad\u200b\u2060\ufeff]")
_MAX_VARIANT_RATIO = 0.05  # of the rows of the most frequent spelling


def normalize_spacing(text: str) -> str:
    """Return `text` in the Unicode form NFKC, without whitespace and invisible characters."""
    return _IGNORED_PATTERN.sub("", " ".join(unicodedata.normalize("NFKC", text).split()))


def normalize_label(text: str) -> str:
    """Return the text that all spellings of a label share."""
    return normalize_spacing(text).casefold()


def find_rare_variants(profile: ColumnProfile) -> np.ndarray:
    """Return the (values,) mask of the texts that are rare spellings of a common label."""
    values = profile.distinct_values.tolist()
    is_variant = np.zeros(len(values), bool)
    indices = np.flatnonzero([isinstance(value, str) for value in values])
    is_common = profile.is_common[indices]
    if not is_common.any():
        return is_variant
    labels = np.array([normalize_label(values[index]) for index in indices], object)
    row_counts = profile.row_counts[indices]
    common_row_counts = pd.Series(row_counts * is_common)
    max_row_counts = common_row_counts.groupby(pd.factorize(labels)[0]).transform("max").to_numpy()
    is_rare = ~is_common | (row_counts < _MAX_VARIANT_RATIO * max_row_counts)
    is_variant[indices] = is_rare & (max_row_counts > 0)
    return is_variant


def match_variants(values: Sequence[object], categories: Sequence[object]) -> np.ndarray:
    """Return the (values,) index of the category of which each value is a spelling, or -1.

    Among several such categories, one with the same letter case is preferred.
    """
    indices = np.full(len(values), -1)
    for normalize in (normalize_spacing, normalize_label):
        unmatched = [
            index for index, value in enumerate(values) if indices[index] < 0 and isinstance(value, str)
        ]
        if not unmatched:
            break
        indices_by_text = {
            normalize(category): index
            for index, category in enumerate(categories)
            if isinstance(category, str)
        }
        indices[unmatched] = [indices_by_text.get(normalize(str(values[index])), -1) for index in unmatched]
    return indices
