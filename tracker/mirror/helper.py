"""The helper process: it reads requests from its parent and carries them out in MLflow."""

import gc
import os
import pickle
import socket

from covertrack.tracker.mirror.address import SERVER_VARIABLES, ServerAddress
from covertrack.tracker.mirror.entry import MirrorError
from covertrack.tracker.mirror.process import Request, attach_to_parent, still_at_work


def main() -> None:
    parent = attach_to_parent()
    gc.disable()  # Imports make many objects and little garbage.
    import mlflow  # noqa: F401  # It loads while the parent is still starting.

    requests = parent.makefile("rb")
    while True:
        request: Request = pickle.load(requests)
        try:
            answer = _carry_out(request, parent)
        except Exception as error:
            answer = _explained(request, error)
        if request.action != "prepare":
            parent.sendall(pickle.dumps(answer))
        if not gc.isenabled():
            gc.freeze()
            gc.enable()


def _carry_out(request: Request, parent: socket.socket) -> object:
    from mlflow import MlflowClient

    from covertrack.tracker.mirror.folder import MirrorFolder
    from covertrack.tracker.mirror.writer import RunWriter

    for name in SERVER_VARIABLES:  # Those of one server are not for the next, nor for a folder.
        os.environ.pop(name, None)
    if isinstance(request.target, ServerAddress):
        os.environ.update(request.target.login)
        return request.carry_out(RunWriter(MlflowClient(request.target.url)))
    folder = MirrorFolder(request.target)
    with folder.opened(lambda: still_at_work(parent)) as writer:
        answer = request.carry_out(writer)
        if request.action in ("publish", "remove"):
            folder.purge()
        return answer


def _explained(request: Request, error: Exception) -> MirrorError:
    cause = str(error).strip().partition("\n")[0][:400] or type(error).__name__
    if isinstance(request.target, ServerAddress):
        place, advice = request.target.url, "Check the address and the login"
        if password := request.target.login.get("MLFLOW_TRACKING_PASSWORD"):
            cause = cause.replace(password, "***")
    else:
        place, advice = str(request.target), "Mend the cause or delete that folder"
    return MirrorError(
        f"The MLflow mirror at {place} failed: {cause.rstrip('.')}. "
        f"The store is unharmed. {advice}, then run `covertrack sync`."
    )


if __name__ == "__main__":
    main()
