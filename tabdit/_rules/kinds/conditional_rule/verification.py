"""Find all values of a key under which a rule holds, and test whether the key matters."""

from dataclasses import dataclass

import numpy as np

from tabdit._privacy.support import count_support
from tabdit._program.cells import MISSING, is_finite
from tabdit._program.rule import Rule
from tabdit._rules.candidates import (
    MAX_VIOLATION_RATE,
    NullModel,
    RuleCandidate,
    RuleEvaluation,
    measure_violations,
)
from tabdit._rules.kinds.conditional_rule.candidate import ConditionalRule
from tabdit._rules.kinds.conditional_rule.conditions import Condition
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.significance import verify_candidate
from tabdit._rules.terms import Term

# A rule that the other rows violate less often than this describes a tail, not a condition.
_MIN_OUTSIDE_VIOLATION_RATE = 0.2
# A value is not listed if all of its rows would satisfy the rule by chance with this probability.
_MAX_CHANCE_PROBABILITY = 1e-3
# With more values than this, the complement is listed if it is shorter.
_MAX_PREFERRED_VALUES = 4
_MAX_LISTED_VALUES = 12


@dataclass(frozen=True)
class _Outcomes:
    """The (rows,) masks of the rows that a rule applies to, and of those that violate it."""

    is_applicable: np.ndarray
    is_violated: np.ndarray


def verify_under_condition(
    inner: RuleCandidate, rule: Rule, key: Term, table: DiscoveryTable
) -> RuleEvaluation | None:
    """Return `inner` under the widest condition on `key`, if it is significant. `rule` is its fitted form."""
    is_applicable, _ = measure_violations(rule, table.context)
    outcomes = _Outcomes(is_applicable, ~rule.is_satisfied(table.context))
    # A bound with exceptions cannot be distinguished from a difference in distribution.
    max_violation_rate = MAX_VIOLATION_RATE if rule.low and rule.high else 0
    condition = _fit_condition(key, outcomes, max_violation_rate, table)
    if condition is None:
        return None
    null_model = _estimate_key_null(condition, outcomes, table)
    return verify_candidate(ConditionalRule(inner, condition, null_model), table)


def _fit_condition(
    key: Term, outcomes: _Outcomes, max_violation_rate: float, table: DiscoveryTable
) -> Condition | None:
    key_cells = table.get_cells(key)[outcomes.is_applicable]
    values, support = count_support(key_cells, table.get_privacy_units(key)[outcomes.is_applicable])
    value_indices = np.searchsorted(values, key_cells)
    row_counts = np.bincount(value_indices)
    violation_counts = np.bincount(value_indices, outcomes.is_violated[outcomes.is_applicable])
    is_failing = violation_counts > max_violation_rate * row_counts
    if not is_failing.any():
        return None
    outside_rate = violation_counts[is_failing].sum() / row_counts[is_failing].sum()
    if outside_rate < _MIN_OUTSIDE_VIOLATION_RATE:
        return None

    is_releasable = table.policy.select_categories(support) | (values == MISSING)
    is_releasable &= values != key.metadata.placeholder_code
    has_evidence = (1 - outside_rate) ** row_counts < _MAX_CHANCE_PROBABILITY
    is_included = ~is_failing & has_evidence & is_releasable
    included_count = is_included.sum()
    is_complement_shorter = included_count > max(_MAX_PREFERRED_VALUES, is_failing.sum())
    is_inverted = bool(is_complement_shorter and is_releasable[is_failing].all())
    listed_values = values[is_failing if is_inverted else is_included]
    if not 0 < len(listed_values) <= _MAX_LISTED_VALUES:
        return None
    return Condition(key, tuple(listed_values.tolist()), is_inverted)


def _estimate_key_null(condition: Condition, outcomes: _Outcomes, table: DiscoveryTable) -> NullModel:
    """Return the null model in which the violations are independent of the condition."""
    rows = np.flatnonzero(outcomes.is_applicable)
    meets_condition = is_finite(condition.guard.evaluate(table.context))[rows]
    is_violated = outcomes.is_violated[rows]
    # One of the two with independent rows is enough to make each row an independent trial.
    design_effect = min(table.estimate_design_effect(mask, rows) for mask in (meets_condition, is_violated))
    return NullModel(meets_condition.sum() / design_effect, float(is_violated.mean()))
