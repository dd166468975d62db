"""The process that serves MLflow's user interface.

It runs MLflow's Flask application itself. `mlflow ui` wraps that in another, which adds an assistant that
runs commands, starts job runners and contacts Docker.
"""

import gc
import json
import logging
import os
import pickle
from collections.abc import Callable
from pathlib import Path

from werkzeug.serving import make_server

from covertrack.tracker.mirror.guard import Guard
from covertrack.tracker.mirror.process import attach_to_parent, still_at_work

_COLUMNS = ["metrics.`coverage_68`", "metrics.`coverage_95`", "metrics.`corrected_level_68`", "tags.`verdict`"]


def main() -> None:
    with attach_to_parent() as parent, parent.makefile("rb") as messages:
        path, token, descriptor = pickle.load(messages)
        gc.disable()
        application = _guarded_mlflow(path, token, lambda: still_at_work(parent))
        gc.freeze()
        gc.enable()
        logging.getLogger("werkzeug").disabled = True  # Its log of requests would hold the token.
        server = make_server("127.0.0.1", 0, application, threaded=True, fd=descriptor)
        parent.sendall(pickle.dumps("ready"))
    server.serve_forever()


def _guarded_mlflow(path: Path, token: str, progress: Callable[[], None]) -> Guard:
    from mlflow.server import app, constants, handlers

    from covertrack.tracker.mirror.folder import MirrorFolder, database_uri

    folder = MirrorFolder(path)
    with folder.opened(progress) as writer:
        script = _preferences_script([each.experiment_id for each in writer.experiments()])
        os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = database_uri(folder.database)
        os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = folder.artifacts.as_uri()
        handlers.initialize_backend_stores()
    page = Path(str(app.static_folder), "index.html").read_text(encoding="utf-8")
    return Guard(app, token, page.replace("<title>", f"{script}<title>").encode())


def _preferences_script(experiment_ids: list[str]) -> str:
    """Starts a new browser on tables of coverage. MLflow reads these choices from the browser alone."""
    table = {"selectedColumns": _COLUMNS}
    preferences: dict[str, object] = {
        "mlflow.workflowType_v1": "machine_learning",
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,
    }
    for number in experiment_ids:
        preferences[f'MLflowLocalStorage-1.1-ExperimentPage-["{number}"]-ReactComponentState'] = table
    return (
        f"<script>for (const [key, value] of Object.entries({json.dumps(preferences)})) "
        "localStorage[key] ??= JSON.stringify(value);</script>"
    )


if __name__ == "__main__":
    main()
