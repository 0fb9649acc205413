from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from imblearn.ensemble import BalancedBaggingClassifier
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate

from tabdit._estimators import oversampler
from tabdit._estimators.oversampler import Oversampler
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.inference import infer_schema

THREE_CLASSES = np.repeat(["b", "a", "c"], [30, 7, 12])
TWO_CLASSES = np.repeat([1, 0], [7, 30])


def make_features(y):
    return np.random.default_rng(0).normal(size=(len(y), 2)).round(2)


@pytest.mark.parametrize(
    ("strategy", "y"),
    [
        *((name, THREE_CLASSES) for name in ["auto", "minority", "not minority", "not majority", "all"]),
        *((name, np.repeat([2, 1, 0], [5, 5, 5])) for name in ["auto", "minority", "not minority"]),
        (0.55, TWO_CLASSES),
        (1, TWO_CLASSES),
        ({"c": 40, "a": 7}, THREE_CLASSES),
        (lambda y: {label: 2 * count for label, count in Counter(y).items()}, THREE_CLASSES),
    ],
)
def test_strategies_match_imbalanced_learn(strategy, y):
    actual = Oversampler(sampling_strategy=strategy).fit(make_features(y), y)
    expected = RandomOverSampler(sampling_strategy=strategy).fit(make_features(y), y)

    assert list(actual.sampling_strategy_.items()) == list(expected.sampling_strategy_.items())


def test_mixed_table_preserves_rows_labels_and_dtypes(tiny_preset):
    rng = np.random.default_rng(0)
    columns = {
        "row": rng.normal(size=60).astype("float32"),
        "class": pd.Categorical(["once", *rng.choice(["u", "v"], 59)], ["v", "unused", "u", "once"]),
        0: pd.array([None, *rng.integers(9, size=59)], "Int16"),
        ("a", 1): pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=60), "D"),
        "flag": rng.random(60) < 0.5,
        "text": rng.choice(np.array(["p", "q", None]), 60),
    }
    X = pd.DataFrame(columns).set_axis(np.arange(60) // 2)
    y = pd.Series(np.repeat(["x", "y", "z"], [50, 9, 1]), dtype="category", name="kind")
    original = X.copy()

    rows, labels = Oversampler(preset=tiny_preset, random_state=0).fit_resample(X, y)

    pd.testing.assert_frame_equal(X, original)
    pd.testing.assert_frame_equal(rows[:60], X.reset_index(drop=True), check_exact=True)
    assert rows["class"].isin(["once", "u", "v"]).all()
    expected = pd.Series([*y, *["y"] * 41, *["z"] * 49], dtype="category", name="kind")
    pd.testing.assert_series_equal(labels, expected)
    assert rows.index.equals(labels.index)


def test_arrays_and_lists_keep_their_type_and_seed_is_reproducible(tiny_preset):
    X = make_features(TWO_CLASSES).astype("float32")
    first, second = (
        Oversampler(preset=tiny_preset, random_state=1).fit_resample(X, TWO_CLASSES.astype("int8"))
        for _ in range(2)
    )
    assert (first[0].dtype, first[0].shape, first[1].dtype) == ("float32", (60, 2), "int8")
    np.testing.assert_array_equal(first[0], second[0])

    row_lists = [[count % 5, "ab"[count % 2]] for count in range(len(TWO_CLASSES))]
    rows, labels = Oversampler(preset=tiny_preset, selective=False).fit_resample(
        row_lists, TWO_CLASSES.tolist()
    )
    assert rows[:37] == row_lists
    assert {tuple(map(type, row)) for row in rows} == {(int, str)}
    assert labels == [*TWO_CLASSES, *[1] * 23]


def test_balanced_classes_are_unchanged():
    X = pd.DataFrame({"x": [1, 2]})
    y = pd.DataFrame({"y": [True, False]})
    rows, labels = Oversampler().fit_resample(X, y)
    assert rows.equals(X)
    assert labels.equals(y)


def test_new_rows_match_their_class_and_are_mostly_distinct(tiny_preset):
    y = np.repeat([0, 1, 2], [300, 40, 2])
    centers = np.array([[0, 0], [8, 0], [0, 8]])
    X = centers[y] + make_features(y)

    rows, labels = Oversampler(preset=tiny_preset, random_state=0).fit_resample(X, y)

    nearest = np.linalg.norm(rows[:, None] - centers, axis=2).argmin(axis=1)
    for label in (1, 2):
        assert (nearest[labels == label] == label).mean() > 0.95
    assert len(np.unique(rows[labels == 1], axis=0)) > 200


def test_selection_favors_rows_typical_of_their_class(tiny_preset):
    y = np.repeat([0, 1], [500, 100])
    X = make_features(y) + 1.5 * y[:, None]
    unselected, selected = (
        Oversampler(preset=tiny_preset, selective=selective, random_state=0)
        .fit_resample(X, y)[0][600:]
        .mean()
        for selective in (False, True)
    )
    assert unselected == pytest.approx(1.5, abs=0.2)
    assert selected > unselected + 0.2


def test_small_class_does_not_turn_category_into_identifier(tiny_preset):
    towns = [f"town {letter}" for letter in "abcdefghijkl"]
    X = pd.DataFrame({"town": towns * 6})
    y = np.repeat([0, 1], [60, 12])
    rows, _ = Oversampler(preset=tiny_preset, random_state=0).fit_resample(X, y)
    assert set(rows["town"]) == set(towns)


def test_pipeline_oversamples_only_training_folds(tiny_preset):
    class CountingClassifier(LogisticRegression):
        def fit(self, X, y):
            self.counts_ = Counter(y)
            return super().fit(X, y)

    y = np.repeat([0, 1], [60, 12])
    X = pd.DataFrame(make_features(y), columns=["a", "b"])
    pipeline = make_pipeline(Oversampler(sampling_strategy=0.5, preset=tiny_preset), CountingClassifier())

    fitted_synthesizer = cross_validate(pipeline, X, y, cv=2, return_estimator=True, error_score="raise")[
        "estimator"
    ]

    assert [fold[-1].counts_ for fold in fitted_synthesizer] == [{0: 30, 1: 15}] * 2
    assert len(fitted_synthesizer[0].predict(X)) == 72
    assert fitted_synthesizer[0][0].get_feature_names_out().tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("settings", "X", "y", "error", "message"),
    [
        (
            {"sampling_strategy": "majority"},
            make_features(TWO_CLASSES),
            TWO_CLASSES,
            ValueError,
            "Choose from",
        ),
        (
            {"sampling_strategy": 0.1},
            make_features(TWO_CLASSES),
            TWO_CLASSES,
            ValueError,
            "already has 0.233",
        ),
        ({"sampling_strategy": 1.5}, make_features(TWO_CLASSES), TWO_CLASSES, ValueError, "at most 1"),
        (
            {"sampling_strategy": 0.5},
            make_features(THREE_CLASSES),
            THREE_CLASSES,
            ValueError,
            "only for two classes",
        ),
        (
            {"sampling_strategy": {2: 9}},
            make_features(TWO_CLASSES),
            TWO_CLASSES,
            ValueError,
            "class 2, which y lacks",
        ),
        ({"sampling_strategy": {1: 3}}, make_features(TWO_CLASSES), TWO_CLASSES, ValueError, "already has 7"),
        (
            {"sampling_strategy": {1: 10**9}},
            make_features(TWO_CLASSES),
            TWO_CLASSES,
            ValueError,
            "at most 25,000,000",
        ),
        (
            {"sampling_strategy": [1]},
            make_features(TWO_CLASSES),
            TWO_CLASSES,
            TypeError,
            "a dict of rows by class",
        ),
        ({"max_time": -1}, make_features(TWO_CLASSES), TWO_CLASSES, ValueError, "max_time"),
        ({"selective": "no"}, make_features(TWO_CLASSES), TWO_CLASSES, TypeError, "True or False"),
        ({}, csr_array(make_features(TWO_CLASSES)), TWO_CLASSES, TypeError, "sparse"),
        ({}, TWO_CLASSES, TWO_CLASSES, ValueError, "reshape"),
        ({}, make_features(TWO_CLASSES)[:, :0], TWO_CLASSES, ValueError, "no cells"),
        ({}, make_features(TWO_CLASSES), TWO_CLASSES[1:], ValueError, "each of the 37 rows"),
        ({}, make_features(TWO_CLASSES), 0 * TWO_CLASSES, ValueError, "two classes or more"),
        ({}, make_features(TWO_CLASSES), TWO_CLASSES / 2, ValueError, "fractions"),
        ({}, make_features(TWO_CLASSES), [None, *TWO_CLASSES[1:]], ValueError, "missing in 1"),
    ],
)
def test_invalid_input_raises_with_cause(settings, X, y, error, message):
    with pytest.raises(error, match=message):
        Oversampler(**settings).fit_resample(X, y)


def test_date_index_is_dropped_and_arrow_labels_keep_their_type(tiny_preset):
    X = pd.DataFrame(make_features(TWO_CLASSES), pd.date_range("2024", periods=len(TWO_CLASSES), name="day"))

    rows, labels = Oversampler(preset=tiny_preset).fit_resample(X, pa.chunked_array([TWO_CLASSES]))

    assert rows.shape == (60, 2)
    assert labels.to_pylist() == [*TWO_CLASSES, *[1] * 23]


def test_identifiers_are_unique_across_classes(tiny_preset):
    y = np.repeat([0, 1, 2], [9, 9, 180])
    X = pd.DataFrame({"id": np.arange(len(y)) + 1, "x": make_features(y)[:, 0]})

    rows, _ = Oversampler(preset=tiny_preset, column_types={"id": "identifier"}, random_state=0).fit_resample(
        X, y
    )

    assert rows["id"].is_unique
    assert rows.dtypes.equals(X.dtypes)


def test_subsampling_large_class_preserves_class_probabilities(monkeypatch):
    monkeypatch.setattr(oversampler, "_FOREST_ROWS_PER_CLASS", 1000)
    # Where x is 1, a fifth of the rows are of the rare class, and where it is 0, none.
    table = pd.DataFrame({"x": [0] * 16_000 + [1] * 5000})
    codes = np.repeat([0, 1], [20_000, 1000])
    schema, _ = infer_schema(table, None, key=None, time=None, column_types=None, policy=PrivacyPolicy(1))

    (probabilities,) = oversampler._predict_class_probabilities(
        schema, table, codes, [table.iloc[[0, -1]]], np.random.default_rng(0)
    )

    np.testing.assert_allclose(probabilities[:, 1], [0, 0.2], atol=0.03)


def test_text_formats_are_inferred_from_all_classes(tiny_preset):
    y = np.repeat([0, 1], [100, 10])
    amounts = np.random.default_rng(0).uniform(1, 90, 110)
    # In class 1 alone, the words are too frequent for null markers, and the dates are ambiguous.
    days = pd.to_datetime(["2024-01-20"] * 100 + ["2024-03-01"] * 10) + pd.to_timedelta(
        np.arange(110) % 10, unit="D"
    )
    X = pd.DataFrame(
        {
            "fee": ["n/a"] * 30 + [f"${amount:.2f}" for amount in amounts[:77]] + ["waived"] * 3,
            "day": days.strftime("%d/%m/%Y"),
            "day_number": days.strftime("%Y%m%d").astype(int),
            "duration": [f"{minute // 60}:{minute % 60:02}:30" for minute in range(109)] + ["open"],
            "mixed": [*range(200, 309), "pending"],
            "price": pd.Categorical([f"${amount:.2f}" for amount in amounts]),
        }
    )

    rows, _ = Oversampler(preset=tiny_preset, random_state=0).fit_resample(X, y)

    added = rows[110:]
    assert rows.dtypes.equals(X.dtypes)
    assert added.notna().all(axis=None)
    assert added["fee"].str.fullmatch(r"\$\d+\.\d\d|waived").all()
    assert 0.1 < (added["fee"] == "waived").mean() < 0.6
    assert added["day"].isin(X["day"][100:]).all()
    assert added["day_number"].between(20240301, 20240310).all()
    assert added["duration"].str.fullmatch(r"1:4\d:\d\d|open").all()
    assert set(added["mixed"]) <= {*range(290, 320), "pending"}


def test_balanced_bagging_trains_each_estimator_on_balanced_classes(tiny_preset):
    y = np.repeat([0, 1], [60, 15])
    sampler = Oversampler(preset=tiny_preset, selective=False)

    ensemble = BalancedBaggingClassifier(sampler=sampler, n_estimators=2, random_state=0).fit(
        make_features(y), y
    )

    for pipeline in ensemble.estimators_:
        assert pipeline["classifier"].tree_.value[0, 0].tolist() == [0.5, 0.5]


@pytest.mark.slow
def test_cells_with_two_numbers_are_modeled_as_numbers(tiny_preset):
    rng = np.random.default_rng(0)
    pressures = [f"{high}/{low}" for high, low in rng.integers([100, 60], [180, 100], (300, 2))]
    table = pd.DataFrame({"pressure": pressures, "age": rng.integers(20, 90, 300)})

    resampled, _ = Oversampler(preset=tiny_preset, random_state=0).fit_resample(table, np.arange(300) < 80)

    new_pressures = resampled.pressure[300:]
    numbers = new_pressures.str.split("/", expand=True).astype(int)
    assert numbers[0].between(100, 179).all()
    assert numbers[1].between(60, 99).all()
    assert new_pressures.isin(pressures).mean() < 0.5
