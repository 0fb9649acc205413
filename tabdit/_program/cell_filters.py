"""Enforce sets of allowed cells, which are given as filters in order of priority.

A filter is skipped in the rows where it would leave no cell within the bounds and the filters before it.

The samplers mask the tokens of a field by `compute_token_weights`. That is exact if each token is one cell,
as for categories of any number. It cannot be exact within a numeric bin, or for a cell of several fields, so
`move_to_allowed_cells` then replaces a number or a time that is not allowed by the nearest one that is.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tabdit._program.arrays import Array, get_namespace, get_table_like
from tabdit._program.cells import RowContext
from tabdit._program.value_sets import ValueSet
from tabdit._program.vocabulary import PROBES_PER_BIN, Vocabulary

# The distances up to which successive searches test every cell.
_SEARCH_RADII = (16, 256, 4096)
_MAX_SEARCH_CELLS = 2**21


class CellFilter(NamedTuple):
    # Maps (n,) row indices of the batch and (n or 1, candidates) cells to the (n, candidates) allowed mask.
    contains_cells: Callable[[Array, Array], Array]
    listed_cells: np.ndarray  # candidates at any distance, for `move_to_allowed_cells`

    def shift_cells(self, base: Array) -> "CellFilter":
        """Return the filter of codes that are differences from the (rows,) `base`."""
        return self._replace(
            contains_cells=lambda rows, codes: self.contains_cells(rows, codes + base[rows, None])
        )

    def expand_to_batch(self, batch_indices: Array, batch_size: int) -> "CellFilter":
        """Return the filter of a batch in which this one's rows have the (rows,) `batch_indices`."""
        source_rows = np.full(batch_size, -1)
        source_rows[batch_indices] = np.arange(len(batch_indices))

        def contains_cells(rows: Array, cells: Array) -> Array:
            return self.contains_cells(source_rows[rows], cells) | (source_rows[rows, None] < 0)

        return self._replace(contains_cells=contains_cells)


def make_value_set_filter(value_set: ValueSet, context: RowContext, is_applied: Array) -> CellFilter:
    """Return the filter that enforces `value_set` in the (rows,) mask `is_applied`."""

    def contains_cells(rows: Array, cells: Array) -> Array:
        return value_set.contains_cells(context.select_rows(rows), cells) | ~is_applied[rows, None]

    return CellFilter(contains_cells, value_set.listed_cells)


def restrict_mask(is_allowed: Array, restriction: Array) -> Array:
    """Intersect two (rows, n) masks, except in the rows where the intersection is empty."""
    intersection = is_allowed & restriction
    xp = get_namespace(is_allowed)
    return xp.where(xp.any(intersection, axis=1, keepdims=True), intersection, is_allowed)


def apply_filters(filters: Sequence[CellFilter], rows: Array, cells: Array, low: Array, high: Array) -> Array:
    """Return the (rows, n) mask of the (rows or 1, n) `cells` within the (rows,) bounds that are allowed."""
    is_allowed = (low[:, None] <= cells) & (cells <= high[:, None])
    for cell_filter in filters:
        is_allowed = restrict_mask(is_allowed, cell_filter.contains_cells(rows, cells))
    return is_allowed


def compute_token_weights(
    filters: Sequence[CellFilter], vocabulary: Vocabulary, rows: Array, low: Array, high: Array
) -> Array:
    """Return the (rows, tokens) allowed fraction of each token's codes within the (rows,) bounds.

    A token outside the bounds has the weight 1, since the bounds are applied separately.
    """
    xp = get_namespace(low)
    exact_count = len(vocabulary.exact_values)
    codes = get_table_like(vocabulary.probe_codes, low)[None]

    def count_by_token(is_selected: Array) -> Array:
        counts = xp.astype(is_selected, xp.float32)
        probe_counts = counts[:, exact_count:].reshape(len(rows), len(vocabulary.bin_starts), PROBES_PER_BIN)
        return xp.concat([counts[:, :exact_count], xp.sum(probe_counts, axis=2)], axis=1)

    allowed_counts = count_by_token(apply_filters(filters, rows, codes, low, high))
    in_bounds_counts = count_by_token(apply_filters((), rows, codes, low, high))
    return xp.where(in_bounds_counts > 0, allowed_counts / in_bounds_counts.clip(min=1), 1.0)


def move_to_allowed_cells(
    filters: Sequence[CellFilter], cells: Array, low: Array, high: Array, is_movable: Array
) -> Array:
    """Return `cells` with the nearest allowed cell within the bounds where `is_movable`.

    All are (rows,) NumPy arrays, since the number of searches depends on their values.
    """
    cells = cells.copy()
    listed_cells = np.concatenate([cell_filter.listed_cells for cell_filter in filters])
    pending_rows = np.flatnonzero(is_movable)
    for radius in _SEARCH_RADII:
        pending_rows = _find_rejected_rows(filters, pending_rows, cells)
        if not len(pending_rows):
            break
        offsets = np.arange(radius, -radius - 1, -1)
        batch_size = max(_MAX_SEARCH_CELLS // (len(offsets) + len(listed_cells)), 1)
        for rows in np.split(pending_rows, range(batch_size, len(pending_rows), batch_size)):
            origins = cells[rows, None]
            candidates = np.hstack([origins + offsets, np.tile(listed_cells, (len(rows), 1))])
            is_allowed = apply_filters(filters, rows, candidates, low[rows], high[rows])
            distances = np.where(is_allowed, np.abs(candidates - origins), np.inf)
            cells[rows] = candidates[np.arange(len(rows)), distances.argmin(axis=1)]
    return cells


def _find_rejected_rows(filters: Sequence[CellFilter], rows: Array, cells: Array) -> Array:
    """Return those of the indices `rows` in which a filter rejects the entry of the (batch,) `cells`."""
    if not len(rows):
        return rows
    masks = [cell_filter.contains_cells(rows, cells[rows, None])[:, 0] for cell_filter in filters]
    return rows[~np.all(masks, axis=0)]
