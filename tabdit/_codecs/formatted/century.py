"""Choose the century that two-digit years belong to."""

import datetime as dt

import numpy as np

_MAX_MEDIAN_YEARS_AHEAD = 5
_MAX_YEARS_AHEAD = 20
_PIVOT_STEPS = (50, 10)


def choose_min_two_digit_year(two_digit_years: np.ndarray) -> int:
    """Return the first year of a century in which the (dates,) `two_digit_years` form one range.

    The range starts after the longest run of unused years, and is the latest one that is not mostly in the
    future. The result is a round year, so that it reveals neither the first nor the last date.
    """
    current_year = dt.datetime.now(dt.UTC).year
    distinct_years = np.unique(two_digit_years)
    distances_to_previous = np.diff(distinct_years, prepend=distinct_years[-1] - 100)
    first_year = current_year // 100 * 100 + 100 + int(distinct_years[distances_to_previous.argmax()])
    years = first_year + (two_digit_years - first_year) % 100
    while (
        np.median(years) > current_year + _MAX_MEDIAN_YEARS_AHEAD
        or years.max() > current_year + _MAX_YEARS_AHEAD
    ):
        years -= 100
    min_pivot = int(years.max()) - 99
    max_pivot = int(years.min())
    for step in _PIVOT_STEPS:
        pivot = round((min_pivot + max_pivot) / 2 / step) * step
        if min_pivot < pivot < max_pivot:
            return pivot
    # Only dates of birth cover nearly a century.
    return current_year - 99
