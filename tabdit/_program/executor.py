"""Convert field codes to cells, under the rules and the privacy bounds.

The networks see only fields: small integers that are generated one after another. Replaying a program on
observed rows yields their fields for training. Running it with a sampler as the callback generates new rows.
It uses the array API, and never branches on a cell's value, so tensors stay on their device.
"""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from tabdit._program.arrays import Array, clip_above, clip_below, get_namespace, to_integers
from tabdit._program.bounds import CellBounds, CellRestrictions
from tabdit._program.cell_filters import CellFilter, make_value_set_filter, move_to_allowed_cells
from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.expressions import Cell, Expression
from tabdit._program.field_encodings import FieldEncoding
from tabdit._program.predictors import Predictor
from tabdit._program.queries import CellCondition, FieldCallback, FieldQuery
from tabdit._program.rule import Rule, find_referenced_cells

# The codes of a presence field. 2 and 3 are negative and positive infinity.
PRESENCE_MISSING = 0
PRESENCE_FINITE = 1
MAX_PRESENCE_CODE = 3


def _encode_presence(cells: Array) -> Array:
    xp = get_namespace(cells)
    sentinel_codes = xp.where(cells == MISSING, PRESENCE_MISSING, cells - MISSING + PRESENCE_FINITE)
    return xp.where(is_finite(cells), PRESENCE_FINITE, sentinel_codes)


def _decode_sentinels(presence_codes: Array) -> Array:
    """Return the sentinel cell of each presence code, and MISSING for PRESENCE_FINITE."""
    return MISSING + clip_below(presence_codes - PRESENCE_FINITE, 0)


class DerivedField(Struct, frozen=True, forbid_unknown_fields=True):
    """A network input that is computed instead of sampled, such as a date's weekday."""

    expression: Expression
    field: int


class ColumnStep(Struct, frozen=True, forbid_unknown_fields=True):
    """The part of a program that generates one column's cell.

    Its fields are queried in this order: predictors, rule flags, presence, encodings, derived fields.
    """

    column: int
    rules: tuple[Rule, ...]
    # One per rule: the field that says whether an approximate rule applies, or None for an exact rule.
    flag_fields: tuple[int | None, ...]
    # The field that says whether the cell is finite, or None if it always is.
    presence_field: int | None
    # A row uses the first encoding whose base is finite. The last one's always is.
    encodings: tuple[FieldEncoding, ...]
    representable_range: tuple[int, int] = (-MAX_ABS_CELL, MAX_ABS_CELL)
    privacy_bounds: tuple[int, int] | None = None  # the range that the privacy policy releases
    derived_fields: tuple[DerivedField, ...] = ()
    predictors: tuple[Predictor, ...] = ()

    @property
    def cell_value_field(self) -> int | None:
        """The derived field with the cell itself, if the encodings hold only its difference from a base."""
        for derived in self.derived_fields:
            if derived.expression == Cell(self.column):
                return derived.field
        return None

    def fill_cell(
        self,
        context: RowContext,
        is_observed: Array,
        callback: FieldCallback,
        condition: CellCondition | None = None,
        *,
        is_time: bool,
        uses_privacy_bounds: bool,
    ) -> Array:
        """Generate this column of `context.row` in place, except where the (rows,) `is_observed` holds.

        Return the (rows,) mask of generated cells that exceed the limit of `compute_bounds`, or the last
        time that `condition` allows.
        """
        observed_cells = context.row[:, self.column]
        xp = get_namespace(observed_cells)
        all_rows = xp.ones_like(is_observed)
        for predictor in self.predictors:
            for field, expression in predictor.inputs:
                codes = expression.evaluate(context)
                callback(FieldQuery(field, codes, codes, is_finite(codes), all_rows, codes))
        low, high, required_presence, limit, filters = self.compute_bounds(
            context,
            is_observed,
            callback,
            condition,
            is_time=is_time,
            uses_privacy_bounds=uses_privacy_bounds,
        )
        if self.presence_field is None:
            cells = xp.full_like(observed_cells, MISSING)
            is_pending = all_rows
        else:
            presence_query = FieldQuery(
                self.presence_field,
                low=xp.where(required_presence == 1, PRESENCE_FINITE, PRESENCE_MISSING),
                high=xp.where(required_presence == 0, PRESENCE_MISSING, MAX_PRESENCE_CODE),
                is_active=all_rows,
                is_observed=is_observed,
                observed_codes=_encode_presence(observed_cells),
                logit_bias=condition.make_presence_bias(PRESENCE_FINITE) if condition else None,
            )
            presence_codes = callback(presence_query)
            cells = _decode_sentinels(presence_codes)
            is_pending = presence_codes == PRESENCE_FINITE

        for encoding in self.encodings:
            base = encoding.base.evaluate(context)
            has_base = is_finite(base)
            is_active = is_pending & has_base
            is_pending = is_pending & ~has_base
            logit_bias = condition.shift_logit_bias(base) if condition else None
            query = FieldQuery(encoding.field, low, high, is_active, is_observed, observed_cells, logit_bias)
            query.filters = filters
            resolved_cells = encoding.resolve_cells(base, query, callback)
            cells = xp.where(is_active, xp.minimum(xp.maximum(resolved_cells, low), high), cells)
        if filters and self.privacy_bounds is not None:
            cells = move_to_allowed_cells(filters, cells, low, high, is_finite(cells) & ~is_observed)
        exceeds_limit = cells > limit
        if condition is not None and condition.move_times is not None:
            moved_cells, is_exhausted = condition.move_times(cells, low, high)
            # The condition takes precedence over a maximum time delta: a daily series becomes weekly.
            is_after_end = moved_cells > self._compute_end_times(context, uses_privacy_bounds)
            exceeds_limit = xp.where(moved_cells == cells, exceeds_limit, is_after_end) | is_exhausted
            cells = moved_cells
        context.row[:, self.column] = xp.where(is_observed, observed_cells, cells)

        for derived in self.derived_fields:
            codes = derived.expression.evaluate(context)
            callback(FieldQuery(derived.field, codes, codes, is_finite(codes), all_rows, codes))
        return exceeds_limit & ~is_observed

    def compute_bounds(
        self,
        context: RowContext,
        is_observed: Array,
        callback: FieldCallback,
        condition: CellCondition | None,
        *,
        is_time: bool,
        uses_privacy_bounds: bool,
    ) -> CellRestrictions:
        """Combine `condition`, the rules and the privacy bounds. `callback` supplies the rule flags.

        After a series' first row, the upper bounds on its time are only a limit: a time beyond it ends
        the series. As a high bound, they would make the last rows accumulate just below it.
        """
        latest = context.latest[:, self.column]
        xp = get_namespace(latest)
        initial = self._make_initial_bounds(latest, condition)
        bounds, filters = self._apply_rules(initial, context, is_observed, callback, is_time)
        low, high, required_presence = bounds
        if condition is not None:
            filters += condition.filters
        is_subsequent_time = is_finite(latest) & is_time
        if self.privacy_bounds is not None:
            # Where rules put a cell entirely beyond a privacy bound, that bound is dropped. Otherwise, all
            # such cells would accumulate on the rule's own bound.
            privacy_low, privacy_high = self.privacy_bounds
            min_cells = xp.where(is_subsequent_time, latest, low)
            applies_high = (min_cells <= privacy_high) & uses_privacy_bounds
            high = xp.where(applies_high, clip_above(high, privacy_high), high)
            applies_low = (high >= privacy_low) & (~is_subsequent_time | uses_privacy_bounds)
            low = xp.where(applies_low, clip_below(low, privacy_low), low)
        limit = high
        low = clip_above(low, self.representable_range[1])
        if is_time:
            # A later observed time takes precedence over the minimum time delta.
            low = xp.minimum(low, initial.high)
        high = xp.where(is_subsequent_time, initial.high, xp.maximum(low, high))
        return CellRestrictions(low, high, required_presence, limit, tuple(filters))

    def _compute_end_times(self, context: RowContext, uses_privacy_bounds: bool) -> Array:
        """Return the (rows,) upper bounds on the time that do not depend on earlier rows."""
        bounds = self._make_initial_bounds(context.row[:, self.column], None)
        for rule in self.rules:
            if rule.is_exact and all(cell.source == "parent" for cell in find_referenced_cells(rule)):
                bounds = bounds.restrict_to_rule(rule, context)
        if self.privacy_bounds is None or not uses_privacy_bounds:
            return bounds.high
        privacy_high = self.privacy_bounds[1]
        return get_namespace(bounds.low).where(
            bounds.low <= privacy_high, bounds.high.clip(max=privacy_high), bounds.high
        )

    def _make_initial_bounds(self, template: Array, condition: CellCondition | None) -> CellBounds:
        """Return the bounds before any rule, with the shape of `template`."""
        min_cell, max_cell = self.representable_range
        if condition is None:
            xp = get_namespace(template)
            return CellBounds(
                xp.full_like(template, min_cell),
                xp.full_like(template, max_cell),
                xp.full_like(template, UNKNOWN),
            )
        return CellBounds(
            condition.low.clip(min_cell, max_cell),
            condition.high.clip(min_cell, max_cell),
            condition.required_presence,
        )

    def _apply_rules(
        self,
        bounds: CellBounds,
        context: RowContext,
        is_observed: Array,
        callback: FieldCallback,
        is_time: bool,
    ) -> tuple[CellBounds, list[CellFilter]]:
        """Apply the exact rules, then each approximate rule as its flag field says."""
        all_rows = get_namespace(is_observed).ones_like(is_observed)
        filters = []
        for rule, flag_field in zip(self.rules, self.flag_fields, strict=True):
            if flag_field is None:
                bounds = bounds.restrict_to_rule(rule, context)
                if rule.allowed_values is not None:
                    filters.append(make_value_set_filter(rule.allowed_values, context, all_rows))
        for rule, flag_field in zip(self.rules, self.flag_fields, strict=True):
            if flag_field is None:
                continue
            satisfying_bounds = bounds.restrict_to_rule(rule, context)
            violating_bounds = bounds.restrict_to_violation(rule, context)
            # The privacy bounds and the rules applied so far take precedence, and may force the flag.
            can_satisfy = self._is_feasible(bounds, satisfying_bounds, is_time)
            can_violate = self._is_feasible(bounds, violating_bounds, is_time)
            flag_query = FieldQuery(
                flag_field,
                low=to_integers(can_satisfy & ~can_violate),
                high=to_integers(can_satisfy),
                is_active=all_rows,
                is_observed=is_observed,
                observed_codes=to_integers(rule.is_satisfied(context)),
            )
            is_applied = callback(flag_query) == 1
            unapplied_bounds = violating_bounds.select_where(can_violate, bounds)
            bounds = satisfying_bounds.select_where(is_applied, unapplied_bounds)
            if rule.allowed_values is not None:
                filters.append(make_value_set_filter(rule.allowed_values, context, is_applied))
        return bounds, filters

    def _is_feasible(self, current: CellBounds, restricted: CellBounds, is_time: bool) -> Array:
        """Return where `restricted` is non-empty, keeps the presence, and does not newly leave the range."""
        min_cell, max_cell = self.privacy_bounds or self.representable_range
        is_low_in_range = (restricted.low <= max_cell) | (restricted.low == current.low) | is_time
        is_high_in_range = (restricted.high >= min_cell) | (restricted.high == current.high)
        presence = current.required_presence
        is_presence_compatible = (presence == UNKNOWN) | (presence == restricted.required_presence)
        return (
            (restricted.low <= restricted.high) & is_low_in_range & is_high_in_range & is_presence_compatible
        )


class Program(Struct, frozen=True, forbid_unknown_fields=True):
    """The steps that generate a row. Fields are numbered in the order in which they are queried."""

    steps: tuple[ColumnStep, ...]
    time_column: int | None = None

    @property
    def time_range(self) -> tuple[int, int] | None:
        """The privacy bounds of the time column. The upper one is the cutoff of the training series."""
        return next((step.privacy_bounds for step in self.steps if step.column == self.time_column), None)

    @property
    def searches_allowed_cells(self) -> bool:
        """Whether a rule restricts a number or a time to a set, which `fill_row` enforces in NumPy only."""
        return any(
            step.privacy_bounds is not None and rule.allowed_values is not None
            for step in self.steps
            for rule in step.rules
        )

    def mask_invalid_missing(self, cells: np.ndarray) -> np.ndarray:
        """Return (..., columns) `cells` with UNKNOWN for the sentinels in columns that are always finite."""
        steps = sorted(self.steps, key=lambda step: step.column)
        is_always_finite = np.array([step.presence_field is None for step in steps], bool)
        return np.where(is_always_finite & (cells < UNKNOWN), UNKNOWN, cells)

    def fill_row(
        self,
        context: RowContext,
        is_observed: Array,
        callback: FieldCallback,
        *,
        is_open_ended: bool = False,
        get_condition: Callable[[ColumnStep], CellCondition | None] = lambda _: None,
    ) -> Array:
        """Generate `context.row` in place, except where the (rows, columns) `is_observed` holds.

        Return the (rows,) mask of rows whose time is within its limit. If `is_open_ended`, only rules limit
        the time, and its upper privacy bound does not.
        """
        xp = get_namespace(context.row)
        is_within_time_limit = xp.ones(len(is_observed), dtype=xp.bool, device=context.row.device)
        for step in self.steps:
            is_time = step.column == self.time_column
            exceeds_limit = step.fill_cell(
                context,
                is_observed[:, step.column],
                callback,
                get_condition(step),
                is_time=is_time,
                uses_privacy_bounds=not (is_time and is_open_ended),
            )
            if is_time:
                is_within_time_limit = ~exceeds_limit
        return is_within_time_limit

    def replay(self, context: RowContext, callback: Callable[[FieldQuery], object]) -> None:
        """Run the program on fully observed rows, and pass each field's query to `callback`.

        The observed codes are fed back to the program, so the callback's result is ignored.
        """

        def get_observed_codes(query: FieldQuery) -> Array:
            callback(query)
            return query.active_observed_codes

        self.fill_row(context, np.broadcast_to(True, context.row.shape), get_observed_codes)
