"""The paper's decoder: a causal transformer over one row's tokens, with cross-attention to its latent."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.embeddings import make_embedding_table
from tabdit._nn.encoder import RowEncoder
from tabdit._nn.inputs import WindowBatch
from tabdit._nn.layers import KeyValueCache, TokenEmbedding, TransformerLayer, make_dropout
from tabdit._nn.paper.row_tokens import RowTokenizer
from tabdit._nn.random import TrainingRng

_BETA_DECAY_FACTOR = 0.7
_MAX_PLATEAU_EPOCHS = 5
# The fraction of rows that the VAE's training replaces with end-of-series rows.
_END_ROW_FRACTION = 0.05


class BetaScheduler(nn.Module):
    """Reduces the weight of the KL divergence whenever the reconstruction loss plateaus."""

    kl_weight: Tensor
    best_loss: Tensor
    plateau_epoch_count: Tensor

    def __init__(self, initial_kl_weight: float, min_kl_weight: float) -> None:
        super().__init__()
        self.min_kl_weight = min(min_kl_weight, initial_kl_weight)
        # Non-persistent buffers are in checkpoints, but averaging and restoring weights do not change them.
        self.register_buffer("kl_weight", torch.tensor(initial_kl_weight), persistent=False)
        self.register_buffer("best_loss", torch.tensor(math.inf), persistent=False)
        self.register_buffer("plateau_epoch_count", torch.tensor(0.0), persistent=False)

    def record_epoch_loss(self, loss: float) -> None:
        if loss < self.best_loss:
            self.best_loss.fill_(loss)
            self.plateau_epoch_count.zero_()
            return
        self.plateau_epoch_count.add_(1)
        if self.plateau_epoch_count == _MAX_PLATEAU_EPOCHS:
            self.kl_weight.mul_(_BETA_DECAY_FACTOR).clamp_(min=self.min_kl_weight)
            self.plateau_epoch_count.zero_()


class TokenDecoder(nn.Module):
    # End-of-series rows have latents like any other row.
    has_end_channel = False
    # It decodes rows independently, so the VAE stage is its only training.
    has_series_stage = False

    def __init__(self, tokenizer: RowTokenizer, config: Config, is_series: bool) -> None:
        super().__init__()
        width = config.width
        self.tokenizer = tokenizer
        self.width = width
        self.dropout_rate = config.dropout
        self.is_series = is_series
        self.beta_scheduler = BetaScheduler(config.beta, config.min_beta)
        self.start_embedding = make_embedding_table(1, width, 0.3)
        self.embedding = TokenEmbedding(tokenizer.vocabulary_sizes, width)
        self.latent_projections = nn.ModuleList(
            nn.Linear(config.latent_size, group_size * width) for group_size in tokenizer.group_sizes
        )
        self.position_embeddings = make_embedding_table(len(tokenizer.vocabulary_sizes), width, 0.3)
        self.layers = nn.ModuleList(
            TransformerLayer(width, config.vae_heads, has_cross_attention=True)
            for _ in range(config.vae_layers)
        )
        self.norm = nn.LayerNorm(width)
        self.heads = nn.ModuleList(nn.Linear(width, size) for size in tokenizer.vocabulary_sizes)

    def compute_vae_loss(self, batch: WindowBatch, encoder: RowEncoder, rng: TrainingRng) -> Tensor:
        """Return the summed reconstruction loss. Its gradient also includes the weighted KL divergence."""
        if self.is_series:
            batch = replace(batch, is_row=rng.sample_uniform(*batch.is_row.shape) >= _END_ROW_FRACTION)
        latents, divergence = encoder(batch, rng)
        tokens = self.tokenizer.tokenize_batch(batch)
        logits = self(tokens, latents.flatten(0, 1), rng)
        losses = [
            F.cross_entropy(field_logits, field_tokens, reduction="sum")
            for field_logits, field_tokens in zip(logits, tokens.T, strict=True)
        ]
        # BetaScheduler monitors the returned value, so this term has a gradient but a value of zero.
        kl_term = self.beta_scheduler.kl_weight * (divergence - divergence.detach()) / latents.shape[-1]
        return torch.stack(losses).mean() + kl_term

    def forward(self, tokens: Tensor, latents: Tensor, rng: TrainingRng | None = None) -> list[Tensor]:
        """Return each field's (rows, vocabulary) logits, with teacher forcing on (rows, fields) `tokens`."""
        row_count, field_count = tokens.shape
        start_embeddings = self.start_embedding.expand(row_count, 1, -1)
        hidden = torch.cat([start_embeddings, self.embedding(tokens[:, :-1])], 1)
        causal_mask = torch.ones(field_count, field_count, dtype=torch.bool, device=tokens.device).tril()
        memory = self._project_latents(latents)
        dropout = make_dropout(self, rng, self.dropout_rate)
        for layer in self.layers:
            hidden = layer(hidden, dropout, memory, causal_mask)
        field_states = self.norm(hidden).unbind(1)
        return [head(state).float() for head, state in zip(self.heads, field_states, strict=True)]

    def decode_greedily(self, latents: Tensor) -> list[Tensor]:
        """Return each field's (rows, vocabulary) logits, given the argmax tokens of the earlier fields."""
        hidden = self.start_embedding.expand(len(latents), 1, -1)
        memory = self._project_latents(latents)
        caches = [KeyValueCache() for _ in self.layers]
        logits = []
        for position, head in enumerate(self.heads):
            for layer, cache in zip(self.layers, caches, strict=True):
                hidden = layer(hidden, memory=memory, cache=cache)
            logits.append(head(self.norm(hidden[:, 0])))
            hidden = self.embedding(logits[-1].argmax(-1, keepdim=True), position)
        return logits

    def _project_latents(self, latents: Tensor) -> Tensor:
        """Project (rows, channels) `latents` to the (rows, fields, width) memory of cross-attention."""
        groups = latents.chunk(len(self.latent_projections), -1)
        vectors = [
            projection(group) for projection, group in zip(self.latent_projections, groups, strict=True)
        ]
        return torch.cat(vectors, -1).unflatten(-1, (-1, self.width)) + self.position_embeddings
