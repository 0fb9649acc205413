"""Screen the pairs of a parent column and a child column for aggregates, on a few series."""

from collections.abc import Iterator

import numpy as np

from tabdit._data.store import iter_blocks
from tabdit._program.cells import RowContext
from tabdit._program.segments import Segments
from tabdit._program.series_rules import AggregateFunction
from tabdit._rules.series.reduction import reduce_series
from tabdit._rules.series.table import SeriesTable
from tabdit._rules.terms import Term

_PROBE_SERIES_COUNT = 48
_FIRST_PROBE_COUNT = 8
_MIN_MATCH_RATE = 0.75
_RELATIVE_TOLERANCE = 1e-12
_MAX_CANDIDATES_PER_PARENT_COLUMN = 3
_MAX_CANDIDATES = 64

# A parent column, a function, and the child column that it aggregates, which is None for a count.
AggregateCandidate = tuple[Term, AggregateFunction, Term | None]


def screen_aggregates(table: SeriesTable) -> list[AggregateCandidate]:
    """Return the candidates that match in most probed series, ranked by their distinct matching values."""
    full_table = table.full_table
    entities = np.flatnonzero(full_table.lengths > 1)
    entities = np.sort(np.random.default_rng(0).permutation(entities)[:_PROBE_SERIES_COUNT])
    parent_terms = [term for term in table.parent_terms if term.scale]
    if not len(entities) or not parent_terms:
        return []
    aggregates, values = _compute_probe_aggregates(table, entities)
    scored_candidates: list[tuple[int, AggregateCandidate]] = []
    for parent_term in parent_terms:
        parent_values = _evaluate_term(parent_term, full_table.parents[entities])
        probes = np.flatnonzero(~np.isnan(parent_values))
        # A few series rule out most aggregates.
        first_probes = probes[:_FIRST_PROBE_COUNT]
        first_match_counts = _compare_values(values[first_probes], parent_values[first_probes]).sum(axis=0)
        indices = np.flatnonzero(2 * first_match_counts > len(first_probes))
        is_match = _compare_values(values[np.ix_(probes, indices)], parent_values[probes])
        match_counts = is_match.sum(axis=0)
        for rank in np.argsort(-match_counts, kind="stable")[:_MAX_CANDIDATES_PER_PARENT_COLUMN]:
            if match_counts[rank] > _MIN_MATCH_RATE * len(probes):
                score = len(np.unique(parent_values[probes[is_match[:, rank]]]))
                function, term = aggregates[int(indices[rank])]
                scored_candidates.append((score, (parent_term, function, term)))
    scored_candidates.sort(key=lambda scored: -scored[0])
    return [candidate for _, candidate in scored_candidates[:_MAX_CANDIDATES]]


def _compare_values(values: np.ndarray, parent_values: np.ndarray) -> np.ndarray:
    """Return the mask of the (series, aggregates) `values` that equal the (series,) `parent_values`."""
    return np.abs(values - parent_values[:, None]) <= _RELATIVE_TOLERANCE * np.abs(parent_values[:, None])


def _compute_probe_aggregates(
    table: SeriesTable, entities: np.ndarray
) -> tuple[list[tuple[AggregateFunction, Term | None]], np.ndarray]:
    """Return each function with its column, and their (entities, aggregates) values."""
    full_table = table.full_table
    aggregates: list[tuple[AggregateFunction, Term | None]] = [("count", None)]
    values = [full_table.lengths[entities].astype(float)]
    blocks = _iter_series_blocks(table, entities)
    cells_by_function = reduce_series(full_table, entities, blocks, full_table.cells.shape[1])
    cells = np.concatenate(list(cells_by_function.values()))
    for term in table.column_terms:
        if term.scale:
            aggregates += [(function, term) for function in cells_by_function]
            values += list(_evaluate_term(term, cells).reshape(-1, len(entities)))
    return aggregates, np.column_stack(values)


def _iter_series_blocks(table: SeriesTable, entities: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the (rows,) row indices of `entities` in blocks, with their (rows, columns) cells."""
    full_table = table.full_table
    segments = Segments(full_table.lengths[entities])
    offsets = full_table.series_starts[entities] - segments.starts
    for block in iter_blocks(int(segments.ends[-1]), full_table.cells.shape[1]):
        indices = np.arange(block.start, block.stop)
        rows = indices + offsets[segments.find_segments(indices)]
        yield rows, full_table.take_rows(rows)


def _evaluate_term(term: Term, cells: np.ndarray) -> np.ndarray:
    """Return the (series,) values of `term` in the (series, columns) `cells` of its table."""
    return term.evaluate_as_float(RowContext(cells, cells, cells, cells))
