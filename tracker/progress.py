"""Progress bars, on standard error, for work that takes more than a moment."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, total: int, shown: bool) -> Iterator[Callable[[int], object]]:
    """Gives a function that advances the bar."""
    if not shown or not total:
        yield lambda n: None
        return
    from tqdm import tqdm

    # A batch job's log gets a line now and then rather than ten a second.
    first, interval = (0.5, 0.2) if sys.stderr.isatty() else (10, 30)
    with tqdm(total=total, desc=title, unit="", delay=first, mininterval=interval, leave=False) as bar:
        yield bar.update
