"""The input of a column type's fit function, with the findings that several types depend on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from tabdit._codecs.integer_codes import is_integer_code, is_postcode
from tabdit._codecs.pii.recognition import is_personal_number
from tabdit._codecs.recognition import is_numeric_code, is_numeric_identifier
from tabdit._data.column_profile import ColumnProfile

type NominalKind = Literal["category", "identifier"]

_MAX_EXPLICIT_CATEGORIES = 50
_MAX_SURROGATE_COUNT = 1000
_MIN_ROWS_PER_SURROGATE = 5


@dataclass
class FitRequest:
    profile: ColumnProfile
    declared_type: str | None  # the column's entry in `column_types`
    declared_kind: str | None  # the `metadata.kind` that the entry requires
    is_time: bool  # whether the column orders each series

    @property
    def is_unconstrained(self) -> bool:
        """Whether the column's values and label alone decide its type."""
        return not (self.declared_type or self.is_time)

    def allows_kind(self, kind: str) -> bool:
        """Return whether a codec of `kind` satisfies the declaration. Any does if all values are missing."""
        return self.declared_kind in (None, kind) or self.profile.distinct_values.empty

    @cached_property
    def may_be_ordered(self) -> bool:
        """False for personal numbers and explicit categories, even if they parse as numbers or times."""
        if not self.is_unconstrained:
            return True
        return self.personal_number_kind is None and not _has_explicit_categories(self.profile)

    @cached_property
    def personal_number_kind(self) -> NominalKind | None:
        """The kind for a column of phone, card or customer numbers, and None for any other column."""
        profile = self.profile
        if not (self.is_unconstrained and is_personal_number(profile)):
            return None
        # Categories keep the association with other columns, and get surrogates once the fit is complete.
        is_recurring = profile.is_mostly_common and profile.row_counts.mean() >= _MIN_ROWS_PER_SURROGATE
        if is_recurring and len(profile.distinct_values) <= _MAX_SURROGATE_COUNT:
            return "category"
        return "identifier"

    @cached_property
    def numeric_code_kind(self) -> NominalKind | None:
        """The kind for integers or digit strings that are distributed like codes, and None for any other."""
        profile = self.profile
        if not (self.is_unconstrained and self.may_be_ordered):
            return None
        if is_postcode(profile):
            return "category"
        if is_numeric_identifier(profile):
            return "identifier"
        if is_numeric_code(profile):
            return "category" if profile.is_mostly_common else "identifier"
        return "category" if is_integer_code(profile) else None


def _has_explicit_categories(profile: ColumnProfile) -> bool:
    """Return whether a categorical dtype states categories, rather than compressing dates or amounts."""
    if not isinstance(profile.values.dtype, pd.CategoricalDtype):
        return False
    return profile.inferred_type == "integer" or len(profile.distinct_values) <= _MAX_EXPLICIT_CATEGORIES
