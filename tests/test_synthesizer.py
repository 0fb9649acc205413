"""The estimator's contract. It holds by construction, so a barely trained model suffices."""

import copy
import itertools
import pickle
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tabdit import Config, TabDiTSynthesizer
from tabdit._training import pipeline
from tests.presets import MODEL_NAMES, make_preset_estimator

KEY = "client_id"
# Large enough to change the samples of a barely trained DiT.
STRONG_GUIDANCE = 1e6
STAGES = {
    "default": {"lengths", "row VAE", "DiT", "foresight", "decoder"},
    "baseline": {"lengths", "foresight", "decoder"},
    "paper": {"lengths", "row VAE", "DiT"},
}
# With a Config, the parent's model has a row VAE, a DiT and a decoder too.
STAGE_COUNT = 3 + len(STAGES["default"])


@pytest.fixture(scope="module", params=MODEL_NAMES)
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def make_estimator(model_name, tiny_preset):
    return lambda **arguments: make_preset_estimator(model_name, tiny_preset).set_params(**arguments)


@pytest.fixture(scope="module")
def short_bank(bank_tables):
    """Rows are sampled sequentially, so short series keep the tests fast."""
    return bank_tables[0].groupby(KEY).head(6), bank_tables[1]


@pytest.fixture(scope="module")
def model(model_name, make_estimator, fitted_synthesizer, short_bank):
    """Each of the default, the baseline and the paper's model, fitted."""
    return (
        fitted_synthesizer
        if model_name == "default"
        else make_estimator(device=fitted_synthesizer.device).fit(*short_bank, key=KEY)
    )


@pytest.mark.slow
def test_estimator_follows_sklearn_conventions(model, model_name):
    cloned = clone(model).set_params(max_time=9)

    assert cloned.get_params() == model.get_params() | {"max_time": 9}
    assert repr(type(model)(max_time=9)) == f"{type(model).__name__}(max_time=9)"
    assert (model.key_, model.time_, model.has_parent_) == (KEY, "date", True)
    # The stage "next event" depends on the data.
    assert set(model.history_["stage"]) - {"next event"} == STAGES[model_name]
    assert_frame_equal(pickle.loads(pickle.dumps(model)).sample(5), model.sample(5))


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("sample", [1]), ("sample_parents", [1]), ("score", [None]), ("summary", []), ("save", ["x"])],
)
def test_methods_raise_before_fit(make_estimator, method, arguments):
    with pytest.raises(NotFittedError):
        getattr(make_estimator(), method)(*arguments)


def test_model_file_round_trips(model, tmp_path):
    model.save(tmp_path / "model")

    loaded = type(model).load(tmp_path / "model", device=model.device)

    assert loaded.get_params() == model.get_params()
    assert_frame_equal(loaded.sample(5), model.sample(5))


@pytest.mark.slow
def test_samples_satisfy_rules_and_privacy_bounds(model, model_name, bank_tables, short_bank):
    sample = model.sample(40)

    np.testing.assert_allclose(sample["balance"], sample.groupby(KEY)["amount"].cumsum(), atol=1e-6)
    amounts = (bank_tables if model_name == "default" else short_bank)[0].groupby(KEY)["amount"]
    assert sample["amount"].between(amounts.min().nsmallest(5).max(), amounts.max().nlargest(5).min()).all()


@pytest.mark.slow
def test_sample_has_child_dtypes_and_requested_keys(model, bank_tables):
    child, parent = bank_tables
    rows = parent.iloc[::-3].assign(**{KEY: lambda frame: frame[KEY] + 1000})

    sample = model.sample(rows)

    assert sample.dtypes.equals(child.dtypes)
    assert sample[KEY].unique().tolist() == [key for key in rows[KEY] if key in set(sample[KEY])]
    assert sample[KEY].nunique() > len(rows) / 2
    assert sample.groupby(KEY)["date"].is_monotonic_increasing.all()


@pytest.mark.slow
def test_sample_by_count_matches_sample_of_sampled_parents(model, bank_tables):
    parents = model.sample_parents(30, random_state=4)

    assert parents.dtypes.equals(bank_tables[1].dtypes)
    assert parents[KEY].nunique() == 30
    assert_frame_equal(model.sample(30, random_state=4), model.sample(parents, random_state=4))


@pytest.mark.slow
def test_unseen_missing_and_empty_parent_rows_are_accepted(model, bank_tables):
    child, parent = bank_tables
    unusual_parents = (
        parent.head(20).assign(city="Atlantis", age=np.nan, opened=pd.NaT, extra=1).iloc[:, ::-1]
    )

    assert model.sample(unusual_parents).dtypes.equals(child.dtypes)
    assert model.sample(unusual_parents)["date"].between(child["date"].min(), child["date"].max()).all()
    for empty_input in (parent.iloc[:0], 0):
        assert_frame_equal(model.sample(empty_input), child.iloc[:0], check_index_type=False)


def test_time_advances_for_parents_after_training_period(fitted_synthesizer, bank_tables):
    later_parents = bank_tables[1].head(10).assign(opened=pd.Timestamp("2031-01-01"))

    dates = fitted_synthesizer.sample(later_parents).groupby(KEY)["date"]

    assert (dates.min() >= pd.Timestamp("2031-01-01")).all()
    assert dates.nunique().median() > 5


@pytest.mark.slow
def test_length_and_start_may_exceed_training_range(model, model_name, bank_tables):
    length = 300 if model_name == "default" else 20
    sample = model.sample(bank_tables[1].head(3), length=length, start="2030-05-17").groupby(KEY)["date"]

    assert sample.size().tolist() == [length] * 3
    assert (sample.first() == pd.Timestamp("2030-05-17")).all()
    assert sample.is_monotonic_increasing.all()


@pytest.mark.slow
def test_series_get_new_keys_without_parent_table(short_bank, make_estimator):
    synthesizer = make_estimator().fit(short_bank[0], key=KEY)

    assert synthesizer.sample(12)[KEY].nunique() == 12
    assert synthesizer.sample(pd.DataFrame({KEY: [7, 3]}))[KEY].unique().tolist() == [7, 3]


@pytest.mark.slow
def test_rows_are_independent_without_key(bank_tables, make_estimator):
    table = bank_tables[1].drop(columns=KEY)
    synthesizer = make_estimator().fit(table)

    assert synthesizer.sample(50).dtypes.equals(table.dtypes)
    assert len(synthesizer.sample(50)) == 50
    with pytest.raises(ValueError, match="no parents"):
        synthesizer.sample_parents(5)
    with pytest.raises(ValueError, match="independent rows"):
        synthesizer.sample(5, length=2)


@pytest.mark.slow
def test_fit_is_reproducible_and_preserves_global_rng_and_inputs(short_bank, make_estimator):
    def get_global_state():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002

    state = get_global_state()
    inputs = copy.deepcopy(short_bank)
    first, second, unseeded = (
        make_estimator(device="cpu", random_state=seed).fit(*short_bank, key=KEY) for seed in (1, 1, None)
    )

    assert_frame_equal(first.sample(10), second.sample(10))
    assert not first.sample(10).equals(first.sample(10, random_state=2))
    assert not unseeded.sample(10).equals(unseeded.sample(10))
    assert get_global_state() == state
    assert all(map(pd.DataFrame.equals, short_bank, inputs))


@pytest.mark.slow
def test_series_is_independent_of_batch(model, bank_tables):
    batch_sample = model.sample(bank_tables[1].head(12))
    key = batch_sample[KEY].iloc[-1]

    single_sample = model.sample(bank_tables[1][bank_tables[1][KEY] == key])

    assert_frame_equal(single_sample, batch_sample[batch_sample[KEY] == key].reset_index(drop=True))


@pytest.mark.slow
def test_entities_are_held_out_with_any_batch_size(bank_tables, tiny_preset):
    synthesizer = TabDiTSynthesizer(
        replace(tiny_preset, batch_rows=20_000, training_length=0.001), random_state=0
    )

    assert synthesizer.fit(bank_tables[0], key=KEY).history_["held_out_loss"].notna().all()


@pytest.mark.slow
def test_zero_max_time_trains_each_stage_for_one_step(bank_tables):
    synthesizer = TabDiTSynthesizer(max_time=0).fit(*bank_tables, key=KEY)

    assert set(synthesizer.history_["stage"]) == STAGES["default"]
    assert (synthesizer.history_["step"] == 1).all()
    assert len(synthesizer.sample(5))


def sample_with_guidance(synthesizer, guidance):
    return copy.copy(synthesizer).set_params(guidance=guidance).sample(20)


@pytest.mark.slow
def test_guidance_argument_overrides_preset(fitted_synthesizer):
    guided = copy.deepcopy(fitted_synthesizer)
    guided._models["child"].config = replace(guided._models["child"].config, guidance=STRONG_GUIDANCE)
    unguided_sample = sample_with_guidance(fitted_synthesizer, 1.0)
    guided_sample = sample_with_guidance(fitted_synthesizer, STRONG_GUIDANCE)

    assert not guided_sample.equals(unguided_sample)
    assert_frame_equal(sample_with_guidance(guided, None), guided_sample)
    assert_frame_equal(sample_with_guidance(guided, 1.0), unguided_sample)


@pytest.mark.slow
@pytest.mark.parametrize(("guidance", "is_affected"), [(1.0, False), (STRONG_GUIDANCE, True)])
def test_only_guidance_other_than_one_uses_unconditional_prediction(
    fitted_synthesizer, guidance, is_affected
):
    perturbed = copy.deepcopy(fitted_synthesizer)
    null_embedding = perturbed._models["child"].dit.null_parent_embedding
    with torch.no_grad():
        null_embedding += 10

    is_equal = sample_with_guidance(perturbed, guidance).equals(
        sample_with_guidance(fitted_synthesizer, guidance)
    )

    assert is_equal != is_affected


def interrupt_stage(monkeypatch, stage_number):
    """Raise KeyboardInterrupt after the first step of the one-based `stage_number`."""
    stage_numbers = itertools.count(1)
    train_stage = pipeline.train_stage

    def train_until_interrupt(*arguments):
        should_interrupt = next(stage_numbers) == stage_number
        for progress in train_stage(*arguments):
            yield progress
            if should_interrupt:
                raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "train_stage", train_until_interrupt)


@pytest.mark.slow
def test_interrupt_in_last_stage_keeps_usable_model(bank_tables, tiny_preset, monkeypatch):
    interrupt_stage(monkeypatch, STAGE_COUNT)

    with pytest.warns(UserWarning, match="interrupted"):
        synthesizer = TabDiTSynthesizer(tiny_preset, random_state=0).fit(*bank_tables, key=KEY)

    assert len(synthesizer.sample(5))


@pytest.mark.slow
def test_early_interrupt_or_invalid_input_leaves_estimator_unchanged(
    fitted_synthesizer, bank_tables, monkeypatch
):
    interrupt_stage(monkeypatch, STAGE_COUNT - 1)
    synthesizer = copy.deepcopy(fitted_synthesizer)

    with pytest.raises(KeyboardInterrupt):
        synthesizer.fit(bank_tables[0].drop(columns="payee"), bank_tables[1], key=KEY)
    with pytest.raises(ValueError, match="clinet_id"):
        synthesizer.fit(*bank_tables, key="clinet_id")

    assert_frame_equal(synthesizer.sample(5), fitted_synthesizer.sample(5))


@pytest.mark.parametrize(("verbose", "is_shown"), [(True, True), (False, False), ("auto", False)])
def test_progress_bar_follows_verbose(bank_tables, tiny_preset, verbose, is_shown, capsys):
    TabDiTSynthesizer(tiny_preset, verbose=verbose).fit(bank_tables[1])

    assert ("100%" in capsys.readouterr().err) == is_shown


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("preset", "large"),
        ("preset", pd.DataFrame({"x": [1]})),
        ("max_time", -1),
        ("max_time", "60"),
        ("guidance", np.nan),
        ("sampling_steps", 0),
        ("min_entities", 2.5),
        ("column_types", ["city"]),
        ("rules", "all"),
        ("device", "abacus"),
        ("verbose", "yes"),
        ("random_state", -1),
    ],
)
def test_invalid_argument_is_named_in_error(bank_tables, argument, value):
    with pytest.raises((TypeError, ValueError), match=argument):
        TabDiTSynthesizer(**{argument: value}).fit(*bank_tables, key=KEY)


@pytest.mark.parametrize(
    "arguments",
    [
        {"width": 0},
        {"dropout": 1.0},
        {"handover": 2},
        {"dit_heads": 5},
        {"numbers": "roman"},
        {"diffusion": "ddpm"},
        {"decoder": "transformer"},
        {"vae_heads": 5, "encoder": "transformer"},
    ],
)
def test_invalid_config_field_is_named_in_error(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Config(**arguments)


@pytest.mark.parametrize(("n", "length"), [(-1, None), (10**12, None), (2.5, None), (3, 0), (10**6, 10**6)])
def test_invalid_sample_size_raises(fitted_synthesizer, n, length):
    with pytest.raises((TypeError, ValueError), match=r"must be|at most"):
        fitted_synthesizer.sample(n, length=length)


@pytest.mark.slow
def test_metrics_and_datasets_do_not_import_torch():
    code = (
        "import sys; from tabdit import datasets, metrics, model_selection; sys.exit('torch' in sys.modules)"
    )

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
def test_time_advances_from_start_before_training_period(bank_tables, tiny_preset):
    synthesizer = TabDiTSynthesizer(tiny_preset, random_state=0).fit(bank_tables[0], key=KEY)

    dates = synthesizer.sample(3, length=10, start="1990-05-17")["date"]

    # No real time delta is longer than a month or two.
    assert dates.max() < pd.Timestamp("1993-01-01")
