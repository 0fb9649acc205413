"""Formulas with coefficients, and products inside sums."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tests._rules.cases import Case, make_key_table

ROW_COUNT = 1200


def make_inputs():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "price": rng.integers(100, 5000, ROW_COUNT) / 100,
            "quantity": rng.integers(1, 9, ROW_COUNT),
            "shipping": rng.integers(100, 900, ROW_COUNT) / 100,
            "discount": rng.choice([0, 0.05, 0.1, 0.25], ROW_COUNT),
            "celsius": rng.integers(-100, 350, ROW_COUNT) / 10,
            "a": rng.integers(0, 100, ROW_COUNT),
            "b": rng.integers(0, 100, ROW_COUNT),
        }
    )


FORMULAS = {
    "x = 0.2 * price (rounded)": lambda t: (0.2 * t.price).round(2),
    "x = 0.19 * price (rounded down)": lambda t: np.floor(19 * t.price + 1e-9) / 100,
    "x = 1.8 * celsius + 32 (rounded)": lambda t: (1.8 * t.celsius + 32).round(1),
    "x = 0.3 * a + 0.7 * b": lambda t: 0.3 * t.a + 0.7 * t.b,
    "x = 0.25 * a + 0.75 * b (rounded)": lambda t: (0.25 * t.a + 0.75 * t.b).round().astype(int),
    "x = (a + b) / 3 (rounded)": lambda t: ((t.a + t.b) / 3).round(2),
    "x = a + b + 5": lambda t: t.a + t.b + 5,
    "x = price * quantity + shipping": lambda t: (t.price * t.quantity + t.shipping).round(2),
    "x = price * quantity * (1 - discount) (rounded)": lambda t: (
        t.price * t.quantity * (1 - t.discount)
    ).round(2),
    "x = price * (1 - 0.01 * a) (rounded)": lambda t: (t.price * (1 - t.a / 100)).round(2),
}


@pytest.mark.slow
@pytest.mark.parametrize("text", FORMULAS)
def test_formula_is_discovered_and_its_text_gives_the_same_rule(text):
    rows = make_inputs()
    case = Case(rows.assign(x=FORMULAS[text](rows)))
    (rules, _), _ = case.find_rules()
    (parsed_rules, _), _ = case.find_rules([text])
    assert [rule.text for rule in rules if " = " in rule.text] == [text]
    assert [rule for rule in parsed_rules if rule.text] == [rule for rule in rules if rule.text == text]


@pytest.mark.parametrize(
    ("text", "derive_column"),
    [
        ("x = a / b (rounded)", lambda t: (t.a / t.b.where(t.b > 0)).round(3)),
        ("x = 10000 * price / b / b (rounded)", lambda t: (1e4 * t.price / t.b.where(t.b > 9) ** 2).round(1)),
    ],
)
def test_ratio_is_discovered_and_parsed(text, derive_column):
    rows = make_inputs()[["price", "a", "b"]]
    case = Case(rows.assign(x=derive_column(rows)))
    assert [found for found in case.find_rule_texts() if " = " in found] == [text]
    assert case.find_rule_texts([text]) == {text}


def test_ratio_holds_in_sample_and_impute(tiny_preset, tmp_path):
    rows = make_inputs()[["a", "b"]] + 20
    rows["x"] = (rows.a / rows.b).round(3)
    TabDiTSynthesizer(tiny_preset, random_state=0).fit(rows).save(tmp_path / "model.tabdit")
    synthesizer = TabDiTSynthesizer.load(tmp_path / "model.tabdit")
    incomplete = rows[:60].mask(np.arange(60)[:, None] % 3 == np.arange(3))

    for result in (synthesizer.sample(200), synthesizer.impute(incomplete)):
        assert ((result.x - result.a / result.b).abs() < 0.000501).all()


def test_formula_is_discovered_despite_missing_values_and_errors():
    rng = np.random.default_rng(1)
    rows = make_inputs()
    totals = (rows.price * rows.quantity + rows.shipping).round(2)
    rows["total"] = totals.where(np.arange(ROW_COUNT) % 50 > 0, rng.integers(1, 900, ROW_COUNT))
    rows = rows.mask(rng.random(rows.shape) < 0.1)
    formulas = [text for text in Case(rows).find_rule_texts() if " = " in text]
    assert [text.split(" (in 9")[0] for text in formulas] == ["total = price * quantity + shipping"]


def test_chain_of_formulas_follows_the_order_of_computation():
    rows = make_inputs()[["price", "quantity", "shipping"]]
    rows["net"] = (rows.price * rows.quantity).round(2)
    rows["tax"] = (0.2 * rows.net).round(2)
    rows["total"] = (rows.net + rows.tax + rows.shipping).round(2)
    assert {text for text in Case(rows).find_rule_texts() if " = " in text} == {
        "net = price * quantity",
        "tax = 0.2 * net (rounded)",
        "total = shipping + net + tax",
    }


def test_product_of_unrounded_floats_does_not_overflow():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.lognormal(3, 0.5, (500, 4)), columns=list("abcd"))
    rows["x"] = 0.5 * rows.a * rows.b * rows.c + rows.d
    case = Case(rows)
    schema, data = case.infer_schema_and_encode()
    (rules, _), _ = case.find_rules()
    [rule] = [rule for rule in rules if " = " in rule.text]
    assert rule.text.startswith("x = 0.5 * a * b * c + d (within")
    results = rule.base.evaluate(data.compute_context()) * float(schema.child.metadata[4].step)
    np.testing.assert_allclose(results, rows.x, rtol=1e-4)


@pytest.mark.parametrize(
    "derive_column",
    [
        lambda t: (0.2 * t.price + np.random.default_rng(1).normal(0, 0.05, ROW_COUNT)).round(2),
        lambda t: np.log(t.price).round(2),
        lambda t: t.quantity.map(dict(enumerate([0, 3, 5, 9, 14, 22, 31, 45, 60]))),
    ],
)
def test_noisy_or_nonpolynomial_function_is_not_a_formula(derive_column):
    rows = make_inputs()
    assert not [text for text in Case(rows.assign(x=derive_column(rows))).find_rule_texts() if " = " in text]


def test_coefficient_of_one_entity_is_not_released():
    rows = make_inputs()[["a", "b"]].join(make_key_table(12, 100))
    rows["bonus"] = rows.b * (rows.id == 0)
    rows["x"] = 2 * rows.a + 37 * rows.bonus
    assert not [text for text in Case(rows).find_rule_texts() if "37" in text]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("x=(a+b)/2", "x = 0.5 * (a + b)"),
        ("x = 5e-1*a - -b*.5", "x = 0.5 * a + 0.5 * b"),
        ("x = (a + b) * 2 / 2 ** 2 (rounded)", "x = 0.5 * (a + b)"),
    ],
)
def test_requested_formula_is_normalized(text, expected_text):
    rows = make_inputs()
    assert Case(rows.assign(x=(rows.a + rows.b) / 2)).find_rule_texts([text]) == {expected_text}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 2 * (b + 1", "no known form"),
        ("a = b / 0", "divides by 0"),
        ("a = b ** 0.5", "exponent must be"),
        ("a = 2 * b", "false in"),
    ],
)
def test_invalid_formula_raises_value_error(text, message):
    with pytest.raises(ValueError, match=message):
        Case(make_inputs()).find_rules([text])


@pytest.mark.slow
def test_formulas_hold_in_sample_where_impute_and_forecast(tiny_preset, tmp_path):
    rows = make_key_table(200, 6).join(make_inputs()[["price", "quantity", "discount", "celsius"]])
    rows["net"] = (rows.price * rows.quantity * (1 - rows.discount)).round(2)
    rows["fahrenheit"] = (1.8 * rows.celsius + 32).round(1)
    TabDiTSynthesizer(tiny_preset, random_state=0).fit(rows, key="id").save(tmp_path / "model.tabdit")
    synthesizer = TabDiTSynthesizer.load(tmp_path / "model.tabdit")
    history = rows[rows.id < 20]
    incomplete = history.mask((np.random.default_rng(0).random(history.shape) < 0.3) & (rows.columns != "id"))

    for result in (
        synthesizer.sample(50),
        synthesizer.sample(20, where={"fahrenheit": 68.0, "net": 18.0}),
        synthesizer.impute(incomplete),
        synthesizer.forecast(history, horizon=2),
    ):
        assert (result.net - result.price * result.quantity * (1 - result.discount)).abs().max() < 0.00501
        assert (result.fahrenheit - 1.8 * result.celsius - 32).abs().max() < 0.0501
        assert result.notna().all().all()
