"""Propose the primary and foreign keys of tables, from inclusion dependencies and from names."""

import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabdit._data.column_profile import factorize_column, infer_value_type
from tabdit._data.database_schema import parse_database_schema
from tabdit._data.database_sources import read_source
from tabdit._data.inputs import move_index_to_columns, select_columns
from tabdit._data.key_matching import DANGLING_REFERENCE, factorize_rows, match_keys
from tabdit._data.key_names import EXACT_MATCH, NO_MATCH, ColumnName
from tabdit._data.keys import format_key
from tabdit._messages import format_column_location, format_count

_MAX_COMPOSITE_COLUMN_COUNT = 4
_PROBE_VALUE_COUNT = 50
_MIN_UNNAMED_VALUE_COUNT = 10  # fewer distinct integers are among any serial key by chance
_MIN_TEXT_VALUE_COUNT = 3
_MAX_CHANCE_PROBABILITY = 1e-6
_MIN_RANGE_COVERAGE = 0.5
_MIN_WARNED_MATCH_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class _Column:
    table: str
    label: Hashable
    position: int
    name: ColumnName
    values: pd.Index  # distinct, and sorted if they are integers
    is_unique: bool  # and never missing

    @property
    def is_integer(self) -> bool:
        return self.values.dtype.kind in "iu"


class _Reference(NamedTuple):
    table: str
    labels: list[Hashable]
    parent: str
    parent_labels: list[Hashable]


def _profile_columns(table_name: str, frame: pd.DataFrame) -> Iterator[_Column]:
    """Yield the columns whose type a key can have."""
    for position, (label, values) in enumerate(frame.items()):
        try:
            _, distinct_values = factorize_column(values, table_name)
        except ValueError:  # lists and other objects
            continue
        value_type = infer_value_type(distinct_values)
        if value_type in ("floating", "mixed-integer-float", "decimal"):
            numbers = distinct_values.to_numpy(float)
            if not ((numbers == numbers.round()) & (np.abs(numbers) < 2**53)).all():
                continue
            distinct_values = pd.Series(numbers.astype(np.int64))
        elif value_type == "boolean":
            continue
        index = pd.Index(distinct_values, dtype=distinct_values.dtype, tupleize_cols=False)
        if value_type == "integer":
            index = index.infer_objects()
        index = index.sort_values() if index.dtype.kind in "iu" else index
        name = ColumnName.from_label(label)
        yield _Column(table_name, label, position, name, index, len(index) == len(frame))


def _score_primary_key(column: _Column, table_names: list[str]) -> int:
    """Return 0 if the name does not suggest a key, and at most 4."""
    name = column.name
    same_table_match = name.match_table(column.table)
    other_match = max((name.match_table(other) for other in table_names if other != column.table), default=0)
    if not name.has_key_token:
        return int(EXACT_MATCH in (same_table_match, other_match) and column.position == 0)
    if not name.stem:
        return 4 if name.tokens == ("id",) else 3
    if same_table_match > other_match:
        return 2 + same_table_match
    return 1 if other_match or column.position else 2


def _is_improbable_inclusion(column: _Column, target: _Column) -> bool:
    """Return whether values that are all among those of `target` would hardly be so by chance."""
    if not column.is_integer:
        is_time = column.values.inferred_type in ("date", "datetime", "datetime64")
        return len(column.values) >= _MIN_TEXT_VALUE_COUNT and not is_time
    first, last = target.values.searchsorted(column.values[[0, -1]])
    density = (last - first + 1) / (int(column.values[-1]) - int(column.values[0]) + 1)
    return bool(density ** (len(column.values) - 2) < _MAX_CHANCE_PROBABILITY)


def _score_values(column: _Column, target: _Column) -> float:
    """Return the evidence, below 1, for a reference between columns whose names are unrelated."""
    if column.is_integer != target.is_integer or column.values.empty:
        return 0
    if (target.values.get_indexer(column.values[:_PROBE_VALUE_COUNT]) < 0).any():
        return 0
    if column.is_unique and (column.table == target.table or column.name.match_table(column.table)):
        return 0
    if column.table == target.table and column.name.suggests_self_reference:
        return 0.9
    if _is_improbable_inclusion(column, target):
        return 0.8
    if not column.is_integer or not column.name.has_key_token or column.is_unique:
        return 0
    first, last = target.values.searchsorted(column.values[[0, -1]])
    coverage = (last - first + 1) / len(target.values)
    is_plausible = coverage >= _MIN_RANGE_COVERAGE and len(column.values) >= _MIN_UNNAMED_VALUE_COUNT
    return 0.7 * min(coverage, 1) if is_plausible else 0


def _score_names(column: _Column, target: _Column, is_primary: bool) -> int:
    table_match = column.name.match_table(target.table) if is_primary else NO_MATCH
    # A table's own identifier may resemble another table's name, as order_item_id does `items`.
    if column.is_unique and column.name.match_table(column.table) > table_match:
        return NO_MATCH
    return table_match + column.name.match_column(target.name)


class _KeySearch:
    def __init__(self, tables: dict[str, pd.DataFrame], declared_keys: dict[str, list[Hashable]]) -> None:
        self._tables = tables
        self._columns = {name: list(_profile_columns(name, frame)) for name, frame in tables.items()}
        self.primary_keys = {name: declared_keys.get(name) or self._find_primary_key(name) for name in tables}
        self.references: list[_Reference] = []

    def _find_primary_key(self, table_name: str) -> list[Hashable]:
        scores = {
            column: _score_primary_key(column, list(self._tables)) for column in self._columns[table_name]
        }
        if candidates := [column for column, score in scores.items() if score and column.is_unique]:
            return [max(candidates, key=scores.__getitem__).label]
        for column in (column for column, score in scores.items() if score == 4):
            warnings.warn(
                f"{format_column_location(column.label, table_name)} is named like a primary key, but has "
                "missing or duplicate values, so it is not proposed.",
                stacklevel=2,
            )
        return []

    def _list_targets(self) -> list[_Column]:
        """Return the columns that may be referenced: primary keys, and other unique identifiers."""
        return [
            column
            for name, columns in self._columns.items()
            for column in columns
            if column.is_unique
            and (
                self.primary_keys[name] == [column.label]
                or column.name.has_key_token
                or (not self.primary_keys[name] and column.position == 0)
            )
        ]

    def _select_keys(self, table_name: str, labels: list[Hashable]) -> pd.DataFrame:
        return select_columns(self._tables[table_name], labels)

    def _find_dangling_rows(self, reference: _Reference) -> np.ndarray:
        keys = self._select_keys(reference.table, reference.labels)
        parent_keys = self._select_keys(reference.parent, reference.parent_labels)
        return np.flatnonzero(match_keys(keys, parent_keys, *reference[::2]) == DANGLING_REFERENCE)

    def _closes_cycle(self, reference: _Reference) -> bool:
        ancestors: set[str] = set()
        frontier = {reference.parent} - {reference.table}
        while frontier:
            ancestors |= frontier
            frontier = {other.parent for other in self.references if other.table in frontier} - ancestors
        return reference.table in ancestors

    def _add_reference(self, reference: _Reference) -> None:
        self.references.append(reference)
        self.primary_keys[reference.parent] = self.primary_keys[reference.parent] or reference.parent_labels

    def _rank_pairs(self) -> list[tuple[float, _Column, _Column]]:
        """Return the pairs of a column and a target that have any evidence, the best first."""
        pairs = []
        for target in self._list_targets():
            target_key = self.primary_keys[target.table]
            is_primary = target_key in ([], [target.label])
            for column in (column for columns in self._columns.values() for column in columns):
                is_table_key = self.primary_keys[column.table] == [column.label]
                if column is target or (is_table_key and (not is_primary or column.table == target.table)):
                    continue
                if score := _score_names(column, target, is_primary) or _score_values(column, target):
                    rank = (score >= 1, is_primary, score, len(target.values))
                    pairs.append((rank, (score, column, target)))
        return [pair for _, pair in sorted(pairs, key=lambda entry: entry[0], reverse=True)]

    def find_simple_references(self) -> None:
        resolved_columns: set[_Column] = set()
        for score, column, target in self._rank_pairs():
            is_primary = self.primary_keys[target.table] == [target.label]
            if column in resolved_columns or (target in resolved_columns and not is_primary):
                continue
            reference = _Reference(column.table, [column.label], target.table, [target.label])
            dangling_rows = self._find_dangling_rows(reference)
            if not len(dangling_rows) and not self._closes_cycle(reference):
                self._add_reference(reference)
                resolved_columns.add(column)
            elif score >= EXACT_MATCH and is_primary and self._warn_about_omission(reference, dangling_rows):
                resolved_columns.add(column)

    def _warn_about_omission(self, reference: _Reference, dangling_rows: np.ndarray) -> bool:
        """Warn about a probable foreign key that `fit` would reject, and return whether it is one."""
        keys = self._select_keys(reference.table, reference.labels)
        is_reversed = _Reference(*reference[2:], *reference[:2]) in self.references
        if is_reversed or len(dangling_rows) > (1 - _MIN_WARNED_MATCH_FRACTION) * keys.count().sum():
            return False
        cause = "it would form a cycle"
        if len(dangling_rows):
            example = format_key(keys, dangling_rows[0])
            cause = f"it is dangling in {format_count(len(dangling_rows), 'row')}, such as {example}"
        warnings.warn(
            f"{format_column_location(reference.labels[0], reference.table)} seems to reference table "
            f"{reference.parent!r}, but is not proposed because {cause}.",
            stacklevel=4,
        )
        return True

    def _is_unique(self, table_name: str, labels: list[Hashable]) -> bool:
        codes = factorize_rows(self._select_keys(table_name, labels), table_name)
        return bool((codes >= 0).all() and pd.Index(codes).is_unique)

    def _find_composite_key(self, table_name: str) -> list[Hashable]:
        """Return the foreign keys of a link table as its primary key, or else any unique leading columns."""
        if self.primary_keys[table_name]:
            return self.primary_keys[table_name]
        labels = [column.label for column in self._columns[table_name]]
        foreign_labels = [
            reference.labels[0] for reference in self.references if reference.table == table_name
        ]
        link_labels = [label for label in labels if label in foreign_labels]
        if len(link_labels) == 2 and self._is_unique(table_name, link_labels):
            self.primary_keys[table_name] = link_labels
            return link_labels
        prefixes = (labels[:count] for count in range(2, min(len(labels), _MAX_COMPOSITE_COLUMN_COUNT) + 1))
        return next((prefix for prefix in prefixes if self._is_unique(table_name, prefix)), [])

    def find_composite_references(self) -> None:
        """Add references by columns that have the same names as a composite key of another table."""
        composite_keys = {name: self._find_composite_key(name) for name in self._tables}
        # Of two tables with the same key, only the larger can be the parent.
        for parent in sorted(self._tables, key=lambda name: -len(self._tables[name])):
            labels = composite_keys[parent]
            for name, columns in self._columns.items():
                if (
                    len(labels) < 2
                    or name == parent
                    or not set(labels) <= {column.label for column in columns}
                ):
                    continue
                reference = _Reference(name, labels, parent, labels)
                is_linked = any(other[:2] == reference[:2] for other in self.references)
                if is_linked or self._closes_cycle(reference) or len(self._find_dangling_rows(reference)):
                    continue
                # The parent's own references make the same ones of the child redundant.
                redundant = [
                    other._replace(table=name)
                    for other in self.references
                    if other.table == parent and set(other.labels) < set(labels)
                ]
                self.references = [other for other in self.references if other not in redundant]
                self._add_reference(reference)


def infer_keys(tables: Any) -> dict[str, Any]:
    """Propose the primary and foreign keys of a database, for you to check.

    A primary key is a unique column that is named like one, or that another table references. A foreign
    key has only values of the key that it references, and either a matching name or values that would
    hardly match by chance. A probable key that has dangling values or forms a cycle is omitted with a
    warning, so that `fit` accepts the result.

    Parameters
    ----------
    tables : dict of DataFrame, directory or URL
        As for `RelationalSynthesizer.fit`. Keys that a SQL database declares are kept.

    Returns
    -------
    dict
        ``primary_keys`` and ``foreign_keys``, to be passed as ``fit(tables, **keys)``.

    Examples
    --------
    >>> owners = pd.DataFrame({"id": [1, 2, 3], "age": [30, 40, 50]})
    >>> pets = pd.DataFrame({"owner_id": [1, 1, 3], "age": [1, 2, 3]})
    >>> infer_keys({"owners": owners, "pets": pets})
    {'primary_keys': {'owners': 'id'}, 'foreign_keys': [('pets', 'owner_id', 'owners')]}
    """
    source = read_source(tables)
    frames = {name: move_index_to_columns(frame, frame.index.names) for name, frame in source.tables.items()}
    if source.foreign_keys:
        return parse_database_schema(frames, source.primary_keys, source.foreign_keys).to_arguments()
    search = _KeySearch(frames, source.primary_keys or {})
    search.find_simple_references()
    search.find_composite_references()
    positions = {name: position for position, name in enumerate(frames)}
    references = sorted(
        search.references,
        key=lambda reference: (
            positions[reference.table],
            list(frames[reference.table]).index(reference.labels[0]),
        ),
    )
    return parse_database_schema(frames, search.primary_keys, references).to_arguments()
