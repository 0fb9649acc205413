"""Build a table's program: for each column, the reference values and the fields that encode its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._config import Config
from tabdit._encoding.calendar_effects import find_calendar_effects
from tabdit._encoding.month_days import has_day_of_month_effect, has_monthly_pattern
from tabdit._encoding.paper_encodings import fit_paper_encoding
from tabdit._encoding.predictors import PredictorSearch, allocate_predictor_fields
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.row_blocks import RowBlocks
from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, RowContext, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.executor import ColumnStep, DerivedField, Program
from tabdit._program.expressions import Calendar, Cell, Constant, Expression, Sum
from tabdit._program.field_encodings import DeltaEncoding, FieldEncoding, PeriodOffsetEncoding, TimeBias
from tabdit._program.model_spec import MIN_SERIES_FOR_POSITIONS, FieldRole
from tabdit._program.rule import Rule
from tabdit._program.series_rules import ParentAggregate
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, CalendarPart
from tabdit._program.vocabulary import Vocabulary
from tabdit._rules.units import convert_to_grid

# A reference value is used if subtracting it reduces the interdecile range below this ratio.
_MAX_SPREAD_RATIO = 0.5
# A reference value with fewer distinct values acts as a category, which the decoder already sees.
_MIN_DISTINCT_REFERENCE_VALUES = 10
# A monotonic column has one reference value in later rows, and may have another in the first row.
_MAX_REFERENCE_VALUES = 2
_MIN_REGULAR_DELTA_FRACTION = 0.6
_CALENDAR_PARTS: tuple[CalendarPart, ...] = ("weekday", "day", "month", "hour")
# Instants in microseconds that cannot overflow int64 arithmetic: 70,000 years either side of 1970.
_INSTANT_RANGE = np.array([-MAX_ABS_CELL, MAX_ABS_CELL])
# The vocabulary of a derived field whose codes only the time bias reads, and which embeds no information.
_BASE_VOCABULARY = Vocabulary(
    exact_values=(MAX_ABS_CELL,), token_counts=(1,), low=MAX_ABS_CELL, high=MAX_ABS_CELL
)


@dataclass
class FieldDescription:
    """The inputs needed to fit one field's vocabulary."""

    role: FieldRole
    column: int
    is_ordered: bool = False
    # If the field holds the cell itself, the width of the column's privacy bounds.
    range_width: int = MAX_ABS_CELL
    # No training row uses a fallback field, but a sampled row may, since its parent can lack a date.
    is_fallback: bool = False
    fixed_vocabulary: Vocabulary | None = None  # set if the encoding determines the vocabulary


@dataclass
class ProgramBuilder:
    """Builds a table's program, and records a description of each field that it allocates."""

    context: RowContext
    privacy_units: np.ndarray  # (rows,)
    column_metadata: Sequence[ColumnMetadata]
    parent_metadata: Sequence[ColumnMetadata]
    policy: PrivacyPolicy
    config: Config = field(default_factory=Config)
    is_time_monotonic: bool = True  # whether the program forbids decreasing times
    row_blocks: RowBlocks | None = None
    fields: list[FieldDescription] = field(default_factory=list)
    # By column, the (rows,) privacy units that count as support for its values.
    column_privacy_units: dict[int, np.ndarray] = field(default_factory=dict)

    def build_program(
        self,
        rules: Sequence[Rule],
        column_order: Sequence[int],
        time_column: int | None,
        aggregates: Sequence[ParentAggregate] = (),
    ) -> Program:
        steps: list[ColumnStep] = []
        search = PredictorSearch(self.context, self.column_metadata, self.parent_metadata, self.policy)
        for column in column_order:
            is_time = column == time_column
            privacy_units = self.privacy_units
            if self.row_blocks:
                cells = self.context.row[:, column]
                metadata = self.column_metadata[column]
                privacy_units = self.row_blocks.assign_column_units(cells, metadata, is_time=is_time)
            self.column_privacy_units[column] = privacy_units
            column_rules = tuple(rule for rule in rules if rule.column == column)
            first_field = len(self.fields)
            step = self._build_step(column, column_rules, is_time)
            if not is_time and self.config.decoder == "recurrent" and self.config.numbers == "exact":
                predictors = search.find_predictors(
                    step, [earlier.column for earlier in steps], privacy_units
                )
                if predictors:
                    # Predictors depend on the step's encodings, but their fields precede the step's.
                    del self.fields[first_field:]
                    predictors = allocate_predictor_fields(
                        predictors, partial(self._add_field, "view", column)
                    )
                    step = replace(self._build_step(column, column_rules, is_time), predictors=predictors)
            steps.append(step)
        # The imputer computes the time's derived fields without a parent, so they cannot read one.
        if aggregates and steps[-1].column != time_column:
            distance_fields = tuple(self._build_distance_fields(aggregates))
            steps[-1] = replace(steps[-1], derived_fields=steps[-1].derived_fields + distance_fields)
        return Program(tuple(steps), time_column)

    def _build_distance_fields(self, aggregates: Sequence[ParentAggregate]) -> Iterator[DerivedField]:
        """Allocate the distance from each aggregated cell to its parent's value, for later rows to read."""
        for aggregate in aggregates:
            if aggregate.column is not None and aggregate.function not in ("first", "sum"):
                distance = Sum(((1, aggregate.value), (-1, Cell(aggregate.column))))
                yield DerivedField(distance, self._add_field("view", aggregate.column, is_ordered=True))

    def _add_field(self, role: FieldRole, column: int, *, is_ordered: bool = False) -> int:
        """Allocate a field and return its index."""
        self.fields.append(FieldDescription(role, column, is_ordered))
        return len(self.fields) - 1

    def _build_step(self, column: int, rules: tuple[Rule, ...], is_time: bool) -> ColumnStep:
        metadata = self.column_metadata[column]
        cells = self.context.row[:, column]
        has_value = is_finite(cells)
        privacy_units = self.column_privacy_units[column][has_value]
        flag_fields = tuple(None if rule.is_exact else self._add_field("flag", column) for rule in rules)
        presence_field = None if has_value.all() else self._add_field("presence", column)
        # A column in which too few privacy units have any value is sampled as missing.
        if presence_field is not None and not self.policy.has_support(privacy_units):
            return ColumnStep(column, rules, flag_fields, presence_field, ())
        if metadata.kind in ("category", "identifier"):
            encoding = DeltaEncoding(Constant(0), self._add_field("value", column))
            return ColumnStep(column, rules, flag_fields, presence_field, (encoding,))

        formula_bases = [rule.base for rule in rules if rule.base is not None]
        low, high = self.policy.estimate_bounds(cells[has_value], privacy_units)
        encodings = self._choose_encodings(column, rules, formula_bases, is_time)
        if low < high:
            self.fields[encodings[-1].field].range_width = high - low
        is_identity_encoding = len(encodings) == 1 and isinstance(encodings[0], DeltaEncoding)
        derived_fields = self._build_derived_fields(column, is_time, is_identity_encoding)
        if is_time and self.is_time_monotonic:
            order_rules = self._build_time_order_rules(column, encodings)
            rules += order_rules
            flag_fields += (None,) * len(order_rules)
        return ColumnStep(
            column,
            rules,
            flag_fields,
            presence_field,
            encodings,
            representable_range=_compute_representable_range(metadata),
            privacy_bounds=(low, high) if is_time or not formula_bases else None,
            derived_fields=derived_fields,
        )

    def _build_time_order_rules(self, column: int, encodings: Sequence[FieldEncoding]) -> tuple[Rule, ...]:
        """Return rules that put a time at least the minimum supported delta after each reference value."""
        cells = self.context.row[:, column]
        bases = [Cell(column, "latest"), *(encoding.base for encoding in encodings[:-1])]
        rules = []
        for base in dict.fromkeys(bases):
            base_cells = base.evaluate(self.context)
            has_delta = is_finite(cells) & is_finite(base_cells)
            min_delta = 0
            if has_delta.any():
                deltas = (cells - base_cells)[has_delta]
                privacy_units = self.column_privacy_units[column][has_delta]
                min_delta, _ = self.policy.estimate_bounds(deltas, privacy_units)
            rules.append(Rule("", column, low=Sum(((1, base),), min_delta)))
        return tuple(rules)

    def _choose_encodings(
        self, column: int, rules: Sequence[Rule], formula_bases: list[Expression], is_time: bool
    ) -> tuple[FieldEncoding, ...]:
        """Return the column's encodings in order of priority. The last has the constant base 0."""
        cells = self.context.row[:, column]
        is_pending = is_finite(cells)
        if self.config.dates == "calendar" and (is_time or self.column_metadata[column].time_grid):
            return (self._build_encoding(column, Constant(0), is_pending),)

        is_paced = is_time and self._should_pace_times(column)
        encodings = []
        required_bases = [Cell(column, "latest")] if is_time else formula_bases
        for base in required_bases:
            is_selected = is_pending & is_finite(base.evaluate(self.context))
            if is_selected.any():
                encodings.append(self._build_encoding(column, base, is_selected, is_paced))
            is_pending = is_pending & ~is_selected
        candidates = list(self._iter_reference_values(column, rules, is_time))
        for _ in range(_MAX_REFERENCE_VALUES):
            reference = self._choose_reference_value(cells, is_pending, candidates)
            if reference is None:
                break
            is_selected = is_pending & is_finite(reference.evaluate(self.context))
            encodings.append(self._build_encoding(column, reference, is_selected, is_paced))
            is_pending = is_pending & ~is_selected
        return (*encodings, self._build_encoding(column, Constant(0), is_pending, is_paced))

    def _should_pace_times(self, column: int) -> bool:
        """Return whether the time deltas are irregular, in enough series for the decoder to see lengths."""
        times = self.context.row[:, column]
        latest_times = self.context.latest[:, column]
        deltas = (times - latest_times)[is_finite(times) & is_finite(latest_times)]
        series_count = (self.context.previous[:, column] == UNKNOWN).sum()
        return (
            series_count >= MIN_SERIES_FOR_POSITIONS and len(deltas) > 0 and not _has_regular_deltas(deltas)
        )

    def _iter_reference_values(
        self, column: int, rules: Sequence[Rule], is_time: bool
    ) -> Iterator[Expression]:
        """Yield the candidate reference values: the rules' bounds and, for times, the parent's dates."""
        metadata = self.column_metadata[column]
        for rule in rules:
            yield from (bound for bound in (rule.low, rule.high) if bound is not None)
        for index, parent_column in enumerate(self.parent_metadata):
            if not parent_column.time_grid:
                continue
            parent_cell = Cell(index, "parent")
            if metadata.time_grid:
                if converted := convert_to_grid(parent_cell, parent_column, metadata):
                    yield converted
            elif is_time and metadata.step == 1:
                yield Calendar(parent_cell, parent_column.time_grid, "year")

    def _choose_reference_value(
        self, cells: np.ndarray, is_pending: np.ndarray, candidates: list[Expression]
    ) -> Expression | None:
        """Return the candidate that most reduces the spread of the (rows,) `cells` where `is_pending`."""
        best_candidate = None
        best_gain = 0.0
        for candidate in candidates:
            base_cells = candidate.evaluate(self.context)
            has_delta = is_pending & is_finite(base_cells)
            if len(pd.unique(self.privacy_units[has_delta])) < 2 * self.policy.min_support:
                continue
            if len(pd.unique(base_cells[has_delta])) < _MIN_DISTINCT_REFERENCE_VALUES:
                continue
            # Half a grid step keeps the ratio finite and positive for constant values.
            delta_spread = _compute_interdecile_range((cells - base_cells)[has_delta]) + 0.5
            cell_spread = _compute_interdecile_range(cells[has_delta]) + 0.5
            spread_ratio = delta_spread / cell_spread
            gain = -np.log(spread_ratio) * has_delta.sum()
            if spread_ratio < _MAX_SPREAD_RATIO and gain > best_gain:
                best_candidate = candidate
                best_gain = gain
        return best_candidate

    def _build_encoding(
        self, column: int, base: Expression, is_selected: np.ndarray, is_paced: bool = False
    ) -> FieldEncoding:
        """Allocate the fields that encode the column relative to `base` in the (rows,) selection."""
        metadata = self.column_metadata[column]
        cells = self.context.row[is_selected, column]
        deltas = cells - base.evaluate(self.context)[is_selected]
        privacy_units = self.column_privacy_units[column][is_selected]
        delta_encoding = DeltaEncoding(base, len(self.fields))
        if fitted := fit_paper_encoding(
            self.config, metadata, delta_encoding, deltas, privacy_units, self.policy
        ):
            paper_encoding, vocabularies = fitted
            for vocabulary in vocabularies:
                self.fields.append(FieldDescription("value", column, fixed_vocabulary=vocabulary))
            return paper_encoding

        time_bias = self._build_time_bias(column, base, is_selected, deltas, is_paced)
        first_field = self._add_field("value", column, is_ordered=True)
        delta_encoding = DeltaEncoding(base, first_field, time_bias)
        if not is_selected.any():
            self.fields[first_field].is_fallback = True
            return delta_encoding
        grid = metadata.time_grid
        if grid is None or _has_regular_deltas(deltas):
            return delta_encoding
        if grid.unit in ("month", "business_day") or grid.step_microseconds > MICROSECONDS_PER_DAY:
            return delta_encoding
        if grid.step_microseconds < MICROSECONDS_PER_DAY:
            offset_field = self._add_field("value", column, is_ordered=True)
            delta_field = None
            if not isinstance(base, Constant):
                delta_field = self._add_field("value", column, is_ordered=True)
            return PeriodOffsetEncoding(base, first_field, grid, "day", offset_field, delta_field, time_bias)
        if has_monthly_pattern(cells, grid, self.privacy_units[is_selected]):
            offset_field = self._add_field("value", column, is_ordered=True)
            return PeriodOffsetEncoding(base, first_field, grid, "month", offset_field, time_bias=time_bias)
        return delta_encoding

    def _build_time_bias(
        self, column: int, base: Expression, is_selected: np.ndarray, deltas: np.ndarray, is_paced: bool
    ) -> TimeBias | None:
        """Return the bias of the encoding of the (rows,) selection, and allocate the field of its base."""
        grid = self.column_metadata[column].time_grid
        if self.config.decoder != "recurrent" or not (grid or is_paced) or not len(deltas):
            return None
        privacy_units = self.column_privacy_units[column][is_selected]
        if not self.policy.has_support(privacy_units[deltas != np.median(deltas)]):
            return None
        calendar_parts: tuple[CalendarPart, ...] = ()
        if grid is not None:
            cells = self.context.row[is_selected, column]
            calendar_parts = find_calendar_effects(cells, grid, privacy_units, self.policy)
        if not (calendar_parts or is_paced):
            return None
        if isinstance(base, Constant):
            return TimeBias(grid, calendar_parts, is_paced) if base == Constant(0) else None
        self.fields.append(FieldDescription("view", column, fixed_vocabulary=_BASE_VOCABULARY))
        return TimeBias(grid, calendar_parts, is_paced, base_field=len(self.fields) - 1)

    def _build_derived_fields(
        self, column: int, is_time: bool, is_identity_encoding: bool
    ) -> tuple[DerivedField, ...]:
        """Allocate the computed fields: the cell itself, if no field holds it, and its calendar parts."""
        cell = Cell(column)
        derived_fields = []
        if not is_identity_encoding:
            derived_fields.append(DerivedField(cell, self._add_field("view", column, is_ordered=True)))
        grid = self.column_metadata[column].time_grid
        if grid is None:
            return tuple(derived_fields)

        parts = list(_CALENDAR_PARTS)
        series_count = (self.context.previous[:, column] == UNKNOWN).sum()
        # With few series, month and day nearly identify a row, which invites memorization.
        has_few_series = is_time and series_count < MIN_SERIES_FOR_POSITIONS
        if has_few_series and not has_day_of_month_effect(self.context.row, column, grid):
            parts.remove("day")
        for part in parts:
            expression = Calendar(cell, self.column_metadata[column].calendar_grid, part)
            values = expression.evaluate(self.context)
            if len(pd.unique(values[values != UNKNOWN])) > 1:
                derived_fields.append(DerivedField(expression, self._add_field("view", column)))
        return tuple(derived_fields)


def _compute_representable_range(metadata: ColumnMetadata) -> tuple[int, int]:
    """Return the range of cells that fit both the column's dtype and int64 calendar arithmetic."""
    low, high = metadata.representable_range or (-MAX_ABS_CELL, MAX_ABS_CELL)
    if metadata.time_grid and metadata.time_grid.unit != "ns":
        earliest, latest = metadata.time_grid.round_down_to_index(_INSTANT_RANGE).tolist()
        return max(low, earliest), min(high, latest)
    return low, high


def _compute_interdecile_range(values: np.ndarray) -> float:
    lower_decile, upper_decile = np.quantile(values, [0.1, 0.9])
    return float(upper_decile - lower_decile)


def _has_regular_deltas(deltas: np.ndarray) -> bool:
    """Return whether most of the (rows,) time `deltas` equal one positive value."""
    median = np.median(deltas)
    return bool(median > 0 and np.mean(deltas == median) > _MIN_REGULAR_DELTA_FRACTION)
