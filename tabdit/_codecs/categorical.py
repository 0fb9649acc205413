"""Categories and booleans."""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs.base import Codec
from tabdit._codecs.label_variants import find_rare_variants, match_variants, normalize_label
from tabdit._codecs.value_patterns import TEXT_TYPES
from tabdit._data.column_profile import ColumnProfile, to_texts
from tabdit._data.dtypes import to_object_series
from tabdit._data.scalars import PackedScalar, pack_scalar, unpack_scalar
from tabdit._messages import format_column_location, format_count
from tabdit._program.cells import UNKNOWN
from tabdit._program.column_metadata import ColumnMetadata

PLACEHOLDER = "(other)"
MAX_CATEGORIES = 100_000


class CategoricalCodec(Codec, frozen=True, tag="categorical"):
    """One code for each category with enough support, then the placeholder's code for all others."""

    categories: tuple[PackedScalar, ...]
    placeholder: PackedScalar | None = None
    # Whether a text that differs from a category only in case, spacing or Unicode form is that category.
    merges_variants: bool = False
    # Whether the only category is a boolean that also encodes the other, since no third value exists.
    merges_booleans: bool = False

    @property
    def _unpacked_values(self) -> list[Any]:
        return [unpack_scalar(packed) for packed in (*self.categories, self.placeholder) if packed]

    @property
    def metadata(self) -> ColumnMetadata:
        labels = tuple(PLACEHOLDER if value is None else str(value) for value in self._unpacked_values)
        placeholder_code = len(self.categories) if self.placeholder else None
        return ColumnMetadata(self.name, "category", labels, placeholder_code)

    @property
    def details(self) -> str:
        description = f"{len(self.categories):,} kept"
        if self.placeholder:
            description += f"; rare ones become {unpack_scalar(self.placeholder)!r}"
        return description

    def _encode_distinct(self, distinct_values: pd.Series) -> np.ndarray:
        if self.merges_booleans:
            return np.zeros(len(distinct_values), np.int64)
        categories = self._unpacked_values[: len(self.categories)]
        codes_by_value = {value: code for code, value in enumerate(categories)}
        # read_csv parses the category "0" as a number if a file has no other text in that column.
        codes_by_text = {text: code for code, text in enumerate(to_texts(to_object_series(categories)))}
        pairs = zip(distinct_values.tolist(), to_texts(distinct_values), strict=True)
        codes = np.array([codes_by_value.get(value, codes_by_text.get(text, -1)) for value, text in pairs])
        if self.merges_variants:
            codes[codes < 0] = match_variants(distinct_values[codes < 0].tolist(), categories)
        default_code = len(self.categories) if self.placeholder else UNKNOWN
        return np.where(codes < 0, default_code, codes)

    def _decode_distinct(self, distinct_cells: np.ndarray, codes: np.ndarray) -> pd.Series:
        values = self._unpacked_values
        if values and values[-1] is None:
            values.pop()
        value_indices = np.where((distinct_cells >= 0) & (distinct_cells < len(values)), distinct_cells, -1)
        return self.dtype.build_series(to_object_series(values), np.append(value_indices, -1)[codes])


def _choose_placeholder(profile: ColumnProfile) -> Any:
    """Return an unused value of the column's type, or None if the type has no conventional one."""
    used_values = set(profile.distinct_values.tolist())
    candidates: Iterable[object] = ()
    if profile.inferred_type in TEXT_TYPES:
        used_values |= {normalize_label(value) for value in used_values if isinstance(value, str)}
        candidates = ("(" * depth + PLACEHOLDER + ")" * depth for depth in itertools.count())
    elif profile.inferred_type in ("integer", "floating", "mixed-integer-float"):
        dtype = profile.distinct_values.dtype
        if dtype.kind == "u":
            candidates = range(np.iinfo(dtype).max, -1, -1)
        else:
            min_value = np.iinfo(dtype).min if dtype.kind == "i" else -len(used_values) - 1
            candidates = range(-1, min_value - 1, -1)
    return next((value for value in candidates if value not in used_values), None)


def check_category_count(count: int, label: Hashable, table_name: str, *, is_chunk: bool = False) -> None:
    """Raise if `count` exceeds MAX_CATEGORIES. With `is_chunk`, `count` is a lower bound."""
    if count > MAX_CATEGORIES:
        qualifier = "at least " if is_chunk else ""
        raise ValueError(
            f"{format_column_location(label, table_name)} has {qualifier}{format_count(count, 'value')} to "
            f"learn as categories, and the limit is {MAX_CATEGORIES:,}. Group them, raise min_entities, or "
            f"pass column_types={{{label!r}: 'identifier'}}."
        )


def has_one_rare_boolean(profile: ColumnProfile) -> bool:
    """Return whether a boolean column has one common value and one rare value."""
    return profile.inferred_type == "boolean" and bool(profile.is_common.any() > profile.is_common.all())


def _select_released_values(profile: ColumnProfile) -> np.ndarray:
    """Return the (values,) mask of the values that become categories."""
    if profile.inferred_type != "boolean":
        return profile.is_common
    # Two rare booleans reveal only the dtype, and a column without missing values needs a category.
    is_required = len(profile.distinct_values) == 2 or profile.is_present.all()
    return profile.is_common | is_required


def fit_categorical_codec(profile: ColumnProfile) -> CategoricalCodec:
    if has_one_rare_boolean(profile):
        common_value = bool(profile.distinct_values[profile.is_common].iloc[0])
        return CategoricalCodec(
            *profile.codec_base_fields, (pack_scalar(common_value),), merges_booleans=True
        )
    is_released = _select_released_values(profile)
    is_variant = find_rare_variants(profile)
    is_released = is_released & ~is_variant
    check_category_count(int(is_released.sum()), profile.values.name, profile.table_name)
    values = profile.distinct_values[is_released].tolist()
    # The order of first appearance would reveal the first rows, so the categories are sorted.
    if isinstance(profile.values.dtype, pd.CategoricalDtype):
        ranks = {value: rank for rank, value in enumerate(profile.values.dtype.categories.tolist())}
        values.sort(key=ranks.__getitem__)
    else:
        values.sort(key=None if profile.inferred_type in ("integer", "floating") else pack_scalar)
    placeholder = None if (is_released | is_variant).all() else pack_scalar(_choose_placeholder(profile))
    categories = tuple(map(pack_scalar, values))
    return CategoricalCodec(*profile.codec_base_fields, categories, placeholder, merges_variants=True)
