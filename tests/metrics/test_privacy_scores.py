from functools import partial

import numpy as np
import pandas as pd
import pytest

from tabdit import metrics

SERIES_OPTIONS = {"key": "id", "time": None, "random_state": 0}
METRICS = {
    "membership": metrics.membership_score,
    "dcr": metrics.dcr_score,
    "attribute": partial(metrics.attribute_inference_score, target="x0"),
}
with_each_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)


def make_rows(seed, row_count=1000):
    """Return rows in which `group` depends on `x0`."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(row_count, 6)).round(3)).add_prefix("x")
    return rows.assign(group=np.where(rows["x0"] + rng.normal(size=row_count) > 0, "high", "low"))


def make_series(seed):
    return make_rows(seed, 1200).assign(id=1000 * seed + np.arange(1200) // 3)


def make_parents(seed, first_key):
    return make_rows(seed, 400).add_prefix("parent_").assign(id=first_key + np.arange(400))


def add_noise(table):
    numbers = table.filter(like="x")
    return table.assign(**(numbers + np.random.default_rng(0).normal(0, 0.03, numbers.shape)))


@pytest.mark.slow
@with_each_metric
@pytest.mark.parametrize(
    ("make_table", "options"), [(make_rows, {"random_state": 0}), (make_series, SERIES_OPTIONS)]
)
def test_new_entities_score_high_and_copies_score_low(metric, make_table, options):
    train, holdout, new = map(make_table, range(3))
    compute_score = partial(metric, train, holdout=holdout, **options)
    assert compute_score(new) > 0.85
    assert compute_score(train) == pytest.approx(0, abs=0.01)
    assert compute_score(add_noise(train)) < 0.1


@with_each_metric
def test_half_copied_sample_scores_half(metric):
    train = make_rows(0, 2000)
    sample = pd.concat([train[:1000], make_rows(2)])
    assert metric(train, sample, holdout=make_rows(1), random_state=0) == pytest.approx(0.5, abs=0.08)


@with_each_metric
def test_values_that_many_entities_share_disclose_nothing(metric):
    train, holdout = (make_rows(seed)[["x0", "x1"]].round().clip(-1, 1) for seed in (0, 1))
    assert metric(train, train, holdout=holdout, random_state=0) > 0.85


@with_each_metric
def test_missing_or_overlapping_holdout_raises(metric):
    train = make_rows(0, 50)
    with pytest.raises(ValueError, match="other entities as `holdout`"):
        metric(train, train, holdout=train)
    with pytest.raises(TypeError, match="holdout is None"):
        metric(train, train, holdout=None)


@pytest.mark.slow
@pytest.mark.parametrize("metric", [metrics.membership_score, metrics.dcr_score])
@pytest.mark.parametrize("has_holdout_parents", [False, True])
def test_copied_parents_of_new_series_score_low(metric, has_holdout_parents):
    parent = pd.concat([make_parents(10, 0), make_parents(11, 1000)][: 1 + has_holdout_parents])
    train, holdout, new = map(make_series, range(3))
    compute_score = partial(metric, train, new, holdout=holdout, parent=parent, **SERIES_OPTIONS)
    assert compute_score(synthetic_parent=make_parents(12, 2000)) > 0.8
    assert compute_score(synthetic_parent=make_parents(10, 2000)) == pytest.approx(0)


def test_parent_target_is_inferred_from_the_series():
    train, holdout, new = map(make_series, range(3))
    training_parent = make_parents(10, 0)
    parent = pd.concat([training_parent, make_parents(11, 1000)])
    compute_score = partial(
        metrics.attribute_inference_score, train, holdout=holdout, target="parent_group", **SERIES_OPTIONS
    )
    assert compute_score(new, parent=parent, synthetic_parent=make_parents(12, 2000)) > 0.8
    assert compute_score(train, parent=parent) == pytest.approx(0)
    with pytest.raises(ValueError, match="parent rows of both `real` and `holdout`"):
        compute_score(train, parent=training_parent)


def test_copies_with_a_resampled_target_do_not_disclose_it():
    train = make_rows(0)
    sample = train.assign(x5=make_rows(2)["x5"])
    assert metrics.attribute_inference_score(train, sample, holdout=make_rows(1), target="x5") > 0.9


@pytest.mark.parametrize(
    ("labels", "target", "message"),
    [(["x0", "x1"], "x9", "is not a column"), (["x0"], "x0", "no column to infer")],
)
def test_invalid_target_raises(labels, target, message):
    train, holdout = (make_rows(seed, 50)[labels] for seed in (0, 1))
    with pytest.raises(ValueError, match=message):
        metrics.attribute_inference_score(train, train, holdout=holdout, target=target)


def test_scorer_needs_a_holdout():
    with pytest.raises(TypeError, match="membership_score needs holdout="):
        metrics.make_scorer(metrics.membership_score)
