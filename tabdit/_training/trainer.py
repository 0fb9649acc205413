"""The training loop that all stages share."""

import copy
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tabdit._config import Config
from tabdit._nn.device import has_fast_bfloat16
from tabdit._nn.random import TrainingRng
from tabdit._training.distributed import DistributedContext
from tabdit._training.gradient_accumulation import GradientAccumulator, SummedLossFunction
from tabdit._training.optimizer import Optimizer

_MAX_VALIDATION_TIME_FRACTION = 0.05  # of a stage's time limit
_MAX_FAILED_VALIDATIONS = 3
# The learning rate has a linear warmup, a plateau, and a linear decay to a fraction of its peak.
_WARMUP_STEPS = 20
_DECAY_START_FRACTION = 0.4
_FINAL_LEARNING_RATE_SCALE = 0.01
_EMA_DECAY = 0.85
_EMA_INTERVAL_STEPS = 4
_MIN_EMA_UPDATES = 20
# Weights have diverged if the loss per row of the first batch exceeds factor * initial loss + margin.
_DIVERGENCE_FACTOR = 1.25
_DIVERGENCE_MARGIN = 1.0
_MAX_SKIPPED_STEPS = 5
_MAX_RECOVERIES = 4
_RECOVERY_LEARNING_RATE_SCALE = 0.25

StateDict = dict[str, Tensor]


@dataclass
class Stage:
    """A module with its loss, data and schedule. A batch is any object that supports `len` and slicing."""

    name: str
    module: nn.Module  # a checkpoint stores only its parameters and buffers
    loss_function: SummedLossFunction
    batches: Iterator[Callable[[slice], Any]]  # infinite; each item builds a slice of one batch
    get_validation_batches: Callable[[], Sequence[Any]]
    step_count: int
    step_cost: float  # relative to other stages
    weight_decay: float
    loss_tolerance: float  # by how much the final validation loss per row may exceed the minimum
    learning_rate: float
    tied_weight_decay: float = 0.0  # of the embeddings that a `TiedCategoryHead` shares
    should_restore_best: bool = False  # end on the minimum; `loss_tolerance` then only stops training early
    uses_muon: bool = True  # Muon for hidden matrices; otherwise AdamW for all parameters
    uses_autocast: bool = True  # compute in bfloat16 on devices where that is fast
    on_finish: Callable[[], None] | None = None
    min_micro_batches: int = 1
    validation_count: int = 12
    on_validation: Callable[[float, float], None] | None = None  # takes the training and validation losses
    # The step, and the training and validation losses per row.
    loss_records: list[tuple[int, float, float]] = field(default_factory=list)


@dataclass
class TrainerState:
    """The scalar state of a `Trainer`."""

    batch_count: int = 0
    step_count: int = 0  # batch_count minus the steps that recoveries rolled back
    progress: float = 0.0  # from 0 to 1
    validation_count: int = 0
    elapsed_seconds: float = 0.0
    validation_seconds: float = 0.0
    row_count: int = 0  # training rows since the last validation
    skipped_step_count: int = 0  # incremented by a non-finite gradient, decremented by a finite one
    best_validation_loss: float = math.inf
    failed_validation_count: int = 0  # consecutive losses above best_validation_loss + loss_tolerance
    best_weights_step: int = 0
    best_weights_progress: float = 0.0
    divergence_threshold: float = math.nan
    recovery_count: int = 0
    warmup_start_step: int = 0


class Trainer:
    """Trains one stage, and holds all state that its next step depends on."""

    def __init__(
        self,
        stage: Stage,
        config: Config,
        device: torch.device,
        seed: int,
        distributed_context: DistributedContext | None = None,
    ) -> None:
        self.stage = stage
        self.module = stage.module
        self.device = device
        self.seed = seed
        self.distributed_context = distributed_context or DistributedContext(device)
        self.state = TrainerState()
        uses_bfloat16 = has_fast_bfloat16(device)
        self._accumulator = GradientAccumulator(
            self.module,
            stage.loss_function,
            device,
            stage.min_micro_batches,
            uses_bfloat16 and stage.uses_autocast,
        )
        self._rng = TrainingRng(seed, device)
        self._loss_divisor = config.batch_rows / self.distributed_context.world_size
        self._average_gradients = self.distributed_context.make_gradient_averager(self.module)
        self._optimizer = Optimizer(
            self.module, stage.weight_decay, uses_bfloat16, stage.uses_muon, stage.tied_weight_decay
        )
        self._ema_model = AveragedModel(self.module, multi_avg_fn=get_ema_multi_avg_fn(_EMA_DECAY))
        # The latest weights that had not diverged, and whose validation loss was within the tolerance.
        self._best_weights = copy.deepcopy(self.module.state_dict())
        self._loss_sum = torch.zeros((), device=device)
        self._first_batch = next(stage.batches)
        self._batches: Iterator[Callable[[slice], Any]] = chain([self._first_batch], stage.batches)

    def get_state_dict(self) -> StateDict:
        scalars = {
            name: torch.tensor(value, dtype=torch.float64) for name, value in asdict(self.state).items()
        }
        return self._get_state_tensors() | scalars | {"rng": self._rng.generator.get_state()}

    @torch.no_grad()
    def load_state_dict(self, state_dict: StateDict) -> None:
        for name, tensor in self._get_state_tensors().items():
            tensor.copy_(state_dict[name])
        # Each scalar is stored as a float64 tensor, and gets the type of its default back.
        scalars = {name: type(default)(state_dict[name]) for name, default in asdict(TrainerState()).items()}
        self.state = TrainerState(**scalars)
        self._rng.generator.set_state(state_dict["rng"].clone())
        self._batches = islice(self._batches, self.state.batch_count, None)

    def run_step(self) -> None:
        state = self.state
        loss, row_count = self._compute_distributed_loss(next(self._batches), self._rng)
        self._average_gradients()
        is_finite = self._optimizer.step(self._compute_learning_rate())
        if state.batch_count == 0:
            scaled_loss = _DIVERGENCE_FACTOR * float(loss) / max(row_count, 1)
            state.divergence_threshold = scaled_loss + _DIVERGENCE_MARGIN
        if is_finite:
            self._loss_sum = self._loss_sum + loss
            state.row_count += row_count
            state.skipped_step_count = max(state.skipped_step_count - 1, 0)
        else:
            state.skipped_step_count += 1
        state.batch_count += 1
        state.step_count += 1
        if state.step_count % _EMA_INTERVAL_STEPS == 0:
            self._ema_model.update_parameters(self.module)

    def run_validation(self, should_compute_loss: bool) -> None:
        """Record the losses, and then update the best weights or roll back to them.

        Without `should_compute_loss`, the validation loss is recorded as NaN.
        """
        state = self.state
        training_loss = float(self._loss_sum) / state.row_count if state.row_count else math.nan
        local_loss = self._compute_validation_loss() if should_compute_loss else math.nan
        validation_loss = self.distributed_context.broadcast_value(local_loss)
        self.stage.loss_records.append((state.batch_count, training_loss, validation_loss))
        # A high loss may only mean hard batches, so divergence is confirmed on the first batch.
        may_have_diverged = (
            not training_loss <= state.divergence_threshold
            or validation_loss > state.divergence_threshold
            or state.progress == 1
        )
        steps_since_warmup = state.step_count - state.warmup_start_step
        has_skipped_too_many = state.skipped_step_count >= min(_MAX_SKIPPED_STEPS, steps_since_warmup)
        needs_recovery = has_skipped_too_many or (may_have_diverged and self._has_diverged())
        if self.distributed_context.broadcast_value(needs_recovery):
            self._recover_from_divergence()
        else:
            self._update_best_weights(validation_loss)
            if self.stage.on_validation is not None:
                self.stage.on_validation(training_loss, validation_loss)
        state.validation_count = int(state.progress * self.stage.validation_count)
        state.row_count = 0
        self._loss_sum = torch.zeros_like(self._loss_sum)

    def finish_stage(self) -> None:
        self.module.eval().load_state_dict(self._best_weights)
        if self.stage.on_finish is not None:
            self.stage.on_finish()
        self.distributed_context.broadcast_weights(self.module)

    def stop_early(self) -> bool:
        """Load the best weights so far into the module. Return whether they are from after step 0."""
        self.module.zero_grad()
        if self.state.step_count and not self._has_diverged():
            self._update_best_weights(math.nan)
        self.finish_stage()
        return self.state.best_weights_step > 0

    def _compute_learning_rate(self) -> float:
        state = self.state
        warmup_scale = (state.step_count - state.warmup_start_step + 1) / _WARMUP_STEPS
        decay_scale = (1 - state.progress) / (1 - _DECAY_START_FRACTION) + _FINAL_LEARNING_RATE_SCALE
        recovery_scale = _RECOVERY_LEARNING_RATE_SCALE**state.recovery_count
        return self.stage.learning_rate * min(warmup_scale, 1, decay_scale) * recovery_scale

    def _get_state_tensors(self) -> StateDict:
        groups = {
            "module": dict(chain(self.module.named_parameters(), self.module.named_buffers())),
            "ema": self._ema_model.state_dict(),
            "best": self._best_weights,
            "optimizer": self._optimizer.get_state_tensors(),
            "loss": {"sum": self._loss_sum},
        }
        return {
            f"{prefix}.{name}": tensor for prefix, group in groups.items() for name, tensor in group.items()
        }

    def _get_evaluation_weights(self) -> StateDict:
        uses_ema = self._ema_model.n_averaged >= _MIN_EMA_UPDATES
        return (self._ema_model.module if uses_ema else self.module).state_dict()

    def _compute_distributed_loss(
        self, make_batch: Callable[[slice], Any], rng: TrainingRng
    ) -> tuple[Tensor, int]:
        """Run this rank's shard of a batch. Return the loss and the row count, summed over all ranks."""
        context = self.distributed_context
        self.module.train()
        batch = make_batch(context.shard)
        if context.world_size == 1:
            return self._accumulator(batch, rng, self._loss_divisor)
        # Derived for an empty shard too, so that `rng` has the same state on all ranks.
        rank_rng = rng.derive_rng(context.rank)
        if len(batch):
            loss, row_count = self._accumulator(batch, rank_rng, self._loss_divisor)
        else:
            loss = torch.zeros_like(self._loss_sum)
            row_count = 0
        return context.all_reduce_sum(loss), int(context.all_reduce_sum(torch.tensor(row_count)))

    def _compute_validation_loss(self) -> float:
        # The same seed in each validation makes the losses comparable.
        rng = TrainingRng(self.seed, self.device)
        with _swap_weights(self.module.eval(), self._get_evaluation_weights()):
            results = [self._accumulator(batch, rng) for batch in self.stage.get_validation_batches()]
        total_rows = sum(row_count for _, row_count in results)
        return sum(float(loss) for loss, _ in results) / total_rows if total_rows else math.nan

    def _has_diverged(self) -> bool:
        rng = TrainingRng(self.seed, self.device)
        with _swap_weights(self.module, self._get_evaluation_weights()):
            loss, row_count = self._compute_distributed_loss(self._first_batch, rng)
            are_weights_finite = nn.utils.get_total_norm(self.module.parameters()).isfinite()
        threshold = self.state.divergence_threshold
        is_below_threshold = float(loss) / max(row_count, 1) <= threshold
        return not are_weights_finite or (math.isfinite(threshold) and not is_below_threshold)

    def _update_best_weights(self, validation_loss: float) -> None:
        state = self.state
        if not math.isnan(validation_loss):
            state.best_validation_loss = min(state.best_validation_loss, validation_loss)
            if validation_loss > state.best_validation_loss + self.stage.loss_tolerance:
                state.failed_validation_count += 1
            else:
                state.failed_validation_count = 0
        is_above_best = validation_loss > state.best_validation_loss
        if state.failed_validation_count or (self.stage.should_restore_best and is_above_best):
            return
        state.best_weights_step = state.step_count
        state.best_weights_progress = state.progress
        for name, weight in self._get_evaluation_weights().items():
            self._best_weights[name].copy_(weight)

    def _recover_from_divergence(self) -> None:
        """Roll back to the best weights, reset the optimizer and lower the learning rate."""
        state = self.state
        message = f"The loss of the stage {self.stage.name!r} diverged"
        if state.recovery_count == _MAX_RECOVERIES:
            divisor = _RECOVERY_LEARNING_RATE_SCALE**-_MAX_RECOVERIES
            raise FloatingPointError(
                f"{message}, even at 1/{divisor:.0f} of its learning rate of {self.stage.learning_rate:g}. "
                "Pass a Config with a lower learning_rate, or another device."
            )
        warnings.warn(
            f"{message}. Training restarts from step {state.best_weights_step} with a lower learning rate.",
            stacklevel=2,
        )
        self.module.load_state_dict(self._best_weights)
        for tensor in self._optimizer.get_state_tensors().values():
            tensor.zero_()
        self._ema_model.n_averaged.zero_()
        state.step_count = state.best_weights_step
        state.warmup_start_step = state.best_weights_step
        state.progress = state.best_weights_progress
        state.recovery_count += 1
        state.failed_validation_count = 0
        state.skipped_step_count = 0


def train_stage(trainer: Trainer, max_seconds: float) -> Iterator[float]:
    """Run the stage's schedule, shortened to fit `max_seconds`, and yield the progress after each step.

    `max_seconds` includes the elapsed time of a resumed trainer. Its state can be saved at each yield.
    """
    stage = trainer.stage
    state = trainer.state
    start_time = time.perf_counter() - state.elapsed_seconds
    while state.progress < 1 and state.failed_validation_count < _MAX_FAILED_VALIDATIONS:
        step_start_time = time.perf_counter()
        trainer.run_step()
        step_end_time = time.perf_counter()
        step_seconds = step_end_time - step_start_time
        # Count one more step of the same duration, so that the last step ends within the limit.
        time_progress = (step_end_time - start_time + step_seconds) / max_seconds
        progress = max(state.progress, state.step_count / stage.step_count, time_progress)
        state.progress = trainer.distributed_context.broadcast_value(min(progress, 1))
        if state.progress * stage.validation_count >= state.validation_count + 1:
            validation_budget = _MAX_VALIDATION_TIME_FRACTION * max_seconds * state.progress
            trainer.run_validation(state.validation_seconds + step_seconds < validation_budget)
            state.validation_seconds += time.perf_counter() - step_end_time
        state.elapsed_seconds = time.perf_counter() - start_time
        yield state.progress
    trainer.finish_stage()


@contextmanager
def _swap_weights(module: nn.Module, weights: StateDict) -> Iterator[None]:
    """Load `weights` into `module` and disable gradients, for the duration of the context."""
    original_weights = copy.deepcopy(module.state_dict())
    module.load_state_dict(weights)
    with torch.no_grad():
        yield
    module.load_state_dict(original_weights)
