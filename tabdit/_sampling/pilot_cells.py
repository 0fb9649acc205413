"""Draw provisional values for the columns that `where` restricts to a list or a range.

The imputer conditions on values, not on sets. So each such column first gets a pilot value from its set, on
which the earlier columns of the row are conditioned. The decoder then samples the column given those. This is
one step of Gibbs sampling, which preserves the conditional distribution.
"""

from collections.abc import Mapping

import numpy as np

from tabdit._nn.imputer.distribution import CellDistribution
from tabdit._program.cell_filters import apply_filters
from tabdit._program.cells import MISSING, RowContext
from tabdit._program.column_domains import RestrictedStep
from tabdit._program.rule import find_referenced_cells
from tabdit._sampling.series.constraint import compute_rule_bounds

_MIN_PROBABILITY = 1e-12


def is_pilot_final(
    step: RestrictedStep, candidates: Mapping[int, np.ndarray], time_column: int | None
) -> bool:
    """Return whether the column keeps its pilot value, because only an observed cell can be enforced.

    That holds for a calendar part of the time, and for a list that tokens or intervals cannot represent.
    `candidates` has the columns with few values.
    """
    input_columns = {
        cell.column
        for rule in step.rules
        if rule.low is not None and rule.low == rule.high
        for cell in find_referenced_cells(rule)
        if cell.source == "row"
    }
    if time_column in input_columns:
        return True
    return bool(step.domain.listed_cells) and not {step.column, *input_columns} <= candidates.keys()


def draw_pilot_cells(
    step: RestrictedStep, distribution: CellDistribution, context: RowContext, uniforms: np.ndarray
) -> np.ndarray:
    """Return (rows,) cells of `distribution` that the domain and the rules allow, from (rows,) `uniforms`."""
    bounds = compute_rule_bounds(step, context, is_time=False, uses_privacy_bounds=True)
    if not step.domain.listed_cells:
        return distribution.select_cells(uniforms, bounds.low, bounds.high, None)
    cells = np.array([step.domain.listed_cells])
    is_allowed = apply_filters(bounds.filters, np.arange(len(uniforms)), cells, bounds.low, bounds.high)
    weights = (distribution.compute_range_probability(cells, cells + 1) + _MIN_PROBABILITY) * is_allowed
    if step.domain.allows_missing and step.presence_field is not None:
        missing_odds = np.exp(distribution.missing_log_odds) * (bounds.required_presence != 1)
        weights = np.column_stack([weights * (bounds.required_presence != 0)[:, None], missing_odds])
    cumulative_weights = weights.cumsum(axis=1)
    indices = (cumulative_weights[:, :-1] <= uniforms[:, None] * cumulative_weights[:, -1:]).sum(axis=1)
    return np.append(cells, MISSING)[indices]
