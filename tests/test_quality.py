"""A default model learns the known generating process of the simulated transactions."""

import pytest

from tabdit import Config, TabDiTSynthesizer, datasets

KEY = "client_id"


@pytest.mark.slow
def test_short_fit_learns_the_dependencies_of_the_transactions():
    child, parent = datasets.make_transactions(300, random_state=0)
    _, held_out_parent = datasets.make_transactions(200, random_state=1)
    config = Config(batch_rows=512, training_length=0.5, foresight=False)
    synthesizer = TabDiTSynthesizer(config, random_state=0).fit(child, parent, key=KEY)

    sample = synthesizer.sample(held_out_parent).merge(held_out_parent, on=KEY)

    salaries = sample[sample["kind"] == "salary"]
    rents = sample[sample["kind"] == "rent"]
    paydays = salaries["segment"].map({"student": 1, "employee": 25, "retiree": 3})
    # A model with the right marginal distribution of paydays that ignores the parent scores 40%.
    assert (salaries["date"].dt.day == paydays).mean() > 0.7
    assert salaries.groupby("segment")["amount"].median().to_dict() == pytest.approx(
        {"student": 900, "employee": 2800, "retiree": 1600}, rel=0.25
    )
    assert (salaries.groupby(KEY)["amount"].diff().dropna() == 0).mean() > 0.85
    assert (rents.groupby(KEY)["amount"].diff().dropna() == 0).mean() > 0.8
    assert rents["rents"].mean() > 0.9
    assert sample["kind"].value_counts(normalize=True).to_dict() == pytest.approx(
        child["kind"].value_counts(normalize=True).to_dict(), abs=0.04
    )
    assert (sample.groupby(KEY)["amount"].cumsum() - sample["balance"]).abs().max() < 0.005
