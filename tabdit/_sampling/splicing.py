"""Sample the segments of a very long series in parallel, and splice them where they have converged.

Each segment starts without history, and runs on into the next one with the same random numbers for each row.
A decoder that forgets its past then brings both to the same values. Once they agree, the earlier segment
stops, and the later one continues it. Segments that never agree, as in a random walk, are overwritten.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from tabdit._program.cells import UNKNOWN, RowContext, is_finite
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import FieldQuery
from tabdit._program.segments import Segments
from tabdit._sampling.autoregressive.row_loop import GenerationRequest
from tabdit._sampling.series.constraint import SeriesConstraint

_MIN_SEGMENT_ROWS = 2048
# A row of this many segments takes little longer than a row of one.
_MAX_SEGMENT_COUNT = 48
# Two segments agree if, in each column and over this many rows, their distance is at most this fraction of
# the distance between consecutive rows.
_MATCH_ROWS = 64
_MAX_DISTANCE_RATIO = 0.5
_MATCH_INTERVAL_ROWS = 16
# If most segments overlap by this many rows and still disagree, the first of those finishes the series alone.
_MAX_OVERLAP_ROWS = 2048

# Returns the (batch,) lengths and the (rows, columns) cells of a request under a constraint.
RequestGenerator = Callable[[GenerationRequest, SeriesConstraint | None], tuple[np.ndarray, np.ndarray]]


def should_splice(spec: ModelSpec, request: GenerationRequest) -> bool:
    has_long_series = request.min_lengths.max() >= 2 * _MIN_SEGMENT_ROWS
    return spec.allows_splicing and request.is_position_free and bool(has_long_series)


def generate_spliced_series(
    spec: ModelSpec, request: GenerationRequest, generate: RequestGenerator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (batch,) lengths and the (rows, columns) cells of a request with one observed row."""
    splicer = _Splicer(spec, request)
    series = splicer.series_indices
    offsets = splicer.offsets
    first_rows = np.where(offsets[:, None, None] == 0, request.observed_cells[series], UNKNOWN)
    if spec.program.time_column is not None:
        assert spec.time_delta_vocabulary is not None
        single_rows = np.ones_like(request.max_lengths)
        _, cells = generate(
            replace(request, min_lengths=single_rows, max_lengths=single_rows, should_force_length=True), None
        )
        first_times = cells[series, spec.program.time_column]
        first_rows[:, 0, spec.program.time_column] = first_times + offsets * spec.time_delta_vocabulary.low
    device_series = torch.as_tensor(series, device=request.seeds.device)
    segment_request = replace(
        request,
        seeds=request.seeds[device_series],
        min_lengths=request.min_lengths[series] - offsets,
        max_lengths=request.max_lengths[series] - offsets,
        parents=request.parents[device_series],
        parent_cells=request.parent_cells[series],
        observed_cells=first_rows,
        matches_parent=None,
        noise_offsets=offsets,
    )
    segment_lengths, _ = generate(segment_request, splicer)
    return splicer.collect_series(segment_lengths)


class _Splicer(SeriesConstraint):
    """Writes each segment's rows over those of later segments. Segments are ordered by descending length."""

    def __init__(self, spec: ModelSpec, request: GenerationRequest) -> None:
        segment_counts = (request.min_lengths // _MIN_SEGMENT_ROWS).clip(1, _MAX_SEGMENT_COUNT)
        segments = Segments(segment_counts)
        strides = request.min_lengths // segment_counts
        offsets = segments.positions * strides[segments.indices]
        order = np.argsort(offsets - request.max_lengths[segments.indices], kind="stable")
        self.series_indices = segments.indices[order]
        self.offsets = offsets[order]  # of each segment's first row in its series

        self._segment_counts = segment_counts
        self._strides = strides[self.series_indices]
        self._min_lengths = request.min_lengths[self.series_indices]
        self._series_rows = Segments(request.max_lengths)
        self._first_rows = self._series_rows.starts[self.series_indices] + self.offsets
        self._is_ordered = _find_ordered_columns(spec)
        column_count = len(self._is_ordered)
        self._cells = np.full((request.max_lengths.sum(), column_count), UNKNOWN)
        self._overwritten_cells = np.full((len(order), _MATCH_ROWS, column_count), UNKNOWN)
        self._is_running = np.ones(len(order), bool)
        self._is_spliced = np.zeros(len(order), bool)
        self._may_splice = np.ones(len(order), bool)

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        self._is_running[len(is_valid) :] = False
        self._is_running[: len(is_valid)] &= is_valid
        segments = np.flatnonzero(self._is_running)
        rows = self._first_rows[segments] + position
        self._overwritten_cells[segments, position % _MATCH_ROWS] = self._cells[rows]
        self._cells[rows] = context.row[segments]
        if position % _MATCH_INTERVAL_ROWS == 0:
            self._stop_matching_segments(position)
        if (is_due := self._is_running & (position == self._strides + _MAX_OVERLAP_ROWS)).any():
            self._stop_diverging_segments(np.unique(self.series_indices[is_due]))
        return is_valid

    def restrict_end_query(self, query: FieldQuery, position: int, context: RowContext) -> None:
        is_running = self._is_running[: len(query.low)]
        query.low = np.where(is_running, query.low, 1)
        query.high = np.where(is_running, query.high, 1)

    def collect_series(self, segment_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lengths and cells of the series. Each ends with its first segment that is unspliced."""
        lengths = (self.offsets + segment_lengths)[self._find_first_unspliced_segments()]
        rows = self._series_rows
        return lengths, self._cells[rows.positions < rows.repeat_values(lengths)]

    def _find_first_unspliced_segments(self) -> np.ndarray:
        """Return one segment for each series."""
        segments = np.flatnonzero(~self._is_spliced)
        return segments[np.unique(self.series_indices[segments], return_index=True)[1]]

    def _stop_matching_segments(self, position: int) -> None:
        is_overlapping = (position >= self._strides + _MATCH_ROWS) & (
            self.offsets + position + 1 < self._min_lengths
        )
        segments = np.flatnonzero(self._is_running & self._may_splice & is_overlapping)
        positions = position + np.arange(-_MATCH_ROWS, 1)
        cells = self._cells[self._first_rows[segments, None] + positions]
        overwritten_cells = self._overwritten_cells[segments][:, positions[1:] % _MATCH_ROWS]
        distances = _sum_distances(cells[:, 1:], overwritten_cells, self._is_ordered)
        step_distances = _sum_distances(cells[:, 1:], cells[:, :-1], self._is_ordered)
        matching_segments = segments[(distances <= _MAX_DISTANCE_RATIO * step_distances).all(axis=1)]
        self._is_spliced[matching_segments] = True
        self._is_running[matching_segments] = False

    def _stop_diverging_segments(self, series: np.ndarray) -> None:
        splice_counts = np.bincount(self.series_indices, self._is_spliced)[series]
        diverging_series = series[2 * splice_counts < self._segment_counts[series] - 1]
        is_stopped = np.isin(self.series_indices, diverging_series)
        self._may_splice &= ~is_stopped
        is_stopped[self._find_first_unspliced_segments()] = False
        self._is_running &= ~is_stopped


def _find_ordered_columns(spec: ModelSpec) -> np.ndarray:
    is_ordered = np.zeros(len(spec.program.steps), bool)
    for step in spec.program.steps:
        fields = [part.field for part in (*step.encodings, *step.derived_fields)]
        is_ordered[step.column] = any(spec.fields[field].vocabulary.is_ordered for field in fields)
    return is_ordered


def _sum_distances(left: np.ndarray, right: np.ndarray, is_ordered: np.ndarray) -> np.ndarray:
    """Compare (segments, rows, columns) cells, and return (segments, 2 * columns) sums over the rows.

    They are the absolute differences of numbers, followed by the mismatches of categories and sentinels.
    """
    is_number = is_finite(left) & is_finite(right) & is_ordered
    differences = np.abs(left.astype(float) - right) * is_number
    return np.hstack([differences.sum(axis=1), ((left != right) & ~is_number).sum(axis=1)])
