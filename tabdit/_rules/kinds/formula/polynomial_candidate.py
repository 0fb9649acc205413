"""Fit a formula with coefficients or products: the direction and the tolerance of its rounding."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabdit._program.cells import RowContext
from tabdit._rules.candidates import FittedRule, RuleCandidate
from tabdit._rules.kinds.formula.fixed_point import compile_polynomial
from tabdit._rules.kinds.formula.polynomial import Polynomial
from tabdit._rules.kinds.formula.rounding import (
    MAX_RELATIVE_ERROR,
    RELATIVE_FLOAT_ERROR,
    FormulaBounds,
    compute_spread,
    fit_bounds,
    make_formula_rule,
)
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term
from tabdit._rules.units import Rounding
from tabdit._rules.value_text import format_quantity

_ROUNDING_NOTES: dict[Rounding, str] = {"nearest": "rounded", "down": "rounded down", "up": "rounded up"}


class RoundingFit(NamedTuple):
    bounds: FormulaBounds
    rounding: Rounding | None  # None if every result is on the target's grid


@dataclass(frozen=True)
class PolynomialFormula(RuleCandidate):
    """`target = right_side`."""

    target: Term
    right_side: Polynomial

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.target, *self.right_side.list_terms())

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        fit = self.fit_rounding(table, table.context)
        if fit is None or self.target.scale is None:
            return None
        notes = []
        if fit.bounds.tolerance:
            notes.append(f"within {format_quantity(fit.bounds.tolerance * self.target.scale.step, 'number')}")
        elif fit.rounding:
            notes.append(_ROUNDING_NOTES[fit.rounding])
        text = f"{self.target.name} = {self.right_side.format_text()}"
        parameter_count = len(list(self.right_side.iter_monomials()))
        return make_formula_rule(text, notes, self.target, fit.bounds, parameter_count, table)

    def fit_rounding(self, table: DiscoveryTable, context: RowContext) -> RoundingFit | None:
        """Return the rounding that fits the rows of `context` best, or None unless all terms are numbers."""
        scale = self.target.scale
        units = {term.scale and term.scale.unit for term in self.terms}
        if scale is None or units != {"number"} or not self.target.is_column:
            return None
        cells = self.target.cell.evaluate(context)
        max_error = self._estimate_rounding_error(table)
        fits = []
        for rounding in _ROUNDING_NOTES:
            right_side = compile_polynomial(self.right_side, scale, rounding, context)
            if right_side is None:
                return None
            is_rounded = right_side.divisor > 1
            has_exact_operands = all(term.scale and term.scale.step.denominator == 1 for term in self.terms)
            allowed_error = 0 if has_exact_operands and not is_rounded else max_error
            bounds = fit_bounds(cells, right_side, allowed_error, context)
            fits.append(RoundingFit(bounds, rounding if is_rounded else None))
            if not (is_rounded and (bounds.tolerance or bounds.violation_rate)):
                break
        # A tolerance is symmetric around the nearest cell.
        fits = [fits[0], *(fit for fit in fits[1:] if not fit.bounds.tolerance)]
        return min(fits, key=lambda fit: (fit.bounds.violation_rate, fit.bounds.tolerance))

    def _estimate_rounding_error(self, table: DiscoveryTable) -> float:
        """Return the largest error, in cells of the target, that rounded inputs and results could explain."""
        assert self.target.scale
        step = float(self.target.scale.step)
        values = {term: term.evaluate_as_float(table.subsample) for term in self.terms}
        results = self.right_side.evaluate(values)
        # Each addend may have been rounded separately.
        errors = np.full(len(results), step * len(self.right_side.monomials))
        for term in self.terms[1:]:
            if term.scale and term.scale.step.denominator > 1:
                shifted_values = values | {term: values[term] + float(term.scale.step) / 2}
                errors += np.abs(self.right_side.evaluate(shifted_values) - results)
        targets = values[self.target]
        spread = compute_spread(targets[~np.isnan(targets)])
        error = errors[np.isfinite(errors)].max(initial=RELATIVE_FLOAT_ERROR * spread)
        return float(min(error, MAX_RELATIVE_ERROR * spread) / step)
