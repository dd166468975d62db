"""Notes on how samples were read. They are stored as text, so a note's kind is told from its words."""

import re

BURN_IN_DROPPED = "Burn-in was found and dropped: {:,} of {:,} rows."
WARM_UP_DROPPED = "The warm-up that the sampler marks was dropped: {:,} of {:,} rows."
INTERLEAVED = "The rows were read as {} walkers that take turns."
DIVERGED = "{:,} of {:,} transitions diverged."

# Quoted names, and words that hold a path, a file's ending or a digit.
_PARTICULARS = re.compile(r"(?<!\w)'[^']*'|\S*(?:/|\w\.\w|\d)\S*|\b(?:nan|inf)\b")


def kind_of(note: str) -> str:
    """What notes share that differ only in names and numbers."""
    return _PARTICULARS.sub("_", note)


def is_routine(note: str) -> bool:
    """Whether it tells what was done, and of nothing amiss."""
    return any(kind_of(note) == kind_of(each.format(0, 0)) for each in (BURN_IN_DROPPED, WARM_UP_DROPPED, INTERLEAVED))


def tells_of_divergences(note: str) -> bool:
    return kind_of(note) == kind_of(DIVERGED.format(0, 0))
