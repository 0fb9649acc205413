"""Tables with constraints that span whole series."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2023-01-02")
TRANSITIONS = {
    "opened": ["triaged", "triaged", "triaged", "rejected"],
    "triaged": ["assigned"],
    "assigned": ["waiting", "solved", "solved"],
    "waiting": ["assigned", "assigned", "expired"],
    "solved": ["closed", "closed", "closed", "assigned"],
}
TERMINAL_STATES = ["closed", "expired", "rejected"]


def make_lines(entity_count=300, min_length=1):
    """Return dated rows with independent columns, and 1 to 6 rows per entity."""
    rng = np.random.default_rng(0)
    keys = np.repeat(range(entity_count), rng.integers(min_length, 7, entity_count))
    deltas = pd.Series(rng.integers(1, 20, len(keys))).groupby(keys).cumsum()
    days = deltas + rng.integers(200, size=entity_count)[keys]
    return pd.DataFrame(
        {
            "id": keys,
            "date": START + pd.to_timedelta(days, unit="D"),
            "kind": rng.choice(["goods", "labour"], len(keys)),
            "amount": rng.lognormal(4, 0.7, len(keys)).round(2),
        }
    )


def aggregate_lines(lines, entities=None, **aggregates):
    """Return the parent table of pandas' named `aggregates`, with missing values for absent `entities`."""
    parent = lines.groupby("id").agg(**aggregates)
    return parent.reindex(parent.index if entities is None else pd.Index(entities, name="id")).reset_index()


def make_tickets(ticket_count=200):
    rng = np.random.default_rng(0)
    rows = []
    for ticket in range(ticket_count):
        state = "opened"
        time = START + pd.Timedelta(days=int(rng.integers(30)))
        while state:
            time += pd.Timedelta(minutes=int(rng.exponential(900)) + 1)
            rows.append((ticket, time, state))
            state = str(rng.choice(TRANSITIONS.get(state, [""])))
    return pd.DataFrame(rows, columns=["id", "time", "state"])


def make_panel(**levels):
    """Return 90% of the combinations of 30 entities, `levels` and 4 weeks, in random order."""
    rng = np.random.default_rng(0)
    levels = {"id": range(30), **levels, "date": pd.date_range(START, periods=4, freq="7D")}
    panel = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    panel["sales"] = rng.integers(1000, size=len(panel))
    return panel.sample(frac=0.9, random_state=0).reset_index(drop=True)


def make_orders(order_count=200):
    """Return orders of 1 to 8 distinct products out of 10."""
    rng = np.random.default_rng(0)
    rows = [
        (order, f"product {product}", rng.integers(1, 5))
        for order in range(order_count)
        for product in rng.permutation(10)[: rng.integers(1, 9)]
    ]
    return pd.DataFrame(rows, columns=["id", "product", "quantity"])


def make_rents():
    """Return 8 rows per entity, of which those of the kind 'rent' have one amount."""
    rng = np.random.default_rng(0)
    keys = np.repeat(range(80), 8)
    kinds = rng.choice(["card", "rent"], len(keys))
    amounts = np.where(kinds == "rent", rng.integers(100, 900, 80)[keys], rng.integers(100, 900, len(keys)))
    return pd.DataFrame({"id": keys, "kind": kinds, "amount": amounts})
