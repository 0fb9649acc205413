"""The real rows as a private network's inputs. Each row's inputs depend only on its own entity."""

from typing import Protocol, cast

import numpy as np
import torch

from tabdit._data.encoded import EncodedTable
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.private.context import SeriesHistory
from tabdit._nn.private.model import PrivateLengthModel, PrivateTableModel
from tabdit._nn.private.network import FieldContext, RowBatch, RowNetwork
from tabdit._privacy import mechanisms
from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, is_finite
from tabdit._program.queries import FieldQuery, clip_bounds
from tabdit._program.segments import Segments

# The fraction of rows that train without the length and the dates of their series, as forecasts run.
_OPEN_ENDED_FRACTION = 0.15


class EntityDataset(Protocol):
    network: RowNetwork
    segments: Segments  # the rows of each entity
    expected_lengths: tuple[
        tuple[int, ...], tuple[int, ...]
    ]  # released: upper bounds, and their entity counts

    def make_batch(self, rows: np.ndarray) -> RowBatch: ...


def _compute_parent_bins(model: PrivateTableModel, table: EncodedTable) -> np.ndarray:
    return make_parent_tensors(model.spec, table.parents, torch.device("cpu")).tokens.numpy()


def _classify_lengths(model: PrivateTableModel, table: EncodedTable) -> np.ndarray:
    return np.searchsorted(model.spec.length_classes.max_lengths[:-1], table.lengths)


class LengthDataset:
    """One row for each entity: its parent and its length class."""

    def __init__(self, model: PrivateTableModel, table: EncodedTable) -> None:
        self._length_model = cast(PrivateLengthModel, model.length_model)
        self.network = self._length_model.network
        self.segments = Segments(np.ones_like(table.lengths))
        self.expected_lengths: tuple[tuple[int, ...], tuple[int, ...]] = ((1,), (1,))
        self._parent_bins = _compute_parent_bins(model, table)
        self._classes = _classify_lengths(model, table)

    def make_batch(self, rows: np.ndarray) -> RowBatch:
        context = self._length_model.parent_featurizer.compute_features(self._parent_bins[rows])
        bins = self._classes[None, rows]
        tokens = self._length_model.tokens.bin_tokens[bins]
        return RowBatch(
            torch.as_tensor(context), torch.as_tensor(bins), torch.as_tensor(tokens), [FieldContext()]
        )


class RowDataset:
    """The fields of a table's rows."""

    def __init__(self, model: PrivateTableModel, table: EncodedTable) -> None:
        spec = model.spec
        self._model = model
        self.network = model.network
        self.segments = table.segments
        self.expected_lengths = (spec.length_classes.max_lengths, spec.length_classes.series_counts)
        self._parent_bins = _compute_parent_bins(model, table)
        self._entity_indices = table.entity_indices
        self._positions = table.segments.positions
        self._is_open_ended = mechanisms.draw_secret_uniform(len(table.cells)) > 1 - _OPEN_ENDED_FRACTION
        class_lengths = np.array(spec.length_classes.max_lengths)[_classify_lengths(model, table)]
        self._max_lengths = np.maximum(class_lengths, table.lengths)

        # (fields, rows + 1); the last row is the one before each series.
        shape = (len(model.token_tables), len(table.cells) + 1)
        self._codes = np.full(shape, UNKNOWN)
        self._bins = np.zeros(shape, np.int32)
        self._is_target = np.zeros(shape, bool)
        self._bounds: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        spec.program.replay(table.compute_context(), self._record_field)
        scores = model.history_featurizer.quantize_scores(self._bins[:, :-1])
        self._score_sums = np.cumsum(scores, axis=1) - scores
        self._score_sums -= self._score_sums[:, table.series_starts[self._entity_indices]]

    def _record_field(self, query: FieldQuery) -> None:
        field = query.field
        tokens = self._model.token_tables[field]
        vocabulary = tokens.vocabulary
        codes = query.active_observed_codes
        # A missing time in a column without a presence field gives an arbitrary difference from its base.
        codes = np.where((codes >= -MAX_ABS_CELL) & (codes <= MAX_ABS_CELL), codes, UNKNOWN)
        self._codes[field, :-1] = codes
        self._bins[field] = vocabulary.to_tokens(self._codes[field])
        is_target = self._bins[field, :-1] < vocabulary.size
        if field in self._model.bounded_fields:
            low, high = self._bounds[field] = clip_bounds(
                query.low, query.high, (vocabulary.low, vocabulary.high)
            )
            clipped_codes = codes.clip(vocabulary.low, vocabulary.high)
            is_target &= is_finite(codes) & (low <= clipped_codes) & (clipped_codes <= high) & (low < high)
        self._is_target[field, :-1] = is_target

    def make_batch(self, rows: np.ndarray) -> RowBatch:
        model = self._model
        entity_indices = self._entity_indices[rows]
        positions = self._positions[rows]
        previous_rows = np.where(positions > 0, rows - 1, -1)
        history = SeriesHistory(
            positions,
            self._max_lengths[entity_indices],
            self._is_open_ended[rows],
            self._codes.take(previous_rows, 1),
            self._bins.take(previous_rows, 1),
            self._score_sums.take(rows, 1),
        )
        bins = self._bins.take(rows, 1)
        classes = np.empty(bins.shape, np.int64)
        contexts = []
        for field, tokens in enumerate(model.token_tables):
            bounds = self._bounds.get(field)
            context = model.make_field_context(field, history, bounds and (bounds[0][rows], bounds[1][rows]))
            classes[field] = tokens.bin_tokens[bins[field]]
            if context.can_repeat is not None:
                is_repeat = context.can_repeat.numpy() & (
                    self._codes[field, rows] == history.previous_codes[field]
                )
                classes[field, is_repeat] = tokens.size
            contexts.append(context)
        classes[~self._is_target.take(rows, 1)] = -1
        context_features = model.compute_context(self._parent_bins[entity_indices], history)
        return RowBatch(context_features, torch.as_tensor(bins), torch.as_tensor(classes), contexts)
