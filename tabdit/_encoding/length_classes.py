"""Group series lengths into the classes from which the length model samples."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._config import Config
from tabdit._data.encoded import EncodedTable
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.model_spec import Field, LengthClasses, ModelSpec
from tabdit._program.vocabulary import Vocabulary

_LENGTH_CLASS_RATIO = 1.25


def fit_geometric_classes(
    lengths: np.ndarray, policy: PrivacyPolicy, privacy_units: np.ndarray | None = None
) -> LengthClasses:
    """Return geometrically spaced classes of the (entities,) `lengths`. Length 0 is a class of its own.

    Without (entities,) `privacy_units`, each entity is one.
    """
    is_nonempty = lengths > 0
    series_units = None if privacy_units is None else privacy_units[is_nonempty]
    low, high = policy.estimate_length_bounds(lengths[is_nonempty], series_units)
    clipped = np.where(lengths > 0, lengths.clip(low, high), 0)
    max_lengths = [int(clipped.max())]
    while True:
        is_shorter = (clipped * _LENGTH_CLASS_RATIO <= max_lengths[0]) & (clipped < max_lengths[0])
        if not is_shorter.any():
            break
        max_lengths.insert(0, int(clipped[is_shorter].max()))
    class_indices = LengthClasses((), tuple(max_lengths), ()).classify_lengths(clipped)
    by_class = pd.Series(clipped).groupby(class_indices)
    # A class keeps its index even if all of its series were promoted to the next class.
    all_classes = range(len(max_lengths))
    min_lengths = by_class.min().reindex(all_classes).fillna(pd.Series(max_lengths)).astype(int)
    series_counts = by_class.size().reindex(all_classes, fill_value=0)
    return LengthClasses(tuple(min_lengths.tolist()), tuple(max_lengths), tuple(series_counts.tolist()))


def fit_configured_classes(table: EncodedTable, policy: PrivacyPolicy, config: Config) -> LengthClasses:
    """Return the geometric classes or, depending on `config.lengths`, one class for all non-empty series."""
    classes = fit_geometric_classes(table.lengths, policy, table.entity_persons)
    if config.lengths == "classes":
        return classes
    first_nonempty = 1 if classes.max_lengths[0] == 0 else 0
    counts = classes.series_counts
    return LengthClasses(
        min_lengths=classes.min_lengths[: first_nonempty + 1],
        max_lengths=(*classes.max_lengths[:first_nonempty], classes.max_lengths[-1]),
        series_counts=(*counts[:first_nonempty], sum(counts[first_nonempty:])),
    )


def make_end_of_series_field(classes: LengthClasses) -> Field:
    """Return the flag that ends a series. It is sampled only if some class has several lengths."""
    is_sampled = classes.min_lengths != classes.max_lengths
    vocabulary = Vocabulary(exact_values=(0, 1), token_counts=(2, 1), low=0, high=int(is_sampled))
    return Field(vocabulary, "flag")


def refit_length_classes(
    spec: ModelSpec, table: EncodedTable, policy: PrivacyPolicy, preset: Config | None
) -> ModelSpec:
    """Return `spec` with its length classes fitted to the series of `table`."""
    classes = fit_configured_classes(table, policy, preset or Config())
    fields = (*spec.fields[:-1], make_end_of_series_field(classes))
    return replace(spec, length_classes=classes, fields=fields)
