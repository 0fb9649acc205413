"""Release the schema and the model specifications, and encode each entity's rows with them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._data.encoded import EncodedTable
from tabdit._data.inputs import LinkedTables, select_columns
from tabdit._encoding.private.codecs import make_identifier_codec
from tabdit._encoding.private.columns import ColumnDescription, ColumnReleaser
from tabdit._encoding.private.rules import RuleCompiler
from tabdit._encoding.private.series import (
    MAX_REFERENCE_CANDIDATES,
    TimeReleaser,
    choose_time_column,
    release_length_classes,
)
from tabdit._encoding.private.spec import SpecBuilder
from tabdit._encoding.private.values import ColumnValues
from tabdit._encoding.spec_builder import PreparedTables
from tabdit._privacy.histograms import HistogramBudget
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import is_finite
from tabdit._program.model_spec import LengthClasses, ModelSpec
from tabdit._program.segments import Segments
from tabdit._schema.schema import ForeignKey, Schema
from tabdit._schema.table_schema import TableSchema

# The series lengths, the time deltas and the first times.
_SERIES_HISTOGRAM_COUNT = 3


def count_budget_shares(tables: LinkedTables) -> int:
    """Return the number of equal shares of the histogram budget. It depends only on the column labels."""
    column_count = tables.child.shape[1] + tables.parent.shape[1]
    if not tables.keys.shape[1]:
        return column_count
    return column_count + _SERIES_HISTOGRAM_COUNT + min(tables.parent.shape[1], MAX_REFERENCE_CANDIDATES)


class PrivatePreparation:
    """Describes `tables` within `budget`."""

    def __init__(
        self,
        tables: LinkedTables,
        column_types: Mapping[Any, str],
        rule_texts: Sequence[str],
        budget: HistogramBudget,
        policy: PrivacyPolicy,
    ) -> None:
        self._tables = tables
        self._column_types = column_types
        self._rule_texts = rule_texts
        self._budget = budget
        self._policy = policy
        self._share = 1 / count_budget_shares(tables)
        self._is_series = tables.keys.shape[1] > 0

    def prepare_tables(
        self, time_labels: Sequence[Hashable], *, is_time_inferred: bool, entity_count: int
    ) -> tuple[Schema, PreparedTables]:
        """Return the schema, and each table's real cells and specification. Only the cells are not public.

        `entity_count` is the released number of entities.
        """
        tables = self._tables
        entities = np.arange(len(tables.keys))
        parent_columns, parent_cells = self._release_columns(tables.parent, tables.parent_name, entities, ())
        columns, cells = self._release_columns(
            tables.child, tables.child_name, tables.entity_indices, time_labels
        )
        metadata = [column.codec.metadata for column in columns]
        time_column = list(tables.child).index(time_labels[0]) if time_labels else None
        if is_time_inferred and self._is_series:
            time_column = choose_time_column(metadata)
        if time_column is not None and columns[time_column].vocabulary is None:
            time_column = None
        child = _sort_series(cells, tables.entity_indices, parent_cells, time_column)

        single_rows = LengthClasses((1,), (1,), (entity_count,))
        builder = SpecBuilder(columns, parent_columns, single_rows, time_column)
        if self._is_series:
            allows_empty = tables.full_parent is not None
            builder.length_classes = release_length_classes(
                self._budget, child.lengths, self._share, allows_empty=allows_empty
            )
        if time_column is not None and (time_vocabulary := columns[time_column].vocabulary):
            context = child.compute_context()
            releaser = TimeReleaser(self._budget, self._share, context, child.entity_indices, time_column)
            parent_metadata = [column.codec.metadata for column in parent_columns]
            builder.time_encodings = releaser.release_encodings(
                metadata[time_column], parent_metadata, time_vocabulary
            )

        prepared_tables = {}
        if parent_columns:
            parent_spec = self._build_spec(SpecBuilder(parent_columns, (), single_rows), is_parent=True)
            prepared_tables[tables.parent_name] = (EncodedTable.from_rows(parent_cells), parent_spec)
        prepared_tables[tables.child_name] = (child, self._build_spec(builder, is_parent=False))
        return self._build_schema(columns, parent_columns, time_column), prepared_tables

    def _release_columns(
        self,
        frame: pd.DataFrame,
        table_name: str,
        entity_indices: np.ndarray,
        time_labels: Sequence[Hashable],
    ) -> tuple[list[ColumnDescription], np.ndarray]:
        """Return the descriptions of a table's columns, and its (rows, columns) real cells."""
        descriptions = []
        cells = np.empty(frame.shape, np.int64)
        for index, label in enumerate(frame):
            column = ColumnValues(frame.iloc[:, index], entity_indices)
            releaser = ColumnReleaser(column, table_name, self._budget, self._share, self._policy)
            declared_type = self._column_types.get((table_name, label), self._column_types.get(label))
            description, cells[:, index] = releaser.release_column(
                declared_type, is_time=label in time_labels
            )
            descriptions.append(description)
        return descriptions, cells

    def _build_spec(self, builder: SpecBuilder, *, is_parent: bool) -> ModelSpec:
        if self._rule_texts:
            compiler = RuleCompiler(
                builder.columns,
                builder.parent_columns,
                builder.time_column,
                is_series=self._is_series and not is_parent,
                is_parent=is_parent,
            )
            return builder.build_spec(*compiler.compile_rules(self._rule_texts))

        def get_sampling_rank(column: int) -> tuple[bool, bool]:
            return column != builder.time_column, builder.columns[column].codec.metadata.kind != "category"

        return builder.build_spec((), sorted(range(len(builder.columns)), key=get_sampling_rank))

    def _build_schema(
        self,
        columns: Sequence[ColumnDescription],
        parent_columns: Sequence[ColumnDescription],
        time_column: int | None,
    ) -> Schema:
        tables = self._tables
        key_labels = list(tables.keys)

        def make_table_schema(
            name: str, frame: pd.DataFrame, descriptions: Sequence[ColumnDescription]
        ) -> TableSchema:
            keys = select_columns(frame.iloc[:0], key_labels)
            key_codecs = [
                make_identifier_codec(ColumnValues(keys.iloc[:, index], np.zeros(0, np.int64)), name)
                for index in range(len(key_labels))
            ]
            codecs = [description.codec for description in descriptions]
            return TableSchema.from_labels(name, frame.columns, key_labels, key_codecs, codecs)

        is_implicit = tables.full_parent is None
        parent_frame = select_columns(tables.full_child, key_labels) if is_implicit else tables.full_parent
        parent = replace(
            make_table_schema(tables.parent_name, parent_frame, parent_columns), is_implicit=is_implicit
        )
        child = make_table_schema(tables.child_name, tables.full_child, columns)
        child = replace(child, time_column=time_column, is_series=self._is_series)
        return Schema((parent, child), (ForeignKey(child.name, parent.name),))


def _sort_series(
    cells: np.ndarray, entity_indices: np.ndarray, parent_cells: np.ndarray, time_column: int | None
) -> EncodedTable:
    """Group (rows, columns) `cells` by entity, in time order. A row without a time keeps its predecessor."""
    order = np.argsort(entity_indices, kind="stable")
    segments = Segments(np.bincount(entity_indices, minlength=len(parent_cells)))
    if time_column is not None:
        times = cells[order, time_column]
        rows = np.arange(len(order))
        first_rows = segments.repeat_values(segments.starts)
        latest_rows = np.maximum.accumulate(np.where(is_finite(times), rows, first_rows))
        order = order[np.lexsort((times[latest_rows], segments.indices))]
    return EncodedTable(cells[order], segments.lengths, parent_cells, segments.indices)
