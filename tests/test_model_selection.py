import os

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit, cross_val_score

from tabdit import TabDiTSynthesizer
from tabdit._data.aligned import restore_aligned_tables
from tabdit.datasets import make_transactions
from tabdit.metrics import detection_accuracy, detection_score, make_scorer
from tabdit.model_selection import align, split_entities

KEY = "client_id"


@pytest.fixture(scope="module")
def bank_tables():
    child, parent = make_transactions(90, random_state=0)
    return child[child[KEY] % 3 > 0].reset_index(drop=True), parent


def test_align_and_restore_are_inverses(bank_tables):
    child, parent = bank_tables
    X, y = align(child, parent, KEY)
    assert X[KEY].equals(y[KEY])
    restored_child, restored_parent = restore_aligned_tables(X, y, KEY)
    pd.testing.assert_frame_equal(restored_child, child)
    pd.testing.assert_frame_equal(restored_parent.sort_values(KEY, ignore_index=True), parent)
    assert restore_aligned_tables(child, parent, KEY)[0] is child


def test_align_supports_composite_keys_with_different_dtypes():
    child = pd.DataFrame({"a": pd.Categorical(["x", "x"]), "b": np.int32([1, 2]), "v": [5, 6]})
    parent = pd.DataFrame({"a": ["y", "x", "x"], "b": [1, 2, 1], "w": [7, 8, 9]})
    X, y = align(child, parent, ["a", "b"])
    assert (X["a"].tolist(), X["b"].tolist(), y["w"].tolist()) == (["x", "x", "y"], [1, 2, 1], [9, 8, 7])
    assert X["b"].dtype == np.int32


def test_every_fold_has_parents_without_children(bank_tables):
    X, y = align(*bank_tables, KEY)
    test_keys = []
    for fold in GroupKFold(3).split(X, y, X[KEY]):
        for rows in fold:
            child, parent = restore_aligned_tables(X.iloc[rows], y.iloc[rows], KEY)
            assert set(child[KEY]) < set(parent[KEY])
        test_keys += parent[KEY].tolist()
    assert sorted(test_keys) == bank_tables[1][KEY].tolist()


def test_split_entities_keeps_each_entity_in_one_set(bank_tables):
    train, test, parent_train, parent_test = split_entities(
        *bank_tables, key=KEY, test_size=0.3, random_state=0
    )
    assert (len(parent_train), len(parent_test)) == (63, 27)
    assert not set(parent_train[KEY]) & set(parent_test[KEY])
    for child, parent in [(train, parent_train), (test, parent_test)]:
        pd.testing.assert_frame_equal(
            child, bank_tables[0][bank_tables[0][KEY].isin(parent[KEY])].reset_index(drop=True)
        )


def test_split_without_a_parent_or_a_key(bank_tables):
    train, test = split_entities(bank_tables[0], key=KEY, test_size=7)
    assert test[KEY].nunique() == 7
    assert not test[KEY].isin(train[KEY]).any()
    assert [len(part) for part in split_entities(bank_tables[1], test_size=10)] == [80, 10]


def test_split_entities_draws_from_a_generator(bank_tables):
    def split_keys(rng):
        return split_entities(*bank_tables, key=KEY, random_state=rng)[3][KEY].tolist()

    rng = np.random.default_rng(0)
    first_keys = split_keys(rng)
    assert first_keys == split_keys(np.random.default_rng(0))
    assert first_keys != split_keys(rng)


def test_invalid_arguments_raise(bank_tables):
    for call, message in [
        (lambda: split_entities(*bank_tables, key=KEY, test_size=90), "cannot split the 90 entities"),
        (lambda: align(bank_tables[0], None, KEY), "no parent table"),
        (lambda: align(bank_tables[0].iloc[:0], bank_tables[1], KEY), "no rows"),
        (lambda: align(*align(*bank_tables, KEY), KEY), "aligned already"),
        (lambda: restore_aligned_tables(*align(*bank_tables, KEY), None), "the same `key`"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


class Resampler(BaseEstimator):
    """Resamples the training series, and adds `shift` to their amounts."""

    def __init__(self, shift=0, random_state=0):
        self.shift = shift
        self.random_state = random_state

    def fit(self, child, parent=None, *, key=None):
        self.child_, _ = restore_aligned_tables(child, parent, key)
        self.key_ = key
        self.time_ = None
        self.has_parent_ = parent is not None
        return self

    def sample(self, parents, *, random_state=None):
        rows = self.child_.assign(amount=self.child_["amount"] + self.shift)
        if self.key_ is None:
            return rows.sample(parents, random_state=random_state)
        source_keys = np.random.default_rng(random_state).choice(rows[KEY].unique(), len(parents))
        return (
            parents[[KEY]]
            .assign(source_key=source_keys)
            .merge(rows.rename(columns={KEY: "source_key"}))
            .drop(columns="source_key")
        )


def test_scorer_samples_for_the_scored_entities(bank_tables):
    def count_entities(real, synthetic, *, key, time, parent, random_state, extra):
        assert list(real) == list(synthetic)
        return extra + (synthetic[key].nunique() if key else len(synthetic))

    child, parent = bank_tables
    scorer = make_scorer(count_entities, extra=0.5)
    assert scorer(Resampler().fit(child, parent, key=KEY), *align(child, parent, KEY)) == 90.5
    assert scorer(Resampler().fit(child, key=KEY), child, parent) == child[KEY].nunique() + 0.5
    assert scorer(Resampler().fit(child), child.head(25)) == 25.5
    with pytest.raises(ValueError, match="fitted with a parent table"):
        scorer(Resampler().fit(child, parent, key=KEY), child)
    with pytest.raises(NotFittedError):
        scorer(Resampler(), child)
    with pytest.raises(TypeError, match="must be a function"):
        make_scorer("detection")


def test_scorer_passes_column_types_to_metrics_that_accept_them(bank_tables):
    def count_types(real, synthetic, *, column_types, **_):
        return len(column_types)

    def count_rows(real, synthetic, *, key, time, parent, random_state):
        return len(synthetic)

    rows = bank_tables[0].head(25)
    estimator = Resampler().fit(rows)
    estimator.column_types = {"kind": "category", "payee": "category"}
    assert make_scorer(count_types)(estimator, rows) == 2
    assert make_scorer(count_types, column_types={})(estimator, rows) == 0
    assert make_scorer(count_rows)(estimator, rows) == 25


@pytest.mark.slow
def test_grid_search_selects_unshifted_generator(bank_tables):
    child = bank_tables[0][[KEY, "amount"]]
    scoring = {
        "score": make_scorer(detection_score),
        "accuracy": make_scorer(detection_accuracy, greater_is_better=False),
    }
    search = GridSearchCV(Resampler(), {"shift": [300, 0]}, scoring=scoring, refit="score", cv=GroupKFold(2))
    search.fit(child, groups=child[KEY], key=KEY)
    assert search.best_params_ == {"shift": 0}
    assert search.cv_results_["mean_test_accuracy"][0] == pytest.approx(-1, abs=0.03)


@pytest.mark.slow
def test_cross_validation_runs_synthesizer_in_worker_processes(bank_tables):
    child, parent = bank_tables
    X, y = align(child[[KEY, "kind"]], parent[[KEY, "segment"]], KEY)
    synthesizer = TabDiTSynthesizer(max_time=0.3, verbose=False, random_state=0)
    options = {"cv": PredefinedSplit(X[KEY] > 30), "n_jobs": 2, "error_score": "raise"}
    caller_pid = os.getpid()

    def count_held_out_parents(real, synthetic, *, key, parent, **_):
        assert os.getpid() != caller_pid
        assert list(synthetic) == list(real) == [KEY, "kind"]
        assert len(synthetic) > 0
        assert set(synthetic[key]) <= set(parent[key])
        return len(parent)

    scorer = make_scorer(count_held_out_parents)
    scores = cross_val_score(synthesizer, X, y, params={"key": KEY}, scoring=scorer, **options)
    assert scores.tolist() == [30, 60]
