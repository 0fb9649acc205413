import numpy as np
import pandas as pd
import pytest

from tabdit.metrics import efficacy_score

BANK_OPTIONS = {"key": "client_id", "random_state": 0}


@pytest.mark.slow
def test_parent_class_is_learned_only_from_correct_labels(real, other):
    options = {"target": "rents", "parent": real.parent, **BANK_OPTIONS}
    assert efficacy_score(real.child, other.child, synthetic_parent=other.parent, **options) > 0.93
    flipped_parent = other.parent.assign(rents=~other.parent["rents"])
    assert efficacy_score(real.child, other.child, synthetic_parent=flipped_parent, **options) < 0.07


def test_same_key_series_does_not_leak_target(real):
    parent = real.parent.assign(random_label=np.random.default_rng(0).integers(2, size=len(real.parent)))
    assert efficacy_score(
        real.child, real.child, target="random_label", parent=parent, **BANK_OPTIONS
    ) == pytest.approx(0.5, abs=0.15)


def test_single_table_regression_reaches_explained_variance():
    def make_table(seed):
        x, noise = np.random.default_rng(seed).normal(size=(2, 1500))
        return pd.DataFrame({"x": x, "y": 10**9 + 2 * x + noise})

    assert efficacy_score(make_table(0), make_table(1), target="y", random_state=0) == pytest.approx(
        4 / 5, abs=0.03
    )


def test_single_class_sample_scores_chance():
    real = pd.DataFrame({"x": np.arange(90) / 2, "label": ["a"] * 60 + ["b", "c"] * 15})
    assert efficacy_score(real, real.assign(label="a"), target="label") == pytest.approx(1 / 3)


def test_task_overrides_inferred_task():
    real = pd.DataFrame({"x": [0.5, 1.5] * 40, "y": [0, 1] * 40})
    flipped = real.assign(y=1 - real["y"])
    assert efficacy_score(real, flipped, target="y", random_state=0) == 0
    assert efficacy_score(real, flipped, target="y", task="regression", random_state=0) == pytest.approx(
        -3, abs=0.1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "amount"}, "not a column of the parent table.*'segment'"),
        ({"target": ["age"]}, "not a column of the parent table"),
        ({"target": "segment", "parent": None}, "Pass that table as `parent`"),
        ({"target": "segment", "task": "regression"}, "'segment' holds categories"),
        ({"target": "age", "task": "ranking"}, "task must be"),
        ({"target": "constant"}, "'constant' has one value"),
        ({"target": "sparse"}, "'sparse' is non-missing for only"),
    ],
)
def test_invalid_target_raises(real, options, message):
    parent = real.parent.assign(constant=1, sparse=real.parent["age"].head(5))
    with pytest.raises(ValueError, match=message):
        efficacy_score(real.child, real.child, **{"parent": parent, **BANK_OPTIONS, **options})
