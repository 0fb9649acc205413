"""What training passes to the imputer: masked batches, and the inputs that each column may use."""

from dataclasses import dataclass

import numpy as np

from tabdit._nn.imputer.featurizer import CellFeatures
from tabdit._nn.imputer.neighbors import Neighbors
from tabdit._nn.inputs import ParentFeatures


@dataclass
class MaskedBatch:
    """Training rows, in which the unobserved cells are the targets."""

    target_features: CellFeatures  # (rows, feature columns)
    is_observed: np.ndarray  # (rows, feature columns)
    neighbors: Neighbors
    parents: ParentFeatures  # one per row
    is_missingness_target: np.ndarray  # (rows, table columns)

    @property
    def is_row(self) -> np.ndarray:
        return np.ones(len(self), bool)

    def __len__(self) -> int:
        return len(self.is_observed)

    def __getitem__(self, rows: slice) -> "MaskedBatch":
        return MaskedBatch(
            self.target_features[rows],
            self.is_observed[rows],
            self.neighbors[rows],
            self.parents[rows],
            self.is_missingness_target[rows],
        )


@dataclass
class InputSelection:
    """The inputs from which each column is predicted. The columns of a group share one state per row."""

    column_groups: np.ndarray  # (columns,) each column's group index
    group_inputs: np.ndarray  # (groups, feature columns + 1) mask; the last input is the parent row
    uses_neighbors: np.ndarray  # (columns,) whether a column's cells in other rows are an input
    uses_parent_column: np.ndarray  # (parent columns,)
