"""Columns whose combination is unique within a series."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabdit._program.cells import is_finite
from tabdit._program.series_rules import UniqueKey
from tabdit._rules.series.table import NOTE_PATTERN, SeriesTable, check_violation_rate, format_violation_note
from tabdit._rules.terms import Term

_SCREENING_ROWS = 5000
# Sampling keeps one flag per series and combination of values.
_MAX_COMBINATIONS = 20_000
_MAX_NUMERIC_VALUES = 256
_MAX_PAIRED_COLUMNS = 6
_MAX_VERIFIED_KEYS = 8
_MAX_DUPLICATE_RATE = 0.001
# Duplicates must be this many times more frequent under the null model than in the data.
_MIN_NULL_RATE_RATIO = 100


class _DuplicateCounts(NamedTuple):
    row_count: int  # of the rows with a value in every column
    duplicate_count: int  # of those rows that repeat an earlier one
    null_duplicate_count: int  # the same, after shuffling the values between the rows


def search_unique_keys(table: SeriesTable) -> Iterator[UniqueKey]:
    """Yield the minimal keys of one or two columns, without and with the time."""
    terms = [term for term in table.list_free_terms() if _is_discrete(term, table)]
    paired_terms = sorted(terms, key=lambda term: term.metadata.kind != "category")[:_MAX_PAIRED_COLUMNS]
    paired_terms.sort(key=terms.index)
    pairs = [pair for pair in combinations(paired_terms, 2) if _can_enumerate(pair, table)]
    cells = table.data.cells[:_SCREENING_ROWS]
    entities = table.data.get_entity_indices(np.arange(len(cells)))
    verified_count = 0
    keys: list[UniqueKey] = []
    for is_per_time in (False, True) if table.time is not None else (False,):
        scopes = _assign_scopes(entities, cells[:, table.time] if is_per_time else None)
        if scopes[-1] == len(scopes) - 1:
            continue
        # Consecutive duplicates rule out most columns, and are found for all of them at once.
        is_repeat = (cells[1:] == cells[:-1]) & is_finite(cells[1:]) & (scopes[1:] == scopes[:-1])[:, None]
        may_be_unique = is_repeat.sum(axis=0) <= _MAX_DUPLICATE_RATE * len(cells)
        single_keys = [
            (term,)
            for term in terms
            if may_be_unique[term.cell.column] or term.metadata.placeholder_code is not None
        ]
        for key_terms in [*single_keys, *pairs]:
            columns = [term.cell.column for term in key_terms]
            if verified_count == _MAX_VERIFIED_KEYS or any(set(key.columns) <= set(columns) for key in keys):
                continue
            if not _is_nearly_unique(_count_duplicates(key_terms, scopes, cells[:, columns])):
                continue
            verified_count += 1
            counts = _count_all_duplicates(key_terms, is_per_time, table)
            duplicate_rate = counts.duplicate_count / counts.row_count
            null_rate = counts.null_duplicate_count / counts.row_count
            if _is_nearly_unique(counts) and table.is_significant(
                counts.row_count, duplicate_rate, null_rate
            ):
                keys.append(_make_key(key_terms, is_per_time, duplicate_rate, table))
    yield from keys


def parse_unique_key(table: SeriesTable, text: str) -> UniqueKey | None:
    name = f"(?:{table.name_pattern})"
    pattern = rf"(?P<names>{name}(?:(?:, | and ){name})*) (?:is|are) unique within a series{NOTE_PATTERN}"
    match = re.fullmatch(pattern, text.strip())
    if not match:
        return None
    names = re.findall(f"({name})(?:, | and |$)", match["names"])
    named_terms = {table.terms_by_name[name] for name in names}
    terms = [term for term in table.list_free_terms() if term in named_terms and _is_discrete(term, table)]
    is_per_time = any(term.is_column and term.cell.column == table.time for term in named_terms)
    if not terms or len(terms) + is_per_time < len(named_terms) or not _can_enumerate(terms, table):
        raise ValueError(
            "besides the time, it must name child columns that no other rule determines: categories, or "
            f"numbers with at most {_MAX_NUMERIC_VALUES} values, and at most {_MAX_COMBINATIONS:,} "
            "combinations. For the time alone, write 'time never repeats'."
        )
    counts = _count_all_duplicates(terms, is_per_time, table)
    duplicate_rate = counts.duplicate_count / max(counts.row_count, 1)
    check_violation_rate(duplicate_rate, "rows")
    return _make_key(terms, is_per_time, duplicate_rate, table)


def _count_values(term: Term, table: SeriesTable) -> int:
    return len(term.metadata.labels) or table.count_distinct_cells(term.cell.column)


def _is_discrete(term: Term, table: SeriesTable) -> bool:
    return term.metadata.kind == "category" or _count_values(term, table) <= _MAX_NUMERIC_VALUES


def _can_enumerate(terms: Sequence[Term], table: SeriesTable) -> bool:
    return len(terms) == 1 or math.prod(_count_values(term, table) for term in terms) <= _MAX_COMBINATIONS


def _is_nearly_unique(counts: _DuplicateCounts) -> bool:
    is_rare = counts.duplicate_count <= _MAX_DUPLICATE_RATE * counts.row_count
    return is_rare and counts.null_duplicate_count > _MIN_NULL_RATE_RATIO * counts.duplicate_count


def _assign_scopes(entities: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Return the (rows,) index of each run of rows with the same entity and, if given, the same time."""
    is_new_scope = entities[1:] != entities[:-1]
    if times is not None:
        is_new_scope |= (times[1:] != times[:-1]) | ~is_finite(times[1:])
    return np.append(0, is_new_scope.cumsum())


def _count_duplicates(terms: Sequence[Term], scopes: np.ndarray, cells: np.ndarray) -> _DuplicateCounts:
    """Count the rows of (rows, terms) `cells` that repeat within their (rows,) `scopes`."""
    has_key = np.ones(len(cells), bool)
    for term, column_cells in zip(terms, cells.T, strict=True):
        has_key &= is_finite(column_cells) & (column_cells != term.metadata.placeholder_code)
    row_count = int(has_key.sum())
    key_codes = np.zeros(row_count, np.int64)
    for column_cells in cells[has_key].T:
        codes, values = pd.factorize(column_cells)
        key_codes = key_codes * len(values) + codes
    scope_offsets = scopes[has_key] * (key_codes.max(initial=0) + 1)
    shuffled_codes = np.random.default_rng(0).permutation(key_codes)
    duplicate_count = row_count - len(pd.unique(scope_offsets + key_codes))
    null_duplicate_count = row_count - len(pd.unique(scope_offsets + shuffled_codes))
    return _DuplicateCounts(row_count, duplicate_count, null_duplicate_count)


def _count_all_duplicates(terms: Sequence[Term], is_per_time: bool, table: SeriesTable) -> _DuplicateCounts:
    """Count the duplicates in the full table, except those whose two rows are in different blocks."""
    columns = [term.cell.column for term in terms]
    time_columns = [table.time] if is_per_time and table.time is not None else []
    totals = np.zeros(len(_DuplicateCounts._fields), np.int64)
    for rows, cells in table.iter_row_blocks(columns + time_columns):
        scopes = _assign_scopes(
            table.full_table.get_entity_indices(rows), cells[:, -1] if is_per_time else None
        )
        totals += _count_duplicates(terms, scopes, cells[:, : len(columns)])
    return _DuplicateCounts(*totals.tolist())


def _make_key(
    terms: Sequence[Term], is_per_time: bool, duplicate_rate: float, table: SeriesTable
) -> UniqueKey:
    names = [term.name for term in terms]
    names += [term.name for term in table.column_terms if is_per_time and term.cell.column == table.time]
    subject = f"{names[0]} is" if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} are"
    return UniqueKey(
        text=f"{subject} unique within a series{format_violation_note(duplicate_rate, 'rows')}",
        columns=tuple(term.cell.column for term in terms),
        is_per_time=is_per_time,
        placeholder_codes=tuple(term.metadata.placeholder_code for term in terms),
    )
