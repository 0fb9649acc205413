"""Keep surrogate identifiers distinct from real ones that are too many to hold in memory."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs import ColumnCodec
from tabdit._codecs.id_generators import (
    PatternIds,
    SequentialIds,
    SparseIds,
    UnusedResidueClass,
    choose_sequence_start,
    convert_codes_to_integers,
)
from tabdit._codecs.identifier import IdentifierCodec
from tabdit._data.column_profile import factorize_column
from tabdit._data.entity_index import EntityIndex

# With this many possible values for each real one, a collision is as unlikely as for a UUID.
_MIN_SAFE_SPACE_RATIO = 10**10


def _convert_ids_to_integers(generator: PatternIds | SparseIds, distinct_values: pd.Series) -> np.ndarray:
    if isinstance(generator, PatternIds):
        return convert_codes_to_integers(list(map(str, distinct_values.tolist())), generator.alphabets)[0]
    return np.array(
        [
            (int(value) - generator.low) % generator.residue_class.space_size
            for value in distinct_values.tolist()
        ],
        np.int64,
    )


def _refit_id_generator(
    generator: PatternIds | SparseIds, is_residue_used: np.ndarray, row_count: int
) -> PatternIds | SparseIds | SequentialIds:
    space_size = generator.residue_class.space_size
    unused_residues = np.flatnonzero(~is_residue_used)
    residue_class = UnusedResidueClass(
        space_size, len(is_residue_used), int(unused_residues[len(unused_residues) // 2])
    )
    if isinstance(generator, SparseIds) and residue_class.capacity < row_count:
        return SequentialIds(choose_sequence_start(generator.low, generator.low + space_size))
    return replace(generator, residue_class=residue_class)


def refit_colliding_id_codecs(
    codecs: dict[int, ColumnCodec], entity_index: EntityIndex
) -> dict[int, ColumnCodec]:
    """Return the identifier codecs that could collide, with a residue class that no row of the table uses."""
    row_count = int(entity_index.lengths.sum())
    generators = {
        index: codec.id_generator
        for index, codec in codecs.items()
        if isinstance(codec, IdentifierCodec) and isinstance(codec.id_generator, PatternIds | SparseIds)
        if codec.id_generator.residue_class.space_size < _MIN_SAFE_SPACE_RATIO * row_count
    }
    if not generators:
        return {}
    # With more residues than table rows, at least one is unused.
    is_residue_used = {index: np.zeros(2 ** row_count.bit_length() + 1, bool) for index in generators}
    for chunk in entity_index.iter_chunks():
        for index, generator in generators.items():
            _, distinct_values = factorize_column(chunk.frame.iloc[:, index], entity_index.table_name)
            is_residue_used[index][
                _convert_ids_to_integers(generator, distinct_values) % len(is_residue_used[index])
            ] = True
    return {
        index: replace(
            codecs[index], id_generator=_refit_id_generator(generator, is_residue_used[index], row_count)
        )
        for index, generator in generators.items()
    }
