"""Flow matching: straight paths from noise at t = 0 to data at t = 1."""

from collections.abc import Callable

from torch import Tensor

VelocityField = Callable[[Tensor, float], Tensor]


def interpolate_path(data: Tensor, noise: Tensor, t: Tensor) -> Tensor:
    return t * data + (1 - t) * noise


def compute_path_variance(t: Tensor) -> Tensor:
    """Return the variance of `interpolate_path` at `t` for standard normal data."""
    return t**2 + (1 - t) ** 2


def integrate_flow(velocity: VelocityField, noise: Tensor, end_time: float, step_count: int) -> Tensor:
    """Integrate from `noise` at t = 0 to `end_time` with Adams-Bashforth: second order, one call per step."""
    dt = end_time / step_count
    state = noise
    previous_velocity = None
    for step in range(step_count):
        current_velocity = velocity(state, step * dt)
        if previous_velocity is None:
            state = state + dt * current_velocity
        else:
            state = state + dt * (1.5 * current_velocity - 0.5 * previous_velocity)
        previous_velocity = current_velocity
    return state


def apply_guidance(conditional: Tensor, unconditional: Tensor, scale: float) -> Tensor:
    """Apply classifier-free guidance. A `scale` of 1 returns the conditional prediction."""
    return unconditional + scale * (conditional - unconditional)
