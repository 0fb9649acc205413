"""Find the column transforms of both tables, and apply them to the training rows."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from tabdit._data.column_profile import ColumnProfile
from tabdit._data.entity_index import EntityIndex
from tabdit._data.inputs import LinkedTables, select_columns
from tabdit._data.scalars import PackedScalar, pack_scalar
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.row_blocks import RowBlocks
from tabdit._schema.builder import assign_row_blocks
from tabdit._schema.codec_fitter import CodecFitter
from tabdit._schema.identifiers.person_units import find_person_units
from tabdit._schema.schema import Schema
from tabdit._schema.transforms.base import ColumnFit, TransformRequest
from tabdit._schema.transforms.frames import apply_transforms, split_columns
from tabdit._schema.transforms.registry import TRANSFORM_FINDERS, ColumnTransform


@dataclass
class _TrialFitter:
    """Fits single columns of one table, with the privacy units that the final fit uses."""

    table_name: str
    entity_indices: np.ndarray  # (rows,)
    keys: pd.DataFrame
    policy: PrivacyPolicy
    is_series: bool
    get_person_units: Callable[[], np.ndarray | None]  # returns (rows,) privacy units, if persons recur
    make_value_units: Callable[[np.ndarray], RowBlocks | None] | None = None

    def _make_fitter(self, values: pd.Series, declared_type: str | None) -> CodecFitter:
        frame = values.to_frame().set_axis(pd.Index([values.name], dtype=object, tupleize_cols=False), axis=1)
        column_types = {values.name: declared_type} if declared_type else {}
        fitter = CodecFitter(
            frame, self.table_name, self.entity_indices, self.keys, column_types, self.policy
        )
        lengths = np.bincount(self.entity_indices)
        if (person_units := self.get_person_units()) is not None:
            fitter.privacy_units = person_units
        elif self.is_series and self.policy.should_use_row_blocks(lengths):
            row_order = np.argsort(self.entity_indices, kind="stable")
            fitter.set_row_blocks(assign_row_blocks(lengths, row_order, self.policy))
        if self.make_value_units is not None:
            fitter.row_blocks = self.make_value_units(fitter.privacy_units)
        return fitter

    def make_profile(self, values: pd.Series) -> ColumnProfile:
        return self._make_fitter(values, None).make_profile(0)

    def fit_column(self, values: pd.Series, declared_type: str | None) -> ColumnFit:
        fitter = self._make_fitter(values, declared_type)
        with warnings.catch_warnings(record=True) as deferred_warnings:
            warnings.simplefilter("always")
            codec = fitter.fit_column(0)
        return ColumnFit(codec, fitter.cells[:, 0], deferred_warnings)


def _find_table_transforms(
    frame: pd.DataFrame,
    fitter: _TrialFitter,
    column_types: Mapping[Any, str],
    time_labels: list[Hashable],
    *,
    is_time_inferred: bool,
) -> tuple[ColumnTransform, ...]:
    used_labels = {*frame, *fitter.keys}

    def make_label(source_label: Hashable, name: str) -> PackedScalar:
        is_multi_level = frame.columns.nlevels > 1 and isinstance(source_label, tuple)
        label = (*source_label[:-1], name) if is_multi_level else name  # type: ignore[index]
        return make_label(source_label, f"{name}_") if label in used_labels else pack_scalar(label)

    table_name = fitter.table_name
    request = TransformRequest(
        table_name,
        split_columns(frame),
        {label: column_types.get((table_name, label), column_types.get(label)) for label in frame},
        fitter.entity_indices,
        time_labels,
        is_time_inferred,
        fitter.make_profile,
        fitter.fit_column,
        make_label,
    )
    transforms: list[ColumnTransform] = []
    for find_transforms in TRANSFORM_FINDERS:
        for transform in find_transforms(request):
            transforms.append(transform)
            for label in transform.source_labels:
                del request.columns[label]
    return tuple(transforms)


@dataclass
class TableTransforms:
    """The transforms of both tables, which also translate the arguments that name the user's columns."""

    user_tables: LinkedTables
    child: tuple[ColumnTransform, ...] = ()
    parent: tuple[ColumnTransform, ...] = ()

    def transform_tables(self) -> LinkedTables:
        tables = self.user_tables
        key_labels = list(tables.keys)
        if self.child:
            full_child = apply_transforms(self.child, tables.full_child, tables.entity_indices)
            child = select_columns(full_child, [label for label in full_child if label not in key_labels])
            tables = replace(tables, child=child, full_child=full_child)
        if self.parent:
            full_parent = apply_transforms(self.parent, tables.full_parent, np.arange(len(tables.keys)))
            parent = select_columns(full_parent, [label for label in full_parent if label not in key_labels])
            tables = replace(tables, parent=parent, full_parent=full_parent)
        return tables

    def translate_time(self, time_label: Hashable) -> Hashable:
        """Return the label of the modeled column that holds the user's column `time_label`."""
        for transform in self.child:
            if time_label in transform.source_labels:
                return transform.output_labels[0]
        return time_label

    def translate_column_types(self, column_types: Mapping[Any, str]) -> dict[Any, str]:
        """Return `column_types` with the types that the outputs of the transforms require."""
        translated = dict(column_types)
        for transform in (*self.child, *self.parent):
            for label, column_type in zip(transform.output_labels, transform.output_types, strict=True):
                if column_type:
                    translated[transform.table_name, label] = column_type
        return translated

    def attach_to_schema(self, schema: Schema) -> Schema:
        tables = self.user_tables
        transforms_and_labels = {
            tables.child_name: (self.child, tables.full_child.columns),
            tables.parent_name: (self.parent, tables.parent_labels),
        }
        table_schemas = []
        for table in schema.tables:
            transforms, labels = transforms_and_labels[table.name]
            packed_labels = tuple(map(pack_scalar, labels)) if transforms else ()
            table_schemas.append(
                structs.replace(table, transforms=transforms, packed_user_labels=packed_labels)
            )
        return structs.replace(schema, tables=tuple(table_schemas))


def find_table_transforms(
    tables: LinkedTables,
    time_labels: list[Hashable],
    column_types: Mapping[Any, str],
    policy: PrivacyPolicy,
    entity_index: EntityIndex | None,
    *,
    is_time_inferred: bool,
) -> TableTransforms:
    """Search `tables`, whose child rows are a subsample if there is an `entity_index`."""
    has_key = tables.keys.shape[1] > 0
    is_single_series = bool(time_labels) and not has_key
    is_series = has_key or is_single_series
    get_persons = cache(
        lambda: find_person_units(tables, column_types, policy, entity_index, is_series=is_series)
    )
    child_fitter = _TrialFitter(
        tables.child_name,
        np.zeros_like(tables.entity_indices) if is_single_series else tables.entity_indices,
        tables.keys,
        policy,
        is_series=is_series,
        get_person_units=lambda: persons.row_units if (persons := get_persons()) else None,
        make_value_units=tables.make_value_units,
    )
    parent_fitter = _TrialFitter(
        tables.parent_name,
        np.arange(len(tables.keys)),
        tables.keys,
        policy,
        is_series=False,
        get_person_units=lambda: persons.entity_units if (persons := get_persons()) else None,
    )
    return TableTransforms(
        tables,
        _find_table_transforms(
            tables.child,
            child_fitter,
            column_types,
            time_labels,
            is_time_inferred=is_time_inferred and has_key,
        ),
        _find_table_transforms(tables.parent, parent_fitter, column_types, [], is_time_inferred=False),
    )
