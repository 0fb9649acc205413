"""Encode the parent rows that a user passes to a fitted model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs.id_generators import is_generated
from tabdit._data.column_profile import to_texts
from tabdit._data.inputs import deduplicate_parent_rows, normalize_table, select_columns, to_dataframe
from tabdit._data.keys import hash_keys
from tabdit._messages import format_count, format_value
from tabdit._schema.references import Population
from tabdit._schema.schema import Schema
from tabdit._schema.transforms.frames import apply_transforms

_MAX_LISTED_LABELS = 10
# The number of values that are checked to decide whether a column holds surrogates.
_SURROGATE_PROBE_SIZE = 1000


@dataclass
class ParentRows:
    """The entities for which series are generated."""

    keys: pd.DataFrame
    cells: np.ndarray  # (entities, parent columns)
    key_hashes: np.ndarray  # (entities,) the hash of each key, or of the position if there is no key
    # By column position in the parent table, the keys and surrogates that child references may take.
    reference_targets: dict[int, pd.Series] = field(default_factory=dict)

    @property
    def population(self) -> Population:
        return Population(len(self.key_hashes), self.reference_targets)

    def __getitem__(self, rows: np.ndarray | slice) -> "ParentRows":
        targets = {position: values.iloc[rows] for position, values in self.reference_targets.items()}
        return ParentRows(self.keys.iloc[rows], self.cells[rows], self.key_hashes[rows], targets)


def encode_parents(schema: Schema, rows: Any) -> ParentRows:
    """Encode the user's parent `rows`. Extra columns are ignored, and duplicate rows count once."""
    table = schema.parent
    if not schema.child.has_key:
        return generate_entities(schema, len(to_dataframe(rows, table.name)), seed=0)
    key_labels = table.key_labels
    labels = table.user_labels
    frame = normalize_table(rows, table.name, key_labels, labels)
    if absent_labels := [label for label in labels if label not in list(frame)]:
        raise ValueError(
            f"Table {table.name!r} lacks {format_count(len(absent_labels), 'column')} that it had in "
            f"training: {format_labels(absent_labels)}. Add them, with missing values where they are unknown."
        )
    frame = select_columns(frame, [*key_labels, *labels])
    frame = deduplicate_parent_rows(frame, key_labels, table.name)
    if table.transforms:
        frame = apply_transforms(table.transforms, frame, np.arange(len(frame)))
        frame = select_columns(frame, [*key_labels, *table.labels])
    cells = np.empty((len(frame), len(table.codecs)), np.int64)
    for column, codec in enumerate(table.codecs):
        cells[:, column] = codec.encode(frame.iloc[:, len(key_labels) + column])
    keys = frame.iloc[:, : len(key_labels)]
    return ParentRows(keys, cells, hash_keys(keys), _select_reference_targets(schema, frame))


def format_labels(labels: list[Any]) -> str:
    """Return the first few column `labels` as a comma-separated list, for an error message."""
    return ", ".join(map(format_value, labels[:_MAX_LISTED_LABELS]))


def _select_reference_targets(schema: Schema, frame: pd.DataFrame) -> dict[int, pd.Series]:
    """Return the referenced columns of the parent `frame`, whose key columns come first.

    Columns that hold real PII instead of surrogates are excluded.
    """
    table = schema.parent
    positions = [*table.key_positions, *table.column_positions]
    targets = {}
    for reference in schema.child.references:
        if reference.target_table != table.name:
            continue
        position = reference.target_position
        values = frame.iloc[:, positions.index(position)]
        id_generator = table.get_identifier(position).id_generator
        texts = to_texts(values.dropna().iloc[:_SURROGATE_PROBE_SIZE].astype(object))
        if position in table.key_positions or is_generated(id_generator, texts):
            targets[position] = values
    return targets


def generate_entities(schema: Schema, count: int, seed: int, *, first_entity: int = 0) -> ParentRows:
    """Return `count` entities with new keys and no other columns, for a fit without a parent table."""
    table = schema.parent
    key_columns = table.generate_keys(count, seed, first_entity)
    keys = table.build_frame(dict(zip(table.key_positions, key_columns, strict=True)), count)
    return ParentRows(keys, np.zeros((count, 0), np.int64), hash_keys(keys, first_entity))
