"""A column that equals an earlier one. Its rule is a formula or, for a categorical column, a dependency."""

from collections.abc import Iterator

from tabdit._rules.candidates import RuleCandidate
from tabdit._rules.kinds.formula.candidate import Formula
from tabdit._rules.kinds.functional_dependency import FunctionalDependency
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable


def search_duplicate_columns(table: DiscoveryTable) -> Iterator[RuleCandidate]:
    for duplicate, source in table.duplicate_sources.items():
        if duplicate.scale:
            yield Formula(duplicate, ((1, source),))
        else:
            yield FunctionalDependency(duplicate, source, is_discovered=True)


KIND = RuleKind(search_candidates=search_duplicate_columns)
