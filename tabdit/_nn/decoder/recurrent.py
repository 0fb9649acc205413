"""The row VAE's default decoder: exact cells from latent rows, the parent and the earlier rows."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.decoder.copy_attention import COPY_KEY_SIZE
from tabdit._nn.decoder.filtered_batch import FilteredWindowBatch
from tabdit._nn.decoder.heads import FieldHead, HeadInput
from tabdit._nn.decoder.history import (
    SUMMARY_COUNT,
    HistoryFeatures,
    RowHistory,
    RunningSummary,
    compare_hashes,
)
from tabdit._nn.decoder.periodic_hazard import (
    HAZARD_COMPONENT_COUNT,
    EventHistory,
    PeriodicHazard,
    find_irregular_encoding,
)
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._nn.decoder.tied_head import TiedCategoryHead
from tabdit._nn.decoder.time_bias import count_remaining_rows
from tabdit._nn.embeddings import (
    POSITION_FEATURE_COUNT,
    FieldEmbedding,
    ParentEncoder,
    compute_position_features,
)
from tabdit._nn.encoder import RowEncoder
from tabdit._nn.inputs import WindowBatch
from tabdit._nn.random import DropoutRng, TrainingRng
from tabdit._nn.schedulers.flow import compute_path_variance
from tabdit._program.cells import MAX_ABS_CELL, is_finite
from tabdit._program.model_spec import ModelSpec

LATENT_LOOKAHEAD = 2
# From this many rows on, a window that starts mid-series counts as having a full history.
_FULL_HISTORY_ROWS = 16

RecurrentState = tuple[Tensor, Tensor]  # the LSTM's (batch, lstm size) hidden and cell states


class RecurrentDecoder(nn.Module):
    # Latent rows have an extra channel that marks the end of the series.
    has_end_channel = True
    # After the VAE stage on single rows, it trains on whole series.
    has_series_stage = True

    field_bounds: Tensor  # (2, fields, 1, 1)
    ordered_fields: Tensor

    def __init__(self, spec: ModelSpec, config: Config) -> None:
        super().__init__()
        self.config = config
        self.is_series = spec.is_series
        self.date_field = spec.date_field
        # A single training series has one level. Conditioned on its running mean, a long sample would drift.
        self.uses_running_mean = spec.series_count > 1
        width = config.width
        fields = list(enumerate(spec.fields))
        ordered_fields = [index for index, field in fields if field.vocabulary.is_ordered]
        bounds = torch.tensor([[field.vocabulary.low, field.vocabulary.high] for field in spec.fields])
        self.register_buffer(
            "ordered_fields", torch.tensor(ordered_fields, dtype=torch.long), persistent=False
        )
        self.register_buffer("field_bounds", bounds.T.contiguous()[..., None, None], persistent=False)
        self.match_fields = [index for index, field in fields if field.is_match_feature]
        sampled_fields = [index for index, field in fields if field.is_sampled]
        self.copy_fields = [index for index in sampled_fields if spec.fields[index].uses_copy_attention]

        self.embeddings = nn.ModuleList(FieldEmbedding(field.vocabulary, width) for field in spec.fields)
        time_encoding = find_irregular_encoding(spec) if config.recall else None
        self.periodic_hazard = None if time_encoding is None else PeriodicHazard(time_encoding)
        self.heads = nn.ModuleDict({str(index): self._make_head(spec, index) for index in sampled_fields})
        self.parent_encoder = ParentEncoder(spec.parent_vocabularies, width, config.parent_dropout)
        channel_count = config.latent_size + 1
        self.latent_projection = nn.Linear((LATENT_LOOKAHEAD + 1) * channel_count + 1, width)
        self.position_projection = nn.Linear(POSITION_FEATURE_COUNT + 1, width)
        self.history_projection = nn.Linear(width + SUMMARY_COUNT * len(ordered_fields), width)
        self.key_projection = nn.Linear(width, COPY_KEY_SIZE * len(self.copy_fields) + HAZARD_COMPONENT_COUNT)
        self.lstm = nn.LSTM(width, config.memory, batch_first=True) if self.is_series else None
        lstm_size = config.memory if self.is_series else 0
        self.state_projection = nn.Linear(width + lstm_size, 2 * width)
        self.residual_projection = nn.Linear(width, width)

    def _make_head(self, spec: ModelSpec, field: int) -> FieldHead:
        if not spec.fields[field].is_tied:
            return FieldHead(spec, field, self.config, self.periodic_hazard)
        embedding = cast(FieldEmbedding, self.embeddings[field])
        return TiedCategoryHead(spec, field, self.config, self.periodic_hazard, embedding)

    def get_head(self, field: int) -> FieldHead | None:
        key = str(field)
        return cast(FieldHead, self.heads[key]) if key in self.heads else None

    def embed_latents(self, latents: Tensor, flow_times: Tensor, row_count: int) -> Tensor:
        """Return the (batch, row_count, width) embeddings of latent rows and their LATENT_LOOKAHEAD next.

        `latents` is (batch, rows, channels), with the noise of the (batch,) `flow_times`.
        """
        t = flow_times[:, None, None]
        posterior_means = F.pad(latents * t / compute_path_variance(t), (0, 0, 0, LATENT_LOOKAHEAD))
        shifted = [posterior_means[:, offset : offset + row_count] for offset in range(LATENT_LOOKAHEAD + 1)]
        return self.latent_projection(torch.cat([*shifted, t.expand(-1, row_count, 1)], -1))

    def embed_positions(self, positions: Tensor, history_lengths: Tensor, max_lengths: Tensor) -> Tensor:
        """Return the (batch, rows, width) embedding of (batch, rows) `positions` and `history_lengths`.

        Position features are zero for the series whose (batch,) `max_lengths` is 0.
        """
        history_fractions = history_lengths.clamp(max=_FULL_HISTORY_ROWS) / _FULL_HISTORY_ROWS
        history_fractions = history_fractions.expand_as(positions)
        features = compute_position_features(positions, max_lengths) * (max_lengths > 0)[:, None, None]
        return self.position_projection(torch.cat([features, history_fractions[..., None]], -1))

    def embed_history(self, previous_embeddings: Tensor, summaries: Tensor) -> Tensor:
        """Combine (batch, rows, width) embeddings of the preceding rows with the summaries up to them.

        `summaries` is (fields, batch, rows, SUMMARY_COUNT).
        """
        ordered_summaries = summaries[self.ordered_fields].permute(1, 2, 0, 3).flatten(2)
        return self.history_projection(torch.cat([previous_embeddings, ordered_summaries], -1))

    def split_keys(self, keys: Tensor) -> dict[int, Tensor]:
        """Split the output of `key_projection` by field. Its trailing hazard weights are left out."""
        return dict(zip(self.copy_fields, keys.split(COPY_KEY_SIZE, -1), strict=False))

    def compute_row_states(
        self, inputs: Tensor, recurrent_state: RecurrentState | None = None, rng: DropoutRng | None = None
    ) -> tuple[Tensor, RecurrentState | None]:
        """Return the (batch * rows, width) state before each row's first field, and the new LSTM state.

        `inputs` is (batch, rows, width). With a `recurrent_state`, it has one row.
        """
        features = inputs
        if self.lstm is not None:
            if recurrent_state is None:
                outputs, (hidden, cell) = run_lstm(self.lstm, inputs)
                recurrent_state = (hidden[0], cell[0])
            else:
                # For a single step, nn.LSTM would spend most of its time on setup.
                recurrent_state = torch.lstm_cell(inputs[:, 0], recurrent_state, *self.lstm.parameters())
                outputs = recurrent_state[0][:, None]
            features = torch.cat([inputs, outputs], -1)
        if rng is not None and self.config.dropout:
            features = rng.apply_dropout(features, self.config.dropout)
        linear, preactivation = self.state_projection(features.flatten(0, 1)).chunk(2, -1)
        states = linear + self.residual_projection(F.silu(preactivation))
        return states.float(), recurrent_state

    def compute_vae_loss(self, batch: WindowBatch, encoder: RowEncoder, rng: TrainingRng) -> Tensor:
        """Return the summed beta-VAE loss of reconstructing each row from its clean latent."""
        latents, divergence = encoder(batch, rng)
        flow_times = latents.new_ones(len(latents))
        reconstruction_loss = self.compute_loss(batch, latents, flow_times, rng, uses_latents_only=True).sum()
        return reconstruction_loss + self.config.beta * divergence

    def compute_loss(
        self,
        batch: WindowBatch,
        latents: Tensor,
        flow_times: Tensor,
        rng: TrainingRng,
        *,
        uses_latents_only: bool = False,
    ) -> Tensor:
        """Return the (fields,) summed negative log-likelihoods of `batch`.

        `latents` is (batch, rows, channels) and `flow_times` is (batch,). With `uses_latents_only`, the
        parent, the position and the history are left out of the row's input.
        """
        field_count, series_count, row_count = batch.codes.shape
        device = batch.codes.device
        tokens = batch.tokens.flatten(1)
        scores = batch.normal_scores.flatten(1)
        field_embeddings = [
            embedding(tokens[field], scores[field]) for field, embedding in enumerate(self.embeddings)
        ]
        row_embeddings = self._sum_field_embeddings(field_embeddings, rng).view(series_count, row_count, -1)
        running_summary = RunningSummary(field_count, series_count, device, self.uses_running_mean)
        summaries = _shift_rows(running_summary.update_summaries(batch.normal_scores, is_finite(batch.codes)))

        inputs = self.embed_latents(latents, flow_times, row_count)
        if not uses_latents_only:
            row_indices = torch.arange(row_count, device=device)
            positions = batch.start_positions[:, None] + row_indices
            inputs = inputs + self.parent_encoder(batch.parents, rng)[:, None]
            inputs = inputs + self.embed_positions(positions, row_indices, batch.max_lengths)
            inputs = inputs + self.embed_history(_shift_rows(row_embeddings), summaries)
        state, _ = self.compute_row_states(inputs, rng=rng if self.training else None)
        history = self._make_window_history(batch, row_embeddings, summaries)
        if not uses_latents_only and self.date_field is not None:
            has_date = is_finite(batch.codes[self.date_field])
            history.remaining_row_counts = count_remaining_rows(
                positions, batch.max_lengths[:, None], has_date
            )

        # One mask for all fields. Without it, a row's first cells become a key for memorizing the others.
        dropout_mask = None
        if self.training:
            dropout_mask = rng.apply_dropout(torch.ones_like(state), self.config.cell_dropout)
        codes = batch.codes.flatten(1)
        low = batch.low.flatten(1)
        high = batch.high.flatten(1)
        is_target = batch.is_target.flatten(1)
        token_weights = batch.token_weights if isinstance(batch, FilteredWindowBatch) else {}
        losses = []
        # The heads' matrix products are small and vary in shape, and bfloat16 would compile each shape.
        with torch.autocast(device.type, enabled=False):
            for field in range(field_count):
                head = self.get_head(field)
                if head is not None and (rows := RowSelection.from_mask(is_target[field])).selected_count:
                    head_input = HeadInput(
                        state, dropout_mask, codes, scores, history, rows, low[field], high[field]
                    )
                    head_input.rng = rng if self.training else None
                    if field in token_weights:
                        head_input.token_weights = rows.gather_selected(token_weights[field].flatten(0, 1))
                    losses.append(head.compute_loss(head_input, codes[field], tokens[field]))
                else:
                    losses.append(state.new_zeros(()))
                state = state + field_embeddings[field]
        return torch.stack(losses)

    def _sum_field_embeddings(self, field_embeddings: list[Tensor], rng: TrainingRng) -> Tensor:
        """Return the (rows, width) input of later rows, with dropout on the tied embeddings."""
        terms = list(field_embeddings)
        for head in self.heads.values():
            if self.training and isinstance(head, TiedCategoryHead):
                terms[head.field_index] = rng.apply_dropout(terms[head.field_index], head.dropout_rate)
        return sum(terms[1:], terms[0])

    def _make_window_history(
        self, batch: WindowBatch, row_embeddings: Tensor, summaries: Tensor
    ) -> HistoryFeatures:
        """Return the history of all rows of `batch` at once, as `DecoderCache` does for one row."""
        row_history = RowHistory.from_codes(batch.codes, batch.tokens, batch.normal_scores, self.field_bounds)
        matches = _compute_row_matches(row_history.value_hashes[self.match_fields]).flatten(1, 2)
        row_indices = torch.arange(row_embeddings.shape[1], device=row_embeddings.device)
        lags = (row_indices[:, None] - row_indices).clamp(min=0)
        keys = self.key_projection(row_embeddings).float()
        events = None
        if self.periodic_hazard is not None:
            time_steps = self.periodic_hazard.compute_time_steps(batch.times)
            current_steps = time_steps[..., 0]
            # The running maximum skips rows with a missing time.
            previous_steps = F.pad(current_steps.cummax(1).values[:, :-1], (1, 0), value=-MAX_ABS_CELL)
            component_weights = keys[..., -HAZARD_COMPONENT_COUNT:]
            events = EventHistory(
                self.periodic_hazard, time_steps, component_weights, lags > 0, previous_steps, current_steps
            )
        field_keys = self.split_keys(keys)
        return HistoryFeatures(row_history, field_keys, lags, matches, summaries.flatten(1, 2), events)


def run_lstm(lstm: nn.LSTM, inputs: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Apply `lstm` to (batch, rows, width) `inputs`, in float32 on CUDA.

    CUDA autocast runs cuDNN's LSTM in float16 whatever the autocast dtype. Training has no loss scaling, so
    float16 gradients could underflow or overflow.
    """
    if not inputs.is_cuda:
        return lstm(inputs)
    with torch.autocast("cuda", enabled=False):
        return lstm(inputs.float())


def _shift_rows(values: Tensor) -> Tensor:
    """Give each row of (..., rows, features) `values` its predecessor's features, and the first zeros."""
    return F.pad(values, (0, 0, 1, -1))


def _compute_row_matches(hashes: Tensor) -> Tensor:
    """Compare all pairs of rows of (match fields, batch, rows) `hashes`; see `HistoryFeatures.matches`."""
    previous_hashes = F.pad(hashes, (1, -1), value=torch.nan)
    stacked = torch.cat([previous_hashes, hashes])
    return compare_hashes(stacked[..., None], stacked[..., None, :])
