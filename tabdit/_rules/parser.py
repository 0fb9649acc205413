"""What the parsers of all kinds of rule share: the names of a table's terms, and notes in parentheses."""

import re
from collections.abc import Callable, Sequence

from tabdit._rules.candidates import RuleCandidate
from tabdit._rules.search_table import DiscoveryTable

_INEXACT_NOTE_PATTERN = r"in \d"  # "(in 97.0% of rows)"
_NEVER_MATCHING_PATTERN = "(?!)"

type TextParser = Callable[[RuleParser, str], RuleCandidate | None]


class RuleParser:
    """Matches rule texts against one table. `name_pattern` matches any key of `terms_by_name`."""

    def __init__(
        self,
        table: DiscoveryTable,
        note_patterns: Sequence[str] = (),
        text_parsers: Sequence[TextParser] = (),
    ) -> None:
        self.table = table
        self._text_parsers = text_parsers
        # Backquotes are optional where the name is unambiguous without them.
        self.terms_by_name = {term.name.replace("`", ""): term for term in table.terms}
        self.terms_by_name |= {term.name: term for term in table.terms}
        names = sorted(self.terms_by_name, key=len, reverse=True)
        self.name_pattern = "|".join(map(re.escape, names)) or _NEVER_MATCHING_PATTERN
        note_start = "|".join([*note_patterns, _INEXACT_NOTE_PATTERN])
        self.notes_pattern = rf"(?: \((?:{note_start}).*\))?"

    def parse_rule(self, text: str) -> RuleCandidate | None:
        """Return the candidate of the first text parser that matches `text`, or None."""
        for parse_text in self._text_parsers:
            if candidate := parse_text(self, text):
                return candidate
        return None

    def match_text(self, predicate_pattern: str, text: str) -> re.Match[str] | None:
        """Match a term's name, captured as the group `subject`, followed by `predicate_pattern`.

        Trailing notes are ignored: they state fitted values, which are fitted again.
        """
        pattern = f"(?P<subject>{self.name_pattern}){predicate_pattern}{self.notes_pattern}"
        return re.fullmatch(pattern, text.strip(), re.DOTALL)
