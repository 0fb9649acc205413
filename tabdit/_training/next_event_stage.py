"""The training stage of the next-event model. An example is a row and the time delta after it."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.next_event_model import RECENT_TIME_COUNT, EventState, EventTargets, NextEventModel
from tabdit._nn.random import TrainingRng
from tabdit._program.cells import UNKNOWN, is_finite
from tabdit._program.segments import Segments
from tabdit._training.batching import Batcher
from tabdit._training.trainer import Stage

_BATCH_ROWS = 512
_STEP_COST = 3
# Relative to the length model, which has one example per series instead of one per row.
_STEPS_PER_LENGTH_STEP = 3
_VALIDATION_ROWS = 8192
_MAX_CALIBRATION_ROWS = 50_000
_LEARNING_RATE = 3e-3
# In nats per row above the best validation loss.
_LOSS_TOLERANCE = 0.02


def make_next_event_stage(
    model: NextEventModel,
    batcher: Batcher,
    split: tuple[np.ndarray, np.ndarray],
    length_step_count: int,
    rng: np.random.Generator,
) -> Stage:
    """Return the stage for the training and validation entities in `split`. A batch is an array of rows."""
    training_entities, validation_entities = split
    (batch_rng,) = rng.spawn(1)

    def compute_loss(rows: np.ndarray, training_rng: TrainingRng) -> tuple[Tensor, int]:
        return model.compute_loss(*make_examples(batcher, rows), training_rng), len(rows)

    def iter_batches() -> Iterator[Callable[[slice], np.ndarray]]:
        segments = Segments(batcher.lengths[training_entities])
        row_count = int(segments.lengths.sum())
        while True:
            indices = batch_rng.integers(row_count, size=min(_BATCH_ROWS, row_count))
            yield _locate_rows(batcher, training_entities, segments, indices).__getitem__

    def calibrate_logits() -> None:
        rows = _select_rows(batcher, np.arange(len(batcher.lengths)), _MAX_CALIBRATION_ROWS)
        model.fit_logit_offset(*make_examples(batcher, rows))

    # Starting from the population's hazards leaves only the differences between rows to be learned.
    calibrate_logits()
    validation_rows = _select_rows(batcher, validation_entities, _VALIDATION_ROWS)
    return Stage(
        "next event",
        model,
        compute_loss,
        iter_batches(),
        lambda: [validation_rows] if len(validation_rows) else [],
        _STEPS_PER_LENGTH_STEP * length_step_count,
        _STEP_COST,
        weight_decay=0,
        loss_tolerance=_LOSS_TOLERANCE,
        learning_rate=_LEARNING_RATE,
        uses_autocast=False,
        on_finish=calibrate_logits,
    )


def _locate_rows(
    batcher: Batcher, entities: np.ndarray, segments: Segments, indices: np.ndarray
) -> np.ndarray:
    """Convert `indices` into the rows of `entities`, which `segments` describes, to rows of the table."""
    series = segments.find_segments(indices)
    return batcher.starts[entities[series]] + indices - segments.ends[series] + segments.lengths[series]


def _select_rows(batcher: Batcher, entities: np.ndarray, max_count: int) -> np.ndarray:
    """Return all rows of `entities`, or a fixed random subset of `max_count`."""
    segments = Segments(batcher.lengths[entities])
    row_count = int(segments.lengths.sum())
    indices = np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False)
    return _locate_rows(batcher, entities, segments, indices)


def make_examples(batcher: Batcher, rows: np.ndarray) -> tuple[EventState, ParentFeatures, EventTargets]:
    """Return the inputs and the targets of the table's `rows`. Those next to a missing time weigh nothing."""
    program = batcher.spec.program
    censoring = batcher.spec.censoring
    assert censoring is not None
    assert program.time_range is not None
    entities = batcher.data.get_entity_indices(rows)
    positions = rows - batcher.starts[entities]

    def gather_times(row_positions: np.ndarray) -> np.ndarray:
        # One position at a time, so that a wide table needs no (rows, positions, columns) array.
        times = batcher.gather_cells(entities, row_positions)[:, program.time_column]
        return np.where(is_finite(times), times, UNKNOWN)

    recent_times = np.column_stack([gather_times(positions - lag) for lag in range(RECENT_TIME_COUNT)])
    next_times = gather_times(positions + 1)
    is_last = positions + 1 == batcher.lengths[entities]
    is_example = is_finite(recent_times[:, 0]) & (is_finite(next_times) | is_last)
    _, cutoff = program.time_range
    times = np.where(is_example, recent_times[:, 0], cutoff)
    recent_times[:, 0] = times
    state = EventState(recent_times, gather_times(0 * positions), positions + 1, batcher.data.take_rows(rows))

    edges = np.array(censoring.delta_edges)
    has_event = is_finite(next_times) & (next_times <= cutoff)
    deltas = np.where(has_event, (next_times - times).clip(min=edges[0]), edges[-1])
    is_at_risk = (edges[:-1] <= deltas[:, None]) & is_example[:, None]
    exposures = censoring.compute_exposures(cutoff - times) * is_at_risk
    is_event = (exposures > 0) & (deltas[:, None] < edges[1:])
    to_tensor = partial(torch.as_tensor, dtype=torch.float32, device=batcher.device)
    parents = batcher.parents[torch.as_tensor(entities, device=batcher.device)]
    return state, parents, EventTargets(to_tensor(exposures), to_tensor(is_event))
