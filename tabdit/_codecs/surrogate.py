"""A categorical column in which surrogates replace the personal values."""

import numpy as np
import pandas as pd

from tabdit._codecs.base import DecodingContext
from tabdit._codecs.categorical import CategoricalCodec
from tabdit._codecs.identifier import IdentifierCodec
from tabdit._data.dtypes import to_object_series
from tabdit._messages import format_count
from tabdit._program.cells import UNKNOWN


class SurrogateCodec(CategoricalCodec, frozen=True, tag="surrogate"):
    """The model learns one code for each real value, but the real value of a personal code is not stored.

    A real personal value therefore encodes as UNKNOWN after the fit.
    """

    surrogate_codes: tuple[int, ...] = ()
    rare_values: IdentifierCodec | None = None  # generates the values of the placeholder's rows
    is_free_text: bool = False  # whether the categories are the few common values among phrases

    @property
    def details(self) -> str:
        public_count = len(self.categories) - len(self.surrogate_codes)
        if self.is_free_text:
            return f"free text: {format_count(public_count, 'common value')} kept; others are surrogates"
        return f"{format_count(len(self.surrogate_codes), 'personal value')} replaced; {public_count:,} kept"

    def _encode_distinct(self, distinct_values: pd.Series) -> np.ndarray:
        cells = super()._encode_distinct(distinct_values)
        return np.where(cells == len(self.categories), UNKNOWN, cells)

    def decode_column(self, cells: np.ndarray, context: DecodingContext, seed: int) -> pd.Series:
        """Decode the (rows,) `cells`, with a new surrogate in place of each placeholder."""
        values = super().decode_column(cells, context, seed)
        is_rare = cells == len(self.categories)
        if self.rare_values is None or not is_rare.any():
            return values
        rare_values = self.rare_values.decode_column(cells, context, seed)
        merged = np.where(is_rare, rare_values.to_numpy(object), values.to_numpy(object))
        codes, distinct_values = pd.factorize(merged)
        return self.dtype.build_series(to_object_series(distinct_values), codes)
