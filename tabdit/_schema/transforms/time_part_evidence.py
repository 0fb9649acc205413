"""Decide from values and labels whether a column refines the time that other columns give.

A chain is a list of candidates for consecutive roles, from coarse to fine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tabdit._program.cells import MISSING
from tabdit._schema.transforms.time_part_candidates import PartCandidate
from tabdit._schema.transforms.time_parts import combine_parts, split_instants

type Chain = Sequence[PartCandidate]

_MIN_SORTED_FRACTION = 0.98
_MIN_MOSTLY_SORTED_FRACTION = 0.75
_MIN_CHANGE_COUNT = 10
_MIN_RESET_FRACTION = 0.1
_MAX_COMPLETE_CYCLE_FRACTION = 0.5
# A constraint is evidence if chance would violate it this often, and it is violated far less often.
_MIN_EXPECTED_VIOLATIONS = 5
_MAX_VIOLATION_RATIO = 0.05
_PERMUTATION_COUNT = 8


def stack_numbers(chain: Chain) -> np.ndarray:
    """Return the (rows, parts) numbers of `chain`."""
    return np.column_stack([candidate.numbers for candidate in chain])


def combine_chain(chain: Chain) -> np.ndarray:
    """Return the (rows,) instants of `chain`, which are MISSING where a part is."""
    return combine_parts([candidate.role for candidate in chain], stack_numbers(chain))


def have_matching_labels(first: PartCandidate, second: PartCandidate) -> bool:
    """Return whether the labels name parts of one time, as "order_year" and "order_month" do."""
    return first.has_role_label and second.has_role_label and first.qualifiers == second.qualifiers


def have_conflicting_labels(first: PartCandidate, second: PartCandidate) -> bool:
    """Return whether the labels name parts of different times, as "birth_year" and "month" do."""
    return first.has_role_label and second.has_role_label and first.qualifiers != second.qualifiers


def _is_far_below_chance(count: int, expected_count: float) -> bool:
    return expected_count >= _MIN_EXPECTED_VIOLATIONS and count <= _MAX_VIOLATION_RATIO * expected_count


def count_invalid_dates(chain: Chain, rng: np.random.Generator | None = None) -> int:
    """Return the number of dates such as 31 February. With `rng`, the days are shuffled first."""
    roles = [candidate.role for candidate in chain]
    numbers = stack_numbers(chain)
    numbers = numbers[(numbers != MISSING).all(axis=1)]
    if rng is not None:
        numbers[:, -1] = rng.permutation(numbers[:, -1])
    return int((split_instants(roles, combine_parts(roles, numbers))[:, -1] != numbers[:, -1]).sum())


def has_calendar_evidence(chain: Chain) -> bool:
    """Return whether a year, a month and a day form valid dates more often than chance explains."""
    rng = np.random.default_rng(0)
    expected_count = np.mean([count_invalid_dates(chain, rng) for _ in range(_PERMUTATION_COUNT)])
    return _is_far_below_chance(count_invalid_dates(chain), float(expected_count))


def compute_increasing_fraction(deltas: np.ndarray) -> float:
    """Return the fraction of the nonzero (pairs,) `deltas` that are positive, or 0.5 if there are none."""
    change_count = np.count_nonzero(deltas)
    return float(np.count_nonzero(deltas > 0) / change_count) if change_count else 0.5


def compute_series_deltas(values: np.ndarray, entity_indices: np.ndarray) -> np.ndarray:
    """Return the differences between consecutive present (rows,) `values` of each series."""
    rows = np.flatnonzero(values != MISSING)
    rows = rows[np.argsort(entity_indices[rows], kind="stable")]
    return np.diff(values[rows])[np.diff(entity_indices[rows]) == 0]


@dataclass
class Refinement:
    """The rows that have both a coarse time and a finer part. Arrays are (rows,), grouped by entity."""

    entity_indices: np.ndarray
    instants: np.ndarray  # of the coarse time
    numbers: np.ndarray  # of the finer part

    @classmethod
    def from_rows(cls, instants: np.ndarray, numbers: np.ndarray, entity_indices: np.ndarray) -> Self:
        rows = np.flatnonzero((instants != MISSING) & (numbers != MISSING))
        rows = rows[np.argsort(entity_indices[rows], kind="stable")]
        return cls(entity_indices[rows], instants[rows], numbers[rows])

    def __post_init__(self) -> None:
        self._is_same_series = np.diff(self.entity_indices) == 0
        coarse_deltas = np.diff(self.instants)[self._is_same_series]
        direction = 1 if compute_increasing_fraction(coarse_deltas) >= 0.5 else -1
        self._direction = direction
        self._coarse_deltas = direction * coarse_deltas
        self._fine_deltas = direction * np.diff(self.numbers)[self._is_same_series]
        self._tie_deltas = self._fine_deltas[coarse_deltas == 0]

    @property
    def has_varying_time(self) -> bool:
        """Whether the coarse time changes within series, unlike a year of birth."""
        return bool(self._coarse_deltas.any())

    @property
    def is_time_sorted(self) -> bool:
        return compute_increasing_fraction(self._coarse_deltas) >= _MIN_SORTED_FRACTION

    @property
    def tie_change_count(self) -> int:
        """The number of consecutive rows that share the coarse time and differ in the finer part."""
        return int(np.count_nonzero(self._tie_deltas))

    @property
    def has_order_evidence(self) -> bool:
        """Whether the rows are sorted by both, and the finer part restarts when the coarse time advances."""
        if not self.is_time_sorted or self.tie_change_count < _MIN_CHANGE_COUNT:
            return False
        reset_fraction = np.mean(self._fine_deltas[self._coarse_deltas > 0] < 0)
        is_sorted = compute_increasing_fraction(self._tie_deltas) >= _MIN_SORTED_FRACTION
        return bool(is_sorted and reset_fraction >= _MIN_RESET_FRACTION)

    @property
    def is_row_counter(self) -> bool:
        """Whether the finer part always restarts at its minimum, but seldom reaches its maximum."""
        numbers = self.numbers[:: self._direction]
        is_restart = (self._is_same_series & (np.diff(self.instants) != 0))[:: self._direction]
        if not is_restart.any():
            return False
        restart_fraction = np.mean(numbers[1:][is_restart] == numbers.min())
        complete_fraction = np.mean(numbers[:-1][is_restart] == numbers.max())
        return bool(
            restart_fraction >= _MIN_SORTED_FRACTION and complete_fraction < _MAX_COMPLETE_CYCLE_FRACTION
        )

    @property
    def has_shifted_cycle(self) -> bool:
        """Whether the finer part restarts within the coarse time, as the months of a fiscal year do."""
        increasing_fraction = compute_increasing_fraction(self._tie_deltas)
        is_mostly_sorted = _MIN_MOSTLY_SORTED_FRACTION <= increasing_fraction < _MIN_SORTED_FRACTION
        return self.is_time_sorted and is_mostly_sorted

    @property
    def is_sorted_by_single_part(self) -> bool:
        """Whether the rows follow the finer part, although they do not follow the coarse time."""
        increasing_fraction = compute_increasing_fraction(self._direction * self._fine_deltas)
        is_part_sorted = max(increasing_fraction, 1 - increasing_fraction) >= _MIN_MOSTLY_SORTED_FRACTION
        is_time_unsorted = compute_increasing_fraction(self._coarse_deltas) < _MIN_MOSTLY_SORTED_FRACTION
        return is_part_sorted and is_time_unsorted

    def count_ties(self, numbers: np.ndarray | None = None) -> int:
        """Return the number of rows that repeat a coarse time of their series, and its (rows,) `numbers`."""
        keys = pd.DataFrame({"entity": self.entity_indices, "instant": self.instants, "number": numbers})
        return int(keys.duplicated().sum())

    @property
    def has_uniqueness_evidence(self) -> bool:
        """Whether both together are unique within series, although a shuffled finer part would not be."""
        random_keys = np.random.default_rng(0).random(len(self.numbers))
        shuffled_numbers = self.numbers[np.lexsort((random_keys, self.entity_indices))]
        return _is_far_below_chance(self.count_ties(self.numbers), self.count_ties(shuffled_numbers))
