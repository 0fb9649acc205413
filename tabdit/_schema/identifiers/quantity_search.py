"""Find the integers that resemble codes or identifiers, but whose magnitude other columns depend on.

Prices from a catalog recur as product numbers do. Only a price also predicts a total, a tax or a balance.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tabdit._codecs.pii.labels import is_code_label, is_id_label, is_postal_label
from tabdit._codecs.pii.recognition import is_personal_number
from tabdit._codecs.recognition import is_numeric_code, is_serial_number
from tabdit._codecs.value_patterns import get_distinct_integers
from tabdit._program.cells import is_finite
from tabdit._schema.codec_fitter import CodecFitter

_MAX_ROW_COUNT = 5000
_MAX_COLUMN_PAIRS = 5000
_MIN_Z_SCORE = 5
_MIN_CORRELATION = 0.5
# A code's attributes can correlate with it, as a longitude does with a postcode, but not exactly.
_MIN_ATTRIBUTE_CORRELATION = 0.999
_MIN_VALUE_COUNT = 5


def _is_candidate(fitter: CodecFitter, index: int) -> bool:
    """Return whether only the distribution of an integer column made it a category or an identifier."""
    values = fitter.frame.iloc[:, index]
    kind = fitter.codecs_by_index[index].metadata.kind
    if kind not in ("category", "identifier") or fitter.declared_types[index]:
        return False
    label = values.name
    has_code_label = is_code_label(label) or is_id_label(label) or is_postal_label(label)
    if has_code_label or isinstance(values.dtype, pd.CategoricalDtype):
        return False
    profile = fitter.make_profile(index)
    integers = get_distinct_integers(profile)
    if integers is None or is_personal_number(profile):
        return False
    return not (is_serial_number(profile, integers) or is_numeric_code(profile))


def _iter_quantities(fitter: CodecFitter, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the (rows,) cells of each numeric column, and their absolute changes within the series."""
    is_series_start = np.diff(fitter.entity_indices[rows], prepend=-1) != 0
    for index, codec in enumerate(fitter.codecs):
        if codec.metadata.kind == "number":
            cells = fitter.cells[rows, index]
            numbers = np.where(is_finite(cells), cells, np.nan)
            yield numbers
            yield np.where(is_series_start, np.nan, np.abs(np.diff(numbers, prepend=np.nan)))


def _predicts_quantity(values: np.ndarray, quantities: np.ndarray) -> bool:
    """Return whether the mean of the (rows,) `quantities` is about linear in the (rows,) `values`."""
    is_present = ~np.isnan(values) & ~np.isnan(quantities)
    quantities = quantities[is_present]
    distinct_values, codes, row_counts = np.unique(
        values[is_present], return_inverse=True, return_counts=True
    )
    means = np.bincount(codes, quantities) / np.maximum(row_counts, 1)
    if len(means) < _MIN_VALUE_COUNT or np.ptp(means) == 0:
        return False
    correlation = min(abs(np.corrcoef(distinct_values, means)[0, 1]), 1 - 1e-12)
    is_attribute = len(means) < len(codes) and np.allclose(means[codes], quantities)
    min_correlation = _MIN_ATTRIBUTE_CORRELATION if is_attribute else _MIN_CORRELATION
    z_score = np.arctanh(correlation) * np.sqrt(len(means) - 3)  # Fisher's transformation
    return bool(correlation >= min_correlation and z_score >= _MIN_Z_SCORE)


def find_quantity_columns(fitter: CodecFitter, row_order: np.ndarray) -> list[int]:
    """Return the indices of the columns to refit as numbers. `row_order` (rows,) sorts rows into series."""
    candidates = [index for index in range(fitter.column_count) if _is_candidate(fitter, index)]
    if not candidates:
        return []
    rows = row_order[:_MAX_ROW_COUNT]
    quantities = list(_iter_quantities(fitter, rows))[: max(_MAX_COLUMN_PAIRS // len(candidates), 1)]
    indices = []
    for index in candidates:
        values = fitter.frame.iloc[rows, index].to_numpy(float, na_value=np.nan)
        if any(_predicts_quantity(values, other_values) for other_values in quantities):
            indices.append(index)
    return indices
