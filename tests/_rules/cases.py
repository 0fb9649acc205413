"""Tables with planted rules. Each rule's text maps to a plain pandas check that returns one bool per row."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tabdit._data.encoded import EncodedTable
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._rules import find_rules
from tabdit._schema.inference import infer_schema

POLICY = PrivacyPolicy(5)


@dataclass
class Case:
    child: pd.DataFrame
    parent: pd.DataFrame | None = None
    checks: dict = field(default_factory=dict)

    @property
    def key(self):
        return "id" if "id" in self.child else None

    def infer_schema_and_encode(self):
        """Return the schema and the encoded child table."""
        return infer_schema(
            self.child, self.parent, key=self.key, time="auto", column_types=None, policy=POLICY
        )

    def find_rules(self, requested_rules="auto"):
        """Return the (rules, column order) of the child table and of the parent table."""
        schema, data = self.infer_schema_and_encode()
        options = {"requested_rules": requested_rules, "policy": POLICY}
        parent_columns = schema.parent.metadata
        child_result = find_rules(
            data, schema.child.metadata, parent_columns, time=schema.child.time_column, **options
        )
        parent_data = EncodedTable.from_rows(data.parents)
        parent_result = find_rules(parent_data, parent_columns, (), time=None, table_name="parent", **options)
        return child_result, parent_result

    def find_rule_texts(self, requested_rules="auto"):
        return {rule.text for rules, _ in self.find_rules(requested_rules) for rule in rules if rule.text}

    def compute_satisfaction_rates(self, child, parent=None):
        """Return the fraction of rows that satisfy each planted rule."""
        rows = child if parent is None else child.merge(parent.set_index("id").add_prefix("parent_"), on="id")
        return {text: check(rows).mean() for text, check in self.checks.items()}


def get_previous_values(rows, column):
    return rows.groupby("id")[column].shift()


def is_close(actual, expected):
    return (actual - expected).abs() < 1e-6


def map_letters(letters, replacements):
    return letters.map(dict(zip("abcdefghi", replacements, strict=False)))


def to_days(day_counts):
    return pd.to_timedelta(day_counts, unit="D")


def make_key_table(entity_count=100, length=12):
    return pd.DataFrame({"id": np.repeat(np.arange(entity_count), length)})


def make_bank_case():
    rng = np.random.default_rng(0)
    rows = make_key_table()
    opened = pd.Timestamp("2020-01-01") + to_days(rng.integers(0, 300, 100))
    parent = pd.DataFrame(
        {"id": range(100), "opened": opened, "closed": opened + to_days(rng.integers(30, 300, 100))}
    )
    open_day_counts = (parent.closed - parent.opened).dt.days
    offsets = np.concatenate([np.sort(rng.choice(days + 1, 12, replace=False)) for days in open_day_counts])
    rows["date"] = opened[rows.id] + to_days(offsets)
    rows["type"] = rng.choice(["deposit", "fee", "withdrawal"], len(rows), p=[0.5, 0.2, 0.3])
    cents = rng.integers(100, 50_000, len(rows))
    rows["amount"] = cents / 100
    rows["balance"] = (
        pd.Series(np.where(rows.type == "deposit", cents, -cents)).groupby(rows.id).cumsum() / 100
    )
    rows["number"] = rows.groupby("id").cumcount() + 1
    rows["plan"] = rng.choice(list("abcd"), 100)[rows.id]
    return Case(rows, parent, {
        "date >= parent.opened": lambda t: t.date >= t.parent_opened,
        "date <= parent.closed": lambda t: t.date <= t.parent_closed,
        "parent.opened < parent.closed": lambda t: t.parent_opened < t.parent_closed,
        "date never repeats": lambda t: t.date != get_previous_values(t, "date"),
        "balance = previous balance + amount, negated where type is 'fee' or 'withdrawal' (opens at 0)": (
            lambda t: is_close(
                t.balance, t.amount.where(t.type == "deposit", -t.amount).groupby(t.id).cumsum()
            )
        ),
        "number = previous number + 1 (starts at 1)": lambda t: t.number == t.groupby("id").cumcount() + 1,
        "plan is constant within a series": lambda t: t.plan == t.groupby("id").plan.transform("first"),
    })  # fmt: skip


def make_shops_case():
    rng = np.random.default_rng(1)
    rows = make_key_table(60, 28)
    parent = pd.DataFrame({"id": range(60), "region": rng.choice(["north", "south", "west"], 60)})
    day = rows.groupby("id").cumcount()
    rows["date"] = pd.Timestamp("2024-03-01") + to_days(day)
    rows["sales"] = rng.integers(500, 9000, len(rows))
    rows["weekday"] = rows.date.dt.day_name()
    is_promotion_day = rng.random(28) < 0.5
    rows["promo"] = is_promotion_day[day]
    rows["open"] = (rng.random(len(rows)) < 0.8).astype(int)
    rows["sales"] *= rows.open
    rows["manager"] = pd.Series(rng.choice(["ann", "bob", "cy"], len(rows))).where(rows.open == 1)
    rows["area"] = parent.region[rows.id].to_numpy()
    rows["meter"] = (
        50_000
        + rng.integers(0, 900, 60)[rows.id]
        + pd.Series(rng.poisson(3, len(rows))).groupby(rows.id).cumsum()
    )
    promotion_dates = rows.date[rows.promo]
    return Case(rows, parent, {
        "date = previous date + 1 day": lambda t: (
            (t.date - get_previous_values(t, "date")).fillna(to_days(1)) == to_days(1)
        ),
        "weekday is fixed by weekday of date": lambda t: t.weekday == t.date.dt.day_name(),
        "promo is fixed by date": lambda t: (
            (t.promo == t.date.isin(promotion_dates)) | ~t.date.isin(rows.date)
        ),
        "area is fixed by parent.region": lambda t: t.area == t.parent_region,
        "sales is 0 exactly where open is 0": lambda t: (t.sales == 0) == (t.open == 0),
        "manager is missing exactly where open is 0": lambda t: t.manager.isna() == (t.open == 0),
        "meter never falls": lambda t: ~(t.meter < get_previous_values(t, "meter")),
    })  # fmt: skip


def make_invoices_case():
    rng = np.random.default_rng(2)
    row_count = 1000
    price = rng.integers(500, 9000, row_count) / 100
    quantity = rng.integers(1, 9, row_count)
    shipping = rng.integers(20, 400, row_count) / 20
    discount = rng.integers(0, 90, row_count) / 100
    city = rng.integers(0, 9, row_count)
    rows = pd.DataFrame({
        "total": (price * quantity + shipping - discount).round(2),
        "net": (price * quantity).round(2),
        "unit price": price,
        "quantity": quantity,
        "shipping": shipping,
        "discount": discount,
        "country": np.array(list("XYZ"))[city // 3],
        "city": np.array(list("abcdefghi"))[city],
    })  # fmt: skip
    return Case(rows, None, {
        "net = `unit price` * quantity": lambda t: is_close(t.net, t["unit price"] * t.quantity),
        "total = net + shipping - discount": lambda t: is_close(t.total, t.net + t.shipping - t.discount),
        "country is fixed by city": lambda t: t.country == map_letters(t.city, "XXXYYYZZZ"),
    })  # fmt: skip


def make_stays_case():
    rng = np.random.default_rng(3)
    row_count = 1000
    arrival = pd.Timestamp("2023-01-01") + to_days(rng.integers(0, 200, row_count))
    nights = rng.integers(1, 15, row_count)
    booked = arrival - pd.to_timedelta(rng.integers(1, 60 * 24, row_count), unit="h")
    rows = pd.DataFrame(
        {"arrival": arrival, "booked": booked, "nights": nights, "departure": arrival + to_days(nights)}
    )
    return Case(rows, None, {
        "departure = arrival + nights in days": lambda t: t.departure == t.arrival + to_days(t.nights),
        "booked < arrival": lambda t: t.booked < t.arrival,
    })  # fmt: skip


def make_batting_case():
    """In homers <= hits <= at_bats, the middle column comes last and has missing values."""
    rng = np.random.default_rng(4)
    rows = make_key_table(150, 6)
    born = pd.Timestamp("1950-01-01") + to_days(rng.integers(0, 15_000, 150))
    rows["year"] = (born.year + rng.integers(18, 25, 150))[rows.id] + rows.groupby("id").cumcount()
    at_bats = rng.integers(0, 600, len(rows))
    hits = rng.binomial(at_bats, rng.uniform(0.1, 0.9, len(rows)))
    rows["homers"] = rng.binomial(hits, rng.uniform(0, 1, len(rows)))
    rows["at_bats"] = at_bats
    rows["hits"] = np.where(rng.random(len(rows)) < 0.2, np.nan, hits)
    return Case(rows, pd.DataFrame({"id": range(150), "born": born}), {
        "year = previous year + 1": lambda t: (t.year - get_previous_values(t, "year")).fillna(1) == 1,
        "year > year of parent.born": lambda t: t.year > t.parent_born.dt.year,
        "hits <= at_bats": lambda t: ~(t.hits > t.at_bats),
        "homers <= hits": lambda t: ~(t.homers > t.hits),
        "homers <= at_bats": lambda t: t.homers <= t.at_bats,
    })  # fmt: skip


def make_warehouse_case():
    rng = np.random.default_rng(5)
    rows = make_key_table()
    parent = pd.DataFrame({"id": range(100), "initial": rng.integers(0, 60, 100)})
    moves = []
    for stock in parent.initial:
        for _ in range(12):
            move = -rng.integers(1, stock + 1) if stock and rng.random() < 0.5 else rng.integers(1, 40)
            stock += move
            moves.append((stock, "in" if move > 0 else "out", abs(move)))
    rows[["stock", "way", "units"]] = pd.DataFrame(moves)
    return Case(rows, parent, {
        "stock = previous stock + units, negated where way is 'out' (opens at parent.initial)": lambda t: (
            t.stock == t.parent_initial + t.units.where(t.way == "in", -t.units).groupby(t.id).cumsum()
        ),
        "stock >= 0": lambda t: t.stock >= 0,
    })  # fmt: skip


def make_inexact_case():
    """Each rule is violated in exactly 3% of the rows."""
    rng = np.random.default_rng(6)
    row_count = 3000
    violation_masks = [rng.permutation(row_count) < 90 for _ in range(3)]
    a = rng.integers(0, 500, row_count)
    b = rng.integers(0, 500, row_count)
    code = rng.integers(0, 8, row_count)
    start = pd.Timestamp("2022-01-01") + to_days(rng.integers(0, 90, row_count))
    total_errors = violation_masks[0] * rng.integers(1, 200, row_count)
    group_errors = violation_masks[1] * rng.integers(1, 4, row_count)
    valid_durations = rng.integers(0, 30, row_count)
    invalid_durations = rng.integers(1, 30, row_count)
    rows = pd.DataFrame({
        "a": a,
        "b": b,
        "total": a + b + total_errors,
        "code": np.array(list("abcdefgh"))[code],
        "group": np.array(list("WXYZ"))[(code // 2 + group_errors) % 4],
        "start": start,
        "end": start + to_days(np.where(violation_masks[2], -invalid_durations, valid_durations)),
    })  # fmt: skip
    return Case(rows, None, {
        "total = a + b (in 97.0% of rows)": lambda t: t.total == t.a + t.b,
        "group is fixed by code (in 97.0% of rows)": lambda t: t.group == map_letters(t.code, "WWXXYYZZ"),
        "start <= end (in 97.0% of rows)": lambda t: t.start <= t.end,
    })  # fmt: skip


EXACT_CASE_FACTORIES = [
    make_bank_case,
    make_shops_case,
    make_invoices_case,
    make_stays_case,
    make_batting_case,
    make_warehouse_case,
]
