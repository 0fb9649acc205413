"""A training batch in which rules restrict some fields to sets of values."""

from dataclasses import dataclass

from torch import Tensor

from tabdit._nn.inputs import WindowBatch


@dataclass
class FilteredWindowBatch(WindowBatch):
    token_weights: dict[int, Tensor]  # by field, the (batch, rows, tokens) allowed fraction of each token

    def __getitem__(self, windows: slice) -> "FilteredWindowBatch":
        token_weights = {field: weights[windows] for field, weights in self.token_weights.items()}
        return FilteredWindowBatch(**vars(super().__getitem__(windows)), token_weights=token_weights)
