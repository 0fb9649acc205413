import gzip
import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch

from tabdit import TabDiTSynthesizer
from tests.released.cases import Case
from tests.released.recording import BANK_CONFIG, compute_network_outputs, record_bank, record_case


def test_recorded_bank_model_reproduces_its_recorded_outputs(tmp_path):
    record_bank(tmp_path, replace(BANK_CONFIG, training_length=0.005))

    syn = TabDiTSynthesizer.load(tmp_path / "bank.tabdit", device="cpu")
    child = pd.read_parquet(tmp_path / "child.parquet")
    parent = pd.read_parquet(tmp_path / "parent.parquet")
    recorded = safetensors.torch.load_file(tmp_path / "outputs.safetensors")
    released = safetensors.torch.load_file(Path(__file__).parent / "format_1" / "outputs.safetensors")
    assert recorded.keys() == released.keys()
    torch.testing.assert_close(compute_network_outputs(syn, child, parent), recorded, rtol=1e-4, atol=1e-4)


def test_recorded_case_reproduces_its_recorded_results(tmp_path):
    estimator = TabDiTSynthesizer(replace(BANK_CONFIG, training_length=0.005), random_state=0)
    case = Case(estimator, pd.DataFrame({"coin": ["heads", "tails"] * 20}))

    record_case(tmp_path, "coin", case)

    recorded = json.loads(gzip.decompress((tmp_path / "coin.json.gz").read_bytes()))
    assert case.describe_results(TabDiTSynthesizer.load(tmp_path / "coin.tabdit")) == recorded
