"""Parquet files and Arrow tables give what the same DataFrame gives."""

import errno
import tempfile
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._data import store
from tests._schema.out_of_core.cases import make_visits, prepare_with_defaults


def assert_same_preparation(actual, expected):
    schema, actual_tables = actual
    expected_schema, expected_tables = expected
    assert schema == expected_schema
    assert [(data.compute_digest(), spec) for data, spec in actual_tables.values()] == [
        (data.compute_digest(), spec) for data, spec in expected_tables.values()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("rows", [100_000, 1000])
def test_a_path_gives_the_model_that_the_frame_gives(
    set_memory_limits, tmp_path, bank_tables, tiny_preset, rows
):
    set_memory_limits(rows)
    child, parent = bank_tables
    child = child.sort_values("date", kind="stable").astype({"kind": "category"})
    child.to_parquet(tmp_path / "child.parquet", row_group_size=700)
    parent.to_parquet(tmp_path / "parent.parquet")
    paths = str(tmp_path / "child.parquet"), tmp_path / "parent.parquet"

    actual, expected = (
        TabDiTSynthesizer(tiny_preset, random_state=0).fit(*tables, key="client_id").sample(5, length=5)
        for tables in (paths, (child, parent))
    )

    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [100_000, 1000])
def test_directory_unifies_partitions_columns_and_types(set_memory_limits, tmp_path, rows):
    set_memory_limits(rows)
    child = (
        make_visits(400).drop(columns="shop").assign(count=np.arange(4000) % 7, flag=np.arange(4000) % 3 == 0)
    )
    early = child[:3000].astype({"count": "int8"})
    late = child[3000:].assign(note="new")
    for region, part in (("north", early), ("south", late)):
        (tmp_path / f"region={region}").mkdir()
        columns = {name: pa.array(part[name], mask=part.index == 3999) for name in ("count", "flag")}
        table = pa.table({name: pa.array(part[name]) for name in part} | columns)
        pq.write_table(table, tmp_path / f"region={region}" / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    expected = pd.concat([early.assign(region="north"), late.assign(region="south")])
    expected = expected.astype({"count": "Int64", "flag": object})
    expected.loc[3999, ["count", "flag"]] = None
    expected.loc[:2999, "note"] = None

    schema, tables = prepare_with_defaults(tmp_path)

    assert_same_preparation((schema, tables), prepare_with_defaults(expected))
    assert schema.child.metadata[4].labels == ("north", "south")


def test_arrow_and_polars_tables_are_read_in_chunks(set_memory_limits):
    set_memory_limits()
    child = make_visits(300)
    for table in (pa.table(child), pl.from_pandas(child)):
        assert_same_preparation(prepare_with_defaults(table), prepare_with_defaults(child))


def test_paths_without_a_parquet_table_raise(tmp_path):
    with pytest.raises(ValueError, match="has no Parquet files"):
        prepare_with_defaults(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"'parent'.*does not exist"):
        prepare_with_defaults(make_visits(10), tmp_path / "parent.parquet")
    make_visits(10).to_csv(tmp_path / "child.csv")
    with pytest.raises(ValueError, match=r"cannot be read as Parquet from .*child\.csv"):
        prepare_with_defaults(tmp_path / "child.csv")
    make_visits(10).to_parquet(path := tmp_path / "child.parquet")
    path.write_bytes(b"PAR1" + bytes(200) + path.read_bytes()[204:])
    with pytest.raises(ValueError, match=r"cannot be read as Parquet from .*child\.parquet"):
        prepare_with_defaults(path)


@pytest.mark.parametrize("should_fail", [False, True])
def test_stores_are_anonymous_and_closed_after_fit(
    set_memory_limits, monkeypatch, tmp_path, tiny_preset, should_fail
):
    set_memory_limits()
    files = []
    open_temporary_file = tempfile.TemporaryFile

    def record_file(**options):
        assert not list(tmp_path.iterdir())
        files.append(open_temporary_file(dir=tmp_path, **options))
        return files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", record_file)
    synthesizer = TabDiTSynthesizer(tiny_preset, rules=["price <= nothing"] if should_fail else None)
    with pytest.raises(ValueError, match="Cannot use the rule") if should_fail else nullcontext():
        synthesizer.fit(make_visits(200), key="id")

    assert files
    assert all(file.closed for file in files)


def test_full_disk_raises_with_a_hint(monkeypatch):
    full = Mock(write=Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: full)
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        store.RowStore(2).append_rows(np.zeros((3, 2)))
