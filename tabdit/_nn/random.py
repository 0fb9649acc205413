"""Random number generation that does not use torch's global generator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_RANDOM_FUNCTIONS = (torch.rand, torch.randn, Tensor.uniform_, Tensor.normal_)
_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15 - 2**64  # as a signed 64-bit integer


class SeededInitialization(TorchFunctionMode):
    """Initialize the layers that this thread constructs from a private generator.

    torch's layers take no generator, and seeding the global one would race with every other thread.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # A table of keys alone has layers without inputs, for which torch.nn.init would warn.
        if "tensor" in kwargs and not kwargs["tensor"].numel():
            return kwargs["tensor"]
        # The functions of torch.nn.init pass generator=None.
        if (func in _RANDOM_FUNCTIONS or "generator" in kwargs) and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)


class DropoutRng(ABC):
    @abstractmethod
    def sample_uniform(self, *shape: int) -> Tensor: ...

    def sample_dropout_mask(self, shape: Sequence[int], rate: float) -> Tensor:
        """Return a mask that is 0 with probability `rate`, and 1 / (1 - rate) elsewhere."""
        return (self.sample_uniform(*shape) >= rate) / (1 - rate)

    def apply_dropout(self, values: Tensor, rate: float) -> Tensor:
        return values * self.sample_dropout_mask(values.shape, rate).to(values.dtype)


class SeededDropoutRng(DropoutRng):
    """Dropout for sampling. Each series' mask depends only on its entry in the (batch,) `seeds`."""

    def __init__(self, seeds: Tensor) -> None:
        self.seeds = seeds

    def sample_uniform(self, *shape: int) -> Tensor:
        self.seeds = derive_seeds(self.seeds, -1)
        return to_uniform(generate_random_bits(self.seeds, math.prod(shape[1:]))).view(shape)


class TrainingRng(DropoutRng):
    """One stream of random numbers for a training run."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)
        self.device = device

    def derive_rng(self, stream_index: int) -> "TrainingRng":
        """Return a new stream. This one advances equally for any `stream_index`, so ranks stay in sync."""
        seed = torch.randint(2**62, (), generator=self.generator, device=self.device)
        return TrainingRng(int(seed) + stream_index, self.device)

    def sample_uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def sample_dropout_mask(self, shape: Sequence[int], rate: float) -> Tensor:
        if self.device.type != "cpu":
            return super().sample_dropout_mask(shape, rate)
        # Four elements share one 64-bit word. A float for each would take most of the time of dropout.
        size = math.prod(shape)
        words = torch.empty(-(-size // 4), dtype=torch.int64, device=self.device)
        levels = words.random_(-(2**63), None, generator=self.generator).view(torch.int16)[:size]
        return levels.float().ge_(2**16 * (rate - 0.5)).div_(1 - rate).view(*shape)

    def sample_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)


def _xor_shift(state: Tensor, bit_count: int) -> Tensor:
    # The mask turns torch's arithmetic shift into a logical shift.
    return (state >> bit_count).bitwise_and_(2 ** (64 - bit_count) - 1).bitwise_xor_(state)


def _mix_bits(state: Tensor) -> Tensor:
    """Apply SplitMix64's finalizer."""
    state = _xor_shift(state, 30).mul_(0xBF58476D1CE4E5B9 - 2**64)
    state = _xor_shift(state, 27).mul_(0x94D049BB133111EB - 2**64)
    return _xor_shift(state, 31)


def derive_seeds(seeds: Tensor, stream_index: int | Tensor) -> Tensor:
    """Return a statistically independent seed for each pair of a seed and a `stream_index`."""
    return _mix_bits(_mix_bits(seeds) + stream_index)


def generate_random_bits(seeds: Tensor, count: int, offset: int = 0) -> Tensor:
    """Return (seeds, count) 63-bit integers: each seed's SplitMix64 sequence from index `offset`."""
    counters = torch.arange(offset + 1, offset + count + 1, device=seeds.device)
    return _mix_bits(seeds[:, None] + counters * _SPLITMIX_INCREMENT).bitwise_and_(2**63 - 1)


def to_uniform(bits: Tensor) -> Tensor:
    """Convert 63-bit integers to float32 values strictly between 0 and 1."""
    return (bits >> 40).float().add_(0.5).div_(2**23)


def to_normal(bits: Tensor) -> Tensor:
    return math.sqrt(2) * torch.erfinv(2 * to_uniform(bits) - 1)


def sample_categorical(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Sample an index from each row of (rows, classes) `probabilities`, using (rows, 1) `uniform`."""
    cumulative = probabilities.cumsum(-1)
    indices = torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]
    # The rows that a static `RowSelection` computes without need can hold NaN.
    return indices.clamp_(max=cumulative.shape[1] - 1)


def sample_uniform_codes(
    starts: Tensor, ends: Tensor, low: Tensor, high: Tensor, random_bits: Tensor
) -> Tensor:
    """Sample an integer from each range [start, end), clamped to [low, high]. All arguments are (rows,)."""
    first_codes = starts.clamp(low, high)
    last_codes = (ends - 1).clamp(low, high)
    return first_codes + random_bits % (last_codes - first_codes + 1)
