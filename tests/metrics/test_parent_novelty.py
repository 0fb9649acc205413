import numpy as np
import pandas as pd
import pytest

from tabdit import metrics
from tabdit.datasets import make_transactions
from tabdit.metrics._inputs import build_comparison
from tabdit.metrics._parent_novelty import measure_parent_novelty

ROW_COUNT = 400


def make_parents(seed):
    return make_transactions(ROW_COUNT, random_state=seed)[1].drop(columns="client_id")


def make_coarse_parents(seed, cardinalities):
    """Return correlated categorical columns."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(ROW_COUNT, 1)) + rng.normal(0, 0.5, (ROW_COUNT, len(cardinalities)))
    codes = ((latent / 5 + 0.5).clip(0, 0.99) * cardinalities).astype(int)
    return "level " + pd.DataFrame(codes).astype(str)


def make_tables(parent, first_key):
    """Return a child table and `parent` with keys. Only the last 40 parents have children."""
    keys = first_key + np.arange(len(parent))
    values = np.random.default_rng(first_key).normal(size=120)
    return pd.DataFrame({"id": np.repeat(keys[-40:], 3), "x": values}), parent.assign(id=keys)


def measure_parents(parent, synthetic_parent, first_key=1000):
    real, parent = make_tables(parent, 0)
    synthetic, synthetic_parent = make_tables(synthetic_parent, first_key)
    data = build_comparison(real, synthetic, "id", None, parent, synthetic_parent)
    return measure_parent_novelty(data, np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0, 0.05, 0.3, 1])
def test_score_is_the_fraction_of_new_rows(fraction):
    parent = make_parents(0)
    copy_count = int(fraction * ROW_COUNT)
    result = measure_parents(parent, pd.concat([parent[:copy_count], make_parents(1)[copy_count:]]))
    assert result.score.value == pytest.approx(1 - fraction, abs=0.04)
    assert result.has_copies == (fraction > 0)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [["opened"], ["age"], ["city"], ["age", "segment"]])
def test_copies_with_replaced_columns_are_found(labels):
    parent = make_parents(0)
    assert measure_parents(parent, parent.assign(**make_parents(1)[labels])).score.value < 0.1


def test_noisy_copies_are_found():
    rng = np.random.default_rng(0)
    parent = pd.DataFrame(rng.normal(size=(ROW_COUNT, 5)))
    assert measure_parents(parent, parent + rng.normal(0, 0.03, parent.shape)).score.value < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("cardinalities", [(3,), (2, 3), (4, 5, 6), (8, 8, 8, 8)])
@pytest.mark.parametrize("first_key", [0, 1000])
def test_new_coarse_rows_are_not_copies(cardinalities, first_key):
    parent = make_coarse_parents(0, cardinalities)
    new_parent = make_coarse_parents(1, cardinalities)
    independent_parent = pd.DataFrame(np.random.default_rng(0).permuted(new_parent.to_numpy(), axis=0))
    for synthetic_parent in (new_parent, independent_parent):
        result = measure_parents(parent, synthetic_parent, first_key)
        assert (result.status, result.score.value) == ("synthetic", 1)


def test_copied_coarse_table_is_found():
    parent = make_coarse_parents(0, (8, 8, 8, 8))
    assert measure_parents(parent, parent).score.value == pytest.approx(0)


@pytest.fixture
def skip_figures(monkeypatch):
    monkeypatch.setattr("tabdit.metrics._report.figures._render_row_sections", lambda *_: [])


@pytest.mark.slow
@pytest.mark.usefixtures("skip_figures")
@pytest.mark.parametrize("has_holdout_parents", [False, True])
def test_novelty_score_and_verdict_cover_parents(has_holdout_parents):
    real, parent = make_tables(make_parents(0)[:100], 0)
    synthetic, copied_parent = make_tables(make_parents(0)[:100], 1000)
    holdout, holdout_parent = make_tables(make_parents(1)[:40], 2000)
    if has_holdout_parents:
        parent = pd.concat([parent, holdout_parent])
    options = {"key": "id", "parent": parent, "synthetic_parent": copied_parent, "random_state": 0}
    assert metrics.novelty_score(real, synthetic, holdout=holdout, **options) == pytest.approx(0)
    report = metrics.report(real, synthetic, holdout=holdout, **options)
    assert report.verdict.startswith("About 100% of the synthetic parent rows copy real parent rows")
    assert "no sign" not in report.verdict
    assert "against 120 real rows of 100 entities" in report._repr_html_()


@pytest.mark.slow
def test_sample_for_real_parents_has_no_parent_novelty_result():
    real, parent = make_tables(make_parents(0)[:40], 0)
    synthetic = real.assign(x=np.random.default_rng(1).normal(size=len(real)))
    holdout, _ = make_tables(parent, 2000)
    options = {"key": "id", "parent": parent, "holdout": holdout, "random_state": 0}
    verdict = metrics.report(real, synthetic, **options).verdict
    assert "parent rows are the real ones" in verdict
    assert "no sign" not in verdict
    assert "Do not share" not in verdict
    with pytest.warns(UserWarning, match="covers only the series"):
        score = metrics.novelty_score(real, synthetic, synthetic_parent=parent, **options)
    assert score == metrics.novelty_score(real, synthetic, **options)
