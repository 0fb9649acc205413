"""The description of a table from which its networks are built."""

from typing import Literal

import numpy as np
from msgspec import Struct

from tabdit._program.arrays import Array, get_namespace, to_integers
from tabdit._program.censoring import Censoring
from tabdit._program.dense_columns import DenseColumn
from tabdit._program.executor import Program
from tabdit._program.field_encodings import DeltaEncoding, FieldEncoding
from tabdit._program.paper_encodings import make_observed_query
from tabdit._program.predictors import Predictor
from tabdit._program.queries import FieldQuery
from tabdit._program.series_rules import ParentAggregate, SeriesRule
from tabdit._program.standardization import SeriesScaling
from tabdit._program.vocabulary import Vocabulary

# "view" is the role of a derived field.
FieldRole = Literal["value", "presence", "flag", "view"]

MIN_SERIES_FOR_POSITIONS = 10
# Every fourth series is promoted to the next length class, if it has at least 8 rows and that class's
# maximum is at most 1.6 times its length.
_PROMOTION_INTERVAL = 4
_MIN_PROMOTED_LENGTH = 8
_MAX_PROMOTION_RATIO = 1.6
_TOKEN_BLOCK_SPEEDUP = 16


class Field(Struct, frozen=True, forbid_unknown_fields=True):
    vocabulary: Vocabulary
    role: FieldRole
    uses_copy_attention: bool = False  # whether it attends to, and may copy from, earlier rows of its series
    is_match_feature: bool = False  # whether copy attention compares earlier rows with this one on it
    correlated_fields: tuple[int, ...] = ()  # earlier fields of the same row
    # For a presence or flag field that is regressed on its history: its own index, and related fields.
    indicator_fields: tuple[int, ...] = ()
    has_token_blocks: bool = False  # whether its softmax has two levels: a block of tokens, and one of those

    @property
    def logit_count(self) -> int:
        """The size of a full softmax that costs as much as this field's, in a row without constraints."""
        return self.vocabulary.size // _TOKEN_BLOCK_SPEEDUP if self.has_token_blocks else self.vocabulary.size

    is_tied: bool = False  # whether its logits are computed from the input embeddings of its categories

    @property
    def is_sampled(self) -> bool:
        return self.role != "view" and self.vocabulary.low < self.vocabulary.high


class LengthClasses(Struct, frozen=True, forbid_unknown_fields=True):
    """Ranges of series lengths. A class is sampled first, and each row's end flag selects a length in it."""

    min_lengths: tuple[int, ...]
    max_lengths: tuple[int, ...]
    series_counts: tuple[int, ...]

    def classify_lengths(self, lengths: np.ndarray) -> np.ndarray:
        """Return the training class of each of the (series,) `lengths`.

        Some series are promoted to the next class, so that the decoder learns to end a series at its
        time limit even if the class allows more rows.
        """
        max_lengths = np.array(self.max_lengths)
        classes = np.searchsorted(max_lengths[:-1], lengths)
        next_classes = np.minimum(classes + 1, len(max_lengths) - 1)
        is_near_next_class = max_lengths[next_classes] <= _MAX_PROMOTION_RATIO * lengths
        is_eligible = (lengths >= _MIN_PROMOTED_LENGTH) & is_near_next_class
        is_promoted = is_eligible & (np.arange(len(lengths)) % _PROMOTION_INTERVAL == 0)
        return np.where(is_promoted, next_classes, classes)

    def get_length_ranges(self, classes: Array) -> tuple[Array, Array]:
        return np.array(self.min_lengths)[classes], np.array(self.max_lengths)[classes]


class ModelSpec(Struct, frozen=True, forbid_unknown_fields=True):
    program: Program
    fields: tuple[Field, ...]  # the program's fields, followed by the end-of-series flag
    length_classes: LengthClasses
    # One per parent column or, if there are `parent_encodings`, one per field of those.
    parent_vocabularies: tuple[Vocabulary, ...]
    scalings: tuple[SeriesScaling, ...] = ()
    time_delta_vocabulary: Vocabulary | None = None  # of the time differences between consecutive rows
    # One per parent column if any column is encoded as several fields, and otherwise empty.
    parent_encodings: tuple[FieldEncoding, ...] = ()
    series_rules: tuple[SeriesRule, ...] = ()
    censoring: Censoring | None = None
    dense_columns: tuple[DenseColumn, ...] = ()  # in sampling order
    # Whether the rules allow a long series to be joined from segments that are sampled separately.
    allows_splicing: bool = False

    @property
    def is_series(self) -> bool:
        return self.length_classes.max_lengths[-1] > 1

    @property
    def series_count(self) -> int:
        """The number of training entities that had at least one row."""
        classes = zip(self.length_classes.series_counts, self.length_classes.max_lengths, strict=True)
        return sum(count for count, max_length in classes if max_length > 0)

    @property
    def is_position_free(self) -> bool:
        """Whether there are so few series that a row's date or position would let a network memorize it."""
        return self.is_series and self.series_count < MIN_SERIES_FOR_POSITIONS

    @property
    def date_field(self) -> int | None:
        """The field with the absolute time, as opposed to a time delta or a calendar part."""
        for step in self.program.steps:
            if step.column == self.program.time_column:
                return step.cell_value_field
        return None

    @property
    def rule_texts(self) -> list[str]:
        row_rule_texts = [rule.text for step in self.program.steps for rule in step.rules if rule.text]
        return row_rule_texts + [rule.text for rule in (*self.series_rules, *self.scalings)]

    @property
    def parent_aggregates(self) -> list[ParentAggregate]:
        return [rule for rule in self.series_rules if isinstance(rule, ParentAggregate)]

    @property
    def has_exact_lengths(self) -> bool:
        """Whether a series' length is fixed before its first row, instead of only its length class."""
        return any(rule.function != "first" for rule in self.parent_aggregates)

    def get_predictors(self, field: int) -> tuple[Predictor, ...]:
        """Return the predictors of the column whose cells `field` encodes, and that apply to that field."""
        return tuple(
            predictor
            for step in self.program.steps
            for predictor in step.predictors
            for encoding in step.encodings
            if isinstance(encoding, DeltaEncoding)
            and (encoding.base, encoding.field) == (predictor.base, field)
        )

    def encode_parent_cells(self, cells: np.ndarray) -> np.ndarray:
        """Convert (parents, columns) `cells` to (parents, len(parent_vocabularies)) codes."""
        if not self.parent_encodings:
            return cells
        codes = np.empty((len(cells), len(self.parent_vocabularies)), np.int64)

        def record_codes(query: FieldQuery) -> Array:
            codes[:, query.field] = query.active_observed_codes
            return codes[:, query.field]

        for encoding, column_cells in zip(self.parent_encodings, cells.T, strict=True):
            query = make_observed_query(encoding.field, column_cells)
            encoding.resolve_cells(np.zeros_like(column_cells), query, record_codes)
        return codes

    def make_end_query(
        self, row_counts: Array, min_lengths: Array, max_lengths: Array, lengths: Array | None = None
    ) -> FieldQuery:
        """Return the query for the flag that ends a series after `row_counts` rows.

        All arrays are (series,). `lengths` holds the observed lengths, or is None during generation.
        """
        xp = get_namespace(row_counts)
        return FieldQuery(
            field=len(self.fields) - 1,
            low=to_integers(row_counts >= max_lengths),
            high=to_integers(row_counts >= min_lengths),
            is_active=xp.ones_like(row_counts, dtype=xp.bool),
            is_observed=xp.full_like(row_counts, lengths is not None, dtype=xp.bool),
            observed_codes=xp.zeros_like(row_counts)
            if lengths is None
            else to_integers(row_counts >= lengths),
        )
