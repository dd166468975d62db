"""The user's modules: which ones a file imports, and importing them afresh whatever the session holds."""

import ast
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from covertrack.tracker.inputs.files import file_of, users_modules
from covertrack.tracker.inputs.watching import note_library

Sources = tuple[tuple[str, bytes], ...]


def sources_of(path: Path) -> Sources:
    """The file and whatever it imports from its own folder, by relative path."""
    found: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        if file in found or not file.is_file():
            continue
        found[file] = file.read_bytes()
        try:
            names = imported_names(ast.parse(found[file]))
        except SyntaxError as error:
            raise ValueError(f"{file}, line {error.lineno}: {error.msg}") from error
        for name in names:
            waiting.append(path.parent / f"{name}.py")
            if name != "covertrack":
                waiting.extend((path.parent / name).rglob("*.py"))
    return tuple(sorted((file.relative_to(path.parent).as_posix(), text) for file, text in found.items()))


def imported_names(tree: ast.AST) -> set[str]:
    """The top-level modules and packages that are imported anywhere in it."""
    nodes = list(ast.walk(tree))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {module.partition(".")[0] for module in modules}


def write_stand_in(folder: Path, files: dict[Path, bytes], root: str) -> Path:
    """A copy of the folder under another root, with these texts.

    It links to all else, since the code may look for its data beside or just above its own file.
    """
    for file, text in files.items():
        Path(f"{root}{file.parent}").mkdir(parents=True, exist_ok=True)
        Path(f"{root}{file}").write_bytes(text)
    inner = {parent for file in files for parent in file.parents if parent.is_relative_to(folder)}
    for original in (entry for each in inner.union(folder.parents[:2]) for entry in each.glob("*")):
        if original.name != "__pycache__" and not (link := Path(f"{root}{original}")).exists():
            link.symlink_to(original)
    return Path(f"{root}{folder}")


class OwnImports:
    """One function's own copies of the user's modules, which stand in for the session's while it runs.

    So each starts from the files as they are, with empty caches, and all that it reads is seen.
    """

    def __init__(self, folder: Path | None = None, names: Iterable[str] = ()) -> None:
        self._folder = folder
        self._names = {*names, *_found_modules()}
        self._modules: dict[str, ModuleType] = {}
        importlib.invalidate_caches()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        sessions = self._taken()
        sys.modules.update(self._modules)
        n_modules = len(sys.modules)
        sys.meta_path.insert(0, _LoadedLibraries)
        if self._folder:
            sys.path.insert(0, str(self._folder))
        try:
            yield
        finally:
            with suppress(ValueError):  # The user's code may have replaced the path.
                sys.meta_path.remove(_LoadedLibraries)
                sys.path.remove(str(self._folder))
            if len(sys.modules) != n_modules:
                self._names.update(_found_modules())
            self._modules = self._taken()
            sys.modules.update(sessions)

    def _taken(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self._names if name in sys.modules}


_compiled: dict[str | None, ModuleType] = {}


def _found_modules() -> dict[str, ModuleType]:
    modules = users_modules()
    for module in modules.values():
        if (file := file_of(module)) and file.endswith(tuple(EXTENSION_SUFFIXES)):
            _compiled[file] = module
    return modules


class _LoadedLibraries(ExtensionFileLoader):
    """Hands out again the compiled modules that this process has, since some cannot be initialised twice."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _compiled else None
        if spec is None or spec.origin is None or spec.origin not in _compiled:
            return None
        spec.loader = cls(name, spec.origin)
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        note_library(self.path)
        return _compiled[self.path]

    def exec_module(self, module: ModuleType) -> None:
        """It has run already."""
