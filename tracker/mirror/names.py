"""Users' text in the forms that MLflow accepts and shows as text."""

import hashlib
import posixpath
import re

LONGEST_KEY = 250
LONGEST_NAME = 250
LONGEST_VALUE = 5000

_ALLOWED = re.compile(r"[\w\-. /]+")
_MARKED = re.compile(r" -[0-9a-f]{8}$")


def valid_key(text: str) -> str:
    """The name of a parameter, tag or metric.

    A name that MLflow accepts is kept. Any other is simplified and marked with its hash, so that
    ``theta[0]`` and ``theta(0)`` stay apart, and each gets the same key in every run.
    """
    if _is_plain(text):
        return text
    parts = (re.sub(r"[^\w\-]+", "_", part).strip("_") for part in text.split("/"))
    return _marked("/".join(filter(None, parts)) or "_", text, LONGEST_KEY)


def valid_name(text: str) -> str:
    """The name of an experiment or a run."""
    return text if text.strip() and len(text) <= LONGEST_NAME else _marked(text, text, LONGEST_NAME)


def valid_value(text: str) -> str:
    """The value of a parameter or tag. MLflow would cut a long one without a sign."""
    return text if len(text) <= LONGEST_VALUE else _marked(text[: LONGEST_VALUE - 20] + "...", text)


def markdown_text(text: str) -> str:
    """Markdown that shows `text` as it stands. MLflow renders a run's description."""
    escaped = re.sub(r"[^\w\s,;%'\"/?]|_", lambda match: f"&#{ord(match[0])};", text)
    return valid_value("\n\n".join(line.strip() for line in escaped.splitlines() if line.strip()))


def _is_plain(text: str) -> bool:
    # MLflow also uses keys as file names, so it refuses those that another path could stand for.
    return (
        len(text) <= LONGEST_KEY
        and _ALLOWED.fullmatch(text) is not None
        and text == text.strip() == posixpath.normpath(text)
        and not text.startswith((".", "/", "mlflow."))
        and not _MARKED.search(text)
    )


def _marked(readable: str, original: str, longest: int = LONGEST_VALUE) -> str:
    mark = " -" + hashlib.sha256(original.encode(errors="backslashreplace")).hexdigest()[:8]
    return readable[: longest - len(mark)] + mark
