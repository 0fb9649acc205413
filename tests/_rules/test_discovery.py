import msgspec
import numpy as np
import pandas as pd
import pytest

from tabdit._program.expressions import Lookup
from tabdit._program.rule import Rule, iter_subexpressions
from tests._rules.cases import (
    EXACT_CASE_FACTORIES,
    Case,
    make_bank_case,
    make_inexact_case,
    make_invoices_case,
    make_key_table,
    make_shops_case,
    to_days,
)


@pytest.mark.slow
@pytest.mark.parametrize("make_case", [*EXACT_CASE_FACTORIES, make_inexact_case])
def test_discovery_finds_exactly_the_planted_rules(make_case):
    case = make_case()
    assert case.find_rule_texts() == set(case.checks)


@pytest.mark.slow
@pytest.mark.parametrize("make_case", [*EXACT_CASE_FACTORIES, make_inexact_case])
def test_rule_texts_round_trip_through_the_parser(make_case):
    case = make_case()
    discovered = case.find_rules()
    parsed = case.find_rules(sorted(case.checks))
    for (rules, order), (parsed_rules, parsed_order) in zip(discovered, parsed, strict=True):
        assert {rule for rule in rules if rule.text} == {rule for rule in parsed_rules if rule.text}
        assert order == parsed_order


def test_rules_round_trip_through_json():
    (rules, _), _ = make_bank_case().find_rules()
    assert msgspec.json.decode(msgspec.json.encode(rules), type=tuple[Rule, ...]) == rules


def test_default_order_has_time_first_and_high_cardinality_numbers_last():
    case = make_shops_case()
    (rules, order), _ = case.find_rules(None)
    schema, _ = case.infer_schema_and_encode()
    names = [schema.child.metadata[column].name for column in order]
    assert rules == ()
    assert names == ["date", "weekday", "promo", "open", "manager", "area", "sales", "meter"]


def test_rounded_running_total_has_a_rounding_tolerance():
    rng = np.random.default_rng(0)
    rows = make_key_table()
    unrounded_changes = pd.Series(rng.uniform(-300, 300, len(rows)))
    rows["change"] = unrounded_changes.round(1)
    rows["level"] = unrounded_changes.groupby(rows.id).cumsum().round(1)
    assert Case(rows).find_rule_texts() == {"level = previous level + change (opens at 0, within 0.1)"}


def test_rounded_product_needs_no_tolerance():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"price": rng.integers(100, 5000, 800) / 100, "kilos": rng.integers(1, 90, 800) / 10})
    assert Case(rows.assign(cost=(rows.price * rows.kilos).round(2))).find_rule_texts() == {
        "cost = price * kilos (rounded)"
    }


def test_inequality_between_autocorrelated_times_is_discovered():
    rows = make_key_table(1, 600).assign(start=pd.date_range("2020", periods=600))
    rows["end"] = rows.start + to_days(np.random.default_rng(0).integers(0, 60, 600))
    assert "start <= end" in Case(rows).find_rule_texts()


def test_sum_and_product_of_unrounded_floats_are_discovered():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"a": rng.normal(size=500), "b": rng.normal(0, 30, 500), "c": rng.lognormal(size=500)}
    )
    texts = Case(rows.assign(sum=rows.a + rows.b, product=rows.b * rows.c)).find_rule_texts()
    assert {text.split(" (")[0] for text in texts} == {"sum = a + b", "product = b * c"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("derive_column", "text"),
    [
        (lambda t: t.date.dt.day_of_week + 1, "x = weekday of date + 1"),
        (lambda t: t.date.dt.year, "x = year of date"),
        (lambda t: t.groupby("id").date.diff().dt.days, "x in days = date - previous date"),
        (lambda t: t.date + to_days(30), "x = date + 30 days"),
        (lambda t: t.groupby("id").a.shift(), "x = previous a"),
        (lambda t: 100 - t.a, "x = 100 - a"),
        (lambda t: t.a.where(t.kind == "p", -t.a), "x = a, negated where kind is 'q'"),
        (lambda t: (t.a - t.b).groupby(t.id).cumsum(), "x = previous x + a - b (opens at 0)"),
        (lambda t: (t.a + t.b).where(t.kind == "p"), "x = a + b"),
        (lambda t: (t.a > 900).groupby(t.id).cummax(), "x never falls"),
        (lambda t: t.flag.groupby(t.id).cumsum(), "x = previous x + flag as 0 or 1 (opens at 0)"),
        (lambda t: t.a - t.b, "x = a - b"),
        (lambda t: -t.groupby("id").a.cummax(), "x never rises"),
        (lambda t: t.id * 37 % 101 + 0.5, "x is constant within a series"),
        (
            lambda t: (t.b * 7 % 90 + 1).where(t.date.dt.day_of_week < 5, 0),
            "x is 0 exactly where weekday of date is 5 or 6",
        ),
    ],
)
def test_rule_of_a_derived_column_is_discovered(derive_column, text):
    rng = np.random.default_rng(0)
    rows = make_key_table()
    rows["date"] = pd.Timestamp("2020-01-01") + to_days(
        pd.Series(rng.integers(0, 90, 1200)).groupby(rows.id).cumsum()
    )
    rows["a"], rows["b"] = rng.integers(1, 1000, (2, 1200))
    rows["kind"] = rng.choice(["p", "q"], 1200)
    rows["flag"] = rng.random(1200) < 0.3
    assert text in Case(rows.assign(x=derive_column(rows))).find_rule_texts()


def test_duplicate_of_a_numeric_parent_column_is_discovered():
    rng = np.random.default_rng(0)
    rows = make_key_table()
    parent = pd.DataFrame({"id": range(100), "limit": rng.integers(0, 10_000, 100)})
    assert Case(rows.assign(limit=parent.limit[rows.id].to_numpy()), parent).find_rule_texts() == {
        "limit = parent.limit"
    }


def test_duplicate_columns_depend_only_on_their_source():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 100, 500)
    label = rng.choice(list("xyz"), 500)
    rows = pd.DataFrame({"a": a, "b": a, "c": a, "d": rng.integers(a, 101), "e": label, "f": label})
    assert Case(rows).find_rule_texts() == {"b = a", "c = a", "a <= d", "f is fixed by e"}


def test_categorical_column_is_the_key_of_a_mutual_dependency():
    codes = np.random.default_rng(0).integers(0, 6, 300)
    rows = pd.DataFrame({"code": codes + 1, "label": np.array(list("uvwxyz"))[codes]})
    assert Case(rows).find_rule_texts() == {"code is fixed by label"}


def test_transitive_and_nonoverlapping_inequalities_are_not_listed():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(np.sort(rng.integers(0, 100, (2000, 4))), columns=list("abcd"))
    rows["huge"] = rng.integers(100, 10_000, 2000)
    assert Case(rows).find_rule_texts() == {"a <= b", "b <= c", "c <= d"}


def test_the_tail_of_a_correlation_is_not_a_rule():
    rng = np.random.default_rng(0)
    a = rng.normal(100, 20, 5000)
    assert Case(pd.DataFrame({"a": a, "b": a + rng.normal(7, 3, 5000)}).round(1)).find_rule_texts() == set()


def test_lookup_excludes_keys_below_min_support():
    rng = np.random.default_rng(0)
    rows = make_key_table()
    rows["product"] = rng.integers(0, 20, len(rows))
    rows.loc[rows.id == 0, "product"] = 777
    rows["price"] = rows["product"] ** 3 % 11 + 123_456 * (rows.id == 0)
    (rules, _), _ = Case(rows).find_rules()
    lookups = [node for rule in rules for node in iter_subexpressions(rule) if isinstance(node, Lookup)]
    assert [rule.text for rule in rules] == ["price is fixed by product"]
    assert {lookup.keys for lookup in lookups} == {tuple(range(20))}


def test_requested_rule_need_not_be_significant():
    case = Case(pd.DataFrame({"low": [1, 5, 2, 8, 3, 6], "high": [4, 5, 9, 9, 3, 7]}))
    assert case.find_rule_texts() == set()
    assert case.find_rule_texts(["high>=low", "low > 0"]) == {"low <= high", "low > 0"}


def test_rule_list_disables_discovery():
    requested_rules = ["net = unit price * quantity"]
    assert make_invoices_case().find_rule_texts(requested_rules) == {"net = `unit price` * quantity"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("requested_rules", "message"),
    [
        (["amount <= balanse"], "usable columns are: date, type, amount"),
        (["parent.opend < parent.closed"], "usable columns"),
        (["amount is nice"], "no known form"),
        (["date < parent.opened"], "false in 100% of the rows"),
        (["amount <= date"], "only columns of one kind"),
        (["amount is 0 where type is 'gift'"], "has no value 'gift'.*'deposit'"),
        (["date = previous date + 3"], "wrong unit"),
        (["number = previous number + 1", "number is fixed by number"], "Cannot enforce"),
        ("amount <= balance", "list of strings"),
    ],
)
def test_invalid_rule_raises_value_error_with_a_hint(requested_rules, message):
    with pytest.raises(ValueError, match=message):
        make_bank_case().find_rules(requested_rules)


def test_non_string_rule_raises_type_error():
    with pytest.raises(TypeError, match="list of strings"):
        make_bank_case().find_rules([len])


def test_parent_inequality_that_binds_only_early_rows_is_discovered():
    rng = np.random.default_rng(0)
    rows = make_key_table(60, 50)
    parent = pd.DataFrame(
        {"id": range(60), "opened": pd.Timestamp("2020") + to_days(rng.integers(0, 100, 60))}
    )
    rows["date"] = parent["opened"].to_numpy()[rows.id] + to_days(rng.integers(1, 400, len(rows)))
    assert Case(rows, parent).find_rule_texts() == {"date > parent.opened"}


def test_year_column_adds_no_inequalities():
    rng = np.random.default_rng(0)
    rows = make_key_table()
    rows["start"] = pd.Timestamp("2015-06-01") + to_days(
        rng.integers(0, 100, 1200) + 365 * rng.integers(0, 9, 1200)
    )
    rows = rows.assign(year=rows["start"].dt.year, end=rows["start"] + to_days(rng.integers(1, 9, 1200)))
    assert [text for text in Case(rows).find_rule_texts() if "year" in text] == ["year = year of start"]
