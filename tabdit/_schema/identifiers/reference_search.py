"""Find the columns that hold values of a key or of an identifier column."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from tabdit._codecs.pii.labels import is_non_person_label, is_quantity_label, is_reference_label
from tabdit._codecs.recognition import is_year_range
from tabdit._codecs.value_patterns import get_distinct_integers
from tabdit._data.column_profile import ColumnProfile, is_null_marker
from tabdit._schema.references import Reference, ReferenceScope

_MIN_OVERLAP = 0.9  # of the distinct values; a few references may dangle
_MAX_CHANCE_PROBABILITY = 1e-6
_MIN_DISTINCT_COUNT = 10
_MIN_TEXT_LENGTH = 4
_MAX_SMALL_INTEGER = 120  # ages, percentages and counts
_MIN_LARGE_INTEGER = 10_000
_MIN_UNIQUE_FRACTION = 0.95
_MIN_SELF_FRACTION = 0.95  # for a column to be a copy of its target
_MIN_UNLABELED_OVERLAP = 0.98
_MIN_IN_SERIES_FRACTION = 0.9
_MAX_END_DISTANCE = 5  # from the ends of the target's range, in mean spacings of the references
# With this many references for each target, a self-reference would almost surely occur by chance.
_MIN_ROWS_PER_TARGET = 7
_QUANTILE_COUNT = 65
_INTEGER_TEXT = re.compile(r"[0-9]{1,18}")


def normalize_values(profile: ColumnProfile) -> pd.Index | None:
    """Return the distinct values in a form in which 7, 7.0 and "7" match, or None if they cannot be IDs."""
    integers = get_distinct_integers(profile)
    if integers is not None:
        # An index of a narrow dtype would match other integers modulo its range.
        return pd.Index(integers.tolist())
    if profile.inferred_type not in ("string", "mixed", "mixed-integer", "bytes"):
        return None
    # Not `astype(str)`: Arrow strings reject bytes that are not UTF-8, and surrogate code points.
    texts = list(map(str, profile.distinct_values.tolist()))
    if all(map(_INTEGER_TEXT.fullmatch, texts)):
        return pd.Index(list(map(int, texts)), dtype=np.int64)
    return pd.Index(texts, dtype=object)


@dataclass(eq=False)
class IdColumn:
    """A key or column whose values could be identifiers."""

    index: int | None  # among the table's columns; None for a key
    position: int  # among the table's keys and columns
    profile: ColumnProfile
    values: pd.Index  # the normalized `profile.distinct_values`
    is_parent: bool  # whether its table has one row for each entity
    is_protected: bool
    is_declared: bool = False  # whether `column_types` gives its type
    # Out of core: how many times more rows the table has than `profile`, and its relevant other values.
    scale: float = 1
    other_values: list[pd.Index] = field(default_factory=list)

    @property
    def table_name(self) -> str:
        return self.profile.table_name

    @property
    def label(self) -> Hashable:
        return self.profile.values.name

    @property
    def is_integer(self) -> bool:
        return self.values.dtype.kind in "iu"

    @cached_property
    def domain(self) -> pd.Index:
        return self.values.append(self.other_values).unique()

    def invalidate_domain(self) -> None:
        """Discard the cached `domain`, after `other_values` has changed."""
        self.__dict__.pop("domain", None)

    @cached_property
    def is_unique(self) -> bool:
        return bool(len(self.values) >= _MIN_UNIQUE_FRACTION * self.profile.is_present.sum())

    @cached_property
    def rare_texts(self) -> pd.Index:
        """The texts that identify someone wherever they occur. Short ones match by chance."""
        if self.values.dtype != object:
            return pd.Index([], dtype=object)
        is_rare = self.profile.support < max(self.profile.policy.min_support, 2)
        texts = self.values[is_rare & ~is_null_marker(self.values.tolist())]
        return texts[np.fromiter(map(len, texts), np.int64) >= _MIN_TEXT_LENGTH]


def _match_rows(column: IdColumn, target: IdColumn) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows,) indices into `target.domain` of each row's value and of its row's target value."""
    target_indices = np.append(target.domain.get_indexer(column.values), -1)[column.profile.codes]
    self_indices = np.append(target.domain.get_indexer(target.values), -1)[target.profile.codes]
    if column.table_name == target.table_name:
        return target_indices, self_indices
    if target.is_parent:
        return target_indices, self_indices[column.profile.entity_indices]
    return target_indices, np.full(len(target_indices), -1)


def _is_integer_overlap_significant(column: IdColumn, target: IdColumn, self_count: int) -> bool:
    """Return whether the overlap of two integer columns is unlikely to be chance."""
    low = int(target.domain.min())
    high = int(target.domain.max())
    values = column.values[column.values.isin(target.domain)].to_numpy()
    target_count = len(target.values) * target.scale
    # Round amounts are all among round keys, so the density is measured on the grid of the values.
    step = max(int(np.gcd.reduce(values - values.min())), 1) if len(values) > 2 else 1
    targets_in_range = target.values[
        (target.values >= values.min()) & (target.values <= values.max())
    ].to_numpy()
    grid_target_count = max(((targets_in_range - values.min()) % step == 0).sum() * target.scale, len(values))
    density = grid_target_count / ((int(values.max()) - int(values.min())) // step + 1)
    if density < 0.5 and density ** (len(values) - 2) < _MAX_CHANCE_PROBABILITY:
        return True
    if is_quantity_label(column.label):
        return False
    if is_reference_label(column.label, target.label):
        return (
            len(values) >= _MIN_DISTINCT_COUNT
            or values.min() > _MAX_SMALL_INTEGER
            or (len(values) > 2 and values.max() >= 2 * len(values))
        )
    # Two counters overlap without referring to each other.
    if is_non_person_label(column.label) or (
        column.is_protected and high - low < 2 * target_count and low <= 1
    ):
        return False
    if high - low < low / 10:
        return low >= _MIN_LARGE_INTEGER or (
            len(values) >= _MIN_DISTINCT_COUNT and not is_year_range(low, high)
        )
    if len(values) < _MIN_DISTINCT_COUNT or len(values) < _MIN_UNLABELED_OVERLAP * len(column.values):
        return False
    row_count = int(column.profile.is_present.sum())
    tolerance = _MAX_END_DISTANCE * (high - low) // row_count
    reaches_low = values.min() - low <= tolerance
    reaches_high = high - values.max() <= tolerance
    if low > _MAX_SMALL_INTEGER:
        return bool(reaches_low or reaches_high)
    avoids_self = self_count == 0 and row_count >= _MIN_ROWS_PER_TARGET * target_count
    is_exact = len(values) == len(column.values)
    return bool(reaches_low and reaches_high and is_exact and (high > _MAX_SMALL_INTEGER or avoids_self))


def is_reference(column: IdColumn, target: IdColumn) -> bool:
    """Return whether nearly all values of `column` refer to `target`."""
    if column.is_integer != target.is_integer or len(column.values) * _MIN_OVERLAP > len(target.domain) + 1:
        return False
    is_found = target.domain.get_indexer(column.values) >= 0
    # A null marker, such as 0, -1 or "none", is no counterexample.
    is_marker = column.values.isin([0, -1]) if column.is_integer else is_null_marker(column.values.tolist())
    if not is_found.any() or is_found.sum() < _MIN_OVERLAP * (is_found | ~is_marker).sum():
        return False
    target_indices, self_indices = _match_rows(column, target)
    self_count = int(((target_indices == self_indices) & (target_indices >= 0)).sum())
    if (
        self_count >= _MIN_SELF_FRACTION * (target_indices >= 0).sum()
        and is_found.sum() >= _MIN_DISTINCT_COUNT
    ):
        return column.is_protected or not is_quantity_label(column.label)
    if column.is_integer:
        return _is_integer_overlap_significant(column, target, self_count)
    if is_reference_label(column.label, target.label):
        return True
    if is_non_person_label(column.label) and target.index is not None:
        return False
    return bool(column.values[is_found].isin(target.rare_texts).mean() >= 0.5 or column.is_protected)


def find_targets(columns: Iterable[IdColumn]) -> dict[IdColumn, IdColumn]:
    """Map each referring column to its target. Of two equal columns, the earlier one is the target."""
    columns = list(columns)
    targets: dict[IdColumn, IdColumn] = {}
    for target in sorted(columns, key=lambda column: (column.index is not None, not column.is_unique)):
        if target.is_protected and target not in targets:
            for column in columns:
                is_unassigned = (
                    column is not target and column not in targets and column not in targets.values()
                )
                if is_unassigned and column.index is not None and is_reference(column, target):
                    targets[column] = target
    return targets


def _is_acyclic(target_indices: np.ndarray, self_indices: np.ndarray, domain_size: int) -> bool:
    """Return whether following the references always ends at a root, which has none or refers to itself."""
    successors = np.full(domain_size + 1, -1)
    is_edge = (self_indices >= 0) & (target_indices != self_indices)
    successors[self_indices[is_edge]] = target_indices[is_edge]
    for _ in range(domain_size.bit_length()):
        successors = successors[successors]
    return bool((successors < 0).all())


def fit_reference(column: IdColumn, target: IdColumn, scope: ReferenceScope) -> Reference:
    """Return the distribution of the references over their targets, as rounded fractions."""
    assert column.index is not None
    target_indices, self_indices = _match_rows(column, target)
    entity_indices = column.profile.entity_indices
    is_found = target_indices >= 0
    is_other = is_found & (target_indices != self_indices)
    self_fraction = round(1 - is_other.sum() / max(is_found.sum(), 1), 2)
    if scope in ("row", "pool") and not column.is_parent and not target.is_parent:
        referred_pairs = pd.MultiIndex.from_arrays([entity_indices, target_indices])
        is_in_series = referred_pairs.isin(pd.MultiIndex.from_arrays([entity_indices, self_indices]))
        scope = "series" if is_in_series[is_found].mean() >= _MIN_IN_SERIES_FRACTION else scope
    pairs = pd.DataFrame(
        {"entity": entity_indices[is_other], "target": target_indices[is_other]}
    ).drop_duplicates()
    reference_counts = np.append(0, pairs["target"].value_counts().to_numpy())
    quantiles = np.array([0.0, 1.0])
    if len(pairs) and scope != "series":
        fractions = np.linspace(0, 1, _QUANTILE_COUNT)
        ranks = np.interp(
            fractions, np.cumsum(reference_counts) / len(pairs), np.arange(len(reference_counts))
        )
        quantiles = (ranks / (len(target.values) * target.scale)).clip(max=1)
    is_acyclic = (
        scope == "entity"
        and len(pairs) > 0
        and len(pairs) == pairs["entity"].nunique()
        and (self_indices >= 0).any()
        and _is_acyclic(target_indices, self_indices, len(target.domain))
    )
    rank_quantiles = tuple(float(f"{quantile:.2g}") for quantile in quantiles)
    return Reference(
        column.index,
        target.table_name,
        target.position,
        scope,
        float(self_fraction),
        rank_quantiles,
        bool(is_acyclic),
    )
