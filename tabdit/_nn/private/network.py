"""An autoregressive network over a row's fields: log-linear, with one shared hidden layer.

Its only weights are those of linear maps, which it reports as `LinearCall`s. No operation mixes rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.private.tokens import TokenTable

_MAX_INPUT_CATEGORIES = 64
_MASKED_LOGIT = -1e4
_MIN_PRIOR = 1e-30
# The scales of a head's outputs. They balance the gradient norms, and the speeds at which outputs learn.
_CENTER_SCALE = 0.5
_PRECISION_SCALE = 0.5
_COPY_SCALE = 2.0
_INITIAL_LOG_PRECISION = -1.0
_MAX_LOG_PRECISION = 4.0


class LinearCall(NamedTuple):
    """`outputs` is `inputs @ weight`, plus terms that do not read `weight` directly."""

    weight: Tensor
    inputs: Tensor  # (rows, input features)
    outputs: Tensor  # (rows, output features)
    is_prefix: bool = False  # whether `inputs` extends those of the last such call by further columns


@dataclass
class FieldContext:
    """What a head reads apart from the features. All tensors are (rows,)."""

    # The cumulative prior probabilities at the bounds of the code, or None if it has no bounds.
    rank_bounds: tuple[Tensor, Tensor] | None = None
    previous_tokens: Tensor | None = None  # the token count where the previous row has no token
    can_repeat: Tensor | None = None  # whether the previous code is allowed, and shares its token with others


@dataclass
class RowBatch:
    """Rows with observed fields. A class is a token or, after those, a repeat of the previous code."""

    context: Tensor  # (rows, context features)
    bins: Tensor  # (fields, rows)
    classes: Tensor  # (fields, rows); -1 where the field is not predicted
    field_contexts: Sequence[FieldContext]


class FieldHead(nn.Module):
    """The logits of one field: the released log-frequencies, plus terms that the network predicts."""

    basis: Tensor | None
    token_scores: Tensor
    token_ranks: Tensor
    log_prior: Tensor

    def __init__(self, tokens: TokenTable, input_size: int, hidden_size: int, *, has_history: bool) -> None:
        super().__init__()
        basis = tokens.make_output_basis()
        self.is_ordered = tokens.is_ordered
        self.register_buffer("basis", None if basis is None else torch.tensor(basis.T), persistent=False)
        self.register_buffer("token_scores", torch.tensor(tokens.token_scores).float(), persistent=False)
        self.register_buffer("token_ranks", torch.tensor(tokens.token_ranks).float(), persistent=False)
        self.register_buffer(
            "log_prior", torch.tensor(np.log(np.diff(tokens.token_ranks))).float(), persistent=False
        )
        logit_count = tokens.size if basis is None else basis.shape[1]
        self._output_sizes = [logit_count, 2 * self.is_ordered, 2 * has_history]
        self.direct_weight = nn.Parameter(torch.zeros(input_size, sum(self._output_sizes)))
        self.hidden_weight = nn.Parameter(torch.zeros(hidden_size, sum(self._output_sizes)))

    def forward(
        self, features: Tensor, hidden: Tensor, context: FieldContext, calls: list[LinearCall]
    ) -> Tensor:
        """Return (rows, classes) logits from the (rows, n) features of the context and the earlier fields."""
        outputs = torch.addmm(features @ self.direct_weight, hidden, self.hidden_weight)
        calls += [
            LinearCall(self.direct_weight, features, outputs, True),
            LinearCall(self.hidden_weight, hidden, outputs),
        ]
        coefficients, kernel_parameters, copy_gates = outputs.split(self._output_sizes, 1)
        log_prior = self._compute_log_prior(context)
        logits = (
            coefficients + log_prior
            if self.basis is None
            else torch.addmm(log_prior, coefficients, self.basis)
        )
        if self.is_ordered:
            logits = logits - self._compute_kernel_penalty(kernel_parameters)
        if context.previous_tokens is None or context.can_repeat is None:
            return logits

        token_gate, repeat_gate = (_COPY_SCALE * copy_gates).split(1, 1)
        token_count = logits.shape[1]
        previous = context.previous_tokens[:, None].clamp(max=token_count - 1)
        repeat_logits = torch.where(
            context.can_repeat[:, None], logits.gather(1, previous) + repeat_gate - 2, _MASKED_LOGIT
        )
        has_previous = context.previous_tokens[:, None] < token_count
        return torch.cat([logits.scatter_add(1, previous, token_gate * has_previous), repeat_logits], 1)

    def _compute_log_prior(self, context: FieldContext) -> Tensor:
        if context.rank_bounds is None:
            return self.log_prior
        low, high = context.rank_bounds
        masses = torch.minimum(self.token_ranks[1:], high[:, None]) - torch.maximum(
            self.token_ranks[:-1], low[:, None]
        )
        return torch.where(masses > 0, masses.clamp(min=_MIN_PRIOR).log(), _MASKED_LOGIT)

    def _compute_kernel_penalty(self, parameters: Tensor) -> Tensor:
        """Return the (rows, tokens) negative log-density of a hyperbolic distribution over normal scores."""
        center, log_precision = parameters.split(1, 1)
        precision = (
            (_PRECISION_SCALE * log_precision + _INITIAL_LOG_PRECISION).clamp(max=_MAX_LOG_PRECISION).exp()
        )
        # The center's gradient grows with the precision. Undoing that keeps a field from dominating norms.
        center = torch.lerp(center.detach(), center, 1 / precision.detach().clamp(min=1))
        distances = (self.token_scores - _CENTER_SCALE * center) * precision
        return (4 + distances.square()).sqrt() * 2


class FieldInput(nn.Module):
    """The features of one field, and their contribution to the hidden layer of later fields."""

    features: Tensor

    def __init__(self, tokens: TokenTable, hidden_size: int, *, is_last: bool) -> None:
        super().__init__()
        features = tokens.make_input_features(_MAX_INPUT_CATEGORIES)[:, : 0 if is_last else None]
        self.register_buffer("features", torch.tensor(features), persistent=False)
        self.weight = _make_hidden_weight(features.shape[1], hidden_size)


def _make_hidden_weight(input_size: int, hidden_size: int) -> nn.Parameter:
    return nn.Parameter(0.15 * torch.randn(input_size, hidden_size))


class RowNetwork(nn.Module):
    """Predicts each field with `is_predicted` from a context vector and the earlier fields."""

    def __init__(
        self,
        token_tables: Sequence[TokenTable],
        is_predicted: Sequence[bool],
        context_size: int,
        hidden_size: int,
        *,
        has_history: bool,
    ) -> None:
        super().__init__()
        self.context_weight = _make_hidden_weight(context_size, hidden_size)
        self.inputs = nn.ModuleList(
            FieldInput(tokens, hidden_size, is_last=not any(is_predicted[field + 1 :]))
            for field, tokens in enumerate(token_tables)
        )
        # By field, the number of features of the context and the earlier fields, and then their total.
        self.feature_offsets = np.cumsum(
            [context_size, *(len(cast(FieldInput, field).weight) for field in self.inputs)]
        ).tolist()
        self.heads = nn.ModuleDict(
            {
                str(field): FieldHead(
                    tokens, self.feature_offsets[field], hidden_size, has_history=has_history
                )
                for field, tokens in enumerate(token_tables)
                if is_predicted[field]
            }
        )

    def compute_row_losses(self, batch: RowBatch) -> tuple[Tensor, list[LinearCall]]:
        """Return the (rows,) negative log-likelihoods, and the linear maps that computed them."""
        state = RowState(self, batch.context)
        losses = batch.context.new_zeros(len(batch.context))
        for field, bins in enumerate(batch.bins):
            if str(field) in self.heads:
                logits = state.compute_logits(field, batch.field_contexts[field])
                losses = losses + F.cross_entropy(
                    logits, batch.classes[field], ignore_index=-1, reduction="none"
                )
            state.add_field(field, bins)
        return losses, state.calls


class RowState:
    """The activations of a batch of rows, whose fields are added in order."""

    def __init__(self, network: RowNetwork, context: Tensor) -> None:
        self._network = network
        self._features = context.new_empty(len(context), network.feature_offsets[-1])
        self._features[:, : context.shape[1]] = context
        self._preactivations = context @ network.context_weight
        self.calls = [LinearCall(network.context_weight, context, self._preactivations)]

    def compute_logits(self, field: int, context: FieldContext) -> Tensor:
        features = self._features[:, : self._network.feature_offsets[field]]
        return self._network.heads[str(field)](features, F.silu(self._preactivations), context, self.calls)

    def add_field(self, field: int, bins: Tensor) -> None:
        """Make the (rows,) `bins` of `field` an input of the later fields."""
        field_input = cast(FieldInput, self._network.inputs[field])
        if not len(field_input.weight):
            return
        features = field_input.features.index_select(0, bins)
        start, stop = self._network.feature_offsets[field : field + 2]
        # Autograd has saved only earlier columns, so this write need not count as a change of them.
        self._features.data[:, start:stop] = features
        self._preactivations = torch.addmm(self._preactivations, features, field_input.weight)
        self.calls.append(LinearCall(field_input.weight, features, self._preactivations))
