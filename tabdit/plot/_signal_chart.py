"""Draw a noisy series beside its denoised version."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from tabdit._data.inputs import move_index_to_columns, parse_key_labels, to_dataframe
from tabdit._data.signal_rows import SignalRows
from tabdit.metrics._comparison import REAL, SYNTHETIC
from tabdit.metrics._plots.axes import FILL_COLORS, LINE_COLORS
from tabdit.metrics._plots.forecast import check_has_columns, extract_points, select_entity, style_time_axes

_BAND_PERCENT = 80


@dataclass
class SignalChart:
    title: str
    points: dict[str, pd.DataFrame]  # by table name, with the columns "x" and "y", sorted by "x"
    x_label: str
    time_dtype: Any


def build_signal_chart(
    tables: dict[str, Any], name: Hashable, key: Any, entity: Any, time: Hashable
) -> SignalChart:
    """Validate the `tables` "noisy", "denoised" and optionally "clean", and extract column `name`."""
    key_labels = parse_key_labels(key, to_dataframe(tables["noisy"], "noisy"))
    frames = {}
    for table_name, table in tables.items():
        frame = to_dataframe(table, table_name)
        frames[table_name] = move_index_to_columns(frame, frame.index.names)
        check_has_columns(frames[table_name], table_name, [name, *key_labels])
    frames, title_suffix = select_entity(frames, key_labels, entity, "denoised")
    if time == "auto":
        rows = SignalRows.from_table(frames["noisy"].drop(columns=[name]), "noisy", None, [], [])
        time = next(iter(rows.find_time_labels()), None)
    points = {}
    for table_name, frame in frames.items():
        check_has_columns(frame, table_name, [] if time is None else [time])
        table_points = extract_points(frame, table_name, name, time)
        if time is None and table_name == "denoised" and "draw" in list(frame):
            table_points["x"] = frame.groupby("draw").cumcount().to_numpy() + 1
        points[table_name] = table_points.sort_values("x", kind="stable")
    if points["noisy"]["x"].duplicated().any():
        raise ValueError(
            f"Column {time!r} of table 'noisy' repeats a time. If the table has several series, pass `key`."
        )
    time_dtype = None if time is None else frames["noisy"][time].dtype
    return SignalChart(f"{name}{title_suffix}", points, "row" if time is None else str(time), time_dtype)


def draw_signal_chart(ax: Axes, chart: SignalChart) -> None:
    color = LINE_COLORS[SYNTHETIC]
    for table_name, table_color in {"noisy": FILL_COLORS[REAL], "clean": LINE_COLORS[REAL]}.items():
        if table_name in chart.points:
            points = chart.points[table_name]
            ax.plot(points["x"], points["y"], color=table_color, linewidth=1, label=table_name)
    draws = chart.points["denoised"].groupby("x")["y"]
    means = draws.mean()
    ax.plot(means.index, means, color=color, linewidth=1.5, label="denoised")
    if draws.size().max() > 1:
        low, high = (draws.quantile(0.5 + sign * _BAND_PERCENT / 200) for sign in (-1, 1))
        label = f"middle {_BAND_PERCENT}%"
        ax.fill_between(means.index, low, high, color=color, alpha=0.25, linewidth=0, label=label)
    style_time_axes(ax, chart.title, chart.x_label, chart.time_dtype)
