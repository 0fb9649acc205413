"""Restrict the lengths of series to those at which the series rules can hold."""

import math

import numpy as np

from tabdit._program.cells import MISSING, is_finite
from tabdit._program.model_spec import ModelSpec
from tabdit._program.series_rules import START_FUNCTIONS, ParentAggregate, UniqueKey
from tabdit._sampling.capacity import MAX_LENGTH
from tabdit._sampling.series.terminal_states import make_state_graph
from tabdit._sampling.series.uniqueness import list_key_cells


def compute_parent_counts(spec: ModelSpec, parent_cells: np.ndarray) -> np.ndarray:
    """Return the (parents,) row counts that (parents, columns) `parent_cells` state, or MISSING."""
    counts = np.full(len(parent_cells), MISSING)
    for rule in sorted(spec.parent_aggregates, key=lambda rule: rule.function == "count"):
        if rule.is_missing_if_empty:
            counts[parent_cells[:, rule.parent_column] == MISSING] = 0
        if rule.function == "count":
            values = rule.compute_values(parent_cells)
            is_invalid = is_finite(values) & ((values < 0) | (values > MAX_LENGTH))
            if is_invalid.any():
                raise ValueError(
                    f"A parent row states {values[is_invalid][0]:,} rows under the rule {rule.text!r}. "
                    f"Pass a number from 0 to {MAX_LENGTH:,}, or a missing value to let the model choose."
                )
            counts = np.where(is_finite(values), values, counts)
    return counts


def restrict_length_ranges(
    spec: ModelSpec,
    parent_cells: np.ndarray,
    length_ranges: tuple[np.ndarray, np.ndarray],
    uniforms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (parents,) minimum and maximum lengths, as near to `length_ranges` as the rules allow.

    Where a rule needs the exact length, the (parents,) `uniforms` select it from the range.
    """
    min_lengths, max_lengths = length_ranges
    if spec.has_exact_lengths:
        offsets = (uniforms * (max_lengths - min_lengths + 1)).astype(np.int64)
        min_lengths = np.minimum(min_lengths + offsets, max_lengths)
        max_lengths = min_lengths
    min_feasible, max_feasible = _compute_feasible_range(spec, parent_cells)
    min_lengths = min_lengths.clip(min_feasible, max_feasible)
    max_lengths = max_lengths.clip(min_feasible, max_feasible)

    if graph := make_state_graph(spec):
        path_lengths = graph.list_feasible_lengths(spec.length_classes.max_lengths[-1] + len(graph.states))
        if len(path_lengths):
            next_indices = np.searchsorted(path_lengths, min_lengths).clip(max=len(path_lengths) - 1)
            next_lengths = path_lengths[next_indices]
            has_path = (max_lengths == 0) | ((min_lengths <= next_lengths) & (next_lengths <= max_lengths))
            min_lengths = np.where(has_path, min_lengths, next_lengths)
            max_lengths = np.where(has_path, max_lengths, next_lengths)

    counts = compute_parent_counts(spec, parent_cells)
    has_count = is_finite(counts)
    return np.where(has_count, counts, min_lengths), np.where(has_count, counts, max_lengths)


def _compute_feasible_range(spec: ModelSpec, parent_cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (parents,) range of lengths, up to the longest length class."""
    longest_length = spec.length_classes.max_lengths[-1]
    for key in spec.series_rules:
        if isinstance(key, UniqueKey) and not key.is_per_time and not any(key.placeholder_codes):
            steps = [step for step in spec.program.steps if step.column in key.columns]
            if all(step.presence_field is None for step in steps):
                longest_length = min(longest_length, math.prod(map(len, list_key_cells(spec, key))))
    min_lengths = np.zeros(len(parent_cells))
    max_lengths = np.full(len(parent_cells), float(longest_length))
    for rule in spec.parent_aggregates:
        if rule.function != "count":
            rule_min_lengths, rule_max_lengths = _compute_aggregate_range(spec, rule, parent_cells)
            min_lengths = np.maximum(min_lengths, rule_min_lengths)
            max_lengths = np.minimum(max_lengths, rule_max_lengths)
    min_lengths = min_lengths.clip(max=longest_length)
    return min_lengths.astype(np.int64), np.maximum(max_lengths, min_lengths).astype(np.int64)


def _compute_aggregate_range(
    spec: ModelSpec, rule: ParentAggregate, parent_cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (parents,) range of lengths at which `rule` is attainable. The maximum may be infinite."""
    values = rule.compute_values(parent_cells)
    has_value = is_finite(values)
    is_sum = rule.function == "sum"
    is_nonempty = (
        has_value & ((values != 0) | (not is_sum) | rule.is_missing_if_empty) & (not rule.allows_empty)
    )
    starts = np.full_like(values, 0 if is_sum else MISSING)
    for other in spec.parent_aggregates:
        if other.column == rule.column and other.function == START_FUNCTIONS.get(rule.function):
            starts = other.compute_values(parent_cells)
    has_distance = has_value & is_finite(starts)
    distances = np.where(has_distance, values - starts, 0)

    # The number of increments that cover the distance. Without a sum, the first row has no increment.
    min_counts = (distances != 0).astype(float)
    max_counts = np.full(len(values), np.inf)
    if (increments := rule.increments) is not None:
        for sign, smallest, largest in (
            (1, increments.low, increments.high),
            (-1, -increments.high, -increments.low),
        ):
            if largest > 0:
                min_counts = np.maximum(min_counts, np.ceil(sign * distances / largest))
            if smallest > 0:
                max_counts = sign * distances // smallest
    first_row_count = 0 if is_sum else 1
    min_lengths = np.where(has_distance, min_counts + first_row_count, 0)
    return np.maximum(min_lengths, is_nonempty), np.where(has_distance, max_counts + first_row_count, np.inf)
