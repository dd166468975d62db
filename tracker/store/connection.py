"""A store's file, and its transactions."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import cast

import sqlalchemy as sa
from sqlalchemy.pool import NullPool

from covertrack.tracker.digests import plain
from covertrack.tracker.errors import InputError, StoreError

APPLICATION_ID = int.from_bytes(b"CVTK")
# BEGIN alone takes no lock, and would leave the waiting to whichever statement came next.
BEGIN_READING = ("BEGIN", "SELECT 1 FROM sqlite_master LIMIT 1")
_SECONDS_TO_WAIT_FOR_OTHERS = 3600
# SQLite's own wait is deaf to Ctrl-C, so it is kept short and repeated.
_SECONDS_PER_TRY = 0.5


class Store:
    """One SQLite file. It holds no open connection, so there is nothing to close."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._engine = _engine_for(path)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __reduce__(self) -> tuple[type["Store"], tuple[Path]]:
        return Store, (self.path,)

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that sees one state of the store. For this package's modules only."""
        return self.transaction(*BEGIN_READING)

    def writing(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that commits whole or not at all. For this package's modules only."""
        # Taking the write lock at once makes writers queue; upgrading to it later fails at once.
        return self.transaction("PRAGMA foreign_keys = ON", "BEGIN IMMEDIATE")

    @contextmanager
    def transaction(self, *opening: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                for statement in opening:
                    _when_free(connection, statement)
                yield connection
                if driver_of(connection).in_transaction:
                    _when_free(connection, "COMMIT")
        except sa.exc.DBAPIError as error:
            raise _explained(self.path, error.orig) from error
        except sqlite3.Error as error:
            raise _explained(self.path, error) from error


def driver_of(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def _when_free(connection: sa.Connection, statement: str) -> None:
    """Execute a statement that takes a lock, once other processes let it."""
    give_up = time.monotonic() + _SECONDS_TO_WAIT_FOR_OTHERS
    while True:
        try:
            driver_of(connection).execute(statement).close()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > give_up:
                raise
            time.sleep(0.01)


def revision_of(connection: sa.Connection, path: Path) -> str | None:
    """The store's format version, or None for an empty database. Another program's is refused."""
    if connection.exec_driver_sql("PRAGMA application_id").scalar() == APPLICATION_ID:
        return str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one())
    if connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
        raise foreign_error(path)
    return None


def foreign_error(path: Path) -> InputError:
    return InputError(f"{path} is another program's database, and was left as it is. Choose another --store.")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


# One engine for each file keeps SQLAlchemy's compiled statements between calls.
@lru_cache(maxsize=16)
def _engine_for(path: Path) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        # The driver's own transactions would leave schema changes outside them.
        connection = sqlite3.connect(path, timeout=_SECONDS_PER_TRY, isolation_level=None)
        connection.execute("PRAGMA trusted_schema = OFF")
        return connection

    return sa.create_engine(
        "sqlite://",
        creator=connect,
        poolclass=NullPool,
        json_serializer=lambda value: json.dumps(plain(value), ensure_ascii=False),
    )


def _explained(path: Path, cause: BaseException | None) -> Exception:
    code = getattr(cause, "sqlite_errorname", "")
    if code == "SQLITE_NOTADB":
        return InputError(f"{path} is not a covertrack store, and was left as it is. Choose another --store.")
    advice = "Run `covertrack db check`."
    if code.startswith("SQLITE_IOERR") and "LOCK" in code:
        advice = "Its file system may not support locks. Keep the store on one that does, such as the node's own disk."
    elif code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        advice = "The disk or quota may be full. What was committed is safe: free space and repeat the command."
    elif code.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
        advice = "Check the permissions of the file and of its folder."
    elif code.startswith("SQLITE_BUSY"):
        advice = "Another process is holding it. Repeat the command when that has finished."
    return StoreError(f"The store {path} failed: {cause}. {advice}")
