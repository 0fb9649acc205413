"""A heat map of the least likely rows, which shows the cells that make them so."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tabdit.metrics._plots.axes import style_axes, truncate_label

_MAX_COLUMNS = 20


def select_lowest_scores(scores: pd.DataFrame, row_count: int) -> pd.DataFrame:
    """Return the `row_count` rows with the lowest sums, in the columns with their lowest cells."""
    if not isinstance(scores, pd.DataFrame):
        raise TypeError(
            f"scores must be the DataFrame of score_samples(by='cell'), not {type(scores).__name__}."
        )
    if scores.empty or not all(map(pd.api.types.is_float_dtype, scores.dtypes)):
        raise ValueError("scores must have rows, and only float columns. Pass score_samples(..., by='cell').")
    rows = scores.iloc[np.argsort(scores.sum(axis=1).to_numpy(), kind="stable")[:row_count]]
    return rows.iloc[:, np.sort(np.argsort(rows.min().to_numpy(), kind="stable")[:_MAX_COLUMNS])]


def draw_score_map(ax: Axes, scores: pd.DataFrame) -> None:
    image = ax.imshow(scores.to_numpy(float), cmap="Oranges_r", vmax=0, aspect="auto")
    row_labels, column_labels = ([truncate_label(str(label)) for label in axis] for axis in scores.axes)
    ax.set_yticks(range(len(row_labels)), row_labels, parse_math=False)
    ax.set_xticks(range(len(column_labels)), column_labels, parse_math=False, rotation=30, ha="right")
    ax.figure.colorbar(image, ax=ax, label="log-likelihood")
    style_axes(ax, "Least likely rows")
