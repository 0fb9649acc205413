"""Draw the README's figure, `series.png`, from a default fit of the simulated bank."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter, MonthLocator
from matplotlib.figure import Figure

from tabdit import TabDiTSynthesizer, datasets, model_selection

KEY = "client_id"
COLORS = {"salary": "#15803d", "rent": "#e8710a", "card": "#4b5563"}


def make_tables() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return held-out clients, their real rows and their synthetic ones."""
    child, parent = datasets.make_transactions(random_state=0)
    train, test, parent_train, parent_test = model_selection.split_entities(
        child, parent, key=KEY, random_state=0
    )
    syn = TabDiTSynthesizer(random_state=0).fit(train, parent_train, key=KEY)
    return parent_test, test, syn.sample(parent_test)


def draw_figure(clients: pd.DataFrame, real: pd.DataFrame, synthetic: pd.DataFrame) -> Figure:
    # Each segment's earliest tenant, so that the selection does not depend on the sample.
    tenants = clients[clients["rents"] & clients[KEY].isin(real[KEY])]
    plotted_clients = (
        tenants.sort_values("opened", kind="stable").drop_duplicates("segment").sort_values("segment")
    )
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    axes = figure.subplots(len(plotted_clients), 2, sharex=True, sharey="row")
    for (left, right), client, segment in zip(
        axes, plotted_clients[KEY], plotted_clients["segment"], strict=True
    ):
        draw_client(left, real[real[KEY] == client])
        draw_client(right, synthetic[synthetic[KEY] == client])
        left.set_ylabel(segment)
    axes[0, 0].set_title("Real transactions", loc="left", fontweight="bold")
    axes[0, 1].set_title("Synthetic", loc="left", fontweight="bold")
    handles = axes[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="upper right", ncols=3, frameon=False, borderaxespad=0, handletextpad=0)
    return figure


def draw_client(ax: Axes, rows: pd.DataFrame) -> None:
    for kind, color in COLORS.items():
        kind_rows = rows[rows["kind"] == kind]
        ax.vlines(kind_rows["date"], 0, kind_rows["amount"], color=color, linewidth=1)
        ax.scatter(
            kind_rows["date"], kind_rows["amount"], 4 if kind == "card" else 12, color=color, label=kind
        )
    ax.xaxis.set(major_locator=MonthLocator(), major_formatter=DateFormatter("%b"))
    ax.margins(x=0.02, y=0.12)
    ax.tick_params(labelsize=8, color="#9aa3ad")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color("#9aa3ad")


if __name__ == "__main__":
    draw_figure(*make_tables()).savefig(Path(__file__).with_name("series.png"), dpi=130)
