"""Everything that a model file holds about a database, apart from the networks."""

from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import Literal

import pandas as pd
from msgspec import Struct

from tabdit._codecs.identifier import IdentifierCodec
from tabdit._data.database_schema import DatabaseSchema, ForeignKey
from tabdit._data.dtypes import DtypeSpec
from tabdit._data.scalars import PackedScalar, pack_scalar, unpack_scalar
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._schema.schema import Schema
from tabdit._schema.table_roles import TableRole


class HiddenColumn(Struct, frozen=True, forbid_unknown_fields=True):
    """An integer column that is modeled with a table's own columns, and is not in its samples.

    "degree" is the number of rows that reference a row by `key`. "presence" is 1 where the row's own `key`
    is not null. "depth" is the number of the row's ancestors under the self-reference `key`. "length"
    and "last time" describe the series that `key` gives the row; see `tabdit._relational.intervals`.
    """

    kind: Literal["degree", "presence", "depth", "length", "last time"]
    key: ForeignKey
    interval: tuple[int, int] | None = None  # for "last time", the columns of the start and the end

    @property
    def metadata(self) -> ColumnMetadata:
        return ColumnMetadata(f"{self.kind} of {self.key}", "number", step=Fraction(1))


class LinkFeature(Struct, frozen=True, forbid_unknown_fields=True):
    """A term of the log-odds of a link, from one column of the linking row and one of its target.

    With edges, there is a weight for each pair of bins. Without, both columns are times, and there is a
    weight for each bin of their difference.
    """

    row_column: int
    target_column: int
    row_edges: tuple[int, ...] = ()
    target_edges: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()


class LinkModel(Struct, frozen=True, forbid_unknown_fields=True):
    """How the rows of a table choose the rows that they reference by `key`."""

    key: ForeignKey
    null_rate: float = 0.0
    is_unique: bool = False  # whether a target has at most one link
    has_unique_pairs: bool = False  # whether the rows of one owner have distinct targets
    excludes_source: bool = False  # whether the target is never the row's owner, or the row itself
    repeat_rate: float = 0.0  # the probability of reusing the target of an earlier row of the same owner
    required_ancestor: str | None = None  # a table in which a row and its target have the same ancestor
    preferred_ancestor: str | None = None  # likewise, in `preferred_rate` of the links
    preferred_rate: float = 0.0
    features: tuple[LinkFeature, ...] = ()
    # The privacy bounds cut off the largest degrees. This fraction of the targets has their mean instead.
    tail_fraction: float = 0.0
    tail_degree: float = 0.0


class Partition(Struct, frozen=True, forbid_unknown_fields=True):
    """The rows of a table whose first foreign key that is not null is `owner`, or that have none."""

    owner: ForeignKey | None
    row_count: int
    # Series are sampled for each owner, and then linked. Other rows are linked, and then sampled one by one.
    is_series: bool
    is_scaled: bool  # whether the row count follows `scale`, and not the owners' degrees
    model_name: str | None = None  # None for series, and for rows without columns
    owner_link: LinkModel | None = None  # chooses the owners of scaled rows
    links: tuple[LinkModel, ...] = ()  # of the foreign keys after `owner`


class KeyColumn(Struct, frozen=True, forbid_unknown_fields=True):
    """A key column that is generated: as unique IDs, or as a counter within the other columns of its key."""

    position: int
    codec: IdentifierCodec | None = None
    first_count: int = 0
    scope_positions: tuple[int, ...] = ()


class ChildTotal(Struct, frozen=True, forbid_unknown_fields=True):
    """A column of the parent of `key` that is the sum of a child column, or the number of child rows."""

    key: ForeignKey
    parent_column: int
    child_column: int | None
    text: str


class PublicRows(Struct, frozen=True, forbid_unknown_fields=True):
    distinct_values: tuple[tuple[PackedScalar, ...], ...]  # of each of the user's columns
    codes: tuple[tuple[int, ...], ...]  # of each of the user's columns; -1 for a missing value
    cells: tuple[tuple[int, ...], ...]  # of each modeled or hidden column
    row_count: int


class TableSpec(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    role: TableRole
    packed_labels: tuple[PackedScalar, ...]  # of all of the user's columns
    level_names: tuple[PackedScalar, ...]
    dtypes: tuple[DtypeSpec, ...]
    foreign_keys: tuple[ForeignKey, ...]  # to other tables, in order of priority as the owner
    schema: Schema | None = None  # its child has the modeled columns; None if there is no such cell
    has_owner_keys: bool = False  # whether the entities of `schema` have the keys of the owner table
    key_columns: tuple[KeyColumn, ...] = ()
    hidden_columns: tuple[HiddenColumn, ...] = ()
    partitions: tuple[Partition, ...] = ()
    self_links: tuple[LinkModel, ...] = ()
    totals: tuple[ChildTotal, ...] = ()  # its own columns that are recomputed from its children
    public_rows: PublicRows | None = None

    @classmethod
    def from_frame(
        cls, name: str, role: TableRole, frame: pd.DataFrame, foreign_keys: Sequence[ForeignKey]
    ) -> "TableSpec":
        return cls(
            name,
            role,
            packed_labels=tuple(map(pack_scalar, frame.columns)),
            level_names=tuple(map(pack_scalar, frame.columns.names)),
            dtypes=tuple(DtypeSpec.from_series(values) for _, values in frame.items()),
            foreign_keys=tuple(foreign_keys),
        )

    @property
    def labels(self) -> list[Hashable]:
        return list(map(unpack_scalar, self.packed_labels))

    @property
    def modeled_metadata(self) -> tuple[ColumnMetadata, ...]:
        return self.schema.child.metadata if self.schema else ()

    @property
    def metadata(self) -> tuple[ColumnMetadata, ...]:
        """The modeled columns, followed by the hidden ones."""
        return (*self.modeled_metadata, *(column.metadata for column in self.hidden_columns))

    @property
    def time_column(self) -> int | None:
        return self.schema.child.time_column if self.schema else None

    def find_hidden_column(self, column: HiddenColumn) -> int | None:
        """Return the index of `column` in `metadata`, or None if the table does not have it."""
        if column not in self.hidden_columns:
            return None
        return len(self.modeled_metadata) + self.hidden_columns.index(column)


class SeriesMember(Struct, frozen=True, forbid_unknown_fields=True):
    """The rows that `key` owns, as a part of the series of a model."""

    key: ForeignKey
    has_single_rows: bool  # whether no owner has several
    # The remaining fields are set only if the model has several members.
    columns: tuple[int, ...] = ()  # the model's column for each of the table's
    # By column of the table, the table's code for each code of a category that it shares with siblings.
    category_codes: dict[int, tuple[int, ...]] = {}


class SeriesGroup(Struct, frozen=True, forbid_unknown_fields=True):
    """One model of series. Column 0 of a model with several members is the member of each row."""

    model_name: str
    members: tuple[SeriesMember, ...]
    clock_member: int = 0  # the member on whose grid the model's time is

    @property
    def owner_name(self) -> str:
        return self.members[0].key.parent


class DatabaseSpec(Struct, frozen=True, forbid_unknown_fields=True):
    schema: DatabaseSchema
    tables: dict[str, TableSpec]  # in topological order
    groups: tuple[SeriesGroup, ...]  # those of one owner table are in sampling order
    rule_texts: tuple[str, ...]
