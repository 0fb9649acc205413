"""Run integer arithmetic that is written for both array libraries in the faster one."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tabdit._program.arrays import Array


def apply_integer_function(function: Callable[..., Array], *arguments: Tensor) -> Tensor:
    """Return `function(*arguments)`, computed in NumPy if the integer tensors are on the CPU.

    NumPy has a fraction of torch's overhead per operation, and vectorizes division by a constant. The
    result of `function` is an array, or a tuple of arrays of one shape, which is stacked.
    """
    if arguments[0].is_cpu:
        return torch.from_numpy(np.asarray(function(*(argument.numpy() for argument in arguments))))
    result = function(*arguments)
    return torch.stack(result) if isinstance(result, tuple) else result
