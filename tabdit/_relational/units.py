"""Pass the privacy units of entities down the foreign keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tabdit._data.ancestors import take_rows
from tabdit._data.database_schema import ForeignKey
from tabdit._data.encoded import EncodedTable
from tabdit._encoding.vocabularies import fit_numeric_vocabulary
from tabdit._privacy.joint_units import JointUnits
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.vocabulary import Vocabulary

# The name of an entity table, and the (rows,) privacy unit that each row has there, or -1.
type EntityPath = tuple[str, np.ndarray]


def _fill_missing_units(units: np.ndarray) -> np.ndarray:
    """Return consecutive unit indices, in which each row with the (rows,) unit -1 is a unit of its own."""
    return pd.factorize(np.where(units >= 0, units, -1 - np.arange(len(units))))[0]


@dataclass(frozen=True)
class TableUnits:
    """How support is counted in a real table. All arrays are (rows,)."""

    policy: PrivacyPolicy
    base_units: np.ndarray
    entity_paths: tuple[EntityPath, ...]  # every value needs support along each of them
    reference_rows: tuple[np.ndarray, ...]  # the ancestors in tables that count their own rows, or -1

    def select_rows(self, rows: np.ndarray) -> "TableUnits":
        return TableUnits(
            self.policy,
            self.base_units[rows],
            tuple((name, units[rows]) for name, units in self.entity_paths),
            tuple(ancestors[rows] for ancestors in self.reference_rows),
        )

    def make_joint_units(self, base_units: np.ndarray) -> JointUnits | None:
        """Return None if the (rows,) `base_units` suffice for every column."""
        canonical_units = _fill_missing_units(base_units)
        path_units = [_fill_missing_units(units) for _, units in self.entity_paths]
        entity_units = [units for units in path_units if not np.array_equal(units, canonical_units)]
        group_units = list(map(_fill_missing_units, self.reference_rows))
        if self.policy.releases_all_values or not (entity_units or group_units):
            return None
        return JointUnits(base_units, entity_units, group_units, self.policy)

    def fit_vocabulary(self, cells: np.ndarray, metadata: ColumnMetadata) -> Vocabulary:
        """Return the vocabulary of the (rows,) cells of an ordered column of this table or of an ancestor."""
        units = self.base_units
        if joint_units := self.make_joint_units(units):
            units = joint_units.assign_column_units(cells, metadata, is_time=False)
        return fit_numeric_vocabulary(cells[is_finite(cells)], units[is_finite(cells)], self.policy)

    def count_own_rows(self, name: str, row_units: np.ndarray) -> "TableUnits":
        """Return the units of the entity table `name`, whose rows have the (rows,) `row_units`."""
        return replace(self, base_units=row_units, entity_paths=((name, row_units), *self.entity_paths))


def _merge_paths(paths: list[EntityPath]) -> tuple[EntityPath, ...]:
    """Merge the paths to one table that lead no row to two different units."""
    merged_paths: list[EntityPath] = []
    for name, units in paths:
        for index, (other_name, other_units) in enumerate(merged_paths):
            if name == other_name and ((units == other_units) | (units < 0) | (other_units < 0)).all():
                merged_paths[index] = (name, np.maximum(units, other_units))
                break
        else:
            merged_paths.append((name, units))
    return tuple(merged_paths)


def inherit_units(
    parent_rows: Mapping[ForeignKey, np.ndarray],
    units_by_table: Mapping[str, TableUnits],
    reference_rows: list[np.ndarray],
    row_count: int,
    policy: PrivacyPolicy,
) -> TableUnits:
    """Return the units of a table: those of the first entity above each row, or else the row itself."""
    paths = _merge_paths(
        [
            (name, take_rows(units, rows))
            for key, rows in parent_rows.items()
            for name, units in units_by_table[key.parent].entity_paths
        ]
    )
    base_units = np.full(row_count, -1)
    offsets: dict[str, int] = {}
    for name, units in paths:
        if name not in offsets:
            offsets[name] = sum(len(units_by_table[other].base_units) for other in offsets)
        base_units = np.where((base_units < 0) & (units >= 0), offsets[name] + units, base_units)
    return TableUnits(policy, _fill_missing_units(base_units), paths, tuple(reference_rows))


def concatenate_units(parts: list[TableUnits], owner_units: TableUnits, owners: np.ndarray) -> TableUnits:
    """Return the units of sibling rows, one table after another. `owners` is (rows of all parts,).

    They are those of the owners, and those of the entities and groups that only some of the tables have.
    """
    units = owner_units.select_rows(owners)
    starts = np.cumsum([0, *(len(part.base_units) for part in parts)])
    entity_paths = list(units.entity_paths)
    reference_rows = list(units.reference_rows)
    for part, start, stop in zip(parts, starts, starts[1:], strict=False):
        padding = (start, starts[-1] - stop)
        entity_paths += [
            (name, np.pad(path, padding, constant_values=-1)) for name, path in part.entity_paths
        ]
        reference_rows += [np.pad(rows, padding, constant_values=-1) for rows in part.reference_rows]
    return replace(units, entity_paths=_merge_paths(entity_paths), reference_rows=tuple(reference_rows))


@dataclass(frozen=True)
class DatabaseRows(EncodedTable):
    """The training rows of one model of a database. However few its series are, it has no row blocks."""

    joint_units: JointUnits | None = field(default=None, kw_only=True)

    def make_row_blocks(self, policy: PrivacyPolicy) -> JointUnits | None:
        return self.joint_units
