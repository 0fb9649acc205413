"""Rules that hold where a column has certain values."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._data import subsampling
from tabdit._program.cells import is_finite
from tests._rules.cases import Case, make_key_table, to_days

START = pd.Timestamp("2023-01-02")
LOAN_RULES = {
    "amount = parent.payment where kind is 'instalment'",
    "date >= parent.loan_date where kind is 'instalment'",
}


def make_loans_case():
    """The code of "instalment" lies between the others, so no interval can exclude it."""
    rng = np.random.default_rng(0)
    has_loan = rng.random(200) < 0.5
    parent = pd.DataFrame(
        {"id": range(200), "payment": pd.Series(rng.integers(500, 9000, 200)).where(has_loan)}
    )
    parent["loan_date"] = pd.Series(START + to_days(rng.integers(0, 60, 200))).where(has_loan)
    rows = make_key_table(200, 8).merge(parent)
    rows["date"] = START + to_days(np.sort(rng.integers(0, 100, (200, 8))).ravel())
    is_instalment = (rows.date >= rows.loan_date) & (rng.random(len(rows)) < 0.6)
    rows["kind"] = np.where(
        is_instalment, "instalment", rng.choice(["card", "wire"], len(rows), p=[0.9, 0.1])
    )
    rows["amount"] = np.where(is_instalment, rows.payment, rng.integers(10, 9000, len(rows)))
    return Case(rows.drop(columns=["payment", "loan_date"]), parent)


def make_payments_table(row_count=1500):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.integers(100, 9000, (row_count, 3)), columns=["a", "b", "c"])
    rows["kind"] = rng.choice(["deposit", "fee", "refund", "withdrawal"], row_count)
    rows["is_wire"] = rng.random(row_count) < 0.3
    return rows


def find_conditional_texts(case, requested_rules="auto"):
    return {text for text in case.find_rule_texts(requested_rules) if not text.startswith("parent.")}


def assert_valid_instalments(rows, parents):
    instalments = rows.merge(parents).query("kind == 'instalment'")
    assert len(instalments) > 0
    assert (instalments.amount == instalments.payment).all()
    assert (instalments.date >= instalments.loan_date).all()


@pytest.mark.parametrize("requested_rules", ["auto", sorted(LOAN_RULES)])
def test_loan_rules_are_discovered_and_parsed(requested_rules):
    assert find_conditional_texts(make_loans_case(), requested_rules) == LOAN_RULES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("derive_column", "expected"),
    [
        (lambda t: t.c.where(~t.is_wire, t.a + t.b), {"c = a + b where is_wire is True"}),
        (lambda t: t.c.where(t.kind != "fee", t.a * t.b), {"c = a * b where kind is 'fee'"}),
        (lambda t: t.c.where(t.kind != "fee", 250), {"c = 250 where kind is 'fee'"}),
        (lambda t: t.c.where(t.kind != "refund", t.a * t.c // 9001), {"c < a where kind is 'refund'"}),
        (
            lambda t: t.c.where(t.kind.isin(["deposit", "refund"]), -t.c),
            {"c < 0 where kind is 'fee' or 'withdrawal'", "c > 0 where kind is 'deposit' or 'refund'"},
        ),
        (
            lambda t: t.c.where(~t.is_wire | (t.is_wire.cumsum() % 50 == 0), t.a + t.b),
            {"c = a + b where is_wire is True (in 98.2% of rows)"},
        ),
        # A difference in distribution is not a rule.
        (lambda t: t.c.where(t.kind != "fee", t.c // 100), set()),
    ],
)
def test_rule_under_a_condition_is_discovered_and_round_trips(derive_column, expected):
    rows = make_payments_table()
    case = Case(rows.assign(c=derive_column(rows)))
    assert case.find_rule_texts() == expected
    assert case.find_rule_texts(list(expected)) == expected


@pytest.mark.parametrize("other_fee", [0, None])
def test_formula_with_a_coefficient_is_discovered_under_a_condition(other_fee):
    rows = make_payments_table()
    other_fees = rows.b / 100 if other_fee is None else other_fee
    rows = rows[["a", "kind"]].assign(fee=(0.015 * rows.a).round(2).where(rows.kind == "refund", other_fees))
    texts = Case(rows).find_rule_texts()
    assert any(text.startswith("fee = 0.015 * a where kind is 'refund'") for text in texts), texts


def test_constant_sum_under_a_condition_keeps_its_parts_nonnegative(tiny_preset):
    rows = make_payments_table(800)[["kind"]]
    rng = np.random.default_rng(6)
    shares = rng.multinomial(100, rng.dirichlet([1, 1, 1], 800))
    rows[["a", "b", "c"]] = np.where(rows[["kind"]] == "fee", shares, rng.integers(0, 100, (800, 3)))
    synthesizer = TabDiTSynthesizer(tiny_preset, random_state=0).fit(rows)

    fees = synthesizer.sample(400).query("kind == 'fee'")[["a", "b", "c"]]

    assert synthesizer.rules_ == ["a + b + c = 100 where kind is 'fee'"]
    assert set(fees.sum(axis=1)) == {100}
    assert fees.min(axis=None) >= 0


def test_condition_on_the_parent_allows_rules_within_a_series():
    rng = np.random.default_rng(2)
    parent = pd.DataFrame({"id": range(150), "plan": rng.choice(["fixed", "variable"], 150)})
    rows = make_key_table(150, 8)
    is_fixed = parent.plan.to_numpy()[rows.id] == "fixed"
    rows["rate"] = np.where(is_fixed, rng.integers(1, 900, 150)[rows.id], rng.integers(1, 900, len(rows)))
    [text] = Case(rows, parent).find_rule_texts()
    assert text in {
        "rate is constant within a series where parent.plan is 'fixed'",
        "rate = previous rate where parent.plan is 'fixed'",
    }


def test_constant_of_too_few_entities_is_not_a_rule():
    rng = np.random.default_rng(3)
    rows = make_key_table(40, 60)
    rows["kind"] = rng.choice(["card", "rent"], len(rows))
    rows["amount"] = rng.integers(1, 9000, len(rows)).astype(float)
    rows.loc[rows.kind == "rent", "amount"] = np.where(rows.id[rows.kind == "rent"] < 3, 7777, np.nan)
    assert not any("7777" in text for text in Case(rows).find_rule_texts())


def test_rule_between_consecutive_rows_under_a_condition_on_the_row_is_rejected():
    with pytest.raises(ValueError, match="condition on a parent column"):
        make_loans_case().find_rules(["amount never falls where kind is 'instalment'"])


@pytest.mark.slow
def test_conditional_rules_are_discovered_out_of_core(tiny_preset, monkeypatch):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", 1000)
    case = make_loans_case()
    synthesizer = TabDiTSynthesizer(tiny_preset, random_state=0).fit(case.child, case.parent, key="id")
    assert set(synthesizer.rules_) >= LOAN_RULES
    assert_valid_instalments(synthesizer.sample(case.parent), case.parent)


@pytest.fixture(scope="module")
def loans_synthesizer(tiny_preset, tmp_path_factory):
    case = make_loans_case()
    path = tmp_path_factory.mktemp("loans") / "model"
    TabDiTSynthesizer(tiny_preset, random_state=0).fit(case.child, case.parent, key="id").save(path)
    return TabDiTSynthesizer.load(path)


@pytest.mark.slow
def test_samples_have_a_category_only_where_its_rules_can_hold(loans_synthesizer):
    parents = make_loans_case().parent
    sample = loans_synthesizer.sample(parents)
    assert_valid_instalments(sample, parents)
    assert sample.merge(parents).query("kind != 'instalment'").eval("amount == payment").mean() < 0.1


def test_conditional_rules_hold_under_where(loans_synthesizer):
    parents = make_loans_case().parent.dropna()
    assert_valid_instalments(loans_synthesizer.sample(parents, where={"kind": "instalment"}), parents)


@pytest.mark.parametrize("columns", [["amount"], ["kind"], ["date"], ["kind", "amount", "date"]])
def test_conditional_rules_hold_in_imputed_cells(loans_synthesizer, columns):
    case = make_loans_case()
    rows = case.child.query("id < 60").copy()
    rows.loc[rows.index % 3 == 0, columns] = None
    parents = case.parent.head(60)
    assert_valid_instalments(loans_synthesizer.impute(rows, parents), parents)


def test_conditional_rules_hold_in_forecasts(loans_synthesizer):
    case = make_loans_case()
    history = case.child.groupby("id").head(2)
    assert_valid_instalments(loans_synthesizer.forecast(history, case.parent, horizon=3), case.parent)


@pytest.mark.slow
def test_numeric_key_and_upper_bound_restrict_the_condition(tiny_preset):
    """The key is a number, and a second rule on the same column must stay satisfiable."""
    rng = np.random.default_rng(4)
    parent = pd.DataFrame({"id": range(150), "payment": rng.integers(100, 900, 150)})
    parent["limit"] = rng.integers(100, 900, 150)
    rows = make_key_table(150, 6).merge(parent)
    rows["is_due"] = ((rows.payment <= rows.limit) & (rng.random(len(rows)) < 0.5)).astype(int)
    rows["amount"] = np.where(rows.is_due, rows.payment, rng.integers(0, rows.limit))
    requested_rules = ["amount = parent.payment where is_due is 1", "amount <= parent.limit"]
    synthesizer = TabDiTSynthesizer(tiny_preset, rules=requested_rules, random_state=0)
    synthesizer.fit(rows[["id", "is_due", "amount"]], parent, key="id")

    sample = synthesizer.sample(parent).merge(parent)

    assert (sample.amount <= sample.limit).all()
    assert sample.is_due.any()
    assert sample.query("is_due == 1").eval("amount == payment").all()


@pytest.mark.slow
def test_series_ends_where_its_fixed_condition_can_no_longer_hold(tiny_preset):
    rng = np.random.default_rng(5)
    parent = pd.DataFrame({"id": range(80), "expiry": START + to_days(rng.integers(20, 80, 80))})
    rows = make_key_table(80, 8)
    rows["date"] = START + to_days(np.sort(rng.integers(0, 100, (80, 8))).ravel())
    rows["is_free"] = ((rows.date <= parent.expiry.to_numpy()[rows.id]) & (rng.random(640) < 0.7)).astype(int)
    requested_rules = ["date <= parent.expiry where is_free is 1"]
    synthesizer = TabDiTSynthesizer(tiny_preset, rules=requested_rules, random_state=0)
    synthesizer.fit(rows, parent, key="id")

    sample = synthesizer.sample(parent, where={"is_free": 1}).merge(parent)

    assert sample.id.nunique() == 80
    assert (sample.date <= sample.expiry).all()
    assert (sample.date == sample.expiry).mean() < 0.15


@pytest.mark.parametrize(
    ("condition", "query"),
    [
        ("a < 4000", "a < 4000"),
        ("a >= 4000", "a >= 4000"),
        ("parent.limit <= 5", "limit <= 5"),
        ("date > '2023-02-01'", "date > '2023-02-01'"),
    ],
)
def test_listed_rule_applies_exactly_beyond_a_threshold(condition, query):
    rng = np.random.default_rng(0)
    parent = pd.DataFrame({"id": range(60), "limit": rng.integers(10, size=60)})
    rows = make_key_table(60, 8).merge(parent)
    rows["date"] = START + to_days(np.sort(rng.integers(60, size=(60, 8))).ravel())
    rows["a"] = rng.integers(3990, 4010, len(rows))
    rows["fee"] = np.where(rows.eval(query), 0, rng.integers(1, 90, len(rows)))
    case = Case(rows.drop(columns="limit"), parent)

    (rule,) = [rule for rule in case.find_rules([f"fee == 0 if {condition}"])[0][0] if rule.text]

    assert rule.text == f"fee = 0 where {condition}"
    context = case.infer_schema_and_encode()[1].compute_context()
    np.testing.assert_array_equal(is_finite(rule.low.evaluate(context)), rows.eval(query))


def test_rounded_instalment_is_found_beside_a_key_with_many_small_groups():
    rng = np.random.default_rng(0)
    parent = pd.DataFrame({"id": range(400), "district": rng.choice(list("abcdefghijklmnopqrst"), 400)})
    parent["payment"] = pd.Series(rng.integers(500, 9000, 400)).where(rng.random(400) < 0.1)
    rows = make_key_table(400, 20).merge(parent)
    rows["kind"] = np.where(rows.payment.notna() & (rng.random(len(rows)) < 0.2), "instalment", "card")
    instalments = rows.payment + rng.integers(-3, 4, len(rows)) / 10
    rows["amount"] = np.where(
        rows.kind == "instalment", instalments, rng.integers(90000, size=len(rows)) / 10
    )

    texts = find_conditional_texts(Case(rows[["id", "kind", "amount"]], parent))

    assert "amount = parent.payment where kind is 'instalment' (within 0.3)" in texts
