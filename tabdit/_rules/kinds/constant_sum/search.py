"""Combine the searches for flags and for shares."""

import pandas as pd

from tabdit._rules.kinds.constant_sum.candidate import MAX_PART_COUNT, ConstantSum, get_part_scale
from tabdit._rules.kinds.constant_sum.one_hot import search_flag_groups
from tabdit._rules.kinds.constant_sum.shares import search_shares
from tabdit._rules.search_table import DiscoveryTable


def find_constant_sums(table: DiscoveryTable) -> list[ConstantSum]:
    """Return disjoint groups with a constant sum. The result is cached, because formulas need it too."""
    return table.run_search_once(_search_constant_sums)


def _search_constant_sums(table: DiscoveryTable) -> list[ConstantSum]:
    flag_groups = search_flag_groups(table)
    groups = [group for group in flag_groups if not group.is_upper_bound]
    excluded_terms = {term for group in groups for term in group.addends} | table.duplicate_sources.keys()
    terms = [term for term in table.column_terms if get_part_scale(term) and term not in excluded_terms]
    for shares in search_shares(terms, table):
        # Flags that nearly always sum to 1 are better described by an upper bound that is exact.
        if not any(set(shares.addends) <= set(group.addends) for group in flag_groups):
            groups.append(shares)
            excluded_terms |= set(shares.addends)
    groups += [group for group in flag_groups if excluded_terms.isdisjoint(group.addends)]
    return [group for group in groups if _needs_rule(group, table)]


def _needs_rule(group: ConstantSum, table: DiscoveryTable) -> bool:
    """Return False for a group that is too large, or that a formula or lookups state better."""
    min_part_count = 2 if group.is_upper_bound else 3
    if not min_part_count <= len(group.addends) <= MAX_PART_COUNT:
        return False
    for key in table.list_varying_terms():
        is_numeric_key = key.is_quantity and table.can_list_values(key)
        if not is_numeric_key or table.get_cardinality(key) < len(group.addends) or key in group.addends:
            continue
        key_codes, distinct_keys = pd.factorize(table.get_subsample_cells(key))
        part_codes = (pd.factorize(table.get_subsample_cells(term))[0] for term in group.addends)
        pair_counts = (len(pd.unique(codes * len(distinct_keys) + key_codes)) for codes in part_codes)
        if all(pair_count == len(distinct_keys) for pair_count in pair_counts):
            return False
    return True
