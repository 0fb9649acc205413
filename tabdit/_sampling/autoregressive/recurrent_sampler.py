"""The field sampler of the recurrent decoder."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import cast

import numpy as np
import torch
from torch import Tensor

from tabdit._nn.decoder.heads import HeadInput
from tabdit._nn.decoder.history import RowHistory, hash_codes
from tabdit._nn.decoder.recurrent import RecurrentDecoder, RecurrentState
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._nn.embeddings import FieldEmbedding
from tabdit._nn.random import SeededDropoutRng
from tabdit._program.arrays import Array, get_namespace, is_on_host
from tabdit._program.cell_filters import compute_token_weights
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import FieldQuery, clip_bounds
from tabdit._sampling.autoregressive.cache import DecoderCache
from tabdit._sampling.autoregressive.row_fields import RowFields
from tabdit._sampling.autoregressive.row_inputs import RowInputBlock, RowInputs
from tabdit._sampling.autoregressive.row_loop import GenerationRequest, merge_observed_codes

# The allocator returns larger tensors to the operating system, and page faults then dominate the run time.
_MAX_LOGITS = 800_000


def _split_mask(mask: np.ndarray, max_count: int) -> Iterable[np.ndarray]:
    """Partition `mask` into masks with at most `max_count` true entries each."""
    if len(mask) <= max_count:
        return [mask]
    chunk_indices = (mask.cumsum() - 1) // max_count
    return (mask & (chunk_indices == index) for index in range(chunk_indices[-1] + 1))


def _may_select_rows(mask: Array) -> bool:
    """Return False if `mask` is known to have no true entry. A tensor is not read, to avoid a wait for it."""
    return not is_on_host(mask) or bool(np.count_nonzero(mask))


class RecurrentFieldSampler:
    """A `FieldSampler` for (batch, rows, channels) `latents` that have the noise of `flow_time`."""

    def __init__(
        self,
        decoder: RecurrentDecoder,
        spec: ModelSpec,
        request: GenerationRequest,
        latents: Tensor,
        flow_time: float,
    ) -> None:
        series_count, row_count, _ = latents.shape
        self.decoder = decoder
        self.spec = spec
        self.request = request
        self.to_tensor = partial(torch.as_tensor, device=latents.device)
        self.cache = DecoderCache(decoder, spec, series_count, row_count)
        self.recurrent_state: RecurrentState | None = None
        self.date_field = spec.date_field
        self.heads = [decoder.get_head(field) for field in range(len(spec.fields))]
        embeddings = cast(list[FieldEmbedding], list(decoder.embeddings))
        self.row_fields = RowFields([field.vocabulary for field in spec.fields], embeddings)
        # Each head takes one random integer, followed by its uniform values.
        random_value_counts = [1 + head.uniform_count if head else 0 for head in self.heads]
        self.random_offsets = list(accumulate(random_value_counts, initial=0))
        self.row_inputs = RowInputs(decoder, request, latents, flow_time, self.random_offsets[-1])
        self.input_block: RowInputBlock | None = None
        # The row loop discards the later rows of these series, so no head predicts them.
        self.has_ended = request.to_executor_array(np.zeros(series_count, bool))

    def start_row(self, position: int, series_count: int) -> None:
        self._resize_batch(series_count, position)
        block = self.input_block
        if block is None or position not in block.positions or series_count > len(block.embeddings):
            block = self.row_inputs.make_block(position, series_count)
            self.input_block = block
        block_row = position - block.positions.start
        series = slice(series_count)
        self.block_index = (block_row, series)
        inputs = self.decoder.embed_history(
            self.cache.previous_embedding[series], self.cache.summaries[:, series]
        )
        inputs += block.embeddings[series, block_row : block_row + 1]
        # Forecasts use Monte Carlo dropout, so that their spread includes the model's uncertainty.
        has_dropout = self.request.prefix is not None
        self.dropout_rng = SeededDropoutRng(block.seeds[self.block_index]) if has_dropout else None
        self.dropout_mask: Tensor | None = None
        self.initial_state, self.recurrent_state = self.decoder.compute_row_states(
            inputs, self.recurrent_state, self.dropout_rng
        )
        self.state = self.initial_state
        self.history = self.cache.get_history(series_count)
        self.history.remaining_row_counts = block.remaining_row_counts[self.block_index]
        self.row_fields.start_row(series_count, self.has_ended)
        self.embedded_field_count = 0
        self.time_steps: Tensor | None = None

    def sample_field(self, query: FieldQuery) -> Array:
        if query.field == self.date_field:
            self._record_time_steps(query)
            query = self._deactivate_unknown_dates(query)
        needs_code = query.is_active & ~query.is_observed
        if self.spec.fields[query.field].role != "view" and _may_select_rows(needs_code):
            codes = merge_observed_codes(query, query.normalize_codes(self._sample_codes(query, needs_code)))
        else:
            codes = query.active_observed_codes
        self.row_fields.record_codes(query.field, codes)
        if query.field == len(self.heads) - 1:
            self.has_ended[: len(codes)] |= codes == 1
        return codes

    def finish_row(self) -> None:
        self._embed_fields_before(len(self.heads))
        fields = self.row_fields
        row = RowHistory.from_codes(
            self.to_tensor(fields.codes[..., None]),
            self.to_tensor(fields.tokens[..., None]),
            self.to_tensor(fields.normal_scores[..., None]),
            self.decoder.field_bounds,
        )
        row_embeddings = self.state - self.initial_state
        matches = self.history.matches[len(self.decoder.match_fields) :]
        self.cache.append_row(row, row_embeddings, matches, self.time_steps)

    def _resize_batch(self, series_count: int, position: int) -> None:
        """Replicate the state when the shared prefix ends, and drop the LSTM state of finished series."""
        replica_count = self.request.replica_count
        should_replicate = position > 0 and series_count > len(self.cache.previous_embedding)
        if should_replicate:
            self.cache.repeat_series(replica_count)
            self.has_ended = np.tile(self.has_ended[: len(self.has_ended) // replica_count], replica_count)
        if self.recurrent_state is not None:
            hidden, cell = self.recurrent_state
            if should_replicate:
                hidden = hidden.repeat(replica_count, 1)
                cell = cell.repeat(replica_count, 1)
            self.recurrent_state = (hidden[:series_count], cell[:series_count])

    def _record_time_steps(self, date_query: FieldQuery) -> None:
        events = self.history.event_history
        if events is not None:
            times = self.to_tensor(date_query.active_observed_codes)
            self.time_steps = events.periodic_hazard.compute_time_steps(times)
            events.current_time_steps = self.time_steps[:, :1]

    def _deactivate_unknown_dates(self, date_query: FieldQuery) -> FieldQuery:
        """Mask dates outside the training range, which would be read as the nearest date within it."""
        vocabulary = self.spec.fields[date_query.field].vocabulary
        dates = date_query.observed_codes
        is_known = (
            (dates >= vocabulary.low) & (dates <= vocabulary.high) & (not self.request.is_position_free)
        )
        return replace(date_query, is_active=date_query.is_active & is_known)

    def _embed_fields_before(self, end_field: int) -> None:
        """Condition the state and the matches on all recorded fields before `end_field`."""
        start_field = self.embedded_field_count
        if start_field >= end_field:
            return
        self.embedded_field_count = end_field
        self.state = self.row_fields.embed_fields(slice(start_field, end_field)).add_(self.state)
        match_fields = self.decoder.match_fields
        for slot, field in enumerate(match_fields, len(match_fields)):
            if start_field <= field < end_field:
                hashes = hash_codes(self.to_tensor(self.row_fields.codes[field, :, None]))
                history_hashes = self.history.row_history.value_hashes[field]
                torch.eq(history_hashes, hashes, out=self.history.matches[slot])

    def _sample_codes(self, query: FieldQuery, needs_code: Array) -> Array:
        """Return (batch,) codes. Rows that need no sampling get their lower bound."""
        field = query.field
        vocabulary = self.spec.fields[field].vocabulary
        head = self.heads[field]
        low, high = clip_bounds(query.low, query.high, (vocabulary.low, vocabulary.high))
        needs_sampling = needs_code & (low < high) & ~self.has_ended[: len(low)]
        if head is None or not _may_select_rows(needs_sampling):
            return low

        assert self.input_block is not None
        start, stop = self.random_offsets[field : field + 2]
        random_bits = self.input_block.random_bits[*self.block_index, start]
        uniforms = self.input_block.uniform_values[*self.block_index, start + 1 : stop]
        if not is_on_host(low):
            # All rows are computed. Those that need no code get bounds that are safe in arithmetic.
            bounds = (low.where(needs_sampling, vocabulary.low), high.where(needs_sampling, vocabulary.high))
            head_input = self._make_head_input(query, RowSelection.make_static(len(low)), *bounds)
            return (
                head.predict_distribution(head_input)
                .sample_codes(random_bits, uniforms)
                .where(needs_sampling, low)
            )

        codes = low.copy()
        for chunk_mask, head_input in self._iter_chunk_inputs(query, needs_sampling, low, high):
            sampled_codes = head.predict_distribution(head_input).sample_codes(
                random_bits, uniforms, query.logit_bias
            )
            codes[chunk_mask] = sampled_codes.cpu().numpy()
        return codes

    def iter_head_inputs(self, query: FieldQuery, mask: np.ndarray) -> Iterator[tuple[np.ndarray, HeadInput]]:
        """Split the (batch,) `mask` into chunks, and yield each with the input of the field's head."""
        vocabulary = self.spec.fields[query.field].vocabulary
        low, high = clip_bounds(query.low, query.high, (vocabulary.low, vocabulary.high))
        return self._iter_chunk_inputs(query, mask, low, high)

    def _iter_chunk_inputs(
        self, query: FieldQuery, mask: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> Iterator[tuple[np.ndarray, HeadInput]]:
        field = self.spec.fields[query.field]
        is_constrained = (low > field.vocabulary.low) | (high < field.vocabulary.high)
        for chunk_mask in _split_mask(mask, max(_MAX_LOGITS // field.logit_count, 1)):
            rows = RowSelection.from_mask(chunk_mask, self.state.device)
            head_input = self._make_head_input(query, rows, low, high, chunk_mask)
            head_input.is_constrained = bool(np.count_nonzero(is_constrained & chunk_mask))
            yield chunk_mask, head_input

    def _make_head_input(
        self,
        query: FieldQuery,
        rows: RowSelection,
        low: Array,
        high: Array,
        mask: Array | slice = slice(None),
    ) -> HeadInput:
        """Return the input for `rows`, which are those of `mask`, with the (batch,) bounds of their codes."""
        self._embed_fields_before(query.field)
        if self.dropout_rng is not None and self.dropout_mask is None:
            dropout_rate = self.decoder.config.cell_dropout
            self.dropout_mask = self.dropout_rng.sample_dropout_mask(self.state.shape, dropout_rate)
        codes = self.to_tensor(self.row_fields.codes)
        scores = self.to_tensor(self.row_fields.normal_scores)
        bounds = (self.to_tensor(low), self.to_tensor(high))
        head_input = HeadInput(
            self.state, self.dropout_mask, codes, scores, self.history, rows, *bounds, is_constrained=True
        )
        if query.filters:
            indices = get_namespace(low).arange(len(low), device=low.device)[mask]
            vocabulary = self.spec.fields[query.field].vocabulary
            weights = compute_token_weights(query.filters, vocabulary, indices, low[mask], high[mask])
            head_input.token_weights = self.to_tensor(weights)
        return head_input
