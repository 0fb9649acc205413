import os
import secrets

import pytest
import sqlalchemy as sa


@pytest.fixture
def make_url(tmp_path):
    """Return a function that gives the URL of a new database. `.ci/with-postgresql` starts the server."""
    server_url = os.environ.get("TABDIT_TEST_POSTGRESQL_URL")
    schema_names = []

    def execute_on_server(statement):
        with sa.create_engine(server_url, poolclass=sa.NullPool).begin() as connection:
            connection.exec_driver_sql(statement)

    def make_database_url(dialect_name):
        name = f"test_{secrets.token_hex(8)}"
        if dialect_name == "sqlite":
            return f"sqlite:///{tmp_path / name}.db"
        if not server_url:
            pytest.skip("TABDIT_TEST_POSTGRESQL_URL is not set; run .ci/with-postgresql make test")
        execute_on_server(f"CREATE SCHEMA {name}")
        schema_names.append(name)
        url = sa.make_url(server_url).update_query_dict({"options": f"-csearch_path={name}"})
        return url.render_as_string(hide_password=False)

    yield make_database_url
    for name in schema_names:
        execute_on_server(f"DROP SCHEMA {name} CASCADE")
