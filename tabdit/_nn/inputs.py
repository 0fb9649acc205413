"""The input tensors of a training step."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabdit._program.model_spec import ModelSpec


@dataclass
class ParentFeatures:
    tokens: Tensor  # (batch, parent columns)
    normal_scores: Tensor  # (batch, parent columns)

    def __getitem__(self, rows: Tensor | slice) -> "ParentFeatures":
        return ParentFeatures(self.tokens[rows], self.normal_scores[rows])


@dataclass
class WindowBatch:
    """Windows of series, as fields. End-of-series rows extend a series to its length class's maximum."""

    # The first six are (fields, batch, rows).
    codes: Tensor  # UNKNOWN where the field is inactive
    tokens: Tensor  # the first token of each code
    normal_scores: Tensor
    low: Tensor  # the inclusive bounds of each code
    high: Tensor
    is_target: Tensor  # whether the code is within its bounds and not determined by them
    times: Tensor  # (batch, rows), the cells of the time column
    is_row: Tensor  # (batch, rows); False for the end-of-series rows
    start_positions: Tensor  # (batch,) the position of the window's first row in its series
    max_lengths: Tensor  # (batch,)
    parents: ParentFeatures

    def __len__(self) -> int:
        return len(self.is_row)

    def __getitem__(self, windows: slice) -> "WindowBatch":
        return WindowBatch(
            codes=self.codes[:, windows],
            tokens=self.tokens[:, windows],
            normal_scores=self.normal_scores[:, windows],
            low=self.low[:, windows],
            high=self.high[:, windows],
            is_target=self.is_target[:, windows],
            times=self.times[windows],
            is_row=self.is_row[windows],
            start_positions=self.start_positions[windows],
            max_lengths=self.max_lengths[windows],
            parents=self.parents[windows],
        )


def make_parent_tensors(spec: ModelSpec, parent_cells: np.ndarray, device: torch.device) -> ParentFeatures:
    """Convert (batch, parent columns) `parent_cells` to the networks' input."""
    codes = spec.encode_parent_cells(parent_cells)
    tokens = np.zeros(codes.shape, np.int64)
    scores = np.zeros(codes.shape, np.float32)
    for column, vocabulary in enumerate(spec.parent_vocabularies):
        tokens[:, column] = vocabulary.to_tokens(codes[:, column])
        scores[:, column] = vocabulary.to_normal_scores(codes[:, column])
    return ParentFeatures(torch.as_tensor(tokens, device=device), torch.as_tensor(scores, device=device))
