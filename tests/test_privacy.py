"""Planted canaries must appear in no sample, model file, checkpoint or pickle."""

import pickle
import struct

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer, datasets
from tabdit._data import subsampling
from tests.presets import make_preset_estimator

RARE_AMOUNT = 7_654_321.09
RARE_SHOP = "Canary Jewellers"
RARE_CITY = "Canarytown"


@pytest.fixture(
    scope="module",
    params=["default", *(pytest.param(name, marks=pytest.mark.slow) for name in ("paper", "out_of_core"))],
)
def canary_fit(tiny_preset, request, tmp_path_factory):
    child, parent = datasets.make_transactions(120, random_state=1)
    child = child.drop(columns="balance")
    is_canary = child["client_id"].isin(child["client_id"].unique()[:4])
    child.loc[is_canary, ["payee", "amount"]] = RARE_SHOP, RARE_AMOUNT
    child.loc[is_canary & ~child["client_id"].duplicated(keep="last"), "date"] = pd.Timestamp("2077-07-07")
    child = pd.concat([child, child[is_canary].iloc[[0] * 1234]]).sort_values(["client_id", "date"])
    child["payee"] = child["payee"].astype("category")
    parent.loc[:3, ["city", "age"]] = RARE_CITY, 117
    parent["name"] = [
        f"Zebulon{chr(97 + index % 26)}{chr(97 + index // 26)} Quixby" for index in range(len(parent))
    ]
    parent["email"] = [f"quixby{index}@canary.test" for index in range(len(parent))]
    for table in (child, parent):
        table["client_id"] = "K" + (table["client_id"] * 7919 + 13_579_000).astype(str)
    checkpoint_directory = tmp_path_factory.mktemp("canaries")
    source = child
    synthesizer = make_preset_estimator(request.param, tiny_preset).set_params(
        checkpoint_dir=checkpoint_directory
    )
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "out_of_core":
            patch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", 2000)
            source = checkpoint_directory / "child.parquet"
            child.to_parquet(source, row_group_size=1000)
        return child, parent, synthesizer.fit(source, parent, key="client_id")


def test_samples_contain_no_canary(canary_fit):
    child, parent, synthesizer = canary_fit
    parents = synthesizer.sample_parents(400)
    sample = pd.concat([synthesizer.sample(parent), synthesizer.sample(parents)])

    assert RARE_SHOP not in sample["payee"].cat.categories
    assert sample["amount"].max() <= child.groupby("client_id")["amount"].max().nlargest(5).min()
    assert sample["date"].max() <= pd.Timestamp("2024-12-31")
    assert sample.groupby("client_id").size().max() <= child.groupby("client_id").size().nlargest(5).min()
    assert parents["age"].max() <= 90
    assert RARE_CITY not in set(parents["city"])
    for column in ("client_id", "name", "email"):
        assert not parents[column].isin(parent[column]).any()


def test_model_file_pickle_and_checkpoint_contain_no_canary(canary_fit, tmp_path):
    child, parent, synthesizer = canary_fit
    synthesizer.save(tmp_path / "model")
    max_length = child.groupby("client_id").size().max()
    canary_day = (pd.Timestamp("2077-07-07") - pd.Timestamp(0)).days
    texts = [
        RARE_SHOP,
        RARE_CITY,
        "Quixby",
        "quixby",
        "canary.test",
        "2077-",
        "7654321",
        *parent["client_id"].str[1:],
    ]
    texts += [
        f"{prefix}{number}{suffix}"
        for number in (max_length, canary_day)
        for prefix in "[,:"
        for suffix in "]}"
    ]
    packed_amounts = [
        struct.pack("<d", RARE_AMOUNT),
        struct.pack(">d", RARE_AMOUNT),
        struct.pack("<i", round(RARE_AMOUNT * 100)),
    ]

    model_bytes = (tmp_path / "model").read_bytes()
    pickled = pickle.dumps(synthesizer)
    assert b"grocer" in model_bytes
    assert b"grocer" in pickled
    checkpoint_bytes = (synthesizer.checkpoint_dir / "checkpoint.safetensors").read_bytes()
    for content in (model_bytes, pickled, checkpoint_bytes):
        assert [canary for canary in [*map(str.encode, texts), *packed_amounts] if canary in content] == []


@pytest.mark.slow
def test_training_parent_does_not_disclose_its_series():
    """Each entity has a secret level that its many distinctive parent columns do not explain."""
    rng = np.random.default_rng(0)
    member_count = 400
    traits = pd.DataFrame(rng.integers(0, 1000, (2 * member_count, 8))).add_prefix("trait")
    parent = traits.assign(id=range(2 * member_count))
    level = pd.Series(rng.normal(1000, 100, 2 * member_count))
    child = pd.DataFrame({"id": np.repeat(range(member_count), 6)})
    child["x"] = (level[child["id"]].to_numpy() + rng.normal(0, 10, len(child))).round()

    synthesizer = TabDiTSynthesizer(random_state=0).fit(child, parent.head(member_count), key="id")

    sampled_levels = synthesizer.sample(parent).groupby("id")["x"].mean()
    distance = (sampled_levels - level).abs()
    assert sampled_levels.std() == pytest.approx(100, rel=0.25)
    assert distance[:member_count].mean() > 0.88 * distance[member_count:].mean()
    assert sampled_levels[:member_count].corr(level[:member_count]) < 0.15
    imputed = synthesizer.impute(child.assign(x=np.nan), parent, method="mean")
    imputed_levels = imputed.groupby("id")["x"].mean()
    assert imputed_levels.corr(level[:member_count]) < 0.25


@pytest.mark.parametrize(("row_count", "secret_count"), [(1, 1), (4, 4), (5, 5), (300, 2)])
def test_numbers_of_very_few_entities_are_not_released(row_count, secret_count, tiny_preset, tmp_path):
    secrets = [7_654_321, 7_123_987, 7_918_273, 7_246_813, 7_531_597][:secret_count]
    payouts = pd.Series(secrets, dtype=float).reindex(range(row_count))
    table = pd.DataFrame({"row": np.arange(row_count) % 2, "payout": payouts})

    synthesizer = TabDiTSynthesizer(tiny_preset, column_types={"payout": "number"}, random_state=0).fit(table)
    synthesizer.save(tmp_path / "model")

    sample = synthesizer.sample(500)["payout"]
    assert not sample.isin(secrets).any()
    assert sample.isna().all() == (row_count == 300)
    assert not any(str(secret).encode() in (tmp_path / "model").read_bytes() for secret in secrets)
