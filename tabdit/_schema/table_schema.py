"""The columns of one table: their labels, their order and their codecs."""

import zlib
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._codecs import ColumnCodec
from tabdit._codecs.identifier import IdentifierCodec
from tabdit._data.scalars import PackedScalar, pack_scalar, unpack_scalar
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._schema.column_labels import make_column_index
from tabdit._schema.posting_order import Ledger
from tabdit._schema.references import Reference
from tabdit._schema.transforms.composite_time import CompositeTime
from tabdit._schema.transforms.frames import invert_transforms
from tabdit._schema.transforms.registry import ColumnTransform


class TableSchema(Struct, frozen=True, forbid_unknown_fields=True):
    """The modeled columns: the user's, with the sources of `transforms` replaced by their outputs."""

    name: str
    packed_labels: tuple[PackedScalar, ...]  # of all columns, in the user's order
    level_names: tuple[PackedScalar, ...]  # several if the labels are a MultiIndex
    key_positions: tuple[int, ...]
    key_codecs: tuple[IdentifierCodec, ...]
    codecs: tuple[ColumnCodec, ...]  # of the columns that are not keys, in order
    references: tuple[Reference, ...] = ()
    time_column: int | None = None  # the index in `codecs` of the column that orders each series
    is_series: bool = False  # whether the rows form series, or are independent
    uses_row_blocks: bool = False  # whether row blocks were the privacy units
    is_implicit: bool = False  # whether the user passed no such table, so that it holds only keys
    transforms: tuple[ColumnTransform, ...] = ()
    packed_user_labels: tuple[PackedScalar, ...] = ()  # of all the user's columns, if there are transforms
    ledger: Ledger | None = None  # the running total that orders rows with equal times

    @classmethod
    def from_labels(
        cls,
        name: str,
        labels: pd.Index,
        key_labels: Sequence[Hashable],
        key_codecs: Sequence[IdentifierCodec],
        codecs: Sequence[ColumnCodec],
    ) -> "TableSchema":
        return cls(
            name=name,
            packed_labels=tuple(map(pack_scalar, labels)),
            level_names=tuple(map(pack_scalar, labels.names)),
            key_positions=tuple(list(labels).index(label) for label in key_labels),
            key_codecs=tuple(key_codecs),
            codecs=tuple(codecs),
        )

    @property
    def column_positions(self) -> list[int]:
        return [index for index in range(len(self.packed_labels)) if index not in self.key_positions]

    @property
    def labels(self) -> list[Hashable]:
        return [unpack_scalar(self.packed_labels[position]) for position in self.column_positions]

    @property
    def key_labels(self) -> list[Hashable]:
        return [unpack_scalar(self.packed_labels[position]) for position in self.key_positions]

    @property
    def metadata(self) -> tuple[ColumnMetadata, ...]:
        return tuple(codec.metadata for codec in self.codecs)

    @property
    def all_user_labels(self) -> list[Hashable]:
        """The labels of the user's table, keys included."""
        return list(map(unpack_scalar, self.packed_user_labels or self.packed_labels))

    @property
    def user_labels(self) -> list[Hashable]:
        """The labels of the user's columns that are not keys."""
        key_labels = self.key_labels
        return [label for label in self.all_user_labels if label not in key_labels]

    @property
    def time_transform(self) -> CompositeTime | None:
        """The transform that gives the time column, if the user's table has it in several columns."""
        for transform in self.transforms:
            if (
                isinstance(transform, CompositeTime)
                and self.get_output_columns(transform)[0] == self.time_column
            ):
                return transform
        return None

    @property
    def time_label(self) -> Hashable | None:
        """The label of the user's time column, or a tuple of those of its parts, from coarse to fine."""
        if transform := self.time_transform:
            return tuple(transform.source_labels[: len(transform.parts)])
        return None if self.time_column is None else self.labels[self.time_column]

    @property
    def leading_time_label(self) -> Hashable | None:
        """The label of the user's time column, or of its coarsest part."""
        return self.time_transform.source_labels[0] if self.time_transform else self.time_label

    @property
    def output_columns(self) -> set[int]:
        """The indices in `codecs` of the columns that the user's table does not have."""
        return {column for transform in self.transforms for column in self.get_output_columns(transform)}

    def get_output_columns(self, transform: ColumnTransform) -> list[int]:
        """Return the indices in `codecs` of the outputs of `transform`."""
        return list(map(self.labels.index, transform.output_labels))

    def find_transform(self, user_label: Hashable) -> ColumnTransform | None:
        """Return the transform that has the column `user_label` as a source, if there is one."""
        return next(
            (transform for transform in self.transforms if user_label in transform.source_labels), None
        )

    def get_modeled_columns(self, user_labels: Sequence[Hashable]) -> list[int]:
        """Return the indices in `codecs` of the columns that represent the user's columns `user_labels`."""
        columns_by_label = {label: [column] for column, label in enumerate(self.labels)}
        for transform in self.transforms:
            columns_by_label |= dict.fromkeys(transform.source_labels, self.get_output_columns(transform))
        return [column for label in user_labels for column in columns_by_label[label]]

    def restore_user_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Convert a `frame` of all modeled columns to the user's columns."""
        return invert_transforms(self.transforms, frame, self.all_user_labels)

    @property
    def has_key(self) -> bool:
        return bool(self.key_codecs)

    def get_identifier(self, position: int) -> IdentifierCodec:
        """Return the codec of the key or identifier at `position` among all columns."""
        if position in self.key_positions:
            return self.key_codecs[self.key_positions.index(position)]
        codec = self.codecs[self.column_positions.index(position)]
        assert isinstance(codec, IdentifierCodec)
        return codec

    def build_frame(self, columns_by_position: dict[int, pd.Series], row_count: int) -> pd.DataFrame:
        """Return the columns under their original labels, in the order of `columns_by_position`."""
        frame = pd.DataFrame(columns_by_position, index=pd.RangeIndex(row_count))
        labels = [unpack_scalar(self.packed_labels[position]) for position in columns_by_position]
        frame.columns = make_column_index(labels, list(map(unpack_scalar, self.level_names)))
        return frame

    def generate_keys(self, entity_count: int, seed: int, first_entity: int) -> list[pd.Series]:
        serials = first_entity + np.arange(entity_count)
        return [codec.generate_ids(serials, derive_seed(codec, seed)) for codec in self.key_codecs]


def derive_seed(codec: ColumnCodec, seed: int) -> int:
    """Return a seed that differs between columns."""
    return (int(seed) % 2**64) << 32 | zlib.crc32(codec.name.encode(errors="replace"))
