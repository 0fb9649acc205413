"""Decide which tables hold the subjects of privacy, and which foreign key owns the rows of each table."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any, Literal

import numpy as np

from tabdit._codecs.pii.labels import is_person_label
from tabdit._data.ancestors import Ancestors, find_ancestors, take_rows
from tabdit._data.database import Database
from tabdit._data.database_schema import ForeignKey
from tabdit._messages import format_value, suggest_label
from tabdit._privacy.policy import PrivacyPolicy

# A smaller table, all of whose children also reference a larger one, lists products or states.
_MAX_LOOKUP_ROWS = 50
# With this many rows of a child table for each row, a table groups subjects. A household has fewer.
_MIN_GROUP_SIZE = 5
# A one-to-one key forms no series, so it yields to a key with fewer rows per parent than this.
_MAX_SHORT_SERIES_LENGTH = 3

# The rows of an "entity" table are the subjects of privacy, and a "descendant" table lies below one.
# A "reference" table counts its own rows, and a "public" one is copied.
type TableRole = Literal["entity", "descendant", "reference", "public"]
SUBJECT_ROLES = ("entity", "descendant")


def list_parent_keys(database: Database, name: str) -> list[ForeignKey]:
    return [key for key in database.schema.get_foreign_keys(name) if not key.is_self_reference]


def _list_child_keys(database: Database, name: str) -> list[ForeignKey]:
    """Return the keys by which the rows of other tables reference table `name`."""
    keys = database.schema.get_referencing_keys(name)
    return [key for key in keys if not key.is_self_reference and (database.parent_indices[key] >= 0).any()]


def _is_person_table(name: str) -> bool:
    return (
        is_person_label(name) or is_person_label(name.lower().removesuffix("s")) or name.lower() == "people"
    )


def _compute_mean_degree(database: Database, key: ForeignKey) -> float:
    """Return the mean number of rows that reference a parent row, among the parent rows that have any."""
    degrees = database.count_children(key)
    return float(degrees.sum() / max(np.count_nonzero(degrees), 1))


def _find_all_ancestors(database: Database) -> dict[str, Ancestors]:
    ancestors: dict[str, Ancestors] = {}
    for name in database.schema.sort_tables():
        parent_rows = {key: database.parent_indices[key] for key in list_parent_keys(database, name)}
        ancestors[name] = find_ancestors(parent_rows, ancestors)
    return ancestors


def _is_crossed_by_links(database: Database, name: str, ancestors: Mapping[str, Ancestors]) -> bool:
    """Return whether some row links two tables whose rows lie below different rows of table `name`."""
    for table_name in database.tables:
        keys = [key for key in list_parent_keys(database, table_name) if name in ancestors[key.parent]]
        for pair in combinations(keys, 2):
            first, second = (
                take_rows(ancestors[key.parent][name], database.parent_indices[key]) for key in pair
            )
            if pair[0].parent != pair[1].parent and ((first != second) & (first >= 0) & (second >= 0)).any():
                return True
    return False


def _is_reference_table(
    database: Database, name: str, ancestors: Mapping[str, Ancestors], policy: PrivacyPolicy
) -> bool:
    """Return whether a table that lies below no entity classifies subjects, instead of listing them."""
    row_count = len(database.tables[name])
    child_keys = _list_child_keys(database, name)
    if not child_keys:
        return False

    def has_larger_parent(key: ForeignKey) -> bool:
        other_keys = list_parent_keys(database, key.table)
        return any(len(database.tables[other.parent]) > row_count for other in other_keys)

    if row_count < _MAX_LOOKUP_ROWS and all(map(has_larger_parent, child_keys)):
        return True
    grouping_keys = [key for key in child_keys if _compute_mean_degree(database, key) >= _MIN_GROUP_SIZE]
    if any(_is_person_table(key.table) for key in grouping_keys):
        return True
    if _is_person_table(name) or not grouping_keys:
        return False
    has_subjects_below = all(
        has_larger_parent(key) or _list_child_keys(database, key.table) for key in child_keys
    )
    is_too_small = row_count < policy.min_range_support and has_subjects_below
    return is_too_small or _is_crossed_by_links(database, name, ancestors)


def parse_table_names(argument_name: str, names: Any) -> list[str] | None:
    """Validate `entity_tables` or `public_tables`. A single name is a list of one."""
    if names is None:
        return None
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument_name} must be a list of table names or None, not {format_value(names)}.")
    return list(names)


def check_table_names(argument_name: str, names: Collection[Any], database: Database) -> None:
    for name in names:
        if name not in database.tables:
            raise ValueError(
                f"{argument_name} names the table {format_value(name)}, which is not in the database. "
                f"{suggest_label(name, database.tables)}"
            )


def assign_roles(
    database: Database, entity_tables: list[str] | None, public_tables: list[str], policy: PrivacyPolicy
) -> dict[str, TableRole]:
    """Return the role of each table, in topological order. Without `entity_tables`, they are inferred."""
    check_table_names("entity_tables", entity_tables or (), database)
    check_table_names("public_tables", public_tables, database)
    ancestors = _find_all_ancestors(database)
    roles: dict[str, TableRole] = {}
    for name in ancestors:
        parent_names = [key.parent for key in list_parent_keys(database, name)]
        if name in public_tables:
            if name in (entity_tables or ()):
                raise ValueError(
                    f"Table {name!r} is in entity_tables and in public_tables. Remove it from one."
                )
            if private_names := [parent for parent in parent_names if roles[parent] != "public"]:
                raise ValueError(
                    f"public_tables names {name!r}, which references the synthesized table "
                    f"{private_names[0]!r}, so a copy would have dangling keys. Name both tables, or neither."
                )
            roles[name] = "public"
        elif name in (entity_tables or ()):
            roles[name] = "entity"
        elif any(roles[parent] in SUBJECT_ROLES for parent in parent_names):
            roles[name] = "descendant"
        elif entity_tables is None and not _is_reference_table(database, name, ancestors, policy):
            roles[name] = "entity"
        else:
            roles[name] = "reference"
    return roles


def order_foreign_keys(database: Database, roles: Mapping[str, TableRole]) -> dict[str, list[ForeignKey]]:
    """Return each table's keys to other tables, with the best owner first: that of the shortest series."""
    ancestors = _find_all_ancestors(database)
    ordered_keys = {}
    for name in roles:
        keys = list_parent_keys(database, name)
        mean_degrees = {key: _compute_mean_degree(database, key) for key in keys}
        has_short_series = any(1 < degree < _MAX_SHORT_SERIES_LENGTH for degree in mean_degrees.values())
        ranks = {
            key: (
                roles[key.parent] not in SUBJECT_ROLES,
                any(key.parent in ancestors[other.parent] for other in keys),
                bool((database.parent_indices[key] < 0).any()),
                has_short_series and mean_degrees[key] == 1,
                not any(map(_is_person_table, [key.parent, *ancestors[key.parent]])),
                mean_degrees[key],
            )
            for key in keys
        }
        ordered_keys[name] = sorted(keys, key=ranks.__getitem__)
    return ordered_keys
