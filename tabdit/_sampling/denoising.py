"""Denoise signals of any length, by blending overlapping windows."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tabdit._encoding.signals.schema import NoisyTable
from tabdit._nn.denoiser.flow import compute_window_errors
from tabdit._nn.denoiser.inputs import SignalWindows
from tabdit._nn.denoiser.mean import Posterior
from tabdit._nn.denoiser.model import DenoiserModel
from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.random import derive_seeds, generate_random_bits, to_normal
from tabdit._nn.schedulers.flow import integrate_flow
from tabdit._program.segments import Segments

_BATCH_SIZE = 128
# The mean is averaged over this many offsets of the frames, whose errors are partly independent.
_PHASE_COUNT = 4
_FLOW_STEP_COUNT = 16


class WindowedDenoiser:
    """Windows overlap by at least half, and each sample is a weighted mean that fades out at their edges."""

    def __init__(self, model: DenoiserModel, table: NoisyTable) -> None:
        self._model = model
        self._table = table
        self._device = model.frames.basis.device
        window = model.spec.window
        signals = table.signals
        last_starts = np.maximum(signals.lengths - window, 0)
        window_counts = -(-last_starts // (window // 2)) + 1
        windows = Segments(window_counts)
        self._segments = windows.indices
        hop_counts = np.maximum(window_counts - 1, 1)
        self._starts = windows.positions * last_starts[self._segments] // hop_counts[self._segments]
        self._batches = [
            slice(start, start + _BATCH_SIZE) for start in range(0, len(self._starts), _BATCH_SIZE)
        ]
        self._taper = torch.sin(torch.pi / window * (torch.arange(window) + 0.5)) ** 2

    def compute_mean(self) -> np.ndarray:
        """Return the (samples, channels) posterior mean."""
        phases = np.arange(_PHASE_COUNT) * self._model.spec.patch_size // _PHASE_COUNT

        def average_phases(windows: SignalWindows) -> Tensor:
            return torch.stack([self._model.mean_network(windows, int(phase)).mean for phase in phases]).mean(
                0
            )

        return self._blend_windows(map(average_phases, map(self._read_windows, self._batches))).numpy()

    def generate_draws(self, draw_count: int, seed: int) -> Iterator[np.ndarray]:
        """Yield (samples, channels) draws. One flow runs on all samples, with the windows' mean velocity."""
        mean = self.compute_mean()
        posteriors = [self._model.mean_network(self._read_windows(batch), 0) for batch in self._batches]
        error_scales = self._blend_windows(
            (compute_window_errors(posterior) * posterior.amplitudes).expand_as(posterior.mean)
            for posterior in posteriors
        )

        def compute_velocity(state: Tensor, t: float) -> Tensor:
            return self._blend_windows(
                self._compute_window_velocity(state, t, batch, posterior)
                for batch, posterior in zip(self._batches, posteriors, strict=True)
            )

        sample_seeds = self._derive_sample_seeds(seed)
        for draw in range(draw_count):
            noise = to_normal(generate_random_bits(derive_seeds(sample_seeds, draw), mean.shape[1]))
            yield mean + (error_scales * integrate_flow(compute_velocity, noise, 1, _FLOW_STEP_COUNT)).numpy()

    def _derive_sample_seeds(self, seed: int) -> Tensor:
        """Return (samples,) seeds that depend only on `seed`, the key and the position in the series."""
        signals = self._table.signals
        entity_indices = np.repeat(signals.entity_indices, signals.lengths)
        positions = np.arange(len(entity_indices)) - np.searchsorted(entity_indices, entity_indices)
        entity_seeds = derive_seeds(torch.tensor(self._table.key_hashes), seed)
        return derive_seeds(entity_seeds[entity_indices], torch.as_tensor(positions))

    def _compute_window_velocity(self, state: Tensor, t: float, batch: slice, posterior: Posterior) -> Tensor:
        sample_indices, is_sample = self._locate_samples(batch)
        window_state = (state[sample_indices] * is_sample[..., None]).mT.to(self._device)
        times = window_state.new_full((len(window_state),), t)
        coefficients, _ = self._model.flow(window_state, times, posterior, 0)
        return self._model.frames.synthesize_samples(coefficients, 0)

    def _locate_samples(self, batch: slice) -> tuple[Tensor, Tensor]:
        """Return the (windows, samples) indices into the signals, and the mask that is False for padding."""
        signals = self._table.signals
        segments = self._segments[batch, None]
        positions = self._starts[batch, None] + np.arange(self._model.spec.window)
        is_sample = positions < signals.lengths[segments]
        return torch.as_tensor(signals.starts[segments] + positions * is_sample), torch.as_tensor(is_sample)

    def _read_windows(self, batch: slice) -> SignalWindows:
        signals = self._table.signals
        window = self._model.spec.window
        segments = self._segments[batch]
        entity_indices = signals.entity_indices[segments]
        noisy, lengths, is_series_start, tokens, scores = (
            torch.as_tensor(values, device=self._device)
            for values in (
                signals.read_windows(segments, self._starts[batch, None] + np.arange(window)),
                np.minimum(signals.lengths[segments], window),
                self._starts[batch] == 0,
                self._table.parent_tokens[entity_indices],
                self._table.parent_scores[entity_indices],
            )
        )
        return SignalWindows(noisy, lengths, is_series_start, ParentFeatures(tokens, scores))

    def _blend_windows(self, batch_values: Iterator[Tensor]) -> Tensor:
        """Combine each batch's (windows, channels, samples) values into (samples, channels), on the CPU."""
        sums = torch.zeros(self._table.signals.values.shape)
        weight_sums = torch.zeros(len(sums))
        for batch, values in zip(self._batches, batch_values, strict=True):
            sample_indices, is_sample = self._locate_samples(batch)
            weights = self._taper * is_sample
            sums.index_add_(0, sample_indices.flatten(), (values.cpu().mT * weights[..., None]).flatten(0, 1))
            weight_sums.index_add_(0, sample_indices.flatten(), weights.flatten())
        return sums / weight_sums[:, None]
