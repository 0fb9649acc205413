"""Detection of a numeric time by which the rows are not sorted."""

import numpy as np
import pandas as pd
import pytest

from tests._codecs.round_trips import infer_stored_schema

SERIES_COUNT = 60
LENGTH = 12


def make_table(**columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(range(SERIES_COUNT), LENGTH)})
    table["sales"] = rng.integers(1, 900, len(table))
    table["rating"] = rng.integers(1, 6, len(table))
    return table.assign(**{label: np.ravel(values) for label, values in columns.items()})


def draw_sorted_integers(low, high):
    return np.sort(np.random.default_rng(1).integers(low, high, (SERIES_COUNT, LENGTH)))


@pytest.mark.parametrize(
    ("label", "times"),
    [
        ("jahr", np.tile(range(2010, 2010 + LENGTH), SERIES_COUNT)),
        ("k", np.tile(np.arange(LENGTH) / 4, SERIES_COUNT)),
        ("season", np.arange(1950, 1950 + SERIES_COUNT)[:, None] + np.arange(LENGTH)),
        ("day", draw_sorted_integers(0, 700)),
        ("event_time", draw_sorted_integers(1_600_000_000, 1_700_000_000)),
    ],
)
def test_shuffled_rows_give_the_sorted_series(label, times):
    table = make_table(**{label: times})
    schema, encoded = infer_stored_schema(table.sample(frac=1, random_state=0))
    assert schema.child.time_label == label
    entity_times = encoded.cells[:, schema.child.time_column].reshape(SERIES_COUNT, LENGTH)
    assert (np.diff(entity_times) >= 0).all()


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_unordered_quantities_are_not_the_time(is_shuffled):
    rng = np.random.default_rng(2)
    shape = SERIES_COUNT * LENGTH
    table = make_table(
        response_time=rng.integers(200, 3000, shape), release_year=rng.integers(1950, 2020, shape)
    )
    schema, _ = infer_stored_schema(table.sample(frac=1, random_state=0) if is_shuffled else table)
    assert schema.child.time_label is None


def test_permutation_in_presentation_order_is_not_the_time():
    questions = np.random.default_rng(3).permuted(np.tile(np.arange(LENGTH), (SERIES_COUNT, 1)), axis=1)
    schema, _ = infer_stored_schema(make_table(question=questions))
    assert schema.child.time_label is None
