"""Linear transforms of windows of samples."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def make_dct_matrix(size: int) -> Tensor:
    """Return the orthonormal (samples, frequencies) DCT-II matrix."""
    indices = torch.arange(size, dtype=torch.float64)
    basis = torch.cos(math.pi / size * (indices[:, None] + 0.5) * indices)
    return F.normalize(basis, dim=0).float()


def interpolate_missing(values: Tensor) -> Tensor:
    """Replace NaN linearly along the last dimension. Edges repeat the nearest value, or else are 0."""
    is_missing = values.isnan()
    if not is_missing.any():
        return values
    size = values.shape[-1]
    indices = torch.arange(size, device=values.device)
    previous = torch.where(is_missing, -1, indices).cummax(-1).values
    following = torch.where(is_missing, size, indices).flip(-1).cummin(-1).values.flip(-1)
    previous = torch.where(previous < 0, following, previous).clamp(max=size - 1)
    following = torch.where(following == size, previous, following)
    weights = (indices - previous) / (following - previous).clamp(min=1)
    filled = values.nan_to_num()
    return filled.gather(-1, previous).lerp(filled.gather(-1, following), weights)


class FrameTransform(nn.Module):
    """A short-time DCT. Frames span two patches, and start one patch apart.

    The first frame starts `patch_size + phase` samples before the window, so that two cover every sample.
    """

    basis: Tensor
    synthesis_basis: Tensor

    def __init__(self, patch_size: int) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.frame_size = 2 * patch_size
        basis = make_dct_matrix(self.frame_size)
        hann_window = torch.sin(math.pi / self.frame_size * (torch.arange(self.frame_size) + 0.5)) ** 2
        self.register_buffer("basis", basis, persistent=False)
        self.register_buffer("synthesis_basis", basis.T * hann_window, persistent=False)

    def split_frames(self, values: Tensor, phase: int, padding_mode: str = "constant") -> Tensor:
        """Split (batch, channels, samples) `values` into (batch, frames, channels, frame size)."""
        padded = F.pad(values, (self.patch_size + phase, self.frame_size - phase), padding_mode)
        return padded.unfold(-1, self.frame_size, self.patch_size).transpose(1, 2)

    def compute_coefficients(self, values: Tensor, phase: int, padding_mode: str = "constant") -> Tensor:
        """Return the (batch, frames, channels, frame size) DCT of the frames of `values`."""
        return self.split_frames(values, phase, padding_mode) @ self.basis

    def synthesize_samples(self, coefficients: Tensor, phase: int) -> Tensor:
        """Invert `compute_coefficients` by overlap-add."""
        first_halves, second_halves = (coefficients @ self.synthesis_basis).transpose(1, 2).chunk(2, -1)
        samples = (second_halves[:, :, :-1] + first_halves[:, :, 1:]).flatten(2)
        return samples[..., phase : samples.shape[-1] - self.patch_size + phase]
