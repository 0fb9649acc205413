"""The sets of values to which a rule can restrict a cell, in `Rule.allowed_values`.

Like a bound, a set restricts only finite cells; `Rule.required_presence` decides whether a cell is missing.
`tabdit._program.cell_filters` describes how the samplers enforce a set.

To add a variant, write a frozen, tagged Struct with these members, and add it to the `ValueSet` union:

`contains_cells(context, cells)`
    Return the (rows, n) mask of the allowed ones among (rows or 1, n) `cells`. `context` holds only those
    rows. The result for a sentinel is ignored. It must not read the rule's own column in `context.row`.
`input_expressions`
    The expressions that it reads. They decide the column order, and the order in which rows are imputed.
`listed_cells`
    The (n,) cells that it names, which may be none. They are candidates where tokens cannot be masked.
"""

from functools import cached_property

import numpy as np
from msgspec import Struct

from tabdit._program.arrays import (
    Array,
    get_namespace,
    get_table_like,
    search_sorted,
)
from tabdit._program.cells import RowContext
from tabdit._program.expressions import Cell, Expression


def find_cell_indices(sorted_cells: np.ndarray, cells: Array) -> Array:
    """Return the index of each of `cells` in the (n,) `sorted_cells`, or n if it is absent."""
    xp = get_namespace(cells)
    if not len(sorted_cells):
        return xp.zeros_like(cells)
    table = get_table_like(sorted_cells, cells)
    indices = search_sorted(table[:-1], cells)
    return xp.where(table[indices] == cells, indices, len(table))


class ValuesByKey(Struct, frozen=True, dict=True, tag="values_by_key", forbid_unknown_fields=True):
    """Allows `values[i]` where `key` is `keys[i]`, and every value where it is not in `keys`.

    The keys are sorted, and may include MISSING and UNKNOWN.
    """

    key: Expression
    keys: tuple[int, ...]
    values: tuple[tuple[int, ...], ...]

    @property
    def input_expressions(self) -> tuple[Expression, ...]:
        return (self.key,)

    @cached_property
    def listed_cells(self) -> np.ndarray:
        return np.array(sorted({cell for cells in self.values for cell in cells}), np.int64)

    @cached_property
    def _key_cells(self) -> np.ndarray:
        return np.array(self.keys, np.int64)

    @cached_property
    def _is_allowed(self) -> np.ndarray:
        """(keys + 1, listed cells + 1). The last row and column stand for all unlisted cells."""
        is_allowed = np.zeros((len(self.keys) + 1, len(self.listed_cells) + 1), bool)
        is_allowed[-1] = True
        for key_index, cells in enumerate(self.values):
            is_allowed[key_index, self.listed_cells.searchsorted(cells)] = True
        return is_allowed

    def contains_cells(self, context: RowContext, cells: Array) -> Array:
        key_indices = find_cell_indices(self._key_cells, self.key.evaluate(context))
        return get_table_like(self._is_allowed, cells)[
            key_indices[:, None], find_cell_indices(self.listed_cells, cells)
        ]


ValueSet = ValuesByKey


def get_transition_table(value_set: ValueSet | None, column: int) -> dict[int, tuple[int, ...]] | None:
    """Return the allowed next states by state, or None unless `value_set` holds transitions of `column`.

    The key UNKNOWN has the first states, if any has support. A state is a key if it has a successor with
    support. Any other state, such as a terminal one or the placeholder, may be followed by any state. Rows in
    which `column` is missing are skipped.
    """
    if isinstance(value_set, ValuesByKey) and value_set.key == Cell(column, "latest"):
        return dict(zip(value_set.keys, value_set.values, strict=True))
    return None
