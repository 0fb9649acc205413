"""Read the definitions of the tables in a database's default schema."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

_PARTITION_QUERY = "SELECT relname FROM pg_class WHERE relispartition AND pg_table_is_visible(oid)"
_VIRTUAL_TABLE_QUERY = "SELECT name FROM pragma_table_list WHERE type IN ('virtual', 'shadow')"
_FOREIGN_KEY_QUERY = "SELECT * FROM pragma_foreign_key_list(?) ORDER BY id, seq"
_STATEMENT_QUERY = """
    SELECT sql FROM sqlite_master
    WHERE tbl_name = ? COLLATE NOCASE AND type IN ('table', 'index') AND sql IS NOT NULL
    ORDER BY type DESC, rowid
"""


@dataclass
class TableDefinition:
    """The dicts are those of `sqlalchemy.Inspector`."""

    name: str
    columns: list[Any]
    primary_key: list[str]
    foreign_keys: list[Any]
    unique_constraints: list[Any] = field(default_factory=list)
    check_constraints: list[Any] = field(default_factory=list)
    indexes: list[Any] = field(default_factory=list)
    dialect_name: str | None = None  # of the source, or None if the definition derives from a DataFrame
    sqlite_statements: list[str] = field(default_factory=list)  # that create the table and its indexes
    time_examples: dict[str, str] = field(default_factory=dict)  # a SQLite value of each time column

    @property
    def column_names(self) -> list[str]:
        return [column["name"] for column in self.columns]


def get_base_type(column: Any) -> sa.types.TypeEngine[Any]:
    """Return the type of a reflected column or, for a domain, the type that it restricts."""
    column_type = column["type"]
    while hasattr(column_type, "data_type"):
        column_type = column_type.data_type
    return column_type


def make_table_clause(definition: TableDefinition) -> sa.TableClause:
    """Return a table with untyped columns, whose values pass to and from the driver unchanged."""
    columns: list[Any] = [sa.column(sa.quoted_name(name, True)) for name in definition.column_names]
    return sa.table(sa.quoted_name(definition.name, True), *columns)


def list_table_names(connection: sa.Connection) -> list[str]:
    """Return the base tables. Partitions and full-text indexes repeat other tables' rows, and are omitted."""
    excluded_names: Iterable[str] = ()
    if connection.dialect.name == "postgresql":
        excluded_names = set(connection.exec_driver_sql(_PARTITION_QUERY).scalars())
    elif connection.dialect.name == "sqlite" and (connection.dialect.server_version_info or ()) >= (3, 37):
        excluded_names = set(connection.exec_driver_sql(_VIRTUAL_TABLE_QUERY).scalars())
    return sorted(name for name in sa.inspect(connection).get_table_names() if name not in excluded_names)


def _list_sqlite_foreign_keys(connection: sa.Connection, name: str) -> list[Any]:
    """Unlike the inspector, this finds the actions of keys that are declared with their column."""
    keys: dict[int, Any] = {}
    for row in connection.exec_driver_sql(_FOREIGN_KEY_QUERY, (name,)).mappings():
        options = {"ondelete": row["on_delete"], "onupdate": row["on_update"]}
        key = keys.setdefault(
            row["id"],
            {
                "constrained_columns": [],
                "referred_table": row["table"],
                "referred_columns": [],
                "options": {event: action for event, action in options.items() if action != "NO ACTION"},
            },
        )
        key["constrained_columns"].append(row["from"])
        if row["to"] is not None:
            key["referred_columns"].append(row["to"])
    return list(keys.values())


def _reflect_table(connection: sa.Connection, inspector: sa.Inspector, name: str) -> TableDefinition:
    definition = TableDefinition(
        name,
        inspector.get_columns(name),
        inspector.get_pk_constraint(name)["constrained_columns"],
        inspector.get_foreign_keys(name),
        dialect_name=connection.dialect.name,
    )
    if connection.dialect.name not in ("sqlite", "postgresql"):
        return definition
    definition.check_constraints = inspector.get_check_constraints(name)
    if connection.dialect.name == "postgresql":
        definition.unique_constraints = inspector.get_unique_constraints(name)
        definition.indexes = [
            index for index in inspector.get_indexes(name) if "duplicates_constraint" not in index
        ]
        return definition

    definition.foreign_keys = _list_sqlite_foreign_keys(connection, name)
    # SQLite lists every UNIQUE constraint as an automatic index.
    for index in inspector.get_indexes(name, include_auto_indexes=True):
        if not str(index["name"]).startswith("sqlite_autoindex"):
            definition.indexes.append(index)
        elif index["column_names"] != definition.primary_key:
            definition.unique_constraints.append({"name": None, "column_names": index["column_names"]})
    definition.sqlite_statements = list(connection.exec_driver_sql(_STATEMENT_QUERY, (name,)).scalars())
    for column, clause in zip(definition.columns, make_table_clause(definition).columns, strict=True):
        if isinstance(column["type"], sa.Date | sa.DateTime):
            query = sa.select(clause).where(sa.func.typeof(clause) == "text").limit(1)
            definition.time_examples[column["name"]] = connection.scalar(query) or ""
    return definition


def _match_name(name: str, names: Iterable[str]) -> str:
    """Return the entry of `names` that `name` means. SQLite keeps references in the case they were typed."""
    matches = [other for other in names if other.lower() == name.lower()]
    return matches[0] if len(matches) == 1 else name


def _resolve_foreign_keys(definition: TableDefinition, definitions: dict[str, TableDefinition]) -> list[Any]:
    """Return the keys with exact names and in column order, without those that leave `definitions`."""
    keys = []
    for key in definition.foreign_keys:
        parent = definitions.get(_match_name(key["referred_table"], definitions))
        if parent is None or key.get("referred_schema"):
            continue
        columns = [_match_name(name, definition.column_names) for name in key["constrained_columns"]]
        parent_columns = [_match_name(name, parent.column_names) for name in key["referred_columns"]]
        names = {
            "constrained_columns": columns,
            "referred_table": parent.name,
            "referred_columns": parent_columns or parent.primary_key,
        }
        keys.append(key | names)
    return sorted(keys, key=lambda key: definition.column_names.index(key["constrained_columns"][0]))


def reflect_tables(connection: sa.Connection) -> dict[str, TableDefinition]:
    inspector = sa.inspect(connection)
    with warnings.catch_warnings():
        # They concern unknown types, which are read as text, and expression indexes of SQLite.
        warnings.simplefilter("ignore", sa.exc.SAWarning)
        names = list_table_names(connection)
        definitions = {name: _reflect_table(connection, inspector, name) for name in names}
    for definition in definitions.values():
        definition.foreign_keys = _resolve_foreign_keys(definition, definitions)
    return definitions


def get_declared_keys(definitions: dict[str, TableDefinition]) -> tuple[dict[str, Any], list[Any]]:
    """Return `primary_keys` and `foreign_keys` as users write them."""
    primary_keys = {name: table.primary_key for name, table in definitions.items() if table.primary_key}
    foreign_keys = [
        (name, key["constrained_columns"], key["referred_table"], key["referred_columns"])
        for name, table in definitions.items()
        for key in table.foreign_keys
    ]
    return primary_keys, foreign_keys
