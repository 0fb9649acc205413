"""A column that is at most, or less than, another column."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tabdit._program.cells import is_finite
from tabdit._program.expressions import Cell, Constant
from tabdit._program.time_grid import MICROSECONDS_PER_DAY
from tabdit._rules.algebra import add_terms, solve_for_column
from tabdit._rules.candidates import MAX_VIOLATION_RATE, FittedRule, Precedence, RuleCandidate, RuleEvaluation
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector
from tabdit._rules.significance import verify_candidate
from tabdit._rules.terms import Term
from tabdit._rules.units import convert_to_grid
from tabdit._rules.value_text import COMPARISON_PATTERN, format_comparison

# If random pairs of rows violate an inequality less often than this, its columns only differ in scale.
_MIN_OVERLAP = 0.02
# The ratio of the rows just inside a bound to those just outside it, for a density that is smooth there.
_SMOOTH_TAIL_RATIO_RANGE = (0.8, 4)
# Rows below this quantile of the violating rows' magnitudes do not count toward that ratio.
_MIN_MAGNITUDE_QUANTILE = 0.25
_TYPICAL_MAGNITUDE_QUANTILES = (0.25, 0.8)
# With more terms, pairs are first screened on a few probe rows.
_MAX_EXHAUSTIVE_TERMS = 100
_PROBE_ROW_COUNT = 400
_MIN_PROBE_NULL_RATIO = 4
_MIN_PROBE_MARGIN = 4
_MAX_LOWER_CANDIDATES = 8


@dataclass(frozen=True)
class Inequality(RuleCandidate):
    lower: Term
    upper: Term
    is_strict: bool = False

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.upper, self.lower) if self._is_text_reversed else (self.lower, self.upper)

    @property
    def _is_text_reversed(self) -> bool:
        return self.lower.cell.source != "row"

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        lower = self.lower
        upper = self.upper
        limit = convert_to_grid(upper.expression, upper.metadata, lower.metadata, round_up=self.is_strict)
        last_term = max(self.terms, key=table.get_sampling_rank)
        if limit is None or last_term.cell.source != "row" or lower.cell == upper.cell:
            return None
        slack = add_terms((1, limit), (-1, lower.expression), constant=-1 if self.is_strict else 0)
        rule = solve_for_column(slack, Constant(0), last_term.cell.column, is_lower_bound=True)
        if rule is None:
            return None
        left, right = self.terms
        operator = format_comparison(is_greater=self._is_text_reversed, is_strict=self.is_strict)
        return FittedRule(replace(rule, text=f"{left.name} {operator} {right.name}"), Precedence.INEQUALITY)


def parse_inequality(parser: RuleParser, text: str) -> Inequality | None:
    match = parser.match_text(f"{COMPARISON_PATTERN}(?P<right>{parser.name_pattern})", text)
    if not match:
        return None
    left = parser.terms_by_name[match["subject"]]
    right = parser.terms_by_name[match["right"]]
    is_strict = not match["equals"]
    if match["operator"] == "<":
        return Inequality(left, right, is_strict)
    return Inequality(right, left, is_strict)


def search_inequalities(table: DiscoveryTable) -> list[Inequality]:
    """Return the inequalities that hold in the subsample. The tightest come first and imply the others."""
    terms = table.list_varying_terms("year", "date")
    overlaps: dict[Inequality, float] = {}
    for kind in ("number", "duration", "time"):
        comparable_terms = [term for term in terms if term.metadata.kind == kind and term.scale]
        if len(comparable_terms) >= 2:
            overlaps |= _screen_term_pairs(comparable_terms, table)
    return sorted(overlaps, key=lambda inequality: -overlaps[inequality])


def _screen_term_pairs(terms: list[Term], table: DiscoveryTable) -> dict[Inequality, float]:
    """Return the overlap of each plausible inequality between two of `terms`."""
    values = np.array([_get_comparable_values(term, table) for term in terms])  # (terms, rows)
    is_present = ~np.isnan(values)
    nonzero_counts = np.count_nonzero(values, axis=1)
    is_nonnegative = ~(values < 0).any(axis=1)
    probe_values = values[:, :_PROBE_ROW_COUNT].astype(np.float32)
    overlaps = {}
    for upper_index, upper in enumerate(terms):
        lower_indices = _select_lower_candidates(probe_values, upper_index)
        violation_counts = (values[lower_indices] > values[upper_index]).sum(axis=1)
        row_counts = (is_present[lower_indices] & is_present[upper_index]).sum(axis=1)
        # A column that is nearly always 0 rarely exceeds any other, in the same row or in another.
        is_sparse = nonzero_counts[lower_indices] < _MIN_PROBE_NULL_RATIO * violation_counts
        is_sparse &= is_nonnegative[upper_index]
        is_plausible = (violation_counts <= MAX_VIOLATION_RATE * row_counts) & (row_counts > 0) & ~is_sparse
        for lower_index in lower_indices[is_plausible]:
            lower = terms[lower_index]
            if not _should_compare_terms(lower, upper):
                continue
            has_both = is_present[lower_index] & is_present[upper_index]
            overlap = _estimate_overlap(values[lower_index, has_both], values[upper_index, has_both])
            if overlap >= _MIN_OVERLAP:
                overlaps[Inequality(lower, upper)] = overlap
    return overlaps


def _select_lower_candidates(probe_values: np.ndarray, upper_index: int) -> np.ndarray:
    """Return the indices of the terms to compare with one term, from their (terms, rows) `probe_values`.

    In a wide table, these are the terms that exceed it far more often in another row than in the same row.
    """
    if len(probe_values) <= _MAX_EXHAUSTIVE_TERMS:
        return np.arange(len(probe_values))
    upper_values = probe_values[upper_index]
    violation_counts = (probe_values > upper_values).sum(axis=1, dtype=np.int16)
    indices = np.flatnonzero(violation_counts <= 2 * MAX_VIOLATION_RATE * len(upper_values))
    null_counts = (probe_values[indices] > np.roll(upper_values, 1)).sum(axis=1, dtype=np.int16)
    margins = null_counts - _MIN_PROBE_NULL_RATIO * violation_counts[indices]
    best = np.argsort(-margins, kind="stable")[:_MAX_LOWER_CANDIDATES]
    return np.sort(indices[best[margins[best] >= _MIN_PROBE_MARGIN]])


def _should_compare_terms(lower: Term, upper: Term) -> bool:
    if lower.cell == upper.cell or "row" not in (lower.cell.source, upper.cell.source):
        return False
    plain_terms = [term for term in (lower, upper) if term.derivation == "plain"]
    if not plain_terms:
        return False
    # The date of a time is compared only with a column whose resolution is no finer.
    if "date" in (lower.derivation, upper.derivation):
        return _has_date_resolution(plain_terms[0])
    return True


def _has_date_resolution(term: Term) -> bool:
    if term.metadata.time_grid is None or term.scale is None:
        return False
    return term.scale.unit != "us" or term.scale.step % MICROSECONDS_PER_DAY == 0


def _get_comparable_values(term: Term, table: DiscoveryTable) -> np.ndarray:
    """Return the (rows,) float values in the subsample, with times as instants and NaN for missing."""
    if term.metadata.time_grid is None:
        return term.evaluate_as_float(table.subsample)
    cells = table.get_subsample_cells(term)
    is_present = is_finite(cells)
    return np.where(is_present, term.metadata.time_grid.to_instants(cells * is_present), np.nan)


def _estimate_overlap(low: np.ndarray, high: np.ndarray) -> float:
    """Return the probability of `low > high` for random pairs of rows, without rows where both are zero."""
    is_nonzero = (low != 0) | (high != 0)
    if not is_nonzero.any():
        return 0.0
    violation_counts = np.searchsorted(np.sort(high[is_nonzero]), np.sort(low[is_nonzero]))
    return float(violation_counts.mean() / is_nonzero.sum())


def _refine_inequality(inequality: Inequality, table: DiscoveryTable) -> Inequality | None:
    """Make `inequality` strict if no row has a tie. Return None if it is only the tail of a correlation."""
    lower = inequality.lower
    upper = inequality.upper
    limit = convert_to_grid(upper.expression, upper.metadata, lower.metadata)
    if limit is None:
        return None
    low = table.get_cells(lower)
    high = limit.evaluate(table.context)
    has_both = is_finite(low) & is_finite(high)
    low = low[has_both]
    high = high[has_both]
    if (low > high).any() and _has_systematic_violations(low, high):
        return None
    return Inequality(lower, upper, is_strict=bool((low != high).all()))


def _has_systematic_violations(low: np.ndarray, high: np.ndarray) -> bool:
    """Return whether the violations of `low <= high`, both (rows,), are a tail and not data errors."""
    slack = high - low
    magnitudes = np.maximum(low, high)
    is_violated = slack < 0
    median_violation = np.median(-slack[is_violated])
    min_magnitude = np.quantile(magnitudes[is_violated], _MIN_MAGNITUDE_QUANTILE)
    comparable_slack = slack[magnitudes >= min_magnitude]
    near_slack = comparable_slack[np.abs(comparable_slack) <= median_violation]
    inside_count = np.count_nonzero(near_slack > 0)
    outside_count = np.count_nonzero(near_slack < 0)
    min_ratio, max_ratio = _SMOOTH_TAIL_RATIO_RANGE
    if min_ratio * outside_count < inside_count < max_ratio * outside_count:
        return True
    # Data errors occur at any magnitude, while columns that only differ in scale cross at one end.
    typical_range = (0, 0)
    if magnitudes.any():
        typical_range = tuple(np.quantile(magnitudes[magnitudes != 0], _TYPICAL_MAGNITUDE_QUANTILES))
    return not typical_range[0] <= np.median(magnitudes[is_violated]) <= typical_range[1]


class _InequalityGraph:
    """The inequalities that follow from the accepted rules, so that none is listed twice."""

    def __init__(self, selector: RuleSelector) -> None:
        table = selector.table
        terms = table.column_terms + table.parent_terms
        # Transitivity holds only through columns without missing values.
        self._complete_cells = {term.cell for term in terms if not table.has_missing(term)}
        self._upper_cells: dict[Cell, set[Cell]] = defaultdict(set)
        # The transitive inputs of each determined column.
        self._source_cells: dict[Cell, set[Cell]] = defaultdict(set)
        # Columns that equal the year of a time add nothing to the inequalities between the times.
        self._year_cells: set[Cell] = set()
        for column in selector.rule_set.column_order:
            if evaluation := selector.determined_columns.get(column):
                self._add_determined_column(Cell(column), evaluation, table)

    def _add_determined_column(self, cell: Cell, evaluation: RuleEvaluation, table: DiscoveryTable) -> None:
        terms = evaluation.candidate.terms
        for term in terms[1:]:
            self._source_cells[cell] |= {term.cell} | self._source_cells[term.cell]
        if evaluation.is_exact:
            for term in evaluation.candidate.find_lower_bound_terms(table):
                self._upper_cells[term.cell].add(cell)
        if [term.derivation for term in terms] == ["plain", "year"]:
            self._year_cells.add(cell)

    def add_inequality(self, inequality: Inequality) -> None:
        self._upper_cells[inequality.lower.cell].add(inequality.upper.cell)

    def is_implied(self, inequality: Inequality) -> bool:
        lower = inequality.lower.cell
        upper = inequality.upper.cell
        if lower in self._source_cells[upper] or upper in self._source_cells[lower]:
            return True
        compares_years = "year" in (inequality.lower.derivation, inequality.upper.derivation)
        if compares_years and self._year_cells & {lower, upper}:
            return True
        visited: set[Cell] = set()
        frontier = self._upper_cells[lower]
        while frontier:
            visited |= frontier
            intermediates = frontier & self._complete_cells
            frontier = {cell for middle in intermediates for cell in self._upper_cells[middle]} - visited
        return upper in visited


def select_inequalities(selector: RuleSelector) -> None:
    """Accept the significant inequalities that the other rules do not imply, exact ones first."""
    table = selector.table
    graph = _InequalityGraph(selector)
    remaining_count = table.max_candidate_count
    inexact_candidates = []
    for screened in table.run_search_once(search_inequalities):
        if not remaining_count or graph.is_implied(screened):
            continue
        remaining_count -= 1
        inequality = _refine_inequality(screened, table)
        if inequality is None or (evaluation := verify_candidate(inequality, table)) is None:
            continue
        if not evaluation.is_exact:
            inexact_candidates.append((inequality, evaluation))
        elif selector.try_accept_rule(evaluation):
            graph.add_inequality(inequality)
    for inequality, evaluation in inexact_candidates:
        if not graph.is_implied(inequality) and selector.try_accept_rule(evaluation):
            graph.add_inequality(inequality)


KIND = RuleKind(
    select_dependent_rules=select_inequalities,
    parse_text=parse_inequality,
    syntax_examples=("a <= b",),
)
