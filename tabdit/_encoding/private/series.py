"""Release what describes series: their lengths, their first times and their time deltas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tabdit._codecs.pii.labels import split_label
from tabdit._encoding.private.columns import make_constant_bins, make_ordered_vocabulary
from tabdit._privacy.adaptive_bins import Bins, find_occupied_range, release_bins
from tabdit._privacy.histograms import HistogramBudget
from tabdit._program.cells import RowContext, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Calendar, Cell, Constant, Expression
from tabdit._program.model_spec import LengthClasses
from tabdit._program.vocabulary import Vocabulary
from tabdit._rules.units import convert_to_grid

MAX_REFERENCE_CANDIDATES = 2
# Lengths up to 8 are classes of their own, and later classes grow by a quarter, up to 100,000 rows.
_MAX_LENGTHS = np.unique([*range(8), *np.rint(8 * 1.25 ** np.arange(44))]).astype(np.int64)
# In nats, by how much a parent's date must narrow the first times.
_MIN_REFERENCE_GAIN = 0.3
_TIME_LABELS = frozenset({"year", "month", "week", "day", "date", "time", "timestamp", "step", "period", "t"})

# A value that a cell is relative to, and the vocabulary of the differences.
type RelativeVocabulary = tuple[Expression, Vocabulary]


def choose_time_column(columns: Sequence[ColumnMetadata]) -> int | None:
    """Return the first column of dates, or else the first number whose label is a unit of time."""
    date_columns = [index for index, column in enumerate(columns) if column.kind == "time"]
    named_columns = [
        index
        for index, column in enumerate(columns)
        if column.kind in ("number", "duration") and " ".join(split_label(column.name)) in _TIME_LABELS
    ]
    return next(iter(date_columns + named_columns), None)


def release_length_classes(
    budget: HistogramBudget, lengths: np.ndarray, share: float, *, allows_empty: bool
) -> LengthClasses:
    """Return the classes of the (entities,) `lengths`."""
    classes = np.searchsorted(_MAX_LENGTHS[:-1], lengths)
    histogram = budget.count_bins(classes, np.arange(len(lengths)), len(_MAX_LENGTHS), share)
    occupied = find_occupied_range(histogram, boundary=1) or range(1, 2)
    start = occupied.start if allows_empty else max(occupied.start, 1)
    indices = np.arange(start, max(occupied.stop, 2))
    min_lengths = np.append(0, _MAX_LENGTHS + 1)[indices]
    counts = np.where(histogram.exceeds_noise(2), histogram.counts, 1)[indices]
    return LengthClasses(
        tuple(min_lengths.tolist()), tuple(_MAX_LENGTHS[indices].tolist()), tuple(counts.tolist())
    )


@dataclass
class TimeReleaser:
    """Releases the vocabularies of the time column. Each of its histograms costs `share`."""

    budget: HistogramBudget
    share: float
    context: RowContext  # of the real rows
    entity_indices: np.ndarray  # (rows,)
    column: int

    def release_encodings(
        self, metadata: ColumnMetadata, parent_columns: Sequence[ColumnMetadata], fallback: Vocabulary
    ) -> list[RelativeVocabulary]:
        """Return the bases in order of priority. `fallback` is the vocabulary of all times."""
        latest = Cell(self.column, "latest")
        is_later_row = is_finite(latest.evaluate(self.context))
        delta_bins = self._release_differences(latest, is_later_row) or make_constant_bins(1)
        encodings: list[RelativeVocabulary] = [(latest, make_ordered_vocabulary(delta_bins))]
        first_bins = self._release_differences(Constant(0), ~is_later_row)
        if first_bins is None:
            return [*encodings, (Constant(0), fallback)]

        gains = {}
        for base in islice(_iter_parent_references(metadata, parent_columns), MAX_REFERENCE_CANDIDATES):
            bins = self._release_differences(base, ~is_later_row)
            if bins is not None and (gain := first_bins.entropy - bins.entropy) > _MIN_REFERENCE_GAIN:
                gains[base, make_ordered_vocabulary(bins)] = gain * bins.counts.sum()
        if gains:
            encodings.append(max(gains, key=gains.__getitem__))
        return [*encodings, (Constant(0), make_ordered_vocabulary(first_bins))]

    def _release_differences(self, base: Expression, is_selected: np.ndarray) -> Bins | None:
        times = self.context.row[:, self.column]
        base_cells = base.evaluate(self.context)
        rows = np.flatnonzero(is_selected & is_finite(times) & is_finite(base_cells))
        return release_bins(
            self.budget, times[rows] - base_cells[rows], self.entity_indices[rows], self.share
        )


def _iter_parent_references(
    metadata: ColumnMetadata, parent_columns: Sequence[ColumnMetadata]
) -> Iterator[Expression]:
    """Yield the parent's dates on the grid of the time column, or as years if that column is an integer."""
    for index, parent_column in enumerate(parent_columns):
        if not parent_column.time_grid:
            continue
        if converted := convert_to_grid(Cell(index, "parent"), parent_column, metadata):
            yield converted
        elif metadata.kind == "number" and metadata.step == 1:
            yield Calendar(Cell(index, "parent"), parent_column.time_grid, "year")
