"""The input of the signal DiT: windows of channels, and of the fields that they are conditioned on."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tabdit._nn.inputs import ParentFeatures
from tabdit._program.cells import UNKNOWN, RowContext
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import FieldQuery

_VALUES_PER_TOKEN = 8
_MAX_WINDOW_TOKENS = 64
_CONTEXT_TOKENS = 16
# Each window size needs its own eigendecomposition, so sizes are rounded up to this many distinct ones.
_WINDOW_SIZE_COUNT = 8


class SignalLayout:
    """The sizes of a table's patches and windows, in rows."""

    def __init__(self, spec: ModelSpec) -> None:
        self.channel_count = len(spec.dense_columns)
        self.patch_rows = max(_VALUES_PER_TOKEN // self.channel_count, 1)
        series_tokens = -(-spec.length_classes.max_lengths[-1] // self.patch_rows)
        self.window_tokens = min(series_tokens, _MAX_WINDOW_TOKENS)
        self.window_rows = self.window_tokens * self.patch_rows
        # A window that starts mid-series begins with this many finished rows.
        self.context_rows = _CONTEXT_TOKENS * self.patch_rows
        self.stride = _MAX_WINDOW_TOKENS * self.patch_rows - self.context_rows
        self._size_unit = -(-self.window_tokens // _WINDOW_SIZE_COUNT) * self.patch_rows

    def count_windows(self, lengths: np.ndarray) -> np.ndarray:
        """Return the number of windows, `stride` rows apart, that cover series of (series,) `lengths`."""
        return (1 + -(-(lengths - self.window_rows).clip(min=0) // self.stride)) * (lengths > 0)

    def compute_window_sizes(self, remaining_rows: np.ndarray) -> np.ndarray:
        """Return the sizes of the windows that start (windows,) `remaining_rows` before their series ends."""
        return np.minimum(-(-remaining_rows // self._size_unit) * self._size_unit, self.window_rows)


@dataclass
class SignalWindows:
    """Windows of one size, which either all start their series or all continue it."""

    channels: Tensor  # (batch, rows, channels); 0 where not `is_continuous`
    cell_widths: Tensor  # (batch, rows, channels), the width of `digit_modulus` cells in the channel
    is_continuous: Tensor  # (batch, rows, channels); False for cells that the decoder alone samples
    tokens: Tensor  # (batch, rows, condition fields)
    normal_scores: Tensor  # (batch, rows, condition fields)
    start_positions: Tensor  # (batch,)
    lengths: Tensor  # (batch,) of the series
    parents: ParentFeatures
    context_rows: int  # 0 for windows that start their series

    def __len__(self) -> int:
        return len(self.channels)

    def __getitem__(self, windows: slice) -> "SignalWindows":
        batched = {name: value[windows] for name, value in vars(self).items() if name != "context_rows"}
        return replace(self, **batched)


def find_condition_fields(spec: ModelSpec) -> list[int]:
    """Return the fields that encode the other columns and their calendar parts, except constant ones."""
    dense_columns = {column.column for column in spec.dense_columns}
    fields = []
    for step in spec.program.steps:
        if step.column not in dense_columns:
            fields += [encoding.field for encoding in step.encodings]
            fields += [derived.field for derived in step.derived_fields]
    return [field for field in fields if spec.fields[field].vocabulary.size > 1]


def make_signal_windows(
    spec: ModelSpec,
    context: RowContext,
    start_positions: np.ndarray,
    lengths: np.ndarray,
    parents: ParentFeatures,
    context_rows: int,
) -> SignalWindows:
    """Encode the (batch * rows) rows of `context`. Those past the (batch,) series `lengths` are ignored."""
    queries: dict[int, FieldQuery] = {}
    spec.program.replay(context, lambda query: queries.setdefault(query.field, query))
    window_shape = (len(lengths), len(context.row) // len(lengths))
    is_row = ((start_positions[:, None] + np.arange(window_shape[1])) < lengths[:, None]).ravel()

    channels = np.zeros((len(is_row), len(spec.dense_columns)), np.float32)
    cell_widths = np.zeros_like(channels)
    is_continuous = np.zeros(channels.shape, bool)
    for index, column in enumerate(spec.dense_columns):
        query = queries[column.field]
        vocabulary = spec.fields[column.field].vocabulary
        is_continuous[:, index] = is_row & column.find_continuous_cells(query)
        # Cells beyond the privacy bounds must not reach the weights.
        cells = query.observed_codes.clip(vocabulary.low, vocabulary.high)
        channels[:, index] = column.to_channel(cells) * is_continuous[:, index]
        half_width = column.digit_modulus / 2
        cell_widths[:, index] = column.to_channel(cells + half_width) - column.to_channel(cells - half_width)

    condition_fields = find_condition_fields(spec)
    tokens = np.zeros((len(is_row), len(condition_fields)), np.int64)
    normal_scores = np.zeros(tokens.shape, np.float32)
    for index, field in enumerate(condition_fields):
        codes = np.where(is_row, queries[field].active_observed_codes, UNKNOWN)
        tokens[:, index] = spec.fields[field].vocabulary.to_tokens(codes)
        normal_scores[:, index] = spec.fields[field].vocabulary.to_normal_scores(codes)

    to_tensor = partial(torch.as_tensor, device=parents.tokens.device)
    return SignalWindows(
        channels=to_tensor(channels).unflatten(0, window_shape),
        cell_widths=to_tensor(cell_widths).unflatten(0, window_shape),
        is_continuous=to_tensor(is_continuous).unflatten(0, window_shape),
        tokens=to_tensor(tokens).unflatten(0, window_shape),
        normal_scores=to_tensor(normal_scores).unflatten(0, window_shape),
        start_positions=to_tensor(start_positions),
        lengths=to_tensor(lengths),
        parents=parents,
        context_rows=context_rows,
    )
