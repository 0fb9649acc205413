"""A boolean value that too few entities have is neither stored nor sampled."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._encoding.spec_builder import build_table_specs
from tabdit._privacy.policy import PrivacyPolicy
from tests._codecs.round_trips import decode_cells, fit_column_codec, infer_stored_schema, round_trip_table


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object, "category"])
@pytest.mark.parametrize("declared_type", [None, "category"])
@pytest.mark.parametrize("rare_value", [True, False])
def test_vocabulary_has_only_the_common_value(dtype, declared_type, rare_value):
    flags = pd.Series([rare_value] * 12 + [not rare_value] * 708, dtype=dtype)
    child = pd.DataFrame({"id": np.arange(720) // 12, "flag": flags})
    column_types = {"flag": declared_type} if declared_type else None
    schema, encoded = infer_stored_schema(child, column_types=column_types)
    _, spec = build_table_specs(schema, encoded, None, PrivacyPolicy(5))["child"]
    vocabulary = spec.fields[0].vocabulary
    decoded = decode_cells(schema.child.codecs[0], [vocabulary.low, vocabulary.high])

    assert decoded.tolist() == [not rare_value] * 2
    assert decoded.dtype.name == flags.dtype.name
    assert len(vocabulary.token_counts) == 1


def test_rare_value_among_few_entities_is_encoded_as_the_common_one():
    table = pd.DataFrame({"flag": [True] + [False] * 6})
    assert round_trip_table(table, key=None)["flag"].tolist() == [False] * 7


def test_two_rare_values_are_both_kept():
    assert fit_column_codec([True, False, True], min_entities=5).metadata.labels == ("False", "True")


def test_only_value_among_missing_ones_is_decoded_as_missing():
    table = pd.DataFrame({"flag": pd.array([True] + [None] * 59, "boolean"), "x": np.arange(60) % 3})
    assert round_trip_table(table, key=None)["flag"].isna().all()


@pytest.mark.parametrize("column_types", [None, {"hiv": "category"}])
def test_rare_value_is_returned_only_where_it_is_observed(column_types, tiny_preset):
    table = pd.DataFrame({"hiv": np.arange(60) == 0, "x": np.arange(60) % 3})
    synthesizer = TabDiTSynthesizer(tiny_preset, column_types=column_types, random_state=0).fit(table)
    sample = synthesizer.sample(2000)
    incomplete = table.astype({"hiv": "boolean"})
    incomplete.loc[30:, "hiv"] = None
    fixed_flags = synthesizer.sample(5, where={"hiv": True})["hiv"]

    assert sample["hiv"].dtype == fixed_flags.dtype == bool
    assert not sample["hiv"].any()
    assert fixed_flags.all()
    pd.testing.assert_series_equal(synthesizer.impute(incomplete)["hiv"], table["hiv"].astype("boolean"))


def test_requested_rule_can_name_the_common_value():
    table = pd.DataFrame({"hiv": np.arange(60) == 0})
    table["x"] = np.where(table["hiv"], 1.5, np.nan)
    schema, encoded = infer_stored_schema(table, key=None)
    _, spec = build_table_specs(schema, encoded, ["x is missing if hiv is False"], PrivacyPolicy(5))["child"]
    assert any(step.rules for step in spec.program.steps)
