"""The output head of one field: a mixture of generating a new code and copying an earlier row's.

    p(code) = (1 - g) * p_token(code) + g * (attention on the earlier rows that hold the code)

`TokenHead` gives p_token. `CopyAttention` gives the attention and the log-odds of the gate g. For an ordered
field, a linear regression on normal scores centers a Student's t kernel that shapes the token logits. For
a field of the time column, `PeriodicHazard` reweights both components. If the field has predictors,
`PredictorMixture` adds one component for each.

Constant factors on learned parameters raise their effective learning rate. Constant offsets set the value at
initialization, when the parameters are near zero.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.decoder.block_token_head import BlockTokenHead
from tabdit._nn.decoder.copy_attention import CopyAttention, CopyDistribution
from tabdit._nn.decoder.field_distribution import MIN_PROBABILITY, FieldDistribution
from tabdit._nn.decoder.history import (
    MASKED_LOGIT,
    SUMMARY_COUNT,
    SUMMARY_LAST,
    SUMMARY_MEAN,
    SUMMARY_SUPPORT,
    SUMMARY_VOLATILITY,
    HistoryFeatures,
)
from tabdit._nn.decoder.indicator_regression import IndicatorRegression
from tabdit._nn.decoder.periodic_hazard import EventHistory, PeriodicHazard, compute_hazard_logit_bias
from tabdit._nn.decoder.predictor_mixture import (
    PREDICTOR_UNIFORM_COUNT,
    PredictorDistribution,
    PredictorMixture,
)
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._nn.decoder.student_t import StudentTKernel
from tabdit._nn.decoder.time_bias import make_time_bias_head
from tabdit._nn.decoder.token_head import (
    CodeBounds,
    TokenHead,
    make_small_init_linear,
)
from tabdit._nn.random import TrainingRng
from tabdit._program.model_spec import ModelSpec

# Flags need only a narrow head. Large vocabularies get one too, as their cost is proportional to the width.
_NARROW_WIDTH = 32
_MAX_WIDE_HEAD_TOKENS = 4096
# The normal scores of a correlated field: attended, current, last and mean.
_FEATURES_PER_CORRELATED_FIELD = 4
# The uniform values for the first token, the copy gate and the source row. A digit pair or a token block
# needs one more.
_BASE_UNIFORM_COUNT = 3
_INITIAL_COPY_LOG_ODDS = -4
_INITIAL_HAZARD_LOG_ODDS = -2
_VOLATILITY_FLOOR = 0.2
_LOG_INVERSE_SCALE_RANGE = (-5, 6)
_LOG_TAIL_EXPONENT_RANGE = (-2, 2)


@dataclass
class HeadInput:
    """The input of a head. Tensors cover all rows of the batch, and the head predicts only for `rows`."""

    state: Tensor  # (batch * rows, width)
    dropout_mask: Tensor | None  # (batch * rows, width)
    codes: Tensor  # (fields, batch * rows); a head reads only the fields before its own
    normal_scores: Tensor  # (fields, batch * rows)
    history: HistoryFeatures
    rows: RowSelection
    low: Tensor  # (batch * rows,) the inclusive bounds of this field's code
    high: Tensor
    token_weights: Tensor | None = None  # (selected rows, tokens), the allowed fraction of each token's codes
    # Whether a selected row's bounds are tighter than the vocabulary's. If None, the head computes it.
    is_constrained: bool | None = None
    rng: TrainingRng | None = None  # in training only


class _DistributionParameters(NamedTuple):
    """The parts of the output of `FieldHead.parameter_projection`."""

    new_code_logit: Tensor  # (rows, 1), subtracted from the copy gate's log-odds
    shift: Tensor  # (rows, 1), of the kernel's location, or of the logits of previously seen categories
    log_inverse_scales: Tensor  # (rows, 2), for the first token and for the first digit pair
    log_tail_exponent: Tensor  # (rows, 1)
    regression_weights: Tensor  # (rows, regression features)


class FieldHead(nn.Module):
    regression_fields: Tensor  # this field, followed by its correlated fields

    def __init__(
        self, spec: ModelSpec, field_index: int, config: Config, hazard: PeriodicHazard | None
    ) -> None:
        super().__init__()
        field = spec.fields[field_index]
        vocabulary = field.vocabulary
        self.field_index = field_index
        self.vocabulary = vocabulary
        self.uniform_count = _BASE_UNIFORM_COUNT + vocabulary.digit_pair_count + field.has_token_blocks
        regression_fields = torch.tensor([field_index, *field.correlated_fields])
        self.register_buffer("regression_fields", regression_fields, persistent=False)

        is_wide = field.role == "value" and (vocabulary.size <= _MAX_WIDE_HEAD_TOKENS or field.is_tied)
        width = config.head_width if is_wide else _NARROW_WIDTH
        feature_count = 0
        if vocabulary.is_ordered:
            # The field's summaries and its attended normal score come first.
            feature_count = SUMMARY_COUNT + 1 + _FEATURES_PER_CORRELATED_FIELD * len(field.correlated_fields)

        self.hidden_projection = nn.Linear(config.width, width)
        self.regression_projection = nn.Linear(feature_count, width, bias=False) if feature_count else None
        self.parameter_sizes = [1, 1, 2, 1, feature_count]  # see _DistributionParameters
        if feature_count or field.uses_copy_attention:
            self.parameter_projection = make_small_init_linear(width, sum(self.parameter_sizes))
        self.volatility_weight = nn.Parameter(torch.tensor(0.25)) if feature_count else None
        self.token_head = (BlockTokenHead if field.has_token_blocks else TokenHead)(vocabulary, width)

        self.copy_attention: CopyAttention | None = None
        if field.uses_copy_attention:
            # The phase is available once the row's time has been sampled.
            uses_phase = hazard is not None and field_index > (spec.date_field or 0)
            self.copy_attention = CopyAttention(spec, field_index, width, config.window, uses_phase)
        encodes_time = hazard is not None and field_index in hazard.fields
        self.hazard_projection = make_small_init_linear(width, 1) if encodes_time else None
        self.indicator_regression = IndicatorRegression(field, width) if field.indicator_fields else None
        self.predictor_mixture: PredictorMixture | None = None
        if spec.get_predictors(field_index):
            self.predictor_mixture = PredictorMixture(spec, field_index, width)
            self.uniform_count += PREDICTOR_UNIFORM_COUNT
        self.time_bias_head = make_time_bias_head(spec, field_index, width)

    def compute_loss(self, inputs: HeadInput, codes: Tensor, first_tokens: Tensor) -> Tensor:
        """Return the summed negative log-likelihood of (batch * rows,) `codes` with their `first_tokens`."""
        return -self.predict_distribution(inputs).compute_log_likelihoods(codes, first_tokens).sum()

    def predict_distribution(self, inputs: HeadInput) -> FieldDistribution:
        bounds = self._gather_bounds(inputs)
        state = inputs.rows.gather_selected(inputs.state)
        if inputs.dropout_mask is not None:
            state = state * inputs.rows.gather_selected(inputs.dropout_mask)
        hidden = self.hidden_projection(F.silu(state))

        copy = None
        if self.copy_attention is not None:
            is_excluded = self._find_excluded_sources(inputs)
            copy = self.copy_attention(F.silu(hidden), inputs.history, inputs.rows, bounds, is_excluded)
        features = None
        if self.regression_projection is not None:
            features = self._gather_regression_features(inputs, copy)
            hidden = hidden + self.regression_projection(features)
        predicted = self._predict_components(inputs, hidden, bounds)
        preactivations = hidden
        hidden = F.silu(hidden)

        output = FieldDistribution(self.token_head, inputs.rows, hidden, bounds, copy, predicted)
        if copy is not None or features is not None:
            projected = self.parameter_projection(hidden)
            parameters = _DistributionParameters(*projected.split(self.parameter_sizes, -1))
            output.kernel = None if features is None else self._make_kernel(parameters, features)
            if copy is not None:
                gate_log_odds = copy.log_odds.sub(parameters.new_code_logit[:, 0], alpha=2)
                copy.log_odds = gate_log_odds + _INITIAL_COPY_LOG_ODDS
        if not isinstance(self.token_head, BlockTokenHead):
            output.logits = self._compute_logits(inputs, state, hidden, output.kernel)
            if copy is not None and output.kernel is None:
                # A negative shift favors categories that are new to the series, such as films to rate.
                output.logits.addcmul_(
                    self._find_previous_categories(inputs, copy), parameters.shift, value=4
                )
        elif bounds is not None:
            output.logits = output.get_logits()

        if self.indicator_regression is not None:
            regression = self.indicator_regression(preactivations, inputs.codes, inputs.history, inputs.rows)
            output.logits = output.get_logits() + regression
        if inputs.token_weights is not None:
            log_weights = inputs.token_weights.clamp(min=MIN_PROBABILITY).log()
            log_weights = log_weights.masked_fill(inputs.token_weights == 0, MASKED_LOGIT)
            output.logits = output.get_logits() + log_weights
        if self.time_bias_head is not None:
            output.time_bias = self.time_bias_head(hidden, inputs.codes, inputs.history, inputs.rows)
            token_ranges = (self.token_head.token_starts[None], self.token_head.token_widths[None])
            output.apply_logit_bias(output.time_bias.compute_range_bias(*token_ranges))
        events = inputs.history.event_history
        if self.hazard_projection is not None and events is not None:
            output.apply_logit_bias(self._compute_hazard_bias(inputs, events, hidden))
        return output

    def _compute_logits(
        self, inputs: HeadInput, state: Tensor, hidden: Tensor, kernel: StudentTKernel | None
    ) -> Tensor:
        """Return the (rows, tokens) logits of a new code, from the selected rows' `state` and `hidden`."""
        return self.token_head.compute_first_token_logits(hidden, kernel)

    def _predict_components(
        self, inputs: HeadInput, hidden: Tensor, bounds: CodeBounds | None
    ) -> PredictorDistribution | None:
        """Return the predictors' components, without those that could give a code that is not allowed."""
        if self.predictor_mixture is None:
            return None
        low, high = bounds or self.token_head.field_bounds
        predicted = self.predictor_mixture(hidden, inputs.codes, inputs.history, inputs.rows, (low, high))
        if inputs.token_weights is not None:
            weights = inputs.token_weights.gather(1, self.token_head.find_tokens(predicted.centers))
            is_excluded = (weights < 1) | ~self.predictor_mixture.is_exact
            predicted.log_odds = predicted.log_odds.masked_fill(is_excluded, MASKED_LOGIT)
        return predicted

    def _find_excluded_sources(self, inputs: HeadInput) -> Tensor | None:
        """Return the (rows, window) mask of the earlier rows whose token is not entirely allowed."""
        if inputs.token_weights is None:
            return None
        weights = F.pad(inputs.token_weights, (0, 1))  # 0 for the inactive token
        history_tokens = inputs.rows.gather_by_series(inputs.history.row_history.tokens[self.field_index])
        return weights.gather(1, history_tokens) < 1

    def _gather_bounds(self, inputs: HeadInput) -> CodeBounds | None:
        """Return the selected rows' bounds, or None if none is tighter than the vocabulary's."""
        if inputs.is_constrained is False:
            return None
        low = inputs.rows.gather_selected(inputs.low)
        high = inputs.rows.gather_selected(inputs.high)
        vocabulary = self.vocabulary
        is_constrained = inputs.is_constrained or (
            int(low.max()) > vocabulary.low or int(high.min()) < vocabulary.high
        )
        return (low, high) if is_constrained else None

    def _gather_regression_features(self, inputs: HeadInput, copy: CopyDistribution | None) -> Tensor:
        """Return the (rows, regression features) linear predictors of this field's normal score."""
        fields = self.regression_fields
        rows = inputs.rows
        all_summaries = inputs.history.summaries.index_select(0, fields).transpose(0, 1)
        summaries = rows.gather_selected(all_summaries)  # (rows, fields, summaries)
        if copy is None:
            attended_scores = torch.zeros_like(summaries[..., 0])
        else:
            attended_scores = self._compute_attended_scores(inputs, copy)
        current_scores = rows.gather_selected(inputs.normal_scores.index_select(0, fields[1:]).T)
        field_summaries = summaries[:, 0]
        last_scores = summaries[:, 1:, SUMMARY_LAST]
        mean_scores = summaries[:, 1:, SUMMARY_MEAN]
        return torch.cat([field_summaries, attended_scores, current_scores, last_scores, mean_scores], -1)

    def _compute_attended_scores(self, inputs: HeadInput, copy: CopyDistribution) -> Tensor:
        """Return the (rows, regression fields) attention-weighted normal scores of the earlier rows."""
        history_scores = inputs.history.row_history.normal_scores.index_select(0, self.regression_fields)
        history_scores = history_scores.permute(1, 2, 0)
        series_count, window_size, _ = history_scores.shape
        attention = inputs.rows.scatter_selected(copy.probabilities).view(series_count, -1, window_size)
        attended_scores = inputs.rows.gather_selected((attention @ history_scores).flatten(0, 1))
        has_source_row = copy.log_odds[:, None] > MASKED_LOGIT / 2
        return attended_scores * has_source_row

    def _make_kernel(self, parameters: _DistributionParameters, features: Tensor) -> StudentTKernel:
        """Return the kernel that the regression on (rows, regression features) `features` predicts."""
        assert self.volatility_weight is not None
        regression = (parameters.regression_weights * features).sum(-1, keepdim=True)
        location = regression.add(parameters.shift, alpha=2)

        # The scale follows the series' past volatility directly. Through the hidden layer alone, short fits
        # give all series the same volatility.
        log_volatility = (features[:, SUMMARY_VOLATILITY, None] + _VOLATILITY_FLOOR).log()
        reliability = (2 * features[:, SUMMARY_SUPPORT, None] - 1).clamp(min=0)  # 0 before the second value
        log_inverse_scales = parameters.log_inverse_scales.addcmul(
            log_volatility * reliability, self.volatility_weight, value=-3
        )
        inverse_scales = (2 * log_inverse_scales - 1).clamp(*_LOG_INVERSE_SCALE_RANGE).exp()
        token_inverse_scale, digit_inverse_scale = inverse_scales.chunk(2, -1)
        tail_exponent = parameters.log_tail_exponent.clamp(*_LOG_TAIL_EXPONENT_RANGE).exp()
        return StudentTKernel(location, token_inverse_scale, digit_inverse_scale, tail_exponent)

    def _find_previous_categories(self, inputs: HeadInput, copy: CopyDistribution) -> Tensor:
        """Return (rows, tokens) indicators of the categories in the earlier rows that may be copied."""
        token_count = self.vocabulary.size
        is_unmasked = (copy.logits.detach() - MASKED_LOGIT / 2).clamp_(0, 1)
        # The extra column takes the token of rows in which the field is inactive.
        counts = is_unmasked.new_zeros(len(copy.tokens), token_count + 1)
        counts.scatter_add_(1, copy.tokens, is_unmasked)
        return counts.clamp_(max=1)[:, :token_count]

    def _compute_hazard_bias(self, inputs: HeadInput, events: EventHistory, hidden: Tensor) -> Tensor:
        """Return the (rows, tokens) log-likelihood ratios that the periodic hazard gives the tokens."""
        assert self.hazard_projection is not None
        rows = inputs.rows
        token_starts = self.token_head.token_starts
        token_ends = token_starts + self.token_head.token_widths
        month_deltas = inputs.codes[events.periodic_hazard.time_encoding.field]
        start_steps, end_steps = events.compute_token_step_ranges(
            self.field_index, token_starts, token_ends, month_deltas
        )
        start_steps = rows.gather_selected(start_steps.expand(rows.total_count, -1))
        end_steps = rows.gather_selected(end_steps.expand(rows.total_count, -1))
        hazard_logits = rows.gather_selected(events.hazard_logits)
        base_log_odds = self.hazard_projection(hidden) + _INITIAL_HAZARD_LOG_ODDS
        return compute_hazard_logit_bias(hazard_logits, base_log_odds, start_steps, end_steps)
