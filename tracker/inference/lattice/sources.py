"""ln L of many data sets at every cell, in the forms that the kernel reads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.inference.lattice.flood import Sheet
from covertrack.tracker.inference.lattice.kernel import Source
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.levels import Singles
from covertrack.tracker.inference.lattice.target import Space, Target, spread_rows
from covertrack.tracker.inference.likelihoods import (
    batches,
    log_likelihood_of_chi2,
    log_normalisation,
    rewhiten,
    useful_factors,
)
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood, Likelihood, differ_in_whitening

# The typical error of ln L at the worst cell. Its bound, which is what is checked, is sqrt(n_data) times this.
_TRUNCATION = 0.012
_ROUNDING = 2e-3
_SKETCH = 8

NO_TABLE = np.empty((0, 0, LANES), dtype=np.float32)
NO_ROWS = np.empty((0, LANES), dtype=np.float32)


@dataclass(frozen=True)
class Prepared:
    """A source for each sheet. For each fit: what ln L is relative to, and whether it is accurate."""

    sources: list[Source]
    offsets: Floats
    log_normalisation: Floats
    trusted: Booleans
    # The size of the terms whose float32 differences make chi2, or zero for a table.
    magnitudes: Floats
    # Which fit each lane of the sources holds.
    order: Integers

    def rounds_well(self, peaks: Floats) -> Booleans:
        """Given each source's greatest ln L."""
        distance = np.sqrt(np.maximum(-2 * peaks, 0)) + 2
        return np.asarray(1e-7 * distance * (self.magnitudes + distance) < _ROUNDING)

    def source_of(self, sheet: int, rows: Integers) -> Source:
        """That of some fits alone, which fill whole groups."""
        source, (groups, lanes) = self.sources[sheet], np.divmod(np.argsort(self.order)[rows], LANES)

        def taken(array: Singles) -> Singles:
            return in_lanes(array[groups, :, lanes]) if len(array) else array

        softness = taken(source.softness[:, None])[:, 0]
        return Source(
            taken(source.table), source.features, taken(source.targets), taken(source.mixing), softness, source.mocks
        )


def filling_lanes(n: int) -> Integers:
    """The numbers below n, with the last repeated to fill whole groups."""
    return np.minimum(np.arange(n + -n % LANES), n - 1)


def in_lanes(rows: NDArray[np.floating]) -> Singles:
    """From shape (g LANES, m) to (g, m, LANES)."""
    return np.ascontiguousarray(rows.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1), dtype=np.float32)


def tabulated(tables: list[Floats], log_normalisations: Floats, trusted: Booleans) -> Prepared:
    """From ln L of one group of fits on each sheet, of shape (LANES, n), or (1, n) if all are the same."""
    offsets = np.max([table.max(axis=1) for table in tables], axis=0)
    trusted = trusted & (offsets > -np.inf)
    offsets = np.where(offsets > -np.inf, offsets, 0)
    sources = []
    for table in tables:
        lanes = np.empty((1, table.shape[1], LANES), dtype=np.float32)
        lanes[0] = np.maximum(table - offsets[:, None], -1e6).T
        sources.append(Source(lanes, NO_ROWS, NO_TABLE, NO_TABLE, NO_ROWS, 0.0))
    each = np.zeros(LANES)
    return Prepared(sources, offsets + each, log_normalisations + each, trusted & (each == 0), each, np.arange(LANES))


@dataclass(frozen=True)
class Tables:
    """Calls the user's likelihood at every cell."""

    space: Space
    likelihood: Likelihood
    sheets: list[Sheet]
    most_rows = LANES

    def prepare(self, data_sets: DataSets, n_wanted: int) -> Prepared:
        """The rows after the first ``n_wanted`` are padding."""
        target = Target(self.space, self.likelihood, data_sets.take(slice(n_wanted)))
        lanes = np.minimum(np.arange(LANES), len(target) - 1)
        tables = [target.log_likelihoods(sheet.points)[lanes] for sheet in self.sheets]
        # The sheets end where the pilots' likelihoods do, which may depend on the data.
        inside, outside = self.sheets[0].walls.transpose(1, 0, 2)
        outside = outside[target.supports(outside, ask_model=False)]
        trusted = (target.log_likelihoods(inside) > -np.inf).all(axis=1)
        trusted &= (target.log_likelihoods(outside) == -np.inf).all(axis=1)
        return tabulated(tables, np.zeros(LANES), trusted[lanes])


class Features:
    """The whitened predictions at every cell, in the few directions that they span."""

    most_rows = 256 * LANES

    def __init__(self, space: Space, likelihood: GaussianLikelihood, sheets: list[Sheet], pilot: DataSets):
        self.likelihood = likelihood
        self._whitener = likelihood.whitener.T.copy()
        self._log_det = float(np.log(likelihood.whitener.diagonal()).sum())
        theta = [space.parameters(sheet.grid.points(sheet.layout.levels[0].cells)) for sheet in sheets]
        sample = np.concatenate([each[spread_rows(len(each), 300 // len(theta))] for each in theta])
        self._centre = likelihood.model.predict(sample).mean(axis=0)
        self._whitened_centre = likelihood.whitener @ self._centre
        self._bound = _TRUNCATION * np.sqrt(len(self._centre))
        tolerance = self._bound / (1.3 * np.sqrt(len(self._centre)) + 4)
        for _ in range(8):
            self._span(sample, tolerance * 0.7)
            sample = np.concatenate([sample, self._project(theta)])
            if self._left_out > tolerance:
                continue
            _, _, rest, gains, _ = self._reduce(pilot.take(np.arange(3 * LANES) % len(pilot)))
            tolerance = self._bound / (1.3 * float(np.quantile(gains * (np.sqrt(rest) + 2), 0.95)))
            if self._left_out < tolerance:
                break

    def _span(self, theta: Floats, tolerance: float) -> None:
        whitener = self.likelihood.whitener
        offsets = self.likelihood.model.predict(theta) - self._centre
        left, sizes, directions = np.linalg.svd(offsets @ whitener.T, full_matrices=False)
        left_out = np.sqrt(np.cumsum((left * sizes)[:, ::-1] ** 2, axis=1).max(axis=0))
        rank = max(int((left_out > tolerance).sum()), 1)
        self._basis = directions[:rank].T.copy()
        self._in_data_space = offsets.T @ left[:, :rank] / np.maximum(sizes[:rank], 1e-300)

    def _project(self, theta: list[Floats]) -> Floats:
        """Find the features, and by a random sketch how much they leave out. Returns the worst points."""
        size, rank = self._basis.shape
        sketch = np.random.default_rng(0).standard_normal((size, _SKETCH)) / np.sqrt(_SKETCH)
        sketch -= self._basis @ (self._basis.T @ sketch)
        projector = self.likelihood.whitener.T @ np.hstack([self._basis, sketch])
        predict: Callable[[Floats], Floats] = self.likelihood.model.predict
        centre = self._centre @ projector
        if factors := useful_factors(self.likelihood):
            predict, projector = factors.coefficients, factors.basis @ projector
        self._features, self._left_out, worst = [], 0.0, []
        for points in theta:
            features, missed = np.zeros((-(-len(points) // 4) * 4, rank), np.float32), np.empty(len(points))
            for rows in batches(len(points), len(projector)):
                projected = predict(points[rows]) @ projector - centre
                features[: len(points)][rows] = projected[:, :rank]
                missed[rows] = np.einsum("ij,ij->i", projected[:, rank:], projected[:, rank:])
            self._features.append(features)
            self._left_out = max(self._left_out, float(np.sqrt(missed.max())))
            ranked = np.argsort(-missed)[: len(points) // 20 + 1]
            worst.append(points[ranked[spread_rows(len(ranked), 200 // len(theta))]])
        return np.concatenate(worst)

    def prepare(self, data_sets: DataSets, n_wanted: int) -> Prepared:
        mixing, targets, rest, gains, log_dets = self._reduce(data_sets)
        order = _by_likeness(targets)
        mocks = self.likelihood.t_mocks
        softness = in_lanes(1 / (mocks - 1 + rest[order, None]))[:, 0] if mocks else NO_ROWS
        lanes, left_out = in_lanes(targets[order]), gains * self._left_out
        mixed = NO_TABLE if mixing is None else in_lanes(mixing[order])
        return Prepared(
            [Source(NO_TABLE, features, lanes, mixed, softness, float(mocks)) for features in self._features],
            log_likelihood_of_chi2(self.likelihood, rest),
            log_normalisation(self.likelihood, log_dets),
            left_out * (np.sqrt(rest) + left_out) < self._bound,
            np.sqrt(np.einsum("ij,ij->i", targets, targets)),
            order,
        )

    def _reduce(self, data_sets: DataSets) -> tuple[Floats | None, Floats, Floats, Floats, Floats]:
        """Write each chi2 as |mixing @ feature - target|^2 + rest.

        Also returns how much each fit's own whitener magnifies what the features leave out, and its ln det.
        """
        whitener, (size, rank), n = self._whitener, self._basis.shape, len(data_sets)
        log_dets = np.full(n, self._log_det)
        if not differ_in_whitening(self.likelihood, data_sets):
            # Products of a fixed shape, so that no row's rounding depends on how many rows there are.
            whitened = data_sets.data.reshape(-1, LANES, size) @ whitener
            whitened -= self._whitened_centre
            targets = whitened @ self._basis
            rest = np.vecdot(whitened, whitened) - np.vecdot(targets, targets)
            return None, targets.reshape(n, rank), np.maximum(rest.ravel(), 0), np.ones(n), log_dets
        triangles = np.zeros((n, rank + 1, rank + 1))
        for start in range(0, n, LANES):
            rows = slice(start, start + LANES)
            columns = np.empty((LANES, rank + 1, size))
            columns[:, :rank], columns[:, rank] = self._in_data_space.T, data_sets.data[rows] - self._centre
            if data_sets.scales is not None:
                columns *= data_sets.scales[rows, None]
            columns = (columns.reshape(-1, size) @ whitener).reshape(columns.shape).transpose(0, 2, 1)
            for lane, seed in enumerate(data_sets.seeds[rows].tolist() if self.likelihood.redraw else []):
                columns[lane], log_det = rewhiten(self.likelihood, seed, columns[lane])
                log_dets[start + lane] += log_det
            triangles[rows, :size] = np.linalg.qr(columns, mode="r")
        triangles *= np.copysign(1, np.einsum("nii->ni", triangles))[:, :, None]
        if data_sets.scales is not None:
            log_dets += np.log(np.abs(data_sets.scales)).sum(axis=1)
        gains = np.sqrt((triangles[:, :, :rank] ** 2).sum(axis=1).max(axis=1))
        mixing = triangles[:, *np.triu_indices(rank)]
        return mixing, triangles[:, :rank, rank], triangles[:, rank, rank] ** 2, gains, log_dets


def _by_likeness(targets: Floats) -> Integers:
    """An order that puts similar posteriors in one group of lanes, which can then skip the same cells."""
    order = np.argsort(targets[:, 0])
    if targets.shape[1] > 1:
        strips = np.arange(len(order)) // (LANES * round(np.sqrt(len(order) / LANES)))
        order = order[np.argsort(targets[order, 1] + strips * (np.ptp(targets[:, 1]) + 1))]
    return order
