"""Everything that is known about the user's tables, apart from their rows."""

from msgspec import Struct

from tabdit._program.column_metadata import ColumnMetadata
from tabdit._schema.table_schema import TableSchema


class ForeignKey(Struct, frozen=True, forbid_unknown_fields=True):
    """The key columns of `table` refer to the primary key of `parent_table`."""

    table: str
    parent_table: str


class Schema(Struct, frozen=True, forbid_unknown_fields=True):
    """Tables and the foreign keys between them. It is saved with the model, so it holds nothing private."""

    tables: tuple[TableSchema, ...]  # in topological order: each table follows its parents
    foreign_keys: tuple[ForeignKey, ...]

    def get_table(self, name: str) -> TableSchema:
        return next(table for table in self.tables if table.name == name)

    def get_parents(self, table: TableSchema) -> list[TableSchema]:
        """Return the tables that the foreign keys of `table` refer to."""
        return [self.get_table(key.parent_table) for key in self.foreign_keys if key.table == table.name]

    def get_context_columns(self, table: TableSchema) -> tuple[ColumnMetadata, ...]:
        """Return the columns of other tables on which the model of `table` is conditioned."""
        return tuple(column for parent in self.get_parents(table) for column in parent.metadata)

    @property
    def child(self) -> TableSchema:
        """The last table, whose rows `sample`, `impute` and `forecast` return."""
        return self.tables[-1]

    @property
    def parent(self) -> TableSchema:
        """The table of the entities to which the rows of `child` belong."""
        return self.get_parents(self.child)[0]
