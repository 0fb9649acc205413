"""Infer a table's types and text formats once, so that models fitted on subsets of its rows share them.

A subset alone may be too small to show the order of day and month, the decimal separator, or that a
word among amounts is a null marker.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs.formatted.codec import FormattedCodec
from tabdit._codecs.time import TimeCodec
from tabdit._data.inputs import link_tables
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import MISSING
from tabdit._schema.inference import infer_schema, validate_column_types
from tabdit._schema.schema import Schema
from tabdit._schema.transforms.number_templates import NumberTemplates
from tabdit._schema.transforms.search import find_table_transforms


def infer_shared_types(
    table: pd.DataFrame, declared_types: Mapping[Any, str] | None
) -> tuple[Schema, dict[Hashable, str]]:
    """Return the schema of `table`, and the `column_types` that give any subset of its rows the same types.

    In a small subset, a category can look like an identifier. Columns with several numbers in a cell get no
    type, which would keep them whole. The schema has them as identifiers.
    """
    policy = PrivacyPolicy(1)
    declared_types = validate_column_types(declared_types)
    transforms = find_table_transforms(
        link_tables(table, None, None), [], declared_types, policy, None, is_time_inferred=False
    )
    # A categorical dtype cannot hold a new number or time.
    categorical_labels = [
        label for label, dtype in table.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)
    ]
    composite_types = {
        transform.source_labels[0]: "identifier"
        for transform in transforms.child
        if isinstance(transform, NumberTemplates) and transform.source_labels[0] not in categorical_labels
    }
    schema, _ = infer_schema(
        table, None, key=None, time=None, column_types={**declared_types, **composite_types}, policy=policy
    )
    return schema, {
        label: "category" if label in categorical_labels and metadata.kind != "identifier" else metadata.kind
        for label, metadata in zip(table, schema.child.metadata, strict=True)
        if label not in composite_types
    }


def parse_text_columns(schema: Schema, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the numbers, times and durations that it holds as text converted to values."""
    parsed = table.copy(deep=False)
    for column, codec in enumerate(schema.child.codecs):
        if isinstance(codec, FormattedCodec):
            cells, codes = codec.factorize_cells(codec.encode(table.iloc[:, column]))
            if isinstance(codec.inner_codec, TimeCodec):
                values = codec.inner_codec.decode_times(cells)
            else:
                values = codec.inner_codec.decode(cells, np.random.default_rng(0))
            if values.dtype.kind in "iu":
                values = values.convert_dtypes()  # NaN would round long integers
            parsed.isetitem(column, values.reindex(codes).set_axis(table.index))
    return parsed


def format_text_columns(
    schema: Schema, sample: pd.DataFrame, real: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Invert `parse_text_columns` on `sample`. Null markers are drawn from those in the `real` rows."""
    formatted = sample.copy(deep=False)
    for column, codec in enumerate(schema.child.codecs):
        if isinstance(codec, FormattedCodec):
            cells = codec.inner_codec.encode(sample.iloc[:, column])
            texts = codec.decode(cells, rng).to_numpy(object, copy=True)
            real_texts = real.iloc[:, column]
            null_markers = real_texts.to_numpy(object)[codec.encode(real_texts) == MISSING]
            if len(null_markers):
                is_missing = cells == MISSING
                texts[is_missing] = rng.choice(null_markers, is_missing.sum())
            formatted.isetitem(column, pd.Series(texts, sample.index, object))
    return formatted
