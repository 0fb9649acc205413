"""Fit an identifier column: choose its ID generator, and measure how its values repeat."""

from uuid import UUID

import numpy as np
from msgspec.structs import replace

from tabdit._codecs.duration import DURATION_TYPES
from tabdit._codecs.id_generators import SequentialIds, UuidIds
from tabdit._codecs.identifier.codec import IdentifierCodec, get_max_integer
from tabdit._codecs.identifier.formats import fit_code_ids, fit_integer_ids, fit_text_ids
from tabdit._codecs.identifier.grid_ids import fit_grid_ids
from tabdit._codecs.identifier.repetition import count_entities_per_value, is_constant_per_entity
from tabdit._codecs.numeric import NUMERIC_TYPES
from tabdit._codecs.time import TIME_TYPES
from tabdit._codecs.value_patterns import get_distinct_integers
from tabdit._data.column_profile import ColumnProfile, is_null_marker

_MAX_FREQUENT_VALUES = 1000
# A frequent value has at least this many entities, and this multiple of the median value's entities.
_MIN_FREQUENT_ENTITIES = 5
_MIN_FREQUENT_RATIO = 3
# With fewer entities for each value, shared values are coincidences, as equal names are.
_MIN_POOL_ENTITIES_PER_VALUE = 1.5


def fit_identifier_codec(profile: ColumnProfile, *, is_unique: bool = False) -> IdentifierCodec:
    """Fit the codec. With `is_unique`, as for a key, no value repeats and no text is a null marker."""
    codec = IdentifierCodec(*profile.codec_base_fields, SequentialIds(0))
    # Among unique values, "NA" is a code like the others. As a null marker it would repeat.
    has_repeats = len(profile.distinct_values) < len(profile.codes)
    if not is_unique and has_repeats and profile.inferred_type == "string":
        is_marker = is_null_marker(profile.distinct_values.tolist())
        if is_marker.any():
            modal_marker = profile.distinct_values[np.argmax(profile.row_counts * is_marker)]
            codec = replace(codec, null_marker=modal_marker)
            profile = profile.filter_values(~is_marker)
    if profile.distinct_values.empty:
        return codec
    codec = _fit_format(codec, profile)
    return codec if is_unique else _fit_repetition(codec, profile)


def _fit_format(codec: IdentifierCodec, profile: ColumnProfile) -> IdentifierCodec:
    integers = get_distinct_integers(profile)
    if integers is not None:
        return replace(codec, id_generator=fit_integer_ids(integers, get_max_integer(codec)))
    if profile.inferred_type in (*TIME_TYPES, *DURATION_TYPES, *NUMERIC_TYPES):
        return replace(codec, id_generator=fit_grid_ids(profile))
    if profile.inferred_type == "boolean":
        return replace(codec, value_type="boolean")
    values = profile.distinct_values.tolist()
    if isinstance(values[0], UUID):
        return replace(codec, id_generator=UuidIds("object"))
    if profile.inferred_type == "bytes":
        texts = [value.hex()[: len(value)] for value in values]
        return replace(codec, id_generator=fit_code_ids(texts, profile), value_type="bytes")
    return replace(codec, id_generator=fit_text_ids(list(map(str, values)), profile))


def _round_to_two_digits(number: float) -> float:
    return float(f"{number:.2g}")


def _fit_repetition(codec: IdentifierCodec, profile: ColumnProfile) -> IdentifierCodec:
    is_constant = is_constant_per_entity(profile)
    entity_counts = count_entities_per_value(profile)
    pair_count = int(entity_counts.sum())  # of distinct (entity, value) pairs
    mean_run_length = 1 if is_constant else round(int(profile.is_present.sum()) / pair_count, 1)

    min_frequent_count = max(
        profile.policy.min_support, _MIN_FREQUENT_ENTITIES, _MIN_FREQUENT_RATIO * np.median(entity_counts)
    )
    frequent_counts = np.sort(entity_counts[entity_counts >= min_frequent_count])[::-1][:_MAX_FREQUENT_VALUES]
    other_value_count = len(profile.distinct_values) - len(frequent_counts)
    other_pair_count = pair_count - frequent_counts.sum()
    has_pool = other_pair_count >= _MIN_POOL_ENTITIES_PER_VALUE * other_value_count
    return replace(
        codec,
        is_constant_per_entity=is_constant,
        mean_run_length=mean_run_length,
        pool_size=int(_round_to_two_digits(other_value_count)) if has_pool else None,
        frequencies=tuple(_round_to_two_digits(count / pair_count) for count in frequent_counts),
    )
