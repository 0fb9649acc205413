"""Find how the child's identifiers recur within a series, contain the key, or increase with the time."""

import re
from collections import Counter

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs.id_generators import PseudowordIds, SequentialIds
from tabdit._codecs.id_structure import KeyTemplate, TimeOrder
from tabdit._codecs.identifier import IdentifierCodec, find_run_starts, get_max_integer
from tabdit._data.column_profile import ColumnProfile, to_texts
from tabdit._program.cells import is_finite
from tabdit._schema.builder import SchemaBuilder

_MIN_ENTITY_COUNT = 10
_MIN_FRACTION = 0.95
_MAX_CATEGORY_COUNT = 100
_MAX_TEMPLATE_ROWS = 500
_MAX_KEY_WIDTH = 12
_MAX_BUCKET_COUNT = 10_000
_MIN_CONSTANT_FRACTION = 0.9  # of the entities, for a category to have a recurring value
_MIN_INTERLEAVED_RUN_RATIO = 1.3  # of the observed runs to those of contiguous values
_LAST_NUMBER = re.compile(r"(\d+)\D*$")
_TIME_QUANTILES = (0.05, 0.95)
_TIME_RANGE_MAGNITUDES = 4  # the buckets cover this many times the power of ten above the time range


def _encode_column(builder: SchemaBuilder, index: int) -> np.ndarray:
    """Return the (rows,) cells under the final codec. Out of core, the fitter's cells are stale."""
    fitter = builder.child_fitter
    return fitter.encode_values(index, fitter.frame.iloc[:, index])


def _find_recurring_codes(rows: pd.DataFrame) -> pd.Index:
    """Return each `code` in whose rows nearly every `entity` has a single `value`."""
    groups = rows.groupby(["code", "entity"])["value"].agg(["size", "nunique"])
    is_constant = groups["nunique"][groups["size"] > 1] == 1
    statistics = is_constant.groupby("code").agg(["mean", "size"])
    is_recurring = (statistics["mean"] >= _MIN_CONSTANT_FRACTION) & (statistics["size"] >= _MIN_ENTITY_COUNT)
    return statistics.index[is_recurring]


def _fit_recurrence(
    codec: IdentifierCodec, profile: ColumnProfile, builder: SchemaBuilder
) -> IdentifierCodec:
    """Find the categories in whose rows an entity always has the same value, as rent has one payee."""
    rows = pd.DataFrame({"entity": profile.entity_indices, "value": profile.codes})
    best_row_count = 0
    for index, other_codec in enumerate(builder.child_fitter.codecs):
        metadata = other_codec.metadata
        if metadata.kind != "category" or len(metadata.labels) > _MAX_CATEGORY_COUNT:
            continue
        rows["code"] = _encode_column(builder, index)
        present_rows = rows[profile.is_present & is_finite(rows["code"].to_numpy())]
        codes = _find_recurring_codes(present_rows)
        other_rows = present_rows[~present_rows["code"].isin(codes)]
        recurring_row_count = len(present_rows) - len(other_rows)
        if recurring_row_count > best_row_count:
            best_row_count = recurring_row_count
            pair_count = len(other_rows[["entity", "value"]].drop_duplicates())
            run_length = round(len(other_rows) / pair_count, 1) if pair_count else 1
            codec = replace(
                codec, run_column=index, recurring_codes=tuple(codes.tolist()), mean_run_length=run_length
            )
    if best_row_count:
        return codec
    order = builder.row_order[profile.is_present[builder.row_order]]
    run_count = find_run_starts(profile.codes[order], profile.entity_indices[order]).sum()
    is_interleaved = run_count > _MIN_INTERLEAVED_RUN_RATIO * len(order) / codec.mean_run_length
    return replace(codec, is_interleaved=bool(is_interleaved))


def _list_templates(text: str, key: str) -> set[tuple[str, int, str]]:
    """Return each prefix, key width and separator with which `text` holds `key` before an optional number."""
    templates = set()
    for width in (0, *range(len(key), _MAX_KEY_WIDTH + 1)):
        if match := re.fullmatch(rf"(\D*){re.escape(key.zfill(width))}(\D*)\d*", text):
            templates.add((match[1], width, match[2]))
    return templates


def _fit_key_template(profile: ColumnProfile, keys: pd.Series) -> KeyTemplate | None:
    rows = np.flatnonzero(profile.is_present)
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_TEMPLATE_ROWS]
    if len(np.unique(profile.entity_indices[rows])) < max(_MIN_ENTITY_COUNT, profile.policy.min_support):
        return None
    texts = to_texts(profile.distinct_values.iloc[profile.codes[rows]])
    key_texts = to_texts(keys.iloc[profile.entity_indices[rows]])
    pairs = list(zip(texts, key_texts, strict=True))
    if np.mean([key in text for text, key in pairs]) < _MIN_FRACTION:
        return None
    counts = Counter(template for text, key in pairs for template in sorted(_list_templates(text, key)))
    if not counts or max(counts.values()) < _MIN_FRACTION * len(rows):
        return None
    prefix, key_width, separator = counts.most_common(1)[0][0]
    suffixes = [
        text.removeprefix(start)
        for text, key in pairs
        if text.startswith(start := f"{prefix}{key.zfill(key_width)}{separator}")
    ]
    counter_width = min(map(len, suffixes))
    # The key with fixed text around it would rebuild the real value, such as a login, from a real key.
    if not counter_width:
        return None
    first_counter = min(int(suffix) for suffix in suffixes)
    return KeyTemplate(prefix, key_width, separator, counter_width, min(first_counter, 1))


def _can_follow_time(codec: IdentifierCodec, time_column: int) -> bool:
    """Return whether `codec` generates a new sequential number for each row or each time."""
    is_shared = codec.pool_size or codec.frequencies or codec.is_constant_per_entity or codec.recurring_codes
    has_other_runs = codec.mean_run_length > 1 and codec.run_column != time_column
    return not (is_shared or has_other_runs)


def _rank_serial_numbers(profile: ColumnProfile) -> np.ndarray:
    """Return the (values,) ranks of the distinct values or, for texts, of their last numbers."""
    numbers = profile.distinct_values
    if profile.inferred_type == "string":
        matches = map(_LAST_NUMBER.search, numbers.tolist())
        numbers = pd.Series([float(match[1]) if match else np.nan for match in matches], dtype=float)
    return numbers.rank().to_numpy(float)


def _fit_time_order(
    codec: IdentifierCodec, profile: ColumnProfile, builder: SchemaBuilder, row_count: int
) -> TimeOrder | None:
    time_column = builder.time_column
    generator = codec.id_generator
    if time_column is None or not isinstance(generator, SequentialIds):
        return None
    if not _can_follow_time(codec, time_column):
        return None
    time_cells = _encode_column(builder, time_column)
    is_usable = profile.is_present & is_finite(time_cells)
    times = time_cells[is_usable]
    # In a single series, consecutive numbers already increase with the time.
    if len(np.unique(profile.entity_indices[is_usable])) < _MIN_ENTITY_COUNT or np.ptp(times) == 0:
        return None
    ranks = _rank_serial_numbers(profile)[profile.codes[is_usable]]
    is_correlated = np.ptp(ranks) > 0 and pd.Series(times).rank().corr(pd.Series(ranks)) >= _MIN_FRACTION
    if not is_correlated:
        return None
    # The range is rounded to its power of ten, so that it reveals no entity's first or last time.
    low, high = np.quantile(times, _TIME_QUANTILES, method="nearest").tolist()
    magnitude = 10 ** len(str(high - low))
    first_time = (low // magnitude - 1) * magnitude
    bucket_width = max(magnitude // _MAX_BUCKET_COUNT, 1)
    bucket_count = _TIME_RANGE_MAGNITUDES * magnitude // bucket_width
    # The dtype must hold the numbers of a sample that is at least as large as the table.
    max_capacity = (get_max_integer(codec) - generator.start) // bucket_count
    capacity = min(10 ** (len(str(row_count)) + 1), max_capacity)
    if capacity < 2 * row_count:
        return None
    return TimeOrder(time_column, first_time, bucket_width, bucket_count, capacity)


def fit_structure(
    codec: IdentifierCodec, profile: ColumnProfile, builder: SchemaBuilder, row_count: int, *, is_linked: bool
) -> IdentifierCodec:
    """Return `codec` with its structure. If it `is_linked` by a reference, only recurrence is fitted."""
    if not builder.is_series:
        return codec
    has_repeats = len(profile.distinct_values) < profile.is_present.sum() and codec.mean_run_length > 1
    if has_repeats and not codec.is_constant_per_entity and codec.run_column is None:
        codec = _fit_recurrence(codec, profile, builder)
    keys = builder.linked_tables.keys
    if is_linked or isinstance(codec.id_generator, PseudowordIds) or codec.value_type != "as_made":
        return codec
    if keys.shape[1] == 1 and (template := _fit_key_template(profile, keys.iloc[:, 0])):
        return replace(codec, key_template=template)
    return replace(codec, time_order=_fit_time_order(codec, profile, builder, row_count))
