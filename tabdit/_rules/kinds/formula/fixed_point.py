"""Compile a polynomial to an integer expression that does not overflow int64."""

import math
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL, RowContext, is_finite, round_down_to_power_of_ten
from tabdit._program.expressions import Constant, Expression, Product, Quotient, Sum
from tabdit._rules.algebra import add_terms
from tabdit._rules.kinds.formula.polynomial import Monomial, Polynomial
from tabdit._rules.terms import Term
from tabdit._rules.units import LinearScale, Rounding, compute_common_step, make_weighted_sum

# Leaves a margin for inputs beyond the training range, such as observed cells and forecast totals.
_MAX_MAGNITUDE = MAX_ABS_CELL // 2**7
_MAX_FACTOR_MAGNITUDE = math.isqrt(_MAX_MAGNITUDE)


class _FixedPoint(NamedTuple):
    """The value `step * expression`, where the integer `expression` is at most `magnitude` in size."""

    step: Fraction
    expression: Expression
    magnitude: int

    def limit_magnitude(self, max_magnitude: int) -> "_FixedPoint":
        """Return this value without the decimal digits that do not fit in `max_magnitude`."""
        if self.magnitude <= max_magnitude:
            return self
        divisor = 10 ** len(str(self.magnitude // max_magnitude))
        expression = Sum(((1, self.expression),), divisor // 2, divisor)
        return _FixedPoint(self.step * divisor, expression, self.magnitude // divisor + 1)


def compile_polynomial(
    polynomial: Polynomial, scale: LinearScale, rounding: Rounding, context: RowContext
) -> Sum | None:
    """Return the value in cells of `scale`, or None if those are too large.

    It is exact if that fits in int64 for inputs in the range of `context`. Otherwise intermediate results
    keep about eight significant digits.
    """
    addends, constant = _compile_addends(polynomial, context)
    addends = [addend._replace(step=addend.step / scale.step) for addend in addends]
    offset = (constant - scale.origin) / scale.step
    if not 0 < _compute_magnitude(addends, offset) <= _MAX_MAGNITUDE:
        return None
    addends, offset = _limit_precision(addends, offset)
    total = make_weighted_sum([(addend.step, addend.expression) for addend in addends], offset, rounding)
    return total if total.terms else None


def _compile_addends(polynomial: Polynomial, context: RowContext) -> tuple[list[_FixedPoint], Fraction]:
    addends = []
    constant = Fraction(0)
    for monomial in polynomial.monomials:
        if not monomial.operands:
            constant += monomial.coefficient
        else:
            addends.append(_compile_monomial(monomial, context))
    return addends, constant


def _compile_monomial(monomial: Monomial, context: RowContext) -> _FixedPoint:
    factors = [_compile_operand(factor, context) for factor in monomial.factors]
    result = reduce(_multiply, factors) if factors else _FixedPoint(Fraction(1), Constant(1), 1)
    for divisor in monomial.divisors:
        result = _divide(result, _compile_operand(divisor, context), context)
    return result._replace(step=result.step * monomial.coefficient)


def _divide(dividend: _FixedPoint, divisor: _FixedPoint, context: RowContext) -> _FixedPoint:
    """Append as many zeros to `dividend` as fit, so that the integer division keeps its precision."""
    multiplier = round_down_to_power_of_ten(max(_MAX_MAGNITUDE // dividend.magnitude, 1))
    quotient = Quotient(add_terms((multiplier, dividend.expression)), divisor.expression)
    divisors = divisor.expression.evaluate(context)
    min_divisor = np.abs(divisors[is_finite(divisors) & (divisors != 0)]).min(initial=divisor.magnitude)
    magnitude = multiplier * dividend.magnitude // int(min_divisor) + 1
    return _FixedPoint(dividend.step / multiplier / divisor.step, quotient, magnitude)


def _multiply(left: _FixedPoint, right: _FixedPoint) -> _FixedPoint:
    left = left.limit_magnitude(max(_MAX_MAGNITUDE // right.magnitude, _MAX_FACTOR_MAGNITUDE))
    right = right.limit_magnitude(_MAX_MAGNITUDE // left.magnitude)
    expression = Product(left.expression, right.expression)
    return _FixedPoint(left.step * right.step, expression, left.magnitude * right.magnitude)


def _compile_operand(operand: Term | Polynomial, context: RowContext) -> _FixedPoint:
    if isinstance(operand, Term):
        assert operand.scale
        cells = operand.expression.evaluate(context)
        magnitude = int(np.abs(cells[is_finite(cells)]).max(initial=1))
        addends = [_FixedPoint(operand.scale.step, operand.expression, magnitude)]
        constant = operand.scale.origin
    else:
        addends, constant = _compile_addends(operand, context)
    addends, constant = _limit_precision(addends, constant)
    step = compute_common_step([constant, *(addend.step for addend in addends)])
    terms = [(int(addend.step / step), addend.expression) for addend in addends]
    expression = add_terms(*terms, constant=int(constant / step))
    return _FixedPoint(step, expression, math.ceil(_compute_magnitude(addends, constant) / step))


def _compute_magnitude(addends: list[_FixedPoint], constant: Fraction) -> Fraction:
    return abs(constant) + sum(abs(addend.step) * addend.magnitude for addend in addends)


def _limit_precision(addends: list[_FixedPoint], constant: Fraction) -> tuple[list[_FixedPoint], Fraction]:
    """Return the operands of a sum, rounded if it would overflow over their common denominator."""
    denominator = math.lcm(constant.denominator, *(addend.step.denominator for addend in addends))
    magnitude = max(_compute_magnitude(addends, constant), Fraction(1))
    if magnitude * denominator <= _MAX_MAGNITUDE:
        return addends, constant
    resolution = Fraction(10) ** math.ceil(math.log10(magnitude / _MAX_MAGNITUDE))
    rounded_addends = []
    for addend in addends:
        if addend.step % resolution:
            # The integer expression and its weight share the available digits.
            available_magnitude = math.ceil(abs(addend.step) * addend.magnitude / resolution)
            addend = addend.limit_magnitude(math.isqrt(available_magnitude) * 3)
        rounded_addends.append(addend._replace(step=round(addend.step / resolution) * resolution))
    return rounded_addends, round(constant / resolution) * resolution
