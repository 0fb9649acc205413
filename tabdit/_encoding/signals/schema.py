"""What a denoiser knows of its training tables, and how it reads and writes later ones."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._data.inputs import to_dataframe
from tabdit._data.keys import hash_keys
from tabdit._data.sampling_grid import SamplingGrid, check_sampling_interval
from tabdit._data.scalars import PackedScalar, unpack_scalar
from tabdit._data.signal_rows import SignalRows, get_column
from tabdit._data.signals import Signals
from tabdit._data.table_arguments import read_table_arguments
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._encoding.signals.channels import Channel
from tabdit._encoding.signals.parents import ParentColumn, encode_parents

NOISY_NAME = "noisy"


def unpack_labels(labels: Sequence[PackedScalar]) -> list[Hashable]:
    return [unpack_scalar(label) for label in labels]


@dataclass(frozen=True)
class NoisyTable:
    """A table to denoise."""

    table: pd.DataFrame
    row_positions: np.ndarray  # (rows,) the position in `table` of each sorted row
    sample_indices: np.ndarray  # (rows,) its index in `signals.values`
    signals: Signals
    parent_tokens: np.ndarray  # (entities, parent columns)
    parent_scores: np.ndarray  # (entities, parent columns)
    key_hashes: np.ndarray  # (entities,)


class SignalSchema(Struct, frozen=True, forbid_unknown_fields=True):
    key_labels: list[PackedScalar]
    parent_key_labels: list[PackedScalar]
    time_labels: list[PackedScalar]  # one label, or none for the row order
    sampling_interval: float  # in the time column's unit, or in seconds for dates
    channels: list[Channel]
    parent_columns: list[ParentColumn]
    has_parent: bool

    def get_key(self) -> Any:
        """Return the `key` argument that describes the training tables."""
        child_key, parent_key = (
            labels[0] if len(labels) == 1 else labels or None
            for labels in map(unpack_labels, (self.key_labels, self.parent_key_labels))
        )
        if self.key_labels == self.parent_key_labels:
            return child_key
        return {DEFAULT_CHILD_NAME: child_key, DEFAULT_PARENT_NAME: parent_key}

    def encode_table(self, noisy: Any, parent: Any) -> NoisyTable:
        if parent is not None and not self.has_parent:
            raise ValueError("This model was fitted without a parent table. Omit parent, or fit with it.")
        arguments = read_table_arguments(
            {NOISY_NAME: noisy}, {DEFAULT_PARENT_NAME: parent}, self.get_key(), accepts_child_key=True
        )
        noisy, parent = arguments.tables.values()
        table = to_dataframe(noisy, NOISY_NAME)
        key_labels = unpack_labels(self.key_labels)
        rows = SignalRows.from_table(table, NOISY_NAME, parent, key_labels, unpack_labels(self.time_labels))
        check_sampling_interval(rows, self.sampling_interval)
        columns = []
        for channel in self.channels:
            values = get_column(table, unpack_scalar(channel.label), NOISY_NAME)
            columns.append(channel.noisy_scaling.standardize_values(rows.read_column(values.name)))
        grid = SamplingGrid.from_rows(rows, self.sampling_interval)
        return NoisyTable(
            table,
            rows.frame.index.to_numpy()[rows.order],
            grid.sample_indices,
            grid.build_signals(np.stack(columns, 1)),
            *encode_parents(self.parent_columns, rows.parent, is_known=parent is not None),
            hash_keys(rows.keys),
        )

    def decode_table(self, noisy: NoisyTable, clean_values: np.ndarray) -> pd.DataFrame:
        """Return a copy of the table with the standardized (samples, channels) `clean_values`."""
        row_values = np.full((len(noisy.table), len(self.channels)), np.nan, np.float32)
        row_values[noisy.row_positions] = clean_values[noisy.sample_indices]
        table = noisy.table.copy(deep=False)
        for channel, values in zip(self.channels, row_values.T, strict=True):
            position = list(table).index(unpack_scalar(channel.label))
            table.isetitem(position, channel.restore_values(values, table.dtypes.iloc[position]).array)
        return table
