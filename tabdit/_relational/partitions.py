"""Split each real table by the owners of its rows, and decide which rows are sampled as series."""

from collections.abc import Mapping

import numpy as np

from tabdit._data.database_schema import DatabaseSchema, ForeignKey
from tabdit._program.rule import find_referenced_cells
from tabdit._relational.model_rows import ModelRows, RuleRequest, find_model_rules
from tabdit._relational.real_tables import RealTable, can_form_series
from tabdit._relational.rows import build_row_context
from tabdit._relational.rule_texts import RequestedRules
from tabdit._relational.spec import Partition, TableSpec
from tabdit._schema.table_roles import SUBJECT_ROLES

_MAX_SCREENED_ROWS = 4000


def list_link_keys(spec: TableSpec, owner: ForeignKey | None) -> tuple[ForeignKey, ...]:
    """Return the foreign keys after `owner`. The earlier ones are null in the rows that it owns."""
    return () if owner is None else spec.foreign_keys[spec.foreign_keys.index(owner) + 1 :]


def list_series_keys(tables: Mapping[str, RealTable], owner_name: str) -> list[ForeignKey]:
    """Return the keys by which table `owner_name` owns series."""
    owners = [part.owner for table in tables.values() for part in table.spec.partitions if part.is_series]
    return [key for key in owners if key is not None and key.parent == owner_name]


def select_parent_rows(
    table: RealTable, owner: ForeignKey | None, rows: np.ndarray
) -> dict[ForeignKey, np.ndarray]:
    """Return the (rows,) parents of `rows` by `owner` and by each later key."""
    keys = () if owner is None else (owner, *list_link_keys(table.spec, owner))
    return {key: table.parent_rows[key][rows] for key in keys}


def make_independent_rows(
    tables: Mapping[str, RealTable], table: RealTable, owner: ForeignKey | None, rows: np.ndarray
) -> ModelRows:
    """Return the (rows,) indices `rows` of `table`, each with the context of all its parents."""
    units = table.units.select_rows(rows)
    return ModelRows(
        np.ones(len(rows), np.int64),
        table.cells[rows],
        table.spec.metadata,
        units,
        build_row_context(tables, select_parent_rows(table, owner, rows), len(rows)),
        units,
        unnamed_columns=frozenset(total.parent_column for total in table.spec.totals),
    )


def _needs_linked_rows(
    tables: Mapping[str, RealTable],
    table: RealTable,
    owner: ForeignKey,
    rows: np.ndarray,
    rules: RequestedRules,
) -> bool:
    """Return whether a rule reads a parent other than the owner, as an amount reads its product's price."""
    owner_ancestors = [owner.parent, *tables[owner.parent].ancestors]
    linked_names = [
        key.parent for key in list_link_keys(table.spec, owner) if key.parent not in owner_ancestors
    ]
    if any(f"{name}." in text for name in linked_names for text in rules.texts_by_table[table.spec.name]):
        return True
    if not (rules.should_discover and linked_names):
        return False
    screened_rows = np.random.default_rng(0).permutation(rows)[:_MAX_SCREENED_ROWS]
    model_rows = make_independent_rows(tables, table, owner, screened_rows)
    model_rules = find_model_rules(model_rows, RuleRequest(table.spec.name, (), should_discover=True))
    linked_prefixes = tuple(f"{name}." for name in linked_names)
    return any(
        cell.source == "parent" and model_rows.context.metadata[cell.column].name.startswith(linked_prefixes)
        for rule in model_rules.row_rules
        if rule.base is not None or (rule.low and rule.low == rule.high)
        for cell in find_referenced_cells(rule)
    )


def find_partitions(
    tables: Mapping[str, RealTable], table: RealTable, schema: DatabaseSchema, rules: RequestedRules
) -> tuple[Partition, ...]:
    """Return the partitions of `table`, without models. Only the largest may have too few privacy units."""
    spec = table.spec
    rows_by_owner = {owner: table.list_owned_rows(owner) for owner in (*spec.foreign_keys, None)}
    largest_owner = max(rows_by_owner, key=lambda owner: len(rows_by_owner[owner]))
    partitions = []
    for owner, rows in rows_by_owner.items():
        if not len(rows):
            continue
        is_scaled = (
            owner is None or spec.role != "descendant" or tables[owner.parent].spec.role not in SUBJECT_ROLES
        )
        is_series = (
            owner is not None
            and spec.schema is not None
            and can_form_series(spec, schema.get_primary_key(spec.name))
            and (not is_scaled or (spec.role != "descendant" and owner == spec.foreign_keys[0]))
            and not _needs_linked_rows(tables, table, owner, rows, rules)
        )
        has_support = owner == largest_owner or table.units.policy.has_support(table.units.base_units[rows])
        if has_support:
            partitions.append(Partition(owner, len(rows), is_series, is_scaled and not is_series))
    return tuple(partitions)
