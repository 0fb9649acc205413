"""The forms of `rules=[...]`: "auto" as an item, and alternative spellings of a rule."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._data import subsampling
from tests._rules.cases import Case, make_bank_case, make_invoices_case, make_shops_case


def test_auto_item_adds_listed_rules_to_discovered_ones():
    case = make_invoices_case()
    assert case.find_rule_texts(["shipping <= 25", "auto"]) == {*case.checks, "shipping <= 25"}


@pytest.mark.parametrize("make_case", [make_bank_case, make_shops_case])
def test_rule_that_is_listed_and_discovered_appears_once(make_case):
    case = make_case()
    results = case.find_rules(["auto", *case.checks])
    assert sorted(rule.text for rules, _ in results for rule in rules if rule.text) == sorted(case.checks)


def test_listed_rule_takes_precedence_over_a_discovered_one():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"net": rng.integers(0, 900, 500), "tax": rng.integers(0, 900, 500)})
    case = Case(rows.assign(total=rows.net + rows.tax))
    assert case.find_rule_texts() == {"total = net + tax"}
    rule_texts = case.find_rule_texts(["auto", "net = total - tax"])
    assert {text for text in rule_texts if " = " in text} == {"net = total - tax"}


@pytest.mark.slow
@pytest.mark.parametrize("max_in_memory_rows", [10**6, 400])
def test_auto_item_survives_saving(max_in_memory_rows, tiny_preset, tmp_path, monkeypatch):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", max_in_memory_rows)
    case = make_invoices_case()
    requested_rules = ["auto", "shipping <= 25"]
    synthesizer = TabDiTSynthesizer(tiny_preset, rules=requested_rules, random_state=0).fit(case.child)
    synthesizer.save(tmp_path / "model")

    loaded = TabDiTSynthesizer.load(tmp_path / "model")

    assert loaded.rules == requested_rules
    assert set(loaded.rules_) == {*case.checks, "shipping <= 25"}
    assert case.compute_satisfaction_rates(loaded.sample(100)) == dict.fromkeys(case.checks, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("number == previous number + 1", {"number = previous number + 1 (starts at 1)"}),
        ("0 <= amount <= 500", {"amount >= 0", "amount <= 500"}),
        ("amount between 1 and 500", {"amount >= 1", "amount <= 500"}),
        ("0 < amount", {"amount > 0"}),
        ("parent.opened <= date <= parent.closed", {"date >= parent.opened", "date <= parent.closed"}),
        ("date >= 2020-01-01", {"date >= '2020-01-01'"}),
        ("parent.opened < '2021-01-01 12:30'", {"parent.opened < '2021-01-01 12:30:00'"}),
        ("amount > 0 where type is not 'fee'", {"amount > 0 where type is not 'fee'"}),
        ("amount > 0 if type != 'fee'", {"amount > 0 where type is not 'fee'"}),
        ("amount > 0 where type == 'fee'", {"amount > 0 where type is 'fee'"}),
        (
            "0 < amount < 600 when type in ('fee', 'deposit')",
            {f"amount {bound} where type is 'deposit' or 'fee'" for bound in ("> 0", "< 600")},
        ),
    ],
)
def test_alternative_syntax_gives_the_normal_text(text, expected):
    assert make_bank_case().find_rule_texts([text]) == expected


@pytest.mark.parametrize(
    ("text", "first_day", "last_day"),
    [
        ("'2024-03-02' <= day <= '2024-03-19'", 2, 19),
        ("'2024-03-02' < day < '2024-03-19'", 3, 18),
        ("'2024-03-02 06:00' <= day < '2024-03-19 06:00'", 3, 19),
    ],
)
def test_fixed_date_bounds_the_expected_days(text, first_day, last_day):
    days = pd.Series(pd.date_range("2024-03-01", periods=20)).repeat(10)
    case = Case(pd.DataFrame({"day": days.to_numpy()}))
    _, data = case.infer_schema_and_encode()
    (rules, _), _ = case.find_rules([text])
    is_satisfied = np.all([rule.is_satisfied(data.compute_context()) for rule in rules], axis=0)
    assert set(days.dt.day[is_satisfied]) == set(range(first_day, last_day + 1))
