"""Data-parallel training under torchrun. Without torchrun, the world size is 1."""

import atexit
import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class DistributedContext:
    """The collective operations of a fit. All ranks must call the same methods in the same order."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @classmethod
    def join_process_group(cls, device: torch.device) -> "DistributedContext":
        if not distributed.is_torchelastic_launched():
            return cls(device)
        if device.type == "mps":
            raise ValueError(
                "device='mps' cannot train under torchrun, because MPS has no distributed backend. "
                "Pass device='cpu' or 'auto', or run the script without torchrun."
            )
        if not distributed.is_initialized():
            backend = distributed.get_default_backend_for_device(device)
            distributed.init_process_group(backend, device_id=None if device.type == "cpu" else device)
            atexit.register(distributed.destroy_process_group)
        return cls(device, distributed.get_rank(), distributed.get_world_size())

    @property
    def shard(self) -> slice:
        """This rank's slice of each batch."""
        return slice(self.rank, None, self.world_size)

    def broadcast_value(self, value: float) -> float:
        """Return the `value` of rank 0, so that all ranks take the same branch."""
        if self.world_size == 1:
            return value
        return self._broadcast_tensor(torch.tensor(value, dtype=torch.float64, device=self.device)).item()

    def broadcast_integer(self, value: int) -> int:
        """Return the `value` of rank 0 as an int64, which float64 cannot hold exactly."""
        if self.world_size == 1:
            return value
        return int(self._broadcast_tensor(torch.tensor(value, device=self.device)))

    def broadcast_weights(self, module: nn.Module) -> None:
        """Copy the weights of rank 0. Processors round differently, so equal gradients do not suffice."""
        if self.world_size > 1:
            for weight in module.state_dict().values():
                weight.copy_(self._broadcast_tensor(weight))

    def is_equal_on_all_ranks(self, text: str) -> bool:
        digest = int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])  # fits in an int64
        is_different = self.broadcast_integer(digest) != digest
        return not self.all_reduce_sum(torch.tensor(int(is_different)))

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        if self.world_size == 1:
            return tensor
        total = tensor.to(self.device, copy=True)
        distributed.all_reduce(total)
        return total

    def make_gradient_averager(self, module: nn.Module) -> Callable[[], None]:
        """Return a function that replaces the accumulated gradients of `module` by their mean over all ranks.

        The all-reduce runs in a separate backward pass. Before it, a rank can retry after running out of
        memory, or have an empty shard, without deadlocking the others.
        """
        if self.world_size == 1:
            return lambda: None
        parallel = DistributedDataParallel(
            _ZeroLoss(module), find_unused_parameters=True, forward_sync_buffers=False
        )
        return lambda: parallel().backward()

    def _broadcast_tensor(self, tensor: Tensor) -> Tensor:
        result = tensor.to(self.device, copy=True, memory_format=torch.contiguous_format)
        distributed.broadcast(result, src=0)
        return result


class _ZeroLoss(nn.Module):
    """A constant zero loss, whose backward pass only triggers the all-reduce of a module's gradients."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self) -> Tensor:
        trainable = (parameter for parameter in self.module.parameters() if parameter.requires_grad)
        # Prefer a parameter with a gradient, because the optimizer must still skip those without one.
        smallest = min(trainable, key=lambda parameter: (parameter.grad is None, parameter.numel()))
        return 0 * smallest.sum()
