"""Seeing which files the user's code opens, through Python's audit events."""

import importlib.util
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from covertrack.tracker.inputs.files import ABSENT, clock_step, content_of, is_users
from covertrack.tracker.inputs.ledger import Ledger

_REPLACING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT


@dataclass(eq=False)
class _Call:
    """One stay in the user's code. What it opened is judged at the end, when its own files are known."""

    ledger: Ledger
    stand_in: str | None
    thread: int = field(default_factory=threading.get_ident)
    started: int = field(default_factory=time.time_ns)
    has_run_program: bool = False
    opened: dict[str, str] = field(default_factory=dict)
    fresh: set[str] = field(default_factory=set)
    updatable: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)

    def reads(self, path: str) -> None:
        if path in self.opened or path in self.written:
            return
        with suppress(OSError):
            status = os.stat(path)
            if status.st_ctime_ns >= self.started - self.has_run_program * clock_step(status):
                self.fresh.add(path)
        self.opened[path] = content_of(path)

    def writes(self, path: str) -> None:
        # Another thread may be someone's edit. If it is the code's own, the file counts as fresh when it is read.
        if self.thread == threading.get_ident():
            self.written.add(path)

    def settle(self) -> None:
        activity = self.ledger.activity
        activity.written.update(path for path in self.written if os.path.exists(path) or path in activity.read)
        for path in self.opened.keys() - self.written:
            before, after = self.opened[path], content_of(path)
            if after == ABSENT:
                # A file that it looked for in vain is an input too. One that has gone was scratch.
                if before == ABSENT and not os.path.exists(path) and os.path.isdir(os.path.dirname(path)):
                    activity.note(self.name_of(path), ABSENT)
            elif before != after and (before == ABSENT or path in self.updatable):
                activity.written.add(path)
            elif path in self.fresh:
                activity.fresh.setdefault(self.name_of(path), before)
            else:
                activity.note(self.name_of(path), before)
                activity.note(self.name_of(path), after)

    def name_of(self, path: str) -> str:
        return path.removeprefix(self.stand_in or "")


_calls: list[_Call] = []
_busy = threading.local()
# A process never loads a compiled library twice, so what runs is what the file held at first.
_libraries: dict[str, str] = {}


@contextmanager
def watching(ledger: Ledger, *, is_call: bool = True, stand_in: str | None = None) -> Iterator[None]:
    """Enter in the ledger what happens meanwhile. ``stand_in`` is a temporary folder that copies the root."""
    _listen()
    call, started = _Call(ledger, stand_in), time.perf_counter()
    _calls.append(call)
    try:
        yield
    finally:
        _calls.remove(call)
        if is_call:
            ledger.activity.n_calls += 1
            ledger.activity.seconds += time.perf_counter() - started
        if call.opened or call.written:
            with _unheard():
                call.settle()


def note_read(path: str) -> None:
    """Count a file that the user's code is about to read where Python cannot see it."""
    _hear("open", (path, "r", os.O_RDONLY))


def note_library(path: str) -> None:
    _hear("ctypes.dlopen", (path,))


@contextmanager
def _unheard() -> Iterator[None]:
    _busy.now = True
    try:
        yield
    finally:
        _busy.now = False


@cache
def _listen() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if _calls and event in _LISTENERS and not getattr(_busy, "now", False):
        with _unheard():
            for call in _calls_of_this_thread():
                _LISTENERS[event](call, *arguments)


def _calls_of_this_thread() -> list[_Call]:
    """A thread that is neither ours nor the main one was started by the user's code."""
    calls = list(_calls)
    if own := [call for call in calls if call.thread == threading.get_ident()]:
        return own
    return [] if threading.current_thread() is threading.main_thread() or _is_called_from("covertrack") else calls


def _is_called_from(package: str) -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(module.partition(".")[0] == package and module != __name__ for module in modules)


def _users_path(call: _Call, name: Any) -> str | None:
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    given = os.fsdecode(name)
    if "\0" in given or not is_users(path := os.path.abspath(given)):
        return None
    if not os.path.isabs(given) and os.getcwd() == call.ledger.directory:
        call.ledger.activity.relative.add(path)
    return path


def _on_open(call: _Call, name: Any, mode: str | None, flags: int) -> None:
    if isinstance(name, str) and name.endswith(".pyc") and not flags & _REPLACING:
        name = _source_of(name)
    if (path := _users_path(call, name)) is None:
        return
    if flags & _REPLACING:
        call.writes(path)
    # Warnings quote the running script. And os.open, which has no mode, may count from any folder.
    elif not (path.endswith(".py") and _is_called_from("linecache")) and (mode or os.path.isfile(path)):
        call.reads(path)
        if flags & os.O_RDWR:
            call.updatable.add(path)


def _source_of(bytecode: str) -> str:
    try:
        source = os.path.abspath(importlib.util.source_from_cache(bytecode))
        is_newer = is_users(source) and os.stat(source).st_ctime_ns >= os.stat(bytecode).st_mtime_ns
    except (ValueError, OSError):
        return bytecode
    if is_newer:
        # Python's own test misses an edit within one second. Refused its bytecode, it compiles the source.
        raise FileNotFoundError(bytecode)
    return source


def _on_rename(call: _Call, source: Any, target: Any, *folders: int) -> None:
    _on_remove(call, target, folders[1])


def _on_remove(call: _Call, name: Any, folder: int) -> None:
    if folder == -1 and (path := _users_path(call, name)):
        call.writes(path)


def _on_library(call: _Call, name: Any) -> None:
    if name and os.sep in str(name) and (path := _users_path(call, name)) and os.path.isfile(path):
        call.ledger.activity.note(call.name_of(path), _libraries.setdefault(path, content_of(path)))


def _on_program(call: _Call, program: Any, *_: Any) -> None:
    call.has_run_program = True
    if isinstance(program, str | bytes | os.PathLike):
        call.ledger.activity.programs.add(os.fsdecode(program))


_LISTENERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.rename": _on_rename,
    "os.remove": _on_remove,
    "ctypes.dlopen": _on_library,
    "import": lambda call, module, file, *_: _on_library(call, file),
    "subprocess.Popen": _on_program,
    "os.system": lambda call, line: _on_program(call, next(iter(line.split()), None)),
    "os.fork": lambda call: _on_program(call, None),
}
