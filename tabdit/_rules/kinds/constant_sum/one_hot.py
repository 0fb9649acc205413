"""Search for groups of flags of which at most one is set in a row."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd

from tabdit._rules.kinds.constant_sum.candidate import (
    ConstantSum,
    compute_exclusion_log_probability,
    get_part_scale,
    is_flag,
)
from tabdit._rules.search_table import DiscoveryTable

# The probability that an unrelated flag joins a group by chance.
_SIGNIFICANCE_LEVEL = 1e-2
# The fraction of the flags with a conflict that one iteration of the clique search removes.
_REMOVED_FRACTION = 0.05
_MAX_ROUNDS = 3


def search_flag_groups(table: DiscoveryTable) -> list[ConstantSum]:
    """Return disjoint groups, most significant first. All rows are used, since a flag can be rare."""
    terms = [
        term
        for term in table.column_terms
        if get_part_scale(term) and term not in table.duplicate_sources and is_flag(term, table)
    ]
    if len(terms) < 2:
        return []
    cells = np.array([table.get_cells(term) for term in terms])  # (flags, rows)
    is_set = (cells == 1).astype(np.float32)
    pair_counts = is_set @ is_set.T
    counts = pair_counts.diagonal().astype(np.int64)
    has_conflict = pair_counts > 0
    np.fill_diagonal(has_conflict, False)

    groups = []
    is_available = (counts > 0) & (cells == 0).any(axis=1)
    for _ in range(_MAX_ROUNDS):
        cliques = _find_significant_cliques(has_conflict, is_available, counts, cells.shape[1])
        for clique in cliques:
            if is_available[clique].all():
                is_available[clique] = False
                is_exhaustive = (cells[clique] != 0).any(axis=0).all()
                addends = tuple(terms[index] for index in clique)
                groups.append(ConstantSum(addends, Fraction(1), is_upper_bound=not is_exhaustive))
        if not cliques:
            break
    return groups


def _find_significant_cliques(
    has_conflict: np.ndarray, is_available: np.ndarray, counts: np.ndarray, row_count: int
) -> list[np.ndarray]:
    """Return the ascending indices of sets of flags without a conflict. The sets may overlap.

    `has_conflict` is (flags, flags). `is_available` and the `counts` of ones are (flags,).
    """
    scored_cliques = []
    is_seed = is_available.copy()
    for seed in np.argsort(-counts, kind="stable"):
        if not is_seed[seed]:
            continue
        clique = _find_clique(has_conflict, np.flatnonzero(is_available & ~has_conflict[seed]), counts)
        is_seed[clique] = False
        clique = _drop_chance_members(clique, counts, row_count)
        log_probability = compute_exclusion_log_probability(counts[clique], row_count)
        log_probability += len(clique) * math.log(len(counts))  # Bonferroni correction
        if len(clique) > 1 and log_probability < math.log(_SIGNIFICANCE_LEVEL):
            scored_cliques.append((log_probability, clique))
    scored_cliques.sort(key=lambda scored: scored[0])
    return [clique for _, clique in scored_cliques]


def _find_clique(has_conflict: np.ndarray, candidates: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a maximal subset of the flag indices `candidates` without a conflict."""
    conflicts = has_conflict[np.ix_(candidates, candidates)]
    conflict_counts = conflicts.sum(axis=1)
    # A frequent flag conflicts with more flags by chance.
    chance_weights = np.sqrt(counts[candidates])
    is_member = np.ones(len(candidates), bool)
    while len(conflicting := np.flatnonzero(is_member & (conflict_counts > 0))):
        order = np.argsort(-conflict_counts[conflicting] / chance_weights[conflicting], kind="stable")
        removed = conflicting[order[: math.ceil(_REMOVED_FRACTION * len(order))]]
        is_member[removed] = False
        conflict_counts -= conflicts[removed].sum(axis=0)
    for index in np.flatnonzero(~is_member & (conflict_counts == 0)):
        is_member[index] = not conflicts[index, is_member].any()
    return candidates[is_member]


def _drop_chance_members(clique: np.ndarray, counts: np.ndarray, row_count: int) -> np.ndarray:
    """Keep the flags that would not avoid the others by chance, and the flags adjacent to them."""
    member_counts = counts[clique]
    if member_counts.sum() == row_count:
        return clique
    other_coverage = (member_counts.sum() - member_counts) / row_count
    log_probabilities = member_counts * np.log1p(-other_coverage)
    is_significant = log_probabilities < math.log(_SIGNIFICANCE_LEVEL / len(counts))
    run_indices = clique - np.arange(len(clique))
    return clique[pd.Index(run_indices).isin(run_indices[is_significant])]
