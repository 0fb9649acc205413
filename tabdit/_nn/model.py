"""One table's networks and the loss of each training stage."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from tabdit._config import Config
from tabdit._nn.architecture import Architecture
from tabdit._nn.decoder.recurrent import RecurrentDecoder
from tabdit._nn.imputer.network import MaskedImputer
from tabdit._nn.inputs import WindowBatch
from tabdit._nn.length_model import LengthModel
from tabdit._nn.next_event_model import NextEventModel
from tabdit._nn.random import SeededInitialization, TrainingRng
from tabdit._nn.schedulers.flow import interpolate_path
from tabdit._program.cells import UNKNOWN
from tabdit._program.model_spec import ModelSpec

# The fractions of series that train without positions and dates, and without dates only. Forecasts, and
# series that are longer or later than the training data, are generated without them.
_POSITION_DROPOUT_RATE = 0.12
_DATE_DROPOUT_RATE = 0.04


class TableModel(nn.Module):
    """`encoder` and `dit` exist only if `config.handover` > 0, and `imputer` only with `config.foresight`.

    `signal_dit` is None unless `config.handover` > 0 and the table has dense columns.
    """

    def __init__(self, spec: ModelSpec, config: Config, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        self.config = config
        # A window that starts mid-series is conditioned on this many finished rows, for continuity.
        self.overlap_rows = config.window // 4
        architecture = Architecture(spec, config)
        self.vectors_per_row = architecture.vectors_per_row
        self.channel_count = architecture.channel_count
        self.scheduler = architecture.make_scheduler()
        with SeededInitialization(seed):
            self.length_model = LengthModel(spec)
            if config.handover:
                self.encoder = architecture.make_encoder()
            self.decoder = architecture.make_decoder()
            if config.handover:
                self.dit = architecture.make_dit()
            if config.foresight:
                self.imputer = MaskedImputer(spec, config)
            self.next_event_model = (
                NextEventModel(spec) if spec.censoring and spec.censoring.delta_edges else None
            )
            self.signal_dit = architecture.make_signal_dit()

    def compute_vae_loss(self, batch: WindowBatch, rng: TrainingRng) -> Tensor:
        """Return the summed loss of reconstructing single rows from their latents."""
        return self.decoder.compute_vae_loss(batch, self.encoder, rng)

    def compute_decoder_loss(self, batch: WindowBatch, rng: TrainingRng) -> Tensor:
        """Return the (fields,) losses on series, with latents from flow times up to `config.handover`."""
        decoder = cast(RecurrentDecoder, self.decoder)  # only it has this stage
        masked_batch = self._drop_positions_and_dates(batch, rng) if self.spec.is_series else batch
        if not self.config.handover:
            latents = batch.normal_scores.new_zeros(*batch.is_row.shape, self.channel_count)
            return decoder.compute_loss(masked_batch, latents, latents.new_zeros(len(batch)), rng)
        with torch.no_grad():
            latents, _ = self.encoder(batch, rng)
        # Half of the series get the flow time of sampling. Those without positions get no latents.
        time_fractions = (2 * rng.sample_uniform(len(batch))).clamp(max=1)
        flow_times = self.config.handover * time_fractions * (masked_batch.max_lengths > 0)
        noise = rng.sample_normal(*latents.shape)
        noisy_latents = interpolate_path(latents, noise, flow_times[:, None, None])
        noisy_latents = noisy_latents * _make_non_padding_mask(masked_batch)[..., None]
        return decoder.compute_loss(masked_batch, noisy_latents, flow_times, rng)

    def _drop_positions_and_dates(self, batch: WindowBatch, rng: TrainingRng) -> WindowBatch:
        uniforms = rng.sample_uniform(len(batch))
        if self.spec.is_position_free:
            uniforms = torch.zeros_like(uniforms)
        batch = replace(batch, max_lengths=batch.max_lengths * (uniforms >= _POSITION_DROPOUT_RATE))
        date_field = self.spec.date_field
        if date_field is None:
            return batch
        is_dropped = torch.zeros_like(batch.is_target[..., :1])  # (fields, batch, 1)
        is_dropped[date_field, :, 0] = uniforms < _POSITION_DROPOUT_RATE + _DATE_DROPOUT_RATE
        inactive_token = self.spec.fields[date_field].vocabulary.size
        return replace(
            batch,
            codes=batch.codes.masked_fill(is_dropped, UNKNOWN),
            tokens=batch.tokens.masked_fill(is_dropped, inactive_token),
            normal_scores=batch.normal_scores.masked_fill(is_dropped, 0),
        )

    def compute_dit_loss(self, batch: WindowBatch, rng: TrainingRng) -> Tensor:
        """Return the DiT's summed squared error, without padding and overlap rows."""
        with torch.no_grad():
            latents, _ = self.encoder(batch, rng)
        is_overlap = self.make_overlap_mask(batch.start_positions, latents.shape[1])
        noisy_latents, t, target = self.scheduler.make_training_pair(latents, is_overlap, rng)
        parent_embeddings = self.dit.parent_encoder(batch.parents, rng)
        if self.dit.training:
            is_dropped = rng.sample_uniform(len(batch), 1) < self.config.condition_dropout
            parent_embeddings = torch.where(is_dropped, self.dit.null_parent_embedding, parent_embeddings)
        prediction = self.dit(
            noisy_latents, t, parent_embeddings, batch.start_positions, batch.max_lengths, is_overlap, rng
        )
        row_losses = ((prediction - target) ** 2).sum(-1)
        is_target = _make_non_padding_mask(batch) & ~is_overlap
        return (row_losses * is_target).sum()

    def make_overlap_mask(self, start_positions: Tensor, row_count: int) -> Tensor:
        """Return the (batch, row_count) mask of the rows that each window shares with the previous one."""
        row_indices = torch.arange(row_count, device=start_positions.device)
        return (start_positions[:, None] > 0) & (row_indices < self.overlap_rows)


def _make_non_padding_mask(batch: WindowBatch) -> Tensor:
    """Return the (batch, rows) mask of data rows and end-of-series rows."""
    row_indices = torch.arange(batch.is_row.shape[1], device=batch.start_positions.device)
    return batch.start_positions[:, None] + row_indices < batch.max_lengths[:, None]
