"""Fit a table's codecs, one column at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec, fit_codec
from tabdit._codecs.formatted.decimal_separator import find_decimal_comma_columns
from tabdit._codecs.identifier import IdentifierCodec, fit_identifier_codec
from tabdit._data.column_profile import ColumnProfile, factorize_column
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.row_blocks import RowBlocks
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._schema.table_schema import TableSchema

ORDERED_KINDS = ("time", "number", "duration")
_MIN_KEY_LENGTH = 4  # shorter texts match keys by chance
_MIN_KEY_OVERLAP = 0.5  # of a column's distinct values


def _contains_entity_keys(profile: ColumnProfile, keys: pd.DataFrame) -> bool:
    """Return whether a text column holds keys: of its own row's entity, or of others, like a payee."""
    if profile.inferred_type != "string" or keys.shape[1] != 1:
        return False
    key_values = keys.iloc[:, 0].to_numpy(object)
    texts = profile.distinct_values.to_numpy()
    row_texts = texts[profile.codes[profile.is_present]]
    row_keys = key_values[profile.entity_indices[profile.is_present]]
    if (row_texts == row_keys).all():
        return True
    if min(map(len, texts)) < _MIN_KEY_LENGTH:
        return False
    return bool(profile.distinct_values.isin(key_values).mean() >= _MIN_KEY_OVERLAP)


class CodecFitter:
    """A table's codecs and its (rows, columns) cells, in the input's row order."""

    def __init__(
        self,
        frame: pd.DataFrame,
        table_name: str,
        entity_indices: np.ndarray,
        keys: pd.DataFrame,
        column_types: Mapping[Any, str],
        policy: PrivacyPolicy,
    ) -> None:
        self.frame = frame
        self.table_name = table_name
        self.entity_indices = entity_indices
        self.privacy_units = entity_indices
        self.keys = keys
        self.column_types = column_types
        self.policy = policy
        self.column_count = frame.shape[1]
        self.declared_types = [
            column_types.get((table_name, label), column_types.get(label)) for label in frame
        ]
        self.codecs_by_index: dict[int, ColumnCodec] = {}
        self.cells = np.empty(frame.shape, np.int64, order="F")
        self.row_blocks: RowBlocks | None = None
        self.time_index: int | None = None

    @property
    def codecs(self) -> list[ColumnCodec]:
        return [self.codecs_by_index[index] for index in range(self.column_count)]

    @property
    def metadata(self) -> list[ColumnMetadata]:
        return [codec.metadata for codec in self.codecs]

    def set_row_blocks(self, block_indices: np.ndarray) -> None:
        """Count the (rows,) `block_indices` instead of entities, for the values that allow it."""
        self.privacy_units = block_indices
        self.row_blocks = self.policy.make_row_blocks(block_indices, self.entity_indices)

    def make_profile(self, index: int, *, is_time: bool = False) -> ColumnProfile:
        values = self.frame.iloc[:, index]
        codes, distinct_values = factorize_column(values, self.table_name)
        privacy_units = self.privacy_units
        if self.row_blocks and not is_time:
            privacy_units = self.row_blocks.assign_value_units(codes, codes >= 0)
        return ColumnProfile(
            values, self.table_name, codes, distinct_values, privacy_units, self.entity_indices, self.policy
        )

    def fit_column(
        self, index: int, *, is_time: bool = False, default_type: str | None = None
    ) -> ColumnCodec:
        """Fit and encode a column. `default_type` counts as declared if `column_types` has no entry."""
        profile = self.make_profile(index, is_time=is_time)
        declared_type = self.declared_types[index] or default_type
        if is_time:
            self.time_index = index
        codec = fit_codec(profile, declared_type, is_time=is_time)
        is_inferred_category = not declared_type and codec.metadata.kind == "category"
        if is_inferred_category and _contains_entity_keys(profile, self.keys):
            codec = fit_identifier_codec(profile)
        self.set_codec(index, codec, profile)
        return codec

    def fit_remaining_columns(self) -> None:
        for index in range(self.column_count):
            if index not in self.codecs_by_index:
                self.fit_column(index)
        self._resolve_decimal_separators()

    def _resolve_decimal_separators(self) -> None:
        """Refit the columns of numbers such as 1.234 if the rest of the table suggests a decimal comma."""
        for index in find_decimal_comma_columns(
            self.frame, self.codecs, self.declared_types, self.entity_indices
        ):
            self._record_type(index, "decimal_comma")
            self.fit_column(index, is_time=index == self.time_index)

    def set_codec(self, index: int, codec: ColumnCodec, profile: ColumnProfile) -> None:
        self.codecs_by_index[index] = codec
        self.cells[:, index] = codec.encode_factorized(profile.codes, profile.distinct_values)

    def encode_values(self, index: int, values: pd.Series) -> np.ndarray:
        """Return the (rows,) cells of `values` under the current codec of column `index`."""
        return self.codecs_by_index[index].encode_factorized(*factorize_column(values, self.table_name))

    def _record_type(self, index: int, column_type: str) -> None:
        qualified_label = (self.table_name, self.frame.columns[index])
        self.column_types = {**self.column_types, qualified_label: column_type}
        self.declared_types[index] = column_type

    def declare_type(self, index: int, column_type: str) -> None:
        """Treat a column as if `column_types` declared it, which also holds for the out-of-core refit."""
        self._record_type(index, column_type)
        if self.codecs_by_index[index].metadata.kind != column_type:
            self.fit_column(index)

    def make_table_schema(self, labels: pd.Index, key_codecs: Sequence[IdentifierCodec]) -> TableSchema:
        """Return the schema of a table whose columns, keys included, have these `labels`."""
        return TableSchema.from_labels(self.table_name, labels, list(self.keys), key_codecs, self.codecs)
