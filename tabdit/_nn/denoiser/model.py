"""The denoiser's two networks and their loss."""

from msgspec import Struct
from torch import Tensor, nn

from tabdit._nn.denoiser.flow import ResidualFlow, compute_window_errors
from tabdit._nn.denoiser.inputs import TrainingWindows
from tabdit._nn.denoiser.mean import MeanNetwork, Posterior
from tabdit._nn.denoiser.transforms import FrameTransform
from tabdit._nn.random import SeededInitialization, TrainingRng
from tabdit._nn.schedulers.flow import interpolate_path

# The flow trains on the batches whose random phase is a multiple of this. It needs few steps.
_FLOW_PHASE_STRIDE = 4
# The networks share no weights, so this affects only gradient clipping and the validation loss.
_FLOW_LOSS_WEIGHT = 0.005
# At 0, the noisiest windows and frequencies would dominate the loss. At 1, it neglects the largest errors.
_SCALE_EXPONENT = 0.4


def compute_coefficient_losses(squared_errors: Tensor, scales: Tensor) -> Tensor:
    """Return a weighted squared error, which is minimal at the posterior mean and standard deviation."""
    penalties = _SCALE_EXPONENT / (2 - _SCALE_EXPONENT) * scales.square()
    return (squared_errors + penalties) * (-_SCALE_EXPONENT * scales.log()).exp()


class DenoiserSpec(Struct, frozen=True, forbid_unknown_fields=True):
    window: int  # in samples, a multiple of `patch_size`
    patch_size: int
    channel_count: int
    width: int
    layer_count: int
    parent_sizes: tuple[int, ...]  # the token count of each parent column


class DenoiserModel(nn.Module):
    def __init__(self, spec: DenoiserSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        self.frames = FrameTransform(spec.patch_size)
        with SeededInitialization(seed):
            self.mean_network = MeanNetwork(
                self.frames, spec.window, spec.channel_count, spec.width, spec.layer_count, spec.parent_sizes
            )
            self.flow = ResidualFlow(self.frames, spec.channel_count, spec.width)

    def compute_loss(self, batch: TrainingWindows, rng: TrainingRng) -> tuple[Tensor, int]:
        """Return the summed loss and the window count."""
        posterior = self.mean_network(batch.inputs, batch.phase)
        errors = (batch.clean.nan_to_num() - posterior.mean) * (batch.clean.isfinite() / posterior.amplitudes)
        squared_errors = self.frames.compute_coefficients(errors, batch.phase).square()
        losses = compute_coefficient_losses(squared_errors, posterior.error_scales).mean((2, 3))
        mean_loss = (losses * posterior.is_frame).mean(1).sum()

        if batch.phase % _FLOW_PHASE_STRIDE:
            return mean_loss, len(batch)
        context = Posterior(*(tensor.detach() for tensor in vars(posterior).values()))
        flow_loss = self._compute_flow_loss(batch, errors.detach(), context, rng)
        return mean_loss + _FLOW_LOSS_WEIGHT * len(batch) * flow_loss, len(batch)

    def _compute_flow_loss(
        self, batch: TrainingWindows, errors: Tensor, posterior: Posterior, rng: TrainingRng
    ) -> Tensor:
        """Return the mean flow matching loss of the (batch, channels, samples) `errors` of the mean."""
        residuals = errors / compute_window_errors(posterior)
        noise = rng.sample_normal(*residuals.shape) * batch.inputs.is_sample
        t = rng.sample_uniform(len(batch))
        state = interpolate_path(residuals, noise, t[:, None, None])
        velocity, velocity_scales = self.flow(state, t, posterior, batch.phase)
        differences = velocity - self.frames.compute_coefficients(residuals - noise, batch.phase)
        losses = (differences / velocity_scales.clamp(min=0.3)).square().mean((2, 3))
        return (losses * posterior.is_frame).mean()
