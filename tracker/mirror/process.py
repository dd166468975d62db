"""The one helper process in which a Python session talks to MLflow."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from covertrack.tracker.cache import CACHE_VARIABLE, cache_folder
from covertrack.tracker.mirror.address import ServerAddress
from covertrack.tracker.mirror.entry import MirrorError

SILENCE_SECONDS = 180.0

# MLflow reports usage and fetches a model catalogue unless told not to.
NO_OUTSIDE_CALLS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
}


@dataclass(frozen=True)
class Request:
    """A job for the helper. It answers all but ``prepare`` with a pair of result and error message.

    Preparing no target only loads MLflow.
    """

    action: Literal["prepare", "runs", "publish", "remove"]
    target: Path | ServerAddress | None
    items: list[Any] = field(default_factory=list)


def launch(module: str, environment: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
    """Run one of our modules out of reach of the working directory, where a user may keep an mlflow.py."""
    search_path = map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    python_path = os.pathsep.join(folder for folder in search_path if folder != os.getcwd())
    paths = {"PYTHONPATH": python_path, CACHE_VARIABLE: str(cache_folder())}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, str(os.getpid())],
        env={**environment, **NO_OUTSIDE_CALLS, **paths, "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=os.sep,  # The caller's folder may be deleted while this process lives on.
        start_new_session=True,  # Ctrl-C is for the parent, which then ends the child.
        **options,
    )


def end(process: subprocess.Popen[bytes]) -> None:
    """Kill a launched process and close its pipes."""
    process.kill()
    with contextlib.suppress(BrokenPipeError), process:
        pass


@contextlib.contextmanager
def deadline(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Kill a process that stays silent, which ends any wait on its pipes."""
    watchdog = threading.Timer(SILENCE_SECONDS, process.kill)
    watchdog.start()
    try:
        yield
    finally:
        watchdog.cancel()


class Helper:
    """Starts the process when first needed, and again if it has died."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def stop(self) -> None:
        if self._process is not None:
            end(self._process)
            self._process = None

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = launch("covertrack.tracker.mirror.helper", os.environ, stderr=subprocess.DEVNULL)
        return self._process

    def send(self, request: Request) -> Any:
        with self._lock:
            try:
                result, problem = _exchange(self._running(), request)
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
        if problem:
            raise MirrorError(problem)
        return result


def _exchange(process: subprocess.Popen[bytes], request: Request) -> tuple[Any, str]:
    assert process.stdin is not None and process.stdout is not None
    with deadline(process):
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return (None, "") if request.action == "prepare" else pickle.load(process.stdout)


helper = Helper()
atexit.register(helper.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=helper.forget)
