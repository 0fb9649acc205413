"""Learn a link model from the real links of one foreign key."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy import optimize, sparse, special

from tabdit._data.database_schema import ForeignKey
from tabdit._data.key_matching import combine_codes
from tabdit._privacy.support import count_support
from tabdit._program.cells import MAX_ABS_CELL, is_finite
from tabdit._relational.links.features import (
    LinkSide,
    count_bins,
    draw_pairs,
    find_duplicates,
    make_bin_function,
    refine_blocks_by_ancestor,
    shuffle_within_groups,
)
from tabdit._relational.rows import Context
from tabdit._relational.spec import LinkFeature, LinkModel
from tabdit._relational.units import TableUnits

_MAX_TRAINING_LINKS = 20_000
_MAX_COLUMNS_PER_SIDE = 24
_MAX_CATEGORY_BINS = 64
_QUANTILES = np.arange(1, 8) / 8
_MAX_FEATURE_COUNT = 8
# A feature's chi-square statistic exceeds its mean under the null model by this many standard deviations.
_MIN_FEATURE_Z_SCORE = 5
_PAIRING_COUNT = 6
_L2_PENALTY = 1.0
_MAX_OPTIMIZER_STEPS = 100
# A pattern that is never broken is a constraint if shuffled links break it this many times.
_MIN_CHANCE_VIOLATIONS = 5
# Smaller excesses over chance, of repeated targets or of shared ancestors, are ignored.
_MIN_EXCESS_RATE = 0.05
_RELEASED_DECIMALS = 3


@dataclass
class RealLinks:
    """The rows of `rows` and `targets`, and the links between them. Arrays are (rows,)."""

    rows: LinkSide
    targets: LinkSide
    row_units: TableUnits
    target_units: TableUnits
    target_rows: np.ndarray  # -1 for a null key
    owners: np.ndarray  # -1 for a row without an owner
    source_rows: np.ndarray | None  # the row's owner or the row itself, if that is among the targets


def _shuffle_targets(target_rows: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (links,) `target_rows`, permuted within the (links,) `groups`."""
    shuffled = np.empty_like(target_rows)
    shuffled[np.argsort(groups, kind="stable")] = target_rows[shuffle_within_groups(groups, rng)]
    return shuffled


def _compute_excess_rate(count: int, chance_count: int, total_count: int) -> float:
    """Return the fraction of the cases that chance leaves in which an event occurs, or 0 if it is low."""
    excess_count = count - chance_count
    rate = excess_count / max(total_count - chance_count, 1)
    is_significant = excess_count >= max(
        _MIN_CHANCE_VIOLATIONS, 3 * np.sqrt(min(count, total_count - chance_count))
    )
    return round(rate, _RELEASED_DECIMALS) if is_significant and rate >= _MIN_EXCESS_RATE else 0.0


def _fit_ancestors(
    model: LinkModel, links: RealLinks, rows: np.ndarray, rng: np.random.Generator
) -> LinkModel:
    """Choose the tables in which the linking (links,) `rows` have the same ancestor as their targets."""
    target_rows = links.target_rows[rows]
    names = [name for name in links.rows.ancestors if name in links.targets.ancestors]

    def count_matches(name: str, chosen_rows: np.ndarray) -> int:
        return int((links.rows.ancestors[name][rows] == links.targets.ancestors[name][chosen_rows]).sum())

    shuffled_rows = _shuffle_targets(target_rows, links.rows.blocks[rows], rng)
    chance_counts = {name: count_matches(name, shuffled_rows) for name in names}
    required_names = [
        name
        for name in names
        if count_matches(name, target_rows) == len(rows) >= chance_counts[name] + _MIN_CHANCE_VIOLATIONS
    ]
    required_name = min(required_names, key=chance_counts.__getitem__, default=None)
    blocks = (links.rows.blocks, links.targets.blocks)
    row_blocks, _ = refine_blocks_by_ancestor(blocks, links.rows, links.targets, required_name)
    shuffled_rows = _shuffle_targets(target_rows, row_blocks[rows], rng)
    rates = {
        name: _compute_excess_rate(
            count_matches(name, target_rows), count_matches(name, shuffled_rows), len(rows)
        )
        for name in names
    }
    preferred_name = max((name for name in names if rates[name]), key=rates.__getitem__, default=None)
    return replace(
        model,
        required_ancestor=required_name,
        preferred_ancestor=preferred_name,
        preferred_rate=0.0 if preferred_name is None else rates[preferred_name],
    )


def _list_bin_edges(context: Context, rows: np.ndarray, units: TableUnits) -> dict[int, tuple[int, ...]]:
    """Return the lower edges of the bins of each usable column, from its cells in the (n,) `rows`."""
    edges_by_column: dict[int, tuple[int, ...]] = {}
    row_units = units.select_rows(rows)
    for column, metadata in enumerate(context.metadata):
        cells = context.cells[rows, column]
        if len(edges_by_column) == _MAX_COLUMNS_PER_SIDE:
            break
        if (
            metadata.kind == "identifier"
            or len(metadata.labels) > _MAX_CATEGORY_BINS
            or cells.min() == cells.max()
        ):
            continue
        edges = list(range(len(metadata.labels)))
        if metadata.kind != "category":
            edges = [-MAX_ABS_CELL]
            if is_finite(cells).any():
                # The starts of tokens may be released, unlike the quantiles themselves.
                starts = np.unique(row_units.fit_vocabulary(cells, metadata).token_starts)
                quantiles = np.quantile(cells[is_finite(cells)], _QUANTILES, method="lower")
                indices = starts.searchsorted(quantiles, "right")
                edges += np.unique(starts[indices[indices < len(starts)]]).tolist()
        if edges:
            edges_by_column[column] = tuple(edges)
    return edges_by_column


def _iter_candidate_features(links: RealLinks, rows: np.ndarray) -> Iterator[LinkFeature]:
    row_edges = _list_bin_edges(links.rows.context, rows, links.row_units)
    target_edges = _list_bin_edges(
        links.targets.context, np.unique(links.target_rows[rows]), links.target_units
    )
    for row_column, edges in row_edges.items():
        for target_column, other_edges in target_edges.items():
            yield LinkFeature(row_column, target_column, edges, other_edges)
            row_grid = links.rows.context.metadata[row_column].time_grid
            if row_grid and links.targets.context.metadata[target_column].time_grid:
                yield LinkFeature(row_column, target_column)


def _compute_z_score(bins: np.ndarray, shuffled_bins: np.ndarray, bin_count: int) -> float:
    """Return the standardized chi-square statistic of the difference between two (links,) samples of bins."""
    counts = np.bincount(bins, minlength=bin_count)
    shuffled_counts = np.bincount(shuffled_bins, minlength=bin_count)
    totals = counts + shuffled_counts
    statistic = ((counts - shuffled_counts) ** 2 / totals.clip(min=1)).sum()
    degrees_of_freedom = np.count_nonzero(totals)
    return float((statistic - degrees_of_freedom) / np.sqrt(2 * degrees_of_freedom))


def _minimize_logistic_loss(design: sparse.csr_array) -> np.ndarray:
    """Return the (columns,) weights that make the product with each row of `design` positive."""

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = design @ weights
        loss = -special.log_expit(margins).sum() + _L2_PENALTY / 2 * weights @ weights
        return loss, _L2_PENALTY * weights - design.T @ special.expit(-margins)

    options = {"maxiter": _MAX_OPTIMIZER_STEPS}
    return optimize.minimize(
        compute_loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B", options=options
    ).x


def _fit_features(
    links: RealLinks, rows: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> tuple[LinkFeature, ...]:
    """Select features and fit their weights, by telling two real links from the two with swapped targets.

    `rows` and `groups` are (links,). Swaps stay within a group, and do not change any degree.
    """
    target_rows = links.target_rows[rows]
    row_context = links.rows.context.select_rows(rows)
    target_context = links.targets.context.select_rows(target_rows)
    indices = np.arange(len(rows))
    shuffled_indices = _shuffle_targets(indices, groups, rng)
    z_scores = {}
    for feature in _iter_candidate_features(links, rows):
        find_bins = make_bin_function(feature, row_context, target_context)
        bins = (find_bins(indices, indices), find_bins(indices, shuffled_indices))
        z_scores[feature] = _compute_z_score(*bins, count_bins(feature))
    significant_features = [
        feature for feature, z_score in z_scores.items() if z_score >= _MIN_FEATURE_Z_SCORE
    ]
    features = sorted(significant_features, key=z_scores.__getitem__, reverse=True)[:_MAX_FEATURE_COUNT]
    if not features:
        return ()

    first, second = np.hstack([draw_pairs(groups, rng) for _ in range(_PAIRING_COUNT)])
    design_blocks = []
    for feature in features:
        find_bins = make_bin_function(feature, row_context, target_context)
        # A bin that too few units have keeps the weight 0.
        is_released = np.ones(count_bins(feature), bool)
        for units, unit_rows in ((links.row_units, rows), (links.target_units, target_rows)):
            distinct_bins, support = count_support(find_bins(indices, indices), units.base_units[unit_rows])
            is_released &= np.isin(
                np.arange(len(is_released)), distinct_bins[units.policy.select_categories(support)]
            )
        pairs = [(first, first), (second, second), (first, second), (second, first)]
        pair_bins = np.concatenate([find_bins(*pair) for pair in pairs])
        signs = np.repeat([1.0, 1.0, -1.0, -1.0], len(first)) * is_released[pair_bins]
        coordinates = (np.tile(np.arange(len(first)), len(pairs)), pair_bins)
        design_blocks.append(sparse.csr_array((signs, coordinates), shape=(len(first), len(is_released))))
    weights = _minimize_logistic_loss(sparse.hstack(design_blocks, format="csr")).round(_RELEASED_DECIMALS)
    feature_weights = np.split(weights, np.cumsum(list(map(count_bins, features)))[:-1])
    return tuple(
        replace(feature, weights=tuple(values.tolist()))
        for feature, values in zip(features, feature_weights, strict=True)
    )


def _fit_degree_tail(model: LinkModel, target_rows: np.ndarray, units: TableUnits) -> LinkModel:
    """Set the mean degree of the `min_support` targets with the most of the (links,) `target_rows`."""
    policy = units.policy
    degrees = np.bincount(target_rows, minlength=len(units.base_units))
    top_rows = np.argsort(-degrees, kind="stable")[: policy.min_support]
    is_releasable = len(degrees) >= policy.min_range_support and policy.has_support(
        units.base_units[top_rows]
    )
    if policy.releases_all_values or not is_releasable:
        return model
    return replace(
        model,
        tail_fraction=len(top_rows) / len(degrees),
        tail_degree=float(f"{degrees[top_rows].mean():.2g}"),
    )


def fit_link_model(key: ForeignKey, links: RealLinks) -> LinkModel:
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(links.target_rows >= 0)
    target_rows = links.target_rows[rows]
    model = LinkModel(
        key,
        null_rate=1 - len(rows) / len(links.target_rows),
        is_unique=not find_duplicates(target_rows).any(),
        excludes_source=links.source_rows is not None and not (links.source_rows[rows] == target_rows).any(),
    )
    if not len(rows):
        return model
    model = _fit_degree_tail(model, target_rows, links.target_units)
    model = _fit_ancestors(model, links, rows, rng)
    blocks = (links.rows.blocks, links.targets.blocks)
    blocks = refine_blocks_by_ancestor(blocks, links.rows, links.targets, model.required_ancestor)
    groups = blocks[0][rows]

    owners = links.owners[rows]
    is_repeat = find_duplicates(owners, target_rows)
    chance_count = int(find_duplicates(owners, _shuffle_targets(target_rows, groups, rng)).sum())
    later_count = int(find_duplicates(owners, groups).sum())
    repeat_rate = _compute_excess_rate(int(is_repeat.sum()), chance_count, later_count)
    model = replace(model, has_unique_pairs=not is_repeat.any(), repeat_rate=repeat_rate)
    if not links.row_units.policy.has_support(links.row_units.base_units[rows]):
        return model

    if model.preferred_ancestor is not None:
        row_blocks, target_blocks = refine_blocks_by_ancestor(
            blocks, links.rows, links.targets, model.preferred_ancestor
        )
        is_preferred = row_blocks[rows] == target_blocks[target_rows]
        groups = combine_codes([groups + 1, np.where(is_preferred, row_blocks[rows] + 1, 0)])
    independent_links = np.flatnonzero(~is_repeat) if repeat_rate else np.arange(len(rows))
    # Whole groups are selected, since only the links within one can be compared.
    group_ranks = rng.permutation(groups.max() + 2)[groups[independent_links]]
    is_grouped = len(independent_links) < _PAIRING_COUNT * len(np.unique(groups))
    order = shuffle_within_groups(group_ranks * is_grouped, rng)
    selected_links = independent_links[order[:_MAX_TRAINING_LINKS]]
    return replace(model, features=_fit_features(links, rows[selected_links], groups[selected_links], rng))
