"""Discover the rules of a table, for `rules="auto"`."""

from collections.abc import Sequence

from tabdit._rules.candidates import RuleCandidate, RuleEvaluation
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector, get_precedence_key
from tabdit._rules.significance import verify_candidate


def discover_rules(selector: RuleSelector, rule_kinds: Sequence[RuleKind]) -> None:
    """Add the significant rules that are not redundant, and are compatible with those in `selector`."""
    table = selector.table
    evaluations = [verify_candidate(candidate, table) for candidate in _search_all_kinds(table, rule_kinds)]
    for evaluation in sorted(filter(None, evaluations), key=get_precedence_key):
        if not _is_redundant(evaluation, selector):
            selector.try_accept_rule(evaluation)
    for kind in rule_kinds:
        if kind.select_dependent_rules:
            kind.select_dependent_rules(selector)


def _search_all_kinds(table: DiscoveryTable, rule_kinds: Sequence[RuleKind]) -> list[RuleCandidate]:
    candidates: list[RuleCandidate] = []
    for kind in rule_kinds:
        if kind.search_candidates:
            distinct_candidates = list(dict.fromkeys(kind.search_candidates(table)))
            candidates += distinct_candidates[: table.max_candidate_count]
    return candidates


def _is_redundant(evaluation: RuleEvaluation, selector: RuleSelector) -> bool:
    determining = selector.determined_columns.get(evaluation.rule.column)
    # On a determined column, only an exact rule adds information, and only to an inexact one.
    if determining and (determining.is_exact or not evaluation.is_exact):
        return True
    return evaluation.candidate.is_redundant(selector.accepted_candidates, selector.table)
