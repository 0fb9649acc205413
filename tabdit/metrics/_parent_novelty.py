"""Estimate the fraction of synthetic parent rows that copy a real parent row.

A copy matches one real row much better than any other. Each real row, matched with the remaining ones,
shows how often that happens by chance, so no held-out parent rows are needed.
"""

from collections.abc import Iterator
from itertools import combinations
from math import comb
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tabdit.metrics._comparison import HOLDOUT, REAL, SYNTHETIC, Column, Comparison
from tabdit.metrics._estimates import Estimate
from tabdit.metrics._linkage import LinkageIndex
from tabdit.metrics._neighbors import NeighborIndex
from tabdit.metrics._novelty import BIAS_TOLERANCE, MIN_COPY_FRACTION

_MIN_QUERIES = 300
_MAX_QUERIES = 3000
_MAX_CELL_COMPARISONS = 200_000_000  # per table of queries, unless that leaves fewer than _MIN_QUERIES
_NULL_RATES = (0.01, 0.05, 0.2, 0.4)  # the fractions of real rows above the thresholds that are tested
_MIN_UNIQUE_FRACTION = 0.05  # below it, rows describe groups rather than single entities
_MAX_SUBSETS = 20  # of one size; in wider tables, linkage has enough unchanged columns
_RESAMPLE_COUNT = 20
_CHANCE_HIT_COST = 4  # relative to a hit, in the selection of the test whose hits are listed


class ParentNovelty(NamedTuple):
    # "real": the sample was drawn for real parent rows. "holdout_keys": its keys suggest the held-out ones.
    # "no_columns": the table has only keys and identifiers. "synthetic": the rows were tested for copies.
    status: Literal["real", "holdout_keys", "no_columns", "synthetic"]
    score: Estimate = Estimate(1.0, 0.0)  # 1 minus a lower bound of the fraction of copies
    has_copies: bool = False
    suspected_ids: tuple[int, ...] = ()  # the entity IDs of the probable copies


class _CopyTest(NamedTuple):
    copy_fraction: float  # 0 unless it is significant
    detection_limit: float  # the largest fraction of copies that this test would miss
    is_conclusive: bool  # whether the excess is beyond the ramp, which a claim of copies needs
    hit_rows: tuple[int, ...] = ()  # the synthetic rows that single out a real one
    net_hit_rate: float = 0.0  # their fraction, less the cost of the hits that are expected by chance


def has_real_parents(data: Comparison) -> bool:
    """Return whether the sample's parent rows are real ones, under their own keys."""
    if not data.has_synthetic_parents:
        return True
    if not data.parent_columns:
        return False
    cells = _stack_parent_cells(data)
    real = data.find_series(REAL)
    synthetic = data.find_series(SYNTHETIC)
    real_ids, synthetic_ids = _factorize_rows(cells[real], cells[synthetic])
    same_key_ids = pd.Series(real_ids, data.entity_ids[real]).reindex(data.entity_ids[synthetic]).to_numpy()
    # New keys may coincide with real ones, but then the cells differ.
    return bool((same_key_ids == synthetic_ids).all() and real_ids.any())


def measure_parent_novelty(data: Comparison, rng: np.random.Generator) -> ParentNovelty:
    """Test the synthetic parent rows, with or without children, for copies of the real ones."""
    if has_real_parents(data):
        return ParentNovelty("real")
    if not data.parent_columns:
        return ParentNovelty("no_columns")
    cells = _stack_parent_cells(data)
    real = data.find_series(REAL)
    synthetic = data.find_series(SYNTHETIC)
    tests = [
        *_test_linkage(data.parent_columns, cells[real], cells[synthetic], rng),
        *_test_column_subsets(cells[real], cells[synthetic], rng),
    ]
    copy_fraction = max(test.copy_fraction for test in tests)
    detection_limit = min(test.detection_limit for test in tests)
    margin = max(detection_limit, 2 * np.sqrt(copy_fraction / len(synthetic))) * np.sqrt(1 - copy_fraction)
    score = Estimate(float(1 - copy_fraction), float(margin))
    has_copies = any(test.is_conclusive and test.copy_fraction > MIN_COPY_FRACTION for test in tests)
    is_sampled = np.isin(data.entity_ids[data.find_series(HOLDOUT)], data.entity_ids[synthetic])
    has_real_keys = np.isin(data.entity_ids[synthetic], data.entity_ids[real]).any()
    if len(is_sampled) and is_sampled.all() and not has_real_keys and not has_copies:
        return ParentNovelty("holdout_keys", score)
    if not has_copies:
        return ParentNovelty("synthetic", score)
    best_test = max((test for test in tests if test.is_conclusive), key=lambda test: test.net_hit_rate)
    suspected_rows = list(best_test.hit_rows)
    # Linkage tests a subsample of the rows, and the overlap test matches none.
    if not suspected_rows or len(synthetic) > _compute_query_count(cells[real]):
        suspected_rows += _find_close_rows(data, rng).tolist()
    suspected_ids = np.unique(data.entity_ids[synthetic[suspected_rows]])
    return ParentNovelty("synthetic", score, has_copies, tuple(suspected_ids.tolist()))


def _find_close_rows(data: Comparison, rng: np.random.Generator) -> np.ndarray:
    """Return the synthetic parent rows that single out a real one more clearly than real ones do."""
    parents = data.drop_holdout().make_parent_comparison()
    index = NeighborIndex(parents)
    null_ratios = index.find_nearest(rng.permutation(index.real_indices)[:_MAX_QUERIES]).ratios
    ratios = index.find_nearest(parents.find_series(SYNTHETIC)).ratios
    return np.flatnonzero((ratios <= np.quantile(null_ratios, _NULL_RATES[0])) & (ratios < 1))


def _compute_query_count(real: np.ndarray) -> int:
    return int(np.clip(_MAX_CELL_COMPARISONS // real.size, _MIN_QUERIES, _MAX_QUERIES))


def _stack_parent_cells(data: Comparison) -> np.ndarray:
    """Return the (series, parent columns) values."""
    return np.column_stack([column.values for column in data.parent_columns])


def _factorize_rows(*tables: np.ndarray) -> list[np.ndarray]:
    """Return a (rows,) array of IDs for each (rows, columns) table. Identical rows share an ID."""
    frame = pd.DataFrame(np.concatenate(tables))
    ids = frame.groupby(list(frame), dropna=False, sort=False).ngroup().to_numpy()
    return np.split(ids, np.cumsum([len(table) for table in tables])[:-1])


def _compute_unique_fraction(row_ids: np.ndarray) -> float:
    return float(np.mean(np.bincount(row_ids)[row_ids] == 1))


def _test_hit_rate(
    hit_rows: np.ndarray,
    hit_ids: np.ndarray,
    query_count: int,
    null_rate: float,
    control_count: int,
    unique_fraction: float,
) -> _CopyTest:
    """Test whether more queries single out a real row than `null_rate` explains.

    `hit_rows` and `hit_ids` have the synthetic and the real row of each such query. `null_rate` was measured
    on `control_count` rows.
    """
    null_rate = max(null_rate, 1 / control_count)
    # Repeated hits of one real row are not independent, and real rows match each other in pairs.
    design_effect = max(1, np.sum(np.bincount(hit_ids) ** 2) / max(len(hit_ids), 1))
    variance = null_rate * (1 - null_rate) * (design_effect / query_count + 3 / control_count)
    tolerance = 3 * np.sqrt(variance) + BIAS_TOLERANCE * null_rate * (1 - null_rate) + 1 / query_count
    excess = len(hit_ids) / query_count - null_rate
    # Only a unique row can be singled out, so copying everything gives this excess.
    max_excess = max(unique_fraction - null_rate, excess, tolerance)
    certainty = np.clip(4 * (excess / tolerance - 1), 0, 1)  # a ramp, so that the score has no jump
    copy_fraction = certainty * max(excess, 0) / max_excess
    chance_hit_rate = null_rate * (1 - copy_fraction)
    net_hit_rate = len(hit_ids) / query_count - _CHANCE_HIT_COST * chance_hit_rate
    return _CopyTest(
        copy_fraction, tolerance / max_excess, certainty == 1, tuple(hit_rows.tolist()), net_hit_rate
    )


def _test_linkage(
    columns: tuple[Column, ...], real: np.ndarray, synthetic: np.ndarray, rng: np.random.Generator
) -> Iterator[_CopyTest]:
    """Test for exact and noisy copies. `real` and `synthetic` are (rows, columns)."""
    index = LinkageIndex(columns, real)
    query_count = _compute_query_count(real)
    query_rows = rng.permutation(len(synthetic))[:query_count]
    queries = synthetic[query_rows]
    matches = index.match_rows(queries)
    control_indices = rng.permutation(len(real))[:query_count]
    controls = [index.match_rows(real[control_indices], excluded_indices=control_indices).margins]
    # A generator that misses relations between coarse columns hits rare combinations by chance.
    if (pd.DataFrame(real).nunique() <= len(real) / 2).all():
        controls.append(index.match_rows(rng.permuted(queries, axis=0)).margins)
    unique_fraction = _compute_unique_fraction(*_factorize_rows(real))
    max_finite = np.finfo(float).max
    quantiles = np.quantile(controls[0].clip(max=max_finite), 1 - np.array(_NULL_RATES))
    for threshold in [max_finite, *quantiles]:
        null_rate = max(np.mean(margins > threshold) for margins in controls)
        is_hit = matches.margins > threshold
        yield _test_hit_rate(
            query_rows[is_hit],
            matches.indices[is_hit],
            len(queries),
            null_rate,
            len(control_indices),
            unique_fraction,
        )


def _test_column_subsets(
    real: np.ndarray, synthetic: np.ndarray, rng: np.random.Generator
) -> Iterator[_CopyTest]:
    """Test for copies in which up to two columns were replaced. The tables are (rows, columns)."""
    column_count = real.shape[1]
    shuffled = rng.permuted(synthetic, axis=0)
    for size in range(max(2, column_count - 2), column_count + 1):
        if comb(column_count, size) > _MAX_SUBSETS:
            continue
        for subset in combinations(range(column_count), size):
            real_ids, synthetic_ids, shuffled_ids = _factorize_rows(
                real[:, subset], synthetic[:, subset], shuffled[:, subset]
            )
            unique_fraction = _compute_unique_fraction(real_ids)
            if unique_fraction < _MIN_UNIQUE_FRACTION:
                continue
            real_counts = np.bincount(real_ids, minlength=len(real) + 2 * len(synthetic))
            # Without itself, a real row that occurs twice matches exactly one.
            null_rate = max(np.mean(real_counts[real_ids] == 2), np.mean(real_counts[shuffled_ids] == 1))
            hit_rows = np.flatnonzero(real_counts[synthetic_ids] == 1)
            yield _test_hit_rate(
                hit_rows, synthetic_ids[hit_rows], len(synthetic), null_rate, len(real), unique_fraction
            )
            yield _test_overlap(real_ids, synthetic_ids, shuffled_ids, rng)


def _test_overlap(
    real_ids: np.ndarray, synthetic_ids: np.ndarray, shuffled_ids: np.ndarray, rng: np.random.Generator
) -> _CopyTest:
    """Test whether the counts of each distinct row agree better than those of a bootstrap sample do.

    This finds a copied table whose columns are so coarse that single rows often match by chance.
    """
    real_counts = np.bincount(real_ids)

    def compute_overlap(ids: np.ndarray) -> float:
        counts = np.bincount(ids, minlength=len(real_counts))[: len(real_counts)]
        return float(np.minimum(real_counts, counts).sum() / len(ids))

    overlaps = [compute_overlap(rng.choice(real_ids, len(synthetic_ids))) for _ in range(_RESAMPLE_COUNT)]
    null_rate = max(float(np.mean(overlaps)), compute_overlap(shuffled_ids))
    excess = compute_overlap(synthetic_ids) - null_rate
    tolerance = 4 * np.std(overlaps, ddof=1) + BIAS_TOLERANCE * (1 - null_rate) + 1 / len(synthetic_ids)
    copy_fraction = excess / (1 - null_rate) if excess > tolerance else 0.0
    return _CopyTest(copy_fraction, detection_limit=1.0, is_conclusive=bool(excess > tolerance))
