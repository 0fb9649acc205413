"""Decide which sibling tables form one sequence of events."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tabdit._data.database_schema import ForeignKey
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._relational.model_rows import ModelRows
from tabdit._relational.siblings.columns import convert_times, fits_clock, get_time_metadata
from tabdit._relational.siblings.events import Sibling

# A sequence has one length for all its tables, so the number of rows of each is less exact than in a model
# of its own. Tables are interleaved if their times often coincide, or if there is enough data to learn the
# numbers: many owners with rows in both, and tables of similar sizes.
_MIN_COMMON_OWNERS = 20
_MIN_COINCIDING_FRACTION = 0.5
_MANY_COMMON_OWNERS = 200
_MAX_SIZE_RATIO = 20


def _list_owner_times(rows: ModelRows, clock: ColumnMetadata) -> pd.MultiIndex:
    times = convert_times(rows.cells[:, rows.time_column], get_time_metadata(rows), clock)
    return pd.MultiIndex.from_arrays([rows.encoded_table.entity_indices, times])


def _should_interleave(clock_rows: ModelRows, rows: ModelRows) -> bool:
    """Return whether `rows` join a sequence whose time has the grid of `clock_rows`."""
    clock = get_time_metadata(clock_rows)
    common_units = rows.context_units.base_units[(rows.lengths > 0) & (clock_rows.lengths > 0)]
    has_support = len(common_units) >= _MIN_COMMON_OWNERS and rows.units.policy.has_support(common_units)
    if not (has_support and fits_clock(rows, clock)):
        return False
    fewer_times, more_times = sorted((_list_owner_times(part, clock) for part in (rows, clock_rows)), key=len)
    if len(common_units) >= _MANY_COMMON_OWNERS and len(more_times) <= _MAX_SIZE_RATIO * len(fewer_times):
        return True
    return bool(np.mean(fewer_times.isin(more_times)) >= _MIN_COINCIDING_FRACTION)


def group_by_clock(siblings: Mapping[ForeignKey, Sibling]) -> list[tuple[list[ForeignKey], int]]:
    """Return the keys of the siblings of each sequence, and the index of the one whose grid has all times."""
    rows_by_key = {key: sibling.rows for key, sibling in siblings.items() if sibling.can_interleave}
    companions = {key: [key] for key in siblings}
    for key, rows in rows_by_key.items():
        companions[key] = [
            other for other in rows_by_key if other == key or _should_interleave(rows, rows_by_key[other])
        ]
    groups = []
    while companions:
        clock_key = max(companions, key=lambda key: len(companions[key]))
        keys = companions[clock_key]
        groups.append((keys, keys.index(clock_key)))
        companions = {
            key: [other for other in others if other not in keys]
            for key, others in companions.items()
            if key not in keys
        }
    return groups
