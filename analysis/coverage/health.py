"""Whether each mock's samples can be trusted."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.results.result import Columns, Result
from covertrack.analysis.results.tables import Table
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Integers
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.store.mocks import Mock, load_mocks
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

# Below this a credibility is uncertain by more than about five points.
FEW_SAMPLES = 200
LARGE_R_HAT = 1.1
_MOST_SHOWN = 30


@dataclass(frozen=True)
class Health:
    """Each mock's effective sample size, R-hat and flags. People are shown only the mocks that are flagged."""

    title: str
    simulations: Integers
    fits: Fits
    mocks: list[Mock]

    @classmethod
    def of(cls, run: StoredRun) -> Self:
        stored = run.fits(("tail", "cdf", "resolution", "effective_samples", "r_hat", "tarp", "mean", "sd"))
        return cls(run.title, stored.simulations, stored.fits, load_mocks(run.store, run))

    @cached_property
    def flags(self) -> dict[str, Booleans]:
        fits = self.fits
        # Two-sided, as an interval is.
        tails = fits.tail if fits.regions else 2 * np.minimum(fits.cdf, 1 - fits.cdf)
        return {
            "failed": fits.failed,
            f"under {FEW_SAMPLES} effective samples": fits.effective_samples < FEW_SAMPLES,
            f"R-hat over {LARGE_R_HAT}": fits.r_hat > LARGE_R_HAT,
            "truth beyond what the fit resolves": np.asarray((tails < fits.resolution[:, None]).any(axis=1)),
        }

    def concerns(self) -> str:
        """What is wrong, if anything."""
        counts = [f"{flag}: {mask.sum():,}" for flag, mask in self.flags.items() if mask.any()]
        lines = [f"Of {len(self.fits):,} mocks, {'; '.join(counts)}."] if counts else []
        for row, reason in list(self.fits.failures.items())[:1]:
            lines.append(f"The first to fail is {self._labels([row])[0]}: {reason}")
        notes = Counter(note for mock in self.mocks for note in mock.notes)
        lines += [f"Noted for {count:,} of the chains: {note}" for note, count in notes.most_common(3)]
        return "\n".join(lines)

    def summary(self) -> str:
        return self.concerns() or f"None of the {len(self.fits):,} mocks is flagged."

    def table(self) -> Table:
        noted = [row for row, mock in enumerate(self.mocks) if mock.notes]
        flagged = sorted({*np.flatnonzero(np.any(list(self.flags.values()), axis=0)).tolist(), *noted})
        rest = f", the first {_MOST_SHOWN} of {len(flagged):,}" if len(flagged) > _MOST_SHOWN else ""
        rows = Result(content=self.columns(flagged[:_MOST_SHOWN])).rows()
        return Table(rows, f"Flagged mocks of {self.title}{rest}")

    def columns(self, rows: list[int]) -> Columns:
        def objects(values: Iterable[object]) -> NDArray[Any]:
            return np.fromiter(values, object, len(rows))

        raised = zip(*(mask[rows].tolist() for mask in self.flags.values()), strict=True)
        return {
            "mock": objects(self._labels(rows)),
            "effective_samples": self.fits.effective_samples[rows],
            "r_hat": self.fits.r_hat[rows],
            "flags": objects(tuple(compress(self.flags, each)) for each in raised),
            "failure": objects(map(self.fits.failures.get, rows)),
            "notes": objects(self.mocks[row].notes if self.mocks else () for row in rows),
        }

    def _labels(self, rows: list[int]) -> list[str]:
        if not self.mocks:
            return [f"mock {self.simulations[row]}" for row in rows]
        shared = os.path.commonpath([os.path.dirname(mock.label) for mock in self.mocks])
        return [self.mocks[row].label.removeprefix(shared + os.sep) for row in rows]


def health(run: RunLike, *, store: StoreLike = None) -> Result:
    """The effective sample size and R-hat of each mock, why any failed, and truths beyond a fit's reach."""
    found = Health.of(stored_run(run, store))
    return Result(words=found.summary(), content=found.columns(list(range(len(found.fits)))), shown=[found.table()])
