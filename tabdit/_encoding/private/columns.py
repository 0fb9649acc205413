"""Release one column's codec and distribution, and encode its rows with them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace
from scipy.special import ndtri

from tabdit._codecs import COLUMN_TYPES, ColumnCodec
from tabdit._codecs.categorical import PLACEHOLDER, CategoricalCodec
from tabdit._codecs.duration import DurationCodec
from tabdit._codecs.grid import LinearGrid
from tabdit._codecs.numeric import NumericCodec
from tabdit._data.scalars import pack_scalar
from tabdit._encoding.private.codecs import (
    is_personal_label,
    make_identifier_codec,
    make_number_codec,
    make_time_codec,
)
from tabdit._encoding.private.values import (
    MAX_DECIMALS,
    NUMBER_TYPES,
    TIME_GRIDS,
    TIME_TYPES,
    ColumnValues,
    ValueType,
    find_coarsest_grids,
    round_floats,
)
from tabdit._messages import format_column_location
from tabdit._privacy.adaptive_bins import EMPTY_BIN_COUNT, Bins, release_bins
from tabdit._privacy.histograms import HistogramBudget, NoisyCounts
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.time_grid import TimeGrid
from tabdit._program.vocabulary import Vocabulary

MAX_CATEGORIES = 500
# Fractions of a column's share of the budget. The distribution gets the remainder.
_TYPE_SHARE = 0.1
_GRID_SHARE = 0.1
_CATEGORY_COUNT_SHARE = 0.15
# In standard deviations of the noise: the evidence for missing values or rare categories, and for a grid.
_MIN_Z_SCORE = 3
_MIN_GRID_Z_SCORE = 4
_DEFAULT_DECIMALS = 2
_DAY_GRID_INDEX = 2
_TYPES_BY_KIND = {"number": NUMBER_TYPES, "time": TIME_TYPES, "duration": (ValueType.DURATION,)}
_CONVERTERS = {"number": "to_numeric", "time": "to_datetime", "duration": "to_timedelta"}


@dataclass(frozen=True)
class ColumnDescription:
    """All that a private fit knows about a column. It is a function of released values."""

    codec: ColumnCodec
    vocabulary: Vocabulary | None  # of the finite cells; None if the column is always missing
    presence: Vocabulary | None  # None if the column is never missing


def make_categorical_vocabulary(counts: Any) -> Vocabulary:
    """Return the vocabulary of the codes from 0, with these (codes,) noisy `counts`."""
    token_counts = tuple(max(int(count), 1) for count in counts)
    return Vocabulary(tuple(range(len(token_counts))), token_counts, 0, len(token_counts) - 1)


def make_ordered_vocabulary(bins: Bins) -> Vocabulary:
    """Return the vocabulary with one token for each of `bins`."""
    starts = tuple(bins.edges[:-1].tolist())
    midpoint_ranks = (np.cumsum(bins.counts) - bins.counts / 2) / bins.counts.sum()
    return Vocabulary(
        exact_values=(),
        token_counts=tuple(np.rint(bins.counts / EMPTY_BIN_COUNT).astype(np.int64).tolist()),
        low=starts[0],
        high=int(bins.edges[-1]) - 1,
        bin_starts=starts,
        bin_widths=tuple(np.diff(bins.edges).tolist()),
        knots=starts,
        knot_scores=tuple(ndtri(midpoint_ranks).round(4).tolist()),
    )


def make_constant_bins(value: int) -> Bins:
    return Bins(np.array([value, value + 1]), np.ones(1, np.int64))


class ColumnReleaser:
    """Spends at most `share` of `budget` on one column."""

    def __init__(
        self,
        column: ColumnValues,
        table_name: str,
        budget: HistogramBudget,
        share: float,
        policy: PrivacyPolicy,
    ) -> None:
        self._column = column
        self._base_fields = (table_name, str(column.label), column.dtype)
        self._location = format_column_location(column.label, table_name)
        self._budget = budget
        self._share = share
        self._remaining_share = share
        self._policy = policy

    def release_column(
        self, declared_type: str | None, *, is_time: bool
    ) -> tuple[ColumnDescription, np.ndarray]:
        """Return the column's description, and its (rows,) real cells.

        A cell is UNKNOWN if the description cannot express it. `is_time` requires an ordered type.
        """
        column = self._column
        declared_kind = COLUMN_TYPES[declared_type] if declared_type else None
        value_types = column.get_value_types()
        type_counts = None
        presence = None
        if column.is_nullable:
            type_counts = self._count_rows(
                value_types, np.ones(len(value_types), bool), len(ValueType), _TYPE_SHARE
            )
            if type_counts.exceeds_noise(_MIN_Z_SCORE)[ValueType.MISSING]:
                counts = type_counts.counts
                presence = make_categorical_vocabulary([counts[0], counts[1:].max()])
        value_type = self._choose_value_type(type_counts, declared_kind, is_time)

        vocabulary: Vocabulary | None
        codec: ColumnCodec
        is_personal = not (declared_kind or is_time) and is_personal_label(column, value_type)
        if declared_kind == "identifier" or is_personal:
            codec = make_identifier_codec(column, self._base_fields[0])
            cells = np.where(value_types == ValueType.MISSING, MISSING, 0)
            vocabulary = make_categorical_vocabulary([1])
        elif value_type == ValueType.OTHER:
            codec, cells, vocabulary = self._release_categories()
        else:
            codec, cells = self._release_grid(value_type)
            vocabulary = self._release_distribution(cells, codec)
        if vocabulary is None:
            presence = make_categorical_vocabulary([1])
        return ColumnDescription(codec, vocabulary, presence), cells

    def _count_rows(
        self, bin_indices: np.ndarray, is_counted: np.ndarray, bin_count: int, fraction: float
    ) -> NoisyCounts:
        """Release the histogram of `bin_indices`, one for each row in the mask `is_counted`."""
        self._remaining_share -= fraction * self._share
        entity_indices = self._column.entity_indices[is_counted]
        return self._budget.count_bins(bin_indices, entity_indices, bin_count, fraction * self._share)

    def _choose_value_type(
        self, type_counts: NoisyCounts | None, declared_kind: str | None, is_time: bool
    ) -> ValueType:
        """Return the type of most values, or OTHER for categories."""
        column = self._column
        is_ordered = declared_kind in _TYPES_BY_KIND or is_time
        if not is_ordered and (declared_kind or column.dtype.is_categorical):
            return ValueType.OTHER
        value_type = column.dtype_value_type
        if value_type is None:
            assert type_counts is not None
            value_type = ValueType(1 + int(type_counts.counts[1:].argmax()))
            is_significant = type_counts.exceeds_noise(_MIN_GRID_Z_SCORE)[value_type]
            if not is_significant or value_type == ValueType.DURATION:
                value_type = ValueType.OTHER
        if value_type == ValueType.NUMBER_TEXT and not is_ordered:
            return ValueType.OTHER
        if is_ordered and value_type not in _TYPES_BY_KIND.get(
            declared_kind or "", set(ValueType) - {ValueType.OTHER}
        ):
            kind = declared_kind if declared_kind in _CONVERTERS else "time"
            raise ValueError(
                f"{self._location} must be of type {kind!r}, but a fit with epsilon cannot read it as that: "
                "it parses only plain numbers and ISO 8601 times, and only if enough entities have them. "
                f"Convert the column with pandas.{_CONVERTERS[kind]}."
            )
        return value_type

    def _release_finest_class(
        self,
        classify: Callable[[np.ndarray], np.ndarray],
        is_counted: np.ndarray,
        class_count: int,
        default: int,
    ) -> int:
        """Return the last class of precision that enough of the rows in the mask `is_counted` need."""
        histogram = self._count_rows(classify(is_counted), is_counted, class_count, _GRID_SHARE)
        return int(max(np.flatnonzero(histogram.exceeds_noise(_MIN_GRID_Z_SCORE)), default=default))

    def _release_grid(self, value_type: ValueType) -> tuple[ColumnCodec, np.ndarray]:
        """Return the codec of an ordered column, and its (rows,) cells."""
        column = self._column
        if column.base_dtype.kind in "iu":
            return NumericCodec(*self._base_fields, LinearGrid(), "integer"), column.get_integers()
        if value_type in NUMBER_TYPES:
            floats = column.get_floats()
            is_number = np.isfinite(floats)
            decimal_count = self._release_finest_class(
                lambda rows: column.count_decimals(floats[rows]),
                is_number,
                MAX_DECIMALS + 1,
                _DEFAULT_DECIMALS,
            )
            codec, decimal_count = make_number_codec(self._base_fields, value_type, decimal_count)
            return codec, round_floats(floats, decimal_count)

        microseconds = column.get_microseconds()
        has_value = is_finite(microseconds)
        first_grid = _DAY_GRID_INDEX if value_type == ValueType.DURATION else 0
        grids = TIME_GRIDS[first_grid:]
        grid_index = self._release_finest_class(
            lambda rows: find_coarsest_grids(microseconds[rows], grids),
            has_value,
            len(grids),
            _DAY_GRID_INDEX - first_grid,
        )
        grid: TimeGrid = grids[grid_index]
        cells = np.where(has_value, grid.round_down_to_index(microseconds * has_value), MISSING)
        if value_type == ValueType.DURATION:
            unit, _ = np.datetime_data(column.base_dtype)
            return DurationCodec(
                *self._base_fields, LinearGrid(0, 1000 * grid.step), "timedelta64", unit
            ), cells
        return make_time_codec(self._base_fields, column.base_dtype, value_type, grid), cells

    def _release_distribution(self, cells: np.ndarray, codec: ColumnCodec) -> Vocabulary | None:
        has_value = is_finite(cells)
        entity_indices = self._column.entity_indices[has_value]
        bins = release_bins(self._budget, cells[has_value], entity_indices, self._remaining_share)
        if bins is not None:
            return make_ordered_vocabulary(bins)
        self._warn_on_empty_release("missing" if self._column.is_nullable else "0")
        return None if self._column.is_nullable else make_ordered_vocabulary(make_constant_bins(0))

    def _release_categories(self) -> tuple[ColumnCodec, np.ndarray, Vocabulary | None]:
        column = self._column
        keys = column.get_category_keys()
        has_value = pd.notna(keys)
        is_boolean = column.base_dtype.kind == "b"
        if is_boolean:
            released_keys = ["bool:False", "bool:True"]
        else:
            share = self._remaining_share - _CATEGORY_COUNT_SHARE * self._share
            self._remaining_share -= share
            counts = self._budget.find_frequent_keys(keys[has_value], column.entity_indices[has_value], share)
            common_keys = [key for key in counts if key and counts[key] >= self._policy.min_support]
            released_keys = sorted(sorted(common_keys, key=counts.__getitem__)[-MAX_CATEGORIES:])
        categories = tuple((key.partition(":")[0], key.partition(":")[2]) for key in released_keys)
        codes_by_key = {key: code for code, key in enumerate(released_keys)}
        other_code = len(categories)
        codes = np.array([codes_by_key.get(key, other_code) for key in keys[has_value].tolist()], np.int64)
        histogram = self._count_rows(codes, has_value, other_code + 1, self._remaining_share / self._share)

        codec = CategoricalCodec(*self._base_fields, categories)
        has_others = not is_boolean and histogram.exceeds_noise(_MIN_Z_SCORE)[-1]
        has_others |= not (categories or column.is_nullable)
        if has_others:
            codec = replace(codec, placeholder=pack_scalar(self._choose_placeholder(categories)))
        if not categories:
            self._warn_on_empty_release(repr(codec.metadata.labels[0]) if has_others else "missing")
        cells = np.full(len(keys), MISSING)
        cells[has_value] = np.where((codes < other_code) | has_others, codes, UNKNOWN)
        code_counts = histogram.counts[: other_code + bool(has_others)]
        return codec, cells, make_categorical_vocabulary(code_counts) if len(code_counts) else None

    def _choose_placeholder(self, categories: tuple[tuple[str, str], ...]) -> Any:
        """Return a value of the column's dtype that is not in `categories`, or None for a missing value."""
        dtype = self._column.base_dtype
        candidates: list[Any] = []
        if self._column.can_hold_text and all(type_name == "str" for type_name, _ in categories):
            candidates = ["(" * depth + PLACEHOLDER + ")" * depth for depth in range(3)]
        elif dtype.kind in "iu":
            first_value = -1 if dtype.kind == "i" else int(np.iinfo(dtype).max)
            candidates = list(range(first_value, first_value - 128, -1))
        return next((value for value in candidates if pack_scalar(value) not in categories), None)

    def _warn_on_empty_release(self, sampled_value: str) -> None:
        warnings.warn(
            f"{self._location} has no values that enough entities share for this epsilon, so it is sampled "
            f"as {sampled_value}. Increase epsilon, or fit on more entities or fewer columns. Convert dates "
            "and numbers that are text, and declare IDs as 'identifier' in column_types.",
            stacklevel=2,
        )
