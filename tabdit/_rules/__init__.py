"""Find the rules that a table satisfies, and a column order in which sampling can enforce them.

`tabdit._rules.kinds` lists the kinds of rule and explains how to add one.
"""

from collections.abc import Sequence
from typing import Literal

from tabdit._data.encoded import EncodedTable
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.rule import Rule
from tabdit._rules import kinds
from tabdit._rules.discovery import discover_rules
from tabdit._rules.requested import select_requested_rules
from tabdit._rules.search_table import DiscoveryTable


def is_rule_list(rules: object) -> bool:
    """Return whether `rules` is a list of rule texts. Raise unless it is that, "auto" or None."""
    if rules is None or (isinstance(rules, str) and rules == "auto"):
        return False
    if isinstance(rules, list | tuple) and all(isinstance(text, str) for text in rules):
        return True
    error_type = ValueError if isinstance(rules, str) else TypeError
    raise error_type(f"rules must be 'auto', None or a list of strings such as ['a <= b'], not {rules!r}.")


def split_requested_rules(rules: Literal["auto"] | Sequence[str] | None) -> tuple[bool, list[str]]:
    """Return whether `rules` asks for discovery, as "auto" or an item "auto", and its other items."""
    items = [rules] if isinstance(rules, str) else list(rules or ())
    return "auto" in items, [text for text in items if text != "auto"]


def find_rules(
    data: EncodedTable,
    columns: Sequence[ColumnMetadata],
    parent_columns: Sequence[ColumnMetadata],
    *,
    time: int | None,
    requested_rules: Literal["auto"] | Sequence[str] | None,
    policy: PrivacyPolicy,
    table_name: str = "child",
) -> tuple[tuple[Rule, ...], tuple[int, ...]]:
    """Return the rules, and the indices of all columns in sampling order.

    Rules with an empty text are derived bounds that keep the others satisfiable. `time` is the index of the
    time column. With `table_name="parent"`, texts call the columns `parent.<name>`, and the texts in
    `requested_rules` that name other columns are skipped. A discovered rule that conflicts with a listed one
    is dropped.
    """
    is_rule_list(requested_rules)
    should_discover, texts = split_requested_rules(requested_rules)
    is_parent = table_name == "parent"
    table = DiscoveryTable(data, columns, parent_columns, time=time, policy=policy, is_parent=is_parent)
    selector = select_requested_rules(table, texts)
    if should_discover and len(data.cells):
        discover_rules(selector, kinds.RULE_KINDS)
    return selector.finalize_rules()
