"""Membership inference and distance to closest record, which compare training with held-out series."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from tabdit.metrics._comparison import REAL, SYNTHETIC, Comparison
from tabdit.metrics._estimates import Estimate, bootstrap_score
from tabdit.metrics._holdout import attach_holdout_parents, check_holdout_is_disjoint, subsample_real_series
from tabdit.metrics._neighbors import NeighborIndex
from tabdit.metrics._parent_novelty import has_real_parents, measure_parent_novelty

_MAX_TESTED_SERIES = 10_000  # per side; each is compared with all series of the other table
_MAX_DCR_QUERIES = 50_000

type Measure = Callable[[Comparison, NeighborIndex, np.random.Generator], Estimate]


def measure_with_parents(
    measures: Sequence[Measure], data: Comparison, rng: np.random.Generator
) -> list[Estimate]:
    """Return for each measure the lower of the scores of the series and of the synthetic parent rows."""
    series_data = data.drop_empty_series()
    index = NeighborIndex(series_data)
    check_holdout_is_disjoint(series_data, index)
    scores = [measure_score(series_data, index, rng) for measure_score in measures]
    if not data.parent_columns or has_real_parents(data):
        return scores
    if data_with_parents := attach_holdout_parents(data):
        parents = data_with_parents.make_parent_comparison()
        parent_index = NeighborIndex(parents)
        parent_scores = [measure_score(parents, parent_index, rng) for measure_score in measures]
    else:
        parent_scores = [measure_parent_novelty(data, rng).score] * len(measures)
    return list(map(min, scores, parent_scores))


def measure_membership(data: Comparison, index: NeighborIndex, rng: np.random.Generator) -> Estimate:
    """Return ``1 - max(0, 2 * AUC - 1)`` for the classification of real series as training or held-out."""
    indices = subsample_real_series(data, _MAX_TESTED_SERIES, rng)
    synthetic_distances = index.find_nearest_synthetic(indices).distances
    # Any sample is near the series of a dense region. The other real series measure that density.
    totals = synthetic_distances + index.find_nearest(indices).distances
    relative_distances = synthetic_distances / np.where(totals > 0, totals, 1)
    is_training = data.sides[indices] == REAL

    def compute_score(weights: np.ndarray) -> float:
        return 2 - 2 * roc_auc_score(is_training, -relative_distances, sample_weight=weights)

    score, margin = bootstrap_score(compute_score, np.arange(len(indices)), rng)
    return Estimate(float(np.clip(score, 0, 1)), margin)


def measure_dcr(data: Comparison, index: NeighborIndex, rng: np.random.Generator) -> Estimate:
    """Return 1 minus the fraction of the sample whose closest record is a training one beyond chance."""
    queries = rng.permutation(data.find_series(SYNTHETIC))[:_MAX_DCR_QUERIES]
    nearest_ids = index.duplicate_ids[index.find_nearest(queries).indices]
    real_ids = index.duplicate_ids[index.real_indices]
    is_held_out = data.sides[index.real_indices] != REAL
    # Duplicates are equally close, so they share a match.
    match_counts = np.bincount(nearest_ids, minlength=real_ids.max() + 1)
    match_fractions = match_counts[real_ids] / np.bincount(real_ids)[real_ids] / len(queries)
    expected_fraction = is_held_out.mean()
    score = min(1.0, match_fractions[is_held_out].sum() / expected_fraction)
    # The variance under a random reassignment of entities to the training and holdout sets.
    variance = len(real_ids) * match_fractions.var() * (1 - expected_fraction) / expected_fraction
    return Estimate(float(score), float(2 * np.sqrt(score * variance)))
