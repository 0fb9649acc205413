"""The field sampler of the paper's decoder: greedy decoding of each row from its own latent."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tabdit._nn.paper.decoder import TokenDecoder
from tabdit._nn.random import derive_seeds, generate_random_bits, sample_uniform_codes
from tabdit._program.cell_filters import compute_token_weights
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import FieldQuery, clip_bounds
from tabdit._program.vocabulary import Vocabulary
from tabdit._sampling.autoregressive.row_loop import GenerationRequest, merge_observed_codes

_MAX_BATCH_TOKENS = 100_000


class TokenFieldSampler:
    """A `FieldSampler` that decodes blocks of rows without bounds, and applies the bounds afterward."""

    def __init__(
        self, decoder: TokenDecoder, spec: ModelSpec, request: GenerationRequest, latents: Tensor
    ) -> None:
        self.decoder = decoder
        self.spec = spec
        self.seeds = request.seeds
        self.latents = latents
        self.decoded_positions = range(0)  # the positions that `logits` covers

    def start_row(self, position: int, series_count: int) -> None:
        if position not in self.decoded_positions:
            self._decode_block(position, series_count)
        self.row_index = (slice(series_count), position - self.decoded_positions.start)
        seeds = derive_seeds(self.seeds[:series_count], position)
        self.random_bits = generate_random_bits(seeds, len(self.spec.fields))

    def sample_field(self, query: FieldQuery) -> np.ndarray:
        field = query.field
        vocabulary = self.spec.fields[field].vocabulary
        low_codes, high_codes = clip_bounds(query.low, query.high, (vocabulary.low, vocabulary.high))
        low = torch.as_tensor(low_codes, device=self.seeds.device)
        high = torch.as_tensor(high_codes, device=self.seeds.device)
        end_field = len(self.spec.fields) - 1
        if field == end_field:
            codes = self.is_last_row[self.row_index].long().clamp(low, high)
        elif field in self.logits:
            logits = self.logits[field][self.row_index][:, : vocabulary.size]
            if query.filters:
                rows = np.arange(len(low_codes))
                weights = compute_token_weights(query.filters, vocabulary, rows, low_codes, high_codes)
                logits = logits + torch.as_tensor(weights, device=logits.device).log()
            if vocabulary.component_index is None:
                codes = _select_argmax_codes(vocabulary, logits, low, high, self.random_bits[:, field])
            else:
                codes = self._select_nearest_codes(vocabulary, logits, low, high)
        else:
            codes = low
        return merge_observed_codes(query, codes.cpu().numpy())

    def finish_row(self) -> None:
        pass

    def _decode_block(self, start_position: int, series_count: int) -> None:
        tokenizer = self.decoder.tokenizer
        row_count = max(_MAX_BATCH_TOKENS // (series_count * len(tokenizer.fields)), 1)
        self.decoded_positions = range(start_position, start_position + row_count)
        # One extra row shows whether the block's last row ends its series.
        latents = self.latents[:series_count, start_position : start_position + row_count + 1]
        flat_logits = self.decoder.decode_greedily(latents.flatten(0, 1))
        logits = [field_logits.unflatten(0, (series_count, -1)) for field_logits in flat_logits]
        tokens = torch.stack([field_logits.argmax(-1) for field_logits in logits], -1)
        is_end_row = (tokens == tokenizer.get_end_tokens(latents.device)).any(-1)
        self.is_last_row = F.pad(is_end_row[:, 1:], (0, 1), value=True)
        self.logits = dict(zip(tokenizer.fields, logits, strict=True))

    def _select_nearest_codes(
        self, vocabulary: Vocabulary, logits: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        """Return one component of the in-bounds value nearest to the decoded one.

        Once a component is clamped up, later ones take their minimum, so June 30 can become July 1.
        Once it is clamped down, they take their maximum.
        """
        decoded_codes = vocabulary.low + logits.argmax(-1)
        if vocabulary.component_index == 0:
            self.clamp_offsets = torch.zeros_like(decoded_codes)
        codes = decoded_codes.clamp(low, high)
        codes = torch.where(self.clamp_offsets < 0, high, codes)
        codes = torch.where(self.clamp_offsets > 0, low, codes)
        self.clamp_offsets = torch.where(self.clamp_offsets == 0, codes - decoded_codes, self.clamp_offsets)
        return codes


def _select_argmax_codes(
    vocabulary: Vocabulary, logits: Tensor, low: Tensor, high: Tensor, random_bits: Tensor
) -> Tensor:
    """Return a uniformly sampled code from the most likely token within the (rows,) inclusive bounds."""
    token_starts = low.new_tensor(vocabulary.token_starts)
    token_ends = token_starts + low.new_tensor(vocabulary.token_widths)
    is_out_of_bounds = (token_ends <= low[:, None]) | (token_starts > high[:, None])
    tokens = logits.masked_fill(is_out_of_bounds, -torch.inf).argmax(-1)
    return sample_uniform_codes(token_starts[tokens], token_ends[tokens], low, high, random_bits)
