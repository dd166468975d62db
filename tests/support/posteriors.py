"""Hard posteriors for the lattice engine, each with an answer found without it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import stats

from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.inference.lattice.engine import LatticeEngine
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.priors import LogUniform, Normal, Prior, Uniform
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood
from covertrack.tracker.records.fits import Fits, standard_regions
from covertrack.tracker.streams import even_points


@dataclass
class Formula:
    function: Callable

    def predict(self, theta):
        with np.errstate(invalid="ignore"):
            return np.stack(self.function(*theta.T), axis=1)


def prior_of(*distributions, constraint=None):
    return Prior(tuple("abcd"[: len(distributions)]), distributions, constraint)


def measures_of(prior, rules=(), paired=None):
    """The free parameters, or else those ``paired``, and each derived one alone."""
    rules = {name: Expression(rule) if isinstance(rule, str) else rule for name, rule in dict(rules).items()}
    return Measures.of(prior, Derived(rules), paired or prior.parameters, list(rules), joint=True)


@dataclass
class Problem:
    """Gaussian noise about a model. ``truth`` is a point, or None to draw from the prior."""

    prior: Prior
    model: Formula
    covariance: np.ndarray
    truth: tuple | None
    offset: float = 0.0

    @property
    def likelihood(self):
        return GaussianLikelihood(self.model, self.covariance)

    def simulate(self, n, seed):
        rng = np.random.default_rng(seed)
        truths = self.prior.draw(n, rng) if self.truth is None else np.tile(np.array(self.truth, float), (n, 1))
        noise = rng.standard_normal((n, len(self.covariance))) @ np.linalg.cholesky(self.covariance).T
        return DataSets(self.model.predict(truths) + noise + self.offset, rng.integers(2**62, size=n), truths)

    def engine(self, n_pilots=256, measures=None):
        measures = measures or measures_of(self.prior)
        return LatticeEngine(self.prior, self.likelihood, measures, self.simulate(n_pilots, seed=0))

    def blank(self, n):
        return Fits.blank(self.prior.parameters, standard_regions(self.prior.parameters), n)


class Gaussian(Problem):
    """The data are the parameters, and the prior is too wide to matter."""

    @classmethod
    def correlated(cls, size, correlation, half_width=3000.0, truth=0.0, offset=0.0):
        scales = np.arange(1.0, size + 1) * (-1) ** np.arange(size)
        covariance = (correlation + (1 - correlation) * np.eye(size)) * np.outer(scales, scales)
        prior = prior_of(*[Uniform(-half_width, 1.3 * half_width)] * size)
        return cls(prior, Formula(lambda *theta: theta), covariance, None if truth is None else (truth,) * size, offset)

    def exact(self, data_sets):
        fits, gaps = self.blank(len(data_sets)), data_sets.truths - data_sets.data
        for column, region in enumerate(fits.regions):
            axes = [fits.parameters.index(name) for name in region]
            precision = np.linalg.inv(self.covariance[np.ix_(axes, axes)])
            chi2 = np.einsum("ni,ij,nj->n", gaps[:, axes], precision, gaps[:, axes])
            fits.tail[:, column] = stats.chi2.sf(chi2, len(axes))
        fits.mean[:] = fits.best[:] = data_sets.data
        fits.sd[:] = np.sqrt(self.covariance.diagonal())
        fits.cdf[:], fits.chi2[:] = stats.norm.cdf(gaps / fits.sd), 0
        log_volume = 0.5 * np.linalg.slogdet(2 * np.pi * self.covariance)[1]
        fits.log_evidence[:] = log_volume - np.log(np.ptp(self.prior.bounds, axis=1)).sum()
        return fits


@dataclass
class Gridded(Problem):
    """One or two parameters, summed over a dense grid that spans ``window``, by default the prior."""

    window: tuple | None = None
    cells: tuple = (701, 653)
    # Where the model is finite. It is applied here, so that the grid can use the smooth model beyond it.
    physical: Callable | None = None

    @property
    def likelihood(self):
        if self.physical is None:
            return super().likelihood
        model = Formula(lambda *theta: np.where(self.physical(np.array(theta).T), self.model.function(*theta), np.nan))
        return GaussianLikelihood(model, self.covariance)

    def shares(self, points, steps):
        """The allowed share of each cell, by dividing those on a boundary."""
        allows = self.physical or self.prior.constraint
        if allows is None:
            return np.ones(len(points))
        corners = np.array([allows(points + steps * [x, y]) for x in (-0.5, 0.5) for y in (-0.5, 0.5)])
        shares, cut = corners[0].astype(float), corners.any(axis=0) & ~corners.all(axis=0)
        inside = points[cut, None] + (even_points(2000, 2) - 0.5) * steps
        shares[cut] = allows(inside.reshape(-1, 2)).reshape(len(inside), -1).mean(axis=1)
        return shares

    def grids(self, data_sets):
        """For each data set: the axes, ln(L x prior) on the grid and at the truth, and the cells' shares."""
        window = self.prior.bounds if self.window is None else self.window
        axes = [
            low + (np.arange(n) + 0.5) * (high - low) / n for (low, high), n in zip(window, self.cells, strict=False)
        ]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        flat, whitener = points.reshape(-1, len(axes)), np.linalg.inv(np.linalg.cholesky(self.covariance))
        shares = self.shares(flat, np.array([x[1] - x[0] for x in axes])).reshape(points.shape[:-1])
        uncut, truths = replace(self.prior, constraint=None), data_sets.truths
        log_prior = uncut.log_density(flat) + self.prior.log_density(truths[0]) - uncut.log_density(truths[0])
        predictions = self.model.predict(flat) @ whitener.T
        fixed = np.where(shares.ravel() > 0, log_prior - 0.5 * (predictions**2).sum(axis=1), -np.inf)
        for data, truth in zip(data_sets.data @ whitener.T, truths, strict=True):
            values = (fixed + predictions @ data - 0.5 * data @ data).reshape(shares.shape)
            residual = self.model.predict(truth[None])[0] @ whitener.T - data
            yield axes, values, self.prior.log_density(truth) - 0.5 * residual @ residual, shares

    def marginals(self, data_sets, fits, columns):
        """Fill in the moments, and yield for each region the density over the truth's, and the mass."""
        for row, (axes, values, at_truth, shares) in enumerate(self.grids(data_sets)):
            peak = values.max()
            density = np.exp(np.maximum(values - peak, -100))
            mass = density * shares
            found = {tuple(columns): (density.ravel() / np.exp(at_truth - peak), mass.ravel())}
            fits.log_evidence[row] += peak + np.log(mass.sum() * np.prod([x[1] - x[0] for x in axes]))
            best = np.array([x[i] for x, i in zip(axes, np.unravel_index(values.argmax(), values.shape), strict=True)])
            fits.best[row, columns] = best
            fits.chi2[row] -= 2 * (
                peak - self.prior.log_density(data_sets.truths[row] if self.prior.constraint else best)
            )
            for axis, (x, column) in enumerate(zip(axes, columns, strict=True)):
                line, truth = mass.sum(axis=1 - axis) if len(axes) == 2 else mass, data_sets.truths[row, axis]
                line, step = line / line.sum(), x[1] - x[0]
                fits.mean[row, column] = line @ x
                fits.sd[row, column] = np.sqrt(line @ (x - line @ x) ** 2)
                fits.cdf[row, column] = np.interp(truth, x + step / 2, np.cumsum(line), left=0)
                fine = (x[:, None] + step * (np.arange(8) - 3.5) / 8).ravel()
                finely = np.interp(fine, x, line)
                found[column,] = finely / np.interp(truth, x, line), finely
            yield found

    def exact(self, data_sets):
        return Product([self]).exact(data_sets)


@dataclass
class Product:
    """Independent gridded problems, fitted as one. Their parameters alternate."""

    parts: list
    columns: list = field(init=False)

    def __post_init__(self):
        sizes = [len(part.prior.parameters) for part in self.parts]
        self.columns = [list(range(sizes[0]))] if len(sizes) == 1 else [[0, 2], [1, 3][: sizes[1]]]
        self.rows = np.split(
            np.arange(sum(len(part.covariance) for part in self.parts)), [len(self.parts[0].covariance)]
        )

    def joined(self):
        from scipy.linalg import block_diag

        pairs = list(zip(self.parts, self.columns, strict=True))
        order = np.argsort(np.concatenate(self.columns))
        distributions = [each for part in self.parts for each in part.prior.distributions]

        def allowed(theta):
            return np.all([part.prior.allows(theta[:, columns]) for part, columns in pairs], axis=0)

        def predict(*theta):
            return [row for part, columns in pairs for row in part.model.function(*(theta[i] for i in columns))]

        constraint = allowed if any(part.prior.constraint for part in self.parts) else None
        prior = prior_of(*(distributions[i] for i in order), constraint=constraint)
        truth = np.concatenate([part.truth for part in self.parts])[order]
        return Joined(
            prior, Formula(predict), block_diag(*(part.covariance for part in self.parts)), truth, product=self
        )

    def exact(self, data_sets):
        names = "abcd"[: sum(map(len, self.columns))]
        fits = Fits.blank(names, standard_regions(names), len(data_sets))
        fits.log_evidence[:] = fits.chi2[:] = 0
        streams = [
            part.marginals(
                replace(data_sets, data=data_sets.data[:, rows], truths=data_sets.truths[:, columns]), fits, columns
            )
            for part, rows, columns in zip(self.parts, self.rows, self.columns, strict=False)
        ]
        for row, found in enumerate(zip(*streams, strict=True)):
            for column, region in enumerate(fits.regions):
                keys = [tuple(i for i in columns if names[i] in region) for columns in self.columns]
                fits.tail[row, column] = _tail(*(each[key] for each, key in zip(found, keys, strict=True) if key))
        return fits


@dataclass
class Joined(Problem):
    product: Product | None = None

    def exact(self, data_sets):
        return self.product.exact(data_sets)


def _tail(first, second=None):
    """The mass below the truth's density, of one distribution or of the product of two."""
    if second is None:
        return first[1][first[0] < 1].sum() / first[1].sum()
    (ratio, mass), (other_ratio, other_mass) = _ranked(*first), _ranked(*second)
    return mass @ np.interp(1 / ratio, other_ratio, np.cumsum(other_mass), left=0)


def _ranked(ratio, mass):
    kept = np.flatnonzero(mass > 1e-11 * mass.max())
    order = kept[np.argsort(ratio[kept])]
    return ratio[order], mass[order] / mass.sum()


def _noise(*sd, correlation=0.0):
    return (correlation + (1 - correlation) * np.eye(len(sd))) * np.outer(sd, sd)


def _same(*theta):
    return theta


def _banana(thickness, cells=(701, 653)):
    model = Formula(lambda a, b: (a, b - 0.5 * a**2))
    return Gridded(prior_of(Uniform(-4, 4), Uniform(-1, 6)), model, _noise(0.8, thickness), (0.5, 0.125), cells=cells)


def _plane(first, second, truth, noise, constraint=None, model=_same, **options):
    return Gridded(prior_of(first, second, constraint=constraint), Formula(model), noise, truth, **options)


def _line(distribution, model, truth, sd, **options):
    return Gridded(prior_of(distribution), Formula(model), _noise(sd), truth, cells=(40001,), **options)


_WIDE, _POSITIVE = Uniform(-7, 7), Uniform(0, 7)
_EDGE = _plane(_POSITIVE, _WIDE, (0.3, 0), _noise(1, 1, correlation=0.8))
_CONSTRAINT = _plane(_WIDE, _WIDE, (0, -0.3), _noise(1, 1, correlation=-0.5), lambda t: t[:, 0] + 0.7 * t[:, 1] < 0)
_LOGARITHMIC = _line(LogUniform(0.05, 20), lambda a: (a,), (1.5,), 0.6)

PROBLEMS = {
    "1 parameter, 1000 times narrower than the prior": Gaussian.correlated(1, 0),
    "2 parameters, 1000 times narrower": Gaussian.correlated(2, 0.3),
    "the same, with truths from the prior": Gaussian.correlated(2, 0.9, half_width=1e5, truth=None),
    "2 parameters, correlation 0.9999": Gaussian.correlated(2, 0.9999),
    "3 parameters, correlation 0.995": Gaussian.correlated(3, 0.995),
    "4 parameters, correlation 0.995": Gaussian.correlated(4, 0.995),
    "data 3 sd from the truth": Gaussian.correlated(2, 0.3, offset=3.0),
    "curved": _banana(0.2),
    "curved, 40 times thinner than long": _banana(0.02, cells=(1301, 1201)),
    "ring": _plane(
        Uniform(-2, 2), Uniform(-2, 2), (0.6, 0.8), _noise(0.1, 1.5), model=lambda a, b: (np.hypot(a, b), a + b)
    ),
    "cut by an edge": _EDGE,
    "in a corner": _plane(_POSITIVE, _POSITIVE, (0.1, 0.2), _noise(1, 1, correlation=0.3), offset=-1.5),
    "thin ridge cut by edges": _plane(Uniform(-1, 4), Uniform(-4, 1), (0, 0), _noise(1, 1, correlation=0.998)),
    "cut by a constraint": _CONSTRAINT,
    "inside a disc": _plane(Uniform(-2, 2), Uniform(-2, 2), (1, 1), _noise(0.7, 0.5), lambda t: (t**2).sum(axis=1) < 3),
    "unphysical region": _plane(_WIDE, _WIDE, (0.5, 0), _noise(1, 1), physical=lambda t: t[:, 0] > 0.37 * t[:, 1]),
    "two modes": _plane(
        Uniform(-3, 3), Uniform(-2, 3), (2, 0.5), _noise(0.3, 0.2, 2.5), model=lambda a, b: (a**2, b + 0.1 * a, a)
    ),
    "two modes of 1 parameter": _line(Uniform(-30, 30), lambda a: (np.where(a > 0, a, -0.4 * a),), (8,), 0.05),
    "log-uniform": _LOGARITHMIC,
    "log-uniform and normal": _plane(
        LogUniform(0.2, 5), Normal(0, 0.7), None, _noise(0.4, 0.6, correlation=0.6), window=((0.2, 5), (-5, 5))
    ),
    "normal prior far from the data": _plane(
        Normal(3, 0.5), Normal(0, 1, low=-0.5), (1, 0), _noise(0.5, 1), window=((-2, 6), (-0.5, 6))
    ),
    "one parameter barely constrained": _plane(_WIDE, Uniform(0, 1), (0, 0.4), _noise(1, 3)),
    "3 parameters: curved, log-uniform": Product([_banana(0.2), replace(_LOGARITHMIC, cells=(4001,))]).joined(),
    "4 parameters: edge, constraint": Product([_EDGE, _CONSTRAINT]).joined(),
}


def errors(fits, exact):
    """The worst over regions or parameters of each kind of error."""

    def rms(values):
        return float(np.sqrt(np.mean(values**2, axis=0)).max())

    resolved = exact.tail > 1e-4
    return {
        "credibility": rms(fits.tail - exact.tail),
        "relative tail": float(np.abs(fits.tail[resolved] / exact.tail[resolved] - 1).max(initial=0)),
        "cdf": rms(fits.cdf - exact.cdf),
        "mean": rms((fits.mean - exact.mean) / exact.sd),
        "sd": rms(fits.sd / exact.sd - 1),
        "ln Z": rms(fits.log_evidence - exact.log_evidence),
        "chi2": rms(fits.chi2 - exact.chi2),
    }
