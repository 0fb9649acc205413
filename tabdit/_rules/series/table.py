"""The table in which series rules are searched, and their significance test."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from tabdit._data.encoded import EncodedTable
from tabdit._data.store import iter_blocks
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import RowContext, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Cell
from tabdit._program.rule import Rule
from tabdit._rules.candidates import MAX_VIOLATION_RATE
from tabdit._rules.search_table import PARENT_PREFIX
from tabdit._rules.terms import Term, make_column_term

NOTE_PATTERN = r"(?: \(in \d[^()]*\))?"
_SUBSAMPLE_ROWS = 4000
# The probability that a table of independent columns yields a rule of any one kind.
_SIGNIFICANCE_LEVEL = 1e-3
# Violations must be this many times more frequent under the null model than in the data.
_MIN_NULL_RATE_RATIO = 10
_MIN_NULL_SUCCESS_PROBABILITY = 1e-3
# An equality that applies to a smaller fraction of a column's values is conditional, and leaves it free.
_MIN_DETERMINED_FRACTION = 0.9
_MAX_REQUESTED_VIOLATION_RATE = 0.5
_MAX_INEXACT_PERCENTAGE = 99.9


class SeriesTable:
    """A child table with its row rules. `data` may hold parts of series; `full_table` has all rows."""

    def __init__(
        self,
        data: EncodedTable,
        context: RowContext,
        columns: Sequence[ColumnMetadata],
        parent_columns: Sequence[ColumnMetadata],
        *,
        time: int | None,
        policy: PrivacyPolicy,
        row_rules: Sequence[Rule],
        column_order: Sequence[int],
    ) -> None:
        self.data = data
        self.context = context  # of `data`
        self.full_table = data.full_table
        self.time = time
        self.policy = policy
        self.row_rules = row_rules
        self.column_order = column_order
        self._cardinality_cache: dict[int, int] = {}
        self.column_terms = [
            make_column_term(columns[column], Cell(column), "")
            for column in column_order
            if columns[column].kind != "identifier"
        ]
        self.parent_terms = [
            make_column_term(metadata, Cell(column, "parent"), PARENT_PREFIX)
            for column, metadata in enumerate(parent_columns)
            if metadata.kind != "identifier"
        ]
        terms = self.column_terms + self.parent_terms
        # Backquotes are optional where the name is unambiguous without them.
        self.terms_by_name = {term.name.replace("`", ""): term for term in terms}
        self.terms_by_name |= {term.name: term for term in terms}

    @cached_property
    def name_pattern(self) -> str:
        """A regular expression for any key of `terms_by_name`."""
        return "|".join(map(re.escape, sorted(self.terms_by_name, key=len, reverse=True))) or "(?!)"

    @cached_property
    def subsample(self) -> RowContext:
        rows = np.random.default_rng(0).permutation(len(self.data.cells))[:_SUBSAMPLE_ROWS]
        return self.context.select_rows(rows).map_arrays(np.asfortranarray)

    @cached_property
    def determining_rules(self) -> dict[int, Rule]:
        """By column, the formula or lookup that computes it."""
        rules = {}
        has_previous_row = is_finite(self.subsample.previous).any(axis=1)
        for rule in self.row_rules:
            if rule.low is None or (rule.base is None and rule.low != rule.high):
                continue
            has_value = is_finite(self.subsample.row[:, rule.column])
            is_determined = is_finite(rule.low.evaluate(self.subsample))[has_value & has_previous_row]
            if is_determined.sum() >= _MIN_DETERMINED_FRACTION * len(is_determined):
                rules[rule.column] = rule
        return rules

    def count_distinct_cells(self, column: int) -> int:
        """Return the cardinality of `column` in the subsample."""
        if column not in self._cardinality_cache:
            self._cardinality_cache[column] = len(pd.unique(self.subsample.row[:, column]))
        return self._cardinality_cache[column]

    def list_free_terms(self) -> list[Term]:
        """Return the columns, other than the time, that no rule determines, in sampling order."""
        excluded_columns = {self.time, *self.determining_rules}
        return [term for term in self.column_terms if term.cell.column not in excluded_columns]

    def iter_row_blocks(self, columns: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield consecutive (rows,) row indices of the full table, and their (rows, columns) cells."""
        for block in iter_blocks(*self.full_table.cells.shape):
            yield np.arange(block.start, block.stop), self.full_table.take_rows(block)[:, columns]

    def is_significant(self, trial_count: float, violation_rate: float, null_rate: float) -> bool:
        """Return whether `violation_rate` is too low for trials that fail with probability `null_rate`.

        The test compares the Chernoff bound on the binomial tail with a Bonferroni-corrected level.
        """
        if violation_rate > MAX_VIOLATION_RATE or null_rate <= _MIN_NULL_RATE_RATIO * violation_rate:
            return False
        null_success_rate = max(1 - null_rate, _MIN_NULL_SUCCESS_PROBABILITY)
        divergence = rel_entr(violation_rate, null_rate) + rel_entr(1 - violation_rate, null_success_rate)
        log_hypothesis_count = 2 * math.log(4 * (len(self.column_terms) + len(self.parent_terms)))
        return bool(trial_count * divergence > log_hypothesis_count - math.log(_SIGNIFICANCE_LEVEL))


def format_violation_note(violation_rate: float, unit: str) -> str:
    """Return the suffix for the text of a rule that `violation_rate` of the real series or rows violate."""
    percentage = min(100 * (1 - violation_rate), _MAX_INEXACT_PERCENTAGE)
    return f" (in {percentage:.1f}% of real {unit})" if violation_rate else ""


def check_violation_rate(violation_rate: float, unit: str) -> None:
    """Raise if most series or rows, as `unit` says, violate a requested rule."""
    if violation_rate > _MAX_REQUESTED_VIOLATION_RATE:
        raise ValueError(f"it is false in {violation_rate:.0%} of the {unit}. Correct it or remove it.")
