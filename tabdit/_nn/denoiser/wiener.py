"""The closed-form linear estimate that the network corrects."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tabdit._nn.denoiser.transforms import interpolate_missing, make_dct_matrix

_MIN_POWER = 1e-10
# Windows that lack a whole channel are left out of the fit, if at least this fraction remains.
_MIN_COMPLETE_FRACTION = 0.1


class WienerFilter(nn.Module):
    """At each DCT frequency of a window, a least-squares map from all noisy channels to the clean ones."""

    basis: Tensor
    gains: Tensor  # (frequencies, noisy channels, clean channels)
    marginal_gains: Tensor  # (frequencies, 1, channels), from each channel to itself
    mean_levels: Tensor  # (2, channels), of the noisy and the clean windows
    level_deviations: Tensor  # (channels, 1), the standard deviation of the clean windows' means

    def __init__(self, window: int, channel_count: int) -> None:
        super().__init__()
        self.register_buffer("basis", make_dct_matrix(window), persistent=False)
        self.register_buffer("gains", torch.zeros(window, channel_count, channel_count))
        self.register_buffer("marginal_gains", torch.zeros(window, 1, channel_count))
        self.register_buffer("mean_levels", torch.zeros(2, channel_count))
        self.register_buffer("level_deviations", torch.zeros(channel_count, 1))

    def fit(self, pairs: Sequence[tuple[Tensor, Tensor]], independent_count: float) -> None:
        """Fit to `pairs` of noisy and clean (batch, channels, samples) windows, with NaN where missing.

        The windows may overlap. `independent_count` is the number of disjoint ones in their data.
        """
        batches = [torch.cat(pair, 1) for pair in pairs]
        is_complete = torch.cat([batch.isfinite().any(-1).all(-1) for batch in batches])
        spectra = torch.cat([self._compute_spectra(interpolate_missing(batch)) for batch in batches], 1)
        if is_complete.float().mean() >= _MIN_COMPLETE_FRACTION:
            spectra = spectra[:, is_complete]
        # On the CPU, because MPS has no float64.
        spectra = spectra.cpu().double()
        mean_levels = spectra[0].mean(0)
        spectra[0] -= mean_levels
        noisy, clean = spectra.chunk(2, -1)
        window_count, channel_count = noisy.shape[1:]
        noisy_powers = noisy.square().sum(1) + _MIN_POWER * window_count
        marginal_gains = (noisy * clean).sum(1) / noisy_powers
        # The gains between channels are shrunk toward 0, as if they explained half of the remaining error.
        ridge = channel_count / min(window_count, independent_count) * noisy_powers
        residuals = clean - marginal_gains[:, None] * noisy
        corrections = torch.linalg.solve(noisy.mT @ noisy + ridge.diag_embed(), noisy.mT @ residuals)
        self.gains.copy_((marginal_gains.diag_embed() + corrections).float())
        self.marginal_gains.copy_(marginal_gains.float()[:, None])
        self.mean_levels.copy_(mean_levels.float().view(2, -1))
        self.level_deviations.copy_(clean[0].std(0, correction=0).float()[:, None])

    def forward(self, noisy: Tensor, is_absent: Tensor) -> Tensor:
        """Filter (batch, channels, samples) `noisy` windows, whose missing values are interpolated.

        The (batch, channels, 1) `is_absent` marks channels without a value, which no other channel may use.
        """
        noisy_levels, clean_levels = self.mean_levels[..., None]
        spectra = self._compute_spectra((noisy - noisy_levels) * ~is_absent)
        filtered = torch.where(is_absent.any(1), spectra * self.marginal_gains, spectra @ self.gains)
        filtered = filtered.permute(1, 2, 0).contiguous()
        return filtered[..., 1:] @ self.basis[:, 1:].T + filtered[..., :1] + clean_levels

    def _compute_spectra(self, values: Tensor) -> Tensor:
        """Return (frequencies, batch, channels) coefficients, of which the first is the window's mean."""
        levels = values.mean(-1, keepdim=True)
        return torch.cat([levels, (values - levels) @ self.basis[:, 1:]], -1).permute(2, 0, 1)
