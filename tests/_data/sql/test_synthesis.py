import pickle

import pytest
import sqlalchemy as sa

import tabdit
from tabdit._data.database import read_database

STATEMENTS = [
    "CREATE TYPE tier AS ENUM ('gold', 'silver')",
    """CREATE TABLE clients (id serial PRIMARY KEY, sponsor int REFERENCES clients, tier tier NOT NULL,
        email varchar(80) NOT NULL UNIQUE, born date, settings jsonb)""",
    """CREATE TABLE orders (token uuid PRIMARY KEY, client int NOT NULL REFERENCES clients,
        created timestamptz NOT NULL, total numeric(8, 2) CHECK (total > 0), is_paid boolean)""",
    """CREATE TABLE lines (token uuid REFERENCES orders, number smallint, quantity int NOT NULL,
        PRIMARY KEY (token, number))""",
    """INSERT INTO clients (sponsor, tier, email, born, settings)
        SELECT nullif(i / 3, 0), (enum_range(NULL::tier))[1 + mod(i, 2)], 'user' || i || '@example.org',
        date '1970-01-01' + 173 * i, jsonb_build_object('level', mod(i, 3)) FROM generate_series(1, 60) i""",
    """INSERT INTO orders SELECT md5(i::text)::uuid, 1 + mod(i, 50),
        timestamptz '2024-01-01 00:00+00' + i * interval '31 hours 7 minutes', 1 + mod(i * 37, 900) / 100.0,
        nullif(mod(i, 3), 2)::boolean FROM generate_series(1, 150) i""",
    """INSERT INTO lines SELECT token, i, 1 + mod(client * i, 4)
        FROM orders, generate_series(1, 1 + mod(client, 3)) i""",
]


@pytest.mark.slow
def test_sample_of_postgresql_database_satisfies_its_constraints(make_url, tiny_preset):
    source_url = sa.make_url(make_url("postgresql"))
    source_url = source_url.set(password=source_url.password or "unused-password")
    with sa.create_engine(source_url, poolclass=sa.NullPool).begin() as connection:
        for statement in STATEMENTS:
            connection.exec_driver_sql(statement)

    synthesizer = tabdit.RelationalSynthesizer(tiny_preset, random_state=0).fit(source_url)
    synthetic = synthesizer.sample(2)

    assert source_url.password.encode() not in pickle.dumps(synthesizer)
    url = make_url("postgresql")
    tabdit.write_database(synthetic, url, like=source_url)
    copy = read_database(url)
    assert copy.schema == read_database(source_url).schema
    assert len(copy.tables["clients"]) == 120
    assert copy.tables["orders"]["total"].sum() == pytest.approx(synthetic["orders"]["total"].sum())
    assert set(copy.tables["orders"]["created"]) == set(synthetic["orders"]["created"])
