"""The field sampler of a differentially private model."""

import numpy as np
import torch

from tabdit._nn.private.context import SeriesHistory
from tabdit._nn.private.model import PrivateTableModel
from tabdit._nn.private.network import RowState
from tabdit._nn.random import derive_seeds, generate_random_bits, sample_categorical, to_uniform
from tabdit._program.cell_filters import compute_token_weights
from tabdit._program.cells import UNKNOWN
from tabdit._program.queries import FieldQuery, clip_bounds
from tabdit._sampling.autoregressive.row_loop import GenerationRequest, merge_observed_codes

_FILTERED_LOGIT = -1e4


class PrivateFieldSampler:
    """A `FieldSampler` that draws a token from the network, and a code in it from the released histogram."""

    def __init__(self, model: PrivateTableModel, request: GenerationRequest) -> None:
        self._model = model
        self._request = request
        self._parent_bins = request.parents.tokens.cpu().numpy()
        shape = (len(model.token_tables), len(request.seeds))
        self._codes = np.full(shape, UNKNOWN)
        self._bins = np.zeros(shape, np.int64)
        for field, tokens in enumerate(model.token_tables):
            self._bins[field] = tokens.vocabulary.size
        self._score_sums = np.zeros(shape, np.int64)

    def start_row(self, position: int, series_count: int) -> None:
        batch = slice(series_count)
        # If the count grows, the replicas continue from the state of their originals.
        states = np.arange(series_count) % self._codes.shape[1]
        self._history = SeriesHistory(
            positions=np.full(series_count, position),
            max_lengths=self._request.max_lengths[batch],
            is_open_ended=np.full(series_count, self._request.is_open_ended),
            previous_codes=self._codes[:, states],
            previous_bins=self._bins[:, states],
            score_sums=self._score_sums[:, states],
        )
        self._codes = self._history.previous_codes.copy()
        self._bins = self._history.previous_bins.copy()
        self._state = RowState(
            self._model.network, self._model.compute_context(self._parent_bins[batch], self._history)
        )
        seeds = derive_seeds(self._request.seeds[batch], position)
        self._random_bits = generate_random_bits(seeds, 2 * len(self._model.spec.fields)).unflatten(
            1, (-1, 2)
        )

    def sample_field(self, query: FieldQuery) -> np.ndarray:
        field = query.field
        if field == len(self._model.token_tables):
            return merge_observed_codes(query, self._sample_end_flags(query))
        is_view = self._model.spec.fields[field].role == "view"
        codes = merge_observed_codes(query, query.observed_codes if is_view else self._sample_codes(query))
        self._codes[field] = codes
        self._bins[field] = self._model.token_tables[field].vocabulary.to_tokens(codes)
        self._state.add_field(field, torch.as_tensor(self._bins[field], device=self._random_bits.device))
        return codes

    def finish_row(self) -> None:
        self._score_sums = self._history.score_sums + self._model.history_featurizer.quantize_scores(
            self._bins
        )

    def _draw_uniform(self, field: int) -> np.ndarray:
        """Return (rows,) float64 values from 0 to 1, independent of those that choose the token."""
        return self._random_bits[:, field, 1].cpu().numpy() / 2**63

    def _sample_end_flags(self, query: FieldQuery) -> np.ndarray:
        """Return (rows,) flags that make the length uniform within its class."""
        remaining_counts = self._history.max_lengths - self._history.positions
        return (
            (self._draw_uniform(query.field) * remaining_counts < 1)
            .astype(np.int64)
            .clip(query.low, query.high)
        )

    def _sample_codes(self, query: FieldQuery) -> np.ndarray:
        field = query.field
        tokens = self._model.token_tables[field]
        low, high = clip_bounds(query.low, query.high, (tokens.vocabulary.low, tokens.vocabulary.high))
        classes = np.zeros(len(low), np.int64)
        if str(field) in self._model.network.heads:
            logits = self._state.compute_logits(
                field, self._model.make_field_context(field, self._history, (low, high))
            )
            if query.filters and not tokens.is_ordered:
                weights = compute_token_weights(
                    query.filters, tokens.vocabulary, np.arange(len(low)), low, high
                )
                logits[:, : tokens.size] += _FILTERED_LOGIT * torch.as_tensor(
                    weights == 0, device=logits.device
                )
            uniforms = to_uniform(self._random_bits[:, field, :1])
            classes = sample_categorical(logits.softmax(-1), uniforms).cpu().numpy()

        sampled_tokens = classes.clip(max=tokens.size - 1)
        first_codes = tokens.token_edges[sampled_tokens].clip(low, high)
        last_codes = (tokens.token_edges[sampled_tokens + 1] - 1).clip(low, high)
        first_ranks = tokens.compute_ranks(first_codes)
        ranks = first_ranks + self._draw_uniform(field) * (tokens.compute_ranks(last_codes + 1) - first_ranks)
        codes = tokens.invert_ranks(ranks).clip(first_codes, last_codes)
        return np.where(classes == tokens.size, self._history.previous_codes[field].clip(low, high), codes)
