"""MLflow's user interface on the store."""

from collections.abc import Iterator
from contextlib import contextmanager

from covertrack.analysis.jobs.sync import mirror_of, sync
from covertrack.tracker.mirror.client import Mirror
from covertrack.tracker.mirror.ui import Site, serve
from covertrack.tracker.store.opening import StoreLike, open_store


@contextmanager
def ui(*, port: int | None = None, store: StoreLike = None) -> Iterator[Site]:
    """Bring the mirror up to date, and serve MLflow's interface to this user alone until the block ends.

    ``with covertrack.ui() as site:`` gives its links, such as ``site.first_page``.
    """
    store = open_store(store)
    sync(store=store)
    with serve(mirror_of(store) or Mirror(store.path), port) as site:
        yield site
