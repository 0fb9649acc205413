import numpy as np
import pandas as pd
import pytest

from tabdit._data.database import read_database
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.table_roles import assign_roles, order_foreign_keys


def make_database(description):
    """`description` has, by table name, its row count and its parents. Rows are spread over those evenly."""
    rng = np.random.default_rng(0)
    tables = {}
    for name, (row_count, *parents) in description.items():
        keys = {parent: rng.permutation(row_count) % description[parent][0] for parent in parents}
        tables[name] = pd.DataFrame({"id": np.arange(row_count), **keys})
    foreign_keys = [
        (name, parent, parent) for name, (_, *parents) in description.items() for parent in parents
    ]
    return read_database(tables, dict.fromkeys(tables, "id"), foreign_keys)


BANK = {"d": (70,), "a": (900, "d"), "c": (1100, "d"), "link": (1100, "c", "a"), "t": (5000, "a")}


@pytest.mark.parametrize(
    ("description", "expected_entities"),
    [
        (BANK, ["a", "c"]),
        ({"stores": (30,), "departments": (600, "stores"), "sales": (6000, "departments")}, ["stores"]),
        ({"countries": (60,), "customers": (900, "countries")}, ["customers"]),
        ({"households": (400,), "members": (900, "households")}, ["households"]),
        ({"patients": (6,), "visits": (60, "patients"), "tests": (600, "visits")}, ["patients"]),
        ({"plans": (3,), "accounts": (200, "plans"), "bills": (900, "accounts")}, ["accounts"]),
        ({"states": (12,), "accounts": (200,), "bills": (900, "accounts", "states")}, ["accounts"]),
        ({"users": (200,), "movies": (900,), "ratings": (5000, "movies", "users")}, ["users", "movies"]),
    ],
)
def test_default_entity_tables(description, expected_entities):
    roles = assign_roles(make_database(description), None, [], PrivacyPolicy(5))
    assert [name for name, role in roles.items() if role == "entity"] == expected_entities


def test_a_table_outside_the_listed_entities_counts_its_own_rows():
    roles = assign_roles(make_database(BANK), ["c"], ["d"], PrivacyPolicy(5))
    assert roles == {"d": "public", "a": "reference", "c": "entity", "link": "descendant", "t": "reference"}


@pytest.mark.parametrize(
    ("description", "expected_owner"),
    [
        (BANK, "a"),
        ({"users": (200,), "movies": (900,), "link": (5000, "movies", "users")}, "users"),
        ({"patients": (50,), "visits": (200, "patients"), "link": (900, "patients", "visits")}, "visits"),
    ],
)
def test_owner_of_a_link_table(description, expected_owner):
    database = make_database(description)
    roles = assign_roles(database, None, [], PrivacyPolicy(5))
    assert order_foreign_keys(database, roles)["link"][0].parent == expected_owner
