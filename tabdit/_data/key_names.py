"""What the names of columns and tables suggest about keys."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

_TOKEN_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_KEY_TOKENS = {"id", "key", "pk", "fk", "sk", "uuid", "guid", "code", "no", "nr", "num", "number", "ref"}
_JOINED_SUFFIX_PATTERN = re.compile(r"(?<=...)(id|key)$")
_PLURAL_PATTERN = re.compile(r"(?<=..)[eisy]+$")  # removed from both, so that category matches categories
_SELF_REFERENCE_PATTERN = re.compile(r"parent|manager|mgr|supervisor|boss|reportsto|referr|replyto|previous")
_MIN_STEM_LENGTH = 3

NO_MATCH = 0
PARTIAL_MATCH = 1
EXACT_MATCH = 2


def _split_tokens(label: Hashable) -> list[str]:
    return [token.lower() for token in _TOKEN_PATTERN.findall(str(label))]


@dataclass(frozen=True)
class ColumnName:
    tokens: tuple[str, ...]
    stem: str  # the singular name without a token such as "id"; empty for a column named "id"
    has_key_token: bool

    @classmethod
    def from_label(cls, label: Hashable) -> "ColumnName":
        tokens = _split_tokens(label)
        stem_tokens = [token for token in tokens if token not in _KEY_TOKENS]
        if len(stem_tokens) > 1 and len(stem_tokens[0]) == 1:
            del stem_tokens[0]  # the table's initial, as in o_custkey
        stem, suffix_count = _JOINED_SUFFIX_PATTERN.subn("", "".join(stem_tokens))
        has_key_token = bool(suffix_count or _KEY_TOKENS.intersection(tokens[:1] + tokens[-1:]))
        return cls(tuple(tokens), _PLURAL_PATTERN.sub("", stem), has_key_token)

    @property
    def suggests_self_reference(self) -> bool:
        return bool(_SELF_REFERENCE_PATTERN.search("".join(self.tokens)))

    def match_table(self, table_name: str) -> int:
        """Return how well the name matches: order_id exactly `orders`, and partly `sales_orders`."""
        table_stem = _PLURAL_PATTERN.sub("", "".join(_split_tokens(table_name)))
        if self.stem and self.stem == table_stem:
            return EXACT_MATCH
        if not self.has_key_token or min(len(self.stem), len(table_stem)) < _MIN_STEM_LENGTH:
            return NO_MATCH
        is_affix = table_stem.startswith(self.stem) or table_stem.endswith(self.stem)
        return PARTIAL_MATCH if is_affix or self.stem.endswith(table_stem) else NO_MATCH

    def match_column(self, other: "ColumnName") -> int:
        """Return how well the name matches: billing_address_id partly `address_id`, and nothing `id`."""
        if not other.stem or self.has_key_token != other.has_key_token:
            return NO_MATCH
        if self.stem == other.stem:
            return EXACT_MATCH
        return PARTIAL_MATCH if self.has_key_token and self.stem.endswith(other.stem) else NO_MATCH
