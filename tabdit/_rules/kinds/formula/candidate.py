"""Fit a formula: its right side on the target's grid, its rounding tolerance and its initial value."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabdit._program.cells import MAX_ABS_CELL, RowContext, is_finite
from tabdit._program.expressions import Coalesce, Constant, Expression, Lookup, Product, Sum
from tabdit._rules.candidates import MAX_VIOLATION_RATE, FittedRule, RuleCandidate
from tabdit._rules.kinds.formula.rounding import (
    MAX_RELATIVE_ERROR,
    RELATIVE_FLOAT_ERROR,
    compute_residuals,
    compute_spread,
    estimate_tolerance,
    fit_bounds,
    make_formula_rule,
)
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term
from tabdit._rules.units import LinearScale, convert_to_grid, make_weighted_sum
from tabdit._rules.value_text import format_quantity, format_value_list

# An error counts as rounding up to this many steps of the coarsest grid.
_MAX_ROUNDING_STEPS = 3

SignedTerms = tuple[tuple[int, Term], ...]  # (sign, term) pairs, with signs 1 and -1


class _AffineOperand(NamedTuple):
    """The value `origin + step * expression`."""

    step: Fraction
    origin: Fraction
    expression: Expression


@dataclass(frozen=True)
class Negation:
    """The last addend changes its sign where `key` has one of these values."""

    key: Term
    values: tuple[int, ...]


@dataclass(frozen=True)
class Formula(RuleCandidate):
    """`target = constant + sum(sign * addend)` or, if `is_product`, the product of two addends."""

    target: Term
    addends: SignedTerms
    constant: Fraction = Fraction(0)
    is_product: bool = False
    negation: Negation | None = None

    @property
    def _numeric_terms(self) -> tuple[Term, ...]:
        return (self.target, *(term for _, term in self.addends))

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self._numeric_terms, self.negation.key) if self.negation else self._numeric_terms

    def find_lower_bound_terms(self, table: DiscoveryTable) -> list[Term]:
        """Return the addends that never exceed the target, because the other addends are nonnegative."""
        if self.is_product or self.negation or self.constant < 0:
            return []
        negative_terms = {
            term for sign, term in self.addends if (sign * term.evaluate_as_float(table.context) < 0).any()
        }
        return [
            term
            for sign, term in self.addends
            if sign > 0 and term.derivation == "plain" and negative_terms <= {term}
        ]

    def is_plausible(self, table: DiscoveryTable) -> bool:
        """Return whether the formula passes a fast, lenient test on the subsample."""
        scale = self._target_scale
        if scale is None:
            return False
        right_side = self._build_right_side(scale, {})
        if _can_overflow(right_side, table.subsample):
            return False
        cells = table.get_subsample_cells(self.target)
        residuals = compute_residuals(cells, right_side.evaluate(table.subsample))
        violation_count = np.count_nonzero(np.abs(residuals) > self._estimate_rounding_error(table, scale))
        return bool(violation_count <= 2 * MAX_VIOLATION_RATE * len(residuals))

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        scale = self._target_scale
        if scale is None:
            return None
        right_side = self._build_right_side(scale, {})
        if _can_overflow(right_side, table.context):
            return None
        cells = table.get_cells(self.target)
        residuals = compute_residuals(cells, right_side.evaluate(table.context))
        max_error = self._estimate_rounding_error(table, scale)
        tolerance = estimate_tolerance(residuals, max_error)
        notes = []
        if initial_value_fit := self._fit_initial_value(table, scale, tolerance):
            right_side, note = initial_value_fit
            notes.append(note)

        bounds = fit_bounds(cells, right_side, max_error, table.context)
        if bounds.tolerance:
            notes.append(f"within {format_quantity(bounds.tolerance * scale.step, scale.unit)}")
        elif right_side.divisor > 1 and right_side.constant:
            notes.append("rounded")
        return make_formula_rule(
            self._format_text(scale), notes, self.target, bounds, bool(self.constant), table
        )

    @property
    def _target_scale(self) -> LinearScale | None:
        """The target's scale, or None unless the target is a column with the unit of the addends."""
        scale = self.target.scale
        if scale is None or not self.target.is_column:
            return None
        units = {term.scale and term.scale.unit for term in self._numeric_terms}
        expected_unit = "number" if self.is_product else scale.unit
        return scale if units == {expected_unit} else None

    def _format_text(self, scale: LinearScale) -> str:
        operands = [(sign, term.name) for sign, term in self.addends]
        if self.constant:
            operands.append((1 if self.constant > 0 else -1, format_quantity(abs(self.constant), scale.unit)))
        first_sign, _ = operands[0]
        if first_sign < 0 and not self.negation:
            operands.sort(key=lambda operand: -operand[0])  # "100 - a", not "-a + 100"
        first_sign, first_name = operands[0]
        text = f"{self.target.name} = {'-' if first_sign < 0 else ''}{first_name}"
        positive_operator = "*" if self.is_product else "+"
        for sign, name in operands[1:]:
            text += f" {positive_operator if sign > 0 else '-'} {name}"
        if self.negation:
            key = self.negation.key
            text += f", negated where {key.name} is {format_value_list(key, self.negation.values)}"
        return text

    def _build_right_side(self, scale: LinearScale, substitutions: dict[Term, Expression]) -> Sum:
        """Return the right side in cells of the target's `scale`, with `substitutions` for some terms."""
        operands = []
        for sign, term in self.addends:
            if term.scale:
                expression = substitutions.get(term, term.expression)
                operands.append(_AffineOperand(sign * term.scale.step, sign * term.scale.origin, expression))
        if self.negation:
            negated_values = self.negation.values
            sign_lookup = Lookup(self.negation.key.expression, negated_values, (-1,) * len(negated_values), 1)
            operands.append(_AffineOperand(Fraction(1), Fraction(0), sign_lookup))

        offset = self.constant - scale.origin
        product_terms: list[tuple[Fraction, Expression]] = []
        if self.is_product or self.negation:
            # Expand the product of the last two operands.
            left = operands.pop()
            right = operands.pop()
            product_terms = [
                (left.step * right.step, Product(left.expression, right.expression)),
                (left.step * right.origin, left.expression),
                (left.origin * right.step, right.expression),
            ]
            offset += left.origin * right.origin
        offset += sum(operand.origin for operand in operands)
        terms = [(operand.step, operand.expression) for operand in operands] + product_terms
        scaled_terms = [(weight / scale.step, expression) for weight, expression in terms]
        return make_weighted_sum(scaled_terms, offset / scale.step, "nearest")

    def _estimate_rounding_error(self, table: DiscoveryTable, scale: LinearScale) -> float:
        """Return the largest error, in cells of the target, that rounding could explain."""
        steps = [term.scale.step for term in self._numeric_terms if term.scale]
        if scale.unit != "number" or all(step.denominator == 1 for step in steps):
            return 0
        # For a running total, errors are relative to its increments.
        cells = table.get_subsample_cells(self.target)
        previous = self._get_previous_term(table)
        reference_cells = table.get_subsample_cells(previous) if previous else np.zeros_like(cells)
        values = compute_residuals(cells, reference_cells)
        spread = compute_spread(values.astype(float))
        grid_error = max(_MAX_ROUNDING_STEPS, len(steps) / 2) * float(max(steps) / scale.step)
        error = max(grid_error, RELATIVE_FLOAT_ERROR * spread)
        if self.is_product:
            # The rounding error of one factor is multiplied by the other factor.
            error = max(error, RELATIVE_FLOAT_ERROR * float(np.abs(values).max(initial=0)))
        return min(error, MAX_RELATIVE_ERROR * spread)

    def _get_previous_term(self, table: DiscoveryTable) -> Term | None:
        """Return the addend `previous <target>` of a running total, or None."""
        previous = table.previous_terms.get(self.target.cell)
        return previous if previous and (1, previous) in self.addends else None

    def _fit_initial_value(
        self, table: DiscoveryTable, scale: LinearScale, tolerance: int
    ) -> tuple[Sum, str] | None:
        """Return a running total's right side that also holds in each series' first row, and its note."""
        previous = self._get_previous_term(table)
        if previous is None or table.is_time(self.target) or table.has_missing(self.target):
            return None
        first_rows = table.series.starts[table.series.lengths > 0]
        context = table.select_rows(first_rows)
        cells = self.target.cell.evaluate(context)
        increments = self._build_right_side(scale, {previous: Constant(0)}).evaluate(context)
        initial_cells = compute_residuals(cells, increments)
        if not len(initial_cells):
            return None
        for initial_value, note in self._iter_initial_values(table, scale, initial_cells, first_rows):
            right_side = self._build_right_side(
                scale, {previous: Coalesce(previous.expression, initial_value)}
            )
            errors = np.abs(compute_residuals(cells, right_side.evaluate(context)))
            if len(errors) == len(initial_cells) and errors.max() <= tolerance:
                return right_side, note
        return None

    def _iter_initial_values(
        self, table: DiscoveryTable, scale: LinearScale, initial_cells: np.ndarray, first_rows: np.ndarray
    ) -> Iterator[tuple[Expression, str]]:
        """Yield zero, the mode of `initial_cells` and each comparable parent column, with their notes."""
        is_counter = len(self.addends) == 1
        verb = "starts" if is_counter else "opens"
        modal_cell = int(pd.Series(initial_cells).mode()[0])
        for cell in dict.fromkeys([self.target.zero_cell, modal_cell]):
            if cell is None:
                continue
            value = scale.to_value(cell) + (self.constant if is_counter else 0)
            if value in (0, 1) or table.has_min_support(first_rows):
                is_time = self.target.metadata.time_grid is not None
                value_text = "the same time" if is_time else format_quantity(value, scale.unit)
                yield Constant(cell), f"{verb} at {value_text}"
        for parent in table.parent_terms:
            if converted := convert_to_grid(parent.expression, parent.metadata, self.target.metadata):
                yield converted, f"opens at {parent.name}"


def _can_overflow(total: Sum, context: RowContext) -> bool:
    def compute_max_magnitude(expression: Expression) -> int:
        if isinstance(expression, Product):
            return compute_max_magnitude(expression.left) * compute_max_magnitude(expression.right)
        cells = expression.evaluate(context)
        return max(int(np.abs(cells[is_finite(cells)]).max(initial=0)), 1)

    max_term_sum = sum(abs(weight) * compute_max_magnitude(term) for weight, term in total.terms)
    return max_term_sum + abs(total.constant) + total.divisor > MAX_ABS_CELL
