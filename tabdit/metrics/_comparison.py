"""Real and synthetic series, stacked and encoded alike: the input of every metric and plot."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.segments import Segments

REAL = 0
SYNTHETIC = 1
HOLDOUT = 2
MAX_NARROW_COLUMNS = 50
# Decides which values a report or a plot may show.
DISPLAY_POLICY = PrivacyPolicy(min_entities=5)

type ColumnKind = Literal["category", "number", "time", "duration"]


@dataclass(frozen=True, eq=False)
class Column:
    """One column of all tables as floats, NaN where missing. Times and durations are in days."""

    name: Hashable
    kind: ColumnKind
    values: np.ndarray
    # Category codes are in descending order of frequency. The last code pools the rare categories.
    labels: tuple[str, ...] = ()
    derivation: str = ""  # how the values derive from the column `name`, such as "weekday"

    @property
    def caption(self) -> str:
        return f"{self.name} ({self.derivation})" if self.derivation else str(self.name)

    @property
    def quoted_caption(self) -> str:
        return f"`{self.name}` ({self.derivation})" if self.derivation else f"`{self.name}`"

    @property
    def rare_code(self) -> int:
        """The code of the pooled rare categories, which equals the number of other categories."""
        return len(self.labels) - 1

    @property
    def missing_code(self) -> int:
        return len(self.labels)

    @property
    def codes_with_missing(self) -> np.ndarray:
        """(rows,) category codes, with `missing_code` in place of NaN."""
        return np.nan_to_num(self.values, nan=self.missing_code)

    def list_top_codes(self, max_count: int) -> list[int]:
        """Return the codes of the `max_count` most frequent categories, followed by `rare_code`."""
        return [*range(min(self.rare_code, max_count)), self.rare_code]

    def select_rows(self, indices: np.ndarray) -> Self:
        return replace(self, values=self.values[indices])


@dataclass(frozen=True, eq=False)
class Comparison:
    """The series of all sides, stored consecutively. Independent rows are series of length 1."""

    columns: tuple[Column, ...]  # (rows,) values
    parent_columns: tuple[Column, ...]  # (series,) values
    lengths: np.ndarray  # (series,), 0 for a parent without children
    sides: np.ndarray  # (series,) REAL, SYNTHETIC or HOLDOUT
    # (series,) Series with the same key share an ID. Such a pair must stay in one fold, because a model
    # trained on one of them would predict its label for the other.
    entity_ids: np.ndarray
    time_label: Hashable | None = None
    has_independent_rows: bool = False
    has_synthetic_parents: bool = False
    # The keys or row labels of the synthetic series, in input order. A selection leaves it unchanged.
    synthetic_keys: pd.Index | None = None

    @cached_property
    def segments(self) -> Segments:
        return Segments(self.lengths)

    @cached_property
    def series_indices(self) -> np.ndarray:
        """(rows,) the series of each row."""
        return self.segments.indices

    @cached_property
    def positions(self) -> np.ndarray:
        """(rows,) the zero-based position of each row in its series."""
        return self.segments.positions

    @property
    def row_sides(self) -> np.ndarray:
        return self.sides[self.series_indices]

    @property
    def unit_name(self) -> str:
        """The plural noun for the compared units, for use in sentences."""
        return "rows" if self.has_independent_rows else "series"

    @property
    def is_wide(self) -> bool:
        """Whether there are so many columns that the classifiers must bound their work."""
        return len(self.columns) > MAX_NARROW_COLUMNS

    @property
    def time_column(self) -> Column | None:
        return next((column for column in self.columns if column.name == self.time_label), None)

    def find_series(self, side: int) -> np.ndarray:
        """Return the indices of the series of `side`."""
        return np.flatnonzero(self.sides == side)

    def select_series(self, indices: np.ndarray) -> Self:
        """Return the series at `indices`, in that order."""
        selected = Segments(self.lengths[indices])
        rows = selected.repeat_values(self.segments.starts[indices]) + selected.positions
        return replace(
            self,
            columns=tuple(column.select_rows(rows) for column in self.columns),
            parent_columns=tuple(column.select_rows(indices) for column in self.parent_columns),
            lengths=selected.lengths,
            sides=self.sides[indices],
            entity_ids=self.entity_ids[indices],
        )

    def drop_empty_series(self) -> Self:
        return self.select_series(np.flatnonzero(self.lengths))

    def drop_holdout(self) -> Self:
        return self.select_series(np.flatnonzero(self.sides != HOLDOUT))

    def drop_holdout_parents(self) -> Self:
        """Drop the real parent rows of held-out series, which would count as parents without children."""
        is_held_out = np.isin(self.entity_ids, self.entity_ids[self.find_series(HOLDOUT)])
        is_childless_real = (self.sides == REAL) & (self.lengths == 0)
        is_dropped = is_held_out & is_childless_real & self.has_synthetic_parents
        return self.select_series(np.flatnonzero(~is_dropped))

    def balance_sides(self, rng: np.random.Generator, max_count: int | None = None) -> Self:
        """Subsample to equally many real and synthetic series, keeping same-key pairs where possible."""
        priorities = rng.permutation(self.entity_ids.max() + 1)[self.entity_ids]
        side_indices = [self.find_series(side) for side in (REAL, SYNTHETIC)]
        shuffled = [indices[np.argsort(priorities[indices])] for indices in side_indices]
        count = min(*map(len, shuffled), max_count or len(priorities))
        return self.select_series(np.concatenate([indices[:count] for indices in shuffled]))

    def make_baseline(self, side: int, rng: np.random.Generator) -> Self:
        """Replace the synthetic series with a random half of the series of `side`."""
        sides = self.sides.copy()
        sides[rng.permutation(self.find_series(side))[::2]] = SYNTHETIC
        return replace(self, sides=sides).select_series(np.flatnonzero(self.sides != SYNTHETIC))

    def make_parent_comparison(self) -> Self:
        """Return the parent tables as tables of independent rows."""
        return replace(
            self,
            columns=self.parent_columns,
            parent_columns=(),
            lengths=np.ones_like(self.lengths),
            time_label=None,
            has_independent_rows=True,
        )

    def join_parent_columns(self) -> Self:
        """Move the parent's columns to the end of each of its rows."""
        joined_columns = tuple(column.select_rows(self.series_indices) for column in self.parent_columns)
        return replace(self, columns=self.columns + joined_columns, parent_columns=())

    def make_row_comparison(self) -> Self:
        """Return the rows as independent ones, which keep the ID and the parent of their entity."""
        return replace(
            self,
            parent_columns=tuple(column.select_rows(self.series_indices) for column in self.parent_columns),
            lengths=np.ones_like(self.series_indices),
            sides=self.row_sides,
            entity_ids=self.entity_ids[self.series_indices],
            time_label=None,
            has_independent_rows=True,
        )

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the (series,) fold indices of a split that is grouped by entity and stratified by side."""
        # 1 for a real series, 2 for a synthetic one, 3 for a same-key pair.
        strata = np.bincount(self.entity_ids, self.sides + 1)
        order = np.lexsort([rng.random(len(strata)), strata])
        return np.argsort(order)[self.entity_ids] % fold_count

    def find_duplicates(self) -> np.ndarray:
        """Return for each series the index of the only other one with the same rows, or else its own."""
        arrays = [self.positions, *(column.values for column in self.columns)]
        row_hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(arrays))), index=False)
        series_hashes = np.zeros(len(self.lengths), np.uint64)
        np.add.at(series_hashes, self.series_indices, row_hashes.to_numpy())
        indices = np.arange(len(series_hashes))
        groups = pd.Series(indices).groupby(series_hashes)
        return np.where(groups.transform("size") == 2, groups.transform("sum") - indices, indices)

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return the (series,) means of (rows,) `values`, skipping NaN."""
        is_present = ~np.isnan(values)
        totals = np.bincount(self.series_indices, np.where(is_present, values, 0), len(self.lengths))
        counts = np.bincount(self.series_indices, is_present, len(self.lengths))
        return totals / np.where(counts > 0, counts, np.nan)

    def aggregate_values(self, values: np.ndarray, reduction: str) -> np.ndarray:
        """Reduce (rows,) `values` to (series,), as `groupby.agg` does. An empty series gives NaN."""
        reduced = pd.Series(values).groupby(self.series_indices).agg(reduction)
        return reduced.reindex(range(len(self.lengths))).to_numpy(float)

    def shift_values(self, values: np.ndarray, lag: int = 1) -> np.ndarray:
        """Return (rows,) `values` from `lag` rows earlier in the same series, or NaN."""
        return np.where(self.positions >= lag, np.roll(values, lag), np.nan)

    def compute_differences(self, values: np.ndarray) -> np.ndarray:
        """Return (rows,) `values` minus the previous non-missing value of the same series."""
        is_skipped = np.isnan(values) & (self.positions > 0)
        latest_rows = np.maximum.accumulate(np.where(is_skipped, 0, np.arange(len(values))))
        return values - self.shift_values(values[latest_rows])

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        """Return the z-scores of (rows,) `values` within each series; NaN in a constant series."""
        means = self.compute_means(values)[self.series_indices]
        deviations = np.sqrt(self.compute_means((values - means) ** 2))[self.series_indices]
        return (values - means) / np.where(deviations > 1e-12 * np.abs(means), deviations, np.nan)

    def compute_autocorrelation(self, z_scores: np.ndarray, lag: int) -> np.ndarray:
        """Return the (series,) autocorrelation of (rows,) `z_scores` from `standardize_values`."""
        return self.compute_means(z_scores * self.shift_values(z_scores, lag))

    def has_real_support(self, is_selected: np.ndarray) -> bool:
        """Return whether the (rows,) selection covers enough real entities to be shown."""
        series = self.series_indices[is_selected]
        return DISPLAY_POLICY.has_support(series[self.sides[series] == REAL])
