"""Replace the personal values among the categories of both tables by surrogates."""

import hashlib
import re
import zlib

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._codecs.categorical import CategoricalCodec
from tabdit._codecs.free_text import has_free_text
from tabdit._codecs.id_generators import fit_pseudoword_ids
from tabdit._codecs.identifier import IdentifierCodec, fit_identifier_codec
from tabdit._codecs.pii.names import find_possible_names
from tabdit._codecs.pii.recognition import classify_personal_values, classify_unambiguous_values
from tabdit._codecs.surrogate import SurrogateCodec
from tabdit._data.column_profile import ColumnProfile, is_null_marker, to_texts
from tabdit._data.dtypes import to_object_series
from tabdit._data.scalars import pack_scalar, unpack_scalar

_MAX_CONTEXT_COUNT = 2000  # rare values that are classified together with the categories
_MIN_COMMON_ROW_FRACTION = 0.1
_MIN_RECOGNIZED_FRACTION = 0.8  # of the rare values of a mixed column
_MIN_PUBLIC_FRACTION = 0.5  # of the rows with a common value
_MIN_RARE_PERSONAL_FRACTION = 0.5  # for the placeholder to be replaced by surrogates
_LONG_NUMBER = re.compile(r"\d{4}")
_CLASSIFIABLE_TYPES = ("string", "mixed", "mixed-integer", "integer", "floating")


def _classify_values(values: pd.Series, profile: ColumnProfile, protected_values: pd.Index) -> np.ndarray:
    texts = to_texts(values)
    kinds = classify_personal_values(texts, profile.values.name)
    is_protected = (kinds == "") & pd.Index(texts, dtype=object).isin(protected_values)
    return np.where(is_protected, "other", kinds)


def _classify_free_text(values: pd.Series, is_common: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return the (values,) `kinds` with "text" for rare phrases, and for common ones such as addresses."""
    has_digit = np.array([any(map(str.isdecimal, text)) for text in values], bool)
    has_long_number = np.array([_LONG_NUMBER.search(text) is not None for text in values], bool)
    is_private = has_digit if has_digit[~is_common].mean() >= _MIN_RECOGNIZED_FRACTION else has_long_number
    # Among phrases, names are too small a fraction for the column to count as one of names.
    is_private[is_common] |= find_possible_names(values[is_common].tolist())
    return np.where(~is_common | (is_private & (kinds == "")), "text", kinds)


def has_public_categories(profile: ColumnProfile, protected_values: pd.Index) -> bool:
    """Return whether a column of mostly rare personal values also has common public ones, such as shops."""
    if profile.inferred_type != "string":
        return False
    common_row_count = profile.row_counts[profile.is_common].sum()
    is_free_text = common_row_count > 0 and has_free_text(profile)
    if not is_free_text and common_row_count < _MIN_COMMON_ROW_FRACTION * profile.row_counts.sum():
        return False
    rare_indices = np.flatnonzero(~profile.is_common)[:_MAX_CONTEXT_COUNT]
    indices = np.append(np.flatnonzero(profile.is_common), rare_indices)
    values = profile.distinct_values.iloc[indices]
    kinds = _classify_values(values, profile, protected_values)
    is_common = profile.is_common[indices]
    if is_free_text:
        is_public = _classify_free_text(values, is_common, kinds) == ""
        return bool((is_public & ~is_null_marker(values.tolist())).any())
    is_personal = kinds != ""
    # Unless the rare values are recognized, the common ones may be of the same unknown kind.
    if is_common.all() or is_personal[~is_common].mean() < _MIN_RECOGNIZED_FRACTION:
        return False
    has_number = np.array([_LONG_NUMBER.search(text) is not None for text in values.tolist()], bool)
    public_row_count = profile.row_counts[indices][is_common & ~is_personal & ~has_number].sum()
    return bool(public_row_count >= max(_MIN_PUBLIC_FRACTION * common_row_count, 1))


def _fit_generator(values: pd.Series, kind: str, profile: ColumnProfile) -> IdentifierCodec:
    """Fit the format of distinct `values` of one kind. Its surrogates differ from all of them."""
    values = values.infer_objects().reset_index(drop=True)
    value_profile = ColumnProfile.from_entity_values(values, profile.table_name, profile.policy)
    generator = fit_identifier_codec(value_profile, is_unique=True)
    if kind in ("name", "text"):
        return replace(generator, id_generator=fit_pseudoword_ids(to_texts(values)))
    return generator


class SurrogateRegistry:
    """Gives a real value the same surrogate in every column. It lives only as long as the fit."""

    def __init__(self) -> None:
        self._surrogates: dict[object, object] = {}

    def protect_categories(
        self,
        codec: CategoricalCodec,
        profile: ColumnProfile,
        protected_values: pd.Index,
        *,
        is_declared: bool,
    ) -> tuple[CategoricalCodec, SurrogateCodec] | None:
        """Return the codecs for the training rows and for storage, or None if no value is personal.

        If the column `is_declared` as a category, only the values with a personal format are replaced.
        """
        if profile.inferred_type not in _CLASSIFIABLE_TYPES:
            return None
        categories = to_object_series([unpack_scalar(packed) for packed in codec.categories])
        rare_values = profile.distinct_values[~profile.distinct_values.isin(categories)].astype(object)
        values = pd.concat([categories, rare_values.iloc[:_MAX_CONTEXT_COUNT]], ignore_index=True)
        if is_declared:
            kinds = classify_unambiguous_values(to_texts(values), profile.values.name)
        else:
            kinds = _classify_values(values, profile, protected_values)
        is_free_text = not is_declared and len(rare_values) > 0 and has_free_text(profile)
        if is_free_text:
            kinds = _classify_free_text(values, np.arange(len(values)) < len(categories), kinds)
        codes = np.flatnonzero(kinds[: len(categories)] != "")
        rare_kinds = kinds[len(categories) :]
        has_rare_surrogates = len(rare_kinds) > 0 and (rare_kinds != "").mean() >= _MIN_RARE_PERSONAL_FRACTION
        if not len(codes) and not has_rare_surrogates:
            return None

        generators = {}
        for kind in sorted(set(kinds) - {""}):
            examples = values[kinds == kind]
            if set(rare_kinds) == {kind}:
                examples = pd.concat([examples, rare_values.iloc[_MAX_CONTEXT_COUNT:]])
            generators[kind] = _fit_generator(examples, kind, profile)
        # Sorted codes would reveal each real value's alphabetical rank, so personal ones go last, shuffled.
        digest = hashlib.sha256(repr(codec.categories).encode(errors="replace")).digest()
        codes = np.random.default_rng(list(digest)).permutation(codes)
        public_categories = tuple(
            codec.categories[code] for code in np.flatnonzero(kinds[: len(categories)] == "")
        )
        surrogates = self._assign_surrogates(categories[codes].tolist(), kinds[codes], generators, codec.name)
        training_codec = replace(
            codec, categories=(*public_categories, *(codec.categories[code] for code in codes))
        )

        rare_generator = None
        if has_rare_surrogates and codec.placeholder:
            rare_kind = pd.Series(rare_kinds[rare_kinds != ""]).mode()[0]
            rare_profile = profile.filter_values(profile.distinct_values.isin(rare_values).to_numpy())
            rare_generator = replace(
                fit_identifier_codec(rare_profile),
                id_generator=generators[rare_kind].id_generator,
                first_serial=len(self._surrogates),
            )
        stored_codec = SurrogateCodec(
            codec.table_name,
            codec.name,
            codec.dtype,
            (*public_categories, *map(pack_scalar, surrogates)),
            codec.placeholder,
            merges_variants=codec.merges_variants,
            surrogate_codes=tuple(range(len(public_categories), len(categories))),
            rare_values=rare_generator,
            is_free_text=is_free_text,
        )
        return training_codec, stored_codec

    def _assign_surrogates(
        self,
        values: list[object],
        kinds: np.ndarray,
        generators: dict[str, IdentifierCodec],
        column_name: str,
    ) -> list[object]:
        # The seed must not depend on the real values, or a dictionary attack could confirm a guess.
        seed = zlib.crc32(column_name.encode(errors="replace"))
        for kind, generator in generators.items():
            new_values = [
                value
                for value, value_kind in zip(values, kinds, strict=True)
                if value_kind == kind and value not in self._surrogates
            ]
            serials = len(self._surrogates) + np.arange(len(new_values))
            surrogates = generator.id_generator.generate_ids(serials, seed).tolist()
            self._surrogates.update(zip(new_values, surrogates, strict=True))
        return [self._surrogates[value] for value in values]
