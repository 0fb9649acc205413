"""Represent observed values that have no code as present, with an unknown value.

A real personal name, or an unseen category in a column without a placeholder, encodes as UNKNOWN, like an
unobserved cell. In a nullable column the model could resolve it to MISSING, and sample the other cells
accordingly. Such a cell gets an out-of-vocabulary code instead: the networks embed it like UNKNOWN, and to
the rules it is a value that they do not list.
"""

from collections.abc import Sequence

import numpy as np

from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Cell, Lookup
from tabdit._program.model_spec import ModelSpec
from tabdit._program.rule import Rule, find_referenced_cells, iter_subexpressions


def get_unseen_code(metadata: ColumnMetadata) -> int | None:
    """Return the out-of-vocabulary code of a categorical column, or None for any other column."""
    return len(metadata.labels) if metadata.kind == "category" else None


def mark_unseen_as_present(
    spec: ModelSpec, columns: Sequence[ColumnMetadata], cells: np.ndarray, is_observed: np.ndarray
) -> np.ndarray:
    """Return the (rows, columns) `cells` with a finite code where `is_observed` but UNKNOWN.

    Non-nullable columns are unchanged, since there UNKNOWN already implies a value.
    """
    marked_cells = cells.copy()
    for step in spec.program.steps:
        unseen_code = get_unseen_code(columns[step.column])
        if unseen_code is None or step.presence_field is None:
            continue
        is_unseen = is_observed[:, step.column] & (cells[:, step.column] == UNKNOWN)
        marked_cells[is_unseen, step.column] = unseen_code
        # No key of a functional dependency maps to the out-of-vocabulary code, so it cannot be used
        # while that key is still to be sampled.
        for rule in step.rules:
            if isinstance(rule.low, Lookup) and rule.low == rule.high:
                key_columns = [cell.column for cell in find_referenced_cells(rule) if cell.source == "row"]
                has_unknown_key = (cells[:, key_columns] == UNKNOWN).any(axis=1)
                marked_cells[is_unseen & has_unknown_key, step.column] = _choose_dependent_code(rule)
    return marked_cells


def _choose_dependent_code(rule: Rule) -> int:
    """Return a cell for the target of a functional dependency that excludes the keys that map to MISSING."""
    assert isinstance(rule.low, Lookup)
    listed_codes = [code for code in rule.low.values if code != UNKNOWN]
    if len(listed_codes) in (0, len(rule.low.values)):
        return UNKNOWN  # there is no key to exclude, or none to prefer
    return max(listed_codes, key=listed_codes.count)


def mark_unseen_parents_as_present(
    spec: ModelSpec, parent_columns: Sequence[ColumnMetadata], parent_cells: np.ndarray
) -> np.ndarray:
    """Return the (entities, columns) `parent_cells` with a finite code where a rule tests their presence."""
    rules = [rule for step in spec.program.steps for rule in step.rules]
    presence_tests = {
        part.key
        for rule in rules
        for part in iter_subexpressions(rule)
        if isinstance(part, Lookup) and part.keys == (MISSING, UNKNOWN)
    }
    marked_cells = parent_cells.copy()
    for column, metadata in enumerate(parent_columns):
        unseen_code = get_unseen_code(metadata)
        if unseen_code is not None and Cell(column, "parent") in presence_tests:
            marked_cells[parent_cells[:, column] == UNKNOWN, column] = unseen_code
    return marked_cells
