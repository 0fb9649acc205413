"""`impute` on small tables uses real dependence and reveals nothing of the training rows beyond it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from tabdit import TabDiTSynthesizer
from tabdit._nn.imputer.network import MaskedImputer
from tabdit._training import pipeline


@pytest.fixture
def fit_imputer(monkeypatch):
    """Return a function that fits with the default settings, and skips all stages but the imputer's."""
    make_stages = pipeline.make_stages

    def make_imputer_stages(model, *arguments):
        stages = make_stages(model, *arguments)
        return [stage for stage in stages if isinstance(stage.module, MaskedImputer)]

    monkeypatch.setattr(pipeline, "make_stages", make_imputer_stages)
    return TabDiTSynthesizer(random_state=0, verbose=False).fit


def make_table(values):
    return pd.DataFrame((50 + 10 * values).round(1)).add_prefix("x")


def impute_column(syn, table, column, is_masked=True, parent=None):
    masked = table.assign(**{column: table[column].mask(np.broadcast_to(is_masked, len(table)))})
    return syn.impute(masked, parent, method="mean")[column]


@pytest.mark.slow
def test_independent_columns_get_one_value_and_dependent_ones_are_predicted(fit_imputer, tmp_path):
    values = np.random.default_rng(0).normal(size=(600, 12))
    values[:, 1] = 0.9 * values[:, 0] + 0.44 * values[:, 1]
    table = make_table(values)
    is_member = table.index < 100
    fit_imputer(table[is_member]).save(tmp_path / "model.tabdit")
    syn = TabDiTSynthesizer.load(tmp_path / "model.tabdit")

    imputed = pd.DataFrame({column: impute_column(syn, table, column) for column in table})

    assert (imputed.iloc[:, 2:].nunique() == 1).all()
    # The true regression has an R² of 0.81, and the column mean one of 0.
    assert r2_score(table.x1[~is_member], imputed.x1[~is_member]) > 0.5
    scores = ((imputed - imputed.mean()) / (imputed.std() + 1e-3) * (table - 50)).sum(axis=1)
    assert roc_auc_score(is_member, scores) <= 0.6


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_short_series_use_other_rows_and_the_parent_only_where_they_are_informative(fit_imputer, seed):
    rng = np.random.default_rng(seed)
    keys = np.repeat(np.arange(200), 4)
    parent_values = rng.normal(size=(200, 3))
    values = rng.normal(size=(800, 5))
    values[:, 0] = rng.normal(size=200)[keys] + 0.3 * values[:, 0]
    values[:, 1] = parent_values[keys, 0] + 0.3 * values[:, 1]
    child = make_table(values).assign(id=keys)
    parent = make_table(parent_values).add_prefix("parent_").assign(id=np.arange(200))
    syn = fit_imputer(child[keys < 60], parent[:60], key="id")
    is_second_row = child.index % 4 == 1
    is_test_row = is_second_row & (keys >= 60)

    from_neighbors = impute_column(syn, child, "x0", is_second_row, parent)
    from_parent = impute_column(syn, child, "x1", parent=parent)
    independent = impute_column(syn, child, "x2", is_second_row, parent)

    assert r2_score(child.x0[is_test_row], from_neighbors[is_test_row]) > 0.6
    assert r2_score(child.x1[is_test_row], from_parent[is_test_row]) > 0.4
    assert independent[is_second_row].nunique() == 1
