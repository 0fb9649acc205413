"""Colors, titles, legends and tick formats that all plots share. Real is gray, and synthetic is orange."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from tabdit.metrics._comparison import REAL, SYNTHETIC, ColumnKind
from tabdit.metrics._formatting import format_quantity

# Indexed by side.
SIDE_NAMES = ("real", "synthetic")
FILL_COLORS = ("#b4bcc6", "#e8710a")
LINE_COLORS = ("#4b5563", "#e8710a")

MAX_LABEL_LENGTH = 24
_MAX_TITLE_LENGTH = 44
# The range of dates that matplotlib can label, in days since 1970.
_MIN_DATE, _MAX_DATE = np.array(["0001-01-02", "9999-12-30"], "datetime64[D]").astype(float)


def add_legend(ax: Axes) -> None:
    handles = [Patch(color=FILL_COLORS[side], label=SIDE_NAMES[side]) for side in (REAL, SYNTHETIC)]
    ax.legend(
        handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0
    )


def add_note(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.5, text, ha="center", transform=ax.transAxes)


def style_axes(ax: Axes, title: str) -> None:
    ax.set_title(truncate_label(title, _MAX_TITLE_LENGTH), loc="left", parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def truncate_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_percent_ticks(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:.3g}%"))


def format_value_ticks(axis: Axis, kind: ColumnKind) -> None:
    if kind == "time":
        _clip_date_limits(axis)
        locator = AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))
    elif kind == "duration":
        axis.set_major_formatter(FuncFormatter(lambda value, _: format_quantity(value, "duration")))
    else:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.7g}"))


def _clip_date_limits(axis: Axis) -> None:
    limits = np.array(axis.get_view_interval())
    if (limits == limits.clip(_MIN_DATE, _MAX_DATE)).all():
        return
    # The limits stay at least one day apart.
    low, high = limits.clip([_MIN_DATE, _MIN_DATE + 1], [_MAX_DATE - 1, _MAX_DATE])
    if axis is axis.axes.xaxis:
        axis.axes.set_xlim(low, high)
    else:
        axis.axes.set_ylim(low, high)
