"""The values that rules read in each row, and whether they are observed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tabdit._program.cells import UNKNOWN, RowContext
from tabdit._program.expressions import Cell
from tabdit._program.segments import Segments

_SOLVER_BATCH_SIZE = 512


class CellState(NamedTuple):
    """One referenced cell in a number of rows. Both arrays are (rows,)."""

    values: np.ndarray
    # UNKNOWN alone does not imply this: the row before a series' first is UNKNOWN, and stays so.
    is_unobserved: np.ndarray


CellStates = dict[Cell, CellState]


def take_cell_states(states: CellStates, indices: np.ndarray) -> CellStates:
    return {
        cell: CellState(state.values[indices], state.is_unobserved[indices]) for cell, state in states.items()
    }


def iter_index_batches(indices: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(indices), _SOLVER_BATCH_SIZE):
        yield indices[start : start + _SOLVER_BATCH_SIZE]


class SeriesCells:
    """Consecutive series: (rows, columns) `cells`, (series,) `lengths` and (series, columns) `parents`."""

    def __init__(self, cells: np.ndarray, lengths: np.ndarray, parents: np.ndarray) -> None:
        self._cells = cells
        self._parents = parents
        self._segments = Segments(lengths)

    def find_first_marked_rows(self, is_marked: np.ndarray) -> np.ndarray:
        """Return, for each row, the first marked row at or after it in its series, or -1."""
        next_rows = self._segments.find_next_rows(is_marked[:, None])[:, 0]
        return np.where(is_marked, np.arange(len(is_marked)), next_rows)

    def group_rows_backward(self, is_anchor: np.ndarray) -> list[np.ndarray]:
        """Return all rows but each series' last, grouped by the distance to the next anchor or last row.

        `is_anchor` is (rows,). In this order, a row follows the next one, unless that is an anchor or last.
        """
        is_last = self._segments.positions == self._segments.repeat_values(self._segments.lengths) - 1
        rows = np.flatnonzero(~is_last)
        distances = self.find_first_marked_rows(is_anchor | is_last)[rows + 1] - rows - 1
        return np.split(rows[distances.argsort(kind="stable")], np.bincount(distances).cumsum()[:-1])

    def make_row_context(self, rows: np.ndarray) -> RowContext:
        """Return the context of the indices `rows`, with UNKNOWN for the cells of earlier rows."""
        cells = self._cells[rows]
        unknown_cells = np.full_like(cells, UNKNOWN)
        return RowContext(
            cells, unknown_cells, unknown_cells, self._parents[self._segments.find_segments(rows)]
        )

    def read_cell_state(self, cell: Cell) -> CellState:
        """Return the state of `cell` as each row reads it."""
        if cell.source == "parent":
            values = self._segments.repeat_values(self._parents[:, cell.column])
            return CellState(values, np.zeros(len(values), bool))
        column_cells = self._cells[:, cell.column]
        if cell.source == "row":
            return CellState(column_cells, column_cells == UNKNOWN)
        # "latest" skips missing and infinite cells, but not unobserved ones, which may become finite.
        is_readable = (column_cells >= UNKNOWN) | (cell.source == "previous")
        source_rows = self._segments.find_previous_rows(is_readable[:, None])[:, 0]
        has_source = source_rows >= 0
        values = np.where(has_source, column_cells[source_rows], UNKNOWN)
        return CellState(values, has_source & (values == UNKNOWN))
