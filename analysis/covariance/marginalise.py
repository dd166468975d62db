"""The observed posterior, marginalised over a diagonal B of known scatter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from covertrack.analysis.covariance.study import Study, outlines
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row
from covertrack.analysis.stats.bias_marginal import Averages, average_over_bias
from covertrack.analysis.stats.marginals import density_at
from covertrack.analysis.stats.outlines import credible_outline
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError, check_between
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.samples.summary import posterior_of
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.posterior import Posterior, Samples
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.streams import stream

_METHOD = "Importance sampling over B, from Laplace's approximation at each point."
_WIDENINGS = (2.0, 5.0, 15.0, 60.0)
# How many points are evaluated, for one parameter, two, and more.
_POINTS = (300, 1500, 5000)
_RIM, _BEYOND_RIM, _MOST_MASS_IN_RIM = 1e-3, 1e-4, 2e-3


@dataclass(frozen=True)
class Marginalised:
    """The posterior, its marginal that figures show, and how well the integrals over B went."""

    samples: Samples
    density: Density
    averages: Averages


def _averages(study: Study, residuals: Floats, sigma: float) -> Averages:
    whitener, rng = study.likelihood.whitener, stream(study.planned.setup.experiment.seed, "marginalised bias")
    return average_over_bias(residuals, whitener.T @ whitener, sigma, rng)


@dataclass(frozen=True)
class Marginaliser:
    """Evaluates eq. 3.24 over the posterior of an inflated covariance, widened until it holds the result."""

    study: Study

    @cached_property
    def _wide(self) -> dict[float, Posterior]:
        return {}

    def __call__(self, sigma: float) -> Marginalised:
        for widening in _WIDENINGS:
            if widening not in self._wide:
                scale = widening * self.study.planned.scenario.covariance_scale
                self._wide[widening] = self.study.posterior(covariance_scale=scale)
            wide, is_gridded = self._wide[widening], self.study.parameters == self.study.region
            found = self._on_grid(wide, sigma) if is_gridded else self._on_samples(wide, sigma, widening)
            if found is not None:
                return found
        raise FitError(f"At sigma = {sigma:g} the marginalised posterior lies far from the fit. Use a smaller sigma.")

    def _on_grid(self, wide: Posterior, sigma: float) -> Marginalised | None:
        grid = _coarsened(wide.densities[self.study.region])
        residuals = self.study.surface.residuals(grid.points.reshape(-1, grid.values.ndim))
        cells = np.flatnonzero((grid.tails.ravel() > _BEYOND_RIM) & np.isfinite(residuals).all(axis=1))
        points, averages = (
            grid.points.reshape(len(residuals), -1)[cells],
            _averages(self.study, residuals[cells], sigma),
        )
        log_posterior = averages.log_likelihood + self.study.surface.prior.log_density(points)
        density = replace(grid, values=np.zeros(grid.values.shape))
        density.values.flat[cells] = np.exp(log_posterior - log_posterior.max())
        if density.mass[grid.tails < _RIM].sum() > _MOST_MASS_IN_RIM:
            return None
        return Marginalised(Samples(self.study.parameters, points, density.mass.ravel()[cells]), density, averages)

    def _on_samples(self, wide: Posterior, sigma: float, widening: float) -> Marginalised | None:
        """With nuisance parameters or more than two, by reweighting the wide posterior's samples."""
        study, samples = self.study, wide.samples
        rng = stream(study.planned.setup.experiment.seed, "marginalised points")
        quantiles = (np.arange(_POINTS[2]) + rng.random()) / _POINTS[2]
        rows, counts = np.unique(
            np.searchsorted(samples.weights.cumsum() / samples.weights.sum(), quantiles), return_counts=True
        )
        points = samples.values[rows][:, [samples.names.index(name) for name in study.parameters]]
        residuals = study.surface.residuals(points)
        averages = _averages(study, residuals, sigma)
        log_ratio = averages.log_likelihood + study.surface.chi2_of(residuals) / (2 * widening)
        ratio = np.exp(log_ratio - log_ratio.max())
        if (counts @ ratio) ** 2 / (counts @ ratio**2) < _POINTS[2] / 5:
            return None
        found = Samples(study.parameters, points, counts * ratio, bounds=samples.bounds)
        return Marginalised(found, posterior_of(found, study.region).densities[study.region], averages)


def _coarsened(density: Density) -> Density:
    """Fewer and larger cells over the same ground."""
    shape, size = np.array(density.values.shape), density.values.ndim
    counts = np.ceil(shape * min(1, _POINTS[size - 1] / (density.tails > _BEYOND_RIM).sum()) ** (1 / size))
    growth = shape / counts
    origin = density.origin + density.steps @ (growth - 1) / 2
    empty = replace(density, origin=origin, steps=density.steps * growth, values=np.zeros(counts.astype(int)))
    return replace(empty, values=density_at(density, empty.points))


def _moments(study: Study, samples: Samples) -> dict[str, tuple[float, float]]:
    free = {name: samples.columns[name] for name in study.parameters}
    shown = free | study.planned.derived(free)
    means, covariance = weighted_moments(np.column_stack(list(shown.values())), samples.weights)
    return dict(zip(shown, zip(means.tolist(), np.sqrt(covariance.diagonal()).tolist(), strict=True), strict=True))


def marginalise_bias(
    experiment: ExperimentLike,
    sigma: float,
    *,
    at: Mapping[str, float] | None = None,
    scenario: str | None = None,
    store: StoreLike = None,
) -> Result:
    """The observed posterior marginalised over a diagonal B with b ~ N(1, sigma^2): eq. 3.24, with its determinant.

    With ``at``, only ln of the mean of abs(det B) exp(-chi2 / 2) at that point.
    """
    check_between("sigma", [sigma], 1e-6, 10)
    study = Study.unbiased(experiment, scenario)
    answer = _whole_posterior(study, sigma) if at is None else _at_one_point(study, sigma, study.point(at))
    return study.recorded(answer, store)


def _at_one_point(study: Study, sigma: float, point: Floats) -> Result:
    residuals = study.surface.residuals(point[None])
    found: Row = {name: values[0] for name, values in vars(_averages(study, residuals, sigma)).items()}
    found["log_likelihood_without_bias"] = -study.surface.chi2_of(residuals)[0] / 2
    return Result(
        kind="bias-marginal-point",
        words=f"Averaged over B, ln L is {found['log_likelihood']:.2f} +- {found['error']:.2f}.",
        method=_METHOD,
        inputs={"sigma": sigma, "at": study.named(point)},
        whole=found,
        metrics=found,
    )


def _whole_posterior(study: Study, sigma: float) -> Result:
    marginalised = Marginaliser(study)(sigma)
    plain = study.posterior()
    before, after = _moments(study, plain.samples), _moments(study, marginalised.samples)
    densities = {"plain": plain.densities[study.region], "marginalised": marginalised.density}
    growth = credible_outline(densities["marginalised"], 0.68).size / credible_outline(densities["plain"], 0.68).size
    effective = marginalised.averages.effective_samples
    whole = {"size_ratio": growth, "points": len(effective), "fewest_effective_samples": effective.min()}
    keys = ("mean", "sd", "mean_without_bias", "sd_without_bias")
    return Result(
        kind="bias-marginal",
        words=(
            f"Marginalising {study.name} over B with sigma = {sigma:g} changes the size of the 68% region of "
            f"{', '.join(study.region)} by x{growth:.2f}. Each of {len(effective):,} points has "
            f"{effective.min():.0f} effective samples of B or more."
        ),
        method=_METHOD,
        inputs={"sigma": sigma},
        content=[{"parameter": name, **dict(zip(keys, (*after[name], *before[name]), strict=True))} for name in after],
        whole=whole,
        drawing={"outlines": {name: outlines(each) for name, each in densities.items()}},
        metrics=whole,
    )
