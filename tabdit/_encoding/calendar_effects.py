"""Find the calendar parts on which a date column's frequency depends, and resolve them in its tokens."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec.structs import replace
from scipy.stats import chi2

from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.executor import Program
from tabdit._program.model_spec import Field
from tabdit._program.time_fields import iter_time_fields
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, CalendarPart, TimeGrid

_SIGNIFICANCE_LEVEL = 0.001
# A part that moves a smaller fraction of the rows is not worth its cost in training and sampling.
_MIN_TOTAL_VARIATION = 0.02
_REFERENCE_CELLS_PER_ROW = 50
_MAX_REFERENCE_CELLS = 2**17
_MIN_CYCLE_COUNT = 0.9
# The widest bins get no digit pair of their own as long as they hold this fraction of the rows.
_MAX_UNRESOLVED_FRACTION = 0.01
_CODE_COUNT = 32  # above every calendar part's values
# By part, the duration of one value and of one cycle, in microseconds.
_PART_DURATIONS: dict[CalendarPart, tuple[int, int]] = {
    "hour": (MICROSECONDS_PER_HOUR, MICROSECONDS_PER_DAY),
    "weekday": (MICROSECONDS_PER_DAY, 7 * MICROSECONDS_PER_DAY),
    "day": (MICROSECONDS_PER_DAY, 30 * MICROSECONDS_PER_DAY),
    "month": (28 * MICROSECONDS_PER_DAY, 365 * MICROSECONDS_PER_DAY),
}
_DIGIT_PAIR_BASE = 100


def find_calendar_effects(
    cells: np.ndarray, grid: TimeGrid, privacy_units: np.ndarray, policy: PrivacyPolicy
) -> tuple[CalendarPart, ...]:
    """Return the parts whose frequencies in the (rows,) finite `cells` their trend does not explain."""
    if not policy.has_support(privacy_units):
        return ()
    low, high = policy.estimate_bounds(cells, privacy_units)
    is_in_bounds = (cells >= low) & (cells <= high)
    cells = cells[is_in_bounds]
    instants = grid.to_instants(cells)
    duration = int(np.ptp(instants)) if len(cells) else 0

    parts = []
    for part, (value_duration, cycle_duration) in _PART_DURATIONS.items():
        if duration < _MIN_CYCLE_COUNT * cycle_duration:
            continue
        # The rows of one unit in one burst are a single observation.
        intervals = instants // min(value_duration, MICROSECONDS_PER_DAY)
        is_repeat = pd.DataFrame({"unit": privacy_units[is_in_bounds], "interval": intervals}).duplicated()
        observed_cells = cells[~is_repeat.to_numpy()]
        cycle_cells = round(int(np.ptp(cells)) * cycle_duration / duration)
        reference_cells = _remove_cycle(observed_cells, max(cycle_cells, 1))
        if _has_different_frequencies(
            grid.get_calendar_part(observed_cells, part), grid.get_calendar_part(reference_cells, part)
        ):
            parts.append(part)
    return tuple(parts)


def _remove_cycle(cells: np.ndarray, cycle_length: int) -> np.ndarray:
    """Return a sample with the trend of `cells`, which move at random within a cycle and their range."""
    rng = np.random.default_rng(0)
    sample_size = min(_REFERENCE_CELLS_PER_ROW * len(cells), _MAX_REFERENCE_CELLS)
    sample = rng.choice(cells, sample_size) + rng.integers(cycle_length, size=sample_size) - cycle_length // 2
    reflected_low = np.maximum(sample, 2 * cells.min() - 1 - sample)
    return np.minimum(reflected_low, 2 * cells.max() + 1 - reflected_low)


def _has_different_frequencies(values: np.ndarray, reference_values: np.ndarray) -> bool:
    """Return the result of a chi-square test with a minimum effect size."""
    reference_counts = np.bincount(reference_values, minlength=_CODE_COUNT)
    is_possible = reference_counts > 0
    counts = np.bincount(values, minlength=_CODE_COUNT)[is_possible]
    expected_counts = reference_counts[is_possible] * len(values) / len(reference_values)
    statistic = ((counts - expected_counts) ** 2 / expected_counts).sum()
    total_variation = np.abs(counts - expected_counts).sum() / (2 * len(values))
    return bool(
        total_variation > _MIN_TOTAL_VARIATION and chi2.sf(statistic, len(counts) - 1) < _SIGNIFICANCE_LEVEL
    )


def add_calendar_digits(fields: Sequence[Field], program: Program) -> list[Field]:
    """Return `fields` with enough digit pairs to resolve their calendar parts. Later digits are uniform."""
    fields = list(fields)
    for time_field in iter_time_fields(program):
        vocabulary = fields[time_field.field].vocabulary
        if time_field.grid is None or not (time_field.calendar_parts and vocabulary.bin_widths):
            continue
        resolution = min(_PART_DURATIONS[part][0] for part in time_field.calendar_parts)
        max_uniform_width = max(resolution // max(time_field.grid.step_microseconds, 1), 1)
        width = np.quantile(
            vocabulary.token_widths,
            1 - _MAX_UNRESOLVED_FRACTION,
            weights=vocabulary.token_counts,
            method="inverted_cdf",
        )
        pair_count = math.ceil(math.log(width / max_uniform_width, _DIGIT_PAIR_BASE))
        if pair_count > vocabulary.digit_pair_count:
            has_uniform_digits = vocabulary.has_uniform_digits or not vocabulary.digit_pair_count
            vocabulary = replace(
                vocabulary, digit_pair_count=pair_count, has_uniform_digits=has_uniform_digits
            )
            fields[time_field.field] = replace(fields[time_field.field], vocabulary=vocabulary)
    return fields
