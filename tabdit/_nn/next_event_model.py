"""A survival model of the time from a row to the next one, which may never come.

The decoder learns only from the time deltas that end before the cutoff. This model also learns from the last
row of each series, whose time delta is censored.

The hazards are those of a Lomax distribution with a probability of no further row, which extrapolates to the
time deltas that the cutoff hides. Each bin adds a logit for all rows, and a smooth one for each row.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.embeddings import ParentEncoder, make_zero_init_linear
from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.random import TrainingRng
from tabdit._program.cells import is_finite
from tabdit._program.expressions import Calendar
from tabdit._program.model_spec import ModelSpec
from tabdit._program.time_fields import compute_mean_code
from tabdit._program.vocabulary import Vocabulary

# The features include the mean time delta over each of these numbers of rows.
_LAGS = (1, 2, 4, 8)
RECENT_TIME_COUNT = _LAGS[-1] + 1
_TIME_FEATURE_COUNT = 4 + 2 * len(_LAGS)
_WIDTH = 48
_RBF_COUNT = 6
_RBF_BANDWIDTH = 0.4
_MAX_CATEGORIES = 1000
# The log-odds of no further row, and the logarithms of the Lomax distribution's time scale and shape.
_LOMAX_PARAMETER_COUNT = 3
_LOG_SCALE_RANGE = (-15, 15)
_LOG_SHAPE_RANGE = (-3, 4)
_CUMULATIVE_HAZARD_RANGE = (1e-5, 30)
# Factors on the effective learning rates.
_SKIP_CONNECTION_SCALE = 3
_RBF_SCALE = 0.3
_CALIBRATION_ITERATIONS = 8
_CALIBRATION_PSEUDOCOUNT = 1e-3
_MIN_PROBABILITY = 1e-7


@dataclass
class EventState:
    """The part of a series up to one of its rows that the model reads."""

    recent_times: np.ndarray  # (series, RECENT_TIME_COUNT), latest first; UNKNOWN before the first row
    first_times: np.ndarray  # (series,)
    row_counts: np.ndarray  # (series,)
    last_rows: np.ndarray  # (series, columns) cells

    def __getitem__(self, series: np.ndarray) -> "EventState":
        return EventState(
            self.recent_times[series],
            self.first_times[series],
            self.row_counts[series],
            self.last_rows[series],
        )

    def append_rows(self, series: np.ndarray, rows: np.ndarray, time_column: int) -> None:
        """Advance the indices `series` by their (series, columns) `rows`, in place."""
        times = rows[:, time_column]
        self.recent_times[series] = np.column_stack([times, self.recent_times[series, :-1]])
        self.first_times[series] = np.where(self.row_counts[series] > 0, self.first_times[series], times)
        self.row_counts[series] += 1
        self.last_rows[series] = rows


@dataclass
class EventTargets:
    """What is observed of the time delta after each row. All are (rows, bins)."""

    exposures: Tensor  # the fraction of the bin before the cutoff; 0 in the bins after the next row
    is_event: Tensor  # 1 in the bin of the next row, if there is one


def _list_row_vocabularies(spec: ModelSpec) -> dict[int, Vocabulary]:
    """Return, by column, the vocabularies of the cells that the model reads. Dates would not extrapolate."""
    vocabularies = {}
    for step in spec.program.steps:
        is_date = any(isinstance(derived.expression, Calendar) for derived in step.derived_fields)
        if step.encodings and step.column != spec.program.time_column and not is_date:
            field = step.encodings[0].field if step.cell_value_field is None else step.cell_value_field
            vocabulary = spec.fields[field].vocabulary
            if vocabulary.is_ordered or vocabulary.size <= _MAX_CATEGORIES:
                vocabularies[step.column] = vocabulary
    return vocabularies


class NextEventModel(nn.Module):
    """Predicts each bin's hazard: the probability of the next row in it, given none in the earlier bins."""

    logit_offset: Tensor  # (bins,)
    bin_basis: Tensor  # (_RBF_COUNT, bins)
    scaled_edges: Tensor  # (bins + 1,) in units of the mean time delta

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        assert spec.censoring is not None
        assert spec.time_delta_vocabulary is not None
        assert spec.program.time_range is not None
        edges = spec.censoring.delta_edges
        start, cutoff = spec.program.time_range
        self.period = cutoff - start
        self.mean_delta = max(compute_mean_code(spec.time_delta_vocabulary), 1)
        self.time_unit = max(edges[1] - edges[0], 1)
        self.row_vocabularies = _list_row_vocabularies(spec)

        bin_count = len(edges) - 1
        self.register_buffer("logit_offset", torch.zeros(bin_count))
        self.register_buffer("scaled_edges", torch.tensor(edges) / self.mean_delta, persistent=False)
        positions = torch.linspace(-1, 1, bin_count)
        rbf_distances = (positions - torch.linspace(-1, 1, _RBF_COUNT)[:, None]) / _RBF_BANDWIDTH
        self.register_buffer("bin_basis", _RBF_SCALE * (-(rbf_distances**2)).exp(), persistent=False)
        vocabularies = (*spec.parent_vocabularies, *self.row_vocabularies.values())
        self.cell_encoder = ParentEncoder(vocabularies, _WIDTH, dropout_rate=0.1)
        self.time_projection = nn.Linear(_TIME_FEATURE_COUNT, _WIDTH)
        self.hidden_projection = nn.Linear(_WIDTH, _WIDTH)
        self.basis_projection = make_zero_init_linear(_WIDTH, _RBF_COUNT)
        self.lomax_projection = make_zero_init_linear(_WIDTH, _LOMAX_PARAMETER_COUNT)
        self.skip_projection = make_zero_init_linear(_TIME_FEATURE_COUNT, _LOMAX_PARAMETER_COUNT)

    def forward(self, state: EventState, parents: ParentFeatures, rng: TrainingRng | None = None) -> Tensor:
        """Return (series, bins) hazard logits."""
        time_features = torch.as_tensor(self._compute_time_features(state), device=self.bin_basis.device)
        hidden = self.time_projection(time_features)
        hidden = hidden + self.cell_encoder(self._append_row_features(state, parents), rng)
        hidden = F.silu(hidden + self.hidden_projection(F.silu(hidden)))
        parameters = self.lomax_projection(hidden) + _SKIP_CONNECTION_SCALE * self.skip_projection(
            time_features
        )
        smooth_logits = self.basis_projection(hidden) @ self.bin_basis
        return self._compute_lomax_logits(parameters) + self.logit_offset + smooth_logits

    def _compute_lomax_logits(self, parameters: Tensor) -> Tensor:
        """Return the (series, bins) hazard logits of (series, _LOMAX_PARAMETER_COUNT) `parameters`."""
        stop_log_odds, log_scale, log_shape = parameters.chunk(_LOMAX_PARAMETER_COUNT, -1)
        shape = log_shape.clamp(*_LOG_SHAPE_RANGE).exp()
        scale = shape * log_scale.clamp(*_LOG_SCALE_RANGE).exp()
        # Up to a constant for each series. The initial probability of no further row is about a quarter.
        log_survivals = torch.logaddexp(stop_log_odds - 1, -shape * (self.scaled_edges / scale).log1p())
        min_hazard, max_hazard = _CUMULATIVE_HAZARD_RANGE
        return ((-log_survivals.diff()).clamp(0, max_hazard) + min_hazard).expm1().log()

    def _compute_time_features(self, state: EventState) -> np.ndarray:
        """Return (series, _TIME_FEATURE_COUNT) features. Durations are logarithmic."""

        def scale_duration(durations: np.ndarray) -> np.ndarray:
            return np.log((durations.clip(min=0) + self.time_unit) / (self.mean_delta + self.time_unit)) / 2

        times = state.recent_times[:, 0]
        has_delta = (state.row_counts > 1) & is_finite(state.first_times)
        ages = np.where(has_delta, times - state.first_times, 0)
        features = [
            has_delta,
            np.log(state.row_counts.clip(min=1)) / 2,
            scale_duration(ages) * has_delta,
            scale_duration(ages / (state.row_counts - 1).clip(min=1)) * has_delta,
        ]
        for lag in _LAGS:
            has_lag = is_finite(state.recent_times[:, lag])
            durations = np.where(has_lag, times - state.recent_times[:, lag], 0)
            features += [has_lag, scale_duration(durations / lag) * has_lag]
        return np.column_stack(features).astype(np.float32)

    def _append_row_features(self, state: EventState, parents: ParentFeatures) -> ParentFeatures:
        tokens = [parents.tokens]
        scores = [parents.normal_scores]
        for column, vocabulary in self.row_vocabularies.items():
            cells = state.last_rows[:, column, None]
            tokens.append(torch.as_tensor(vocabulary.to_tokens(cells)).to(parents.tokens))
            scores.append(torch.as_tensor(vocabulary.to_normal_scores(cells)).to(parents.normal_scores))
        return ParentFeatures(torch.cat(tokens, 1), torch.cat(scores, 1))

    def compute_loss(
        self, state: EventState, parents: ParentFeatures, targets: EventTargets, rng: TrainingRng
    ) -> Tensor:
        """Return the summed negative log-likelihood of the observed and the censored time deltas."""
        probabilities = self(state, parents, rng).sigmoid() * targets.exposures
        likelihoods = torch.lerp(1 - probabilities, probabilities, targets.is_event)
        return -(likelihoods + _MIN_PROBABILITY).log().sum()

    @torch.no_grad()
    def fit_logit_offset(self, state: EventState, parents: ParentFeatures, targets: EventTargets) -> None:
        """Calibrate `logit_offset` so that each bin's expected number of events is the observed one."""
        total_exposures = targets.exposures.sum(0)

        def compute_log_odds(event_counts: Tensor) -> Tensor:
            other_counts = (total_exposures - event_counts).clamp(min=0)
            return (
                (event_counts + _CALIBRATION_PSEUDOCOUNT) / (other_counts + _CALIBRATION_PSEUDOCOUNT)
            ).log()

        logits = self(state, parents) - self.logit_offset
        observed_log_odds = compute_log_odds(targets.is_event.sum(0))
        for _ in range(_CALIBRATION_ITERATIONS):
            expected_counts = ((logits + self.logit_offset).sigmoid() * targets.exposures).sum(0)
            self.logit_offset += observed_log_odds - compute_log_odds(expected_counts)
