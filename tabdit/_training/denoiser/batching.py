"""Draw batches of clean windows and their noisy versions."""

import math
from dataclasses import replace

import numpy as np
import torch

from tabdit._data.signals import TrainingSignals
from tabdit._nn.denoiser.inputs import SignalWindows, TrainingWindows
from tabdit._nn.denoiser.model import DenoiserSpec
from tabdit._nn.inputs import ParentFeatures
from tabdit._training.denoiser.augmentation import (
    apply_random_equalizer,
    compute_deviations,
    draw_factors,
    drop_samples,
    fill_missing,
    read_resampled,
)

# The fractions of windows with each variation. The others have the data's exact levels and frequencies.
_REMIX_RATE = 0.85
_SIGNAL_VARIATION_RATE = 0.6
_NOISE_VARIATION_RATE = 0.6
_SUPERPOSITION_RATE = 0.3
_CROP_RATE = 0.1
_SERIES_START_RATE = 0.05
_MISSING_RATE = 0.1
_PARENT_DROPOUT_RATE = 0.1
_MAX_SIGNAL_GAIN = 1.6
_MAX_SIGNAL_SPEED = 1.15
_MAX_NOISE_SPEED = 1.5
_MAX_NOISE_GAIN = 1.3
# Quiet windows count as this fraction of the typical standard deviation when a level is set.
_MIN_RELATIVE_DEVIATION = 0.02
_MAX_STATISTICS_CELLS = 2**21


def _draw_segments(cumulative_lengths: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count,) segment indices, with probabilities proportional to the lengths."""
    return np.searchsorted(cumulative_lengths, rng.integers(cumulative_lengths[-1], size=count), side="right")


class SignalBatcher:
    def __init__(self, data: TrainingSignals, spec: DenoiserSpec, device: torch.device) -> None:
        self.data = data
        self.spec = spec
        self.device = device
        clean = data.clean
        self._cumulative_lengths = clean.lengths.cumsum()
        if data.noisy is not None:
            self._noisy = replace(clean, values=data.noisy)
        if data.noise is not None:
            self._cumulative_noise_lengths = data.noise.lengths.cumsum()
            stride = math.ceil(data.noise.values.size / _MAX_STATISTICS_CELLS)
            self._noise_deviations = compute_deviations(data.noise.values[::stride].T)

    def draw_batch(
        self, count: int, rng: np.random.Generator, *, is_augmented: bool = True
    ) -> TrainingWindows:
        """Return `count` windows. Without `is_augmented`, pairs are unchanged."""
        data = self.data
        window = self.spec.window
        segments = _draw_segments(self._cumulative_lengths, count, rng)
        starts, lengths = self._draw_ranges(data.clean.lengths[segments], rng, is_augmented)
        positions = starts[:, None] + np.arange(window)
        clean = data.clean.read_windows(segments, positions)
        if data.noisy is None:
            noisy = np.empty_like(clean)
            is_mixed = np.ones(count, bool)
            noise_deviations = self._draw_noise_deviations(clean, rng)
        else:
            noisy = self._noisy.read_windows(segments, positions)
            is_mixed = rng.random(count) < _REMIX_RATE * (is_augmented and data.noise is not None)
            # A window keeps its own noise level, which may depend on the signal's or on the parent.
            noise_gains = draw_factors(rng, count, _MAX_NOISE_GAIN, _NOISE_VARIATION_RATE)
            noise_deviations = compute_deviations(noisy - clean) * noise_gains[:, None, None]

        if mixed_count := int(is_mixed.sum()):
            variation_rate = _SIGNAL_VARIATION_RATE * is_augmented
            gains = draw_factors(rng, mixed_count, _MAX_SIGNAL_GAIN, variation_rate)[:, None, None]
            speeds = draw_factors(rng, mixed_count, _MAX_SIGNAL_SPEED, variation_rate)[:, None]
            last_positions = data.clean.lengths[segments[is_mixed], None] - 1
            positions = np.minimum(starts[is_mixed, None] + speeds * np.arange(window), last_positions)
            clean[is_mixed] = gains * read_resampled(data.clean, segments[is_mixed], positions)
            noise = self._draw_noise(mixed_count, rng, is_augmented)
            noisy[is_mixed] = clean[is_mixed] + gains * noise_deviations[is_mixed] * noise

        is_incomplete = rng.random(count) < _MISSING_RATE * is_augmented
        noisy[is_incomplete] = drop_samples(noisy[is_incomplete], rng)
        is_padding = np.arange(window) >= lengths[:, None, None]
        inputs = SignalWindows(
            noisy=self._to_tensor(np.where(is_padding, np.nan, noisy)),
            lengths=self._to_tensor(lengths),
            is_series_start=self._to_tensor(starts == 0),
            parents=self._draw_parents(data.clean.entity_indices[segments], rng, is_augmented),
        )
        phase = int(rng.integers(self.spec.patch_size))
        return TrainingWindows(inputs, self._to_tensor(np.where(is_padding, np.nan, clean)), phase)

    def _draw_ranges(
        self, segment_lengths: np.ndarray, rng: np.random.Generator, is_augmented: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the starts and lengths of windows. Crops prepare for lengths that the data does not have."""
        count = len(segment_lengths)
        lengths = np.minimum(segment_lengths, self.spec.window)
        crop_fractions = rng.random(count) ** 2 * (rng.random(count) < _CROP_RATE * is_augmented)
        lengths = lengths - (crop_fractions * lengths).astype(np.int64)
        starts = rng.integers(segment_lengths - lengths + 1) * (rng.random(count) >= _SERIES_START_RATE)
        return starts, lengths

    def _draw_noise_deviations(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return (windows, channels, 1) noise levels, relative to the window's signal or to the table's."""
        shape = (len(clean), 1, 1)
        window_deviations = np.maximum(compute_deviations(clean), _MIN_RELATIVE_DEVIATION)
        signal_deviations = window_deviations ** rng.random(shape)
        shared_snrs = rng.uniform(*self.data.snr_range, shape)
        channel_snrs = rng.uniform(*self.data.snr_range, window_deviations.shape)
        snrs = shared_snrs + (channel_snrs - shared_snrs) * rng.random(shape) ** 2
        return (signal_deviations * 10 ** (-snrs / 20)).astype(np.float32)

    def _draw_noise(self, count: int, rng: np.random.Generator, is_augmented: bool) -> np.ndarray:
        """Return (count, channels, samples) noise, scaled to a standard deviation of 1 in each window."""
        variation_rate = _NOISE_VARIATION_RATE * is_augmented
        noise = self._read_noise(count, rng, variation_rate)
        is_varied = rng.random(count) < variation_rate
        noise[is_varied] = apply_random_equalizer(noise[is_varied], rng)
        weights = rng.random(count, np.float32) * (rng.random(count) < _SUPERPOSITION_RATE * is_augmented)
        noise = noise + weights[:, None, None] * np.roll(noise, 1, axis=0)
        min_deviations = _MIN_RELATIVE_DEVIATION * self._noise_deviations + np.finfo(np.float32).tiny
        return noise / np.maximum(noise.std(-1, keepdims=True), min_deviations)

    def _read_noise(self, count: int, rng: np.random.Generator, variation_rate: float) -> np.ndarray:
        """Return random windows of the noise, some of them resampled, reversed or negated."""
        noise = self.data.noise
        assert noise is not None
        window = self.spec.window
        # A single channel gives each of the signal's channels its own window.
        window_count = count * self.spec.channel_count // noise.values.shape[1]
        segments = _draw_segments(self._cumulative_noise_lengths, window_count, rng)
        last_positions = noise.lengths[segments, None] - 1
        speeds = draw_factors(rng, window_count, _MAX_NOISE_SPEED, variation_rate)[:, None]
        max_starts = np.maximum(last_positions - speeds * (window - 1), 0).astype(np.int64)
        positions = rng.integers(max_starts + 1) + speeds.astype(float) * np.arange(window)
        # A segment that is shorter than the window is reflected at its end.
        positions = last_positions - np.abs(positions % np.maximum(2 * last_positions, 1) - last_positions)
        is_reversed, is_negated = rng.random((2, window_count, 1)) < variation_rate / 2
        positions = np.where(is_reversed, positions[:, ::-1], positions).clip(min=0)
        windows = fill_missing(read_resampled(noise, segments, positions))
        return np.where(is_negated[:, None], -windows, windows).reshape(count, -1, window)

    def _draw_parents(
        self, entity_indices: np.ndarray, rng: np.random.Generator, is_augmented: bool
    ) -> ParentFeatures:
        """Return the parents' features, with single columns and whole rows dropped out."""
        tokens = self.data.parent_tokens[entity_indices]
        dropout_rate = _PARENT_DROPOUT_RATE * is_augmented
        is_kept = (rng.random(tokens.shape) >= dropout_rate) & (rng.random((len(tokens), 1)) >= dropout_rate)
        scores = self.data.parent_scores[entity_indices]
        return ParentFeatures(self._to_tensor(tokens * is_kept), self._to_tensor(scores * is_kept))

    def _to_tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)
