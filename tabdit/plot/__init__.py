"""The plots of `metrics.report`, and those of forecasts, denoised signals and anomaly scores.

Real is gray, and synthetic is orange. In comparisons, values that fewer than five entities have are
pooled or omitted.
"""

from tabdit.plot._comparisons import (
    associations,
    autocorrelation,
    column,
    gaps,
    lengths,
    pair,
    series,
    transitions,
)
from tabdit.plot._predictions import anomalies, denoising, forecast

__all__ = [
    "anomalies",
    "associations",
    "autocorrelation",
    "column",
    "denoising",
    "forecast",
    "gaps",
    "lengths",
    "pair",
    "series",
    "transitions",
]
