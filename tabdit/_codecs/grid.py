"""The grid that a column's numbers lie on.

An `effective_count` is the number of independent values that support a grid: see `estimate_effective_count`.
"""

import math
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np
from msgspec import Struct

from tabdit._data.column_profile import ColumnProfile
from tabdit._program.cells import MAX_ABS_CELL

# A grid is accepted if the probability that values lie on it by chance is below this level.
GRID_SIGNIFICANCE_LEVEL = 1e-4
EXACT_DECIMAL_CONTEXT = Context(prec=1000)
MAX_DECIMAL_DIGITS = 15  # that a float64 preserves
# An origin is a multiple of 10**17 steps, so that it reveals no value.
ORIGIN_ROUNDING_DIGITS = 17

# With fewer distinct values, a step would reveal one of them.
_MIN_DISTINCT_FOR_STEP = 5
_MAX_EXACT_POWER_OF_TEN = 22
_MAX_DROPPED_DIGITS = 2


def cast_to_safe_integers(integers: np.ndarray, factor: int = 1, offset: int = 0) -> np.ndarray:
    """Return `integers` as int64, or as Python integers if `integers * factor + offset` could overflow."""
    max_magnitude = max(-int(integers.min(initial=0)), int(integers.max(initial=0)), 1)
    fits_int64 = max_magnitude * factor + abs(offset) <= 2 * MAX_ABS_CELL
    return integers.astype(np.int64 if fits_int64 else object)


def to_units(numbers: np.ndarray, exponent: int) -> np.ndarray:
    """Round finite integers, floats or Decimals to integer counts of `10**exponent`."""
    if numbers.dtype.kind in "iub" and exponent <= 0:
        return cast_to_safe_integers(numbers, 10**-exponent) * 10**-exponent
    if numbers.dtype.kind == "f" and -_MAX_EXACT_POWER_OF_TEN <= exponent <= 0:
        floats = numbers.astype(np.float64)
        if np.abs(floats).max(initial=0) < 2**51 * 10.0**exponent:
            return np.rint(floats * 10.0**-exponent).astype(np.int64)
    decimals = [Decimal(str(number)) for number in numbers.tolist()]
    units = [round(number.scaleb(-exponent, EXACT_DECIMAL_CONTEXT)) for number in decimals]
    return cast_to_safe_integers(np.array(units, object))


def to_floats(units: np.ndarray, exponent: int) -> np.ndarray:
    """Return the floats nearest to `units * 10**exponent`."""
    if -_MAX_EXACT_POWER_OF_TEN <= exponent <= 0 and np.abs(units).max(initial=0) < 2**53:
        return units.astype(np.float64) / 10.0**-exponent
    return np.array([float(f"{unit}e{exponent}") for unit in units.tolist()], np.float64)


class LinearGrid(Struct, frozen=True, tag="linear_grid", forbid_unknown_fields=True):
    """Cell n represents `(origin + n * step) * 10**exponent`."""

    exponent: int = 0
    step: int = 1
    origin: int = 0

    @property
    def unit(self) -> Fraction:
        return Fraction(10) ** self.exponent

    def encode_numbers(self, numbers: np.ndarray) -> np.ndarray:
        units = cast_to_safe_integers(to_units(numbers, self.exponent), offset=abs(self.origin) + self.step)
        cells = (units - self.origin + self.step // 2) // self.step
        return np.clip(cells, -MAX_ABS_CELL, MAX_ABS_CELL).astype(np.int64)

    def decode_units(self, cells: np.ndarray) -> np.ndarray:
        return cast_to_safe_integers(cells, self.step, self.origin) * self.step + self.origin

    def decode_floats(self, cells: np.ndarray) -> np.ndarray:
        return to_floats(self.decode_units(cells), self.exponent)

    def decode_decimals(self, cells: np.ndarray) -> list[Decimal]:
        return [Decimal(f"{unit}e{self.exponent}") for unit in self.decode_units(cells).tolist()]

    def get_cell_range(self, low: Fraction, high: Fraction) -> tuple[int, int]:
        """Return the first and the last cell whose numbers lie in [`low`, `high`]."""
        first_cell = math.ceil((low / self.unit - self.origin) / self.step)
        last_cell = math.floor((high / self.unit - self.origin) / self.step)
        return max(first_cell, -MAX_ABS_CELL), min(last_cell, MAX_ABS_CELL)


class LogarithmicGrid(Struct, frozen=True, tag="logarithmic_grid", forbid_unknown_fields=True):
    """For ranges that no linear grid spans.

    Cells from 1 enumerate the numbers with `significant_digits` digits from `10**min_exponent`. Negative
    cells mirror them.
    """

    significant_digits: int
    min_exponent: int

    @property
    def _min_mantissa(self) -> int:
        return 10 ** (self.significant_digits - 1)

    @property
    def _cells_per_decade(self) -> int:
        return 9 * self._min_mantissa

    def _encode_number(self, number: float | Decimal | int) -> int:
        mantissa, exponent = f"{abs(Decimal(str(number))):.{self.significant_digits - 1}e}".split("e")
        decade = int(exponent) - self.min_exponent
        if number == 0 or decade < 0:
            return 0
        offset = int(mantissa.replace(".", "")) - self._min_mantissa
        cell = min(decade * self._cells_per_decade + offset + 1, MAX_ABS_CELL)
        return cell if number > 0 else -cell

    def _decode_cell(self, cell: int) -> Decimal:
        decade, offset = divmod(abs(cell) - 1, self._cells_per_decade)
        sign = (cell > 0) - (cell < 0)
        exponent = decade + self.min_exponent - self.significant_digits + 1
        return Decimal(f"{sign * (self._min_mantissa + offset)}e{exponent}")

    def encode_numbers(self, numbers: np.ndarray) -> np.ndarray:
        return np.array([self._encode_number(number) for number in numbers.tolist()], np.int64)

    def decode_floats(self, cells: np.ndarray) -> np.ndarray:
        return np.array(self.decode_decimals(cells), np.float64)

    def decode_decimals(self, cells: np.ndarray) -> list[Decimal]:
        return [self._decode_cell(cell) for cell in cells.tolist()]

    def get_cell_range(self, low: Fraction, high: Fraction) -> tuple[int, int]:
        first_cell = self._encode_number(int(low))
        if self._decode_cell(first_cell) < low:
            first_cell += 1
        last_cell = self._encode_number(int(high))
        if self._decode_cell(last_cell) > high:
            last_cell -= 1
        return first_cell, last_cell


def estimate_effective_count(profile: ColumnProfile) -> float:
    """Return the number of independent values in a column. Repeated values count logarithmically."""
    distinct_count = len(profile.distinct_values)
    if distinct_count < 2 or (distinct_count < _MIN_DISTINCT_FOR_STEP and not profile.is_common.all()):
        return 0
    return distinct_count + math.log2(profile.is_present.sum() / distinct_count)


def is_step_significant(step_ratio: float, effective_count: float) -> bool:
    """Return whether values are unlikely to lie by chance on a grid that is `step_ratio` times coarser."""
    return effective_count * math.log(step_ratio) > -math.log(GRID_SIGNIFICANCE_LEVEL)


def find_common_step(units: np.ndarray, effective_count: float, base_step: int = 1) -> tuple[int, int]:
    """Return the coarsest significant step and its origin, for `units` that are multiples of `base_step`."""
    units = cast_to_safe_integers(units, 2)
    # Any two values lie on some grid, which predicts nothing about a third.
    if len(units) > 2:
        # Fitting a nonzero origin costs one degree of freedom.
        for reference, fitted_count in ((int(units[0]), 1), (0, 0)):
            step = int(np.gcd.reduce(units - reference))
            if step and is_step_significant(step // base_step, effective_count - fitted_count):
                return step, reference % step
    return base_step, 0


def fit_linear_grid(numbers: np.ndarray, exponent: int, effective_count: float) -> LinearGrid | None:
    """Return the grid of multiples of `10**exponent`, or None if its cells cannot span `numbers`."""
    units = to_units(numbers, exponent)
    if not len(units):
        return LinearGrid(exponent)
    step, origin = find_common_step(units, effective_count)
    low = (int(units.min()) - origin) // step
    high = (int(units.max()) - origin) // step
    shift = 0 if max(-low, high) <= MAX_ABS_CELL else round((low + high) // 2, -ORIGIN_ROUNDING_DIGITS)
    if max(shift - low, high - shift, abs(shift) // 100) > MAX_ABS_CELL:
        return None
    return LinearGrid(exponent, step, origin + shift * step)


def fit_logarithmic_grid(numbers: np.ndarray, max_digits: int) -> LogarithmicGrid:
    decimals = [
        Decimal(str(number)).normalize(EXACT_DECIMAL_CONTEXT) for number in numbers.tolist() if number
    ]
    digit_count = max(len(number.as_tuple().digits) for number in decimals)
    min_exponent = min(number.adjusted() for number in decimals)
    return LogarithmicGrid(min(digit_count, max_digits), min_exponent // 10 * 10)


def fit_exact_grid(
    numbers: np.ndarray, exponent: int, effective_count: float
) -> LinearGrid | LogarithmicGrid:
    """Return the grid of integers or Decimals, without their last digits if cells would overflow."""
    for dropped_digits in range(_MAX_DROPPED_DIGITS + 1):
        if grid := fit_linear_grid(numbers, exponent + dropped_digits, effective_count):
            return grid
    return fit_logarithmic_grid(numbers, MAX_DECIMAL_DIGITS)
