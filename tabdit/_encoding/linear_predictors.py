"""Robust linear fits of one column's cells to another's, scored by their gain in log-likelihood."""

import math
from dataclasses import dataclass

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL
from tabdit._program.expressions import Cell, Constant, Expression, Lookup, Product, Sum
from tabdit._program.predictors import MIN_RESIDUAL_SCALE, Predictor

_MIN_ROWS = 20
_NEIGHBOR_COUNT = 8
# The median absolute value of a standard logistic variable is log(3).
_MEDIAN_LOGISTIC_MAGNITUDE = math.log(3)
_LOG_ODDS_GRID = np.array([0.0, 1, 2, 3, 4, 6, 8])
_SLOPE_DIGITS = 6
# A slope of one is preferred unless a fitted slope reduces the residuals below this ratio.
_MAX_FITTED_SLOPE_RATIO = 0.9


@dataclass
class LinearFit:
    """`cell = slope * source + intercept`, with a residual of `scale` in a fraction of the `rows`."""

    slope: float
    intercept: float
    scale: float
    is_relative: bool
    log_odds: float
    max_source: float  # the largest magnitude of a source cell
    rows: np.ndarray
    row_gains: np.ndarray  # (rows,) in nats, against the cells' marginal distribution

    def compute_gain(self, is_pending: np.ndarray) -> float:
        """Return the total gain in the fit's rows for which the (all rows,) mask `is_pending` holds."""
        return float(self.row_gains[is_pending[self.rows]].sum())

    def compute_shared_gain(self, privacy_units: np.ndarray, min_support: int) -> float:
        """Return the total gain without the `min_support - 1` best of the (all rows,) `privacy_units`."""
        unit_indices = np.unique(privacy_units[self.rows], return_inverse=True)[1]
        unit_gains = np.sort(np.bincount(unit_indices, self.row_gains))[::-1]
        return float(unit_gains[min_support - 1 :].sum())

    @staticmethod
    def build_predictor(source: Cell, key: Cell | None, fits: dict[int, "LinearFit"]) -> Predictor:
        """Combine the `fits` for each value of `key`. The predictor is null for other values."""
        max_slope = max(abs(fit.slope) for fit in fits.values())
        max_term = max(abs(fit.slope) * fit.max_source + abs(fit.intercept) for fit in fits.values())
        # The divisor leaves a margin against overflow, for source cells beyond the fitted ones.
        max_exponent = math.log10(MAX_ABS_CELL / 100 / max(max_term, 1))
        divisor = 10 ** int(max(min(_SLOPE_DIGITS - math.log10(max_slope), max_exponent), 0))

        def build_coefficient(values: list[float]) -> Expression:
            integers = tuple(round(value * divisor) for value in values)
            return Constant(integers[0]) if key is None else Lookup(key, tuple(fits), integers)

        slope = build_coefficient([fit.slope for fit in fits.values()])
        intercept = build_coefficient([fit.intercept for fit in fits.values()])
        expression = Sum(((1, Product(slope, source)), (1, intercept)), divisor // 2, divisor)
        weights = [len(fit.rows) for fit in fits.values()]
        log_odds = np.average([fit.log_odds for fit in fits.values()], weights=weights)
        scale = np.exp(np.average([np.log(fit.scale) for fit in fits.values()], weights=weights))
        is_relative = next(iter(fits.values())).is_relative
        return Predictor(expression, round(float(log_odds), 1), float(f"{scale:.2g}"), is_relative)


def estimate_cell_probabilities(cells: np.ndarray) -> np.ndarray:
    """Return the marginal probability of each of the (rows,) `cells`, from its repeats or its neighbors."""
    ordered = np.sort(cells)
    first_indices = np.searchsorted(ordered, cells)
    end_indices = np.searchsorted(ordered, cells, side="right")
    lower = (first_indices - _NEIGHBOR_COUNT).clip(min=0)
    upper = (end_indices - 1 + _NEIGHBOR_COUNT).clip(max=len(cells) - 1)
    neighbor_densities = (upper - lower) / (ordered[upper] - ordered[lower] + 1)
    return np.maximum(neighbor_densities, end_indices - first_indices - 1) / len(cells)


def fit_linear_predictor(
    source_cells: np.ndarray,
    cells: np.ndarray,
    probabilities: np.ndarray,
    rows: np.ndarray,
    unit_slope: float,
    is_relative: bool,
) -> LinearFit | None:
    """Fit `cells` at the indices `rows`. The other arrays are (all rows,).

    If `is_relative`, the cells and their residuals are proportional to `source_cells`. `probabilities` are
    the cells' marginal ones, and `unit_slope` converts between the two columns' grids.
    """
    sources = source_cells[rows].astype(float)
    targets = cells[rows].astype(float)
    is_nonzero = sources != 0
    if is_nonzero.sum() < _MIN_ROWS:
        return None
    if is_relative:
        slope = float(np.median(targets[is_nonzero] / sources[is_nonzero]))
        intercept = 0.0
    else:
        slope, intercept = _fit_affine(sources, targets, unit_slope)
    if slope == 0:
        return None

    predictions = slope * sources + intercept
    distances = np.abs(targets - predictions)
    magnitudes = np.abs(predictions) if is_relative else np.ones(len(rows))
    has_magnitude = magnitudes > 0
    scale = (
        float(np.median(distances[has_magnitude] / magnitudes[has_magnitude])) / _MEDIAN_LOGISTIC_MAGNITUDE
    )
    # Copy attention and the predictors of equality cover cells that mostly repeat their source.
    if scale == 0 and slope == unit_slope and intercept == 0:
        return None
    scale = max(scale, MIN_RESIDUAL_SCALE / magnitudes.max())
    scales = np.maximum(scale * magnitudes, MIN_RESIDUAL_SCALE)
    tails = np.exp(-distances / scales)
    likelihood_ratios = tails / (1 + tails) ** 2 / scales / probabilities[rows]
    odds = np.exp(_LOG_ODDS_GRID)[:, None]
    gains = np.log((1 + odds * likelihood_ratios) / (1 + odds))  # (log-odds, rows)
    best = int(gains.sum(1).argmax())
    # Without a sharp fit, the other components must keep enough weight to be trained.
    log_odds = min(_LOG_ODDS_GRID[best], 2 * gains[best].mean())
    max_source = float(np.abs(sources).max())
    return LinearFit(slope, intercept, scale, is_relative, log_odds, max_source, rows, gains[best])


def _fit_affine(sources: np.ndarray, targets: np.ndarray, unit_slope: float) -> tuple[float, float]:
    """Return the slope and the intercept of (rows,) `targets` on `sources`, despite outliers."""
    # Theil-Sen's estimator, on the pairs that are half of the rows apart in the order of `sources`.
    order = np.argsort(sources, kind="stable")
    pair_count = len(order) // 2
    source_differences = sources[order[-pair_count:]] - sources[order[:pair_count]]
    target_differences = targets[order[-pair_count:]] - targets[order[:pair_count]]
    is_distinct = source_differences > 0
    slopes = [unit_slope]
    if is_distinct.any():
        slopes.append(float(np.median(target_differences[is_distinct] / source_differences[is_distinct])))
    residuals = targets - np.array(slopes)[:, None] * sources
    intercepts = np.median(residuals, axis=1)
    spreads = np.median(np.abs(residuals - intercepts[:, None]), axis=1)
    best = -1 if spreads[-1] < _MAX_FITTED_SLOPE_RATIO * spreads[0] else 0
    return slopes[best], float(intercepts[best])
