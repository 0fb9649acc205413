"""The imputer's input features. They describe cells directly, without the program's field encodings."""

from dataclasses import dataclass

import numpy as np

from tabdit._nn.imputer.empirical_cdf import EmpiricalCdf, to_normal_scores
from tabdit._program.cells import MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.vocabulary import Vocabulary

# An ordered column with more values is embedded by quantile bucket.
_MAX_EXACT_VALUES = 64
_BUCKET_COUNT = 16
_MAX_FEATURE_SCORE = 4.0
_EMPTY_VOCABULARY = Vocabulary((0,), (1,), 0, 0)


@dataclass
class CellFeatures:
    """Arrays of shape (rows, columns). The score and the token are 0 for a cell without a value."""

    cells: np.ndarray
    normal_scores: np.ndarray
    tokens: np.ndarray  # indices into an embedding table that all columns share

    def __getitem__(self, index: np.ndarray | slice | tuple) -> "CellFeatures":
        return CellFeatures(self.cells[index], self.normal_scores[index], self.tokens[index])

    def __setitem__(self, index: np.ndarray | slice | tuple, features: "CellFeatures") -> None:
        self.cells[index] = features.cells
        self.normal_scores[index] = features.normal_scores
        self.tokens[index] = features.tokens

    def apply_mask(self, is_observed: np.ndarray) -> "CellFeatures":
        """Return a copy in which the cells outside the broadcast mask `is_observed` are UNKNOWN."""
        cells = np.where(is_observed, self.cells, UNKNOWN)
        return CellFeatures(cells, self.normal_scores * is_observed, self.tokens * is_observed)


class ImputerFeaturizer:
    """Maps rows to feature columns: the table's columns, and then the time column's derived fields.

    The time column is represented by its delta from the previous row.
    """

    def __init__(self, spec: ModelSpec) -> None:
        steps = sorted(spec.program.steps, key=lambda step: step.column)
        self.time_column = spec.program.time_column
        self.column_count = len(steps)
        self._derived_fields = () if self.time_column is None else steps[self.time_column].derived_fields
        self.vocabularies = [_get_cell_vocabulary(spec, step) for step in steps]
        self.vocabularies += [spec.fields[derived.field].vocabulary for derived in self._derived_fields]
        self.feature_column_count = len(self.vocabularies)
        self.empirical_cdfs = [EmpiricalCdf(vocabulary) for vocabulary in self.vocabularies]
        self.is_nullable = np.array(
            [step.presence_field is not None for step in steps] + [False] * len(self._derived_fields)
        )
        token_counts = [
            _BUCKET_COUNT if _is_bucketed(vocabulary) else vocabulary.size for vocabulary in self.vocabularies
        ]
        self._token_offsets = np.cumsum([1, *token_counts]).tolist()
        self.token_count = self._token_offsets[-1]
        # The values of each column whose domain is small enough to enumerate.
        self.candidates = {
            step.column: vocabulary.token_starts
            for step, vocabulary in zip(steps, self.vocabularies, strict=False)
            if step.column != self.time_column and not vocabulary.bin_starts
        }

    def get_bucket_count(self, column: int) -> int:
        """Return the number of quantile buckets that replace the feature column's tokens, or 0."""
        return _BUCKET_COUNT * _is_bucketed(self.vocabularies[column])

    def get_feature_columns(self, column: int) -> list[int]:
        """Return the feature columns that are computed from the table's `column`."""
        if column == self.time_column:
            return [column, *range(self.column_count, self.feature_column_count)]
        return [column]

    def compute_features(
        self, cells: np.ndarray, previous_cells: np.ndarray, columns: list[int] | None = None
    ) -> CellFeatures:
        """Return the feature `columns`, by default all, of (rows, table columns) `cells`.

        `previous_cells` has the same shape, and holds the row before each row.
        """
        if columns is None:
            columns = list(range(self.feature_column_count))
        shape = (len(cells), len(columns))
        features = CellFeatures(
            np.empty(shape, np.int64), np.zeros(shape, np.float32), np.zeros(shape, np.int64)
        )
        for index, column in enumerate(columns):
            column_cells = self._compute_feature_cells(cells, previous_cells, column)
            features.cells[:, index] = column_cells
            rows = np.flatnonzero(is_finite(column_cells))
            values = column_cells[rows]
            vocabulary = self.vocabularies[column]
            if vocabulary.is_ordered:
                cdf = self.empirical_cdfs[column].compute_probability_below
                midranks = (cdf(values) + cdf(values + 1)) / 2
                scores = to_normal_scores(midranks)
                features.normal_scores[rows, index] = scores.clip(-_MAX_FEATURE_SCORE, _MAX_FEATURE_SCORE)
            if _is_bucketed(vocabulary):
                tokens = (midranks * _BUCKET_COUNT).astype(np.int64).clip(max=_BUCKET_COUNT - 1)
            else:
                tokens = vocabulary.to_tokens(values)
                is_in_vocabulary = tokens < vocabulary.size
                rows = rows[is_in_vocabulary]
                tokens = tokens[is_in_vocabulary]
            features.tokens[rows, index] = self._token_offsets[column] + tokens
        return features

    def _compute_feature_cells(
        self, cells: np.ndarray, previous_cells: np.ndarray, column: int
    ) -> np.ndarray:
        if column >= self.column_count:
            expression = self._derived_fields[column - self.column_count].expression
            return expression.evaluate(RowContext(cells, previous_cells, previous_cells, cells))
        column_cells = cells[:, column]
        if column == self.time_column:
            previous_times = previous_cells[:, column]
            has_delta = is_finite(column_cells) & is_finite(previous_times)
            return np.where(has_delta, column_cells - previous_times, UNKNOWN)
        is_missing = (column_cells < UNKNOWN) & self.is_nullable[column]
        return np.where(is_finite(column_cells), column_cells, np.where(is_missing, MISSING, UNKNOWN))


def _get_cell_vocabulary(spec: ModelSpec, step: ColumnStep) -> Vocabulary:
    if step.column == spec.program.time_column:
        return spec.time_delta_vocabulary or _EMPTY_VOCABULARY
    if not step.encodings:
        return _EMPTY_VOCABULARY
    field = step.cell_value_field
    return spec.fields[step.encodings[0].field if field is None else field].vocabulary


def _is_bucketed(vocabulary: Vocabulary) -> bool:
    return vocabulary.is_ordered and (bool(vocabulary.bin_starts) or vocabulary.size > _MAX_EXACT_VALUES)
