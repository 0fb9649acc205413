"""The training stages of one table's model."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, count, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.inputs import WindowBatch
from tabdit._nn.model import TableModel
from tabdit._nn.paper.decoder import TokenDecoder
from tabdit._nn.random import TrainingRng
from tabdit._nn.signal.dit import SignalDiT
from tabdit._nn.signal.windows import SignalWindows
from tabdit._training.auto_config import MIN_DECAY_EPOCHS, TrainingSchedule, compute_decay_epochs
from tabdit._training.batching import FULL_BATCH, Batcher
from tabdit._training.feature_selection import needs_selection, select_inputs
from tabdit._training.masking import MaskedBatcher
from tabdit._training.next_event_stage import make_next_event_stage
from tabdit._training.signal_batching import SignalBatcher
from tabdit._training.trainer import Stage
from tabdit._training.windows import round_up_window_sizes

_VALIDATION_FRACTION = 0.05
_VALIDATION_ROWS = 4096
_MAX_VALIDATION_ROWS = 4 * _VALIDATION_ROWS
_MIN_VALIDATION_ENTITIES = 2
_MIN_ENTITIES_TO_VALIDATE = 20
# The minimum step count is so many epochs of a tiny table that it needs validation even with few entities.
_TINY_TABLE_ROWS = 512
_TINY_TABLE_MIN_ENTITIES = 5
_MIN_EPOCH_STEPS = 8
# The time constant of the weight decay of tied embeddings, which memorize series within a few epochs.
_TIED_DECAY_EPOCHS = 0.7
_MIN_TIED_DECAY_STEPS = 100
_MAX_AUTOCAST_WINDOW_SIZES = 4
# Tolerances are in nats per row above the best validation loss. The decoder's samples keep improving after
# that minimum, until it starts to memorize. Shorter series get less, as fewer rows disclose an entity.
_DECODER_TOLERANCE = 1.0
_TOLERANCE_PER_SERIES_ROW = 0.2
# The other stages end close to their best validation loss.
_DIT_TOLERANCE = 0.03
_IMPUTER_TOLERANCE = 0.1
# The approximate standard deviation of one row's loss, in nats.
_ROW_LOSS_STD = 2.0
# On a small table the imputer overfits within a few steps. It validates more often, on more entities, and
# on several masks of each.
_SMALL_VALIDATION_FRACTION = 0.15
_SMALL_VALIDATION_COUNT = 24
_SMALL_VALIDATION_EPOCHS = 4
# With one example per entity, the length model overfits quickly and needs a larger validation set.
_LENGTH_VALIDATION_FRACTION = 0.2
_LENGTH_BATCH_SIZE = 512
_LENGTH_STEP_COST = 3
_MAX_CALIBRATION_PARENTS = 100_000
_MIN_LENGTH_LEARNING_RATE = 1e-3
# A transformer layer stores about this many activations per input value. A GPU raises a recoverable
# out-of-memory error, but on a CPU the operating system kills the process, so the limit is applied up front.
_ACTIVATIONS_PER_INPUT = 34
_MAX_CPU_ACTIVATIONS = 300_000_000
# Two encoder towers and the decoder.
_VAE_TRANSFORMER_COUNT = 3
_SIGNAL_WEIGHT_DECAY = 0.1
# In squared error per value. A flow's validation loss rises as soon as it starts to memorize series.
_SIGNAL_TOLERANCE = 0.01
# Each pass over the validation series has other noise and flow times.
_SIGNAL_VALIDATION_BATCHES = 8

# Yields one epoch of lazy batches of the given entities.
EpochBatcher = Callable[[np.ndarray, np.random.Generator], Iterator[Callable[[slice], Any]]]
# Returns a batch's loss in any shape.
UnreducedLossFunction = Callable[[Any, TrainingRng], Tensor]


class EntitySplit(NamedTuple):
    training: np.ndarray
    validation: np.ndarray


def split_train_validation(
    lengths: np.ndarray, validation_fraction: float, rng: np.random.Generator
) -> EntitySplit:
    """Split the indices of the nonzero (entities,) `lengths`. Too few entities give no validation set."""
    row_count = lengths.sum()
    entities = rng.permutation(np.flatnonzero(lengths))
    # Series with over a tenth of all rows go last, so that they stay in the training set.
    entities = entities[np.argsort(lengths[entities] > row_count / 10, kind="stable")]
    max_size = int(np.searchsorted(np.cumsum(lengths[entities]), _VALIDATION_ROWS))
    validation_size = max(min(int(validation_fraction * len(entities)), max_size), _MIN_VALIDATION_ENTITIES)
    min_entities = _TINY_TABLE_MIN_ENTITIES if row_count < _TINY_TABLE_ROWS else _MIN_ENTITIES_TO_VALIDATE
    if len(entities) < min_entities or lengths[entities[:validation_size]].sum() > row_count / 2:
        validation_size = 0
    return EntitySplit(entities[validation_size:], entities[:validation_size])


def make_stages(
    model: TableModel, batcher: Batcher, schedule: TrainingSchedule, rng: np.random.Generator
) -> list[Stage]:
    """Return the stages in training order.

    The longest is last, so that an interrupted fit has most likely trained every network.
    """
    factory = _StageFactory(model, batcher, schedule, rng)
    if isinstance(model.decoder, TokenDecoder):
        stages = [factory.make_token_vae_stage(model.decoder), factory.make_dit_stage()]
    elif model.config.handover:
        stages = [factory.make_vae_stage(), factory.make_dit_stage(), factory.make_decoder_stage()]
    else:
        stages = [factory.make_decoder_stage()]

    spec = model.spec
    # Without a validation set, the length model would memorize each parent's length.
    can_validate = len(batcher.lengths) >= _MIN_ENTITIES_TO_VALIDATE
    if spec.parent_vocabularies and len(spec.length_classes.series_counts) > 1 and can_validate:
        stages.insert(0, factory.make_length_stage())
    if model.config.foresight and spec.program.steps:
        stages.insert(-1, factory.make_imputer_stage())
    if model.next_event_model is not None:
        step_count = schedule.length_steps
        stages.insert(
            0, make_next_event_stage(model.next_event_model, batcher, factory.split, step_count, rng)
        )
    if model.signal_dit is not None:
        stages.insert(-1, factory.make_signal_stage(model.signal_dit))
    return stages


class _StageFactory:
    """Creates stages that share a validation split. Each consumes `rng`, so the order of calls matters."""

    def __init__(
        self, model: TableModel, batcher: Batcher, schedule: TrainingSchedule, rng: np.random.Generator
    ) -> None:
        self.model = model
        self.config = model.config
        self.batcher = batcher
        self.schedule = schedule
        self.rng = rng
        self.split = split_train_validation(batcher.lengths, _VALIDATION_FRACTION, rng)
        training_lengths = batcher.lengths[self.split.training]
        self.steps_per_epoch = max(training_lengths.sum() / self.config.batch_rows, _MIN_EPOCH_STEPS)
        self.decay_epochs = compute_decay_epochs(model.spec, int(batcher.lengths.sum()), self.config)
        tolerance = min(_DECODER_TOLERANCE, _TOLERANCE_PER_SERIES_ROW * training_lengths.mean())
        self.decoder_tolerance = tolerance + _estimate_loss_noise(batcher.lengths[self.split.validation])

    def make_vae_stage(self) -> Stage:
        return self._make_stage(
            "row VAE",
            nn.ModuleList([self.model.encoder, self.model.decoder]),
            self.model.compute_vae_loss,
            self.batcher.iter_row_batches,
            self.schedule.vae_steps,
            self.schedule.decoder_step_cost,
            loss_tolerance=self.decoder_tolerance,
        )

    def make_token_vae_stage(self, decoder: TokenDecoder) -> Stage:
        stage = self.make_vae_stage()
        # The beta scheduler needs the training loss of each epoch.
        epoch_count = round(self.schedule.vae_steps / self.steps_per_epoch)
        stage.validation_count = max(epoch_count, stage.validation_count)
        stage.on_validation = lambda training_loss, _: decoder.beta_scheduler.record_epoch_loss(training_loss)
        # Reconstructing an input row discloses no training row, so there is no early stopping.
        stage.loss_tolerance = math.inf
        token_count = self.config.batch_rows * len(decoder.tokenizer.fields)
        input_count = _VAE_TRANSFORMER_COUNT * token_count * self.config.vae_layers * self.config.width
        stage.min_micro_batches = _count_micro_batches(input_count, self.batcher.device)
        return stage

    def make_dit_stage(self) -> Stage:
        dit_batcher = _make_dit_batcher(self.batcher)
        default_channel_count = Config.latent_size + 1
        stage = self._make_stage(
            "DiT",
            self.model.dit,
            self.model.compute_dit_loss,
            dit_batcher.iter_window_batches,
            self.schedule.dit_steps,
            self.schedule.dit_step_cost,
            loss_tolerance=_DIT_TOLERANCE * self.model.channel_count / default_channel_count,
            learning_rate=self.config.dit_learning_rate,
        )
        stage.uses_autocast = _should_autocast_windows(self.batcher)
        token_count = dit_batcher.config.batch_rows * self.model.vectors_per_row
        input_count = token_count * self.config.dit_layers * self.config.dit_width
        stage.min_micro_batches = _count_micro_batches(input_count, self.batcher.device)
        return stage

    def make_decoder_stage(self) -> Stage:
        stage = self._make_stage(
            "decoder",
            self.model.decoder,
            self.model.compute_decoder_loss,
            self.batcher.iter_window_batches,
            self.schedule.decoder_steps,
            self.schedule.decoder_step_cost,
            loss_tolerance=self.decoder_tolerance,
        )
        stage.uses_autocast = _should_autocast_windows(self.batcher)
        tied_decay_steps = max(_TIED_DECAY_EPOCHS * self.steps_per_epoch, _MIN_TIED_DECAY_STEPS)
        stage.tied_weight_decay = float(1 / (stage.learning_rate * tied_decay_steps))
        # With so few single rows, a loss within the tolerance already allows near copies of them.
        has_few_entities = len(self.batcher.lengths) < _MIN_ENTITIES_TO_VALIDATE
        stage.should_restore_best = not self.model.spec.is_series and has_few_entities
        return stage

    def make_imputer_stage(self) -> Stage:
        imputer = self.model.imputer
        masked_batcher = MaskedBatcher(self.batcher, imputer.featurizer)
        is_small = needs_selection(self.batcher, imputer.featurizer)
        split = self.split
        loss_tolerance = _IMPUTER_TOLERANCE
        if is_small:
            imputer.restrict_inputs(select_inputs(self.batcher, imputer.featurizer))
            split = split_train_validation(self.batcher.lengths, _SMALL_VALIDATION_FRACTION, self.rng)
            loss_tolerance += _estimate_loss_noise(self.batcher.lengths[split.validation])
            split = EntitySplit(split.training, np.tile(split.validation, _SMALL_VALIDATION_EPOCHS))
        stage = self._make_stage(
            "foresight",
            imputer,
            imputer.compute_loss,
            masked_batcher.iter_batches,
            self.schedule.imputer_steps,
            self.schedule.imputer_step_cost,
            loss_tolerance=loss_tolerance,
            decay_epochs=self.config.decay_epochs or MIN_DECAY_EPOCHS,
            split=split,
        )
        if is_small:
            stage.validation_count = _SMALL_VALIDATION_COUNT
        # The imputer only predicts, so training past its best validation loss is pure memorization.
        stage.should_restore_best = True
        return stage

    def make_signal_stage(self, dit: SignalDiT) -> Stage:
        signal_batcher = SignalBatcher(self.batcher)
        training_entities, validation_entities = self.split
        gaussian_rng, batch_rng = self.rng.spawn(2)
        signal_batcher.fit_gaussian(dit.gaussian, training_entities, gaussian_rng)

        @cache
        def get_validation_batches() -> list[SignalWindows]:
            entities = np.tile(validation_entities, _SIGNAL_VALIDATION_BATCHES)
            lazy_batches = signal_batcher.iter_batches(entities, np.random.default_rng(0))
            return [make_batch(FULL_BATCH) for make_batch in islice(lazy_batches, _SIGNAL_VALIDATION_BATCHES)]

        return Stage(
            "signal DiT",
            dit,
            dit.compute_loss,
            chain.from_iterable(signal_batcher.iter_batches(training_entities, batch_rng) for _ in count()),
            get_validation_batches,
            self.schedule.signal_steps,
            self.schedule.signal_step_cost,
            weight_decay=_SIGNAL_WEIGHT_DECAY,
            loss_tolerance=_SIGNAL_TOLERANCE,
            learning_rate=self.config.dit_learning_rate or self.config.learning_rate,
            uses_muon=self.config.optimizer == "muon",
            # bfloat16 cannot resolve the fine noise of a signal.
            uses_autocast=False,
        )

    def make_length_stage(self) -> Stage:
        batcher = self.batcher
        length_model = self.model.length_model
        split = split_train_validation(np.ones_like(batcher.lengths), _LENGTH_VALIDATION_FRACTION, self.rng)
        length_classes = torch.as_tensor(batcher.length_classes, device=batcher.device)
        (batch_rng,) = self.rng.spawn(1)

        def compute_loss(entities: np.ndarray, rng: TrainingRng) -> tuple[Tensor, int]:
            indices = torch.as_tensor(entities, device=batcher.device)
            logits = length_model(batcher.parents[indices], rng)
            return F.cross_entropy(logits, length_classes[indices], reduction="sum"), len(indices)

        def iter_batches() -> Iterator[Callable[[slice], np.ndarray]]:
            batch_size = min(_LENGTH_BATCH_SIZE, len(split.training) // 4)
            while True:
                yield batch_rng.choice(split.training, batch_size).__getitem__

        def calibrate_logits() -> None:
            stride = math.ceil(len(length_classes) / _MAX_CALIBRATION_PARENTS)
            length_model.fit_logit_offset(batcher.parents[::stride])

        return Stage(
            "lengths",
            length_model,
            compute_loss,
            iter_batches(),
            lambda: [split.validation],
            self.schedule.length_steps,
            _LENGTH_STEP_COST,
            weight_decay=1,
            loss_tolerance=0,
            # The paper has no length model, and its learning rate is too low for this one.
            learning_rate=max(self.config.learning_rate, _MIN_LENGTH_LEARNING_RATE),
            on_finish=calibrate_logits,
        )

    def _make_stage(
        self,
        name: str,
        module: nn.Module,
        compute_loss: UnreducedLossFunction,
        iter_epoch: EpochBatcher,
        step_count: int,
        step_cost: float,
        *,
        loss_tolerance: float,
        learning_rate: float | None = None,
        decay_epochs: float | None = None,
        split: EntitySplit | None = None,
    ) -> Stage:
        """Return a stage over batches of rows. Arguments that are None take the table's defaults."""
        learning_rate = learning_rate or self.config.learning_rate
        decay_epochs = decay_epochs or self.decay_epochs
        training_entities, validation_entities = split or self.split

        @cache
        def get_validation_batches() -> list[WindowBatch]:
            if not len(validation_entities):
                return []
            max_batch_count = max(_MAX_VALIDATION_ROWS // self.config.batch_rows, 1)
            lazy_batches = iter_epoch(validation_entities, np.random.default_rng(0))
            return [make_batch(FULL_BATCH) for make_batch in islice(lazy_batches, max_batch_count)]

        def compute_summed_loss(batch: WindowBatch, rng: TrainingRng) -> tuple[Tensor, int]:
            return compute_loss(batch, rng).sum(), int(batch.is_row.sum())

        # Each stage has its own random stream, so that a resumed fit can skip completed stages.
        (batch_rng,) = self.rng.spawn(1)
        batches = chain.from_iterable(iter_epoch(training_entities, batch_rng) for _ in count())
        return Stage(
            name,
            module,
            compute_summed_loss,
            batches,
            get_validation_batches,
            step_count,
            step_cost,
            # The time constant is a number of epochs, so small tables are regularized more.
            weight_decay=float(1 / (learning_rate * decay_epochs * self.steps_per_epoch)),
            loss_tolerance=loss_tolerance,
            learning_rate=learning_rate,
            uses_muon=self.config.optimizer == "muon",
        )


def _estimate_loss_noise(validation_lengths: np.ndarray) -> float:
    """Return the standard error, in nats per row, of the loss on series of `validation_lengths` rows."""
    return _ROW_LOSS_STD / math.sqrt(max(validation_lengths.sum(), 1))


def _make_dit_batcher(batcher: Batcher) -> Batcher:
    """Return a shallow copy whose batches hold `config.dit_batch` windows of maximum size, if that is set."""
    config = batcher.config
    dit_batcher = copy.copy(batcher)
    if config.dit_batch:
        max_length = np.array(batcher.spec.length_classes.max_lengths[-1])
        window_size = min(int(round_up_window_sizes(max_length)), config.window)
        dit_batcher.config = replace(config, batch_rows=config.dit_batch * window_size)
    return dit_batcher


def _should_autocast_windows(batcher: Batcher) -> bool:
    """Return whether bfloat16 is faster for batches of windows.

    A CPU compiles bfloat16 kernels per window size. With many sizes, that takes 0.6 GB and cancels the gain.
    """
    config = batcher.config
    max_lengths = np.maximum(batcher.spec.length_classes.max_lengths, 1)
    window_sizes = set(np.minimum(round_up_window_sizes(max_lengths), config.window))
    is_large = max(config.width, config.dit_width) > Config.width
    return batcher.device.type != "cpu" or is_large or len(window_sizes) <= _MAX_AUTOCAST_WINDOW_SIZES


def _count_micro_batches(input_count: int, device: torch.device) -> int:
    """Return the minimum number of micro-batches for `input_count` input values over all layers."""
    if device.type != "cpu":
        return 1
    return math.ceil(input_count * _ACTIVATIONS_PER_INPUT / _MAX_CPU_ACTIVATIONS)
