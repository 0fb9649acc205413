"""Assign a target to each link, so that the targets get their degrees and similar rows are linked.

Links are first spread over the targets in proportion to the degrees. Metropolis swaps of the targets of two
links then follow the learned scores, and change no degree. The cost is that of a fixed number of sorts.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tabdit._data.key_matching import combine_codes
from tabdit._relational.links.features import (
    LinkSide,
    PairFunction,
    draw_pairs,
    find_duplicates,
    make_score_function,
    refine_blocks_by_ancestor,
    shuffle_within_groups,
)
from tabdit._relational.spec import LinkModel

_SWEEP_COUNT = 80
_REPAIR_COUNT = 30

type _Blocks = tuple[np.ndarray, np.ndarray]  # the (links,) and the (targets,) nonnegative blocks


def _sum_by_block(blocks: _Blocks, weights: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (blocks,) sums of the (links,) `weights` and of the (targets,) `degrees`."""
    block_count = max(blocks[0].max(initial=0), blocks[1].max(initial=0)) + 1
    return np.bincount(blocks[0], weights, block_count), np.bincount(blocks[1], degrees, block_count)


def _rescale_degrees(blocks: _Blocks, weights: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return (targets,) degrees that add up to the weight of the links in each block."""
    _, degree_sums = _sum_by_block(blocks, weights, degrees)
    degrees = np.where(degree_sums[blocks[1]] > 0, degrees, 1)
    weight_sums, degree_sums = _sum_by_block(blocks, weights, degrees)
    return degrees * weight_sums[blocks[1]] / degree_sums[blocks[1]]


def _spread_links(
    blocks: _Blocks, weights: np.ndarray, degrees: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (links,) targets by systematic sampling. Each link's block has a target."""
    link_order = shuffle_within_groups(blocks[0], rng)
    target_order = shuffle_within_groups(blocks[1], rng)
    target_ends = np.cumsum(_rescale_degrees(blocks, weights, degrees)[target_order])
    link_centers = np.cumsum(weights[link_order]) - weights[link_order] / 2
    targets = np.empty(len(weights), np.int64)
    targets[link_order] = target_order[target_ends.searchsorted(link_centers)]
    return targets


def _select_preferred_links(
    blocks: _Blocks, weights: np.ndarray, degrees: np.ndarray, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the (links,) mask of a random fraction `rate` that the degrees in their blocks can take."""
    _, capacities = _sum_by_block(blocks, weights, degrees)
    order = rng.permutation(len(weights))
    loads = pd.Series(weights[order]).groupby(blocks[0][order]).cumsum().to_numpy()
    fitting_links = order[loads - weights[order] / 2 < capacities[blocks[0][order]]]
    return np.isin(np.arange(len(weights)), fitting_links[: round(rate * len(weights))])


def _spread_preferred_links(
    blocks: _Blocks,
    preferred_blocks: _Blocks,
    weights: np.ndarray,
    degrees: np.ndarray,
    rate: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (links,) targets, and the groups within which they may be swapped."""
    degrees = _rescale_degrees(blocks, weights, degrees)
    is_preferred = _select_preferred_links(preferred_blocks, weights, degrees, rate, rng)
    targets = np.empty(len(weights), np.int64)
    for (link_blocks, target_blocks), is_selected in (
        (preferred_blocks, is_preferred),
        (blocks, ~is_preferred),
    ):
        selected_weights = weights[is_selected]
        targets[is_selected] = _spread_links(
            (link_blocks[is_selected], target_blocks), selected_weights, degrees, rng
        )
        degrees = (degrees - np.bincount(targets[is_selected], selected_weights, len(degrees))).clip(min=0)
    return targets, combine_codes([blocks[0], np.where(is_preferred, preferred_blocks[0] + 1, 0), weights])


def _swap_by_score(
    targets: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
    score: PairFunction,
    owners: np.ndarray | None,
    rng: np.random.Generator,
) -> None:
    """Swap the (links,) `targets` in place. `rows` are the (links,) indices that `score` takes.

    With (links,) `owners`, no link gets a target that its owner already has.
    """
    scores = score(rows, targets)
    target_count = targets.max() + 1
    for _ in range(_SWEEP_COUNT):
        links = np.stack(draw_pairs(groups, rng))  # (2, pairs)
        swapped_targets = targets[links[::-1]]
        swapped_scores = score(rows[links], swapped_targets)
        is_accepted = (scores[links] - swapped_scores).sum(axis=0) < rng.exponential(size=links.shape[1])
        if owners is not None:
            new_pairs = pd.Index((owners[links] * target_count + swapped_targets).ravel())
            is_accepted &= ~new_pairs.isin(owners * target_count + targets).reshape(2, -1).any(axis=0)
        targets[links[:, is_accepted]] = swapped_targets[:, is_accepted]
        scores[links[:, is_accepted]] = swapped_scores[:, is_accepted]


def _draw_from_blocks(blocks: np.ndarray, member_blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return, for each of the (n,) `blocks`, a random index into `member_blocks` that has this block."""
    order = np.argsort(member_blocks, kind="stable")
    sorted_blocks = member_blocks[order]
    return order[
        rng.integers(sorted_blocks.searchsorted(blocks), sorted_blocks.searchsorted(blocks, "right"))
    ]


def _resolve_conflicts(
    targets: np.ndarray,
    find_conflicts: Callable[[], np.ndarray],
    groups: np.ndarray,
    blocks: _Blocks,
    rng: np.random.Generator,
) -> None:
    """Change the (links,) `targets` in place: by swaps, then by new draws, and finally to -1."""
    for attempt in range(2 * _REPAIR_COUNT):
        is_conflict = find_conflicts()
        links = np.flatnonzero(is_conflict)
        if not len(links):
            return
        if attempt < _REPAIR_COUNT:
            partners = _draw_from_blocks(groups[links], groups, rng)
            is_disjoint = ~is_conflict[partners] & ~find_duplicates(partners)
            pairs = np.stack([links[is_disjoint], partners[is_disjoint]])
            targets[pairs] = targets[pairs[::-1]]
        else:
            targets[links] = _draw_from_blocks(blocks[0][links], blocks[1], rng)
    targets[find_conflicts()] = -1


def _choose_leaders(scopes: np.ndarray, repeat_rate: float, rng: np.random.Generator) -> np.ndarray:
    """Return, for each link, the first link of its (links,) scope with which it shares a target."""
    order = np.argsort(scopes, kind="stable")
    indices = np.arange(len(scopes))
    starts = scopes[order].searchsorted(scopes[order])
    is_repeat = (rng.random(len(scopes)) < repeat_rate) & (scopes[order] >= 0)
    sources = np.where(is_repeat, rng.integers(starts, np.maximum(indices, starts + 1)), indices)
    while (sources != sources[sources]).any():
        sources = sources[sources]
    leaders = np.empty_like(order)
    leaders[order] = order[sources]
    return leaders


def _limit_to_one_link(
    links: np.ndarray, owners: np.ndarray, degrees: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most one link for each target, omitting the last ones of an owner, and degrees of 0 or 1."""
    positions = pd.Series(links).groupby(owners[links]).cumcount().to_numpy()
    links = np.sort(links[shuffle_within_groups(positions, rng)[: len(degrees)]])
    linked_targets = shuffle_within_groups(-degrees, rng)[: len(links)]
    return links, np.bincount(linked_targets, minlength=len(degrees))


def sample_links(
    model: LinkModel,
    rows: LinkSide,
    targets: LinkSide,
    degrees: np.ndarray,
    *,
    is_linked: np.ndarray,
    owners: np.ndarray,
    source_rows: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the (rows,) targets: -1 outside the mask `is_linked`, and where no valid target exists.

    `degrees` is (targets,). `owners` and `source_rows` are (rows,), as in `RealLinks`.
    """
    all_blocks = refine_blocks_by_ancestor(
        (rows.blocks, targets.blocks), rows, targets, model.required_ancestor
    )
    links = np.flatnonzero(is_linked & (all_blocks[0] >= 0) & np.isin(all_blocks[0], all_blocks[1]))
    target_rows = np.full(len(is_linked), -1)
    if not len(links):
        return target_rows
    if model.is_unique:
        links, degrees = _limit_to_one_link(links, owners, degrees, rng)
    else:
        degrees = degrees.astype(float)
        top_targets = shuffle_within_groups(-degrees, rng)[: round(model.tail_fraction * len(degrees))]
        degrees[top_targets] = model.tail_degree
    leaders = _choose_leaders(combine_codes([owners[links], all_blocks[0][links]]), model.repeat_rate, rng)
    leader_indices, link_leaders, weights = np.unique(leaders, return_inverse=True, return_counts=True)
    leader_rows = links[leader_indices]

    preferred_blocks = refine_blocks_by_ancestor(all_blocks, rows, targets, model.preferred_ancestor)
    blocks = (all_blocks[0][leader_rows] + 1, all_blocks[1] + 1)
    preferred_blocks = (preferred_blocks[0][leader_rows] + 1, preferred_blocks[1] + 1)
    chosen, groups = _spread_preferred_links(
        blocks, preferred_blocks, weights, degrees, model.preferred_rate, rng
    )
    if model.features:
        score = make_score_function(model.features, rows.context, targets.context)
        has_unique_pairs = model.has_unique_pairs and not model.is_unique and (owners >= 0).all()
        _swap_by_score(
            chosen, leader_rows, groups, score, owners[leader_rows] if has_unique_pairs else None, rng
        )

    def find_conflicts() -> np.ndarray:
        is_conflict = np.zeros(len(chosen), bool)
        if model.is_unique:
            is_conflict |= find_duplicates(chosen)
        elif model.has_unique_pairs:
            is_conflict |= find_duplicates(owners[leader_rows], chosen)
        if model.excludes_source and source_rows is not None:
            is_conflict |= chosen == source_rows[leader_rows]
        return is_conflict

    _resolve_conflicts(chosen, find_conflicts, groups, blocks, rng)
    target_rows[links] = chosen[link_leaders]
    return target_rows
