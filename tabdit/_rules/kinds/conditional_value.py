"""A column that is zero, or missing, where another column has certain values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from tabdit._privacy.support import count_support
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.expressions import Lookup
from tabdit._program.rule import Rule
from tabdit._rules.candidates import MAX_VIOLATION_RATE, FittedRule, Precedence, RuleCandidate
from tabdit._rules.kinds.inequality import Inequality, search_inequalities
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term
from tabdit._rules.value_text import VALUE_LIST_PATTERN, format_value_list, parse_value_list

_MAX_LISTED_VALUES = 12
_MAX_KEYS_PER_TARGET = 3
# The fraction of the target's zeros or missing values that the condition must explain.
_MIN_EXPLAINED_FRACTION = 0.5
# A condition that explains this fraction of what the best one explains is equally good.
_MIN_RELATIVE_COVERAGE = 0.95
# In the screen, a group is pure if other values are this many times rarer in it than in the table, and
# more than this many of them would be expected in a random group of its size.
_MIN_PURITY_RATIO = 5
_MIN_EXPECTED_MISMATCHES = 2
# A group is not listed if all of its rows would have the value by chance with this probability.
_MAX_CHANCE_PROBABILITY = 0.01


@dataclass(frozen=True)
class ConditionalValue(RuleCandidate):
    """`target` has the cell `value` where `key` is in `key_values` or, if `is_inverted`, where it is not."""

    target: Term
    value: int
    key: Term
    key_values: tuple[int, ...]
    is_inverted: bool = False
    is_biconditional: bool = False  # `target` has `value` in no other row

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.target, self.key

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        if not self.target.is_column:
            return None
        if self.is_biconditional and not _can_exclude_value(self.target, self.value, table):
            return None
        column = self.target.cell.column
        if self.value == MISSING:
            rule = Rule(self._format_text(), column, required_presence=self._make_lookup(0, 1))
        else:
            rule = Rule(
                self._format_text(),
                column,
                low=self._make_lookup(self.value, self.value + 1),
                high=self._make_lookup(self.value, UNKNOWN),
                required_presence=self._make_lookup(1, UNKNOWN) if table.has_missing(self.target) else None,
            )
        return FittedRule(rule, Precedence.CONDITION, parameter_count=len(self.key_values))

    def is_redundant(self, accepted_candidates: Sequence[RuleCandidate], table: DiscoveryTable) -> bool:
        has_condition = any(
            isinstance(other, ConditionalValue) and other.target is self.target and other.value == self.value
            for other in accepted_candidates
        )
        return has_condition or self._is_implied_by_inequality(table)

    def _is_implied_by_inequality(self, table: DiscoveryTable) -> bool:
        """Return whether this is "a is 0 where b is 0", which follows from "a <= b" for counts."""
        if self.is_biconditional or self.is_inverted:
            return False
        if self.value != self.target.zero_cell or self.key_values != (self.key.zero_cell,):
            return False
        return Inequality(self.target, self.key) in table.run_search_once(search_inequalities)

    def _format_text(self) -> str:
        value_text = "missing" if self.value == MISSING else "0"
        conjunction = "exactly where" if self.is_biconditional else "where"
        verb = "is not" if self.is_inverted else "is"
        key_values_text = format_value_list(self.key, self.key_values)
        return f"{self.target.name} is {value_text} {conjunction} {self.key.name} {verb} {key_values_text}"

    def _make_lookup(self, if_true: int, if_false: int) -> Lookup:
        """Return a lookup of the condition. `if_false` applies only to a biconditional rule."""
        if not self.is_biconditional:
            if_false = UNKNOWN
        listed_result = if_false if self.is_inverted else if_true
        default_result = if_true if self.is_inverted else if_false
        results = dict.fromkeys(self.key_values, listed_result)
        # A calendar part of a missing time is UNKNOWN, as is an unobserved parent cell.
        results[UNKNOWN] = UNKNOWN
        keys = tuple(sorted(results))
        return Lookup(self.key.expression, keys, tuple(results[key] for key in keys), default_result)


def _can_exclude_value(target: Term, value: int, table: DiscoveryTable) -> bool:
    """Return whether bounds can exclude `value`: an interval can exclude zero only as its minimum."""
    cells = table.get_cells(target)
    return value == MISSING or not (is_finite(cells) & (cells < value)).any()


def search_conditions(table: DiscoveryTable) -> Iterator[ConditionalValue]:
    outcomes = [
        (term, value)
        for term in table.list_varying_terms()
        if term.is_column and not table.is_time(term)
        for value in (MISSING, term.zero_cell)
        if value is not None and 0 < (table.get_subsample_cells(term) == value).mean() < 1
    ]
    if not outcomes:
        return
    keys = table.list_varying_terms("cycle")
    indicators = np.column_stack([table.get_subsample_cells(term) == value for term, value in outcomes])
    indicators = np.ascontiguousarray(indicators, np.float32)
    total_counts = indicators.sum(axis=0)
    key_groups = (_group_key_values(key, table.get_subsample_cells(key), table) for key in keys)
    # (keys, outcomes)
    explained_fractions = np.array(
        [_compute_explained_fractions(groups, indicators, total_counts) for groups in key_groups]
    )

    # Of two columns that explain each other, the one sampled later is the target.
    for outcome_index, (target, value) in reversed(list(enumerate(outcomes))):
        is_other_column = [key.cell != target.cell for key in keys]
        fractions = np.where(is_other_column, explained_fractions[:, outcome_index], 0)
        min_fraction = max(_MIN_EXPLAINED_FRACTION, _MIN_RELATIVE_COVERAGE * fractions.max())
        best_keys = [keys[index] for index in np.flatnonzero(fractions >= min_fraction)]
        best_keys.sort(key=lambda key: key.derivation != "plain")
        for key in best_keys[:_MAX_KEYS_PER_TARGET]:
            if condition := _fit_condition(target, value, key, table):
                yield condition


def _group_key_values(key: Term, cells: np.ndarray, table: DiscoveryTable) -> np.ndarray:
    """Merge the (rows,) `cells` of a high-cardinality key, except zero and missing, into UNKNOWN."""
    if table.can_list_values(key):
        return cells
    is_listable = cells == MISSING
    if key.is_quantity and key.zero_cell is not None:
        is_listable |= cells == key.zero_cell
    return np.where(is_listable, cells, UNKNOWN)


def _compute_explained_fractions(
    groups: np.ndarray, indicators: np.ndarray, total_counts: np.ndarray
) -> np.ndarray:
    """Return the (outcomes,) fraction of each outcome's rows in groups where it nearly always occurs.

    `groups` is (rows,), and `indicators` is (rows, outcomes) of 0 and 1, with the column sums `total_counts`.
    """
    group_indices, _ = pd.factorize(groups)
    row_count = len(group_indices)
    group_sizes = np.bincount(group_indices)[:, None]
    # The largest group often has nearly all rows, so its counts are computed from the totals.
    largest_group = group_sizes.argmax()
    rows = np.flatnonzero(group_indices != largest_group)
    membership = sparse.csr_array(
        (np.ones(len(rows), np.float32), (group_indices[rows], rows)), (len(group_sizes), row_count)
    )
    match_counts = membership @ indicators  # (groups, outcomes)
    match_counts[largest_group] = total_counts - match_counts.sum(axis=0)
    mismatch_rates = 1 - total_counts / row_count
    max_mismatch_rates = np.minimum(2 * MAX_VIOLATION_RATE, mismatch_rates / _MIN_PURITY_RATIO)
    is_pure = 1 - match_counts / group_sizes <= max_mismatch_rates
    is_pure &= group_sizes * mismatch_rates > _MIN_EXPECTED_MISMATCHES
    return (match_counts * is_pure).sum(axis=0) / total_counts


def _fit_condition(target: Term, value: int, key: Term, table: DiscoveryTable) -> ConditionalValue | None:
    """Find, in all rows, the values of `key` for which `target` has `value`."""
    key_cells = _group_key_values(key, table.get_cells(key), table)
    key_values, support = count_support(key_cells, table.get_privacy_units(key))
    group_indices = np.searchsorted(key_values, key_cells)
    group_sizes = np.bincount(group_indices)
    match_counts = np.bincount(group_indices, table.get_cells(target) == value)

    is_exact = match_counts == group_sizes
    is_included = match_counts >= (1 - MAX_VIOLATION_RATE) * group_sizes
    if match_counts[is_exact].sum() >= _MIN_RELATIVE_COVERAGE * match_counts[is_included].sum():
        is_included = is_exact.copy()
    if is_included.all() or not is_included.any():
        return None
    background_rate = match_counts[~is_included].sum() / group_sizes[~is_included].sum()
    is_included &= background_rate**group_sizes < _MAX_CHANCE_PROBABILITY

    unexplained_count = match_counts[~is_included].sum()
    max_unexplained_count = 0 if is_exact[is_included].all() else MAX_VIOLATION_RATE * match_counts.sum()
    is_biconditional = unexplained_count <= max_unexplained_count and _can_exclude_value(target, value, table)

    # List the included values or their complement: the shorter list whose values may all be released.
    is_releasable = (key_values != UNKNOWN) & (
        table.policy.select_categories(support) | (key_values == MISSING)
    )
    can_list_included = is_releasable[is_included].all()
    can_list_excluded = is_releasable[~is_included].all()
    is_inverted = can_list_excluded and (not can_list_included or (~is_included).sum() < is_included.sum())
    is_listed = ~is_included if is_inverted else is_included & is_releasable
    if not 0 < is_listed.sum() <= _MAX_LISTED_VALUES:
        return None
    return ConditionalValue(
        target,
        value,
        key,
        tuple(key_values[is_listed].tolist()),
        is_inverted=bool(is_inverted),
        is_biconditional=bool(is_biconditional and (can_list_included or can_list_excluded)),
    )


def parse_condition(parser: RuleParser, text: str) -> ConditionalValue | None:
    match = parser.match_text(
        f" is (?P<value>0|missing) (?P<exactly>exactly )?where (?P<key>{parser.name_pattern})"
        f" is (?P<not>not )?(?P<key_values>{VALUE_LIST_PATTERN})",
        text,
    )
    if not match:
        return None
    target = parser.terms_by_name[match["subject"]]
    key = parser.terms_by_name[match["key"]]
    value = MISSING if match["value"] == "missing" else target.zero_cell
    if value is None:
        raise ValueError(f"{target.name} is never 0. Name a numeric column that can be.")
    return ConditionalValue(
        target,
        value,
        key,
        parse_value_list(key, match["key_values"]),
        is_inverted=bool(match["not"]),
        is_biconditional=bool(match["exactly"]),
    )


KIND = RuleKind(
    search_candidates=search_conditions,
    parse_text=parse_condition,
    syntax_examples=("a is 0 where b is 'x'",),
)
