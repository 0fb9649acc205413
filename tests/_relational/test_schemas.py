"""Keys are valid by construction, so these models are not trained."""

import numpy as np
import pandas as pd
import pytest

import tabdit
from tabdit._data.key_matching import compute_depths
from tests.databases import assert_equal_databases, assert_valid_database, fit_untrained


def make_tenant_database():
    """Composite keys that share a column, a counter, a hierarchy within each tenant, and a dated key."""
    rng = np.random.default_rng(0)
    tenants = pd.DataFrame({"tenant": [f"t-{index:03}" for index in range(15)]})
    staff = tenants.loc[tenants.index.repeat(6)].reset_index(drop=True)
    staff["number"] = np.tile(np.arange(1, 7, dtype="int16"), 15)
    staff["boss"] = pd.array(np.tile([None, 1, 1, 2, 2, 3], 15), "Int16")
    projects = tenants.loc[tenants.index.repeat(3)].reset_index(drop=True)
    projects["code"] = [f"PRJ{value}" for value in rng.choice(10**5, 45, replace=False)]
    shifts = staff[["tenant", "number"]].sample(250, replace=True, random_state=0)
    project_rows = shifts.index // 6 * 3 + rng.integers(3, size=250)
    shifts["code"] = projects["code"].to_numpy()[project_rows]
    shifts["day"] = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(
        rng.integers(9, size=250), "D"
    )
    tables = {
        "tenants": tenants,
        "staff": staff,
        "projects": projects,
        "shifts": shifts.drop_duplicates(["tenant", "number", "day"]),
    }
    primary_keys = {
        "tenants": "tenant",
        "staff": ["tenant", "number"],
        "projects": ["tenant", "code"],
        "shifts": ["tenant", "number", "day"],
    }
    foreign_keys = [
        ("staff", "tenant", "tenants"),
        ("staff", ["tenant", "boss"], "staff"),
        ("projects", "tenant", "tenants"),
        ("shifts", ["tenant", "number"], "staff"),
        ("shifts", ["tenant", "code"], "projects"),
    ]
    return tables, {"primary_keys": primary_keys, "foreign_keys": foreign_keys}


def make_forum_database():
    """Nullable and exclusive keys, a one-to-one table, a link table without columns, and an empty table."""
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"id": np.arange(60), "login": [f"user{value:04}" for value in rng.permutation(60)]})
    users["spouse"] = np.where(users["id"] < 20, users["id"] ^ 1, np.nan)
    posts = pd.DataFrame({"id": np.arange(80), "user": rng.integers(60, size=80).astype(float)})
    posts.loc[::4, "user"] = np.nan
    photos = pd.DataFrame({"id": np.arange(50), "login": pd.Categorical(rng.choice(users["login"], 50))})
    comments = pd.DataFrame({"post": rng.integers(80, size=150), "photo": rng.integers(50, size=150), 7: 1.5})
    comments["post"] = comments["post"].astype("Int64").where(comments.index % 3 > 0)
    comments["photo"] = comments["photo"].astype(object).where(comments.index % 3 == 0, None)
    follows = pd.DataFrame(rng.integers(60, size=(200, 2)), columns=["source", "target"]).drop_duplicates()
    tables = {
        "comments": comments,
        "users": users,
        "profiles": pd.DataFrame({"id": np.arange(0, 60, 2), "height": rng.integers(150, 200, 30)}),
        "posts": posts,
        "photos": photos,
        "follows": follows[follows["source"] != follows["target"]],
        "audit.log": pd.DataFrame({"user": np.zeros(0, "int32"), "text": pd.Series([], dtype="str")}),
    }
    primary_keys = {
        "users": "id",
        "profiles": "id",
        "posts": "id",
        "photos": "id",
        "follows": ["source", "target"],
    }
    foreign_keys = [
        ("users", "spouse", "users"),
        ("profiles", "id", "users"),
        ("posts", "user", "users"),
        ("photos", "login", "users", "login"),
        ("comments", "post", "posts"),
        ("comments", "photo", "photos"),
        ("follows", "source", "users"),
        ("follows", "target", "users"),
        ("audit.log", "user", "users"),
    ]
    return tables, {"primary_keys": primary_keys, "foreign_keys": foreign_keys}


def test_composite_keys_that_share_a_column_stay_consistent():
    tables, keys = make_tenant_database()
    synthetic = fit_untrained(tables, **keys).sample(3)
    assert_valid_database(synthetic, tables, keys)
    assert len(synthetic["shifts"]) > len(tables["shifts"])
    staff = synthetic["staff"]
    assert (staff["number"] == staff.groupby("tenant").cumcount() + 1).all()
    rows = pd.MultiIndex.from_frame(staff[["tenant", "number"]])
    depths = compute_depths(
        rows.get_indexer(list(zip(staff["tenant"], staff["boss"].fillna(0), strict=True)))
    )
    assert set(depths) == {0, 1, 2}


def test_nullable_exclusive_and_one_to_one_keys(tmp_path):
    tables, keys = make_forum_database()
    synthesizer = fit_untrained(tables, **keys)
    synthetic = synthesizer.sample(2)
    assert_valid_database(synthetic, tables, keys)
    assert synthetic["posts"]["user"].isna().sum() == 40
    assert (synthetic["comments"]["post"].isna() != synthetic["comments"]["photo"].isna()).all()
    assert (synthetic["follows"]["source"] != synthetic["follows"]["target"]).all()
    assert (synthetic["users"]["spouse"] != synthetic["users"]["id"]).all()
    assert 20 < synthetic["users"]["spouse"].count() < 60
    assert synthetic["audit.log"].empty
    assert_valid_database(synthesizer.sample(0.001), tables, keys)
    synthesizer.save(tmp_path / "model")
    assert_equal_databases(tabdit.load(tmp_path / "model").sample(2), synthetic)


def test_a_database_without_any_modeled_column():
    tables = {"nodes": pd.DataFrame({"id": range(30)})}
    keys = {"primary_keys": {"nodes": "id"}, "foreign_keys": []}
    assert_valid_database(fit_untrained(tables, **keys).sample(), tables, keys)


def make_random_database(rng):
    tables = {}
    primary_keys = {}
    foreign_keys = []
    for index in range(rng.integers(2, 6)):
        name = f"table{index}"
        row_count = rng.choice([0, 1, 4, 30, 90], p=[0.05, 0.1, 0.15, 0.35, 0.35])
        table = pd.DataFrame({"id": rng.permutation(row_count) + 1})
        if rng.random() < 0.3:
            table["id"] = "key-" + table["id"].astype(str)
        for key_index, parent in enumerate(rng.choice([*tables, name], rng.integers(4)).tolist()):
            targets = tables.get(parent, table)["id"]
            if len(targets):
                is_unique = row_count <= len(targets) and rng.random() < 0.3
                values = targets.sample(row_count, replace=not is_unique, random_state=rng).reset_index(
                    drop=True
                )
                table[f"key{key_index}"] = values.where(rng.random(row_count) >= rng.choice([0, 0, 0.4, 1]))
                foreign_keys.append((name, f"key{key_index}", parent))
        columns = {
            "amount": rng.normal(size=row_count).round(2),
            "kind": rng.choice(["a", "b", None], row_count),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=row_count), "D"),
        }
        tables[name] = table.assign(
            **{label: values for label, values in columns.items() if rng.random() < 0.6}
        )
        primary_keys[name] = "id"
    return tables, {"primary_keys": primary_keys, "foreign_keys": foreign_keys}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_keys_are_valid_in_a_random_schema(seed):
    rng = np.random.default_rng(seed)
    tables, keys = make_random_database(rng)
    arguments = {
        "rules": "auto" if seed % 2 else None,
        "public_tables": ["table0"] if seed % 3 == 0 else None,
    }
    synthesizer = fit_untrained(tables, **keys, **arguments)
    for scale in (0.1, 2):
        assert_valid_database(synthesizer.sample(scale), tables, keys)


def test_a_first_time_rule_leaves_parents_childless():
    rng = np.random.default_rng(0)
    accounts = pd.DataFrame(
        {"id": range(200), "opened": pd.to_datetime(rng.integers(900, size=200), unit="D")}
    )
    payments = accounts.iloc[np.arange(180) // 3].rename(columns={"opened": "date"})
    payments["date"] += pd.to_timedelta(np.arange(180) % 3, "D")
    tables = {"accounts": accounts, "payments": payments}
    rule = "payments: accounts.opened = first of date"
    synthesizer = fit_untrained(tables, {"accounts": "id"}, [("payments", "id", "accounts")], rules=[rule])
    synthetic = synthesizer.sample()

    assert synthesizer.rules_ == [rule]
    first_dates = synthetic["payments"].groupby("id")["date"].first()
    assert 40 < len(first_dates) < 80
    assert (first_dates == synthetic["accounts"].set_index("id")["opened"][first_dates.index]).all()
