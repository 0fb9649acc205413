"""Fit a constant sum: its rounding tolerance, the ranges of its parts and the part that is sampled last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.special import gammaln

from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, is_finite
from tabdit._rules.candidates import FittedRule, NullModel, Precedence, RuleCandidate
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.sum_rule import SumPart, SumRule, make_high_bound, make_low_bound
from tabdit._rules.terms import Term
from tabdit._rules.units import LinearScale, compute_common_step
from tabdit._rules.value_text import format_quantity

# The bounds of a group have a number of terms that is quadratic in its size.
MAX_PART_COUNT = 500
ELLIPSIS = "..."
# A longer run of adjacent columns is abbreviated in the text.
_MAX_LISTED_RUN = 8
# An error above this fraction of the total is never rounding.
_MAX_RELATIVE_ERROR = Fraction(1, 10)
_FLAG_LABELS = (("false", "true"), ("0", "1"), ("0.0", "1.0"))
_FLAG_SCALE = LinearScale("number", Fraction(1), Fraction(0))
_MAX_NULL_ROWS = 4000


def get_part_scale(term: Term) -> LinearScale | None:
    """Return the scale of a numeric or boolean column, or None if `term` cannot be part of a sum."""
    if not term.is_column:
        return None
    if tuple(label.lower() for label in term.metadata.labels) in _FLAG_LABELS:
        return _FLAG_SCALE
    return term.scale if term.metadata.kind == "number" else None


def is_flag(term: Term, table: DiscoveryTable) -> bool:
    """Return whether every value of the column is 0 or 1."""
    if get_part_scale(term) != _FLAG_SCALE:
        return False
    cells = table.get_cells(term)
    return bool(((cells == 0) | (cells == 1) | ~is_finite(cells)).all())


def compute_exclusion_log_probability(counts: np.ndarray, row_count: int) -> float:
    """Return the log-probability that shuffled flags with (flags,) `counts` of ones share no row."""
    log_arrangements = gammaln(row_count + 1) - gammaln(row_count - counts + 1)
    log_exclusive_arrangements = gammaln(row_count + 1) - gammaln(row_count - counts.sum() + 1)
    return float(log_exclusive_arrangements - log_arrangements.sum())


@dataclass(frozen=True)
class ConstantSum(RuleCandidate):
    """`sum(addends) = total` or, if `is_upper_bound`, `sum(addends) <= total`."""

    addends: tuple[Term, ...]  # in the order of the table's columns
    total: Fraction
    is_upper_bound: bool = False

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.addends

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        scales = [scale for term in self.addends if (scale := get_part_scale(term))]
        if len(scales) < len(self.addends):
            return None
        # Sums are counted in integer multiples of `unit`.
        origin = sum(scale.origin for scale in scales)
        unit = compute_common_step([self.total - origin, *(scale.step for scale in scales)])
        total = int((self.total - origin) / unit)
        weights = [int(scale.step / unit) for scale in scales]
        cells = np.array([table.get_cells(term) for term in self.addends])  # (parts, rows)
        cells = cells[:, is_finite(cells).all(axis=0)]
        if (
            not cells.size
            or max(weights) * int(np.abs(cells).max()) * len(weights) + abs(total) > MAX_ABS_CELL
        ):
            return None
        contributions = np.array(weights)[:, None] * cells

        is_binary = self.total == 1 and all(is_flag(term, table) for term in self.addends)
        max_error = min(Fraction(sum(weights), 2), _MAX_RELATIVE_ERROR * abs(self.total) / unit)
        errors = np.abs(contributions.sum(axis=0) - total)
        tolerance = 0 if self.is_upper_bound else int(errors[errors <= int(max_error)].max(initial=0))
        parts = [
            _fit_part(term, scale, weight, table, is_binary)
            for term, scale, weight in zip(self.addends, scales, weights, strict=True)
        ]
        last_part = self._choose_last_part(parts, contributions.mean(axis=1), tolerance)
        if last_part is None:
            return None
        parts.sort(key=lambda part: part is last_part)

        text = f"{_format_addends(self.addends)} {'<=' if self.is_upper_bound else '='} "
        text += format_quantity(self.total, "number")
        if tolerance:
            text += f" (within {format_quantity(tolerance * unit, 'number')})"
        min_total = None if self.is_upper_bound else total - tolerance
        rule = SumRule(
            text,
            last_part.column,
            low=None if min_total is None else make_low_bound(parts, min_total),
            high=make_high_bound(parts, total + tolerance),
            parts=tuple(parts),
            min_total=min_total,
            max_total=total + tolerance,
            is_binary=is_binary,
            is_constant_within_series=self._is_constant_within_series(table),
        )
        null_model = self._estimate_null_model(rule, contributions, table)
        # Lookups come first: if they fix every part, they also fix the sum.
        precedence = Precedence.CONSTANT_WITHIN_SERIES
        return FittedRule(rule, precedence, parameter_count=1 + bool(tolerance), null_model=null_model)

    def _choose_last_part(self, parts: list[SumPart], means: np.ndarray, tolerance: int) -> SumPart | None:
        """Return the largest part whose grid can complete every sum, which errors in the others change least.

        `means` is (parts,).
        """
        for index in np.argsort(-means, kind="stable"):
            part = parts[index]
            if not part.is_suppressed and (self.is_upper_bound or part.weight <= 2 * tolerance + 1):
                return part
        return None

    def _is_constant_within_series(self, table: DiscoveryTable) -> bool:
        def is_constant(term: Term) -> bool:
            previous_cells = table.context.previous[:, term.cell.column]
            return bool(((table.get_cells(term) == previous_cells) | (previous_cells == UNKNOWN)).all())

        return table.is_series and all(map(is_constant, self.addends))

    def _estimate_null_model(
        self, rule: SumRule, contributions: np.ndarray, table: DiscoveryTable
    ) -> NullModel:
        """Shuffle all of the (parts, rows) `contributions`, because one rare part alone changes few rows."""
        row_count = contributions.shape[1]
        largest_terms = [self.addends[index] for index in np.argsort(-contributions.mean(axis=1))[:2]]
        design_effect = min(table.get_design_effect(term.cell) for term in largest_terms)
        if rule.is_binary and contributions.sum(axis=0).max() <= 1:
            log_probability = compute_exclusion_log_probability(contributions.sum(axis=1), row_count)
            return NullModel(row_count / design_effect, -math.expm1(log_probability / row_count))
        rng = np.random.default_rng(0)
        sums = sum(rng.choice(part_contributions, _MAX_NULL_ROWS) for part_contributions in contributions)
        is_violated = sums > rule.max_total
        if rule.min_total is not None:
            is_violated |= sums < rule.min_total
        return NullModel(row_count / design_effect, float(np.mean(is_violated)))


def _fit_part(term: Term, scale: LinearScale, weight: int, table: DiscoveryTable, is_binary: bool) -> SumPart:
    column = term.cell.column
    cells = table.get_cells(term)
    if is_binary:
        return SumPart(column, weight, 0, (0, 1), is_suppressed=not table.has_min_support(cells == 1))
    has_value = is_finite(cells)
    released_range = table.policy.estimate_bounds(cells[has_value], table.get_privacy_units(term)[has_value])
    min_cell = math.ceil(-scale.origin / scale.step)
    is_nonnegative = cells[has_value].min() >= min_cell
    return SumPart(column, weight, min_cell if is_nonnegative else None, released_range)


def _format_addends(addends: Sequence[Term]) -> str:
    """Join the names with plus signs, and abbreviate each long run of adjacent columns."""
    columns = [term.cell.column for term in addends]
    run_starts = np.flatnonzero(np.diff(columns) != 1) + 1
    names: list[str] = []
    for run in np.split(np.arange(len(addends)), run_starts):
        run_names = [addends[index].name for index in run.tolist()]
        names += [run_names[0], ELLIPSIS, run_names[-1]] if len(run) > _MAX_LISTED_RUN else run_names
    return " + ".join(names)
