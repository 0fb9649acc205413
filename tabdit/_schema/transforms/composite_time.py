"""A time that is spread over several columns, such as a date and a time of day, as one column."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec
from tabdit._messages import format_value
from tabdit._program.cells import MISSING
from tabdit._program.time_grid import MICROSECONDS_PER_DAY
from tabdit._schema.transforms.base import Transform
from tabdit._schema.transforms.time_completion import KnownParts
from tabdit._schema.transforms.time_parts import (
    ROLE_RANGES,
    Role,
    TimePart,
    combine_parts,
    from_datetimes,
    split_instants,
    to_datetimes,
)


class CompositeTime(Transform, frozen=True, tag="composite_time"):
    """The sources are the `parts`, from coarse to fine, and then the `companions`.

    The outputs are the time, the time of each companion, and a flag for each of `nullable_parts`.
    """

    parts: tuple[TimePart, ...]
    # Other times of the same day, such as the end beside a start. As full times, rules can compare them.
    companions: tuple[TimePart, ...] = ()
    is_companion_later: tuple[bool, ...] = ()
    nullable_parts: tuple[int, ...] = ()  # the parts that can be missing while the first one is present
    # The ascending numbers of the last part, if it takes only a few, such as the start times of shifts.
    allowed_numbers: tuple[int, ...] = ()
    has_ties: bool = True  # whether rows of one series share a time

    @property
    def roles(self) -> list[Role]:
        return [part.role for part in self.parts]

    def parse_parts(self, sources: Sequence[pd.Series]) -> np.ndarray:
        """Return the (rows, parts) numbers of `sources`, with MISSING where there is no valid value."""
        return np.column_stack(
            [
                part.parse_values(values, self.table_name)
                for part, values in zip(self.parts, sources, strict=False)
            ]
        )

    def find_known_parts(self, sources: Sequence[pd.Series]) -> KnownParts:
        numbers = self.parse_parts(sources)
        bounds = np.tile(ROLE_RANGES[self.roles[-1]], (len(numbers), 1))
        for companion, is_later, values in zip(
            self.companions, self.is_companion_later, sources[len(self.parts) :], strict=True
        ):
            times_of_day = companion.parse_values(values, self.table_name)
            rows = times_of_day != MISSING
            if is_later:
                bounds[rows, 1] = np.minimum(bounds[rows, 1], times_of_day[rows] - 1)
            else:
                bounds[rows, 0] = np.maximum(bounds[rows, 0], times_of_day[rows] + 1)
        return KnownParts(self.roles, numbers, bounds)

    def _estimate_instants(self, numbers: np.ndarray, entity_indices: np.ndarray) -> np.ndarray:
        """Return the (rows,) instants of the (rows, parts) `numbers`, or MISSING without the first part.

        From its first missing part on, a row takes the parts of an adjacent row of its series with the same
        coarser parts, so that sorting keeps its position. Without one it takes those of any adjacent row.
        """
        is_known = np.logical_and.accumulate(numbers != MISSING, axis=1)
        if (is_known[:, 0] == is_known[:, -1]).all():
            return combine_parts(self.roles, numbers)
        parts = pd.DataFrame(np.where(is_known, numbers, np.nan))
        for index, role in enumerate(self.roles[1:], 1):
            group_keys = [entity_indices, *(parts[coarser_index] for coarser_index in range(index))]
            filled = parts[index].groupby(group_keys).ffill().groupby(group_keys).bfill()
            parts[index] = filled.ffill().bfill().fillna(ROLE_RANGES[role][0])
        estimates = parts.fillna(0).to_numpy(np.int64)
        return combine_parts(self.roles, np.where(is_known[:, :1], estimates, MISSING))

    def _parse_companions(self, sources: Sequence[pd.Series], numbers: np.ndarray) -> list[np.ndarray]:
        """Return the (rows,) instants of each companion, given the (rows, parts) `numbers` of the time."""
        companion_instants = []
        for companion, values in zip(self.companions, sources[len(self.parts) :], strict=True):
            times_of_day = companion.parse_values(values, self.table_name)
            companion_instants.append(
                combine_parts(self.roles, np.column_stack([numbers[:, :-1], times_of_day]))
            )
        return companion_instants

    def compute_outputs(self, sources: Sequence[pd.Series], entity_indices: np.ndarray) -> list[pd.Series]:
        numbers = self.parse_parts(sources)
        instants = [
            self._estimate_instants(numbers, entity_indices),
            *self._parse_companions(sources, numbers),
        ]
        is_missing = numbers == MISSING
        flags = [pd.Series(is_missing[:, index] & ~is_missing[:, 0]) for index in self.nullable_parts]
        return [*map(to_datetimes, instants), *flags]

    def find_undetermined_outputs(self, sources: Sequence[pd.Series]) -> np.ndarray:
        numbers = self.parse_parts(sources)
        is_missing = numbers == MISSING
        companion_masks = [instants == MISSING for instants in self._parse_companions(sources, numbers)]
        return np.column_stack([is_missing.any(axis=1), *companion_masks, is_missing[:, self.nullable_parts]])

    def _round_to_allowed_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Return the nearest allowed numbers to the (rows,) `numbers`. That preserves their order."""
        if not self.allowed_numbers:
            return numbers
        allowed_numbers = np.array(self.allowed_numbers)
        midpoints = (allowed_numbers[:-1] + allowed_numbers[1:]) // 2
        return np.where(numbers == MISSING, MISSING, allowed_numbers[np.searchsorted(midpoints, numbers)])

    def restore_sources(self, outputs: Sequence[pd.Series], *, is_imputing: bool = False) -> list[pd.Series]:
        time_count = 1 + len(self.companions)
        instants, *companion_instants = map(from_datetimes, outputs[:time_count])
        numbers = split_instants(self.roles, instants)
        numbers[:, -1] = self._round_to_allowed_numbers(numbers[:, -1])
        columns = list(numbers.T)
        day_starts = np.where(instants == MISSING, 0, instants - instants % MICROSECONDS_PER_DAY)
        for other_instants in companion_instants:
            is_present = (instants != MISSING) & (other_instants != MISSING)
            offsets = np.where(is_present, other_instants, 0) - day_starts
            # The companion moves with a rounded time, so that their order and difference hold.
            offsets += np.where(is_present, numbers[:, -1] - instants % MICROSECONDS_PER_DAY, 0)
            columns.append(np.where(is_present, offsets.clip(*ROLE_RANGES["time_of_day"]), MISSING))
        if not is_imputing:
            for index, flags in zip(self.nullable_parts, outputs[time_count:], strict=True):
                columns[index] = np.where(flags.to_numpy(bool), MISSING, columns[index])
        return [
            part.format_numbers(column, dtype)
            for part, column, dtype in zip(
                (*self.parts, *self.companions), columns, self.source_dtypes, strict=True
            )
        ]

    def describe_source(self, index: int, output_codecs: Sequence[ColumnCodec]) -> tuple[str, str]:
        part_labels = ", ".join(map(format_value, self.source_labels[: len(self.parts)]))
        if index >= len(self.parts):
            return "time", f"a time on the day of {part_labels}"
        role_name = self.parts[index].role.replace("_", " ")
        return "time", f"the {role_name} of one time in {part_labels}; {output_codecs[0].details}"
