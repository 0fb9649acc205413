"""The paper's row encoder: two transformer towers."""

from torch import Tensor, nn

from tabdit._config import Config
from tabdit._nn.encoder import sample_posterior
from tabdit._nn.inputs import WindowBatch
from tabdit._nn.layers import RowTransformer, TokenEmbedding
from tabdit._nn.paper.row_tokens import RowTokenizer
from tabdit._nn.random import TrainingRng

_LOG_VARIANCE_RANGE = (-30, 20)


class TwoTowerEncoder(nn.Module):
    """One transformer over a row's tokens gives the mean, and another the log variance."""

    def __init__(self, tokenizer: RowTokenizer, config: Config, has_end_channel: bool) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.has_end_channel = has_end_channel
        self.embedding = TokenEmbedding(tokenizer.vocabulary_sizes, config.width)
        self.mean_transformer = RowTransformer(tokenizer.group_sizes, config.latent_size, config)
        self.log_variance_transformer = RowTransformer(tokenizer.group_sizes, config.latent_size, config)

    def forward(self, batch: WindowBatch, rng: TrainingRng) -> tuple[Tensor, Tensor]:
        embeddings = self.embedding(self.tokenizer.tokenize_batch(batch))
        log_scale = self.log_variance_transformer(embeddings, rng).clamp(*_LOG_VARIANCE_RANGE) / 2
        mean = self.mean_transformer(embeddings, rng)
        return sample_posterior(batch, mean, log_scale, rng, self.has_end_channel)
