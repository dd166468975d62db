"""The helper process: it reads requests from its parent and carries them out in MLflow."""

import gc
import os
import pickle
import sys
from importlib import import_module
from typing import Any

from covertrack.tracker.mirror.address import ServerAddress
from covertrack.tracker.mirror.child import attach_to_parent
from covertrack.tracker.mirror.lean import defer_unused_packages, hide_optional_libraries
from covertrack.tracker.mirror.process import Request

_SETTINGS = {
    # A pooled connection would outlive a mirror that is deleted and built again.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    # By default MLflow tries an unreachable server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def main() -> None:
    answers = attach_to_parent()
    os.environ.update(_SETTINGS)
    hide_optional_libraries()
    defer_unused_packages()
    gc.disable()  # Imports make many objects and little garbage.
    while True:
        request: Request = pickle.load(sys.stdin.buffer)
        try:
            answer = _carry_out(request), ""
        except Exception as error:
            answer = None, _explain(request, error)
        if request.action != "prepare":
            pickle.dump(answer, answers)
            answers.flush()
        if not gc.isenabled():
            gc.freeze()
            gc.enable()


def _carry_out(request: Request) -> Any:
    from covertrack.tracker.mirror.opening import open_mirror

    if request.target is None:
        import_module("mlflow.store.tracking.sqlalchemy_store")
        return None
    with open_mirror(request.target) as writer:
        match request.action:
            case "runs":
                return writer.runs()
            case "publish":
                writer.publish(request.items)
            case "remove":
                writer.remove(request.items)
    return None


def _explain(request: Request, error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0][:400] or type(error).__name__
    if isinstance(request.target, ServerAddress):
        place, advice = request.target.url, "Check the address and the login"
        if password := request.target.login.get("MLFLOW_TRACKING_PASSWORD"):
            cause = cause.replace(password, "***")
    else:
        place, advice = str(request.target), "Mend the cause or delete that folder"
    return (
        f"The MLflow mirror at {place} failed: {cause.rstrip('.')}. "
        f"The store is unharmed. {advice}, then run `covertrack sync`."
    )


if __name__ == "__main__":
    main()
