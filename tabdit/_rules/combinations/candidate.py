"""The rule that restricts a column to a set of values for each value of a key."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from msgspec.structs import replace
from scipy.stats import rankdata

from tabdit._program.cells import MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.expressions import Cell, Constant, Expression, Lookup
from tabdit._program.rule import Rule
from tabdit._program.value_sets import ValuesByKey
from tabdit._rules.candidates import FittedRule, Precedence, RuleCandidate
from tabdit._rules.combinations.evidence import ContingencyTable
from tabdit._rules.parser import RuleParser
from tabdit._rules.row_subset import RowSubsetTable
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term
from tabdit._rules.value_text import format_value_list

NOTE_PREFIX = "allowed: "
_MAX_COMBINATIONS = 2**20
_MAX_STORED_COMBINATIONS = 50_000
_MAX_COMBINATIONS_IN_TEXT = 12
_CORRELATION_Z_SCORE = 3


@dataclass(frozen=True)
class AllowedCombinations(RuleCandidate):
    """The values of `target` by the value of `key`. They are transitions if `key` is its previous cell."""

    target: Term
    key: Term

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.target, self.key

    @property
    def is_transition(self) -> bool:
        return self.key.expression == Cell(self.target.cell.column, "previous")

    @property
    def key_expression(self) -> Expression:
        """The key. A transition skips the rows without a state, and has the key UNKNOWN before the first."""
        return Cell(self.target.cell.column, "latest") if self.is_transition else self.key.expression

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        if isinstance(table, RowSubsetTable):
            raise ValueError("'is restricted by' cannot have a condition. Remove the 'where' clause.")
        if not self.target.is_column or self.key.cell == self.target.cell:
            return None
        counts = self.count_combinations(table)
        if counts is None:
            return None
        # The user's request replaces the evidence if there is none.
        is_forbidden = counts.is_forbidden if counts.is_forbidden.any() else counts.is_unsupported_for_key
        fitted_rule = self.make_fitted_rule(counts, is_forbidden)
        if fitted_rule is None:
            return None
        # A requested rule is evaluated in the rows where it has a presence or a bound, so it gets a true one.
        if table.has_missing(self.target):
            min_cell = int(counts.values[is_finite(counts.values)][0])
            rule = replace(fitted_rule.rule, low=Constant(min_cell))
        else:
            rule = replace(fitted_rule.rule, required_presence=Constant(1))
        return FittedRule(rule, fitted_rule.precedence, has_protected_violations=True)

    def count_combinations(self, table: DiscoveryTable) -> ContingencyTable | None:
        """Count the combinations of the keys and values with support. None if they are too many or none."""
        key_cells = self.key_expression.evaluate(table.context)
        value_cells = table.get_cells(self.target)
        is_counted = is_finite(value_cells) if self.is_transition else key_cells != UNKNOWN
        # The placeholder stands for many keys, including those that training has not seen.
        is_counted &= key_cells != self.key.metadata.placeholder_code
        key_codes, keys = pd.factorize(key_cells[is_counted], sort=True)
        value_codes, values = pd.factorize(value_cells[is_counted], sort=True)
        if not 0 < len(keys) * len(values) <= _MAX_COMBINATIONS:
            return None
        pair_codes = key_codes * len(values) + value_codes
        pairs, pair_row_counts, pair_support = table.count_value_support(pair_codes, is_counted, self.terms)
        row_counts, support = np.zeros((2, len(keys), len(values)), np.int64)
        row_counts.flat[pairs] = pair_row_counts
        support.flat[pairs] = pair_support

        _, _, value_support = table.count_value_support(value_codes, is_counted, [self.target])
        is_releasable = table.policy.select_categories(value_support) | (values == MISSING)
        is_repeat = (keys[:, None] == values) & self.is_transition
        return ContingencyTable(
            keys,
            values[is_releasable],
            row_counts[:, is_releasable],
            support[:, is_releasable],
            is_repeat[:, is_releasable],
            self._estimate_design_effect(table),
            table.policy,
        )

    def _estimate_design_effect(self, table: DiscoveryTable) -> float:
        if not self.is_transition:
            # One column with independent rows is enough to make each row an independent trial.
            return min(
                max(
                    table.get_design_effect(term.cell),
                    _estimate_date_design_effect(term, table.subsample, table),
                )
                for term in self.terms
            )
        # Exceptions to one usual state can be calendar events that all series share. The states of a process
        # also depend on the date if its series start together, but none of them has most rows.
        later_rows = table.subsample.select_rows(is_finite(self.key_expression.evaluate(table.subsample)))
        state_counts = np.unique(self.target.cell.evaluate(later_rows), return_counts=True)[1]
        if 2 * state_counts.max(initial=0) <= state_counts.sum():
            return 1.0
        return _estimate_date_design_effect(self.target, later_rows, table)

    def make_fitted_rule(self, counts: ContingencyTable, is_forbidden: np.ndarray) -> FittedRule | None:
        """Return the rule that excludes the (keys, values) mask `is_forbidden`."""
        # All states with successors are listed, which distinguishes them from the terminal ones.
        is_listed = (counts.is_supported if self.is_transition else is_forbidden).any(axis=1)
        is_allowed = ~is_forbidden[is_listed]
        has_value = is_finite(counts.values)
        if not has_value.any() or not is_forbidden.any() or is_allowed.sum() > _MAX_STORED_COMBINATIONS:
            return None
        keys = tuple(counts.keys[is_listed].tolist())
        values = tuple(tuple(counts.values[mask & has_value].tolist()) for mask in is_allowed)
        presence = None
        if not has_value.all():
            can_be_missing = is_allowed[:, ~has_value].any(axis=1)
            can_be_present = is_allowed[:, has_value].any(axis=1)
            required_presence = np.where(can_be_missing & can_be_present, UNKNOWN, can_be_present)
            presence = Lookup(self.key_expression, keys, tuple(required_presence.tolist()))
        note = self._format_combinations(counts, is_forbidden)
        rule = Rule(
            f"{self.target.name} is restricted by {self.key.name} ({NOTE_PREFIX}{note})",
            self.target.cell.column,
            required_presence=presence,
            allowed_values=ValuesByKey(self.key_expression, keys, values),
        )
        return FittedRule(rule, Precedence.CONDITION)

    def _format_combinations(self, counts: ContingencyTable, is_forbidden: np.ndarray) -> str:
        """List the allowed values of the restricted keys if they are few and have support, or count them."""
        is_listed = is_forbidden.any(axis=1)
        is_allowed = ~is_forbidden[is_listed]
        is_listable = self.key.is_quantity or self.key.metadata.kind == "category"
        is_listable &= self.target.is_quantity or self.target.metadata.kind == "category"
        is_listable &= bool(counts.is_supported[is_listed][is_allowed].all())
        if not is_listable or is_allowed.sum() > _MAX_COMBINATIONS_IN_TEXT:
            noun = "transitions" if self.is_transition else "combinations"
            return f"{(~is_forbidden).sum()} of {is_forbidden.size} {noun}"
        entries = []
        for key, mask in zip(counts.keys[is_listed].tolist(), is_allowed, strict=True):
            key_text = "start" if key == UNKNOWN else format_value_list(self.key, [key])
            entries.append(f"{key_text} -> {format_value_list(self.target, counts.values[mask].tolist())}")
        return "; ".join(entries)


def _estimate_date_design_effect(term: Term, sample: RowContext, table: DiscoveryTable) -> float:
    """Return the design effect of `term` in clusters of equal dates, which is large for a public holiday."""
    if table.time is None or table.column_metadata[table.time].time_grid is None:
        return 1.0
    date_indices, dates = pd.factorize(sample.row[:, table.time])
    ranks = rankdata(term.expression.evaluate(sample))
    centered_ranks = ranks - ranks.mean()
    pair_count = (np.bincount(date_indices) ** 2).sum() - len(ranks)
    if not pair_count or not centered_ranks.any():
        return 1.0
    pair_products = (np.bincount(date_indices, centered_ranks) ** 2).sum() - centered_ranks @ centered_ranks
    correlation = pair_products / pair_count / centered_ranks.var()
    # The lower confidence limit, since sampling noise is multiplied by the size of the clusters.
    correlation -= _CORRELATION_Z_SCORE * np.sqrt(2 / pair_count)
    return float(1 + max(correlation, 0) * (len(table.context.row) / len(dates) - 1))


def parse_combinations(parser: RuleParser, text: str) -> AllowedCombinations | None:
    match = parser.match_text(f" is restricted by (?P<key>{parser.name_pattern})", text)
    if not match:
        return None
    return AllowedCombinations(parser.terms_by_name[match["subject"]], parser.terms_by_name[match["key"]])
