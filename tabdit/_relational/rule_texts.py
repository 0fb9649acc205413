"""Translate rules between a database's texts, such as "orders: date > customers.joined", and a model's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tabdit._messages import format_value, suggest_label
from tabdit._program.expressions import Cell
from tabdit._relational.rows import Context
from tabdit._rules import split_requested_rules
from tabdit._rules.search_table import PARENT_PREFIX
from tabdit._rules.terms import make_column_term

_SEPARATOR = ": "


@dataclass(frozen=True)
class RequestedRules:
    should_discover: bool
    texts_by_table: dict[str, list[str]]

    @classmethod
    def from_argument(cls, rules: Any, table_names: Iterable[str]) -> "RequestedRules":
        should_discover, texts = split_requested_rules(rules)
        texts_by_table: dict[str, list[str]] = {name: [] for name in table_names}
        for text in texts:
            names = [name for name in texts_by_table if text.startswith(f"{name}:")]
            if not names:
                raise ValueError(
                    f"The rule {format_value(text)} does not start with a table's name and a colon, as in "
                    f"'orders: date > customers.joined'. "
                    f"{suggest_label(text.partition(':')[0], texts_by_table)}"
                )
            name = max(names, key=len)
            texts_by_table[name].append(text[len(name) + 1 :].strip())
        return cls(should_discover, texts_by_table)


def qualify_rule_text(table_name: str, text: str) -> str:
    return f"{table_name}{_SEPARATOR}{text}"


def format_qualified_name(name: str) -> str:
    """Return "table.column" as a rule names it: in backquotes, unless all its parts are identifiers."""
    return name if all(part.isidentifier() for part in name.split(".")) else f"`{name}`"


def _map_context_names(context: Context) -> dict[str, str]:
    """Return the name that a model's rules give to each column of `context`, by its name in a database."""
    return {
        format_qualified_name(column.name): make_column_term(
            column, Cell(index, "parent"), PARENT_PREFIX
        ).name
        for index, column in enumerate(context.metadata)
    }


def _replace_names(text: str, replacements: dict[str, str]) -> str:
    if not replacements:
        return text
    names = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    # The other alternatives skip quoted names and values.
    pattern = rf"(?<![\w.])(?:{names})(?!\w)|`[^`]*`|'[^']*'"
    return re.sub(pattern, lambda match: replacements.get(match[0], match[0]), text)


def to_model_texts(texts: Sequence[str], context: Context) -> list[str]:
    replacements = _map_context_names(context)
    return [_replace_names(text, replacements) for text in texts]


def to_database_text(text: str, context: Context) -> str:
    """Invert `to_model_texts`, in a rule or in an error message."""
    for name, model_name in _map_context_names(context).items():
        text = text.replace(model_name, name)
    return text
