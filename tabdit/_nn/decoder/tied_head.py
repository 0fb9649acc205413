"""The head of a field with many categories, such as the items of a catalog.

A category's logit is the product of a query with the category's own input embedding (weight tying), so each
row trains both uses of it. The query has a skip connection from the embeddings of the earlier rows, so that
categories which occur together become similar from the first step on.

Training estimates the softmax's normalizer from a sample of the categories, which makes the cost of a step
nearly independent of their number. Every other use is exact.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.decoder.copy_attention import CopyDistribution
from tabdit._nn.decoder.heads import FieldHead, HeadInput
from tabdit._nn.decoder.history import LAG_WEIGHT_COUNT, MASKED_LOGIT, NextRowHistory
from tabdit._nn.decoder.periodic_hazard import PeriodicHazard
from tabdit._nn.decoder.student_t import StudentTKernel
from tabdit._nn.decoder.token_head import make_small_init_linear
from tabdit._nn.embeddings import FieldEmbedding, gather_rows
from tabdit._program.model_spec import ModelSpec

_SAMPLED_FRACTION = 1 / 6
_SAMPLE_COUNT_RANGE = (512, 2048)
# Tokens are sampled in proportion to this power of their frequency.
_FREQUENCY_EXPONENT = 0.5
# The table starts this much smaller, and is scaled up again as an input. Its random values are noise in the
# logits, which the few rows of a rare category could not remove.
_INPUT_SCALE = 4.0
_SKIP_CONNECTION_SCALE = 2.0
# A category with this fraction of the rows, such as the placeholder, is frequent. It has no weight decay, no
# skip connection, which would make it repeat, and not the other categories' logit for a repeat.
_MIN_FREQUENT_FRACTION = 0.01
_MIN_NORM = 1e-3
# Dropout on the earlier rows' embeddings. Above this many rows per category, it falls with their square root.
_DROPOUT_RATE_RANGE = (0.1, 0.5)
_MAX_DROPOUT_ROWS_PER_CATEGORY = 16


@dataclass(kw_only=True)
class _SampledInput(HeadInput):
    """An input whose logits are those of each row's target, followed by those of the sampled tokens."""

    target_tokens: Tensor  # (selected rows,)
    sampled_tokens: Tensor  # (samples,) distinct
    log_weights: Tensor  # (samples,) the log of the number of tokens that each stands for


class TiedCategoryHead(FieldHead):
    proposal: Tensor  # (tokens,) the probabilities with which training samples tokens
    is_rare: Tensor  # (tokens,) 0.0 for frequent categories, and 1.0 for the others

    def __init__(
        self,
        spec: ModelSpec,
        field_index: int,
        config: Config,
        hazard: PeriodicHazard | None,
        embedding: FieldEmbedding,
    ) -> None:
        super().__init__(spec, field_index, config, hazard)
        del self.token_head.first_token_projection
        # In a tuple, the embedding is no submodule, so the model file holds it once.
        self._shared_modules = (embedding,)
        with torch.no_grad():
            embedding.table.div_(_INPUT_SCALE)
        embedding.table_scale = _INPUT_SCALE
        self.query_projection = make_small_init_linear(self.hidden_projection.out_features, config.width)
        self.state_projection = make_small_init_linear(config.width, config.width)
        self.skip_gate_projection = make_small_init_linear(
            self.hidden_projection.out_features, LAG_WEIGHT_COUNT
        )
        sparsity = _MAX_DROPOUT_ROWS_PER_CATEGORY / max(float(np.mean(self.vocabulary.token_counts)), 1)
        self.dropout_rate = float(np.clip(_DROPOUT_RATE_RANGE[1] * sparsity**0.5, *_DROPOUT_RATE_RANGE))
        self.token_bias = nn.Parameter(torch.zeros(self.vocabulary.size))
        self.sample_count = int(np.clip(_SAMPLED_FRACTION * self.vocabulary.size, *_SAMPLE_COUNT_RANGE))
        proposal = (_FREQUENCY_EXPONENT * self.token_head.log_prior).softmax(-1)
        self.register_buffer("proposal", proposal, persistent=False)
        is_rare = self.token_head.log_prior.softmax(-1) < _MIN_FREQUENT_FRACTION
        later_fields = spec.fields[field_index + 1 :]
        # Weight decay would erase what a category implies for the later cells of its row.
        self.uses_weight_decay = not any(field.is_sampled and field.role == "value" for field in later_fields)
        self.register_buffer("is_rare", is_rare.float(), persistent=False)

    @property
    def table(self) -> Tensor:
        return self._shared_modules[0].table

    def apply_weight_decay(self, rate: float) -> None:
        if self.uses_weight_decay:
            self.table.detach()[: self.vocabulary.size] *= 1 - rate * self.is_rare[:, None]

    def compute_loss(self, inputs: HeadInput, codes: Tensor, first_tokens: Tensor) -> Tensor:
        is_restricted = inputs.token_weights is not None or self._gather_bounds(inputs) is not None
        if inputs.rng is None or is_restricted:
            return super().compute_loss(inputs, codes, first_tokens)
        # Stratified sampling has a lower variance than independent draws.
        strata = torch.arange(self.sample_count, device=codes.device)
        levels = (strata + inputs.rng.sample_uniform(self.sample_count)) / self.sample_count
        tokens, counts = torch.searchsorted(self.proposal.cumsum(0)[:-1], levels).unique(return_counts=True)
        sampled_inputs = _SampledInput(
            **vars(inputs),
            target_tokens=inputs.rows.gather_selected(first_tokens),
            sampled_tokens=tokens,
            log_weights=(counts / (self.sample_count * self.proposal[tokens])).log(),
        )
        return super().compute_loss(sampled_inputs, codes, torch.zeros_like(first_tokens))

    def _compute_logits(
        self, inputs: HeadInput, state: Tensor, hidden: Tensor, kernel: StudentTKernel | None
    ) -> Tensor:
        queries = self.query_projection(hidden) + self.state_projection(state)
        queries = queries + self._average_earlier_embeddings(inputs, hidden)
        table = self.table
        biases = self.token_bias + self.token_head.log_prior
        if not isinstance(inputs, _SampledInput):
            return F.linear(queries, table[: self.vocabulary.size], biases)
        targets = inputs.target_tokens
        samples = inputs.sampled_tokens
        embeddings = gather_rows(table, torch.cat([targets, samples]))
        target_embeddings, sample_embeddings = embeddings.split([len(targets), len(samples)])
        target_logits = (queries * target_embeddings).sum(-1) + biases[targets]
        sample_logits = F.linear(queries, sample_embeddings, biases[samples] + inputs.log_weights)
        sample_logits = sample_logits.masked_fill(samples == targets[:, None], MASKED_LOGIT)
        return torch.column_stack([target_logits, sample_logits])

    def _average_earlier_embeddings(self, inputs: HeadInput, hidden: Tensor) -> Tensor:
        """Return the (rows, width) moving averages of the earlier rows' embeddings, gated by `hidden`.

        The embeddings are normalized, since weight decay leaves those of rare categories with a small norm.
        """
        rows = inputs.rows
        tokens = inputs.history.row_history.tokens[self.field_index]  # (batch, window)
        series_count, window_size = tokens.shape
        gates = _SKIP_CONNECTION_SCALE * (1 + self.skip_gate_projection(hidden))
        lag_weights = inputs.history.lag_weights.view(-1, LAG_WEIGHT_COUNT, window_size)
        is_rare = F.pad(self.is_rare, (0, 1))  # 0 for the inactive token
        if isinstance(inputs.history, NextRowHistory):
            # One row per series needs no (batch, window, width) tensor.
            tokens = rows.gather_selected(tokens)
            norms = self.table.norm(dim=-1).clamp(min=_MIN_NORM)
            weights = gates @ lag_weights[0] * is_rare[tokens] / norms[tokens]
            return F.embedding_bag(tokens, self.table, mode="sum", per_sample_weights=weights)
        gates = rows.scatter_selected(gates).view(series_count, -1, LAG_WEIGHT_COUNT)
        weights = torch.einsum("brk,rkw->brw", gates, lag_weights) * is_rare[tokens][:, None]
        embeddings = F.normalize(gather_rows(self.table, tokens.flatten()), dim=-1, eps=_MIN_NORM)
        if inputs.rng is not None:
            embeddings = inputs.rng.apply_dropout(embeddings, self.dropout_rate)
        return rows.gather_selected((weights @ embeddings.view(series_count, window_size, -1)).flatten(0, 1))

    def _find_previous_categories(self, inputs: HeadInput, copy: CopyDistribution) -> Tensor:
        if not isinstance(inputs, _SampledInput):
            return super()._find_previous_categories(inputs, copy) * self.is_rare
        is_unmasked = (copy.logits.detach() - MASKED_LOGIT / 2).clamp_(0, 1)
        is_unmasked *= F.pad(self.is_rare, (0, 1))[copy.tokens]
        sample_count = len(inputs.sampled_tokens)
        # Column 0 takes the tokens that are not sampled, until it is overwritten with the target's.
        columns = copy.tokens.new_zeros(self.vocabulary.size + 1)
        columns[inputs.sampled_tokens] = torch.arange(1, sample_count + 1, device=columns.device)
        counts = is_unmasked.new_zeros(len(copy.tokens), sample_count + 1)
        counts.scatter_add_(1, columns[copy.tokens], is_unmasked)
        counts[:, 0] = (is_unmasked * (copy.tokens == inputs.target_tokens[:, None])).sum(-1)
        return counts.clamp_(max=1)
