"""Some rows of a discovery table, on which any kind of rule can be searched or fitted."""

from collections.abc import Collection

import numpy as np

from tabdit._data.encoded import TableSubsample
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

_PERMUTATION_ROWS = 1000


class RowSubsetTable(DiscoveryTable):
    """The ascending row indices `rows` of `source`, with only the columns `terms` if they are given.

    Its terms are the objects of `source`, so its candidates are valid there. Each row keeps the previous
    row that it has in `source`, and support is counted as in `source`.
    """

    def __init__(
        self, source: DiscoveryTable, rows: np.ndarray, terms: Collection[Term] | None = None
    ) -> None:
        self._source = source
        self._source_rows = rows
        self.column_metadata = source.column_metadata
        self.time = source.time
        self.policy = source.policy
        self.is_parent = source.is_parent
        self.is_series = source.is_series
        self.default_order = source.default_order
        self.column_terms = [term for term in source.column_terms if terms is None or term in terms]
        self.parent_terms = [term for term in source.parent_terms if terms is None or term in terms]
        cells = {term.cell for term in self.column_terms + self.parent_terms}
        self.derived_terms = [term for term in source.derived_terms if term.cell in cells]
        self.previous_terms = {cell: term for cell, term in source.previous_terms.items() if cell in cells}
        self._row_blocks = source._row_blocks

        entities, lengths = np.unique(source.entity_indices[rows], return_counts=True)
        context = source.select_rows(rows)
        parents = source.data.parents[entities]
        privacy_units = source.data.privacy_units[rows]
        data = TableSubsample(context.row, lengths, parents, privacy_units, source.data.full_table, context)
        self._load_rows(data, _PERMUTATION_ROWS)

    def get_privacy_units(self, term: Term) -> np.ndarray:
        return self._source.get_privacy_units(term)[self._source_rows]

    def has_min_support(self, rows: np.ndarray) -> bool:
        return self._source.has_min_support(self._source_rows[rows])
