"""DP-SGD over entities, for all networks of a fit at once.

In each step, every entity is sampled independently, and contributes one vector of norm at most 1: its clipped
gradient for each network, and whether it was clipped. Only the noisy sum of these vectors is used. It updates
the weights, and the clipping norms as in Andrew et al. (2021). The step count is fixed in advance.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tabdit._privacy import mechanisms
from tabdit._program.segments import Segments
from tabdit._training.private.clipping import sum_clipped_gradients
from tabdit._training.private.datasets import EntityDataset

MAX_ROWS_PER_ENTITY = 16  # in one step; a power of two
_MICRO_BATCH_ROWS = 2048
# The parts of an entity's vector for one network. Their squares add up to 1.
_INDICATOR_WEIGHT = 0.1
_GRADIENT_WEIGHT = math.sqrt(1 - _INDICATOR_WEIGHT**2)
_INITIAL_CLIP_NORM = 10.0
_CLIPPED_FRACTION = 0.3
_CLIP_NORM_RATE = 0.3
_LOG_CLIP_NORM_RANGE = (-3.0, 8.0)
_WARMUP_STEPS = 10
_ADAM_BETAS = (0.9, 0.99)


@dataclass(frozen=True)
class Schedule:
    """It depends only on public and released values."""

    step_count: int
    sample_rate: float
    noise_multiplier: float
    batch_size: float  # the expected number of sampled entities, by their released count
    learning_rate: float


def count_selected_rows(lengths: np.ndarray) -> np.ndarray:
    """Return the rows that a step uses of series with (entities,) positive `lengths`: powers of two."""
    return 2 ** np.log2(lengths.clip(max=MAX_ROWS_PER_ENTITY)).astype(np.int64)


def _select_rows(segments: Segments, entities: np.ndarray) -> tuple[np.ndarray, Segments]:
    """Return the indices of a random cyclic window of each entity's rows, and the windows, longest first.

    Lengths are descending powers of two, so no window crosses a multiple of MAX_ROWS_PER_ENTITY rows.
    """
    entities = entities[segments.lengths[entities] > 0]
    entities = entities[np.argsort(-count_selected_rows(segments.lengths[entities]), kind="stable")]
    lengths = segments.lengths[entities]
    windows = Segments(count_selected_rows(lengths))
    offsets = (mechanisms.draw_secret_uniform(len(entities)) * lengths).astype(np.int64)
    positions = (windows.repeat_values(offsets) + windows.positions) % windows.repeat_values(lengths)
    return windows.repeat_values(segments.starts[entities]) + positions, windows


class NetworkTrainer:
    """One network, whose part of an entity's vector has a norm of at most `weight`."""

    def __init__(self, dataset: EntityDataset, weight: float) -> None:
        self.dataset = dataset
        self.weight = weight
        self.parameters = [parameter for parameter in dataset.network.parameters() if parameter.numel()]
        self.vector_size = 1 + sum(parameter.numel() for parameter in self.parameters)
        self._log_clip_norm = math.log(_INITIAL_CLIP_NORM)

    def sum_contributions(self, entities: np.ndarray) -> np.ndarray:
        """Return the (vector_size,) sum over `entities`: the clipping indicator, and then the gradients."""
        clip_norm = math.exp(self._log_clip_norm)
        rows, windows = _select_rows(self.dataset.segments, entities)
        row_windows = windows.indices
        # Independent gradients of n rows add up to a norm of sqrt(n), so long series are not clipped more.
        row_weights = windows.repeat_values(windows.lengths**-0.5).astype(np.float32)
        total = torch.zeros(self.vector_size, dtype=torch.float64)
        for start in range(0, len(rows), _MICRO_BATCH_ROWS):
            batch = slice(start, start + _MICRO_BATCH_ROWS)
            entity_indices = row_windows[batch] - row_windows[start]
            block_size = int(windows.lengths[row_windows[start]])
            # Padding repeats the last row with a weight of 0.
            padding = (0, -len(entity_indices) % block_size)
            losses, calls = self.dataset.network.compute_row_losses(
                self.dataset.make_batch(np.pad(rows[batch], padding, "edge"))
            )
            loss = losses @ torch.as_tensor(np.pad(row_weights[batch], padding))
            padded_indices = torch.as_tensor(np.pad(entity_indices, padding, "edge"))
            sums, norms = sum_clipped_gradients(loss, calls, padded_indices, block_size, clip_norm)
            gradient = torch.cat([sums[parameter].flatten() for parameter in self.parameters])
            total[1:] += _GRADIENT_WEIGHT / clip_norm * gradient
            total[0] += _INDICATOR_WEIGHT * ((norms > clip_norm).double() - _CLIPPED_FRACTION).sum()
        return self.weight * total.numpy()

    def apply_release(self, noisy_mean: np.ndarray) -> None:
        """Set the gradients and adapt the clipping norm, from the released mean of the contributions."""
        gradients = torch.tensor(noisy_mean[1:]).split([parameter.numel() for parameter in self.parameters])
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        excess = float(np.clip(noisy_mean[0] / (self.weight * _INDICATOR_WEIGHT), -1, 1))
        self._log_clip_norm = float(
            np.clip(self._log_clip_norm + _CLIP_NORM_RATE * excess, *_LOG_CLIP_NORM_RANGE)
        )


def run_dp_sgd(datasets: Sequence[EntityDataset], schedule: Schedule) -> Iterator[float]:
    """Train the networks of `datasets`, which have the same entities. Yield the progress after each step."""
    sizes = np.array([sum(parameter.numel() for parameter in data.network.parameters()) for data in datasets])
    # The squares of the weights add up to 1. Larger networks get more of the budget.
    weights = np.sqrt(np.sqrt(sizes) / np.sqrt(sizes).sum())
    trainers = [
        NetworkTrainer(dataset, float(weight)) for dataset, weight in zip(datasets, weights, strict=True)
    ]
    parameters = [parameter for trainer in trainers for parameter in trainer.parameters]
    optimizer = torch.optim.Adam(parameters, betas=_ADAM_BETAS, fused=True)
    boundaries = np.cumsum([trainer.vector_size for trainer in trainers])[:-1]
    entity_count = len(datasets[0].segments.lengths)
    for step in range(schedule.step_count):
        entities = np.flatnonzero(mechanisms.draw_secret_uniform(entity_count) < schedule.sample_rate)
        total = np.concatenate([trainer.sum_contributions(entities) for trainer in trainers])
        noisy_mean = mechanisms.release_sum(total, schedule.noise_multiplier) / schedule.batch_size
        for trainer, part in zip(trainers, np.split(noisy_mean, boundaries), strict=True):
            trainer.apply_release(part)
        rate_scale = min((step + 1) / _WARMUP_STEPS, 1) * (1 - step / schedule.step_count)
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * rate_scale
        optimizer.step()
        yield (step + 1) / schedule.step_count
    optimizer.zero_grad()
