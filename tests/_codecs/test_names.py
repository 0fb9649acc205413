"""Businesses that contain a given name are not personal names."""

import pytest
from faker import Faker

from tabdit._codecs.pii.names import find_names
from tabdit._codecs.surrogate import SurrogateCodec
from tabdit.datasets import make_transactions
from tests._codecs.round_trips import infer_stored_schema

BUSINESSES = ["Aurora Homes", "Casa Bella", "Villa Verde", "Olivia Jobs", "Emma Kids", "Domus", "grocer"]


def select_names(texts, label):
    return [text for text, is_name in zip(texts, find_names(texts, label), strict=True) if is_name]


@pytest.mark.parametrize("persons", [[], ["Maria Rossi"], ["Maria Rossi", "Giovanni Xqualt", "Mr Homes"]])
def test_only_persons_are_names_among_businesses(persons):
    assert select_names(BUSINESSES + persons, "payee") == persons


def test_ordinary_word_is_a_surname_among_persons():
    faker = Faker()
    faker.seed_instance(0)
    persons = [f"{faker.first_name()} {faker.last_name()}" for _ in range(20)]

    assert "Maria Casa" in select_names([*persons, "Maria Casa"], "payee")
    assert "Maria Casa" in select_names(["Maria Casa", "Giovanni Xqualt"], "customer")


def test_payees_of_example_dataset_remain_categories():
    child, parent = make_transactions(200, random_state=0)

    schema, _ = infer_stored_schema(child, parent, key="client_id")

    codec = schema.child.codecs[schema.child.labels.index("payee")]
    assert not isinstance(codec, SurrogateCodec)
    assert {"Aurora Homes", "Casa Bella", "Villa Verde"} <= set(codec.metadata.labels)
