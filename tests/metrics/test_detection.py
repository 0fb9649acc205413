import numpy as np
import pandas as pd
import pytest

from tabdit.metrics import detection_accuracy, detection_score, row_detection_score

BANK_OPTIONS = {"key": "client_id", "random_state": 0}


def test_real_series_are_not_detected_and_inputs_are_unchanged(real, other):
    snapshot = [table.copy() for table in (*real, *other)]
    accuracy = detection_accuracy(
        real.child, other.child, parent=real.parent, synthetic_parent=other.parent, **BANK_OPTIONS
    )
    assert accuracy == pytest.approx(0.5, abs=0.1)
    for table, copy in zip((*real, *other), snapshot, strict=True):
        pd.testing.assert_frame_equal(table, copy)


@pytest.mark.slow
def test_same_key_pairs_stay_in_one_fold(real):
    # A series with the same key in a training fold would leak the opposite label, and give far below 0.5.
    assert detection_accuracy(real.child, real.child, parent=real.parent, **BANK_OPTIONS) == pytest.approx(
        0.5, abs=0.03
    )


@pytest.mark.slow
def test_duplicates_under_other_keys_do_not_bias_accuracy():
    real = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 8)))
    assert detection_accuracy(real, real.sample(frac=1, random_state=0), random_state=0) == pytest.approx(
        0.5, abs=0.07
    )


@pytest.mark.slow
def test_only_ordered_features_detect_shuffled_rows(real, other):
    columns = ["client_id", "balance"]
    child = real.child[columns]
    shuffled = other.child[columns].sample(frac=1, random_state=0)
    assert detection_score(child, shuffled, **BANK_OPTIONS) < 0.15
    assert detection_accuracy(child, shuffled, features="paper", **BANK_OPTIONS) < 0.68


@pytest.mark.slow
def test_permuted_parents_are_detected(real):
    # Without dates, only the relation of the parent to amounts and kinds differs.
    child = real.child.drop(columns="date")
    keys = child["client_id"].unique()
    swapped = child.assign(client_id=child["client_id"].map(dict(zip(keys, np.roll(keys, 1), strict=True))))
    assert detection_score(child, swapped, parent=real.parent, **BANK_OPTIONS) < 0.5


@pytest.mark.slow
def test_shifted_amounts_are_detected(real, other):
    shifted = other.child.assign(amount=other.child["amount"] - 200)
    assert detection_score(real.child, shifted, **BANK_OPTIONS) < 0.05
    assert row_detection_score(real.child, shifted, **BANK_OPTIONS) < 0.1
    child, shifted = (
        table.groupby("client_id").head(1)[["client_id", "amount"]] for table in (real.child, shifted)
    )
    assert detection_accuracy(child, shifted, features="paper", **BANK_OPTIONS) > 0.8


@pytest.mark.slow
def test_paper_metrics_use_parents_only_in_merged_task(real):
    child = real.child[["client_id", "kind"]]
    older = real.parent.assign(age=real.parent["age"].fillna(40) + 100)
    for metric, expected_unmerged, expected_merged in [
        (
            lambda **parents: detection_accuracy(child, child, features="paper", **parents, **BANK_OPTIONS),
            0.5,
            1,
        ),
        (lambda **parents: row_detection_score(child, child, **parents, **BANK_OPTIONS), 1, 0),
    ]:
        assert metric(parent=real.parent) == pytest.approx(expected_unmerged, abs=0.02)
        assert metric(parent=real.parent, synthetic_parent=older) == pytest.approx(expected_merged, abs=0.05)


@pytest.mark.slow
def test_childless_parents_are_classified(real):
    kept = real.child[real.child["client_id"] % 2 == 0]
    # Half of the same-key pairs are identical, and the others are perfectly separable.
    assert detection_accuracy(real.child, kept, parent=real.parent, **BANK_OPTIONS) == pytest.approx(
        0.75, abs=0.06
    )


@pytest.mark.slow
def test_unbalanced_independent_rows_reach_bayes_accuracy():
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"x": rng.normal(size=1500)})
    synthetic = pd.DataFrame({"x": rng.normal(2, size=6000)})
    # Unit Gaussians two apart: the accuracy is Phi(1), and the AUC is Phi(sqrt(2)).
    assert detection_accuracy(real, synthetic, random_state=0) == pytest.approx(0.841, abs=0.025)
    assert detection_score(real, synthetic, random_state=0) == pytest.approx(2 - 2 * 0.841, abs=0.05)
    assert row_detection_score(real, synthetic, random_state=0) == pytest.approx(2 - 2 * 0.921, abs=0.03)


def test_missing_column_correlation_is_detected():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 400))
    real = pd.DataFrame({"x": x[0], "y": 2 * x[0]})
    synthetic = pd.DataFrame({"x": x[1], "y": 2 * x[1, ::-1]})
    assert detection_score(real, synthetic, random_state=0) < 0.25


def test_extra_decimal_places_are_detected():
    values = np.random.default_rng(0).uniform(0, 100, (2, 300))
    real = pd.DataFrame({"x": values[0].round(2)})
    synthetic = pd.DataFrame({"x": values[1]})
    assert detection_score(real, synthetic, random_state=0) < 0.02


def test_invented_category_is_detected_but_rare_value_placeholder_is_not():
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, 401)

    def make_table(count):
        shops = rng.choice([f"shop {i}" for i in range(400)], count, p=weights / weights.sum())
        return pd.DataFrame(
            {"shop": shops, "email": [f"{i}@bank.example" for i in rng.integers(10**9, size=count)]}
        )

    training = make_table(2400)
    held_out = make_table(600)
    sample = make_table(600)
    frequent_shops = training["shop"].value_counts().loc[lambda counts: counts >= 5].index
    protected = sample.assign(
        shop=sample["shop"].where(sample["shop"].isin(frequent_shops), "(other)"), email="a@b.example"
    )
    assert detection_score(held_out, protected, random_state=0) > 0.92
    invented = sample.assign(shop=sample["shop"].mask(sample["shop"].isin(frequent_shops[:10]), "invented"))
    assert detection_score(held_out, invented, random_state=0) < 0.65


def test_surrogate_names_are_not_detected():
    rng = np.random.default_rng(0)

    def make_payments(first_names, last_names):
        names = [f"{first} {last}" for first in first_names for last in last_names]
        return pd.DataFrame({"customer_name": rng.choice(names, 300), "amount": rng.normal(size=300)})

    real = make_payments(["Maria", "James", "Linda", "Robert"], ["Smith", "Garcia", "Miller"])
    sample = make_payments(["Tavo", "Nerim", "Belo", "Kusa"], ["Dorune", "Pelika", "Sarovi"])
    assert detection_accuracy(real, sample, random_state=0) == pytest.approx(0.5, abs=0.07)
    # The same column separates the tables if it is compared as ordinary categories.
    column_types = {"customer_name": "category"}
    assert detection_accuracy(real, sample, column_types=column_types, random_state=0) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("features", ["ordered", "paper"])
def test_constant_tables_give_chance_accuracy(features):
    table = pd.DataFrame({"id": np.repeat(np.arange(10), 3), "x": 1.5, "none": np.nan})
    assert detection_accuracy(table, table, key="id", features=features, random_state=0) == 0.5


def test_seed_is_reproducible_and_global_state_is_unchanged():
    real, synthetic = (pd.DataFrame({"x": np.random.default_rng(seed).normal(size=200)}) for seed in (0, 1))
    snapshot = np.random.get_state()[1:3]  # noqa: NPY002
    scores = [detection_accuracy(real, synthetic, random_state=seed) for seed in (0, 0, 1, None)]
    assert scores[0] == scores[1] != scores[2]
    np.testing.assert_equal(np.random.get_state()[1:3], snapshot)  # noqa: NPY002


def test_unknown_features_option_raises(real):
    with pytest.raises(ValueError, match="'ordered' or 'paper'"):
        detection_accuracy(real.child, real.child, features="all")


@pytest.mark.slow
def test_one_shifted_column_of_a_wide_table_is_detected():
    real, synthetic = map(pd.DataFrame, np.random.default_rng(0).normal(size=(2, 300, 60)))
    assert detection_score(real, synthetic, random_state=0) > 0.85
    synthetic[41] += 6
    assert detection_score(real, synthetic, random_state=0) < 0.05
