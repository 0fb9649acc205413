"""Apply column transforms to DataFrames, and invert them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tabdit._data.dtypes import to_object_series
from tabdit._schema.column_labels import make_column_index
from tabdit._schema.transforms.base import Transform


def split_columns(frame: pd.DataFrame) -> dict[Hashable, pd.Series]:
    """Return the columns of `frame` by label, with a RangeIndex."""
    return dict(frame.reset_index(drop=True).items())


def select_sources(transform: Transform, frame: pd.DataFrame) -> list[pd.Series]:
    """Return the sources of `transform` with a RangeIndex. Those that `frame` lacks are all missing."""
    labels = list(frame)
    return [
        frame.iloc[:, labels.index(label)].reset_index(drop=True)
        if label in labels
        else to_object_series([None] * len(frame)).rename(label)
        for label in transform.source_labels
    ]


def make_single_row_sources(transform: Transform, values: Mapping[int, Any]) -> list[pd.Series]:
    """Return sources of one row that hold `values`, by source position. The others are missing."""
    return [pd.Series([values.get(index)], name=label) for index, label in enumerate(transform.source_labels)]


def _join_columns(columns: dict[Hashable, pd.Series], template: pd.DataFrame) -> pd.DataFrame:
    """Return a frame of `columns` with the index and the names of the column levels of `template`."""
    frame = pd.DataFrame(dict(enumerate(columns.values())), index=pd.RangeIndex(len(template)))
    frame.columns = make_column_index(list(columns), list(template.columns.names))
    return frame.set_axis(template.index)


def apply_transforms(
    transforms: Sequence[Transform],
    frame: pd.DataFrame,
    entity_indices: np.ndarray,
    *,
    keep_sources: bool = False,
) -> pd.DataFrame:
    """Return `frame` with the outputs of each transform at the position of its first source.

    `entity_indices` is (rows,). A transform is skipped if `frame` has none of its sources.
    """
    if not transforms:
        return frame
    transforms_by_source = {label: transform for transform in transforms for label in transform.source_labels}
    columns = {}
    for label, values in split_columns(frame).items():
        transform = transforms_by_source.get(label)
        if transform is None or keep_sources:
            columns[label] = values
        if transform is not None and transform.output_labels[0] not in columns:
            outputs = transform.compute_outputs(select_sources(transform, frame), entity_indices)
            columns.update(zip(transform.output_labels, outputs, strict=True))
    return _join_columns(columns, frame)


def invert_transforms(
    transforms: Sequence[Transform], frame: pd.DataFrame, user_labels: Sequence[Hashable]
) -> pd.DataFrame:
    """Return the columns `user_labels`, given a `frame` that has the outputs of `transforms`."""
    if not transforms:
        return frame
    columns = split_columns(frame)
    for transform in transforms:
        sources = transform.restore_sources([columns[label] for label in transform.output_labels])
        columns.update(zip(transform.source_labels, sources, strict=True))
    return _join_columns({label: columns[label] for label in user_labels}, frame)
