"""Incremental inference with the imputer."""

import numpy as np

from tabdit._nn.imputer.distribution import CellDistribution
from tabdit._nn.imputer.featurizer import CellFeatures
from tabdit._nn.imputer.neighbors import Neighbors
from tabdit._nn.imputer.network import MaskedImputer
from tabdit._nn.inputs import ParentFeatures


class ImputerState:
    """The imputer's input state for a batch of rows, updated as their cells are observed column by column."""

    def __init__(
        self, imputer: MaskedImputer, features: CellFeatures, neighbors: Neighbors, parents: ParentFeatures
    ) -> None:
        neighbors = imputer.mask_neighbors(neighbors)
        self._imputer = imputer
        self._neighbor_cells = neighbors.cells
        self._neighbor_features = imputer.embed_neighbors(neighbors)
        self._state = imputer.compute_initial_state(features, self._neighbor_features, parents)

    def observe_cells(self, features: CellFeatures, columns: list[int]) -> None:
        """Add (rows, `columns`) `features`. Cells that were already observed must be UNKNOWN in them."""
        self._state += self._imputer.embed_cells(features, self._neighbor_features, columns)

    def predict_distribution(self, column: int, rows: np.ndarray) -> CellDistribution:
        row_indices = self._imputer.to_tensor(rows)
        state = self._state[row_indices, self._imputer.column_groups[column]]
        return self._imputer.predict_distribution(
            state, self._neighbor_features[row_indices, column], self._neighbor_cells[rows, column], column
        )
