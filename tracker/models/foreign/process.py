"""The process in which a pipeline runs, and the questions that it answers."""

import os
import subprocess
import tempfile
import threading
import weakref
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.foreign import guest
from covertrack.tracker.models.foreign.guest.messages import decoded, encoded

# The guest's folder becomes a package, without putting any of our names on the pipeline's path.
_START = """\
import sys, types
sys.modules["covertrack_guest"] = package = types.ModuleType("covertrack_guest")
package.__path__ = [sys.argv.pop()]
from covertrack_guest.serving import main
main()
"""
_ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "COBAYA_NOMPI"), "1")
_LAST_WORDS = 400
_MOST_OPEN = 3
_ONE_REQUEST_AT_A_TIME = threading.RLock()


class Crash(Exception):
    """The process ended in the middle of a request."""


@dataclass(frozen=True)
class Address:
    """All that starts a pipeline. ``folders`` are those in which it may run, and ``visit`` tells commands apart."""

    kind: str
    path: Path
    python: str
    as_prior: tuple[str, ...]
    folders: tuple[Path, ...]
    visit: str

    def ask(self, *request: Any) -> Any:
        with _ONE_REQUEST_AT_A_TIME:
            return _process_at(self).ask(request)


class _Process:
    """It starts when first asked, and again after a crash. It ends with its input, so never outlives us for long."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._child: subprocess.Popen[str] | None = None

    def ask(self, request: tuple[Any, ...]) -> Any:
        try:
            if self._child is None:
                self._start()
            return self._reply(request)
        except BaseException:
            # An interrupted reply would be taken for the next one.
            if self._child is not None:
                self._stop()
                self._child = None
            raise

    def _start(self) -> None:
        address = self._address
        path = os.pathsep.join([os.path.dirname(address.python), os.environ.get("PATH", "")])
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        try:
            self._child = subprocess.Popen(
                [address.python, "-c", _START, os.path.dirname(guest.__file__)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
                cwd=address.folders[0],
                env=os.environ | _ONE_CORE | {"PATH": path},
            )
        except OSError as error:
            raise InputError(f"{address.python} did not start: {error.strerror}. Check python under [model].") from None
        self._stop = weakref.finalize(self, _end, self._child, self._log)
        try:
            self._reply(("open", address.kind, str(address.path), address.as_prior, list(map(str, address.folders))))
        except Crash as crash:
            raise InputError(f"{address.path} could not be loaded: {crash}") from None

    def _reply(self, request: tuple[Any, ...]) -> Any:
        child, address = self._child, self._address
        assert child is not None and child.stdin is not None and child.stdout is not None
        self._log.truncate(0)
        try:
            child.stdin.write(encoded(request))
            child.stdin.flush()
            line = child.stdout.readline()
        except BrokenPipeError:
            line = ""
        if not line.endswith("\n"):
            status = child.wait()
            self._log.seek(0)
            words = " ".join(self._log.read().decode(errors="replace").split())[-_LAST_WORDS:]
            raise Crash(f"its process ended with status {status}{f', after printing: {words}' * bool(words)}")
        reply = decoded(line)
        if f"No module named '{address.kind}'" in reply.get("refusal", ""):
            raise InputError(
                f"{address.python} does not have {address.kind}. Install it there, or give the interpreter that holds "
                'your pipeline under [model], as in python = "env/bin/python".'
            )
        if "refusal" in reply:
            raise InputError(f"{address.path}: {reply['refusal'].rstrip('.')}.")
        return reply["value"]


def _end(child: "subprocess.Popen[str]", log: IO[bytes]) -> None:
    child.kill()
    child.communicate()
    log.close()


_process_at = lru_cache(maxsize=_MOST_OPEN)(_Process)


@dataclass(frozen=True)
class ForeignTheory:
    """``constants`` are each likelihood's ln L at zero chi2."""

    address: Address
    derived: tuple[str, ...]
    constants: tuple[float, ...]

    def __call__(self, point: Floats, is_one_of_many: bool) -> Floats | str:
        # Twice, since a crash for lack of memory says nothing of the point.
        for _ in range(2):
            try:
                answer: Floats | str = self.address.ask("row", point, self.derived, self.constants, is_one_of_many)
                return answer
            except Crash as crash:
                reason = str(crash)
        return reason


@dataclass(frozen=True)
class ExternalPrior:
    """The sum of some of the pipeline's own ln priors, at points (n, n_parameters)."""

    address: Address
    names: tuple[str, ...]

    def __call__(self, theta: Floats) -> Floats:
        try:
            values = self.address.ask("log_prior", theta, self.names)
        except Crash as crash:
            raise InputError(f"{self.address.path}: its prior {', '.join(self.names)} failed: {crash}") from None
        return np.where(np.isnan(values), -np.inf, values)
