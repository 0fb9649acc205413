"""Find the columns that sibling tables have in common, and convert their cells to and from one encoding."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tabdit._program.cells import is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Cell
from tabdit._relational.model_rows import ModelRows
from tabdit._relational.rows import SeriesRows, evaluate_on_cells
from tabdit._relational.spec import SeriesGroup, TableSpec
from tabdit._rules.units import convert_to_grid

# Columns of one name are one column if they have this fraction of the categories of either in common,
_MIN_SHARED_LABEL_FRACTION = 0.5
# or if this fraction of either's numbers also occurs in the other's rows of the same owner.
_MIN_SHARED_NUMBER_FRACTION = 0.2


def convert_times(times: np.ndarray, source: ColumnMetadata, target: ColumnMetadata) -> np.ndarray | None:
    """Return the (rows,) cells rounded down to the grid of `target`, or None if it is not comparable."""
    expression = convert_to_grid(Cell(0), source, target)
    return None if expression is None else evaluate_on_cells(expression, times[:, None])


def get_time_metadata(rows: ModelRows) -> ColumnMetadata:
    assert rows.time_column is not None
    return rows.metadata[rows.time_column]


def fits_clock(rows: ModelRows, clock: ColumnMetadata) -> bool:
    """Return whether the times of `rows` measure what `clock` does, and all lie on its grid."""
    metadata = get_time_metadata(rows)
    times = rows.cells[:, rows.time_column]
    clock_times = convert_times(times, metadata, clock)
    if clock_times is None or (metadata.kind != "time" and metadata.name != clock.name):
        return False
    restored_times = convert_times(clock_times, clock, metadata)
    return restored_times is not None and np.array_equal(restored_times, times)


def _list_named_labels(metadata: ColumnMetadata) -> list[str]:
    return [label for code, label in enumerate(metadata.labels) if code != metadata.placeholder_code]


def _list_owner_values(rows: ModelRows, column: int) -> pd.MultiIndex:
    has_value = is_finite(rows.cells[:, column])
    owners = rows.encoded_table.entity_indices
    return pd.MultiIndex.from_arrays([owners[has_value], rows.cells[has_value, column]]).unique()


def _are_same_column(rows: ModelRows, column: int, other_rows: ModelRows, other_column: int) -> bool:
    metadata = rows.metadata[column]
    other_metadata = other_rows.metadata[other_column]
    if metadata.kind == other_metadata.kind == "category":
        labels = _list_named_labels(metadata)
        other_labels = _list_named_labels(other_metadata)
        has_distinct_labels = len(set(labels)) == len(labels) and len(set(other_labels)) == len(other_labels)
        min_count = _MIN_SHARED_LABEL_FRACTION * min(len(labels), len(other_labels))
        return has_distinct_labels and len({*labels} & {*other_labels}) >= max(min_count, 1)
    if metadata != other_metadata or not (metadata.step or metadata.time_grid):
        return False
    values = _list_owner_values(rows, column)
    other_values = _list_owner_values(other_rows, other_column)
    return bool(
        values.isin(other_values).sum() > _MIN_SHARED_NUMBER_FRACTION * min(len(values), len(other_values))
    )


def _unite_categories(columns: Sequence[ColumnMetadata]) -> ColumnMetadata:
    labels = list(dict.fromkeys(label for column in columns for label in _list_named_labels(column)))
    placeholders = [
        column.labels[column.placeholder_code] for column in columns if column.placeholder_code is not None
    ]
    placeholder_code = len(labels) if placeholders else None
    return replace(columns[0], labels=(*labels, *placeholders[:1]), placeholder_code=placeholder_code)


def _map_category_codes(metadata: ColumnMetadata, united: ColumnMetadata) -> np.ndarray:
    """Return the (categories,) code in `united` of each code of `metadata`."""
    codes = pd.Index(_list_named_labels(united), dtype=object).get_indexer(list(metadata.labels))
    if metadata.placeholder_code is not None:
        codes[metadata.placeholder_code] = united.placeholder_code
    return codes


def _map_finite_cells(cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.where(is_finite(cells), codes[cells.clip(0, len(codes) - 1)], cells)


@dataclass
class AlignedRows:
    """A sibling's rows, with its time and its common columns in the encoding of all siblings."""

    rows: ModelRows
    common_ids: dict[int, Hashable]  # by column, a value that is equal for the same column of siblings
    category_codes: dict[int, tuple[int, ...]]  # as in `SeriesMember`


def align_columns(siblings: Sequence[ModelRows], clock: ColumnMetadata) -> list[AlignedRows]:
    """Return the rows of each sibling, whose times all fit `clock`, in the common encoding."""
    # By the sibling and the column in which it first occurs, all occurrences of a column.
    occurrences: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for index, rows in enumerate(siblings):
        for column, metadata in enumerate(rows.metadata):
            if column == rows.time_column or column in rows.unnamed_columns:
                continue
            matches = (
                (other, other_column)
                for other, other_column in occurrences
                if other != index
                and siblings[other].metadata[other_column].name == metadata.name
                and _are_same_column(rows, column, siblings[other], other_column)
            )
            occurrences.setdefault(next(matches, (index, column)), []).append((index, column))

    aligned = []
    for index, rows in enumerate(siblings):
        assert rows.time_column is not None
        cells = rows.cells.copy()
        all_metadata = list(rows.metadata)
        time_metadata = get_time_metadata(rows)
        cells[:, rows.time_column] = convert_times(cells[:, rows.time_column], time_metadata, clock)
        all_metadata[rows.time_column] = replace(clock, name=time_metadata.name)
        common_ids: dict[int, Hashable] = {}
        category_codes = {}
        for common_id, positions in occurrences.items():
            if index not in dict(positions) or len(positions) == 1:
                continue
            column = dict(positions)[index]
            common_ids[column] = common_id
            if rows.metadata[column].kind == "category":
                united = _unite_categories(
                    [siblings[other].metadata[position] for other, position in positions]
                )
                codes = _map_category_codes(rows.metadata[column], united)
                cells[:, column] = _map_finite_cells(cells[:, column], codes)
                all_metadata[column] = united
                own_codes = np.zeros(len(united.labels), np.int64)
                own_codes[codes] = np.arange(len(codes))
                category_codes[column] = tuple(own_codes.tolist())
        if tuple(all_metadata) != rows.metadata:
            rows = replace(rows, cells=cells, metadata=tuple(all_metadata))
        aligned.append(AlignedRows(rows, common_ids, category_codes))
    return aligned


def split_events(group: SeriesGroup, specs: Sequence[TableSpec], events: SeriesRows) -> list[SeriesRows]:
    """Return the rows of each member of `group`, whose tables are `specs`, among the sampled `events`."""
    if len(group.members) == 1:
        return [events]
    owners = np.repeat(np.arange(len(events.lengths)), events.lengths)
    time_columns = [spec.time_column or 0 for spec in specs]
    clock = specs[group.clock_member].metadata[time_columns[group.clock_member]]
    parts = []
    for index, (member, spec, time_column) in enumerate(zip(group.members, specs, time_columns, strict=True)):
        is_member = events.cells[:, 0] == index
        cells = events.cells[np.ix_(is_member, member.columns)]
        cells[:, time_column] = convert_times(cells[:, time_column], clock, spec.metadata[time_column])
        for column, codes in member.category_codes.items():
            cells[:, column] = _map_finite_cells(cells[:, column], np.array(codes))
        parts.append(SeriesRows(np.bincount(owners[is_member], minlength=len(events.lengths)), cells))
    return parts
