"""A classifier that predicts a series' length class from its parent."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.embeddings import ParentEncoder, make_zero_init_linear
from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.random import TrainingRng
from tabdit._program.model_spec import ModelSpec

_WIDTH = 64
_RBF_COUNT = 6
_RBF_BANDWIDTH = 0.3
_CALIBRATION_ITERATIONS = 20


class LengthModel(nn.Module):
    class_frequencies: Tensor  # (classes,)
    logit_offset: Tensor  # (classes,)
    length_basis: Tensor  # (basis functions, classes)

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        series_counts = torch.tensor(spec.length_classes.series_counts)
        frequencies = (series_counts + 1e-6) / series_counts.sum()
        self.register_buffer("class_frequencies", frequencies, persistent=False)
        self.register_buffer("logit_offset", frequencies.log())

        # Logits are smooth in the length, except for empty series. One logit per class would overfit.
        ranks = 2 * (frequencies.cumsum(0) - frequencies / 2) - 1  # from -1 to 1
        rbf_distances = (ranks - torch.linspace(-1, 1, _RBF_COUNT)[:, None]) / _RBF_BANDWIDTH
        is_empty = torch.tensor(spec.length_classes.max_lengths) == 0
        basis = torch.cat([(-(rbf_distances**2)).exp(), ranks[None], is_empty[None]])
        self.register_buffer("length_basis", basis, persistent=False)
        self.parent_encoder = ParentEncoder(
            spec.parent_vocabularies, _WIDTH, dropout_rate=0.02, bucket_count=32
        )
        self.basis_projection = make_zero_init_linear(_WIDTH, len(basis))

    def forward(self, parents: ParentFeatures, rng: TrainingRng | None = None) -> Tensor:
        """Return (batch, classes) logits."""
        coefficients = 3 * self.basis_projection(F.silu(self.parent_encoder(parents, rng)))
        return self.logit_offset + (coefficients @ self.length_basis).float()

    @torch.no_grad()
    def fit_logit_offset(self, parents: ParentFeatures) -> None:
        """Calibrate `logit_offset` so that the mean prediction over `parents` is `class_frequencies`."""
        logits = self(parents) - self.logit_offset
        for _ in range(_CALIBRATION_ITERATIONS):
            predicted_frequencies = (logits + self.logit_offset).softmax(-1).mean(0).clamp(min=1e-12)
            self.logit_offset += (self.class_frequencies / predicted_frequencies).log()
