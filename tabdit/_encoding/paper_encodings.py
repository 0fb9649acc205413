"""Fit the paper's digit and calendar encodings, and the vocabularies of their fields, to a column."""

import numpy as np
import pandas as pd

from tabdit._config import Config
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.arrays import Array
from tabdit._program.cells import compute_magnitude
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Constant
from tabdit._program.field_encodings import DeltaEncoding, FieldEncoding
from tabdit._program.paper_encodings import (
    LEADING_DIGIT_COUNT,
    PART_MICROSECONDS,
    CalendarEncoding,
    DigitEncoding,
    make_observed_query,
)
from tabdit._program.queries import FieldQuery
from tabdit._program.time_grid import TimeGrid
from tabdit._program.vocabulary import Vocabulary

# The paper treats a number with few distinct values, such as a weekday, as a category.
_MAX_CATEGORY_VALUES = 32


def fit_paper_encoding(
    config: Config,
    metadata: ColumnMetadata,
    delta_encoding: DeltaEncoding,
    codes: np.ndarray,
    privacy_units: np.ndarray,
    policy: PrivacyPolicy,
) -> tuple[FieldEncoding, list[Vocabulary]] | None:
    """Return the encoding that replaces `delta_encoding` under `config`, and its fields' vocabularies.

    `codes` (rows,) are the codes of `delta_encoding`. The result is None if `config` keeps that encoding.
    """
    if metadata.kind in ("category", "identifier") or not len(codes):
        return None
    if metadata.time_grid:
        if config.dates != "calendar":
            return None
        return _fit_calendar_encoding(metadata.time_grid, delta_encoding.field, codes, privacy_units, policy)
    if config.numbers == "digits" and len(pd.unique(codes)) > _MAX_CATEGORY_VALUES:
        bounds = policy.estimate_bounds(codes, privacy_units)
        encoding = DigitEncoding(delta_encoding.base, delta_encoding.field, bounds)
        return encoding, _make_digit_vocabularies(encoding)
    return None


def _make_digit_vocabularies(encoding: DigitEncoding) -> list[Vocabulary]:
    """Return the vocabularies of the sign, if there is one, the magnitude and the leading digits."""
    vocabularies = []
    if encoding.is_signed:
        vocabularies.append(_make_range_vocabulary(0, 1, component_index=None))
    max_magnitude = int(compute_magnitude(np.abs(encoding.delta_bounds)).max())
    vocabularies.append(_make_range_vocabulary(0, max_magnitude, component_index=0))
    for digit_index in range(LEADING_DIGIT_COUNT):
        vocabularies.append(_make_range_vocabulary(0, 9, component_index=1 + digit_index))
    return vocabularies


def _fit_calendar_encoding(
    grid: TimeGrid, first_field: int, cells: np.ndarray, privacy_units: np.ndarray, policy: PrivacyPolicy
) -> tuple[FieldEncoding, list[Vocabulary]]:
    if grid.unit == "month":
        part_count = 2
    else:
        # After year, month and day, a part is needed if the preceding one spans several grid steps.
        part_count = 3 + sum(grid.step_microseconds < duration for duration in PART_MICROSECONDS[:-1])
    encoding = CalendarEncoding(Constant(0), first_field, grid, part_count)
    vocabularies = []

    def fit_part_vocabulary(query: FieldQuery) -> Array:
        low, high = policy.estimate_bounds(query.observed_codes, privacy_units)
        vocabularies.append(_make_range_vocabulary(low, high, component_index=query.field - first_field))
        return query.observed_codes

    encoding.resolve_cells(np.zeros_like(cells), make_observed_query(first_field, cells), fit_part_vocabulary)
    return encoding, vocabularies


def _make_range_vocabulary(low: int, high: int, component_index: int | None) -> Vocabulary:
    values = tuple(range(low, high + 1))
    return Vocabulary(values, (1,) * len(values), low, high, component_index=component_index)
