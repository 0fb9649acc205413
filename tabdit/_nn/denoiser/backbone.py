"""DiT blocks over the frames of a window."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.dit import DiTBlock
from tabdit._nn.embeddings import SINUSOID_SIZE, compute_sinusoidal_embedding, make_zero_init_linear

CONDITION_SIZE = SINUSOID_SIZE
HEAD_SIZE = 32


class FrameTransformer(nn.Module):
    """Each block follows a depthwise convolution over three frames, which attention is slow to learn."""

    def __init__(self, width: int, layer_count: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(DiTBlock(width, width // HEAD_SIZE) for _ in range(layer_count))
        for block in self.blocks:
            # With a condition as wide as the block, Muon would spend 40% of its time on this matrix.
            block.modulation = make_zero_init_linear(CONDITION_SIZE, 6 * width)
        self.kernels = nn.Parameter(torch.zeros(layer_count, 2, width))

    def forward(self, hidden: Tensor, condition: Tensor, is_frame: Tensor) -> Tensor:
        """Transform (batch, frames, width) `hidden`. The (batch, frames) `is_frame` is False for padding."""
        frame_indices = torch.arange(hidden.shape[1], device=hidden.device)
        rotation = compute_sinusoidal_embedding(frame_indices, HEAD_SIZE).chunk(2, -1)
        for block, (previous_weights, next_weights) in zip(self.blocks, self.kernels, strict=True):
            padded = F.pad(hidden, (0, 0, 1, 1))
            hidden = hidden.addcmul(padded[:, :-2], previous_weights).addcmul(padded[:, 2:], next_weights)
            hidden = block(hidden, condition, rotation, is_frame[:, None, None])
        return hidden
