import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tabdit import metrics
from tabdit.metrics import detection_accuracy, detection_score
from tabdit.metrics._comparison import REAL, SYNTHETIC
from tabdit.metrics._inputs import build_comparison


def get_side_values(data, name, side):
    (column,) = (column for column in data.columns if column.name == name)
    return column.values[data.row_sides == side]


def make_dated_series(days):
    """Return 12 interleaved series on `days`. The column `row` is each row's position in the input."""
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.repeat(days, 12), unit="D")
    return pd.DataFrame(
        {"id": np.tile(np.arange(12), len(days)), "date": dates, "row": np.repeat(range(len(days)), 12)}
    )


@pytest.mark.parametrize(
    ("real_days", "synthetic_days", "real_rows", "synthetic_rows"),
    [
        ([2, 0, 1, 3], [2, 0, 1, 3], [1, 2, 0, 3], [0, 1, 2, 3]),
        ([2, 1, 1, 0], [2, 1, 1, 0], [3, 2, 1, 0], [3, 2, 1, 0]),
        ([2, 1, 1, 0], [0, 1, 1, 2], [3, 2, 1, 0], [0, 1, 2, 3]),
        ([0, 1, 1, 2], [2, 1, 1, 0], [0, 1, 2, 3], [0, 1, 2, 3]),
    ],
    ids=["only real is sorted", "both newest first", "real newest first", "synthetic newest first"],
)
def test_rows_are_ordered_by_real_sort_direction(real_days, synthetic_days, real_rows, synthetic_rows):
    data = build_comparison(make_dated_series(real_days), make_dated_series(synthetic_days), "id", "auto")
    assert data.time_label == "date"
    assert get_side_values(data, "row", REAL).tolist() == real_rows * 12
    assert get_side_values(data, "row", SYNTHETIC).tolist() == synthetic_rows * 12


def test_time_none_keeps_the_order():
    table = make_dated_series([2, 0, 1])
    assert get_side_values(build_comparison(table, table, "id", None), "row", REAL).tolist() == [0, 1, 2] * 12


def test_encoding_is_independent_of_dtype_and_column_order():
    real = pd.DataFrame(
        {
            "single": np.float32([0.1, 2.7, np.nan]),
            "money": [Decimal("1.10"), Decimal("2.25"), None],
            "flag": [True, False, True],
            "shop": pd.Categorical(["a", "b", None]),
            "when": pd.to_datetime(["2024-03-01 12:00", None, "2024-07-01 06:00"]).tz_localize("Europe/Rome"),
            "wait": pd.to_timedelta([12, 36, None], unit="h"),
        }
    ).loc[[0, 1, 2] * 6]
    synthetic = real.astype({"single": float, "money": float, "flag": "boolean", "shop": object}).iloc[
        :, ::-1
    ]
    data = build_comparison(real, pl.from_pandas(synthetic), None, "auto")
    for name in real:
        np.testing.assert_array_equal(
            get_side_values(data, name, REAL), get_side_values(data, name, SYNTHETIC)
        )
    np.testing.assert_array_equal(get_side_values(data, "single", REAL)[:3], [0.1, 2.7, np.nan])
    np.testing.assert_array_equal(get_side_values(data, "wait", REAL)[:3], [0.5, 1.5, np.nan])
    np.testing.assert_array_equal(get_side_values(data, "when", REAL)[:3] % 1, [0.5, np.nan, 0.25])


def test_dates_and_numbers_stored_as_text_are_parsed():
    real = pd.DataFrame({"day": [f"1970-01-{day:02}" for day in range(1, 29)]})
    real["price"] = [f"{cents / 100:.2f}" for cents in range(100, 800, 25)]
    data = build_comparison(real, real.iloc[::-1], None, "auto")
    np.testing.assert_array_equal(get_side_values(data, "day", SYNTHETIC), np.arange(28)[::-1])
    np.testing.assert_allclose(get_side_values(data, "price", REAL), np.arange(1, 8, 0.25))


@pytest.mark.parametrize(("declared", "expected_days"), [("day_first", [1, 2]), ("month_first", [31, 59])])
def test_column_types_resolve_ambiguous_dates(declared, expected_days):
    table = pd.DataFrame({"date": ["02/01/1970", "03/01/1970"] * 10})
    data = build_comparison(table, table, None, None, column_types={"date": declared})
    assert get_side_values(data, "date", SYNTHETIC)[:2].tolist() == expected_days


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        (metrics.detection_score, {}),
        (metrics.detection_accuracy, {}),
        (metrics.row_detection_score, {}),
        (metrics.efficacy_score, {"target": "x"}),
        (metrics.novelty_score, {"holdout": pd.DataFrame({"x": range(20, 40)})}),
        (metrics.membership_score, {"holdout": pd.DataFrame({"x": range(20, 40)})}),
        (metrics.dcr_score, {"holdout": pd.DataFrame({"x": range(20, 40)})}),
        (metrics.report, {}),
    ],
)
def test_every_metric_applies_column_types(metric, options):
    table = pd.DataFrame({"x": range(20)})
    with pytest.raises(ValueError, match="only keys and identifiers"):
        metric(table, table, column_types={"x": "identifier"}, **options)


def test_infinite_and_huge_numbers_differ_from_missing_ones():
    real = pd.DataFrame({"x": [1.5, 1e300, -np.inf, np.inf] * 20})
    assert detection_score(real, real.replace([np.inf, -np.inf], np.nan), random_state=0) == pytest.approx(
        0.5, abs=0.1
    )


def test_personal_values_are_pooled_and_public_categories_are_compared():
    real = pd.DataFrame({"payee": ["grocer", "grocer", "cafe", "Maria Smith", "James Miller"] * 20})
    synthetic = real.replace({"Maria Smith": "Tavo Dorune", "James Miller": "Nerim Pelika"})
    data = build_comparison(real, synthetic, None, None)
    assert data.columns[0].labels == ("grocer", "cafe", "(rare or unknown)")
    for side in (REAL, SYNTHETIC):
        assert get_side_values(data, "payee", side).tolist() == [0, 0, 1, 2, 2] * 20


def test_composite_key_groups_series(real):
    child = real.child.assign(branch=real.child["client_id"] % 7, client_id=real.child["client_id"] // 7)
    data = build_comparison(child, child, ["branch", "client_id"], "auto")
    assert data.lengths.tolist() == real.child.groupby("client_id").size().tolist() * 2


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (
            lambda table: table.rename(columns={"amount": "sum"}),
            "'synthetic' lacks 'amount' and also has 'sum'",
        ),
        (lambda table: table.iloc[:0], "'synthetic' is empty"),
        (lambda table: table[table["client_id"] <= 3], "'synthetic' has rows of . entities, too few"),
        (lambda table: table.drop(columns="client_id"), "'synthetic' has no key column 'client_id'"),
        (
            lambda table: table.assign(client_id=table["client_id"] + 1000),
            "not in table 'parent'.*`synthetic_parent`",
        ),
        (
            lambda table: table.assign(amount="much"),
            "'amount' of table 'synthetic' holds.*'much'.*to_numeric",
        ),
        (lambda table: table.assign(date=3), "'date' of table 'synthetic' holds.*to_datetime"),
    ],
)
def test_invalid_sample_raises(real, corrupt_table, message):
    with pytest.raises(ValueError, match=message):
        detection_score(real.child, corrupt_table(real.child), key="client_id", parent=real.parent)


def test_invalid_arguments_raise(real):
    child, parent = real
    with pytest.raises(TypeError, match="'real' must be"):
        detection_score(child.to_numpy(), child)
    for table, options, message in [
        (child, {"synthetic_parent": parent}, "Pass `parent` too"),
        (child, {"parent": parent, "synthetic_parent": parent.drop(columns="age")}, "lacks 'age'"),
        (child, {"time": "day"}, "no time column 'day'"),
        (child[["client_id"]], {}, "only keys and identifiers"),
    ]:
        with pytest.raises(ValueError, match=message):
            detection_score(table, table, key="client_id", **options)


@pytest.mark.slow
def test_slow_imports_are_lazy():
    code = (
        "import sys, tabdit.datasets, tabdit.metrics, tabdit.model_selection, tabdit.plot;"
        "print(*{'torch', 'catboost', 'tsfresh'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert process.stdout == "\n"


def test_encoding_is_independent_of_time_zone_and_category_dtype():
    real = pd.DataFrame(
        {
            "when": pd.date_range("2024-01-01 03:00", periods=20, tz="Asia/Tokyo"),
            "code": pd.Categorical([7, 8] * 10),
        }
    )
    synthetic = real.assign(when=real["when"].dt.tz_convert("UTC"), code=real["code"].astype(str))
    data = build_comparison(real, synthetic, None, None)
    for name in real:
        np.testing.assert_array_equal(
            get_side_values(data, name, SYNTHETIC), get_side_values(data, name, REAL)
        )


def test_times_of_day_are_encoded_in_days():
    table = pd.DataFrame({"at": [dt.time(6), dt.time(18)] * 10})
    assert (
        get_side_values(build_comparison(table, table, None, None), "at", REAL).tolist() == [0.25, 0.75] * 10
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_small_shift_of_large_numbers_is_detected():
    real = pd.DataFrame({"x": 1e11 + 1.5 + np.arange(60) % 9})
    assert detection_score(real, real + 20, random_state=0) < 0.05


def test_paper_detector_accepts_all_missing_values():
    table = pd.DataFrame({"id": np.arange(40) // 2, "x": np.nan})
    assert detection_accuracy(table, table, features="paper", key="id", random_state=0) == 0.5
