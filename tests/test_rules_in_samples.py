"""Rules hold by construction: samples of a barely trained model satisfy them."""

import numpy as np
import pandas as pd
import pytest

from tabdit import Config, TabDiTSynthesizer
from tests._rules.cases import EXACT_CASE_FACTORIES, make_batting_case, make_inexact_case, make_invoices_case


def fit_case(case, **options):
    synthesizer = TabDiTSynthesizer(**{"max_time": 1, "random_state": 0, "verbose": False} | options)
    return synthesizer.fit(case.child, case.parent, key=case.key)


def measure_satisfaction_rates(case, synthesizer, entity_count=200):
    if case.parent is None:
        return case.compute_satisfaction_rates(synthesizer.sample(entity_count * 10))
    parents = synthesizer.sample_parents(entity_count)
    return case.compute_satisfaction_rates(synthesizer.sample(parents), parents)


@pytest.mark.parametrize("make_case", EXACT_CASE_FACTORIES)
def test_samples_satisfy_every_listed_rule_before_and_after_loading(make_case, tmp_path):
    case = make_case()
    fitted_synthesizer = fit_case(case)
    fitted_synthesizer.save(tmp_path / "model.tabdit")
    for synthesizer in (fitted_synthesizer, TabDiTSynthesizer.load(tmp_path / "model.tabdit")):
        assert sorted(synthesizer.rules_) == sorted(case.checks)
        assert measure_satisfaction_rates(case, synthesizer) == dict.fromkeys(case.checks, 1)


@pytest.mark.slow
def test_inexact_rule_keeps_its_satisfaction_rate():
    case = make_inexact_case()
    config = Config(handover=0, foresight=False, batch_rows=256)
    rates = measure_satisfaction_rates(case, fit_case(case, preset=config, max_time=None))
    assert rates == pytest.approx(dict.fromkeys(case.checks, 0.97), abs=0.02)


def test_bounded_values_have_no_point_mass_at_the_bound():
    case = make_batting_case()
    sample = fit_case(case).sample(case.parent).dropna()
    # Clipping independent samples would make about a quarter of these equal; under 2% of real ones are.
    assert (sample.hits == sample.at_bats).mean() < 0.08


def test_only_requested_rules_are_enforced():
    case = make_invoices_case()
    requested_rule = "country is fixed by city"
    synthesizer = fit_case(case, rules=[requested_rule])
    rates = measure_satisfaction_rates(case, synthesizer)
    assert synthesizer.rules_ == [requested_rule]
    assert rates.pop(requested_rule) == 1
    assert max(rates.values()) < 0.5


def test_rules_none_disables_discovery():
    assert fit_case(make_invoices_case(), rules=None).rules_ == []


@pytest.mark.slow
@pytest.mark.parametrize("ddof", [0, 1, None])
def test_samples_are_standardized_only_if_every_real_series_is(ddof, tiny_preset):
    rng = np.random.default_rng(0)
    child = pd.DataFrame({"id": np.repeat(range(30), rng.integers(10, 40, 30))})
    child["mv"] = rng.normal(size=len(child))
    if ddof is not None:
        child["mv"] = child.groupby("id")["mv"].transform(lambda mv: (mv - mv.mean()) / mv.std(ddof=ddof))
    expected = [] if ddof is None else ["mv is standardised within a series"]

    for rules in ("auto", expected):
        synthesizer = TabDiTSynthesizer(tiny_preset, rules=rules, random_state=0).fit(
            child.round(4), key="id"
        )
        signals = synthesizer.sample(20).groupby("id")["mv"]

        assert synthesizer.rules_ == expected
        error = max(signals.mean().abs().max(), (signals.std(ddof=ddof or 0) - 1).abs().max())
        assert (error < 1e-3) == bool(expected)


@pytest.mark.slow
def test_rarely_negative_running_total_stays_rarely_negative(tiny_preset):
    rng = np.random.default_rng(0)
    rows = []
    for client in range(100):
        balance = 0
        for _ in range(40):
            amount = int(rng.integers(-300, 200))
            amount = abs(amount) if balance + amount < 0 and rng.random() > 0.02 else amount
            balance += amount
            rows.append((client, amount, balance))
    child = pd.DataFrame(rows, columns=["id", "amount", "balance"])

    sample = TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="id").sample(200)

    assert 0 < (sample["balance"] < 0).mean() < 2 * (child["balance"] < 0).mean()
    assert sample["balance"].equals(sample.groupby("id")["amount"].cumsum())


def test_times_have_no_point_mass_at_the_upper_bound(tiny_preset):
    rng = np.random.default_rng(0)
    days = np.sort(rng.integers(0, 365, (100, 30)), axis=1).ravel()
    child = pd.DataFrame({"id": np.repeat(range(100), 30), "on": pd.to_datetime(days, unit="D")})

    sample = TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="id").sample(300)

    assert sample["on"].max() <= child["on"].max()
    assert (sample["on"] >= child["on"].max() - pd.Timedelta(days=3)).mean() < 2 * 4 / 365


@pytest.mark.parametrize(
    "rules", ["auto", ["edition is fixed by code", "edition is constant within a series"]]
)
def test_a_series_constant_that_a_varying_column_fixes_keeps_both_rules(tiny_preset, rules):
    rng = np.random.default_rng(0)
    visits = np.arange(120).repeat(6)
    editions = rng.choice(["old", "new"], 120)[visits]
    codes = [
        f"{edition} {letter}"
        for edition, letter in zip(editions, rng.choice(list("abcdefgh"), len(visits)), strict=True)
    ]
    diagnoses = pd.DataFrame({"visit": visits, "code": codes, "edition": editions})
    syn = TabDiTSynthesizer(tiny_preset, rules=rules, random_state=0).fit(diagnoses, key="visit")

    sample = syn.sample(40)

    assert set(syn.rules_) == {"edition is fixed by code", "edition is constant within a series"}
    assert (sample.groupby("visit")["edition"].nunique() == 1).all()
    assert (sample["code"].str[:3] == sample["edition"]).all()
