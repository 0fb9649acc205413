"""Restore the posting order of rows that share a time, from the chain of a running total.

A row can follow another if their balances differ by its amount. Amounts are compared without their sign,
since exports often keep that in another column.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

import numpy as np
from msgspec import Struct

from tabdit._program.cells import is_finite
from tabdit._program.column_metadata import ColumnMetadata

# The number of leading rows in which a ledger is searched.
LEDGER_SEARCH_ROWS = 5000
_MIN_LINKED_FRACTION = 0.9
_MIN_BROKEN_LINK_COUNT = 3
_MIN_BALANCE_CARDINALITY = 20
_MAX_NUMERIC_COLUMNS = 16
_SCREENING_ROWS = 200
_SCREENING_RADIUS = 16  # in rows
_MAX_SEARCH_STEPS_PER_ROW = 20


class Ledger(Struct, frozen=True, forbid_unknown_fields=True):
    """The indices of a running total, and of its amount or of its debit and credit columns."""

    balance_column: int
    amount_columns: tuple[int, ...]

    @property
    def column_indices(self) -> list[int]:
        return [self.balance_column, *self.amount_columns]

    def read_entries(
        self, columns: Sequence[ColumnMetadata], ledger_cells: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows,) balances and unsigned amounts in steps of the balance, with NaN if missing.

        `ledger_cells` are the (rows, ledger columns) cells of `column_indices`.
        """
        step = float(columns[self.balance_column].step or 1)
        column_cells = zip(self.column_indices, ledger_cells.T, strict=True)
        balances, *signed_amounts = (columns[index].to_floats(cells) for index, cells in column_cells)
        amounts = np.abs(signed_amounts)
        total_amounts = np.where(np.isnan(amounts).all(axis=0), np.nan, np.nansum(amounts, axis=0))
        return np.round(balances / step), np.round(total_amounts / step)

    def get_tolerance(self, columns: Sequence[ColumnMetadata]) -> int:
        """Return the steps by which a rounded balance may differ from the exact one."""
        return int((columns[self.balance_column].step or 1) < 1)

    def reorder_ties(
        self,
        row_order: np.ndarray,
        columns: Sequence[ColumnMetadata],
        ledger_cells: np.ndarray,
        times: np.ndarray,
        entity_indices: np.ndarray,
    ) -> np.ndarray:
        """Return `row_order`, which sorts the other arrays by entity and time, with ties in posting order.

        Rows of one time that form no chain keep their order.
        """
        balances, amounts = (
            values.tolist() for values in self.read_entries(columns, ledger_cells[row_order])
        )
        tolerance = self.get_tolerance(columns)
        times = times[row_order]
        is_series_start = np.diff(entity_indices[row_order], prepend=-1) != 0
        is_group_start = is_series_start | (times != np.roll(times, 1))
        order = list(range(len(row_order)))
        for start, end in pairwise([*np.flatnonzero(is_group_start).tolist(), len(order)]):
            if end - start > 1:
                opening_balance = 0.0 if is_series_start[start] else balances[order[start - 1]]
                chain = _find_chain(balances[start:end], amounts[start:end], opening_balance, tolerance)
                if chain:
                    order[start:end] = [start + row for row in chain]
        return row_order[order]


def _find_chain(
    balances: list[float], amounts: list[float], opening_balance: float, tolerance: int
) -> list[int] | None:
    """Return an order in which each row follows the previous one, by a bounded depth-first search."""
    row_count = len(balances)
    rows_by_opening: dict[float, list[int]] = defaultdict(list)
    for row, (balance, amount) in enumerate(zip(balances, amounts, strict=True)):
        for opening in {balance - amount, balance + amount}:
            rows_by_opening[opening].append(row)
    errors = (0, -tolerance, tolerance) if tolerance else (0,)

    def list_successors(balance: float) -> list[int]:
        return [row for error in errors for row in rows_by_opening.get(balance + error, ())]

    # If the opening balance is unknown or wrong, the first row is one that follows no other.
    successors = {row for balance in balances for row in list_successors(balance)}
    other_first_rows = sorted(range(row_count), key=successors.__contains__)
    candidate_stack = [iter(dict.fromkeys(list_successors(opening_balance) + other_first_rows))]
    chain: dict[int, None] = {}
    for _ in range(_MAX_SEARCH_STEPS_PER_ROW * row_count):
        next_row = next((row for row in candidate_stack[-1] if row not in chain), None)
        if next_row is not None:
            chain[next_row] = None
            if len(chain) == row_count:
                return list(chain)
            candidate_stack.append(iter(list_successors(balances[next_row])))
        elif chain:
            chain.popitem()
            candidate_stack.pop()
        else:
            break
    return None


def _iter_ledgers(columns: Sequence[ColumnMetadata], cells: np.ndarray) -> Iterator[Ledger]:
    """Yield every assignment of the numeric columns with the most distinct values."""
    cardinalities = {
        index: len(np.unique(cells[:, index]))
        for index, metadata in enumerate(columns)
        if metadata.kind == "number" and metadata.step
    }
    indices = sorted(cardinalities, key=cardinalities.__getitem__, reverse=True)[:_MAX_NUMERIC_COLUMNS]
    is_nonzero = {index: np.abs(columns[index].to_floats(cells[:, index])) > 0 for index in indices}
    amount_columns: list[tuple[int, ...]] = [(index,) for index in indices]
    for debit, credit in combinations(indices, 2):
        if not (is_nonzero[debit] & is_nonzero[credit]).any():
            amount_columns.append((debit, credit))
    for index in indices:
        if cardinalities[index] >= _MIN_BALANCE_CARDINALITY and is_finite(cells[:, index]).mean() > 0.5:
            yield from (Ledger(index, amounts) for amounts in amount_columns if index not in amounts)


def find_unordered_ledger(
    columns: Sequence[ColumnMetadata], cells: np.ndarray, time_column: int, entity_indices: np.ndarray
) -> Ledger | None:
    """Return a running total whose chain is restored by reordering ties, or None.

    The (rows, columns) `cells` and the (rows,) `entity_indices` are sorted by entity and time.
    """
    times = cells[:, time_column]
    later_rows = np.flatnonzero(entity_indices[1:] == entity_indices[:-1]) + 1
    if not (times[later_rows] == times[later_rows - 1]).any():
        return None
    screened_rows = later_rows[:: max(len(later_rows) // _SCREENING_ROWS, 1), None]
    offsets = np.arange(1, _SCREENING_RADIUS + 1)
    nearby_rows = (screened_rows + np.append(-offsets, offsets)).clip(0, len(cells) - 1)

    for ledger in _iter_ledgers(columns, cells):
        if time_column in (ledger.balance_column, *ledger.amount_columns):
            continue
        ledger_cells = cells[:, ledger.column_indices]
        balances, amounts = ledger.read_entries(columns, ledger_cells)
        tolerance = ledger.get_tolerance(columns)
        has_predecessor = _is_linked(balances, amounts, nearby_rows, screened_rows, tolerance).any(axis=1)
        if has_predecessor.mean() < 0.5:
            continue
        order = ledger.reorder_ties(np.arange(len(cells)), columns, ledger_cells, times, entity_indices)
        is_linked_before = _is_linked(balances, amounts, later_rows - 1, later_rows, tolerance)
        is_linked_after = _is_linked(balances, amounts, order[later_rows - 1], order[later_rows], tolerance)
        is_improved = is_linked_after.sum() >= is_linked_before.sum() + _MIN_BROKEN_LINK_COUNT
        if is_improved and is_linked_after.mean() >= _MIN_LINKED_FRACTION:
            return ledger
    return None


def _is_linked(
    balances: np.ndarray, amounts: np.ndarray, previous_rows: np.ndarray, rows: np.ndarray, tolerance: int
) -> np.ndarray:
    return np.abs(np.abs(balances[rows] - balances[previous_rows]) - amounts[rows]) <= tolerance
