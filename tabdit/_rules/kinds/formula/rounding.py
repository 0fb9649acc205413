"""Turn a formula's right side into a rule that allows the rounding error of the real rows."""

from typing import NamedTuple

import numpy as np

from tabdit._program.cells import MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.expressions import Expression, Lookup, Sum
from tabdit._program.rule import Rule
from tabdit._rules.algebra import add_constant, add_terms
from tabdit._rules.candidates import FittedRule, Precedence
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

# An error up to this fraction of the spread always counts as rounding.
RELATIVE_FLOAT_ERROR = 1e-5
# An error above this fraction of the spread is never rounding.
MAX_RELATIVE_ERROR = 0.01
_SPREAD_QUANTILE = 0.75
_TOLERANCE_QUANTILE = 0.99


class FormulaBounds(NamedTuple):
    """The cells that a formula allows its target."""

    value: Expression
    low: Expression
    high: Expression
    tolerance: int  # in cells
    violation_rate: float


def fit_bounds(cells: np.ndarray, right_side: Sum, max_error: float, context: RowContext) -> FormulaBounds:
    """Return the bounds on the target's (rows,) `cells`, with a tolerance of at most `max_error` cells."""
    divisor = right_side.divisor
    value = add_terms(*right_side.terms, constant=right_side.constant, divisor=divisor)
    residuals = compute_residuals(cells, value.evaluate(context))
    if divisor % 2 == 0:
        # `value` rounds ties up. If only ties differ, allow both directions in place of a tolerance.
        ties_down = add_terms(*right_side.terms, constant=right_side.constant - 1, divisor=divisor)
        errors = np.where(compute_residuals(cells, ties_down.evaluate(context)) == 0, 0, residuals)
        if (errors != residuals).any() and not estimate_tolerance(errors, max_error):
            return FormulaBounds(value, ties_down, value, 0, float((errors != 0).mean()))
    tolerance = estimate_tolerance(residuals, max_error)
    violation_rate = float(np.count_nonzero(np.abs(residuals) > tolerance) / max(len(residuals), 1))
    low = add_constant(value, -tolerance)
    high = add_constant(value, tolerance)
    return FormulaBounds(value, low, high, tolerance, violation_rate)


def make_formula_rule(
    text: str,
    notes: list[str],
    target: Term,
    bounds: FormulaBounds,
    parameter_count: int,
    table: DiscoveryTable,
) -> FittedRule:
    """Return the rule that determines `target`. `parameter_count` excludes the tolerance."""
    rule = Rule(
        f"{text} ({', '.join(notes)})" if notes else text,
        target.cell.column,
        low=bounds.low,
        high=bounds.high,
        required_presence=_infer_presence(table.get_cells(target), bounds.value, table),
        base=None if table.is_time(target) else bounds.value,
    )
    precedence = Precedence.ROUNDED_FORMULA if bounds.tolerance else Precedence.FORMULA
    return FittedRule(rule, precedence, parameter_count=parameter_count + bool(bounds.tolerance))


def compute_spread(values: np.ndarray) -> float:
    """Return a typical distance from the median, among the (n,) `values` that differ from it."""
    if not len(values):
        return 0.0
    distances = np.abs(values - np.median(values))
    return float(np.quantile(distances[distances > 0], _SPREAD_QUANTILE)) if distances.any() else 0.0


def compute_residuals(cells: np.ndarray, predicted_cells: np.ndarray) -> np.ndarray:
    """Return the differences in the rows where both (rows,) arrays are finite."""
    return (cells - predicted_cells)[is_finite(cells) & is_finite(predicted_cells)]


def estimate_tolerance(residuals: np.ndarray, max_rounding_error: float) -> int:
    """Return the error, in cells, that the rule allows."""
    errors = np.abs(residuals)
    rounding_errors = errors[errors <= max_rounding_error]
    if len(rounding_errors) in (0, len(errors)):
        return int(rounding_errors.max(initial=0))
    # Some violating rows have a small error by chance, so the maximum would be too large.
    return int(np.quantile(rounding_errors, _TOLERANCE_QUANTILE, method="lower"))


def _infer_presence(cells: np.ndarray, value: Expression, table: DiscoveryTable) -> Expression | None:
    """Return the required presence of a target that is missing only where `value` cannot be computed."""
    is_missing = cells == MISSING
    is_computable = is_finite(value.evaluate(table.context))
    if not is_missing.any() or (is_missing & is_computable).any():
        return None
    fallback_presence = 0 if is_missing[~is_computable].all() else UNKNOWN
    return Lookup(value, (MISSING, UNKNOWN), (fallback_presence, fallback_presence), 1)
