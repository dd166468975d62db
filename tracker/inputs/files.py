"""Which files and modules are the user's, and what a file holds now."""

import os
import stat
import sys
import time
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType

import covertrack
from covertrack.tracker.cache import cache_folder
from covertrack.tracker.digests import file_digest

ABSENT = "absent"

_SYSTEM = "/proc /sys /dev /etc /run/systemd /var/cache /var/lib/dpkg /System /Library /private/etc /opt/homebrew"
_OF_AN_INSTALLATION = ("bin", "etc", "include", "lib", "lib64", "share", "conda-meta", "pyvenv.cfg")
_OF_LIBRARIES_AT_HOME = (".cache", ".config", ".matplotlib", ".astropy", "Library/Caches")
_LIBRARY_MARKS = ("/site-packages/", "/dist-packages/", "/__pycache__/", ".dist-info/", ".egg-info/")

_digests: dict[str, tuple[tuple[int, ...], str]] = {}


@cache
def _not_the_users() -> tuple[str, ...]:
    package = Path(covertrack.__file__).parent
    prefixes = {sys.prefix, sys.base_prefix, "/", "/usr", "/usr/local"}
    places = [
        *map(Path, _SYSTEM.split()),
        *(Path(prefix, name) for prefix in prefixes for name in _OF_AN_INSTALLATION),
        *(Path(os.path.expanduser("~"), name) for name in _OF_LIBRARIES_AT_HOME),
        # Such as `pip install --target` makes.
        *(Path(entry).absolute() for entry in sys.path[1:] if any(Path(entry).glob("numpy-*.dist-info"))),
        *(cache_folder(), package, *package.iterdir()),
    ]
    return tuple({f"{form}/" for place in places for form in (place, place.resolve())})


@lru_cache(maxsize=2**14)
def is_users(path: str) -> bool:
    """Whether an absolute path lies outside the system, the interpreter, the libraries and their caches."""

    def is_foreign(form: str) -> bool:
        return f"{form}/".startswith(_not_the_users()) or any(mark in form for mark in _LIBRARY_MARKS)

    return path.startswith("/dev/shm/") or not (is_foreign(path) or is_foreign(os.path.realpath(path)))


def file_of(module: object) -> str | None:
    """The file or folder of a module, if it is one of the user's."""
    if not issubclass(type(module), ModuleType):
        return None
    # Asking a lazy module for an attribute would load it.
    contents = object.__getattribute__(module, "__dict__")
    place = contents.get("__file__")
    if place is None and (spec := contents.get("__spec__")) is not None and spec.origin is None:
        # A package with no __init__.py can list its folders only while its parent is imported.
        is_listable = not spec.name.count(".") or spec.name.rpartition(".")[0] in sys.modules
        place = next(iter(contents.get("__path__", ())), None) if is_listable else None
    return path if isinstance(place, str) and is_users(path := os.path.abspath(place)) else None


def users_modules() -> dict[str, ModuleType]:
    """Those that are imported now, but for the running script."""
    script = sys.modules["__main__"]
    return {name: module for name, module in list(sys.modules.items()) if module is not script and file_of(module)}


def clock_step(status: os.stat_result) -> int:
    """By how many nanoseconds a file's times may lag. Some file systems keep whole seconds."""
    return 2 * 10**9 if status.st_ctime_ns % 10**9 == 0 else 2 * 10**7


def content_of(path: str) -> str:
    """A file's digest, or ``ABSENT``. It is read again only if it may have changed."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return ABSENT
        signature = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (known := _digests.get(path)) and known[0] == signature:
            return known[1]
        has_settled = time.time_ns() - status.st_ctime_ns > clock_step(status)
        content = file_digest(Path(path))
    except OSError:
        return ABSENT
    if has_settled:
        _digests[path] = signature, content
    return content
