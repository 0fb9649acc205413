"""The per-series history that the recurrent decoder keeps during sampling."""

import torch
from torch import Tensor

from tabdit._nn.decoder.copy_attention import COPY_KEY_SIZE
from tabdit._nn.decoder.history import (
    SUMMARY_COUNT,
    HistoryFeatures,
    NextRowHistory,
    RowHistory,
    RunningSummary,
)
from tabdit._nn.decoder.periodic_hazard import HAZARD_COMPONENT_COUNT, EventHistory
from tabdit._nn.decoder.recurrent import RecurrentDecoder
from tabdit._program.cells import UNKNOWN, is_finite
from tabdit._program.model_spec import ModelSpec


def compute_cache_capacity(window: int, row_count: int) -> int:
    """Return the number of row slots per series. A spare quarter of a window makes shifts infrequent."""
    # Slot 0 is a padding row, so that the first row's attention has a key.
    return min(row_count + 1, window + window // 4)


class DecoderCache:
    """The last window of rows of each series, and running summaries of all its rows."""

    def __init__(self, decoder: RecurrentDecoder, spec: ModelSpec, series_count: int, row_count: int) -> None:
        device = decoder.field_bounds.device
        field_count = len(spec.fields)
        capacity = compute_cache_capacity(decoder.config.window, row_count)
        self.decoder = decoder
        self.max_history_rows = decoder.config.window - 1
        self.write_index = 1
        self.row_count = 0

        padding_codes = torch.full((field_count, 1, 1), UNKNOWN, device=device)
        inactive_tokens = padding_codes.new_tensor([field.vocabulary.size for field in spec.fields])
        padding_scores = torch.zeros_like(padding_codes, dtype=torch.float32)
        padding_row = RowHistory.from_codes(
            padding_codes, inactive_tokens[:, None, None], padding_scores, decoder.field_bounds
        )
        buffer_shape = (field_count, series_count, capacity)
        self.row_history = RowHistory(*(values.new_empty(buffer_shape) for values in padding_row))
        for buffer, values in zip(self.row_history, padding_row, strict=True):
            buffer[..., :1] = values
        # Each field's keys are contiguous, so that its attention reads no other field's. The product with a
        # query is faster if the rows are the innermost dimension.
        self.keys = torch.empty(
            len(decoder.copy_fields), series_count, COPY_KEY_SIZE, capacity, device=device
        ).mT
        self.keys[:, :, 0] = 0
        self.hazard_weights = torch.zeros(series_count, capacity, HAZARD_COMPONENT_COUNT, device=device)
        if decoder.periodic_hazard is None:
            padding_steps = padding_codes.new_empty(1, 1, 0)
        else:
            padding_steps = decoder.periodic_hazard.compute_time_steps(padding_codes[0])
        self.time_steps = padding_steps.repeat(series_count, capacity, 1)

        # (match fields, batch, history rows), between the last row and its history
        self.matches = torch.zeros(len(decoder.match_fields), series_count, 0, device=device)
        self.running_summary = RunningSummary(field_count, series_count, device, decoder.uses_running_mean)
        self.summaries = torch.zeros(field_count, series_count, 1, SUMMARY_COUNT, device=device)
        self.previous_embedding = torch.zeros(series_count, 1, decoder.config.width, device=device)

    def get_history(self, series_count: int) -> HistoryFeatures:
        """Return the history of the next row of the first `series_count` series.

        The caller fills the second half of `matches` as it samples the row's fields.
        """
        window = slice(max(self.write_index - self.max_history_rows, 0), self.write_index)
        window_size = window.stop - window.start
        keys = self.keys[:, :series_count, window]
        lags = torch.arange(window_size, 0, -1, device=keys.device)[None]
        events = None
        if (hazard := self.decoder.periodic_hazard) is not None:
            time_steps = self.time_steps[:series_count, window]
            previous_steps = time_steps[..., 0].amax(1, keepdim=True)
            component_weights = self.hazard_weights[:series_count, window]
            events = EventHistory(hazard, time_steps, component_weights, lags > 0, previous_steps)

        match_field_count, _, previous_window_size = self.matches.shape
        matches = keys.new_empty(2 * match_field_count, series_count, window_size)
        padding_size = window_size - previous_window_size
        if padding_size:
            matches[:match_field_count, :, :padding_size] = 0
        matches[:match_field_count, :, padding_size:] = self.matches[:, :series_count]
        row_history = RowHistory(*(buffer[:, :series_count, window] for buffer in self.row_history))
        summaries = self.summaries[:, :series_count, 0]
        field_keys = dict(zip(self.decoder.copy_fields, keys.unbind(), strict=True))
        return NextRowHistory(row_history, field_keys, lags, matches, summaries, events)

    def repeat_series(self, replica_count: int) -> None:
        """Tile the state of all series `replica_count` times along the batch dimension."""
        indices = torch.arange(len(self.previous_embedding), device=self.keys.device).repeat(replica_count)
        self.keys = self.keys[:, indices]
        self.hazard_weights = self.hazard_weights[indices]
        self.time_steps = self.time_steps[indices]
        self.previous_embedding = self.previous_embedding[indices]
        self.row_history = RowHistory(*(buffer[:, indices] for buffer in self.row_history))
        self.matches = self.matches[:, indices]
        self.summaries = self.summaries[:, indices]
        self.running_summary.select_series(indices)

    def append_row(
        self, row: RowHistory, embeddings: Tensor, matches: Tensor, time_steps: Tensor | None
    ) -> None:
        """Append one row to each of the first len(embeddings) series.

        `row` is (fields, batch, 1), `embeddings` is (batch, width), `matches` is (match fields, batch,
        history rows) and `time_steps` is (batch, 1 + month lags).
        """
        series_count = len(embeddings)
        if self.write_index == self.keys.shape[2]:
            self._shift_window_to_start()
        for buffer, values in zip(self.row_history, row, strict=True):
            buffer[:, :series_count, self.write_index] = values[..., 0]
        keys, hazard_weights = self.decoder.key_projection(embeddings).tensor_split(
            [-HAZARD_COMPONENT_COUNT], 1
        )
        field_keys = keys.unflatten(1, (self.keys.shape[0], COPY_KEY_SIZE)).transpose(0, 1)
        self.keys[:, :series_count, self.write_index] = field_keys
        if time_steps is not None:
            self.hazard_weights[:series_count, self.write_index] = hazard_weights
            self.time_steps[:series_count, self.write_index] = time_steps

        self.matches = matches
        self.running_summary.select_series(slice(series_count))
        if self.row_count < self.max_history_rows:
            self.matches[..., 0] = 0  # the padding row
        else:
            # Training never sums more than a window, so older rows decay to give the same mean age.
            self.running_summary.sums *= 1 - 2 / (self.max_history_rows + 1)
        self.summaries = self.running_summary.update_summaries(row.normal_scores, is_finite(row.codes))
        self.previous_embedding = embeddings[:, None]
        self.write_index += 1
        self.row_count += 1

    def _shift_window_to_start(self) -> None:
        for buffer in (*self.row_history, self.keys.mT, self.hazard_weights.mT, self.time_steps.mT):
            buffer[..., : self.max_history_rows] = buffer[..., -self.max_history_rows :].clone()
        self.write_index = self.max_history_rows
