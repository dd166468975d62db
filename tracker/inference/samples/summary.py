"""The summary of one posterior that is given as weighted samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.samples.columns import Columns, normalised
from covertrack.tracker.inference.samples.frame import evenly_weighted_rows, guide_rows
from covertrack.tracker.inference.samples.marginal import Marginal, share_below
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Fits, Region, standard_regions
from covertrack.tracker.records.posterior import Deferred, Densities, Posterior, Samples, has_many_pairs

_SCATTER = 2.0
# More samples than this would take memory and gain no accuracy that matters.
_MOST_FOR_CONTOURS = 2**19


@dataclass(frozen=True)
class Reference:
    """TARP's random point, and the unit of distance along each parameter. Neither may depend on the truth."""

    point: Floats
    widths: Floats


def summarise(
    samples: Samples,
    parameters: Sequence[str],
    truth: Floats | None,
    rng: np.random.Generator,
    log_posterior_at_truth: float | None = None,
    reference: Reference | None = None,
    regions: Sequence[Region] | None = None,
) -> Fits:
    """One row of summaries, or FitError if the samples cannot describe a posterior.

    Parameters
    ----------
    truth : (n_parameters,)
    rng
        Breaks ties between the truth and samples.
    log_posterior_at_truth
        Normalised as ``samples.log_posterior`` is. It gives the credibility of the joint region.
    reference
        By default one is drawn around the posterior.
    regions
        Each pair and each parameter by default, after the joint region if it can be measured.
        A region of more than two names is the joint one.
    """
    if regions is None:
        sampled = tuple(name for name in samples.names if name not in samples.derived)
        joint = [sampled] if log_posterior_at_truth is not None and len(sampled) > 2 else []
        regions = [*joint, *standard_regions(parameters, joint=False)]
    fitted = _Fitted(samples, parameters, regions, truth)
    fits = fitted.summary(regions)
    if truth is None:
        return fits
    columns = fitted.columns
    placed = columns.placed(truth)
    fits.cdf[0] = [share_below(row, columns.shares, at, rng) for row, at in zip(columns.points, placed, strict=True)]
    for column, region in enumerate(regions):
        if region in fitted.marginals:
            fits.tail[0, column] = fitted.marginals[region].tails(truth[fitted.rows(region), None], rng)[0]
        elif log_posterior_at_truth is not None:
            fits.tail[0, column] = _joint_tail(samples, log_posterior_at_truth, len(region), rng)
    # A periodic mean is given on the truth's side of the seam, so that their difference is the error.
    mean = columns.placed(fits.mean[0])
    fits.mean[0] = np.where([axis.seam is not None for axis in columns.axes], truth + mean - placed, fits.mean[0])
    if reference is None:
        # It may depend on the data, so the posterior's own place and width will do.
        widths = np.where(fits.sd[0] > 0, fits.sd[0], 1)
        reference = Reference(mean + _SCATTER * widths * rng.standard_normal(len(truth)), widths)
    offsets = (np.column_stack([placed, columns.points]) - reference.point[:, None]) / reference.widths[:, None]
    distances = np.einsum("kn,kn->n", offsets, offsets)
    fits.tarp[0] = share_below(distances[1:], columns.counts, distances[0], rng)
    return fits


def posterior_of(
    samples: Samples, parameters: Sequence[str], regions: Sequence[Region] | None = None, truth: Floats | None = None
) -> Posterior:
    """The observed data's posterior, with contours drawn as `summarise` judges those of mocks with such a truth."""
    regions = regions or standard_regions(parameters, joint=False)
    defers = has_many_pairs(regions)
    fitted = _Fitted(samples, parameters, [each for each in regions if len(each) == 1 or not defers], truth)
    grids = {region: marginal.density(region) for region, marginal in fitted.marginals.items()}
    densities = {region: grid for region, grid in grids.items() if grid}
    notes = [f"The posterior of {', '.join(each)} is too thin to draw." for each in grids if each not in densities]
    deferred = Deferred(tuple(parameters), None if truth is None else tuple(truth.tolist())) if defers else None
    samples = replace(samples, notes=(*samples.notes, *notes))
    return with_deferred(Posterior(fitted.summary(regions), densities, samples, deferred))


def with_deferred(posterior: Posterior) -> Posterior:
    """With the means to estimate the pairs that it does not keep."""
    if posterior.deferred is None:
        return posterior
    regions = [each for each in posterior.summary.regions if len(each) == 2 or each in posterior.densities]
    estimator = _Estimator(posterior.samples, posterior.deferred)
    return replace(posterior, densities=Densities(regions, posterior.densities, estimator.density))


@dataclass(frozen=True)
class _Estimator:
    samples: Samples
    deferred: Deferred

    @cached_property
    def _fitted(self) -> "_Fitted":
        truth = self.deferred.truth
        return _Fitted(self.samples, self.deferred.parameters, (), None if truth is None else np.array(truth))

    def density(self, region: Region) -> Density | None:
        with threadpool_limits(1, "blas"):
            try:
                return self._fitted.marginal(region).density(region)
            except FitError:
                return None


class _Fitted:
    """The columns to measure, and their marginal posteriors."""

    def __init__(
        self, samples: Samples, parameters: Sequence[str], regions: Sequence[Region], truth: Floats | None
    ) -> None:
        self._samples, self._parameters = samples, tuple(parameters)
        self.columns = Columns(samples, parameters, truth)
        self._points, self._counts = _thinned(self.columns.points, self.columns.counts)
        self._guide = guide_rows(self._counts)
        self.marginals = {region: self.marginal(region) for region in regions if len(region) <= 2}

    def marginal(self, region: Region) -> Marginal:
        rows = self.rows(region)
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                return Marginal(self._points[rows], self._counts, [self.columns.axes[row] for row in rows], self._guide)
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise FitError(f"The samples of {', '.join(region)} crowd too closely to have a density.") from error

    def rows(self, region: Region) -> list[int]:
        return [self._parameters.index(name) for name in region]

    def summary(self, regions: Sequence[Region]) -> Fits:
        """All that needs no truth."""
        samples, columns = self._samples, self.columns
        fits = Fits.blank(self._parameters, regions, 1)
        for place, (axis, row) in enumerate(zip(columns.axes, columns.values, strict=True)):
            values = axis.placed(row) if axis.seam else row
            mean = values[0] + (values - values[0]) @ columns.weights
            fits.mean[0, place], fits.sd[0, place] = (
                axis.restored(mean),
                np.sqrt((values - mean) ** 2 @ columns.weights),
            )
        if samples.log_posterior is None:
            for region in sorted(self.marginals, key=len):
                if len(region) in (1, len(self._parameters)):
                    fits.best[0, self.rows(region)] = self.marginals[region].peak
        else:
            best = np.where((columns.weights > 0) & ~np.isnan(samples.log_posterior), samples.log_posterior, -np.inf)
            fits.best[0] = columns.values[:, best.argmax()]
            if samples.log_likelihood is not None:
                fits.chi2[0] = -2 * samples.log_likelihood[best.argmax()]
        if (evidence := samples.evidence) is not None:
            fits.log_evidence[0] = evidence.log_evidence
            fits.log_evidence_error[0] = math.nan if evidence.error is None else evidence.error
        fits.effective_samples[0], fits.r_hat[0] = columns.effective_samples, columns.r_hat
        fits.resolution[0] = 1 / float(self._counts.sum())
        return fits


def _thinned(points: Floats, counts: Floats) -> tuple[Floats, Floats]:
    if len(counts) > _MOST_FOR_CONTOURS:
        rows, repeats = np.unique(evenly_weighted_rows(counts, _MOST_FOR_CONTOURS), return_counts=True)
        return points[:, rows], repeats * min(counts.sum() / _MOST_FOR_CONTOURS, 1.0)
    # Nested samplers keep points of no weight from all over the prior, which would blur every grid.
    heavy = counts > 0.01 / len(counts)
    return (points, counts) if heavy.all() else (points[:, heavy], counts[heavy])


def _joint_tail(samples: Samples, log_posterior_at_truth: float, size: int, rng: np.random.Generator) -> float:
    weights = normalised(samples.weights)
    if samples.log_posterior is None or np.isnan(samples.log_posterior[weights > 0]).any():
        raise FitError("The log posterior at the truth is given, but the chain does not hold its own.")
    # The best of many samples lies less than size / 2 below the peak.
    if (excess := log_posterior_at_truth - samples.log_posterior[weights > 0].max()) > 5 + size:
        raise FitError(
            f"The log posterior at the truth is {excess:.4g} above every sample's. "
            "It is normalised otherwise than the chain's, or the chain missed the peak."
        )
    return share_below(samples.log_posterior, weights, log_posterior_at_truth, rng)
