import gzip
import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import tabdit
from tabdit import TabDiTSynthesizer
from tabdit._program.queries import FieldQuery
from tests.released.cases import CASES
from tests.released.feature_cases import FEATURE_CASES
from tests.released.recording import compute_network_outputs

# Another processor rounds differently, which can change a draw and the rest of its series.
MIN_MATCHING_FRACTION = 0.85
CASES_BY_FORMAT = {1: CASES, 2: CASES | FEATURE_CASES}


@pytest.fixture(scope="module", params=CASES_BY_FORMAT)
def directory(request):
    return Path(__file__).parent / f"format_{request.param}"


@pytest.fixture(autouse=True)
def disable_bug_fixes(directory, monkeypatch):
    """Undo the fixes that change samples on purpose, so that any other difference fails a test."""
    if directory.name == "format_1":
        # That release showed the decoder 30 April as day 30, though training encodes it as a month end.
        monkeypatch.setattr(FieldQuery, "normalize_codes", lambda _, drawn_codes: drawn_codes)


@pytest.fixture(scope="module")
def syn(directory):
    return TabDiTSynthesizer.load(directory / "bank.tabdit", device="cpu")


@pytest.fixture(scope="module")
def tables(directory):
    return [pd.read_parquet(directory / f"{name}.parquet") for name in ("child", "parent")]


def test_network_outputs_match_the_recorded_outputs(syn, directory, tables):
    recorded = safetensors.torch.load_file(directory / "outputs.safetensors")

    torch.testing.assert_close(compute_network_outputs(syn, *tables), recorded, rtol=1e-4, atol=1e-4)


def test_samples_match_the_recorded_samples(syn, directory, tables):
    child, parent = tables

    samples = [syn.sample(parent, length=12), syn.sample_parents(len(parent))]

    assert syn.rules_ == pd.read_csv(directory / "rules.csv", header=None)[0].tolist()
    for sample, recorded in zip(samples, [child, parent], strict=True):
        matching_rows = sample.astype(recorded.dtypes).merge(recorded.drop_duplicates())
        assert len(matching_rows) >= MIN_MATCHING_FRACTION * len(recorded)


def get_marks(version, case_name):
    """A case that the previous format has too runs mostly the same code, so it is left to the slow tests."""
    return [pytest.mark.slow] if case_name in CASES_BY_FORMAT.get(version - 1, {}) else []


@pytest.mark.parametrize(
    ("directory", "case_name", "make_case"),
    [
        pytest.param(version, name, make_case, id=f"{version}-{name}", marks=get_marks(version, name))
        for version, cases in CASES_BY_FORMAT.items()
        for name, make_case in cases.items()
    ],
    indirect=["directory"],
)
def test_public_calls_match_the_recorded_results(directory, case_name, make_case):
    case = make_case()
    expected = json.loads(gzip.decompress((directory / f"{case_name}.json.gz").read_bytes()))

    syn = tabdit.load(directory / f"{case_name}.tabdit", device="cpu")
    actual = case.describe_results(syn)

    assert type(syn) is type(case.estimator)
    assert actual["rules"] == expected["rules"]
    assert syn.get_params() == case.estimator.get_params() | {"device": "cpu"}
    for call, expected_table in expected["tables"].items():
        actual_table = actual["tables"][call]
        matching_count = (Counter(actual_table["rows"]) & Counter(expected_table["rows"])).total()
        assert actual_table["dtypes"] == expected_table["dtypes"], call
        assert matching_count >= MIN_MATCHING_FRACTION * len(expected_table["rows"]), call
