"""A person who recurs in several rows or entities is one privacy unit."""

import hashlib
import uuid

import msgspec
import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._data import store, subsampling
from tabdit._encoding.spec_builder import build_table_specs
from tabdit._privacy.policy import PrivacyPolicy
from tests._codecs.round_trips import infer_stored_schema, round_trip_table

NAMES = [
    f"{first_name} {last_name}"
    for first_name in ("Margaret", "Thomas", "Susan", "Robert", "Linda", "James", "Karen", "David")
    for last_name in ("Miller", "Johnson", "Garcia", "Anderson", "Wilson")
]
SHOPS = ["Tesco", "IKEA", "Home Depot", "Burger King"]
PERSON_COLUMNS = {
    "name": NAMES,
    "contact": [f"user{index}@corp.test" for index in range(40)],
    "account": [f"DE89{37040044053201300 + 7919 * index:018}" for index in range(40)],
    "card_number": [4000_1234_0000_0000 + 104_729 * index for index in range(40)],
    "subject": [str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in NAMES],
    "device": [hashlib.sha256(name.encode()).hexdigest() for name in NAMES],
    "x7": [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in NAMES],
}
RARE_SALARY = 987_654


@pytest.fixture(params=[10**6, 500], ids=["in memory", "out of core"])
def memory_limit(request, monkeypatch):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", request.param)
    monkeypatch.setattr(store, "MAX_BLOCK_CELLS", 1200)


def make_visits(label="name"):
    """Return 20 shuffled rows for each of 40 persons, of whom one has a rare diagnosis and salary."""
    rng = np.random.default_rng(0)
    persons = pd.DataFrame(
        {
            label: PERSON_COLUMNS[label],
            "diagnosis": ["kuru", *["asthma", "diabetes", "migraine"] * 13],
            "salary": [RARE_SALARY, *rng.integers(30_000, 90_000, 39)],
        }
    )
    visits = persons.loc[persons.index.repeat(20)].sample(frac=1, random_state=0, ignore_index=True)
    return visits.assign(amount=rng.integers(1, 100, len(visits)))


def assert_same_partition(actual, expected):
    np.testing.assert_array_equal(pd.factorize(actual)[0], pd.factorize(expected)[0])


@pytest.mark.usefixtures("memory_limit")
@pytest.mark.parametrize("label", PERSON_COLUMNS)
def test_support_is_counted_by_person(label):
    visits = make_visits(label)
    schema, encoded = infer_stored_schema(visits, key=None)
    assert schema.child.metadata[1].labels == ("asthma", "diabetes", "migraine", "(other)")
    assert_same_partition(encoded.privacy_units, visits[label])
    assert encoded.lengths.tolist() == [1] * len(visits)


def test_sample_has_independent_rows_without_the_values_of_one_person(tiny_preset):
    visits = make_visits()
    sample = TabDiTSynthesizer(tiny_preset, random_state=0).fit(visits).sample(500)
    assert len(sample) == 500
    assert "kuru" not in set(sample["diagnosis"])
    assert set(sample["name"]).isdisjoint(NAMES)
    assert sample["salary"].max() < 100_000


def test_exclusive_value_in_a_varying_column_is_rare():
    visits = make_visits()[["name"]]
    visits["drug"] = np.random.default_rng(1).choice(["a", "b"], len(visits))
    visits.loc[visits.index[visits["name"] == NAMES[0]][:10], "drug"] = "rare"
    assert infer_stored_schema(visits, key=None)[0].child.metadata[1].labels == ("a", "b", "(other)")


@pytest.mark.usefixtures("memory_limit")
@pytest.mark.parametrize("payees", [NAMES[::14], NAMES + SHOPS * 10], ids=["three persons", "mixed"])
def test_payees_without_attributes_are_not_privacy_units(payees):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "payee": rng.choice(payees, 800),
            "kind": rng.choice(["card", "transfer"], 800),
            "amount": rng.integers(1, 500, 800),
        }
    )
    schema, encoded = infer_stored_schema(table, key=None)
    assert schema.child.metadata[1].labels == ("card", "transfer")
    np.testing.assert_array_equal(encoded.privacy_units, np.arange(800))


@pytest.mark.usefixtures("memory_limit")
def test_shops_and_missing_payees_count_by_row_among_persons():
    visits = make_visits().rename(columns={"name": "payee"})
    purchases = pd.DataFrame({"payee": [*SHOPS, None] * 60, "diagnosis": ["a", "b", "c", "d", "e"] * 60})
    schema, encoded = infer_stored_schema(pd.concat([visits, purchases]), key=None)
    assert set(SHOPS) <= set(schema.child.metadata[0].labels)
    assert set(schema.child.metadata[1].labels) == {*"abcde", "asthma", "diabetes", "migraine", "(other)"}
    assert len(set(encoded.privacy_units)) == 40 + len(purchases)


def assert_canary_is_hidden(child, parent=None, **options):
    schema, encoded = infer_stored_schema(child, parent, **options)
    stored_bytes = msgspec.json.encode(schema)
    assert b"asthma" in stored_bytes
    assert b"kuru" not in stored_bytes
    return stored_bytes, encoded


@pytest.mark.parametrize("label", ["subject", "device", "x7"])
def test_opaque_ids_are_persons_and_are_not_stored(label):
    visits = make_visits(label)
    stored_bytes, _ = assert_canary_is_hidden(visits, key=None)
    assert not any(str(value).encode() in stored_bytes for value in PERSON_COLUMNS[label])


@pytest.mark.usefixtures("memory_limit")
@pytest.mark.parametrize("values", [range(40), [f"p{index}" for index in range(40)]], ids=["integer", "text"])
def test_declared_identifier_is_the_person_column(values):
    visits = make_visits()
    visits["x7"] = visits.pop("name").map(dict(zip(NAMES, values, strict=True)))
    _, encoded = assert_canary_is_hidden(visits, key=None, column_types={"x7": "identifier"})
    assert_same_partition(encoded.privacy_units, visits["x7"])


@pytest.mark.usefixtures("memory_limit")
@pytest.mark.parametrize("label", ["name", "subject"])
def test_single_series_counts_by_person(label):
    visits = make_visits(label)
    day_offsets = np.random.default_rng(0).permutation(len(visits))
    visits["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(day_offsets, "D")
    _, encoded = assert_canary_is_hidden(visits, key=None, time="date")
    assert_same_partition(encoded.privacy_units, visits.sort_values("date")[label])


def make_linked_visits(label, parent_labels):
    """Return a child table with two rows for each visit, and a parent table with `parent_labels`."""
    visits = make_visits(label).rename_axis("visit").reset_index()
    child = visits.drop(columns=parent_labels).loc[visits.index.repeat(2)].reset_index(drop=True)
    child["amount"] = np.random.default_rng(1).integers(1, 100, len(child))
    return child, visits[["visit", *parent_labels]]


@pytest.mark.usefixtures("memory_limit")
@pytest.mark.parametrize(
    ("label", "parent_labels"),
    [
        ("name", []),
        ("name", ["name"]),
        ("name", ["diagnosis", "salary"]),
        ("device", ["device", "diagnosis", "salary"]),
    ],
)
def test_entities_of_one_person_are_one_privacy_unit(label, parent_labels):
    child, parent = make_linked_visits(label, parent_labels)
    _, encoded = assert_canary_is_hidden(child, parent if parent_labels else None, key="visit")
    assert_same_partition(encoded.privacy_units, make_visits(label)[label].repeat(2))


def test_parent_numbers_and_series_lengths_are_bounded_by_person():
    child, parent = make_linked_visits("name", ["name", "diagnosis", "salary"])
    canary_rows = child[child["visit"].isin(parent["visit"][parent["name"] == NAMES[0]])]
    schema, encoded = infer_stored_schema(pd.concat([child, canary_rows]), parent, key="visit")
    prepared_tables = build_table_specs(schema, encoded, None, PrivacyPolicy(5))
    _, child_spec = prepared_tables["child"]
    _, parent_spec = prepared_tables["parent"]
    salary_metadata = schema.get_table("parent").metadata[2]
    vocabularies = [*child_spec.parent_vocabularies, *(field.vocabulary for field in parent_spec.fields)]
    max_cell = max(vocabulary.high for vocabulary in vocabularies)

    assert 50_000 < salary_metadata.to_floats(np.array(max_cell)) < 100_000
    assert child_spec.length_classes.max_lengths == (2,)


@pytest.mark.parametrize("options", [{"key": "id"}, {"key": None, "time": "day"}], ids=["key", "no key"])
def test_payees_of_a_series_are_not_privacy_units(options):
    rng = np.random.default_rng(0)
    payee_indices = rng.integers(0, 40, 800)
    table = pd.DataFrame(
        {
            "id": np.arange(800) // 20,
            "day": np.arange(800),
            "payee": np.array(NAMES)[payee_indices],
            "purpose": np.where(payee_indices == 0, "rent", np.where(payee_indices % 2, "gift", "loan")),
        }
    )
    schema, _ = infer_stored_schema(table if options["key"] else table.drop(columns="id"), **options)
    assert schema.child.metadata[-1].labels == ("gift", "loan", "rent")


@pytest.mark.parametrize(
    ("label", "values", "attributes"),
    [
        ("doctor", NAMES[::4], list("abcdefghij")),
        (
            "first_name",
            ["Anna", "Mary", "Ruth", "Jane", "Emma", "John", "Paul", "Mark", "Carl", "Adam"],
            list("fffffmmmmm"),
        ),
        ("plan", PERSON_COLUMNS["subject"][:6], list("abcdef")),
        ("product", PERSON_COLUMNS["subject"][:20], list("abcdefghij" * 2)),
    ],
)
def test_entities_that_share_no_person_stay_separate(label, values, attributes):
    value_indices = np.random.default_rng(0).integers(0, len(values), 200).repeat(2)
    child = pd.DataFrame(
        {
            "id": np.arange(400) // 2,
            label: np.array(values)[value_indices],
            "x": np.array(attributes)[value_indices],
        }
    )
    np.testing.assert_array_equal(infer_stored_schema(child)[1].privacy_units, child["id"])


@pytest.mark.parametrize("label", ["subject", "device", "x7"])
def test_shared_opaque_ids_get_surrogates_with_the_same_frequencies(label):
    values = PERSON_COLUMNS[label][:12]
    value_indices = np.random.default_rng(0).binomial(5, 0.5, 800)
    child = pd.DataFrame({"id": np.arange(800) // 8, "product": [values[index] for index in value_indices]})
    surrogates = round_trip_table(child)["product"]
    assert set(surrogates).isdisjoint(values)
    assert {(type(value), len(str(value))) for value in surrogates} == {
        (type(values[0]), len(str(values[0])))
    }
    assert_same_partition(surrogates, child["product"])
