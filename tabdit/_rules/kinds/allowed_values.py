"""The values that a column may have, given another column of its row or of its parent."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tabdit._program.expressions import Cell
from tabdit._program.rule import find_referenced_cells
from tabdit._rules.combinations.acceptance import Outcome, try_accept_combinations
from tabdit._rules.combinations.candidate import NOTE_PREFIX, AllowedCombinations, parse_combinations
from tabdit._rules.combinations.screening import MAX_TOTAL_VALUES, score_column_pairs
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector
from tabdit._rules.terms import Term

_MAX_SCREENED_PAIRS = 2000
_MAX_VERIFIED_PAIRS = 60
_MAX_RULES = 12


def select_combinations(selector: RuleSelector) -> None:
    """Accept the pairs with the most forbidden probability first, which often imply the others."""
    formula_cells = [
        find_referenced_cells(evaluation.rule) | {Cell(column)}
        for column, evaluation in selector.determined_columns.items()
    ]
    pairs = (
        (first, second)
        for first, second in _screen_pairs(selector.table)
        if not any({first.cell, second.cell} <= cells for cells in formula_cells)
        and not _is_ordinal_association(first, second, selector.table)
    )
    rule_count = 0
    for pair in islice(pairs, _MAX_VERIFIED_PAIRS):
        rule_count += _try_accept_pair(pair, selector)
        if rule_count == _MAX_RULES:
            break


def _screen_pairs(table: DiscoveryTable) -> Iterator[tuple[Term, Term]]:
    """Yield the pairs of discrete terms that may have forbidden combinations, best first."""
    terms = [
        term for term in table.list_varying_terms() if table.can_list_values(term) and not table.is_time(term)
    ]
    # Each term needs at least two values in the screen.
    terms = terms[: MAX_TOTAL_VALUES // 2]
    is_column = np.array([term.is_column for term in terms], bool)
    if len(terms) < 2 or not is_column.any():
        return
    scores = score_column_pairs([table.get_subsample_cells(term) for term in terms])
    first_indices, second_indices = np.nonzero(np.triu(scores, 1) * (is_column | is_column[:, None]))
    for index in np.argsort(-scores[first_indices, second_indices], kind="stable")[:_MAX_SCREENED_PAIRS]:
        yield terms[first_indices[index]], terms[second_indices[index]]


def _is_ordinal_association(first: Term, second: Term, table: DiscoveryTable) -> bool:
    """Return whether both are numbers, and each value of one occurs with an interval of the other."""
    if not (first.is_quantity and second.is_quantity):
        return False
    first_values, first_codes = np.unique(table.get_subsample_cells(first), return_inverse=True)
    second_values, second_codes = np.unique(table.get_subsample_cells(second), return_inverse=True)
    is_seen = np.zeros((len(first_values), len(second_values)), int)
    is_seen[first_codes, second_codes] = 1
    # Rare values leave gaps by chance, so they are not compared.
    is_seen = is_seen[_find_frequent_values(first_codes)][:, _find_frequent_values(second_codes)]
    run_counts = [(np.diff(is_seen, axis=axis, prepend=0) > 0).sum(axis=axis) for axis in (0, 1)]
    return all(counts.max() <= 1 for counts in run_counts)


def _find_frequent_values(codes: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes)
    return counts >= counts.mean() / 2


def _try_accept_pair(pair: tuple[Term, Term], selector: RuleSelector) -> bool:
    """Restrict the column that is sampled later or, if that conflicts with its rules, the other one."""
    column_order = selector.rule_set.column_order
    earlier, later = sorted(
        pair, key=lambda term: column_order.index(term.cell.column) if term.is_column else -1
    )
    outcome = try_accept_combinations(AllowedCombinations(later, earlier), selector)
    if outcome is Outcome.CONFLICTING and earlier.is_column:
        outcome = try_accept_combinations(AllowedCombinations(earlier, later), selector)
    return outcome is Outcome.ACCEPTED


def parse_allowed_values(parser: RuleParser, text: str) -> AllowedCombinations | None:
    candidate = parse_combinations(parser, text)
    return candidate if candidate and not candidate.is_transition else None


KIND = RuleKind(
    select_dependent_rules=select_combinations,
    parse_text=parse_allowed_values,
    syntax_examples=("a is restricted by b",),
    note_patterns=(NOTE_PREFIX,),
)
