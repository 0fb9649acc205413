"""The program of each rank in test_torchrun.py. It writes its results to the directory in argv[1]."""

import dataclasses
import itertools
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from torch import distributed

from tabdit import Config, Oversampler, TabDiTSynthesizer
from tabdit._training.distributed import DistributedContext
from tabdit._training.trainer import Trainer
from tests._training.regression import CPU, ROWS, limit_memory, make_regression_stage, train_weight

PRESET = Config(
    width=32,
    memory=32,
    head_width=32,
    handover=0,
    foresight=False,
    batch_rows=128,
    learning_rate=0.01,
    training_length=0.45,
)


def make_markov_chains(series_count):
    """Return two-state Markov chains with switch probability 0.9, whose initial state is in the parent."""
    rng = np.random.default_rng(0)
    parent = pd.DataFrame({"id": range(series_count), "first": rng.choice(["on", "off"], series_count)})
    switches = np.column_stack([parent["first"] == "on", rng.random((series_count, 2)) < 0.9])
    states = np.where(switches.cumsum(1) % 2, "on", "off")
    return pd.DataFrame({"id": parent["id"].repeat(3).to_numpy(), "state": states.ravel()}), parent


def fit_markov_chains(series_count=300, preset=PRESET, **arguments):
    return TabDiTSynthesizer(preset, device="cpu", rules=None, **arguments).fit(
        *make_markov_chains(series_count), key="id"
    )


def make_uneven_stage():
    """Every other batch has one row, so that the shard of rank 1 is empty."""
    stage = make_regression_stage(24)
    stage.batches = itertools.cycle([ROWS.__getitem__, ROWS[:1].__getitem__])
    return stage


def main(output_directory):
    context = DistributedContext.join_process_group(CPU)
    rank_directory = output_directory / str(context.rank)
    rank_directory.mkdir()
    weight = train_weight(limit_memory(make_uneven_stage(), 20), context)
    safetensors.torch.save_file({"weight": weight}, rank_directory / "regression")

    fit_markov_chains(random_state=0).save(rank_directory / "markov_chains")

    # Each batch holds one series.
    short_preset = dataclasses.replace(
        PRESET, handover=0.5, dit_width=16, batch_rows=4, training_length=0.012
    )
    fit_markov_chains(40, short_preset).save(rank_directory / "unseeded")
    fit_markov_chains(40, short_preset, random_state=0).save(rank_directory / "uninterrupted")
    run_step = Trainer.run_step

    def exit_in_last_stage(trainer):
        if trainer.stage.name == "decoder" and trainer.state.step_count == 1:
            sys.exit()
        run_step(trainer)

    with mock.patch.object(Trainer, "run_step", exit_in_last_stage), pytest.raises(SystemExit):
        fit_markov_chains(40, short_preset, random_state=0, checkpoint_dir=output_directory / "checkpoints")
    distributed.barrier()
    fit_markov_chains(40, short_preset, random_state=0, checkpoint_dir=output_directory / "checkpoints").save(
        rank_directory / "resumed"
    )

    features = np.arange(60.0).reshape(30, 2) % 7
    oversampler = Oversampler(preset=short_preset, max_time=60, device="cpu", selective=False)
    np.save(
        rank_directory / "oversampled", oversampler.fit_resample(features, np.repeat([0, 1], [20, 10]))[0]
    )

    with pytest.raises(ValueError, match="differ in their data"):
        fit_markov_chains(40 + context.rank)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
