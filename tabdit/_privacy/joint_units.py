"""Count support in a table whose rows belong to several kinds of privacy unit at once."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.row_blocks import RowBlocks
from tabdit._privacy.support import count_support
from tabdit._program.cells import MISSING, is_finite
from tabdit._program.column_metadata import ColumnMetadata

# A column is an attribute of the groups if it has at most this many distinct values per group, on average.
_MAX_VALUES_PER_GROUP = 1.05


class JointUnits(RowBlocks):
    """Merges the `base_units` of the rows whose value lacks support among other units, so they count once.

    All arrays are (rows,) nonnegative indices. Every value needs support in each of `entity_units`. A value
    needs support in one of `group_units` only if its column is constant within those groups.
    """

    def __init__(
        self,
        base_units: np.ndarray,
        entity_units: Sequence[np.ndarray],
        group_units: Sequence[np.ndarray],
        policy: PrivacyPolicy,
    ) -> None:
        self._base_units = base_units
        self._other_entity_units = entity_units
        self._group_units = group_units
        self._policy = policy

    def assign_value_units(self, codes: np.ndarray, is_present: np.ndarray) -> np.ndarray:
        """Return the (rows,) privacy units for the support of each of the (rows,) integer codes."""
        return self._assign_joint_units(codes, is_present, is_ordered=False)

    def assign_column_units(
        self, cells: np.ndarray, metadata: ColumnMetadata, *, is_time: bool
    ) -> np.ndarray:
        """Return the (rows,) privacy units for the bounds and the tokens of a column's (rows,) cells."""
        # The codec has already replaced the private values of these kinds.
        if metadata.kind in ("category", "identifier"):
            return self._base_units
        return self._assign_joint_units(cells, cells != MISSING, is_ordered=True)

    def _assign_joint_units(
        self, codes: np.ndarray, is_present: np.ndarray, *, is_ordered: bool
    ) -> np.ndarray:
        rows = np.flatnonzero(is_present)
        privacy_units = self._base_units.copy()
        if not len(rows):
            return privacy_units
        values = codes[rows]
        value_indices, distinct_values = pd.factorize(values)
        row_units = privacy_units[rows]
        first_units = np.empty(len(distinct_values), np.int64)
        first_units[value_indices[::-1]] = row_units[::-1]  # the last assignment to a value is its first unit

        is_unsupported = np.zeros(len(distinct_values), bool)
        is_outlier = np.zeros(len(rows), bool)
        has_value = is_finite(values)
        for units in self._list_applicable_units(rows, value_indices):
            is_unsupported |= ~self._policy.select_categories(count_support(value_indices, units)[1])
            if is_ordered and has_value.any():
                low, high = self._policy.estimate_bounds(values[has_value], units[has_value])
                is_outlier |= has_value & ((values < low) | (values > high))
        is_merged = is_unsupported & self._policy.select_categories(
            count_support(value_indices, row_units)[1]
        )
        row_units = np.where(is_merged[value_indices], first_units[value_indices], row_units)
        row_units[is_outlier] = row_units[is_outlier][:1]
        privacy_units[rows] = row_units
        return privacy_units

    def _list_applicable_units(self, rows: np.ndarray, value_indices: np.ndarray) -> list[np.ndarray]:
        """Return the units of `rows` in which their (rows,) values need support."""
        applicable_units = [units[rows] for units in self._other_entity_units]
        # A column with a single value describes the table, and none of its groups.
        if value_indices.any():
            for units in self._group_units:
                pair_count = count_support(value_indices, units[rows])[1].sum()
                if pair_count <= _MAX_VALUES_PER_GROUP * len(pd.unique(units[rows])):
                    applicable_units.append(units[rows])
        return applicable_units
