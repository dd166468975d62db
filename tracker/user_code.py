"""The user's own functions: loading them, noticing edits, and sending them to workers."""

import ast
import hashlib
import importlib.util
import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.settings import folder_of

Sources = tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class FileFunction:
    """A function in a Python file, which runs only when it is first called.

    It carries the text of that file and of the neighbours it imports, so a worker needs no shared disk.
    """

    path: Path
    name: str
    sources: Sources

    def __call__(self, *arguments: Any) -> Any:
        function = self.load()
        with _importing_from(_run_file(self.path, self.sources)[0]):
            return function(*arguments)

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    def load(self) -> Callable[..., Any]:
        _, contents = _run_file(self.path, self.sources)
        functions = {name: value for name, value in contents.items() if callable(value)}
        if self.name not in functions:
            raise InputError(f"{self.path} has no function '{self.name}'. {suggestion(self.name, functions)}")
        return functions[self.name]  # type: ignore[no-any-return]


def _function(value: Any, info: ValidationInfo) -> Callable[..., Any]:
    if callable(value):
        return value  # type: ignore[no-any-return]
    file, _, name = str(value).rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError('name a function as "FILE.py:NAME", such as "theory.py:predict"')
    path = (folder_of(info) / Path(file).expanduser()).resolve()
    if not path.is_file():
        raise ValueError(f"{path} does not exist. Paths are relative to the experiment file")
    return FileFunction(path, name, _sources(path))


# "FILE.py:NAME" in the experiment file; through the API, any callable as well.
UserFunction = Annotated[Callable[..., Any], PlainValidator(_function)]


def _sources(path: Path) -> Sources:
    """The file and whatever it imports from its own folder, by relative path."""
    found: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        if file in found or not file.is_file():
            continue
        found[file] = file.read_bytes()
        for name in _imported_names(file, found[file]):
            waiting.append(path.parent / f"{name}.py")
            if name != "covertrack":
                waiting.extend((path.parent / name).rglob("*.py"))
    return tuple(sorted((file.relative_to(path.parent).as_posix(), text) for file, text in found.items()))


def _imported_names(file: Path, text: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError as error:
        raise ValueError(f"{file}, line {error.lineno}: {error.msg}") from error
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {module.partition(".")[0] for module in modules}


_copies: list[tempfile.TemporaryDirectory[str]] = []


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        with suppress(ValueError):  # The user's code may have replaced the path.
            sys.path.remove(str(folder))


@cache
def _run_file(path: Path, sources: Sources) -> tuple[Path, dict[str, Any]]:
    """The folder that it ran in, and what it defined."""
    folder = path.parent
    if not all((folder / name).is_file() and (folder / name).read_bytes() == text for name, text in sources):
        # On another machine, or after an edit in mid-run: use the code that the run was started with.
        _copies.append(tempfile.TemporaryDirectory(prefix="covertrack-code-"))
        folder = Path(_copies[-1].name)
        for name, text in sources:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text)
    _forget_imports(folder, sources)
    specification = importlib.util.spec_from_file_location(f"covertrack_user_{path.stem}", folder / path.name)
    assert specification is not None
    assert specification.loader is not None
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    try:
        with _importing_from(folder):
            specification.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} could not be loaded: {describe_failure(error)}") from error
    return folder, vars(module)


def _forget_imports(folder: Path, sources: Sources) -> None:
    """Drop earlier versions of the user's modules. Python's own check misses an edit within one second."""
    for name, _ in sources:
        with suppress(OSError):  # A colleague's folder may be read-only.
            Path(importlib.util.cache_from_source(folder / name)).unlink()
        sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
    importlib.invalidate_caches()


def check_loads(function: Callable[..., Any]) -> None:
    """Raise a fault in a function's file now, before it could pass for the failure of every simulation."""
    if isinstance(function, FileFunction):
        function.load()


def function_digest(function: Callable[..., Any]) -> str:
    """A digest of a function's code and, for one in memory, of the values that it refers to."""
    if isinstance(function, FileFunction):
        return digest(function.name, [(name, hashlib.sha256(text).hexdigest()) for name, text in function.sources])
    import cloudpickle

    try:
        content = cloudpickle.dumps(function)
    except Exception as error:
        raise InputError(
            f"{function_name(function)} cannot be sent to workers ({error}). "
            'Put it in a file and name it as "FILE.py:NAME".'
        ) from error
    while isinstance(function, partial):
        function = function.func
    # A function from an importable module is pickled by its name alone.
    module = inspect.getmodule(function)
    if module is not None and module.__name__ != "__main__" and getattr(module, "__file__", None):
        content += Path(inspect.getfile(module)).read_bytes()
    return hashlib.sha256(content).hexdigest()


def function_name(function: Callable[..., Any]) -> str:
    if isinstance(function, FileFunction):
        return str(function)
    return f"<function {getattr(function, '__qualname__', type(function).__name__)}>"


def describe_failure(error: BaseException) -> str:
    """An exception from the user's code in one line, with the last place in it that is not a library's."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((sys.prefix, sys.base_prefix, "<frozen"))]
    place = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"
