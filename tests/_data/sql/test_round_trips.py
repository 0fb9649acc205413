import datetime as dt
import traceback
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

from tabdit._data.database import read_database
from tabdit._data.sql.writing import check_target, write_database
from tabdit.datasets import make_database

DIALECTS = ["sqlite", "postgresql"]
STAFF_STATEMENTS = [
    """CREATE TABLE staff (
        id INTEGER PRIMARY KEY, boss INTEGER REFERENCES Staff, code VARCHAR(5) NOT NULL UNIQUE,
        pay NUMERIC(8, 2) DEFAULT 10 CHECK (pay > 0), hired DATE, active BOOLEAN DEFAULT true)""",
    "CREATE TABLE shifts (code VARCHAR(5) REFERENCES staff (CODE) ON DELETE CASCADE, start TIMESTAMP)",
    "CREATE UNIQUE INDEX one_shift ON shifts (code, start) WHERE start IS NOT NULL",
    """INSERT INTO staff VALUES (1, 3, 'a', 1.25, '2020-02-29', true), (2, NULL, 'b', NULL, NULL, NULL),
        (3, 1, 'c', 7, '9999-12-31', false)""",
    "INSERT INTO shifts VALUES ('c', '2021-01-01T08:00:00'), (NULL, NULL)",
]


def execute_statements(url, *statements):
    """Return the rows of the last statement."""
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA foreign_keys = ON")
        for statement in statements:
            result = connection.execute(sa.text(statement.replace(":", r"\:")))
        return result.all() if result.returns_rows else None


def list_tables(url):
    return sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).get_table_names()


def assert_same_tables(actual, expected, **options):
    assert set(actual) == set(expected)
    for name in expected:
        pd.testing.assert_frame_equal(actual[name], expected[name], check_exact=True, **options)


@pytest.mark.parametrize("dialect_name", DIALECTS)
def test_tables_and_keys_round_trip_without_like(make_url, dialect_name):
    tables, keys = make_database(30, random_state=0)
    url = make_url(dialect_name)
    float_keys = tables["customers"].astype({"referrer_id": float})
    write_database(tables | {"customers": float_keys}, url, **keys)

    database = read_database(url)
    tables["items"] = tables["items"].sort_values(["order_id", "product_id"], ignore_index=True)
    assert_same_tables(database.tables, tables, check_dtype=False)
    assert database.tables["customers"]["referrer_id"].dtype == "Int64"
    arguments = database.schema.to_arguments()
    assert arguments["primary_keys"] == keys["primary_keys"]
    assert sorted(arguments["foreign_keys"]) == sorted(keys["foreign_keys"])


@pytest.mark.filterwarnings("ignore:Table 'staff' is created without the constraint CHECK")
@pytest.mark.parametrize("target_dialect", DIALECTS)
@pytest.mark.parametrize("source_dialect", DIALECTS)
def test_copy_has_values_and_constraints_of_like(make_url, source_dialect, target_dialect):
    source_url = make_url(source_dialect)
    url = make_url(target_dialect)
    execute_statements(source_url, *STAFF_STATEMENTS)
    source = read_database(source_url)
    assert [dtype.kind for dtype in source.tables["staff"].dtypes] == list("iiOfMb")
    assert source.schema.to_arguments()["foreign_keys"] == [
        ("shifts", "code", "staff", "code"),
        ("staff", "boss", "staff"),
    ]

    write_database(source.tables, url, like=source_url)

    copy = read_database(url)
    assert copy.schema == source.schema
    assert_same_tables(copy.tables, source.tables)
    violations = [
        "INSERT INTO staff (id, code) VALUES (1, 'x')",
        "INSERT INTO staff (id, code) VALUES (9, 'a')",
        "INSERT INTO staff (id) VALUES (9)",
        "INSERT INTO staff (id, code, boss) VALUES (9, 'x', 8)",
        "INSERT INTO shifts SELECT * FROM shifts",
    ]
    if (source_dialect, target_dialect) != ("postgresql", "sqlite"):
        violations.append("UPDATE staff SET pay = -1")
    for statement in violations:
        with pytest.raises(sa.exc.IntegrityError):
            execute_statements(url, statement)
    assert execute_statements(url, "INSERT INTO staff (id, code) VALUES (9, 'x') RETURNING pay") == [(10,)]
    deletion = ["UPDATE staff SET boss = NULL", "DELETE FROM staff"]
    assert execute_statements(url, *deletion, "SELECT code FROM shifts") == [(None,)]


@pytest.mark.parametrize("dialect_name", DIALECTS)
def test_violation_leaves_no_table(make_url, dialect_name, tmp_path):
    source_url = make_url(dialect_name)
    url = make_url(dialect_name)
    execute_statements(source_url, *STAFF_STATEMENTS)
    tables = read_database(source_url).tables
    files = list(tmp_path.iterdir())
    check_target(url, tables)
    with pytest.raises(ValueError, match=r"(?i)Cannot write table 'shifts'.*unique"):
        write_database(tables | {"shifts": tables["shifts"].iloc[[0, 0]]}, url, like=source_url)
    with pytest.raises(ValueError, match=r"'shifts' has 1 row with a dangling"):
        write_database(tables | {"shifts": tables["shifts"].assign(code=["z", None])}, url, like=source_url)
    with pytest.raises(ValueError, match=r"references table 'staff'"):
        write_database({"shifts": tables["shifts"]}, url, like=source_url)
    with pytest.raises(ValueError, match=r"column 'extra', which it lacks in like"):
        write_database({"staff": tables["staff"].assign(extra=1)}, url, like=source_url)
    assert list(tmp_path.iterdir()) == files
    assert not list_tables(url)


@pytest.mark.parametrize("dialect_name", DIALECTS)
def test_existing_table_is_never_changed(make_url, dialect_name):
    url = make_url(dialect_name)
    write_database({"b": pd.DataFrame({"x": [1]})}, url)
    with pytest.raises(ValueError, match="already has 1 table of the same name, such as 'b'"):
        write_database({"a": pd.DataFrame({"x": [2]}), "b": pd.DataFrame({"x": [2]})}, url)
    assert list_tables(url) == ["b"]
    assert execute_statements(url, "SELECT x FROM b") == [(1,)]


@pytest.mark.parametrize("dialect_name", DIALECTS)
def test_names_and_values_stay_text(make_url, dialect_name):
    labels = ["select", "a b", "a_b", 'Quo"te', "100%", "%(x)s", ":name", "?", "a.b", "größe; --"]
    parent = pd.DataFrame({label: ["it's; --", "%s :x ?"] for label in labels}).assign(**{"Id %": [1, 2]})
    tables = {'Order "A".b %': parent, "group by": parent}
    primary_keys = dict.fromkeys(tables, "Id %")
    first_url = make_url(dialect_name)
    url = make_url(dialect_name)
    write_database(
        tables, first_url, primary_keys=primary_keys, foreign_keys=[("group by", "Id %", next(iter(tables)))]
    )
    write_database(tables, url, like=first_url)
    database = read_database(url)
    assert_same_tables(database.tables, tables)
    assert len(database.schema.foreign_keys) == 1


@pytest.mark.parametrize("dialect_name", DIALECTS)
def test_dtypes_keep_their_values(make_url, dialect_name):
    frame = pd.DataFrame(
        {
            "large": pd.array([2**62 + 1, None], "Int64"),
            "single": np.array([0.1, np.nan], np.float32),
            "category": pd.Categorical(["x", None]),
            "bytes": [b"\0\1", None],
            "day": [dt.date(2020, 1, 2), None],
            "time": pd.to_datetime(["2020-01-02 03:04:05.000006", None]),
            "zoned": pd.to_datetime(["2020-01-02 09:00", None]).tz_localize("Asia/Tokyo"),
            "exact": [Decimal("12345678901234567890.5"), None],
        }
    )
    url = make_url(dialect_name)
    write_database({"values": frame}, url)
    result = read_database(url).tables["values"]
    assert result.iloc[1].isna().all()
    row = result.iloc[0]
    assert row.iloc[:6].tolist() == [
        2**62 + 1,
        0.1,
        "x",
        b"\0\1",
        pd.Timestamp("2020-01-02"),
        frame["time"][0],
    ]
    assert pd.Timestamp(row["zoned"]) == frame["zoned"][0]
    assert Decimal(row["exact"]) == frame["exact"][0]


def test_sqlite_copy_has_same_statements_and_stored_values(make_url):
    source_url = make_url("sqlite")
    url = make_url("sqlite")
    execute_statements(
        source_url,
        """CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT COLLATE NOCASE, untyped,
            a DATETIME, b DATETIME, c DATE, d DATE,
            twice INT GENERATED ALWAYS AS (2 * id), empty REAL)""",
        "CREATE INDEX lower_name ON t (lower(name))",
        """INSERT INTO t (id, name, untyped, a, b, c, d) VALUES
            (5, 'x', 1, '2020-01-01T00:00:00', '2020-01-01 00:00:00.000000', '2020-01-01', '1/2/2020'),
            (7, 'y', 'z', NULL, '2020-01-01 10:00:00.500000', '2020-01-02', 20200101)""",
    )
    write_database(read_database(source_url.removeprefix("sqlite:///")).tables, url, like=source_url)
    for query in ["SELECT * FROM t", "SELECT sql FROM sqlite_master", "SELECT * FROM sqlite_sequence"]:
        assert execute_statements(url, query) == execute_statements(source_url, query)


def test_postgresql_copy_keeps_types_and_continues_its_own_sequences(make_url):
    source_url = make_url("postgresql")
    url = make_url("postgresql")
    execute_statements(
        source_url,
        "CREATE TYPE mood AS ENUM ('low', 'high')",
        "CREATE DOMAIN positive AS integer CHECK (VALUE > 0)",
        "CREATE FUNCTION get_code() RETURNS text LANGUAGE sql RETURN 'x'",
        """CREATE TABLE t (id serial PRIMARY KEY, number bigint GENERATED ALWAYS AS IDENTITY, a mood, b mood,
            size positive, tags text[], document jsonb, token uuid, address inet, span interval, clock time,
            instant timestamptz, until date, exact numeric(30, 10), whole numeric(12), fixed char(3),
            single real, twice int GENERATED ALWAYS AS (2 * id) STORED, code text DEFAULT get_code(),
            note text DEFAULT '5% :off' CHECK (note LIKE '5%'))""",
        "CREATE UNIQUE INDEX lower_code ON t (lower(code))",
        """INSERT INTO t VALUES (41, DEFAULT, 'low', NULL, 3, '{a,"b c"}', '{"k": [1]}', gen_random_uuid(),
            '10.0.0.1', '1 day 02:00', '08:30', '2020-01-01 10:00+02', 'infinity', 12345678901234567890.5, 12,
            'a', 0.1)""",
        "CREATE TABLE events (day date) PARTITION BY RANGE (day)",
        "CREATE TABLE all_events PARTITION OF events DEFAULT",
    )
    tables = read_database(source_url).tables
    assert list(tables) == ["events", "t"]
    with pytest.warns(UserWarning, match="without the expression of column 'code'") as records:
        write_database(tables, url, like=source_url)

    assert len(records) == 1
    columns_query = """SELECT attname, format_type(atttypid, atttypmod), attnotnull, attgenerated
        FROM pg_attribute WHERE attrelid = 't'::regclass ORDER BY attnum"""
    for query in ["SELECT t::text FROM t", columns_query]:
        assert execute_statements(url, query) == execute_statements(source_url, query)
    insertion = "INSERT INTO t DEFAULT VALUES RETURNING id, number, note"
    assert execute_statements(url, insertion) == [(42, 2, "5% :off")]
    for statement in [
        "INSERT INTO t (number) VALUES (9)",
        "UPDATE t SET size = 0",
        "UPDATE t SET code = 'x'",
    ]:
        with pytest.raises(sa.exc.DBAPIError):
            execute_statements(url, statement)


def test_missing_sqlite_file_is_not_created(tmp_path):
    for url in [f"sqlite:///{tmp_path}/missing.db", f"sqlite:///file:{tmp_path}/missing.db?uri=true"]:
        with pytest.raises(FileNotFoundError, match=r"missing\.db"):
            read_database(url)
    assert not list(tmp_path.iterdir())


def test_file_that_is_no_database_is_rejected_and_unchanged(tmp_path):
    path = tmp_path / "notes.db"
    path.write_text("some text" * 100)
    with pytest.raises(ValueError, match="not a database"):
        write_database({"a": pd.DataFrame({"x": [1]})}, f"sqlite:///{path}")
    assert path.read_text() == "some text" * 100


def test_engine_is_accepted():
    engine = sa.create_engine("sqlite://")
    tables = {"a": pd.DataFrame({"x": [1]})}
    write_database(tables, engine)
    assert_same_tables(read_database(engine).tables, tables)
    engine.dispose()


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://user:hunter2@/bank?host={directory}",
        "postgresql://user@/bank?host={directory}&password=hunter2",
        "postgresql://user:a@hunter2@/bank?host={directory}",
        "postgresql://user:hunter2/bank?host={directory}",
        "unknown://user:hunter2@/bank",
    ],
)
def test_errors_omit_the_password(template, tmp_path):
    # The directory has no server's socket.
    with pytest.raises((ConnectionError, ValueError)) as raised:
        read_database(template.format(directory=tmp_path))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)).replace(str(tmp_path), "")
