"""Whether each mock's samples can be trusted."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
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
from covertrack.tracker.records.notes import is_routine, kind_of, tells_of_divergences
from covertrack.tracker.records.posterior import has_many_pairs
from covertrack.tracker.store.mocks import Mock, load_mocks
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

# Below this a credibility is uncertain by more than about five points.
FEW_SAMPLES = 200
LARGE_R_HAT = 1.1
_MOST_SHOWN = 30
_MOST_KINDS = 20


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
        if has_many_pairs(fits.regions):
            # In one of hundreds of pairs, most correct fits would put the truth that far out.
            tails = tails[:, [len(region) != 2 for region in fits.regions]]
        diverged = np.zeros(len(fits), dtype=bool)
        diverged[: len(self.mocks)] = [any(map(tells_of_divergences, mock.notes)) for mock in self.mocks]
        return {
            "failed": fits.failed,
            f"under {FEW_SAMPLES} effective samples": fits.effective_samples < FEW_SAMPLES,
            f"R-hat over {LARGE_R_HAT}": fits.r_hat > LARGE_R_HAT,
            "a parameter has one value in every sample": np.asarray((fits.sd == 0).any(axis=1)),
            "truth beyond what the fit resolves": np.asarray((tails < fits.resolution[:, None]).any(axis=1)),
            "divergent transitions": diverged,
        }

    def concerns(self) -> str:
        """What is wrong, if anything."""
        counts = [f"{flag}: {mask.sum():,}" for flag, mask in self.flags.items() if mask.any()]
        lines = [f"Of {len(self.fits):,} mocks, {'; '.join(counts)}."] if counts else []
        failures = self._by_kind({row: [reason] for row, reason in self.fits.failures.items()})
        notes = self._by_kind({row: mock.notes for row, mock in enumerate(self.mocks)})
        return "\n".join([*lines, *_listed("Failed:", failures), *_listed("Noted for", notes)])

    def _by_kind(self, remarks: Mapping[int, Sequence[str]]) -> list[tuple[int, str]]:
        """How many mocks have each kind of remark, and the first of that kind; the commonest first."""
        kinds: dict[str, dict[int, str]] = defaultdict(dict)
        for row, own in sorted(remarks.items()):
            label = self.mocks[row].label if self.mocks else ""
            for remark in own:
                # A path may hold spaces, and so pass for several words.
                names = [label, os.path.basename(label)] if " " in label and os.path.isabs(label) else []
                masked = reduce(lambda text, name: text.replace(name, "/") if " " in name else text, names, remark)
                kinds[kind_of(masked)].setdefault(row, remark)
        firsts = [(len(rows), *next(iter(rows.items()))) for rows in sorted(kinds.values(), key=len, reverse=True)]
        return [(count, f"{self._labels([row])[0]}: {remark}") for count, row, remark in firsts]

    def summary(self) -> str:
        flagged = any(mask.any() for mask in self.flags.values())
        all_clear = "" if flagged else f"None of the {len(self.fits):,} mocks is flagged."
        return "\n".join(filter(None, [all_clear, self.concerns()]))

    def table(self) -> Table:
        noted = [row for row, mock in enumerate(self.mocks) if not all(map(is_routine, mock.notes))]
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
        return [self.mocks[row].label.removeprefix(self._shared_folder + os.sep) for row in rows]

    @cached_property
    def _shared_folder(self) -> str:
        return os.path.commonpath(
            [os.path.dirname(mock.label) for mock in self.mocks if os.path.isabs(mock.label)] or [""]
        )


def _listed(opening: str, kinds: list[tuple[int, str]]) -> list[str]:
    lines = [
        f"{opening} {count:,} of the mocks, {'such as' if count > 1 else 'namely'} {first}" for count, first in kinds
    ]
    if len(lines) > _MOST_KINDS:
        lines[_MOST_KINDS:] = [
            f"{len(lines) - _MOST_KINDS:,} rarer kinds are left out. `diagnose --mocks` gives each mock's."
        ]
    return lines


def health(run: RunLike, *, store: StoreLike = None) -> Result:
    """The effective sample size and R-hat of each mock, why any failed, and truths beyond a fit's reach."""
    found = Health.of(run := stored_run(run, store))
    words = "\n".join(filter(None, [run.assessment.obstacle, found.summary()]))
    return Result(words=words, content=found.columns(list(range(len(found.fits)))), shown=[found.table()])
