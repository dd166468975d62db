"""Loading only the part of MLflow that tracks runs.

Its packages import everything below them: pandas, a web framework and a toolkit for language models.
Hiding what is optional, and putting off each ``__init__`` until a name in it is needed,
saves a third of the cost.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, cast

# Parents come before their children.
_PACKAGES = (
    "mlflow",
    "mlflow.genai",
    "mlflow.genai.scorers",
    "mlflow.genai.scorers.online",
    "mlflow.genai.judges",
    "mlflow.gateway",
    "mlflow.models",
    "mlflow.store",
    "mlflow.tracing",
)

# MLflow does without these, as it must when installed as mlflow-skinny.
_OPTIONAL = ("pandas", "polars", "pyarrow", "scipy", "sklearn", "IPython", "mlflow.server.auth")


def hide_optional_libraries() -> None:
    """Make their import fail, in a process that does nothing but run MLflow."""
    sys.modules.update(cast(dict[str, ModuleType], dict.fromkeys(_OPTIONAL)))


def defer_unused_packages() -> None:
    """Call before anything imports MLflow, and use it from one thread only."""
    for name in _PACKAGES:
        parent = sys.modules.get(name.rpartition(".")[0])
        spec = PathFinder.find_spec(name, parent.__path__ if parent else None)
        if spec is not None:
            sys.modules[name] = _deferred(spec)
    vars(sys.modules["mlflow"])["__version__"] = importlib.import_module("mlflow.version").VERSION


def _deferred(spec: ModuleSpec) -> ModuleType:
    package = module_from_spec(spec)

    def load(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if PathFinder.find_spec(name, package.__path__):
            return importlib.import_module(f"{spec.name}.{name}")
        del vars(package)["__getattr__"]
        assert spec.loader is not None
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = load
    return package
