"""An observed value without a code counts as present in `impute`, `forecast` and `where`."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer

ENTITY_COUNT = 40
LENGTH = 5
RULES = [
    "carrier is missing exactly where shipped is 0",
    "zone is fixed by depot",
    "plan is constant within a series",
    "voucher is missing exactly where parent.club is missing",
]


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    ids = np.repeat(range(ENTITY_COUNT), LENGTH)
    parent = pd.DataFrame({"id": range(ENTITY_COUNT), "club": ["gold", "silver", None, None] * 10})
    child = pd.DataFrame({"id": ids, "shipped": rng.integers(2, size=len(ids))})
    child["carrier"] = pd.Series(rng.choice(["air", "sea"], len(ids))).where(child["shipped"] == 1)
    child["depot"] = rng.choice(["a", "b", "c", "d"], len(ids))
    child["zone"] = child["depot"].map({"a": "east", "b": "west"})
    child["plan"] = pd.Series(np.array(["basic", "plus", None, None, None] * 8)[ids], dtype="str")
    has_club = parent["club"].notna().to_numpy()[ids]
    child["voucher"] = pd.Series(rng.choice(["x", "y"], len(ids))).where(has_club)
    return child, parent


@pytest.fixture(scope="module")
def synthesizer(tables, tiny_preset):
    return TabDiTSynthesizer(tiny_preset, rules=RULES, random_state=0).fit(*tables, key="id", time=None)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sample", "median"])
def test_impute_treats_unseen_value_as_present(synthesizer, tables, method):
    child, parent = tables
    incomplete = child.assign(carrier="rail", shipped=np.nan, zone="north", depot=None, plan="trial")
    incomplete.loc[::2, "plan"] = None

    imputed = synthesizer.impute(incomplete, parent, method=method)

    assert (imputed["shipped"] == 1).all()
    assert imputed["depot"].isin(["a", "b"]).all()
    assert imputed[["carrier", "zone", "plan"]].drop_duplicates().to_numpy().tolist() == [
        ["rail", "north", "trial"]
    ]


def test_forecast_treats_unseen_value_as_present(synthesizer, tables):
    child, parent = tables

    forecast = synthesizer.forecast(
        child.assign(plan="trial"), parent, future=child[["id"]].assign(carrier="rail")
    )

    assert forecast["shipped"].tolist() == [1] * len(child)
    assert set(forecast["carrier"]) == {"rail"}
    assert set(forecast["plan"]) == {"trial"}
    # A column that `future` lacks is unobserved, so it can still be missing.
    assert forecast["zone"].isna().any()


def test_where_treats_unseen_value_as_present(synthesizer, tables):
    with pytest.warns(UserWarning, match="rare or absent"):
        sample = synthesizer.sample(tables[1], length=2, where={"carrier": "rail", "zone": "north"})

    assert sample["shipped"].tolist() == [1] * 2 * ENTITY_COUNT
    assert sample["depot"].isin(["a", "b"]).all()
    assert set(sample["carrier"]) == {"rail"}


def test_unseen_parent_value_counts_as_present(synthesizer, tables):
    child, parent = tables
    members = parent.assign(club="bronze")

    assert synthesizer.sample(members, length=2)["voucher"].notna().all()
    assert synthesizer.forecast(child, members, horizon=2)["voucher"].notna().all()
