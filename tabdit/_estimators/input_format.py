"""The form in which `fit` received its tables, which later calls accept and restore."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from msgspec import Struct

from tabdit._data.dtypes import DtypeSpec
from tabdit._data.key_mapping import KeyMapping, restore_parent_keys
from tabdit._data.scalars import PackedScalar, pack_scalar, unpack_scalar
from tabdit._data.table_arguments import (
    TEXT_DTYPE,
    ColumnId,
    FileFormat,
    TableArguments,
    read_table_arguments,
)
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._schema.inference import validate_column_types
from tabdit._schema.schema import Schema


def _get_training_dtypes(schema: Schema) -> dict[ColumnId, DtypeSpec]:
    child = schema.child
    dtypes = {
        (False, label): codec.dtype for label, codec in zip(child.key_labels, child.key_codecs, strict=True)
    }
    for is_parent, table in [(False, child), (True, schema.parent)]:
        for label, codec in zip(table.labels, table.codecs, strict=True):
            dtypes[is_parent, label] = codec.dtype
    return dtypes


def get_declared_dtypes(column_types: Any) -> dict[ColumnId, DtypeSpec]:
    """Return the CSV columns that stay text, because `column_types` says how to parse their numbers."""
    dtypes = {}
    for label, declared_type in validate_column_types(column_types).items():
        if declared_type == "decimal_comma":
            is_qualified = isinstance(label, tuple) and len(label) == 2
            for table_name in [label[0]] if is_qualified else [DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME]:
                dtypes[table_name == DEFAULT_PARENT_NAME, label[1] if is_qualified else label] = TEXT_DTYPE
    return dtypes


class InputFormat(Struct, frozen=True, forbid_unknown_fields=True):
    """It is saved with the model. The schema has the child's key names in both tables."""

    packed_key_mapping: tuple[tuple[PackedScalar, PackedScalar], ...] = ()
    file_formats: dict[str, FileFormat] = {}  # by name, of the tables that were files

    @classmethod
    def from_arguments(cls, arguments: TableArguments) -> "InputFormat":
        pairs = arguments.key_mapping.items()
        return cls(
            tuple((pack_scalar(parent), pack_scalar(child)) for parent, child in pairs),
            arguments.file_formats,
        )

    @property
    def key_mapping(self) -> KeyMapping:
        return {unpack_scalar(parent): unpack_scalar(child) for parent, child in self.packed_key_mapping}

    def get_key(self, schema: Schema) -> Any:
        """Return the `key` argument that describes the training tables."""
        child_labels = schema.child.key_labels
        child_key = child_labels[0] if len(child_labels) == 1 else child_labels or None
        if not self.packed_key_mapping:
            return child_key
        parent_labels = self._get_parent_labels(child_labels)
        parent_key = parent_labels[0] if len(parent_labels) == 1 else parent_labels
        return {DEFAULT_CHILD_NAME: child_key, DEFAULT_PARENT_NAME: parent_key}

    def _get_parent_labels(self, child_labels: list[Any]) -> list[Any]:
        parent_labels = {child: parent for parent, child in self.key_mapping.items()}
        return [parent_labels.get(label, label) for label in child_labels]

    def read_tables(self, schema: Schema, children: Mapping[str, Any], parent: Any) -> list[Any]:
        """Return the `children` and then the `parent`, as tables that match `schema`."""
        arguments = read_table_arguments(
            children,
            {DEFAULT_PARENT_NAME: parent},
            self.get_key(schema),
            dtypes=_get_training_dtypes(schema),
            accepts_child_key=True,
        )
        return list(arguments.tables.values())

    def restore_parent_table(self, parent: pd.DataFrame) -> pd.DataFrame:
        return restore_parent_keys(parent, self.key_mapping)

    def restore_summary(self, summary: pd.DataFrame) -> pd.DataFrame:
        """Return the result of `summarize_columns` with the parent's own key names."""
        is_parent_key = (summary["table"] == DEFAULT_PARENT_NAME) & (summary["type"] == "key")
        if self.packed_key_mapping:
            summary = summary.astype({"column": object})
            summary.loc[is_parent_key, "column"] = self._get_parent_labels(
                summary["column"][is_parent_key].tolist()
            )
        return summary
