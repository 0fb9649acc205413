"""Draw the history and the forecast of one series as a fan chart."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from tabdit._data.inputs import normalize_table, parse_key_labels, to_dataframe
from tabdit._messages import suggest_label
from tabdit.metrics._comparison import REAL, SYNTHETIC
from tabdit.metrics._plots.axes import LINE_COLORS

_BAND_OPACITIES = {80: 0.18, 50: 0.3}  # by the coverage of the central interval, in percent
_HISTORY_ROWS_PER_STEP = 3
_MIN_HISTORY_ROWS = 30


@dataclass
class FanChart:
    """Each table has the columns "x" and "y". The index of `draws` is the zero-based forecast step."""

    title: str
    history: pd.DataFrame
    draws: pd.DataFrame
    actual: pd.DataFrame | None
    time_label: Hashable | None
    time_dtype: Any


def build_fan_chart(
    tables: dict[str, Any], name: Hashable, key: Any, entity: Any, time: Hashable
) -> FanChart:
    """Validate the `tables` "history", "forecast" and optionally "actual", and extract column `name`."""
    key_labels = parse_key_labels(key, to_dataframe(tables["forecast"], "forecast"))
    labels = [name] if time in ("auto", None) else [name, time]
    frames = {
        table_name: normalize_table(table, table_name, key_labels, labels)
        for table_name, table in tables.items()
    }
    for table_name, frame in frames.items():
        check_has_columns(frame, table_name, [*labels, "draw"] if table_name == "forecast" else labels)
    frames, title_suffix = select_entity(frames, key_labels, entity, "forecast")
    forecast = frames["forecast"]
    if time == "auto":
        time = _find_time_label(frames["history"])
    points = {
        table_name: extract_points(frame, table_name, name, time) for table_name, frame in frames.items()
    }
    steps = forecast.groupby("draw").cumcount().to_numpy()
    if time is None:
        points["forecast"]["x"] = steps + 1
        points["history"]["x"] -= len(frames["history"])
    elif not key_labels and points["forecast"]["x"].groupby(forecast["draw"].to_numpy()).diff().lt(0).any():
        raise ValueError(
            f"Column {time!r} of table 'forecast' decreases within a draw. If the table has several series, "
            "pass `key`."
        )
    history_row_count = max(_HISTORY_ROWS_PER_STEP * (steps.max() + 1), _MIN_HISTORY_ROWS)
    return FanChart(
        title=f"{name}{title_suffix}",
        history=points["history"].sort_values("x", kind="stable").tail(history_row_count),
        draws=points["forecast"].set_axis(steps),
        actual=points["actual"].sort_values("x", kind="stable") if "actual" in points else None,
        time_label=time,
        time_dtype=None if time is None else forecast[time].dtype,
    )


def draw_fan_chart(ax: Axes, chart: FanChart) -> None:
    real_color = LINE_COLORS[REAL]
    synthetic_color = LINE_COLORS[SYNTHETIC]
    draws_by_step = chart.draws.groupby(level=0)
    medians = draws_by_step.median().dropna()
    ax.plot("x", "y", ".-", data=chart.history.dropna(), color=real_color, linewidth=1, ms=2, label="history")
    ax.plot("x", "y", ".-", data=medians, color=synthetic_color, ms=2, label="median")
    # The band of a single step has no area, so its edge is drawn instead.
    edge_width = 8 if len(medians) == 1 else 0
    for percent, opacity in _BAND_OPACITIES.items():
        low = draws_by_step["y"].quantile(0.5 - percent / 200)[medians.index]
        high = draws_by_step["y"].quantile(0.5 + percent / 200)[medians.index]
        label = f"middle {percent}%"
        ax.fill_between(
            medians["x"], low, high, alpha=opacity, label=label, color=synthetic_color, linewidth=edge_width
        )
    if chart.actual is not None:
        ax.plot("x", "y", ".", data=chart.actual, color=real_color, ms=4, label="actual")
    x_label = "rows ahead" if chart.time_label is None else str(chart.time_label)
    style_time_axes(ax, chart.title, x_label, chart.time_dtype)


def style_time_axes(ax: Axes, title: str, x_label: str, time_dtype: Any) -> None:
    """Add the title and the legend, and label the x axis with dates or else with `x_label`."""
    if is_datetime64_any_dtype(time_dtype):
        time_zone = getattr(time_dtype, "tz", None)
        locator = AutoDateLocator(time_zone, minticks=3, maxticks=8)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, time_zone))
    else:
        ax.set_xlabel(x_label, parse_math=False)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False, borderaxespad=0, fontsize=8)
    ax.set_title(title, loc="left", pad=20, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def check_has_columns(frame: pd.DataFrame, table_name: str, labels: Sequence[Hashable]) -> None:
    for label in labels:
        if label not in list(frame):
            raise ValueError(f"Table {table_name!r} has no column {label!r}. {suggest_label(label, frame)}")


def select_entity(
    frames: dict[str, pd.DataFrame], key_labels: Sequence[Hashable], entity: Any, result_name: str
) -> tuple[dict[str, pd.DataFrame], str]:
    """Return each table's rows of `entity`, and a title suffix. Table `result_name` must have some."""
    if frames[result_name].empty:
        raise ValueError(
            f"Table {result_name!r} is empty, so there is nothing to draw. Pass a table with rows."
        )
    if not key_labels:
        if entity is not None:
            raise ValueError(f"entity={entity!r} needs `key`. Pass the key column as `key`.")
        return frames, ""
    if entity is None:
        entity = tuple(frames[result_name][label].iloc[0] for label in key_labels)
    key_values = list(entity) if isinstance(entity, tuple | list) else [entity]
    if len(key_values) != len(key_labels):
        raise ValueError(f"entity={entity!r} must have one value for each of the key columns {key_labels}.")
    entity_frames = {
        table_name: frame[frame[key_labels].eq(key_values).fillna(False).all(axis=1)]
        for table_name, frame in frames.items()
    }
    if entity_frames[result_name].empty:
        raise ValueError(f"Table {result_name!r} has no rows of entity {entity!r}. Choose one of its keys.")
    title_suffix = "".join(f", {label} {value}" for label, value in zip(key_labels, key_values, strict=True))
    return entity_frames, title_suffix


def _find_time_label(history: pd.DataFrame) -> Hashable | None:
    """Return the first increasing datetime column, or else the first datetime column."""
    dates = {label: values.dropna() for label, values in history.items() if is_datetime64_any_dtype(values)}
    for label, values in dates.items():
        if values.is_monotonic_increasing and values.nunique() > 1:
            return label
    return next(iter(dates), None)


def extract_points(
    frame: pd.DataFrame, table_name: str, name: Hashable, time: Hashable | None
) -> pd.DataFrame:
    if not is_numeric_dtype(frame[name]):
        raise ValueError(
            f"Column {name!r} of table {table_name!r} holds no numbers. Choose a numeric column."
        )
    if time is None:
        x = np.arange(len(frame)) + 1
    elif is_datetime64_any_dtype(frame[time]):
        x = date2num(pd.to_datetime(frame[time], utc=True).dt.tz_localize(None).to_numpy())
    elif is_numeric_dtype(frame[time]):
        x = frame[time].astype(float).to_numpy()
    else:
        raise ValueError(
            f"Column {time!r} of table {table_name!r} holds neither dates nor numbers. Convert it with "
            "pandas.to_datetime, or pass time=None to plot by row number."
        )
    return pd.DataFrame({"x": x, "y": frame[name].astype(float).to_numpy()})
