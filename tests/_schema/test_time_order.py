import numpy as np
import pandas as pd
import pytest

from tests._codecs.round_trips import infer_stored_schema, round_trip_table


def make_rng(seed=0):
    return np.random.default_rng(seed)


ENTITY_INDICES = np.repeat(np.arange(20), 10)
STEPS = np.tile(np.arange(10), 20)
AMOUNTS = make_rng(1).integers(1, 5000, 200) / 100
START = pd.Timestamp("2024-01-01")


def to_dates(numbers):
    return START + pd.to_timedelta(numbers, "D")


def group_by_entity(values):
    return pd.Series(values).groupby(ENTITY_INDICES)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"step": STEPS, "date": to_dates(STEPS)}, "date"),
        ({"date": to_dates(make_rng().permutation(200))}, "date"),
        ({"due": to_dates(STEPS + make_rng().integers(0, 9, 200)), "booked": to_dates(STEPS)}, "booked"),
        ({"joined": to_dates(ENTITY_INDICES), "date": to_dates(STEPS)}, "date"),
        ({"joined": to_dates(ENTITY_INDICES), "visit": STEPS}, "visit"),
        ({"age": 20 + ENTITY_INDICES + STEPS, "year": 1990 + ENTITY_INDICES + STEPS}, "year"),
        ({"year": 2020 - STEPS}, "year"),
        ({"seconds": (9 - STEPS) / 4}, "seconds"),
        ({"owed": 9000 + ENTITY_INDICES * 1.37 - STEPS * 100}, None),
        ({"left": 30 - STEPS, "cycle": STEPS}, "cycle"),
        ({"row": np.arange(200), "hour": STEPS}, "hour"),
        ({"seconds": group_by_entity(make_rng().random(200)).cumsum()}, "seconds"),
        ({"row": np.arange(200)}, None),
        ({"row": np.cumsum(make_rng().integers(1, 900, 200))}, None),
        ({"total": group_by_entity(AMOUNTS).cumsum()}, None),
        ({"owed": 900 - group_by_entity(make_rng().random(200)).cumsum()}, None),
        ({"churned": (STEPS > 6).astype(int)}, None),
        ({}, None),
    ],
)
def test_time_column_is_detected(columns, expected):
    schema, _ = infer_stored_schema(pd.DataFrame({"id": ENTITY_INDICES, "amount": AMOUNTS, **columns}))
    assert schema.child.time_label == expected


def test_row_number_is_the_time_of_a_single_series():
    schema, _ = infer_stored_schema(pd.DataFrame({"id": 1, "step": np.arange(200), "amount": AMOUNTS}))
    assert schema.child.time_label == "step"


def test_without_a_key_rows_are_independent_unless_the_time_is_named():
    table = pd.DataFrame({"date": to_dates(np.arange(200)), "amount": AMOUNTS})
    schema, encoded = infer_stored_schema(table, key=None)
    assert (schema.child.is_series, schema.child.time_column, encoded.lengths.tolist()) == (
        False,
        None,
        [1] * 200,
    )
    schema, encoded = infer_stored_schema(table[::-1], key=None, time="date")
    assert (schema.child.is_series, schema.child.time_column, encoded.lengths.tolist()) == (True, 0, [200])
    pd.testing.assert_frame_equal(round_trip_table(table[::-1], key=None, time="date"), table)


def test_newest_first_series_are_reversed_with_their_ties():
    child = pd.DataFrame(
        {"id": ENTITY_INDICES, "date": to_dates(STEPS // 3 * (ENTITY_INDICES > 0)), "amount": AMOUNTS}
    )
    parent = pd.DataFrame({"id": range(20)})
    pd.testing.assert_frame_equal(round_trip_table(child[::-1], parent), child)
    only_one = pd.concat([child[ENTITY_INDICES != 5], child[ENTITY_INDICES == 5][::-1]])
    pd.testing.assert_frame_equal(round_trip_table(only_one, parent), child)


def test_shuffled_rows_are_sorted_unless_time_is_none():
    child = pd.DataFrame({"id": ENTITY_INDICES, "date": to_dates(STEPS), "amount": AMOUNTS})
    shuffled = child.sample(frac=1, random_state=0)
    parent = pd.DataFrame({"id": range(20)})
    pd.testing.assert_frame_equal(round_trip_table(shuffled, parent), child)
    grouped = shuffled.sort_values("id", kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(round_trip_table(shuffled, parent, time=None), grouped)


def test_row_without_time_stays_after_its_predecessor():
    child = pd.DataFrame({"id": 1, "date": to_dates([None, 5, None, 2, 9, None]), "row": range(6)})
    assert round_trip_table(child)["row"].tolist() == [0, 3, 1, 2, 4, 5]


def test_sentinel_date_in_time_column_sorts_last():
    child = pd.DataFrame({"id": 1, "date": ["2024-01-01", "9999-12-31", "2024-01-03", "2024-01-04"]})
    assert round_trip_table(child)["date"].tolist() == sorted(child["date"])
