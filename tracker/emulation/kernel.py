"""How alike a model's answers are at two points: a Gaussian kernel in coordinates that are learnt from its calls.

scikit-learn's Gaussian processes learn one length for each axis, which cannot follow a degeneracy.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats

_FIRST_INVERSE_LENGTH = 0.15
_LEAST_NOISE, _MOST_NOISE = 1e-11, 0.1
_STRONGEST_PLANE = 1e3
_LOWEST_POWER, _HIGHEST_POWER = -2, 3
# The optimiser's unit step in the map, so that all its variables are about as stiff.
_MAP_UNIT = 0.03


@dataclass(frozen=True)
class Kernel:
    """``exp(-|x - x'|^2 / 2) + plane (1 + z . z')``, where z are the standard coordinates and ``x = z @ mixing``.

    Attributes
    ----------
    centre, scale : (k,)
    positive, powers : (k,)
        A positive parameter is raised to its power first, where 0 stands for the logarithm (Box & Cox 1964).
    noise
        The variance of a call that matters in full, in units of the kernel's.
    """

    centre: Floats
    scale: Floats
    positive: Booleans
    powers: Floats
    mixing: Floats
    plane: float = 0.1
    noise: float = 1e-6

    @classmethod
    def first(cls, centre: Floats, scale: Floats, positive: Booleans) -> Self:
        return cls(centre, scale, positive, np.where(positive, 0.3, 1.0), _FIRST_INVERSE_LENGTH * np.eye(len(centre)))

    def standard(self, theta: Floats) -> Floats:
        z, which = (theta - self.centre) / self.scale, self.positive
        centre, powers = self.centre[which], np.where(self.powers[which] == 0, 1e-12, self.powers[which])
        logarithms = np.log((theta[:, which] / centre).clip(1e-30))
        z[:, which] = np.expm1(powers * logarithms) / powers * centre / self.scale[which]
        return z

    def bells(self, z: Floats, nodes: Floats) -> Floats:
        """The Gaussian term between two sets of standard coordinates."""
        exponents = self.left(z) @ self.right(nodes)
        return np.asarray(np.exp(exponents, out=exponents))

    def left(self, z: Floats) -> Floats:
        """With `right`, two factors of the exponents."""
        x = z @ self.mixing
        return np.column_stack([x, -np.vecdot(x, x) / 2, np.ones(len(x))])

    def right(self, z: Floats) -> Floats:
        return np.ascontiguousarray(self.left(z).T[[*range(z.shape[1]), -1, -2]])

    def learnt(self, theta: Floats, values: Floats, slack: Floats, iterations: int) -> Self:
        """With the highest marginal likelihood. The columns of ``values`` share an amplitude, so large ones decide.

        ``slack`` multiplies each call's noise.
        """
        from scipy.optimize import minimize

        ends = (
            np.log([[1e-8, _STRONGEST_PLANE], [_LEAST_NOISE, _MOST_NOISE]] / np.array([[self.plane], [self.noise]])) / 3
        )
        powers = [(_LOWEST_POWER - each, _HIGHEST_POWER - each) for each in self.powers[self.positive]]
        bounds: Any = [*map(tuple, ends), *powers, *[(None, None)] * self.mixing.size]
        options: Any = {"maxfun": iterations, "maxiter": iterations, "maxcor": 30, "ftol": 1e-6}

        def cost(steps: Any, *_: Any, **__: Any) -> tuple[float, Floats]:
            return self.moved(steps).cost(theta, values, slack)

        found = minimize(cost, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return self.moved(found.x)

    def moved(self, steps: Floats) -> Self:
        """By steps in the plane and the noise, then in each power, then in the map."""
        powers, (by_plane, by_noise) = self.powers.copy(), np.exp(3 * steps[:2]).tolist()
        powers[self.positive] += steps[2 : -self.mixing.size]
        mixing = self.mixing + _MAP_UNIT * steps[-self.mixing.size :].reshape(self.mixing.shape)
        return replace(self, powers=powers, mixing=mixing, plane=self.plane * by_plane, noise=self.noise * by_noise)

    def cost(self, theta: Floats, values: Floats, slack: Floats) -> tuple[float, Floats]:
        """Minus twice the ln marginal likelihood for each value, at the best amplitude; and its gradient by steps."""
        from scipy.linalg import cho_solve, cholesky, lapack

        z, n = self.standard(theta), len(theta)
        bells, planes = self.bells(z, z), 1 + z @ z.T
        gram = bells + self.plane * planes
        # Rounding errors grow with the largest entries.
        gram[np.diag_indices(n)] = gram.diagonal() * (1 + 1e-13) + self.noise * slack
        try:
            factor = cholesky(gram, lower=True, overwrite_a=True)
        except (np.linalg.LinAlgError, ValueError):
            return 1e3, np.zeros(2 + self.positive.sum() + self.mixing.size)
        weights = cho_solve((factor, True), values, check_finite=False)
        misfit = float(np.vdot(weights, values)) + 1e-30
        cost = np.log(misfit) + 2 * np.log(factor.diagonal()).mean()

        inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        by_gram = (inverse + np.tril(inverse, -1).T) / n - weights @ (weights.T / misfit)
        by_bells, x = by_gram * bells, z @ self.mixing
        by_x = 2 * (by_bells @ x - by_bells.sum(axis=1)[:, None] * x)
        by_z = by_x @ self.mixing.T + 2 * self.plane * by_gram @ z
        z_by_powers = (replace(self, powers=self.powers + 1e-6).standard(theta) - z) / 1e-6
        scalars = [3 * self.plane * np.vdot(by_gram, planes), 3 * self.noise * by_gram.diagonal() @ slack]
        by_powers = (by_z * z_by_powers).sum(axis=0)[self.positive]
        return float(cost), np.concatenate([scalars, by_powers, _MAP_UNIT * (z.T @ by_x).ravel()])
