"""The values of a column with which a series ends."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._program.cells import is_finite
from tabdit._program.series_rules import TerminalStates
from tabdit._rules.candidates import MAX_VIOLATION_RATE
from tabdit._rules.series.table import NOTE_PATTERN, SeriesTable, check_violation_rate, format_violation_note
from tabdit._rules.terms import Term
from tabdit._rules.value_text import VALUE_LIST_PATTERN, format_value_list, parse_value_list

_MAX_NUMERIC_STATES = 32
_MAX_CATEGORICAL_STATES = 256
_MAX_VERIFIED_COLUMNS = 16
# States that a series must end in are listed only if they are this rare in the other rows.
_MAX_INNER_ROW_FRACTION = 0.5
# The largest fraction of the rows with an absorbing state that other rows may follow.
_MAX_CONTINUATION_RATE = 0.01
# By qualifier, whether the states are absorbing, and whether they are required.
_QUALIFIERS = {"exactly ": (True, True), "": (True, False), "only ": (False, True)}


@dataclass(frozen=True)
class _StateCounts:
    """How often each state of a column occurs in the full table. All arrays are (states,)."""

    states: np.ndarray
    last_counts: np.ndarray  # in the last row of a series
    single_counts: np.ndarray  # in a series of one row
    inner_counts: np.ndarray  # in a row that another one follows

    def compute_violation_rate(self, is_listed: np.ndarray, qualifier: str) -> float:
        """Return about the fraction of the series that violate the rule on the (states,) `is_listed`."""
        is_absorbing, is_required = _QUALIFIERS[qualifier]
        continued_count = is_absorbing * self.inner_counts[is_listed].sum()
        unfinished_count = is_required * self.last_counts[~is_listed].sum()
        return min(float((continued_count + unfinished_count) / self.last_counts.sum()), 1.0)


def search_terminal_states(table: SeriesTable) -> Iterator[TerminalStates]:
    """Yield the rules of all columns, those that fix the end of every series first."""
    terms = _screen_columns(table)
    rules = [
        rule
        for term, counts in zip(terms, _count_states(table, terms), strict=True)
        for rule in _iter_significant_rules(term, counts, table)
    ]
    yield from sorted(rules, key=lambda rule: -(rule.is_absorbing + rule.is_required))


def parse_terminal_states(table: SeriesTable, text: str) -> TerminalStates | None:
    condition = rf"(?P<column>{table.name_pattern}) is (?P<states>{VALUE_LIST_PATTERN})"
    pattern = rf"a series ends (?P<qualifier>exactly |only |)where {condition}{NOTE_PATTERN}"
    match = re.fullmatch(pattern, text.strip())
    if not match:
        return None
    term = table.terms_by_name[match["column"]]
    if term not in table.list_free_terms() or not _has_few_states(term, table):
        raise ValueError(
            f"{term.name} must be a child column with few values that no other rule determines. "
            "Name another column, or remove the rule."
        )
    (counts,) = _count_states(table, [term])
    states = parse_value_list(term, match["states"])
    is_listed = np.isin(counts.states, states)
    if (is_listed & table.policy.select_categories(counts.last_counts)).sum() < len(states):
        raise ValueError("fewer than `min_entities` series end with one of its values. Remove that value.")
    check_violation_rate(counts.compute_violation_rate(is_listed, match["qualifier"]), "series")
    return _make_rule(term, counts, is_listed, match["qualifier"])


def _has_few_states(term: Term, table: SeriesTable) -> bool:
    if term.metadata.kind == "category":
        return len(term.metadata.labels) <= _MAX_CATEGORICAL_STATES
    return term.is_quantity and table.count_distinct_cells(term.cell.column) <= _MAX_NUMERIC_STATES


def _screen_columns(table: SeriesTable) -> list[Term]:
    """Return the columns in which the last rows differ most from the other rows, in sampling order."""
    full_table = table.full_table
    last_rows = full_table.segments.ends[full_table.lengths > 1] - 1
    terms = [term for term in table.list_free_terms() if _has_few_states(term, table)]
    if len(last_rows) < table.policy.min_support:
        return []
    if len(terms) <= _MAX_VERIFIED_COLUMNS:
        return terms
    last_cells = full_table.take_rows(last_rows[: len(table.subsample.row)])

    def count_unmatched_cells(term: Term) -> int:
        column = term.cell.column
        inner_cells = pd.unique(table.subsample.previous[:, column])
        is_never_inner = ~np.isin(last_cells[:, column], inner_cells, kind="sort")
        return int(is_never_inner.sum())

    selected_terms = sorted(terms, key=count_unmatched_cells, reverse=True)[:_MAX_VERIFIED_COLUMNS]
    return [term for term in terms if term in selected_terms]


def _count_states(table: SeriesTable, terms: list[Term]) -> list[_StateCounts]:
    if not terms:
        return []
    full_table = table.full_table
    block_counts: list[list[pd.DataFrame]] = [[] for _ in terms]
    for rows, cells in table.iter_row_blocks([term.cell.column for term in terms]):
        entities = full_table.get_entity_indices(rows)
        is_last = rows + 1 == full_table.segments.ends[entities]
        masks = (is_last, full_table.lengths[entities] == 1, ~is_last)
        for counts, column_cells in zip(block_counts, cells.T, strict=True):
            codes, states = pd.factorize(column_cells)
            mask_counts = [np.bincount(codes[mask], minlength=len(states)) for mask in masks]
            counts.append(pd.DataFrame(np.column_stack(mask_counts), index=states))
    totals = [pd.concat(counts).groupby(level=0).sum() for counts in block_counts]
    return [_StateCounts(total.index.to_numpy(), *total.to_numpy().T) for total in totals]


def _iter_significant_rules(term: Term, counts: _StateCounts, table: SeriesTable) -> Iterator[TerminalStates]:
    """Test against the null hypothesis that the state is independent of the position in the series."""
    is_nameable = is_finite(counts.states) & (counts.states != term.metadata.placeholder_code)
    is_final = is_nameable & table.policy.select_categories(counts.last_counts)
    # Series of one row are no evidence.
    last_counts = counts.last_counts - counts.single_counts
    row_counts = last_counts + counts.inner_counts
    inner_fraction = counts.inner_counts.sum() / row_counts.sum()

    def is_ending_significant(is_listed: np.ndarray) -> bool:
        null_rate = row_counts[~is_listed].sum() / row_counts.sum()
        violation_rate = counts.last_counts[~is_listed].sum() / counts.last_counts.sum()
        return table.is_significant(last_counts.sum(), violation_rate, null_rate)

    is_absorbing = is_final & (counts.inner_counts <= _MAX_CONTINUATION_RATE * last_counts)
    absorbing_count = row_counts[is_absorbing].sum()
    continuation_rate = counts.inner_counts[is_absorbing].sum() / max(absorbing_count, 1)
    # The states were selected for never being followed, so each one accounts for a trial.
    if table.is_significant(absorbing_count - is_absorbing.sum(), continuation_rate, inner_fraction):
        if counts.compute_violation_rate(is_absorbing, "exactly ") <= MAX_VIOLATION_RATE:
            yield _make_rule(term, counts, is_absorbing, "exactly ")
            return
        is_evident = [table.is_significant(count, 0, inner_fraction) for count in last_counts]
        if (is_absorbing & is_evident).any():
            yield _make_rule(term, counts, is_absorbing & is_evident, "")
    is_selective = counts.inner_counts[is_final].sum() <= _MAX_INNER_ROW_FRACTION * counts.inner_counts.sum()
    if is_selective and is_ending_significant(is_final):
        yield _make_rule(term, counts, is_final, "only ")


def _make_rule(term: Term, counts: _StateCounts, is_listed: np.ndarray, qualifier: str) -> TerminalStates:
    states = tuple(counts.states[is_listed].tolist())
    note = format_violation_note(counts.compute_violation_rate(is_listed, qualifier), "series")
    text = f"a series ends {qualifier}where {term.name} is {format_value_list(term, states)}{note}"
    return TerminalStates(text, term.cell.column, states, *_QUALIFIERS[qualifier])
