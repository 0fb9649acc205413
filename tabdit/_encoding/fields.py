"""Fit the fields of a program: their vocabularies, copy attention and correlated fields."""

from dataclasses import dataclass

import numpy as np

from tabdit._encoding.predictors import MAX_SEARCHED_COLUMNS
from tabdit._encoding.program_builder import FieldDescription, ProgramBuilder
from tabdit._encoding.vocabularies import (
    fit_binary_vocabulary,
    fit_categorical_vocabulary,
    fit_numeric_vocabulary,
)
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.support import count_support
from tabdit._program.cells import is_finite
from tabdit._program.executor import PRESENCE_MISSING, Program
from tabdit._program.model_spec import Field, FieldRole
from tabdit._program.queries import FieldQuery
from tabdit._program.vocabulary import Vocabulary

_PROBE_ROW_COUNT = 20_000
_MAX_CORRELATED_FIELDS = 4
# Added to the sums of squares, so that two fields with few rows in common get a low correlation.
_CORRELATION_SHRINKAGE = 10
_MAX_RELATED_INDICATORS = 3
_MIN_INDICATOR_CORRELATION = 0.1
# A full softmax ranks categories better than a two-level one, so it is kept while it is affordable.
_MAX_FULL_SOFTMAX_TOKENS = 16_384
_MAX_MATCH_FEATURES = 12
# Fields that are active in a smaller fraction of the rows are the last choice as match features.
_MIN_MATCH_ACTIVE_FRACTION = 0.1
# A derived field, such as the date, gets one token per value if each value has about this many rows.
_ROWS_PER_DERIVED_TOKEN = 100
_MAX_DERIVED_EXACT_VALUES = 2048
# Copy attention dominates a field's cost, so wider tables use it only for values that often repeat.
_MAX_FIELDS_TO_COPY_ALL = 32
_MIN_REPEAT_RATE = 0.3
_MAX_REPEAT_LAG = 6
# In series, from this many categories on, most are too rare to train an input and an output vector each.
_MIN_TIED_TOKENS = 1024


@dataclass
class _FieldStatistics:
    role: FieldRole
    vocabulary: Vocabulary
    repeat_rate: float
    probe_codes: np.ndarray  # (probe rows,), UNKNOWN where the field is inactive


def fit_fields(builder: ProgramBuilder, program: Program, *, uses_copy_attention: bool) -> list[Field]:
    """Return the fields of `program`, fitted to the rows from which `builder` built it."""
    statistics = _compute_field_statistics(builder, program)
    if not statistics:
        return []
    correlations = _compute_correlations(statistics)
    match_features = _select_match_features(statistics)
    indicator_fields = _select_indicator_fields(statistics) if uses_copy_attention else {}
    fields = []
    for index, field in enumerate(statistics):
        earlier_correlations = correlations[index, :index]
        strongest = np.argsort(-earlier_correlations, kind="stable")[:_MAX_CORRELATED_FIELDS]
        if len(statistics) <= _MAX_FIELDS_TO_COPY_ALL:
            is_copyable = field.role in ("value", "presence")
        else:
            is_copyable = field.role == "value" and field.repeat_rate > _MIN_REPEAT_RATE
        fields.append(
            Field(
                field.vocabulary,
                field.role,
                uses_copy_attention=uses_copy_attention and is_copyable,
                is_match_feature=uses_copy_attention and index in match_features,
                correlated_fields=tuple(strongest[earlier_correlations[strongest] > 0].tolist()),
                indicator_fields=() if is_copyable else indicator_fields.get(index, ()),
                has_token_blocks=not field.vocabulary.is_ordered
                and field.vocabulary.size > _MAX_FULL_SOFTMAX_TOKENS,
                is_tied=uses_copy_attention
                and not field.vocabulary.is_ordered
                and _MIN_TIED_TOKENS <= field.vocabulary.size <= _MAX_FULL_SOFTMAX_TOKENS,
            )
        )
    return fields


def _compute_field_statistics(builder: ProgramBuilder, program: Program) -> list[_FieldStatistics]:
    context = builder.context
    probe_rows = np.random.default_rng(0).permutation(len(context.row))[:_PROBE_ROW_COUNT]
    statistics = []
    # A bound without text and with a flag is a preference: it applies wherever it can.
    preference_flags = {
        flag_field
        for step in program.steps
        for rule, flag_field in zip(step.rules, step.flag_fields, strict=True)
        if not rule.text
    }
    bounded_fields = {
        step.encodings[-1].field
        for step in program.steps
        if step.rules and len(step.encodings) == 1 and step.column != program.time_column
    }
    predictor_fields = {
        field for step in program.steps for predictor in step.predictors for field, _ in predictor.inputs
    }

    def record_field(query: FieldQuery) -> None:
        description = builder.fields[query.field]
        # Without codes, a predictor's vocabulary has one token and releases nothing.
        is_selected = query.is_active & (query.field not in predictor_fields)
        if description.is_fallback:
            has_earlier_value = is_finite(context.latest[:, description.column])
            is_selected = is_finite(query.observed_codes) & ~has_earlier_value
        codes = query.observed_codes[is_selected]
        privacy_units = builder.column_privacy_units[description.column][is_selected]
        is_number = builder.column_metadata[description.column].kind == "number"
        finds_clusters = is_number and description.column != program.time_column
        finds_clusters &= len(builder.column_metadata) <= MAX_SEARCHED_COLUMNS
        vocabulary = _fit_field_vocabulary(description, codes, privacy_units, builder.policy, finds_clusters)
        if query.field in preference_flags:
            vocabulary = fit_categorical_vocabulary(np.ones_like(codes))
        elif query.field in bounded_fields and not description.fixed_vocabulary and _is_binary(vocabulary):
            # The decoder starts from the token counts, and samples only the rows that no rule forces. With
            # the counts of all rows, the flags of a one-hot group would leave too many rows to the last one.
            is_free = is_selected & (query.low <= 0) & (query.high >= 1)
            vocabulary = fit_binary_vocabulary(query.observed_codes[is_free])
        repeat_rate = _compute_repeat_rate(codes, builder.privacy_units[is_selected], vocabulary)
        probe_codes = query.active_observed_codes[probe_rows]
        statistics.append(_FieldStatistics(description.role, vocabulary, repeat_rate, probe_codes))

    program.replay(context, record_field)
    return statistics


def _is_binary(vocabulary: Vocabulary) -> bool:
    return vocabulary.exact_values == (0, 1) and not vocabulary.bin_starts


def _fit_field_vocabulary(
    description: FieldDescription,
    codes: np.ndarray,
    privacy_units: np.ndarray,
    policy: PrivacyPolicy,
    finds_clusters: bool,
) -> Vocabulary:
    if description.fixed_vocabulary is not None:
        return description.fixed_vocabulary
    if description.is_ordered and description.role == "view":
        max_exact_values = min(len(codes) // _ROWS_PER_DERIVED_TOKEN, _MAX_DERIVED_EXACT_VALUES)
        return fit_numeric_vocabulary(codes, privacy_units, policy, max_exact_values=max_exact_values)
    if description.is_ordered:
        return fit_numeric_vocabulary(
            codes, privacy_units, policy, range_width=description.range_width, finds_clusters=finds_clusters
        )
    if description.role == "presence":
        # An infinity, or the only value of a nearly empty column, needs support like any other value.
        states, support = count_support(codes, privacy_units)
        is_released = policy.select_categories(support) | (states == PRESENCE_MISSING)
        codes = codes[np.isin(codes, states[is_released])]
    return fit_categorical_vocabulary(codes)


def _compute_repeat_rate(codes: np.ndarray, privacy_units: np.ndarray, vocabulary: Vocabulary) -> float:
    """Return how often the (rows,) `codes` repeat a recent code of their series: 0 by chance, 1 always."""
    codes = codes[:_PROBE_ROW_COUNT]
    privacy_units = privacy_units[:_PROBE_ROW_COUNT]
    exact_value_counts = np.array(vocabulary.token_counts[: len(vocabulary.exact_values)])
    frequencies = exact_value_counts / sum(vocabulary.token_counts)
    is_repeat = np.zeros(len(codes), bool)
    repeat_probabilities = np.zeros(len(codes))
    for lag in range(1, _MAX_REPEAT_LAG + 1):
        is_same_series = privacy_units[lag:] == privacy_units[:-lag]
        is_repeat[lag:] |= is_same_series & (codes[lag:] == codes[:-lag])
        repeat_probabilities[lag:][is_same_series] = frequencies @ (1 - (1 - frequencies) ** lag)
    max_repeats = np.count_nonzero(privacy_units[1:] == privacy_units[:-1])
    expected_repeats = repeat_probabilities.sum()
    return float((is_repeat.sum() - expected_repeats) / max(max_repeats - expected_repeats, 1))


def _compute_correlations(statistics: list[_FieldStatistics]) -> np.ndarray:
    """Return the (fields, fields) absolute correlations of normal scores, over jointly active rows."""
    scores = np.array([field.vocabulary.to_normal_scores(field.probe_codes) for field in statistics])
    is_active = np.array([is_finite(field.probe_codes) for field in statistics], dtype=np.float64)
    squared_norms = scores**2 @ is_active.T + _CORRELATION_SHRINKAGE
    return np.abs(scores @ scores.T) / np.sqrt(squared_norms * squared_norms.T)


def _select_indicator_fields(statistics: list[_FieldStatistics]) -> dict[int, tuple[int, ...]]:
    """Return `Field.indicator_fields` by field: itself, and the most correlated earlier indicators."""
    fields = np.flatnonzero(
        [field.role in ("presence", "flag") and field.vocabulary.size > 1 for field in statistics]
    )
    if not len(fields):
        return {}
    indicators = np.array([statistics[field].probe_codes == 1 for field in fields], np.float32)
    indicators -= indicators.mean(1, keepdims=True)
    norms = np.sqrt((indicators**2).sum(1) + _CORRELATION_SHRINKAGE)
    correlations = np.abs(indicators @ indicators.T) / np.outer(norms, norms)
    selected_fields = {}
    for position, field in enumerate(fields.tolist()):
        strongest = np.argsort(-correlations[position, :position], kind="stable")[:_MAX_RELATED_INDICATORS]
        related = strongest[correlations[position, strongest] >= _MIN_INDICATOR_CORRELATION]
        selected_fields[field] = (field, *fields[related].tolist())
    return selected_fields


def _select_match_features(statistics: list[_FieldStatistics]) -> list[int]:
    """Return the fields on which copy attention compares rows, preferring dense and short ones."""
    sort_keys = {}
    for index, field in enumerate(statistics):
        is_eligible = field.role == "value" or (field.role == "view" and not field.vocabulary.is_ordered)
        if is_eligible and field.vocabulary.size > 1:
            is_sparse = is_finite(field.probe_codes).mean() < _MIN_MATCH_ACTIVE_FRACTION
            sort_keys[index] = (is_sparse, field.vocabulary.digit_pair_count)
    return sorted(sort_keys, key=sort_keys.__getitem__)[:_MAX_MATCH_FEATURES]
