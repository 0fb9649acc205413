"""Test a rule candidate against the null hypothesis that its columns are independent."""

import math

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from tabdit._program.expressions import Cell
from tabdit._rules.candidates import (
    MAX_VIOLATION_RATE,
    NullModel,
    Precedence,
    RuleCandidate,
    RuleEvaluation,
    evaluate_candidate,
    measure_violations,
)
from tabdit._rules.search_table import DiscoveryTable

# Violations must be this many times more frequent under the null model than in the data.
_MIN_NULL_RATE_RATIO = 10
# The probability that a table of independent columns yields a rule of any one kind.
_SIGNIFICANCE_LEVEL = 1e-3
# Keeps the divergence finite when every permuted row violates the rule.
_MIN_NULL_SUCCESS_PROBABILITY = 1e-3
_MAX_SERIES_TEST_ROWS = 100_000
_PERMUTATION_COUNT = 5


def verify_candidate(candidate: RuleCandidate, table: DiscoveryTable) -> RuleEvaluation | None:
    """Evaluate `candidate` on all rows. Return None unless it is significant."""
    evaluation = evaluate_candidate(candidate, table)
    return evaluation if evaluation and is_significant(evaluation, table) else None


def is_significant(evaluation: RuleEvaluation, table: DiscoveryTable) -> bool:
    """Return whether the rule has enough support, and too few violations to be due to chance."""
    if evaluation.violation_rate > MAX_VIOLATION_RATE:
        return False
    # One long series can have nearly all rows, and a constant that fits only those would disclose its value.
    is_supporting = evaluation.is_applicable
    if not evaluation.is_exact:
        is_supporting = is_supporting & evaluation.rule.is_satisfied(table.context)
    if not table.has_min_support(is_supporting):
        return False

    null_model = evaluation.fitted_rule.null_model or _estimate_row_null(evaluation, table)
    if _can_reject_null(null_model, evaluation, table):
        return True
    if evaluation.fitted_rule.null_model:
        return False
    parent_cells = [term.cell for term in evaluation.candidate.terms if term.cell.source == "parent"]
    is_inequality = evaluation.fitted_rule.precedence is Precedence.INEQUALITY
    if not (is_inequality and evaluation.is_exact and parent_cells):
        return False
    return _can_reject_null(_estimate_series_null(evaluation, parent_cells[0], table), evaluation, table)


def _can_reject_null(null_model: NullModel, evaluation: RuleEvaluation, table: DiscoveryTable) -> bool:
    """Compare the Chernoff bound on the binomial tail with a Bonferroni-corrected significance level."""
    observed_rate = evaluation.violation_rate
    null_rate = null_model.violation_probability
    if null_rate <= _MIN_NULL_RATE_RATIO * observed_rate:
        return False
    null_success_rate = max(1 - null_rate, _MIN_NULL_SUCCESS_PROBABILITY)
    divergence = rel_entr(observed_rate, null_rate) + rel_entr(1 - observed_rate, null_success_rate)
    trial_count = null_model.trial_count - evaluation.fitted_rule.parameter_count

    rule_column_count = len({term.base_cell for term in evaluation.candidate.terms})
    table_column_count = len(table.column_terms) + len(table.parent_terms)
    log_hypothesis_count = rule_column_count * math.log(2 * table_column_count)
    return bool(trial_count * divergence > log_hypothesis_count - math.log(_SIGNIFICANCE_LEVEL))


def _estimate_row_null(evaluation: RuleEvaluation, table: DiscoveryTable) -> NullModel:
    """Permute each term's column. Every term must matter, so the lowest violation rate is used."""
    violation_rates = []
    for cell in dict.fromkeys(term.cell for term in evaluation.candidate.terms):
        with table.shuffle_column(cell) as context:
            _, violation_rate = measure_violations(evaluation.fitted_rule.rule, context)
        violation_rates.append(violation_rate)
    return NullModel(_estimate_trial_count(evaluation, table), min(violation_rates))


def _estimate_trial_count(evaluation: RuleEvaluation, table: DiscoveryTable) -> float:
    """Return the effective number of independent rows among the applicable ones."""
    terms = evaluation.candidate.terms
    rule = evaluation.fitted_rule.rule
    is_applicable = evaluation.is_applicable
    # One column with independent rows is enough to make each row an independent trial.
    design_effect = min(
        1 if term.cell.source == "previous" else table.get_design_effect(term.cell) for term in terms
    )
    bound = rule.low or rule.high
    if evaluation.fitted_rule.precedence is Precedence.INEQUALITY and bound:
        # The difference of two autocorrelated columns can still be independent from row to row.
        slack = table.context.row[:, rule.column] - bound.evaluate(table.context)
        slack_effect = table.estimate_design_effect(slack[is_applicable], np.flatnonzero(is_applicable))
        design_effect = min(design_effect, slack_effect)
    trial_count = int(is_applicable.sum()) / design_effect
    for term in terms:
        if term.derivation == "cycle":
            # Each distinct time is one trial of a calendar rule, however many entities have it.
            times = term.cell.evaluate(table.context)[is_applicable]
            trial_count = min(trial_count, len(pd.unique(times)))
    return trial_count


def _estimate_series_null(evaluation: RuleEvaluation, parent_cell: Cell, table: DiscoveryTable) -> NullModel:
    """Permute a parent column between series, and count each series as one trial.

    With another parent, few rows may violate an inequality although most series have one that does.
    """
    rows = np.flatnonzero(evaluation.is_applicable)[:_MAX_SERIES_TEST_ROWS]
    context = table.select_rows(rows)
    rng = np.random.default_rng(0)
    _, first_rows, series_indices = np.unique(
        table.entity_indices[rows], return_index=True, return_inverse=True
    )
    parent_column = parent_cell.evaluate(context)  # a view of `context`
    series_values = parent_column[first_rows]
    violating_series_counts = []
    for _ in range(_PERMUTATION_COUNT):
        parent_column[:] = rng.permutation(series_values)[series_indices]
        is_violated = ~evaluation.fitted_rule.rule.is_satisfied(context)
        violating_series_counts.append(len(pd.unique(series_indices[is_violated])))
    series_count = len(series_values)
    return NullModel(series_count, float(np.mean(violating_series_counts)) / series_count)
