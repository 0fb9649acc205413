"""Search the subsample for formulas with coefficients, and for products inside sums."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tabdit._program.expressions import Cell
from tabdit._rules.candidates import MAX_VIOLATION_RATE, RuleCandidate
from tabdit._rules.kinds.constant_sum.search import find_constant_sums
from tabdit._rules.kinds.formula import regression
from tabdit._rules.kinds.formula.polynomial import Monomial, simplify_monomials
from tabdit._rules.kinds.formula.polynomial_candidate import PolynomialFormula
from tabdit._rules.kinds.formula.rounding import MAX_RELATIVE_ERROR, compute_spread
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

_MAX_TARGETS = 48
_MAX_INPUTS = 32  # per target
_MAX_FACTOR_INPUTS = 6  # of those, the inputs of which products are formed
_MAX_DEGREE = 3
_MAX_ADDENDS = 12
_MAX_NONLINEAR_ADDENDS = 6
_MAX_ROUNDS = 3
_REGRESSION_ROWS = 300
_MIN_ROWS = 25
_RIDGE = 1e-6
# A column is a target only if a linear function of the others leaves at most this fraction of its variance.
_MAX_UNEXPLAINED_FRACTION = 0.85
# A function of few distinct inputs is a lookup, which some polynomial always fits.
_MIN_TARGET_CARDINALITY = 8
_MIN_INPUTS_PER_PARAMETER = 5
# A polynomial with more digits per coefficient only approximates another function.
_MAX_NONLINEAR_DIGITS_PER_ADDEND = 2.5
# Errors are not independent if inputs repeat, so coefficients are also rounded with a wider margin.
_Z_SCORES = (25, 4)
# Rows are inliers up to this multiple of the quantile of the errors that excludes all violations.
_INLIER_ERROR_RATIO = 5


class _Proposal(NamedTuple):
    formula: PolynomialFormula
    # Of two formulas for one equation, the one with the lower rank is how the data was computed.
    rank: tuple[int, ...]


class _Feature(NamedTuple):
    """A product or a ratio of terms, given by their indices."""

    factors: tuple[int, ...]
    divisors: tuple[int, ...] = ()


class _DependencyGraph:
    """The columns that the formulas found so far determine, and the cells that each of them reads."""

    def __init__(self) -> None:
        self.sources: dict[Cell, set[Cell]] = {}

    def find_dependents(self, cell: Cell) -> set[Cell]:
        """Return `cell` and the columns that are computed from it, directly or not."""
        dependents: set[Cell] = set()
        frontier = {cell}
        while frontier:
            dependents |= frontier
            frontier = {target for target, cells in self.sources.items() if cells & frontier} - dependents
        return dependents

    def try_add_formula(self, target: Term, inputs: Sequence[Term]) -> bool:
        cells = {term.cell for term in inputs}
        if target.cell in self.sources or cells & self.find_dependents(target.cell):
            return False
        self.sources[target.cell] = cells
        return True


def search_polynomial_formulas(
    known_formulas: Sequence[RuleCandidate], table: DiscoveryTable
) -> list[PolynomialFormula]:
    """Return at most one formula for each column that `known_formulas` and constant sums leave free."""
    terms = [
        term for term in table.list_varying_terms("recast") if term.scale and term.scale.unit == "number"
    ]
    if len(terms) < 2 or len(table.subsample.row) < _MIN_ROWS:
        return []
    graph = _DependencyGraph()
    for formula in known_formulas:
        graph.try_add_formula(formula.terms[0], formula.terms[1:])
    for group in find_constant_sums(table):
        if not group.is_upper_bound:
            graph.try_add_formula(group.addends[-1], group.addends[:-1])

    search = _PolynomialSearch(sorted(terms, key=lambda term: term.cell.column), graph, table)
    targets = search.list_targets()
    formulas = []
    for _ in range(_MAX_ROUNDS):
        proposals = sorted(filter(None, map(search.find_formula, targets)), key=lambda found: found.rank)
        # A target whose formula is cyclic may have another one without the columns computed from it.
        targets = []
        for formula, _ in proposals:
            if graph.try_add_formula(formula.target, formula.terms[1:]):
                formulas.append(formula)
            else:
                targets.append(formula.target)
    return formulas


class _PolynomialSearch:
    def __init__(self, terms: list[Term], graph: _DependencyGraph, table: DiscoveryTable) -> None:
        self.terms = terms
        self.graph = graph
        self.table = table
        self.values = np.array([term.evaluate_as_float(table.subsample) for term in terms])  # (terms, rows)
        self.is_present = ~np.isnan(self.values)
        means = np.nansum(self.values, axis=1) / self.is_present.sum(axis=1).clip(min=1)
        deviations = np.nan_to_num(self.values - means[:, None])
        deviations /= np.linalg.norm(deviations, axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
        self.correlations = deviations @ deviations.T
        np.fill_diagonal(self.correlations, 1 + _RIDGE)
        self.precision = np.linalg.inv(self.correlations)

    def list_targets(self) -> list[Term]:
        """Return the free columns that the others explain best."""
        row_count = self.values.shape[1]
        # Independent columns leave this fraction unexplained.
        chance_fraction = max(1 - len(self.terms) / row_count, _RIDGE)
        unexplained_fractions = 1 / self.precision.diagonal()
        max_fraction = _MAX_UNEXPLAINED_FRACTION * chance_fraction if chance_fraction > _RIDGE else 1
        targets = [
            self.terms[index]
            for index in np.argsort(unexplained_fractions, kind="stable")
            if unexplained_fractions[index] <= max_fraction and self._can_be_target(self.terms[index])
        ]
        return targets[:_MAX_TARGETS]

    def _can_be_target(self, term: Term) -> bool:
        is_free = term.is_column and term.cell not in self.graph.sources and not self.table.is_time(term)
        return is_free and self.table.get_cardinality(term) >= _MIN_TARGET_CARDINALITY

    def find_formula(self, target: Term) -> _Proposal | None:
        """Return the best linear formula for `target` or, if there is none, the best one with products."""
        assert target.scale
        target_index = self.terms.index(target)
        inputs, rows = self._select_inputs(target_index)
        if not inputs:
            return None
        targets = self.values[target_index, rows]
        step = float(target.scale.step)
        max_error = max(step, MAX_RELATIVE_ERROR * compute_spread(targets))
        max_count = min(_MAX_ADDENDS, len(rows) // _MIN_INPUTS_PER_PARAMETER)
        for products in self._iter_dictionaries(inputs, rows, targets):
            features = self._compute_features(products, rows)
            selected = regression.find_sparse_fit(features, targets, max_count, step, max_error)
            if selected and (proposal := self._fit_formula(target, [products[index] for index in selected])):
                return proposal
        return None

    def _select_inputs(self, target_index: int) -> tuple[list[int], np.ndarray]:
        """Return the indices of the terms most related to the target, and rows where all are present."""
        partial_correlations = self.precision[target_index] / np.sqrt(
            self.precision.diagonal() * self.precision[target_index, target_index]
        )
        relevance = np.abs(partial_correlations) + np.abs(self.correlations[target_index])
        excluded_cells = self.graph.find_dependents(self.terms[target_index].cell)
        is_complete = self.is_present[target_index]
        min_row_count = max(_MIN_ROWS, min(is_complete.sum(), _REGRESSION_ROWS) // 4)
        inputs = []
        for index in np.argsort(-relevance, kind="stable")[: 2 * _MAX_INPUTS].tolist():
            is_still_complete = is_complete & self.is_present[index]
            if self.terms[index].cell not in excluded_cells and is_still_complete.sum() >= min_row_count:
                inputs.append(index)
                is_complete = is_still_complete
            if len(inputs) == _MAX_INPUTS:
                break
        return inputs, np.flatnonzero(is_complete)[:_REGRESSION_ROWS]

    def _iter_dictionaries(
        self, inputs: list[int], rows: np.ndarray, targets: np.ndarray
    ) -> Iterator[list[_Feature]]:
        """Yield lists of features, first of single terms, and then also with products and ratios."""
        # Of two collinear inputs, the one that no formula determines is preferred.
        singles = [_Feature((index,)) for index in sorted(inputs, key=self._is_determined)]
        yield singles
        selected = regression.select_features_forward(
            self.values[np.ix_(inputs, rows)].T, targets, _MAX_FACTOR_INPUTS, resolution=0
        )
        factors = list(dict.fromkeys([*(inputs[index] for index in selected), *inputs]))[:_MAX_FACTOR_INPUTS]
        products = singles
        for degree in range(2, _MAX_DEGREE + 1):
            combinations = itertools.combinations_with_replacement(sorted(factors), degree)
            products = [*products, *map(_Feature, combinations)]
            yield products
        ratios = [
            _Feature((dividend,), (divisor,) * power)
            for power in (1, 2)
            for dividend, divisor in itertools.permutations(factors, 2)
            if self.values[divisor, rows].all()
        ]
        if ratios:
            yield singles + ratios

    def _get_terms(self, indices: tuple[int, ...]) -> tuple[Term, ...]:
        return tuple(self.terms[index] for index in indices)

    def _is_determined(self, index: int) -> bool:
        return self.terms[index].cell in self.graph.sources

    def _compute_features(self, products: list[_Feature], rows: np.ndarray) -> np.ndarray:
        """Return the (rows, products) values."""
        columns = {index: self.values[index, rows] for index in _list_inputs(products)}

        def multiply_columns(indices: tuple[int, ...]) -> np.ndarray:
            return np.asarray(math.prod(columns[index] for index in indices))

        return np.array(
            [multiply_columns(factors) / multiply_columns(divisors) for factors, divisors in products]
        ).T

    def _fit_formula(self, target: Term, products: list[_Feature]) -> _Proposal | None:
        """Fit the coefficients of `products` on the whole subsample, and return their best rounding."""
        assert target.scale
        products = sorted(products)
        target_index = self.terms.index(target)
        inputs = _list_inputs(products)
        divisors = [index for product in products for index in product.divisors]
        is_defined = self.is_present[[target_index, *inputs]].all(axis=0) & self.values[divisors].all(axis=0)
        rows = np.flatnonzero(is_defined)
        distinct_count = np.unique(self.values[np.ix_(inputs, rows[:_REGRESSION_ROWS])], axis=1).shape[1]
        is_linear = all(len(product.factors + product.divisors) == 1 for product in products)
        if distinct_count < _MIN_INPUTS_PER_PARAMETER * (len(products) + 1):
            return None
        if not is_linear and len(products) > _MAX_NONLINEAR_ADDENDS:
            return None
        step = float(target.scale.step)
        features = self._compute_features(products, rows)
        targets = self.values[target_index, rows]
        is_inlier = _find_inliers(features, targets, step)
        max_digit_count = math.inf if is_linear else _MAX_NONLINEAR_DIGITS_PER_ADDEND * len(products) + 1
        formulas = {}
        for z_score in _Z_SCORES:
            slopes, intercept, margin = regression.round_coefficients(
                features[is_inlier], targets[is_inlier], z_score
            )
            monomials = [
                Monomial(slope, self._get_terms(product.factors), self._get_terms(product.divisors))
                for slope, product in zip(slopes, products, strict=True)
                if slope
            ]
            # Rounding down or up shifts the intercept by up to half a step.
            for intercept_margin in (margin + step / 2, margin + step / 1000):
                constant = regression.find_simplest_number(intercept, intercept_margin)
                digit_count = sum(map(regression.count_digits, [*slopes, constant]))
                if monomials and digit_count <= max_digit_count:
                    right_side = simplify_monomials(
                        [*monomials, Monomial(constant)] if constant else monomials
                    )
                    formulas[PolynomialFormula(target, right_side)] = digit_count
        proposals = filter(None, itertools.starmap(self._rank_formula, formulas.items()))
        best = min(proposals, key=lambda proposal: proposal.rank, default=None)
        return best if best and self._has_support(best.formula) else None

    def _rank_formula(self, formula: PolynomialFormula, digit_count: int) -> _Proposal | None:
        """Return None if too many rows of the subsample violate `formula`."""
        fit = formula.fit_rounding(self.table, self.table.subsample)
        if fit is None or fit.bounds.violation_rate > MAX_VIOLATION_RATE:
            return None
        coefficients = [monomial.coefficient for monomial in formula.right_side.iter_monomials()]
        rank = (
            math.ceil(100 * fit.bounds.violation_rate),
            fit.bounds.tolerance > 0,
            fit.rounding is not None and self._has_small_residuals(formula),
            digit_count,
            any(monomial.divisors for monomial in formula.right_side.iter_monomials()),
            sum(coefficient < 0 for coefficient in coefficients),
            fit.rounding not in (None, "nearest"),
            -formula.target.cell.column,
        )
        return _Proposal(formula, rank)

    def _has_small_residuals(self, formula: PolynomialFormula) -> bool:
        """Return whether the real rows are much nearer to `formula` than rounding to its target's grid gives.

        Then another of its columns was computed, and samples of this form would be too imprecise.
        """
        assert formula.target.scale
        values = {term: self.values[self.terms.index(term)] for term in formula.terms}
        errors = np.abs(values[formula.target] - formula.right_side.evaluate(values))
        return bool(np.nanquantile(errors, 1 - 2 * MAX_VIOLATION_RATE) < formula.target.scale.step / 5)

    def _has_support(self, formula: PolynomialFormula) -> bool:
        """Return whether each column varies in so many entities that no coefficient describes only a few."""
        for term in formula.terms:
            values = term.evaluate_as_float(self.table.context)
            is_applicable = ~np.isnan(values + formula.target.evaluate_as_float(self.table.context))
            is_varying = is_applicable & (values != np.median(values[is_applicable]))
            if not self.table.has_min_support(is_varying):
                return False
        return True


def _list_inputs(features: list[_Feature]) -> list[int]:
    return sorted({index for feature in features for index in feature.factors + feature.divisors})


def _find_inliers(features: np.ndarray, targets: np.ndarray, step: float) -> np.ndarray:
    """Return the (rows,) mask of the `targets` that fit (rows, features) `features` as well as most do."""
    is_inlier = np.ones(len(targets), bool)
    for _ in range(_MAX_ROUNDS + 1):
        errors = np.abs(regression.fit_least_squares(features, targets, is_inlier).residuals)
        max_error = _INLIER_ERROR_RATIO * np.quantile(errors, 1 - 2 * MAX_VIOLATION_RATE)
        was_inlier = is_inlier
        is_inlier = errors <= max(max_error, step)
        if np.array_equal(is_inlier, was_inlier):
            break
    return is_inlier
