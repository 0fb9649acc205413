"""Generate an identifier column: give each row a serial number, and map serial numbers to new values."""

from typing import Literal

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs.base import Codec, DecodingContext
from tabdit._codecs.id_generators import (
    Ipv4Ids,
    PatternIds,
    PseudowordIds,
    SequentialIds,
    SparseIds,
    UuidIds,
    draw_uniform,
    hash_serials,
)
from tabdit._codecs.id_structure import KeyTemplate, TimeOrder
from tabdit._codecs.identifier.grid_ids import GridIds
from tabdit._codecs.identifier.repetition import find_run_starts, group_recurring_rows
from tabdit._codecs.numeric import get_dtype_limits
from tabdit._data.column_profile import is_null_marker
from tabdit._data.dtypes import DtypeSpec, to_object_series
from tabdit._program.cells import MISSING, is_finite
from tabdit._program.column_metadata import ColumnMetadata

_MAX_OBJECT_INTEGER = 10**40
_GENERATOR_DESCRIPTIONS: dict[type, str] = {UuidIds: "UUIDs", PatternIds: "codes", PseudowordIds: "words"}


class IdentifierCodec(Codec, frozen=True, tag="identifier"):
    """A cell tells only whether a value is present. Rows with equal serial numbers get equal values."""

    id_generator: SequentialIds | SparseIds | PatternIds | PseudowordIds | Ipv4Ids | UuidIds | GridIds
    value_type: Literal["as_made", "bytes", "boolean"] = "as_made"
    is_constant_per_entity: bool = False
    # The mean number of an entity's rows that share a value, as the items of an order share its number.
    mean_run_length: float = 1
    # The index of a column that is constant in those rows, as an order's time is.
    run_column: int | None = None
    pool_size: int | None = None  # the approximate number of distinct values, if entities share them
    null_marker: str | None = None  # the text that represents a missing value, such as ""
    frequencies: tuple[float, ...] = ()  # of the values that are far more frequent than the others
    first_serial: int = 0  # lower serial numbers belong to the surrogates of categories
    # If `run_column` is categorical, its codes whose rows have one value in each entity.
    recurring_codes: tuple[int, ...] = ()
    is_interleaved: bool = False  # whether the rows that share a value are scattered over their series
    key_template: KeyTemplate | None = None
    time_order: TimeOrder | None = None

    @property
    def metadata(self) -> ColumnMetadata:
        return ColumnMetadata(self.name, "identifier")

    @property
    def details(self) -> str:
        description = _GENERATOR_DESCRIPTIONS.get(type(self.id_generator), "values")
        if isinstance(self.id_generator, PseudowordIds) and self.id_generator.style == "email":
            description = "e-mail addresses"
        parts = [f"surrogate {description}"]
        if self.mean_run_length == 1 and self.pool_size is None and not self.frequencies:
            parts.append("unique")
        if self.is_constant_per_entity:
            parts.append("one for each entity")
        return ", ".join(parts)

    @property
    def _generates_integers(self) -> bool:
        if isinstance(self.id_generator, SequentialIds):
            return self.id_generator.text_format is None
        return isinstance(self.id_generator, SparseIds)

    def replace_dtype(self, values: pd.Series) -> "IdentifierCodec":
        return replace(self, dtype=DtypeSpec.from_series(values))

    def _encode_distinct(self, distinct_values: pd.Series) -> np.ndarray:
        if self.null_marker is None:
            return np.zeros(len(distinct_values), np.int64)
        return np.where(is_null_marker(distinct_values.tolist()), MISSING, 0)

    def decode(self, cells: np.ndarray, rng: np.random.Generator) -> pd.Series:
        serials = self.assign_serials(np.arange(len(cells)), 0)
        return self._generate_from_pool(cells, serials, int(rng.integers(2**63)))

    def decode_column(self, cells: np.ndarray, context: DecodingContext, seed: int) -> pd.Series:
        run_cells = self.get_run_cells(context.table_cells)
        serials = self.assign_serials(context.entity_indices, context.first_row, run_cells)
        if self.key_template:
            return self._generate_from_keys(self.key_template, cells, serials, context)
        if self.time_order:
            serials = self.time_order.reorder_serials(serials, context.table_cells)
            return self._generate_present(cells, serials, seed)
        return self._generate_from_pool(cells, serials, seed)

    def get_run_cells(self, table_cells: np.ndarray) -> np.ndarray | None:
        """Return the (rows,) cells of `run_column` in the (rows, columns) `table_cells`."""
        return None if self.run_column is None else table_cells[:, self.run_column]

    def assign_serials(
        self, entity_indices: np.ndarray, first_row: int, run_cells: np.ndarray | None = None
    ) -> np.ndarray:
        """Return (rows,) serial numbers that are equal in the rows of an entity that share a value.

        The (rows,) `entity_indices` are non-decreasing. `run_cells` are the (rows,) cells of `run_column`.
        """
        if self.is_constant_per_entity:
            return entity_indices
        # Runs are numbered from their series' first row, so the numbers do not depend on the batch size.
        series_starts = np.searchsorted(entity_indices, entity_indices)
        rows = np.arange(len(entity_indices))
        positions = rows - series_starts
        if run_cells is None:
            if self.is_interleaved:
                sort_keys = pd.Series(hash_serials(first_row + rows, 0, 0, 2**62))
                positions = sort_keys.groupby(entity_indices).rank(method="first").to_numpy(np.int64) - 1
            run_indices = (positions / self.mean_run_length).astype(np.int64)
        elif self.recurring_codes:
            run_indices = group_recurring_rows(
                entity_indices, positions, run_cells, self.recurring_codes, self.mean_run_length
            )
        else:
            run_counts = np.cumsum(find_run_starts(run_cells, entity_indices))
            run_indices = run_counts - run_counts[series_starts]
        return first_row + series_starts + run_indices

    def assign_pool_entries(self, serials: np.ndarray, seed: int) -> np.ndarray:
        """Map (rows,) serial numbers to those of the values that entities share, if there are any."""
        entries = hash_serials(serials, seed, 0, self.pool_size) if self.pool_size else serials
        if not self.frequencies:
            return entries
        ranks = np.searchsorted(np.cumsum(self.frequencies), draw_uniform(serials, seed))
        return np.where(ranks < len(self.frequencies), ranks, entries + len(self.frequencies))

    def generate_ids(self, serials: np.ndarray, seed: int) -> pd.Series:
        """Return one value for each of the (rows,) `serials`, and a missing value for -1."""
        is_present = serials >= 0
        codes = np.full(len(serials), -1)
        codes[is_present], distinct_serials = pd.factorize(serials[is_present], sort=True)
        values = self.id_generator.generate_ids(distinct_serials + self.first_serial, seed)
        return self._build_column(values, codes)

    def _generate_present(self, cells: np.ndarray, serials: np.ndarray, seed: int) -> pd.Series:
        return self.generate_ids(np.where(is_finite(cells), serials, -1), seed)

    def _generate_from_pool(self, cells: np.ndarray, serials: np.ndarray, seed: int) -> pd.Series:
        return self._generate_present(cells, self.assign_pool_entries(serials, seed), seed)

    def _generate_from_keys(
        self, template: KeyTemplate, cells: np.ndarray, serials: np.ndarray, context: DecodingContext
    ) -> pd.Series:
        """Return values that consist of the entity's key and a counter of its distinct (rows,) `serials`.

        The counter starts at the history's length, so a forecast repeats no earlier value.
        """
        ranks = pd.Series(serials).groupby(context.entity_indices).rank(method="dense")
        counters = ranks.to_numpy(np.int64) - 1 + context.history_lengths
        values = to_object_series(template.format_values(context.keys[0], counters))
        if self._generates_integers:
            if not values.str.isdecimal().all():
                return self._generate_present(cells, serials, 0)
            values = to_object_series([int(text) for text in values])
        return self._build_column(values, np.where(is_finite(cells), np.arange(len(cells)), -1))

    def _build_column(self, values: pd.Series, codes: np.ndarray) -> pd.Series:
        dtype = self.dtype
        if self.value_type == "bytes":
            values = to_object_series([text.encode() for text in values])
        elif self.value_type == "boolean":
            values = values % 2 == 1
        elif "interval" in dtype.name:
            # The surrogates of intervals are texts.
            dtype = replace(dtype, name="object", arrow_schema=None)
        elif self._generates_integers and len(values) and values.max() > get_max_integer(self):
            # Uniqueness takes precedence over a narrow dtype.
            dtype = replace(dtype, name="Int64" if values.max() < 2**63 else "object", arrow_schema=None)
        if self.null_marker is not None:
            codes = np.where(codes >= 0, codes, len(values))
            values = to_object_series([*values, self.null_marker])
        return dtype.build_series(values, codes)


def get_max_integer(codec: Codec) -> int:
    """Return the bound up to which the codec's dtype represents every integer."""
    limits = get_dtype_limits(codec.dtype)
    if limits is None:
        return _MAX_OBJECT_INTEGER
    for float_info in (np.finfo(np.float16), np.finfo(np.float32), np.finfo(np.float64)):
        if limits[1] == float(float_info.max):
            return 2 ** (float_info.nmant + 1)
    return int(limits[1])
