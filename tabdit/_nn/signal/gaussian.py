"""A Gaussian model of signal windows. It whitens them, and the signal DiT learns only what it misses.

The channels of a window are flattened row by row, and each value is a linear regression on those before it.
Unlike a sample covariance, this banded model does not span the training series, however few they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.random import TrainingRng
from tabdit._nn.signal.windows import SignalLayout, SignalWindows

_MIN_ORDER = 32
_MIN_ORDER_ROWS = 4
# A position has its own regression if this many privacy units per coefficient have a value there.
_MIN_SUPPORT_PER_COEFFICIENT = 2
# The weight, in windows, that shrinks a position's regression toward the regression of all positions.
_POOLED_WEIGHT = 4
_RIDGE = 1e-9
# The lower limit of an eigenvalue, relative to the largest. float32 cannot resolve smaller ones.
_MIN_EIGENVALUE_RATIO = 1e-11


class GaussianBasis(NamedTuple):
    """The distribution of a window's n new values, given its m context values."""

    intercept: Tensor  # (n,)
    context_weights: Tensor  # (m, n)
    eigenvectors: Tensor  # (n, n), of the covariance
    standard_deviations: Tensor  # (n,) along the eigenvectors

    def compute_mean(self, context: Tensor) -> Tensor:
        """Return the (batch, n) mean, given the (batch, m) `context`."""
        return self.intercept + context @ self.context_weights

    def rescale_values(self, values: Tensor, exponent: float) -> Tensor:
        """Multiply (batch, n) `values` by the standard deviations to the `exponent`, in the eigenbasis."""
        return (values @ self.eigenvectors * self.standard_deviations**exponent) @ self.eigenvectors.T


class SignalGaussian(nn.Module):
    # The first index is 0 for windows that start a series, and 1 for those that continue one.
    coefficients: Tensor  # (2, values, order + 1): of the preceding values, oldest first, and the intercept
    noise_scales: Tensor  # (2, values)

    def __init__(self, layout: SignalLayout) -> None:
        super().__init__()
        self.channel_count = layout.channel_count
        self.order = max(_MIN_ORDER, _MIN_ORDER_ROWS * layout.channel_count)
        value_count = layout.window_rows * layout.channel_count
        self.register_buffer("coefficients", torch.zeros(2, value_count, self.order + 1))
        self.register_buffer("noise_scales", torch.ones(2, value_count))
        self._bases: dict[tuple[int, int, torch.device], GaussianBasis] = {}

    def get_basis(self, context_rows: int, row_count: int) -> GaussianBasis:
        """Return the distribution of the new rows in a window of `row_count` rows."""
        key = (context_rows, row_count, self.coefficients.device)
        if key not in self._bases:
            # Training may use a basis that sampling has cached.
            with torch.inference_mode(False):
                self._bases[key] = self._compute_basis(context_rows, row_count)
        return self._bases[key]

    def _compute_basis(self, context_rows: int, row_count: int) -> GaussianBasis:
        value_count = row_count * self.channel_count
        context_size = context_rows * self.channel_count
        coefficients = self.coefficients[int(context_rows > 0), :value_count].cpu().double()
        noise_scales = self.noise_scales[int(context_rows > 0), context_size:value_count].cpu().double()
        lag_indices = torch.arange(value_count)[:, None] + torch.arange(self.order)
        banded = coefficients.new_zeros(value_count, self.order + value_count)
        weights = banded.scatter(1, lag_indices, coefficients[:, :-1])[context_size:, self.order :]
        identity = torch.eye(len(weights), dtype=weights.dtype)
        responses = torch.linalg.solve_triangular(identity - weights[:, context_size:], identity, upper=False)
        cholesky_factor = responses * noise_scales
        eigenvalues, eigenvectors = torch.linalg.eigh(cholesky_factor @ cholesky_factor.T)
        parts = (
            responses @ coefficients[context_size:, -1],
            (responses @ weights[:, :context_size]).T,
            eigenvectors,
            eigenvalues.clamp(min=_MIN_EIGENVALUE_RATIO * float(eigenvalues[-1])).sqrt(),
        )
        return GaussianBasis(*(part.to(self.coefficients) for part in parts))

    def sample_complete_values(self, windows: SignalWindows, rng: TrainingRng) -> Tensor:
        """Return the (batch, values) dequantized channels, with a draw for each cell that has no value."""
        values = F.pad(_dequantize_channels(windows, rng), (self.order, 0))
        is_continuous = windows.is_continuous.flatten(1)
        coefficients = self.coefficients[int(windows.context_rows > 0)]
        noise_scales = self.noise_scales[int(windows.context_rows > 0), : is_continuous.shape[1]]
        offsets = coefficients[: len(noise_scales), -1] + noise_scales * rng.sample_normal(
            *is_continuous.shape
        )
        for index in (~is_continuous).any(0).nonzero()[:, 0].tolist():
            draws = torch.addmv(
                offsets[:, index], values[:, index : index + self.order], coefficients[index, :-1]
            )
            values[:, index + self.order] = values[:, index + self.order].where(
                is_continuous[:, index], draws
            )
        return values[:, self.order :]

    def compute_innovations(self, context: Tensor) -> Tensor:
        """Return the standardized residuals of (batch, m) `context`, and 0 for those without all lags."""
        size = context.shape[1]
        if not size:
            return context
        coefficients = self.coefficients[1, self.order : size]
        lags = context.unfold(1, self.order, 1)[:, :-1]
        residuals = context[:, self.order :] - (lags * coefficients[:, :-1]).sum(-1) - coefficients[:, -1]
        return F.pad(residuals / self.noise_scales[1, self.order : size], (self.order, 0))

    @torch.no_grad()
    def fit_regressions(
        self, batches: Sequence[SignalWindows], privacy_units: Tensor, min_support: int, rng: TrainingRng
    ) -> None:
        """Fit to `batches` of windows of the maximum size.

        The first batch has the windows that start a series, and `privacy_units` is (its windows,).
        """
        values = torch.cat([_dequantize_channels(windows, rng) for windows in batches]).cpu().double()
        is_continuous = torch.cat([windows.is_continuous.flatten(1) for windows in batches]).cpu()
        noise = rng.sample_normal(*values.shape).cpu()
        pooled_moments = self._compute_pooled_moments(values, is_continuous)
        pooled_fits = [_solve_regression(moments, 1) for moments in pooled_moments]

        # Gaps are filled as in `sample_complete_values`, before the regressions that read them are fitted.
        first_count = len(batches[0])
        values = F.pad(values[:first_count], (self.order, 0))
        min_support = max(min_support, _MIN_SUPPORT_PER_COEFFICIENT * self.order)
        for index in range(is_continuous.shape[1]):
            channel = index % self.channel_count
            coefficients, noise_scale = pooled_fits[channel]
            self.coefficients[1, index] = coefficients
            self.noise_scales[1, index] = noise_scale
            has_value = is_continuous[:first_count, index]
            variables = _insert_intercept(values[:, index : index + self.order + 1])
            if len(privacy_units[has_value].unique()) >= min_support:
                observed = variables[has_value]
                moments = observed.T @ observed + _POOLED_WEIGHT * pooled_moments[channel]
                residual_count = len(observed) + _POOLED_WEIGHT - min(index, self.order) - 1
                coefficients, noise_scale = _solve_regression(moments, residual_count)
            self.coefficients[0, index] = coefficients
            self.noise_scales[0, index] = noise_scale
            draws = variables[:, :-1] @ coefficients + noise_scale * noise[:first_count, index]
            values[:, index + self.order] = variables[:, -1].where(has_value, draws)
        self._bases.clear()

    def _compute_pooled_moments(self, values: Tensor, is_continuous: Tensor) -> Tensor:
        """Return the (channels, order + 2, order + 2) mean products of the lags, 1 and the value."""
        moments = values.new_zeros(self.channel_count, self.order + 2, self.order + 2)
        shape = (len(values), -1, self.channel_count)
        filled = _fill_forward(values.view(shape), is_continuous.view(shape))
        # Lags before a window's first row repeat that row.
        padded = torch.cat([filled[:, 0].repeat(1, self.order)[:, -self.order :], filled.flatten(1)], 1)
        for index in range(self.channel_count, values.shape[1]):
            variables = _insert_intercept(padded[is_continuous[:, index], index : index + self.order + 1])
            moments[index % self.channel_count] += variables.T @ variables
        return moments / moments[:, -2:-1, -2:-1].clamp(min=1)


def _dequantize_channels(windows: SignalWindows, rng: TrainingRng) -> Tensor:
    """Return the (batch, values) channels, spread uniformly over their `cell_widths`."""
    offsets = rng.sample_uniform(*windows.channels.shape) - 0.5
    return torch.addcmul(windows.channels, offsets, windows.cell_widths).flatten(1)


def _fill_forward(values: Tensor, has_value: Tensor) -> Tensor:
    """Fill the gaps of (windows, rows, channels) `values` with the latest value, or else with the first."""
    row_indices = torch.arange(values.shape[1])[:, None]
    first_rows = has_value.long().argmax(1, keepdim=True)
    return values.gather(1, row_indices.where(has_value, first_rows).cummax(1).values)


def _insert_intercept(variables: Tensor) -> Tensor:
    """Insert a column of ones before the last column of (windows, order + 1) `variables`."""
    return torch.cat([F.pad(variables[:, :-1], (0, 1), value=1), variables[:, -1:]], 1)


def _solve_regression(moments: Tensor, residual_count: float) -> tuple[Tensor, Tensor]:
    """Return the coefficients and the residual scale of the last variable, given all summed products."""
    identity = torch.eye(len(moments), dtype=moments.dtype)
    moments = moments + _RIDGE * residual_count * identity
    coefficients = torch.linalg.solve(moments[:-1, :-1], moments[:-1, -1])
    residual_variance = (moments[-1, -1] - moments[:-1, -1] @ coefficients) / residual_count
    return coefficients, residual_variance.clamp(min=_RIDGE).sqrt()
