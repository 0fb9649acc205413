"""Parse a formula with coefficients, products and parentheses."""

import ast
import re
from dataclasses import replace
from fractions import Fraction

from tabdit._rules.kinds.formula.polynomial import Monomial, Polynomial
from tabdit._rules.kinds.formula.polynomial_candidate import PolynomialFormula
from tabdit._rules.parser import RuleParser
from tabdit._rules.terms import Term

_NUMBER_PATTERN = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
_OPERATOR_PATTERN = r"[-+*/() ]"
_MAX_EXPONENT = 4


def parse_polynomial_formula(parser: RuleParser, text: str) -> PolynomialFormula | None:
    operand_pattern = rf"(?>(?:{parser.name_pattern}|{_NUMBER_PATTERN})(?!\w))"
    match = parser.match_text(f" *= *(?P<right_side>(?:{operand_pattern}|{_OPERATOR_PATTERN})+?)", text)
    if not match:
        return None
    # Python's parser reads the operators, with an identifier in place of each operand.
    operands: dict[str, Monomial] = {}

    def replace_operand(operand: re.Match[str]) -> str:
        identifier = f"operand_{len(operands)}"
        term = parser.terms_by_name.get(operand[0])
        operands[identifier] = Monomial(Fraction(1), (term,)) if term else Monomial(Fraction(operand[0]))
        return identifier

    source = re.sub(operand_pattern, replace_operand, match["right_side"]).strip()
    try:
        right_side = Polynomial(tuple(_convert_node(ast.parse(source, mode="eval").body, operands)))
    except SyntaxError:
        return None
    subject: Term = parser.terms_by_name[match["subject"]]
    return PolynomialFormula(subject, right_side) if right_side.list_terms() else None


def _convert_node(node: ast.expr, operands: dict[str, Monomial]) -> list[Monomial]:
    """Return the monomials whose sum is `node`. Raise SyntaxError for an unknown operator."""

    def convert_factor(child: ast.expr) -> Monomial:
        monomials = _convert_node(child, operands)
        if not any(monomial.operands for monomial in monomials):
            return Monomial(sum((monomial.coefficient for monomial in monomials), Fraction(0)))
        return monomials[0] if len(monomials) == 1 else Monomial(Fraction(1), (Polynomial(tuple(monomials)),))

    match node:
        case ast.Name(identifier) if identifier in operands:
            return [operands[identifier]]
        case ast.UnaryOp(ast.USub(), operand):
            return _negate_monomials(_convert_node(operand, operands))
        case ast.BinOp(left, ast.Add(), right):
            return _convert_node(left, operands) + _convert_node(right, operands)
        case ast.BinOp(left, ast.Sub(), right):
            return _convert_node(left, operands) + _negate_monomials(_convert_node(right, operands))
        case ast.BinOp(left, ast.Mult(), right):
            return [_multiply_monomials(convert_factor(left), convert_factor(right))]
        case ast.BinOp(left, ast.Div(), right):
            return [_multiply_monomials(convert_factor(left), _invert_monomial(convert_factor(right)))]
        case ast.BinOp(left, ast.Pow(), right):
            return [_raise_monomial(convert_factor(left), convert_factor(right))]
    raise SyntaxError(ast.unparse(node))


def _negate_monomials(monomials: list[Monomial]) -> list[Monomial]:
    return [replace(monomial, coefficient=-monomial.coefficient) for monomial in monomials]


def _multiply_monomials(left: Monomial, right: Monomial) -> Monomial:
    if not left.coefficient * right.coefficient:
        raise ValueError("it multiplies by 0. Remove that product.")
    return Monomial(
        left.coefficient * right.coefficient, left.factors + right.factors, left.divisors + right.divisors
    )


def _invert_monomial(monomial: Monomial) -> Monomial:
    if not monomial.coefficient:
        raise ValueError("it divides by 0. Correct the divisor.")
    return Monomial(1 / monomial.coefficient, monomial.divisors, monomial.factors)


def _raise_monomial(base: Monomial, exponent: Monomial) -> Monomial:
    if exponent.operands or exponent.coefficient not in range(1, _MAX_EXPONENT + 1):
        raise ValueError(f"an exponent must be an integer from 1 to {_MAX_EXPONENT}.")
    power = int(exponent.coefficient)
    return Monomial(base.coefficient**power, base.factors * power, base.divisors * power)
