"""A constant sum as bounds on each of its parts, so that the last part always has a valid value."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from tabdit._program.expressions import Cell, Constant, Expression
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._rules.algebra import add_terms

# Each approximate bound costs a flag field, and only those near the end of the group are ever reached.
_MAX_RANGE_BOUNDED_PARTS = 8


class SumPart(NamedTuple):
    """A column that contributes `weight * cell` to a sum."""

    column: int
    weight: int
    min_cell: int | None  # the smallest cell with a nonnegative value; None if the column has negative values
    released_range: tuple[int, int]  # the cells that the privacy policy releases
    is_suppressed: bool = False  # whether it is a flag that too few privacy units have, and so stays 0


class SumRule(Rule, frozen=True):
    """The rule on the last of `parts`, whose weighted sum lies from `min_total` to `max_total`.

    The bounds on the other parts depend on the column order, so `RuleSet` adds them with `expand_rules`.
    """

    parts: tuple[SumPart, ...] = ()
    min_total: int | None = None
    max_total: int = 0
    is_binary: bool = False  # whether every part is 0 or 1
    is_constant_within_series: bool = False

    def implies_rule(self, rule: Rule) -> bool:
        """Return whether `rule` only restricts one flag of this group by others, as this rule does."""
        cells = find_referenced_cells(rule)
        restricts_values = any(field is not None for field in (rule.low, rule.high, rule.allowed_values))
        if not (self.is_binary and restricts_values and cells):
            return False
        return cells | {Cell(rule.column)} <= {Cell(part.column) for part in self.parts}

    def expand_rules(self, column_order: Sequence[int]) -> list[Rule]:
        """Return this rule as a plain `Rule`, followed by the rules without text that keep it satisfiable."""
        ranks = {column: rank for rank, column in enumerate(column_order)}
        parts = sorted(self.parts, key=lambda part: ranks[part.column])
        fields = asdict(self)
        rules = [Rule(**{name: fields[name] for name in Rule.__struct_fields__})]
        rules += self._iter_nonnegativity_rules(parts)
        if not self.is_binary:
            rules += self._iter_range_rules(parts)
        for part in parts:
            if part.is_suppressed:
                rules.append(Rule("", part.column, high=Constant(0)))
            if self.is_constant_within_series:
                previous = Cell(part.column, "previous")
                rules.append(Rule("", part.column, low=previous, high=previous))
        return rules

    def _iter_nonnegativity_rules(self, parts: list[SumPart]) -> Iterator[Rule]:
        min_cells = [part.min_cell for part in parts if part.min_cell is not None]
        if len(min_cells) < len(parts):
            return
        later_minimum = sum(part.weight * cell for part, cell in zip(parts, min_cells, strict=True))
        for index, (part, min_cell) in enumerate(zip(parts, min_cells, strict=True)):
            later_minimum -= part.weight * min_cell
            yield Rule("", part.column, low=Constant(min_cell))
            if part.column != self.column:
                high = make_high_bound(parts[: index + 1], self.max_total - later_minimum)
                yield Rule("", part.column, high=high)

    def _iter_range_rules(self, parts: list[SumPart]) -> Iterator[Rule]:
        """Yield bounds that leave the later parts a value in their released ranges.

        They are approximate, because observed cells may lie outside those ranges.
        """
        for count in range(max(len(parts) - _MAX_RANGE_BOUNDED_PARTS, 1), len(parts)):
            earlier_parts = parts[:count]
            later_minimum, later_maximum = _compute_sum_range(parts[count:])
            earlier_minimum, earlier_maximum = _compute_sum_range(earlier_parts)
            rule = Rule("", earlier_parts[-1].column, is_exact=False)
            if earlier_maximum + later_minimum > self.max_total:
                yield replace(rule, high=make_high_bound(earlier_parts, self.max_total - later_minimum))
            if self.min_total is not None and earlier_minimum + later_maximum < self.min_total:
                yield replace(rule, low=make_low_bound(earlier_parts, self.min_total - later_maximum))


def make_high_bound(parts: Sequence[SumPart], max_total: int) -> Expression:
    """Return the largest cell of the last of `parts` with which their sum is at most `max_total`."""
    terms = [(-part.weight, Cell(part.column)) for part in parts[:-1]]
    return add_terms(*terms, constant=max_total, divisor=parts[-1].weight)


def make_low_bound(parts: Sequence[SumPart], min_total: int) -> Expression:
    """Return the smallest cell of the last of `parts` with which their sum is at least `min_total`."""
    return make_high_bound(parts, min_total + parts[-1].weight - 1)


def _compute_sum_range(parts: Sequence[SumPart]) -> tuple[int, int]:
    minimum = sum(part.weight * part.released_range[0] for part in parts)
    maximum = sum(part.weight * part.released_range[1] for part in parts)
    return minimum, maximum
