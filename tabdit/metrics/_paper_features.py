"""The order-free features that MLD-TS and MLE-TS of the TabDiT paper share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tabdit.metrics._comparison import Column, Comparison


def encode_ordinal(column: Column) -> np.ndarray:
    """Return the alphabetical ranks of categories, -1 where missing. Other columns are unchanged."""
    if column.kind != "category":
        return column.values
    ranks = np.append(np.argsort(np.argsort(column.labels)), -1)
    return ranks[np.nan_to_num(column.values, nan=-1).astype(int)].astype(float)


def compute_paper_features(data: Comparison, columns: Sequence[Column]) -> list[np.ndarray]:
    """Return (series,) arrays: tsfresh's ten minimal features per column, or independent rows' cells."""
    if data.has_independent_rows:
        return list(map(encode_ordinal, columns))
    from tsfresh.feature_extraction import MinimalFCParameters, extract_features

    long_frames = [
        pd.DataFrame({"id": data.series_indices, "kind": str(index), "value": encode_ordinal(column)})
        for index, column in enumerate(columns)
    ]
    features = extract_features(
        pd.concat(long_frames, ignore_index=True).dropna(),
        MinimalFCParameters(),
        column_id="id",
        column_kind="kind",
        column_value="value",
        n_jobs=0,
        disable_progressbar=True,
    )
    matrix = features.sort_index(axis=1).reindex(range(len(data.lengths))).to_numpy()
    # If every value is missing, tsfresh returns no features, and only the lengths remain.
    return list(matrix.T) or [data.lengths]
