"""The summary of one posterior that is given as weighted samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError, InputError, suggestion
from covertrack.tracker.inference.samples.frame import evenly_weighted_rows
from covertrack.tracker.inference.samples.marginal import Marginal, share_below
from covertrack.tracker.markov.health import effective_samples, split_r_hat
from covertrack.tracker.records.fits import Fits, Region, standard_regions
from covertrack.tracker.records.posterior import Posterior, Samples

FEWEST_EFFECTIVE_SAMPLES = 10
LARGEST_R_HAT = 1.5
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
    checked = _CheckedSamples(samples, parameters, regions)
    fits = checked.summary()
    if truth is None:
        return fits
    values, weights = checked.values, checked.weights
    fits.cdf[0] = [share_below(row, weights, at, rng) for row, at in zip(values, truth, strict=True)]
    for column, region in enumerate(regions):
        if region in checked.marginals:
            fits.tail[0, column] = checked.marginals[region].tails(truth[checked.rows(region), None], rng)[0]
        elif log_posterior_at_truth is not None:
            fits.tail[0, column] = _joint_tail(samples, log_posterior_at_truth, len(region), rng)
    if reference is None:
        # It may depend on the data, so the posterior's own place and width will do.
        reference = Reference(fits.mean[0] + _SCATTER * fits.sd[0] * rng.standard_normal(len(truth)), fits.sd[0])
    offsets = (np.column_stack([truth, values]) - reference.point[:, None]) / reference.widths[:, None]
    distances = np.einsum("kn,kn->n", offsets, offsets)
    fits.tarp[0] = share_below(distances[1:], weights, distances[0], rng)
    return fits


def posterior_of(samples: Samples, parameters: Sequence[str], regions: Sequence[Region] | None = None) -> Posterior:
    """The observed data's posterior, with contours drawn as `summarise` judges those of the mocks."""
    checked = _CheckedSamples(samples, parameters, regions or standard_regions(parameters, joint=False))
    grids = {region: marginal.density(region) for region, marginal in checked.marginals.items()}
    densities = {region: grid for region, grid in grids.items() if checked.marginals[region].is_resolved_by(grid)}
    notes = [f"The posterior of {', '.join(each)} is too thin to draw." for each in grids if each not in densities]
    return Posterior(checked.summary(), densities, replace(samples, notes=(*samples.notes, *notes)))


class _CheckedSamples:
    """The columns to measure, as rows of ``values``, once they are known to be usable."""

    def __init__(self, samples: Samples, parameters: Sequence[str], regions: Sequence[Region]) -> None:
        self._samples, self._parameters, self._regions = samples, tuple(parameters), regions
        self.weights = _normalised(samples.weights)
        self.values = _columns(samples, parameters, self.weights)
        self._effective = effective_samples(self.values, self.weights, samples.chain_lengths)
        self._r_hat = split_r_hat(self.values, self.weights, samples.chain_lengths)
        self._refuse_if_unhealthy()

        values, weights = _thinned(self.values, self.weights, self._effective)
        self._resolved = min(self._effective, _MOST_FOR_CONTOURS)
        bounds = np.array([samples.bounds.get(name, (-math.inf, math.inf)) for name in parameters], float)
        self.marginals: dict[Region, Marginal] = {}
        for region in (region for region in regions if len(region) <= 2):
            rows = self.rows(region)
            try:
                with np.errstate(over="raise", invalid="raise", divide="raise"):
                    self.marginals[region] = Marginal(values[rows], weights, self._resolved, bounds[rows])
            except (FloatingPointError, np.linalg.LinAlgError) as error:
                raise FitError(f"The samples of {', '.join(region)} crowd too closely to have a density.") from error

    def rows(self, region: Region) -> list[int]:
        return [self._parameters.index(name) for name in region]

    def summary(self) -> Fits:
        """All that needs no truth."""
        samples = self._samples
        fits = Fits.blank(self._parameters, self._regions, 1)
        fits.mean[0] = self.values @ self.weights
        fits.sd[0] = np.sqrt((self.values - fits.mean[0, :, None]) ** 2 @ self.weights)
        if samples.log_posterior is None:
            for region in sorted(self.marginals, key=len):
                if len(region) in (1, len(self._parameters)):
                    fits.best[0, self.rows(region)] = self.marginals[region].peak
        else:
            best = np.where((self.weights > 0) & ~np.isnan(samples.log_posterior), samples.log_posterior, -np.inf)
            fits.best[0] = self.values[:, best.argmax()]
            if samples.log_likelihood is not None:
                fits.chi2[0] = -2 * samples.log_likelihood[best.argmax()]
        if (evidence := samples.evidence) is not None:
            fits.log_evidence[0] = evidence.log_evidence
            fits.log_evidence_error[0] = math.nan if evidence.error is None else evidence.error
        fits.effective_samples[0], fits.r_hat[0] = self._effective, self._r_hat
        fits.resolution[0] = 1 / self._resolved
        return fits

    def _refuse_if_unhealthy(self) -> None:
        if self._effective < FEWEST_EFFECTIVE_SAMPLES:
            raise FitError(
                f"The chain's effective sample size is {self._effective:.3g}, and a contour needs at least "
                f"{FEWEST_EFFECTIVE_SAMPLES}. It may be unfinished, stuck or still burning in."
            )
        for name, row in zip(self._parameters, self.values, strict=True):
            if row.min() == row.max():
                raise FitError(f"'{name}' is {row[0]:g} in every sample: it is fixed, or the chain is stuck.")
        if self._samples.failure:
            raise FitError(self._samples.failure)
        if self._r_hat > LARGEST_R_HAT:
            raise FitError(
                f"The chain has not converged: its split R-hat is {self._r_hat:.3g}. "
                "Run it for longer, or remove more burn-in."
            )


def _thinned(values: Floats, weights: Floats, effective: float) -> tuple[Floats, Floats]:
    if len(weights) > _MOST_FOR_CONTOURS:
        rows, counts = np.unique(evenly_weighted_rows(weights, _MOST_FOR_CONTOURS), return_counts=True)
        return values[:, rows], counts.astype(float)
    # Nested samplers keep points of no weight from all over the prior, which would blur every grid.
    heavy = weights > 0.01 / (effective * len(weights))
    return (values, weights) if heavy.all() else (values[:, heavy], weights[heavy])


def _normalised(weights: Floats) -> Floats:
    if not len(weights):
        raise FitError("The chain holds no samples.")
    if not (weights.min() >= 0 and 0 < weights.max() < math.inf):
        raise FitError("The weights must be finite, not negative, and not all zero.")
    scaled = weights / float(weights.max())
    return scaled / float(scaled.sum())


def _columns(samples: Samples, parameters: Sequence[str], weights: Floats) -> Floats:
    for name in parameters:
        if name not in samples.names:
            raise InputError(f"The samples have no parameter '{name}'. {suggestion(name, samples.names)}")
    values = np.array([samples.values[:, samples.names.index(name)] for name in parameters], dtype=float)
    # A point of no weight may hold anything.
    values[:, weights == 0] = values[:, weights.argmax(), None]
    for name, row in zip(parameters, values, strict=True):
        if not np.isfinite(row).all():
            first = int(np.isfinite(row).argmin())
            raise FitError(f"'{name}' is {row[first]} in sample {first + 1}.")
    return values


def _joint_tail(samples: Samples, log_posterior_at_truth: float, size: int, rng: np.random.Generator) -> float:
    weights = _normalised(samples.weights)
    if samples.log_posterior is None or np.isnan(samples.log_posterior[weights > 0]).any():
        raise FitError("The log posterior at the truth is given, but the chain does not hold its own.")
    # The best of many samples lies less than size / 2 below the peak.
    if (excess := log_posterior_at_truth - samples.log_posterior[weights > 0].max()) > 5 + size:
        raise FitError(
            f"The log posterior at the truth is {excess:.4g} above every sample's. "
            "It is normalised otherwise than the chain's, or the chain missed the peak."
        )
    return share_below(samples.log_posterior, weights, log_posterior_at_truth, rng)
