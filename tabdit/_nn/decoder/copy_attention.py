"""The copy mechanism: attention from a field to the earlier rows of its series."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from tabdit._nn.decoder.history import MASKED_LOGIT, RECENT_ROW_COUNT, HistoryFeatures, compare_hashes
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._program.model_spec import ModelSpec

COPY_KEY_SIZE = 16
# Below this fraction of selected series, copying their keys costs less than attending in all series.
_MAX_SPARSE_FRACTION = 0.4


@dataclass
class CopyDistribution:
    value_hashes: Tensor  # (rows, window), of the field's codes in the earlier rows
    logits: Tensor  # (rows, window)
    probabilities: Tensor  # (rows, window)
    log_odds: Tensor  # (rows,), of copying a code instead of generating a new one
    rows: RowSelection
    series_codes: Tensor  # (batch, window), of the field in the earlier rows
    series_tokens: Tensor

    @cached_property
    def tokens(self) -> Tensor:
        """(rows, window) first tokens of the field in the earlier rows."""
        return self.rows.gather_by_series(self.series_tokens)


class CopyAttention(nn.Module):
    """Scores earlier rows by content, by lag, and by the fields in which they match the current row.

    The `alpha` and `value` factors on its few scalar weights raise their effective learning rate.
    """

    def __init__(self, spec: ModelSpec, field_index: int, width: int, window: int, uses_phase: bool) -> None:
        super().__init__()
        self.field_index = field_index
        self.query_projection = nn.Linear(width, COPY_KEY_SIZE + RECENT_ROW_COUNT)
        self.lag_bias = nn.Parameter(torch.zeros(window + 1))
        is_match_feature = [field.is_match_feature for field in spec.fields]
        previous_row_weights = [0.0] * sum(is_match_feature)
        current_row_weights = [0.1] * sum(is_match_feature[:field_index])
        self.match_weights = nn.Parameter(torch.tensor(previous_row_weights + current_row_weights))
        self.phase_weight = nn.Parameter(torch.tensor(0.1)) if uses_phase else None

    def forward(
        self,
        hidden: Tensor,
        history: HistoryFeatures,
        rows: RowSelection,
        bounds: tuple[Tensor, Tensor] | None,
        is_excluded: Tensor | None = None,
    ) -> CopyDistribution:
        """Attend from (rows, width) `hidden` to the earlier codes within the (rows,) inclusive `bounds`.

        The (rows, window) mask `is_excluded` marks further earlier rows that must not be copied.
        """
        field = self.field_index
        row_history = history.row_history
        queries, repeat_weights = self.query_projection(hidden).split([COPY_KEY_SIZE, RECENT_ROW_COUNT], -1)
        logits = self._compute_logits(queries, history, rows)

        # A value from the last few rows can be more or less likely to recur: rent is not paid twice in a day.
        value_hashes = rows.gather_by_series(row_history.value_hashes[field])  # (rows, window)
        recent_hashes = rows.gather_selected(history.recent_hashes[field])  # (rows, RECENT_ROW_COUNT)
        for lag_hashes, weights in zip(recent_hashes.split(1, -1), repeat_weights.split(1, -1), strict=True):
            logits = logits.addcmul(compare_hashes(value_hashes, lag_hashes), weights, value=3)

        if bounds is not None:
            low, high = bounds
            history_codes = rows.gather_by_series(row_history.codes[field])
            is_out_of_bounds = (history_codes < low[:, None]) | (history_codes > high[:, None])
            logits = logits.masked_fill(is_out_of_bounds, MASKED_LOGIT)
        if is_excluded is not None:
            logits = logits.masked_fill(is_excluded, MASKED_LOGIT)
        probabilities = logits.softmax(-1)
        # This is logsumexp(logits), without a second pass of exponentials.
        with torch.no_grad():
            log_odds = logits.amax(-1) - probabilities.amax(-1).log()
        if logits.requires_grad:
            # The gradient of logsumexp is the softmax.
            mean_logits = torch.linalg.vecdot(logits, probabilities.detach())
            log_odds = log_odds + (mean_logits - mean_logits.detach())
        return CopyDistribution(
            value_hashes,
            logits,
            probabilities,
            log_odds,
            rows,
            row_history.codes[field],
            row_history.tokens[field],
        )

    def _compute_logits(self, queries: Tensor, history: HistoryFeatures, rows: RowSelection) -> Tensor:
        """Return the (rows, window) content, lag, match and phase logits of (rows, key size) `queries`."""
        keys = history.keys[self.field_index]
        copy_mask = history.row_history.copy_mask[self.field_index, :, None]
        matches = history.matches[: self.match_weights.shape[0]]
        has_one_row_per_series = keys.shape[0] == rows.total_count
        is_sparse = has_one_row_per_series and rows.selected_count < _MAX_SPARSE_FRACTION * rows.total_count
        if is_sparse:
            keys = rows.gather_selected(keys)
            copy_mask = rows.gather_selected(copy_mask)
            matches = matches.index_select(1, rows.get_indices(keys.device))
        else:
            queries = rows.scatter_selected(queries)

        lag_logits = history.causal_mask.add(self.lag_bias.take(history.lags), alpha=3)
        series_queries = queries.view(keys.shape[0], -1, COPY_KEY_SIZE)
        logits = (lag_logits + copy_mask).baddbmm_(series_queries, keys.mT, alpha=COPY_KEY_SIZE**-0.5)
        logits = torch.addmv(logits.flatten(), matches.flatten(1).T, self.match_weights, alpha=8)
        logits = logits.view(queries.shape[0], -1)
        if not is_sparse:
            logits = rows.gather_selected(logits)
        if self.phase_weight is None or history.event_history is None:
            return logits
        phase_scores = rows.gather_selected(history.event_history.phase_scores)
        return logits.addcmul(phase_scores, self.phase_weight, value=3)
