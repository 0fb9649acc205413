"""Choose the size of a denoiser, and train it."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from tabdit._config import Config
from tabdit._data.signals import Signals, TrainingSignals
from tabdit._nn.denoiser.inputs import TrainingWindows
from tabdit._nn.denoiser.model import DenoiserModel, DenoiserSpec, compute_coefficient_losses
from tabdit._training.denoiser.batching import SignalBatcher
from tabdit._training.progress import make_progress_bar
from tabdit._training.trainer import Stage, Trainer, train_stage

MIN_WINDOW = 8
MAX_WINDOW = 4096
_MAX_AUTO_WINDOW = 512
_MIN_WINDOW_COUNT = 24  # without overlap, that the data should fill
_MIN_WINDOWS_PER_CHANNEL = 4
_PATCHES_PER_WINDOW = 32
_WIDTH = 96
_LAYER_COUNT = 3
_BATCH_SIZE = 32
_EPOCH_COUNT = 30
_STEP_COUNT_RANGE = (1000, 10_000)
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.1
_VALIDATION_FRACTION = 0.05
_TAIL_FRACTION = 0.1
_MAX_VALIDATION_SEGMENTS = 256
_VALIDATION_BATCH_COUNT = 8
_MAX_STATISTICS_BATCHES = 64
_STATISTICS_EPOCH_COUNT = 10
# Training stops if the validation loss stays above its minimum by this fraction of the Wiener filter's loss.
_RELATIVE_LOSS_TOLERANCE = 0.1
_VALIDATION_COUNT = 20
_MIN_TRAINING_SECONDS = 1e-9


def make_denoiser_spec(clean: Signals, parent_sizes: tuple[int, ...], window: int | None) -> DenoiserSpec:
    """Return the model's size. By default, a window spans the series of nine tenths of the samples."""
    channel_count = clean.values.shape[1]
    if window is None:
        min_window_count = max(_MIN_WINDOW_COUNT, _MIN_WINDOWS_PER_CHANNEL * channel_count)
        long_length = np.quantile(clean.lengths, 0.9, weights=clean.lengths, method="inverted_cdf")
        window = max(min(long_length, _MAX_AUTO_WINDOW, clean.lengths.sum() // min_window_count), MIN_WINDOW)
    patch_size = max(math.ceil(window / _PATCHES_PER_WINDOW), 4)
    window = patch_size * math.ceil(window / patch_size)
    return DenoiserSpec(window, patch_size, channel_count, _WIDTH, _LAYER_COUNT, parent_sizes)


def _split_signals(signals: Signals, rng: np.random.Generator) -> tuple[Signals, Signals]:
    """Return the training and validation signals: random segments or, if there are few, their tails."""
    segment_count = len(signals.lengths)
    validation_count = min(int(_VALIDATION_FRACTION * segment_count), _MAX_VALIDATION_SEGMENTS)
    validation, training = np.split(rng.permutation(segment_count), [validation_count])
    validation_fraction = signals.lengths[validation].sum() / signals.lengths.sum()
    if 0 < validation_fraction <= _TAIL_FRACTION:
        return signals.select_segments(training), signals.select_segments(validation)
    return signals.split_tails((_TAIL_FRACTION * signals.lengths).astype(np.int64))


def _make_stage(
    model: DenoiserModel, data: TrainingSignals, step_count: int | None, device: torch.device, seed: int
) -> Stage:
    """Fit the model's closed-form statistics, and return the stage that trains the rest."""
    rng = np.random.default_rng(seed)
    training, validation = _split_signals(data.clean, rng)
    # The noise of pairs is held out with its signal.
    noise = data.noise
    if noise is not None and data.noisy is not None:
        noise = replace(training, values=noise.values)
    batcher = SignalBatcher(replace(data, clean=training, noise=noise), model.spec, device)
    disjoint_window_count = float(np.maximum(training.lengths / model.spec.window, 1).sum())
    max_batch_count = _MAX_STATISTICS_BATCHES / math.sqrt(model.spec.channel_count)
    batch_count = math.ceil(
        min(_STATISTICS_EPOCH_COUNT * disjoint_window_count / _BATCH_SIZE, max_batch_count)
    )
    batches = [batcher.draw_batch(_BATCH_SIZE, rng, is_augmented=False) for _ in range(batch_count)]
    model.mean_network.fit_statistics(batches, disjoint_window_count)
    linear_scales = model.mean_network.linear_error_scales
    linear_loss = float(compute_coefficient_losses(linear_scales.square(), linear_scales).mean())
    validation_batches = []
    if validation.lengths.any():
        validation_batcher = SignalBatcher(replace(data, clean=validation), model.spec, device)
        for _ in range(_VALIDATION_BATCH_COUNT):
            validation_batches.append(validation_batcher.draw_batch(_BATCH_SIZE, rng, is_augmented=False))

    def generate_batches() -> Iterator[Callable[[slice], TrainingWindows]]:
        while True:
            yield batcher.draw_batch(_BATCH_SIZE, rng).__getitem__

    if step_count is None:
        steps_per_epoch = training.lengths.sum() / (_BATCH_SIZE * model.spec.window)
        step_count = int(np.clip(_EPOCH_COUNT * steps_per_epoch, *_STEP_COUNT_RANGE))
    return Stage(
        name="denoiser",
        module=model,
        loss_function=model.compute_loss,
        batches=generate_batches(),
        get_validation_batches=lambda: validation_batches,
        step_count=step_count,
        step_cost=1,
        weight_decay=_WEIGHT_DECAY,
        loss_tolerance=_RELATIVE_LOSS_TOLERANCE * linear_loss,
        should_restore_best=True,
        validation_count=_VALIDATION_COUNT,
        learning_rate=_LEARNING_RATE,
        # The output is a small correction of a large input, which bfloat16 does not resolve.
        uses_autocast=False,
    )


def train_denoiser(
    data: TrainingSignals,
    spec: DenoiserSpec,
    step_count: int | None,
    device: torch.device,
    seed: int,
    deadline: float,
    verbose: bool | str,
) -> tuple[DenoiserModel, list[tuple[int, float, float]]]:
    """Return the model and its loss records. `deadline` is a `time.perf_counter` value."""
    model = DenoiserModel(spec, seed).to(device)
    stage = _make_stage(model, data, step_count, device, seed)
    trainer = Trainer(stage, Config(batch_rows=_BATCH_SIZE), device, seed)
    with make_progress_bar(verbose) as bar:
        bar.set_description_str(stage.name, refresh=False)
        try:
            for progress in train_stage(trainer, max(deadline - time.perf_counter(), _MIN_TRAINING_SECONDS)):
                bar.update(progress - bar.n)
            bar.n = bar.total
        except KeyboardInterrupt:
            if not trainer.stop_early():
                raise
            warnings.warn(
                "Training was interrupted. The model is usable, but not fully trained.", stacklevel=3
            )
    return model, stage.loss_records
