"""Encode one table of the real and the synthetic database alike."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tabdit._data.database import Database
from tabdit._data.database_schema import ForeignKey
from tabdit._data.inputs import select_columns
from tabdit._privacy.support import count_support
from tabdit._schema.inference import infer_schema
from tabdit.metrics._comparison import DISPLAY_POLICY, REAL, SYNTHETIC, Column
from tabdit.metrics._features import HIDDEN_LABEL
from tabdit.metrics._inputs import MIN_ENTITY_COUNT, encode_columns
from tabdit.metrics._relational.entities import compute_entity_indices
from tabdit.metrics._report.report import Report, report


@dataclass(frozen=True)
class TablePair:
    """Arrays of shape (rows,) have the real rows first, and then the synthetic ones."""

    name: str
    frames: list[pd.DataFrame]  # by side: without the database's keys, and with `key_label` if there is one
    key_label: str | None  # None if each row is an entity
    time_label: Hashable | None
    column_types: Mapping[Any, str]
    columns: list[Column]  # without identifiers
    sides: np.ndarray  # (rows,)
    entity_indices: np.ndarray  # (rows,) numbered within each side

    @property
    def has_enough_entities(self) -> bool:
        return all(
            self.entity_indices[self.sides == side].max(initial=-1) + 1 >= MIN_ENTITY_COUNT
            for side in (REAL, SYNTHETIC)
        )

    def compute_report(self, rng: np.random.Generator) -> Report:
        """Compare the series of the entities. Both sides are sorted, since a database has no row order."""
        real, synthetic = self.frames
        for column in self.columns:
            if column.name == self.time_label and column.kind != "category":
                synthetic = synthetic.iloc[np.argsort(column.values[len(real) :], kind="stable")]
        return report(
            real,
            synthetic,
            key=self.key_label,
            time=self.time_label,
            column_types=self.column_types,
            random_state=rng,
        )


def _hide_rare_labels(column: Column, real_entities: np.ndarray) -> Column:
    """Replace the label of each category that too few of the (real rows,) entities have."""
    if column.kind != "category":
        return column
    codes = column.codes_with_missing[: len(real_entities)].astype(np.int64)
    support = np.bincount(*count_support(codes, real_entities), minlength=len(column.labels))
    is_shown = DISPLAY_POLICY.select_categories(support)
    labels = [label if is_shown[code] else HIDDEN_LABEL for code, label in enumerate(column.labels[:-1])]
    return replace(column, labels=(*labels, column.labels[-1]))


def encode_table_pair(
    real: Database,
    synthetic: Database,
    name: str,
    path: list[ForeignKey],
    time: Any,
    column_types: Mapping[Any, str],
) -> TablePair:
    """`path` leads to the table's entities. `time` and `column_types` are those of this table."""
    key_labels = real.schema.get_key_columns(name)
    labels = [label for label in real.tables[name] if label not in key_labels]
    frames = [select_columns(database.tables[name], labels) for database in (real, synthetic)]
    entities = [compute_entity_indices(database, name, path) for database in (real, synthetic)]
    real_entity_count = entities[REAL].max(initial=-1) + 1
    key_label = None
    keyed_frames = frames
    if real_entity_count < len(frames[REAL]):
        key_label = "entity" + "_" * max(map(len, map(str, labels)), default=0)
        keyed_frames = [
            frame.assign(**{key_label: keys}) for frame, keys in zip(frames, entities, strict=True)
        ]
    sides = np.repeat([REAL, SYNTHETIC], list(map(len, frames)))
    pair = TablePair(name, keyed_frames, key_label, None, column_types, [], sides, np.concatenate(entities))
    if not labels or not all(map(len, frames)):
        return pair

    schema, _ = infer_schema(
        keyed_frames[REAL],
        None,
        key=key_label,
        time=None if key_label is None or time in key_labels else time,
        column_types=column_types,
        policy=DISPLAY_POLICY,
        table_names=(name, "parent"),
    )
    columns = encode_columns(
        {name: frames[REAL], f"synthetic {name}": frames[SYNTHETIC]},
        schema.child.codecs,
        pair.entity_indices + real_entity_count * sides,
        np.repeat([REAL, SYNTHETIC], [real_entity_count, entities[SYNTHETIC].max() + 1]),
    )
    return replace(
        pair,
        time_label=schema.child.time_label,
        columns=[_hide_rare_labels(column, entities[REAL]) for column in columns],
    )
