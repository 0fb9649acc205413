"""Sum the gradients of entities, each clipped in norm, without computing any of them separately.

The gradient of a linear map for one entity is the sum over its rows t of the outer products a_t g_t' of its
inputs and its output gradients. Its squared norm is the sum over pairs of rows of (a_t . a_s)(g_t . g_s).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tabdit._nn.private.network import LinearCall

# An upper bound on the rounding error of a squared norm, relative to the magnitudes of its terms.
_ROUNDING_MARGIN = 1e-3


def _compute_gram_matrices(values: Tensor, block_size: int) -> Tensor:
    """Return the (blocks, block_size, block_size) inner products within blocks of (rows, n) `values`."""
    if block_size == 1:
        return torch.linalg.vector_norm(values, dim=1).square()[:, None, None]
    blocks = values.unflatten(0, (-1, block_size))
    return blocks @ blocks.mT


def _compute_squared_norms(
    calls: Sequence[LinearCall], output_gradients: Sequence[Tensor], entity_indices: Tensor, block_size: int
) -> Tensor:
    """Return tight (entities,) upper bounds on the squared norms of the gradients of all weights."""
    products = prefix_gram = output_gradients[0].new_zeros(
        len(entity_indices) // block_size, block_size, block_size
    )
    prefix_size = 0
    previous_outputs = None
    for call, gradient in zip(calls, output_gradients, strict=True):
        if call.outputs is not previous_outputs:
            output_gram = _compute_gram_matrices(gradient, block_size)
            previous_outputs = call.outputs
        if call.is_prefix:
            input_gram = prefix_gram = prefix_gram + _compute_gram_matrices(
                call.inputs[:, prefix_size:], block_size
            )
            prefix_size = call.inputs.shape[1]
        else:
            input_gram = _compute_gram_matrices(call.inputs, block_size)
        products = torch.addcmul(products, input_gram, output_gram)
    block_entities = entity_indices.view(-1, block_size)
    is_same_entity = block_entities[:, :, None] == block_entities[:, None, :]
    row_sums = (
        torch.where(is_same_entity, products + _ROUNDING_MARGIN * products.abs(), 0).double().sum(2).flatten()
    )
    return torch.bincount(entity_indices, row_sums).clamp(min=0)


def sum_clipped_gradients(
    loss: Tensor, calls: Sequence[LinearCall], entity_indices: Tensor, block_size: int, clip_norm: float
) -> tuple[dict[Tensor, Tensor], Tensor]:
    """Return by weight the sum of the entities' clipped gradients, and their (entities,) unclipped norms.

    `loss` is a sum over rows. Each weight is in one of `calls`. The (rows,) `entity_indices` count from 0,
    and the rows of an entity lie within one block of `block_size` consecutive rows.
    """
    output_gradients = torch.autograd.grad(loss, [call.outputs for call in calls], materialize_grads=True)
    with torch.no_grad():
        norms = _compute_squared_norms(calls, output_gradients, entity_indices, block_size).sqrt()
        scales = (clip_norm / norms).clamp(max=1).float()[entity_indices, None]
        # An entity whose gradient is not finite contributes nothing.
        sums = {
            call.weight: call.inputs.T @ (scales * gradient).nan_to_num_(0, 0, 0)
            for call, gradient in zip(calls, output_gradients, strict=True)
        }
    return sums, norms
