"""Finding the calls that a slow model has made before, or else making its first."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.cache import cache_folder
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.slow.library import Calls, Library, save_arrays, saved_arrays
from covertrack.tracker.streams import stream

# From a point, and whether more will follow, to its row of answers or the reason why it has none. It is picklable.
Theory = Callable[[Floats, bool], Floats | str]

# A parameter is fast if changing it alone takes less than this share of the slowest's time.
_FAST_SHARE, _LEAST_SLOW_SECONDS = 1 / 4, 0.01
_EDITIONS_TRIED, _FAR_CALLS, _USUAL_CALLS = 3, 4, 8
_AGREEMENT, _NOISE_ALLOWED = 1e-6, 10


@dataclass(frozen=True)
class Walk:
    """A model's first calls: from a start, one step in each parameter in turn.

    ``seconds`` is what each step took, and ``noise`` the relative change when the start was called again.
    """

    calls: Calls
    seconds: Floats
    noise: float

    @classmethod
    def taken(cls, theory: Theory, starts: Floats, steps: Floats) -> Self:
        """From the first of ``starts`` at which the model does not fail."""
        points, rows, seconds, reasons = [], [], np.zeros(len(steps)), []
        for start in starts:
            if not isinstance(answer := theory(start, True), str):
                points, rows = [start], [answer]
                break
            reasons.append(answer)
        else:
            raise InputError(f"the model fails at all of {len(starts)} points of its prior: {reasons[0]}")
        for axis, step in enumerate(np.diag(steps)):
            for length in (1, -1, 0.01, -0.01):
                began = time.perf_counter()
                if not isinstance(answer := theory(points[-1] + length * step, True), str):
                    break
            else:
                raise InputError(f"the model fails on both sides of its starting point: {answer}")
            seconds[axis] = time.perf_counter() - began
            points.append(points[-1] + length * step)
            rows.append(answer)
        walk = cls(Calls(np.array(points), np.array(rows)), seconds, 0)
        again = theory(points[0], True)
        return walk if isinstance(again, str) else replace(walk, noise=walk._change(rows[0], again))

    def _change(self, row: Floats, again: Floats) -> float:
        with np.errstate(invalid="ignore"):
            return float(np.nanmax(np.abs(again - row) / (np.abs(row) + np.ptp(self.calls.rows, axis=0) + 1e-300)))

    @property
    def is_noisy(self) -> bool:
        return _NOISE_ALLOWED * self.noise > _AGREEMENT

    @property
    def slow(self) -> Booleans:
        slowest = float(self.seconds.max())
        return (self.seconds > _FAST_SHARE * slowest) | (slowest < _LEAST_SLOW_SECONDS)

    @property
    def slopes(self) -> Floats:
        """Of each answer along each parameter: (k, width)."""
        return np.diff(self.calls.rows, axis=0) / np.diagonal(np.diff(self.calls.theta, axis=0))[:, None]

    def is_repeated_by(self, theory: Theory, calls: Calls) -> bool:
        limit = max(_AGREEMENT, _NOISE_ALLOWED * self.noise)
        for point, row in zip(calls.theta, calls.rows, strict=True):
            answer = theory(point, False)
            if isinstance(answer, str) or answer.shape != row.shape or self._change(row, answer) > limit:
                return False
        return True


def library_of(theory: Theory, family: str, version: str, starts: Floats, steps: Floats) -> tuple[Library, Walk]:
    """Calls are kept by what the model answers, since it may read any file.

    One call is repeated each time. After an edit, as ``version`` shows, a dozen are.
    """
    from filelock import FileLock

    folder = cache_folder() / "calls" / family[:16]
    save_arrays(folder / "made.npz", {})
    with FileLock(folder / "opening.lock"):
        walks = {path.parent: arrays for path, arrays in saved_arrays(folder, "*/walk.npz")}
        newest = sorted(walks, key=lambda each: -each.stat().st_mtime)
        vouched = [each for each in newest if _mark(each, version).exists()]
        for edition in [*vouched, *[each for each in newest if each not in vouched][:_EDITIONS_TRIED]]:
            arrays, library = walks[edition], Library(edition, version)
            walk = Walk(Calls(arrays["theta"], arrays["rows"]), arrays["seconds"], arrays["noise"].item())
            if walk.is_repeated_by(theory, walk.calls.take(slice(1))) and (
                edition in vouched or walk.is_repeated_by(theory, _telling(library.calls(walk.calls)))
            ):
                break
        else:
            walk = Walk.taken(theory, starts, steps)
            library = Library(folder / digest(version, np.nan_to_num(walk.calls.rows))[:16], version)
            arrays = {
                "theta": walk.calls.theta,
                "rows": walk.calls.rows,
                "seconds": walk.seconds,
                "noise": np.array(walk.noise),
            }
            save_arrays(library.folder / "walk.npz", arrays)
        _mark(library.folder, version).touch()
    return library, walk


def _mark(edition: Path, version: str) -> Path:
    return edition / f"version-{version}"


def _telling(calls: Calls) -> Calls:
    """Some that lie far apart, and some at random, most of which lie in the posteriors."""
    calls = calls.take(~calls.failed)
    points = (calls.theta - calls.theta.mean(axis=0)) / calls.theta.std(axis=0)
    distances, chosen = np.linalg.norm(points, axis=1), []
    for _ in range(min(_FAR_CALLS, len(calls))):
        chosen.append(distances.argmax())
        distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return calls.take(np.union1d(chosen, stream(0, "telling calls").permutation(len(calls))[:_USUAL_CALLS]))
