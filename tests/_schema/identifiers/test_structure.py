"""Surrogate identifiers relate to the key, the time and the other columns as the real ones do."""

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._data import subsampling
from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import generate_entities
from tests._codecs.round_trips import infer_stored_schema

ENTITY_COUNT = 100
LENGTH = 12


@pytest.fixture
def child():
    rng = np.random.default_rng(0)
    days = np.sort(rng.integers(0, 700, (ENTITY_COUNT, LENGTH)), axis=1).ravel()
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(ENTITY_COUNT) + 1001, LENGTH),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "kind": rng.choice(["rent", "card"], len(days)),
        }
    )


@pytest.fixture(params=[10**6, 800], ids=["in memory", "out of core"], autouse=True)
def limit_rows_in_memory(request, monkeypatch):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", request.param)


def decode_in_two_batches(child):
    """Return the training cells as a sample, which must not depend on the batches."""
    schema, _ = infer_stored_schema(child)
    cells = np.column_stack([codec.encode(child[codec.name]) for codec in schema.child.codecs])
    parents = generate_entities(schema, ENTITY_COUNT, 0)
    lengths = np.full(ENTITY_COUNT, LENGTH)
    sample = decode_child_table(schema, parents, lengths, cells, 0)
    first_row = 40 * LENGTH
    batch = decode_child_table(
        schema, parents[40:], lengths[40:], cells[first_row:], 0, first_entity=40, first_row=first_row
    )
    assert batch.x.tolist() == sample.x[first_row:].tolist()
    assert not sample.x.isin(child.x).any()
    assert sample.x.dtype == child.x.dtype
    return sample


def test_identifier_recurs_in_the_rows_of_one_category(child):
    rng = np.random.default_rng(1)
    landlords = np.repeat(rng.integers(10**11, 10**12, ENTITY_COUNT), LENGTH)
    numbers = np.where(child.kind == "rent", landlords, rng.integers(10**11, 10**12, len(child)))
    sample = decode_in_two_batches(child.assign(x=[f"NL{number}" for number in numbers]))
    assert (sample[sample.kind == "rent"].groupby("id").x.nunique() == 1).all()
    assert sample.x.nunique() == len(set(numbers))


@pytest.mark.parametrize("limit_rows_in_memory", [10**6], indirect=True)
def test_interleaved_identifiers_stay_interleaved(child):
    """A subsample of this small table would cut the series, and so underestimate how often values recur."""
    rng = np.random.default_rng(1)
    accounts = rng.integers(10**11, 10**12, (ENTITY_COUNT, 3))
    child["x"] = [f"NL{accounts[row // LENGTH, rng.integers(3)]}" for row in range(len(child))]
    sample = decode_in_two_batches(child)
    assert sample.x.nunique() == pytest.approx(child.x.nunique(), rel=0.15)
    assert sample.x.eq(sample.x.shift()).mean() == pytest.approx(child.x.eq(child.x.shift()).mean(), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("template", ["ORD-{}-{:03}", "{:06}_{}"])
def test_identifier_contains_its_key(child, template):
    counters = child.groupby("id").cumcount() + 1
    sample = decode_in_two_batches(child.assign(x=list(map(template.format, child.id, counters))))
    assert sample.x.tolist() == list(map(template.format, sample.id, counters))


@pytest.mark.parametrize("limit_rows_in_memory", [10**6], indirect=True)
def test_forecast_continues_the_counter_after_the_key(child, tiny_preset):
    child["x"] = list(map("ORD-{}-{:03}".format, child.id, child.groupby("id").cumcount() + 1))
    synthesizer = TabDiTSynthesizer(tiny_preset, random_state=0).fit(child, key="id")
    assert set(synthesizer.forecast(child[:LENGTH], horizon=2).x) == {"ORD-1001-013", "ORD-1001-014"}


@pytest.mark.parametrize("convert", [int, "ORD{}".format], ids=["integer", "text"])
def test_identifier_rises_with_time_across_entities(child, convert):
    child["x"] = (child.date.rank(method="first").astype(int) + 50_000).map(convert)
    sample = decode_in_two_batches(child)
    numbers = sample.x.astype(str).str.removeprefix("ORD").astype(int)
    assert numbers.is_unique
    assert sample.date[numbers.argsort()].is_monotonic_increasing
