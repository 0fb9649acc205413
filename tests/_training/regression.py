"""A linear regression stage with a known solution."""

import itertools
import math

import torch
from torch import nn

from tabdit import Config
from tabdit._training.trainer import Stage, Trainer, train_stage

CPU = torch.device("cpu")
SIZE = 64
ROWS = torch.arange(SIZE)
IDENTITY = torch.eye(SIZE)


def make_regression_stage(step_count, *, validation_sign=1, tolerance=math.inf, learning_rate=0.02):
    """Learn the identity from batches of row indices. Validation targets are scaled by `validation_sign`."""
    layer = nn.Linear(SIZE, SIZE, bias=False)
    nn.init.zeros_(layer.weight)

    def compute_loss(rows, rng):
        targets = IDENTITY[rows] * (1 if layer.training else validation_sign)
        return ((layer(IDENTITY[rows]).float() - targets) ** 2).sum(), len(rows)

    return Stage(
        name="test",
        module=layer,
        loss_function=compute_loss,
        batches=itertools.repeat(ROWS.__getitem__),
        get_validation_batches=lambda: [ROWS],
        step_count=step_count,
        step_cost=1,
        weight_decay=0,
        loss_tolerance=tolerance,
        learning_rate=learning_rate,
    )


def make_trainer(stage, distributed_context=None):
    return Trainer(stage, Config(batch_rows=SIZE), CPU, 0, distributed_context)


def train_weight(stage, distributed_context=None):
    list(train_stage(make_trainer(stage, distributed_context), math.inf))
    return stage.module.weight


def limit_memory(stage, max_rows, error_type=torch.OutOfMemoryError):
    compute_loss = stage.loss_function

    def compute_limited_loss(rows, rng):
        # Only the last micro-batch fails, so that the earlier ones leave gradients behind.
        if len(rows) > max_rows and SIZE - 1 in rows:
            raise error_type("MPS backend out of memory" if error_type is RuntimeError else "Mock")
        return compute_loss(rows, rng)

    stage.loss_function = compute_limited_loss
    return stage
