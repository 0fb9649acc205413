"""Test whether a column describes the persons that another column identifies."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.support import count_support

# An attribute changes between a person's rows at most this fraction as often as it would by chance.
_MAX_CHANGE_RATIO = 0.25
_MIN_EXPECTED_CHANGE_COUNT = 10
_MAX_CHANCE_PROBABILITY = 1e-6
# Among fewer privacy units, a value of a single one is ordinary, like the rent paid to one of five payees.
_MIN_UNITS_FOR_EXCLUSIVE_VALUES = 20


@dataclass(frozen=True)
class RecordValues:
    """The distinct pairs of a record and its value in one column. A record is a row or an entity."""

    record_indices: np.ndarray  # (pairs,)
    codes: np.ndarray  # (pairs,) -1 for a missing value


def _is_attribute(codes: np.ndarray, persons: np.ndarray) -> bool:
    """Return whether the (rows,) `codes` differ between the sorted (rows,) `persons`, but rarely within."""
    is_same_person = persons[1:] == persons[:-1]
    change_count = np.count_nonzero((codes[1:] != codes[:-1]) & is_same_person)
    change_probability = 1 - np.square(np.bincount(codes) / len(codes)).sum()
    expected_count = change_probability * np.count_nonzero(is_same_person)
    if expected_count < _MIN_EXPECTED_CHANGE_COUNT:
        return False
    return bool(change_count <= _MAX_CHANGE_RATIO * expected_count)


def _has_exclusive_value(codes: np.ndarray, persons: np.ndarray, policy: PrivacyPolicy) -> bool:
    """Return whether a code that is common by rows belongs to a single person, by more than chance.

    Both arrays are (rows,), and the `codes` are consecutive from 0.
    """
    row_counts = np.bincount(codes)
    _, person_counts = count_support(codes, persons)
    is_exclusive = (person_counts == 1) & policy.select_categories(row_counts)
    person_fractions = np.unique(persons, return_counts=True)[1] / len(persons)
    chance_probability = np.sum(person_fractions ** row_counts[is_exclusive].max(initial=1))
    return bool(chance_probability * len(row_counts) < _MAX_CHANCE_PROBABILITY)


def count_attributes(
    persons_by_record: np.ndarray,
    columns: Iterable[RecordValues],
    policy: PrivacyPolicy,
    *,
    needs_rare_value: bool,
) -> int:
    """Return how many `columns` describe the (records,) `persons_by_record`, which are -1 for no person.

    With `needs_rare_value`, a column counts only if too few persons have one of its values.
    """
    person_count = len(pd.unique(persons_by_record[persons_by_record >= 0]))
    counts_exclusive_values = person_count >= _MIN_UNITS_FOR_EXCLUSIVE_VALUES
    attribute_count = 0
    for column in columns:
        pair_persons = persons_by_record[column.record_indices]
        pairs = np.flatnonzero(pair_persons >= 0)
        if not len(pairs):
            continue
        pairs = pairs[np.argsort(pair_persons[pairs], kind="stable")]
        persons = pair_persons[pairs]
        codes = pd.factorize(column.codes[pairs])[0]  # a missing value counts as a value
        if needs_rare_value and policy.select_categories(count_support(codes, persons)[1]).all():
            continue
        attribute_count += _is_attribute(codes, persons) or (
            counts_exclusive_values and _has_exclusive_value(codes, persons, policy)
        )
    return attribute_count
