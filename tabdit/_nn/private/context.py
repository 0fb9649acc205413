"""The features of a row's parent, its position and its series so far, for training and sampling alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabdit._nn.private.tokens import TokenTable
from tabdit._program.cells import UNKNOWN, is_finite
from tabdit._program.model_spec import ModelSpec

_MAX_PARENT_CATEGORIES = 24
_MAX_PREVIOUS_CATEGORIES = 8
_POSITION_FEATURE_COUNT = 8
_LOG_LENGTH_SCALE = 0.4
# Normal scores are summed as integers in this unit, so that a series' sums have no rounding error.
_SCORE_UNIT = 2**-10


@dataclass
class SeriesHistory:
    """The state of each row's series before that row."""

    positions: np.ndarray  # (rows,)
    max_lengths: np.ndarray  # (rows,) of the length class
    # (rows,) whether the series may outlast the training data, so that its length and its dates are masked
    is_open_ended: np.ndarray
    previous_codes: np.ndarray  # (fields, rows); UNKNOWN in a first row
    previous_bins: np.ndarray  # (fields, rows)
    score_sums: np.ndarray  # (fields, rows) of `quantize_scores` over the earlier rows


class ParentFeaturizer:
    def __init__(self, spec: ModelSpec) -> None:
        self._tables = []
        for vocabulary in spec.parent_vocabularies:
            features = TokenTable(vocabulary).make_input_features(_MAX_PARENT_CATEGORIES)
            is_missing = np.arange(len(features)) == vocabulary.size
            self._tables.append(np.column_stack([features, is_missing]))
        self.size = 1 + sum(table.shape[1] for table in self._tables)

    def compute_features(self, parent_bins: np.ndarray) -> np.ndarray:
        """Convert (rows, parent columns) bins to (rows, size) features, of which the first is constant."""
        blocks = [table.take(bins, 0) for table, bins in zip(self._tables, parent_bins.T, strict=True)]
        return np.column_stack([np.full(len(parent_bins), 2, np.float32), *blocks])


class HistoryFeaturizer:
    def __init__(self, spec: ModelSpec, token_tables: Sequence[TokenTable]) -> None:
        self._token_tables = token_tables
        self._previous_tables = [
            tokens.make_input_features(_MAX_PREVIOUS_CATEGORIES, has_basis=False) for tokens in token_tables
        ]
        self._time_field = spec.date_field
        self._ordered_fields = [
            field
            for field, tokens in enumerate(token_tables)
            if tokens.is_ordered and field != self._time_field
        ]
        self._max_position = spec.length_classes.max_lengths[-1]
        self._time_deltas = TokenTable(spec.time_delta_vocabulary) if spec.time_delta_vocabulary else None
        previous_size = sum(table.shape[1] for table in self._previous_tables)
        self.size = _POSITION_FEATURE_COUNT + previous_size + len(self._ordered_fields)

    def quantize_scores(self, bins: np.ndarray) -> np.ndarray:
        """Return the integer normal scores of (fields, rows) `bins`."""
        scores = np.zeros(bins.shape, np.int64)
        for field in self._ordered_fields:
            scores[field] = np.rint(self._token_tables[field].bin_scores / _SCORE_UNIT)[bins[field]]
        return scores

    def compute_features(self, history: SeriesHistory) -> np.ndarray:
        """Return the (rows, size) features."""
        positions = history.positions
        remaining_counts = (history.max_lengths - positions).clip(min=1)
        is_bounded = ~history.is_open_ended
        length_features = [
            remaining_counts == 1,
            _LOG_LENGTH_SCALE * np.log(remaining_counts),
            _LOG_LENGTH_SCALE * np.log(positions + remaining_counts),
            positions / (positions + remaining_counts),
            self._compute_pace_scores(history, remaining_counts),
        ]
        position_features = [
            positions == 0,
            history.is_open_ended,
            _LOG_LENGTH_SCALE * np.log1p(positions.clip(max=self._max_position)),
            *(feature * is_bounded for feature in length_features),
        ]
        previous_features = [
            table.take(bins, 0)
            for table, bins in zip(self._previous_tables, history.previous_bins, strict=True)
        ]
        mean_scores = history.score_sums[self._ordered_fields] * (_SCORE_UNIT / positions.clip(min=1))
        if self._time_field is not None:
            previous_features[self._time_field] *= is_bounded[:, None]
        blocks = [np.transpose(position_features), *previous_features, mean_scores.T]
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def _compute_pace_scores(self, history: SeriesHistory, remaining_counts: np.ndarray) -> np.ndarray:
        """Return the normal score of the time delta that divides the remaining time among the rows."""
        if self._time_field is None or self._time_deltas is None:
            return np.zeros(len(remaining_counts))
        times = history.previous_codes[self._time_field]
        end_time = self._token_tables[self._time_field].vocabulary.high
        deltas = np.where(is_finite(times), (end_time - times) // (remaining_counts + 1), UNKNOWN)
        return self._time_deltas.bin_scores[self._time_deltas.vocabulary.to_tokens(deltas)]
