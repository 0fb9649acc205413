"""Compute a batch's loss and gradients in as many micro-batches as the device's memory requires."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tabdit._nn.device import is_out_of_memory
from tabdit._nn.random import TrainingRng

# Returns a batch's summed loss and its row count.
SummedLossFunction = Callable[[Any, TrainingRng], tuple[Tensor, int]]


class GradientAccumulator:
    """Doubles the micro-batch count on an out-of-memory error. The summed gradients are the full batch's."""

    def __init__(
        self,
        module: nn.Module,
        loss_function: SummedLossFunction,
        device: torch.device,
        micro_batch_count: int,
        uses_bfloat16: bool,
    ) -> None:
        self.module = module
        self.loss_function = loss_function
        self.device = device
        self.micro_batch_count = micro_batch_count
        self.uses_bfloat16 = uses_bfloat16

    def __call__(self, batch: Any, rng: TrainingRng, divisor: float = 1) -> tuple[Tensor, int]:
        """Return the summed loss and the row count. In grad mode, backpropagate the loss over `divisor`."""
        while True:
            try:
                return self._run_micro_batches(batch, rng, divisor)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.micro_batch_count >= len(batch):
                    raise torch.OutOfMemoryError(
                        f"Device {self.device} is out of memory for a micro-batch of one window. Free device "
                        "memory, pass a Config with a smaller window or width, or use device='cpu'."
                    ) from error
            # Retry outside the except block, whose traceback references the tensors of the failed pass.
            self.module.zero_grad()
            self.micro_batch_count *= 2
            warnings.warn(
                f"Device {self.device} ran out of memory. "
                f"Each batch is now split into {self.micro_batch_count} micro-batches.",
                stacklevel=2,
            )

    def _run_micro_batches(self, batch: Any, rng: TrainingRng, divisor: float) -> tuple[Tensor, int]:
        total_loss = torch.zeros((), device=self.device)
        total_rows = 0
        count = 1 if self.micro_batch_count == 1 else min(self.micro_batch_count, len(batch))
        for index in range(count):
            micro_batch = batch[index::count] if count > 1 else batch
            # The cache of cast weights is process-wide: other threads clear it, which changes the rounding,
            # and inside a caller's autocast context it outlives the next weight update.
            with torch.autocast(self.device.type, torch.bfloat16, self.uses_bfloat16, cache_enabled=False):
                loss, row_count = self.loss_function(micro_batch, rng)
            if loss.requires_grad:
                (loss / divisor).backward()
            total_loss = total_loss + loss.detach()
            total_rows += row_count
        return total_loss, total_rows
