"""The rows of a batch in which a field is predicted, so that sparse fields can skip the others."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class RowSelection:
    total_count: int
    selected_count: int
    indices: Tensor | None = None  # None if all rows are selected
    # A static selection never skips rows, since counting them would wait for the device.
    is_static: bool = False

    @classmethod
    def from_mask(cls, mask: Tensor | np.ndarray, device: torch.device | None = None) -> Self:
        """Select the true entries of the (rows,) `mask`. A NumPy mask avoids a wait for the `device`."""
        indices = mask.nonzero(as_tuple=True)[0] if isinstance(mask, Tensor) else mask.nonzero()[0]
        is_complete = indices.shape[0] == mask.shape[0]
        return cls(
            mask.shape[0], indices.shape[0], None if is_complete else torch.as_tensor(indices, device=device)
        )

    @classmethod
    def make_static(cls, row_count: int) -> Self:
        return cls(row_count, row_count, is_static=True)

    def select_subset(self, mask: Tensor) -> Self:
        """Return a selection from the selected rows that includes those in the (selected rows,) `mask`."""
        return self if self.is_static else self.from_mask(mask)

    def gather_selected(self, values: Tensor) -> Tensor:
        return values if self.indices is None else values.index_select(0, self.indices)

    def scatter_selected(self, values: Tensor) -> Tensor:
        """Expand (selected rows, ...) `values` to all rows, with zeros in the others."""
        if self.indices is None:
            return values
        expanded = values.new_zeros(self.total_count, *values.shape[1:])
        return expanded.index_copy_(0, self.indices, values)

    def replace_selected(self, values: Tensor, defaults: Tensor) -> Tensor:
        """Return (all rows, ...) `defaults` with `values` in the selected rows."""
        return values if self.indices is None else defaults.index_copy(0, self.indices, values)

    def gather_by_series(self, values: Tensor) -> Tensor:
        """Return the entry of (batch, ...) `values` for the series of each selected row."""
        if values.shape[0] == self.total_count:
            return self.gather_selected(values)
        rows_per_series = self.total_count // len(values)
        return values.index_select(0, self.get_indices(values.device) // rows_per_series)

    def get_indices(self, device: torch.device) -> Tensor:
        return torch.arange(self.total_count, device=device) if self.indices is None else self.indices
