"""Whether a run's mocks can measure coverage at all, and what their posteriors learn from their data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xxhash

from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.stats.coverage import CHECK_RATE
from covertrack.analysis.stats.independence import can_coincide, count_twins, stand_still, without_trend
from covertrack.analysis.stats.information import Learning, learning_of, unused_data_p_value
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.store.simulations import set_of

_MOST_COMPARED = 5000
_VALUES_AT_ONCE = 2**22
_NO_VERDICT = "So these mocks give no verdict and no correction."
# Posteriors this much narrower than the truths' spread must follow those truths.
_CONTRACTED = 0.5


@dataclass(frozen=True)
class Mocks:
    """The fits that succeeded, and their truths. ``run`` is absent for samples that are not stored."""

    fits: Fits
    truths: VariedTruths
    measured: Sequence[str]
    from_prior: bool
    run: StoredRun | None = None

    @classmethod
    def of(cls, run: StoredRun, fits: Fits, truths: VariedTruths) -> Self:
        return cls(fits, truths, run.measured, run.truths_from_fitted_prior, run)._succeeded()

    def _succeeded(self) -> Self:
        if not self.fits.failures:
            return self
        rows = np.flatnonzero(~self.fits.failed)
        return replace(self, fits=self.fits.take(rows), truths=self.truths.take(rows))

    @classmethod
    def in_memory(cls, fits: Fits, points: Floats, from_prior: bool) -> Self:
        truths = VariedTruths.of(np.arange(len(fits)), dict(zip(fits.parameters, points.T, strict=True)))
        return cls(fits, truths, fits.parameters, from_prior)._succeeded()

    @property
    def in_tarp(self) -> tuple[str, ...]:
        """The parameters of TARP's distance. Our own fits take all that are free, and a derived one has no unit."""
        if self.run and self.run.has_priors:
            return self.run.parameters
        return tuple(name for name in self.measured if name not in self.fits.derived) or tuple(self.measured)

    def _columns(self, values: Floats) -> Floats:
        return values[:, [self.fits.parameters.index(name) for name in self.measured]]

    def obstacle(self) -> str:
        """Why they are not independent draws that the posteriors respond to, if they are not."""
        run = self.run
        if len(self.fits) < 2 or (run and ((run.has_our_noise and run.has_priors) or run.settings.get("independent"))):
            return ""
        n, is_ours = len(self.fits), run is not None and run.has_our_noise
        if not is_ours and (repeats := self._count_repeats()):
            return (
                f"Only {n - repeats:,} of the {n:,} simulations are distinct, so they lack noise or repeat it. "
                f"{_NO_VERDICT} Draw each one's noise afresh; a simulator must use the generator that it is given."
            )
        means, sd = self._columns(self.fits.mean)[:_MOST_COMPARED], self._columns(self.fits.sd)[:_MOST_COMPARED]
        widths, points = np.sqrt(np.mean(sd**2, axis=0)), self.truths.points[: len(means)]
        if not (widths > 0).any():
            return ""
        offsets, freedom = without_trend(
            means[:, widths > 0] / widths[widths > 0], points[:, np.ptp(points, axis=0) > 0]
        )
        noise = float(np.sqrt(np.nan_to_num(1 / self.fits.effective_samples).mean()))
        if stand_still(offsets, freedom, noise):
            return f"{self._why_still(offsets)} {_NO_VERDICT}"
        # Where the data are at hand and the truth is one, they have told already.
        if not is_ours and (self.truths.names or not self._has_data) and (twins := count_twins(offsets, sd, noise)):
            return (
                f"{twins:,} of {len(offsets):,} mocks have the same posterior as another, to within sampling error: "
                f"they share their noise, or the same data were fitted again. {_NO_VERDICT} Give each its own noise. "
                "If the data are counts, which may coincide, say so with `ingest --independent`."
            )
        return ""

    def _why_still(self, offsets: Floats) -> str:
        learnt = self.learning().values()
        moves = f"their means scatter by {offsets.std(axis=0).max():.2f} of their width"
        if self.truths.names and not any(each.following > 0.1 for each in learnt):
            return f"The posteriors ignore their data: they do not follow their truths, and {moves}."
        if self.run and self.run.has_our_noise:
            return f"The posteriors ignore their data: the simulations have noise, yet {moves}."
        return f"The mocks are noiseless or share one draw of noise, or the posteriors ignore their data: {moves}."

    @property
    def _has_data(self) -> bool:
        return self.run is not None and set_of(self.run.store, self.run).n_data > 0

    def _data(self) -> Iterator[Floats]:
        """The data vectors, a block at a time."""
        assert self.run is not None
        for block in self.run.simulation_blocks():
            yield block.data[np.isin(block.numbers, self.truths.numbers, kind="table")]

    def _sample_of_data(self) -> Floats:
        blocks, size = [], 0
        for block in self._data():
            blocks.append(block)
            if (size := size + len(block)) >= _MOST_COMPARED or size * block.shape[1] >= _VALUES_AT_ONCE:
                break
        return np.concatenate(blocks)[:_MOST_COMPARED]

    def _count_repeats(self) -> int:
        if not self._has_data:
            return 0
        fingerprints = [xxhash.xxh3_64_intdigest(row) for block in self._data() for row in np.ascontiguousarray(block)]
        repeats = len(fingerprints) - len(set(fingerprints))
        return repeats if repeats and not can_coincide(self._sample_of_data(), len(fingerprints)) else 0

    def learning(self) -> dict[str, Learning]:
        """By parameter. Contraction is from the prior where that is known, and else from the spread of the truths."""
        priors, found = self.run.priors if self.run and not self.from_prior else {}, {}
        for name, mean, sd in zip(
            self.measured, self._columns(self.fits.mean).T, self._columns(self.fits.sd).T, strict=True
        ):
            truths = self.truths.column(name)
            spread = priors[name].quantile((np.arange(1000) + 0.5) / 1000) if name in priors else truths
            found[name] = learning_of(mean, sd, truths, float(spread.var()) if np.ptp(spread) else np.nan)
        return found

    def data_p_value(self) -> float | None:
        """Of the test that the posteriors use all that their data say. It takes truths from the prior."""
        if not (self.from_prior and self._has_data and len(self.fits) >= 8):
            return None
        data = self._sample_of_data()
        # Ties are broken at random, not by a mock's number.
        jitter = 1e-12 * np.random.default_rng(0).random((len(data), 1))
        return unused_data_p_value(data, self._columns(self.fits.cdf)[: len(data)] + jitter)

    def remarks(self, data_p_value: float | None) -> list[str]:
        said = []
        if self.truths.names and not (self.run and self.run.has_priors and self.run.has_our_noise):
            varying = [each for each in self.learning().values() if not np.isnan(each.following)]
            is_narrow = any(each.contraction > _CONTRACTED for each in varying)
            if is_narrow and all(each.following + 3 * each.following_error < _CONTRACTED for each in varying):
                said.append("The posteriors are narrow but hardly follow their truths. Is each matched to its own?")
        if data_p_value is not None and data_p_value < CHECK_RATE:
            p = "< 1e-9" if data_p_value < 1e-9 else f"= {data_p_value:.1g}"
            said.append(f"The posteriors ignore or misuse part of their data, which predict the truth's rank (p {p}).")
        return said
