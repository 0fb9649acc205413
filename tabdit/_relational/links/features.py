"""The two sides of a link, and the bins of the features that score a pair of their rows."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._data.ancestors import Ancestors
from tabdit._data.database_schema import ForeignKey
from tabdit._data.key_matching import combine_codes, factorize_rows, match_keys
from tabdit._relational.keys import Columns, join_columns
from tabdit._relational.rows import Context, TableRows, build_table_context, compute_instants
from tabdit._relational.spec import LinkFeature

# The difference of two times is binned by its sign and by powers of 4 seconds, in microseconds.
_POSITIVE_LAG_EDGES = 1e6 * 4.0 ** np.arange(4, 17)
_LAG_EDGES = np.concatenate([-_POSITIVE_LAG_EDGES[::-1], [0, 1], _POSITIVE_LAG_EDGES, [np.inf]])

# Takes (pairs,) indices of rows and of targets, and returns a (pairs,) array.
type PairFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class LinkSide:
    """The rows that link, or the rows that they may link to. Arrays are (rows,)."""

    context: Context
    ancestors: Ancestors
    blocks: np.ndarray  # a row links only to a target in its own block; -1 is no block


def make_link_sides(
    key: ForeignKey,
    tables: Mapping[str, TableRows],
    context: Context,
    ancestors: Ancestors,
    assigned_columns: Columns,
) -> tuple[LinkSide, LinkSide]:
    """Return the rows of `context`, and the parent table of `key`.

    Where `key` has columns among the rows' `assigned_columns`, a block holds the rows that agree in those.
    """
    parent = tables[key.parent]
    target_ancestors = dict(parent.ancestors)
    if not key.is_self_reference:
        target_ancestors[key.parent] = np.arange(len(parent.cells))
    row_blocks = np.zeros(len(context.cells), np.int64)
    target_blocks = np.zeros(len(parent.cells), np.int64)
    pairs: dict[Hashable, Hashable] = dict(zip(key.columns, key.parent_columns, strict=True))
    if labels := [label for label in key.columns if label in assigned_columns]:
        target_keys = join_columns(parent.columns, [pairs[label] for label in labels])
        target_blocks = factorize_rows(target_keys, key.parent)
        matches = match_keys(join_columns(assigned_columns, labels), target_keys, key.table, key.parent)
        row_blocks = np.append(target_blocks, -1)[matches.clip(min=-1)]
    target_context = build_table_context(tables, key.parent)
    return LinkSide(context, ancestors, row_blocks), LinkSide(target_context, target_ancestors, target_blocks)


def refine_blocks(
    blocks: tuple[np.ndarray, np.ndarray], codes: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Split the (rows,) and (targets,) `blocks` by their `codes`. The result is -1 where either one is."""
    joint_blocks = combine_codes([np.concatenate(blocks), np.concatenate(codes)])
    return joint_blocks[: len(blocks[0])], joint_blocks[len(blocks[0]) :]


def refine_blocks_by_ancestor(
    blocks: tuple[np.ndarray, np.ndarray], rows: LinkSide, targets: LinkSide, name: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Split `blocks` by the ancestor in table `name`. The rows without one have a block of their own."""
    if name is None:
        return blocks
    return refine_blocks(blocks, (rows.ancestors[name] + 1, targets.ancestors[name] + 1))


def count_bins(feature: LinkFeature) -> int:
    if not feature.row_edges:
        return len(_LAG_EDGES) + 1
    return (len(feature.row_edges) + 1) * (len(feature.target_edges) + 1)


def _get_instants(context: Context, column: int) -> np.ndarray:
    return compute_instants(context.cells[:, column], context.metadata[column])


def make_bin_function(feature: LinkFeature, rows: Context, targets: Context) -> PairFunction:
    """Return the function that gives the index in `feature.weights` of each pair."""
    if not feature.row_edges:
        row_instants = _get_instants(rows, feature.row_column)
        target_instants = _get_instants(targets, feature.target_column)
        return lambda row, target: _LAG_EDGES.searchsorted(
            row_instants[row] - target_instants[target], "right"
        )
    row_bins = np.searchsorted(feature.row_edges, rows.cells[:, feature.row_column], "right")
    target_bins = np.searchsorted(feature.target_edges, targets.cells[:, feature.target_column], "right")
    row_offsets = row_bins * (len(feature.target_edges) + 1)
    return lambda row, target: row_offsets[row] + target_bins[target]


def make_score_function(features: Sequence[LinkFeature], rows: Context, targets: Context) -> PairFunction:
    """Return the function that gives the log-odds of each pair, up to a constant for each row and target."""
    terms = [(np.array(feature.weights), make_bin_function(feature, rows, targets)) for feature in features]
    return lambda row, target: np.sum(
        [weights[find_bins(row, target)] for weights, find_bins in terms], axis=0
    )


def shuffle_within_groups(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the indices that sort the (n,) integer `groups`, with ties in random order."""
    return np.argsort(groups + rng.random(len(groups)) / 2)


def draw_pairs(groups: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return two (pairs,) arrays of indices: disjoint random pairs within the (n,) integer `groups`."""
    order = shuffle_within_groups(groups, rng)[rng.integers(2) if len(groups) > 2 else 0 :]
    first, second = order[: len(order) // 2 * 2].reshape(-1, 2).T
    is_pair = groups[first] == groups[second]
    return first[is_pair], second[is_pair]


def find_duplicates(*codes: np.ndarray) -> np.ndarray:
    """Return the (n,) mask of the entries whose combination of nonnegative (n,) `codes` occurs earlier."""
    joint_codes = combine_codes(list(codes))
    return pd.Index(joint_codes).duplicated() & (joint_codes >= 0)
