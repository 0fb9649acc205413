"""Parent columns that are sums or counts of child rows which are not sampled as series.

A series is sampled so that it adds up to its parent's total. Independent rows cannot be, so their parent's
total is recomputed from them.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from tabdit._data.database_schema import ForeignKey
from tabdit._program.cells import is_finite
from tabdit._program.expressions import Cell
from tabdit._relational.real_tables import RealTable
from tabdit._relational.rows import TableRows
from tabdit._relational.rule_texts import format_qualified_name
from tabdit._relational.spec import ChildTotal, TableSpec
from tabdit._rules.terms import make_column_term

_MIN_MATCH_FRACTION = 0.99
# Fewer distinct totals, as of a constant count, can match by chance.
_MIN_DISTINCT_TOTALS = 3


def _list_number_columns(spec: TableSpec) -> list[int]:
    """Return the numeric columns that the user's table has as they are modeled."""
    if spec.schema is None:
        return []
    table = spec.schema.child
    return [
        index
        for index, column in enumerate(table.metadata)
        if column.kind == "number" and column.step and index not in table.output_columns
    ]


def _sum_children(child: TableRows, key: ForeignKey, column: int | None, parent_count: int) -> np.ndarray:
    """Return the (parents,) sums of the values of `column`, or the row counts for None."""
    rows = child.parent_rows[key]
    values = np.ones(len(rows))
    if column is not None:
        values = np.nan_to_num(child.spec.metadata[column].to_floats(child.cells[:, column]))
    return np.bincount(rows[rows >= 0], values[rows >= 0], parent_count)


def _round_to_cells(spec: TableSpec, column: int, values: np.ndarray) -> np.ndarray:
    metadata = spec.metadata[column]
    cells = np.round((values - float(metadata.origin)) / float(metadata.step or 1))
    return cells.clip(*metadata.representable_range or (None, None)).astype(np.int64)


def iter_child_totals(parent: RealTable, child: RealTable, key: ForeignKey) -> Iterator[ChildTotal]:
    for child_column in (None, *_list_number_columns(child.spec)):
        sums = _sum_children(child, key, child_column, len(parent.cells))
        for column in _list_number_columns(parent.spec):
            metadata = parent.spec.metadata[column]
            cells = parent.cells[:, column]
            is_trial = is_finite(cells) & (
                (cells != _round_to_cells(parent.spec, column, np.zeros(1))) | (sums != 0)
            )
            is_match = is_trial & (np.abs(metadata.to_floats(cells) - sums) <= float(metadata.step or 1) / 2)
            if (
                is_match.sum() >= _MIN_MATCH_FRACTION * is_trial.sum()
                and len(np.unique(cells[is_match])) >= _MIN_DISTINCT_TOTALS
                and parent.units.policy.has_support(parent.units.base_units[is_match])
            ):
                total_text = f"number of rows of {key.table}"
                if child_column is not None:
                    child_name = f"{key.table}.{child.spec.metadata[child_column].name}"
                    total_text = f"sum of {format_qualified_name(child_name)}"
                name = make_column_term(metadata, Cell(column), "").name
                yield ChildTotal(key, column, child_column, f"{name} = {total_text}")


def recompute_totals(tables: Mapping[str, TableRows]) -> None:
    """Overwrite the totals in the synthetic `tables`, which are in topological order."""
    for table in reversed(list(tables.values())):
        spec = table.spec
        for total in spec.totals:
            assert spec.schema is not None
            column = total.parent_column
            sums = _sum_children(tables[total.key.table], total.key, total.child_column, len(table.cells))
            # A missing total stays so where there is nothing to add up.
            is_kept = ~is_finite(table.cells[:, column]) & (sums == 0)
            table.cells[~is_kept, column] = _round_to_cells(spec, column, sums[~is_kept])
            values = spec.schema.child.codecs[column].decode(table.cells[:, column], np.random.default_rng(0))
            table.columns[spec.schema.child.labels[column]] = values
