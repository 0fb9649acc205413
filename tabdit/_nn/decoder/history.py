"""The features of a series' earlier rows that the decoder reads besides its recurrent state."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tabdit._nn.decoder.periodic_hazard import EventHistory
from tabdit._program.arrays import get_table_like

# Indices into the last dimension of the summaries that RunningSummary returns.
SUMMARY_LAST = 0
SUMMARY_SECOND_LAST = 1
SUMMARY_MEAN = 2
SUMMARY_STD = 3
SUMMARY_VOLATILITY = 4
SUMMARY_SUPPORT = 5
SUMMARY_COUNT = 6

RECENT_ROW_COUNT = 3
# The decay per row of each moving average over the earlier rows. The first selects the previous row.
_LAG_DECAYS = np.array([0.0, 0.6, 0.9], np.float32)
LAG_WEIGHT_COUNT = len(_LAG_DECAYS)
MASKED_LOGIT = -1e4
# The largest prime that float32 represents exactly.
_FLOAT32_PRIME = 2**24 - 3


def hash_codes(codes: Tensor) -> Tensor:
    """Return float32 hashes of integer `codes`. They compare much faster, and collisions are negligible."""
    return (codes % _FLOAT32_PRIME).float()


def compare_hashes(left: Tensor, right: Tensor) -> Tensor:
    """Return 1.0 where the hashes are equal and 0.0 elsewhere, without a slow boolean intermediate."""
    return torch.eq(left, right, out=left.new_empty(0))


class RowHistory(NamedTuple):
    """The representations of rows that copy attention reads. Each is (fields, batch, rows)."""

    codes: Tensor
    tokens: Tensor
    normal_scores: Tensor
    value_hashes: Tensor
    copy_mask: Tensor  # MASKED_LOGIT for a code that must not be copied, and 0 for the others

    @classmethod
    def from_codes(
        cls, codes: Tensor, tokens: Tensor, normal_scores: Tensor, field_bounds: Tensor
    ) -> "RowHistory":
        """Mask the codes outside the (2, fields, 1, 1) `field_bounds`, which a rule can produce."""
        is_out_of_bounds = (codes < field_bounds[0]) | (codes > field_bounds[1])
        return cls(codes, tokens, normal_scores, hash_codes(codes), is_out_of_bounds * MASKED_LOGIT)


@dataclass
class HistoryFeatures:
    """The history of the current rows: one row per series in sampling, and a window of rows in training."""

    row_history: RowHistory
    keys: dict[int, Tensor]  # (batch, window, key size) for each field with copy attention
    lags: Tensor  # (rows, window); 0 where the history row does not precede the current row
    # (2 * match fields, batch * rows, window): per field, whether the predecessors of the two rows match, and
    # then whether the two rows do. A head reads only the entries of fields before its own.
    matches: Tensor
    summaries: Tensor  # (fields, batch * rows, SUMMARY_COUNT)
    event_history: EventHistory | None
    remaining_row_counts: Tensor | None = None  # (batch * rows,), from `count_remaining_rows`

    @cached_property
    def causal_mask(self) -> Tensor:
        return (self.lags == 0) * MASKED_LOGIT

    @cached_property
    def lag_weights(self) -> Tensor:
        """(rows * LAG_WEIGHT_COUNT, window) weights of the exponential moving averages."""
        decays = get_table_like(_LAG_DECAYS, self.lags)[:, None]
        lags = self.lags[:, None]
        return ((1 - decays) * decays ** (lags - 1).clamp(min=0) * (lags > 0)).flatten(0, 1)

    def average_earlier_rows(self, values: Tensor) -> Tensor:
        """Return (batch * rows, LAG_WEIGHT_COUNT, n) moving averages of (n, batch, window) `values`."""
        return (values @ self.lag_weights.T).view(len(values), -1, LAG_WEIGHT_COUNT).permute(1, 2, 0)

    @cached_property
    def recent_hashes(self) -> Tensor:
        """(fields, batch * rows, RECENT_ROW_COUNT) hashes at lags 1, 2, ...; NaN where there is no row."""
        recent_lags = torch.arange(1, RECENT_ROW_COUNT + 1, device=self.lags.device)
        has_lag = self.lags[:, None] == recent_lags[:, None]  # (rows, RECENT_ROW_COUNT, window)
        hashes = self.row_history.value_hashes[:, :, has_lag.long().argmax(-1)]
        return hashes.masked_fill(~has_lag.any(-1), torch.nan).flatten(1, 2)


class NextRowHistory(HistoryFeatures):
    """The history of one row per series, whose `lags` count down to 1."""

    @cached_property
    def recent_hashes(self) -> Tensor:
        hashes = self.row_history.value_hashes[..., -RECENT_ROW_COUNT:].flip(-1)
        missing_count = RECENT_ROW_COUNT - hashes.shape[-1]
        return F.pad(hashes, (0, missing_count), value=torch.nan) if missing_count else hashes


class RunningSummary:
    """Running statistics of each field's normal scores: the last two, mean, deviation and volatility."""

    def __init__(
        self, field_count: int, series_count: int, device: torch.device, uses_mean: bool = True
    ) -> None:
        self.uses_mean = uses_mean
        # The count, and the sums of the scores, of their squares and of their absolute differences.
        self.sums = torch.zeros(4, field_count, series_count, 1, device=device)
        self.last_two_scores = torch.zeros(field_count, series_count, 2, device=device)

    def select_series(self, series: slice | Tensor) -> None:
        self.sums = self.sums[:, :, series]
        self.last_two_scores = self.last_two_scores[:, series]

    def update_summaries(self, scores: Tensor, is_active: Tensor) -> Tensor:
        """Add (fields, batch, rows) `scores`, and return the SUMMARY_COUNT summaries after each row."""
        is_single_row = scores.shape[-1] == 1
        active_counts = is_active if is_single_row else is_active.cumsum(-1)
        if is_single_row:
            old_second_last, old_last = self.last_two_scores.chunk(2, -1)
            second_last = torch.where(is_active, old_last, old_second_last)
            last = torch.where(is_active, scores, old_last)
        else:
            # Pack each series' active scores after its last two. Inactive ones go to a final, unused slot.
            packed = torch.cat([self.last_two_scores, torch.zeros_like(scores), scores[..., :1]], -1)
            unused_slot = packed.shape[-1] - 1
            packed.scatter_(-1, torch.where(is_active, active_counts + 1, unused_slot), scores)
            second_last = packed.gather(-1, active_counts)
            last = packed.gather(-1, active_counts + 1)

        has_difference = is_active & (self.sums[0] + active_counts > 1)
        differences = (last - second_last).abs() * has_difference
        terms = torch.stack([is_active.to(scores.dtype), scores, scores**2, differences])
        sums = self.sums + (terms if is_single_row else terms.cumsum(-1))
        self.sums = sums[..., -1:]
        self.last_two_scores = torch.stack([second_last[..., -1], last[..., -1]], -1)

        count, score_sum, square_sum, difference_sum = sums
        divisor = count.clamp(min=1)
        mean = score_sum / divisor
        std = (square_sum / divisor - mean**2).clamp(min=0).sqrt()
        volatility = (difference_sum / (divisor - 1).clamp(min=1)).sqrt()
        support = 1 - 1 / (1 + count)
        return torch.stack([last, second_last, mean * self.uses_mean, std, volatility, support], -1)
