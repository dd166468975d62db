"""Mocks that wait to be measured, and the job that measures one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.inference.samples.summary import Reference, summarise
from covertrack.tracker.ingest.measured import Measured
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.records.posterior import Samples


@dataclass(frozen=True)
class Offered:
    """One mock's posterior, not yet read.

    Attributes
    ----------
    label
        For a chain, its absolute path.
    content
        A digest that only its copies share.
    samples
        A digest of its samples alone, by which it is known when its truth is corrected.
    context
        A digest of whatever else changes its summary, such as side files.
    aliases
        The labels that its files have when they are not recognised as one chain.
    entry
        Its row in a table of truths, if it has one.
    """

    label: str
    content: str
    samples: str
    context: str
    read: Callable[[], Samples]
    truth: Floats
    log_posterior: float | None = None
    reference: Reference | None = None
    aliases: tuple[str, ...] = ()
    entry: str = ""


@dataclass(frozen=True)
class MeasuredMock:
    """``unreadable`` marks a failure that may be the caller's mistake, such as a misspelt name."""

    fits: Fits
    notes: tuple[str, ...] = ()
    unreadable: bool = False


@dataclass(frozen=True)
class MeasureJob:
    measured: Measured
    regions: tuple[Region, ...]

    def __call__(self, mock: Offered) -> MeasuredMock:
        try:
            samples = self.measured.derived.added_to(mock.read())
        except InputError as error:
            return MeasuredMock(self.failed(str(error)), unreadable=True)
        # Seeded by the mock itself, so that neither order nor workers change a result.
        rng = np.random.default_rng(int(digest(mock.content, mock.truth), 16))
        parameters = self.measured.parameters
        try:
            fits = summarise(samples, parameters, mock.truth, rng, mock.log_posterior, mock.reference, self.regions)
        except FitError as error:
            fits = self.failed(str(error))
        return MeasuredMock(fits, samples.notes)

    def failed(self, reason: str) -> Fits:
        fits = Fits.blank(self.measured.parameters, self.regions, 1)
        fits.fail(0, reason)
        return fits
