"""The user's own SQL, which can read and do nothing else."""

import sqlite3
from typing import Any, cast

import sqlalchemy as sa

from covertrack.tracker.errors import InputError
from covertrack.tracker.store.connection import Store

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_DESCRIBING = {"table_info", "table_list", "index_list", "foreign_key_list"}


def _authorise(action: int, subject: str | None, *_: str | None) -> int:
    describes = action == sqlite3.SQLITE_PRAGMA and subject in _DESCRIBING
    # SQLite asks this when it first sets up json_each; query_only still stops any real change.
    sets_up = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READING or describes or sets_up else sqlite3.SQLITE_DENY


def read_only_query(store: Store, query: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The column names and rows of one statement."""
    with store.transaction("PRAGMA query_only = ON") as connection:
        # query_only alone would let ATTACH and VACUUM INTO make files.
        cast(sqlite3.Connection, connection.connection.driver_connection).set_authorizer(_authorise)
        try:
            result = connection.exec_driver_sql(query)
            if not result.returns_rows:
                raise InputError("That is no query. Start with SELECT; docs/schema.md lists the tables.")
            return list(result.keys()), [tuple(row) for row in result]
        except sa.exc.DBAPIError as error:
            raise InputError(
                f"The query failed: {error.orig}. Give one SELECT statement: `sql` only reads. "
                "docs/schema.md lists the tables."
            ) from error
