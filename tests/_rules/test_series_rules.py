"""Discovery and parsing of the rules that span whole series."""

import numpy as np
import pandas as pd
import pytest

from tabdit._data import store, subsampling
from tests._schema.out_of_core.cases import prepare_with_defaults
from tests.series_tables import aggregate_lines, make_lines, make_orders, make_panel, make_rents, make_tickets

EXACT_ENDING = "a series ends exactly where state is 'closed' or 'expired' or 'rejected'"


def find_series_rules(child, parent=None, **options):
    return prepare_with_defaults(child, parent, **options)[1]["child"][1].series_rules


def find_texts(child, parent=None, **options):
    return {rule.text for rule in find_series_rules(child, parent, **options)}


def make_invoices():
    lines = make_lines()
    aggregates = {"n": ("amount", "size"), "total": ("amount", "sum")}
    parent = aggregate_lines(lines, **aggregates, opened=("date", "min"), closed=("date", "max"))
    return lines, parent


def make_extremes():
    lines = make_lines()
    return lines, aggregate_lines(lines, low=("amount", "min"), high=("amount", "max"))


def make_censored_tickets():
    tickets = make_tickets()
    return tickets[tickets.time < tickets.time.quantile(0.6)].query("state != 'expired'"), None


def make_reopened_tickets():
    """Return tickets that end as 'solved' or 'rejected', although 'solved' can be followed."""
    tickets = make_tickets().query("state != 'closed'")
    return tickets.assign(state=tickets.state.replace({"expired": "solved", "rejected": "solved"})), None


CASES = [
    (
        make_invoices,
        {
            "parent.n = number of rows",
            "parent.total = sum of amount",
            "parent.opened = first of date",
            "parent.closed = last of date",
        },
    ),
    (make_extremes, {"parent.low = minimum of amount", "parent.high = maximum of amount"}),
    (lambda: (make_tickets(), None), {EXACT_ENDING}),
    (make_censored_tickets, {"a series ends where state is 'closed' or 'rejected'"}),
    (make_reopened_tickets, {"a series ends only where state is 'solved'"}),
    (lambda: (make_panel(dept=list("abcdef")), None), {"dept and date are unique within a series"}),
    (lambda: (make_panel(a=list("xyz"), b=[1, 5, 7]), None), {"a, b and date are unique within a series"}),
    (lambda: (make_orders(), None), {"product is unique within a series"}),
    (lambda: (make_rents(), None), {"amount is constant within a series where kind is 'rent'"}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("make_tables", "expected"), CASES)
def test_rules_are_discovered_and_round_trip_through_the_parser(make_tables, expected):
    child, parent = make_tables()

    rules = find_series_rules(child, parent)

    assert {rule.text for rule in rules} == expected
    assert set(find_series_rules(child, parent, rules=sorted(expected))) == set(rules)


def test_a_list_or_none_turns_discovery_off():
    assert find_texts(*make_invoices(), rules=["parent.n = number of rows"]) == {"parent.n = number of rows"}
    assert find_texts(make_orders(), rules=None) == set()


def test_independent_columns_give_no_series_rules():
    rng = np.random.default_rng(0)
    lines = make_lines()
    for cardinality in (2, 5, 20, 60):
        lines[f"label_{cardinality}"] = rng.choice([f"v{code}" for code in range(cardinality)], len(lines))
        lines[f"number_{cardinality}"] = rng.integers(cardinality, size=len(lines))
    lines["rare_flag"] = (rng.random(len(lines)) < 0.01).astype(int)
    parent = pd.DataFrame({"id": range(300), "n": rng.integers(1, 7, 300), "zero": 0})
    parent["flag"] = (rng.random(300) < 0.02).astype(int)

    assert find_texts(lines, parent) == set()


def test_a_terminal_state_of_few_entities_is_not_named():
    tickets = make_tickets()
    tickets.loc[tickets.index[tickets.state == "closed"][:3], "state"] = "escalated"

    assert find_texts(tickets) == {f"{EXACT_ENDING} (in 98.5% of real series)"}


def test_the_sort_order_of_a_key_is_no_terminal_state():
    panel = make_panel(dept=list("abcdef")).sort_values(["id", "date", "dept"])

    assert find_texts(panel) == {"dept and date are unique within a series"}


@pytest.mark.slow
def test_out_of_core_tables_give_the_same_rules(monkeypatch):
    lines, parent = make_invoices()
    parent.loc[:2, "total"] += 1
    expected = find_texts(lines, parent)
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", 400)
    monkeypatch.setattr(store, "MAX_BLOCK_CELLS", 1000)

    assert find_texts(lines, parent) == expected
    assert "parent.total = sum of amount (in 99.0% of real series)" in expected


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["parent.n = sum of amount"], "false in 100% of the series"),
        (["parent.total = sum of kind"], "a child column of the same kind"),
        (["parent.total = sum of price"], "usable columns are: date, kind, amount, parent.n"),
        (["kind is unique within a series"], "false in 5.% of the rows"),
        (["date is unique within a series"], "never repeats"),
        (["a series ends where kind is 'goods'"], "false in"),
        (["a series ends where amount is 5"], "few values"),
    ],
)
def test_invalid_series_rules_raise(rules, message):
    with pytest.raises(ValueError, match=message):
        find_series_rules(*make_invoices(), rules=rules)
