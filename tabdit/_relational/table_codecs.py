"""Convert the modeled columns of one table of a database to cells, and back."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tabdit._data.encoded import EncodedTable
from tabdit._data.inputs import LinkedTables
from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import ParentRows
from tabdit._relational.keys import Columns, join_columns
from tabdit._relational.rows import TableRows
from tabdit._relational.spec import TableSpec
from tabdit._relational.units import TableUnits
from tabdit._schema.inference import infer_linked_schema
from tabdit._schema.schema import Schema
from tabdit._schema.transforms.frames import split_columns

OWNER_LABEL = "(owner)"
# No integer column is mistaken for a reference to keys that start here.
_FIRST_SURROGATE_KEY = 2**62


def make_owner_keys(spec: TableSpec, tables: Mapping[str, TableRows], owner_count: int) -> pd.DataFrame:
    """Return the (owners, 1) keys of the series of table `spec`, which its other columns may refer to."""
    if not spec.has_owner_keys:
        return pd.DataFrame({OWNER_LABEL: _FIRST_SURROGATE_KEY + np.arange(owner_count)})
    key = spec.foreign_keys[0]
    return pd.DataFrame({OWNER_LABEL: tables[key.parent].columns[key.parent_columns[0]]})


def build_frame(columns: Columns) -> pd.DataFrame:
    frame = join_columns(columns, columns)
    return frame.set_axis(pd.Index(list(columns), dtype=object, tupleize_cols=False), axis=1)


def fit_table_codecs(
    name: str,
    columns: Columns,
    owners: tuple[pd.DataFrame, np.ndarray] | None,
    units: TableUnits,
    column_types: Mapping[Any, str],
    time_labels: list[Hashable] | None,
) -> tuple[Schema, EncodedTable]:
    """Return the schema of the modeled `columns`, and their cells in series order.

    `owners` holds the result of `make_owner_keys` and each row's (rows,) index into it, or is None for rows
    that form no series. With `time_labels=None` the time column is inferred, and with [] there is none.
    """
    frame = build_frame(columns)
    keys = pd.DataFrame(index=frame.index)
    owner_indices = np.arange(len(frame))
    full_frame = frame
    if owners is not None:
        keys, owner_indices = owners
        row_keys = keys[OWNER_LABEL].iloc[owner_indices].reset_index(drop=True)
        full_frame = build_frame({OWNER_LABEL: row_keys, **columns})
    tables = LinkedTables(
        child=frame,
        parent=pd.DataFrame(index=keys.index),
        keys=keys,
        entity_indices=owner_indices,
        full_child=full_frame,
        full_parent=None,
        child_name=name,
        parent_name=f"owner of {name}",
        # Among independent rows, the rows of one person are still merged into one unit.
        row_units=None if owners is None else units.base_units,
        make_value_units=units.make_joint_units,
    )
    labels = [*columns, *((name, label) for label in columns)]
    table_types = {label: column_type for label, column_type in column_types.items() if label in labels}
    with warnings.catch_warnings():
        # This warning explains row blocks, which a database does not use.
        warnings.filterwarnings("ignore", "Table .* has few series")
        return infer_linked_schema(
            tables, time_labels or [], table_types, units.policy, is_time_inferred=time_labels is None
        )


def decode_table_cells(
    spec: TableSpec, tables: Mapping[str, TableRows], lengths: np.ndarray, cells: np.ndarray, seed: int
) -> dict[Hashable, pd.Series]:
    """Return the user's modeled columns for the (rows, columns) `cells` of series of (owners,) `lengths`."""
    schema = spec.schema
    if schema is None:
        return {}
    if schema.child.has_key:
        keys = make_owner_keys(spec, tables, len(lengths))
        reference_targets = {0: keys[OWNER_LABEL]}
    else:
        lengths = np.ones(len(cells), np.int64)
        keys = pd.DataFrame(index=pd.RangeIndex(len(cells)))
        reference_targets = {}
    owners = ParentRows(keys, np.zeros((len(keys), 0), np.int64), np.arange(len(keys)), reference_targets)
    frame = decode_child_table(schema, owners, lengths, cells[:, : len(schema.child.codecs)], seed)
    user_frame = schema.child.restore_user_columns(frame)
    columns = dict(zip(schema.child.all_user_labels, split_columns(user_frame).values(), strict=True))
    return {label: columns[label] for label in schema.child.user_labels}
