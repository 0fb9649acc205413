"""Convert a database to its specification, and to the training rows and the specification of each model."""

from collections.abc import Hashable, Mapping
from typing import Any

from msgspec.structs import replace

from tabdit._config import Config
from tabdit._data.database import Database
from tabdit._encoding.spec_builder import PreparedTables
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._relational.hidden_columns import add_hidden_columns
from tabdit._relational.links.partitions import fit_partition_links
from tabdit._relational.links.self_references import fit_self_link
from tabdit._relational.model_builder import ModelBuilder
from tabdit._relational.partitions import find_partitions
from tabdit._relational.public_rows import pack_public_rows
from tabdit._relational.real_tables import RealTable, encode_real_tables
from tabdit._relational.rule_texts import RequestedRules
from tabdit._relational.spec import DatabaseSpec
from tabdit._relational.totals import iter_child_totals
from tabdit._schema.table_roles import assign_roles


def _add_totals(tables: Mapping[str, RealTable], rules: RequestedRules) -> None:
    """Find each table's totals, and remove their texts from those that its model must enforce."""
    for child in tables.values():
        series_keys = [partition.owner for partition in child.spec.partitions if partition.is_series]
        for key in child.spec.foreign_keys:
            parent = tables[key.parent]
            if key in series_keys or parent.spec.role == "public":
                continue
            texts = rules.texts_by_table[key.parent]
            for total in iter_child_totals(parent, child, key):
                is_new = all(other.parent_column != total.parent_column for other in parent.spec.totals)
                if is_new and (rules.should_discover or total.text in texts):
                    parent.spec = replace(parent.spec, totals=(*parent.spec.totals, total))
                    texts[:] = [text for text in texts if text != total.text]


def _add_links(database: Database, tables: Mapping[str, RealTable], table: RealTable) -> None:
    partitions = []
    for partition in table.spec.partitions:
        owner_link, links = fit_partition_links(tables, table, partition)
        partitions.append(replace(partition, owner_link=owner_link, links=links))
    self_links = [
        fit_self_link(tables, key, database.schema, database.parent_indices[key])
        for key in database.schema.get_foreign_keys(table.spec.name)
        if key.is_self_reference and partitions
    ]
    table.spec = replace(table.spec, partitions=tuple(partitions), self_links=tuple(self_links))


def prepare_database(
    database: Database,
    *,
    entity_tables: list[str] | None,
    public_tables: list[str],
    time_labels: Mapping[str, Hashable],
    column_types: Mapping[Any, str],
    rules: Any,
    policy: PrivacyPolicy,
    preset: Config | None,
) -> tuple[DatabaseSpec, PreparedTables]:
    """Return the specification of the database, and the tables to train on, by the names of their models."""
    roles = assign_roles(database, entity_tables, public_tables, policy)
    requested_rules = RequestedRules.from_argument(rules, roles)
    tables = encode_real_tables(database, roles, column_types, time_labels, policy)
    for table in tables.values():
        if table.spec.role != "public":
            partitions = find_partitions(tables, table, database.schema, requested_rules)
            table.spec = replace(table.spec, partitions=partitions)
    _add_totals(tables, requested_rules)
    add_hidden_columns(database, tables)
    for table in tables.values():
        _add_links(database, tables, table)
        if table.spec.role == "public":
            table.spec = replace(table.spec, public_rows=pack_public_rows(table))

    builder = ModelBuilder(tables, requested_rules, preset)
    prepared_tables = builder.build_models()
    specs = {name: table.spec for name, table in tables.items()}
    return DatabaseSpec(
        database.schema, specs, tuple(builder.groups), builder.list_rule_texts()
    ), prepared_tables
