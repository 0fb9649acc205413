"""Rank the next values of a column, for the series of the user's DataFrame."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs.surrogate import SurrogateCodec
from tabdit._data.aligned import restore_aligned_tables
from tabdit._data.encoded import EncodedTable
from tabdit._data.keys import try_cast_losslessly
from tabdit._encoding.observed import read_observed_tables
from tabdit._encoding.parents import ParentRows
from tabdit._encoding.unseen_values import mark_unseen_as_present, mark_unseen_parents_as_present
from tabdit._messages import format_value
from tabdit._nn.model import TableModel
from tabdit._program.executor import ColumnStep
from tabdit._program.field_encodings import DeltaEncoding
from tabdit._program.model_spec import ModelSpec
from tabdit._program.segments import Segments
from tabdit._program.value_sets import find_cell_indices
from tabdit._sampling.conditions import check_child_label
from tabdit._sampling.next_values import find_unique_key, iter_next_probabilities
from tabdit._sampling.series.constraint import get_column_step, list_column_cells
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema

_ADDED_COLUMNS = ("rank", "probability")
# A numeric column can be ranked if tokens of single values cover this fraction of its rows.
_MIN_SINGLE_VALUE_COVERAGE = 0.9
# A value that a rule excludes is left with less than this, from the floors in the copy mechanism.
_MIN_PROBABILITY = 1e-20


def rank_next_values(
    schema: Schema,
    model: TableModel,
    history: Any,
    parent: Any,
    label: Hashable,
    value_count: int,
    exclude_seen: bool | None,
) -> pd.DataFrame:
    """Return up to `value_count` values of column `label` for each series. `exclude_seen` None is "auto"."""
    table = schema.child
    step = _get_rankable_step(schema, model.spec, label)
    if exclude_seen is None:
        exclude_seen = find_unique_key(model.spec, step.column) is not None
    entities, encoded_history = _read_history(schema, model.spec, history, parent)
    candidates = _list_candidates(table, model.spec, step)

    shape = (len(entities.key_hashes), min(value_count, len(candidates)))
    top_cells = np.zeros(shape, np.int64)
    top_probabilities = np.zeros(shape)
    if top_cells.size:
        batches = iter_next_probabilities(model, encoded_history, entities.key_hashes, step, candidates)
        for series, probabilities in batches:
            if exclude_seen:
                is_seen = _find_seen_candidates(encoded_history, series, step.column, candidates)
                probabilities = _condition_on_unseen(probabilities, is_seen)
            indices = _find_largest_indices(probabilities, shape[1])
            top_cells[series] = candidates[indices]
            top_probabilities[series] = np.take_along_axis(probabilities, indices, axis=1)
    return _build_ranking_frame(table, entities, step.column, top_cells, top_probabilities)


def _get_rankable_step(schema: Schema, spec: ModelSpec, label: Hashable) -> ColumnStep:
    table = schema.child
    if not table.is_series:
        raise ValueError(
            "predict_next needs series, and this model was fitted on independent rows. Fit with key= or "
            "time=, or use impute to predict a column from the rest of its row."
        )
    check_child_label(schema, label, "column")
    for added_label in _ADDED_COLUMNS:
        if added_label in [*table.key_labels, label]:
            raise ValueError(
                f"predict_next adds a column {added_label!r}, but table 'history' already has one. "
                "Rename that column, and fit again."
            )
    column = table.get_modeled_columns([label])[0]
    step = get_column_step(spec, column)
    if column == table.time_column:
        raise ValueError(f"column names the time column {format_value(label)}. Use forecast for next times.")
    codec = table.codecs[column]
    if codec.metadata.kind == "identifier" or (isinstance(codec, SurrogateCodec) and codec.surrogate_codes):
        cause = "holds identifiers or personal values, which the model does not store"
    elif table.find_transform(label) is not None or not _has_discrete_values(spec, step):
        cause = "is modeled as a quantity with too many values to rank, so use forecast for it"
    else:
        return step
    raise ValueError(
        f"column names {format_value(label)}, which {cause}. If its values are items or states, fit with "
        f"column_types={{{label!r}: 'category'}}."
    )


def _has_discrete_values(spec: ModelSpec, step: ColumnStep) -> bool:
    if not all(isinstance(encoding, DeltaEncoding) for encoding in step.encodings):
        return False
    fields = [encoding.field for encoding in step.encodings[:1]]
    if step.cell_value_field is not None:
        fields.append(step.cell_value_field)
    vocabularies = [spec.fields[field].vocabulary for field in fields]
    return all(
        np.average(vocabulary.token_widths == 1, weights=vocabulary.token_counts)
        >= _MIN_SINGLE_VALUE_COVERAGE
        for vocabulary in vocabularies
    )


def _list_candidates(table: TableSchema, spec: ModelSpec, step: ColumnStep) -> np.ndarray:
    """Return the ascending cells that the model can generate in the step's column, except the placeholder."""
    cells = list_column_cells(spec, step.column)
    return cells[cells != table.codecs[step.column].metadata.placeholder_code]


def _read_history(
    schema: Schema, spec: ModelSpec, history: Any, parent: Any
) -> tuple[ParentRows, EncodedTable]:
    history, parent = restore_aligned_tables(history, parent, schema.child.key_labels)
    entities, (observed,) = read_observed_tables(schema, {"history": history}, parent, program=spec.program)
    table = observed.encoded_table
    cells = spec.program.mask_invalid_missing(table.cells)
    return entities, replace(
        table,
        cells=mark_unseen_as_present(spec, schema.child.metadata, cells, observed.is_observed),
        parents=mark_unseen_parents_as_present(spec, schema.get_context_columns(schema.child), table.parents),
    )


def _find_seen_candidates(
    history: EncodedTable, series: np.ndarray, column: int, candidates: np.ndarray
) -> np.ndarray:
    """Return the (series, candidates) mask of the cells in the whole history of the indices `series`."""
    segments = Segments(history.lengths[series])
    rows = segments.repeat_values(history.series_starts[series]) + segments.positions
    is_seen = np.zeros((len(series), len(candidates) + 1), bool)
    is_seen[segments.indices, find_cell_indices(candidates, history.cells[rows, column])] = True
    return is_seen[:, :-1]


def _condition_on_unseen(probabilities: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """Return the (series, candidates) `probabilities`, given that the next value is none of the seen ones."""
    unseen_probabilities = probabilities * ~is_seen
    # The mass of a missing value and of the placeholder.
    other_mass = (1 - probabilities.sum(axis=1, keepdims=True)).clip(min=0)
    total_mass = unseen_probabilities.sum(axis=1, keepdims=True) + other_mass
    return unseen_probabilities / total_mass.clip(min=_MIN_PROBABILITY)


def _find_largest_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Return the (rows, count) indices of the largest of the (rows, n) `values`, in descending order."""
    indices = np.sort(np.argpartition(-values, count - 1, axis=1)[:, :count], axis=1)
    order = np.argsort(-np.take_along_axis(values, indices, axis=1), axis=1, kind="stable")
    return np.take_along_axis(indices, order, axis=1)


def _build_ranking_frame(
    table: TableSchema, entities: ParentRows, column: int, cells: np.ndarray, probabilities: np.ndarray
) -> pd.DataFrame:
    """Return one row for each of the (entities, ranks) `cells` whose probability is not zero."""
    entity_indices, rank_indices = np.nonzero(probabilities > _MIN_PROBABILITY)
    columns = {}
    for index, (position, key_codec) in enumerate(zip(table.key_positions, table.key_codecs, strict=True)):
        keys = try_cast_losslessly(entities.keys.iloc[:, index], key_codec.dtype)
        columns[position] = keys.iloc[entity_indices].reset_index(drop=True)
    values = table.codecs[column].decode(cells[entity_indices, rank_indices], np.random.default_rng(0))
    frame = table.build_frame({**columns, table.column_positions[column]: values}, len(entity_indices))
    added_values = (rank_indices + 1, probabilities[entity_indices, rank_indices])
    for label, added in zip(_ADDED_COLUMNS, added_values, strict=True):
        frame.insert(frame.shape[1], label, added)
    return frame
