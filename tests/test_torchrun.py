import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from tabdit import TabDiTSynthesizer
from tests._training.regression import train_weight
from tests.torchrun_script import fit_markov_chains, make_markov_chains, make_uneven_stage


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("torchrun")
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback]
    subprocess.run(
        [*torchrun, "-m", "tests.torchrun_script", directory],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"},
        check=True,
        timeout=900,
    )
    return directory


def load_weights(path):
    return safetensors.torch.load_file(path)


def measure_chain_rates(syn):
    """Return the rate of initial states that match the parent, and the switch rate."""
    parent = make_markov_chains(1000)[1]
    states = syn.sample(parent, random_state=0)["state"].to_numpy().reshape(-1, 3)
    return (states[:, 0] == parent["first"]).mean(), (states[:, 1:] != states[:, :-1]).mean()


@pytest.mark.slow
def test_two_ranks_match_each_other_and_a_single_process(output_directory):
    """A single test, because each pytest-xdist worker would launch torchrun again."""
    rank_0 = output_directory / "0"
    rank_1 = output_directory / "1"
    for name in ("regression", "markov_chains", "unseeded"):
        torch.testing.assert_close(load_weights(rank_0 / name), load_weights(rank_1 / name), rtol=0, atol=0)
    torch.testing.assert_close(
        load_weights(rank_1 / "resumed"), load_weights(rank_0 / "uninterrupted"), rtol=0, atol=0
    )

    np.testing.assert_array_equal(np.load(rank_0 / "oversampled.npy"), np.load(rank_1 / "oversampled.npy"))

    # The shards' gradients sum to the full batch's, although one rank ran out of memory.
    torch.testing.assert_close(
        load_weights(rank_1 / "regression")["weight"], train_weight(make_uneven_stage())
    )

    for syn in (TabDiTSynthesizer.load(rank_1 / "markov_chains"), fit_markov_chains(random_state=0)):
        assert measure_chain_rates(syn) == pytest.approx((1, 0.9), abs=0.06)
