"""Sums of products and ratios with rational coefficients: their values, factored form and text."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from tabdit._rules.terms import Term
from tabdit._rules.value_text import format_quantity

_MAX_DECIMALS = 24


@dataclass(frozen=True)
class Monomial:
    """`coefficient` times the product of `factors`, divided by the product of `divisors`."""

    coefficient: Fraction
    factors: tuple[Term | Polynomial, ...] = ()
    divisors: tuple[Term | Polynomial, ...] = ()

    @property
    def operands(self) -> tuple[Term | Polynomial, ...]:
        """The factors and the divisors. A constant has none."""
        return self.factors + self.divisors

    def format_magnitude(self) -> str:
        """Return the text without the sign."""
        magnitude = abs(self.coefficient)
        is_decimal = 10**_MAX_DECIMALS % magnitude.denominator == 0
        multiplier = magnitude if is_decimal else Fraction(magnitude.numerator)
        operands = [_format_operand(factor) for factor in self.factors]
        if multiplier != 1 or not operands:
            operands.insert(0, format_quantity(multiplier, "number"))
        text = " / ".join([" * ".join(operands), *map(_format_operand, self.divisors)])
        return text if is_decimal else f"{text} / {magnitude.denominator}"


@dataclass(frozen=True)
class Polynomial:
    monomials: tuple[Monomial, ...]

    def iter_monomials(self) -> Iterator[Monomial]:
        """Yield the monomials, including those in parentheses."""
        for monomial in self.monomials:
            yield monomial
            for factor in monomial.operands:
                if isinstance(factor, Polynomial):
                    yield from factor.iter_monomials()

    def list_terms(self) -> list[Term]:
        factors = (factor for monomial in self.iter_monomials() for factor in monomial.operands)
        return list(dict.fromkeys(factor for factor in factors if isinstance(factor, Term)))

    def evaluate(self, values: Mapping[Term, np.ndarray]) -> np.ndarray:
        """Return the (rows,) float results for the (rows,) `values` of each term."""

        def evaluate_factor(factor: Term | Polynomial) -> np.ndarray:
            return values[factor] if isinstance(factor, Term) else factor.evaluate(values)

        def evaluate_divisor(divisor: Term | Polynomial) -> np.ndarray:
            results = evaluate_factor(divisor)
            return np.where(results == 0, np.nan, results)

        products = (
            float(monomial.coefficient)
            * math.prod(map(evaluate_factor, monomial.factors))
            / math.prod(map(evaluate_divisor, monomial.divisors))
            for monomial in self.monomials
        )
        return np.asarray(sum(products))

    def format_text(self) -> str:
        first, *others = self.monomials
        text = f"{'-' if first.coefficient < 0 else ''}{first.format_magnitude()}"
        for monomial in others:
            text += f" {'-' if monomial.coefficient < 0 else '+'} {monomial.format_magnitude()}"
        return text


def _format_operand(operand: Term | Polynomial) -> str:
    return operand.name if isinstance(operand, Term) else f"({operand.format_text()})"


def simplify_monomials(monomials: list[Monomial]) -> Polynomial:
    """Return the sum of `monomials`, factored. A coefficient that all of them have is written once."""
    coefficient, *other_coefficients = {abs(monomial.coefficient) for monomial in monomials}
    if other_coefficients or coefficient == 1 or len(monomials) == 1:
        return _factor_monomials(monomials)
    quotients = [replace(monomial, coefficient=monomial.coefficient / coefficient) for monomial in monomials]
    quotient = _factor_monomials(quotients)
    product = quotient.monomials[0] if len(quotient.monomials) == 1 else Monomial(Fraction(1), (quotient,))
    return Polynomial((replace(product, coefficient=coefficient),))


def _factor_monomials(monomials: list[Monomial]) -> Polynomial:
    """Return the sum of `monomials` with common factors extracted, such as `a * (1 - b)` for `a - a * b`.

    Constraint propagation is exact only for a column that occurs once.
    """
    factor_counts = Counter(factor for monomial in monomials for factor in dict.fromkeys(monomial.factors))
    common_factor = max(factor_counts, key=factor_counts.__getitem__, default=None)
    if common_factor is None or factor_counts[common_factor] == 1:
        return Polynomial(tuple(sorted(monomials, key=_get_text_rank)))
    quotients = []
    for monomial in monomials:
        if common_factor in monomial.factors:
            factors = list(monomial.factors)
            factors.remove(common_factor)
            quotients.append(replace(monomial, factors=tuple(factors)))
    quotient = _factor_monomials(quotients)
    if len(quotient.monomials) == 1:
        product = replace(quotient.monomials[0], factors=(common_factor, *quotient.monomials[0].factors))
    else:
        product = Monomial(Fraction(1), (common_factor, quotient))
    others = [monomial for monomial in monomials if common_factor not in monomial.factors]
    return _factor_monomials([product, *others])


def _get_text_rank(monomial: Monomial) -> tuple[bool, int]:
    """Positive monomials come first, and among them products, so that a constant is last."""
    return monomial.coefficient < 0, -len(monomial.operands)
