"""Run the decoder over observed rows, to read its distributions instead of only sampling from them."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch

from tabdit._data.encoded import EncodedTable
from tabdit._nn.decoder.recurrent import RecurrentDecoder
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds
from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._program.segments import Segments
from tabdit._sampling.autoregressive.recurrent_sampler import RecurrentFieldSampler
from tabdit._sampling.autoregressive.row_loop import GenerationRequest, Prefix


def has_recurrent_decoder(model: TableModel) -> bool:
    return isinstance(getattr(model, "decoder", None), RecurrentDecoder)


def check_recurrent_decoder(model: TableModel, feature_name: str) -> None:
    if not has_recurrent_decoder(model):
        raise ValueError(
            f"{feature_name} requires decoder='recurrent', which a fit with epsilon or with the paper's "
            "preset does not train. Fit again with the default preset, and without epsilon."
        )


def make_replay_request(
    model: TableModel,
    table: EncodedTable,
    start_rows: np.ndarray,
    lengths: np.ndarray,
    key_hashes: np.ndarray,
    *,
    new_row_count: int = 0,
    replica_count: int = 1,
) -> GenerationRequest:
    """Return the request that reads windows of `table`, and then samples `new_row_count` rows after each.

    `start_rows`, the descending `lengths` and the `key_hashes`, which seed the windows, are (windows,).
    """
    device = next(model.parameters()).device
    windows = Segments(lengths)
    total_lengths = lengths + new_row_count
    # Padding rows are MISSING, which counts as observed, so that they are not sampled.
    fill_values = np.where(np.arange(total_lengths[0]) < total_lengths[:, None], UNKNOWN, MISSING)
    observed_cells = np.repeat(fill_values[..., None], table.cells.shape[1], axis=2)
    rows = windows.repeat_values(start_rows) + windows.positions
    observed_cells[windows.indices, windows.positions] = table.cells[rows]

    replicas = np.tile(np.arange(len(lengths)), replica_count)
    replica_indices = torch.arange(replica_count, device=device).repeat_interleave(len(lengths))
    context = table.get_context(start_rows[replicas])
    return GenerationRequest(
        seeds=derive_seeds(torch.as_tensor(key_hashes[replicas], device=device), replica_indices),
        min_lengths=total_lengths[replicas],
        max_lengths=total_lengths[replicas],
        parents=make_parent_tensors(model.spec, context.parent, device),
        parent_cells=context.parent,
        observed_cells=observed_cells,
        is_open_ended=True,
        # Positions count down to the end of the series, which would reveal later rows.
        is_position_free=model.spec.is_series,
        prefix=Prefix(lengths[replicas], context.previous, context.latest),
        replica_count=replica_count,
    )


def make_latent_free_sampler(model: TableModel, request: GenerationRequest) -> RecurrentFieldSampler:
    """Return a sampler without latents or dropout, whose distributions depend only on the earlier cells."""
    shape = (len(request.seeds), int(request.max_lengths[0]), model.channel_count)
    latents = torch.zeros((), device=request.seeds.device).expand(shape)
    decoder = cast(RecurrentDecoder, model.decoder)
    return RecurrentFieldSampler(decoder, model.spec, replace(request, prefix=None), latents, flow_time=0)
