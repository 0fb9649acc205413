"""Select the inputs from which the imputer may predict each column of a small table.

A regression on p irrelevant inputs reproduces about p / entities of the variance of its training targets.
Summed over columns, that identifies the training entities, however early training stops.
"""

import numpy as np

from tabdit._nn.imputer.featurizer import ImputerFeaturizer
from tabdit._nn.imputer.inputs import InputSelection
from tabdit._program.segments import Segments
from tabdit._training.batching import Batcher
from tabdit._training.dependence import compute_design_effects, compute_p_values

# The probability of selecting any input in a table of independent columns.
_FAMILY_WISE_ERROR_RATE = 0.02
# With more entities per pair of a column and an input, or more rows, all inputs are used.
_MAX_ENTITIES_PER_PAIR = 32
_MAX_ROWS = 20_000
# The network runs once per row and group of columns, so this bounds the cost of a training step.
_MAX_STATES_PER_BATCH = 2048
_MIN_GROUP_LIMIT = 3
# The search for the best pair to merge is cubic in the number of groups, so more are merged in sorted order.
_MAX_SEARCHED_GROUPS = 64


def needs_selection(batcher: Batcher, featurizer: ImputerFeaturizer) -> bool:
    """Return whether the table has too few entities to fit every column on every input."""
    input_count = featurizer.feature_column_count + len(batcher.spec.parent_vocabularies)
    if batcher.spec.is_series:
        input_count += featurizer.column_count
    max_entities = _MAX_ENTITIES_PER_PAIR * featurizer.column_count * input_count
    return bool(np.count_nonzero(batcher.lengths) < max_entities and batcher.lengths.sum() <= _MAX_ROWS)


def select_inputs(batcher: Batcher, featurizer: ImputerFeaturizer) -> InputSelection:
    """Give each column the inputs within two edges of it in the graph of significant dependence.

    The second edge admits an input that is informative only jointly with another one.
    """
    adjacency, uses_neighbors = _find_dependence(batcher, featurizer)
    edge_weights = adjacency.astype(np.float32)  # a boolean matrix product is far slower
    is_reachable = (adjacency | (edge_weights @ edge_weights > 0))[: featurizer.column_count]
    column_inputs, parent_inputs = np.split(is_reachable, [featurizer.feature_column_count], axis=1)
    inputs = np.column_stack([column_inputs, parent_inputs.any(axis=1)])
    max_groups = max(_MAX_STATES_PER_BATCH // batcher.config.batch_rows, _MIN_GROUP_LIMIT)
    group_inputs, column_groups = group_columns(inputs, max_groups)
    return InputSelection(column_groups, group_inputs, uses_neighbors, parent_inputs.any(axis=0))


def group_columns(inputs: np.ndarray, max_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge the rows of the (columns, inputs) mask into at most `max_groups`, adding few inputs.

    Return the (groups, inputs) mask and each column's group. A column without inputs never gains any.
    """
    masks, groups = np.unique(inputs, axis=0, return_inverse=True)
    while len(masks) > max(max_groups, _MAX_SEARCHED_GROUPS):
        # The first mask may be empty, so it stays alone.
        merged_groups = (np.arange(len(masks)) + 1) // 2
        masks = np.logical_or.reduceat(masks, np.append(0, np.arange(1, len(masks), 2)))
        groups = merged_groups[groups]
    while len(masks) > max_groups:
        added_counts = np.bincount(groups)[:, None] * ((~masks).astype(float) @ masks.T)
        added_counts[~masks.any(axis=1)] = np.inf
        np.fill_diagonal(added_counts, np.inf)
        pair = list(np.unravel_index((added_counts + added_counts.T).argmin(), added_counts.shape))
        masks[pair] = masks[pair].any(axis=0)
        masks, merged_groups = np.unique(masks, axis=0, return_inverse=True)
        groups = merged_groups[groups]
    return masks, groups


def _find_dependence(batcher: Batcher, featurizer: ImputerFeaturizer) -> tuple[np.ndarray, np.ndarray]:
    """Return the adjacency matrix of the feature and then the parent columns, and a (columns,) mask.

    The mask is true for the columns that depend on an adjacent row, or on which an adjacent row depends.
    """
    spec = batcher.spec
    segments = Segments(batcher.lengths)
    entities = segments.indices
    positions = segments.positions
    current = batcher.gather_cells(entities, positions)
    previous = batcher.gather_cells(entities, positions - 1)
    second_previous = batcher.gather_cells(entities, positions - 2)
    lagged_columns = np.arange(featurizer.column_count if spec.is_series else 0)
    cells = np.column_stack(
        [
            featurizer.compute_features(current, previous).cells,
            spec.encode_parent_cells(batcher.data.parents)[entities],
            featurizer.compute_features(previous, second_previous, lagged_columns.tolist()).cells,
        ]
    )
    vocabularies = [
        *featurizer.vocabularies,
        *spec.parent_vocabularies,
        *featurizer.vocabularies[: len(lagged_columns)],
    ]
    node_count = len(featurizer.vocabularies) + len(spec.parent_vocabularies)
    design_effects = compute_design_effects(cells, positions)
    # The null hypothesis for a column and its own lag is that it has no autocorrelation.
    design_effects[lagged_columns, node_count + lagged_columns] = 1
    is_ordered = np.array([vocabulary.is_ordered for vocabulary in vocabularies])
    p_values = compute_p_values(cells, is_ordered, design_effects)

    test_count = node_count * (node_count - 1) / 2 + len(lagged_columns) ** 2
    is_significant = p_values < _FAMILY_WISE_ERROR_RATE / max(test_count, 1)
    adjacency = is_significant[:node_count, :node_count]
    uses_neighbors = np.zeros(featurizer.column_count, bool)
    if spec.is_series:
        depends_on_lag = is_significant[: featurizer.column_count, node_count:]
        depends_on_lag = depends_on_lag | depends_on_lag.T
        adjacency[: featurizer.column_count, : featurizer.column_count] |= depends_on_lag
        uses_neighbors = depends_on_lag.any(axis=1)
    np.fill_diagonal(adjacency, False)
    return adjacency, uses_neighbors
