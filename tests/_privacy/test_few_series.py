"""With fewer than ten series, row blocks count only for values that vary and identify no entity."""

import pickle
import re
import warnings

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabdit import TabDiTSynthesizer
from tabdit._data import subsampling
from tabdit._encoding.preparation import prepare_tables
from tabdit._encoding.vocabularies import fit_numeric_vocabulary
from tabdit._privacy.bounds import fit_privacy_bounds
from tabdit._privacy.policy import PrivacyPolicy

pytestmark = pytest.mark.filterwarnings("ignore:Table 'child' has few series")
with_fixed_seed = settings(max_examples=8, deadline=None, derandomize=True, database=None)
SEEDS = st.integers(0, 2**16)
LENGTH = 120
SALARY = 987_654
BIRTH_DATE = pd.Timestamp("1931-07-19")
BIRTH_DAY = (BIRTH_DATE - pd.Timestamp(0)).days


def make_series(series_count, rng):
    row_count = series_count * LENGTH
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(series_count), LENGTH),
            "date": np.tile(pd.date_range("2024-01-01", periods=LENGTH), series_count),
            "pulse": rng.integers(55, 100, row_count),
            "activity": rng.choice(["rest", "walk", "run"], row_count),
        }
    )


def make_patients(series_count, rng):
    """Return shuffled rows whose canaries, all of entity 0, are constant or change once."""
    child = make_series(series_count, rng)
    is_canary = child["id"] == 0
    is_late = child.groupby("id").cumcount() >= rng.integers(20, LENGTH - 20)
    salaries = np.append(SALARY, rng.integers(3000, 6000, series_count - 1) * 10 + 7)[child["id"]]
    child["ward"] = "canary" + child["id"].map(lambda index: chr(97 + index))
    child["sparse_ward"] = child["ward"].where(rng.random(len(child)) < 0.5)
    child["diagnosis"] = np.where(is_canary & is_late, "canaryosis", "healthy")
    child["salary"] = salaries
    child["raised_salary"] = salaries + 1111 * is_late
    child["salary_text"] = [f"${salary:,}.00" for salary in salaries]
    child["pulse_text"] = np.where(
        is_canary & is_late, "canary off", rng.integers(1, 999, len(child)).astype(str)
    )
    child["birth_date"] = BIRTH_DATE + pd.to_timedelta(child["id"] * 3001, "D")
    if series_count > 1:
        child["drug"] = np.where(is_canary & (rng.random(len(child)) < 0.5), "canarymycin", "aspirin")
        child["income"] = np.where(is_canary, SALARY, 2000) + rng.integers(0, 300, len(child))
        child["viral_load"] = np.where(is_canary, SALARY + rng.integers(0, 300, len(child)), np.nan)
    return child.sample(frac=1, random_state=0)


def prepare_child_spec(child, parent=None, min_entities=5):
    options = {"key": "id", "time": "date", "column_types": None, "rules": "auto", "preset": None}
    schema, tables = prepare_tables(child, parent, policy=PrivacyPolicy(min_entities), **options)
    return schema, tables["child"][1]


def get_bounds(schema, spec, label):
    index = schema.child.labels.index(label)
    step = next(step for step in spec.program.steps if step.column == index)
    return schema.child.codecs[index].decode(np.array(step.privacy_bounds), np.random.default_rng(0)).tolist()


def get_categories(schema, label):
    return set(schema.child.metadata[schema.child.labels.index(label)].labels)


def assert_no_canary(content):
    assert b"canary" not in content
    # The prefixes cover the salary before and after the raise, and all of the noisy values.
    for prefix in ("9876", "9877", "9878", "9879", "9887", "987,6", str(BIRTH_DAY)):
        for delimiter in '[,:"$ ':
            assert f"{delimiter}{prefix}".encode() not in content


@pytest.mark.slow
@with_fixed_seed
@given(st.integers(1, 9), st.sampled_from([2, 3, 5, 8]), st.booleans(), SEEDS)
def test_schema_and_spec_have_no_canary(series_count, min_entities, is_out_of_core, seed):
    series_count = min(series_count, 2 * min_entities - 1)
    child = make_patients(series_count, np.random.default_rng(seed))
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        if is_out_of_core:
            patch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", len(child) // 2)
        schema, spec = prepare_child_spec(child, min_entities=min_entities)

    assert_no_canary(msgspec.json.encode([schema, spec]))
    assert get_categories(schema, "activity") == {"rest", "walk", "run"}
    low, high = get_bounds(schema, spec, "pulse")
    assert low <= 62
    assert high >= 92
    stored_integers = set(map(int, re.findall(rb"(?<![.\d])\d+", msgspec.json.encode(spec))))
    assert stored_integers.isdisjoint({*child["raised_salary"], *child["salary"] * 100})
    if series_count > 1:
        assert get_bounds(schema, spec, "income")[1] < 2300


@pytest.mark.slow
@with_fixed_seed
@given(st.integers(1, 9), SEEDS)
def test_sensors_at_evenly_spaced_levels_keep_their_range_and_categories(series_count, seed):
    rng = np.random.default_rng(seed)
    child = make_series(series_count, rng)
    child["temperature"] = (15 + 5 * child["id"] + rng.normal(0, 1, len(child))).round(2)
    child["is_raining"] = rng.integers(0, 2, len(child))
    with warnings.catch_warnings(action="error"):
        schema, spec = prepare_child_spec(child)

    assert child["temperature"].between(*get_bounds(schema, spec, "temperature")).mean() > 0.85
    assert child["date"].between(*get_bounds(schema, spec, "date")).mean() > 0.85
    assert get_bounds(schema, spec, "is_raining") == [0, 1]
    assert get_categories(schema, "activity") == {"rest", "walk", "run"}


@pytest.mark.slow
@pytest.mark.parametrize(("series_count", "min_series"), [(2, 2), (3, 2), (4, 3), (6, 4), (9, 5)])
def test_recurring_category_needs_a_majority_of_series(series_count, min_series):
    child = make_series(series_count, np.random.default_rng(0))
    child.loc[(child["id"] < min_series) & (child.index % 7 == 0), "activity"] = "majority"
    child.loc[(child["id"] < min_series - 1) & (child.index % 7 == 3), "activity"] = "minority"
    schema, _ = prepare_child_spec(child)
    assert get_categories(schema, "activity") == {"rest", "walk", "run", "majority", "(other)"}


def test_category_with_one_run_in_every_series_is_released():
    child = make_series(3, np.random.default_rng(0))
    child["phase"] = np.tile(np.repeat(["warmup", "load", "cooldown"], LENGTH // 3), 3)
    assert get_categories(prepare_child_spec(child)[0], "phase") == {"warmup", "load", "cooldown"}


def test_single_row_series_does_not_narrow_the_bounds_of_a_long_series():
    child = make_series(2, np.random.default_rng(0)).iloc[: LENGTH + 1]
    low, high = get_bounds(*prepare_child_spec(child), "pulse")
    assert low <= 62
    assert high >= 92


def test_rules_list_no_value_of_one_entity():
    rng = np.random.default_rng(0)
    child = make_series(6, rng)
    parent = pd.DataFrame({"id": range(6), "salary": [SALARY, *rng.integers(30_000, 60_000, 5)]})
    child["dose"] = rng.choice([1, 2, 3], len(child))
    child.loc[(child["id"] == 0) & (child.index % 2 == 0), "dose"] = 4
    child["price"] = child["dose"].map({1: 17, 2: 5, 3: 41, 4: SALARY})
    child["bonus"] = np.where(child["id"] == 0, 0, rng.integers(1, 99, len(child)))
    assert_no_canary(msgspec.json.encode(prepare_child_spec(child, parent)))


def test_suppressed_columns_warn_unless_min_entities_is_one():
    child = make_series(3, np.random.default_rng(0)).assign(
        site=lambda frame: "site" + frame["id"].astype(str)
    )
    with pytest.warns(UserWarning, match="few series, and 1 column, such as 'site'.*min_entities=1"):
        prepare_child_spec(child)
    with warnings.catch_warnings(action="error"):
        schema, _ = prepare_child_spec(child, min_entities=1)
    assert get_categories(schema, "site") == {"site0", "site1", "site2"}


@with_fixed_seed
@given(st.integers(1, 14), SEEDS)
def test_bounds_of_few_entities_equal_no_training_value(entity_count, seed):
    salaries = np.random.default_rng(seed).integers(3000, 6000, entity_count) * 10 + 7
    assert not np.isin(fit_privacy_bounds(salaries, np.arange(entity_count), 5), salaries).any()


@pytest.mark.parametrize(
    ("codes", "expected"), [([SALARY], 100_000), ([3, 7], 1), ([-987, -45], -10), ([-5, 80], 0), ([0], 0)]
)
def test_fewer_than_min_entities_keep_only_an_order_of_magnitude(codes, expected):
    assert fit_privacy_bounds(np.array(codes), np.arange(len(codes)), 5) == (expected, expected)


def test_digits_of_few_entities_are_not_modeled():
    salaries = np.random.default_rng(0).integers(30_000, 60_000, 14)
    vocabulary = fit_numeric_vocabulary(salaries.repeat(100), np.arange(14).repeat(100), PrivacyPolicy(5))
    assert min(vocabulary.bin_widths) >= 100
    assert vocabulary.digit_pair_count == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column 'pulse_text'")
def test_sample_model_file_pickle_and_checkpoint_have_no_canary(tiny_preset, tmp_path):
    child = make_patients(9, np.random.default_rng(0))
    synthesizer = TabDiTSynthesizer(tiny_preset, checkpoint_dir=tmp_path / "checkpoints", random_state=0)
    sample = synthesizer.fit(child, key="id").sample(30)
    synthesizer.save(tmp_path / "model")

    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) >= 2
    for content in (
        *files,
        pickle.dumps(synthesizer.set_params(checkpoint_dir=None)),
        sample.to_csv().encode(),
    ):
        # Warnings quote real values, such as the unparsed text of pulse_text.
        for secret in (b"canary", str(SALARY).encode(), b"To hide them"):
            assert secret not in content
    assert sample[["salary", "raised_salary", "income"]].max().max() < 100_000
    assert not sample["salary"].isin(child["salary"]).any()
    assert sample["viral_load"].isna().all()
    assert sample["pulse"].nunique() > 20
