"""Impute cells uniformly at random within their domains, the rules and, if feasible, the privacy bounds."""

import numpy as np

from tabdit._data.encoded import EncodedTable
from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.propagation.propagator import ConstraintPropagator

MAX_CANDIDATES = 20


def find_candidates(program, cells):
    """Return the distinct values, within the privacy bounds, of each low-cardinality column."""
    candidates = {}
    for step in program.steps:
        values = np.unique(cells[:, step.column])
        low, high = step.privacy_bounds or (-MAX_ABS_CELL, MAX_ABS_CELL)
        if step.column != program.time_column and len(values) <= MAX_CANDIDATES:
            candidates[step.column] = values[(low <= values) & (values <= high)]
    return candidates


def narrow_bounds(low, high, target_low, target_high):
    """Return the intersection of the bounds with the target, or the bound nearest to the target."""
    return np.clip(target_low, low, high), np.clip(target_high, low, high)


def evaluate_optional(expression, context):
    return np.full(len(context.row), UNKNOWN) if expression is None else expression.evaluate(context)


def sample_cells(step, context, domain, candidates, default_range, rng):
    low = domain.low
    high = domain.high
    presence = domain.required_presence
    for rule in sorted(step.rules, key=lambda rule: not rule.is_exact):
        rule_low = evaluate_optional(rule.low, context)
        rule_high = evaluate_optional(rule.high, context)
        low, high = narrow_bounds(
            low, high, rule_low, np.where(is_finite(rule_high), rule_high, MAX_ABS_CELL)
        )
        presence = np.where(is_finite(presence), presence, evaluate_optional(rule.required_presence, context))
    sampling_range = narrow_bounds(low, high, *(step.privacy_bounds or default_range))
    cells = rng.integers(*sampling_range, endpoint=True)
    if candidates is not None:
        is_allowed = (low[:, None] <= candidates) & (candidates <= high[:, None])
        if domain.is_allowed is not None:
            is_allowed &= domain.is_allowed
        priorities = is_allowed * (1 + rng.random(is_allowed.shape))
        cells = np.where(is_allowed.any(axis=1), candidates[priorities.argmax(axis=1)], cells)
    return np.where(presence == 0, MISSING, cells)


def assert_domain_not_empty(domain, candidates):
    assert (domain.low <= domain.high).all()
    if domain.is_allowed is not None:
        is_within_bounds = (domain.low[:, None] <= candidates) & (candidates <= domain.high[:, None])
        assert ((domain.is_allowed & is_within_bounds).any(axis=1) | domain.is_allowed.all(axis=1)).all()


def impute_randomly(program, data, is_masked, seed=0):
    """Return `data` with the masked cells resampled, asserting that no domain is empty."""
    rng = np.random.default_rng(seed)
    cells = np.where(is_masked, UNKNOWN, data.cells)
    candidates = find_candidates(program, data.cells)
    finite_values = [values[is_finite(values)] for values in data.cells.T]
    value_ranges = [(values.min(), values.max()) for values in finite_values]
    propagator = ConstraintPropagator(
        program, cells.copy(), data.lengths, data.parents, candidates, is_imputing=True
    )
    previous = np.full((len(data.lengths), cells.shape[1]), UNKNOWN)
    latest = previous.copy()
    for position in range(data.lengths.max()):
        is_active = data.lengths > position
        rows = data.series_starts[is_active] + position
        context = RowContext(cells[rows], previous[is_active], latest[is_active], data.parents[is_active])
        for step in program.steps:
            column = step.column
            is_unobserved = is_masked[rows, column]
            if is_unobserved.any():
                domain = propagator.compute_domain(column, context, rows)
                assert_domain_not_empty(domain, candidates.get(column))
                sampled = sample_cells(
                    step, context, domain, candidates.get(column), value_ranges[column], rng
                )
                if column == program.time_column and propagator.calendar_solver is not None:
                    low = np.maximum(domain.low, context.latest[:, column])
                    sampled = propagator.calendar_solver.move_times(context, sampled, [(low, domain.high)])
                context.row[is_unobserved, column] = sampled[is_unobserved]
        cells[rows] = context.row
        previous[is_active] = context.row
        latest[is_active] = np.where(is_finite(context.row), context.row, context.latest)
    return EncodedTable(cells, data.lengths, data.parents, data.privacy_units)


def count_violations(program, data):
    """Return the number of violating rows for each rule that has any."""
    context = data.compute_context()
    rules = [rule for step in program.steps for rule in step.rules]
    counts = {
        rule.text or f"unlisted {index}": int((~rule.is_satisfied(context)).sum())
        for index, rule in enumerate(rules)
    }
    return {text: count for text, count in counts.items() if count}
