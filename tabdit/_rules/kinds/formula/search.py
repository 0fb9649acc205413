"""Screen the subsample for sums and products."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tabdit._program.cells import is_finite
from tabdit._rules.candidates import MAX_VIOLATION_RATE, RuleCandidate
from tabdit._rules.kinds.constant_sum.search import find_constant_sums
from tabdit._rules.kinds.formula.candidate import Formula, SignedTerms
from tabdit._rules.kinds.formula.long_sums import search_long_sums
from tabdit._rules.kinds.formula.negation import fit_negated_formula
from tabdit._rules.kinds.formula.operands import (
    PROBE_ROW_COUNT,
    RELATIVE_FLOAT64_ERROR,
    Operand,
    OperandPool,
    is_sparse,
    make_operand,
)
from tabdit._rules.kinds.formula.polynomial_search import search_polynomial_formulas
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

_MIN_PROBE_ROWS = 3
_PROBE_BATCH_SIZE = 8
_MAX_PROBE_VIOLATIONS = 5
_MAX_OPERANDS = 200  # the search for triples is cubic in it
_MAX_TIME_TERMS = 12
_MAX_MATCHES = 8  # per left side; there are more only among duplicates of one column
_MIN_MODE_FRACTION = 0.7


def search_formulas(table: DiscoveryTable) -> list[RuleCandidate]:
    """Return the sums and products, and then formulas with coefficients for the columns that they leave."""
    formulas = list(_search_sums_and_products(table))
    # A product that holds only after rounding may be a ratio in reverse, so both compete as polynomials.
    rounded_products = [formula for formula in formulas if _is_rounded_product(formula, table)]
    known_formulas = [formula for formula in formulas if formula not in rounded_products]
    polynomial_formulas = search_polynomial_formulas(known_formulas, table)
    targets = {frozenset(formula.terms): formula.target for formula in polynomial_formulas}
    for product in rounded_products:
        if targets.get(frozenset(product.terms), product.target) is not product.target:
            formulas.remove(product)
    # An equation yields one formula per column, so its alternatives must not displace the other kind.
    return [*formulas[: table.max_candidate_count - len(polynomial_formulas)], *polynomial_formulas]


def _is_rounded_product(formula: Formula, table: DiscoveryTable) -> bool:
    if not formula.is_product:
        return False
    targets, left, right = (term.evaluate_as_float(table.subsample) for term in formula.terms)
    is_exact = np.isclose(targets, left * right, rtol=10 * RELATIVE_FLOAT64_ERROR, atol=0, equal_nan=True)
    return bool(is_exact.mean() < 1 - MAX_VIOLATION_RATE)


def _search_sums_and_products(table: DiscoveryTable) -> Iterator[Formula]:
    terms_by_unit: dict[str, list[Term]] = defaultdict(list)
    for term in table.list_varying_terms("year", "cycle", "recast"):
        if term.scale:
            terms_by_unit[term.scale.unit].append(term)
    for unit, terms in terms_by_unit.items():
        if any(term.derivation != "recast" for term in terms):
            formulas = _iter_formula_candidates(terms, table, should_search_products=unit == "number")
            yield from (formula for formula in dict.fromkeys(formulas) if formula.is_plausible(table))


def _iter_formula_candidates(
    terms: list[Term], table: DiscoveryTable, should_search_products: bool
) -> Iterator[Formula]:
    """Yield formulas over `terms` of one unit. A time is an operand only in a difference of times."""
    quantities = [make_operand(table, (1, term)) for term in terms if term.metadata.kind != "time"]
    columns = [operand for operand in quantities if operand.first_term.derivation == "plain"]
    addends = [operand for operand in quantities if operand.first_term.derivation in ("plain", "year")]
    addends = addends[-_MAX_OPERANDS:]
    previous_terms = {
        term: table.previous_terms[term.cell]
        for term in terms
        if term.derivation == "plain" and term.cell in table.previous_terms
    }
    lagged_columns = [
        make_operand(table, (1, previous_terms[column.first_term]))
        for column in columns
        if column.first_term in previous_terms
    ]
    row_deltas = [make_operand(table, (1, term), (-1, previous)) for term, previous in previous_terms.items()]
    time_deltas = _make_time_deltas(terms, previous_terms, table)
    deltas = row_deltas + time_deltas

    for delta in filter(_is_mostly_constant, deltas):
        constant = _find_modal_sum(delta.signed_terms, table)
        # A row delta of 0 is the rule "is constant within a series".
        if constant is not None and (constant or delta in time_deltas):
            yield from _solve_equation(delta.signed_terms, constant, table)
    for lefts, operands in ((columns, quantities + lagged_columns), (deltas, quantities)):
        if lefts and operands:
            pool = OperandPool(operands)
            for left in lefts:
                yield from _search_pairs(left, pool, table)
    if len(addends) < 2:
        return
    pool = OperandPool(addends)
    deltas = row_deltas[-_MAX_OPERANDS:] + time_deltas
    for left in columns[-_MAX_OPERANDS:] + deltas:
        yield from _search_triples(left, pool, table, should_search_products)
    # A complete group with a constant sum would act as a constant addend.
    last_parts = {group.addends[-1] for group in find_constant_sums(table) if not group.is_upper_bound}
    independent_addends = [addend for addend in addends if addend.first_term not in last_parts]
    for equation in search_long_sums(independent_addends, deltas):
        yield from _solve_equation(equation, Fraction(0), table)


def _make_time_deltas(
    terms: list[Term], previous_terms: dict[Term, Term], table: DiscoveryTable
) -> list[Operand]:
    """Return the differences between two times of a row, and between a time and another's previous value."""
    times = [term for term in terms if term.metadata.kind == "time"][:_MAX_TIME_TERMS]
    pairs = [(end, start) for start, end in itertools.combinations(times, 2)]
    for end, start in itertools.permutations(times, 2):
        if start in previous_terms:
            pairs.append((end, previous_terms[start]))
    return [make_operand(table, (1, end), (-1, start)) for end, start in pairs]


def _is_mostly_constant(operand: Operand) -> bool:
    """Return whether most probe rows have the same value, up to the error of float64."""
    values = operand.values[~np.isnan(operand.values)][:PROBE_ROW_COUNT]
    if not len(values):
        return False
    is_modal = np.abs(values - np.sort(values)[len(values) // 2]) <= operand.float_error
    return bool(is_modal.mean() > _MIN_MODE_FRACTION)


def _search_pairs(left: Operand, pool: OperandPool, table: DiscoveryTable) -> Iterator[Formula]:
    """Yield `left = constant + other`, `left = constant - other`, and formulas with a conditional sign."""
    others = pool.operands
    left_values, other_values = pool.select_probe_values(left)
    if len(left_values) < _MIN_PROBE_ROWS:
        return

    # A column that is 0 in the probe rows of a sparse `left`, as in most rows, explains none of them.
    if is_sparse(left.values):
        other_values = np.where(pool.is_sparse & (other_values == 0).all(axis=0), np.nan, other_values)

    def find_matches(errors: np.ndarray, max_violations: int) -> list[Operand]:
        match_counts = (np.abs(errors) <= 2 * left.tolerance).sum(axis=0, dtype=np.int8)
        min_match_count = max(len(errors) - max_violations, len(errors) / 2)
        return [others[index] for index in np.flatnonzero(match_counts >= min_match_count)[:_MAX_MATCHES]]

    for sign in (1, -1):
        # Differences between rows cancel the constant. A violating row affects two of them.
        errors = np.diff(left_values[:, None] - sign * other_values, axis=0)
        for other in find_matches(errors, 2 * _MAX_PROBE_VIOLATIONS):
            if not _explains_variation(left, sign * other.values):
                continue
            equation = (*left.signed_terms, (-sign, other.first_term))
            constant = _find_modal_sum(equation, table)
            if constant is None or abs(constant) <= left.tolerance:
                yield from _solve_equation(equation, Fraction(0), table)
            if constant:
                yield from _solve_equation(equation, constant, table)
    magnitude_errors = np.abs(left_values[:, None]) - np.abs(other_values)
    for other in find_matches(magnitude_errors, _MAX_PROBE_VIOLATIONS):
        if formula := fit_negated_formula(left, other, table):
            yield formula


def _explains_variation(left: Operand, values: np.ndarray) -> bool:
    """Return whether subtracting the (subsample rows,) `values` makes `left` vary in far fewer rows.

    Two sparse columns have a constant difference in most rows, although they are unrelated.
    """
    has_both = ~np.isnan(left.values + values)
    sides = np.array([left.values, left.values - values])[:, has_both]
    deviations = np.abs(sides - np.median(sides, axis=1, keepdims=True))
    count_before, count_after = (deviations > 2 * left.tolerance).sum(axis=1)
    return bool(2 * count_after <= count_before)


def _search_triples(
    left: Operand, pool: OperandPool, table: DiscoveryTable, should_search_products: bool
) -> Iterator[Formula]:
    """Yield `left = a + b`, and `left = a - b` for a difference or `left = a * b` for a column."""
    others = pool.operands
    left_values, other_values = pool.select_probe_values(left)
    if len(left_values) < _MIN_PROBE_ROWS:
        return

    def find_term_pairs(operation: np.ufunc) -> list[tuple[Term, Term]]:
        index_pairs = _find_matching_pairs(operation, left_values, other_values, left.tolerance)
        return [(others[first].first_term, others[second].first_term) for first, second in index_pairs]

    for first, second in find_term_pairs(np.add):
        yield from _solve_equation((*left.signed_terms, (-1, first), (-1, second)), Fraction(0), table)
    is_delta = len(left.signed_terms) > 1
    if is_delta:
        for first, second in find_term_pairs(np.subtract):
            yield from _solve_equation((*left.signed_terms, (-1, first), (1, second)), Fraction(0), table)
    elif should_search_products:
        for first, second in find_term_pairs(np.multiply):
            yield Formula(left.first_term, _sort_addends([(1, first), (1, second)]), is_product=True)


def _find_matching_pairs(
    operation: np.ufunc, targets: np.ndarray, operands: np.ndarray, tolerance: float
) -> list[tuple[int, int]]:
    """Return the column pairs of (probes, n) `operands` that give nearly all (probes,) `targets`."""
    operand_count = operands.shape[1]
    # A pair must match in one of the first rows, which rejects most of the n^2 pairs cheaply.
    is_candidate = np.zeros((operand_count, operand_count), bool)
    for target, row in zip(targets[:_MIN_PROBE_ROWS], operands, strict=False):
        results = operation.outer(row, row)
        is_candidate |= (results >= target - tolerance) & (results <= target + tolerance)
    np.fill_diagonal(is_candidate, False)
    is_commutative = operation is not np.subtract
    first, second = np.nonzero(np.triu(is_candidate) if is_commutative else is_candidate)

    max_violations = min(_MAX_PROBE_VIOLATIONS, len(targets) // 4)
    violation_counts = np.zeros(len(first), int)
    for start in range(0, len(targets), _PROBE_BATCH_SIZE):
        rows = slice(start, start + _PROBE_BATCH_SIZE)
        errors = operation(operands[rows, first], operands[rows, second]) - targets[rows, None]
        is_match = np.abs(errors) <= tolerance  # False for NaN
        violation_counts = violation_counts + (~is_match).sum(axis=0)
        is_kept = violation_counts <= max_violations
        first = first[is_kept]
        second = second[is_kept]
        violation_counts = violation_counts[is_kept]
    best_pairs = np.argsort(violation_counts, kind="stable")[:_MAX_MATCHES]
    return list(zip(first[best_pairs], second[best_pairs], strict=True))


def _find_modal_sum(signed_terms: SignedTerms, table: DiscoveryTable) -> Fraction | None:
    """Return the exact value that the signed sum has in most probe rows, or None."""
    cells = np.array([table.get_subsample_cells(term) for _, term in signed_terms]).T  # (rows, terms)
    rows = cells[is_finite(cells).all(axis=1)][:PROBE_ROW_COUNT].tolist()
    sum_counts: Counter[Fraction] = Counter()
    for row in rows:
        total = Fraction(0)
        for (sign, term), cell in zip(signed_terms, row, strict=True):
            if term.scale:
                total += sign * term.scale.to_value(cell)
        sum_counts[total] += 1
    return next(
        (total for total, count in sum_counts.items() if count > _MIN_MODE_FRACTION * len(rows)), None
    )


def _solve_equation(equation: SignedTerms, constant: Fraction, table: DiscoveryTable) -> Iterator[Formula]:
    """Solve `sum(sign * term) = constant` for each of its columns, starting with the best target."""
    terms = [term for _, term in equation]
    sign_counts = Counter(sign for sign, _ in equation)

    def compute_target_score(signed_term: tuple[int, Term]) -> tuple[bool, bool, bool, float, int]:
        sign, term = signed_term
        operand = make_operand(table, (1, term))
        is_running_total = table.previous_terms.get(term.cell) in terms
        # A computed column can become negative, and a small one would magnify the others' errors.
        has_negative_values = term.is_quantity and bool((operand.values < 0).any())
        magnitude = operand.tolerance if len(terms) > 2 else 0
        is_sum_of_others = sign_counts[sign] == 1
        return (
            is_running_total,
            has_negative_values,
            is_sum_of_others,
            magnitude,
            table.get_sampling_rank(term),
        )

    for target_sign, target in sorted(equation, key=compute_target_score, reverse=True):
        if target.is_column:
            addends = [(-target_sign * sign, term) for sign, term in equation if term is not target]
            yield Formula(target, _sort_addends(addends), target_sign * constant)


def _sort_addends(addends: list[tuple[int, Term]]) -> SignedTerms:
    """Sort for the rule's text: positive addends, then previous values, then times, then by column."""

    def get_sort_key(addend: tuple[int, Term]) -> tuple[int, bool, bool, int]:
        sign, term = addend
        return -sign, term.cell.source != "previous", term.metadata.kind != "time", term.cell.column

    return tuple(sorted(addends, key=get_sort_key))
