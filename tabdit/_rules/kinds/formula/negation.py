"""Find the column that decides the sign of an addend, such as the type of a transaction."""

import numpy as np
import pandas as pd

from tabdit._privacy.support import count_support
from tabdit._program.cells import MISSING
from tabdit._rules.candidates import MAX_VIOLATION_RATE
from tabdit._rules.kinds.formula.candidate import Formula, Negation
from tabdit._rules.kinds.formula.operands import Operand, evaluate_signed_sum
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term


def fit_negated_formula(left: Operand, right: Operand, table: DiscoveryTable) -> Formula | None:
    """Return `left = right, negated where ...`, if the magnitudes agree and a column explains the sign."""
    has_equal_magnitude = np.abs(np.abs(left.values) - np.abs(right.values)) <= left.tolerance
    is_nonzero = np.abs(left.values) + np.abs(right.values) > 0
    if has_equal_magnitude[is_nonzero].mean() < 1 - 2 * MAX_VIOLATION_RATE or not (left.values < 0).any():
        return None
    key = _find_sign_key(left.values * right.values, table)
    if key is None:
        return None
    left_values = evaluate_signed_sum(left.signed_terms, table.context)
    right_values = evaluate_signed_sum(right.signed_terms, table.context)
    negated_values = _find_negated_values(key, left_values * right_values, table)
    if not negated_values:
        return None
    subtracted_terms = [(1, term) for _, term in left.signed_terms[1:]]
    addends = (*subtracted_terms, *right.signed_terms)
    return Formula(left.first_term, addends, negation=Negation(key, negated_values))


def _find_sign_key(products: np.ndarray, table: DiscoveryTable) -> Term | None:
    """Return the column that best predicts the sign of the (subsample rows,) `products`."""
    rows = np.flatnonzero(np.abs(products) > 0)
    is_negative = pd.Series(products[rows] < 0)
    best_key = None
    # A key must at least halve the errors of always predicting the majority sign.
    min_error_count = min(is_negative.sum(), (~is_negative).sum()) / 2
    for key in sorted(table.list_varying_terms(), key=table.get_cardinality):
        if not table.can_list_values(key):
            continue
        negative_rates = is_negative.groupby(table.get_subsample_cells(key)[rows]).transform("mean")
        error_count = ((negative_rates > 0.5) != is_negative).sum()
        if error_count < min_error_count:
            best_key = key
            min_error_count = error_count
    return best_key


def _find_negated_values(key: Term, products: np.ndarray, table: DiscoveryTable) -> tuple[int, ...]:
    """Return the releasable cells of `key` for which most of the (rows,) `products` are negative."""
    cells = table.get_cells(key)
    values, support = count_support(cells, table.get_privacy_units(key))
    sign_sums = np.bincount(np.searchsorted(values, cells), np.sign(np.nan_to_num(products)))
    is_releasable = table.policy.select_categories(support) | (values == MISSING)
    return tuple(values[(sign_sums < 0) & is_releasable].tolist())
