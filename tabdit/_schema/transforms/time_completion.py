"""Complete times of which only some parts are known, from times that a model drew without them.

Instants are (rows,), and may be MISSING. A `step` is that of the time's grid, in microseconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL, MISSING
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR
from tabdit._schema.transforms.time_parts import ROLE_RANGES, Role, combine_parts, split_instants

# The rows of the same series whose parts are tried, nearest first, if a row's own draw is out of order.
_ROW_OFFSETS = np.column_stack([np.arange(32), -np.arange(1, 33)]).ravel()
# Adding one of these to a time advances its minute, hour, day, month or year.
_CARRY_DURATIONS = np.array(
    [MICROSECONDS_PER_HOUR // 60, MICROSECONDS_PER_HOUR, *(MICROSECONDS_PER_DAY * np.array([1, 31, 62, 366]))]
)
_UNBOUNDED = (-MAX_ABS_CELL, MAX_ABS_CELL)


@dataclass
class KnownParts:
    """What is known about the time of each row."""

    roles: Sequence[Role]
    numbers: np.ndarray  # (rows, parts), MISSING for an unknown part
    last_part_bounds: np.ndarray  # (rows, 2) inclusive: a known end limits the time of day of the start

    def __getitem__(self, rows: np.ndarray | slice) -> "KnownParts":
        return KnownParts(self.roles, self.numbers[rows], self.last_part_bounds[rows])

    @property
    def is_partial(self) -> np.ndarray:
        """(rows,) whether the time is constrained, but not determined."""
        is_known = self.numbers != MISSING
        is_bounded = (self.last_part_bounds != ROLE_RANGES[self.roles[-1]]).any(axis=1)
        return (is_known.any(axis=1) | is_bounded) & ~is_known.all(axis=1)

    def compute_extreme_instants(self, *, is_latest: bool) -> np.ndarray:
        """Return the earliest or the latest possible instants, or MISSING where the first part is unknown."""
        extremes = np.tile([ROLE_RANGES[role][is_latest] for role in self.roles], (len(self.numbers), 1))
        extremes[:, 0] = MISSING
        extremes[:, -1] = self.last_part_bounds[:, int(is_latest)]
        return combine_parts(self.roles, np.where(self.numbers == MISSING, extremes, self.numbers))

    def fill_unknown_parts(self, instants: np.ndarray, clip_step: int | None = None) -> np.ndarray:
        """Return the instants that take their unknown parts from `instants`, or MISSING if that is invalid.

        With `clip_step`, a last part outside its bounds moves to the nearest multiple of it inside.
        """
        is_known = self.numbers != MISSING
        numbers = split_instants(self.roles, instants)
        low, high = self.last_part_bounds.T
        last_numbers = numbers[:, -1]
        if clip_step is not None:
            last_numbers[:] = np.where(last_numbers < low, -(-low // clip_step) * clip_step, last_numbers)
            last_numbers[:] = np.where(last_numbers > high, high // clip_step * clip_step, last_numbers)
        is_in_bounds = is_known[:, -1] | ((last_numbers >= low) & (last_numbers <= high))
        filled = combine_parts(self.roles, np.where(is_known, self.numbers, numbers))
        # A known day is clipped if the filled month is too short for it.
        keeps_known_parts = ((split_instants(self.roles, filled) == self.numbers) | ~is_known).all(axis=1)
        return np.where(keeps_known_parts & is_in_bounds, filled, MISSING)


def _search_instant(known: KnownParts, donors: np.ndarray, bounds: tuple[int, int], step: int) -> int:
    """Return an instant for the single row of `known`, inside the exclusive `bounds` if one is found.

    The unknown parts come from the first of the (donors,) instants that allows it, or else from a bound.
    """
    durations = np.append(step, _CARRY_DURATIONS[step < _CARRY_DURATIONS])
    low, high = bounds
    donors = donors[donors != MISSING]
    sources = [donors]
    if low > -MAX_ABS_CELL:
        sources += [low + durations, np.array([low])]
    if high < MAX_ABS_CELL:
        sources += [high - durations, np.array([high])]
    source_instants = np.concatenate([*sources, (donors[:1, None] + durations).ravel()])
    candidates = np.append(
        known.fill_unknown_parts(source_instants), known.fill_unknown_parts(source_instants, step)
    )
    candidates = candidates[candidates != MISSING]
    if not len(candidates):
        return MISSING
    violations = np.maximum(np.maximum(low + 1 - candidates, candidates + 1 - high), 0)
    return int(candidates[violations.argmin()])


def complete_instants(known: KnownParts, draws: np.ndarray, step: int) -> np.ndarray:
    """Return the instants of independent rows, with the unknown parts of `draws`."""
    instants = known.fill_unknown_parts(draws)
    for row in np.flatnonzero((instants == MISSING) & (draws != MISSING)):
        instants[row] = _search_instant(known[row : row + 1], draws[[row]], _UNBOUNDED, step)
    return instants


def complete_series_instants(
    known: KnownParts, draws: np.ndarray, step: int, *, previous_instant: int, allow_ties: bool
) -> np.ndarray:
    """Return the instants of one series after `previous_instant`, in order if the known parts allow it.

    Rows about whose time nothing is known get MISSING.
    """
    is_partial = known.is_partial
    instants = np.where(
        is_partial, known.fill_unknown_parts(draws), combine_parts(known.roles, known.numbers)
    )
    # Consecutive rows with the same constraints are exchangeable, so sorting keeps their distribution.
    constraints = np.column_stack([known.numbers, known.last_part_bounds])
    is_run_start = np.append(True, (constraints[1:] != constraints[:-1]).any(axis=1))
    instants = instants[np.lexsort((instants, np.cumsum(is_run_start)))]

    # A row must leave room for the latest completion of each later row that has its first part.
    latest_instants = known.compute_extreme_instants(is_latest=True)
    later_limits = np.append(
        np.where(latest_instants == MISSING, MAX_ABS_CELL, latest_instants)[1:], MAX_ABS_CELL
    )
    upper_bounds = np.minimum.accumulate(later_limits[::-1])[::-1]

    min_gap = 0 if allow_ties else 1
    low = max(previous_instant, -MAX_ABS_CELL)
    for row, high in enumerate(upper_bounds.tolist()):
        if is_partial[row] and not low + min_gap <= instants[row] <= high - min_gap:
            donors = draws[(row + _ROW_OFFSETS).clip(0, len(draws) - 1)]
            instants[row] = _search_instant(known[row : row + 1], donors, (low, high), step)
        low = max(low, int(instants[row]))
    return instants
