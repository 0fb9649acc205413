"""The times that the codes of a date or time column's fields stand for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tabdit._program.arrays import Array
from tabdit._program.executor import ColumnStep, Program
from tabdit._program.expressions import Cell
from tabdit._program.field_encodings import DeltaEncoding, PeriodOffsetEncoding
from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    CalendarPart,
    TimeGrid,
    convert_days_to_months,
    convert_months_to_days,
)
from tabdit._program.vocabulary import Vocabulary

_PERIOD_GRIDS = {"day": TimeGrid("us", MICROSECONDS_PER_DAY), "month": TimeGrid("month")}


@dataclass(frozen=True)
class TimeField:
    """A field with a `TimeBias`, whose codes count steps of `grid`. Methods also accept tensors."""

    field: int
    base_field: int | None  # holds the encoding's base; None if that is 0
    column_grid: TimeGrid | None  # None for a time that is not a date
    grid: TimeGrid | None
    calendar_parts: tuple[CalendarPart, ...]
    time_range: tuple[int, int] | None  # the column's privacy bounds, if the field is paced
    follows_previous_row: bool  # whether the base is the previous time of the series
    month_field: int | None = None  # if set, codes count from the month that this field selects

    @property
    def cells_per_code(self) -> float:
        if self.grid is None or self.column_grid is None or self.grid == self.column_grid:
            return 1
        return self.grid.step_microseconds / max(self.column_grid.step_microseconds, 1)

    def to_indices(self, cells: Array) -> Array:
        """Convert cells of the column to indices of `grid`."""
        if self.column_grid is None or self.grid == self.column_grid:
            return cells
        days = self.column_grid.to_instants(cells) // MICROSECONDS_PER_DAY
        return days if self.grid == _PERIOD_GRIDS["day"] else convert_days_to_months(days)

    def compute_month_range(self, bases: Array, month_deltas: Array) -> tuple[Array, Array]:
        """Return the first and the last cell of the months `month_deltas` after the daily cells `bases`."""
        assert self.column_grid is not None
        days = self.column_grid.to_instants(bases) // MICROSECONDS_PER_DAY
        months = convert_days_to_months(days) + month_deltas
        offsets = bases - days
        return convert_months_to_days(months) + offsets, convert_months_to_days(months + 1) - 1 + offsets


def iter_time_fields(program: Program) -> Iterator[TimeField]:
    """Yield the fields that have a calendar bias or a pacing bias."""
    for step in program.steps:
        for encoding in step.encodings:
            if isinstance(encoding, DeltaEncoding | PeriodOffsetEncoding):
                time_fields = _list_encoding_fields(step, encoding)
                yield from (field for field in time_fields if field.calendar_parts or field.time_range)


def find_time_field(program: Program, field_index: int) -> TimeField | None:
    return next((field for field in iter_time_fields(program) if field.field == field_index), None)


def _list_encoding_fields(
    step: ColumnStep, encoding: DeltaEncoding | PeriodOffsetEncoding
) -> list[TimeField]:
    """Distribute the encoding's bias over its fields. A field that is a calendar part needs none for it."""
    bias = encoding.time_bias
    if bias is None:
        return []
    delta_field = TimeField(
        encoding.field,
        bias.base_field,
        bias.time_grid,
        bias.time_grid,
        bias.calendar_parts,
        time_range=step.privacy_bounds if bias.is_paced else None,
        follows_previous_row=encoding.base == Cell(step.column, "latest"),
    )
    if isinstance(encoding, DeltaEncoding):
        return [delta_field]

    def select_parts(*parts: CalendarPart) -> TimeField:
        return replace(
            delta_field, calendar_parts=tuple(part for part in parts if part in bias.calendar_parts)
        )

    period_grid = _PERIOD_GRIDS[encoding.period]
    if encoding.period == "month":
        return [
            replace(select_parts("month"), grid=period_grid),
            replace(select_parts("weekday"), field=encoding.offset_field, month_field=encoding.field),
        ]
    time_fields = [replace(select_parts("weekday", "day", "month"), grid=period_grid)]
    if encoding.delta_field is not None:
        time_fields.append(replace(select_parts("hour"), field=encoding.delta_field))
    return time_fields


def compute_mean_code(vocabulary: Vocabulary) -> float:
    """Return the mean of the codes to which `vocabulary` was fitted, with each bin at its center."""
    centers = vocabulary.token_starts + (vocabulary.token_widths - 1) / 2
    return float(np.average(centers.clip(vocabulary.low, vocabulary.high), weights=vocabulary.token_counts))
