"""Size the networks and the training to the budget, from public and released values only."""

import math
from collections.abc import Sequence

import numpy as np

from tabdit._config import Config
from tabdit._privacy.accounting import find_noise_multiplier
from tabdit._training.private.datasets import EntityDataset
from tabdit._training.private.dp_sgd import Schedule, count_selected_rows

# The signal is the number of entities times epsilon, to which the precision of a gradient is proportional.
_SIGNAL_PER_STEP = 100
_STEP_COUNT_RANGE = (20, 300)
_SIGNAL_PER_HIDDEN_UNIT = 2500
_HIDDEN_SIZE_RANGE = (4, 48)
_MAX_BATCH_ENTITIES = 1024
_MAX_BATCH_ROWS = 6000
_MAX_SAMPLE_RATE = 0.25
_LEARNING_RATE = 0.05
_FULL_RATE_SIGNAL = 20_000
# A model of one step's duration on one core.
_SECONDS_PER_HEAD = 1e-3
_SECONDS_PER_HEAD_AND_ROW = 1e-6
_SECONDS_PER_WEIGHT_AND_ROW = 1.5e-10


def make_private_config(entity_count: int, epsilon: float, preset: Config | None) -> Config:
    """Return the configuration of a private model, whose hidden size is `head_width`."""
    hidden_size = int(np.clip(entity_count * epsilon / _SIGNAL_PER_HIDDEN_UNIT, *_HIDDEN_SIZE_RANGE))
    training_length = 1.0 if preset is None else preset.training_length
    return Config(head_width=hidden_size, handover=0, foresight=False, training_length=training_length)


def _estimate_rows_per_entity(dataset: EntityDataset) -> float:
    lengths, counts = map(np.array, dataset.expected_lengths)
    return float(np.average(count_selected_rows(lengths.clip(min=1)), weights=counts))


def _estimate_step_seconds(dataset: EntityDataset, batch_size: float) -> float:
    head_count = len(dataset.network.heads)
    weight_count = sum(parameter.numel() for parameter in dataset.network.parameters())
    row_seconds = head_count * _SECONDS_PER_HEAD_AND_ROW + weight_count * _SECONDS_PER_WEIGHT_AND_ROW
    return head_count * _SECONDS_PER_HEAD + batch_size * _estimate_rows_per_entity(dataset) * row_seconds


def make_schedule(
    datasets: Sequence[EntityDataset],
    entity_count: int,
    epsilon: float,
    delta: float,
    training_length: float,
    max_time: float | None,
) -> Schedule:
    """Return the schedule that spends (`epsilon`, `delta`). `entity_count` is the released count.

    `max_time` limits the estimated duration. The measured one depends on the data, so it must not be used.
    """
    signal = entity_count * epsilon
    max_batch_size = min(_MAX_BATCH_ENTITIES, _MAX_BATCH_ROWS / max(map(_estimate_rows_per_entity, datasets)))
    sample_rate = min(max_batch_size / entity_count, _MAX_SAMPLE_RATE)
    batch_size = sample_rate * entity_count
    steps = training_length * np.clip(signal / _SIGNAL_PER_STEP, *_STEP_COUNT_RANGE)
    if max_time is not None:
        steps = min(
            steps, max_time / sum(_estimate_step_seconds(dataset, batch_size) for dataset in datasets)
        )
    step_count = max(int(steps), 1)
    noise_multiplier = find_noise_multiplier(epsilon, delta, sample_rate, step_count)
    learning_rate = _LEARNING_RATE * math.sqrt(min(signal / _FULL_RATE_SIGNAL, 1))
    return Schedule(step_count, sample_rate, noise_multiplier, batch_size, learning_rate)
