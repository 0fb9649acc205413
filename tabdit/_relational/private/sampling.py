"""Sample a database from the private models of its tables."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from tabdit._data.database_schema import ForeignKey
from tabdit._data.inputs import select_columns
from tabdit._relational.keys import list_modeled_labels, list_unique_keys
from tabdit._relational.private.frames import add_owner_column, list_public_keys, name_public_rows
from tabdit._relational.private.schema import get_owner_key
from tabdit._relational.rows import TableRows
from tabdit._relational.sampling import DatabaseSampler
from tabdit._relational.spec import DatabaseSpec, TableSpec
from tabdit._relational.table_codecs import OWNER_LABEL
from tabdit._sampling.conditions import parse_where
from tabdit._sampling.generation import SamplingOptions
from tabdit._sampling.table_sampler import TableSampler
from tabdit._schema.transforms.frames import split_columns


class PrivateDatabaseSampler(DatabaseSampler):
    """Each table has one partition, whose model is the child's model of its private fit."""

    def __init__(self, spec: DatabaseSpec, models: Any, scale: float, seed: int) -> None:
        super().__init__(spec, models, scale, seed)
        self._modeled_frames: dict[str, pd.DataFrame] = {}

    def _sample_frame(self, spec: TableSpec) -> pd.DataFrame:
        """Return the modeled columns, and the position of each row's owner if it has one."""
        (partition,) = spec.partitions
        parents_or_n: Any = self._scale_row_count(partition)
        if partition.owner is not None:
            parent = self._modeled_frames[partition.owner.parent]
            parents_or_n = add_owner_column(parent, np.arange(len(parent)))
        if spec.schema is None:
            return pd.DataFrame(index=pd.RangeIndex(parents_or_n))
        models = {spec.schema.child.name: self._models[partition.model_name]}
        options = SamplingOptions(self._derive_seed(spec.name))
        return TableSampler(spec.schema, models, options, parse_where(spec.schema, None), None).sample_table(
            parents_or_n
        )

    def _find_public_rows(self, spec: TableSpec, key: ForeignKey, names: pd.Series) -> np.ndarray:
        """Return the (rows,) targets that `names` state. The placeholder of rare ones is any target."""
        row_count = len(self._tables[key.parent].cells)
        rows = name_public_rows(row_count).get_indexer(names)
        is_required = any(
            {*key.columns} & {*labels} for labels in list_unique_keys(self._spec.schema, spec.name)
        )
        dtype = spec.dtypes[spec.labels.index(key.columns[0])]
        is_drawn = (rows < 0) & (
            names.notna().to_numpy() | is_required | dtype.name.startswith(("int", "uint"))
        )
        if row_count:
            rows[is_drawn] = self._rng.integers(row_count, size=is_drawn.sum())
        return rows

    def _sample_table(self, spec: TableSpec) -> TableRows:
        frame = self._sample_frame(spec)
        modeled_columns = split_columns(frame)
        parent_rows = {}
        if (owner := get_owner_key(spec)) is not None:
            parent_rows[owner] = modeled_columns.pop(OWNER_LABEL).to_numpy()
        for key in list_public_keys(spec):
            parent_rows[key] = self._find_public_rows(spec, key, modeled_columns[key.columns[0]])
        labels: list[Hashable] = list_modeled_labels(self._spec.schema, spec)
        columns = {label: modeled_columns[label] for label in labels}
        # The only cell of a row is its position in `frame`, which tells the rows that are kept.
        table = self._add_keys(spec, np.arange(len(frame))[:, None], columns, parent_rows)
        kept_frame = select_columns(frame, list(modeled_columns)).iloc[table.cells[:, 0]]
        self._modeled_frames[spec.name] = kept_frame.reset_index(drop=True)
        return table
