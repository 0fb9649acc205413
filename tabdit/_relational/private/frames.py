"""Build the frames of each table's private fit. An entity's rows in them depend on that entity alone."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from tabdit._data.database import Database
from tabdit._data.database_schema import ForeignKey
from tabdit._data.inputs import select_columns
from tabdit._privacy.mechanisms import select_one_row_per_entity
from tabdit._relational.keys import list_modeled_labels
from tabdit._relational.private.schema import get_owner_key
from tabdit._relational.spec import TableSpec
from tabdit._relational.table_codecs import OWNER_LABEL, build_frame

# The prefix keeps a row number of a public table from being read as a quantity.
_ROW_PREFIX = "row "


def list_public_keys(spec: TableSpec) -> list[ForeignKey]:
    """Return the keys to public tables. Each is modeled as a category, under its first column's label."""
    return [key for key in spec.foreign_keys if key != get_owner_key(spec)]


def name_public_rows(row_count: int) -> pd.Index:
    return _ROW_PREFIX + pd.RangeIndex(row_count).astype("str")


def build_modeled_frame(database: Database, spec: TableSpec) -> pd.DataFrame:
    table = database.tables[spec.name]
    columns: dict[Hashable, pd.Series] = {
        label: select_columns(table, [label]).iloc[:, 0]
        for label in list_modeled_labels(database.schema, spec)
    }
    for key in list_public_keys(spec):
        names = name_public_rows(len(database.tables[key.parent]))
        columns[key.columns[0]] = pd.Series(names.array.take(database.parent_indices[key], allow_fill=True))
    return build_frame(columns).reindex(table.index)


def add_owner_column(frame: pd.DataFrame, owners: np.ndarray) -> pd.DataFrame:
    """Return `frame` with the (rows,) `owners` as its key."""
    return pd.concat([pd.DataFrame({OWNER_LABEL: owners}), frame], axis=1)


def _find_entities(database: Database, specs: Mapping[str, TableSpec], name: str) -> np.ndarray:
    """Return the (rows,) entity of each row of table `name`."""
    key = get_owner_key(specs[name])
    if key is None:
        return np.arange(len(database.tables[name]))
    return _find_entities(database, specs, key.parent)[database.parent_indices[key]]


def build_series_frames(
    database: Database, specs: Mapping[str, TableSpec], key: ForeignKey
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the child and the parent of a private fit, whose unit is a parent row: one for each entity."""
    parent_rows = np.sort(select_one_row_per_entity(_find_entities(database, specs, key.parent)))
    parent = build_modeled_frame(database, specs[key.parent])
    owners = database.parent_indices[key]
    child = add_owner_column(build_modeled_frame(database, specs[key.table]), owners)
    return child[np.isin(owners, parent_rows)], add_owner_column(parent, np.arange(len(parent))).iloc[
        parent_rows
    ]
