"""Protect identifiers across columns: references to them, and personal values among categories."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs import ColumnCodec
from tabdit._codecs.categorical import CategoricalCodec
from tabdit._codecs.identifier import IdentifierCodec
from tabdit._codecs.recognition import is_text_identifier
from tabdit._codecs.surrogate import SurrogateCodec
from tabdit._data.column_profile import ColumnProfile
from tabdit._data.entity_index import EntityIndex
from tabdit._data.scalars import unpack_scalar
from tabdit._schema.builder import SchemaBuilder
from tabdit._schema.identifiers.quantity_search import find_quantity_columns
from tabdit._schema.identifiers.reference_search import (
    IdColumn,
    find_targets,
    fit_reference,
    normalize_values,
)
from tabdit._schema.identifiers.structure_search import fit_structure
from tabdit._schema.identifiers.surrogates import SurrogateRegistry, has_public_categories
from tabdit._schema.references import Reference, ReferenceScope
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema

_MIN_SHARED_VALUE_COUNT = 3
_MIN_SHARED_VALUE_FRACTION = 0.2  # of a column's distinct values
_MIN_PUBLIC_ROW_FRACTION = 0.02  # for a referring column to count as mixed
_MIN_RARE_REFERENCE_FRACTION = 0.5  # of the rare values, for the placeholder to be a reference
_MAX_UNIQUE_MEAN_SUPPORT = 1.5


class IdentifierProtector:
    """Call `retype_columns`, then `replace_categories` once the codecs are final, then `protect_schema`."""

    def __init__(self, builder: SchemaBuilder, entity_index: EntityIndex | None = None) -> None:
        self._builder = builder
        self._child_name = builder.child_fitter.table_name
        self._fitters = {
            fitter.table_name: fitter for fitter in (builder.parent_fitter, builder.child_fitter)
        }
        self._restore_quantities()
        self._columns = [*self._list_key_columns(), *self._list_other_columns()]
        if entity_index is not None:
            self._scan_targets(entity_index)
        self._targets = find_targets(
            column for column in self._columns if column.is_protected or not column.is_declared
        )
        self._stored_codecs: dict[tuple[str, int], SurrogateCodec | IdentifierCodec] = {}
        self._partial_references: list[tuple[str, Reference]] = []

    def _restore_quantities(self) -> None:
        builder = self._builder
        parent_order = np.arange(len(builder.parent_fitter.frame))
        for fitter, order in (
            (builder.parent_fitter, parent_order),
            (builder.child_fitter, builder.row_order),
        ):
            for index in find_quantity_columns(fitter, order):
                fitter.declare_type(index, "number")

    def _list_key_columns(self) -> list[IdColumn]:
        tables = self._builder.linked_tables
        columns = []
        for label, profile in zip(tables.keys, self._builder.make_key_profiles(), strict=True):
            # A part of a composite key that repeats, such as a year, identifies no entity.
            is_unique = len(profile.distinct_values) == len(tables.keys)
            if is_unique and (values := normalize_values(profile)) is not None:
                position = list(tables.parent_labels).index(label)
                columns.append(IdColumn(None, position, profile, values, is_parent=True, is_protected=True))
        return columns

    def _list_other_columns(self) -> list[IdColumn]:
        tables = self._builder.linked_tables
        columns = []
        for fitter in self._fitters.values():
            is_parent = fitter is self._builder.parent_fitter
            labels = list(tables.parent_labels if is_parent else tables.full_child)
            for index, (label, codec) in enumerate(zip(fitter.frame, fitter.codecs, strict=True)):
                kind = codec.metadata.kind
                if kind in ("time", "duration") or (not is_parent and index == self._builder.time_column):
                    continue
                profile = fitter.make_profile(index)
                if len(profile.distinct_values) and (values := normalize_values(profile)) is not None:
                    column = IdColumn(
                        index,
                        labels.index(label),
                        profile,
                        values,
                        is_parent=is_parent,
                        is_protected=kind == "identifier",
                        # The common values of declared free text are kept, unless they are personal.
                        is_declared=fitter.declared_types[index] not in (None, "text"),
                    )
                    columns.append(column)
        return columns

    def _scan_targets(self, entity_index: EntityIndex) -> None:
        """Extend the domain of each child identifier by its relevant values outside the subsample."""
        targets = [column for column in self._columns if not column.is_parent and column.is_protected]
        if targets and len(self._columns) > 1:
            for chunk in entity_index.iter_chunks():
                for target in targets:
                    self._scan_target_values(target, chunk.frame.iloc[:, target.index])
        for target in targets:
            target.invalidate_domain()
            if target.profile.support.mean() < _MAX_UNIQUE_MEAN_SUPPORT:
                target.scale = entity_index.lengths.sum() / len(target.profile.codes)

    def _scan_target_values(self, target: IdColumn, chunk_values: pd.Series) -> None:
        """Record the extremes of `chunk_values`, and those that another column has."""
        profile = ColumnProfile.from_entity_values(chunk_values, target.table_name, target.profile.policy)
        values = normalize_values(profile)
        if values is None or not len(values) or (values.dtype.kind in "iu") != target.is_integer:
            return
        is_relevant = np.zeros(len(values), bool)
        is_relevant[[values.argmin(), values.argmax()]] = True
        for column in self._columns:
            if column is not target and column.is_integer == target.is_integer:
                is_relevant |= column.domain.get_indexer(values) >= 0
        target.other_values.append(values[is_relevant])

    def _get_codec(self, column: IdColumn) -> ColumnCodec | None:
        """Return the current codec of `column`, or None for a key."""
        if column.index is None:
            return None
        return self._fitters[column.table_name].codecs_by_index[column.index]

    def _find_shared_texts(self, column: IdColumn) -> dict[IdColumn, pd.Index]:
        """Return the texts of `column` that each other protected column has."""
        min_column_count = max(_MIN_SHARED_VALUE_COUNT, _MIN_SHARED_VALUE_FRACTION * len(column.values))
        shared_texts = {}
        for target in self._columns:
            if target.is_protected and target is not column and target not in self._targets:
                texts = target.rare_texts[target.rare_texts.isin(column.values)]
                min_count = 1 if target.index is None else min_column_count
                if len(texts) >= min_count:
                    shared_texts[target] = texts
        return shared_texts

    def _find_protected_texts(self, column: IdColumn) -> pd.Index:
        return pd.Index([], dtype=object).append(list(self._find_shared_texts(column).values()))

    def retype_columns(self) -> None:
        """Declare references as identifiers, and mixes of personal and public values as categories."""
        for column in self._columns:
            if column.index is None or column.is_declared:
                continue
            fitter = self._fitters[column.table_name]
            is_identifier = column.is_protected or column in self._targets
            if is_identifier and column not in self._targets.values() and self._is_mixed(column):
                self._targets.pop(column, None)
                column.is_protected = False
                fitter.declare_type(column.index, "category")
            elif column in self._targets:
                fitter.declare_type(column.index, "identifier")

    def _is_mixed(self, column: IdColumn) -> bool:
        profile = column.profile
        assert column.index is not None
        is_declared_text = self._fitters[column.table_name].declared_types[column.index] == "text"
        if is_declared_text and profile.is_mostly_common and not is_text_identifier(profile):
            return True
        protected_texts = self._find_protected_texts(column)
        if column not in self._targets:
            return has_public_categories(profile, protected_texts)
        is_public = ~column.values.isin(self._targets[column].domain) & profile.is_common
        if profile.row_counts[is_public].sum() < _MIN_PUBLIC_ROW_FRACTION * profile.row_counts.sum():
            return False
        return profile.inferred_type == "string" and len(protected_texts) > 0

    def replace_categories(self) -> None:
        """Reorder the codes of categorical columns with personal values, and prepare their stored codecs."""
        registry = SurrogateRegistry()
        for column in self._columns:
            codec = self._get_codec(column)
            is_released = column.is_declared and column.profile.policy.releases_all_values
            if column.index is None or is_released or not isinstance(codec, CategoricalCodec):
                continue
            codecs = registry.protect_categories(
                codec, column.profile, self._find_protected_texts(column), is_declared=column.is_declared
            )
            if codecs is None:
                continue
            training_codec, stored_codec = codecs
            self._fitters[column.table_name].set_codec(column.index, training_codec, column.profile)
            self._stored_codecs[column.table_name, column.index] = stored_codec
            if not column.is_declared:
                self._add_partial_reference(column, training_codec)

    def _add_partial_reference(self, column: IdColumn, codec: CategoricalCodec) -> None:
        shared_texts = self._find_shared_texts(column)
        if not shared_texts:
            return
        target = max(shared_texts, key=lambda target: len(shared_texts[target]))
        categories = pd.Index([unpack_scalar(packed) for packed in codec.categories], dtype=object)
        codes = np.flatnonzero(categories.isin(target.domain)).tolist()
        rare_values = column.values[~column.values.isin(categories)]
        if len(rare_values) and rare_values.isin(target.domain).mean() >= _MIN_RARE_REFERENCE_FRACTION:
            placeholder_code = len(categories)
            codes.append(placeholder_code)
        reference = fit_reference(column, target, self._choose_scope(column, target))
        self._partial_references.append((column.table_name, replace(reference, codes=tuple(codes))))

    def _choose_scope(self, column: IdColumn, target: IdColumn) -> ReferenceScope:
        codec = self._get_codec(target)
        if isinstance(codec, IdentifierCodec) and codec.pool_size:
            return "pool"
        is_per_entity = isinstance(codec, IdentifierCodec) and codec.is_constant_per_entity
        if target.is_parent or column.is_parent or is_per_entity or not self._builder.is_series:
            return "entity"
        return "row"

    def protect_schema(self, schema: Schema, row_count: int) -> Schema:
        """Return `schema` with the references and the structure of identifiers, and no personal value."""
        references = list(self._partial_references)
        for column, target in self._targets.items():
            if target.index is None or isinstance(self._get_codec(target), IdentifierCodec):
                reference = fit_reference(column, target, self._choose_scope(column, target))
                references.append((column.table_name, reference))

        target_positions = {
            reference.target_position
            for _, reference in references
            if reference.target_table == self._child_name
        }
        for column in self._columns:
            codec = self._get_codec(column)
            if not column.is_parent and column.index is not None and isinstance(codec, IdentifierCodec):
                is_linked = column in self._targets or column.position in target_positions
                self._stored_codecs[column.table_name, column.index] = fit_structure(
                    codec, column.profile, self._builder, row_count, is_linked=is_linked
                )
        tables = tuple(self._protect_table(table, references) for table in schema.tables)
        return replace(schema, tables=tables)

    def _protect_table(self, table: TableSchema, references: list[tuple[str, Reference]]) -> TableSchema:
        codecs = tuple(
            self._stored_codecs.get((table.name, index), codec) for index, codec in enumerate(table.codecs)
        )
        table_references = tuple(reference for name, reference in references if name == table.name)
        return replace(table, codecs=codecs, references=table_references)
