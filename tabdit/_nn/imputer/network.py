"""A network that predicts any cell from the observed cells of its row, its series and its parent.

The decoder is causal. This network imputes missing values, and conditions the decoder on later observed
cells. It is separate from the decoder so that unconditional sampling does not run it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._config import Config
from tabdit._nn.decoder.history import MASKED_LOGIT
from tabdit._nn.decoder.token_head import make_small_init_linear
from tabdit._nn.embeddings import ParentEncoder, gather_rows, make_embedding_table
from tabdit._nn.imputer.distribution import CellDistribution
from tabdit._nn.imputer.empirical_cdf import to_normal_scores
from tabdit._nn.imputer.featurizer import CellFeatures, ImputerFeaturizer
from tabdit._nn.imputer.inputs import InputSelection, MaskedBatch
from tabdit._nn.imputer.neighbors import NEIGHBOR_COUNT, Neighbors
from tabdit._nn.inputs import ParentFeatures
from tabdit._nn.random import TrainingRng
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.model_spec import ModelSpec

_COMPONENT_COUNT = 4
_BLOCK_COUNT = 2
_COLUMN_WIDTH = 32
_HEAD_WIDTH = 64
_TOKEN_SIZE = 8
_TOKEN_INIT_STD = 0.5
_NEIGHBOR_TOKEN_SIZE = 4
_NEIGHBOR_TOKEN_INIT_STD = 0.3
_CELL_FEATURE_COUNT = 4 + _TOKEN_SIZE
_NEIGHBOR_FEATURE_COUNT = 2 * NEIGHBOR_COUNT + 2 + 2 * _NEIGHBOR_TOKEN_SIZE
# Component logits, copy logits, location offsets, log inverse scales, and slopes on the neighbors' scores.
_MIXTURE_SIZES = (_COMPONENT_COUNT, 2, _COMPONENT_COUNT, _COMPONENT_COUNT, _COMPONENT_COUNT * NEIGHBOR_COUNT)
# The components start with evenly spaced log inverse scales in the first range, and stay in the second.
_INITIAL_LOG_INVERSE_SCALES = (0.5, 2)
_LOG_INVERSE_SCALE_BOUNDS = (-1, 8)


class _Mixture(NamedTuple):
    hidden: Tensor  # (cells, _HEAD_WIDTH), the input of the category heads
    log_weights: Tensor  # (cells, components + 2)
    locations: Tensor  # (cells, components)
    inverse_scales: Tensor  # (cells, components)


class MaskedImputer(nn.Module):
    column_groups: Tensor
    group_inputs: Tensor  # padded to one row per column, so that its shape follows from the ModelSpec
    visible_context: Tensor  # `uses_neighbors`, then `uses_parent_column`

    def __init__(self, spec: ModelSpec, config: Config) -> None:
        super().__init__()
        self.featurizer = ImputerFeaturizer(spec)
        width = 2 * config.width
        column_count = self.featurizer.column_count
        token_count = self.featurizer.token_count
        vocabularies = self.featurizer.vocabularies
        self.token_table = make_embedding_table(token_count, _TOKEN_SIZE, _TOKEN_INIT_STD)
        self.cell_projection = nn.Linear(len(vocabularies) * _CELL_FEATURE_COUNT, width, bias=False)
        self.neighbor_token_table = make_embedding_table(
            token_count, _NEIGHBOR_TOKEN_SIZE, _NEIGHBOR_TOKEN_INIT_STD
        )
        self.neighbor_projection = (
            nn.Linear(column_count * _NEIGHBOR_FEATURE_COUNT, width, bias=False) if spec.is_series else None
        )
        self.parent_encoder = ParentEncoder(spec.parent_vocabularies, width, config.parent_dropout)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(_BLOCK_COUNT)
        )
        self.missingness_head = make_small_init_linear(width, column_count)
        self.column_projection = nn.Linear(width, column_count * _COLUMN_WIDTH)
        self.column_mlp = nn.Sequential(
            nn.Linear(_COLUMN_WIDTH + _NEIGHBOR_FEATURE_COUNT, _HEAD_WIDTH),
            nn.SiLU(),
            nn.Linear(_HEAD_WIDTH, _HEAD_WIDTH),
            nn.SiLU(),
        )
        self.mixture_head = make_small_init_linear(_HEAD_WIDTH, sum(_MIXTURE_SIZES))
        self.category_heads = nn.ModuleDict(
            {
                str(column): _make_category_head(vocabulary.token_counts)
                for column, vocabulary in enumerate(vocabularies[:column_count])
                if not vocabulary.is_ordered
            }
        )
        self.register_buffer("column_groups", torch.zeros(column_count, dtype=torch.long))
        self.register_buffer("group_inputs", torch.ones(max(column_count, 1), len(vocabularies) + 1))
        self.register_buffer("visible_context", torch.ones(column_count + len(spec.parent_vocabularies)))

    def restrict_inputs(self, selection: InputSelection) -> None:
        """Use only the inputs in `selection`, in training and in inference."""
        visible_context = np.append(selection.uses_neighbors, selection.uses_parent_column)
        self.column_groups.copy_(self.to_tensor(selection.column_groups))
        self.group_inputs[: len(selection.group_inputs)] = self.to_tensor(selection.group_inputs)
        self.visible_context.copy_(self.to_tensor(visible_context))

    def mask_neighbors(self, neighbors: Neighbors) -> Neighbors:
        """Return `neighbors` with empty slots for the columns that do not use them."""
        is_visible = self.visible_context[: self.featurizer.column_count, None].bool().cpu().numpy()
        if is_visible.all():
            return neighbors
        return Neighbors(
            np.where(is_visible, neighbors.cells, UNKNOWN),
            neighbors.tokens * is_visible,
            neighbors.normal_scores * is_visible,
            neighbors.inverse_distances * is_visible,
        )

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.token_table.device)

    def embed_neighbors(self, neighbors: Neighbors) -> Tensor:
        """Return the (rows, columns, _NEIGHBOR_FEATURE_COUNT) neighbor features.

        Feature 0 is the linear interpolation of the two nearest neighbors' normal scores. The next
        NEIGHBOR_COUNT are each neighbor's residual from it.
        """
        scores = self.to_tensor(neighbors.normal_scores)
        inverse_distances = self.to_tensor(neighbors.inverse_distances)
        weights = inverse_distances[..., :2]
        total_weight = weights.sum(-1, keepdim=True).clamp(min=1e-9)
        interpolation = (scores[..., :2] * weights).sum(-1, keepdim=True) / total_weight
        residuals = (scores - interpolation) * (inverse_distances > 0)
        cells_before = neighbors.cells[..., :1]
        cells_after = neighbors.cells[..., 1:]
        are_equal = self.to_tensor((cells_before == cells_after) & is_finite(cells_after))
        embeddings = _embed_tokens(self.neighbor_token_table, self.to_tensor(neighbors.tokens)).flatten(2)
        return torch.cat([interpolation, residuals, inverse_distances.sqrt(), are_equal, embeddings], -1)

    def embed_cells(
        self, features: CellFeatures, neighbor_features: Tensor, columns: list[int] | slice
    ) -> Tensor:
        """Return the term that (rows, `columns`) `features` add to the (rows, groups, width) state.

        UNKNOWN cells add zero. `neighbor_features` covers all of the table's columns.
        """
        has_value = self.to_tensor(is_finite(features.cells))
        is_missing = self.to_tensor(features.cells == MISSING)
        scores = self.to_tensor(features.normal_scores)
        derived_count = self.featurizer.feature_column_count - self.featurizer.column_count
        interpolation = F.pad(neighbor_features[..., 0], (0, derived_count))[:, columns]
        residuals = 2 * (scores - interpolation) * has_value
        scalars = torch.stack([has_value, is_missing, scores, residuals], -1)
        embeddings = _embed_tokens(self.token_table, self.to_tensor(features.tokens))
        return self._project_groups(torch.cat([scalars, embeddings], -1), self.cell_projection, columns)

    def compute_initial_state(
        self,
        features: CellFeatures,
        neighbor_features: Tensor,
        parents: ParentFeatures,
        rng: TrainingRng | None = None,
    ) -> Tensor:
        """Return the (rows, groups, width) state for (rows, feature columns) `features`."""
        column_count = self.featurizer.column_count
        is_visible = self.visible_context[column_count:].bool()
        parents = ParentFeatures(
            parents.tokens.where(is_visible, self.parent_encoder.vocabulary_sizes),
            parents.normal_scores * is_visible,
        )
        state = self.embed_cells(features, neighbor_features, slice(None))
        uses_parent = self.group_inputs[: state.shape[1], -1:]
        state = self.parent_encoder(parents, rng)[:, None] * uses_parent + state
        if self.neighbor_projection is None:
            return state
        return state + self._project_groups(neighbor_features, self.neighbor_projection, slice(column_count))

    def apply_blocks(self, state: Tensor) -> Tensor:
        for block in self.blocks:
            state = state + block(state)
        return state

    def predict_distribution(
        self, state: Tensor, neighbor_features: Tensor, neighbor_cells: np.ndarray, column: int
    ) -> CellDistribution:
        """Return the distribution of `column`, from the (rows, width) `state` of its group.

        The (rows, features) `neighbor_features` and the (rows, 2) `neighbor_cells` are of that column.
        """
        hidden = self.apply_blocks(state)
        outputs = slice(column * _COLUMN_WIDTH, (column + 1) * _COLUMN_WIDTH)
        projection = self.column_projection
        column_features = F.linear(hidden, projection.weight[outputs], projection.bias[outputs])
        mixture = self._compute_mixture(column_features, neighbor_features, neighbor_cells)
        category_probabilities = None
        if str(column) in self.category_heads:
            category_probabilities = _to_float64(self.category_heads[str(column)](mixture.hidden).softmax(-1))
        return CellDistribution(
            vocabulary=self.featurizer.vocabularies[column],
            empirical_cdf=self.featurizer.empirical_cdfs[column],
            missing_log_odds=_to_float64(self.missingness_head(hidden)[:, column]),
            mixture_weights=_to_float64(mixture.log_weights.exp()),
            neighbor_cells=neighbor_cells,
            locations=_to_float64(mixture.locations),
            inverse_scales=_to_float64(mixture.inverse_scales),
            category_probabilities=category_probabilities,
        )

    def compute_loss(self, batch: MaskedBatch, rng: TrainingRng) -> Tensor:
        """Return the summed negative log-likelihood of the unobserved cells, in nats."""
        column_count = self.featurizer.column_count
        neighbors = self.mask_neighbors(batch.neighbors)
        neighbor_features = self.embed_neighbors(neighbors)
        observed_features = batch.target_features.apply_mask(batch.is_observed)
        state = self.compute_initial_state(observed_features, neighbor_features, batch.parents, rng)
        hidden = self.apply_blocks(state)

        target_cells = batch.target_features.cells[:, :column_count]
        missingness_loss = F.binary_cross_entropy_with_logits(
            self._project_columns(hidden, self.missingness_head)[..., 0],
            target=self.to_tensor(target_cells == MISSING).float(),
            weight=self.to_tensor(batch.is_missingness_target).float(),
            reduction="sum",
        )

        is_value_target = is_finite(target_cells) & ~batch.is_observed[:, :column_count]
        columns, rows = np.nonzero(is_value_target.T)
        neighbor_cells = neighbors.cells[rows, columns]
        flat_indices = self.to_tensor(rows * column_count + columns)
        column_features = self._project_columns(hidden, self.column_projection).flatten(0, 1)
        column_features = gather_rows(column_features, flat_indices).float()
        # The number of targets varies, and a CPU compiles a bfloat16 kernel for each shape.
        with torch.autocast(flat_indices.device.type, enabled=False):
            neighbor_features = gather_rows(neighbor_features.flatten(0, 1), flat_indices)
            mixture = self._compute_mixture(column_features, neighbor_features, neighbor_cells)
            return missingness_loss - self._sum_log_likelihoods(
                mixture, target_cells[rows, columns], columns, neighbor_cells
            )

    def _sum_log_likelihoods(
        self, mixture: _Mixture, cells: np.ndarray, columns: np.ndarray, neighbor_cells: np.ndarray
    ) -> Tensor:
        """Return the log-likelihood of the (cells,) `cells`, which are sorted by their (cells,) `columns`."""
        cell_counts = np.bincount(columns, minlength=self.featurizer.column_count)
        cells_by_column = np.split(cells, cell_counts.cumsum()[:-1])
        cdf_bounds = [
            cdf.compute_probability_below(np.stack([column_cells, column_cells + 1]))
            for cdf, column_cells in zip(self.featurizer.empirical_cdfs, cells_by_column, strict=False)
        ]
        lower, upper = to_normal_scores(np.concatenate(cdf_bounds, axis=1))
        log_masses = list(self._compute_component_log_mass(lower, upper, mixture).split(cell_counts.tolist()))
        for column, hidden in enumerate(mixture.hidden.split(cell_counts.tolist())):
            if str(column) in self.category_heads:
                logits = self.category_heads[str(column)](hidden)
                tokens = self.featurizer.vocabularies[column].to_tokens(cells_by_column[column])
                targets = self.to_tensor(tokens.clip(max=logits.shape[1] - 1))
                log_probabilities = -F.cross_entropy(logits, targets, reduction="none")
                log_masses[column] = log_probabilities[:, None].expand(-1, _COMPONENT_COUNT)
        copy_log_masses = MASKED_LOGIT * self.to_tensor(neighbor_cells != cells[:, None])
        all_log_masses = torch.cat([torch.cat(log_masses), copy_log_masses], -1)
        log_likelihoods = (mixture.log_weights + all_log_masses).logsumexp(-1)
        # Cells outside the privacy bounds have no mass under the CDF, and are excluded from the loss.
        is_counted = self.to_tensor(lower < upper)
        if not self.training:
            is_counted &= self._get_validated_columns()[self.to_tensor(columns)]
        return (log_likelihoods * is_counted).sum()

    def _get_validated_columns(self) -> Tensor:
        """Return the (columns,) mask of the columns with inputs, or of all if none has any.

        The others learn only their marginal distribution, so their validation loss only adds variance.
        """
        has_inputs = self.group_inputs[self.column_groups].any(dim=1)
        has_inputs |= self.visible_context[: self.featurizer.column_count].bool()
        return has_inputs | ~has_inputs.any()

    def _project_groups(self, features: Tensor, layer: nn.Linear, columns: list[int] | slice) -> Tensor:
        """Map (rows, `columns`, features) to (rows, groups, width), from each group's inputs only."""
        group_count = int(self.column_groups.max()) + 1
        masks = self.group_inputs[:group_count, :-1][:, None, columns, None]
        weights = layer.weight.unflatten(1, (-1, features.shape[-1]))[:, columns] * masks
        return F.linear(features.flatten(1), weights.flatten(2).flatten(0, 1)).unflatten(1, (group_count, -1))

    def _project_columns(self, states: Tensor, layer: nn.Linear) -> Tensor:
        """Map (rows, groups, width) to (rows, columns, outputs), from each column's group."""
        column_count = self.featurizer.column_count
        if states.shape[1] == 1:
            return layer(states[:, 0]).unflatten(1, (column_count, -1))
        weights = layer.weight.unflatten(0, (column_count, -1))
        outputs = torch.einsum("rcw,cow->rco", states.index_select(1, self.column_groups), weights)
        return outputs + layer.bias.view(column_count, -1)

    def _compute_component_log_mass(self, lower: np.ndarray, upper: np.ndarray, mixture: _Mixture) -> Tensor:
        """Return the (cells, components) log mass between the (cells,) normal scores `lower` and `upper`.

        The product form of the difference of two sigmoids stays accurate for very narrow intervals.
        """
        starts = self.to_tensor(lower.astype(np.float32))[:, None]
        widths = self.to_tensor((upper - lower).astype(np.float32))[:, None]
        starts = (starts - mixture.locations) * mixture.inverse_scales
        widths = widths.clamp(min=1e-20) * mixture.inverse_scales
        return F.logsigmoid(starts + widths) + F.logsigmoid(-starts) + (-torch.expm1(-widths)).log()

    def _compute_mixture(
        self, column_features: Tensor, neighbor_features: Tensor, neighbor_cells: np.ndarray
    ) -> _Mixture:
        """Return each cell's mixture, from two (cells, features) inputs and (cells, 2) `neighbor_cells`."""
        hidden = self.column_mlp(torch.cat([column_features, neighbor_features], -1))
        parameters = self.mixture_head(hidden).split(_MIXTURE_SIZES, -1)
        component_logits, copy_logits, offsets, log_inverse_scales, slopes = parameters
        has_no_neighbor = self.to_tensor(~is_finite(neighbor_cells))
        copy_logits = (2 * copy_logits - 2).masked_fill(has_no_neighbor, MASKED_LOGIT)
        interpolation = neighbor_features[:, :1]
        residuals = neighbor_features[:, None, 1 : 1 + NEIGHBOR_COUNT]
        regression = (slopes.unflatten(1, (_COMPONENT_COUNT, -1)) * residuals).sum(-1)
        initial_values = torch.linspace(*_INITIAL_LOG_INVERSE_SCALES, _COMPONENT_COUNT, device=hidden.device)
        inverse_scales = (2 * log_inverse_scales + initial_values).clamp(*_LOG_INVERSE_SCALE_BOUNDS).exp()
        log_weights = torch.cat([2 * component_logits, copy_logits], -1).log_softmax(-1)
        return _Mixture(hidden, log_weights, interpolation + regression + offsets, inverse_scales)


def _to_float64(values: Tensor) -> np.ndarray:
    return values.cpu().numpy().astype(np.float64)


def _embed_tokens(table: Tensor, tokens: Tensor) -> Tensor:
    """Return the (*tokens.shape, size) rows of `table`, with zeros for token 0."""
    return gather_rows(table, tokens.flatten()).view(*tokens.shape, -1) * (tokens > 0)[..., None]


def _make_category_head(token_counts: tuple[int, ...]) -> nn.Linear:
    """Return a layer whose initial logits are the marginal distribution's."""
    layer = make_small_init_linear(_HEAD_WIDTH, len(token_counts))
    with torch.no_grad():
        layer.bias.add_((torch.tensor(token_counts) / sum(token_counts)).log())
    return layer
