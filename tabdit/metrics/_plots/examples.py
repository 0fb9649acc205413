"""Select the series that a plot may show, so that no copy of a real series is shown as synthetic."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabdit.metrics._comparison import DISPLAY_POLICY, HOLDOUT, SYNTHETIC, Column, Comparison
from tabdit.metrics._neighbors import MAX_COPY_RATIO, NeighborIndex

_MAX_CANDIDATES = 200
# The smallest nearest-neighbor distance ratios of a shown series. One column matches by chance more often.
_MIN_SERIES_RATIO = 0.9
_MIN_COLUMN_RATIO = 0.7
_PREFIX_LENGTH = 8  # this many equal consecutive values count as a copy
_BAND_TAIL_FRACTION = 0.1  # copies of one series in this fraction of the sample would trace the band's edge


class ExampleSelection(NamedTuple):
    indices: np.ndarray  # the series that may be drawn individually, in random order
    has_synthetic_band: bool


def select_examples(
    data: Comparison, column: Column, show_real: bool, rng: np.random.Generator
) -> ExampleSelection:
    """Return all series if `show_real`, or else the synthetic ones that are close to no single real one."""
    if show_real:
        indices = rng.permutation(np.flatnonzero(data.sides != HOLDOUT))
        return ExampleSelection(indices, has_synthetic_band=True)
    series_data = data.drop_empty_series()
    # The plotted column may be copied even if the others are not.
    plotted_columns = tuple(other for other in series_data.columns if other.name == column.name)
    column_data = replace(series_data, columns=plotted_columns)
    candidates = rng.permutation(series_data.find_series(SYNTHETIC))[:_MAX_CANDIDATES]
    is_novel = ~_has_copied_prefix(column_data)[candidates]
    max_copy_count = 0
    for compared_data, min_ratio in [(series_data, _MIN_SERIES_RATIO), (column_data, _MIN_COLUMN_RATIO)]:
        matches = NeighborIndex(compared_data).find_nearest(candidates)
        is_novel &= (matches.distances > 0) & (matches.ratios > min_ratio)
        copy_counts = np.bincount(matches.indices[matches.ratios <= MAX_COPY_RATIO])
        max_copy_count = int(copy_counts.max(initial=max_copy_count))
    has_band = max_copy_count < max(DISPLAY_POLICY.min_support, _BAND_TAIL_FRACTION * len(candidates))
    return ExampleSelection(np.flatnonzero(data.lengths)[candidates[is_novel]], bool(has_band))


def _has_copied_prefix(data: Comparison) -> np.ndarray:
    """Return the (series,) mask of prefixes that occur in only a few real series, as in a truncated copy."""
    values = data.columns[0].values
    windows = pd.DataFrame({lag: data.shift_values(values, lag) for lag in range(_PREFIX_LENGTH)})
    window_hashes = pd.util.hash_pandas_object(windows, index=False).to_numpy()
    is_real = data.row_sides != SYNTHETIC
    support = pd.Series(data.series_indices[is_real]).groupby(window_hashes[is_real]).nunique()
    rare_hashes = support.index[~DISPLAY_POLICY.select_categories(support.to_numpy())]
    prefix_end_rows = data.segments.starts + np.minimum(data.lengths, _PREFIX_LENGTH) - 1
    return np.isin(window_hashes[prefix_end_rows], rare_hashes)
