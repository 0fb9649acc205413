"""The decoder inputs that do not depend on sampled cells, computed for a block of rows at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tabdit._nn.decoder.recurrent import LATENT_LOOKAHEAD, RecurrentDecoder
from tabdit._nn.decoder.time_bias import count_remaining_rows
from tabdit._nn.random import derive_seeds, generate_random_bits, to_uniform
from tabdit._sampling.autoregressive.row_loop import GenerationRequest

# The rows of all series in one block. A larger batch has one position per block.
_BLOCK_ROWS = 512


class RowInputs:
    """The inputs of all rows of `request`, whose `latents` are (batch, rows, channels)."""

    def __init__(
        self,
        decoder: RecurrentDecoder,
        request: GenerationRequest,
        latents: Tensor,
        flow_time: float,
        random_value_count: int,
    ) -> None:
        self._decoder = decoder
        self._request = request
        self._latents = latents
        self._flow_time = flow_time
        self._random_value_count = random_value_count
        self._parent_embeddings = decoder.parent_encoder(request.parents)[:, None]
        offsets = request.noise_offsets
        self._noise_offsets = None if offsets is None else torch.as_tensor(offsets, device=latents.device)
        # A maximum length of 0 disables the position features.
        max_lengths = request.max_lengths * (not request.is_position_free)
        # Series with the same maximum length share their position embeddings.
        self._max_lengths, self._unique_lengths, self._length_indices = (
            torch.as_tensor(values, device=latents.device)
            for values in (max_lengths, *np.unique(max_lengths, return_inverse=True))
        )

    def make_block(self, start: int, series_count: int) -> "RowInputBlock":
        """Return the inputs of consecutive positions from `start`, for the first `series_count` series."""
        decoder = self._decoder
        latents = self._latents
        stop = min(start + max(_BLOCK_ROWS // series_count, 1), latents.shape[1])
        series = slice(series_count)
        positions = torch.arange(start, stop, device=latents.device)

        block_latents = latents[series, start : stop + LATENT_LOOKAHEAD]
        flow_times = latents.new_full((series_count,), self._flow_time)
        latent_embeddings = decoder.embed_latents(block_latents, flow_times, len(positions))
        position_grid = positions.expand(len(self._unique_lengths), -1)
        position_embeddings = decoder.embed_positions(position_grid, position_grid, self._unique_lengths)
        embeddings = latent_embeddings.add_(self._parent_embeddings[series])
        embeddings += position_embeddings.index_select(0, self._length_indices[series])

        noise_positions = positions[:, None]
        if self._noise_offsets is not None:
            noise_positions = noise_positions + self._noise_offsets[series]
        seeds = derive_seeds(self._request.seeds[None, series], noise_positions)
        remaining_row_counts = count_remaining_rows(
            positions[:, None], self._max_lengths[series], has_cutoff=not self._request.is_open_ended
        )
        return RowInputBlock(
            range(start, stop),
            embeddings,
            seeds,
            remaining_row_counts.view_as(seeds),
            self._random_value_count,
        )


@dataclass
class RowInputBlock:
    positions: range
    embeddings: Tensor  # (series, positions, width)
    seeds: Tensor  # (positions, series)
    remaining_row_counts: Tensor  # (positions, series)
    random_value_count: int

    @cached_property
    def random_bits(self) -> Tensor:
        """(positions, series, random values) integers. Fully observed rows never need them."""
        bits = generate_random_bits(self.seeds.flatten(), self.random_value_count)
        return bits.unflatten(0, self.seeds.shape)

    @cached_property
    def uniform_values(self) -> Tensor:
        """(positions, series, random values, 1) floats from `random_bits`."""
        return to_uniform(self.random_bits)[..., None]
