"""Derived parameters of posteriors for the lattice engine, each with a marginal density found without it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from covertrack.tracker.inference.priors import LogUniform, Uniform
from support.posteriors import PROBLEMS, Formula, Gaussian, Problem, measures_of, prior_of

_WIDE = Uniform(-30, 30)


def normal(x, mean=0.0, sd=1.0):
    return np.exp(-0.5 * ((x - mean) / sd) ** 2) / sd


def with_derived_truths(data_sets, measures):
    return replace(data_sets, derived_truths=measures.derive(data_sets.truths))


@dataclass
class Case:
    """The marginal of ``region``, of which ``density(data, *values)`` is the closed form.

    ``edges(data)`` gives the edges of a dense grid along each of its parameters. Pairs that are thin have it in
    coordinates of their own: ``flattened`` maps values there, and keeps areas.
    """

    problem: Problem
    rules: dict
    region: tuple
    density: Callable
    edges: Callable
    flattened: Callable = lambda *values: values

    @property
    def measures(self):
        return measures_of(self.problem.prior, self.rules, self.region)

    def simulate(self, n, seed):
        return with_derived_truths(self.problem.simulate(n, seed), self.measures)

    def engine(self, n_pilots=256):
        return self.problem.engine(n_pilots, self.measures)

    def exact(self, data_sets):
        """The tail; and for a single parameter the cdf, mean and sd. Each has a row."""
        columns = [self.measures.parameters.index(name) for name in self.region]
        truths = np.hstack([data_sets.truths, data_sets.derived_truths])[:, columns]
        return np.hstack([self.at(data, truth[None]) for data, truth in zip(data_sets.data, truths, strict=True)])

    def at(self, data, truths):
        """The same for one data set and many truths."""
        edges = self.edges(data)
        centres = np.ix_(*((each[1:] + each[:-1]) / 2 for each in edges))
        density = self.density(data, *centres)
        mass = density * np.prod(np.broadcast_arrays(*np.ix_(*map(np.diff, edges))), axis=0)
        mass /= mass.sum()
        found = np.full((4, len(truths)), np.nan)
        with np.errstate(divide="ignore"):
            found[0] = [mass[density < each].sum() for each in self.density(data, *self.flattened(*truths.T))]
        if len(edges) == 1:
            found[1], found[2] = np.interp(truths[:, 0], edges[0][1:], np.cumsum(mass)), mass @ centres[0]
            found[3] = np.sqrt(mass @ (centres[0] - found[2, 0]) ** 2)
        return found

    def errors(self, fits, data_sets):
        tail, cdf, mean, sd = self.exact(data_sets)
        found, column = fits.tail[:, fits.regions.index(self.region)], fits.parameters.index(self.region[0])

        def rms(values):
            return float(np.sqrt(np.mean(values**2)))

        tails = {
            "credibility": rms(found - tail),
            "relative tail": abs(found / tail.clip(1e-3) - 1)[tail > 1e-3].max(initial=0),
        }
        if len(self.region) == 2:
            return tails
        moments = {"mean": rms((fits.mean[:, column] - mean) / sd), "sd": rms(fits.sd[:, column] / sd - 1)}
        return tails | {"cdf": rms(fits.cdf[:, column] - cdf)} | moments


def unit_noise(truth, *distributions, constraint=None, offset=0.0):
    prior = prior_of(*distributions, *[_WIDE] * (len(truth) - len(distributions)), constraint=constraint)
    return Problem(prior, Formula(lambda *theta: theta), np.eye(len(truth)), truth, offset)


def _even(low, high, n=40_001):
    return np.linspace(low, high, n)


def _alone(problem, rule, density, edges):
    return Case(problem, {"x": rule}, ("x",), density, lambda data: [edges(data) if callable(edges) else edges])


def linear(problem, *rows, region=("x", "y")):
    """Combinations of the parameters of a Gaussian posterior."""
    rows, names = np.array(rows, dtype=float), problem.prior.parameters
    texts = [" + ".join(f"{weight} * {name}" for weight, name in zip(row, names, strict=True)) for row in rows]
    rules = {name: text for name, text in zip(region, texts, strict=False) if name not in names}
    covariance = rows @ problem.covariance @ rows.T
    if len(rows) == 1:
        sd = np.sqrt(covariance.item())
        return _alone(
            problem, texts[0], lambda d, x: normal(x, rows[0] @ d, sd), lambda d: rows[0] @ d + sd * _even(-7, 7)
        )
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    return Case(
        problem,
        rules,
        region,
        lambda d, x, y: normal(x, whitener[0] @ rows @ d) * normal(y, whitener[1] @ rows @ d),
        lambda d: [each + _even(-6, 6, n) for each, n in zip(whitener @ rows @ d, (601, 554), strict=True)],
        lambda *values: whitener @ values,
    )


def _radius(d, r):
    return r * normal(r, np.hypot(*d[:2])) * special.i0e(r * np.hypot(*d[:2]))


def _product(d, x):
    logs = _even(-16, 2.6, 500)
    a = np.exp(logs)
    return sum(normal(x[..., None] / each, d[1]) @ normal(each, d[0]) for each in (a, -a))


def _ratio(d, x):
    """Hinkley (1969)."""
    size = np.hypot(x, 1)
    along = (d[0] * x + d[1]) / size
    crossing = along * np.sqrt(np.pi / 2) * special.erf(along / np.sqrt(2)) + normal(along)
    return crossing * np.exp((along**2 - d @ d) / 2) / size**2


def _square(d, x, lowest=-np.inf):
    return (normal(np.sqrt(x), d[0]) + normal(-np.sqrt(x), d[0]) * (-np.sqrt(x) > lowest)) / np.sqrt(x)


def _sum_with_edge(d, x):
    """a + b, where a is positive."""
    return normal(x, d.sum(), np.sqrt(len(d))) * special.ndtr((d[0] + (x - d.sum()) / len(d)) / np.sqrt(1 - 1 / len(d)))


def _sum_in_corner(d, x):
    middle = (d[0] - d[1] + x) / 2
    return normal(x, d.sum(), np.sqrt(2)) * (
        special.ndtr((x - middle) * np.sqrt(2)) - special.ndtr(-middle * np.sqrt(2))
    )


def _two_modes(d, x):
    """a + b, where the data are a^2, b + 0.1 a and a."""
    a = _even(-3, 3, 601)
    return normal(x[..., None] - 0.9 * a, d[1], 0.2) @ (normal(a**2, d[0], 0.3) * normal(a, d[2], 2.5))


_POSITIVE = Uniform(0, 30)
_THIN = Gaussian.correlated(2, 0.999)
_SQUARES = _even(0, 9) ** 2

ALONE = {
    "along a correlation of 0.999": linear(_THIN, [1, -0.5]),
    "across it": linear(_THIN, [1, 0.5]),
    "a sum of 3 parameters": linear(Gaussian.correlated(3, 0.5), [1, 0.7, 0.4]),
    "a sum of 4 parameters": linear(Gaussian.correlated(4, 0.9), [1, 0.5, -1 / 3, -0.25]),
    "a radius": _alone(unit_noise((1.5, 1)), "sqrt(a^2 + b^2)", _radius, _even(0, 12)),
    "a radius whose truth is zero": _alone(unit_noise((0, 0)), "sqrt(a^2 + b^2)", _radius, _even(0, 12)),
    "a product": _alone(unit_noise((2, 1)), "a * b", _product, 0.01 * np.sinh(_even(-8.5, 9.3, 6001))),
    "a ratio": _alone(unit_noise((3, 9)), "a / b", _ratio, _even(-2, 4)),
    "a ratio with a pole": _alone(unit_noise((1, 2)), "a / b", _ratio, np.tan(_even(-1, 1) * 1.5707)),
    "ln of a parameter": _alone(
        unit_noise((2,), _POSITIVE), "log(a)", lambda d, x: normal(np.exp(x), d[0]) * np.exp(x), _even(-14, 2.5)
    ),
    "ln of a log-uniform one of 3": _alone(
        unit_noise((2, 0, 0), LogUniform(0.1, 30)),
        "log(a)",
        lambda d, x: normal(np.exp(x), d[0]),
        _even(np.log(0.1), 2.5),
    ),
    "an exponential": _alone(
        unit_noise((0, 0)),
        "exp((a + b) / 2)",
        lambda d, x: normal(np.log(x), d.mean(), np.sqrt(0.5)) / x,
        np.exp(_even(-8, 9)),
    ),
    "a sum cut by an edge": _alone(unit_noise((0.3, 0), _POSITIVE), "a + b", _sum_with_edge, _even(-9, 14)),
    "a sum of 4 cut by an edge": _alone(
        unit_noise((0.3, 0, 0, 0), _POSITIVE), "a + b + c + d", _sum_with_edge, _even(-18, 20)
    ),
    "a kink in a corner": _alone(unit_noise((0.5, 0.3), _POSITIVE, _POSITIVE), "a + b", _sum_in_corner, _even(0, 14)),
    "a step, with the truth on it": _alone(
        unit_noise((0, 0), _POSITIVE),
        "log(3 + a)",
        lambda d, x: normal(np.exp(x) - 3, d[0]) * np.exp(x),
        np.log(_even(3, 12)),
    ),
    "a step at a constraint": _alone(
        unit_noise((0, -0.3), constraint=lambda t: t[:, 0] + 0.7 * t[:, 1] < 0),
        "a + 0.7 * b",
        lambda d, x: normal(x, d[0] + 0.7 * d[1], np.sqrt(1.49)),
        _even(-12, 0),
    ),
    "two modes": _alone(PROBLEMS["two modes"], "a + b", _two_modes, _even(-4, 5, 6001)),
    "a square": _alone(unit_noise((1.5, 0)), "a^2", _square, _SQUARES),
    "a square whose truth is zero": _alone(unit_noise((0,)), "a^2", _square, _SQUARES),
    "a square with a step inside": _alone(
        unit_noise((0.7,), Uniform(-1, 30)), "a^2", lambda d, x: _square(d, x, -1), _SQUARES
    ),
}


def _pair(problem, rules, region, density, first, second, **options):
    return Case(problem, rules, region, density, lambda data: [first, second], **options)


def _in_polar(d, r, slope):
    """The radius and b / a, which are the same at opposite points."""
    a = r / np.hypot(1, slope)
    return sum(normal(sign * a, d[0]) * normal(sign * a * slope, d[1]) for sign in (1, -1)) * r / (1 + slope**2)


def _on_circles(d, a, across):
    """a and the radius, which fold along b = 0. The second coordinate is the radius less |a|."""
    r = abs(a) + across
    b = np.sqrt(r**2 - a**2)
    return normal(a, d[0]) * (normal(b, d[1]) + normal(-b, d[1])) * r / b


_LINE = _even(-8, 8, 801)

PAIRS = {
    "a parameter and a sum, correlation 0.999": linear(_THIN, [1, 0], [1, -0.5], region=("a", "y")),
    "along and across a correlation of 0.999": linear(_THIN, [1, -0.5], [1, 0.5]),
    "two sums of 3 parameters": linear(Gaussian.correlated(3, 0.5), [1, 0.7, 0.4], [1, -1, 0]),
    "a parameter and a sum of 4": linear(Gaussian.correlated(4, 0.5), [0, 1, 0, 0], [1, 1, 1, 1], region=("b", "y")),
    "a parameter and a product": _pair(
        unit_noise((7, 1)),
        {"x": "a * b"},
        ("a", "x"),
        lambda d, a, x: normal(a, d[0]) * normal(x / a, d[1]) / a,
        _even(0.1, 15, 601),
        _even(-60, 80, 1001),
    ),
    "a parameter and an exponential, correlation 0.999": _pair(
        replace(unit_noise((0, 0)), covariance=np.array([[1, 0.999], [0.999, 1]])),
        {"x": "exp(b / 3)"},
        ("a", "x"),
        lambda d, gap, x: normal(3 * np.log(x), d[1]) * normal(gap, d[0] - 0.999 * d[1], np.sqrt(1 - 0.999**2)) / x,
        _LINE / 18,
        np.exp(_LINE / 2.5),
        flattened=lambda a, x: (a - 0.999 * 3 * np.log(x), x),
    ),
    "a parameter and a square": _pair(
        unit_noise((1.5, 0)),
        {"x": "a^2"},
        ("b", "x"),
        lambda d, b, x: normal(b, d[1]) * _square(d, x),
        _LINE,
        _even(0, 9, 901) ** 2,
    ),
    "a parameter and the radius, which fold": _pair(
        unit_noise((1, 1.5)),
        {"x": "sqrt(a^2 + b^2)"},
        ("a", "x"),
        _on_circles,
        _LINE + 1,
        _even(0, 3, 1201) ** 2,
        flattened=lambda a, r: (a, r - abs(a)),
    ),
    "the radius and a ratio": _pair(
        unit_noise((4, 1)),
        {"x": "sqrt(a^2 + b^2)", "y": "b / a"},
        ("x", "y"),
        _in_polar,
        _even(0, 12, 601),
        np.tan(_even(-1, 1, 1001) * 1.5707),
    ),
    "two sums cut by an edge, with the truth on it": _pair(
        unit_noise((0, 0), _POSITIVE),
        {"x": "a + b", "y": "a - 2 * b"},
        ("x", "y"),
        lambda d, a, b: normal(a, d[0]) * normal(b, d[1]),
        _even(0, 8, 801),
        _LINE,
        flattened=lambda x, y: ((2 * x + y) / 3, (x - y) / 3),
    ),
    "a parameter cut by an edge, and a sum of 3": _pair(
        unit_noise((0.5, 0, 0), _POSITIVE),
        {"x": "a + b + c"},
        ("a", "x"),
        lambda d, a, rest: normal(a, d[0]) * normal(rest, d[1] + d[2], np.sqrt(2)),
        _even(0, 8, 801),
        1.5 * _LINE,
        flattened=lambda a, x: (a, x - a),
    ),
    "a parameter cut by an edge, and a sum of 4": _pair(
        unit_noise((0.5, 0, 0, 0), _POSITIVE),
        {"x": "a + b + c + d"},
        ("a", "x"),
        lambda d, a, rest: normal(a, d[0]) * normal(rest, d[1:].sum(), np.sqrt(3)),
        _even(0, 8, 801),
        2 * _LINE,
        flattened=lambda a, x: (a, x - a),
    ),
}
