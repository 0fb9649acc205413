"""Links are learned without a network, so these models are not trained."""

import numpy as np
import pandas as pd
import pytest

from tests.databases import fit_untrained


@pytest.mark.slow
def test_a_second_key_keeps_its_degrees_its_unique_pairs_and_its_preferences():
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"user": range(400), "group": rng.choice(["young", "old"], 400)})
    films = pd.DataFrame({"film": range(60), "genre": np.repeat(["action", "drama"], 30)})
    popularity = np.tile(np.linspace(0.2, 1, 30), 2)
    views = []
    for user, group in users.itertuples(index=False):
        weights = popularity * np.where((films["genre"] == "action") == (group == "young"), 9, 1)
        views += [(user, film) for film in rng.choice(60, 5, replace=False, p=weights / weights.sum())]
    tables = {"users": users, "films": films, "views": pd.DataFrame(views, columns=["user", "film"])}
    foreign_keys = [("views", "user", "users"), ("views", "film", "films")]
    synthesizer = fit_untrained(
        tables, {"users": "user", "films": "film"}, foreign_keys, public_tables=["films"]
    )
    synthetic = synthesizer.sample()

    assert len(synthetic["views"]) == 2000
    assert not synthetic["views"].duplicated().any()
    degrees = [database["views"]["film"].value_counts() for database in (tables, synthetic)]
    assert degrees[0].sub(degrees[1], fill_value=0).abs().max() <= 4
    rows = synthetic["views"].merge(synthetic["users"]).merge(films)
    assert ((rows["genre"] == "action") == (rows["group"] == "young")).mean() == pytest.approx(0.89, abs=0.05)


def test_linked_rows_share_an_ancestor_as_often_as_real_ones():
    rng = np.random.default_rng(0)
    accounts = pd.DataFrame({"account": range(600), "district": rng.integers(20, size=600)})
    holders = pd.DataFrame({"account": np.append(np.arange(600), np.arange(100)), "client": range(700)})
    home_districts = accounts["district"].to_numpy()[holders["account"]]
    districts = np.where(rng.random(700) < 0.8, home_districts, rng.integers(20, size=700))
    tables = {
        "districts": pd.DataFrame({"district": range(20)}),
        "accounts": accounts,
        "clients": pd.DataFrame({"client": range(700), "district": districts}),
        "holders": holders,
    }
    foreign_keys = [
        ("accounts", "district", "districts"),
        ("clients", "district", "districts"),
        ("holders", "account", "accounts"),
        ("holders", "client", "clients"),
    ]
    primary_keys = {"districts": "district", "accounts": "account", "clients": "client"}
    synthetic = fit_untrained(tables, primary_keys, foreign_keys, public_tables=["districts"]).sample()

    assert synthetic["holders"]["client"].is_unique
    assert set(synthetic["holders"]["account"]) == set(synthetic["accounts"]["account"])
    rows = synthetic["holders"].merge(synthetic["accounts"]).merge(synthetic["clients"], on="client")
    expected_rate = np.mean(districts == home_districts)
    assert (rows["district_x"] == rows["district_y"]).mean() == pytest.approx(expected_rate, abs=0.03)


def test_an_owner_repeats_its_targets_and_a_redundant_key_agrees():
    rng = np.random.default_rng(0)
    cards = pd.DataFrame({"card": range(200), "customer": np.arange(200) // 2})
    payments = cards.loc[cards.index.repeat(6)].reset_index(drop=True)
    payments["shop"] = np.repeat(rng.integers(80, size=400), 3)
    tables = {
        "customers": pd.DataFrame({"customer": range(100)}),
        "shops": pd.DataFrame({"shop": range(80)}),
        "cards": cards,
        "payments": payments,
    }
    foreign_keys = [
        ("cards", "customer", "customers"),
        ("payments", "customer", "customers"),
        ("payments", "card", "cards"),
        ("payments", "shop", "shops"),
    ]
    primary_keys = {"customers": "customer", "shops": "shop", "cards": "card"}
    synthetic = fit_untrained(tables, primary_keys, foreign_keys).sample()

    assert len(synthetic["payments"].merge(synthetic["cards"])) == 1200
    assert synthetic["payments"].groupby("card")["shop"].nunique().mean() == pytest.approx(2, abs=0.25)
