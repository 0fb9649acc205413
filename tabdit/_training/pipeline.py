"""Train the models of all tables within one time limit."""

import os
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tabdit._config import Config
from tabdit._encoding.spec_builder import PreparedTables
from tabdit._nn.model import TableModel
from tabdit._training.auto_config import compute_schedule
from tabdit._training.batching import Batcher
from tabdit._training.checkpoint import Checkpoint, FitProgress, compute_fingerprint
from tabdit._training.distributed import DistributedContext
from tabdit._training.progress import make_progress_bar
from tabdit._training.stages import make_stages
from tabdit._training.trainer import Stage, StateDict, Trainer, train_stage
from tabdit._training.warm_start import WarmStart, shorten_stages

# As a fraction of the fit. At most 1/20 may be lost, although costs are estimates and stages can stop early.
_CHECKPOINT_INTERVAL = 1 / 60
_MIN_STAGE_SECONDS = 1e-9
# After the deadline, a stage with at least this step cost, in milliseconds, keeps its initial weights.
# Its single step, at the start of the learning rate's warmup, would barely change them.
_MIN_SKIPPED_STEP_COST = 250


def train_tables(
    tables: PreparedTables,
    configs: dict[str, Config],
    device: torch.device,
    seed: int,
    deadline: float,
    verbose: bool | str,
    checkpoint_dir: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    warm_start: WarmStart | None = None,
) -> tuple[torch.nn.ModuleDict, list[tuple]]:
    """Return each table's model, and the loss history. KeyboardInterrupt propagates before the last stage.

    `tables` are in topological order, parents first. `deadline` is a `time.perf_counter` value. `settings`
    are the other arguments that must match those of a checkpoint, and those of all ranks under torchrun.
    """
    context = DistributedContext.join_process_group(device)
    checkpoint = None
    saved_state = None
    if checkpoint_dir is not None or context.world_size > 1:
        settings = {
            **settings,
            "device": device.type,
            "warm_start": warm_start and warm_start.compute_digest(),
        }
        fingerprint = _compute_fit_fingerprint(tables, configs, settings)
        if checkpoint_dir is not None:
            checkpoint = Checkpoint(checkpoint_dir, fingerprint)
            saved_state = checkpoint.load_state()
        saved_progress = None if saved_state is None else saved_state[0]
        _check_ranks_match(context, fingerprint | compute_fingerprint({"checkpoint": saved_progress}))

    if saved_state is None:
        pipeline = _TrainingPipeline(tables, configs, context, context.broadcast_integer(seed), warm_start)
    else:
        pipeline = _TrainingPipeline(tables, configs, context, saved_state[0].seed, warm_start)
        pipeline.restore_state(*saved_state)
        del saved_state  # frees the checkpoint's tensors

    if context.rank == 0:
        _run_pipeline(pipeline, deadline, verbose, checkpoint)
    else:
        _run_pipeline(pipeline, deadline, verbose=False, checkpoint=None)
    history = [
        (table_name, stage.name, *record)
        for table_name, stage in pipeline.stages
        for record in stage.loss_records
    ]
    return pipeline.models.eval(), history


def _run_pipeline(
    pipeline: "_TrainingPipeline", deadline: float, verbose: bool | str, checkpoint: Checkpoint | None
) -> None:
    if checkpoint is not None:
        checkpoint.initialize_file(*pipeline.get_state())
    with make_progress_bar(verbose) as bar:
        saved_fraction = 0.0
        try:
            for title, fraction in pipeline.train_stages(deadline):
                bar.set_description_str(title, refresh=False)
                bar.update(fraction - bar.n)
                is_between_stages = pipeline.trainer is None
                is_due = is_between_stages or abs(fraction - saved_fraction) >= _CHECKPOINT_INTERVAL
                if checkpoint is not None and is_due:
                    checkpoint.try_save_state(*pipeline.get_state())
                    saved_fraction = fraction
            # Rounding can leave the bar below its total, which a notebook displays as a failure.
            bar.n = bar.total
        except KeyboardInterrupt:
            if not pipeline.stop_early():
                raise
            warnings.warn(
                "Training was interrupted. The model is usable, but not fully trained.", stacklevel=4
            )


def _compute_fit_fingerprint(
    tables: PreparedTables, configs: dict[str, Config], settings: Mapping[str, Any]
) -> dict[str, str]:
    data_digests = {name: data.compute_digest() for name, (data, _) in tables.items()}
    specs = [spec for _, spec in tables.values()]
    return compute_fingerprint(
        {
            **settings,
            "data, column_types or min_entities": data_digests,
            "rules, min_entities or preset": (specs, configs),
        }
    )


def _check_ranks_match(context: DistributedContext, fingerprint: dict[str, str]) -> None:
    for name, digest in fingerprint.items():
        if not context.is_equal_on_all_ranks(digest):
            raise ValueError(
                f"The processes under torchrun differ in their {name}. Pass the full tables and the same "
                "arguments in each process, and a checkpoint_dir, if any, that all of them can read."
            )


class _TrainingPipeline:
    """Runs the stages of all tables in sequence."""

    def __init__(
        self,
        tables: PreparedTables,
        configs: dict[str, Config],
        context: DistributedContext,
        seed: int,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.configs = configs
        self.distributed_context = context
        self.progress = FitProgress(seed)
        self.models = torch.nn.ModuleDict()
        self.stages: list[tuple[str, Stage]] = []
        self.trainer: Trainer | None = None  # None between stages
        rng = np.random.default_rng(seed)
        for index, (table_name, (data, spec)) in enumerate(tables.items()):
            config = configs[table_name]
            model = TableModel(spec, config, seed).to(context.device).eval()
            self.models[table_name] = model
            batcher = Batcher(data, spec, config, context.device)
            # Tables of series, and the last table, get the full budget.
            is_parent = index < len(tables) - 1 and not spec.is_series
            schedule = compute_schedule(spec, data.lengths, config, is_parent=is_parent)
            stages = make_stages(model, batcher, schedule, rng)
            if warm_start is not None:
                stages = shorten_stages(stages, model, warm_start.copy_weights(table_name, model))
            self.stages += [(table_name, stage) for stage in stages]

    def get_state(self) -> tuple[FitProgress, StateDict]:
        self.progress.loss_records = [list(stage.loss_records) for _, stage in self.stages]
        tensors = self.models.state_dict(prefix="models.")
        if self.trainer is not None:
            tensors |= self.trainer.get_state_dict()
        return self.progress, tensors

    def restore_state(self, progress: FitProgress, tensors: StateDict) -> None:
        self.progress = progress
        for index, (_, stage) in enumerate(self.stages):
            stage.loss_records = progress.get_loss_records(index)
        weights = {name: tensors.pop(f"models.{name}") for name in self.models.state_dict()}
        self.models.load_state_dict(weights)
        # Any remaining tensors are the trainer's.
        if tensors:
            self.trainer = self._make_next_trainer()
            self.trainer.load_state_dict(tensors)

    def train_stages(self, deadline: float) -> Iterator[tuple[str, float]]:
        """Yield a title and the completed fraction of the fit, after each step and after each stage."""
        progress = self.progress
        costs = np.array([stage.step_count * stage.step_cost for _, stage in self.stages])
        cost_fractions = costs / costs.sum()
        start_time = time.perf_counter() - progress.elapsed_seconds
        deadline -= progress.elapsed_seconds
        for index in range(progress.stage_index, len(self.stages)):
            table_name, stage = self.stages[index]
            title = f"{table_name}: {stage.name}"
            completed_fraction = cost_fractions[:index].sum()
            if self._should_skip_stage(stage, deadline):
                warnings.warn(
                    "max_time ran out before a training stage could start, so samples will satisfy the "
                    "constraints but be unrealistic. Increase max_time, or select fewer columns.",
                    stacklevel=2,
                )
                if stage.on_finish is not None:
                    stage.on_finish()
                progress.stage_index = index + 1
                yield title, min(completed_fraction + cost_fractions[index], 1)
                continue
            self.trainer = self.trainer or self._make_next_trainer()
            # The remaining stages share the remaining time in proportion to their costs.
            remaining_seconds = deadline - time.perf_counter() + self.trainer.state.elapsed_seconds
            stage_seconds = remaining_seconds * cost_fractions[index] / cost_fractions[index:].sum()
            for stage_progress in train_stage(self.trainer, max(stage_seconds, _MIN_STAGE_SECONDS)):
                progress.elapsed_seconds = time.perf_counter() - start_time
                yield title, min(completed_fraction + stage_progress * cost_fractions[index], 1)
            self.trainer = None
            progress.stage_index = index + 1
            yield title, min(completed_fraction + cost_fractions[index], 1)

    def stop_early(self) -> bool:
        """Stop the fit, and return whether every stage has trained weights."""
        remaining_count = len(self.stages) - self.progress.stage_index
        if remaining_count == 0:
            return True
        # Other ranks may be at any point of their step, so no collective operation is possible.
        if remaining_count > 1 or self.distributed_context.world_size > 1 or self.trainer is None:
            return False
        return self.trainer.stop_early()

    def _should_skip_stage(self, stage: Stage, deadline: float) -> bool:
        is_skippable = self.trainer is None and stage.step_cost >= _MIN_SKIPPED_STEP_COST
        return is_skippable and self.distributed_context.world_size == 1 and time.perf_counter() >= deadline

    def _make_next_trainer(self) -> Trainer:
        index = self.progress.stage_index
        table_name, stage = self.stages[index]
        context = self.distributed_context
        return Trainer(stage, self.configs[table_name], context.device, self.progress.seed + index, context)
