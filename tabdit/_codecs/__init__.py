"""One codec for each column type. `base` states their contract, and `registry` lists them."""

from tabdit._codecs.registry import COLUMN_TYPES, ColumnCodec, fit_codec

__all__ = ["COLUMN_TYPES", "ColumnCodec", "fit_codec"]
