"""The interface between the executor and the callback that supplies field codes."""

from collections.abc import Callable
from dataclasses import dataclass

from tabdit._program.arrays import Array, clip_above, clip_below, get_namespace
from tabdit._program.cell_filters import CellFilter
from tabdit._program.cells import UNKNOWN

# Maps (rows,) row indices and the (rows or 1, tokens) starts and ends of the tokens' code ranges to the
# (rows, tokens) terms that are added to their logits.
LogitBias = Callable[[Array, Array, Array], Array]
# Maps sampled times and their bounds to allowed times, and the mask of the series that have none left. All
# arrays are (rows,).
TimeMover = Callable[[Array, Array, Array], tuple[Array, Array]]


@dataclass
class CellCondition:
    """The effect of later observed cells on one column's cell. All arrays are (rows,)."""

    low: Array
    high: Array
    required_presence: Array  # 1 if it must have a value, 0 if it must be missing, else UNKNOWN
    logit_bias: LogitBias | None = None  # over the cell's values
    missing_logit_bias: Array | None = None  # added to the log-odds of not being finite
    filters: tuple[CellFilter, ...] = ()  # of lower priority than those of the column's own rules
    move_times: TimeMover | None = None

    def shift_logit_bias(self, base: Array) -> LogitBias | None:
        """Return the bias over codes that are differences from the (rows,) `base`."""
        cell_bias = self.logit_bias
        if cell_bias is None or not base.any():
            return cell_bias
        return lambda rows, starts, ends: cell_bias(rows, starts + base[rows, None], ends + base[rows, None])

    def make_presence_bias(self, finite_code: int) -> LogitBias | None:
        missing_bias = self.missing_logit_bias
        if missing_bias is None:
            return None
        return lambda rows, codes, _: missing_bias[rows, None] * (codes != finite_code)


@dataclass
class FieldQuery:
    """A request for a field's code, from `low` to `high` inclusive. All arrays are (rows,)."""

    field: int
    low: Array
    high: Array
    is_active: Array  # the rows that use this field
    is_observed: Array
    observed_codes: Array  # valid only where `is_observed`
    logit_bias: LogitBias | None = None
    # Sampled codes from this one up all give the same cell, which training encodes as `high`.
    min_merged_code: Array | None = None
    filters: tuple[CellFilter, ...] = ()  # the sets of allowed codes, in order of priority

    @property
    def active_observed_codes(self) -> Array:
        """The callback's result if all rows are observed."""
        return get_namespace(self.is_active).where(self.is_active, self.observed_codes, UNKNOWN)

    def make_subquery(self, field: int, low: Array, high: Array, observed_codes: Array) -> "FieldQuery":
        """Return an unbiased query for another field, with the same active and observed rows."""
        return FieldQuery(field, low, high, self.is_active, self.is_observed, observed_codes)

    def normalize_codes(self, drawn_codes: Array) -> Array:
        """Return the (rows,) codes that training gives to the cells of `drawn_codes`."""
        if self.min_merged_code is None:
            return drawn_codes
        return get_namespace(drawn_codes).where(drawn_codes >= self.min_merged_code, self.high, drawn_codes)


# Returns the (rows,) codes of the queried field, with UNKNOWN in the inactive rows.
FieldCallback = Callable[[FieldQuery], Array]


def clip_bounds(low: Array, high: Array, limits: tuple[Array | int, Array | int]) -> tuple[Array, Array]:
    """Intersect the bounds with `limits`. If they are disjoint, return the bound nearest to `limits`."""
    low = clip_above(clip_below(low, limits[0]), high)
    high = clip_below(clip_above(high, limits[1]), low)
    return low, high
