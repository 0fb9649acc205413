"""One table's networks in a differentially private fit."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from tabdit._config import Config
from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.model import TableModel
from tabdit._nn.private.context import HistoryFeaturizer, ParentFeaturizer, SeriesHistory
from tabdit._nn.private.network import FieldContext, FieldHead, RowNetwork, RowState
from tabdit._nn.private.tokens import TokenTable
from tabdit._nn.random import SeededInitialization
from tabdit._program.model_spec import ModelSpec
from tabdit._program.vocabulary import Vocabulary

_LENGTH_HIDDEN_SIZE = 8


class PrivateLengthModel(nn.Module):
    """Predicts the length class, as one ordered field, from the parent."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        counts = spec.length_classes.series_counts
        classes = tuple(range(len(counts)))
        self.tokens = TokenTable(Vocabulary((), counts, 0, classes[-1], classes, (1,) * len(classes)))
        self.parent_featurizer = ParentFeaturizer(spec)
        is_predicted = self.tokens.size > 1 and bool(spec.parent_vocabularies)
        context_size = self.parent_featurizer.size
        self.network = RowNetwork(
            [self.tokens], [is_predicted], context_size, _LENGTH_HIDDEN_SIZE, has_history=False
        )

    def forward(self, parents: ParentFeatures) -> Tensor:
        """Return (batch, classes) logits."""
        device = parents.tokens.device
        tokens = self.tokens
        log_prior = torch.tensor(np.log(tokens.bin_probabilities), dtype=torch.float32, device=device)
        if not self.network.heads:
            return log_prior.expand(len(parents.tokens), -1)
        context = self.parent_featurizer.compute_features(parents.tokens.cpu().numpy())
        logits = RowState(self.network, torch.as_tensor(context, device=device)).compute_logits(
            0, FieldContext()
        )
        return (logits - cast(FieldHead, self.network.heads["0"]).log_prior)[
            :, tokens.bin_tokens[:-1]
        ] + log_prior


class PrivateTableModel(TableModel):
    """It has a `length_model` and a row `network`, and none of the other parts of a `TableModel`."""

    def __init__(self, spec: ModelSpec, config: Config, seed: int = 0) -> None:
        nn.Module.__init__(self)
        self.spec = spec
        self.config = config
        self.next_event_model = None
        self.signal_dit = None
        fields = spec.fields[:-1]  # the end-of-series flag is uniform within the length class
        self.token_tables = [TokenTable(field.vocabulary) for field in fields]
        self.parent_featurizer = ParentFeaturizer(spec)
        self.history_featurizer = HistoryFeaturizer(spec, self.token_tables)
        self.bounded_fields = {
            field
            for step in spec.program.steps
            if step.rules
            for field in (step.presence_field, *(encoding.field for encoding in step.encodings))
        }
        is_predicted = [
            field.role != "view" and tokens.size > 1
            for field, tokens in zip(fields, self.token_tables, strict=True)
        ]
        context_size = self.parent_featurizer.size + spec.is_series * self.history_featurizer.size
        with SeededInitialization(seed):
            self.length_model = PrivateLengthModel(spec)  # type: ignore[assignment]
            self.network = RowNetwork(
                self.token_tables, is_predicted, context_size, config.head_width, has_history=spec.is_series
            )

    def compute_context(self, parent_bins: np.ndarray, history: SeriesHistory) -> Tensor:
        """Return the (rows, features) context of rows with these (rows, parent columns) `parent_bins`."""
        features = self.parent_featurizer.compute_features(parent_bins)
        if self.spec.is_series:
            features = np.hstack([features, self.history_featurizer.compute_features(history)])
        return self._to_tensor(features)

    def make_field_context(
        self, field: int, history: SeriesHistory, bounds: tuple[np.ndarray, np.ndarray] | None
    ) -> FieldContext:
        """`bounds` are the (rows,) inclusive bounds of the code. Only `bounded_fields` need them."""
        tokens = self.token_tables[field]
        context = FieldContext()
        low, high = bounds or (tokens.vocabulary.low, tokens.vocabulary.high)
        if bounds is not None:
            low_ranks, high_ranks = (
                tokens.compute_ranks(codes).astype(np.float32) for codes in (bounds[0], bounds[1] + 1)
            )
            context.rank_bounds = self._to_tensor(low_ranks), self._to_tensor(high_ranks)
        if self.spec.is_series:
            previous_codes = history.previous_codes[field]
            previous_tokens = tokens.bin_tokens[history.previous_bins[field]]
            is_wide = np.append(np.diff(tokens.token_edges) > 1, False)[previous_tokens]
            context.previous_tokens = self._to_tensor(previous_tokens)
            context.can_repeat = self._to_tensor(is_wide & (low <= previous_codes) & (previous_codes <= high))
        return context

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.network.context_weight.device)
