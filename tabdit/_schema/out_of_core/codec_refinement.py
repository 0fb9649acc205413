"""Refit the child's codecs on the subsample, extended by the rows whose values it does not represent."""

from collections.abc import Callable, Hashable, Iterator

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs import ColumnCodec
from tabdit._codecs.categorical import check_category_count
from tabdit._codecs.free_text import has_free_text
from tabdit._codecs.identifier import IdentifierCodec
from tabdit._codecs.integer_codes import MAX_CODE_COUNT, is_integer_code
from tabdit._data.column_profile import factorize_column, filter_codes
from tabdit._data.concatenation import concatenate_series
from tabdit._data.dtypes import to_base_dtype
from tabdit._data.entity_index import EntityIndex, LinkedChunk
from tabdit._messages import format_column_location
from tabdit._privacy.streaming import SupportCounter
from tabdit._program.cells import is_finite
from tabdit._schema.builder import SchemaBuilder, fit_declared_time_column
from tabdit._schema.codec_fitter import CodecFitter
from tabdit._schema.out_of_core.unused_ids import refit_colliding_id_codecs

MAX_DISTINCT_CATEGORIES = 5_000_000
# The number of distinct values that are counted in a non-categorical column, and in all columns together.
MAX_DISTINCT_PER_COLUMN = 2**17
_MAX_DISTINCT_PER_TABLE = 2**20
# Beyond that limit only round-trip failures are counted, and too few of them to change the inferred type.
_MAX_FAILURE_FRACTION = 1 / 32
_MIN_ROWS_TO_KEEP_CATEGORY = 1000
_FLOAT_TOLERANCE = 1e-12


class _CodecRefiner:
    """Collects one column's subsample, and enough rows of each other value to establish its support."""

    def __init__(
        self, fitter: CodecFitter, column_index: int, subsample: LinkedChunk, privacy_units: np.ndarray
    ) -> None:
        self._fitter = fitter
        self._column_index = column_index
        self._codec = fitter.codecs_by_index[column_index]
        self._is_category = self._codec.metadata.kind == "category"
        # Free text and inferred codes must not exceed the limits, so their rarest values are not counted.
        self._is_truncated = self._is_category and _is_open_ended(fitter, column_index)
        if self._is_category:
            self._max_distinct_count = MAX_CODE_COUNT if self._is_truncated else MAX_DISTINCT_CATEGORIES
        else:
            column_budget = _MAX_DISTINCT_PER_TABLE // fitter.column_count
            self._max_distinct_count = min(MAX_DISTINCT_PER_COLUMN, column_budget)
        # Type inference distinguishes a support of 1 from a higher one, whatever min_entities is.
        min_support = max(fitter.policy.min_support, 2)
        self.support_counter = SupportCounter(min_support)
        self._failure_counter = SupportCounter(min_support)

        values = fitter.frame.iloc[:, column_index]
        self._value_chunks = [values]
        self._row_locations = [np.stack([subsample.row_indices, subsample.entity_indices, privacy_units])]
        codes, distinct_values = factorize_column(values, fitter.table_name)
        self._has_missing = bool((codes < 0).any())
        self._present_count = int((codes >= 0).sum())
        self._value_types = set(map(type, distinct_values)) if distinct_values.dtype == object else set()
        self._count_support(codes, distinct_values, privacy_units)

    def add_chunk(self, chunk: LinkedChunk, privacy_units: np.ndarray) -> None:
        values = chunk.frame.iloc[:, self._column_index]
        codes, distinct_values = factorize_column(values, self._fitter.table_name)
        rows = np.zeros(0, np.int64)
        if not self._has_missing:
            rows = np.flatnonzero(codes < 0)[:1]
            self._has_missing = len(rows) > 0
        if self.support_counter.is_complete or self._is_truncated:
            rows = np.append(rows, self._count_support(codes, distinct_values, privacy_units))
        if self._is_category and not self._is_truncated:
            self._check_limits(values.name)
        if not (self._is_category or self.support_counter.is_complete) and len(distinct_values):
            rows = np.append(rows, self._count_extremes_and_failures(codes, distinct_values, privacy_units))
        if len(rows):
            self._value_chunks.append(values.iloc[rows].copy())
            self._row_locations.append(
                np.stack([chunk.row_indices[rows], chunk.entity_indices[rows], privacy_units[rows]])
            )

    def _count_support(
        self, codes: np.ndarray, distinct_values: pd.Series, privacy_units: np.ndarray
    ) -> np.ndarray:
        """Return the indices of the rows that add to the support of a value."""
        hashable_values = _to_hashable_values(distinct_values)
        return self.support_counter.add_rows(hashable_values, codes, privacy_units, self._max_distinct_count)

    def _count_extremes_and_failures(
        self, codes: np.ndarray, distinct_values: pd.Series, privacy_units: np.ndarray
    ) -> np.ndarray:
        """Return the indices of the rows that add to the support of an extreme or a round-trip failure."""
        is_extreme, is_failure = self._find_extremes_and_failures(distinct_values)
        selections = (
            (is_extreme, len(self._failure_counter) + 2),  # both extremes are always counted
            (is_failure, int(self._max_distinct_count * _MAX_FAILURE_FRACTION)),
        )
        rows = []
        for is_selected, max_value_count in selections:
            values = _to_hashable_values(distinct_values[is_selected])
            selected_codes = filter_codes(codes, is_selected)
            rows.append(
                self._failure_counter.add_rows(values, selected_codes, privacy_units, max_value_count)
            )
        return np.concatenate(rows)

    def _check_limits(self, label: Hashable) -> None:
        counter = self.support_counter
        table_name = self._fitter.table_name
        category_count = (
            len(counter) if self._fitter.policy.releases_all_values else counter.supported_value_count
        )
        check_category_count(category_count, label, table_name, is_chunk=True)
        if not counter.is_complete:
            raise ValueError(
                f"{format_column_location(label, table_name)} has more than {self._max_distinct_count:,} "
                "distinct values, rare ones included, which is the limit for categories. Group them, or pass "
                f"column_types={{{label!r}: 'identifier'}}."
            )

    def _find_extremes_and_failures(self, distinct_values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the (values,) masks of the minimum and maximum, and of the round-trip failures."""
        is_extreme = np.zeros(len(distinct_values), bool)
        is_failure = np.zeros(len(distinct_values), bool)
        if distinct_values.dtype == object:
            is_failure[:] = [type(value) not in self._value_types for value in distinct_values.to_numpy()]
        indices = np.flatnonzero(~is_failure)
        if isinstance(self._codec, IdentifierCodec):
            is_extreme[indices[_find_extreme_identifiers(distinct_values.iloc[indices])]] = True
            return is_extreme, is_failure
        cells = self._codec.encode_factorized(np.arange(len(indices)), distinct_values.iloc[indices])
        is_encoded = is_finite(cells)
        is_failure[indices] = ~is_encoded
        indices = indices[is_encoded]
        cells = cells[is_encoded]
        is_failure[indices] = _find_round_trip_failures(self._codec, cells, distinct_values.iloc[indices])
        if len(indices):
            is_extreme[indices[[cells.argmin(), cells.argmax()]]] = True
        return is_extreme, is_failure

    def _make_column_fitter(self) -> CodecFitter:
        """Return a fitter of the collected rows, in the table's order, on which type inference depends."""
        table_fitter = self._fitter
        row_indices, entity_indices, privacy_units = np.concatenate(self._row_locations, axis=1)
        _, rows = np.unique(row_indices, return_index=True)
        values = concatenate_series(self._value_chunks).iloc[rows].reset_index(drop=True)
        frame = values.to_frame().set_axis(table_fitter.frame.columns[[self._column_index]], axis=1)
        fitter = CodecFitter(
            frame,
            table_fitter.table_name,
            entity_indices[rows],
            table_fitter.keys,
            table_fitter.column_types,
            table_fitter.policy,
        )
        if table_fitter.row_blocks:
            fitter.set_row_blocks(privacy_units[rows])
        elif not table_fitter.policy.releases_all_values:
            fitter.privacy_units = privacy_units[rows]
        return fitter

    def refit_codec(self, *, is_time: bool) -> CodecFitter:
        """Return a fitter that has only this column, with its final codec."""
        fitter = self._make_column_fitter()
        if is_time:
            fit_declared_time_column(fitter, 0)
            return fitter
        old_codec = self._codec
        # Rare values are overrepresented here, and must not turn a categorical column into an identifier.
        keeps_type = self._is_category and self._present_count >= _MIN_ROWS_TO_KEEP_CATEGORY
        keeps_type |= isinstance(old_codec, IdentifierCodec) and not self.support_counter.is_complete
        new_codec = fitter.fit_column(0, default_type=old_codec.metadata.kind if keeps_type else None)
        if isinstance(old_codec, IdentifierCodec) and isinstance(new_codec, IdentifierCodec):
            fitter.codecs_by_index[0] = replace(
                new_codec,
                mean_run_length=1 if new_codec.is_constant_per_entity else old_codec.mean_run_length,
                run_column=old_codec.run_column,
            )
        return fitter


def _is_open_ended(fitter: CodecFitter, column_index: int) -> bool:
    """Return whether a categorical column holds free text or undeclared integer codes."""
    profile = fitter.make_profile(column_index)
    return has_free_text(profile) or (not fitter.declared_types[column_index] and is_integer_code(profile))


def _to_hashable_values(distinct_values: pd.Series) -> list:
    if (
        isinstance(distinct_values.dtype, pd.DatetimeTZDtype | pd.PeriodDtype)
        or distinct_values.dtype.kind in "mM"
    ):
        return distinct_values.array.asi8.tolist()
    return distinct_values.tolist()


def _find_extreme_identifiers(distinct_values: pd.Series) -> list[int]:
    """Return the indices of the lowest and the highest identifier. Objects are ordered by length first."""
    if not len(distinct_values):
        return []
    if distinct_values.dtype != object:
        ranks = distinct_values.rank().to_numpy()
        return [int(ranks.argmin()), int(ranks.argmax())]
    # Not `astype(str)`: Arrow strings reject bytes that are not UTF-8, and surrogate code points.
    texts = [
        value.decode("latin-1") if isinstance(value, bytes) else str(value)
        for value in distinct_values.tolist()
    ]
    sort_keys = list(zip(map(len, texts), texts, strict=True))
    return [sort_keys.index(min(sort_keys)), sort_keys.index(max(sort_keys))]


def _find_round_trip_failures(codec: ColumnCodec, cells: np.ndarray, values: pd.Series) -> np.ndarray:
    decoded = to_base_dtype(codec.decode(cells, np.random.default_rng(0))).reset_index(drop=True)
    values = values.reset_index(drop=True)
    if values.dtype.kind == "f" and len(values):
        absolute_tolerance = _FLOAT_TOLERANCE * values.abs().median()
        return ~np.isclose(decoded, values, rtol=_FLOAT_TOLERANCE, atol=absolute_tolerance)
    return (decoded != values).to_numpy(bool)


def _make_privacy_unit_lookup(
    builder: SchemaBuilder, subsample: LinkedChunk, lengths: np.ndarray
) -> Callable[[LinkedChunk], np.ndarray]:
    """Return a function that gives the (rows,) privacy units of a chunk.

    The rows are not sorted yet, so the boundaries of row blocks are quantiles of the subsample's times.
    """
    if not builder.uses_row_blocks:
        return builder.get_privacy_units
    fitter = builder.child_fitter
    time_column = builder.time_column
    block_size = fitter.policy.compute_row_block_size(lengths)
    subsample_times = subsample.series_positions if time_column is None else fitter.cells[:, time_column]
    boundaries_by_entity = {}
    for entity in np.flatnonzero(lengths):
        sorted_times = np.sort(subsample_times[subsample.entity_indices == entity])
        block_starts = np.arange(block_size, lengths[entity], block_size)
        boundaries_by_entity[entity] = sorted_times[block_starts * len(sorted_times) // lengths[entity]]
    max_block_count = 1 + max(map(len, boundaries_by_entity.values()))

    def find_row_blocks(chunk: LinkedChunk) -> np.ndarray:
        if time_column is None:
            times = chunk.series_positions
        else:
            times = fitter.encode_values(time_column, chunk.frame[fitter.frame.columns[time_column]])
        block_indices = chunk.entity_indices * max_block_count
        for entity, boundaries in boundaries_by_entity.items():
            is_entity_row = chunk.entity_indices == entity
            block_indices[is_entity_row] += np.searchsorted(boundaries, times[is_entity_row], side="right")
        return block_indices

    return find_row_blocks


def refine_codecs(
    builder: SchemaBuilder, entity_index: EntityIndex, subsample: LinkedChunk
) -> Iterator[CodecFitter]:
    """Set the final codecs in `builder`, and yield the single-column fitter of each."""
    fitter = builder.child_fitter
    find_privacy_units = _make_privacy_unit_lookup(builder, subsample, entity_index.lengths)
    privacy_units = find_privacy_units(subsample)
    refiners = {
        index: _CodecRefiner(fitter, index, subsample, privacy_units) for index in range(fitter.column_count)
    }
    for chunk in entity_index.iter_chunks():
        privacy_units = find_privacy_units(chunk)
        for refiner in refiners.values():
            refiner.add_chunk(chunk, privacy_units)
    incomplete_columns = [index for index in refiners if not refiners[index].support_counter.is_complete]
    for index in list(refiners):
        # Popping frees each column's collected rows before the next one is fitted.
        column_fitter = refiners.pop(index).refit_codec(is_time=index == builder.time_column)
        fitter.codecs_by_index[index] = column_fitter.codecs_by_index[0]
        yield column_fitter
    incomplete_codecs = {index: fitter.codecs_by_index[index] for index in incomplete_columns}
    fitter.codecs_by_index |= refit_colliding_id_codecs(incomplete_codecs, entity_index)
