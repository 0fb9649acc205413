"""A Student's t density over normal scores, which shares statistical strength between nearby tokens."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_EXPONENT_SCALE = -2.5


@dataclass
class StudentTKernel:
    location: Tensor  # (rows, 1), as are the others
    inverse_scale: Tensor
    digit_inverse_scale: Tensor
    tail_exponent: Tensor


class _LogDensitySum(torch.autograd.Function):
    """Autograd would make twice as many passes over the (rows, tokens) tensors."""

    @staticmethod
    def forward(
        context: Any,
        logits: Tensor,
        offsets: Tensor,
        slopes: Tensor,
        positions: Tensor,
        tail_exponent: Tensor,
    ) -> Tensor:
        distances = (slopes * positions).add_(offsets)
        bases = torch.addcmul(distances.new_ones(()), distances, distances)
        if context is not None:
            context.save_for_backward(distances.div_(bases), bases, positions, tail_exponent)
        return torch.addcmul(logits, bases.log_(), tail_exponent, value=_EXPONENT_SCALE)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = gradients
        distance_ratios, log_bases, positions, tail_exponent = context.saved_tensors
        terms = gradient * distance_ratios
        factors = 2 * _EXPONENT_SCALE * tail_exponent
        return (
            gradient if context.needs_input_grad[0] else None,
            factors * terms.sum(-1, keepdim=True),
            factors * (terms @ positions)[:, None],
            None,
            _EXPONENT_SCALE * (gradient * log_bases).sum(-1, keepdim=True),
        )


def add_student_t_logits(
    logits: Tensor, offsets: Tensor, slopes: Tensor, positions: Tensor, tail_exponent: Tensor
) -> Tensor:
    """Add the log density at the distances `offsets + slopes * positions` to the (rows, tokens) `logits`.

    `positions` is (tokens,), and the other arguments are (rows, 1).
    """
    arguments = (logits, offsets, slopes, positions, tail_exponent)
    if torch.is_grad_enabled():
        return _LogDensitySum.apply(*arguments)
    return _LogDensitySum.forward(None, *arguments)
