"""Log-likelihoods of the rows and cells of the user's DataFrames."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs.surrogate import SurrogateCodec
from tabdit._encoding.observed import ObservedTable, read_observed_tables
from tabdit._encoding.unseen_values import get_unseen_code, mark_unseen_parents_as_present
from tabdit._nn.model import TableModel
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._sampling.cell_scores import compute_cell_scores
from tabdit._sampling.field_scores import EXCLUDED_LOG_LIKELIHOOD
from tabdit._sampling.violations import find_violating_cells
from tabdit._schema.column_labels import make_column_index
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema

# The placeholder stands for all rare and unseen categories. Each is assumed to have this share of it.
_RARE_CATEGORY_LOG_SHARE = np.log(1e-5)


def score_table(schema: Schema, model: TableModel, child: Any, parent: Any) -> pd.DataFrame:
    """Return the log-likelihood of each non-key cell of `child`, on its index. Blank rows get NaN."""
    table = schema.child
    _, (observed,) = read_observed_tables(schema, {table.name: child}, parent, program=model.spec.program)
    sorted_scores = _score_encoded_cells(schema, model, observed)
    scores = np.full((len(observed.input_frame), len(table.user_labels)), np.nan)
    scores[observed.sorted_frame.index] = sorted_scores @ _make_column_shares(table)
    columns = make_column_index(table.user_labels, list(observed.input_frame.columns.names))
    return pd.DataFrame(scores, observed.input_frame.index, columns)


def _score_encoded_cells(schema: Schema, model: TableModel, observed: ObservedTable) -> np.ndarray:
    """Return the (sorted rows, modeled columns) log-likelihoods."""
    spec = model.spec
    table = observed.encoded_table
    parents = mark_unseen_parents_as_present(spec, schema.get_context_columns(schema.child), table.parents)
    table = replace(table, parents=parents)
    columns = schema.child.metadata
    is_unseen = table.cells == UNKNOWN
    unseen_codes = [get_unseen_code(metadata) or MISSING for metadata in columns]
    complete_cells = np.where(is_unseen, np.array(unseen_codes, np.int64), table.cells)
    scores = compute_cell_scores(model, replace(table, cells=complete_cells), is_finite(table.cells))

    is_excluded = find_violating_cells(spec, table)
    # These are the missing and infinite values of the columns that had none in training.
    is_excluded |= spec.program.mask_invalid_missing(table.cells) != table.cells
    for column, (codec, metadata) in enumerate(zip(schema.child.codecs, columns, strict=True)):
        # The model stores no personal value, so it cannot tell whether one occurred in training.
        if not isinstance(codec, SurrogateCodec):
            is_excluded[:, column] |= is_unseen[:, column]
            scores[table.cells[:, column] == metadata.placeholder_code, column] += _RARE_CATEGORY_LOG_SHARE
    return np.where(is_excluded, scores.clip(max=EXCLUDED_LOG_LIKELIHOOD), scores)


def _make_column_shares(table: TableSchema) -> np.ndarray:
    """Return the (modeled columns, user columns) fraction of each score that goes to each user column.

    The sources of a transform, such as the parts of a date, share the scores of its outputs equally.
    """
    is_represented = np.zeros((len(table.codecs), len(table.user_labels)))
    for index, label in enumerate(table.user_labels):
        is_represented[table.get_modeled_columns([label]), index] = 1
    return is_represented / is_represented.sum(axis=1, keepdims=True)
