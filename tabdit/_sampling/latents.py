"""Run the diffusion sampler, and create the field sampler that decodes its latent rows."""

from dataclasses import replace

import torch
from torch import Tensor

from tabdit._nn.model import TableModel
from tabdit._nn.paper.decoder import TokenDecoder
from tabdit._nn.private.model import PrivateTableModel
from tabdit._nn.random import derive_seeds, generate_random_bits, to_normal
from tabdit._nn.schedulers.flow import apply_guidance
from tabdit._nn.schedulers.processes import Denoiser
from tabdit._sampling.autoregressive.private_sampler import PrivateFieldSampler
from tabdit._sampling.autoregressive.recurrent_sampler import RecurrentFieldSampler
from tabdit._sampling.autoregressive.row_loop import FieldSampler, GenerationRequest
from tabdit._sampling.autoregressive.token_sampler import TokenFieldSampler
from tabdit._sampling.capacity import get_batch_scale

_DIT_BATCH_ROWS = 4096
# Streams of a series' seed. Rows use their positions, generation.py uses -2, and series/ uses -4.
_INITIAL_NOISE_STREAM = -1
_SCHEDULER_STREAM = -3


def make_field_sampler(
    model: TableModel, request: GenerationRequest, step_count: int, guidance: float
) -> FieldSampler:
    if isinstance(model, PrivateTableModel):
        return PrivateFieldSampler(model, request)
    if isinstance(model.decoder, TokenDecoder):
        if request.prefix is not None:
            raise ValueError(
                "forecast requires decoder='recurrent', but this model has decoder='transformer', which "
                "decodes each row independently of the history. Fit again with the default preset."
            )
        # This decoder has no input other than the latents, so it always needs them.
        latents = sample_latents(model, replace(request, is_position_free=False), step_count, guidance)
        return TokenFieldSampler(model.decoder, model.spec, request, latents)
    latents = sample_latents(model, request, step_count, guidance)
    flow_time = 0 if request.is_position_free else model.config.handover
    return RecurrentFieldSampler(model.decoder, model.spec, request, latents, flow_time)


def sample_latents(model: TableModel, request: GenerationRequest, step_count: int, guidance: float) -> Tensor:
    """Return (batch, rows, channels) latents at flow time `config.handover`, from overlapping windows.

    They are zero in padding rows, and everywhere if the request does not use the DiT.
    """
    device = request.seeds.device
    row_count = int(request.max_lengths[0])
    shape = (len(request.seeds), row_count, model.channel_count)
    if not model.config.handover or request.is_position_free:
        return torch.zeros((), device=device).expand(shape)

    latents = torch.zeros(shape, device=device)
    parent_embeddings = model.dit.parent_encoder(request.parents)
    max_lengths = torch.as_tensor(request.max_lengths, device=device)
    batch_rows = _DIT_BATCH_ROWS * get_batch_scale(device)
    stride = model.config.window - model.overlap_rows
    for window_start in range(0, max(row_count - model.overlap_rows, 1), stride):
        overlap_rows = model.overlap_rows if window_start else 0
        first_new_row = window_start + overlap_rows
        # Series are sorted by descending length, so the unfinished ones come first.
        unfinished_count = int((max_lengths > first_new_row).sum())
        batch_start = 0
        while batch_start < unfinished_count:
            window_size = min(int(max_lengths[batch_start]) - window_start, model.config.window)
            batch_size = max(batch_rows // (window_size * model.vectors_per_row), 1)
            batch = slice(batch_start, min(batch_start + batch_size, unfinished_count))
            seeds = request.seeds[batch]
            window = latents[batch, window_start : window_start + window_size]
            _fill_with_noise(window[:, overlap_rows:], seeds, first_new_row)

            start_positions = torch.full_like(max_lengths[batch], window_start)
            is_overlap = model.make_overlap_mask(start_positions, window_size)
            denoiser = make_denoiser(
                model, parent_embeddings[batch], start_positions, max_lengths[batch], guidance
            )
            scheduler_seeds = derive_seeds(derive_seeds(seeds, _SCHEDULER_STREAM), window_start)
            window[:] = model.scheduler.sample(denoiser, window, is_overlap, scheduler_seeds, step_count)
            batch_start = batch.stop
    is_in_series = torch.arange(row_count, device=device) < max_lengths[:, None]
    return latents * is_in_series[..., None]


def _fill_with_noise(latents: Tensor, seeds: Tensor, start_position: int) -> None:
    """Overwrite (batch, rows, channels) `latents` with noise that depends only on seed and position."""
    _, row_count, channel_count = latents.shape
    noise_seeds = derive_seeds(seeds, _INITIAL_NOISE_STREAM)
    random_bits = generate_random_bits(noise_seeds, row_count * channel_count, start_position * channel_count)
    latents[:] = to_normal(random_bits).view_as(latents)


def make_denoiser(
    model: TableModel,
    parent_embeddings: Tensor,
    start_positions: Tensor,
    max_lengths: Tensor,
    guidance: float,
) -> Denoiser:
    """Bind the DiT to a batch of windows, with classifier-free `guidance` toward their parents."""

    def denoise_latents(latents: Tensor, t: float) -> Tensor:
        times = latents.new_full((len(latents),), t)
        is_overlap = model.make_overlap_mask(start_positions, latents.shape[1])
        conditional = model.dit(latents, times, parent_embeddings, start_positions, max_lengths, is_overlap)
        if guidance == 1 or not model.spec.parent_vocabularies:
            return conditional
        null_embedding = model.dit.null_parent_embedding
        unconditional = model.dit(latents, times, null_embedding, start_positions, max_lengths, is_overlap)
        return apply_guidance(conditional, unconditional, guidance)

    return denoise_latents
