"""Merge the rows or the entities of one person into one privacy unit.

In a table with several series a person comprises entities, such as visits. In any other it comprises rows.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs.pii.labels import is_party_label, is_staff_label
from tabdit._data.column_profile import ColumnProfile, factorize_column, is_null_marker
from tabdit._data.entity_index import EntityIndex
from tabdit._data.inputs import LinkedTables
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.identifiers.person_attributes import RecordValues
from tabdit._schema.identifiers.persons import PersonColumn, choose_person_column, classify_person_column

_MIN_CONSTANT_FRACTION = 0.95  # of the rows, which have their entity's first value
_MIN_PERSON_FRACTION = 0.5  # of the values in a series; a lower one indicates counterparties
_MIN_OPAQUE_ID_COUNT = 10  # fewer IDs that entities share denote plans or products


@dataclass(frozen=True)
class PersonUnits:
    """The privacy units of a table in which persons recur."""

    row_units: np.ndarray  # (rows,) of the child rows in memory
    record_units: np.ndarray  # (records,) of the full table
    is_single_series: bool  # whether the records are positions in the only series, rather than entities

    @property
    def entity_units(self) -> np.ndarray | None:
        return None if self.is_single_series else self.record_units

    def get_units(self, entity_indices: np.ndarray, series_positions: np.ndarray) -> np.ndarray:
        """Return the units of rows of the full table. Both arguments are (rows,), in the input's order."""
        return self.record_units[series_positions if self.is_single_series else entity_indices]


@dataclass(frozen=True)
class _SourceColumn:
    """A column of either table, with the record that each of its rows belongs to."""

    values: pd.Series
    table_name: str
    record_indices: np.ndarray  # (rows,)
    has_one_row_per_record: bool

    def make_record_profile(self, record_count: int, policy: PrivacyPolicy) -> ColumnProfile | None:
        """Return the profile of one value for each record, or None if the values vary within records."""
        profile = ColumnProfile.from_entity_values(self.values, self.table_name, policy)
        if self.has_one_row_per_record:
            return profile
        row_records = self.record_indices[profile.is_present]
        row_codes = profile.codes[profile.is_present]
        codes = np.full(record_count, -1)
        codes[row_records[::-1]] = row_codes[::-1]  # the last assignment to a record is its first value
        if (codes[row_records] == row_codes).sum() < _MIN_CONSTANT_FRACTION * len(row_codes):
            return None
        records = np.arange(record_count)
        profile = replace(profile, codes=codes, privacy_units=records, entity_indices=records)
        return profile.filter_values(profile.row_counts > 0)

    def list_record_values(self) -> RecordValues:
        codes, distinct_values = factorize_column(self.values, self.table_name)
        if self.has_one_row_per_record:
            return RecordValues(self.record_indices, codes)
        value_count = max(len(distinct_values), 1)
        pairs = pd.unique((self.record_indices.astype(np.int64) * value_count + codes)[codes >= 0])
        return RecordValues(*np.divmod(pairs, value_count))


def _list_source_columns(tables: LinkedTables, *, has_entity_records: bool) -> list[_SourceColumn]:
    """Return the child's columns and then, if the records are entities, the parent's."""
    record_indices = tables.entity_indices if has_entity_records else np.arange(len(tables.child))
    columns = [
        _SourceColumn(values, tables.child_name, record_indices, not has_entity_records)
        for _, values in tables.child.items()
    ]
    if has_entity_records:
        entity_indices = np.arange(len(tables.keys))
        columns += [
            _SourceColumn(values, tables.parent_name, entity_indices, has_one_row_per_record=True)
            for _, values in tables.parent.items()
        ]
    return columns


def _is_series_subject(column: PersonColumn, *, is_declared: bool, has_entity_records: bool) -> bool:
    """Return whether series can describe the persons of `column`, unlike payees, staff or products."""
    profile = column.profile
    label: Hashable = profile.values.name
    if is_staff_label(label) and not is_declared:
        return False
    is_person = column.find_persons(profile.distinct_values)
    is_value = ~is_null_marker(profile.distinct_values.tolist())
    public_count = profile.row_counts[is_value & ~is_person].sum()
    is_mostly_public = public_count > (1 - _MIN_PERSON_FRACTION) * profile.row_counts[is_value].sum()
    if is_mostly_public and not column.is_person_by_default:
        return False
    if has_entity_records:
        return not column.is_opaque or is_person.sum() >= _MIN_OPAQUE_ID_COUNT
    return not is_party_label(label)


def _iter_child_values(
    entity_index: EntityIndex, column_index: int, *, is_single_series: bool
) -> Iterator[tuple[pd.Series, np.ndarray]]:
    for chunk in entity_index.iter_chunks():
        record_indices = chunk.series_positions if is_single_series else chunk.entity_indices
        yield chunk.frame.iloc[:, column_index], record_indices


def find_person_units(
    tables: LinkedTables,
    column_types: Mapping[Any, str],
    policy: PrivacyPolicy,
    entity_index: EntityIndex | None,
    *,
    is_series: bool,
) -> PersonUnits | None:
    """Return None if no person recurs. With an `entity_index`, the child rows of `tables` are a subsample."""
    if tables.row_units is not None:
        return PersonUnits(tables.row_units, np.arange(len(tables.keys)), is_single_series=False)
    if policy.releases_all_values:
        return None
    has_entity_records = tables.keys.shape[1] > 0 and len(tables.keys) > 1
    is_single_series = is_series and not has_entity_records
    record_count = len(tables.keys) if has_entity_records else len(tables.child)
    sources = _list_source_columns(tables, has_entity_records=has_entity_records)

    candidates = []
    for index, source in enumerate(sources):
        label = source.values.name
        declared_type = column_types.get((source.table_name, label), column_types.get(label))
        profile = source.make_record_profile(record_count, policy)
        column = None if profile is None else classify_person_column(profile, index, declared_type)
        is_declared = declared_type == "identifier"
        if column is not None and (
            not is_series
            or _is_series_subject(column, is_declared=is_declared, has_entity_records=has_entity_records)
        ):
            candidates.append(column)
    if not candidates:
        return None
    values_by_index = {index: source.list_record_values() for index, source in enumerate(sources)}
    column = choose_person_column(candidates, values_by_index)
    if column is None:
        return None

    source = sources[column.index]
    record_units = column.assign_privacy_units([(source.values, source.record_indices)], record_count)
    row_units = record_units[tables.entity_indices] if has_entity_records else record_units
    if entity_index is not None and column.index < tables.child.shape[1]:
        chunks = _iter_child_values(entity_index, column.index, is_single_series=is_single_series)
        full_record_count = entity_index.lengths.sum() if is_single_series else len(entity_index.lengths)
        record_units = column.assign_privacy_units(chunks, int(full_record_count))
    return PersonUnits(row_units, record_units, is_single_series)
