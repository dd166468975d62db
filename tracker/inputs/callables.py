"""What a callable consists of: its code and the values that it refers to, wherever its file lies."""

import dis
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from covertrack.tracker.inputs.files import file_of

_OF_CODE = ("co_code", "co_consts", "co_names", "co_varnames", "co_argcount", "co_kwonlyargcount", "co_exceptiontable")
_NOT_OF_A_CLASS = ("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl")


@dataclass(frozen=True)
class Parts:
    """What pickling a callable meets.

    Attributes
    ----------
    modules
        The names of those that it refers to or imports.
    has_classes
        Whether it holds a class that cannot be imported, such as a script's.
    """

    digest: str
    modules: frozenset[str]
    has_classes: bool


def parts_of(function: Callable[..., Any]) -> Parts:
    content = hashlib.sha256()
    reader = _Reader(SimpleNamespace(write=content.update), folder_of_callable(function))
    reader.dump(function)
    content.update(_own_file(function))
    return Parts(content.hexdigest(), frozenset(reader.modules), reader.has_classes)


def pickle_digest(function: Callable[..., Any]) -> str:
    """What release 0.2 knew a callable by. It holds the path and line numbers of a script."""
    return hashlib.sha256(cloudpickle.dumps(function) + _own_file(function)).hexdigest()


def folder_of_callable(function: Callable[..., Any]) -> Path:
    """That of its script or module, or else the working directory."""
    file = file_of(_module_of(function))
    return Path(file).parent if file else Path.cwd()


def _module_of(function: Callable[..., Any]) -> ModuleType | None:
    while isinstance(function, partial):
        function = function.func
    return inspect.getmodule(function)


def _own_file(function: Callable[..., Any]) -> bytes:
    """A function from an importable module is pickled by its name alone."""
    module = _module_of(function)
    if module is None or module.__name__ == "__main__" or not os.path.isfile(getattr(module, "__file__", None) or ""):
        return b""
    return Path(inspect.getfile(module)).read_bytes()


class _Reader(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles for a digest alone, leaving out what differs between sessions or between copies of a folder."""

    def __init__(self, file: Any, folder: Path) -> None:
        super().__init__(file)
        self._folder = f"{folder}{os.sep}"
        self._seen: dict[int, tuple[int, Any]] = {}
        self.modules: set[str] = set()
        self.has_classes = False

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str or isinstance(value, PurePath):
            return f"{value}{os.sep}".removeprefix(self._folder).encode(errors="backslashreplace")
        if type(value) in (set, frozenset) and all(isinstance(each, str | int | float | tuple) for each in value):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            self.modules.update(_names_in(value, "IMPORT_NAME"))
            return [getattr(value, name) for name in _OF_CODE]
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif callable(value):
            return self._of_callable(value)
        return None

    def _of_callable(self, value: Any) -> Any:
        module = str(getattr(value, "__module__", ""))
        # Such as Numba's and functools' decorators make.
        is_wrapper = "__wrapped__" in getattr(value, "__dict__", ()) and type(value).__module__ != module
        if not (is_wrapper or isinstance(value, FunctionType | type)) or _is_importable(value, module):
            self.modules.add(module)
            return None
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, FunctionType):
            used = [name for name in _names_in(value.__code__, "LOAD_GLOBAL", "LOAD_NAME") if name in value.__globals__]
            values = {name: value.__globals__[name] for name in used}
            return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value), values]
        if isinstance(value, type):
            self.has_classes = True
            contents = {name: each for name, each in vars(value).items() if name not in _NOT_OF_A_CLASS}
            return [value.__qualname__, value.__bases__, contents]
        return [type(value).__name__, value.__wrapped__]


def _is_importable(value: Any, module: str) -> bool:
    if module == "builtins":
        return True
    found: Any = None if module == "__main__" else sys.modules.get(module)
    for name in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is value


def _names_in(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant, *operations)
