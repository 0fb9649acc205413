"""Parse the text of a constant sum."""

import re

from tabdit._rules.kinds.constant_sum.candidate import ELLIPSIS, MAX_PART_COUNT, ConstantSum, get_part_scale
from tabdit._rules.parser import RuleParser
from tabdit._rules.terms import Term
from tabdit._rules.value_text import QUANTITY_PATTERN, parse_quantity


def parse_constant_sum(parser: RuleParser, text: str) -> ConstantSum | None:
    """Parse `a + b + c = 1` or `a + b <= 1`. `a + ... + z` stands for the columns from `a` to `z`."""
    addend_pattern = rf" *\+ *(?P<ellipsis>{re.escape(ELLIPSIS)} *\+ *)?(?P<name>{parser.name_pattern})"
    match = parser.match_text(
        rf"(?P<addends>(?:{addend_pattern})+) *(?P<operator><?=) *(?P<total>{QUANTITY_PATTERN})", text
    )
    if not match:
        return None
    addends = [parser.terms_by_name[match["subject"]]]
    for addend in re.finditer(rf"{addend_pattern}(?= *\+|$)", match["addends"]):
        term = parser.terms_by_name[addend["name"]]
        if addend["ellipsis"]:
            addends += _list_terms_between(addends[-1], term, parser)
        addends.append(term)
    addends.sort(key=lambda term: term.cell.column)
    if any(term.cell.source != "parent" for term in addends):
        _check_addends(addends)
    total = parse_quantity(match["total"], "number")
    return ConstantSum(tuple(addends), total, is_upper_bound=match["operator"] == "<=")


def _list_terms_between(first: Term, last: Term, parser: RuleParser) -> list[Term]:
    terms = parser.table.parent_terms if first.cell.source == "parent" else parser.table.column_terms
    low, high = sorted((first.cell.column, last.cell.column))
    return [term for term in terms if low < term.cell.column < high]


def _check_addends(addends: list[Term]) -> None:
    for term in addends:
        if get_part_scale(term) is None:
            raise ValueError(f"{term.name} is not a numeric or boolean column of this table. Remove it.")
    if len({term.cell for term in addends}) < len(addends):
        raise ValueError("it names a column twice. Name each part of the sum once.")
    if len(addends) > MAX_PART_COUNT:
        raise ValueError(
            f"it has {len(addends)} columns, and the limit is {MAX_PART_COUNT}. "
            "Replace a one-hot group by one categorical column, with pandas.from_dummies."
        )
