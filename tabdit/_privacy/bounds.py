"""The range of a column's values that may be released."""

import numpy as np
import pandas as pd

from tabdit._program.cells import MAX_ABS_CELL, round_down_to_power_of_ten

# The ends of a well-supported range are rounded to at most this fraction of its width.
_ROUNDING_DIVISOR = 1000
# The ends of a range within few privacy units are rounded to at most this fraction of the data's width.
_COARSE_ROUNDING_DIVISOR = 10


def fit_privacy_bounds(
    codes: np.ndarray, privacy_units: np.ndarray, min_entities: int, range_width: int = MAX_ABS_CELL
) -> tuple[int, int]:
    """Return the range that `min_entities` units reach, with rare ends rounded to a thousandth of its width.

    `codes` are (rows,) finite integers, and `privacy_units` is (rows,). Fewer than `2 * min_entities - 1`
    units have no such range. They get their median range, rounded to one digit of the data's width. Fewer
    than `min_entities` get only its order of magnitude, or one digit of `range_width` if that is smaller.
    `range_width` is the width of the released range of the column that `codes` come from.
    """
    low, high = compute_supported_range(codes, privacy_units, min_entities)
    unit_count = len(pd.unique(privacy_units))
    magnitude = max(-low, high)
    data_width = int(np.ptp(codes))
    if unit_count < min_entities and range_width > magnitude:
        nearest_to_zero = min(max(low, 0), high)
        bound = int(np.sign(nearest_to_zero)) * round_down_to_power_of_ten(abs(nearest_to_zero))
        return bound, bound

    def count_range_support(first: int, last: int) -> int:
        return len(pd.unique(privacy_units[(codes >= first) & (codes <= last)]))

    is_low_supported = count_range_support(low, low) >= min_entities
    is_high_supported = count_range_support(high, high) >= min_entities
    min_range_support = 2 * min_entities - 1
    if unit_count >= min_range_support:
        step = round_down_to_power_of_ten((high - low) // _ROUNDING_DIVISOR)
        # A range between the values of a few units is too narrow to set the precision of its ends.
        if not (is_low_supported or is_high_supported) and count_range_support(low, high) < min_range_support:
            coarse_step = round_down_to_power_of_ten(min(data_width, magnitude) // _COARSE_ROUNDING_DIVISOR)
            step = max(step, coarse_step)
        rounded_low = -(-low // step) * step  # rounds up
        rounded_high = high // step * step
    else:
        max_step = min(magnitude, range_width, data_width if unit_count >= min_entities else MAX_ABS_CELL)
        step = round_down_to_power_of_ten(max_step)
        rounded_low = low // step * step
        rounded_high = high // step * step
        # The networks would memorize every digit of the one or two values in such a range.
        if count_range_support(rounded_low, rounded_high) < min(unit_count, min_entities):
            rounded_low = min(rounded_low, rounded_high, key=abs)
            rounded_high = rounded_low
    released_low = low if is_low_supported else rounded_low
    released_high = high if is_high_supported else rounded_high
    return released_low, max(released_high, released_low)


def compute_supported_range(
    values: np.ndarray, privacy_units: np.ndarray, min_entities: int
) -> tuple[int, int]:
    """Return the lowest and the highest of the (rows,) integer `values` that `min_entities` units reach.

    With fewer than `2 * min_entities - 1` units, the ends are those that half of the units reach.
    """
    unit_indices, units = pd.factorize(privacy_units)
    minima = np.full(len(units), values.max())
    maxima = np.full(len(units), values.min())
    np.minimum.at(minima, unit_indices, values)
    np.maximum.at(maxima, unit_indices, values)
    rank = min(min_entities, (len(units) + 1) // 2)
    low = np.sort(minima)[rank - 1]
    high = np.sort(maxima)[-rank]
    return int(low), int(high)
