"""Open a transaction on a database. No message or exception of this module holds the URL's password."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import sqlalchemy as sa

_URL_EXAMPLES = "such as 'sqlite:///bank.db' or 'postgresql://user:password@host/bank'"


def parse_url(database: Any) -> sa.URL:
    """Return the URL of `database`, which is a string, a URL or an Engine."""
    if isinstance(database, sa.Engine):
        return database.url
    if not isinstance(database, str | sa.URL):
        raise TypeError(f"Expected a SQLAlchemy URL, {_URL_EXAMPLES}, not a {type(database).__name__}.")
    try:
        url = sa.make_url(database)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # After an unescaped @, the rest of the password would be parsed as the host, and be shown in errors.
    if url is None or (isinstance(database, str) and url.password and database.count("@") > 1):
        raise ValueError(f"The database URL is invalid. Pass one {_URL_EXAMPLES}, with %40 for @.")
    return url.set(drivername="postgresql") if url.drivername == "postgres" else url


def describe_database(database: Any) -> str:
    """Return the URL for messages: without its password, and without its query, which may hold one."""
    url = parse_url(database)
    if path := get_sqlite_path(url):
        return f"sqlite:///{path}"
    return url.set(query={}).render_as_string(hide_password=True)


def get_sqlite_path(url: sa.URL) -> Path | None:
    """Return the file of a SQLite URL, or None for any other database."""
    if url.get_backend_name() != "sqlite" or not url.database:
        return None
    is_uri = "uri" in url.query and url.database.startswith("file:")
    path = url2pathname(urlsplit(url.database).path) if is_uri else url.database
    return None if path == ":memory:" or url.query.get("mode") == "memory" else Path(path)


def describe_error(error: BaseException) -> str:
    """Return the driver's message on one line, without the statement and its parameters."""
    return " ".join(str(getattr(error, "orig", None) or error).split()).rstrip(".")


def _create_engine(url: sa.URL) -> sa.Engine:
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)
    except ImportError as error:
        package = '"psycopg[binary]"' if error.name == "psycopg" else error.name
        raise ImportError(
            f"The driver for {describe_database(url)} is not installed. Run: pip install {package}",
            name=error.name,
        ) from None
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(
            f"SQLAlchemy does not accept the dialect or the options of {describe_database(url)}. Pass a URL "
            f"{_URL_EXAMPLES}."
        ) from None


@contextmanager
def _begin_sqlite_transaction(connection: sa.Connection, is_writing: bool) -> Iterator[None]:
    """Begin explicitly, since sqlite3 leaves DDL and queries outside of its implicit transactions."""
    driver: Any = connection.connection.driver_connection
    (was_enforcing,) = driver.execute("PRAGMA foreign_keys").fetchone()
    driver.execute("PRAGMA foreign_keys = ON")
    try:
        with connection.begin():
            if not driver.in_transaction:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writing else "BEGIN")
            yield
    finally:
        driver.rollback()  # a failed COMMIT leaves the transaction open
        driver.execute(f"PRAGMA foreign_keys = {int(was_enforcing)}")


def _delete_if_empty(path: Path) -> None:
    if path.is_file() and not path.stat().st_size:
        path.unlink()


@contextmanager
def open_transaction(database: Any, *, is_writing: bool = False) -> Iterator[sa.Connection]:
    """Yield a connection that sees one snapshot. It commits on exit, and rolls back after an exception.

    A missing SQLite file is created only if `is_writing`, and remains only if something was committed.
    """
    url = parse_url(database)
    description = describe_database(url)
    path = get_sqlite_path(url)
    with ExitStack() as stack:
        if path and not path.exists():
            if not is_writing:
                raise FileNotFoundError(f"The SQLite file {str(path.absolute())!r} does not exist.")
            stack.callback(_delete_if_empty, path)
        is_connected = False
        try:
            engine = database if isinstance(database, sa.Engine) else _create_engine(url)
            connection = stack.enter_context(engine.connect())
            is_connected = True
            if engine.dialect.name == "postgresql":
                connection.execution_options(isolation_level="REPEATABLE READ")
            is_sqlite = engine.dialect.name == "sqlite"
            with _begin_sqlite_transaction(connection, is_writing) if is_sqlite else connection.begin():
                yield connection
            return
        except sa.exc.SQLAlchemyError as error:
            cause = describe_error(error)
        # Raised outside of the handler, so that it has no reference to the driver's exception.
        if is_connected:
            raise ValueError(f"Cannot {'write to' if is_writing else 'read'} {description}: {cause}.")
        if url.password:
            cause = cause.replace(str(url.password), "***")
        raise ConnectionError(f"Cannot connect to {description}: {cause}.")
