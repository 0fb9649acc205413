"""A column whose value is determined by another column, or by a calendar part of one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._program.expressions import Cell, Coalesce, Constant, Expression, Lookup
from tabdit._program.rule import Rule
from tabdit._program.value_sets import ValuesByKey
from tabdit._rules.candidates import MAX_VIOLATION_RATE, FittedRule, Precedence, RuleCandidate
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

_MAX_LOOKUP_SIZE = 5000
_MAX_KEYS_PER_TARGET = 3
# The fraction of rows whose key must be in the lookup table for "is fixed by" to describe the column.
_MIN_COVERAGE = 0.9
# A key value is ambiguous if its violations exceed the allowed count by this many standard deviations.
_AMBIGUITY_Z_SCORE = 3
_MAX_AMBIGUOUS_VIOLATION_FRACTION = 0.25
# The screen needs a pair of rows with the same key for every this many rows.
_MAX_ROWS_PER_PAIR = 10
# The target may differ in this fraction of such pairs, and must differ this many times more in random pairs.
_MAX_PAIR_MISMATCH_RATE = 3 * MAX_VIOLATION_RATE
_MIN_NULL_MISMATCH_RATIO = 5
_PROBE_PAIR_COUNT = 48
_MAX_EXTRA_PROBE_MISMATCHES = 5


@dataclass(frozen=True)
class FunctionalDependency(RuleCandidate):
    target: Term
    key: Term
    is_discovered: bool = False  # a requested rule skips the coverage test

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.target, self.key

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        if not self.target.is_column:
            return None
        keys, values = self._find_modal_values(table)
        if not len(keys):
            return None
        text = f"{self.target.name} is fixed by {self.key.name}"
        if self._should_restrict_key(table):
            rule = self._make_key_rule(text, table, keys, values)
            return FittedRule(rule, Precedence.CONDITION, parameter_count=len(keys))

        def make_lookup(results: np.ndarray) -> Lookup:
            return Lookup(self.key.expression, tuple(keys.tolist()), tuple(results.tolist()))

        column = self.target.cell.column
        value: Expression = make_lookup(np.where(values == MISSING, UNKNOWN, values))
        is_static = all(_is_constant_within_series(term, table) for term in self.terms)
        if is_static and not table.has_missing(self.target):
            value = Coalesce(value, Cell(column, "previous"))  # stays constant for unlisted keys too
        presence = make_lookup((values != MISSING).astype(int))
        rule = Rule(text, column, low=value, high=value, required_presence=presence)
        return FittedRule(rule, self._choose_precedence(table), parameter_count=len(keys))

    def _should_restrict_key(self, table: DiscoveryTable) -> bool:
        """Return whether a lookup would make a target vary that is constant within each series."""
        key = self.key
        return (
            key.is_column
            and key.metadata.kind == "category"
            and not table.has_missing(key)
            and _is_constant_within_series(self.target, table)
            and not _is_constant_within_series(key, table)
        )

    def _make_key_rule(self, text: str, table: DiscoveryTable, keys: np.ndarray, values: np.ndarray) -> Rule:
        """Return the inverse lookup: each target value allows its own `keys`, and the unlisted ones."""
        unlisted_keys = np.setdiff1d(table.get_cells(self.key), keys)
        target_cells = np.unique(values).tolist()
        allowed_keys = [np.union1d(keys[values == cell], unlisted_keys) for cell in target_cells]
        value_set = ValuesByKey(
            self.target.expression,
            tuple(target_cells),
            tuple(tuple(cells.tolist()) for cells in allowed_keys),
        )
        return Rule(text, self.key.cell.column, required_presence=Constant(1), allowed_values=value_set)

    def _choose_precedence(self, table: DiscoveryTable) -> Precedence:
        key = self.key
        is_measurement = key.is_column and key.derivation == "plain"
        is_measurement = is_measurement and (key.metadata.kind == "number" or table.has_missing(key))
        is_key_later = table.get_sampling_rank(key) > table.get_sampling_rank(self.target)
        is_target_binary = table.get_cardinality(self.target) == 2
        if is_measurement and (is_key_later or is_target_binary):
            return Precedence.REVERSE_LOOKUP
        return Precedence.LOOKUP

    def _find_modal_values(self, table: DiscoveryTable) -> tuple[np.ndarray, np.ndarray]:
        """Return the (keys,) key cells and each one's most frequent target cell, for pairs with support."""
        key_cells = table.get_cells(self.key)
        has_key = (key_cells != UNKNOWN) & (key_cells != self.key.metadata.placeholder_code)
        if not has_key.any():
            return key_cells[:0], key_cells[:0]
        key_codes, keys = pd.factorize(key_cells[has_key], sort=True)
        value_codes, values = pd.factorize(table.get_cells(self.target)[has_key])
        pair_codes = key_codes * len(values) + value_codes
        pairs, row_counts, support = table.count_value_support(pair_codes, has_key, self.terms)
        pair_keys, pair_values = np.divmod(pairs, len(values))
        modal_pairs = pd.Series(row_counts).groupby(pair_keys).idxmax().to_numpy()  # (keys,)
        is_listed = table.policy.select_categories(support[modal_pairs])
        key_counts = np.bincount(key_codes)
        if self.is_discovered and not _is_functional_dependency(
            key_counts, row_counts[modal_pairs], is_listed
        ):
            is_listed[:] = False
        return keys[is_listed], values[pair_values[modal_pairs[is_listed]]]


def _is_functional_dependency(
    key_counts: np.ndarray, modal_counts: np.ndarray, is_listed: np.ndarray
) -> bool:
    """Return whether the listed keys cover most rows, and the violations are spread over the keys.

    All arrays are (keys,). The counts are each key's rows, and those of them with its modal value.
    """
    # One key, such as missing, may have nearly all rows, and is no evidence about the others.
    is_other_key = np.arange(len(key_counts)) != key_counts.argmax()
    covered_count = key_counts[is_other_key & is_listed].sum()
    has_coverage = covered_count >= _MIN_COVERAGE * key_counts[is_other_key].sum() > 0

    violation_counts = (key_counts - modal_counts) * is_listed
    allowed_counts = MAX_VIOLATION_RATE * key_counts
    is_ambiguous = violation_counts > allowed_counts + _AMBIGUITY_Z_SCORE * np.sqrt(allowed_counts)
    ambiguous_count = violation_counts[is_ambiguous].sum()
    is_spread = ambiguous_count <= _MAX_AMBIGUOUS_VIOLATION_FRACTION * violation_counts.sum()
    return bool(has_coverage and is_spread and is_listed.sum() <= _MAX_LOOKUP_SIZE)


def _is_constant_within_series(term: Term, table: DiscoveryTable) -> bool:
    if not table.is_series:
        return False
    if term.cell.source == "parent":
        return True
    previous_cells = table.context.previous[:, term.cell.column]
    is_unchanged = term.cell.evaluate(table.context) == previous_cells
    return bool((is_unchanged | (previous_cells == UNKNOWN)).all())


def search_dependencies(table: DiscoveryTable) -> Iterator[FunctionalDependency]:
    targets = [term for term in table.list_varying_terms() if term.is_column and not table.is_time(term)]
    if not targets:
        return
    keys_by_target = _screen_keys(targets, table)
    candidates = [
        FunctionalDependency(target, key, is_discovered=True)
        for target in reversed(targets)
        for key in keys_by_target[target][:_MAX_KEYS_PER_TARGET]
    ]

    def is_reversed(candidate: FunctionalDependency) -> bool:
        is_mutual = candidate.target in keys_by_target.get(candidate.key, [])
        kinds = (candidate.target.metadata.kind, candidate.key.metadata.kind)
        return is_mutual and kinds == ("category", "number")

    # Of two columns that determine each other, the key is the categorical one, or else the one sampled first.
    yield from sorted(candidates, key=is_reversed)


def _screen_keys(targets: list[Term], table: DiscoveryTable) -> dict[Term, list[Term]]:
    """Return each target's plausible keys in the subsample: exact ones first, then by cardinality."""
    target_cells = np.array([table.get_subsample_cells(term) for term in targets]).T  # (rows, targets)
    null_mismatch_rates = (target_cells != np.roll(target_cells, 1, axis=0)).mean(axis=0)
    max_mismatch_rates = np.minimum(_MAX_PAIR_MISMATCH_RATE, null_mismatch_rates / _MIN_NULL_MISMATCH_RATIO)
    row_major_cells = np.ascontiguousarray(target_cells)
    exact_keys: dict[Term, list[Term]] = {target: [] for target in targets}
    inexact_keys: dict[Term, list[Term]] = {target: [] for target in targets}
    for key in sorted(table.list_varying_terms("year", "date", "cycle"), key=table.get_cardinality):
        key_cells = table.get_subsample_cells(key)
        sorted_rows = np.argsort(key_cells, kind="stable")
        sorted_keys = key_cells[sorted_rows]
        is_pair = (sorted_keys[1:] == sorted_keys[:-1]) & (sorted_keys[1:] != key.metadata.placeholder_code)
        if is_pair.sum() < len(key_cells) / _MAX_ROWS_PER_PAIR:
            continue
        first_rows = sorted_rows[:-1][is_pair]
        second_rows = sorted_rows[1:][is_pair]
        # A few evenly spaced pairs reject most targets.
        probes = slice(None, None, max(len(first_rows) // _PROBE_PAIR_COUNT, 1))
        is_mismatch = row_major_cells[second_rows[probes]] != row_major_cells[first_rows[probes]]
        max_counts = 2 * max_mismatch_rates * len(is_mismatch) + _MAX_EXTRA_PROBE_MISMATCHES
        indices = np.flatnonzero(is_mismatch.sum(axis=0) <= max_counts)
        cells = target_cells[:, indices]
        mismatch_rates = (cells[second_rows] != cells[first_rows]).mean(axis=0)
        is_plausible = mismatch_rates <= max_mismatch_rates[indices]
        for index, mismatch_rate in zip(indices[is_plausible], mismatch_rates[is_plausible], strict=True):
            target = targets[index]
            if target.cell != key.cell and null_mismatch_rates[index]:
                keys_by_target = inexact_keys if mismatch_rate else exact_keys
                keys_by_target[target].append(key)
    return {target: exact_keys[target] + inexact_keys[target] for target in targets}


def parse_dependency(parser: RuleParser, text: str) -> FunctionalDependency | None:
    match = parser.match_text(f" is fixed by (?P<key>{parser.name_pattern})", text)
    if not match:
        return None
    return FunctionalDependency(parser.terms_by_name[match["subject"]], parser.terms_by_name[match["key"]])


KIND = RuleKind(
    search_candidates=search_dependencies,
    parse_text=parse_dependency,
    syntax_examples=("a is fixed by b",),
)
