"""Express one column's cell as the cell of the same value in another column."""

import math
from fractions import Fraction

from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Cell, Expression, Lookup, Sum

# Larger factors between two grids could overflow, and their values would not coincide anyway.
_MAX_GRID_FACTOR = 10**6
_MAX_CELL = 2**53


def convert_cell(cell: Cell, source: ColumnMetadata, target: ColumnMetadata) -> Expression | None:
    """Return `cell` of column `source` as a cell of `target`, or None if they share no values.

    A category matches another by its label, and a number by the label's numeric value.
    """
    if "category" in (source.kind, target.kind):
        labels = (source if source.kind == "category" else target).labels
        source_cells = _map_labels_to_cells(labels, source)
        target_cells = _map_labels_to_cells(labels, target)
        pairs = {source_cells[label]: target_cells[label] for label in source_cells if label in target_cells}
        keys = tuple(sorted(pairs))
        return Lookup(cell, keys, tuple(pairs[key] for key in keys)) if keys else None
    if source.kind != target.kind or source.step is None or target.step is None:
        return None
    factor = source.step / target.step
    offset = (source.origin - target.origin) / target.step
    if factor == 1 and offset == 0:
        return cell
    divisor = math.lcm(factor.denominator, offset.denominator)
    if max(divisor, int(factor * divisor)) > _MAX_GRID_FACTOR or abs(offset * divisor) > _MAX_CELL:
        return None
    return Sum(((int(factor * divisor), cell),), int(offset * divisor), divisor)


def _map_labels_to_cells(labels: tuple[str, ...], metadata: ColumnMetadata) -> dict[str, int]:
    """Return a category's codes by label, or the cells of the `labels` that are on a number's grid."""
    if metadata.kind == "category":
        return {label: code for code, label in enumerate(metadata.labels)}
    if metadata.kind != "number" or metadata.step is None:
        return {}
    cells = {}
    for label in labels:
        if len(label) < 20 and label.removesuffix(".0").isdecimal():
            cell = (Fraction(int(label.removesuffix(".0"))) - metadata.origin) / metadata.step
            if cell.denominator == 1 and abs(cell) < _MAX_CELL:
                cells[label] = int(cell)
    return cells
