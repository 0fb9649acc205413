"""Forecasts as deciles: from draws, from LightGBM, and their scores."""

from typing import Any

import numpy as np
import pandas as pd

LEVELS = np.arange(1, 10) / 10


def compute_deciles(draws: np.ndarray) -> np.ndarray:
    """Return (cells, levels) quantiles of (cells, draws). Weibull's method keeps coverage with few draws."""
    return np.nanquantile(draws, LEVELS, axis=1, method="weibull").T


def fit_lightgbm(features: pd.DataFrame, target: np.ndarray, weights: Any = None, **sizes: Any) -> list[Any]:
    from lightgbm import LGBMRegressor

    parameters = {"objective": "quantile", "n_jobs": 1, "random_state": 0, "verbose": -1, **sizes}
    return [LGBMRegressor(alpha=level, **parameters).fit(features, target, weights) for level in LEVELS]


def predict_deciles(models: list[Any], features: pd.DataFrame) -> np.ndarray:
    return np.sort([model.predict(features) for model in models], axis=0).T


def compute_quantile_loss(truth: np.ndarray, deciles: np.ndarray) -> float:
    """Return twice the mean pinball loss, which for a single value is its mean absolute error."""
    errors = truth[:, None] - deciles
    return 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()


def compute_coverage(truth: np.ndarray, deciles: np.ndarray) -> float:
    """Return the percentage inside the 80% interval, or NaN for a point forecast."""
    is_covered = (deciles[:, 0] <= truth) & (truth <= deciles[:, -1])
    return 100 * is_covered.mean() if deciles.shape[1] > 1 else np.nan
