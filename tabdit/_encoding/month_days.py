"""Statistical tests of whether the day of the month matters in a table."""

import numpy as np
import pandas as pd
from scipy.stats import f as f_distribution

from tabdit._program.cells import is_finite
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, TimeGrid

_SIGNIFICANCE_LEVEL = 0.001
_DAYS_PER_MONTH = 30
_MONTH_END_DAY = 31
# Margins above the counts expected by chance, which keep small tables from passing.
_MIN_EXCESS_PAIRS = 30
_MIN_EXCESS_DATES = 10
_MIN_PEAK_DAY_FRACTION = 0.1


def has_day_of_month_effect(cells: np.ndarray, time_column: int, grid: TimeGrid) -> bool:
    """Return whether the daily change of the row count, or of any column, depends on the day of the month.

    `cells` is (rows, columns). Each column gets a one-way ANOVA, with a Bonferroni correction.
    """
    cells = cells[is_finite(cells[:, time_column])]
    ranks = pd.DataFrame(cells).where(is_finite(cells)).drop(columns=time_column).rank(pct=True)
    by_date = ranks.groupby(grid.to_instants(cells[:, time_column]) // MICROSECONDS_PER_DAY)
    changes = by_date.mean().assign(row_count=by_date.size()).diff()
    dates = pd.DatetimeIndex(changes.index.to_numpy().astype("datetime64[D]"))
    changes -= changes.groupby(dates.day_of_week).transform("mean")

    explained = changes.groupby(dates.day).transform("mean").where(changes.notna())
    group_counts = (changes.groupby(dates.day).count() > 0).sum()
    between_dof = group_counts - 1
    within_dof = changes.count() - group_counts
    between_variance = (explained**2).sum() / between_dof
    within_variance = ((changes - explained) ** 2).sum() / within_dof
    p_values = f_distribution.sf(between_variance / within_variance, between_dof, within_dof)
    return bool((p_values < _SIGNIFICANCE_LEVEL / len(p_values)).any())


def has_monthly_pattern(time_cells: np.ndarray, grid: TimeGrid, privacy_units: np.ndarray) -> bool:
    """Return whether days of the month recur far more often than by chance, per series or overall.

    `time_cells` (rows,) are indices on the daily `grid`, and `privacy_units` is (rows,).
    """
    dates = pd.DataFrame({"unit": privacy_units, "cell": time_cells}).drop_duplicates()
    cells = dates["cell"].to_numpy()
    is_month_end = grid.get_calendar_part(cells + 1, "day") == 1
    dates["day"] = np.where(is_month_end, _MONTH_END_DAY, grid.get_calendar_part(cells, "day"))
    same_day_pairs = _count_ordered_pairs(dates.value_counts(["unit", "day"]))
    all_pairs = _count_ordered_pairs(dates.value_counts("unit"))
    recurs_in_series = same_day_pairs > 2 * all_pairs / _DAYS_PER_MONTH + _MIN_EXCESS_PAIRS
    peak_count = dates["day"].value_counts().max()
    return bool(recurs_in_series or peak_count > _MIN_PEAK_DAY_FRACTION * len(dates) + _MIN_EXCESS_DATES)


def _count_ordered_pairs(group_sizes: pd.Series) -> int:
    return int((group_sizes * (group_sizes - 1)).sum())
