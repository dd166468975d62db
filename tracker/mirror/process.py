"""The processes that load MLflow, and the one helper through which a Python session talks to it."""

import atexit
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from covertrack.tracker import lifeline
from covertrack.tracker.cache import CACHE_VARIABLE, cache_folder
from covertrack.tracker.mirror.address import ServerAddress
from covertrack.tracker.mirror.entry import MirrorError

SILENCE_SECONDS = 180.0

_SETTINGS = {
    # MLflow reports usage and fetches a model catalogue unless told not to.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    # A pooled connection would outlive a mirror that is deleted and built again.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    # By default MLflow tries an unreachable server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Request:
    """A job for the helper. It answers all but ``prepare``, with the result or a `MirrorError`."""

    action: Literal["prepare", "runs", "publish", "remove"]
    target: Path | ServerAddress
    arguments: tuple[object, ...] = ()

    def carry_out(self, writer: object) -> object:
        return None if self.action == "prepare" else getattr(writer, self.action)(*self.arguments)


class Child:
    """One of our modules, run out of reach of the working directory, where a user may keep an mlflow.py."""

    def __init__(
        self, module: str, environment: Mapping[str, str], shared: Sequence[int] = (), stderr: int | None = None
    ) -> None:
        search_path = map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        python_path = os.pathsep.join(folder for folder in search_path if folder != os.getcwd())
        self._channel, far_end = socket.socketpair()
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(far_end.fileno())],
                env={**environment, **_SETTINGS, "PYTHONPATH": python_path, CACHE_VARIABLE: str(cache_folder())},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                pass_fds=[far_end.fileno(), *shared],
                cwd=os.sep,  # The caller's folder may be deleted while this process lives on.
                start_new_session=True,  # Ctrl-C is for the parent, which then ends the child.
            )
        lifeline.hold(self.process.stdin)

    def tell(self, message: object) -> None:
        self._channel.settimeout(SILENCE_SECONDS)
        self._channel.sendall(pickle.dumps(message))

    def answer(self) -> Any:
        """The first message other than `still_at_work`'s. Silence raises `TimeoutError`."""
        with self._channel.makefile("rb") as messages:
            while (message := pickle.load(messages)) is ...:
                pass
        return message

    def close(self) -> None:
        with self.process, self._channel:
            self.process.kill()


def attach_to_parent() -> socket.socket:
    """In a `Child`: arrange to die with the parent, and return the channel to it."""
    lifeline.die_with_parent(sys.stdin.fileno())
    return socket.socket(fileno=int(sys.argv[1]))


def still_at_work(parent: socket.socket) -> None:
    """In a `Child`: keep the parent waiting, if it is."""
    with suppress(BlockingIOError):
        parent.send(pickle.dumps(...), socket.MSG_DONTWAIT)


class Helper:
    """Starts the process when first needed, and again if it has died."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._child: Child | None = None
        self._lock = threading.RLock()

    def stop(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def start(self) -> Child:
        with self._lock:
            if self._child is None or self._child.process.poll() is not None:
                self.stop()
                self._child = Child("covertrack.tracker.mirror.helper", os.environ, stderr=subprocess.DEVNULL)
            return self._child

    def send(self, request: Request) -> Any:
        with self._lock:
            try:
                child = self.start()
                child.tell(request)
                answer = None if request.action == "prepare" else child.answer()
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                self.stop()
                raise MirrorError(
                    "The process that writes to MLflow died or stopped answering. "
                    "The store is unharmed; `covertrack sync` tries again."
                ) from error
            except BaseException:
                # Its late answer would be taken for that of the next request.
                self.stop()
                raise
        if isinstance(answer, MirrorError):
            raise answer
        return answer


helper = Helper()
atexit.register(helper.stop)
os.register_at_fork(after_in_child=helper.forget)
