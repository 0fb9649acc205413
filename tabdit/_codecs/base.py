"""The contract of a column codec."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._data.column_profile import factorize_column
from tabdit._data.dtypes import DtypeSpec
from tabdit._messages import format_column_location
from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._program.column_metadata import ColumnMetadata


@dataclass(frozen=True)
class DecodingContext:
    """The batch of sampled rows that a column is decoded in."""

    table_cells: np.ndarray  # (rows, columns)
    keys: Sequence[pd.Series]  # the (rows,) values of each key column
    entity_indices: np.ndarray  # (rows,) non-decreasing, counted over all batches
    first_row: int  # the number of rows in earlier batches
    history_lengths: np.ndarray | int  # (rows,) in a forecast, the number of rows before each series


class Codec(Struct, frozen=True, forbid_unknown_fields=True):
    """Converts a column to int64 cells, which are all that the rules and the networks see, and back.

    A subclass is a frozen Struct with a unique `tag`, and is listed in `registry.REGISTERED_TYPES`. Its
    fields are written to the model file, so they hold only what the profile's `PrivacyPolicy` releases. It
    implements `metadata`, `details`, `_encode_distinct` and `_decode_distinct`, and the base class handles
    missing values. It overrides `decode` if values are random, and `decode_column` if they depend on other
    rows or columns.
    """

    table_name: str
    name: str
    dtype: DtypeSpec

    @property
    def location(self) -> str:
        """The start of an error message about this column."""
        return format_column_location(self.name, self.table_name)

    @property
    def metadata(self) -> ColumnMetadata:
        """What the cells mean. The rules, the encodings and the metrics choose their method by its `kind`."""
        raise NotImplementedError

    @property
    def details(self) -> str:
        """A short description for the model's summary, such as "steps of 0.01"."""
        raise NotImplementedError

    def encode(self, values: pd.Series) -> np.ndarray:
        """Return the (rows,) cells of `values`, which need not have the training dtype."""
        codes, distinct_values = factorize_column(values, self.table_name)
        return self.encode_factorized(codes, distinct_values)

    def encode_factorized(self, codes: np.ndarray, distinct_values: pd.Series) -> np.ndarray:
        """Return (rows,) cells for the (rows,) `codes` into `distinct_values`, and MISSING for code -1."""
        cells = self._encode_distinct(distinct_values) if len(distinct_values) else np.zeros(0, np.int64)
        return np.append(cells.astype(np.int64), MISSING)[codes]

    def decode(self, cells: np.ndarray, rng: np.random.Generator) -> pd.Series:
        """Return the values of (rows,) `cells` in the training dtype, with at most one draw for each row."""
        distinct_cells, codes = self.factorize_cells(cells)
        return self._decode_distinct(distinct_cells, codes)

    def decode_column(self, cells: np.ndarray, context: DecodingContext, seed: int) -> pd.Series:
        """Decode the (rows,) `cells` of one batch. The values do not depend on how a sample is batched."""
        # With one draw for each row, a batch continues the random stream where the previous one stopped.
        bit_generator = np.random.PCG64(seed).advance(context.first_row)
        return self.decode(cells, np.random.Generator(bit_generator))

    @staticmethod
    def factorize_cells(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted distinct cells, and (rows,) indices into them: -1 for MISSING and UNKNOWN."""
        is_present = (cells != MISSING) & (cells != UNKNOWN)
        codes = np.full(len(cells), -1)
        codes[is_present], distinct_cells = pd.factorize(cells[is_present], sort=True)
        return distinct_cells, codes

    def _encode_distinct(self, distinct_values: pd.Series) -> np.ndarray:
        """Return one cell for each of `distinct_values`, which is not empty and has no missing value.

        A finite cell lies within ±MAX_ABS_CELL, and the cells of an ordered kind preserve order. A value
        without a cell gives UNKNOWN, and a value of the wrong type raises a ValueError naming the column.
        """
        raise NotImplementedError

    def _decode_distinct(self, distinct_cells: np.ndarray, codes: np.ndarray) -> pd.Series:
        """Return `self.dtype.build_series(values, codes)`, with one value for each of `distinct_cells`.

        Any cell in `metadata.representable_range` can occur, not only those of the training data.
        """
        raise NotImplementedError
