"""Building a store, or bringing it up to date, by running the migrations."""

import logging

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

from covertrack.tracker.errors import InputError, StoreError
from covertrack.tracker.store.backup import back_up
from covertrack.tracker.store.connection import APPLICATION_ID, Store, revision_of
from covertrack.tracker.store.schema import REVISION

SCRIPT_LOCATION = "covertrack.migrations:."
# The second lets `delete` give space back.
_FILE_SETTINGS = ("PRAGMA page_size = 16384", "PRAGMA auto_vacuum = INCREMENTAL")

_log = logging.getLogger(__name__)


def upgrade(store: Store, revision: str | None) -> None:
    """Migrate in one transaction, so that processes can race and a failure leaves nothing behind."""
    config = Config()
    config.set_main_option("script_location", SCRIPT_LOCATION)
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if revision is not None and revision not in known:
        raise InputError(
            f"{store.path} has format {revision}, from a newer covertrack, and was left as it is. "
            "Upgrade covertrack to open it."
        )
    # Foreign keys stay off: with them on, rebuilding a table deletes its children.
    with store.transaction(*(() if revision else _FILE_SETTINGS), "BEGIN IMMEDIATE") as connection:
        revision = revision_of(connection, store.path)
        if revision == REVISION:
            return
        if revision is not None:
            _log.warning("Updating the format of %s. The old store is kept as %s.", store.path, back_up(store))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
        if connection.exec_driver_sql("PRAGMA foreign_key_check").first():
            raise StoreError(f"Migrating {store.path} would break its references, so it was left as it is.")
