"""Draw real against synthetic data on matplotlib axes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tabdit.metrics._comparison import DISPLAY_POLICY, REAL, SYNTHETIC, Column, Comparison
from tabdit.metrics._formatting import format_quantity
from tabdit.metrics._plots.axes import (
    FILL_COLORS,
    LINE_COLORS,
    MAX_LABEL_LENGTH,
    SIDE_NAMES,
    add_note,
    format_percent_ticks,
    format_value_ticks,
    style_axes,
    truncate_label,
)
from tabdit.metrics._plots.binning import (
    PAIR_BIN_COUNT,
    Binning,
    bin_column,
    clip_to_supported_range,
    compute_bin_fractions,
    compute_histogram_edges,
)
from tabdit.metrics._plots.examples import ExampleSelection

_MAX_CATEGORY_BARS = 10
_MAX_ASSOCIATION_BARS = 8
_TRANSITION_BIN_COUNT = 7
_MIN_LAG_COUNT = 3
_MAX_LAG_COUNT = 30
_EXAMPLE_OPACITIES = (1, 0.5)  # one per series that is drawn individually
_MIN_BAND_SERIES = 10 * DISPLAY_POLICY.min_support  # so that `min_support` series lie beyond each edge
_PAIR_NAME_LENGTH = 14
_BUBBLE_LABEL_LENGTH = 16
_BUBBLE_GRID_POINTS = 115  # the sum of the largest diameters across the grid


def draw_column(ax: Axes, data: Comparison, column: Column) -> None:
    if column.kind == "category":
        codes, labels = bin_column(data, column, _MAX_CATEGORY_BARS)
        _draw_bars(ax, labels, compute_bin_fractions(data, codes, len(labels)))
        format_percent_ticks(ax.xaxis)
    elif len(real_values := clip_to_supported_range(data, column)):
        _draw_histogram(ax, data, column, is_integer=not (real_values % 1).any())
    else:
        add_note(ax, "too few real entities have a value")
        ax.set(xticks=[], yticks=[])
    style_axes(ax, column.caption)


def draw_lengths(ax: Axes, data: Comparison) -> None:
    lengths = Column("rows per series", "number", data.lengths.astype(float))
    draw_column(ax, replace(data, parent_columns=(lengths,)).make_parent_comparison(), lengths)


def draw_associations(ax: Axes, data: Comparison, associations: pd.DataFrame) -> None:
    """Draw the first rows of `associations`, a result of `compute_associations`."""
    pairs = associations.head(_MAX_ASSOCIATION_BARS)
    names = [truncate_label(str(column.name), _PAIR_NAME_LENGTH) for column in data.columns]
    labels = [f"{names[i]} & {names[j]}" for i, j in zip(pairs["first"], pairs["second"], strict=True)]
    max_label_length = 2 * _PAIR_NAME_LENGTH + len(" & ")
    _draw_bars(ax, labels, pairs[["real", "synthetic"]].to_numpy().T, max_label_length)
    ax.set_xlabel("association (Cramér's V)")
    style_axes(ax, "pairs that differ most")


def draw_pair(ax: Axes, data: Comparison, first: Column, second: Column) -> None:
    _draw_bubbles(ax, data, bin_column(data, first, PAIR_BIN_COUNT), bin_column(data, second, PAIR_BIN_COUNT))
    ax.set_xlabel(truncate_label(str(first.name)), parse_math=False)
    ax.set_ylabel(truncate_label(str(second.name)), parse_math=False)
    style_axes(ax, f"{first.caption} and {second.caption}")


def draw_transitions(ax: Axes, data: Comparison, column: Column) -> None:
    binning = bin_column(data, column, _TRANSITION_BIN_COUNT)
    previous_codes = np.nan_to_num(data.shift_values(binning.codes), nan=-1).astype(int)
    _draw_bubbles(ax, data, binning, Binning(previous_codes, binning.labels), normalize_rows=True)
    ax.set(xlabel="to", ylabel="from")
    style_axes(ax, column.caption)


def draw_autocorrelation(ax: Axes, data: Comparison, column: Column) -> None:
    z_scores = data.standardize_values(column.values)
    median_length = np.median(data.lengths[data.lengths > 0])
    lags = np.arange(1, np.clip(median_length // 2, _MIN_LAG_COUNT, _MAX_LAG_COUNT) + 1, dtype=int)
    autocorrelations = pd.DataFrame({lag: data.compute_autocorrelation(z_scores, lag) for lag in lags})
    for side in (REAL, SYNTHETIC):
        side_values = autocorrelations[data.sides == side]
        means = side_values.mean().where(DISPLAY_POLICY.select_categories(side_values.count().to_numpy()))
        ax.plot(lags, means, marker=".", color=LINE_COLORS[side], label=SIDE_NAMES[side])
    ax.axhline(0, color=FILL_COLORS[REAL], linewidth=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="lag, in rows", ylabel="autocorrelation")
    style_axes(ax, column.caption)


def draw_series(axes: Sequence[Axes], data: Comparison, column: Column, examples: ExampleSelection) -> None:
    """Draw each side's quantile band by position, and the first `examples` with enough values."""
    max_position = int(np.quantile(data.lengths[data.lengths > 0], 0.75)) + 1
    value_counts = np.nan_to_num(data.aggregate_values(column.values, "count"))
    min_value_count = np.median(value_counts[value_counts > 0]) if value_counts.any() else 1
    example_indices = examples.indices[value_counts[examples.indices] >= min_value_count]
    cells = pd.DataFrame(
        {"series": data.series_indices, "position": data.positions + 1, "value": column.values}
    )
    cells = cells[cells["position"] <= max_position].dropna()
    axes[SYNTHETIC].sharey(axes[REAL])
    axes[SYNTHETIC].sharex(axes[REAL])
    for side, ax in zip((REAL, SYNTHETIC), axes, strict=True):
        side_cells = cells[data.sides[cells["series"]] == side]
        _draw_band(ax, side_cells, LINE_COLORS[side], is_allowed=side == REAL or examples.has_synthetic_band)
        side_examples = example_indices[data.sides[example_indices] == side]
        for series_index, opacity in zip(side_examples, _EXAMPLE_OPACITIES, strict=False):
            rows = side_cells[side_cells["series"] == series_index]
            ax.plot(
                rows["position"],
                rows["value"],
                ".-",
                color=LINE_COLORS[side],
                alpha=opacity,
                linewidth=1,
                markersize=2,
            )
        ax.set_xlabel("row of the series")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        style_axes(ax, f"{column.caption}, {SIDE_NAMES[side]}")
    format_value_ticks(axes[REAL].yaxis, column.kind)  # the y axis is shared


def _draw_band(ax: Axes, cells: pd.DataFrame, color: str, *, is_allowed: bool) -> None:
    if not is_allowed:
        add_note(ax, "no band: many of these series copy one real series")
    values = cells.groupby("position")["value"]
    is_shown = (values.size() >= _MIN_BAND_SERIES) & is_allowed
    low = values.quantile(0.1)[is_shown]
    high = values.quantile(0.9)[is_shown]
    ax.fill_between(low.index, low, high, color=color, alpha=0.18, linewidth=0, label="middle 80%")
    ax.plot(values.median()[is_shown], color=LINE_COLORS[REAL], linewidth=0.8, linestyle="--")


def _draw_histogram(ax: Axes, data: Comparison, column: Column, *, is_integer: bool) -> None:
    edges, linear_width = compute_histogram_edges(data, column)
    is_missing = np.isnan(column.values)
    codes = np.where(is_missing, -1, np.searchsorted(edges[1:-1], column.values))
    real, synthetic = compute_bin_fractions(data, codes, len(edges) - 1)
    ax.stairs(real, edges, fill=True, color=FILL_COLORS[REAL], label=SIDE_NAMES[REAL])
    ax.stairs(synthetic, edges, color=LINE_COLORS[SYNTHETIC], linewidth=1.5, label=SIDE_NAMES[SYNTHETIC])
    format_percent_ticks(ax.yaxis)
    if linear_width is None:
        interval_count = 4 if column.kind == "duration" else 5
        ax.xaxis.set_major_locator(MaxNLocator(interval_count, integer=is_integer, min_n_ticks=1))
    else:
        ax.set_xscale("asinh", linear_width=linear_width)
        ax.minorticks_off()
        powers = 10.0 ** np.arange(np.ceil(np.log10(linear_width)), np.log10(edges[-1]))
        stride = max(1, (len(powers) + 2) // 4)
        zero_tick = [0] if edges[0] <= 0 else []
        ax.set_xticks([*zero_tick, *powers[::-stride]])
    format_value_ticks(ax.xaxis, column.kind)
    if is_missing.any() and not column.derivation:
        real_text = format_quantity(is_missing[data.row_sides == REAL].mean(), "fraction")
        synthetic_text = format_quantity(is_missing[data.row_sides == SYNTHETIC].mean(), "fraction")
        ax.set_xlabel(f"missing {synthetic_text}, real {real_text}")


def _draw_bars(
    ax: Axes, labels: Sequence[str], values: np.ndarray, max_label_length: int = MAX_LABEL_LENGTH
) -> None:
    """Draw (2, labels) `values` as pairs of horizontal bars."""
    positions = np.arange(len(labels))
    for side, offset in [(REAL, -0.2), (SYNTHETIC, 0.2)]:
        ax.barh(positions + offset, values[side], 0.4, color=FILL_COLORS[side], label=SIDE_NAMES[side])
    ax.set_yticks(positions, [truncate_label(label, max_label_length) for label in labels], parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.yaxis.set_inverted(True)


def _draw_bubbles(ax: Axes, data: Comparison, x: Binning, y: Binning, normalize_rows: bool = False) -> None:
    """Draw joint frequencies, or frequencies given `y`, as the areas of real discs and synthetic rings."""
    x_count = len(x.labels)
    y_count = len(y.labels)
    joint_codes = np.where((x.codes < 0) | (y.codes < 0), -1, y.codes * x_count + x.codes)
    areas = compute_bin_fractions(data, joint_codes, x_count * y_count)
    if normalize_rows:
        row_totals = areas.reshape(2, y_count, -1).sum(axis=2).repeat(x_count, axis=1)
        areas /= np.where(row_totals > 0, row_totals, 1)
    max_diameter = _BUBBLE_GRID_POINTS / max(x_count, y_count, 4)
    areas *= max_diameter**2 / (areas.max() or 1)
    rows, columns = np.divmod(np.arange(x_count * y_count), x_count)
    ax.scatter(columns, rows, areas[REAL], color=FILL_COLORS[REAL], linewidths=0, label=SIDE_NAMES[REAL])
    ax.scatter(
        columns,
        rows,
        areas[SYNTHETIC],
        facecolors="none",
        edgecolors=LINE_COLORS[SYNTHETIC],
        label=SIDE_NAMES[SYNTHETIC],
    )
    x_labels = [truncate_label(label, _BUBBLE_LABEL_LENGTH) for label in x.labels]
    y_labels = [truncate_label(label, _BUBBLE_LABEL_LENGTH) for label in y.labels]
    ax.set_xticks(range(x_count), x_labels, parse_math=False, rotation=35, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(y_count), y_labels, parse_math=False)
    ax.set(xlim=(-0.7, x_count - 0.3), ylim=(y_count - 0.3, -0.7))
