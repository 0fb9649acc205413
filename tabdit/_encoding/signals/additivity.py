"""Test whether the difference between noisy and clean signals is independent of the clean ones."""

import numpy as np

_BLOCK_SIZE = 64
_MAX_BLOCK_COUNT = 512
_MIN_BLOCK_COUNT = 4
_LAG_COUNT = 5
_PERMUTATION_COUNT = 4
# The fraction of the residual's variance that the signal may explain, beyond twice that by chance.
_MAX_EXPLAINED_FRACTION = 0.02


def _standardize_blocks(blocks: np.ndarray) -> np.ndarray:
    """Give each row of (blocks, samples) `blocks` a mean of 0 and a variance of 1. NaN becomes 0."""
    is_present = ~np.isnan(blocks)
    means = np.nansum(blocks, 1, keepdims=True) / is_present.sum(1, keepdims=True).clip(min=1)
    centered = np.nan_to_num(blocks - means)
    return centered / (centered.std(1, keepdims=True) + 1e-6)


def _has_dependence(clean: np.ndarray, residuals: np.ndarray) -> bool:
    """Return whether (blocks, samples) `clean` predicts the value or the magnitude of `residuals`."""
    lags = np.lib.stride_tricks.sliding_window_view(_standardize_blocks(clean), _LAG_COUNT, axis=1)
    values = lags[..., _LAG_COUNT // 2, None]
    features = np.concatenate([lags, np.abs(values), values**2, values**3], -1).reshape(-1, _LAG_COUNT + 3)
    basis, _ = np.linalg.qr(features - features.mean(0))
    residuals = _standardize_blocks(residuals)[:, _LAG_COUNT // 2 : -(_LAG_COUNT // 2)]
    for targets in (residuals, np.abs(residuals) - np.abs(residuals).mean()):
        # Shift 0 pairs each block with its own residual, and the others estimate the chance level.
        shifts = np.arange(_PERMUTATION_COUNT) * len(targets) // _PERMUTATION_COUNT
        explained = [np.square(np.roll(targets, shift, 0).ravel() @ basis).sum() for shift in shifts]
        if explained[0] - 2 * np.mean(explained[1:]) > _MAX_EXPLAINED_FRACTION * np.square(targets).sum():
            return True
    return False


def is_noise_additive(clean: np.ndarray, noisy: np.ndarray) -> bool:
    """Return whether the noise of one window may be added to another. Both arguments are (rows,).

    A gain, a delay, clipping, or a noise level that follows the signal from sample to sample forbids it.
    """
    block_count = min(len(clean) // _BLOCK_SIZE, _MAX_BLOCK_COUNT)
    if block_count < _MIN_BLOCK_COUNT:
        return False
    starts = np.linspace(0, len(clean) - _BLOCK_SIZE, block_count).astype(np.int64)
    rows = starts[:, None] + np.arange(_BLOCK_SIZE)
    blocks = np.stack([clean[rows], noisy[rows] - clean[rows]])
    blocks /= np.nanmax(np.abs(np.diff(blocks[0])), initial=0) or 1
    # Differences expose a dependence at high frequencies that slow noise would hide.
    return not (_has_dependence(*blocks) or _has_dependence(*np.diff(blocks)))
