"""Convert the user's tables to a schema, encoded tables and model specifications."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tabdit._config import Config
from tabdit._data.encoded import EncodedTable, StoredTable
from tabdit._encoding.spec_builder import PreparedTables, build_table_specs
from tabdit._encoding.spec_refinement import build_specs_out_of_core
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.inference import infer_schema
from tabdit._schema.schema import Schema

# The fit warns if more than this fraction of the rows lies beyond the maximum sampled length.
_MAX_TRUNCATED_FRACTION = 0.2


def prepare_tables(
    child: Any,
    parent: Any,
    *,
    key: Any,
    time: Any,
    column_types: Mapping[Any, str] | None,
    rules: Literal["auto"] | Sequence[str] | None,
    policy: PrivacyPolicy,
    preset: Config | None,
) -> tuple[Schema, PreparedTables]:
    """Return the schema, and the encoded cells and model specification of each table."""
    schema, encoded_table = infer_schema(
        child, parent, key=key, time=time, column_types=column_types, policy=policy, transform_columns=True
    )

    def build_specs(table: EncodedTable) -> PreparedTables:
        return build_table_specs(schema, table, rules, policy, preset)

    if isinstance(encoded_table, StoredTable):
        tables = build_specs_out_of_core(schema, encoded_table, policy, preset, build_specs)
    else:
        tables = build_specs(encoded_table)
    for name, (table, spec) in tables.items():
        _warn_on_long_series(name, table.lengths, spec.length_classes.max_lengths[-1])
    return schema, tables


def _warn_on_long_series(table_name: str, lengths: np.ndarray, max_length: int) -> None:
    """Warn if the privacy bound `max_length` is far below some of the (entities,) `lengths`."""
    long_lengths = lengths[lengths > max_length]
    if (long_lengths - max_length).sum() > _MAX_TRUNCATED_FRACTION * lengths.sum():
        warnings.warn(
            f"Table {table_name!r} has {long_lengths.sum() / lengths.sum():.0%} of its rows in "
            f"{len(long_lengths)} series of up to {long_lengths.max():,} rows. The model trains on all "
            "rows, but fewer than min_entities series are that long, so sampled series have at most "
            f"{max_length:,} rows. For longer series, pass length= to sample, or fit with min_entities=1.",
            stacklevel=4,
        )
