import copy
import itertools
import math
from unittest import mock

import pytest
import torch

from tabdit import TabDiTSynthesizer
from tabdit._nn import device
from tabdit._training import pipeline
from tabdit._training.optimizer import orthogonalize_matrices
from tabdit._training.trainer import train_stage
from tests._training.regression import (
    CPU,
    IDENTITY,
    ROWS,
    limit_memory,
    make_regression_stage,
    make_trainer,
    train_weight,
)


def assert_solved(weight):
    torch.testing.assert_close(weight, IDENTITY, atol=0.08, rtol=0)


def inject_nan(stage, is_nan_step):
    """Make the loss NaN at each step index for which `is_nan_step` is true."""
    compute_loss = stage.loss_function
    step_indices = itertools.count()

    def compute_nan_loss(rows, rng):
        loss, row_count = compute_loss(rows, rng)
        is_nan = loss.requires_grad and is_nan_step(next(step_indices))
        return loss * (math.nan if is_nan else 1), row_count

    stage.loss_function = compute_nan_loss
    return stage


@pytest.mark.slow
@pytest.mark.parametrize("uses_bfloat16", [False, True])
def test_both_precisions_solve_a_regression(uses_bfloat16, monkeypatch):
    monkeypatch.setattr("tabdit._training.trainer.has_fast_bfloat16", lambda device: uses_bfloat16)
    stage = make_regression_stage(120)

    progress = list(train_stage(make_trainer(stage), math.inf))

    assert (len(progress), progress[-1]) == (120, 1)
    assert_solved(stage.module.weight)


@pytest.mark.parametrize("tolerance", [0, 0.5])
def test_stage_ends_on_latest_weights_within_loss_tolerance(tolerance):
    stage = make_regression_stage(120, validation_sign=-1, tolerance=tolerance)

    weight = train_weight(stage)

    losses = [validation_loss for _, _, validation_loss in stage.loss_records]
    tolerated = [loss for loss in losses if loss <= losses[0] + tolerance]
    assert (len(tolerated) > 1) == (tolerance > 0)
    assert stage.loss_records[-1][0] < 120
    assert (weight.diag().mean().item() + 1) ** 2 == pytest.approx(tolerated[-1], rel=0.02)


def test_expired_time_limit_still_runs_one_step():
    stage = make_regression_stage(1000)

    assert list(train_stage(make_trainer(stage), 1e-9)) == [1]
    assert stage.module.weight.any()


def test_first_step_without_muon_matches_adam():
    stage = make_regression_stage(1)
    stage.uses_muon = False

    # Adam's first step is the learning rate times the gradient's sign, and warmup starts at 1/20.
    torch.testing.assert_close(train_weight(stage), IDENTITY * stage.learning_rate / 20)


def test_on_validation_receives_each_loss_record():
    calls = []
    stage = make_regression_stage(20)
    stage.validation_count = 4
    stage.on_validation = lambda *losses: calls.append(losses)

    train_weight(stage)

    assert stage.loss_records == [
        (step, *losses) for step, losses in zip([5, 10, 15, 20], calls, strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("validation_sign", [1, -1])
@pytest.mark.parametrize("completed_steps", [1, 25, 93])
def test_resumed_trainer_matches_uninterrupted_trainer(completed_steps, validation_sign):
    def make_stochastic_stage():
        stage = make_regression_stage(
            120, validation_sign=validation_sign, tolerance=3 if completed_steps > 25 else 0
        )
        stage.module.register_buffer("scale", torch.ones(()), persistent=False)
        stage.on_validation = lambda *_: stage.module.scale.mul_(0.9)
        stage.batches = (ROWS.roll(shift)[:48].__getitem__ for shift in itertools.count())
        compute_loss = stage.loss_function

        def compute_scaled_loss(rows, rng):
            loss, row_count = compute_loss(rows, rng)
            return loss * stage.module.scale * (1 + rng.sample_uniform() / 10), row_count

        stage.loss_function = compute_scaled_loss
        return stage

    uninterrupted = make_trainer(make_stochastic_stage())
    resumed = make_trainer(make_stochastic_stage())
    steps = train_stage(uninterrupted, math.inf)
    assert len(list(itertools.islice(steps, completed_steps))) == completed_steps
    resumed.load_state_dict(copy.deepcopy(uninterrupted.get_state_dict()))
    resumed.stage.loss_records = list(uninterrupted.stage.loss_records)

    assert list(train_stage(resumed, math.inf)) == list(steps)
    assert torch.equal(resumed.module.weight, uninterrupted.module.weight)
    assert resumed.stage.loss_records == uninterrupted.stage.loss_records


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("nan_steps", [(0,), (30, 75)])
def test_isolated_non_finite_gradient_is_skipped(nan_steps):
    stage = inject_nan(make_regression_stage(120), nan_steps.__contains__)

    assert_solved(train_weight(stage))
    assert all(math.isfinite(loss) for _, loss, _ in stage.loss_records)


def test_consecutive_non_finite_steps_are_rolled_back():
    stage = inject_nan(make_regression_stage(120), range(80, 90).__contains__)

    with pytest.warns(UserWarning, match="'test' diverged. Training restarts from step 80"):
        assert_solved(train_weight(stage))

    assert stage.loss_records[-1][0] == 130


@pytest.mark.parametrize("has_validation_data", [True, False])
def test_divergence_lowers_the_learning_rate(has_validation_data):
    stage = make_regression_stage(120, learning_rate=20)
    stage.get_validation_batches = lambda: [ROWS] * has_validation_data

    with pytest.warns(UserWarning, match="diverged"):
        weight = train_weight(stage)

    # Untrained, the error is 64.
    assert ((weight - IDENTITY) ** 2).sum() < 3


@pytest.mark.filterwarnings("ignore:.*diverged")
@pytest.mark.parametrize("seconds", [math.inf, 1e-9])
@pytest.mark.parametrize(
    "make_stage",
    [
        lambda: inject_nan(make_regression_stage(24), lambda _: True),
        lambda: make_regression_stage(1, learning_rate=1e6),
    ],
)
def test_repeated_divergence_raises(make_stage, seconds):
    with pytest.raises(FloatingPointError, match="1/256 of its learning rate"):
        list(train_stage(make_trainer(make_stage()), seconds))


@pytest.mark.parametrize(("completed_steps", "is_usable"), [(5, False), (15, True)])
def test_stop_early_discards_diverged_weights(completed_steps, is_usable):
    trainer = make_trainer(make_regression_stage(120))
    list(itertools.islice(train_stage(trainer, math.inf), completed_steps))
    trainer.module.weight.data += 100

    assert trainer.stop_early() is is_usable
    assert trainer.module.weight.abs().max() < 1


@pytest.mark.parametrize("error_type", [torch.OutOfMemoryError, RuntimeError])
def test_gradient_accumulation_matches_full_batch(error_type):
    full_batch = make_regression_stage(24)
    micro_batched = limit_memory(make_regression_stage(24), 20, error_type)

    with pytest.warns(UserWarning, match="out of memory") as caught_warnings:
        torch.testing.assert_close(train_weight(micro_batched), train_weight(full_batch))

    assert "4 micro-batches" in str(caught_warnings[-1].message)
    torch.testing.assert_close(
        torch.tensor(micro_batched.loss_records), torch.tensor(full_batch.loss_records)
    )


@pytest.mark.filterwarnings("error")
def test_min_micro_batches_applies_from_the_first_step():
    stage = limit_memory(make_regression_stage(3), 22)
    stage.min_micro_batches = 3

    torch.testing.assert_close(train_weight(stage), train_weight(make_regression_stage(3)))


@pytest.mark.filterwarnings("ignore:.*out of memory")
def test_out_of_memory_for_one_window_raises():
    with pytest.raises(torch.OutOfMemoryError, match="smaller window"):
        train_weight(limit_memory(make_regression_stage(3), 0))


@pytest.mark.slow
def test_every_stage_supports_micro_batches(bank_tables, tiny_preset, monkeypatch):
    make_stages = pipeline.make_stages
    stage_count = 0

    def make_failing_stages(*arguments):
        nonlocal stage_count
        for stage in make_stages(*arguments):
            failing_loss = mock.Mock(wraps=stage.loss_function)
            failing_loss.side_effect = itertools.chain(
                [torch.OutOfMemoryError], itertools.repeat(mock.DEFAULT)
            )
            stage.loss_function = failing_loss
            stage_count += 1
            yield stage

    monkeypatch.setattr(pipeline, "make_stages", make_failing_stages)
    with pytest.warns(UserWarning, match="2 micro-batches") as caught_warnings:
        syn = TabDiTSynthesizer(tiny_preset, random_state=0).fit(*bank_tables, key="client_id")

    assert len(caught_warnings) == stage_count
    assert syn.history_[["loss", "held_out_loss"]].gt(0).all(axis=None)


def test_errors_other_than_out_of_memory_propagate():
    with pytest.raises(NotImplementedError, match="Mock"):
        train_weight(limit_memory(make_regression_stage(3), 20, NotImplementedError))


@pytest.mark.parametrize("shape", [(2, 8, 24), (2, 24, 8)])
def test_orthogonalization_gives_singular_values_near_one(shape):
    matrices = 50 * torch.randn(shape, generator=torch.Generator().manual_seed(0))

    assert ((torch.linalg.svdvals(orthogonalize_matrices(matrices)) - 1).abs() < 0.35).all()


@pytest.mark.parametrize("column_count", [40, 160])
def test_orthogonalization_applies_its_polynomial_to_widely_spread_singular_values(column_count):
    random_matrix = torch.randn(32, column_count, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(random_matrix, full_matrices=False)
    singular_values = torch.logspace(0, -6, 32)
    expected = singular_values / singular_values.norm()
    for _ in range(5):
        expected = 3.4445 * expected - 4.775 * expected**3 + 2.0315 * expected**5

    result = orthogonalize_matrices(((left * singular_values) @ right)[None])

    torch.testing.assert_close(result[0], (left * expected) @ right, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("capabilities", "expected"), [({"avx2": True}, False), ({"avx512_bf16": True}, True)]
)
def test_bfloat16_depends_on_cpu_capabilities(capabilities, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)

    assert device.has_fast_bfloat16(CPU) is expected


@pytest.mark.parametrize("accelerator", ["cuda", "mps", None])
def test_auto_device_selects_the_available_accelerator(accelerator, monkeypatch):
    monkeypatch.setattr(
        torch.accelerator, "current_accelerator", lambda **_: accelerator and torch.device(accelerator)
    )

    assert device.choose_device("auto").type == (accelerator or "cpu")
    if accelerator != "cuda":
        with pytest.raises(ValueError, match="not available"):
            device.choose_device("cuda")


def test_torchrun_selects_the_gpu_of_the_local_rank(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("LOCAL_RANK", "3")

    devices = [str(device.choose_device(name)) for name in ("auto", "cuda", "cuda:1", "cpu")]

    assert devices == ["cuda:3", "cuda:3", "cuda:1", "cpu"]


def test_should_restore_best_ends_on_minimum_validation_loss():
    stage = make_regression_stage(120, validation_sign=-1)
    stage.should_restore_best = True

    weight = train_weight(stage)

    assert stage.loss_records[-1][0] == 120
    min_loss = min(validation_loss for _, _, validation_loss in stage.loss_records)
    assert (weight.diag().mean().item() + 1) ** 2 == pytest.approx(min_loss, rel=0.02)
