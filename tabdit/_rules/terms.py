"""The quantities that rules refer to, and their names in rule texts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from tabdit._program.cells import RowContext, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Calendar, Cell, ConvertTimeGrid, Expression
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, CalendarPart, TimeGrid
from tabdit._rules.units import LinearScale, get_linear_scale

MICROSECONDS_PER_UNIT = {
    "day": MICROSECONDS_PER_DAY,
    "hour": MICROSECONDS_PER_HOUR,
    "minute": MICROSECONDS_PER_HOUR // 60,
    "second": MICROSECONDS_PER_HOUR // 3600,
}

_YEAR_GRID = TimeGrid("month", step=12)
_DAY_GRID = TimeGrid("us", step=MICROSECONDS_PER_DAY)
_EPOCH_YEAR = 1970
_MAX_EXACT_FLOAT_INTEGER = 2**53

# "plain" is the column itself. "year" and "date" truncate a time, "cycle" is a periodic part of it, such as
# its weekday, and "recast" reads the same cells as another type.
Derivation = Literal["plain", "year", "date", "cycle", "recast"]


@dataclass(frozen=True, eq=False)
class Term:
    """A column's cell, or a value derived from it, such as a time's weekday or a number read as days."""

    name: str
    cell: Cell
    metadata: ColumnMetadata
    expression: Expression
    derivation: Derivation = "plain"

    @cached_property
    def scale(self) -> LinearScale | None:
        return get_linear_scale(self.metadata)

    @property
    def base_cell(self) -> Cell:
        """The cell of the term's column without a lag, so that `a` and `previous a` share it."""
        return self.cell if self.cell.source == "parent" else Cell(self.cell.column)

    @property
    def is_column(self) -> bool:
        """Whether the term is a sampled cell of the current row, which a rule can constrain."""
        return self.cell.source == "row" and self.expression == self.cell

    @property
    def is_quantity(self) -> bool:
        """Whether its values can be formatted as numbers."""
        return self.scale is not None and self.metadata.kind != "time"

    @property
    def zero_cell(self) -> int | None:
        """The cell that encodes zero, if there is one."""
        if self.metadata.kind not in ("number", "duration"):
            return None
        return self.scale.to_cell(Fraction(0)) if self.scale else 0

    def evaluate_as_float(self, context: RowContext) -> np.ndarray:
        """Return the (rows,) values in the scale's unit, with NaN for missing values."""
        assert self.scale
        cells = self.expression.evaluate(context)
        _, step, origin = self.scale
        # Dividing last gives equal values on different grids the same float.
        divisor = math.lcm(step.denominator, origin.denominator)
        if divisor > _MAX_EXACT_FLOAT_INTEGER:
            divisor = 1
        values = (cells * float(step * divisor) + float(origin * divisor)) / divisor
        return np.where(is_finite(cells), values, np.nan)


def make_column_term(metadata: ColumnMetadata, cell: Cell, prefix: str) -> Term:
    name = metadata.name if metadata.name.isidentifier() else f"`{metadata.name}`"
    return Term(prefix + name, cell, metadata, cell)


def iter_derived_terms(term: Term) -> Iterator[Term]:
    """Yield the terms that can be derived from the column `term`."""
    metadata = term.metadata
    cell = term.cell
    if metadata.kind == "number" and metadata.step is not None:
        for unit, microseconds in MICROSECONDS_PER_UNIT.items():
            step = metadata.step * microseconds
            origin = metadata.origin * microseconds
            duration_metadata = replace(metadata, kind="duration", step=step, origin=origin)
            yield Term(f"{term.name} in {unit}s", cell, duration_metadata, cell, "recast")
    integer_metadata = ColumnMetadata(metadata.name, "number", step=Fraction(1))
    if metadata.labels[:2] == ("False", "True") and metadata.placeholder_code is None:
        yield Term(f"{term.name} as 0 or 1", cell, integer_metadata, cell, "recast")
    if metadata.time_grid is None or term.scale is None:
        return
    # A bound on a grid index, unlike one on a calendar part, can be converted to a bound on the time.
    year = ConvertTimeGrid(cell, metadata.calendar_grid, _YEAR_GRID)
    yield Term(
        f"year of {term.name}", cell, replace(integer_metadata, origin=Fraction(_EPOCH_YEAR)), year, "year"
    )
    parts: list[CalendarPart] = ["month"] if term.scale.unit == "month" else ["weekday", "month", "day"]
    if term.scale.unit == "us" and term.scale.step % MICROSECONDS_PER_DAY:
        parts.append("hour")
        date = ConvertTimeGrid(cell, metadata.calendar_grid, _DAY_GRID)
        date_metadata = replace(metadata, time_grid=_DAY_GRID, clock_changes=None)
        yield Term(f"date of {term.name}", cell, date_metadata, date, "date")
    for part in parts:
        calendar_part = Calendar(cell, metadata.calendar_grid, part)
        yield Term(f"{part} of {term.name}", cell, integer_metadata, calendar_part, "cycle")
