"""Run the searches of other kinds of rule on the rows of each value of each low-cardinality column."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabdit._program.cells import RowContext, is_finite
from tabdit._program.expressions import Cell
from tabdit._rules.candidates import RuleCandidate, RuleEvaluation
from tabdit._rules.discovery import discover_rules
from tabdit._rules.kinds import (
    constant_sum,
    constant_within_series,
    duplicate_column,
    formula,
    inequality,
    monotonicity,
)
from tabdit._rules.kinds.conditional_rule.screen import RelationScreen
from tabdit._rules.kinds.conditional_rule.verification import verify_under_condition
from tabdit._rules.kinds.constant_bound import ConstantBound, ConstantValue
from tabdit._rules.row_subset import RowSubsetTable
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector
from tabdit._rules.terms import Term

_EQUATION_KINDS = (duplicate_column.KIND, constant_sum.KIND, formula.KIND)
_SERIES_KINDS = (constant_within_series.KIND, monotonicity.KIND)
# A number with at most this many values is a condition's key. With more, it is a rule's operand.
_MAX_NUMERIC_KEY_CARDINALITY = 4
_MAX_OPERANDS = 64
_MAX_VALUES_PER_KEY = 24
_MIN_CONDITION_ROWS = 20
_MAX_SCREENED_ROWS = 400
# The budgets, in operands summed over the conditions, of the screen and of the searches that follow it.
# Each condition also costs a fixed overhead.
_SCREEN_BUDGET = 1200
_SEARCH_BUDGET = 120
_CONDITION_OVERHEAD = 4
_MAX_VERIFIED_CANDIDATES = 40
_MIN_SIGN_FRACTION = 0.005
# A rule is redundant if similar accepted rules apply to more than this fraction of its rows.
_MAX_COVERED_FRACTION = 0.5


class _Search(NamedTuple):
    """A search for rules of `rule_kinds` between `operands`, in `rows` that share a value of `key`."""

    key: Term
    rows: np.ndarray
    operands: Sequence[Term]
    rule_kinds: Sequence[RuleKind]


class _Proposal(NamedTuple):
    """A rule that holds in some rows that share a value of `key`."""

    candidate: RuleCandidate
    key: Term
    table: DiscoveryTable  # on which to fit the candidate's parameters


def select_conditional_rules(selector: RuleSelector) -> None:
    """Accept the conditional rules: equations before bounds, and then those that apply to more rows."""

    def get_sort_key(evaluation: RuleEvaluation) -> tuple[bool, int, bool]:
        # A determined key cannot be restricted to the rows in which the operands have values.
        key = evaluation.candidate.terms[-1]
        is_determined = key.is_column and key.cell.column in selector.determined_columns
        loses_presence = is_determined and bool(evaluation.fitted_rule.optional_slacks)
        return not _is_equation(evaluation), -evaluation.is_applicable.sum(), loses_presence

    evaluations = sorted(_search_conditional_rules(selector), key=get_sort_key)
    no_rows = np.zeros(len(selector.table.data.cells), bool)
    # The (rows,) masks of the accepted rules: of equations by their column, and of all by their operands.
    determined_rows: dict[Cell, np.ndarray] = defaultdict(lambda: no_rows)
    related_rows: dict[frozenset[Cell], np.ndarray] = defaultdict(lambda: no_rows)
    for evaluation in evaluations:
        target = Cell(evaluation.rule.column)
        operands = frozenset(term.cell for term in evaluation.candidate.terms[:-1])
        is_covered = determined_rows[target] | related_rows[operands]
        if is_covered[evaluation.is_applicable].mean() > _MAX_COVERED_FRACTION:
            continue
        if selector.try_accept_rule(evaluation):
            related_rows[operands] = related_rows[operands] | evaluation.is_applicable
            if _is_equation(evaluation):
                determined_rows[target] = determined_rows[target] | evaluation.is_applicable


def _is_equation(evaluation: RuleEvaluation) -> bool:
    return bool(evaluation.rule.low and evaluation.rule.high)


def _search_conditional_rules(selector: RuleSelector) -> Iterator[RuleEvaluation]:
    table = selector.table
    verified_pairs: set[tuple[RuleCandidate, Term]] = set()
    for candidate, key, subset in _iter_proposals(selector):
        if (candidate, key) in verified_pairs or _is_unconditional(candidate, selector):
            continue
        fitted_rule = candidate.fit_rule(subset)
        if fitted_rule is None or fitted_rule.rule.column in selector.determined_columns:
            continue
        if fitted_rule.rule.is_satisfied(table.subsample).all():
            continue
        verified_pairs.add((candidate, key))
        evaluation = verify_under_condition(candidate, fitted_rule.rule, key, table)
        if isinstance(candidate, ConstantBound | inequality.Inequality) and candidate.is_strict:
            # The rows outside the subset may have ties.
            weak_candidate = replace(candidate, is_strict=False)
            if evaluation is None and (weak_fit := weak_candidate.fit_rule(subset)):
                evaluation = verify_under_condition(weak_candidate, weak_fit.rule, key, table)
        if evaluation:
            yield evaluation
        if len(verified_pairs) == _MAX_VERIFIED_CANDIDATES:
            return


def _iter_proposals(selector: RuleSelector) -> Iterator[_Proposal]:
    """Screen each condition, and search those that pass, within the budgets. Equations come first."""
    table = selector.table
    terms = table.list_varying_terms()
    keys = [term for term in terms if _is_key(term, table)]
    keys.sort(key=lambda key: (not key.is_column, table.get_cardinality(key)))
    operands = [term for term in terms if term.scale and not _is_key(term, table)][:_MAX_OPERANDS]
    targets = [
        term for term in operands if term.is_column and term.cell.column not in selector.determined_columns
    ]
    if not (keys and targets):
        return
    screen = RelationScreen(table, operands, targets)
    equation_searches = []
    bound_searches = []
    constant_proposals = []
    condition_count = _SCREEN_BUDGET // (len(operands) + _CONDITION_OVERHEAD)
    for key, rows in itertools.islice(_iter_condition_rows(keys, table), condition_count):
        context = table.context.select_rows(rows)
        residual, ordered_operands, monotonic_operands = screen.screen_rows(context)
        if residual < np.inf:
            equation_searches.append((residual, _Search(key, rows, operands, _EQUATION_KINDS)))
        if ordered_operands:
            bound_searches.append(_Search(key, rows, ordered_operands, [inequality.KIND]))
        # A condition on the parent selects whole series, so rules between their rows are possible.
        if monotonic_operands and key.cell.source == "parent":
            bound_searches.append(_Search(key, rows, monotonic_operands, _SERIES_KINDS))
        constant_rules = filter(None, (_propose_constant_rule(term, context, table) for term in targets))
        constant_proposals += [_Proposal(candidate, key, table) for candidate in constant_rules]

    yield from _run_searches([search for _, search in sorted(equation_searches, key=itemgetter(0))], table)
    yield from constant_proposals[: _MAX_VERIFIED_CANDIDATES // 2]
    yield from _run_searches(bound_searches, table)


def _run_searches(searches: Sequence[_Search], table: DiscoveryTable) -> Iterator[_Proposal]:
    remaining_budget = _SEARCH_BUDGET
    for key, rows, operands, rule_kinds in _interleave_keys(searches):
        remaining_budget -= len(operands) + _CONDITION_OVERHEAD
        if remaining_budget < 0:
            return
        subset = RowSubsetTable(table, np.sort(rows), operands)
        selector = RuleSelector(subset)
        discover_rules(selector, rule_kinds)
        yield from (_Proposal(candidate, key, subset) for candidate in selector.accepted_candidates)


def _interleave_keys(searches: Sequence[_Search]) -> list[_Search]:
    """Order the first search of each key before any second one, so that no key uses up the budget."""
    searches_by_key: dict[Term, list[_Search]] = defaultdict(list)
    for search in searches:
        searches_by_key[search.key].append(search)
    rounds = itertools.zip_longest(*searches_by_key.values())
    return [search for search in itertools.chain.from_iterable(rounds) if search is not None]


def _is_key(term: Term, table: DiscoveryTable) -> bool:
    if term.metadata.kind == "category":
        return True
    return term.is_quantity and table.get_cardinality(term) <= _MAX_NUMERIC_KEY_CARDINALITY


def _is_unconditional(candidate: RuleCandidate, selector: RuleSelector) -> bool:
    """Return whether an accepted rule already relates the same two or more columns."""
    cells = {term.cell for term in candidate.terms}
    accepted_cell_sets = ({term.cell for term in other.terms} for other in selector.accepted_candidates)
    return len(cells) > 1 and cells in accepted_cell_sets


def _iter_condition_rows(keys: list[Term], table: DiscoveryTable) -> Iterator[tuple[Term, np.ndarray]]:
    """Yield, for the most frequent values of each key, the key and random row indices with the value."""
    rng = np.random.default_rng(0)
    for key in keys:
        cells = table.get_cells(key)
        row_counts = pd.Series(cells).value_counts().head(_MAX_VALUES_PER_KEY)
        for value in row_counts.index[row_counts >= _MIN_CONDITION_ROWS]:
            if value != key.metadata.placeholder_code:
                yield key, rng.permutation(np.flatnonzero(cells == value))[:_MAX_SCREENED_ROWS]


def _propose_constant_rule(term: Term, context: RowContext, table: DiscoveryTable) -> RuleCandidate | None:
    """Return the value that `term` has in all of `context`, or its sign if `table` has both signs."""
    if not (term.scale and term.is_quantity):
        return None
    cells = term.expression.evaluate(context)
    cells = cells[is_finite(cells)]
    if not len(cells):
        return None
    min_value = term.scale.to_value(int(cells.min()))
    max_value = term.scale.to_value(int(cells.max()))
    if min_value == max_value:
        # Zeros belong to `conditional_value`.
        return ConstantValue(term, min_value) if min_value else None
    if min_value < 0 < max_value:
        return None
    values = term.evaluate_as_float(table.subsample)
    if min(np.mean(values < 0), np.mean(values > 0)) < _MIN_SIGN_FRACTION:
        return None
    is_strict = 0 not in (min_value, max_value)
    return ConstantBound(term, Fraction(0), is_lower_bound=max_value > 0, is_strict=is_strict)
