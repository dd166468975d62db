"""Calibrating at every truth: the KiDS-450 map from start to end, and its smoother beside quantile regression."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.harness import Case, time_call, time_command
from benchmarks.main_job import KIDS, write_kids
from covertrack.analysis.stats.maps import Atlas

KIDS_COUNT = 200_000
PRIOR_MEAN = np.array([1.45, 1.35])


def write_spread_kids(count: int, seed: int = 1) -> Path:
    path = write_kids(count)
    path.write_text(path.read_text().replace("seed = 1", f'seed = {seed}\nsimulations.truths = "spread"'))
    return path


def _smoothers(n: int) -> Case:
    """Example 3's joint contour and two intervals, at 68% and 95%."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    rng = np.random.default_rng(0)
    truths = np.array([1, 0]) + 0.3 * rng.standard_normal((n, 2))
    chi2 = 60 * ((5 * (truths + 0.02**0.5 * rng.standard_normal((n, 2))) + PRIOR_MEAN) / 6 - truths).T ** 2
    credibilities = np.vstack([stats.chi2.cdf(chi2.sum(axis=0), 2), stats.chi2.cdf(chi2, 1)])
    unbounded = np.tile([-np.inf, np.inf], (2, 1))

    def boosted() -> None:
        for radii in np.sqrt(-2 * np.log1p(-credibilities)):
            for level in (0.68, 0.95):
                HistGradientBoostingRegressor(loss="quantile", quantile=level).fit(truths, radii)

    ours = time_call(lambda: Atlas.fit(truths, credibilities, unbounded, np.zeros(2, bool), np.ones(2)), 3)
    peer = "scikit-learn's boosted quantile regression, two levels"
    return Case(f"Map three marginals at every level, {n:,} simulations", ours, peer, time_call(boosted, 3))


def cases(quick: bool) -> Iterator[Case]:
    for n in (2_000,) if quick else (2_000, 200_000):
        yield _smoothers(n)
    if KIDS.exists():
        count, store = KIDS_COUNT // (10 if quick else 1), ("--store", "work/store.db")

        def empty() -> None:
            shutil.rmtree("work", ignore_errors=True)
            Path("work").mkdir()

        whole = time_command("run", write_spread_kids(count), *store, repeats=2, before=empty)
        yield Case(f"KiDS-450 map and Neyman regions, {count:,} simulations", whole)
        at = ("--at", "omega_m=0.2,sigma8=0.838")
        yield Case("`coverage --at` on that map", time_command("coverage", "kids450", *at, *store, repeats=3))
