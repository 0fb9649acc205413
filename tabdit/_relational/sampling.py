"""Sample a database, from the parents down. Keys are copied from sampled rows, so they never dangle."""

import zlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tabdit._data.ancestors import find_ancestors
from tabdit._data.database_schema import ForeignKey
from tabdit._data.key_matching import match_keys
from tabdit._data.scalars import unpack_scalar
from tabdit._program.segments import Segments
from tabdit._relational.intervals import append_series_targets
from tabdit._relational.keys import copy_foreign_keys, find_valid_rows, generate_key_columns, join_columns
from tabdit._relational.links.partitions import PartitionLinker, get_degrees
from tabdit._relational.links.self_references import find_dangling_rows, sample_self_link
from tabdit._relational.public_rows import unpack_public_rows
from tabdit._relational.rows import (
    Context,
    SeriesRows,
    TableRows,
    append_sibling_context,
    build_row_context,
    build_series_context,
)
from tabdit._relational.siblings.columns import split_events
from tabdit._relational.spec import DatabaseSpec, Partition, PublicRows, TableSpec
from tabdit._relational.table_codecs import decode_table_cells
from tabdit._relational.totals import recompute_totals
from tabdit._sampling.capacity import MAX_CELLS, MAX_ENTITIES
from tabdit._sampling.generation import SamplingOptions
from tabdit._sampling.period_sampling import sample_period
from tabdit._schema.column_labels import make_column_index


def check_database_size(spec: DatabaseSpec, scale: float) -> None:
    row_counts = {
        name: scale * sum(part.row_count for part in table.partitions) for name, table in spec.tables.items()
    }
    cell_count = sum(row_counts[name] * len(table.dtypes) for name, table in spec.tables.items())
    if max(row_counts.values(), default=0) > MAX_ENTITIES or cell_count > MAX_CELLS:
        raise ValueError(
            f"scale={scale:g} would give about {sum(row_counts.values()):,.0f} rows, but one call generates "
            f"at most {MAX_ENTITIES:,} rows of a table and {MAX_CELLS:,} cells. Pass a smaller scale."
        )


def _select_table_rows(table: TableRows, is_selected: np.ndarray) -> TableRows:
    return TableRows(
        table.spec,
        table.cells[is_selected],
        {label: values[is_selected].reset_index(drop=True) for label, values in table.columns.items()},
        {key: rows[is_selected] for key, rows in table.parent_rows.items()},
        {name: rows[is_selected] for name, rows in table.ancestors.items()},
    )


def _build_user_frame(table: TableRows) -> pd.DataFrame:
    spec = table.spec
    frame = join_columns(table.columns, spec.labels).reindex(pd.RangeIndex(len(table.cells)))
    return frame.set_axis(make_column_index(spec.labels, list(map(unpack_scalar, spec.level_names))), axis=1)


class DatabaseSampler:
    def __init__(self, spec: DatabaseSpec, models: Any, scale: float, seed: int) -> None:
        self._spec = spec
        self._models = models  # a ModuleDict of TableModel, by model name
        self._scale = scale
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._tables: dict[str, TableRows] = {}
        self._pending_series: dict[ForeignKey, SeriesRows] = {}

    def sample_tables(self) -> dict[str, pd.DataFrame]:
        for name, spec in self._spec.tables.items():
            if spec.public_rows is None:
                self._tables[name] = self._sample_table(spec)
                self._add_self_references(spec)
            else:
                self._tables[name] = self._copy_public_table(spec, spec.public_rows)
            self._sample_children(name)
        recompute_totals(self._tables)
        return {name: _build_user_frame(self._tables[name]) for name in self._spec.schema.table_names}

    def _derive_seed(self, name: str) -> int:
        """Return a seed that differs between models, and between tables."""
        return self._seed ^ zlib.crc32(name.encode(errors="replace"))

    def _scale_row_count(self, partition: Partition) -> int:
        return max(round(self._scale * partition.row_count), 1)

    def _run_model(self, model_name: str, context: Context) -> SeriesRows:
        options = SamplingOptions(self._derive_seed(model_name))
        key_hashes = np.arange(len(context.cells))
        return SeriesRows(*sample_period(self._models[model_name], context.cells, key_hashes, options))

    def _sample_children(self, owner_name: str) -> None:
        """Sample the series that table `owner_name` owns. They are linked once their other parents exist."""
        groups = [group for group in self._spec.groups if group.owner_name == owner_name]
        if not groups:
            return
        context = build_series_context(self._tables, owner_name)
        for group in groups:
            specs = [self._spec.tables[member.key.table] for member in group.members]
            members = [(member.key, spec) for member, spec in zip(group.members, specs, strict=True)]
            group_context = append_series_targets(
                context, self._tables[owner_name], members, group.clock_member
            )
            parts = split_events(group, specs, self._run_model(group.model_name, group_context))
            for member, spec, rows in zip(group.members, specs, parts, strict=True):
                self._pending_series[member.key] = rows
                context = append_sibling_context(
                    context, spec, member.key, rows, has_single_rows=member.has_single_rows
                )

    def _assign_owners(self, spec: TableSpec, partition: Partition) -> PartitionLinker:
        """Return the rows of `partition` in the order of their owners, and without other links."""
        owner = partition.owner
        if partition.is_scaled:
            linker = PartitionLinker(self._tables, spec, self._scale_row_count(partition), None)
            if owner is not None and partition.owner_link is not None:
                linker.select_rows(linker.assign_targets(partition.owner_link, self._rng))
                linker.parent_rows[owner].sort()
            return linker
        assert owner is not None
        lengths = get_degrees(self._tables[owner.parent], owner)
        cells = None
        if partition.is_series:
            lengths, cells = self._pending_series.pop(owner)
        return PartitionLinker(
            self._tables, spec, int(lengths.sum()), cells, {owner: Segments(lengths).indices}
        )

    def _sample_partition(self, spec: TableSpec, partition: Partition) -> tuple[PartitionLinker, np.ndarray]:
        """Return the linked rows of `partition`, and their (rows, columns) cells."""
        linker = self._assign_owners(spec, partition)
        for model in partition.links:
            linker.select_rows(linker.assign_targets(model, self._rng))
        if linker.series_cells is not None:
            return linker, linker.series_cells
        if partition.model_name is None:
            return linker, np.zeros((linker.row_count, 0), np.int64)
        context = build_row_context(self._tables, linker.parent_rows, linker.row_count)
        return linker, self._run_model(partition.model_name, context).cells

    def _make_table(
        self,
        spec: TableSpec,
        cells: np.ndarray,
        columns: dict[Hashable, pd.Series],
        parent_rows: Mapping[ForeignKey, np.ndarray],
    ) -> TableRows:
        ancestors = find_ancestors(
            parent_rows, {name: table.ancestors for name, table in self._tables.items()}
        )
        return TableRows(spec, cells, columns, dict(parent_rows), ancestors)

    def _sample_table(self, spec: TableSpec) -> TableRows:
        """Return the table without the columns of its self-references."""
        no_rows = np.zeros(0, np.int64)
        all_cells = [np.zeros((0, len(spec.metadata)), np.int64)]
        all_lengths = [no_rows]
        all_parent_rows = {key: [no_rows] for key in spec.foreign_keys}
        for partition in spec.partitions:
            linker, cells = self._sample_partition(spec, partition)
            all_cells.append(cells)
            lengths = np.ones(len(cells), np.int64)
            if partition.owner is not None:
                lengths = np.bincount(
                    linker.owners, minlength=len(self._tables[partition.owner.parent].cells)
                )
            all_lengths.append(lengths)
            for key, parts in all_parent_rows.items():
                parts.append(linker.parent_rows.get(key, np.full(len(cells), -1)))
        cells = np.concatenate(all_cells)
        parent_rows = {key: np.concatenate(parts) for key, parts in all_parent_rows.items()}
        if not len(cells):
            empty_columns = [
                dtype.build_series(pd.Series([], dtype=object), no_rows) for dtype in spec.dtypes
            ]
            return self._make_table(
                spec, cells, dict(zip(spec.labels, empty_columns, strict=True)), parent_rows
            )

        seed = self._derive_seed(spec.name)
        columns = decode_table_cells(spec, self._tables, np.concatenate(all_lengths), cells, seed)
        return self._add_keys(spec, cells, columns, parent_rows)

    def _add_keys(
        self,
        spec: TableSpec,
        cells: np.ndarray,
        columns: dict[Hashable, pd.Series],
        parent_rows: Mapping[ForeignKey, np.ndarray],
    ) -> TableRows:
        """Return the table with the modeled `columns` and its keys, without the rows that repeat a key."""
        columns = columns | copy_foreign_keys(self._tables, spec, parent_rows)
        generate_key_columns(spec, columns, len(cells), self._derive_seed(spec.name))
        table = self._make_table(spec, cells, columns, parent_rows)
        return _select_table_rows(table, find_valid_rows(self._spec.schema, spec.name, columns, len(cells)))

    def _add_self_references(self, spec: TableSpec) -> None:
        name = spec.name
        for model in spec.self_links:
            sample_self_link(self._tables, model, self._spec.schema, self._rng)
        while spec.self_links:
            table = self._tables[name]
            is_dangling = np.any([find_dangling_rows(table, model.key) for model in spec.self_links], axis=0)
            if not is_dangling.any():
                break
            self._tables[name] = _select_table_rows(table, ~is_dangling)

    def _copy_public_table(self, spec: TableSpec, rows: PublicRows) -> TableRows:
        columns, cells = unpack_public_rows(spec, rows)
        parent_rows = {
            key: match_keys(
                join_columns(columns, key.columns),
                join_columns(self._tables[key.parent].columns, key.parent_columns),
                key.table,
                key.parent,
            )
            for key in spec.foreign_keys
        }
        return self._make_table(spec, cells, columns, parent_rows)
