"""Compile the rules that the caller lists, which are public, without reading real rows.

The rule parser needs a table, so it gets a surrogate one that is sampled from the released descriptions.
"""

from collections.abc import Sequence

import numpy as np

from tabdit._data.encoded import EncodedTable
from tabdit._encoding.private.columns import ColumnDescription
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import MISSING, is_finite
from tabdit._program.rule import Rule
from tabdit._rules.candidates import RuleCandidate, RuleEvaluation
from tabdit._rules.requested import make_rule_parser
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector, get_precedence_key
from tabdit._rules.series.selection import is_series_rule_text
from tabdit._rules.text_normalization import normalize_rule_text

_SURROGATE_ENTITIES = 1000
_SURROGATE_MISSING_RATE = 0.1
# These rules name a relation, whose values would have to be read from the data.
_LEARNED_RULE_PHRASES = (" is fixed by ", " is restricted by ")


class _AlwaysValid(dict[Rule, bool]):
    """A validity cache for rules that are assumed to hold in the data, like all that follows from them."""

    def __contains__(self, rule: object) -> bool:
        return True

    def __missing__(self, rule: Rule) -> bool:
        return True


class _AssumedRuleSelector(RuleSelector):
    def __init__(self, table: DiscoveryTable) -> None:
        super().__init__(table)
        self._validity_cache = _AlwaysValid()
        self.rule_set = type(self.rule_set)(table, table.default_order, self._validity_cache)


def check_rule_texts(texts: Sequence[str]) -> None:
    """Raise for a rule that a private fit cannot enforce, before any budget is spent."""
    for text in texts:
        if is_series_rule_text(text) or any(phrase in text for phrase in _LEARNED_RULE_PHRASES):
            raise ValueError(
                f"Cannot use the rule {text!r} with epsilon, which supports only rules that state a bound, a "
                "formula or a condition on a row, its previous row and its parent. Remove it from rules."
            )


def _sample_surrogate_cells(
    columns: Sequence[ColumnDescription], row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (row_count, columns) independent cells, with all tokens equally likely."""
    cells = np.full((row_count, len(columns)), MISSING)
    for index, column in enumerate(columns):
        if (vocabulary := column.vocabulary) is None:
            continue
        tokens = rng.integers(vocabulary.size, size=row_count)
        cells[:, index] = vocabulary.token_starts[tokens] + rng.integers(vocabulary.token_widths[tokens])
        if column.presence is not None:
            cells[rng.random(row_count) < _SURROGATE_MISSING_RATE, index] = MISSING
    return cells


class RuleCompiler:
    """Turns rule texts into the rules of one table."""

    def __init__(
        self,
        columns: Sequence[ColumnDescription],
        parent_columns: Sequence[ColumnDescription],
        time_column: int | None,
        *,
        is_series: bool,
        is_parent: bool,
    ) -> None:
        rng = np.random.default_rng(0)
        lengths = np.full(_SURROGATE_ENTITIES, 2 if is_series else 1)
        cells = _sample_surrogate_cells(columns, int(lengths.sum()), rng)
        parents = _sample_surrogate_cells(parent_columns, _SURROGATE_ENTITIES, rng)
        self._table = DiscoveryTable(
            EncodedTable(cells, lengths, parents, np.repeat(np.arange(_SURROGATE_ENTITIES), lengths)),
            [column.codec.metadata for column in columns],
            [column.codec.metadata for column in parent_columns],
            time=time_column,
            policy=PrivacyPolicy(1),
            is_parent=is_parent,
        )

    def compile_rules(self, texts: Sequence[str]) -> tuple[tuple[Rule, ...], tuple[int, ...]]:
        """Return the rules, all of them exact, and the indices of the columns in sampling order."""
        requests = [(text, evaluation) for text in texts for evaluation in self._evaluate_text(text)]
        selector = _AssumedRuleSelector(self._table)
        for text, evaluation in sorted(requests, key=lambda request: get_precedence_key(request[1])):
            if not selector.try_accept_rule(evaluation):
                raise ValueError(
                    f"Cannot enforce the rule {text!r} together with the other rules. Put another column "
                    "on its left side, or remove it or the rule that it conflicts with."
                )
        return selector.finalize_rules()

    def _evaluate_text(self, text: str) -> list[RuleEvaluation]:
        """Return the rules that `text` states about this table."""
        parser = make_rule_parser(self._table)
        try:
            parts = [text] if parser.parse_rule(text) else normalize_rule_text(text, parser)
            candidates = [parser.parse_rule(part) for part in parts]
            # The child table has the terms of both tables, so it reports the texts that neither can parse.
            if None in candidates and not self._table.is_parent:
                raise ValueError(
                    "it is in no known form, or names a column or a value that was not released."
                )
            return [
                self._fit_candidate(candidate)
                for candidate in candidates
                if candidate and any(term.cell.source != "parent" for term in candidate.terms)
            ]
        except ValueError as error:
            raise ValueError(f"Cannot use the rule {text!r}: {error}") from None

    def _fit_candidate(self, candidate: RuleCandidate) -> RuleEvaluation:
        table = self._table
        fitted_rule = candidate.fit_rule(table)
        if fitted_rule is not None and fitted_rule.rule.base is not None:
            # A formula's tolerance is fitted to its residuals, so it is refitted on cells that satisfy it.
            cells = table.context.row[:, fitted_rule.rule.column]
            original_cells = cells.copy()
            values = fitted_rule.rule.base.evaluate(table.context)
            cells[:] = np.where(is_finite(values), values, cells)
            fitted_rule = candidate.fit_rule(table)
            cells[:] = original_cells
        if fitted_rule is None:
            raise ValueError("it does not apply to the released types and values of its columns. Remove it.")
        return RuleEvaluation(
            candidate, fitted_rule, np.ones(len(table.data.cells), bool), violation_rate=0.0
        )
