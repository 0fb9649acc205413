"""A two-level softmax for very many categories: a block of consecutive tokens, and a token within it.

Training and sampling evaluate one block per row, so they cost a small fraction of a full softmax.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from tabdit._nn.decoder.history import MASKED_LOGIT
from tabdit._nn.decoder.token_head import TokenHead, make_small_init_linear
from tabdit._nn.layers import LogitLinear
from tabdit._nn.random import sample_categorical
from tabdit._program.vocabulary import Vocabulary

_BLOCK_SIZE = 64


def _split_into_blocks(logits: Tensor) -> Tensor:
    """Convert (..., tokens) `logits` to (..., blocks, _BLOCK_SIZE), padded with MASKED_LOGIT."""
    return F.pad(logits, (0, -logits.shape[-1] % _BLOCK_SIZE), value=MASKED_LOGIT).unflatten(
        -1, (-1, _BLOCK_SIZE)
    )


class BlockTokenHead(TokenHead):
    """`hidden` arguments are (rows, width)."""

    block_tokens: Tensor  # (blocks, _BLOCK_SIZE); the last token pads the last block
    token_log_priors: Tensor  # (blocks, _BLOCK_SIZE)
    block_log_priors: Tensor  # (blocks,)

    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__(vocabulary, width)
        log_priors = _split_into_blocks(self.log_prior)
        tokens = torch.arange(log_priors.numel()).clamp(max=vocabulary.size - 1)
        self.register_buffer("block_tokens", tokens.view_as(log_priors), persistent=False)
        self.register_buffer("token_log_priors", log_priors, persistent=False)
        self.register_buffer("block_log_priors", log_priors.logsumexp(-1), persistent=False)
        self.block_projection = make_small_init_linear(width, len(log_priors), LogitLinear)

    def compute_all_logits(self, hidden: Tensor) -> Tensor:
        """Return the (rows, tokens) log probabilities, at the cost of a full softmax."""
        token_logits = _split_into_blocks(self.compute_first_token_logits(hidden, None))
        block_logits = self._compute_block_logits(hidden)
        logits = token_logits.log_softmax(-1) + block_logits.log_softmax(-1)[..., None]
        return logits.flatten(1)[:, : self.vocabulary.size]

    def compute_log_likelihoods(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        """Return the log probabilities of the (rows,) `tokens`."""
        blocks = tokens // _BLOCK_SIZE
        block_losses = F.cross_entropy(self._compute_block_logits(hidden), blocks, reduction="none")
        token_logits = self._compute_token_logits(hidden, blocks)
        return -block_losses - F.cross_entropy(token_logits, tokens % _BLOCK_SIZE, reduction="none")

    def sample_tokens(
        self, hidden: Tensor, all_logits: Tensor | None, uniforms: tuple[Tensor, Tensor]
    ) -> Tensor:
        """Return (rows,) tokens, using two (rows, 1) `uniforms`.

        If given, the (rows, tokens) `all_logits` replace the head's own. Both use the `uniforms` alike, so a
        row's token does not depend on whether other rows of its batch are constrained.
        """
        if all_logits is None:
            blocks = sample_categorical(self._compute_block_logits(hidden).softmax(-1), uniforms[0])
            token_logits = self._compute_token_logits(hidden, blocks)
        else:
            logits = _split_into_blocks(all_logits - all_logits.amax(-1, keepdim=True))
            blocks = sample_categorical(logits.exp().sum(-1), uniforms[0])
            token_logits = logits[torch.arange(len(blocks), device=blocks.device), blocks]
        return self.block_tokens[blocks, sample_categorical(token_logits.softmax(-1), uniforms[1])]

    def _compute_block_logits(self, hidden: Tensor) -> Tensor:
        return self.block_projection(hidden) + self.block_log_priors

    def _compute_token_logits(self, hidden: Tensor, blocks: Tensor) -> Tensor:
        """Return the (rows, _BLOCK_SIZE) logits within the (rows,) `blocks`."""
        tokens = self.block_tokens[blocks].flatten()
        weights = self.first_token_projection.weight.index_select(0, tokens).unflatten(0, (-1, _BLOCK_SIZE))
        biases = self.first_token_projection.bias.index_select(0, tokens).view(-1, _BLOCK_SIZE)
        return (weights * hidden[:, None]).sum(-1) + biases + self.token_log_priors[blocks]
