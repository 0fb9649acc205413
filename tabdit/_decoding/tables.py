"""Convert the cells of sampled rows to DataFrames.

Where a sample is generated in batches, `first_entity` and `first_row` count the entities and rows of the
earlier batches, which keeps new keys and identifiers unique under one seed.
"""

import numpy as np
import pandas as pd

from tabdit._codecs.base import DecodingContext
from tabdit._data.keys import try_cast_losslessly
from tabdit._decoding.references import resolve_references
from tabdit._encoding.parents import ParentRows
from tabdit._program.segments import Segments
from tabdit._schema.references import Population
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema, derive_seed


def decode_parent_table(
    schema: Schema, cells: np.ndarray, seed: int, *, first_entity: int = 0, count: int | None = None
) -> pd.DataFrame:
    """Decode (entities, columns) `cells` under new keys. All batches together have `count` rows."""
    keys = schema.parent.generate_keys(len(cells), seed, first_entity)
    entity_indices = first_entity + np.arange(len(cells))
    context = DecodingContext(cells, keys, entity_indices, first_entity, history_lengths=0)
    frame = _decode_table(schema.parent, context, seed)
    population = Population(count or first_entity + len(cells), {})
    return resolve_references(schema, "parent", frame, cells, entity_indices, first_entity, population, seed)


def decode_child_table(
    schema: Schema,
    parents: ParentRows,
    lengths: np.ndarray,
    cells: np.ndarray,
    seed: int,
    *,
    first_entity: int = 0,
    first_row: int = 0,
    population: Population | None = None,
    history_lengths: np.ndarray | None = None,
) -> pd.DataFrame:
    """Decode (rows, columns) `cells`: consecutive series of (entities,) `lengths`, one for each parent.

    References point into `population`, which defaults to `parents`. In a forecast, the (entities,)
    `history_lengths` count the rows that precede each series.
    """
    parent_indices = Segments(lengths).indices
    keys = []
    for index, key_codec in enumerate(schema.child.key_codecs):
        parent_keys = try_cast_losslessly(parents.keys.iloc[:, index], key_codec.dtype)
        keys.append(parent_keys.iloc[parent_indices].reset_index(drop=True))
    entity_indices = first_entity + parent_indices
    row_history_lengths = 0 if history_lengths is None else history_lengths[parent_indices]
    context = DecodingContext(cells, keys, entity_indices, first_row, row_history_lengths)
    frame = _decode_table(schema.child, context, seed)
    population = population or parents.population
    table_name = schema.child.name
    return resolve_references(schema, table_name, frame, cells, entity_indices, first_row, population, seed)


def _decode_table(table: TableSchema, context: DecodingContext, seed: int) -> pd.DataFrame:
    columns = dict(zip(table.key_positions, context.keys, strict=True))
    for position, codec, cells in zip(
        table.column_positions, table.codecs, context.table_cells.T, strict=True
    ):
        columns[position] = codec.decode_column(cells, context, derive_seed(codec, seed))
    return table.build_frame(dict(sorted(columns.items())), len(context.table_cells))
