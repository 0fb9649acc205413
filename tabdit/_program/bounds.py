"""The bounds that rules put on a cell while it is generated."""

from typing import NamedTuple

from tabdit._program.arrays import Array, get_namespace
from tabdit._program.cell_filters import CellFilter
from tabdit._program.cells import RowContext, is_finite
from tabdit._program.rule import Rule


class CellRestrictions(NamedTuple):
    """The combined effect of the rules, a condition and the privacy bounds. All arrays are (rows,)."""

    low: Array
    high: Array
    required_presence: Array
    limit: Array  # a time beyond it ends the series
    filters: tuple[CellFilter, ...]


class CellBounds(NamedTuple):
    """The values that a cell may take. All arrays are (rows,), and `low > high` is infeasible."""

    low: Array
    high: Array
    required_presence: Array  # 1 if it must have a value, 0 if it must be missing, else UNKNOWN

    def select_where(self, condition: Array, fallback: "CellBounds") -> "CellBounds":
        """Return these bounds where `condition` holds, and `fallback` elsewhere."""
        xp = get_namespace(condition)
        return CellBounds(
            xp.where(condition, self.low, fallback.low),
            xp.where(condition, self.high, fallback.high),
            xp.where(condition, self.required_presence, fallback.required_presence),
        )

    def restrict_to_rule(self, rule: Rule, context: RowContext) -> "CellBounds":
        """Return the bounds of a cell that also satisfies `rule`."""
        low, high, required_presence = self
        xp = get_namespace(low)
        if rule.low is not None:
            # Null results are below every finite cell, so the maximum ignores them.
            low = xp.maximum(low, rule.low.evaluate(context))
        if rule.high is not None:
            rule_high = rule.high.evaluate(context)
            high = xp.where(is_finite(rule_high) & (rule_high < high), rule_high, high)
        if rule.required_presence is not None:
            rule_presence = rule.required_presence.evaluate(context)
            required_presence = xp.where(is_finite(rule_presence), rule_presence, required_presence)
        return CellBounds(low, high, required_presence)

    def restrict_to_violation(self, rule: Rule, context: RowContext) -> "CellBounds":
        """Return the bounds of a cell that violates a one-sided `rule`. Other rules restrict nothing.

        A null bound cannot be violated, so the result is infeasible in those rows.
        """
        if rule.required_presence is not None or rule.allowed_values is not None:
            return self
        xp = get_namespace(self.low)
        if rule.low is not None and rule.high is None:
            rule_low = rule.low.evaluate(context)
            high = xp.where(is_finite(rule_low), xp.minimum(self.high, rule_low - 1), self.low - 1)
            return CellBounds(self.low, high, self.required_presence)
        if rule.high is not None and rule.low is None:
            rule_high = rule.high.evaluate(context)
            low = xp.where(is_finite(rule_high), xp.maximum(self.low, rule_high + 1), self.high + 1)
            return CellBounds(low, self.high, self.required_presence)
        return self
