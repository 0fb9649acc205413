"""Fit and sample the links of a partition to other tables. Both see the same two sides of a key."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tabdit._data.ancestors import find_ancestors
from tabdit._data.database_schema import ForeignKey
from tabdit._relational.keys import copy_foreign_keys
from tabdit._relational.links.features import LinkSide, make_link_sides
from tabdit._relational.links.fitting import RealLinks, fit_link_model
from tabdit._relational.links.sampling import sample_links
from tabdit._relational.partitions import list_link_keys
from tabdit._relational.real_tables import RealTable
from tabdit._relational.rows import Context, TableRows, build_row_context
from tabdit._relational.spec import HiddenColumn, LinkModel, Partition, TableSpec


@dataclass
class PartitionLinker:
    """The rows of one partition, while their foreign keys are assigned in order. Arrays are (rows,)."""

    tables: Mapping[str, TableRows]
    spec: TableSpec
    row_count: int
    series_cells: np.ndarray | None  # (rows, columns); None for rows that are sampled after their links
    parent_rows: dict[ForeignKey, np.ndarray] = field(default_factory=dict)

    @property
    def owners(self) -> np.ndarray:
        return next(iter(self.parent_rows.values()), np.full(self.row_count, -1))

    def get_source_rows(self, key: ForeignKey) -> np.ndarray | None:
        owner = next(iter(self.parent_rows), None)
        return self.owners if owner is not None and owner.parent == key.parent else None

    def make_sides(self, key: ForeignKey) -> tuple[LinkSide, LinkSide]:
        context = build_row_context(self.tables, self.parent_rows, self.row_count)
        if self.series_cells is not None:
            context = Context.from_table_cells(self.spec, self.series_cells).append_columns(context)
        ancestors = find_ancestors(
            self.parent_rows, {name: table.ancestors for name, table in self.tables.items()}
        )
        overlapping_rows = {
            other: rows for other, rows in self.parent_rows.items() if {*other.columns} & {*key.columns}
        }
        assigned_columns = copy_foreign_keys(self.tables, self.spec, overlapping_rows)
        return make_link_sides(key, self.tables, context, ancestors, assigned_columns)

    def assign_targets(self, model: LinkModel, rng: np.random.Generator) -> np.ndarray:
        """Sample the targets of `model.key`, and return the (rows,) mask of the rows that may be kept."""
        key = model.key
        is_linked = rng.random(self.row_count) >= model.null_rate
        presence_column = self.spec.find_hidden_column(HiddenColumn("presence", key))
        if self.series_cells is not None and presence_column is not None and 0 < model.null_rate < 1:
            is_linked = self.series_cells[:, presence_column] != 0
        target_rows = sample_links(
            model,
            *self.make_sides(key),
            get_degrees(self.tables[key.parent], key),
            is_linked=is_linked,
            owners=self.owners,
            source_rows=self.get_source_rows(key),
            rng=rng,
        )
        self.parent_rows[key] = target_rows
        return (target_rows >= 0) | (model.null_rate > 0)

    def select_rows(self, is_selected: np.ndarray) -> None:
        self.row_count = int(is_selected.sum())
        self.parent_rows = {key: rows[is_selected] for key, rows in self.parent_rows.items()}
        if self.series_cells is not None:
            self.series_cells = self.series_cells[is_selected]


def get_degrees(table: TableRows, key: ForeignKey) -> np.ndarray:
    """Return the (rows,) number of references by `key` that each row of `table` should get."""
    column = table.spec.find_hidden_column(HiddenColumn("degree", key))
    return np.zeros(len(table.cells), np.int64) if column is None else table.cells[:, column].clip(min=0)


def fit_partition_links(
    tables: Mapping[str, RealTable], table: RealTable, partition: Partition
) -> tuple[LinkModel | None, tuple[LinkModel, ...]]:
    """Return the `owner_link` and the `links` of `partition`."""
    owner = partition.owner
    if owner is None:
        return None, ()
    rows = table.list_owned_rows(owner)
    linker = PartitionLinker(
        tables, table.spec, len(rows), table.cells[rows] if partition.is_series else None
    )
    units = table.units.select_rows(rows)
    models = {}
    for key in (owner, *list_link_keys(table.spec, owner)):
        target_rows = table.parent_rows[key][rows]
        if key != owner or partition.is_scaled:
            sides = linker.make_sides(key)
            target_units = tables[key.parent].units
            links = RealLinks(
                *sides, units, target_units, target_rows, linker.owners, linker.get_source_rows(key)
            )
            models[key] = fit_link_model(key, links)
        linker.parent_rows[key] = target_rows
    return models.pop(owner, None), tuple(models.values())
