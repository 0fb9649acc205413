"""Convert a list or a `pandas.Interval` in `where` to the cells that a column may take."""

import math
import os
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec
from tabdit._data.dtypes import to_base_dtype, to_object_series
from tabdit._decoding.value_conversion import decode_matching_dtype
from tabdit._messages import format_value, suggest_label
from tabdit._program.cells import MAX_ABS_CELL, MISSING, is_finite
from tabdit._program.column_domains import ColumnDomain

_PACKAGE_DIRECTORY = f"{Path(__file__).parent.parent}{os.sep}"


def warn_caller(message: str) -> None:
    """Emit a warning that points at the first frame outside this package."""
    warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def is_known_cell(codec: ColumnCodec, cells: np.ndarray) -> np.ndarray:
    """Return where `cells` stand for one finite value, unlike the placeholder."""
    return is_finite(cells) & (cells != codec.metadata.placeholder_code)


def suggest_category(codec: ColumnCodec, value: Any) -> str:
    metadata = codec.metadata
    categories = metadata.labels[: metadata.placeholder_code]
    return suggest_label(value, categories) if categories else ""


def parse_list(label: Hashable, codec: ColumnCodec, values: list[Any]) -> tuple[ColumnDomain, pd.Series]:
    """Return the domain of `values`, and the values that can be sampled, indexed by their ascending cells."""
    series = to_object_series(values).infer_objects().rename(label)
    present_values = to_object_series(values)[series.notna()].infer_objects().rename(label)
    cells = codec.encode(present_values)
    is_known = is_known_cell(codec, cells)
    allows_missing = bool(series.isna().any() or (cells == MISSING).any())
    if not is_known.all():
        value = present_values[~is_known].iloc[0]
        problem = (
            f"where lists {format_value(value)} for column {format_value(label)}, which was rare or absent "
            "in training"
        )
        hint = suggest_category(codec, value)
        if not is_known.any():
            raise ValueError(f"{problem}, as were all its other values. {hint}")
        warn_caller(f"{problem}. No row gets it. {hint}")
    listed_cells, first_indices = np.unique(cells[is_known], return_index=True)
    listed_values = present_values[is_known].iloc[first_indices].set_axis(listed_cells)
    return _make_list_domain(listed_cells, allows_missing), listed_values


def _make_list_domain(cells: np.ndarray, allows_missing: bool = False) -> ColumnDomain:
    return ColumnDomain(int(cells[0]), int(cells[-1]), tuple(cells.tolist()), allows_missing)


def parse_interval(label: Hashable, codec: ColumnCodec, interval: pd.Interval) -> ColumnDomain:
    """Return the domain of the cells whose decoded values lie in `interval`."""
    location = f"where gives column {format_value(label)} the interval {interval}"
    metadata = codec.metadata
    try:
        if metadata.kind == "category":
            cells = np.arange(len(metadata.labels))[: metadata.placeholder_code]
            cells = cells[_compare_cells(codec, cells, interval).all(axis=0)]
            domain = _make_list_domain(cells) if len(cells) else None
        else:
            domain = _find_cell_range(codec, interval)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{location}, but its values cannot be compared with these endpoints. Pass endpoints of the "
            "column's type, such as pandas.Timestamp for dates, or a list of values."
        ) from error
    if domain is None:
        raise ValueError(f"{location}, which contains no value that it can take ({codec.details}). Widen it.")
    return domain


def _find_cell_range(codec: ColumnCodec, interval: pd.Interval) -> ColumnDomain | None:
    min_cell, max_cell = codec.metadata.representable_range or (-MAX_ABS_CELL, MAX_ABS_CELL)
    bounds = [-MAX_ABS_CELL, MAX_ABS_CELL]
    for side, endpoint in enumerate([interval.left, interval.right]):
        if endpoint in (-math.inf, math.inf):
            continue
        # Encoding rounds to a nearby cell, which may lie on either side of the endpoint.
        (nearest_cell,) = codec.encode(pd.Series([endpoint], name=codec.name))
        if not is_finite(nearest_cell):
            continue  # a date such as 9999-12-31, which stands for no limit
        cells = (nearest_cell + np.arange(-1, 2)).clip(min_cell, max_cell)
        cells = cells[_compare_cells(codec, cells, interval)[side]]
        if not len(cells):
            return None
        bounds[side] = int(cells[-1] if side else cells[0])
    low, high = bounds
    return ColumnDomain(low, high) if low <= high and not interval.is_empty else None


def _compare_cells(codec: ColumnCodec, cells: np.ndarray, interval: pd.Interval) -> np.ndarray:
    """Return the (2, cells) masks of the `cells` whose values satisfy the left and the right endpoint."""
    values = to_base_dtype(codec.decode(cells, np.random.default_rng(0)))
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    elif values.dtype.kind not in "iuf" or codec.metadata.kind == "time":
        # The column holds its numbers or times as text or as objects.
        values = decode_matching_dtype(pd.Series([interval.left, interval.right]), codec, cells)
    is_above_left = values >= interval.left if interval.closed_left else values > interval.left
    is_below_right = values <= interval.right if interval.closed_right else values < interval.right
    return np.array([is_above_left, is_below_right], bool)
