"""Out-of-core inference gives the same schema and cells as in-memory inference."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

from tabdit._codecs import categorical
from tabdit._data import entity_index
from tabdit._data.encoded import StoredTable
from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import encode_parents
from tabdit._schema.out_of_core import codec_refinement
from tests._codecs.round_trips import infer_stored_schema
from tests._codecs.strategies import COLUMNS, draw_tables
from tests._schema.out_of_core.cases import make_visits
from tests._schema.test_generated_schemas import assert_same_values, quick_settings


def assert_matches_in_memory(set_memory_limits, child, parent=None, **options):
    schema, in_memory = infer_stored_schema(child, parent, **options)
    set_memory_limits()
    out_of_core_schema, stored = infer_stored_schema(child, parent, **options)

    assert isinstance(stored, StoredTable)
    assert out_of_core_schema == schema
    assert stored.compute_digest() == in_memory.compute_digest()
    np.testing.assert_array_equal(stored.privacy_units, in_memory.privacy_units)
    context = stored.get_context(np.arange(len(child)))
    np.testing.assert_equal(asdict(context), asdict(in_memory.compute_context()))
    return schema


@pytest.mark.slow
@settings(quick_settings, max_examples=30)
@given(draw_tables(min_entities=15))
def test_generated_tables_round_trip_through_a_store(set_memory_limits, case):
    set_memory_limits(rows=len(case.child) // 2 + 4, block_cells=120)
    schema, encoded = infer_stored_schema(
        case.child, case.parent, key=case.key, time=case.time, min_entities=1
    )

    decoded = decode_child_table(
        schema, encode_parents(schema, case.parent), encoded.lengths, encoded.cells, 0
    )
    assert_same_values(decoded, case.child)


@pytest.mark.slow
@pytest.mark.parametrize("name", COLUMNS)
def test_every_type_round_trips_beyond_the_distinct_value_limit(set_memory_limits, name):
    set_memory_limits(rows=150, block_cells=800, distinct_count=32)
    child = pd.DataFrame({"id": np.arange(400) // 4, "x": COLUMNS[name](np.arange(400) * 7 % 100)})

    schema, stored = infer_stored_schema(child, time=None, min_entities=1)

    assert_same_values(
        decode_child_table(schema, encode_parents(schema, child[["id"]]), stored.lengths, stored.cells, 0),
        child,
    )


@pytest.mark.parametrize("order", ["shuffled", "newest first"])
def test_rows_may_come_in_any_order_and_one_series_may_span_many_blocks(set_memory_limits, order):
    child = make_visits(600)
    child.loc[child["id"] >= 200, "id"] = 77_777
    child["date"] += pd.to_timedelta(child.index // 30 * 10, "D")
    child.loc[(child.index % 7 == 0) | child.index.isin(range(2500, 5000)), "price"] = np.nan
    child = child.sample(frac=1, random_state=0) if order == "shuffled" else child[::-1]

    assert_matches_in_memory(set_memory_limits, child, pd.DataFrame({"id": [77_777, *range(210)], "age": 30}))


@pytest.mark.parametrize("options", [{"key": None}, {"key": None, "time": "date"}, {"key": ["shop", "id"]}])
def test_independent_rows_one_series_and_several_keys(set_memory_limits, options):
    assert_matches_in_memory(
        set_memory_limits,
        make_visits(400).assign(date=pd.date_range("2020", periods=4000, freq="h")),
        **options,
    )


def test_categories_are_counted_by_entity_over_all_rows(set_memory_limits):
    child = make_visits()
    child.loc[[15, 2015, 4015, 6015, 8015], "shop"] = "five entities"
    child.loc[child["id"].isin([3, 303, 603, 903]), "shop"] = "four entities"
    child["zip"] = (child["id"] % 200).map("Z{}".format)  # mostly unique in the subsample

    shops, zips = (
        assert_matches_in_memory(set_memory_limits, child).child.metadata[index].labels for index in (1, 3)
    )

    assert shops == ("a", "b", "c", "five entities", "(other)")
    assert len(zips) == 200


def test_single_values_outside_the_subsample_refine_the_grid(set_memory_limits):
    child = make_visits().assign(
        seen=pd.date_range("2020", periods=10_000, freq="h").astype("datetime64[us]")
    )
    child["late"], child["gap"] = np.nan, child["shop"].astype(object)
    child.loc[7777, ["price", "seen", "gap"]] = [500.25, pd.Timestamp("2020-06-01 12:01"), pd.NA]
    child.loc[9000:9059:10, "late"] = 1.5

    assert assert_matches_in_memory(set_memory_limits, child).child.codecs[2].details == "steps of 0.25"


def test_in_few_series_one_incident_is_rare_however_the_rows_are_ordered(set_memory_limits):
    child = make_visits(2, 5000)
    child.loc[3000:3019, "shop"] = "incident"
    child.loc[::1000, "shop"] = "recurring"
    set_memory_limits()

    schema, _ = infer_stored_schema(child.sample(frac=1, random_state=0))

    assert schema.child.metadata[1].labels == ("a", "b", "c", "recurring", "(other)")


@pytest.mark.slow
@pytest.mark.parametrize(
    "real",
    [
        np.random.default_rng(0).permutation(10_000) + 500,
        10**8 + np.random.default_rng(0).choice(9 * 10**8, 10_000, replace=False),
        [f"T{n}" for n in range(10_000)],
        [f"{n:05X}" for n in np.random.default_rng(0).choice(16**5, 10_000, replace=False)],
    ],
)
def test_surrogates_avoid_all_real_identifiers(set_memory_limits, real):
    set_memory_limits()
    schema, _ = infer_stored_schema(make_visits().assign(ticket=real), column_types={"ticket": "identifier"})

    decoded = schema.child.codecs[-1].generate_ids(np.arange(5000), seed=0)

    assert decoded.is_unique
    assert not decoded.isin(real).any()


def test_blank_rows_are_skipped_and_the_index_is_read(set_memory_limits):
    child = make_visits(300)
    child.loc[2500] = np.nan
    set_memory_limits()

    schema, stored = infer_stored_schema(child.set_index(["id", "date"]))

    assert schema.child.time_label == "date"
    assert stored.lengths.tolist() == [10] * 250 + [9] + [10] * 49


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("id", None, "missing in at least 1 row, such as the one at position 9876"),
        ("id", 1000, "at least 1 row with a key that is not in table 'parent', such as id=1000"),
        ("shop", {"a"}, "'shop' of table 'child' holds set objects"),
    ],
)
def test_invalid_row_in_a_late_chunk_raises(set_memory_limits, column, value, message):
    child = make_visits().astype({column: object})
    child.at[9876, column] = value
    set_memory_limits()
    with pytest.raises(ValueError, match=message):
        infer_stored_schema(child, pd.DataFrame({"id": range(1000)}))


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (entity_index, "MAX_SERIES_ROWS", "a series of more than 2 rows, the one with id=0"),
        (categorical, "MAX_CATEGORIES", "'shop' of table 'child' has .*3 values.*limit is 2"),
        (
            codec_refinement,
            "MAX_DISTINCT_CATEGORIES",
            "'shop' of table 'child' has more than 2 distinct values",
        ),
    ],
)
def test_exceeding_a_limit_raises(set_memory_limits, monkeypatch, module, limit, message):
    set_memory_limits()
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(ValueError, match=message):
        infer_stored_schema(make_visits(200))


def test_codes_and_variants_match_in_memory_inference(set_memory_limits):
    rng = np.random.default_rng(0)
    products = rng.choice(rng.integers(100_000, 999_999, 60), 3000)
    kinds = [*rng.choice(["Rent", "Card"], 2990), *["RENT", "card "] * 5]
    child = pd.DataFrame({"id": np.arange(3000) // 3, "product": products, "kind": kinds})

    schema = assert_matches_in_memory(set_memory_limits, child)

    assert [codec.details for codec in schema.child.codecs] == ["60 kept", "2 kept"]


def test_free_text_may_exceed_the_limit_for_categories(set_memory_limits, monkeypatch):
    set_memory_limits()
    monkeypatch.setattr(codec_refinement, "MAX_DISTINCT_CATEGORIES", 100)
    monkeypatch.setattr(codec_refinement, "MAX_CODE_COUNT", 100)
    notes = [f"the parcel {index} arrived late" if index % 4 else "No comment" for index in range(3000)]

    schema, stored = infer_stored_schema(pd.DataFrame({"id": np.arange(3000) // 3, "note": notes}))

    assert schema.child.metadata[0].labels == ("No comment", "(other)")
    assert np.count_nonzero(stored.cells[np.arange(3000)][:, 0] == 0) == 750
