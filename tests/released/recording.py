"""Record the model files and outputs of the current format: `python -m tests.released.recording`.

Run it once for each new format. The directories of released formats never change.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from tabdit import Config, TabDiTSynthesizer, datasets
from tabdit._data.encoded import EncodedTable
from tabdit._encoding.observed import read_observed_tables
from tabdit._nn.random import TrainingRng
from tabdit._persistence.model_file import FORMAT_VERSION
from tabdit._training.batching import FULL_BATCH, Batcher
from tests.released.cases import CASES
from tests.released.feature_cases import FEATURE_CASES

CPU = torch.device("cpu")
BANK_CONFIG = Config(width=8, memory=8, head_width=8, dit_width=8, dit_layers=1, dit_heads=2, batch_rows=256)


class ZeroNoiseRng(TrainingRng):
    """Makes the outputs independent of torch's random streams, which may change between its releases."""

    def sample_normal(self, *shape):
        return torch.zeros(shape)


@torch.no_grad()
def compute_network_outputs(syn, child, parent):
    """Return each network's float32 outputs for these tables. The keys are those of the recorded files."""
    _, (observed,) = read_observed_tables(syn._schema, {"child": child}, parent)
    tables = {
        "child": observed.encoded_table,
        "parent": EncodedTable.from_rows(observed.encoded_table.parents),
    }
    rng = ZeroNoiseRng(0, CPU)
    flow_times = torch.full((4,), 0.3)
    outputs = {}
    for name, data in tables.items():
        model = syn._models[name]
        batcher = Batcher(data, model.spec, model.config, CPU)
        batch = batcher._make_batch(np.arange(4), np.zeros(4, int), 8, FULL_BATCH, is_window=True)
        latents = model.encoder(batch, rng)[0]
        parent_embeddings = model.dit.parent_encoder(batch.parents)
        is_overlap = torch.zeros_like(batch.is_row)
        outputs[f"{name}.lengths"] = model.length_model(batch.parents)
        outputs[f"{name}.encoder"] = latents
        outputs[f"{name}.decoder"] = model.decoder.compute_loss(batch, latents, flow_times, rng)
        outputs[f"{name}.dit"] = model.dit(
            latents, flow_times, parent_embeddings, batch.start_positions, batch.max_lengths, is_overlap
        )
    outputs["child.foresight"] = compute_imputer_output(syn, child, parent)
    return outputs


def compute_imputer_output(syn, child, parent):
    """Return the imputer's last hidden layer for one missing amount."""
    outputs = []
    incomplete = child.assign(amount=child["amount"].mask(child.index == 2))
    column_mlp = syn._models["child"].imputer.column_mlp
    with column_mlp.register_forward_hook(lambda _, inputs, output: outputs.append(output)):
        syn.impute(incomplete, parent, method="median")
    return outputs[0].clone()


def record_bank(directory, config=BANK_CONFIG):
    syn = TabDiTSynthesizer(config, random_state=0)
    syn.fit(*datasets.make_transactions(60, random_state=0), key="client_id")
    syn.save(directory / "bank.tabdit")
    parent = syn.sample_parents(20)
    child = syn.sample(parent, length=12)
    parent.to_parquet(directory / "parent.parquet")
    child.to_parquet(directory / "child.parquet")
    pd.Series(syn.rules_).to_csv(directory / "rules.csv", index=False, header=False)
    outputs = compute_network_outputs(syn, child, parent)
    safetensors.torch.save_file(outputs, directory / "outputs.safetensors")


def record_case(directory, name, case):
    syn = case.fit()
    syn.save(directory / f"{name}.tabdit")
    results = json.dumps(case.describe_results(syn), indent=0).encode()
    (directory / f"{name}.json.gz").write_bytes(gzip.compress(results, mtime=0))


def main():
    directory = Path(__file__).parent / f"format_{FORMAT_VERSION}"
    directory.mkdir()  # raises for a format that is already recorded
    record_bank(directory)
    for name, make_case in (CASES | FEATURE_CASES).items():
        record_case(directory, name, make_case())


if __name__ == "__main__":
    main()
