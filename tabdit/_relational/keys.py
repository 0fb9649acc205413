"""Fit and generate the key columns of a table, and keep its keys unique."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from tabdit._codecs import fit_codec
from tabdit._codecs.identifier import fit_identifier_codec
from tabdit._data.column_profile import ColumnProfile, factorize_column
from tabdit._data.database_schema import DatabaseSchema, ForeignKey
from tabdit._data.dtypes import DtypeSpec
from tabdit._data.key_matching import factorize_rows
from tabdit._data.keys import try_cast_losslessly
from tabdit._relational.rows import TableRows
from tabdit._relational.spec import KeyColumn, TableSpec
from tabdit._relational.units import TableUnits
from tabdit._schema.table_schema import derive_seed

type Columns = Mapping[Hashable, pd.Series]


def join_columns(columns: Columns, labels: Iterable[Hashable]) -> pd.DataFrame:
    """Return the columns `labels` as a frame whose labels are their positions."""
    return pd.DataFrame({position: columns[label] for position, label in enumerate(labels)})


def list_unique_keys(schema: DatabaseSchema, name: str) -> list[list[Hashable]]:
    """Return the primary key of table `name`, and the other columns that foreign keys reference."""
    keys = [schema.get_primary_key(name), *(key.parent_columns for key in schema.get_referencing_keys(name))]
    return [list(labels) for labels in dict.fromkeys(map(tuple, keys)) if labels]


def list_inherited_labels(schema: DatabaseSchema, name: str) -> list[Hashable]:
    """Return the columns of table `name` whose values are those of the rows that it references."""
    unique_labels = [label for labels in list_unique_keys(schema, name) for label in labels]
    return [
        label
        for key in schema.get_foreign_keys(name)
        for label in key.columns
        if not (key.is_self_reference and label in unique_labels)
    ]


def list_modeled_labels(schema: DatabaseSchema, spec: TableSpec) -> list[Hashable]:
    """Return the columns that are neither inherited nor generated."""
    labels = spec.labels
    key_labels = list_inherited_labels(schema, spec.name) + [
        labels[column.position] for column in spec.key_columns
    ]
    return [label for label in labels if label not in key_labels]


def _count_within_scopes(columns: Columns, scope_labels: list[Hashable], name: str) -> np.ndarray:
    scopes = factorize_rows(join_columns(columns, scope_labels), name)
    return pd.Series(scopes).groupby(scopes).cumcount().to_numpy()


def _fit_counter(spec: TableSpec, columns: Columns, label: Hashable, key: list[Hashable]) -> KeyColumn | None:
    """Return the column `label` as a counter, if it numbers the rows that agree in the rest of `key`."""
    values = columns[label]
    if not pd.api.types.is_integer_dtype(values.dtype) or values.isna().any() or values.min() not in (0, 1):
        return None
    scope_labels = [other for other in key if other != label]
    counts = _count_within_scopes(columns, scope_labels, spec.name) + int(values.min())
    # The key is unique, so only consecutive values have this sum.
    if counts.sum() != values.to_numpy(float).sum():
        return None
    scope_positions = tuple(map(spec.labels.index, scope_labels))
    return KeyColumn(spec.labels.index(label), None, int(values.min()), scope_positions)


def _has_private_values(values: pd.Series, name: str, units: TableUnits) -> bool:
    """Return whether a model of the column would give placeholders or surrogates instead of its values."""
    row_units = units.base_units
    profile = ColumnProfile(values, name, *factorize_column(values, name), row_units, row_units, units.policy)
    metadata = fit_codec(profile, None).metadata
    return metadata.kind == "identifier" or (metadata.kind == "category" and not profile.is_mostly_common)


def fit_key_columns(
    spec: TableSpec, schema: DatabaseSchema, columns: Columns, units: TableUnits
) -> tuple[KeyColumn, ...]:
    """Return at most one generated column for each unique key. The other parts of a key are modeled."""
    inherited_labels = list_inherited_labels(schema, spec.name)
    key_columns: dict[Hashable, KeyColumn] = {}
    for key in sorted(list_unique_keys(schema, spec.name), key=len):
        own_labels = [label for label in reversed(key) if label not in inherited_labels]
        if not own_labels or any(label in key_columns for label in key):
            continue
        if len(key) > 1:
            counters = ((label, _fit_counter(spec, columns, label, key)) for label in own_labels)
            if counter := next(((label, column) for label, column in counters if column), None):
                key_columns.update([counter])
                continue
            own_labels = [
                label for label in own_labels if _has_private_values(columns[label], spec.name, units)
            ]
        if own_labels:
            label = max(own_labels, key=lambda label: columns[label].nunique())
            profile = ColumnProfile.from_entity_values(columns[label], spec.name, units.policy)
            key_columns[label] = KeyColumn(
                spec.labels.index(label), fit_identifier_codec(profile, is_unique=True)
            )
    return tuple(key_columns.values())


def build_column(values: pd.Series, rows: np.ndarray, dtype: DtypeSpec, table_name: str) -> pd.Series:
    """Return `values[rows]`, missing where the (rows,) index is -1, in `dtype` if that changes no value."""
    codes, distinct_values = factorize_column(values, table_name)
    if DtypeSpec.from_series(try_cast_losslessly(distinct_values, dtype)).name != dtype.name:
        dtype = DtypeSpec.from_series(values)
    return dtype.build_series(distinct_values, np.append(codes, -1)[rows])


def copy_foreign_keys(
    tables: Mapping[str, TableRows], spec: TableSpec, parent_rows: Mapping[ForeignKey, np.ndarray]
) -> dict[Hashable, pd.Series]:
    """Return the columns of the keys of the (rows,) `parent_rows`, with missing values for -1.

    A column of several keys has the value of the first one that is not null.
    """
    sources: dict[Hashable, list[tuple[pd.Series, np.ndarray]]] = {}
    for key, rows in parent_rows.items():
        for label, parent_label in zip(key.columns, key.parent_columns, strict=True):
            sources.setdefault(label, []).append((tables[key.parent].columns[parent_label], rows))
    columns = {}
    for label, ((values, rows), *other_sources) in sources.items():
        for other_values, other_rows in other_sources:
            is_filled = (rows < 0) & (other_rows >= 0)
            if is_filled.any():
                rows = np.where(is_filled, len(values) + other_rows, rows)
                values = pd.concat([values, other_values], ignore_index=True)
        columns[label] = build_column(values, rows, spec.dtypes[spec.labels.index(label)], spec.name)
    return columns


def generate_key_columns(
    spec: TableSpec, columns: dict[Hashable, pd.Series], row_count: int, seed: int
) -> None:
    """Add the generated key columns to `columns`, which has all others except those of self-references."""
    labels = spec.labels
    rows = np.arange(row_count)
    for column in spec.key_columns:
        if column.codec is not None:
            values = column.codec.generate_ids(rows, derive_seed(column.codec, seed))
        else:
            scope_labels = [labels[position] for position in column.scope_positions]
            counts = _count_within_scopes(columns, scope_labels, spec.name) + column.first_count
            values = build_column(pd.Series(counts), rows, spec.dtypes[column.position], spec.name)
        columns[labels[column.position]] = values


def find_valid_rows(schema: DatabaseSchema, name: str, columns: Columns, row_count: int) -> np.ndarray:
    """Return the (rows,) mask of the rows that have a primary key, and repeat no unique key."""
    is_valid = np.ones(row_count, bool)
    for labels in list_unique_keys(schema, name):
        codes = factorize_rows(join_columns(columns, labels), name)
        is_nullable = labels != schema.get_primary_key(name)
        is_valid &= np.where(codes < 0, is_nullable, ~pd.Index(codes).duplicated())
    return is_valid
