"""Errors that say what was wrong and what to do."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class CovertrackError(Exception):
    """Base of every error that covertrack raises on purpose. The command line exits with status 1."""


class InputError(CovertrackError):
    """Something the user gave is wrong. The command line exits with status 2."""


class FitError(CovertrackError):
    """One posterior could not be computed to the stated accuracy. Its simulation is stored as failed."""


class StoreError(CovertrackError):
    """The store could not be read or written."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    choices = list(by_lower_case.values())
    if not choices:
        return "There are none."
    return f"Choose from: {', '.join(choices[:20])}{', ...' if len(choices) > 20 else '.'}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which did not load ({error}). In covertrack's folder, run: pip install '.[{extra}]'"
        ) from error


def check_between(name: str, values: Iterable[float], low: float = 0.0, high: float = 1e100) -> None:
    """Refuse any value that is not strictly between the limits, or no value at all."""
    values = list(values)
    if not values:
        raise InputError(f"Give at least one {name}.")
    for value in values:
        if not low < value < high or (0 < abs(value) < 1e-100 and high > 2):
            limits = f"above {low:g}" + (f" and below {high:,.10g}" if high < 1e100 else ", and of ordinary size")
            raise InputError(f"The {name} is {value:g}, but it must be {limits}.")
