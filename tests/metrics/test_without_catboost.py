import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.dummy import DummyRegressor

from tabdit import metrics, plot


@pytest.fixture(autouse=True)
def block_catboost(monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", None)


@pytest.mark.parametrize("name", ["detection_score", "detection_accuracy", "efficacy_score", "report"])
def test_import_error_precedes_reading_the_tables(name):
    metric = partial(getattr(metrics, name), **({"target": "x"} if name == "efficacy_score" else {}))
    with pytest.raises(ImportError, match=rf"metrics\.{name} .*Python 3\.14.*novelty_score"):
        metric(None, None)


def test_import_error_precedes_sampling():
    estimator_without_sample = DummyRegressor().fit([[0]], [0])
    with pytest.raises(ImportError, match=r"Python 3\.14"):
        metrics.make_scorer(metrics.detection_score)(estimator_without_sample, None)


def test_other_metrics_and_plots_work():
    train, holdout = map(pd.DataFrame, np.random.default_rng(0).normal(size=(2, 60, 3)))
    assert metrics.novelty_score(train, train, holdout=holdout, random_state=0) == pytest.approx(0)
    assert metrics.row_detection_score(train, train + 50, random_state=0) == 0
    ax = plot.column(train, holdout, 0, ax=Figure().subplots())
    assert [patch.get_data().values.sum() for patch in ax.patches] == pytest.approx([1, 1])
