"""Express one column's cells on another column's grid."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from tabdit._program.cells import MAX_ABS_CELL
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import ConvertTimeGrid, Expression, Sum

# Converting between grids with a larger ratio of steps could overflow int64.
_MAX_GRID_RATIO = 10**9

ScaleUnit = Literal["number", "us", "business_day", "month"]
Rounding = Literal["down", "nearest", "up"]


class LinearScale(NamedTuple):
    """Cell n encodes `origin + n * step` units. Only columns of the same unit can be summed."""

    unit: ScaleUnit
    step: Fraction
    origin: Fraction

    def to_value(self, cell: int) -> Fraction:
        return self.origin + cell * self.step

    def to_cell(self, value: Fraction) -> int | None:
        """Return the cell that encodes `value`, or None if `value` is not on the grid."""
        cell = (value - self.origin) / self.step
        return int(cell) if cell.denominator == 1 and abs(cell) <= MAX_ABS_CELL else None


def get_linear_scale(metadata: ColumnMetadata) -> LinearScale | None:
    """Return None for a column whose cells are not evenly spaced quantities."""
    time_grid = metadata.time_grid
    if time_grid is None:
        if metadata.step is None or metadata.kind not in ("number", "duration"):
            return None
        return LinearScale("number" if metadata.kind == "number" else "us", metadata.step, metadata.origin)
    if time_grid.unit == "month" or time_grid.unit == "business_day":
        return LinearScale(time_grid.unit, Fraction(time_grid.step), Fraction(time_grid.origin))
    microseconds = Fraction(1, 1000 if time_grid.unit == "ns" else 1)
    origin = time_grid.origin * microseconds + time_grid.offset_microseconds
    return LinearScale("us", time_grid.step * microseconds, origin)


def compute_common_step(values: Sequence[Fraction]) -> Fraction:
    """Return the largest number of which all `values` are integer multiples."""
    numerator = math.gcd(*(value.numerator for value in values))
    return Fraction(numerator, math.lcm(*(value.denominator for value in values)))


def make_weighted_sum(
    terms: Sequence[tuple[Fraction, Expression]],
    offset: Fraction,
    rounding: Rounding,
) -> Sum:
    """Return `offset + sum(weight * term)`, rounded to an integer."""
    divisor = math.lcm(offset.denominator, *(weight.denominator for weight, _ in terms))
    rounding_offset = {"down": 0, "nearest": divisor // 2, "up": divisor - 1}[rounding]
    integer_terms = tuple((int(weight * divisor), term) for weight, term in terms if weight)
    return Sum(integer_terms, int(offset * divisor) + rounding_offset, divisor)


def convert_to_grid(
    cell: Expression, source: ColumnMetadata, target: ColumnMetadata, *, round_up: bool = False
) -> Expression | None:
    """Return `cell` on the target's grid, or None if the two columns cannot be compared."""
    if source.kind != target.kind:
        return None
    if source.time_grid and target.time_grid:
        if source.time_grid == target.time_grid:
            return cell
        return ConvertTimeGrid(cell, source.time_grid, target.time_grid, round_up)
    if source.step is None or target.step is None:
        return None
    ratio = source.step / target.step
    offset = (source.origin - target.origin) / target.step
    if ratio == 1 and offset == 0:
        return cell
    converted = make_weighted_sum([(ratio, cell)], offset, "up" if round_up else "down")
    max_coefficient = max(Fraction(1), ratio) * converted.divisor
    if max_coefficient > _MAX_GRID_RATIO or abs(converted.constant) > _MAX_GRID_RATIO**2:
        return None
    return converted
