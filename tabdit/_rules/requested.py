"""Parse and fit the rules that the user lists in `rules=[...]`."""

from collections.abc import Sequence

from tabdit._rules import kinds
from tabdit._rules.candidates import RuleEvaluation, evaluate_candidate
from tabdit._rules.parser import RuleParser
from tabdit._rules.search_table import PARENT_PREFIX, DiscoveryTable
from tabdit._rules.selection import RuleSelector, get_precedence_key
from tabdit._rules.text_normalization import normalize_rule_text

_MAX_REQUESTED_VIOLATION_RATE = 0.5


def select_requested_rules(table: DiscoveryTable, texts: Sequence[str]) -> RuleSelector:
    """Return a selector with the rules of `texts` that belong to `table`. They need not be significant."""
    selector = RuleSelector(table)
    if not texts:
        return selector
    parser = make_rule_parser(table)
    # Keyed by the normalized text, so that two spellings of one rule count once.
    requests: dict[str, tuple[str, RuleEvaluation]] = {}
    for text in texts:
        try:
            parts = [text] if parser.parse_rule(text) else normalize_rule_text(text, parser)
            evaluations = [_evaluate_rule_text(part, parser) for part in parts]
        except ValueError as error:
            raise ValueError(f"Cannot use the rule {text!r}: {error}") from None
        for evaluation in filter(None, evaluations):
            requests[evaluation.rule.text] = (text, evaluation)

    for text, evaluation in sorted(requests.values(), key=lambda request: get_precedence_key(request[1])):
        if not selector.try_accept_rule(evaluation):
            raise ValueError(
                f"Cannot enforce the rule {text!r}: only one rule can determine a column, rules cannot be "
                "cyclic or leave a column without a valid value, and the time column is sampled first. "
                "Put another column on its left side, or remove it or the rule that it conflicts with."
            )
    return selector


def make_rule_parser(table: DiscoveryTable) -> RuleParser:
    """Return a parser for all registered kinds of rule."""
    note_patterns = [pattern for kind in kinds.RULE_KINDS for pattern in kind.note_patterns]
    text_parsers = [kind.parse_text for kind in kinds.RULE_KINDS if kind.parse_text]
    return RuleParser(table, note_patterns, text_parsers)


def _evaluate_rule_text(text: str, parser: RuleParser) -> RuleEvaluation | None:
    """Return None for a rule that belongs to the other table."""
    table = parser.table
    candidate = parser.parse_rule(text)
    if candidate is None:
        if table.is_parent:
            # The child table has the terms of both tables, so it reports texts that neither can parse.
            return None
        raise ValueError(_format_syntax_error(table))
    if all(term.cell.source == "parent" for term in candidate.terms):
        return None
    evaluation = evaluate_candidate(candidate, table)
    if evaluation is None:
        raise ValueError(
            "it applies to no rows. Put a column of the table on its left side, combine only columns of "
            "one kind, look values up by keys that `min_entities` entities have, and give a rule between "
            "consecutive rows only a condition on a parent column; or remove it."
        )
    if evaluation.violation_rate > _MAX_REQUESTED_VIOLATION_RATE:
        raise ValueError(
            f"it is false in {evaluation.violation_rate:.0%} of the rows. Correct it or remove it."
        )
    return evaluation


def _format_syntax_error(table: DiscoveryTable) -> str:
    examples = [repr(example) for kind in kinds.RULE_KINDS for example in kind.syntax_examples]
    column_names = ", ".join(term.name for term in table.column_terms + table.parent_terms)
    return (
        "it is in no known form, or names a column that rules cannot use. "
        f"Write it like {', '.join(examples[:-1])} or {examples[-1]}, with {PARENT_PREFIX!r} before a "
        f"parent's column. The usable columns are: {column_names}."
    )
