"""Personal values are replaced whatever their count, and other categories are kept."""

import pickle

import msgspec
import numpy as np
import pandas as pd
import pytest
from faker import Faker
from hypothesis import given, settings
from hypothesis import strategies as st

from tabdit import TabDiTSynthesizer
from tabdit._data import subsampling
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.inference import infer_schema
from tests._codecs.round_trips import infer_stored_schema, round_trip_table

SHOPS = ["Whole Foods", "Home Depot", "Tesco", "Burger King", "Uber Eats", "Corner Bakery", "IKEA"]
GENERATORS = {
    "first last": lambda fake: f"{fake.first_name()} {fake.last_name()}",
    "last, first": lambda fake: f"{fake.last_name()}, {fake.first_name()}",
    "upper case": lambda fake: f"{fake.last_name()} {fake.first_name()}".upper(),
    "lower case": lambda fake: f"{fake.first_name()} {fake.last_name()}".lower(),
    "initial": lambda fake: f"{fake.first_name()[0]}. {fake.last_name()}",
    "with titles": lambda fake: fake.name(),
    "in a sentence": lambda fake: f"Transfer to {fake.first_name()} {fake.last_name()} ref 7",
    "email": lambda fake: fake.free_email(),
    "phone": lambda fake: fake.numerify("+44 20 #### ####"),
    "card": lambda fake: fake.credit_card_number("visa16"),
    "grouped card": lambda fake: fake.numerify("4###-####-####-####"),
    "iban": lambda fake: fake.iban(),
}
PUBLIC_CATEGORIES = [
    ["New York", "Los Angeles", "San Francisco", "Santa Clara", "St. Louis", "Virginia Beach", "Ann Arbor"],
    ["Austin", "Charlotte", "Paris", "Florence", "Sydney", "Madison", "Lincoln", "Houston"],
    ["United States", "Sierra Leone", "Costa Rica", "Sri Lanka", "El Salvador", "Jordan", "Chad"],
    ["ER Registration", "ER Triage", "IV Liquid", "Release A", "Release B", "Admission IC", "Return ER"],
    [f"{color} {item}" for color in ("Red", "Green", "Brown", "White") for item in ("Shirt", "Hat", "Scarf")],
    ["Black", "Brown", "Green", "White", "Gray", "Rose", "Blue"],
    ["Grade A", "Grade B", "Grade C", "Vitamin D", "Plan B"],
    ["April", "May", "June", "July", "August", "March"],
    ["Apple", "Banana", "Cherry", "Olive", "Ginger", "Pepper", "Lemon", "Carrot"],
    [4006381333931, 5012345678900, 4000417025005, 5449000000996, 3017620422003, 4008400402222],
    SHOPS,
]


def generate_values(kind, count, seed=0, locale="en_US"):
    fake = Faker(locale)
    fake.seed_instance(seed)
    return list(dict.fromkeys(GENERATORS[kind](fake) for _ in range(count)))


def make_child(values, label="x", probabilities=None, row_count=1500):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"id": np.arange(row_count) // 5, label: rng.choice(values, row_count, p=probabilities)}
    )


def assert_not_stored(values, child, parent=None, key="id"):
    schema, _ = infer_schema(child, parent, key=key, time=None, column_types=None, policy=PrivacyPolicy(5))
    stored = msgspec.json.encode(schema) + pickle.dumps(schema)
    assert [value for value in values if str(value).encode() in stored] == []


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    kind=st.sampled_from(sorted(GENERATORS)),
    locale=st.sampled_from(["en_US", "de_DE", "fr_FR", "es_ES", "cs_CZ"]),
    count=st.integers(8, 60),
    seed=st.integers(0, 1000),
    key=st.sampled_from(["id", None]),
    dtype=st.sampled_from(["str", "category", "object"]),
)
def test_recurring_personal_values_are_replaced(kind, locale, count, seed, key, dtype):
    values = generate_values(kind, count, seed, locale)
    child = make_child(values).astype({"x": dtype})
    sample = round_trip_table(child, key=key)
    assert_not_stored(values, child, key=key)
    assert not sample.x.isin(values).any()
    assert sample.x.nunique() == pytest.approx(len(values), rel=0.3)
    assert str(sample.x.dtype) == dtype


@pytest.mark.parametrize("values", PUBLIC_CATEGORIES, ids=lambda values: str(values[0]))
def test_public_categories_are_kept_without_help_from_the_label(values):
    child = make_child(values)
    assert round_trip_table(child).x.tolist() == child.x.tolist()


@pytest.mark.parametrize("is_out_of_core", [False, True])
@pytest.mark.parametrize("person_count", [30, 600])
def test_shops_are_kept_among_persons(monkeypatch, person_count, is_out_of_core):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", 1000 if is_out_of_core else 10**6)
    names = generate_values("first last", person_count)
    child = make_child(names + SHOPS * (person_count // 10), "payee")
    schema, _ = infer_stored_schema(child)
    labels = schema.child.metadata[0].labels
    assert set(SHOPS) <= set(labels)
    assert set(names).isdisjoint(labels)
    if not is_out_of_core:
        sample = round_trip_table(child)
        assert sample.payee.isin(SHOPS).equals(child.payee.isin(SHOPS))
        assert not sample.payee.isin([*names, "(other)"]).any()


@pytest.mark.parametrize("kind", ["first last", "email", "iban"])
def test_skewed_frequencies_survive(kind):
    values = generate_values(kind, 300)
    weights = 1 / np.arange(1, len(values) + 1)
    child = make_child(values, probabilities=weights / weights.sum())
    expected, actual = (
        table.x.value_counts(normalize=True).iloc[:3] for table in (child, round_trip_table(child))
    )
    np.testing.assert_allclose(actual, expected, rtol=0.35)


@pytest.mark.parametrize(
    ("label", "values"),
    [
        ("surname", ["Xqualt", "Zorblat", "Vrindle"]),
        ("x", ["Margaret", "Thomas", "Ingrid", "Ahmed", "Priya", "Giovanni", "Susan"]),
        ("CustomerNo", list(range(4100, 4900, 13))),
        ("phone", [4155550000 + 7919 * index for index in range(30)]),
        ("x", [int(value) for value in generate_values("card", 20)]),
    ],
)
def test_single_names_and_numbers_are_replaced(label, values):
    assert not round_trip_table(make_child(values, label))[label].isin(values).any()


@pytest.mark.parametrize("label", ["account_balance", "number_of_customers", "product_id", "week_number"])
def test_quantities_and_product_codes_are_no_identifiers(label):
    child = make_child(range(100_003, 200_000, 1013), label)
    assert round_trip_table(child)[label].tolist() == child[label].tolist()


def test_codes_do_not_follow_the_alphabetical_order_of_real_names():
    child = make_child(generate_values("first last", 50))
    _, encoded = infer_stored_schema(child)
    assert abs(child.x.rank().corr(pd.Series(encoded.cells[:, 0]))) < 0.5


def test_declared_category_keeps_names():
    child = make_child(generate_values("first last", 20))
    assert round_trip_table(child, column_types={"x": "category"}).x.tolist() == child.x.tolist()


@pytest.mark.parametrize(
    "values",
    [
        [f"user{index}@corp.test" for index in range(6)],
        [f"+44 20 7946 0{index}58" for index in range(6)],
        [f"DE89{37040044053201300 + 7919 * index:018}" for index in range(6)],
        [4111111111111111, 4012888888881881, 5555555555554444, 5105105105105100],
    ],
    ids=["email", "phone", "IBAN", "card"],
)
def test_declared_category_replaces_unambiguous_values_unless_min_entities_is_one(values):
    child = pd.DataFrame({"id": np.arange(120), "x": values * (120 // len(values))})
    surrogates = round_trip_table(child, column_types={"x": "category"}).x
    assert set(surrogates).isdisjoint(values)
    assert pd.factorize(surrogates)[0].tolist() == pd.factorize(child.x)[0].tolist()
    assert round_trip_table(child, column_types={"x": "category"}, min_entities=1).x.equals(child.x)


def test_declared_category_overrides_a_personal_label():
    child = make_child([f"A{index}" for index in range(20)], "agent_id")
    assert round_trip_table(child, column_types={"agent_id": "category"}).agent_id.equals(child.agent_id)


def test_real_names_passed_to_a_fitted_model_are_returned_unchanged(tiny_preset):
    names = generate_values("first last", 20)
    child = make_child(names, row_count=300).assign(amount=np.arange(300) % 7.0)
    synthesizer = TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="id")
    incomplete = child.mask(np.random.default_rng(0).random(child.shape) < [0, 0.2, 0.2])
    imputed = synthesizer.impute(incomplete)
    pd.testing.assert_series_equal(imputed.x, incomplete.x)
    assert imputed.amount.notna().all()
    assert not synthesizer.sample(20).x.isin(names).any()
