"""Random variations of (windows, channels, samples) arrays, in which NaN is a missing sample."""

import numpy as np
import torch
from scipy import fft

from tabdit._data.signals import Signals
from tabdit._nn.denoiser.transforms import interpolate_missing

# The standard deviation of the logarithm of the equalizer's gain at each of its knots.
_EQUALIZER_LOG_GAIN = 0.5
_EQUALIZER_KNOT_COUNT = 5
_MAX_MISSING_FRACTION = 0.6
_MAX_GAP_FRACTION = 0.25  # of the window
_CHANNEL_DROPOUT_RATE = 0.1


def draw_factors(rng: np.random.Generator, count: int, max_factor: float, probability: float) -> np.ndarray:
    """Return (count,) factors: with `probability` log-uniform within `max_factor` of 1, and else 1."""
    exponents = rng.uniform(-1, 1, count) * (rng.random(count) < probability)
    return (max_factor**exponents).astype(np.float32)


def fill_missing(windows: np.ndarray) -> np.ndarray:
    return interpolate_missing(torch.from_numpy(windows)).numpy()


def compute_deviations(windows: np.ndarray) -> np.ndarray:
    """Return the (windows, channels, 1) standard deviations, which are 0 without a value."""
    is_present = ~np.isnan(windows)
    counts = np.maximum(is_present.sum(-1, keepdims=True, dtype=np.float32), 1)
    means = np.where(is_present, windows, 0).sum(-1, keepdims=True) / counts
    return np.sqrt(np.square(np.where(is_present, windows - means, 0)).sum(-1, keepdims=True) / counts)


def read_resampled(signals: Signals, segments: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Like `Signals.read_windows`, with linear interpolation at fractional `positions`."""
    lower_positions = positions.astype(np.int64)
    lower = signals.read_windows(segments, lower_positions)
    upper = signals.read_windows(segments, np.ceil(positions).astype(np.int64))
    return lower + (upper - lower) * (positions - lower_positions).astype(np.float32)[:, None]


def apply_random_equalizer(windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Filter complete `windows` with random gains, which are smooth in the logarithm of the frequency."""
    size = windows.shape[-1]
    knot_positions = np.log1p(np.arange(size)) / np.log(size) * (_EQUALIZER_KNOT_COUNT - 1)
    knot_weights = np.maximum(1 - np.abs(knot_positions - np.arange(_EQUALIZER_KNOT_COUNT)[:, None]), 0)
    log_gains = rng.normal(0, _EQUALIZER_LOG_GAIN, (len(windows), 1, _EQUALIZER_KNOT_COUNT)) @ knot_weights
    return fft.idct(fft.dct(windows) * np.exp(log_gains).astype(np.float32))


def drop_samples(windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `windows` with missing samples: scattered ones, a gap, and sometimes a whole channel."""
    window_count, channel_count, size = windows.shape
    # The channels of half of the windows lose the same samples, as when rows are absent.
    uniforms = rng.random(windows.shape)
    gap_starts = rng.integers(size, size=(window_count, channel_count, 1))
    is_shared = rng.random((window_count, 1, 1)) < 0.5
    uniforms = np.where(is_shared, uniforms[:, :1], uniforms)
    gap_offsets = np.arange(size) - np.where(is_shared, gap_starts[:, :1], gap_starts)
    missing_fractions, gap_fractions = rng.random((2, window_count, 1, 1)) ** 2
    is_missing = uniforms < _MAX_MISSING_FRACTION * missing_fractions
    is_missing |= (gap_offsets >= 0) & (gap_offsets < _MAX_GAP_FRACTION * gap_fractions * size)
    if channel_count > 1:
        is_missing |= rng.random((window_count, channel_count, 1)) < _CHANNEL_DROPOUT_RATE
    return np.where(is_missing, np.nan, windows)
