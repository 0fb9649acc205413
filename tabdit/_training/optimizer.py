"""Muon for the hidden weight matrices, and AdamW for all other parameters.

torch.optim.Muon always orthogonalizes in bfloat16, which is very slow without hardware support. It also
processes one matrix at a time, which is slow for many small matrices.
"""

from collections import defaultdict
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from tabdit._nn.decoder.tied_head import TiedCategoryHead
from tabdit._nn.layers import LogitLinear

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
# From this ratio of its sides on, a matrix is cheaper to orthogonalize through its Gram matrix.
_MIN_GRAM_ASPECT_RATIO = 2
_MUON_MOMENTUM = 0.95
# Muon's update is scaled to AdamW's typical RMS, so that both can share a learning rate.
_MUON_UPDATE_RMS = 0.2
_MIN_MUON_DIMENSION = 64
_MAX_GRADIENT_NORM = 2.0
_ADAM_LEARNING_RATE_SCALE = 2
# Stronger decay on output layers flattens near-deterministic distributions, so samples violate patterns.
_ADAM_WEIGHT_DECAY = 0.05


class _AdamState(NamedTuple):
    first_moment: Tensor
    second_moment: Tensor
    step_count: Tensor


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (count, rows, columns) `matrices` toward 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    # The Gram matrix has the squared condition number, which neither bfloat16 nor a GPU's TF32 resolves.
    is_precise = matrices.is_cpu and matrices.dtype == torch.float32
    if is_precise and matrices.shape[2] >= _MIN_GRAM_ASPECT_RATIO * matrices.shape[1]:
        return _iterate_on_gram_matrices(matrices @ matrices.mT) @ matrices
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        matrices = _compute_iteration_factors(matrices @ matrices.mT) @ matrices
    return matrices


def _compute_iteration_factors(gram: Tensor) -> Tensor:
    """Return the factors by which one iteration multiplies the matrices with these `gram` matrices."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    factors = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factors.diagonal(dim1=1, dim2=2).add_(a)
    return factors


def _iterate_on_gram_matrices(gram: Tensor) -> Tensor:
    """Return the product of all iterations' factors, from products of square matrices alone."""
    product = factors = _compute_iteration_factors(gram)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS - 1):
        gram = factors @ gram @ factors
        factors = _compute_iteration_factors(gram)
        product = factors @ product
    return product


def find_hidden_matrices(module: nn.Module) -> list[Tensor]:
    """Return the large weights that map features to features. Embeddings and token logits prefer AdamW."""
    matrices: list[Tensor] = []
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.LSTM) and not isinstance(layer, LogitLinear):
            for weight in layer.parameters():
                if weight.ndim == 2 and min(weight.shape) >= _MIN_MUON_DIMENSION:
                    matrices.append(weight)
    return matrices


class Optimizer:
    def __init__(
        self,
        module: nn.Module,
        weight_decay: float,
        uses_bfloat16: bool,
        uses_muon: bool,
        tied_weight_decay: float = 0.0,
    ) -> None:
        self.parameters = list(module.parameters())
        self.weight_decay = weight_decay
        self.tied_weight_decay = tied_weight_decay
        self.tied_heads = [head for head in module.modules() if isinstance(head, TiedCategoryHead)]
        self.dtype = torch.bfloat16 if uses_bfloat16 else torch.float32
        self.adam_learning_rate_scale = _ADAM_LEARNING_RATE_SCALE if uses_muon else 1
        muon_matrices = find_hidden_matrices(module) if uses_muon else []
        self.muon_momenta = {matrix: torch.zeros_like(matrix) for matrix in muon_matrices}
        self.adam_states: dict[Tensor, _AdamState] = {
            weight: _AdamState(torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weight in self.parameters
            if weight not in self.muon_momenta
        }

    def get_state_tensors(self) -> dict[str, Tensor]:
        """Return references to all state tensors. Zeroing them resets the optimizer."""
        tensors = chain(self.muon_momenta.values(), *self.adam_states.values())
        return {str(index): tensor for index, tensor in enumerate(tensors)}

    def step(self, learning_rate: float) -> bool:
        """Update the parameters if the gradients are finite, clear them, and return whether they were."""
        gradient_norm = nn.utils.clip_grad_norm_(self.parameters, _MAX_GRADIENT_NORM)
        is_finite = bool(gradient_norm.isfinite())
        if is_finite:
            for head in self.tied_heads:
                head.apply_weight_decay(learning_rate * self.tied_weight_decay)
            self._apply_adam_update(self.adam_learning_rate_scale * learning_rate)
            self._apply_muon_update(learning_rate)
        for parameter in self.parameters:
            parameter.grad = None
        return is_finite

    @torch.no_grad()
    def _apply_adam_update(self, learning_rate: float) -> None:
        gradients = {weight: weight.grad for weight in self.adam_states if weight.grad is not None}
        states = [self.adam_states[weight] for weight in gradients]
        # The functional form, because torch.optim.AdamW imports the compiler, which takes seconds.
        adamw(
            params=list(gradients),
            grads=list(gradients.values()),
            exp_avgs=[state.first_moment for state in states],
            exp_avg_sqs=[state.second_moment for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state.step_count for state in states],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.98,
            lr=learning_rate,
            weight_decay=_ADAM_WEIGHT_DECAY,
            eps=1e-8,
            maximize=False,
        )

    @torch.no_grad()
    def _apply_muon_update(self, learning_rate: float) -> None:
        directions_by_shape: dict[torch.Size, dict[Tensor, Tensor]] = defaultdict(dict)
        for matrix, momentum in self.muon_momenta.items():
            if matrix.grad is not None:
                momentum.lerp_(matrix.grad, 1 - _MUON_MOMENTUM)
                nesterov_direction = matrix.grad.lerp(momentum, _MUON_MOMENTUM)
                directions_by_shape[matrix.shape][matrix] = nesterov_direction.to(self.dtype)
        for shape, directions in directions_by_shape.items():
            updates = orthogonalize_matrices(torch.stack(list(directions.values())))
            step_size = learning_rate * _MUON_UPDATE_RMS * max(shape) ** 0.5
            for matrix, update in zip(directions, updates, strict=True):
                matrix.mul_(1 - learning_rate * self.weight_decay).sub_(update, alpha=step_size)
