"""Keep a set of rules satisfiable for any values of the columns that are sampled earlier."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from tabdit._program.cells import is_finite
from tabdit._program.expressions import Cell, Coalesce, Constant, Expression, Lookup
from tabdit._program.rule import Rule, find_referenced_cells, iter_subexpressions
from tabdit._rules import algebra
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.sum_rule import SumRule

# Recursive bounds would otherwise be derived without terminating.
_MAX_DERIVED_RULES = 200


def find_sampling_order(rules: Sequence[Rule], table: DiscoveryTable) -> list[int] | None:
    """Return the default order with each rule's source columns moved before its column, if possible."""
    source_columns: dict[int, set[int]] = defaultdict(set)
    for rule in rules:
        source_columns[rule.column] |= algebra.get_row_columns(rule)
    try:
        TopologicalSorter(source_columns).prepare()
    except CycleError:
        return None
    if table.time is not None and source_columns[table.time]:
        return None
    ordered_columns: dict[int, None] = {}

    def visit_column(column: int) -> None:
        if column not in ordered_columns:
            for source_column in sorted(source_columns[column], key=table.default_order.index):
                visit_column(source_column)
            ordered_columns[column] = None

    for column in table.default_order:
        visit_column(column)
    return list(ordered_columns)


class RuleSet:
    """Rules for one column order, closed under Fourier-Motzkin elimination.

    If a column has a lower and an upper bound, "low <= high" becomes a derived rule, without text, on the
    last column that the two read, and so on recursively. A rule is rejected if that is impossible, or if the
    data violates a derived rule. Inexact rules need no derived rules, because sampling may violate them.
    """

    def __init__(
        self, table: DiscoveryTable, column_order: Sequence[int], validity_cache: dict[Rule, bool]
    ) -> None:
        self.table = table
        self.column_order = column_order
        self._validity_cache = validity_cache
        self._rules_by_column: dict[int, tuple[Rule, ...]] = dict.fromkeys(column_order, ())
        self._sum_rules: list[SumRule] = []

    @property
    def rules(self) -> tuple[Rule, ...]:
        return tuple(rule for rules in self._rules_by_column.values() for rule in rules)

    def try_add_rule(self, rule: Rule) -> bool:
        """Add the rule and its derived rules, or change nothing and return False."""
        if any(sum_rule.implies_rule(rule) for sum_rule in self._sum_rules):
            return True
        snapshot = dict(self._rules_by_column)
        if isinstance(rule, SumRule):
            is_added = self._add_sum_rule(rule)
        else:
            moved_rule = self._move_to_source_column(rule) or self._move_to_last_column(rule)
            is_added = self._add_with_derived_rules([moved_rule])
        if not is_added:
            self._rules_by_column = snapshot
        return is_added

    def _add_sum_rule(self, sum_rule: SumRule) -> bool:
        """Add the rules of a constant sum, which need derived rules only against those already here."""
        rules = sum_rule.expand_rules(self.column_order)
        required_rules = [required for rule in rules for required in self._find_required_rules(rule)]
        for rule in rules:
            self._rules_by_column[rule.column] += (rule,)
        is_added = self._add_with_derived_rules(required_rules)
        if is_added:
            self._sum_rules.append(sum_rule)
        return is_added

    def _get_exact_rules(self, column: int) -> list[Rule]:
        return [rule for rule in self._rules_by_column[column] if rule.is_exact]

    def _find_last_column(self, columns: set[int]) -> int:
        return max(columns, key=self.column_order.index)

    def _move_to_source_column(self, rule: Rule) -> Rule | None:
        """Restate an inexact constant bound on a computed column as a bound on its last source column."""
        bound = rule.low or rule.high
        if rule.is_exact or not isinstance(bound, Constant):
            return None
        base = next((other.base for other in self._get_exact_rules(rule.column) if other.base), None)
        if base is None or not (source_columns := algebra.get_row_columns(base)):
            return None
        last_column = self._find_last_column(source_columns)
        solved_rule = algebra.solve_for_column(base, bound, last_column, is_lower_bound=rule.low is not None)
        return solved_rule and replace(solved_rule, text=rule.text, is_exact=False)

    def _move_to_last_column(self, rule: Rule) -> Rule | None:
        """Restate an inequality as a bound on whichever of its columns is sampled last."""
        last_column = self._find_last_column({rule.column} | algebra.get_row_columns(rule))
        bound = rule.low or rule.high
        if last_column == rule.column or bound is None:
            return rule
        solved_rule = algebra.solve_for_column(
            bound, Cell(rule.column), last_column, is_lower_bound=rule.low is None
        )
        return solved_rule and replace(solved_rule, text=rule.text, is_exact=rule.is_exact)

    def _add_with_derived_rules(self, queue: list[Rule | None]) -> bool:
        """Add the rules of `queue`, which grows by their derived rules. None in it is a failure."""
        for derived_count, rule in enumerate(queue):
            if rule is None or derived_count > _MAX_DERIVED_RULES:
                return False
            is_derived = not rule.text
            if is_derived and self._is_redundant(rule):
                continue
            if is_derived and not self._is_satisfied_by_data(rule):
                return False
            queue += self._find_required_rules(rule)
            self._rules_by_column[rule.column] += (rule,)
        return True

    def _find_required_rules(self, rule: Rule) -> list[Rule | None]:
        """Return the rules that keep `rule` compatible with its column's rules, with None for a conflict."""
        other_rules = self._get_exact_rules(rule.column) if rule.is_exact else []
        if not all(_has_compatible_presence(rule, other) for other in other_rules):
            return [None]
        # A bound that another one implies is already compatible with all bounds of the other side.
        adds_low = not any(_implies_bound(other.low, rule.low, sign=1) for other in other_rules)
        adds_high = not any(_implies_bound(other.high, rule.high, sign=-1) for other in other_rules)
        required_rules = []
        for other in other_rules:
            for is_new, low, high in ((adds_low, rule.low, other.high), (adds_high, other.low, rule.high)):
                if is_new and low and high and not self._can_end_series(rule.column, low, high):
                    required_rules += self._derive_required_rules(algebra.add_terms((1, high), (-1, low)))
        return required_rules

    def _can_end_series(self, column: int, low: Expression, high: Expression) -> bool:
        """Return whether `high` is an end time for an increasing time, so that a conflict ends the series."""
        return column == self.table.time and bool(_get_lagged_cells(low)) and not _get_lagged_cells(high)

    def _derive_required_rules(self, slack: Expression) -> list[Rule | None]:
        """Return the rules that keep `slack` nonnegative. None stands for one that cannot be expressed."""
        if algebra.is_never_negative(slack):
            return []
        if columns := algebra.get_row_columns(slack):
            last_column = self._find_last_column(columns)
            return [algebra.solve_for_column(slack, Constant(0), last_column, is_lower_bound=True)]
        if _get_lagged_cells(slack):
            current_slack = self._shift_to_current_row(slack)
            return [None] if current_slack is None else self._derive_required_rules(current_slack)
        # Parent rows are inputs here, so it is enough that the training parents have nonnegative slack.
        cells = slack.evaluate(self.table.context)
        return [None] if (is_finite(cells) & (cells < 0)).any() else []

    def _shift_to_current_row(self, expression: Expression) -> Expression | None:
        """Replace lagged cells by current ones: a bound on every row also holds in the previous row.

        Return None if the lagged cells may come from different rows.
        """
        lagged_cells = _get_lagged_cells(expression)
        latest_terms = [
            term for term in self.table.column_terms if Cell(term.cell.column, "latest") in lagged_cells
        ]
        if len(lagged_cells) > 1 and any(map(self.table.has_missing, latest_terms)):
            return None
        if any(isinstance(node, Coalesce) for node in iter_subexpressions(expression)):
            return None

        def shift_cell(node: Expression) -> Cell | None:
            return Cell(node.column) if isinstance(node, Cell) and node in lagged_cells else None

        return algebra.add_terms((1, algebra.rewrite_expression(expression, shift_cell)))

    def _is_satisfied_by_data(self, rule: Rule) -> bool:
        if rule not in self._validity_cache:
            self._validity_cache[rule] = bool(rule.is_satisfied(self.table.context).all())
        return self._validity_cache[rule]

    def _is_redundant(self, rule: Rule) -> bool:
        """Return whether an exact rule already bounds the column at least as tightly."""
        return any(
            _implies_bound(other.low, rule.low, sign=1) and _implies_bound(other.high, rule.high, sign=-1)
            for other in self._get_exact_rules(rule.column)
        )


def _implies_bound(existing_bound: Expression | None, new_bound: Expression | None, *, sign: int) -> bool:
    """Compare two lower bounds if `sign` is 1, or two upper bounds if it is -1."""
    if new_bound is None:
        return True
    if existing_bound is None:
        return False
    margin = algebra.flatten_sum((sign, existing_bound), (-sign, new_bound))
    if isinstance(existing_bound, Constant) and isinstance(new_bound, Lookup):
        return algebra.is_never_negative(margin)
    return not margin.terms and margin.constant >= 0


def _get_lagged_cells(expression: Expression) -> set[Cell]:
    return {cell for cell in find_referenced_cells(expression) if cell.source in ("previous", "latest")}


def _has_compatible_presence(rule: Rule, other: Rule) -> bool:
    if rule.required_presence is None or other.required_presence is None:
        return True
    differences = (
        algebra.add_terms((sign, rule.required_presence), (-sign, other.required_presence))
        for sign in (1, -1)
    )
    return all(map(algebra.is_never_negative, differences))
