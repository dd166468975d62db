"""Where a model fails, as its failed calls show."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats

# From a nearly flat wall to a curved one; and from a soft margin, for failures at random, to a hard one.
_CURVATURES, _HARDNESSES = (0.01, 0.1, 1.0), (1e6, 1e4, 1.0)
_MOST_SUCCESSES = 2000


@dataclass(frozen=True)
class Walls:
    """A support vector machine. ``supports`` are in standard coordinates, times the root of its kernel's gamma."""

    stretch: float
    supports: Floats
    weights: Floats
    intercept: float

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(1.0, np.empty((0, size)), np.empty(0), 2.0)

    @classmethod
    def between(cls, z: Floats, failed: Booleans) -> Self:
        """The flattest that misjudges the fewest calls when they are left out, in standard coordinates (n, k)."""
        if not failed.any():
            return cls.none(z.shape[1])
        from scipy.spatial import KDTree
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.model_selection import GridSearchCV, StratifiedKFold
        from sklearn.svm import SVC

        gaps = KDTree(z[failed]).query(z)[0]
        rows = np.sort(np.argsort(gaps, kind="stable")[: failed.sum() + _MOST_SUCCESSES])
        z, works, size = z[rows], ~failed[rows], z.shape[1]
        machine = SVC(C=_HARDNESSES[0], gamma=_CURVATURES[0] / size, max_iter=200_000)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            if min(failed.sum(), works.sum()) >= 3:
                grid = [{"gamma": [each / size], "C": list(_HARDNESSES)} for each in _CURVATURES]
                search = GridSearchCV(machine, grid, cv=StratifiedKFold(3, shuffle=True, random_state=0), refit=False)
                machine.set_params(**search.fit(z, works).best_params_)
            machine.fit(z, works)
        stretch = float(np.sqrt(machine.gamma))
        return cls(stretch, stretch * machine.support_vectors_, machine.dual_coef_[0], float(machine.intercept_[0]))

    def clearance(self, z: Floats) -> Floats:
        """Above zero where the model works. Between -1 and 1 no call has settled the matter."""
        x, y = self.stretch * z, self.supports
        exponents = 2 * x @ y.T - np.vecdot(x, x)[:, None] - np.vecdot(y, y)
        return np.asarray(np.exp(exponents) @ self.weights + self.intercept)
