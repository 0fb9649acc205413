"""Compute the number of rows to add to each class, under imbalanced-learn's sampling strategies."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from tabdit._arguments import check_count

_STRATEGY_NAMES = ("auto", "not majority", "minority", "not minority", "all")
_MAX_LISTED_CLASSES = 12


def count_rows_to_add(strategy: Any, counts: dict[Hashable, int], y: np.ndarray) -> dict[Hashable, int]:
    """Return the number of new rows for each class that `strategy` selects, in the order of `counts`."""
    if isinstance(strategy, str):
        return _resolve_named_strategy(strategy, counts)
    if isinstance(strategy, Real) and not isinstance(strategy, bool):
        return _resolve_ratio_strategy(float(strategy), counts)
    target_counts = strategy(y) if callable(strategy) else strategy
    if not isinstance(target_counts, Mapping):
        raise TypeError(
            f"sampling_strategy must be one of {_STRATEGY_NAMES}, a ratio, a dict of rows by class "
            f"or a function of y that returns one, not {target_counts!r}."
        )
    return _resolve_dict_strategy(target_counts, counts)


def _resolve_named_strategy(name: str, counts: dict[Hashable, int]) -> dict[Hashable, int]:
    if name not in _STRATEGY_NAMES:
        raise ValueError(
            f"sampling_strategy={name!r} is not an oversampling strategy. Choose from {_STRATEGY_NAMES}."
        )
    minority = min(counts, key=counts.__getitem__)
    majority = max(counts, key=counts.__getitem__)
    if name == "minority":
        labels = [minority]
    elif name == "all":
        labels = list(counts)
    else:
        excluded_label = minority if name == "not minority" else majority
        labels = [label for label in counts if label != excluded_label]
    return {label: counts[majority] - counts[label] for label in labels}


def _resolve_ratio_strategy(ratio: float, counts: dict[Hashable, int]) -> dict[Hashable, int]:
    if len(counts) != 2:
        raise ValueError(
            f"sampling_strategy can be a ratio only for two classes, and y has {len(counts)}. "
            "Pass a dict of rows by class."
        )
    majority, minority = sorted(counts, key=counts.__getitem__, reverse=True)
    if not 0 < ratio <= 1 or (added_count := int(counts[majority] * ratio - counts[minority])) < 1:
        raise ValueError(
            f"sampling_strategy={ratio} must be at most 1 and add a row, but class {minority!r} already has "
            f"{counts[minority] / counts[majority]:.3g} times the rows of the other. "
            "Choose a ratio between that and 1."
        )
    return {minority: added_count}


def _resolve_dict_strategy(
    target_counts: Mapping[Hashable, Any], counts: dict[Hashable, int]
) -> dict[Hashable, int]:
    for label, target_count in target_counts.items():
        if label not in counts:
            raise ValueError(
                f"sampling_strategy names class {label!r}, which y lacks. "
                f"Choose from {list(counts)[:_MAX_LISTED_CLASSES]}."
            )
        if check_count(f"sampling_strategy[{label!r}]", target_count, min_value=0) < counts[label]:
            raise ValueError(
                f"sampling_strategy asks for {target_count} rows of class {label!r}, which already has "
                f"{counts[label]}. Give the number of rows after oversampling, real ones included."
            )
    return {
        label: int(target_counts[label]) - count for label, count in counts.items() if label in target_counts
    }
