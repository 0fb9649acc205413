"""Checks of synthetic databases that use only pandas, and a fit without training."""

import warnings

import pandas as pd

from tabdit import Config, RelationalSynthesizer

UNTRAINED_PRESET = Config(width=8, memory=8, head_width=8, handover=0, batch_rows=64, training_length=1e-6)


def fit_untrained(tables, primary_keys, foreign_keys, **arguments):
    estimator = RelationalSynthesizer(UNTRAINED_PRESET, random_state=0, **{"rules": None, **arguments})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Table .* fewer than")
        return estimator.fit(tables, primary_keys=primary_keys, foreign_keys=foreign_keys)


def to_list(labels):
    return labels if isinstance(labels, list) else [labels]


def list_keys(table, labels):
    return list(table[to_list(labels)].dropna().itertuples(index=False, name=None))


def assert_valid_database(synthetic, real, keys):
    assert list(synthetic) == list(real)
    for name, table in real.items():
        assert synthetic[name].dtypes.astype(str).to_dict() == table.dtypes.astype(str).to_dict(), name
        assert list(synthetic[name]) == list(table)
    for name, labels in keys["primary_keys"].items():
        assert len(set(list_keys(synthetic[name], labels))) == len(synthetic[name]), name
    for name, labels, parent, *parent_labels in keys["foreign_keys"]:
        references = list_keys(synthetic[name], labels)
        targets = list_keys(
            synthetic[parent], parent_labels[0] if parent_labels else keys["primary_keys"][parent]
        )
        assert set(references) <= set(targets), (name, labels)
        assert len(set(targets)) == len(targets)
        if len(list_keys(real[name], labels)) == len(real[name]):
            assert len(references) == len(synthetic[name]), (name, labels)


def assert_equal_databases(tables, expected_tables):
    assert list(tables) == list(expected_tables)
    for name, table in tables.items():
        pd.testing.assert_frame_equal(table, expected_tables[name])
