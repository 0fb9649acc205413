import numpy as np
import pytest

from tabdit._program.cells import MISSING, UNKNOWN, RowContext
from tabdit._program.executor import PRESENCE_FINITE, PRESENCE_MISSING, ColumnStep, Program
from tabdit._program.expressions import Cell, Constant
from tabdit._program.field_encodings import DeltaEncoding, PeriodOffsetEncoding
from tabdit._program.queries import FieldQuery, clip_bounds
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, TimeGrid


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [((0, 99), (10, 20)), ((15, 99), (15, 20)), ((0, 5), (5, 5)), ((30, 40), (30, 30)), ((3, 1), (1, 1))],
)
def test_clip_bounds_intersects_or_returns_the_nearest_bound(bounds, expected):
    assert clip_bounds(*bounds, limits=(10, 20)) == expected


@pytest.mark.parametrize(
    ("unit", "period", "delta_field", "base_time", "time", "expected_codes"),
    [
        ("D", "month", None, "2024-01-31", "2024-02-29", {0: 1, 1: 30}),
        ("D", "month", None, "2023-12-05", "2024-03-05", {0: 3, 1: 4}),
        ("h", "day", 2, "2024-01-01T09", "2024-01-03T07", {0: 2, 1: 7}),
        ("h", "day", 2, "2024-01-01T09", "2024-01-01T14", {0: 0, 2: 5}),
    ],
)
def test_period_offset_encoding_round_trips(unit, period, delta_field, base_time, time, expected_codes):
    grid = TimeGrid("us", MICROSECONDS_PER_DAY if unit == "D" else MICROSECONDS_PER_HOUR)
    encoding = PeriodOffsetEncoding(Constant(0), 0, grid, period, offset_field=1, delta_field=delta_field)
    base = np.array([base_time], f"M8[{unit}]").astype(np.int64)
    cells = np.array([time], f"M8[{unit}]").astype(np.int64)
    all_rows = np.array([True])
    codes = {}

    def record_codes(query):
        if query.is_active:
            assert query.low <= query.observed_codes <= query.high
            codes[query.field] = query.observed_codes.item()
        return query.observed_codes

    query = FieldQuery(0, base, base + 999, is_active=all_rows, is_observed=all_rows, observed_codes=cells)
    assert encoding.resolve_cells(base, query, record_codes) == cells
    assert codes == expected_codes


def make_context():
    """Return one series of three rows, with the values 10, missing and 13."""
    return RowContext(
        row=np.c_[[10, MISSING, 13]],
        previous=np.c_[[UNKNOWN, 10, MISSING]],
        latest=np.c_[[UNKNOWN, 10, 10]],
        parent=np.c_[[7, 7, 7]],
    )


def test_select_rows_selects_from_every_source():
    context = make_context().select_rows(np.array([2]))

    cells = [Cell(0, source).evaluate(context).item() for source in ("row", "previous", "latest", "parent")]
    assert cells == [13, MISSING, 10, 7]


def test_replay_reports_the_codes_of_each_field_and_preserves_the_cells():
    encodings = (DeltaEncoding(Cell(0, "latest"), field=1), DeltaEncoding(Constant(0), field=2))
    program = Program((ColumnStep(0, rules=(), flag_fields=(), presence_field=0, encodings=encodings),))
    context = make_context()
    queries = []

    program.replay(context, queries.append)

    assert {query.field: query.active_observed_codes.tolist() for query in queries} == {
        0: [PRESENCE_FINITE, PRESENCE_MISSING, PRESENCE_FINITE],
        1: [UNKNOWN, UNKNOWN, 3],
        2: [10, UNKNOWN, UNKNOWN],
    }
    np.testing.assert_array_equal(context.row, make_context().row)
