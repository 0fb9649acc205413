"""The input tensors of the denoising network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tabdit._nn.inputs import ParentFeatures


@dataclass
class SignalWindows:
    noisy: Tensor  # (batch, channels, samples), NaN where missing and beyond `lengths`
    lengths: Tensor  # (batch,)
    is_series_start: Tensor  # (batch,) whether positions in the window are positions in the series
    parents: ParentFeatures

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, windows: slice) -> "SignalWindows":
        return SignalWindows(
            self.noisy[windows], self.lengths[windows], self.is_series_start[windows], self.parents[windows]
        )

    @property
    def is_sample(self) -> Tensor:
        """The (batch, 1, samples) mask that is False for padding."""
        return torch.arange(self.noisy.shape[-1], device=self.lengths.device) < self.lengths[:, None, None]


@dataclass
class TrainingWindows:
    inputs: SignalWindows
    clean: Tensor  # like `inputs.noisy`
    phase: int  # the offset of the frames, below the patch size

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, windows: slice) -> "TrainingWindows":
        return TrainingWindows(self.inputs[windows], self.clean[windows], self.phase)
