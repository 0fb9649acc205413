"""The rows of a real or synthetic table, and the context that they give to the rows below them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabdit._data.ancestors import Ancestors, take_rows
from tabdit._data.database_schema import ForeignKey
from tabdit._program.cells import MISSING, RowContext, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Cell, Expression
from tabdit._program.segments import Segments
from tabdit._relational.spec import TableSpec
from tabdit._rules.units import convert_to_grid

_MAX_DURATION_COUNT = 3


def evaluate_on_cells(expression: Expression, cells: np.ndarray) -> np.ndarray:
    """Return the (rows,) values of an `expression` of the (rows, columns) `cells`, or MISSING."""
    values = expression.evaluate(RowContext(cells, cells, cells, cells))
    return np.where(is_finite(values), values, MISSING)


def compute_instants(cells: np.ndarray, metadata: ColumnMetadata) -> np.ndarray:
    """Return the (rows,) cells of a time column in microseconds, with NaN where there is no time."""
    assert metadata.time_grid is not None
    return np.where(is_finite(cells), metadata.time_grid.to_instants(cells * is_finite(cells)), np.nan)


@dataclass
class TableRows:
    spec: TableSpec
    cells: np.ndarray  # (rows, columns) of `spec.metadata`
    columns: dict[Hashable, pd.Series]  # the user's columns, by label
    parent_rows: dict[ForeignKey, np.ndarray]  # (rows,) positions or -1, for `spec.foreign_keys`
    ancestors: Ancestors


class SeriesRows(NamedTuple):
    """The rows of one table that one foreign key owns, grouped by owner."""

    lengths: np.ndarray  # (owners,)
    cells: np.ndarray  # (rows, columns)


@dataclass(frozen=True)
class Context:
    """The cells that a model is conditioned on. Column names start with the name of their table."""

    cells: np.ndarray  # (rows, columns)
    metadata: tuple[ColumnMetadata, ...] = ()
    # The columns that no rule may name, because a sample does not have them or changes them later.
    unnamed_columns: frozenset[int] = field(default_factory=frozenset)

    @classmethod
    def from_table_cells(cls, spec: TableSpec, cells: np.ndarray) -> "Context":
        metadata = tuple(replace(column, name=f"{spec.name}.{column.name}") for column in spec.metadata)
        hidden_columns = range(len(spec.modeled_metadata), len(metadata))
        return cls(
            cells, metadata, frozenset([*hidden_columns, *(total.parent_column for total in spec.totals)])
        )

    @classmethod
    def from_row_count(cls, row_count: int) -> "Context":
        return cls(np.zeros((row_count, 0), np.int64))

    def select_rows(self, rows: np.ndarray) -> "Context":
        """Return the context of the (rows,) indices, with missing cells for -1."""
        return replace(self, cells=take_rows(self.cells, rows, MISSING))

    def append_columns(self, other: "Context", qualifier: str = "") -> "Context":
        """Return both contexts side by side. A name of `other` that is taken gets the prefix `qualifier`."""
        names = {column.name for column in self.metadata}
        metadata = [
            replace(column, name=f"{qualifier}.{column.name}") if column.name in names else column
            for column in other.metadata
        ]
        unnamed_columns = self.unnamed_columns | {
            len(self.metadata) + index for index in other.unnamed_columns
        }
        return Context(np.hstack([self.cells, other.cells]), (*self.metadata, *metadata), unnamed_columns)


def _format_qualifier(key: ForeignKey) -> str:
    return "_".join(map(str, key.columns))


def build_table_context(tables: Mapping[str, TableRows], name: str) -> Context:
    """Return the cells of table `name`, followed by those of its owner, its owner's owner and so on."""
    table = tables[name]
    context = Context.from_table_cells(table.spec, table.cells)
    if not table.spec.foreign_keys:
        return context
    key = table.spec.foreign_keys[0]
    owner_context = build_table_context(tables, key.parent).select_rows(table.parent_rows[key])
    return context.append_columns(owner_context)


def build_row_context(
    tables: Mapping[str, TableRows], parent_rows: Mapping[ForeignKey, np.ndarray], row_count: int
) -> Context:
    """Return the context of all parents that the (rows,) `parent_rows` name, without redundant ancestors."""
    context = Context.from_row_count(row_count)
    for key, rows in parent_rows.items():
        if not any(key.parent in tables[other.parent].ancestors for other in parent_rows):
            parent_context = build_table_context(tables, key.parent).select_rows(rows)
            context = context.append_columns(parent_context, _format_qualifier(key))
    return context


def build_series_context(tables: Mapping[str, TableRows], owner_name: str) -> Context:
    """Return the context of each owner, with the durations from its first time column to the later ones.

    The networks see a time only as a coarse quantile, from which they could not compute a duration.
    """
    context = build_table_context(tables, owner_name)
    metadata = tables[owner_name].spec.metadata
    time_columns: Sequence[int] = [index for index, column in enumerate(metadata) if column.time_grid]
    for column in time_columns[1 : 1 + _MAX_DURATION_COUNT]:
        start_metadata = metadata[time_columns[0]]
        end = convert_to_grid(Cell(column), metadata[column], start_metadata)
        assert end is not None
        start_cells = context.cells[:, time_columns[0]]
        end_cells = evaluate_on_cells(end, context.cells)
        durations = np.where(is_finite(start_cells) & is_finite(end_cells), end_cells - start_cells, MISSING)
        duration_metadata = ColumnMetadata(f"time until {metadata[column].name}", "number")
        context = context.append_columns(Context(durations[:, None], (duration_metadata,), frozenset([0])))
    return context


def append_sibling_context(
    context: Context, spec: TableSpec, key: ForeignKey, rows: SeriesRows, *, has_single_rows: bool
) -> Context:
    """Add each owner's number of `rows` in table `spec` and, if it has at most one, that row's cells."""
    count_metadata = ColumnMetadata(f"rows of {key}", "number", step=Fraction(1))
    context = context.append_columns(Context(rows.lengths[:, None], (count_metadata,), frozenset([0])))
    if not has_single_rows:
        return context
    first_rows = np.where(rows.lengths > 0, Segments(rows.lengths).starts, -1)
    sibling_context = Context.from_table_cells(spec, rows.cells).select_rows(first_rows)
    return context.append_columns(sibling_context, _format_qualifier(key))
