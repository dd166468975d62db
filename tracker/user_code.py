"""The user's own code: loading it, watching what it reads, and sending it to workers."""

import hashlib
import importlib.util
import logging
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.inputs import session
from covertrack.tracker.inputs.imports import OwnImports, Sources, sources_of, write_stand_in
from covertrack.tracker.inputs.ledger import Ledger
from covertrack.tracker.inputs.watching import watching
from covertrack.tracker.settings import folder_of

_log = logging.getLogger(__name__)
# Not empty while a callable's modules are imported a second time, which must not start their experiments again.
_is_importing: list[bool] = []
# Boltzmann codes keep global state, so the user's theory is never entered by two threads.
ONE_CALL_AT_A_TIME = threading.RLock()


class UserCode:
    """A function or a command, for the length of one of our commands.

    Attributes
    ----------
    folder
        Where it lies. The files that it reads are taken to move with this.
    named
        The files whose content the settings' identity holds already.
    held
        Digests of what it takes from the session and not from files, by description.
    """

    def __init__(self, name: str, folder: Path, ledger: Ledger) -> None:
        self.name, self.folder, self.ledger = name, folder, ledger
        self.named: set[str] = set()
        self.held: dict[str, str] = {}

    def __str__(self) -> str:
        return self.name


class Function(UserCode):
    """It is loaded when first called, once in each process."""

    _imports: OwnImports | None = None
    _stand_in: str | None = None

    def __init__(self, name: str, folder: Path, ledger: Ledger) -> None:
        super().__init__(name, folder, ledger)
        self._one_at_a_time = threading.RLock()

    def __call__(self, *arguments: Any) -> Any:
        with self._one_at_a_time:
            function = self.loaded
            with self._running():
                return function(*arguments)

    @cached_property
    def loaded(self) -> Callable[..., Any]:
        raise NotImplementedError

    @contextmanager
    def _running(self, *, is_call: bool = True) -> Iterator[None]:
        imports = self._imports.in_place() if self._imports else nullcontext()
        with imports, watching(self.ledger, is_call=is_call, stand_in=self._stand_in):
            yield


class FileFunction(Function):
    """A function in a Python file.

    It carries the text of that file and of the neighbours it imports, so a worker needs no shared disk.
    With a ``host``, another function of that file, it uses the host's copy of the module and its ledger.
    """

    def __init__(
        self, path: Path, function: str, sources: Sources, ledger: Ledger, host: "FileFunction | None" = None
    ) -> None:
        super().__init__(f"{path}:{function}", path.parent, ledger)
        self.path, self.function, self.sources, self._host = path, function, sources, host
        self._one_at_a_time = (host or self)._one_at_a_time
        contents = {name: hashlib.sha256(text).hexdigest() for name, text in sources}
        self.digest = digest(function, list(contents.items()))
        for name, content in contents.items():
            self.named.add(str(self.folder / name))
            ledger.activity.note(str(self.folder / name), content)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_file, (self.path, self.function, self.sources, self.ledger, self._host)

    def beside(self, others: Iterable[UserCode]) -> "FileFunction":
        """The same function, with the first of these that lies in its file as its host."""
        for other in others:
            if isinstance(other, FileFunction) and (other.path, other.sources) == (self.path, self.sources):
                return FileFunction(self.path, self.function, self.sources, other.ledger, other._host or other)
        return self

    @cached_property
    def loaded(self) -> Callable[..., Any]:
        host = self._host or self
        functions, self._imports, self._stand_in = host._functions, host._imports, host._stand_in
        if self.function not in functions:
            raise InputError(f"{self.path} has no function '{self.function}'. {suggestion(self.function, functions)}")
        return functions[self.function]

    @cached_property
    def _functions(self) -> dict[str, Callable[..., Any]]:
        folder, name = self._folder_of_sources(), f"covertrack_user_{self.path.stem}"
        neighbours = [file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file, _ in self.sources]
        self._imports = OwnImports(folder, [name, *neighbours])
        specification = importlib.util.spec_from_file_location(name, folder / self.path.name)
        assert specification is not None and specification.loader is not None
        try:
            with self._running(is_call=False):
                module = sys.modules[name] = importlib.util.module_from_spec(specification)
                specification.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.path} could not be loaded: {describe_failure(error)}") from error
        return {key: each for key, each in vars(module).items() if callable(each)}

    def _folder_of_sources(self) -> Path:
        files = {self.folder / name: text for name, text in self.sources}
        if all(file.is_file() and file.read_bytes() == text for file, text in files.items()):
            return self.folder
        # On another machine, or after an edit in mid-run: use the code that the run was started with.
        self._copy = tempfile.TemporaryDirectory(prefix="covertrack-code-")
        self._stand_in = self._copy.name
        return write_stand_in(self.folder, files, self._stand_in)


@cache
def _received_file(
    path: Path, function: str, sources: Sources, ledger: Ledger, host: FileFunction | None
) -> FileFunction:
    return FileFunction(path, function, sources, ledger, host)


class SentFunction(Function):
    """A callable as a worker gets it: with the user's modules imported afresh, and the session's assignments."""

    def __init__(self, name: str, folder: Path, content: bytes, ledger: Ledger) -> None:
        super().__init__(name, folder, ledger)
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_callable, (self.name, self.folder, self.content, self.ledger)

    @cached_property
    def loaded(self) -> Callable[..., Any]:
        import cloudpickle

        self._imports = OwnImports()
        with self._running(is_call=False):
            function, assignments = cloudpickle.loads(self.content)
            for (module, name), value in assignments.items():
                setattr(importlib.import_module(module), name, value)
        return function  # type: ignore[no-any-return]


@cache
def _received_callable(name: str, folder: Path, content: bytes, ledger: Ledger) -> SentFunction:
    function = SentFunction(name, folder, content, ledger)
    # Now, so that a slow import does not count against a simulation's timeout.
    check_loads(function)
    return function


class SessionFunction(Function):
    """A callable. This process runs it as it is, unless its files are known to have been edited since their import."""

    _is_compared = False

    def __init__(self, given: Callable[..., Any]) -> None:
        from covertrack.tracker.inputs.callables import folder_of_callable, parts_of

        super().__init__(function_name(given), folder_of_callable(given), Ledger())
        self.given = given
        with self._pickling():
            self._parts = parts_of(given)
        self._use = session.begin(self.ledger.activity, self._parts.modules)
        self._assignments = self._use.assignments()
        self.held = {f"{'.'.join(key)} in the session": digest(repr(each)) for key, each in self._assignments.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_callable, (self.name, self.folder, self._content, self.ledger)

    @cached_property
    def digest(self) -> str:
        """Taken late, when a model has filled its caches as it has in the session's later commands."""
        from covertrack.tracker.inputs.callables import parts_of

        with self._pickling():
            self._use.digest = digest(parts_of(self.given).digest, self.held)
        return self._use.digest

    @property
    def is_held(self) -> bool:
        """Whether no other process would give its answers."""
        return self._use.is_held

    @cached_property
    def loaded(self) -> Callable[..., Any]:
        if not self._use.follows_an_edit() or (fresh := self._imported_afresh()) is None:
            return self.given
        self._imports = fresh._imports
        return fresh.loaded

    def compare_with_files(self, agrees: Callable[[Function], bool]) -> None:
        """After its first calls: learn what the session read before we watched, from a fresh import."""
        if self._is_compared or self.loaded is not self.given:
            return
        self._is_compared, content = True, self.digest
        self._use.add_modules(self._parts.modules)
        fresh = self._imported_afresh()
        if not (self._use.follows_an_edit() if fresh is None else not agrees(fresh)):
            return self._use.recall_reads(self.name)
        self._use.is_held = True
        self.held[f"{self.name} as the session holds it"] = content
        _log.warning(
            "%s is not what a fresh import of its modules gives, so it runs as this session holds it, on one core. "
            "If you edited a file, reload its module or restart Python.",
            self.name,
        )

    def _imported_afresh(self) -> SentFunction | None:
        """None where a copy cannot be had. Unpickling a script's class here would overwrite the original."""
        import cloudpickle

        if not self._use.modules:
            return None
        modules_alone = cloudpickle.dumps((list(self._use.modules.values()), {}))
        content = modules_alone if self._parts.has_classes else self._content
        fresh = SentFunction(self.name, self.folder, content, self.ledger)
        _is_importing.append(True)
        try:
            check_loads(fresh)
        except (Exception, SystemExit):
            return None
        finally:
            _is_importing.clear()
        return None if self._parts.has_classes else fresh

    @cached_property
    def _content(self) -> bytes:
        import cloudpickle

        with self._pickling():
            return cloudpickle.dumps((self.given, self._assignments))  # type: ignore[no-any-return]

    @contextmanager
    def _pickling(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise InputError(
                f'{self.name} cannot be sent to workers ({error}). Put it in a file and name it as "FILE.py:NAME".'
            ) from error


def _function(value: Any, info: ValidationInfo) -> Function:
    if callable(value):
        if _is_importing:
            raise ValueError("this module runs an experiment whenever it is imported")
        return value if isinstance(value, Function) else SessionFunction(value)
    file, _, name = str(value).rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError('name a function as "FILE.py:NAME", such as "theory.py:predict"')
    path = (folder_of(info) / Path(file).expanduser()).resolve()
    if not path.is_file():
        raise ValueError(f"{path} does not exist. Paths are relative to the experiment file")
    return FileFunction(path, name, sources_of(path), Ledger())


# "FILE.py:NAME" in the experiment file; through the API, any callable as well.
UserFunction = Annotated[Function, PlainValidator(_function)]


def check_loads(function: Callable[..., Any]) -> None:
    """Raise a fault in a function's file now, before it could pass for the failure of every simulation."""
    if isinstance(function, FileFunction | SentFunction):
        _ = function.loaded


def function_digest(function: Callable[..., Any]) -> str:
    """A digest of a function's code and, for one in memory, of the values that it refers to."""
    return (function if isinstance(function, FileFunction | SessionFunction) else SessionFunction(function)).digest


def function_name(function: Callable[..., Any]) -> str:
    if isinstance(function, Function):
        return function.name
    return f"<function {getattr(function, '__qualname__', type(function).__name__)}>"


def describe_failure(error: BaseException) -> str:
    """An exception from the user's code in one line, with the last place in it that is not a library's."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((sys.prefix, sys.base_prefix, "<frozen"))]
    place = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"
