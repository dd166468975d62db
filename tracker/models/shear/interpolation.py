"""Sparse polynomial interpolation on nested Leja points (Narayan & Jakeman 2014).

Each term of the polynomial has one node, so terms can be added one by one, where they matter.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from statistics import geometric_mean

import numpy as np

from covertrack.tracker.arrays import Floats, Integers

HIGHEST_DEGREE = 20

# The degree of a term along each axis.
Term = tuple[int, ...]


@cache
def _leja() -> tuple[Floats, Floats]:
    """Points in [-1, 1], each as far as can be from those before, and the product of those distances."""
    candidates = np.linspace(-1, 1, 2001)
    points, sizes, product = [0.0], [1.0], np.ones_like(candidates)
    for _ in range(HIGHEST_DEGREE):
        product = product * (candidates - points[-1])
        # Rounding must not choose between two points that symmetry makes equal.
        place = np.flatnonzero(abs(product) > (1 - 1e-9) * abs(product).max())[0]
        points.append(candidates[place])
        sizes.append(product[place])
    return np.array(points), np.array(sizes)


def nodes_of(terms: Integers) -> Floats:
    return _leja()[0][terms]


def basis(terms: Integers, cube: Floats) -> Floats:
    """Each term at each point, of shape (n_points, n_terms). A term is 1 at its node, and 0 at earlier ones."""
    points, sizes = _leja()
    values = np.ones((len(terms), len(cube)))
    for degrees, x in zip(terms.T, cube.T, strict=True):
        highest = degrees.max()
        along = np.ones((highest + 1, len(cube)))
        along[1:] = (x - points[:highest, None]).cumprod(axis=0) / sizes[1 : highest + 1, None]
        values *= along[degrees]
    return values.T


def promising_terms(sizes: Mapping[Term, float], threshold: float) -> list[Term]:
    """The terms that can be added next, and whose parents suggest that they reach the threshold."""
    children = {child for term in sizes for child in _neighbours(term, +1)} - sizes.keys()
    found = []
    for child in sorted(children):
        parents = list(_neighbours(child, -1))
        if not all(each in sizes for each in parents):
            continue
        # A first-order term can vanish by chance, so every second-order one is tried.
        if sum(child) <= 2 or geometric_mean(sizes[each] + 1e-30 for each in parents) > threshold:
            found.append(child)
    return found


def _neighbours(term: Term, step: int) -> Iterator[Term]:
    for axis, degree in enumerate(term):
        if 0 <= degree + step <= HIGHEST_DEGREE:
            yield (*term[:axis], degree + step, *term[axis + 1 :])
