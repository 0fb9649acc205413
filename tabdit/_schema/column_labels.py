"""Build the column index of a DataFrame from labels of any type."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import pandas as pd


def _make_flat_index(labels: list[Any], name: Hashable) -> pd.Index:
    # With mixed types, dtype inference would turn None into NaN, and 1 next to 2.5 into 1.0.
    if len(set(map(type, labels))) <= 1:
        # The inferred string dtype rejects surrogate code points.
        with suppress(UnicodeEncodeError):
            return pd.Index(labels, name=name, tupleize_cols=False)
    return pd.Index(labels, dtype=object, name=name, tupleize_cols=False)


def _make_multi_index(labels: list[Any], names: list[Hashable]) -> pd.MultiIndex:
    with suppress(UnicodeEncodeError):
        return pd.MultiIndex.from_tuples(labels, names=names)
    # Explicit levels bypass the inference of the string dtype, which rejects surrogate code points.
    levels = []
    codes = []
    for level_labels in zip(*labels, strict=True):
        distinct_labels = list(dict.fromkeys(level_labels))
        levels.append(_make_flat_index(distinct_labels, None))
        codes.append([distinct_labels.index(label) for label in level_labels])
    return pd.MultiIndex(levels, codes, names=names)


def make_column_index(labels: list[Any], level_names: list[Hashable]) -> pd.Index:
    """Return `labels` unchanged in an index, which is a MultiIndex if there are several `level_names`."""
    if len(level_names) > 1:
        return _make_multi_index(labels, level_names)
    return _make_flat_index(labels, level_names[0])
