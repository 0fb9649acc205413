"""Build a table's model specification from released descriptions. Nothing here reads real rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tabdit._encoding.length_classes import make_end_of_series_field
from tabdit._encoding.private.columns import ColumnDescription, make_categorical_vocabulary
from tabdit._encoding.private.series import RelativeVocabulary
from tabdit._program.cells import MAX_ABS_CELL
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.executor import ColumnStep, DerivedField, Program
from tabdit._program.expressions import Calendar, Cell, Constant, Sum
from tabdit._program.field_encodings import DeltaEncoding
from tabdit._program.model_spec import Field, FieldRole, LengthClasses, ModelSpec
from tabdit._program.rule import Rule
from tabdit._program.time_grid import MICROSECONDS_PER_DAY
from tabdit._program.vocabulary import Vocabulary

_DAYS_PER_WEEK = 7


@dataclass
class SpecBuilder:
    columns: Sequence[ColumnDescription]
    parent_columns: Sequence[ColumnDescription]
    length_classes: LengthClasses
    time_column: int | None = None
    time_encodings: Sequence[RelativeVocabulary] = ()
    _fields: list[Field] = field(default_factory=list)

    def build_spec(self, rules: Sequence[Rule], column_order: Sequence[int]) -> ModelSpec:
        steps = [
            self._build_step(column, tuple(rule for rule in rules if rule.column == column))
            for column in column_order
        ]
        empty_vocabulary = make_categorical_vocabulary([1])
        return ModelSpec(
            Program(tuple(steps), self.time_column),
            fields=(*self._fields, make_end_of_series_field(self.length_classes)),
            length_classes=self.length_classes,
            parent_vocabularies=tuple(
                column.vocabulary or empty_vocabulary for column in self.parent_columns
            ),
            time_delta_vocabulary=self.time_encodings[0][1] if self.time_encodings else None,
        )

    def _add_field(self, vocabulary: Vocabulary, role: FieldRole) -> int:
        self._fields.append(Field(vocabulary, role))
        return len(self._fields) - 1

    def _build_step(self, column: int, rules: tuple[Rule, ...]) -> ColumnStep:
        description = self.columns[column]
        metadata = description.codec.metadata
        vocabulary = description.vocabulary
        presence_field = (
            None if description.presence is None else self._add_field(description.presence, "presence")
        )
        if vocabulary is None:
            return ColumnStep(column, rules, (None,) * len(rules), presence_field, ())

        is_time = column == self.time_column
        relative_vocabularies = self.time_encodings if is_time else [(Constant(0), vocabulary)]
        encodings = [
            DeltaEncoding(base, self._add_field(codes, "value")) for base, codes in relative_vocabularies
        ]
        derived_fields = []
        if is_time:
            rules += (Rule("", column, low=Sum(((1, Cell(column, "latest")),))),)
            derived_fields = self._build_time_views(column, vocabulary, metadata)
        return ColumnStep(
            column,
            rules,
            (None,) * len(rules),
            presence_field,
            tuple(encodings),
            representable_range=metadata.representable_range or (-MAX_ABS_CELL, MAX_ABS_CELL),
            privacy_bounds=(vocabulary.low, vocabulary.high) if vocabulary.bin_starts else None,
            derived_fields=tuple(derived_fields),
        )

    def _build_time_views(
        self, column: int, vocabulary: Vocabulary, metadata: ColumnMetadata
    ) -> list[DerivedField]:
        """Allocate the fields from which later columns read the time and its weekday."""
        views = [DerivedField(Cell(column), self._add_field(vocabulary, "view"))]
        grid = metadata.time_grid
        if grid and grid.step_microseconds <= MICROSECONDS_PER_DAY:
            weekday_field = self._add_field(make_categorical_vocabulary([1] * _DAYS_PER_WEEK), "view")
            views.append(DerivedField(Calendar(Cell(column), grid, "weekday"), weekday_field))
        return views
