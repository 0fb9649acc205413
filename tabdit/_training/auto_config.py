"""Model sizes and step counts. They depend on the data only, never on elapsed time."""

from dataclasses import dataclass, replace

import numpy as np

from tabdit._config import Config
from tabdit._nn.architecture import Architecture
from tabdit._nn.signal.windows import SignalLayout
from tabdit._program.model_spec import Field, ModelSpec

# One unit of budget or cost is about a millisecond on one recent CPU core.
_DECODER_BUDGET = 130_000
_PARENT_BUDGET = 20_000
# Above this row count, the budget grows with the square root of the row count, up to the maximum scale.
_REFERENCE_ROW_COUNT = 100_000
_MAX_BUDGET_SCALE = 6
# Single rows converge, and then overfit, in fewer epochs than long series.
_SINGLE_ROW_EPOCHS = 12
_MAX_EPOCHS = 40
_MIN_TARGET_STEPS = 150
_MAX_LENGTH_STEPS = 400
# The imputer gets new masks in each epoch, so it tolerates more epochs than the decoder.
_IMPUTER_EPOCHS = 40
_IMPUTER_BUDGET_FRACTION = 0.2
_SMALL_TABLE_ROWS = 5_000
# Strong weight decay prevents memorization of small tables. With many series, it reduces their diversity.
MIN_DECAY_EPOCHS = 6
_MAX_DECAY_EPOCHS = 18
_ROWS_PER_DECAY_EPOCH = 3000
_BATCH_ROW_RANGE = (128, 1024)
_MIN_BATCHES_PER_EPOCH = 16
# Bounds the memory of a step for wide tables and large vocabularies.
_MAX_BATCH_FLOATS = 50_000_000
_ACTIVATIONS_PER_FIELD = 300
# Above this field count, the learning rate decreases.
_REFERENCE_FIELD_COUNT = 40
# Guarantees a minimum step count for wide tables, whose steps are expensive.
_MIN_STEPS_PER_BUDGET_UNIT = 800 / _DECODER_BUDGET

# The signal DiT needs many steps for a signal's fine noise. It gets new noise and flow times in each epoch.
SIGNAL_BATCH_TOKENS = 1024
_SIGNAL_EPOCHS = 320
_MAX_SIGNAL_STEPS = 2400
# A time limit is shared by cost. This factor shortens the signal DiT less than the decoder that it overrides.
_SIGNAL_PRIORITY = 2


@dataclass(frozen=True)
class TrainingSchedule:
    """The step count of each stage, and the estimated cost of one step."""

    length_steps: int
    vae_steps: int
    dit_steps: int
    decoder_steps: int
    imputer_steps: int
    dit_step_cost: float
    decoder_step_cost: float
    imputer_step_cost: float
    signal_steps: int = 0
    signal_step_cost: float = 0.0


def make_auto_config(spec: ModelSpec, lengths: np.ndarray) -> Config:
    """Return the Config of preset="auto" for a table whose series have (entities,) `lengths` rows."""
    row_count = int(lengths.sum())
    is_small = row_count < _SMALL_TABLE_ROWS
    floats_per_row = sum(field.vocabulary.size + _ACTIVATIONS_PER_FIELD for field in spec.fields)
    max_batch_rows = min(row_count / _MIN_BATCHES_PER_EPOCH, _MAX_BATCH_FLOATS / floats_per_row)
    batch_rows = int(np.clip(2 ** np.floor(np.log2(max_batch_rows)), *_BATCH_ROW_RANGE))
    config = Config(batch_rows=batch_rows, handover=Config.handover if _should_use_dit(spec) else 0)
    if not spec.is_series:
        # Single rows train for few steps, so they need a higher learning rate.
        learning_rate = (2 if is_small else 1.4) * config.learning_rate
        config = replace(config, learning_rate=learning_rate, dropout=0, cell_dropout=0.1)
    if is_small:
        return replace(config, width=64, memory=96, head_width=64, dit_width=64)
    # A row's state is the sum of its field embeddings, so one step changes it more in a wide table.
    learning_rate_scale = np.clip(np.sqrt(_REFERENCE_FIELD_COUNT / len(spec.fields)), 0.5, 1)
    return replace(config, learning_rate=config.learning_rate * learning_rate_scale)


def compute_schedule(
    spec: ModelSpec, lengths: np.ndarray, config: Config, *, is_parent: bool = False
) -> TrainingSchedule:
    """Return the schedule for a table whose series have (entities,) `lengths` rows."""
    row_count = int(lengths.sum())
    budget_scale = np.clip(np.sqrt(row_count / _REFERENCE_ROW_COUNT), 1, _MAX_BUDGET_SCALE)
    budget = (_PARENT_BUDGET if is_parent else _DECODER_BUDGET) * budget_scale

    # The cost models are for 1,024 rows per batch, with a fixed overhead that equals 512 rows.
    batch_scale = (config.batch_rows + 512) / 1536
    head_cost = sum(_estimate_head_cost(field) for field in spec.fields if field.is_sampled)
    decoder_step_cost = batch_scale * (14 + head_cost)
    tied_token_count = sum(field.vocabulary.size for field in spec.fields if field.is_tied)
    imputer_step_cost = batch_scale * (12 + 0.7 * len(spec.program.steps) + tied_token_count / 300)
    dit_step_cost = batch_scale * (5 * (1 + config.dit_layers) + 0.2 * len(spec.fields))

    def compute_step_count(epoch_count: float, step_cost: float, budget_fraction: float) -> float:
        target_steps = max(epoch_count * row_count / config.batch_rows, _MIN_TARGET_STEPS)
        steps_per_budget_unit = max(1 / step_cost, _MIN_STEPS_PER_BUDGET_UNIT / budget_fraction)
        return config.training_length * min(target_steps, budget_fraction * budget * steps_per_budget_unit)

    mean_length = row_count / np.count_nonzero(lengths)
    decoder_epochs = min(_SINGLE_ROW_EPOCHS * np.cbrt(mean_length), _MAX_EPOCHS)
    decoder_steps = compute_step_count(decoder_epochs, decoder_step_cost, budget_fraction=1)
    imputer_steps = compute_step_count(_IMPUTER_EPOCHS, imputer_step_cost, _IMPUTER_BUDGET_FRACTION)
    if config.vae_steps:
        vae_steps = config.training_length * config.vae_steps
    elif Architecture(spec, config).decoder_type.has_series_stage:
        vae_steps = decoder_steps / 14
    else:
        vae_steps = decoder_steps
    dit_steps = config.training_length * config.dit_steps if config.dit_steps else decoder_steps / 4
    signal_steps = 0
    if Architecture(spec, config).has_signal_dit:
        epoch_steps = row_count / (SIGNAL_BATCH_TOKENS * SignalLayout(spec).patch_rows)
        target_steps = min(_SIGNAL_EPOCHS * epoch_steps, _MAX_SIGNAL_STEPS * budget_scale)
        signal_steps = _round_step_count(config.training_length * target_steps)
    return TrainingSchedule(
        length_steps=_round_step_count(min(decoder_steps / 3, _MAX_LENGTH_STEPS)),
        vae_steps=_round_step_count(vae_steps),
        dit_steps=_round_step_count(dit_steps),
        decoder_steps=_round_step_count(decoder_steps),
        imputer_steps=_round_step_count(imputer_steps),
        dit_step_cost=dit_step_cost,
        decoder_step_cost=decoder_step_cost,
        imputer_step_cost=imputer_step_cost,
        signal_steps=signal_steps,
        signal_step_cost=_SIGNAL_PRIORITY * (14 + 0.5 * len(spec.fields)),
    )


def compute_decay_epochs(spec: ModelSpec, row_count: int, config: Config) -> float:
    """Return the time constant of weight decay, in epochs."""
    if config.decay_epochs:
        return config.decay_epochs
    if not has_many_series(spec):
        return MIN_DECAY_EPOCHS
    return min(max(row_count / _ROWS_PER_DECAY_EPOCH, MIN_DECAY_EPOCHS), _MAX_DECAY_EPOCHS)


def _round_step_count(step_count: float) -> int:
    return max(round(step_count), 1)


def has_many_series(spec: ModelSpec) -> bool:
    return spec.is_series and not spec.is_position_free


def _should_use_dit(spec: ModelSpec) -> bool:
    """Return whether series are generated with latents.

    A latent row cannot resolve thousands of categories, and takes training time from their embeddings.
    """
    has_many_categories = any(field.is_tied for field in spec.fields)
    return has_many_series(spec) and (bool(spec.dense_columns) or not has_many_categories)


def _estimate_head_cost(field: Field) -> float:
    return 1.5 + 3 * field.uses_copy_attention + 3 * field.vocabulary.is_ordered + field.logit_count / 200
