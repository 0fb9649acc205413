"""Select the series rules that can be enforced together."""

import re
from collections.abc import Sequence

import numpy as np

from tabdit._program.cells import is_finite
from tabdit._program.series_rules import (
    ConditionalConstant,
    ParentAggregate,
    SeriesRule,
    TerminalStates,
    UniqueKey,
)
from tabdit._rules.series.conditional_constant import parse_conditional_constant, search_conditional_constants
from tabdit._rules.series.parent_aggregate import (
    are_aggregates_compatible,
    parse_parent_aggregate,
    search_parent_aggregates,
)
from tabdit._rules.series.table import SeriesTable
from tabdit._rules.series.terminal_states import parse_terminal_states, search_terminal_states
from tabdit._rules.series.uniqueness import parse_unique_key, search_unique_keys

_SEARCHES = (
    search_parent_aggregates,
    search_unique_keys,
    search_terminal_states,
    search_conditional_constants,
)
_PARSERS = (parse_parent_aggregate, parse_terminal_states, parse_unique_key, parse_conditional_constant)
_SERIES_RULE_PATTERN = re.compile(
    r"^\s*a series ends | unique within a series|= *(?:number of rows|(?:sum|first|last|minimum|maximum) of )"
    r"| is constant within a series where (?!parent\.)"
)


def is_series_rule_text(text: str) -> bool:
    """Return whether `text` has the form of a series rule, whatever columns it names."""
    return bool(_SERIES_RULE_PATTERN.search(text))


def find_series_rules(table: SeriesTable, texts: Sequence[str], *, should_discover: bool) -> list[SeriesRule]:
    """Return the rules of `texts`, followed by the discovered rules that are compatible with them."""
    rules: list[SeriesRule] = []
    for text in texts:
        try:
            rule = _parse_series_rule(table, text)
        except ValueError as error:
            raise ValueError(f"Cannot use the rule {text!r}: {error}") from None
        if rule in rules:
            continue
        if conflicts := [other.text for other in rules if not _are_compatible(rule, other)]:
            raise ValueError(
                f"Cannot enforce the rule {text!r} together with {conflicts[0]!r}. Remove one of them."
            )
        rules.append(rule)
    if should_discover and (table.full_table.lengths > 1).any():
        for search in _SEARCHES:
            for rule in search(table):
                if rule not in rules and all(_are_compatible(rule, other) for other in rules):
                    rules.append(rule)
    return rules


def _parse_series_rule(table: SeriesTable, text: str) -> SeriesRule:
    for parse_text in _PARSERS:
        if rule := parse_text(table, text):
            return rule
    column_names = ", ".join(term.name for term in table.column_terms + table.parent_terms)
    raise ValueError(
        "it is in no known form, or names a column that rules cannot use. Write it like "
        "'parent.a = sum of b', 'a and b are unique within a series' or \"a series ends where a is 'x'\". "
        f"The usable columns are: {column_names}."
    )


def _are_compatible(rule: SeriesRule, other: SeriesRule) -> bool:
    match rule, other:
        case ConditionalConstant() as constant, ConditionalConstant() as other_constant:
            return constant.column != other_constant.column or _are_disjoint(constant, other_constant)
        case (ConditionalConstant() as constant, UniqueKey() as key) | (
            UniqueKey() as key,
            ConditionalConstant() as constant,
        ):
            return constant.column not in key.columns
        case (
            ConditionalConstant() as constant,
            ParentAggregate(column=column) | TerminalStates(column=column),
        ) | (
            ParentAggregate(column=column) | TerminalStates(column=column),
            ConditionalConstant() as constant,
        ):
            return constant.column != column
        case ParentAggregate() as aggregate, ParentAggregate() as other_aggregate:
            return are_aggregates_compatible(aggregate, other_aggregate)
        case TerminalStates() as states, TerminalStates() as other_states:
            return states.column == other_states.column
        case (ParentAggregate() as aggregate, UniqueKey() as key) | (
            UniqueKey() as key,
            ParentAggregate() as aggregate,
        ):
            return aggregate.column not in key.columns
        case (TerminalStates() as states, UniqueKey() as key) | (
            UniqueKey() as key,
            TerminalStates() as states,
        ):
            # An earlier row could use up the states that the last row requires.
            return states.is_absorbing or states.column not in key.columns
    return True


def _are_disjoint(rule: ConditionalConstant, other: ConditionalConstant) -> bool:
    """Return whether no row can meet the conditions of both rules."""
    if rule.guard.key != other.guard.key:
        return False
    listed_cells = [*rule.guard.keys, *other.guard.keys]
    key_cells = np.array([*listed_cells, max(listed_cells) + 1])
    return not (is_finite(rule.guard.map_keys(key_cells)) & is_finite(other.guard.map_keys(key_cells))).any()
