"""Dense columns: their selection, and the properties that hold before the signal DiT has trained."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from tabdit import AutoregressiveSynthesizer, TabDiTSynthesizer
from tabdit._encoding import dense_selection
from tabdit._encoding.preparation import prepare_tables
from tabdit._nn.signal import windows
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.dense_columns import DenseColumn

SERIES_COUNT = 110
LENGTH = 48
AUTOCORRELATION = 0.95
RULES = ["peak >= level"]


@pytest.fixture(scope="module", autouse=True)
def _use_small_sizes():
    """Select columns from few rows, and split their series into windows of 32 rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense_selection, "_MIN_ROWS", 0)
        patch.setattr(windows, "_MAX_WINDOW_TOKENS", 8)
        patch.setattr(windows, "_CONTEXT_TOKENS", 4)
        yield


def make_signal(seed):
    """Return the rows of stationary AR(1) series with unit variance."""
    noise = np.random.default_rng(seed).normal(size=(SERIES_COUNT, LENGTH))
    noise[:, 1:] *= np.sqrt(1 - AUTOCORRELATION**2)
    return lfilter([1], [1, -AUTOCORRELATION], noise).ravel()


def make_table(**columns):
    return pd.DataFrame({"id": np.repeat(range(SERIES_COUNT), LENGTH), **columns}).round(3)


def select_columns(table, min_entities=5, rules=None):
    policy = PrivacyPolicy(min_entities)
    schema, tables = prepare_tables(
        table, None, key="id", time=None, column_types=None, rules=rules, policy=policy, preset=None
    )
    _, spec = tables["child"]
    return {schema.child.metadata[column.column].name: column for column in spec.dense_columns}


def test_only_continuous_autocorrelated_columns_are_selected():
    rng = np.random.default_rng(0)
    uniforms = rng.random(SERIES_COUNT * LENGTH)
    columns = select_columns(
        make_table(
            smooth=make_signal(1),
            price=100 * np.exp(make_signal(2)),
            rectified=make_signal(3).clip(min=-1.5),
            noisy_level=np.repeat(rng.normal(0, 5, SERIES_COUNT), LENGTH) + rng.normal(size=len(uniforms)),
            noise=rng.normal(size=len(uniforms)),
            sparse=np.where(uniforms < 0.5, make_signal(4), np.nan),
            stale=pd.Series(make_signal(5)).where(uniforms < 0.7).ffill(),
            thresholded=make_signal(6),
            is_high=make_signal(6) > 0,
        )
    )
    assert {name: column.is_logarithmic for name, column in columns.items()} == {
        "smooth": False,
        "price": True,
        "rectified": False,
    }
    assert columns["rectified"].point_masses == (-1500,)


def test_resolution_is_that_of_most_series():
    signal = make_signal(1)
    is_fine = np.arange(len(signal)) < 6 * LENGTH
    columns = select_columns(make_table(voltage=np.where(is_fine, signal, (signal * 20).round() / 20)))
    assert (columns["voltage"].digit_modulus, columns["voltage"].point_masses) == (50, ())


def test_too_few_entities_have_no_dense_columns():
    table = make_table(smooth=make_signal(1))
    assert not select_columns(table[table.id < 50])
    assert not select_columns(table, min_entities=SERIES_COUNT + 1)


def test_column_that_bounds_a_decoder_column_is_not_selected():
    level = make_signal(1)
    limit = np.random.default_rng(0).uniform(level.max(), 50, len(level))
    table = make_table(level=level, limit=limit, free=make_signal(2))
    assert set(select_columns(table, rules=["limit >= level"])) == {"free"}


def test_cells_keep_the_last_digits_of_the_decoder():
    column = DenseColumn(0, 0, min_support=5, mean=1000, standard_deviation=500, digit_modulus=100)
    cells = column.to_cells(np.array([0.0, 1.02, -3.0]), np.array([599, 12_345, 50_099]))
    assert cells.tolist() == [999, 1545, -501]


@pytest.fixture(scope="module")
def readings():
    rng = np.random.default_rng(0)
    level = make_signal(1)
    table = make_table(level=level, peak=np.maximum(make_signal(2) + 3, level + 0.01))
    table["peak"] = table.peak.mask(rng.random(len(table)) < 0.05)
    table["site"] = rng.choice(["north", "south"], len(table))
    return table


@pytest.fixture(scope="module")
def synthesizer(readings, tiny_preset):
    preset = replace(tiny_preset, training_length=0.002)
    return TabDiTSynthesizer(preset, rules=RULES, random_state=0).fit(readings, key="id", time=None)


@pytest.fixture(scope="module")
def sample(synthesizer):
    return synthesizer.sample(150, random_state=0)


@pytest.mark.slow
def test_signal_is_continuous_across_windows(synthesizer, sample):
    assert "signal DiT" in set(synthesizer.history_.stage)
    changes = sample.groupby("id")["level"].diff().groupby(sample.groupby("id").cumcount()).std()
    assert changes.dropna().to_numpy() == pytest.approx(np.sqrt(2 - 2 * AUTOCORRELATION), rel=0.35)
    assert sample.level.std() == pytest.approx(1, rel=0.2)


def test_rules_bounds_and_missing_values_hold(readings, sample):
    assert not (sample.peak < sample.level).any()
    assert 0.02 < sample.peak.isna().mean() < 0.1
    assert readings.level.min() < sample.level.min() < sample.level.max() < readings.level.max()
    assert (sample.level == sample.level.max()).sum() <= 2


@pytest.mark.slow
def test_loaded_model_gives_the_same_sample(synthesizer, sample, tmp_path):
    synthesizer.save(tmp_path / "model.tabdit")
    loaded = TabDiTSynthesizer.load(tmp_path / "model.tabdit")
    pd.testing.assert_frame_equal(loaded.sample(150, random_state=0), sample)


@pytest.mark.slow
def test_series_does_not_depend_on_its_batch(synthesizer, sample):
    first_series = synthesizer.sample(2, random_state=0)
    pd.testing.assert_frame_equal(first_series, sample[: len(first_series)], atol=0.002)


def test_observed_cells_are_kept(synthesizer):
    assert synthesizer.sample(2, length=3, where={"level": 0.5}).level.tolist() == [0.5] * 6


@pytest.mark.slow
def test_training_learns_what_a_gaussian_cannot(tiny_preset):
    polarities = np.repeat(np.resize([-1, 1], SERIES_COUNT), LENGTH)
    pulses = np.tile(np.exp(-(((np.arange(LENGTH) - 20) / 6) ** 2)), SERIES_COUNT)
    table = make_table(voltage=polarities * pulses + 0.1 * make_signal(1))
    preset = replace(tiny_preset, training_length=0.5, foresight=False, batch_rows=1024)
    sample = TabDiTSynthesizer(preset, rules=None, random_state=0).fit(table, key="id", time=None).sample(200)
    peaks = sample.groupby("id").voltage.nth(20)
    # A Gaussian with unit variance has 38% of its mass within 0.5 of zero.
    assert (peaks.abs() < 0.5).mean() < 0.15
    assert 0.3 < (peaks > 0).mean() < 0.7


@pytest.mark.slow
def test_fine_noise_keeps_its_scale_under_widely_spread_levels(tiny_preset):
    levels = np.repeat(np.random.default_rng(0).normal(0, 1000, SERIES_COUNT), LENGTH)
    table = make_table(position=levels + make_signal(1), control=make_signal(2))
    preset = replace(tiny_preset, training_length=0.002, foresight=False)
    sample = TabDiTSynthesizer(preset, rules=None, random_state=0).fit(table, key="id", time=None).sample(30)
    median_changes = [frame.groupby("id").position.diff().abs().median() for frame in (sample, table)]
    assert median_changes[0] == pytest.approx(median_changes[1], rel=0.3)


def test_baseline_has_no_signal_stage(readings, tiny_preset):
    preset = replace(tiny_preset, training_length=0.002, foresight=False)
    baseline = AutoregressiveSynthesizer(preset, rules=None).fit(readings, key="id", time=None)
    assert set(baseline.history_.stage) == {"decoder"}
