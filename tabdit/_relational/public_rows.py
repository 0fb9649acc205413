"""Store a public table in a model file, and restore it."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from tabdit._data.column_profile import factorize_column
from tabdit._data.dtypes import to_base_dtype, to_object_series
from tabdit._data.scalars import pack_scalar, unpack_scalar
from tabdit._relational.rows import TableRows
from tabdit._relational.spec import PublicRows, TableSpec


def pack_public_rows(table: TableRows) -> PublicRows:
    all_values = []
    all_codes = []
    for values in table.columns.values():
        if isinstance(values.dtype, pd.CategoricalDtype):
            codes = values.cat.codes
            distinct_values = to_base_dtype(pd.Series(values.cat.categories))
        else:
            codes, distinct_values = factorize_column(values, table.spec.name)
        all_values.append(tuple(map(pack_scalar, distinct_values.tolist())))
        all_codes.append(tuple(codes.tolist()))
    cells = tuple(map(tuple, table.cells.T.tolist()))
    return PublicRows(tuple(all_values), tuple(all_codes), cells, len(table.cells))


def unpack_public_rows(spec: TableSpec, rows: PublicRows) -> tuple[dict[Hashable, pd.Series], np.ndarray]:
    """Return the user's columns by label, and the (rows, columns) cells."""
    columns = {}
    for label, dtype, values, codes in zip(
        spec.labels, spec.dtypes, rows.distinct_values, rows.codes, strict=True
    ):
        distinct_values = to_object_series(list(map(unpack_scalar, values)))
        columns[label] = dtype.build_series(distinct_values, np.array(codes, np.int64))
    return columns, np.array(rows.cells, np.int64).reshape(len(rows.cells), rows.row_count).T
