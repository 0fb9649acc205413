"""Describe a schema to the user."""

from collections.abc import Hashable

import pandas as pd

from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema


def _describe_column(schema: Schema, table: TableSchema, index: int) -> str:
    codec = table.codecs[index]
    is_category = codec.metadata.kind == "category"
    details = [codec.details]
    for reference in table.references:
        if reference.column == index:
            target = schema.get_table(reference.target_table).get_identifier(reference.target_position)
            # A reference replaces an identifier's own values, but only some of a categorical column's.
            if not is_category:
                details.clear()
            details.append(f"refers to {target.name!r}")
    if index == table.time_column:
        details.append("series follow this column")
    if is_category and table.uses_row_blocks:
        details.append("counted by row blocks")
    return "; ".join(details)


def _describe_user_columns(schema: Schema, table: TableSchema) -> dict[Hashable, tuple[str, str, str]]:
    """Return the dtype, the type and the details of each column, by label."""
    descriptions = {}
    for label, key_codec in zip(table.key_labels, table.key_codecs, strict=True):
        descriptions[label] = (str(key_codec.dtype), "key", "kept as given; new ones are generated")
    for index, (label, codec) in enumerate(zip(table.labels, table.codecs, strict=True)):
        descriptions[label] = (str(codec.dtype), codec.metadata.kind, _describe_column(schema, table, index))
    time_transform = table.time_transform
    for transform in table.transforms:
        output_codecs = [table.codecs[column] for column in table.get_output_columns(transform)]
        for index, (label, dtype) in enumerate(
            zip(transform.source_labels, transform.source_dtypes, strict=True)
        ):
            kind, details = transform.describe_source(index, output_codecs)
            if transform is time_transform and index < len(time_transform.parts):
                details += "; series follow this time"
            descriptions[label] = (str(dtype), kind, details)
    return descriptions


def summarize_columns(schema: Schema) -> pd.DataFrame:
    """Return one row for each column, with its inferred type and the details of its codec."""
    rows = []
    for table in reversed(schema.tables):
        if table.is_implicit:
            continue
        descriptions = _describe_user_columns(schema, table)
        rows += [(table.name, label, *descriptions[label]) for label in table.all_user_labels]
    labels = ["table", "column", "dtype", "type", "details"]
    try:
        return pd.DataFrame(rows, columns=labels)
    except UnicodeEncodeError:
        # The inferred string dtype rejects surrogate code points.
        return pd.DataFrame(rows, columns=labels, dtype=object)
