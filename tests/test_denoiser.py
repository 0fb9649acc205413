"""The public calls of `Denoiser`. Its closed-form filter makes a model useful after one training step."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

import tabdit
from tabdit import Denoiser

CHANNELS = ["x", "y"]
ROLES = {"key": "id", "time": "step"}
NOISE_DEVIATION = 0.5


def make_pair(series_count=30, length=32, seed=0):
    """Return clean and noisy sinusoids. The channel "y" has another unit and offset."""
    rng = np.random.default_rng(seed)
    steps = np.tile(np.arange(length), series_count)
    angles = steps / 4 + rng.uniform(0, 2 * np.pi, series_count).repeat(length)
    clean = pd.DataFrame(
        {
            "id": np.arange(series_count).repeat(length),
            "step": steps,
            "x": np.sin(angles),
            "y": 1e6 + 100 * np.cos(angles),
            "weight": rng.random(len(steps)),
            "note": "text",
        }
    )
    noise = rng.normal(0, NOISE_DEVIATION, (2, len(clean)))
    return clean, clean.assign(x=clean["x"] + noise[0], y=clean["y"] + 100 * noise[1])


def fit_denoiser(*tables, max_steps=1, **arguments):
    return Denoiser(max_steps=max_steps, random_state=0).fit(*tables, **arguments)


def compute_error(denoised, clean, label="x"):
    return float(np.sqrt(np.mean((denoised[label].to_numpy(float) - clean[label].to_numpy()) ** 2)))


CLEAN, NOISY = make_pair()
PARENT = pd.DataFrame(
    {"id": range(30), "device": ["north", "south"] * 14 + ["rare one", None], "age": range(30)}
)


@pytest.fixture(scope="module")
def denoiser():
    return fit_denoiser(CLEAN, PARENT, noisy=NOISY, max_steps=3, **ROLES)


def test_transform_reduces_error_in_each_unit_at_another_length(denoiser):
    clean, noisy = make_pair(3, 301, seed=1)
    denoised = denoiser.transform(noisy)
    assert denoiser.columns_ == CHANNELS
    assert compute_error(denoised, clean) < 0.5 * NOISE_DEVIATION
    assert compute_error(denoised, clean, "y") < 50 * NOISE_DEVIATION


def test_transform_keeps_index_row_order_dtypes_and_input(denoiser):
    noisy = NOISY.astype({"x": "float32", "y": "Float64", "note": "category"})
    shuffled = noisy.sample(frac=1, random_state=0)
    shuffled.index = shuffled.index.map("row {}".format)
    original = shuffled.copy()
    denoised = denoiser.transform(shuffled, PARENT)
    pd.testing.assert_frame_equal(shuffled, original)
    pd.testing.assert_frame_equal(denoised.drop(columns=CHANNELS), original.drop(columns=CHANNELS))
    assert denoised.dtypes.equals(original.dtypes)
    sorted_result = denoised.sort_values(["id", "step"], ignore_index=True)
    pd.testing.assert_frame_equal(sorted_result, denoiser.transform(noisy, PARENT))


def test_integers_are_rounded_only_if_the_error_is_negligible(denoiser):
    denoised = denoiser.transform(NOISY.round().astype({"x": "int32", "y": "int32"}))
    assert denoised[CHANNELS].dtypes.tolist() == ["float64", "int32"]


def test_key_and_time_may_be_index_levels(denoiser):
    expected = denoiser.transform(NOISY).set_index(["id", "step"])
    pd.testing.assert_frame_equal(denoiser.transform(NOISY.set_index(["id", "step"])), expected)


def test_absent_rows_equal_missing_values(denoiser):
    is_missing = NOISY["step"].isin([5, 6, 20])
    filled = denoiser.transform(NOISY.assign(x=NOISY["x"].mask(is_missing), y=NOISY["y"].mask(is_missing)))
    assert compute_error(filled[is_missing], CLEAN[is_missing]) < NOISE_DEVIATION
    pd.testing.assert_frame_equal(denoiser.transform(NOISY[~is_missing]), filled[~is_missing])


def test_absent_channel_leaves_the_other_usable(denoiser):
    denoised = denoiser.transform(NOISY.assign(y=None))
    assert compute_error(denoised, CLEAN) < 0.6 * NOISE_DEVIATION
    assert denoised["y"].between(1e6 - 200, 1e6 + 200).all()


def test_long_series_has_no_seams(denoiser):
    # Without noise, the output is as smooth as the sinusoid, whose second difference is at most 1 / 16.
    clean, _ = make_pair(1, 500)
    assert np.abs(np.diff(denoiser.transform(clean)["x"], 2)[8:-8]).max() < 0.1


@pytest.mark.parametrize("row_count", [0, 1, 3])
def test_tiny_tables_give_finite_results(denoiser, row_count):
    for result in (denoiser.transform(NOISY[:row_count]), denoiser.sample(NOISY[:row_count])):
        assert len(result) == row_count
        assert np.isfinite(result[CHANNELS]).all(axis=None)


def test_draws_depend_only_on_seed_and_series(denoiser):
    draws = denoiser.sample(NOISY[:96], n_draws=2, random_state=1)
    assert draws["draw"].tolist() == [0] * 96 + [1] * 96
    assert (draws["x"].groupby(level=0).std() > 0).all()
    pd.testing.assert_frame_equal(
        denoiser.sample(NOISY[32:64], n_draws=2, random_state=1), draws[draws["id"] == 1], atol=1e-3
    )
    assert not denoiser.sample(NOISY[:96], random_state=2).equals(draws[:96])


def test_save_pickle_and_refit_reproduce_the_result(denoiser, tmp_path):
    path = tmp_path / "denoiser.tabdit"
    denoiser.save(path)
    expected = denoiser.transform(NOISY, PARENT)
    refitted = clone(denoiser).fit(CLEAN, PARENT, noisy=NOISY.iloc[::-1], **ROLES)
    for copy in (tabdit.load(path), pickle.loads(pickle.dumps(denoiser)), refitted):
        assert copy.get_params() == denoiser.get_params()
        pd.testing.assert_frame_equal(copy.transform(NOISY, PARENT), expected, check_exact=True)
    assert b"north" not in path.read_bytes()
    with pytest.raises(ValueError, match="holds a fitted Denoiser"):
        tabdit.TabDiTSynthesizer.load(path)


def test_rare_parent_value_counts_as_unknown(denoiser):
    results = [
        denoiser.transform(NOISY, PARENT.assign(device=value)) for value in (None, "rare one", "north")
    ]
    assert results[0].equals(results[1])
    assert not results[0].equals(results[2])


def test_noise_recording_in_a_pipeline_with_dates():
    clean, noisy = (
        table[["x", "id", "note"]].set_axis(pd.date_range("2024-03-30", periods=1000, freq="h", tz="CET"))
        for table in make_pair(1, 1000)
    )
    noise = np.random.default_rng(0).normal(0, 1000, 500)
    pipeline = Pipeline([("denoiser", Denoiser(max_steps=1, snr=3, random_state=0))])
    denoised = pipeline.fit(clean, denoiser__noise=noise).transform(noisy)
    assert pipeline[0].columns_ == ["x"]
    assert denoised.index.equals(noisy.index)
    assert compute_error(denoised, clean) < 0.6 * NOISE_DEVIATION


def test_polars_input_and_output(denoiser):
    result = (
        pickle.loads(pickle.dumps(denoiser)).set_output(transform="polars").transform(pl.from_pandas(NOISY))
    )
    assert result["x"].to_list() == denoiser.transform(NOISY)["x"].tolist()


def test_pairs_may_differ_in_gain_and_offset():
    noisy = NOISY.assign(x=-300 * NOISY["x"] + 5000)
    fitted = Denoiser(max_time=0, columns=["x"]).fit(
        CLEAN.sample(frac=1, random_state=0), noisy=noisy, key="id"
    )
    assert fitted.time_ == "step"
    assert compute_error(fitted.transform(noisy), CLEAN) < 0.6 * NOISE_DEVIATION


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either noisy="),
        ({"noisy": NOISY, "noise": NOISY}, "either noisy="),
        ({"noisy": CLEAN}, "no numeric column that differs"),
        ({"noisy": NOISY.assign(id=NOISY["id"] + 100)}, "No row of table 'noisy'"),
        ({"noisy": NOISY[1:], "time": None}, "cannot be paired by position"),
        ({"noisy": NOISY, "key": None}, "repeats a time within a series"),
        ({"noisy": NOISY, "time": "steps"}, "Did you mean 'step'"),
        ({"noisy": NOISY, "key": "weight"}, "no series with more than one row"),
        ({"noisy": NOISY.assign(x=np.inf)}, "Column 'x' of table 'noisy' is infinite"),
        ({"noise": NOISY.assign(step=NOISY["step"] * 2)}, "sampling interval of 2"),
        ({"noise": np.ones(100)}, "is constant"),
        ({"noise": np.ones((100, 7))}, "must have one numeric column"),
    ],
)
def test_failed_fit_names_the_cause_and_keeps_the_model(denoiser, arguments, message):
    history = denoiser.history_
    with pytest.raises(ValueError, match=message):
        denoiser.fit(CLEAN, **ROLES | arguments)
    assert denoiser.history_ is history


@pytest.mark.parametrize(
    "parameters", [{"snr": (5, 1)}, {"window": 2}, {"max_steps": 0}, {"max_time": -1}, {"columns": ["id"]}]
)
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        Denoiser(**parameters).fit(CLEAN, noisy=NOISY, **ROLES)


@pytest.mark.parametrize(
    ("noisy", "parent", "message"),
    [
        (NOISY.drop(columns="x"), None, "no column 'x'"),
        (NOISY.assign(x="high"), None, "must hold numbers"),
        (NOISY.assign(step=NOISY["step"] / 2), None, "sampling interval of 0.5"),
        (NOISY.assign(draw=1), None, "has a column 'draw'"),
        (NOISY, PARENT[1:], "not in table 'parent'"),
        (NOISY, PARENT.drop(columns="age"), "no column 'age'"),
    ],
)
def test_invalid_noisy_table_names_the_cause(denoiser, noisy, parent, message):
    with pytest.raises(ValueError, match=message):
        denoiser.sample(noisy, parent)


def test_transform_before_fit_raises():
    with pytest.raises(NotFittedError):
        Denoiser().transform(NOISY)


@pytest.mark.slow
def test_training_uses_the_parent_and_calibrates_the_draws():
    # Only the parent tells the sign of a ramp that the noise hides. White noise of 0.3 remains unknown.
    rng = np.random.default_rng(0)
    parent = pd.DataFrame({"id": range(600), "subject": ["up", "down"] * 300})
    ramps = np.outer(np.where(parent["subject"] == "up", 1, -1), np.linspace(-1, 1, 16)).ravel()
    clean = pd.DataFrame(
        {"id": parent["id"].repeat(16).to_numpy(), "x": ramps + rng.normal(0, 0.3, len(ramps))}
    )
    noisy = clean.assign(x=clean["x"] + rng.normal(0, 3, len(clean)))
    fitted = fit_denoiser(clean[:8000], parent, key="id", noisy=noisy[:8000], max_steps=80)

    clean, noisy = clean[8000:], noisy[8000:]
    mean = fitted.transform(noisy, parent)
    assert compute_error(mean, clean) < 0.4 < compute_error(fitted.transform(noisy), clean)
    draws = fitted.sample(noisy, parent, n_draws=9)["x"].to_numpy().reshape(9, -1)
    # A tenth draw from the same distribution lies within the range of nine with probability 0.8.
    assert 0.7 < clean["x"].between(draws.min(0), draws.max(0)).mean() < 0.9
    assert np.abs(draws.mean(0) - mean["x"]).mean() < 0.15


@pytest.mark.slow
def test_example_reduces_the_error_and_writes_its_figure(monkeypatch, tmp_path):
    monkeypatch.setattr(tabdit, "Denoiser", lambda **_: Denoiser(max_steps=1, random_state=0))
    monkeypatch.chdir(tmp_path)
    variables = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "denoise.py"))
    pyplot.close("all")
    errors = [compute_error(variables[name], variables["clean"], "load") for name in ("denoised", "noisy")]
    assert errors[0] < errors[1]
    assert pyplot.imread(tmp_path / "denoising.png").std() > 0


def test_model_file_states_the_min_entities_of_its_fit(tmp_path):
    clean, noisy = make_pair()

    fit_denoiser(clean, noisy=noisy, **ROLES).set_params(min_entities=50).save(tmp_path / "model.tabdit")

    assert tabdit.load(tmp_path / "model.tabdit").min_entities == 5
