"""Find the column that identifies recurring persons, so that support is counted by person."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._codecs.pii.labels import is_non_person_label, is_person_label, is_personal_id_label
from tabdit._codecs.pii.recognition import classify_personal_values, is_personal_number
from tabdit._data.column_profile import ColumnProfile, factorize_column, is_null_marker, to_texts
from tabdit._data.keys import find_first_occurrences
from tabdit._schema.identifiers.person_attributes import RecordValues, count_attributes

_MAX_CLASSIFIED_COUNT = 2000  # the most frequent values of a column
_MIN_PERSONAL_FRACTION = 0.5  # of the classified values, for the others to be personal too
_MIN_PUBLIC_ROW_FRACTION = 0.1  # below it, unrecognized values are persons in an unusual format
_INTEGER_NULL_MARKERS = (0, -1)
_MIN_NULL_MARKER_RATIO = 2  # of a marker's row count to that of the most frequent other value
# Fewer units than `min_support` hide all columns, which a single attribute does not justify.
_MIN_ATTRIBUTES_OF_FEW_PERSONS = 2


@dataclass(frozen=True)
class PersonColumn:
    """A column that identifies persons. Its other values, such as shops or null markers, identify none."""

    profile: ColumnProfile  # with one code for each record, which is a row or an entity
    index: int
    is_person_by_value: dict[object, bool]
    is_person_by_default: bool
    is_opaque: bool = False  # whether neither the values nor the label distinguish persons from products
    is_partial_name: bool = False  # whether the values are single words, which different persons share

    def find_persons(self, distinct_values: pd.Series) -> np.ndarray:
        """Return the (values,) mask of the values that identify a person."""
        values = distinct_values.tolist()
        is_person = [self.is_person_by_value.get(value, self.is_person_by_default) for value in values]
        return np.array(is_person, bool) & ~is_null_marker(values)

    def find_record_persons(self) -> np.ndarray:
        """Return the (records,) codes of `profile`, with -1 where they identify no person."""
        return self.profile.filter_values(self.find_persons(self.profile.distinct_values)).codes

    def assign_privacy_units(
        self, chunks: Iterable[tuple[pd.Series, np.ndarray]], record_count: int
    ) -> np.ndarray:
        """Return, for each record, the index of its person's first record, or else its own index.

        Each of `chunks` has (rows,) values of this column, and the (rows,) index of each one's record.
        """
        first_record_by_person: dict[object, int] = {}
        units = np.arange(record_count)
        for values, record_indices in chunks:
            codes, distinct_values = factorize_column(values, self.profile.table_name)
            is_person = self.find_persons(distinct_values)
            first_records = record_indices[find_first_occurrences(codes)]
            persons = zip(distinct_values[is_person].tolist(), first_records[is_person].tolist(), strict=True)
            units_by_code = np.full(len(distinct_values) + 1, -1)  # the last entry is for missing values
            units_by_code[:-1][is_person] = [first_record_by_person.setdefault(*person) for person in persons]
            row_units = units_by_code[codes]
            units[record_indices[row_units >= 0]] = row_units[row_units >= 0]
        return units


def _find_integer_null_markers(profile: ColumnProfile) -> list[object]:
    """Return which of 0 and -1 are too frequent to be the number of one person."""
    is_candidate = profile.distinct_values.astype(object).isin(_INTEGER_NULL_MARKERS).to_numpy()
    max_person_rows = profile.row_counts[~is_candidate].max(initial=0)
    is_marker = is_candidate & (profile.row_counts > _MIN_NULL_MARKER_RATIO * max_person_rows)
    return profile.distinct_values[is_marker].tolist()


def classify_person_column(
    profile: ColumnProfile, index: int, declared_type: str | None
) -> PersonColumn | None:
    """Return which values of a column are persons, or None if no person recurs in it."""
    if profile.row_counts.max(initial=0) < 2:
        return None
    label = profile.values.name
    has_person_label = is_person_label(label) or is_personal_id_label(label)
    is_declared = declared_type == "identifier" and not is_non_person_label(label)
    is_number = is_personal_number(profile)
    if is_number or is_declared:
        null_markers = dict.fromkeys(_find_integer_null_markers(profile), False)
        is_opaque = not (is_number or has_person_label)
        return PersonColumn(profile, index, null_markers, is_person_by_default=True, is_opaque=is_opaque)
    if profile.inferred_type not in ("string", "mixed", "mixed-integer"):
        return None
    codes = np.argsort(-profile.row_counts, kind="stable")[:_MAX_CLASSIFIED_COUNT]
    values = profile.distinct_values.iloc[codes]
    texts = to_texts(values)
    kinds = classify_personal_values(texts, label)
    if is_non_person_label(label):
        kinds[kinds == "opaque_id"] = ""
    is_personal = kinds != ""
    if not is_personal.any():
        return None
    is_mostly_personal = bool(is_personal.mean() >= _MIN_PERSONAL_FRACTION)
    public_row_count = profile.row_counts[codes][~is_personal & ~is_null_marker(texts)].sum()
    if is_mostly_personal and public_row_count < _MIN_PUBLIC_ROW_FRACTION * profile.row_counts.sum():
        is_personal[:] = True
    is_single_word = np.array([text.isalpha() for text in texts], bool)
    return PersonColumn(
        profile,
        index,
        dict(zip(values.tolist(), is_personal.tolist(), strict=True)),
        is_mostly_personal,
        is_opaque=bool((kinds == "opaque_id").mean() >= _MIN_PERSONAL_FRACTION) and not has_person_label,
        is_partial_name=bool((is_single_word & (kinds == "name")).mean() >= _MIN_PERSONAL_FRACTION),
    )


def choose_person_column(
    candidates: Sequence[PersonColumn], values_by_index: dict[int, RecordValues]
) -> PersonColumn | None:
    """Return the candidate of which most columns in `values_by_index` are attributes, if any is.

    Without an attribute, as among payees whose amounts and categories vary, records are the privacy units.
    """
    # Personal values get surrogates anyway, so they do not count as attributes.
    personal_indices = {column.index for column in candidates if column.is_person_by_default}
    best_column = None
    best_score = (0, 0)
    for column in candidates:
        policy = column.profile.policy
        persons = column.find_record_persons()
        unit_count = int(persons.max() + 1 + (persons < 0).sum())
        if unit_count == len(persons):
            continue
        excluded_indices = {*personal_indices, column.index}
        other_columns = [values for index, values in values_by_index.items() if index not in excluded_indices]
        # A first name determines the sex, although it identifies no person.
        attribute_count = count_attributes(
            persons, other_columns, policy, needs_rare_value=column.is_partial_name
        )
        min_attribute_count = 1 if unit_count >= policy.min_support else _MIN_ATTRIBUTES_OF_FEW_PERSONS
        # A person may have several cards or addresses, so a tie goes to the column with fewer units.
        score = (attribute_count, -unit_count)
        if attribute_count >= min_attribute_count and score > best_score:
            best_column = column
            best_score = score
    return best_column
