"""Where a Python session's modules may differ from their files: by an edit, a cache or an assignment."""

import ast
import logging
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from covertrack.tracker.inputs.files import content_of, file_of, users_modules
from covertrack.tracker.inputs.imports import imported_names
from covertrack.tracker.inputs.ledger import Activity

_log = logging.getLogger(__name__)

_CHANGING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}

Assignments = dict[tuple[str, str], Any]
"""Values by module and name."""


def _modules_within(names: Collection[str]) -> dict[str, ModuleType]:
    """Of the user's modules in the session: those in the packages of these, and those that they import in turn."""
    imported, waiting = users_modules(), {name.partition(".")[0] for name in names}
    found: dict[str, ModuleType] = {}
    while new := {name: each for name, each in imported.items() if name.partition(".")[0] in waiting}:
        found |= new
        imported = {name: each for name, each in imported.items() if name not in new}
        waiting = {name for module in new.values() for name in _outline_of(module).imports}
    return found


@dataclass(frozen=True)
class _Outline:
    """``constants`` are the literals that a module gives a name once and never changes itself."""

    imports: set[str] = field(default_factory=set)
    constants: dict[str, Any] = field(default_factory=dict)


def _outline_of(module: ModuleType) -> _Outline:
    path = file_of(module) or ""
    return _outline(path, content_of(path))


@lru_cache(maxsize=1024)
def _outline(path: str, content: str) -> _Outline:
    try:
        tree = ast.parse(Path(path).read_bytes() if path.endswith(".py") else "")
    except (OSError, SyntaxError):
        return _Outline()
    changes, constants = Counter(map(_name_changed_by, ast.walk(tree))), {}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                with suppress(ValueError, TypeError):
                    constants[name] = ast.literal_eval(value)
    return _Outline(imported_names(tree), {name: value for name, value in constants.items() if changes[name] == 1})


def _name_changed_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
            return name
        case ast.Attribute(ast.Name(name), method) if method in _CHANGING_METHODS:
            return name
    return None


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float | Path | np.number)


@dataclass(eq=False)
class Use:
    """One command's use of a callable, remembered for the session's later commands.

    Attributes
    ----------
    specs
        Of its modules. Reloading a module gives it a new one.
    sources
        The digests of their files.
    at_first
        What it had read by the end of its first calls.
    is_held
        Whether it differed from a fresh import of its modules.
    """

    activity: Activity
    modules: dict[str, ModuleType] = field(default_factory=dict)
    specs: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    digest: str = ""
    at_first: set[str] = field(default_factory=set)
    is_held: bool = False

    def add_modules(self, names: Collection[str]) -> None:
        """Those named are inputs. Of the rest of their packages, only a fresh import can tell."""
        for name, module in _modules_within(names).items():
            self.modules[name], self.specs[name] = module, module.__spec__
            if (file := file_of(module)) and file.endswith(".py"):
                self.sources.setdefault(file, content_of(file))
                if name in names:
                    self.activity.note(file, self.sources[file])

    def follows_an_edit(self) -> bool:
        """Whether its modules, once true to their files, are no longer."""
        earlier = [each for each in _uses if each is not self and self._shares_modules_with(each)]
        seen = {item for each in earlier for item in (*each.activity.inputs.items(), *each.sources.items())}
        return not any(each.is_held for each in earlier) and any(content_of(path) != was for path, was in seen)

    def _shares_modules_with(self, other: "Use") -> bool:
        shared = self.specs.keys() & other.specs.keys()
        return bool(shared) and all(self.specs[name] is other.specs[name] for name in shared)

    def assignments(self) -> Assignments:
        """The constants that the session has set to other values than the files give them."""
        return {
            (name, key): value
            for name, module in self.modules.items()
            if not self._is_edited(name)
            for key, literal in _outline_of(module).constants.items()
            if _is_plain([value := vars(module).get(key, literal), literal]) and repr(value) != repr(literal)
        }

    def _is_edited(self, name: str) -> bool:
        file = file_of(self.modules[name]) or ""
        first = next(each for each in _uses if name in each.specs and each.specs[name] is self.specs[name])
        return first.sources.get(file) != self.sources.get(file)

    def recall_reads(self, name: str) -> None:
        """Count the files that it read in an earlier command, since it may have kept what they held."""
        self.at_first = set(self.activity.read)
        alike = [each for each in _uses if each is not self and each.at_first and each.digest == self.digest]
        if not alike or (self.specs and not self._shares_modules_with(alike[-1])):
            return
        for path, content in alike[-1].activity.inputs.items():
            is_edited = content != content_of(path)
            if path in self.activity.read or (is_edited and path not in alike[-1].at_first):
                continue
            self.activity.note(path, content)
            self.at_first |= {path} & alike[-1].at_first
            if is_edited:
                _log.warning("%s still holds what %s was before its edit. Define it again, or restart.", name, path)


_uses: list[Use] = []


def begin(activity: Activity, modules: Collection[str]) -> Use:
    _uses.append(use := Use(activity))
    use.add_modules(modules)
    return use
