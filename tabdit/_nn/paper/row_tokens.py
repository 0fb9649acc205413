"""The input of the paper's transformers: one token per field of a row."""

from itertools import pairwise

import torch
from torch import Tensor

from tabdit._nn.inputs import WindowBatch
from tabdit._program.executor import ColumnStep
from tabdit._program.model_spec import ModelSpec


class RowTokenizer:
    """Extends each field's vocabulary by two tokens: inactive, and then end-of-series."""

    def __init__(self, spec: ModelSpec, *, has_column_latents: bool) -> None:
        data_fields = [index for index, field in enumerate(spec.fields[:-1]) if field.role != "view"]
        # A table with only key columns still needs one token to end its series.
        self.fields = data_fields or [len(spec.fields) - 1]
        self.vocabulary_sizes = [spec.fields[index].vocabulary.size + 2 for index in self.fields]
        # The number of tokens in each latent vector.
        self.group_sizes = [len(self.fields)]
        if has_column_latents and data_fields:
            first_fields = [_get_first_field(step) for step in spec.program.steps]
            group_starts = [sum(index < first_field for index in data_fields) for first_field in first_fields]
            self.group_sizes = [end - start for start, end in pairwise([*group_starts, len(data_fields)])]

    def get_end_tokens(self, device: torch.device) -> Tensor:
        return torch.tensor(self.vocabulary_sizes, device=device) - 1

    def tokenize_batch(self, batch: WindowBatch) -> Tensor:
        """Return the (batch * rows, fields) tokens."""
        tokens = batch.tokens[self.fields].flatten(1).T
        return torch.where(batch.is_row.flatten()[:, None], tokens, self.get_end_tokens(tokens.device))


def _get_first_field(step: ColumnStep) -> int:
    fields = (*step.flag_fields, step.presence_field, *(encoding.field for encoding in step.encodings))
    return min(field for field in fields if field is not None)
