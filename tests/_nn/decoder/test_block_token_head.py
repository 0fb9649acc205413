import pytest
import torch

from tabdit._nn.decoder.block_token_head import BlockTokenHead
from tabdit._nn.random import SeededInitialization
from tabdit._program.vocabulary import Vocabulary

TOKEN_COUNT = 150
VOCABULARY = Vocabulary(tuple(range(TOKEN_COUNT)), tuple(range(1, TOKEN_COUNT + 1)), 0, TOKEN_COUNT - 1)


@pytest.fixture
def head():
    with SeededInitialization(0):
        return BlockTokenHead(VOCABULARY, 4).requires_grad_(False)


def test_zero_weights_give_the_token_frequencies(head):
    for parameter in head.parameters():
        parameter.zero_()

    probabilities = head.compute_all_logits(torch.ones(1, 4)).exp()

    counts = torch.tensor([VOCABULARY.token_counts])
    torch.testing.assert_close(probabilities, counts / counts.sum())


def test_one_block_gives_the_likelihoods_and_samples_of_the_full_distribution(head):
    hidden = torch.tensor([[20.0, -10, 5, 10]]).expand(20_000, -1)
    uniforms = tuple(torch.rand(2, len(hidden), 1, generator=torch.Generator().manual_seed(0)))
    all_logits = head.compute_all_logits(hidden)

    log_likelihoods = head.compute_log_likelihoods(hidden[:TOKEN_COUNT], torch.arange(TOKEN_COUNT))
    tokens = head.sample_tokens(hidden, None, uniforms)

    torch.testing.assert_close(log_likelihoods, all_logits[0])
    frequencies = tokens.bincount(minlength=TOKEN_COUNT) / len(tokens)
    torch.testing.assert_close(frequencies, all_logits[0].exp(), atol=0.006, rtol=0)
    assert (tokens == head.sample_tokens(hidden, all_logits, uniforms)).float().mean() > 0.999
