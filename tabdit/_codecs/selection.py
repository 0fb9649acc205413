"""Which columns each built-in type accepts. Each function fits its codec, or returns None to decline."""

from tabdit._codecs.categorical import CategoricalCodec, fit_categorical_codec, has_one_rare_boolean
from tabdit._codecs.duration import DURATION_TYPES, DurationCodec, fit_duration_codec
from tabdit._codecs.fit_request import FitRequest
from tabdit._codecs.formatted.codec import FormattedCodec
from tabdit._codecs.formatted.inference import (
    can_be_integer_dates,
    fit_formatted_duration,
    fit_formatted_number,
    fit_formatted_time,
    fit_mixed_object_codec,
)
from tabdit._codecs.formatted.number_format import infer_number_format
from tabdit._codecs.identifier import IdentifierCodec, fit_identifier_codec
from tabdit._codecs.numeric import NUMERIC_TYPES, NumericCodec, fit_numeric_codec
from tabdit._codecs.recognition import is_text_identifier
from tabdit._codecs.time import TIME_TYPES, TimeCodec, fit_time_codec
from tabdit._codecs.value_patterns import TEXT_TYPES
from tabdit._data.column_profile import to_texts


def try_fit_time(request: FitRequest) -> TimeCodec | None:
    if request.profile.inferred_type in TIME_TYPES and request.may_be_ordered:
        return fit_time_codec(request.profile, has_finite_sentinels=request.is_time)
    return None


def try_fit_duration(request: FitRequest) -> DurationCodec | None:
    if request.profile.inferred_type in DURATION_TYPES and request.may_be_ordered:
        return fit_duration_codec(request.profile)
    return None


def try_fit_formatted(request: FitRequest) -> FormattedCodec | None:
    codec = _try_fit_any_format(request)
    is_number = codec is not None and codec.metadata.kind == "number"
    return None if is_number and request.numeric_code_kind else codec


def _try_fit_any_format(request: FitRequest) -> FormattedCodec | None:
    profile = request.profile
    if not request.may_be_ordered:
        return None
    if profile.inferred_type in TEXT_TYPES:
        return _try_fit_text(request)
    if _has_thousands_points(request):
        return fit_formatted_number(profile, request.declared_type, is_required=True)
    is_declared_date = request.declared_kind == "time" and profile.inferred_type in NUMERIC_TYPES
    if is_declared_date or (request.declared_kind != "number" and can_be_integer_dates(profile)):
        return fit_formatted_time(profile, request.declared_type, has_finite_sentinels=request.is_time)
    return None


def _has_thousands_points(request: FitRequest) -> bool:
    """Return whether all floats of a "decimal_comma" column can be misread integers, as 1.234 for 1234."""
    if request.declared_type != "decimal_comma" or request.profile.inferred_type != "floating":
        return False
    texts = to_texts(request.profile.distinct_values)
    number_format = infer_number_format(texts, request.declared_type)
    return number_format is not None and bool(number_format.parse_texts(texts)[0].all())


def _try_fit_text(request: FitRequest) -> FormattedCodec | None:
    profile = request.profile
    codec = None
    if profile.inferred_type != "string":
        codec = fit_mixed_object_codec(profile, has_finite_sentinels=request.is_time)
    if codec is None and request.declared_kind in (None, "time"):
        codec = fit_formatted_time(profile, request.declared_type, has_finite_sentinels=request.is_time)
    if codec is None and request.declared_kind in (None, "duration"):
        codec = fit_formatted_duration(profile)
    if codec is None and request.declared_kind in (None, "number"):
        codec = fit_formatted_number(profile, request.declared_type, is_required=not request.is_unconstrained)
    return codec


def _is_rare_flag(request: FitRequest) -> bool:
    """Return whether a boolean column is modeled as 0 and 1, so that the privacy bounds exclude one value.

    Unlike a merged category, its training cells still complete a one-hot group.
    """
    profile = request.profile
    return has_one_rare_boolean(profile) and profile.support.max() >= profile.policy.min_range_support


def try_fit_numeric(request: FitRequest) -> NumericCodec | None:
    if _has_thousands_points(request):
        return None
    inferred_type = request.profile.inferred_type
    is_declared_boolean = inferred_type == "boolean" and request.declared_type is not None
    is_numeric = inferred_type in NUMERIC_TYPES or is_declared_boolean or _is_rare_flag(request)
    if is_numeric and request.may_be_ordered and request.numeric_code_kind is None:
        return fit_numeric_codec(request.profile)
    return None


def try_fit_identifier(request: FitRequest) -> IdentifierCodec | None:
    kind = request.declared_kind or request.personal_number_kind or request.numeric_code_kind
    if kind == "identifier" or (kind is None and is_text_identifier(request.profile)):
        return fit_identifier_codec(request.profile)
    return None


def try_fit_categorical(request: FitRequest) -> CategoricalCodec | None:
    return fit_categorical_codec(request.profile) if request.allows_kind("category") else None
