"""The list of column types, from which the model file's union, `column_types` and type inference follow.

To add a column type, write a module with a subclass of `Codec` and a function that fits it or declines,
and add one line to `REGISTERED_TYPES`.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

from tabdit._codecs import selection
from tabdit._codecs.base import Codec
from tabdit._codecs.categorical import CategoricalCodec
from tabdit._codecs.duration import DurationCodec
from tabdit._codecs.fit_request import FitRequest
from tabdit._codecs.formatted.codec import FormattedCodec
from tabdit._codecs.identifier import IdentifierCodec
from tabdit._codecs.numeric import NumericCodec
from tabdit._codecs.surrogate import SurrogateCodec
from tabdit._codecs.time import TimeCodec
from tabdit._data.column_profile import ColumnProfile
from tabdit._messages import format_count, format_value

_PANDAS_CONVERTERS = {"number": "to_numeric", "duration": "to_timedelta", "time": "to_datetime"}
_MAX_INSPECTED_VALUES = 10_000


@dataclass(frozen=True)
class ColumnType:
    """A codec class, with the function that fits it or returns None.

    `names` are the values of `column_types` that select this type. A column that is declared with one of them
    must get a codec whose `metadata.kind` is `kind`.
    """

    codec_class: type[Codec]
    try_fit: Callable[[FitRequest], Codec | None] | None
    kind: str | None = None
    names: tuple[str, ...] = ()


# The first type that accepts a column gets it, so specific types precede general ones.
REGISTERED_TYPES = (
    ColumnType(
        TimeCodec, selection.try_fit_time, "time", ("time", "day_first", "month_first", "spreadsheet_date")
    ),
    ColumnType(DurationCodec, selection.try_fit_duration, "duration", ("duration",)),
    ColumnType(FormattedCodec, selection.try_fit_formatted),
    ColumnType(
        NumericCodec, selection.try_fit_numeric, "number", ("number", "decimal_point", "decimal_comma")
    ),
    ColumnType(IdentifierCodec, selection.try_fit_identifier, "identifier", ("identifier", "text")),
    ColumnType(CategoricalCodec, selection.try_fit_categorical, "category", ("category",)),
    ColumnType(SurrogateCodec, try_fit=None),  # replaces a CategoricalCodec once all tables are fitted
)


def make_codec_union(column_types: Sequence[ColumnType]) -> Any:
    """Return the tagged union through which msgspec reads the codecs of `column_types`."""
    return reduce(operator.or_, [column_type.codec_class for column_type in column_types])


def map_names_to_kinds(column_types: Sequence[ColumnType]) -> dict[str, str | None]:
    """Return the kind of column that each declarable name gives, with the most general types first."""
    return {name: column_type.kind for column_type in reversed(column_types) for name in column_type.names}


if TYPE_CHECKING:
    ColumnCodec = Codec
else:
    ColumnCodec = make_codec_union(REGISTERED_TYPES)

COLUMN_TYPES = map_names_to_kinds(REGISTERED_TYPES)


def fit_codec(profile: ColumnProfile, declared_type: str | None, *, is_time: bool = False) -> ColumnCodec:
    """Fit the codec of the first column type that accepts the column, trying `declared_type` first.

    `is_time` marks the column that orders each series, which gets an ordered codec if its values allow one.
    """
    declared_kind = COLUMN_TYPES[declared_type] if declared_type else None
    request = FitRequest(profile, declared_type, declared_kind, is_time)
    for column_type in sorted(REGISTERED_TYPES, key=lambda candidate: declared_type not in candidate.names):
        codec = column_type.try_fit(request) if column_type.try_fit else None
        if codec is not None and request.allows_kind(codec.metadata.kind):
            return codec
    raise ValueError(_describe_declaration_error(request))


def _describe_declaration_error(request: FitRequest) -> str:
    values = request.profile.distinct_values
    # The value with the most letters is the most likely to be invalid.
    example = max(values.iloc[:_MAX_INSPECTED_VALUES], key=lambda value: sum(map(str.isalpha, str(value))))
    converter = _PANDAS_CONVERTERS.get(request.declared_kind or "")
    hint = f"Convert it with pandas.{converter}" if converter else "Correct the values"
    return (
        f"{request.profile.location} is declared as {request.declared_type!r}, but its "
        f"{format_count(len(values), 'value')} cannot all be read as that. Among them is "
        f"{format_value(example)}. {hint}, or take it out of column_types."
    )
