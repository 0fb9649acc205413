"""Screen the subsample for nonnegative columns with a constant sum."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tabdit._program.cells import is_finite
from tabdit._rules.candidates import MAX_VIOLATION_RATE
from tabdit._rules.kinds.constant_sum.candidate import ConstantSum, get_part_scale
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term
from tabdit._rules.units import compute_common_step

# The variance of a group's sum, as a fraction of that for independent parts. Rounding, missing values and
# violating rows keep it above 0.
_MAX_VARIANCE_RATIO = 0.4
_MAX_PROPOSALS = 32  # per round and method
_MAX_ROUNDS = 6
_RIDGE = 1e-8
# Regressed on all other columns, a part has the weight -1 on the parts of its group, and 0 on the rest.
_MAX_WEIGHT_ERROR = 0.5
_MAX_RELATIVE_ERROR = 0.1
_RELATIVE_FLOAT_ERROR = 1e-12


def search_shares(terms: list[Term], table: DiscoveryTable) -> Iterator[ConstantSum]:
    """Yield disjoint groups of `terms`, which are numeric or boolean columns in the order of the table."""
    columns = {term: _get_part_values(term, table) for term in terms}
    terms = [
        term
        for term, values in columns.items()
        if not (values < 0).any() and np.nanmin(values, initial=np.inf) < np.nanmax(values, initial=0)
    ]
    if len(terms) < 3:
        return
    values = np.array([columns[term] for term in terms])  # (terms, rows)
    deviations = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    covariance = deviations @ deviations.T
    is_available = np.ones(len(terms), bool)
    for _ in range(_MAX_ROUNDS):
        indices = np.flatnonzero(is_available)
        if len(indices) < 3:
            return
        submatrix = covariance[np.ix_(indices, indices)]
        proposals = [*_propose_adjacent_groups(submatrix), *_propose_regression_groups(submatrix)]
        proposals.sort(key=lambda group: (round(_compute_variance_ratio(submatrix, group), 9), len(group)))
        for proposal in proposals:
            group = indices[proposal]
            addends = tuple(terms[index] for index in group)
            if is_available[group].all() and (total := _find_total(addends, values[group].sum(axis=0))):
                is_available[group] = False
                yield ConstantSum(addends, total)
        if is_available[indices].all():
            return


def _get_part_values(term: Term, table: DiscoveryTable) -> np.ndarray:
    """Return the (subsample rows,) values, with NaN for missing ones."""
    if term.scale:
        return term.evaluate_as_float(table.subsample)
    cells = table.get_subsample_cells(term)
    return np.where(is_finite(cells), cells, np.nan)


def _compute_variance_ratio(covariance: np.ndarray, group: np.ndarray) -> float:
    submatrix = covariance[np.ix_(group, group)]
    return float(submatrix.sum() / submatrix.trace())


def _propose_adjacent_groups(covariance: np.ndarray) -> list[np.ndarray]:
    """Return the runs of columns whose sums vary least, given their (columns, columns) `covariance`."""
    # Entry (start, end) describes the run from `start` to `end`. Sums never include a column outside the
    # run, whose variance may be larger by many orders of magnitude.
    variances = np.triu(np.broadcast_to(covariance.diagonal(), covariance.shape))
    cross_terms = np.triu(covariance, 1)[::-1].cumsum(axis=0)[::-1]
    independent_variances = variances.cumsum(axis=1)
    sum_variances = independent_variances + 2 * cross_terms.cumsum(axis=1)
    ratios = np.divide(
        sum_variances, independent_variances, out=np.ones_like(covariance), where=independent_variances > 0
    ).round(9)
    ends = ratios.argmin(axis=1)
    min_ratios = ratios.min(axis=1)
    starts = np.argsort(min_ratios, kind="stable")[:_MAX_PROPOSALS]
    return [np.arange(start, ends[start] + 1) for start in starts if min_ratios[start] < _MAX_VARIANCE_RATIO]


def _propose_regression_groups(covariance: np.ndarray) -> list[np.ndarray]:
    """Return groups at any positions, from the regression of each column on all others."""
    scales = np.sqrt(covariance.diagonal())
    precision = np.linalg.inv(covariance / np.outer(scales, scales) + _RIDGE * np.eye(len(scales)))
    unexplained_fractions = 1 / precision.diagonal()
    groups: dict[bytes, np.ndarray] = {}
    for target in np.argsort(unexplained_fractions, kind="stable"):
        if unexplained_fractions[target] > _MAX_VARIANCE_RATIO or len(groups) == _MAX_PROPOSALS:
            break
        negated_weights = precision[target] * unexplained_fractions[target] * scales[target] / scales
        group = np.flatnonzero(np.abs(negated_weights - 1) < _MAX_WEIGHT_ERROR)
        if _compute_variance_ratio(covariance, group) < _MAX_VARIANCE_RATIO:
            groups[group.tobytes()] = group
    return list(groups.values())


def _find_total(addends: tuple[Term, ...], sums: np.ndarray) -> Fraction | None:
    """Return the value that nearly all of the (rows,) `sums` have, within the rounding of `addends`."""
    sums = sums[~np.isnan(sums)]
    scales = [scale for term in addends if (scale := get_part_scale(term))]
    if not len(sums):
        return None
    median = float(np.median(sums))
    max_error = min(float(sum(scale.step for scale in scales)) / 2, _MAX_RELATIVE_ERROR * median)
    max_error += _RELATIVE_FLOAT_ERROR * median
    unit = compute_common_step([value for scale in scales for value in (scale.step, scale.origin)])
    total = round(Fraction(median) / unit) * unit
    # Rounding errors can shift the median of the sums, but not beyond their quartiles.
    lower_quartile, upper_quartile = np.quantile(sums, [0.25, 0.75])
    round_total = Fraction(f"{median:.1e}")
    if abs(round_total - total) <= upper_quartile - lower_quartile:
        total = round_total
    violation_rate = (np.abs(sums - float(total)) > max_error).mean()
    return total if violation_rate <= MAX_VIOLATION_RATE else None
