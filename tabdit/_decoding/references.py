"""Fill the reference columns of a sampled table with the identifiers that they point to."""

import numpy as np
import pandas as pd

from tabdit._codecs.identifier import IdentifierCodec
from tabdit._data.dtypes import to_object_series
from tabdit._program.cells import is_finite
from tabdit._schema.references import Population, Reference
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import derive_seed


def resolve_references(
    schema: Schema,
    table_name: str,
    frame: pd.DataFrame,
    cells: np.ndarray,
    entity_indices: np.ndarray,
    first_row: int,
    population: Population,
    seed: int,
) -> pd.DataFrame:
    """Overwrite the reference columns of `frame`, which holds the decoded (rows, columns) `cells`.

    `entity_indices` (rows,) and `first_row` count entities and rows across all batches.
    """
    if not len(frame):
        return frame
    table = schema.get_table(table_name)
    rows = np.arange(len(frame))
    series_starts = np.searchsorted(entity_indices, entity_indices)
    series_ends = np.searchsorted(entity_indices, entity_indices, side="right")
    for reference in table.references:
        codec = table.codecs[reference.column]
        target_codec = _get_target_codec(schema, reference)
        serial_numbers = first_row + rows
        if isinstance(codec, IdentifierCodec):
            serial_numbers = codec.assign_serials(entity_indices, first_row, codec.get_run_cells(cells))

        is_within_series = _is_within_series(reference, target_codec, table_name)
        if is_within_series:
            self_indices = rows - series_starts
            candidate_counts = series_ends - series_starts
        elif reference.scope == "row":
            # The rows of later batches do not exist yet, so they are not candidates.
            self_indices = first_row + rows
            candidate_counts = first_row + series_ends
        else:
            candidate_count = target_codec.pool_size if reference.scope == "pool" else population.count
            self_indices = entity_indices
            candidate_counts = np.full(len(rows), candidate_count)
        column_seed = derive_seed(codec, seed)
        target_indices = reference.draw_targets(serial_numbers, self_indices, candidate_counts, column_seed)

        valid_indices = target_indices.clip(min=0)
        if is_within_series:
            target_column = frame.iloc[:, reference.target_position].to_numpy(object)
            targets = target_column[series_starts + valid_indices]
        elif reference.scope == "pool" and reference.self_fraction == 1:
            targets = _look_up_entity_values(schema, reference, entity_indices, population, seed)
        elif reference.scope == "entity":
            targets = _look_up_entity_values(schema, reference, valid_indices, population, seed)
        else:
            target_ids = target_codec.generate_ids(valid_indices, derive_seed(target_codec, seed))
            targets = target_ids.to_numpy(object, copy=True)

        position = table.column_positions[reference.column]
        decoded_values = frame.iloc[:, position]
        is_numpy_integer = isinstance(decoded_values.dtype, np.dtype) and decoded_values.dtype.kind in "iu"
        if not is_numpy_integer:
            targets[target_indices < 0] = None
        column_cells = cells[:, reference.column]
        if reference.codes is None:
            is_reference = is_finite(column_cells)
        else:
            is_reference = np.isin(column_cells, reference.codes)
        values = np.where(is_reference, targets, decoded_values.to_numpy(object))
        frame.isetitem(position, _convert_values(values, decoded_values))
    return frame


def _get_target_codec(schema: Schema, reference: Reference) -> IdentifierCodec:
    return schema.get_table(reference.target_table).get_identifier(reference.target_position)


def _is_within_series(reference: Reference, target_codec: IdentifierCodec, table_name: str) -> bool:
    """Return whether the targets are read from the sampled rows of the referring row's series."""
    if reference.scope == "series" or (reference.self_fraction == 1 and reference.target_table == table_name):
        return True
    has_repeated_targets = target_codec.mean_run_length > 1 or bool(target_codec.recurring_codes)
    return reference.scope == "row" and has_repeated_targets


def _look_up_entity_values(
    schema: Schema, reference: Reference, entity_indices: np.ndarray, population: Population, seed: int
) -> np.ndarray:
    """Return the target column's value for each of the (rows,) `entity_indices`, as objects.

    Values that the caller's parent rows do not supply are generated.
    """
    values = np.full(len(entity_indices), None, object)
    if reference.target_table == schema.parent.name:
        supplied_values = population.given_values.get(reference.target_position)
        if supplied_values is not None:
            values = supplied_values.iloc[entity_indices].to_numpy(object, copy=True)
    target_codec = _get_target_codec(schema, reference)
    target_seed = derive_seed(target_codec, seed)
    is_missing = pd.isna(values)
    serial_numbers = target_codec.assign_pool_entries(entity_indices[is_missing], target_seed)
    values[is_missing] = target_codec.generate_ids(serial_numbers, target_seed).to_numpy(object)
    return values


def _convert_values(values: np.ndarray, template: pd.Series) -> pd.Series:
    """Return the (rows,) objects in the dtype of `template`, or in a wider one if that cannot hold them."""
    objects = to_object_series(values)
    if isinstance(template.dtype, pd.CategoricalDtype):
        return objects.infer_objects().astype("category")
    if template.dtype == object:
        return objects
    try:
        return objects.astype(template.dtype)
    except (ValueError, TypeError, OverflowError):
        return objects.infer_objects()
