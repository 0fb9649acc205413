"""Find the cells of an encoded table that violate a rule, given the rows before them."""

import numpy as np
import pandas as pd

from tabdit._data.encoded import EncodedTable
from tabdit._program.cells import is_finite
from tabdit._program.model_spec import ModelSpec
from tabdit._program.series_rules import ParentAggregate, TerminalStates, UniqueKey


def find_violating_cells(spec: ModelSpec, table: EncodedTable) -> np.ndarray:
    """Return the (rows, columns) mask of the cells that violate an exact rule.

    A series may be incomplete, so the rules on its end, such as a sum or a last value, are not checked.
    """
    context = table.compute_context()
    is_violating = np.zeros(table.cells.shape, bool)
    for step in spec.program.steps:
        for rule in step.rules:
            if rule.is_exact:
                is_violating[:, step.column] |= ~rule.is_satisfied(context)
    for series_rule in spec.series_rules:
        match series_rule:
            case UniqueKey(columns=columns):
                is_violating[:, columns[-1]] |= _find_duplicates(series_rule, table, spec.program.time_column)
            case TerminalStates(column=column, states=states, is_absorbing=True):
                is_violating[:, column] |= np.isin(context.previous[:, column], states)
            case ParentAggregate() if spec.program.steps:
                # A count has no column of its own.
                column = spec.program.steps[0].column if series_rule.column is None else series_rule.column
                is_violating[:, column] |= _find_aggregate_violations(series_rule, table, column)
    return is_violating


def _find_duplicates(key: UniqueKey, table: EncodedTable, time_column: int | None) -> np.ndarray:
    """Return the (rows,) mask of the rows that repeat an earlier combination of their series."""
    key_cells = table.cells[:, key.columns]
    is_tracked = (is_finite(key_cells) & (key_cells != np.array(key.placeholder_codes))).all(axis=1)
    time_cells = [table.cells[:, time_column]] if key.is_per_time else []
    combinations = pd.DataFrame(np.column_stack([table.entity_indices, key_cells, *time_cells]))
    return is_tracked & combinations.duplicated().to_numpy()


def _find_aggregate_violations(rule: ParentAggregate, table: EncodedTable, column: int) -> np.ndarray:
    """Return the (rows,) mask of the rows that contradict their parent, whatever rows follow."""
    targets = rule.compute_values(table.parents)[table.entity_indices]
    positions = table.segments.positions
    if rule.function == "count":
        return is_finite(targets) & (positions >= targets)
    cells = table.cells[:, column]
    violations = {
        "first": (positions == 0) & (cells != targets),
        "minimum": cells < targets,
        "maximum": cells > targets,
    }
    return is_finite(targets) & is_finite(cells) & violations.get(rule.function, False)
