"""The fields of the current row, in the executor's array library until a head or the cache reads them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tabdit._nn.embeddings import FieldEmbedding
from tabdit._program.arrays import Array, get_namespace, get_table_like
from tabdit._program.vocabulary import Vocabulary


class RowFields:
    """Records codes field by field, and embeds any range of consecutive fields in one call."""

    def __init__(self, vocabularies: Sequence[Vocabulary], embeddings: Sequence[FieldEmbedding]) -> None:
        self._vocabularies = vocabularies
        # One table holds each field's token vectors, followed by its score direction if it has one.
        tables: list[Tensor] = []
        self._token_rows = []
        direction_rows = []
        row_count = 0
        for embedding in embeddings:
            self._token_rows.append(row_count + embedding.token_groups.cpu().numpy())
            token_table = embedding.table_scale * embedding.table
            field_tables = [table for table in (token_table, embedding.score_direction) if table is not None]
            tables += field_tables
            row_count += sum(map(len, field_tables))
            # A field without a direction has scores of 0, so any row serves.
            direction_rows.append(row_count - 1)
        self._table = torch.cat(tables).detach()
        self._direction_rows = np.array(direction_rows)

    def start_row(self, series_count: int, template: Array) -> None:
        """Allocate a row of `series_count` series in arrays like `template`."""
        xp = get_namespace(template)
        field_count = len(self._vocabularies)
        make_zeros = partial(xp.zeros, (field_count, series_count), device=template.device)
        self.codes = make_zeros(dtype=xp.int64)
        self.normal_scores = make_zeros(dtype=xp.float32)
        self.tokens = make_zeros(dtype=xp.int64)
        # The token vector and the score direction that each field adds.
        shape = (series_count, field_count, 2)
        self._table_rows = xp.empty(shape, dtype=xp.int64, device=template.device)
        self._table_rows[..., 1] = get_table_like(self._direction_rows, template)
        self._weights = xp.zeros(shape, dtype=xp.float32, device=template.device)
        self._weights[..., 0] = 1

    def record_codes(self, field: int, codes: Array) -> None:
        """Record the (batch,) `codes` of `field`."""
        vocabulary = self._vocabularies[field]
        tokens = vocabulary.to_tokens(codes)
        self.codes[field] = codes
        self.tokens[field] = tokens
        self._table_rows[:, field, 0] = get_table_like(self._token_rows[field], codes)[tokens]
        if vocabulary.is_ordered:
            self.normal_scores[field] = self._weights[:, field, 1] = vocabulary.to_normal_scores(codes)

    def embed_fields(self, fields: slice) -> Tensor:
        """Return the (batch, width) sum of the `FieldEmbedding` outputs of the recorded `fields`."""
        table_rows, weights = (
            torch.as_tensor(values[:, fields].reshape(len(values), -1), device=self._table.device)
            for values in (self._table_rows, self._weights)
        )
        return F.embedding_bag(table_rows, self._table, mode="sum", per_sample_weights=weights)
