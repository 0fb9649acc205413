"""Attribute inference: predict a real record's target as that of the nearest synthetic record."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from tabdit.metrics._comparison import HOLDOUT, REAL, SYNTHETIC, Column, Comparison
from tabdit.metrics._estimates import Estimate, bootstrap_score
from tabdit.metrics._holdout import attach_holdout_parents, check_holdout_is_disjoint, subsample_real_series
from tabdit.metrics._inputs import MIN_ENTITY_COUNT
from tabdit.metrics._neighbors import NeighborIndex, compute_cell_distances, convert_to_ranks
from tabdit.metrics._parent_novelty import has_real_parents

_MAX_TESTED_RECORDS = 10_000  # per side
_TABLE_NAMES = {REAL: "real", SYNTHETIC: "synthetic", HOLDOUT: "holdout"}


def measure_attribute_inference(data: Comparison, target: Hashable, rng: np.random.Generator) -> Estimate:
    """Return the mean error for training records divided by that for held-out ones, at most 1."""
    series_data = data.drop_empty_series()
    check_holdout_is_disjoint(series_data, NeighborIndex(series_data))
    records, target_column = _split_target(data, target)
    is_labeled = ~np.isnan(target_column.values)
    _check_labeled_counts(records, is_labeled, target)
    records = records.select_series(np.flatnonzero(is_labeled))
    targets = convert_to_ranks(target_column.select_rows(is_labeled), records.sides != SYNTHETIC)

    indices = subsample_real_series(records, _MAX_TESTED_RECORDS, rng)
    nearest_indices = NeighborIndex(records).find_nearest_synthetic(indices).indices
    errors = compute_cell_distances(targets.select_rows(indices), targets.values[nearest_indices])
    is_training = records.sides[indices] == REAL
    if not errors[~is_training].any():
        return Estimate(1.0, 0.0)

    def compute_error_ratio(weights: np.ndarray) -> float:
        training_error, holdout_error = (
            np.average(errors[is_selected], weights=weights[is_selected])
            for is_selected in (is_training, ~is_training)
        )
        return float(training_error / holdout_error)

    entity_ids = 2 * records.entity_ids[indices] + is_training
    ratio, margin = bootstrap_score(compute_error_ratio, entity_ids, rng)
    return Estimate(min(1.0, ratio), min(1.0, margin))


def _split_target(data: Comparison, target: Hashable) -> tuple[Comparison, Column]:
    """Return the records without `target`, and its (records,) column.

    A record is a row for a target of the child table, and a series for one of the parent table.
    """
    child_names = [column.name for column in data.columns]
    parent_names = [column.name for column in data.parent_columns]
    if not isinstance(target, Hashable) or target not in child_names + parent_names:
        raise ValueError(
            f"The target {target!r} is not a column of the real or the parent table, or holds keys or "
            f"identifiers. Choose one of {child_names + parent_names}."
        )
    data_with_parents = attach_holdout_parents(data)
    if target in child_names:
        records = (data_with_parents or data).make_row_comparison()
        target_column = records.columns[child_names.index(target)]
    elif data_with_parents:
        records = data_with_parents
        target_column = records.parent_columns[parent_names.index(target)]
    else:
        raise ValueError(
            f"The target {target!r} is a column of table 'parent', which lacks the entities of table "
            "'holdout'. Pass the parent rows of both `real` and `holdout` as `parent`."
        )
    # Real parent rows in a sample would match their own entities, whatever the generator does.
    has_parent_inputs = data_with_parents is not None and not has_real_parents(data)
    records = replace(records, parent_columns=records.parent_columns if has_parent_inputs else ())
    records = records.join_parent_columns()
    input_columns = tuple(column for column in records.columns if column.name != target)
    if not input_columns:
        raise ValueError(f"The tables have no column to infer {target!r} from. Pass more columns.")
    return replace(records, columns=input_columns), target_column


def _check_labeled_counts(records: Comparison, is_labeled: np.ndarray, target: Hashable) -> None:
    for side, table_name in _TABLE_NAMES.items():
        entity_count = len(np.unique(records.entity_ids[is_labeled & (records.sides == side)]))
        if entity_count < MIN_ENTITY_COUNT:
            raise ValueError(
                f"The target {target!r} is non-missing for only {entity_count} entities of table "
                f"{table_name!r}, and {MIN_ENTITY_COUNT} are needed. Choose another target, or pass more "
                "entities."
            )
