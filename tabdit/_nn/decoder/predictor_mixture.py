"""Mixture components at, or around, the predictions of a field's code from earlier cells.

A softmax needs many rows to learn that two fields are often equal, and cannot resolve a dependence that is
narrower than its bins. These components work on the codes themselves, so they have neither limit.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.decoder.history import LAG_WEIGHT_COUNT, MASKED_LOGIT, HistoryFeatures
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._nn.decoder.token_head import CodeBounds, make_small_init_linear
from tabdit._nn.random import sample_categorical
from tabdit._program.cells import is_finite
from tabdit._program.model_spec import ModelSpec
from tabdit._program.predictors import MIN_RESIDUAL_SCALE

# The uniform values for the component and for the residual.
PREDICTOR_UNIFORM_COUNT = 2
# Per predictor: whether it is active, its magnitude, and for each lag weight three statistics of the
# earlier residuals: their support, their mean and their mean magnitude.
_FEATURE_COUNT = 2 + 3 * LAG_WEIGHT_COUNT
# Per predictor: the log-odds, the shift, the log scale, and the weights of the mean earlier residuals.
_PARAMETER_SIZES = [1, 1, 1, LAG_WEIGHT_COUNT]
# Earlier residuals are clipped to this many scales, as larger ones come from other components.
_MAX_RESIDUAL = 20
_LOG_SCALE_RANGE = (-6, 4)
_MIN_WEIGHT = 1e-6
_MAX_EARLIER_EQUALITIES = 3
_EQUALITY_FEATURE_SCALE = 4.0


@dataclass
class PredictorDistribution:
    """Logistic distributions over codes, truncated to the bounds. All tensors are (rows, predictors)."""

    log_odds: Tensor  # against a new code
    centers: Tensor  # the predicted codes
    # The others are in codes, relative to `centers`. The offsets of a point mass are both 0.
    locations: Tensor
    scales: Tensor
    min_offsets: Tensor
    max_offsets: Tensor

    def compute_log_masses(self, starts: Tensor, widths: Tensor | int) -> Tensor:
        """Return the (..., rows, predictors) log probabilities of `widths` codes from `starts`.

        Both arguments broadcast to (..., rows, 1).
        """
        first_offsets = torch.maximum(starts - self.centers, self.min_offsets)
        last_offsets = torch.minimum(starts + widths - 1 - self.centers, self.max_offsets)
        log_masses = self._compute_interval_log_masses(first_offsets, last_offsets)
        log_masses = log_masses - self._compute_interval_log_masses(self.min_offsets, self.max_offsets)
        return log_masses.masked_fill(first_offsets > last_offsets, MASKED_LOGIT)

    def _compute_interval_log_masses(self, first_offsets: Tensor, last_offsets: Tensor) -> Tensor:
        # sigmoid(b) - sigmoid(a) = sigmoid(b) * sigmoid(-a) * (1 - exp(a - b)), without cancellation.
        lower = (first_offsets - 0.5 - self.locations) / self.scales
        upper = (last_offsets + 0.5 - self.locations) / self.scales
        widths = (last_offsets - first_offsets + 1).clamp(min=1) / self.scales
        return F.logsigmoid(upper) + F.logsigmoid(-lower) + (-(-widths).expm1()).log()

    def sample_candidates(self, uniform: Tensor) -> Tensor:
        """Return one code from each component, using the (rows, 1) `uniform` values."""
        lower = ((self.min_offsets - 0.5 - self.locations) / self.scales).sigmoid()
        upper = ((self.max_offsets + 0.5 - self.locations) / self.scales).sigmoid()
        offsets = self.locations + self.scales * torch.lerp(lower, upper, uniform).logit(eps=1e-7)
        return self.centers + offsets.round().long().clamp(self.min_offsets, self.max_offsets)

    def select_codes(
        self, candidates: Tensor, other_codes: Tensor, other_log_odds: Tensor, uniform: Tensor
    ) -> Tensor:
        """Return one of each row's `candidates`, or of the (rows,) `other_codes` with `other_log_odds`."""
        probabilities = torch.column_stack([other_log_odds, self.log_odds]).softmax(-1)
        components = sample_categorical(probabilities, uniform)
        return torch.column_stack([other_codes, candidates]).gather(1, components[:, None])[:, 0]


def _find_earlier_equalities(spec: ModelSpec, field_index: int) -> Tensor:
    """Return `PredictorMixture.earlier_pairs`, for the columns nearest before the field's."""
    pairs = []
    for step in spec.program.steps:
        for predictor in step.predictors:
            cell_field = step.encodings[0].field if step.cell_value_field is None else step.cell_value_field
            if predictor.scale == 0 and cell_field < field_index:
                pairs.append((cell_field, predictor.field))
    return torch.tensor(pairs[-_MAX_EARLIER_EQUALITIES:], dtype=torch.long).view(-1, 2).T


class PredictorMixture(nn.Module):
    """Predicts the weight, the shift and the scale of each of a field's `predictors`."""

    # All are (predictors,).
    predictor_fields: Tensor
    initial_log_odds: Tensor
    absolute_scales: Tensor
    relative_scales: Tensor
    is_exact: Tensor
    # (2, pairs): the fields with the cells of earlier columns, and those of their exact predictors.
    earlier_pairs: Tensor

    def __init__(self, spec: ModelSpec, field_index: int, width: int) -> None:
        super().__init__()
        predictors = spec.get_predictors(field_index)
        self.field_index = field_index
        self.base_field = predictors[0].base_field  # all predictors of a field have the same base
        scales = torch.tensor([float(predictor.scale) for predictor in predictors])
        self.are_all_exact = not scales.any()
        is_relative = torch.tensor([predictor.is_relative for predictor in predictors])
        buffers = {
            "predictor_fields": torch.tensor([predictor.field for predictor in predictors]),
            "initial_log_odds": torch.tensor([float(predictor.log_odds) for predictor in predictors]),
            "absolute_scales": (scales * ~is_relative).clamp(min=MIN_RESIDUAL_SCALE),
            "relative_scales": scales * is_relative,
            "is_exact": scales == 0,
            "earlier_pairs": _find_earlier_equalities(spec, field_index),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        feature_count = len(predictors) * _FEATURE_COUNT + self.earlier_pairs.shape[1]
        self.feature_projection = nn.Linear(feature_count, width, bias=False)
        self.parameter_projection = make_small_init_linear(width, len(predictors) * sum(_PARAMETER_SIZES))

    def forward(
        self, hidden: Tensor, codes: Tensor, history: HistoryFeatures, rows: RowSelection, bounds: CodeBounds
    ) -> PredictorDistribution:
        """Return the components for (rows, width) preactivations `hidden` and (fields, all rows) `codes`."""
        predictions = rows.gather_selected(codes.index_select(0, self.predictor_fields).T)
        bases = 0 if self.base_field is None else rows.gather_selected(codes[self.base_field, :, None])
        low, high = (bound[:, None] for bound in bounds)
        cells = predictions.clamp(bases + low, bases + high)
        centers = cells - bases
        is_active = is_finite(predictions) & ~(self.is_exact & (cells != predictions))
        base_scales = self._compute_base_scales(cells)

        supports, means, magnitudes = rows.gather_selected(self._summarize_residuals(history)).unbind(-1)
        relative_magnitudes = centers.abs().log1p() - torch.maximum(-low, high).abs().log1p()
        row_features = torch.stack([is_active, is_active * relative_magnitudes / 2], -1)
        features = torch.cat([row_features, supports, means.asinh(), magnitudes], -1)
        # Columns often repeat together, as the parts of one measurement or of one address do.
        earlier_cells, earlier_predictions = codes[self.earlier_pairs]
        is_earlier_equal = rows.gather_selected(
            ((earlier_cells == earlier_predictions) & is_finite(earlier_cells)).T
        )
        features = torch.cat([features.flatten(1), _EQUALITY_FEATURE_SCALE * is_earlier_equal], -1)
        hidden = F.silu(hidden + self.feature_projection(features))
        parameters = self.parameter_projection(hidden).unflatten(1, (len(self.is_exact), -1))
        log_odds, shifts, log_scales, mean_weights = parameters.split(_PARAMETER_SIZES, -1)

        log_odds = self.initial_log_odds.add(log_odds[..., 0], alpha=2).masked_fill(~is_active, MASKED_LOGIT)
        locations = base_scales * (shifts[..., 0] + (mean_weights * means).sum(-1))
        min_offsets = low - centers
        max_offsets = high - centers
        locations = locations.clamp(min_offsets.float(), max_offsets.float()).masked_fill(self.is_exact, 0)
        scales = base_scales * log_scales[..., 0].clamp(*_LOG_SCALE_RANGE).exp()
        min_offsets = min_offsets.masked_fill(self.is_exact, 0)
        max_offsets = max_offsets.masked_fill(self.is_exact, 0)
        return PredictorDistribution(log_odds, centers, locations, scales, min_offsets, max_offsets)

    def _compute_base_scales(self, predictions: Tensor) -> Tensor:
        """Return the fitted residual scales of (..., predictors) `predictions`, in codes."""
        return torch.maximum(self.absolute_scales, self.relative_scales * predictions.abs())

    def _summarize_residuals(self, history: HistoryFeatures) -> Tensor:
        """Return (all rows, predictors, lag weights, 3) statistics of the earlier rows' residuals.

        They are the support, the mean and the log mean magnitude, in units of the fitted scale.
        """
        history_codes = history.row_history.codes
        predictions = history_codes.index_select(0, self.predictor_fields)  # (predictors, batch, window)
        codes = history_codes[self.field_index]
        has_residual = is_finite(torch.minimum(predictions, codes)).float()
        if self.base_field is not None:
            codes = codes + history_codes[self.base_field]
        differences = (codes - predictions).float().mul_(has_residual)
        # The difference between two categories has no meaning, apart from being nonzero.
        residuals = differences.sign().abs_()
        if not self.are_all_exact:
            scales = self._compute_base_scales(predictions.permute(1, 2, 0)).permute(2, 0, 1)
            scaled = differences.div_(scales).clamp_(-_MAX_RESIDUAL, _MAX_RESIDUAL)
            residuals = torch.where(self.is_exact[:, None, None], residuals, scaled)
        sums = history.average_earlier_rows(torch.cat([has_residual, residuals, residuals.abs()]))
        supports, residual_sums, magnitude_sums = sums.mT.chunk(3, 1)
        divisors = supports + _MIN_WEIGHT
        log_magnitudes = (magnitude_sums / divisors + 0.1).log() * (supports / divisors)
        return torch.stack([supports, residual_sums / divisors, log_magnitudes], -1)
