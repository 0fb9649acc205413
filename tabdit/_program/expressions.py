"""The integer expressions that rules and field encodings consist of.

`evaluate` returns one int64 per row. A result that is not finite is null, and constrains nothing.
"""

from __future__ import annotations

from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from tabdit._program.arrays import (
    Array,
    get_namespace,
    get_table_like,
    search_sorted,
)
from tabdit._program.cells import UNKNOWN, RowContext, is_finite
from tabdit._program.time_grid import CalendarPart, TimeGrid


def _propagate_unknown(result: Array, *inputs: Array) -> Array:
    for cells in inputs:
        result = get_namespace(cells).where(is_finite(cells), result, UNKNOWN)
    return result


class Cell(Struct, frozen=True, tag="cell", forbid_unknown_fields=True):
    """A reference to a column. In the current row, only columns that are generated earlier may be read."""

    column: int
    source: Literal["row", "previous", "latest", "parent"] = "row"

    def evaluate(self, context: RowContext) -> Array:
        match self.source:
            case "row":
                return context.row[:, self.column]
            case "previous":
                return context.previous[:, self.column]
            case "latest":
                return context.latest[:, self.column]
            case "parent":
                return context.parent[:, self.column]


class Constant(Struct, frozen=True, tag="constant", forbid_unknown_fields=True):
    value: int

    def evaluate(self, context: RowContext) -> Array:
        return get_namespace(context.row).full_like(context.row[:, 0], self.value)


class Sum(Struct, frozen=True, tag="sum", forbid_unknown_fields=True):
    """`(constant + sum(weight * term for weight, term in terms)) // divisor`."""

    terms: tuple[tuple[int, Expression], ...]
    constant: int = 0
    divisor: int = 1

    def evaluate(self, context: RowContext) -> Array:
        term_cells = [term.evaluate(context) for _, term in self.terms]
        total = sum(weight * cells for (weight, _), cells in zip(self.terms, term_cells, strict=True))
        return _propagate_unknown((total + self.constant) // self.divisor, *term_cells)


class Product(Struct, frozen=True, tag="product", forbid_unknown_fields=True):
    left: Expression
    right: Expression

    def evaluate(self, context: RowContext) -> Array:
        left = self.left.evaluate(context)
        right = self.right.evaluate(context)
        return _propagate_unknown(left * right, left, right)


class Quotient(Struct, frozen=True, tag="quotient", forbid_unknown_fields=True):
    """`dividend // divisor`, which is null where `divisor` is 0."""

    dividend: Expression
    divisor: Expression

    def evaluate(self, context: RowContext) -> Array:
        dividend = self.dividend.evaluate(context)
        divisor = self.divisor.evaluate(context)
        is_defined = is_finite(dividend) & is_finite(divisor) & (divisor != 0)
        xp = get_namespace(dividend)
        return xp.where(is_defined, dividend // xp.where(is_defined, divisor, 1), UNKNOWN)


class Lookup(Struct, frozen=True, dict=True, tag="lookup", forbid_unknown_fields=True):
    """A mapping from `keys` to `values`. The keys are sorted, and may include MISSING and UNKNOWN."""

    key: Expression
    keys: tuple[int, ...]
    values: tuple[int, ...]
    default: int = UNKNOWN

    @cached_property
    def _key_value_array(self) -> np.ndarray:
        return np.array([self.keys, self.values], dtype=np.int64)

    def map_keys(self, key_cells: Array) -> Array:
        xp = get_namespace(key_cells)
        keys, values = get_table_like(self._key_value_array, key_cells)
        indices = search_sorted(keys[:-1], key_cells)
        return xp.where(keys[indices] == key_cells, values[indices], self.default)

    def evaluate(self, context: RowContext) -> Array:
        return self.map_keys(self.key.evaluate(context))


class Calendar(Struct, frozen=True, tag="calendar", forbid_unknown_fields=True):
    """A calendar part of a time, such as its weekday."""

    time: Expression
    time_grid: TimeGrid
    part: CalendarPart

    def evaluate(self, context: RowContext) -> Array:
        grid_indices = self.time.evaluate(context)
        return _propagate_unknown(self.time_grid.get_calendar_part(grid_indices, self.part), grid_indices)


class ConvertTimeGrid(Struct, frozen=True, tag="convert_time_grid", forbid_unknown_fields=True):
    """A time converted to another column's grid."""

    time: Expression
    source_grid: TimeGrid
    target_grid: TimeGrid
    should_round_up: bool = False

    def round_to_target_index(self, instants: Array) -> Array:
        if self.should_round_up:
            return self.target_grid.round_up_to_index(instants)
        return self.target_grid.round_down_to_index(instants)

    def evaluate(self, context: RowContext) -> Array:
        source_indices = self.time.evaluate(context)
        target_indices = self.round_to_target_index(self.source_grid.to_instants(source_indices))
        return _propagate_unknown(target_indices, source_indices)


class Coalesce(Struct, frozen=True, tag="coalesce", forbid_unknown_fields=True):
    """`primary` where it is finite, and `fallback` elsewhere."""

    primary: Expression
    fallback: Expression

    def evaluate(self, context: RowContext) -> Array:
        primary = self.primary.evaluate(context)
        return get_namespace(primary).where(is_finite(primary), primary, self.fallback.evaluate(context))


Expression = Cell | Constant | Sum | Product | Quotient | Lookup | Calendar | ConvertTimeGrid | Coalesce
