"""Recognize free text, whose common values may be kept while all others get surrogates."""

import re

import numpy as np

from tabdit._codecs.recognition import FULL_NAME_PATTERN, is_mostly_matched, is_text_identifier
from tabdit._codecs.value_patterns import subsample_texts
from tabdit._data.column_profile import ColumnProfile

# Scripts without spaces count one word for each two characters.
_WORD_PATTERN = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|(?<![\w@./-])[^\W\d_]+(?![\w@/-])")
_MIN_WORD_COUNT = 2
_MIN_CAPITALIZED_WORD_COUNT = 5  # fewer capitalized words may be a name
_MIN_RARE_VALUES_PER_COMMON_VALUE = 10
_MAX_INSPECTED_TEXTS = 1000


def has_free_text(profile: ColumnProfile) -> bool:
    """Return whether the rare values of a column are phrases that mostly belong to one entity each."""
    if profile.inferred_type != "string":
        return False
    # Many common values with a tail of rare ones are categories, such as merchants or titles.
    if (~profile.is_common).sum() < _MIN_RARE_VALUES_PER_COMMON_VALUE * profile.is_common.sum():
        return False
    rare_profile = profile.filter_values(~profile.is_common)
    texts = subsample_texts(rare_profile.distinct_values.tolist(), _MAX_INSPECTED_TEXTS)
    if not texts:
        return False
    word_counts = np.array([len(_WORD_PATTERN.findall(text)) for text in texts])
    is_phrase = word_counts >= _MIN_WORD_COUNT
    if is_mostly_matched(FULL_NAME_PATTERN, texts) or (word_counts == _MIN_WORD_COUNT).all():
        is_phrase = word_counts >= _MIN_CAPITALIZED_WORD_COUNT
    return bool(is_phrase.mean() >= 0.5 and is_text_identifier(rare_profile))
