"""The first and next states of a process."""

import numpy as np

from tabdit._program.cells import UNKNOWN, is_finite
from tabdit._rules.combinations.acceptance import Outcome, count_if_significant, try_accept_combinations
from tabdit._rules.combinations.candidate import NOTE_PREFIX, AllowedCombinations, parse_combinations
from tabdit._rules.combinations.screening import score_column_pairs
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector
from tabdit._rules.terms import Term

_MAX_STATES = 256
_MAX_VERIFIED_COLUMNS = 24
_MAX_RULES = 4


def select_transitions(selector: RuleSelector) -> None:
    table = selector.table
    if not table.is_series:
        return
    candidates = [
        AllowedCombinations(term, table.previous_terms[term.cell])
        for term in table.list_varying_terms()
        if _can_be_state(term, table) and term.cell.column not in selector.determined_columns
    ]
    scores = {candidate: _score_transitions(candidate, table) for candidate in candidates}
    candidates = sorted(filter(scores.get, candidates), key=lambda candidate: -scores[candidate])
    states: list[Term] = []
    for candidate in candidates[:_MAX_VERIFIED_COLUMNS]:
        # A column that a state restricts, such as the responsible team, inherits its transitions. Enforcing
        # those could leave it no value that the state allows.
        if any(count_if_significant(AllowedCombinations(candidate.target, state), table) for state in states):
            continue
        if _is_due_to_common_start(candidate, table):
            continue
        if try_accept_combinations(candidate, selector) is Outcome.ACCEPTED:
            states.append(candidate.target)
        if len(states) == _MAX_RULES:
            break


def _can_be_state(term: Term, table: DiscoveryTable) -> bool:
    is_discrete = table.can_list_values(term) and table.get_cardinality(term) <= _MAX_STATES
    return term.is_column and is_discrete and not table.is_time(term)


def _is_due_to_common_start(candidate: AllowedCombinations, table: DiscoveryTable) -> bool:
    """Return whether only first states are forbidden, and most series start on one date: a single trial."""
    if table.time is None or table.column_metadata[table.time].time_grid is None:
        return False
    start_times = table.context.row[table.series.positions == 0, table.time]
    if 2 * np.unique(start_times, return_counts=True)[1].max() <= len(start_times):
        return False
    counts = candidate.count_combinations(table)
    return counts is None or not counts.is_forbidden[counts.keys != UNKNOWN].any()


def _score_transitions(candidate: AllowedCombinations, table: DiscoveryTable) -> float:
    states = table.get_subsample_cells(candidate.target)
    previous_states = candidate.key_expression.evaluate(table.subsample)
    has_state = is_finite(states)
    return (
        float(score_column_pairs([previous_states[has_state], states[has_state]])[0, 1])
        if has_state.any()
        else 0.0
    )


def parse_transitions(parser: RuleParser, text: str) -> AllowedCombinations | None:
    candidate = parse_combinations(parser, text)
    return candidate if candidate and candidate.is_transition else None


KIND = RuleKind(
    select_dependent_rules=select_transitions,
    parse_text=parse_transitions,
    note_patterns=(NOTE_PREFIX,),
    syntax_examples=("a is restricted by previous a",),
)
