"""The contract of a column transform."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._codecs import ColumnCodec
from tabdit._data.column_profile import ColumnProfile, factorize_column, is_null_marker
from tabdit._data.dtypes import DtypeSpec
from tabdit._data.scalars import PackedScalar, unpack_scalar


class Transform(Struct, frozen=True, forbid_unknown_fields=True):
    """Converts some of the user's columns, its sources, to the columns that are modeled, its outputs.

    A subclass is a frozen Struct with a unique `tag`, and is listed in `registry.py`. Its fields are written
    to the model file, so they hold only what the `PrivacyPolicy` releases. The methods take and return
    (rows,) Series with a RangeIndex.
    """

    table_name: str
    packed_source_labels: tuple[PackedScalar, ...]
    source_dtypes: tuple[DtypeSpec, ...]
    packed_output_labels: tuple[PackedScalar, ...]

    @property
    def source_labels(self) -> list[Hashable]:
        return list(map(unpack_scalar, self.packed_source_labels))

    @property
    def output_labels(self) -> list[Hashable]:
        return list(map(unpack_scalar, self.packed_output_labels))

    @property
    def output_types(self) -> list[str | None]:
        """The `column_types` entry of each output, or None to infer its type."""
        return [None] * len(self.packed_output_labels)

    def compute_outputs(self, sources: Sequence[pd.Series], entity_indices: np.ndarray) -> list[pd.Series]:
        """Return the outputs of `sources`, which need not have their training dtypes."""
        raise NotImplementedError

    def restore_sources(self, outputs: Sequence[pd.Series], *, is_imputing: bool = False) -> list[pd.Series]:
        """Return the sources in their training dtypes. With `is_imputing`, missing values are avoided."""
        raise NotImplementedError

    def find_undetermined_outputs(self, sources: Sequence[pd.Series]) -> np.ndarray:
        """Return the (rows, outputs) mask of the outputs that depend on a missing value of `sources`."""
        is_missing = np.any([find_missing_values(values, self.table_name) for values in sources], axis=0)
        return np.tile(is_missing[:, None], len(self.packed_output_labels))

    def describe_source(self, index: int, output_codecs: Sequence[ColumnCodec]) -> tuple[str, str]:
        """Return the type and the details of source `index`, for the model's summary."""
        raise NotImplementedError


@dataclass
class ColumnFit:
    """The result of fitting a codec on trial."""

    codec: ColumnCodec
    cells: np.ndarray  # (rows,)
    deferred_warnings: list[warnings.WarningMessage]

    def emit_warnings(self) -> None:
        for warning in self.deferred_warnings:
            warnings.warn(warning.message, stacklevel=2)


@dataclass
class TransformRequest:
    """The input of a function that finds the transforms of one table."""

    table_name: str
    columns: dict[Hashable, pd.Series]  # those that are neither keys nor sources of another transform
    declared_types: dict[Hashable, str | None]
    entity_indices: np.ndarray  # (rows,)
    time_labels: list[Hashable]  # the columns that `time=` names
    is_time_inferred: bool  # whether the rows form series whose time column is to be detected
    # Both count support as the final fit does. `fit_column` takes the values and their declared type.
    make_profile: Callable[[pd.Series], ColumnProfile]
    fit_column: Callable[[pd.Series, str | None], ColumnFit]
    # Takes a source's label and a name, and returns an unused label of the table's kind.
    make_label: Callable[[Hashable, str], PackedScalar]


def get_label_name(label: Any) -> str:
    """Return `label` as text. Of a MultiIndex label, that is the last level."""
    return str(label[-1] if isinstance(label, tuple) else label)


def find_missing_values(values: pd.Series, table_name: str) -> np.ndarray:
    """Return the (rows,) mask of the missing values and null markers."""
    codes, distinct_values = factorize_column(values, table_name)
    return np.append(is_null_marker(distinct_values.tolist()), True)[codes]
