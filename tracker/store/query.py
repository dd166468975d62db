"""The user's own SQL, which can read and do nothing else."""

import sqlite3
from typing import Any

import sqlalchemy as sa

from covertrack.tracker.errors import InputError
from covertrack.tracker.store.connection import BEGIN_READING, Store, driver_of

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_DESCRIBING = {"table_info", "table_list", "index_list", "foreign_key_list"}
_STEPS_BETWEEN_SIGNALS = 100_000


def _authorise(action: int, subject: str | None, *_: str | None) -> int:
    describes = action == sqlite3.SQLITE_PRAGMA and subject in _DESCRIBING
    # SQLite asks this when it first sets up json_each; query_only still stops any real change.
    sets_up = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READING or describes or sets_up else sqlite3.SQLITE_DENY


def read_only_query(store: Store, query: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The column names and rows of one statement."""
    with store.transaction("PRAGMA query_only = ON", *BEGIN_READING) as connection:
        driver = driver_of(connection)
        # query_only alone would let ATTACH and VACUUM INTO make files.
        driver.set_authorizer(_authorise)
        # Python handles Ctrl-C only while it runs, and SQLite then abandons the query.
        driver.set_progress_handler(lambda: 0, _STEPS_BETWEEN_SIGNALS)
        try:
            result = connection.exec_driver_sql(query)
            if not result.returns_rows:
                raise InputError("That is no query. Start with SELECT; docs/schema.md lists the tables.")
            return list(result.keys()), [tuple(row) for row in result]
        except sa.exc.DBAPIError as error:
            if getattr(error.orig, "sqlite_errorname", "") == "SQLITE_INTERRUPT":
                raise KeyboardInterrupt from None
            raise InputError(
                f"The query failed: {error.orig}. Give one SELECT statement: `sql` only reads. "
                "docs/schema.md lists the tables."
            ) from error
        finally:
            driver.set_authorizer(None)
