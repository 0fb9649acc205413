"""The interface between a kind of rule and the code that discovers or parses rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tabdit._rules.candidates import RuleCandidate
from tabdit._rules.parser import TextParser
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.selection import RuleSelector


@dataclass(frozen=True, kw_only=True)
class RuleKind:
    """The hooks of one kind of rule. Each is optional; `tabdit._rules.kinds` describes when they run."""

    # Yields candidates, best first. Only the first `table.max_candidate_count` distinct ones are tested.
    search_candidates: Callable[[DiscoveryTable], Iterable[RuleCandidate]] | None = None
    # Adds rules to the selector after the candidates of all searches have been accepted or rejected.
    select_dependent_rules: Callable[[RuleSelector], None] | None = None
    # Returns None for a text of another kind, and raises ValueError for an invalid text of this kind.
    parse_text: TextParser | None = None
    # Texts that the error message for an unparsable rule shows.
    syntax_examples: tuple[str, ...] = ()
    # Regular expressions for the start of the notes that `fit_rule` appends to the text in parentheses.
    note_patterns: tuple[str, ...] = ()
