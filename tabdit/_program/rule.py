"""A constraint on one column, as the executor enforces it."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import astuple

from tabdit._program.arrays import Array, get_namespace
from tabdit._program.cells import MISSING, RowContext, is_finite
from tabdit._program.expressions import Cell, Expression, Sum
from tabdit._program.value_sets import ValueSet


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """A constraint on one column's cell, in terms of the cells that are generated before it.

    `low` and `high` are inclusive bounds on a finite cell. The cell has a value where `required_presence`
    is 1, and is missing where it is 0. A column with a `base` is modeled as its difference from the base.
    A finite cell must also be in `allowed_values`, unless none of those is within the bounds.
    Unless `is_exact`, the rule gets a flag field, sampled in each row, that says whether it applies there.
    """

    text: str
    column: int
    low: Expression | None = None
    high: Expression | None = None
    required_presence: Expression | None = None
    base: Expression | None = None
    is_exact: bool = True
    allowed_values: ValueSet | None = None

    def is_satisfied(self, context: RowContext) -> Array:
        """Return the (rows,) mask of rows that satisfy the rule. A null operand satisfies it."""
        return ~self.find_violating_cells(context, context.row[:, self.column, None])[:, 0]

    def find_violating_cells(self, context: RowContext, cells: Array) -> Array:
        """Return the (rows, n) mask of the (rows or 1, n) `cells` that would violate the rule in each row."""
        xp = get_namespace(cells)
        is_violated = xp.zeros((len(context.row), cells.shape[1]), dtype=xp.bool, device=context.row.device)
        if self.low is not None:
            low = self.low.evaluate(context)[:, None]
            is_violated |= is_finite(cells) & is_finite(low) & (cells < low)
        if self.high is not None:
            high = self.high.evaluate(context)[:, None]
            is_violated |= is_finite(cells) & is_finite(high) & (cells > high)
        if self.required_presence is not None:
            presence = self.required_presence.evaluate(context)[:, None]
            is_violated |= is_finite(presence) & ((presence == 1) == (cells == MISSING))
        if self.allowed_values is not None:
            is_violated |= is_finite(cells) & ~self.allowed_values.contains_cells(context, cells)
        return is_violated


def iter_subexpressions(node: Expression | Rule) -> Iterator[Expression]:
    """Yield every expression in `node`, in pre-order."""
    if not isinstance(node, Rule):
        yield node
    children = [term for _, term in node.terms] if isinstance(node, Sum) else astuple(node)
    for child in children:
        if isinstance(child, Expression):
            yield from iter_subexpressions(child)
        elif isinstance(child, ValueSet):
            for expression in child.input_expressions:
                yield from iter_subexpressions(expression)


def find_referenced_cells(node: Expression | Rule) -> set[Cell]:
    return {expression for expression in iter_subexpressions(node) if isinstance(expression, Cell)}
