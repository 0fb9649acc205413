"""Fit and sample the links of a table to itself.

In a hierarchy, each row has a sampled depth and links to a row one level up, so there is no cycle.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._data.database_schema import DatabaseSchema, ForeignKey
from tabdit._data.key_matching import DANGLING_REFERENCE, match_keys
from tabdit._relational.keys import copy_foreign_keys, join_columns, list_unique_keys
from tabdit._relational.links.features import (
    LinkSide,
    make_link_sides,
    refine_blocks,
    refine_blocks_by_ancestor,
)
from tabdit._relational.links.fitting import RealLinks, fit_link_model
from tabdit._relational.links.partitions import get_degrees
from tabdit._relational.links.sampling import sample_links
from tabdit._relational.real_tables import RealTable
from tabdit._relational.rows import TableRows, build_table_context
from tabdit._relational.spec import HiddenColumn, LinkModel


def _make_sides(
    tables: Mapping[str, TableRows], key: ForeignKey, schema: DatabaseSchema
) -> tuple[LinkSide, LinkSide]:
    table = tables[key.table]
    other_keys = [*list_unique_keys(schema, key.table), *(other.columns for other in table.spec.foreign_keys)]
    assigned_columns = {label: table.columns[label] for labels in other_keys for label in labels}
    return make_link_sides(
        key, tables, build_table_context(tables, key.table), table.ancestors, assigned_columns
    )


def _restrict_to_levels(rows: LinkSide, targets: LinkSide, levels: np.ndarray) -> None:
    """Split the blocks, so that a row of the (rows,) `levels` can only link to the level above."""
    rows.blocks, targets.blocks = refine_blocks((rows.blocks, targets.blocks), (levels - 1, levels))


def fit_self_link(
    tables: Mapping[str, RealTable], key: ForeignKey, schema: DatabaseSchema, target_rows: np.ndarray
) -> LinkModel:
    """Return the model of the (rows,) `target_rows`. Its `null_rate` is 0 if roots reference themselves."""
    table = tables[key.table]
    rows, targets = _make_sides(tables, key, schema)
    indices = np.arange(len(target_rows))
    null_rate = float(np.mean(target_rows < 0))
    if (depth_column := table.spec.find_hidden_column(HiddenColumn("depth", key))) is not None:
        _restrict_to_levels(rows, targets, table.cells[:, depth_column])
        target_rows = np.where(target_rows == indices, -1, target_rows)
    links = RealLinks(
        rows, targets, table.units, table.units, target_rows, np.full(len(indices), -1), indices
    )
    return replace(fit_link_model(key, links), null_rate=null_rate)


def sample_self_link(
    tables: Mapping[str, TableRows], model: LinkModel, schema: DatabaseSchema, rng: np.random.Generator
) -> None:
    """Add the columns of `model.key` to its table, which has all other columns."""
    key = model.key
    table = tables[key.table]
    rows, targets = _make_sides(tables, key, schema)
    indices = np.arange(len(table.cells))
    is_linked = np.ones(len(indices), bool)
    if (depth_column := table.spec.find_hidden_column(HiddenColumn("depth", key))) is not None:
        blocks, _ = refine_blocks_by_ancestor(
            (rows.blocks, targets.blocks), rows, targets, model.required_ancestor
        )
        # Ranks skip the depths that a block lacks.
        ranks = pd.Series(table.cells[:, depth_column]).groupby(blocks).rank(method="dense")
        _restrict_to_levels(rows, targets, ranks.to_numpy(np.int64) - 1)
    elif (presence_column := table.spec.find_hidden_column(HiddenColumn("presence", key))) is not None:
        is_linked = table.cells[:, presence_column] != 0
    target_rows = sample_links(
        model,
        rows,
        targets,
        get_degrees(table, key),
        is_linked=is_linked,
        owners=np.full(len(indices), -1),
        source_rows=indices,
        rng=rng,
    )
    if not model.null_rate:
        target_rows = np.where(target_rows < 0, indices, target_rows)
    table.columns = copy_foreign_keys(tables, table.spec, {key: target_rows}) | table.columns


def find_dangling_rows(table: TableRows, key: ForeignKey) -> np.ndarray:
    """Return the (rows,) mask of the rows whose self-reference has no target, as other keys may dictate."""
    keys = join_columns(table.columns, key.columns)
    return (
        match_keys(keys, join_columns(table.columns, key.parent_columns), key.table, key.table)
        == DANGLING_REFERENCE
    )
