"""File names made from the user's names."""

import re

from covertrack.tracker.digests import digest

_LONGEST = 120


def file_name(name: str) -> str:
    """A name that is safe as one part of a path. A digest keeps apart names that had to be altered."""
    safe = re.sub(r"[^\w.+=-]+", "_", name, flags=re.ASCII).lstrip(".-")[:_LONGEST]
    return name if safe == name else f"{safe}-{digest(name)[:6]}"
