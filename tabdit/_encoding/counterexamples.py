"""Find the rows of a full table that would change a specification built on a subsample."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._data.encoded import EncodedTable
from tabdit._data.store import iter_blocks
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.streaming import SupportCounter, TopKByEntity
from tabdit._program.cells import POWERS_OF_TEN, RowContext, compute_magnitude, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.executor import ColumnStep, Program
from tabdit._program.model_spec import ModelSpec
from tabdit._program.rule import Rule

# With at most this many distinct values, a field may get one token per value.
_MAX_TRACKED_NUMBERS = 512
# With at most this many categories, a column may be the key of a lookup.
_MAX_TRACKED_CATEGORIES = 5000


def _round_to_leading_digit(numbers: np.ndarray) -> np.ndarray:
    units = POWERS_OF_TEN[compute_magnitude(np.abs(numbers))]
    return numbers // units * units


class _ValueTracker:
    """Collects rows that support a quantity's extremes, its leading digits and, if few, its values."""

    def __init__(self, policy: PrivacyPolicy, category_count: int | None = None) -> None:
        self._is_ordered = category_count is None
        self._max_distinct_count = category_count or _MAX_TRACKED_NUMBERS
        self._extremes_by_sign = {}
        if self._is_ordered:
            self._extremes_by_sign = {sign: TopKByEntity(policy.min_support) for sign in (1, -1)}
        # The rounding of privacy bounds depends on whether `min_range_support` units have any value.
        self._presence_counter = SupportCounter(2 * policy.min_support)
        self._leading_digit_counter = SupportCounter(1)
        needs_support = self._max_distinct_count <= _MAX_TRACKED_CATEGORIES
        self._value_counter = SupportCounter(policy.min_support if needs_support else 1)
        self._row_index_chunks: list[np.ndarray] = []

    def add_rows(self, values: np.ndarray, privacy_units: np.ndarray, row_indices: np.ndarray) -> None:
        """Update the tracker with one chunk. All arguments are (rows,)."""
        codes, distinct_values = pd.factorize(values)
        has_value = is_finite(distinct_values)
        finite_values = np.where(has_value, distinct_values, 0)

        def update_counter(counter: SupportCounter, keys: np.ndarray, max_key_count: int) -> None:
            key_codes, distinct_keys = pd.factorize(keys)
            selected = counter.add_rows(
                distinct_keys.tolist(), key_codes[codes], privacy_units, max_key_count
            )
            self._row_index_chunks.append(row_indices[selected])

        update_counter(self._presence_counter, np.where(has_value, 0, distinct_values), _MAX_TRACKED_NUMBERS)
        if self._value_counter.is_complete:
            update_counter(self._value_counter, finite_values, self._max_distinct_count + 1)
        if self._is_ordered:
            leading_digits = _round_to_leading_digit(finite_values)
            update_counter(self._leading_digit_counter, leading_digits, _MAX_TRACKED_NUMBERS)
            finite_rows = slice(None) if has_value.all() else has_value[codes]
            for sign, extremes in self._extremes_by_sign.items():
                extremes.add_rows(
                    sign * values[finite_rows], privacy_units[finite_rows], row_indices[finite_rows]
                )

    @property
    def row_index_chunks(self) -> list[np.ndarray]:
        extreme_rows = [extremes.row_indices for extremes in self._extremes_by_sign.values()]
        return [*self._row_index_chunks, *extreme_rows]


class _ViolationTracker:
    """Collects rows of the privacy units with the largest violations of a rule."""

    def __init__(self, policy: PrivacyPolicy) -> None:
        self._largest_violations = TopKByEntity(policy.min_support)

    def add_rows(self, violations: np.ndarray, privacy_units: np.ndarray, row_indices: np.ndarray) -> None:
        """Update the tracker with one chunk. All arguments are (rows,)."""
        violating = np.flatnonzero(violations)
        self._largest_violations.add_rows(
            violations[violating], privacy_units[violating], row_indices[violating]
        )

    @property
    def row_index_chunks(self) -> list[np.ndarray]:
        return [self._largest_violations.row_indices]


@dataclass
class _Probe:
    """A function that computes (rows,) quantities, and one tracker for each quantity."""

    read_values: Callable[[RowContext], Sequence[np.ndarray]]
    trackers: Sequence[_ValueTracker | _ViolationTracker]


def _read_column(column: int, context: RowContext) -> list[np.ndarray]:
    return [context.row[:, column]]


def _measure_violations(rule: Rule, context: RowContext) -> list[np.ndarray]:
    """Return each row's distance from the bounds of `rule`: at least 1 for a violation, otherwise 0."""
    cells = context.row[:, rule.column]
    violations = (~rule.is_satisfied(context)).astype(np.int64)
    for sign, bound in ((1, rule.low), (-1, rule.high)):
        if bound is not None and violations.any():
            bound_cells = bound.evaluate(context)
            is_comparable = is_finite(bound_cells) & is_finite(cells)
            violations = np.maximum(violations, sign * (bound_cells - cells) * is_comparable)
    return [violations]


def _read_field_codes(step: ColumnStep, context: RowContext) -> list[np.ndarray]:
    codes: list[np.ndarray] = []
    Program((step,)).replay(context, lambda query: codes.append(query.active_observed_codes))
    return codes


@dataclass
class CounterexampleSearch:
    """Searches one table. A specification costs a pass over it only if it needs a new probe."""

    table: EncodedTable
    column_metadata: Sequence[ColumnMetadata]
    policy: PrivacyPolicy
    _completed_probe_keys: set[Hashable] = field(default_factory=set)

    def find_counterexamples(self, spec: ModelSpec, subsample_rows: np.ndarray) -> np.ndarray:
        """Return the row indices to add to `subsample_rows`, on which `spec` was built."""
        probes = {
            key: probe
            for key, probe in self._iter_probes(spec, subsample_rows)
            if key not in self._completed_probe_keys
        }
        if not probes:
            return subsample_rows[:0]
        self._completed_probe_keys |= set(probes)
        for rows in self._iter_row_chunks(subsample_rows):
            context = self.table.get_context(rows)
            privacy_units = self.table.get_privacy_units(rows)
            for probe in probes.values():
                for tracker, values in zip(probe.trackers, probe.read_values(context), strict=True):
                    tracker.add_rows(values, privacy_units, rows)
        trackers = [tracker for probe in probes.values() for tracker in probe.trackers]
        collected_rows = [rows for tracker in trackers for rows in tracker.row_index_chunks]
        return np.setdiff1d(np.concatenate(collected_rows), subsample_rows)

    def _iter_row_chunks(self, subsample_rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the subsample and then the full table, so that trackers prefer rows of the subsample."""
        row_width = self.table.row_width
        for block in iter_blocks(len(subsample_rows), row_width):
            yield subsample_rows[block]
        for block in iter_blocks(len(self.table.cells), row_width):
            yield np.arange(block.start, block.stop)

    def _iter_probes(self, spec: ModelSpec, subsample_rows: np.ndarray) -> Iterator[tuple[Hashable, _Probe]]:
        """Yield a key and a probe for each column, each exact rule and each column's derived codes."""
        first_row = self.table.get_context(subsample_rows[:1])
        for step in spec.program.steps:
            metadata = self.column_metadata[step.column]
            is_categorical = metadata.kind in ("category", "identifier")
            category_count = max(len(metadata.labels), 1) if is_categorical else None
            column_tracker = _ValueTracker(self.policy, category_count)
            yield step.column, _Probe(partial(_read_column, step.column), [column_tracker])
            for rule in step.rules:
                if rule.is_exact:
                    yield rule, _Probe(partial(_measure_violations, rule), [_ViolationTracker(self.policy)])
            if not is_categorical and (step.derived_fields or len(step.encodings) > 1):
                # The full table may have missing values that the subsample lacks, so add a presence field.
                free_step = replace(step, rules=(), flag_fields=(), presence_field=0, privacy_bounds=None)
                trackers = [_ValueTracker(self.policy) for _ in _read_field_codes(free_step, first_row)]
                yield free_step, _Probe(partial(_read_field_codes, free_step), trackers)
