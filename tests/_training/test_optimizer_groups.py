from torch import nn

from tabdit._nn.layers import LogitLinear
from tabdit._training.optimizer import find_hidden_matrices


def test_muon_trains_large_hidden_matrices_but_not_token_logits_or_embeddings():
    module = nn.ModuleDict(
        {
            "hidden": nn.Linear(64, 64),
            "narrow": nn.Linear(64, 8),
            "logits": LogitLinear(64, 64),
            "embedding": nn.Embedding(64, 64),
            "lstm": nn.LSTM(64, 64),
        }
    )
    names = {weight: name for name, weight in module.named_parameters()}

    hidden_names = [names[matrix] for matrix in find_hidden_matrices(module)]

    assert hidden_names == ["hidden.weight", "lstm.weight_ih_l0", "lstm.weight_hh_l0"]
