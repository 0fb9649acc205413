"""The table in which rules are searched, with the statistics that all searches share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from tabdit._data.encoded import EncodedTable
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.support import count_support
from tabdit._program.cells import MISSING, NEGATIVE_INFINITY, POSITIVE_INFINITY, RowContext, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Cell
from tabdit._program.segments import Segments
from tabdit._rules.terms import Derivation, Term, iter_derived_terms, make_column_term

PARENT_PREFIX = "parent."
_MAX_LOW_CARDINALITY = 32
_SUBSAMPLE_ROWS = 4000
_PERMUTATION_ROWS = 8000
_MAX_DESIGN_EFFECT_ROWS = 50_000
_MAX_AUTOCORRELATION = 1 - 1e-9
_MAX_CANDIDATES_PER_COLUMN = 6


class DiscoveryTable:
    """Searches screen `subsample`, a few random rows. Candidates are verified on `context`, all rows."""

    def __init__(
        self,
        data: EncodedTable,
        columns: Sequence[ColumnMetadata],
        parent_columns: Sequence[ColumnMetadata],
        *,
        time: int | None,
        policy: PrivacyPolicy,
        is_parent: bool = False,
    ) -> None:
        self.column_metadata = columns
        self.time = time
        self.policy = policy
        self.is_parent = is_parent
        self.is_series = bool((data.lengths > 1).any())
        self.column_terms = _make_usable_terms(columns, data.cells, "row", PARENT_PREFIX if is_parent else "")
        self.parent_terms = _make_usable_terms(parent_columns, data.parents, "parent", PARENT_PREFIX)
        self.derived_terms = [
            derived for term in self.column_terms + self.parent_terms for derived in iter_derived_terms(term)
        ]
        self.previous_terms = {
            term.cell: make_column_term(term.metadata, Cell(term.cell.column, "previous"), "previous ")
            for term in self.column_terms
            if self.is_series
        }
        self._row_blocks = data.make_row_blocks(policy)
        self._load_rows(data, _PERMUTATION_ROWS)

    def _load_rows(self, data: EncodedTable, permutation_row_count: int) -> None:
        """Set the attributes that depend on the rows, and not only on the columns."""
        self.data = data
        self.series = Segments(data.lengths)
        # Rules read whole columns, which is several times faster in column-major order.
        column_major_data = replace(data, cells=np.asfortranarray(data.cells))
        self.context = column_major_data.compute_context().map_arrays(np.asfortranarray)
        self._rng = np.random.default_rng(0)
        shuffled_rows = self._rng.permutation(len(data.cells))
        self.subsample = self.select_rows(shuffled_rows[:_SUBSAMPLE_ROWS])
        # A small table is repeated, so that one permutation tests many pairs of rows.
        self._permutation_rows = np.resize(shuffled_rows, permutation_row_count if len(shuffled_rows) else 0)
        self._design_effect_cache: dict[Cell, float] = {}
        self._cardinality_cache: dict[Term, int] = {}
        self._privacy_unit_cache: dict[Term, np.ndarray] = {}
        self._search_cache: dict[Callable[..., Any], Any] = {}

    @property
    def terms(self) -> list[Term]:
        return [*self.column_terms, *self.parent_terms, *self.derived_terms, *self.previous_terms.values()]

    @property
    def max_candidate_count(self) -> int:
        """The number of candidates of one kind that are verified on all rows."""
        return _MAX_CANDIDATES_PER_COLUMN * len(self.column_terms)

    @cached_property
    def entity_indices(self) -> np.ndarray:
        """(rows,) the entity of each row."""
        return self.series.indices

    @cached_property
    def _permutation_context(self) -> RowContext:
        return self.select_rows(self._permutation_rows)

    def run_search_once[Result](self, search: Callable[["DiscoveryTable"], Result]) -> Result:
        """Return the cached `search(self)`, for a result that several kinds of rule need."""
        if search not in self._search_cache:
            self._search_cache[search] = search(self)
        return self._search_cache[search]

    def select_rows(self, rows: np.ndarray) -> RowContext:
        """Return a column-major copy of the context of these row indices."""
        return self.context.select_rows(rows).map_arrays(np.asfortranarray)

    @contextmanager
    def shuffle_column(self, cell: Cell) -> Iterator[RowContext]:
        """Yield a sample of rows in which the column of `cell` is independent of all others."""
        column = cell.evaluate(self._permutation_context)  # a view
        original_column = column.copy()
        self._rng.shuffle(column)
        yield self._permutation_context
        column[:] = original_column

    def get_cells(self, term: Term) -> np.ndarray:
        """Return the (rows,) cells of `term` in all rows."""
        return np.ascontiguousarray(term.expression.evaluate(self.context))

    def get_subsample_cells(self, term: Term) -> np.ndarray:
        return term.expression.evaluate(self.subsample)

    def get_cardinality(self, term: Term) -> int:
        """Return the number of distinct cells of `term` in the subsample."""
        if term not in self._cardinality_cache:
            self._cardinality_cache[term] = len(pd.unique(self.get_subsample_cells(term)))
        return self._cardinality_cache[term]

    def list_varying_terms(self, *derivations: Derivation) -> list[Term]:
        """Return the columns, the parent's columns and these `derivations` of them, in sampling order.

        Constants and duplicate columns are excluded.
        """
        derived_terms = [term for term in self.derived_terms if term.derivation in derivations]
        duplicate_cells = {duplicate.cell for duplicate in self.duplicate_sources}
        varying_terms = [
            term
            for term in self.column_terms + self.parent_terms + derived_terms
            if self.get_cardinality(term) > 1 and term.cell not in duplicate_cells
        ]
        return sorted(varying_terms, key=self.get_sampling_rank)

    @cached_property
    def duplicate_sources(self) -> dict[Term, Term]:
        """Maps each column that equals an earlier one in every row to that column."""
        terms_by_content: dict[tuple[ColumnMetadata, bytes], Term] = {}
        sources = {}
        for term in sorted(self.column_terms, key=self.get_sampling_rank):
            content = (replace(term.metadata, name=""), self.get_subsample_cells(term).tobytes())
            source = terms_by_content.setdefault(content, term)
            if source is not term and np.array_equal(self.get_cells(term), self.get_cells(source)):
                sources[term] = source
        return sources

    def can_list_values(self, term: Term) -> bool:
        """Return whether `term` is discrete enough for a rule's text to list some of its values."""
        if term.metadata.kind == "category":
            return True
        return term.is_quantity and self.get_cardinality(term) <= _MAX_LOW_CARDINALITY

    def has_missing(self, term: Term) -> bool:
        return bool((term.cell.evaluate(self.context) == MISSING).any())

    def is_time(self, term: Term) -> bool:
        return self.time is not None and term.cell == Cell(self.time)

    @cached_property
    def default_order(self) -> list[int]:
        """The column indices: the time, then categorical and low-cardinality columns, then the rest."""

        def get_group_rank(column: int) -> int:
            if column == self.time:
                return 0
            is_categorical = self.column_metadata[column].kind in ("category", "identifier")
            if is_categorical or len(pd.unique(self.subsample.row[:, column])) <= _MAX_LOW_CARDINALITY:
                return 1
            return 2

        return sorted(range(len(self.column_metadata)), key=get_group_rank)

    @cached_property
    def _default_ranks(self) -> dict[int, int]:
        return {column: rank for rank, column in enumerate(self.default_order)}

    def get_sampling_rank(self, term: Term) -> int:
        """Return the position of `term` in the default order, or -1 if it is known before the row."""
        return self._default_ranks[term.cell.column] if term.cell.source == "row" else -1

    def get_design_effect(self, cell: Cell) -> float:
        """Return the number of rows of a column that equal one independent observation."""
        if cell not in self._design_effect_cache:
            values = cell.evaluate(self.context)[:_MAX_DESIGN_EFFECT_ROWS]
            finite_rows = np.flatnonzero(is_finite(values))
            self._design_effect_cache[cell] = max(
                self.estimate_design_effect(values, np.arange(len(values))),
                self.estimate_design_effect(values[finite_rows], finite_rows),
            )
        return self._design_effect_cache[cell]

    def estimate_design_effect(self, values: np.ndarray, rows: np.ndarray) -> float:
        """Return the design effect of (n,) `values` at the (n,) ascending indices `rows`.

        It is 1 for independent rows, and the series length for values that are constant within a series.
        """
        if not self.is_series or len(values) < 2:
            return 1.0
        values = values[:_MAX_DESIGN_EFFECT_ROWS]
        rows = rows[:_MAX_DESIGN_EFFECT_ROWS]
        centered_ranks = rankdata(values) - (len(values) + 1) / 2
        sum_of_squares = centered_ranks @ centered_ranks
        if sum_of_squares == 0:
            return 1.0
        entity_indices = self.entity_indices[rows]

        cluster_sum_of_squares = max(
            (np.bincount(cluster_indices, centered_ranks) ** 2).sum()
            for cluster_indices in (entity_indices, self.data.privacy_units[rows])
        )
        cluster_effect = cluster_sum_of_squares / sum_of_squares

        lag_products = centered_ranks[1:] * centered_ranks[:-1]
        is_same_entity = entity_indices[1:] == entity_indices[:-1]
        autocorrelation = min(lag_products[is_same_entity].sum() / sum_of_squares, _MAX_AUTOCORRELATION)
        autoregressive_effect = (1 + autocorrelation) / (1 - autocorrelation)

        max_effect = (np.bincount(entity_indices) ** 2).sum() / len(values)
        return float(np.clip(max(cluster_effect, autoregressive_effect), 1, max_effect))

    def get_privacy_units(self, term: Term) -> np.ndarray:
        """Return the (rows,) privacy units that count for a rule that lists values of `term`."""
        if self._row_blocks is None or self.is_time(term):
            return self.data.privacy_units
        if term not in self._privacy_unit_cache:
            cells = self.get_cells(term)
            self._privacy_unit_cache[term] = self._row_blocks.assign_value_units(cells, cells != MISSING)
        return self._privacy_unit_cache[term]

    def count_value_support(
        self, codes: np.ndarray, is_selected: np.ndarray, terms: Sequence[Term]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ascending distinct `codes`, their row counts and their support.

        `codes` has one entry for each true entry of the (rows,) mask `is_selected`. A code stands for a
        combination of values of `terms`, and its support is the minimum over the terms.
        """
        distinct_codes, support = count_support(codes, self.data.privacy_units[is_selected])
        if self._row_blocks is not None:
            for term in terms:
                _, term_support = count_support(codes, self.get_privacy_units(term)[is_selected])
                support = np.minimum(support, term_support)
        row_counts = pd.Series(codes).value_counts(sort=False)[distinct_codes].to_numpy()
        return distinct_codes, row_counts, support

    def has_min_support(self, rows: np.ndarray) -> bool:
        """Return whether a rule may release a statistic of `rows`, a mask or an array of indices."""
        if self._row_blocks is None:
            support = self.count_privacy_units(rows)
        else:
            support = self.policy.count_row_support(rows, self.data.privacy_units, self.entity_indices)
        return support >= self.policy.min_support

    def count_privacy_units(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.data.privacy_units[rows])))


def _make_usable_terms(
    columns: Sequence[ColumnMetadata], cells: np.ndarray, source: Literal["row", "parent"], prefix: str
) -> list[Term]:
    # Bounds do not apply to infinite cells, so no rule could be guaranteed for their columns.
    has_infinity = ((cells == NEGATIVE_INFINITY) | (cells == POSITIVE_INFINITY)).any(axis=0)
    return [
        make_column_term(metadata, Cell(column, source), prefix)
        for column, metadata in enumerate(columns)
        if metadata.kind != "identifier" and not has_infinity[column]
    ]
