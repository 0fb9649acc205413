"""Encode one column of several tables as comparable floats.

The codecs decide a column's type, but their cells are not used: a codec rounds a number to the real grid,
which would remove the errors that a metric has to find.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec
from tabdit._codecs.duration import DURATION_TYPES
from tabdit._codecs.numeric import NUMERIC_TYPES
from tabdit._codecs.surrogate import SurrogateCodec
from tabdit._codecs.time import TIME_TYPES, to_instants
from tabdit._data.column_profile import factorize_column, infer_value_type, to_texts
from tabdit._data.scalars import unpack_scalar
from tabdit._messages import format_column_location, format_value
from tabdit._privacy.support import count_support
from tabdit._program.cells import is_finite
from tabdit._program.segments import Segments
from tabdit._program.time_grid import MICROSECONDS_PER_DAY
from tabdit.metrics._comparison import DISPLAY_POLICY, SYNTHETIC, Column

_RARE_LABEL = "(rare or unknown)"
_MAX_ABS_VALUE = 1e100
# For each column kind: its value types, their plural noun, and the pandas function that converts to them.
_EXPECTED_TYPES = {
    "number": ((*NUMERIC_TYPES, "boolean"), "numbers", "to_numeric"),
    "time": (TIME_TYPES, "times", "to_datetime"),
    "duration": (DURATION_TYPES, "durations", "to_timedelta"),
}


def encode_categories(
    values_by_table: dict[str, pd.Series], codec: ColumnCodec, series_indices: np.ndarray, sides: np.ndarray
) -> Column:
    """Encode categories by frequency rank, and pool those that are rare, personal or in no real entity.

    A generator's placeholder is pooled with the rare values that it replaces. An invented category is
    pooled too, and shows as a larger pool. `series_indices` is (rows,) and `sides` is (series,).
    """
    codes, texts = _factorize_by_text(values_by_table)

    def count_category_support(is_selected: np.ndarray) -> np.ndarray:
        rows = is_selected & (codes >= 0)
        return np.bincount(*count_support(codes[rows], series_indices[rows]), minlength=len(texts))

    is_synthetic = sides == SYNTHETIC
    real_support = count_category_support(~is_synthetic[series_indices])
    synthetic_support = count_category_support(is_synthetic[series_indices])
    # Selecting by real support alone would be biased: the selected categories would be less frequent in
    # any other table, even a real one.
    synthetic_weight = min(1, np.sum(~is_synthetic) / np.sum(is_synthetic))
    mean_support = (real_support + synthetic_weight * synthetic_support) / 2
    is_kept = (real_support > 0) & DISPLAY_POLICY.select_categories(mean_support)
    if isinstance(codec, SurrogateCodec):
        # A sample has surrogates for personal values, so unpooled they would always separate the sides.
        is_kept &= pd.Index(texts, dtype=object).isin(_list_public_texts(codec))
    kept_codes = np.flatnonzero(is_kept)
    row_counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    kept_codes = kept_codes[np.argsort(-row_counts[kept_codes], kind="stable")]

    ranks = np.append(np.full(len(texts), float(len(kept_codes))), np.nan)  # code -1 gives NaN
    ranks[kept_codes] = np.arange(len(kept_codes))
    labels = [text if text.strip() else "(blank)" for text in texts[kept_codes]]
    name = next(iter(values_by_table.values())).name
    return Column(name, "category", ranks[codes], (*labels, _RARE_LABEL))


def _list_public_texts(codec: SurrogateCodec) -> list[str]:
    """Return the text of each category that a sample has unchanged."""
    surrogate_codes = set(codec.surrogate_codes)
    values = [
        unpack_scalar(packed) for code, packed in enumerate(codec.categories) if code not in surrogate_codes
    ]
    return to_texts(pd.Series(values, dtype=object))


def _factorize_by_text(values_by_table: dict[str, pd.Series]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows,) codes of the stacked tables, -1 where missing, and the text of each code."""
    factorized = [factorize_column(values, table) for table, values in values_by_table.items()]
    table_values = [distinct.to_numpy(object) for _, distinct in factorized]
    value_codes, distinct_values = pd.factorize(np.concatenate(table_values))
    # Values with the same text are merged: 7 becomes "7" in a round trip through a CSV file.
    text_codes, texts = pd.factorize(np.array(to_texts(pd.Series(distinct_values, dtype=object)), object))
    table_ends = Segments(np.array(list(map(len, table_values)))).ends
    code_maps = np.split(text_codes[value_codes], table_ends[:-1])
    table_codes = [
        np.append(code_map, -1)[codes] for code_map, (codes, _) in zip(code_maps, factorized, strict=True)
    ]
    return np.concatenate(table_codes), texts


def encode_quantities(values_by_table: dict[str, pd.Series], codec: ColumnCodec) -> Column:
    """Encode numbers unchanged, and times and durations in days. The first table is the real one."""
    kind = codec.metadata.kind
    assert kind in ("number", "time", "duration")
    name = next(iter(values_by_table.values())).name
    factorized = {table: factorize_column(values, table) for table, values in values_by_table.items()}
    _, real_distinct = next(iter(factorized.values()))
    value_types, type_noun, converter_name = _EXPECTED_TYPES[kind]
    table_values = []
    for table, (codes, distinct) in factorized.items():
        if distinct.empty or infer_value_type(distinct) in value_types:
            floats = _convert_to_floats(distinct, kind, real_distinct)
        elif infer_value_type(real_distinct) not in value_types:
            floats = _parse_with_codec(distinct, codec)
        else:
            raise ValueError(
                f"{format_column_location(name, table)} holds values such as "
                f"{format_value(distinct.iloc[0])}, where the real table holds {type_noun}. "
                f"Convert it with pandas.{converter_name}."
            )
        table_values.append(np.append(floats, np.nan)[codes])
    return Column(name, kind, _clip_infinities(np.concatenate(table_values)))


def _convert_to_floats(distinct: pd.Series, kind: str, real_distinct: pd.Series) -> np.ndarray:
    if distinct.empty:
        return np.empty(0)
    if kind == "time":
        instants = to_instants(distinct)
        # Use the real table's time zone, so that equal instants get equal values.
        if instants.zone and infer_value_type(real_distinct) in TIME_TYPES:
            instants = replace(instants, zone=to_instants(real_distinct).zone or instants.zone)
        return instants.local_microseconds / MICROSECONDS_PER_DAY
    if kind == "duration":
        if infer_value_type(distinct) == "time":
            distinct = distinct.map(lambda time: time.strftime("%H:%M:%S.%f"))
        return pd.to_timedelta(distinct).to_numpy() / np.timedelta64(1, "D")
    if np.float32 in (real_distinct.dtype, distinct.dtype):
        # The conversion through text maps the float32 0.1 to the float64 0.1.
        return distinct.to_numpy(np.float32).astype(str).astype(float)
    return distinct.to_numpy(float)


def _parse_with_codec(distinct: pd.Series, codec: ColumnCodec) -> np.ndarray:
    """Parse values that are stored as text, whose format only the codec knows."""
    metadata = codec.metadata
    cells = codec.encode(distinct)
    finite_cells = np.where(is_finite(cells), cells, 0)
    if metadata.time_grid:
        values = metadata.time_grid.to_instants(finite_cells)
    else:
        values = float(metadata.origin) + finite_cells * float(metadata.step or 1)
    divisor = 1 if metadata.kind == "number" else MICROSECONDS_PER_DAY
    return np.where(is_finite(cells), values / divisor, np.nan)


def _clip_infinities(values: np.ndarray) -> np.ndarray:
    """Replace infinities with twice the largest finite magnitude, so that means and trees can use them."""
    max_finite = np.abs(values[np.isfinite(values)]).max(initial=1)
    limit = min(2 * max_finite, _MAX_ABS_VALUE)
    return values.clip(-limit, limit)
