"""Shares of a whole, and one-hot groups."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tests._rules.cases import Case, make_key_table

ROW_COUNT = 1500


def make_shares(seed=0):
    return pd.DataFrame(np.random.default_rng(seed).dirichlet([6, 2, 2, 1], ROW_COUNT), columns=list("abcd"))


def make_counts():
    counts = np.random.default_rng(0).multinomial(100, make_shares())
    return pd.DataFrame(counts, columns=list("abcd"))


def make_one_hot(prefix, level_count, seed=0, **options):
    levels = np.random.default_rng([seed, level_count]).integers(0, level_count, ROW_COUNT)
    return pd.get_dummies(levels, **options).add_prefix(prefix)


def fit_model(rows, preset, **options):
    return TabDiTSynthesizer(preset, random_state=0).fit(rows, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (make_counts(), "a + b + c + d = 100"),
        (make_counts() / 100, "a + b + c + d = 1"),
        ((100 * make_shares()).round(1), "a + b + c + d = 100 (within 0.1)"),
        (make_one_hot("x", 3), "x0 + x1 + x2 = 1"),
        (make_one_hot("x", 4, dtype=float, drop_first=True), "x1 + x2 + x3 <= 1"),
        (make_one_hot("x", 20, dtype="Int8"), "x0 + ... + x19 = 1"),
    ],
)
def test_constant_sum_is_discovered_and_its_text_gives_the_same_rules(rows, text):
    case = Case(rows)
    assert case.find_rule_texts() == {text}
    assert case.find_rules([text]) == case.find_rules()


def test_groups_are_discovered_in_shuffled_columns():
    rng = np.random.default_rng(0)
    groups = [
        make_shares(),
        make_one_hot("x", 12, dtype=int),
        make_one_hot("y", 11, drop_first=True),
        make_one_hot("z", 5),
    ]
    noise = pd.DataFrame({"flag": rng.random(ROW_COUNT) < 0.01, "size": rng.integers(0, 99, ROW_COUNT)})
    rows = pd.concat([*groups, noise], axis=1).sample(frac=1, axis=1, random_state=0)
    texts = Case(rows).find_rule_texts()
    assert {frozenset(text.replace("<=", "=").split(" = ")[0].split(" + ")) for text in texts} == {
        frozenset(group.columns) for group in groups
    }


def test_independent_sparse_flags_have_no_rules():
    rng = np.random.default_rng(0)
    flags = pd.DataFrame(rng.random((ROW_COUNT, 60)) < rng.uniform(0.002, 0.05, 60)).add_prefix("flag")
    assert Case(flags).find_rule_texts() == set()


@pytest.mark.slow
def test_one_hot_encoding_of_another_column_stays_consistent_with_it(tiny_preset):
    levels = pd.Series(np.random.default_rng(0).integers(0, 7, ROW_COUNT), name="level")
    sample = fit_model(pd.get_dummies(levels, dtype=int).add_prefix("x").join(levels), tiny_preset).sample(
        300
    )
    expected = np.eye(7, dtype=int)[sample.pop("level")]
    np.testing.assert_array_equal(sample, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a + b + a = 100", "twice"), ("a + kind = 1", "kind is not a numeric"), ("a + b = 100", "false in")],
)
def test_invalid_constant_sum_raises_value_error(text, message):
    with pytest.raises(ValueError, match=message):
        Case(make_counts().assign(kind=["p", "q"] * (ROW_COUNT // 2))).find_rules([text])


@pytest.mark.slow
def test_shares_keep_their_sum_and_ranges_in_every_method(tiny_preset, tmp_path):
    rows = make_key_table(ROW_COUNT // 5, 5).join(make_counts())
    fit_model(rows, tiny_preset, key="id").save(tmp_path / "model.tabdit")
    synthesizer = TabDiTSynthesizer.load(tmp_path / "model.tabdit")
    parts = list("abcd")
    incomplete = rows.mask((np.random.default_rng(0).random(rows.shape) < 0.3) & (rows.columns != "id"))
    sample = synthesizer.sample(200)

    assert sample[parts].ge(rows[parts].min()).all().all()
    assert sample[parts].le(rows[parts].max()).all().all()
    for result in (
        sample,
        synthesizer.sample(20, where={"a": 80}),
        synthesizer.impute(incomplete),
        synthesizer.forecast(rows[rows.id < 20], horizon=2),
    ):
        assert (result[parts].sum(axis=1) == 100).all()
        assert (result[parts] >= 0).all().all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [int, bool])
def test_one_hot_group_keeps_its_frequencies_and_suppresses_a_rare_flag(dtype, tiny_preset):
    levels = np.random.default_rng(0).integers(0, 11, ROW_COUNT)
    levels[:3] = 11
    rows = pd.get_dummies(levels, dtype=dtype).add_prefix("x")
    synthesizer = fit_model(rows, tiny_preset)
    sample = synthesizer.sample(4000)
    incomplete = rows[:40].astype("Int8" if dtype is int else "boolean")
    incomplete[["x2", "x7", "x10"]] = None

    assert synthesizer.rules_ == ["x0 + ... + x11 = 1"]
    assert not sample.x11.any()
    np.testing.assert_allclose(sample.mean(), rows.mean(), atol=0.03)
    for result in (sample, synthesizer.sample(20, where={"x9": dtype(1)}), synthesizer.impute(incomplete)):
        assert (result.sum(axis=1) == 1).all()


@pytest.mark.slow
def test_one_hot_group_stays_constant_within_a_series(tiny_preset):
    rows = make_key_table(100, 5)
    rows = rows.join(make_one_hot("x", 6, dtype=int), on="id")
    sample = fit_model(rows, tiny_preset, key="id").sample(100).set_index("id")
    assert (sample.sum(axis=1) == 1).all()
    assert (sample.groupby("id").nunique() == 1).all().all()
