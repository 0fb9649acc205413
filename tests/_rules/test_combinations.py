"""Allowed combinations and transitions: which rules are discovered, and that they hold by construction."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tests._rules.cases import Case

CURRENCIES = {"CH": ["CHF", "EUR"], "GB": ["GBP", "EUR"], "US": ["USD", "GBP"], "PA": ["USD", "CHF"]}
PAIRS = [(country, currency) for country, currencies in CURRENCIES.items() for currency in currencies]
CURRENCY_RULE = (
    "currency is restricted by country (allowed: 'CH' -> 'CHF' or 'EUR'; 'GB' -> 'EUR' or 'GBP'; "
    "'PA' -> 'CHF' or 'USD'; 'US' -> 'GBP' or 'USD')"
)
NEXT_STATES = {
    "opened": ["triaged", "triaged", "rejected"],
    "triaged": ["assigned"],
    "assigned": ["waiting", "solved"],
    "waiting": ["assigned", "assigned", "expired"],
    "solved": ["closed", "closed", "assigned"],
}


def make_pair_table(pairs, row_count=800):
    indices = np.random.default_rng(0).integers(len(pairs), size=row_count)
    return pd.DataFrame([pairs[index] for index in indices], columns=["country", "currency"])


def make_tickets(missing_rate=0.0):
    rng = np.random.default_rng(0)
    rows = []
    for ticket in range(300):
        state = "opened"
        while state:
            rows.append((ticket, state))
            if state in NEXT_STATES and rng.random() < missing_rate:
                rows.append((ticket, None))
            state = str(rng.choice(NEXT_STATES.get(state, [""])))
    return pd.DataFrame(rows, columns=["id", "state"]).assign(effort=rng.integers(1, 500, len(rows)))


def find_set_rules(child, parent=None, requested_rules="auto"):
    texts = Case(child, parent).find_rule_texts(requested_rules)
    return sorted(text for text in texts if " is restricted by " in text)


def list_invalid_transitions(table):
    """Return the transitions that the process lacks, except those after a terminal state."""
    paths = table.dropna(subset="state").groupby("id").state.agg(list)
    next_states = NEXT_STATES | {"start": ["opened"]}
    transitions = {transition for path in paths for transition in pairwise(["start", *path])}
    return [(state, after) for state, after in transitions if after not in next_states.get(state, [after])]


def test_few_combinations_are_listed_and_the_text_is_accepted():
    table = make_pair_table(PAIRS)
    assert find_set_rules(table) == [CURRENCY_RULE]
    for text in (CURRENCY_RULE, "currency is restricted by country"):
        assert find_set_rules(table, requested_rules=[text]) == [CURRENCY_RULE]


def test_condition_is_refused():
    table = make_pair_table(PAIRS).assign(channel=["web", "shop"] * 400)
    with pytest.raises(ValueError, match="Cannot use the rule"):
        find_set_rules(table, requested_rules=["currency is restricted by country where channel is 'web'"])


def test_many_combinations_are_counted():
    pairs = [(f"c{country}", f"m{(country + offset) % 30}") for country in range(300) for offset in (0, 7)]
    expected = "currency is restricted by country (allowed: 600 of 9000 combinations)"
    assert find_set_rules(make_pair_table(pairs, 20_000)) == [expected]


def test_rare_combination_gives_the_same_rule_as_an_absent_one():
    table = make_pair_table(PAIRS)
    rare_rows = pd.DataFrame([("CH", "USD")] * 3, columns=table.columns)
    assert Case(pd.concat([table, rare_rows], ignore_index=True)).find_rules() == Case(table).find_rules()


def test_key_with_few_rows_is_not_restricted():
    rare_rows = pd.DataFrame({"country": ["JP"] * 6, "currency": "USD"})
    assert find_set_rules(pd.concat([make_pair_table(PAIRS), rare_rows], ignore_index=True)) == [
        CURRENCY_RULE
    ]


@pytest.mark.parametrize("change_rate", [0, 0.02, 1])
def test_independent_columns_give_no_rule(change_rate):
    rng = np.random.default_rng(0)
    child = pd.DataFrame({"id": np.repeat(range(60), 50)})
    for index in range(12):
        labels = [f"v{value}" for value in range(2 + 2 * index)]
        values = pd.Series(rng.choice(labels, len(child), p=rng.dirichlet(np.ones(len(labels)))))
        is_redrawn = ~child.id.duplicated() | (rng.random(len(child)) < change_rate)
        child[f"column_{index}"] = values.where(is_redrawn).ffill()
    assert find_set_rules(child) == []


def test_holidays_that_all_series_share_are_not_restricted_by_weekday():
    dates = pd.date_range("2023-01-02", periods=60)
    child = pd.MultiIndex.from_product([range(80), dates], names=["id", "date"]).to_frame(index=False)
    is_holiday = child.date.isin(dates[[0, 7, 15, 22, 30]]) & (np.random.default_rng(0).random(4800) < 0.7)
    child = child.assign(weekday=child.date.dt.day_name(), day_type=np.where(is_holiday, "holiday", "normal"))
    assert find_set_rules(child) == []


def test_implied_combinations_are_not_listed():
    table = make_pair_table(PAIRS)
    table["symbol"] = table.currency.str.lower()
    table["region"] = table.country.map({"CH": "Europe", "GB": "Europe", "US": "America", "PA": "America"})
    assert find_set_rules(table) == [CURRENCY_RULE]


def test_columns_that_are_constant_within_a_series_are_restricted():
    table = make_pair_table(PAIRS, 400).rename_axis("id").reset_index()
    child = table.loc[table.index.repeat(4)].assign(amount=np.random.default_rng(0).integers(0, 999, 1600))
    assert find_set_rules(child) == [CURRENCY_RULE]


@pytest.mark.parametrize("missing_rate", [0, 0.3])
def test_transitions_are_listed_and_the_text_is_accepted(missing_rate):
    expected = (
        "state is restricted by previous state (allowed: start -> 'opened'; 'assigned' -> 'solved' or "
        "'waiting'; 'opened' -> 'rejected' or 'triaged'; 'solved' -> 'assigned' or 'closed'; "
        "'triaged' -> 'assigned'; 'waiting' -> 'assigned' or 'expired')"
    )
    tickets = make_tickets(missing_rate)
    assert find_set_rules(tickets) == [expected]
    assert find_set_rules(tickets, requested_rules=[expected]) == [expected]


@pytest.mark.slow
def test_chain_from_the_parent_holds_in_every_method(tiny_preset, tmp_path):
    rng = np.random.default_rng(0)
    countries = {"north": ["CH", "GB"], "south": ["PA", "GB"], "west": ["US", "PA"]}
    currencies = CURRENCIES | {"PA": ["USD", None]}
    parent = pd.DataFrame({"id": range(150), "branch": rng.choice(list(countries), 150)})
    child = pd.DataFrame({"id": np.repeat(range(150), 8)})
    child["country"] = [rng.choice(countries[branch]) for branch in parent.branch.repeat(8)]
    child["currency"] = [rng.choice(currencies[country]) for country in child.country]
    TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, parent, key="id").save(tmp_path / "model")
    synthesizer = TabDiTSynthesizer.load(tmp_path / "model")

    def list_combinations(table):
        return set(table.merge(parent).fillna("").groupby(["branch", "country", "currency"]).groups)

    where_sample = synthesizer.sample(parent[parent.branch != "north"], where={"currency": "USD"})
    outputs = [
        synthesizer.sample(parent),
        where_sample,
        synthesizer.impute(child.assign(country=None), parent, columns=["country"]),
        synthesizer.impute(child.assign(country=None), parent, columns=["country"], method="median"),
        synthesizer.forecast(child, parent, future=child.dropna().drop(columns="country")),
    ]
    for output in outputs:
        assert list_combinations(output) <= list_combinations(child)
    assert set(where_sample.country) == {"PA", "US"}


@pytest.mark.slow
@pytest.mark.parametrize("missing_rate", [0, 0.3])
def test_transitions_hold_in_every_method(missing_rate, tiny_preset):
    tickets = make_tickets(missing_rate)
    synthesizer = TabDiTSynthesizer(tiny_preset, random_state=0).fit(tickets, key="id")
    assert list_invalid_transitions(synthesizer.sample(200)) == []

    complete = tickets.dropna()
    masked = complete.assign(state=complete.state.where(np.random.default_rng(1).random(len(complete)) < 0.4))
    positions = masked.groupby("id").cumcount()
    forecast = synthesizer.forecast(complete[positions < 1], future=masked[positions >= 1])
    continued = pd.concat([complete[positions < 1], forecast])
    for output in (synthesizer.impute(masked), synthesizer.impute(masked, method="median"), continued):
        assert list_invalid_transitions(output) == []
    imputed = synthesizer.impute(masked)
    assert imputed.state.notna().all()
    assert imputed.state[imputed.id.duplicated(keep="last")].isin(list(NEXT_STATES)).all()
