"""Evaluate expressions on intervals, forward and in reverse (the HC4-revise algorithm).

The forward pass bounds an expression's result, given the intervals of its cells. The reverse pass bounds the
cells, given a target interval for the result. Both may overestimate, but never exclude a feasible value.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from tabdit._program.arrays import Array
from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN
from tabdit._program.expressions import (
    Calendar,
    Cell,
    Coalesce,
    Constant,
    ConvertTimeGrid,
    Expression,
    Lookup,
    Product,
    Quotient,
    Sum,
)
from tabdit._program.propagation.intervals import (
    EMPTY_INTERVAL,
    EMPTY_LOW_BOUND,
    MAX_BOUND,
    UNBOUNDED_INTERVAL,
    Interval,
    make_point_interval,
)
from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    TimeGrid,
    convert_days_to_months,
    convert_months_to_days,
)

# Products saturate slightly early, because overflow is detected in floating point.
_MAX_EXACT_PRODUCT = 0.99 * MAX_BOUND
# Microseconds up to this magnitude convert to nanoseconds without overflow.
_MAX_NANOSECOND_GRID_INSTANT = MAX_BOUND // 1024
# The number of segments of a piecewise constant function that are scanned from each end of an interval.
_MAX_SCANNED_SEGMENTS = 32
_CALENDAR_PART_RANGES = {
    "hour": (0, 23),
    "weekday": (0, 6),
    "day": (1, 31),
    "month": (1, 12),
    "year": (-MAX_BOUND, MAX_BOUND),
}

CellIntervals = Iterator[tuple[Cell, Interval]]
Bounds = tuple[Array, Array]


class IntervalNode(NamedTuple):
    """The result of the forward pass over an expression."""

    interval: Interval
    # The reverse pass: from a target for the result to intervals for the cells. None if all are observed.
    narrow_inputs: Callable[[Interval], CellIntervals] | None = None
    null_value: Array = np.array([UNKNOWN])  # the sentinel that a null result has


def make_cell_node(cell: Cell, interval: Interval, null_value: Array) -> IntervalNode:
    """Return the leaf node of a cell that can be narrowed."""
    return IntervalNode(interval, lambda target: iter([(cell, target)]), null_value)


def evaluate_interval(expression: Expression, nodes: Mapping[Cell, IntervalNode]) -> IntervalNode:
    """Evaluate `expression` on the leaf `nodes`. The result is exact where all cells are observed."""
    match expression:
        case Cell():
            return nodes[expression]
        case Constant(value):
            return IntervalNode(make_point_interval(np.array([value])))
        case Sum(terms):
            return _make_sum_node(expression, [evaluate_interval(term, nodes) for _, term in terms])
        case Product(left, right):
            return _make_product_node(evaluate_interval(left, nodes), evaluate_interval(right, nodes))
        case Quotient(dividend, divisor):
            return _make_quotient_node(evaluate_interval(dividend, nodes), evaluate_interval(divisor, nodes))
        case Lookup(key):
            return _make_lookup_node(expression, evaluate_interval(key, nodes))
        case Calendar(time):
            return _make_calendar_node(expression, evaluate_interval(time, nodes))
        case ConvertTimeGrid(time):
            return _make_grid_conversion_node(expression, evaluate_interval(time, nodes))
        case Coalesce(primary, fallback):
            return _make_coalesce_node(evaluate_interval(primary, nodes), evaluate_interval(fallback, nodes))


def _add_saturating(left: Array, right: Array) -> Array:
    return np.minimum(np.maximum(left + right, -MAX_BOUND), MAX_BOUND)


def _multiply_saturating(left: Array, right: Array) -> Array:
    estimate = left * np.asarray(right, np.float64)
    saturated = np.where(estimate > 0, MAX_BOUND, -MAX_BOUND)
    return np.where(np.abs(estimate) < _MAX_EXACT_PRODUCT, left * right, saturated)


def _scale_bounds(interval: Interval, weight: int) -> Bounds:
    low = -interval.high if weight < 0 else interval.low
    high = -interval.low if weight < 0 else interval.high
    if abs(weight) == 1:
        return low, high
    return _multiply_saturating(low, abs(weight)), _multiply_saturating(high, abs(weight))


def _divide_rounding_up(dividend: Array, divisor: Array) -> Array:
    return -(-dividend // divisor)


def _make_arithmetic_node(
    inputs: Sequence[IntervalNode], low: Array, high: Array, invert: Callable[[int, Interval], Bounds]
) -> IntervalNode:
    """Return the node of an operation that is null if any input is, and otherwise from `low` to `high`.

    `invert(index, target)` bounds `inputs[index]`, given that the result is a finite value in `target`.
    """
    nullable_masks = [node.interval.is_nullable for node in inputs]
    has_value = reduce(np.logical_and, (node.interval.has_value for node in inputs))
    result = Interval(np.where(has_value, low, EMPTY_LOW_BOUND), high, reduce(np.logical_or, nullable_masks))

    def narrow_inputs(target: Interval) -> CellIntervals:
        target = target.intersect_intervals(result)
        for index, node in enumerate(inputs):
            if node.narrow_inputs is None:
                continue
            input_low, input_high = invert(index, target)
            input_low = np.where(target.has_value, input_low, EMPTY_LOW_BOUND)
            # If another input can satisfy the target by being null, this one is unconstrained.
            other_masks = nullable_masks[:index] + nullable_masks[index + 1 :]
            is_unconstrained = target.is_nullable & reduce(np.logical_or, other_masks, np.False_)
            input_low = np.where(is_unconstrained, -MAX_BOUND, input_low)
            input_high = np.where(is_unconstrained, MAX_BOUND, input_high)
            yield from node.narrow_inputs(Interval(input_low, input_high, target.is_nullable))

    can_narrow = any(node.narrow_inputs for node in inputs)
    return IntervalNode(result, narrow_inputs if can_narrow else None)


def _make_sum_node(expression: Sum, inputs: Sequence[IntervalNode]) -> IntervalNode:
    weights = [weight for weight, _ in expression.terms]
    divisor = expression.divisor
    term_bounds = [_scale_bounds(node.interval, weight) for node, weight in zip(inputs, weights, strict=True)]

    def sum_bounds(bounds: list[Bounds]) -> Bounds:
        low = high = expression.constant
        for term_low, term_high in bounds:
            low = _add_saturating(low, term_low)
            high = _add_saturating(high, term_high)
        return low, high

    def invert(index: int, target: Interval) -> Bounds:
        total_low, total_high = _scale_bounds(target, divisor)
        others_low, others_high = sum_bounds(term_bounds[:index] + term_bounds[index + 1 :])
        term_low = _add_saturating(total_low, -others_high)
        # The floor division discards a remainder of up to `divisor - 1`.
        term_high = _add_saturating(total_high, divisor - 1 - others_low)
        weight = weights[index]
        if weight < 0:
            return _divide_rounding_up(-term_high, -weight), -term_low // -weight
        return _divide_rounding_up(term_low, weight), term_high // weight

    low, high = sum_bounds(term_bounds)
    return _make_arithmetic_node(inputs, low // divisor, high // divisor, invert)


def _multiply_intervals(left: Interval, right: Interval) -> Bounds:
    corners = [
        _multiply_saturating(left_bound, right_bound)
        for left_bound in (left.low, left.high)
        for right_bound in (right.low, right.high)
    ]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _solve_for_factor(factor: Interval, other: Interval, product: Interval) -> Bounds:
    """Return the hull of the solutions in `factor` for a zero, a positive and a negative `other` factor."""
    hull = factor.select_where(other.contains_zero & product.contains_zero, EMPTY_INTERVAL)
    for sign in (1, -1):
        product_low, product_high = _scale_bounds(product, sign)
        other_low, other_high = _scale_bounds(other, sign)
        min_divisor = np.maximum(other_low, 1)
        max_divisor = np.maximum(other_high, 1)
        low = -np.maximum(-product_low // min_divisor, -product_low // max_divisor)
        high = np.maximum(product_high // min_divisor, product_high // max_divisor)
        quotient = factor.intersect_intervals(Interval(low, high, is_nullable=False))
        hull = hull.compute_hull(quotient, where=other_high > 0)
    return hull.low, hull.high


def _make_product_node(left: IntervalNode, right: IntervalNode) -> IntervalNode:
    factors = (left.interval, right.interval)

    def invert(index: int, target: Interval) -> Bounds:
        return _solve_for_factor(factors[index], factors[1 - index], target)

    return _make_arithmetic_node([left, right], *_multiply_intervals(*factors), invert)


def _make_quotient_node(dividend: IntervalNode, divisor: IntervalNode) -> IntervalNode:
    """A divisor that can be nonzero is assumed to be, because a null result would constrain nothing."""
    is_zero = (divisor.interval.low == 0) & (divisor.interval.high == 0)
    divisors = EMPTY_INTERVAL._replace(is_nullable=np.True_).select_where(is_zero, divisor.interval)
    hull = EMPTY_INTERVAL
    for sign in (1, -1):
        divisor_bounds = _scale_bounds(divisors, sign)
        corners = [
            dividend_bound // np.maximum(divisor_bound, 1)
            for dividend_bound in _scale_bounds(dividend.interval, sign)
            for divisor_bound in divisor_bounds
        ]
        quotients = Interval(reduce(np.minimum, corners), reduce(np.maximum, corners), is_nullable=False)
        hull = hull.compute_hull(quotients, where=divisor_bounds[1] > 0)

    def invert(index: int, target: Interval) -> Bounds:
        # The floor division discards a fraction below 1.
        ratios = target._replace(high=_add_saturating(target.high, 1))
        if index == 0:
            return _multiply_intervals(ratios, divisors)
        return _solve_for_factor(divisors, ratios, dividend.interval)

    return _make_arithmetic_node([dividend, divisor._replace(interval=divisors)], hull.low, hull.high, invert)


def _compute_instant_bounds(grid: TimeGrid, interval: Interval) -> Bounds:
    """Convert an interval of grid indices to microseconds, clipped so that they do not overflow."""
    if grid.unit == "ns":
        index_range = (-MAX_BOUND, MAX_BOUND)
    else:
        index_range = grid.round_down_to_index(np.array([-MAX_ABS_CELL, MAX_ABS_CELL]))
    low = np.clip(interval.low, *index_range)
    high = np.clip(interval.high, *index_range)
    return grid.to_instants(low), grid.to_instants(high)


def _make_grid_conversion_node(conversion: ConvertTimeGrid, time: IntervalNode) -> IntervalNode:
    source_grid = conversion.source_grid
    target_grid = conversion.target_grid
    max_instant = _MAX_NANOSECOND_GRID_INSTANT if target_grid.unit == "ns" else MAX_BOUND
    first_instants, last_instants = _compute_instant_bounds(source_grid, time.interval)
    low = conversion.round_to_target_index(first_instants.clip(-max_instant, max_instant))
    high = conversion.round_to_target_index(last_instants.clip(-max_instant, max_instant))

    def find_first_source_index(target_indices: Array) -> Array:
        if conversion.should_round_up:
            return source_grid.round_up_to_index(target_grid.to_instants(target_indices - 1) + 1)
        return source_grid.round_up_to_index(target_grid.to_instants(target_indices))

    def invert(_: int, target: Interval) -> Bounds:
        return find_first_source_index(target.low), find_first_source_index(target.high + 1) - 1

    return _make_arithmetic_node([time], low, high, invert)


def _make_piecewise_node(
    key: IntervalNode,
    segment_bounds: Bounds,
    *,
    get_segment_starts: Callable[[Array], Array],
    get_segment_values: Callable[[Array], Array],
    value_range: Interval,
    null_key_result: Array,
) -> IntervalNode:
    """Return the node of a function of `key` that is constant on consecutively numbered segments.

    `segment_bounds` are the segments of the key's low and high bound. `value_range` is the range of the
    whole function, which is used where the key covers too many segments to scan.
    """
    first_segments, last_segments = segment_bounds
    segment_counts = np.where(key.interval.has_value, last_segments - first_segments + 1, 0)
    offsets = np.arange(min(segment_counts.max(initial=1), _MAX_SCANNED_SEGMENTS))
    leading_segments = np.minimum(first_segments[..., None] + offsets, last_segments[..., None])
    leading_values = get_segment_values(leading_segments)  # (rows, offsets)

    result = _compute_value_range(leading_values)
    if len(offsets) == _MAX_SCANNED_SEGMENTS:
        result = result.select_where(segment_counts <= _MAX_SCANNED_SEGMENTS, value_range)
    result = result.select_where(segment_counts > 0, EMPTY_INTERVAL)
    if key.interval.is_nullable.any():
        result = result.compute_hull(make_point_interval(null_key_result), where=key.interval.is_nullable)

    def narrow_inputs(target: Interval) -> CellIntervals:
        """Trim the segments whose value is outside `target` from both ends of the key's interval."""
        assert key.narrow_inputs
        row_targets = Interval._make(np.asarray(array)[..., None] for array in target)
        trailing_segments = np.maximum(last_segments[..., None] - offsets, first_segments[..., None])
        is_leading_match = row_targets.contains_cells(leading_values)
        is_trailing_match = row_targets.contains_cells(get_segment_values(trailing_segments))
        # Without a match, the bound moves to the first segment that was not scanned.
        first_matches = np.where(is_leading_match, leading_segments, leading_segments[..., -1:] + 1)
        last_matches = np.where(is_trailing_match, trailing_segments, trailing_segments[..., -1:] - 1)
        low = get_segment_starts(first_matches.min(axis=-1))
        high = get_segment_starts(last_matches.max(axis=-1) + 1) - 1
        return key.narrow_inputs(Interval(low, high, target.contains_cells(null_key_result)))

    return IntervalNode(result, narrow_inputs if key.narrow_inputs else None)


def _compute_value_range(values: np.ndarray) -> Interval:
    """Return the hull of `values` over their last axis."""
    points = make_point_interval(values)
    return Interval(points.low.min(axis=-1), points.high.max(axis=-1), points.is_nullable.any(axis=-1))


@lru_cache(maxsize=256)
def _compute_lookup_segments(lookup: Lookup) -> tuple[np.ndarray, np.ndarray, Interval]:
    """Split the keys into runs of equal values. Return the runs' edges, their values and the range."""
    keys = np.array(lookup.keys, np.int64)
    breakpoints = np.unique(np.concatenate([[MISSING], keys, keys + 1]))
    values = lookup.map_keys(breakpoints)
    is_run_start = np.append(True, values[1:] != values[:-1])
    starts = np.append(breakpoints[is_run_start], EMPTY_LOW_BOUND)
    return starts, values[is_run_start], _compute_value_range(values)


def _make_lookup_node(lookup: Lookup, key: IntervalNode) -> IntervalNode:
    starts, values, value_range = _compute_lookup_segments(lookup)

    def find_segments(keys: Array) -> Array:
        return starts[1:-1].searchsorted(keys, "right")

    return _make_piecewise_node(
        key,
        (find_segments(key.interval.low), find_segments(key.interval.high)),
        get_segment_starts=starts.take,
        get_segment_values=values.take,
        value_range=value_range,
        null_key_result=values[find_segments(key.null_value)],
    )


def _make_calendar_node(calendar: Calendar, time: IntervalNode) -> IntervalNode:
    """Treat a calendar part as constant on hours, days or months, counted from 1970."""
    is_monthly = calendar.part in ("month", "year")
    unit_microseconds = MICROSECONDS_PER_HOUR if calendar.part == "hour" else MICROSECONDS_PER_DAY

    def to_periods(instants: Array) -> Array:
        units = instants // unit_microseconds
        return convert_days_to_months(units) if is_monthly else units

    def to_instants(periods: Array) -> Array:
        units = convert_months_to_days(periods) if is_monthly else periods
        return units * unit_microseconds

    first_instants, last_instants = _compute_instant_bounds(calendar.time_grid, time.interval)
    instant_grid = TimeGrid("us")
    return _make_piecewise_node(
        time,
        (to_periods(first_instants), to_periods(last_instants)),
        get_segment_starts=lambda periods: calendar.time_grid.round_up_to_index(to_instants(periods)),
        get_segment_values=lambda periods: instant_grid.get_calendar_part(
            to_instants(periods), calendar.part
        ),
        value_range=Interval(*_CALENDAR_PART_RANGES[calendar.part], is_nullable=False),
        null_key_result=np.array([UNKNOWN]),
    )


def _make_coalesce_node(primary: IntervalNode, fallback: IntervalNode) -> IntervalNode:
    uses_fallback = primary.interval.is_nullable
    result = primary.interval._replace(is_nullable=np.zeros_like(uses_fallback))
    if uses_fallback.any():
        result = result.compute_hull(fallback.interval, where=uses_fallback)

    def narrow_inputs(target: Interval) -> CellIntervals:
        if primary.narrow_inputs:
            can_fallback_match = fallback.interval.intersect_intervals(target).is_satisfiable
            yield from primary.narrow_inputs(target._replace(is_nullable=can_fallback_match))
        if fallback.narrow_inputs:
            can_primary_match = primary.interval.intersect_intervals(target).has_value
            yield from fallback.narrow_inputs(UNBOUNDED_INTERVAL.select_where(can_primary_match, target))

    can_narrow = primary.narrow_inputs or fallback.narrow_inputs
    return IntervalNode(result, narrow_inputs if can_narrow else None, fallback.null_value)
