"""Parquet files as Spark, polars, pandas and Dask write them are read without changing a value."""

import datetime as dt
import errno
from unittest.mock import Mock

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabdit._data.chunks import open_table

MAX_DATE = dt.datetime(9999, 12, 31)


def write_file(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)


def read_columns(location):
    """Return each column as a list with None for null, after checking that chunked reading agrees."""
    table = open_table(location, "child")
    frame = table.read_all()
    pd.testing.assert_frame_equal(pd.concat(table.iter_chunks()), frame)
    return {name: [None if pd.isna(value) else value for value in frame[name].tolist()] for name in frame}


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_keeps_distant_dates_and_nanoseconds(tmp_path, store_schema):
    valid_to = [dt.datetime(2024, 1, 1, 0, 0, 0, 7), None, MAX_DATE, dt.datetime(1, 1, 1)]
    created = pd.Timestamp("2024-01-01") + pd.to_timedelta([1, 2, 3, 4], unit="ns")
    for index, rows in enumerate([slice(2), slice(2, 4)]):
        table = {"valid_to": valid_to[rows], "created": created[rows]}
        options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
        write_file(tmp_path / f"{index}.parquet", table, **options)

    assert read_columns(tmp_path) == {"valid_to": valid_to, "created": list(created)}


def test_int96_keeps_the_time_zone(tmp_path):
    times = pd.Series([dt.datetime(2024, 1, 1), MAX_DATE]).dt.tz_localize("+02:00")
    write_file(tmp_path / "a.parquet", times.to_frame("time"), use_deprecated_int96_timestamps=True)

    assert list(map(str, read_columns(tmp_path)["time"])) == list(map(str, times))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["00123", "1234"], ["00123", "1234"]),
        (["-10", "-2", "2", "10", "3000000000"], [-10, -2, 2, 10, 3_000_000_000]),
        (["1", "9" * 20], ["1", "9" * 20]),
        (["0.25", "0.5", "2"], [0.25, 0.5, 2.0]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["false", "true"], [False, True]),
        (["2024-02-29", "9999-12-31"], [dt.date(2024, 2, 29), dt.date(9999, 12, 31)]),
        (["2024-02-30"], ["2024-02-30"]),
        (["2024-01-01 10%3A30%3A00"], [pd.Timestamp("2024-01-01 10:30")]),
        (["1", "NULL", "__HIVE_DEFAULT_PARTITION__"], [1, None, None]),
        (["None", "a%2Fb%20%25+%C3%A9=1"], ["None", "a/b %+é=1"]),
        (["__HIVE_DEFAULT_PARTITION__"], [None]),
    ],
)
def test_partition_values_are_typed_and_ordered(tmp_path, texts, expected):
    for index, text in enumerate(texts):
        write_file(tmp_path / f"_key={text}" / "part.parquet", {"x": [str(index)]})

    columns = read_columns(tmp_path)

    assert columns["x"] == list(map(str, range(len(texts))))
    assert list(map(repr, columns["_key"])) == list(map(repr, expected))


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_partition_columns_round_trip(tmp_path, writer):
    frame = pd.DataFrame(
        {
            "code": ["1", "2", None],
            "ratio": [1.0, 2.0, 3.0],
            "flag": [True, False, True],
            "kind": pd.Categorical(["a/b", "c", "c"]),
            "count": pd.array([1, None, 2], "Int64"),
            "day": dt.date(2024, 1, 1),
            "time": pd.Timestamp("2024-01-01 10:00", tz="Europe/Paris"),
            "x": [1, 2, 3],
        }
    )
    frame.to_parquet(tmp_path / "single.parquet")
    if writer == "pandas":
        frame.to_parquet(tmp_path / "table", partition_cols=list(frame)[:-1], index=False)
    else:
        pl.from_pandas(frame).write_parquet(tmp_path / "table", partition_by=list(frame)[:-1])

    actual = read_columns(tmp_path / "table")

    for name, expected in read_columns(tmp_path / "single.parquet").items():
        assert list(map(str, actual[name])) == list(map(str, expected))


def test_files_are_read_in_natural_order_without_metadata_files(tmp_path):
    for index in range(24):
        write_file(tmp_path / f"batch{9 + index // 12}" / f"part.{index % 12}.parquet", {"x": [index]})
    write_file(tmp_path / "_temporary" / "part.0.parquet", {"x": [-1]})
    for name in ("_SUCCESS", ".part.0.parquet.crc", "part.0.parquet.crc", "batch9_$folder$"):
        (tmp_path / name).touch()

    assert read_columns(tmp_path) == {"x": list(range(24))}


def test_paths_and_uris_ignore_partitions_above_them(tmp_path):
    path = tmp_path / "p=a b%20" / "part.parquet"
    write_file(path, {"x": [1]})

    for location in (path, path.parent, path.as_uri(), f"file://{path}", f"file:{path.parent}"):
        assert read_columns(location) == {"x": [1]}
    with pytest.raises(ValueError, match="only local paths"):
        open_table("unsupported://table", "child")


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.Categorical(["a", "b"]), ["c", None]),
        (pd.Categorical([f"a{n}" for n in range(100)]), pd.Categorical([f"b{n}" for n in range(100)])),
        (pd.array([1, None], "Int64"), [0.5, 2.0]),
        (pd.array([1], "Int8"), [1000]),
        ([None, None], ["a", "b"]),
        ([float("nan")], ["a"]),
        ([float("nan")], [True]),
        (pd.array([None], "str"), [2**60 + 1]),
        ([MAX_DATE], pd.to_datetime(["2024-01-01"]).as_unit("ns")),
        ([pd.Timestamp("2024-01-01", tz="Asia/Tokyo")], [pd.Timestamp("2024-01-01", tz="UTC")]),
    ],
)
def test_files_with_different_types_keep_their_values(tmp_path, first, second, step):
    parts = [pd.Series(values) for values in (first, second)][::step]
    for index, part in enumerate(parts):
        part.to_frame("x").to_parquet(tmp_path / f"{index}.parquet")

    assert read_columns(tmp_path) == {"x": [None if pd.isna(x) else x for part in parts for x in part]}


def test_an_index_that_only_later_files_store_is_no_column(tmp_path):
    frame = pd.DataFrame({"x": range(6)})
    frame[:3].to_parquet(tmp_path / "0.parquet")
    frame.iloc[[3, 5, 4]].to_parquet(tmp_path / "1.parquet")

    assert read_columns(tmp_path) == {"x": [0, 1, 2, 3, 5, 4]}


@pytest.mark.parametrize("values", [[MAX_DATE], [2**60 + 1]])
def test_types_without_a_lossless_common_type_are_rejected(tmp_path, values):
    write_file(tmp_path / "0.parquet", {"x": values})
    write_file(tmp_path / "1.parquet", {"x": [0.5]})

    with pytest.raises(ValueError, match=r"Column 'x' of table 'child'.*0\.parquet.*Rewrite"):
        read_columns(tmp_path)


def test_an_unreadable_file_raises_permission_error(tmp_path, monkeypatch):
    write_file(tmp_path / "a.parquet", {"x": [1]})
    # A mock, because file modes do not apply to root.
    monkeypatch.setattr(
        pq, "ParquetFile", Mock(side_effect=PermissionError(errno.EACCES, "Permission denied"))
    )

    with pytest.raises(PermissionError, match=r"'child'.*a\.parquet"):
        read_columns(tmp_path)
