"""Encode the real tables of a database, from the parents down."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from tabdit._data.ancestors import find_ancestors
from tabdit._data.database import Database
from tabdit._data.database_schema import ForeignKey
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._relational.arguments import check_column_arguments
from tabdit._relational.keys import fit_key_columns, list_modeled_labels
from tabdit._relational.rows import TableRows
from tabdit._relational.spec import TableSpec
from tabdit._relational.table_codecs import fit_table_codecs, make_owner_keys
from tabdit._relational.units import TableUnits, inherit_units
from tabdit._schema.table_roles import TableRole, order_foreign_keys
from tabdit._schema.transforms.frames import split_columns

_PUBLIC_POLICY = PrivacyPolicy(min_entities=1)


@dataclass
class RealTable(TableRows):
    units: TableUnits
    row_order: np.ndarray  # (rows,) by owner and time; the other arrays are in the input's order

    def list_owned_rows(self, owner: ForeignKey | None) -> np.ndarray:
        """Return the rows whose first foreign key that is not null is `owner`, in series order."""
        is_owned = np.ones(len(self.cells), bool)
        for key, rows in self.parent_rows.items():
            is_owned &= rows >= 0 if key == owner else rows < 0
            if key == owner:
                break
        return self.row_order[is_owned[self.row_order]]


def can_form_series(spec: TableSpec, primary_key: list[Hashable]) -> bool:
    """Return whether the rows of one parent belong together: below an entity, or by the primary key."""
    if not spec.foreign_keys or spec.role == "public":
        return False
    return spec.role == "descendant" or set(spec.foreign_keys[0].columns) < set(primary_key)


@dataclass
class _TableEncoder:
    database: Database
    column_types: Mapping[Any, str]
    policy: PrivacyPolicy
    tables: dict[str, RealTable]

    def link_table(self, spec: TableSpec) -> RealTable:
        """Return a table with its keys, its ancestors and its privacy units, and without cells."""
        frame = self.database.tables[spec.name]
        columns = dict(zip(spec.labels, split_columns(frame).values(), strict=True))
        parent_rows = {key: self.database.parent_indices[key] for key in spec.foreign_keys}
        ancestors = find_ancestors(
            parent_rows, {name: table.ancestors for name, table in self.tables.items()}
        )
        units = inherit_units(
            parent_rows,
            {name: table.units for name, table in self.tables.items()},
            [rows for name, rows in ancestors.items() if self.tables[name].spec.role == "reference"],
            len(frame),
            _PUBLIC_POLICY if spec.role == "public" else self.policy,
        )
        if spec.role == "entity":
            units = units.count_own_rows(spec.name, np.arange(len(frame)))
        if len(frame):
            spec = replace(spec, key_columns=fit_key_columns(spec, self.database.schema, columns, units))
        cells = np.zeros((len(frame), 0), np.int64)
        return RealTable(spec, cells, columns, parent_rows, ancestors, units, np.arange(len(frame)))

    def _assign_owners(self, table: RealTable) -> tuple[np.ndarray, int]:
        """Return the (rows,) owners, and their count: the rows of each parent, then each row without one."""
        owners = np.full(len(table.cells), -1)
        owner_count = 0
        for key, rows in table.parent_rows.items():
            is_owned = (owners < 0) & (rows >= 0)
            owners[is_owned] = owner_count + rows[is_owned]
            owner_count += len(self.tables[key.parent].cells) if is_owned.any() else 0
        orphans = np.flatnonzero(owners < 0)
        owners[orphans] = owner_count + np.arange(len(orphans))
        return owners, owner_count + len(orphans)

    def encode_columns(self, table: RealTable, time_labels: list[Hashable] | None) -> None:
        """Fit the codecs of `table`, and set its cells and its row order."""
        spec = table.spec
        owner_indices, owner_count = self._assign_owners(table)
        table.row_order = np.argsort(owner_indices, kind="stable")
        columns = {label: table.columns[label] for label in list_modeled_labels(self.database.schema, spec)}
        if not columns or not owner_count:
            return
        owners = None
        if can_form_series(spec, self.database.schema.get_primary_key(spec.name)):
            key = spec.foreign_keys[0]
            has_owner_keys = (
                (table.parent_rows[key] >= 0).all()
                and len(key.columns) == 1
                and key.parent_columns == self.database.schema.get_primary_key(key.parent)
            )
            spec = replace(spec, has_owner_keys=bool(has_owner_keys))
            owners = (make_owner_keys(spec, self.tables, owner_count), owner_indices)
        else:
            time_labels = []
        schema, encoded = fit_table_codecs(
            spec.name, columns, owners, table.units, self.column_types, time_labels
        )
        assert encoded.source_rows is not None
        input_order = np.argsort(encoded.source_rows)
        table.spec = replace(spec, schema=schema)
        table.cells = encoded.cells[input_order]
        if owners is not None:
            table.row_order = encoded.source_rows
        elif spec.role == "entity":
            table.units = table.units.count_own_rows(spec.name, encoded.privacy_units[input_order])

    def find_sibling_time(self, table: RealTable) -> Hashable | None:
        """Return the label of a sibling's time column, if `table` has an ordered column of that label."""
        schema = table.spec.schema
        if schema is None or not schema.child.has_key:
            return None
        ordered_labels = [
            label
            for label, column in zip(schema.child.labels, schema.child.metadata, strict=True)
            if column.step or column.time_grid
        ]
        for other in self.tables.values():
            spec = other.spec
            if spec.schema and spec.time_column is not None:
                is_sibling = spec.foreign_keys[0].parent == table.spec.foreign_keys[0].parent
                if is_sibling and spec.schema.child.time_label in ordered_labels:
                    return spec.schema.child.time_label
        return None


def encode_real_tables(
    database: Database,
    roles: Mapping[str, TableRole],
    column_types: Mapping[Any, str],
    time_labels: Mapping[str, Hashable],
    policy: PrivacyPolicy,
) -> dict[str, RealTable]:
    """Return the tables in topological order, with the cells of their modeled columns."""
    check_column_arguments(database, column_types, time_labels)
    encoder = _TableEncoder(database, column_types, policy, {})
    for name, keys in order_foreign_keys(database, roles).items():
        table = encoder.link_table(TableSpec.from_frame(name, roles[name], database.tables[name], keys))
        declared_labels = None
        if name in time_labels:
            # A generated key, such as a counter, follows the order of the rows.
            declared_labels = [
                label
                for label in list_modeled_labels(database.schema, table.spec)
                if label == time_labels[name]
            ]
        encoder.encode_columns(table, declared_labels)
        encoder.tables[name] = table
    for name, table in encoder.tables.items():
        is_undecided = name not in time_labels and table.spec.time_column is None
        if is_undecided and (label := encoder.find_sibling_time(table)) is not None:
            encoder.encode_columns(table, [label])
    return encoder.tables
