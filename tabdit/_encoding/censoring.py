"""Measure whether series stop before the cutoff, or are active until it."""

import numpy as np

from tabdit._data.encoded import EncodedTable
from tabdit._data.store import iter_blocks
from tabdit._encoding.length_classes import fit_geometric_classes
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import is_finite
from tabdit._program.censoring import Censoring
from tabdit._program.model_spec import ModelSpec
from tabdit._program.time_fields import compute_mean_code
from tabdit._program.vocabulary import Vocabulary

# The next-event model needs a validation set, and a group of lengths needs a reliable fraction.
_MIN_SERIES_COUNT = 20
_MIN_GROUP_SIZE = 30
_GEOMETRIC_EDGE_COUNT = 28
_MAX_EDGE_RATIO = 10_000
# A time delta with this fraction of the rows is a bin of its own.
_MIN_POINT_MASS_FRACTION = 0.05
# Time deltas that reach this fraction of the observed period are limited by that period.
_MIN_OPEN_TAIL_FRACTION = 0.5
# A series is active at the cutoff if its inactivity is within both of these limits.
_MAX_INACTIVE_MEAN_DELTAS = 10
_MAX_INACTIVE_PERIOD_FRACTION = 0.25
_MIN_ACTIVE_FRACTION = 0.95


def fit_censoring(spec: ModelSpec, table: EncodedTable, policy: PrivacyPolicy) -> Censoring | None:
    """Return the censoring of the series in `table`, or None if they have no time or are too few."""
    vocabulary = spec.time_delta_vocabulary
    time_column = spec.program.time_column
    time_range = spec.program.time_range
    if vocabulary is None or time_column is None or time_range is None or vocabulary.high <= 0:
        return None
    entities = np.flatnonzero(table.lengths)
    first_times, last_times = _read_time_ranges(table, entities, time_column)
    has_time = is_finite(last_times)
    entities = entities[has_time]
    privacy_units = table.entity_units[entities]
    if len(np.unique(privacy_units)) < max(_MIN_SERIES_COUNT, policy.min_range_support):
        return None

    start, cutoff = time_range
    period = cutoff - start
    inactivities = (cutoff - last_times[has_time]).clip(min=0)
    has_open_tail = vocabulary.high >= _MIN_OPEN_TAIL_FRACTION * period
    has_stopped_series = policy.has_support(privacy_units[inactivities > vocabulary.high])
    delta_edges = _choose_delta_edges(vocabulary) if has_open_tail or has_stopped_series else ()

    lengths = table.lengths[entities]
    durations = np.where(is_finite(first_times), last_times - first_times, 0)[has_time]
    min_lengths = _group_lengths(lengths, privacy_units, policy)
    groups = np.searchsorted(min_lengths, lengths, side="right") - 1
    max_inactivities: list[int | None] = []
    for group in range(len(min_lengths)):
        is_member = groups == group
        total_duration = durations[is_member].sum(dtype=float) + compute_mean_code(vocabulary)
        mean_delta = total_duration / ((lengths[is_member] - 1).sum() + 1)
        limit = min(_MAX_INACTIVE_MEAN_DELTAS * mean_delta, _MAX_INACTIVE_PERIOD_FRACTION * period)
        is_active = is_member & (inactivities <= limit)
        is_censored = is_active.sum() >= _MIN_ACTIVE_FRACTION * is_member.sum()
        if is_censored and policy.has_support(privacy_units[is_active]):
            max_inactivities.append(
                policy.estimate_bounds(inactivities[is_active], privacy_units[is_active])[1]
            )
        else:
            max_inactivities.append(None)
    return Censoring(delta_edges, has_open_tail, tuple(min_lengths), tuple(max_inactivities))


def _read_time_ranges(
    table: EncodedTable, entities: np.ndarray, time_column: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row's time and the last finite time of each of the non-empty `entities`."""
    first_times = np.empty(len(entities), np.int64)
    last_times = np.empty(len(entities), np.int64)
    series_starts = table.series_starts
    for block in iter_blocks(len(entities), table.row_width):
        first_times[block] = table.take_rows(series_starts[entities[block]])[:, time_column]
        context = table.get_context(table.segments.ends[entities[block]] - 1)
        last_times[block] = np.maximum(context.row[:, time_column], context.latest[:, time_column])
    return first_times, last_times


def _choose_delta_edges(vocabulary: Vocabulary) -> tuple[int, ...]:
    """Return geometrically spaced edges within the bounds of the time deltas' `vocabulary`."""
    low = max(vocabulary.low, 0)
    end = vocabulary.high + 1
    edges = {low, end}
    geometric_edges = np.geomspace(max(low, 1, end / _MAX_EDGE_RATIO), end, _GEOMETRIC_EDGE_COUNT)
    edges.update(int(edge) for edge in geometric_edges[:-1].round())
    min_count = _MIN_POINT_MASS_FRACTION * sum(vocabulary.token_counts)
    for delta, count in zip(vocabulary.exact_values, vocabulary.token_counts, strict=False):
        if count >= min_count and delta >= low:
            edges.update((delta, delta + 1))
    return tuple(sorted(edges))


def _group_lengths(lengths: np.ndarray, privacy_units: np.ndarray, policy: PrivacyPolicy) -> list[int]:
    """Return the ascending minimum lengths of groups of length classes, for (series,) positive `lengths`."""
    min_lengths: list[int] = []
    grouped_count = 0
    for max_length in reversed(fit_geometric_classes(lengths, policy, privacy_units).max_lengths[:-1]):
        longer_count = int((lengths > max_length).sum())
        if min(longer_count - grouped_count, len(lengths) - longer_count) >= _MIN_GROUP_SIZE:
            min_lengths.insert(0, max_length + 1)
            grouped_count = longer_count
    return [1, *min_lengths]
