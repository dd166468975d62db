"""The process that serves MLflow's user interface.

It runs MLflow's Flask application itself. `mlflow ui` wraps that in another, which adds an assistant that
runs commands, starts job runners and contacts Docker.
"""

import gc
import json
import logging
import os
import pickle
import sys
from pathlib import Path

from covertrack.tracker.mirror.child import attach_to_parent
from covertrack.tracker.mirror.guard import Guard
from covertrack.tracker.mirror.lean import hide_optional_libraries

_COLUMNS = ["metrics.`coverage_68`", "metrics.`coverage_95`", "metrics.`corrected_level_68`", "tags.`verdict`"]


def main() -> None:
    to_parent = attach_to_parent()
    folder, token, descriptor = pickle.load(sys.stdin.buffer)
    hide_optional_libraries()
    gc.disable()
    from werkzeug.serving import make_server

    application = _guarded_mlflow(folder, token)
    gc.freeze()
    gc.enable()
    logging.getLogger("werkzeug").disabled = True  # Its log of requests would hold the token.
    server = make_server("127.0.0.1", 0, application, threaded=True, fd=descriptor)
    to_parent.write(b"ready")
    to_parent.close()
    server.serve_forever()


def _guarded_mlflow(path: Path, token: str) -> Guard:
    from covertrack.tracker.mirror.opening import database_uri, locked_folder

    with locked_folder(path) as folder:
        from mlflow.server import app, constants, handlers

        os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = database_uri(folder.database)
        os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = folder.artifacts.as_uri()
        handlers.initialize_backend_stores()
    page = Path(str(app.static_folder), "index.html").read_text(encoding="utf-8")
    script = _preferences_script({int(run.experiment_id) for run in folder.runs()})
    return Guard(app, token, page.replace("<title>", f"{script}<title>").encode())


def _preferences_script(experiment_ids: set[int]) -> str:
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
