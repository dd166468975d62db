"""MLflow's user interface on a mirror, for one user of a shared machine."""

import os
import secrets
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

from covertrack.tracker.errors import InputError
from covertrack.tracker.mirror.client import Mirror
from covertrack.tracker.mirror.entry import MirrorError
from covertrack.tracker.mirror.process import Child

USUAL_PORT = 5000

_SETTINGS = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "PYTHONWARNINGS": "ignore",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


@dataclass(frozen=True)
class ExperimentLinks:
    experiment: str
    runs: str
    """The table of its runs."""
    curves: str
    """Their curves, overlaid."""


@dataclass(frozen=True)
class Site:
    """Where the interface is. For a local mirror, whoever has any of these links can use it."""

    home: str
    experiments: list[ExperimentLinks]
    """The latest first."""
    port: int | None = None
    process: subprocess.Popen[bytes] | None = None
    """None for a team's server, which is running already."""

    @property
    def first_page(self) -> str:
        return self.experiments[0].runs if self.experiments else self.home


@contextmanager
def serve(mirror: Mirror, port: int | None = None) -> Iterator[Site]:
    """Serve the interface on loopback until the block ends. The port defaults to 5000, or any free one."""
    if mirror.server is not None:
        home = f"{mirror.server.url}/"
        yield Site(home, _links(mirror, home))
        return
    mirror.make_folder()
    token = secrets.token_hex(16)
    # The user's own MLflow settings are for other servers.
    environment = {name: value for name, value in os.environ.items() if "MLFLOW_" not in name}
    with _listen(port) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        server = Child("covertrack.tracker.mirror.server", environment | _SETTINGS, [descriptor])
    with closing(server):
        try:
            # Not among its arguments, which other users can read.
            server.tell((mirror.folder, token, descriptor))
            server.answer()
        except (OSError, EOFError) as error:
            raise MirrorError(f"MLflow's interface did not start. Delete {mirror.folder} and try again.") from error
        home = f"http://127.0.0.1:{port}/{token}/"
        yield Site(home, _links(mirror, home), port, server.process)


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another, or give none.") from error


def _links(mirror: Mirror, home: str) -> list[ExperimentLinks]:
    names = {run.experiment_id: run.experiment for run in reversed(mirror.runs())}
    # Without the workflow type a new browser shows MLflow's view for language models, which has no runs.
    table = {"workflowType": "machine_learning"}
    charts = table | {"compareRunsMode": "CHART"}
    return [
        ExperimentLinks(name, *(f"{home}#/experiments/{number}/runs?{urlencode(view)}" for view in (table, charts)))
        for number, name in names.items()
    ]
