"""The size and the coverage of recentred regions, beside Neyman's and Waldo's. It takes a few minutes."""

from contextlib import redirect_stdout
from pathlib import Path
from runpy import run_path

import numpy as np
from scipy import stats

import covertrack
from benchmarks.harness import scratch
from benchmarks.main_job import KIDS
from benchmarks.neyman import KIDS_COUNT, PRIOR_MEAN, write_spread_kids
from benchmarks.neyman_accuracy import EXAMPLE, LEVELS, RIDGE, fresh_kids_fits, kids_source
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.neyman import neyman_regions
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.stats.outlines import radius
from covertrack.analysis.stats.recentring import worst_radii
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.running.fitting import fit_observed
from tests.support.getdist_areas import getdist_sizes

# The mean and the sd of the prior. The first is the paper's.
PRIORS = ((PRIOR_MEAN, 0.1**0.5), ((0.2, -0.9), 0.5), (PRIOR_MEAN, 0.18), (PRIOR_MEAN, 0.1), ((1.0, 0.0), 0.07))
GRID = np.array([(p0, p1) for p0 in np.linspace(0.7, 1.4, 4) for p1 in np.linspace(-0.4, 0.4, 5)])
_NOISE = 0.02**0.5
_FRESH = 40_000
# The worst case over the other parameter is smooth, so a few simulations at each truth give its effect.
_WITH_WORST_CASE = 2048
_OBSERVED_SETS = 60
_SEEDS = (1, 2, 3, 4)


def _coverages(maps: RunMaps, region: tuple[str, ...], truth: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Of the recentred regions as they are delivered, on (n, 2) fresh posterior means at one truth."""
    test, chart = maps.recentred(region).test, maps.of(region).atlas.chart
    truths, means = np.tile(truth, (len(means), 1)), means[:, test.pivot.layout.fitted]
    radii, few = test.radii(truths, means), slice(_WITH_WORST_CASE if len(region) == 1 else 1)
    at_truth = radii <= worst_radii(chart, test.sheet, truth[None, None], LEVELS)
    delivered = radii[few] <= worst_radii(chart, test.sheet, test.pivot.tried(truths[few], means[few]), LEVELS)
    return at_truth.mean(axis=1) + delivered.mean(axis=1) - at_truth[:, few].mean(axis=1)


def _gaps(coverages: list[np.ndarray]) -> str:
    gaps = 100 * (np.array(coverages) - LEVELS)
    return " / ".join(f"{each.min():+.1f} to {each.max():+.1f}" for each in gaps.T)


def _waldo_area(maps: RunMaps, observed: np.ndarray) -> float:
    """Masserano et al. (2023): the statistic (m - t)' C^-1 (m - t), and its 68% quantile regressed on t."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    truths, fits = maps.varied.points, maps.fits
    # Example 3's posteriors have no correlation.
    statistic = (((fits.mean - truths) / fits.sd) ** 2).sum(axis=1)
    critical = HistGradientBoostingRegressor(loss="quantile", quantile=LEVELS[0], random_state=0).fit(truths, statistic)
    step = 0.01
    points = observed + step * np.mgrid[-150:150, -150:150].reshape(2, -1).T
    return step**2 * float(np.sum((((observed - points) / fits.sd[0]) ** 2).sum(axis=1) <= critical.predict(points)))


def example_3(mean: tuple[float, float], sd: float, seed: int = 1) -> None:
    priors = {name: {"prior": {"normal": [float(each), sd]}} for name, each in zip(("p0", "p1"), mean, strict=True)}
    (run,) = covertrack.run(
        run_path(str(EXAMPLE))["EXPERIMENT"] | {"parameters": priors, "seed": seed}, mirror=False
    ).runs
    maps, rng, share = RunMaps(run), np.random.default_rng(seed), 1 / (1 + (_NOISE / sd) ** 2)
    found = {each.kind: each for each in covertrack.contours(run, params=["p0", "p1"], levels=LEVELS[:1]).contours}
    fresh = [
        share * (truth + _NOISE * rng.standard_normal((_FRESH, 2))) + (1 - share) * np.array(mean) for truth in GRID
    ]
    gaps = [_gaps([_coverages(maps, each, *at) for at in zip(GRID, fresh, strict=True)]) for each in run.regions[:2]]
    areas = [f"{'>' * found[kind].open}{found[kind].outline.size:.3f}" for kind in ("recentred", "neyman")]
    waldo = _waldo_area(maps, run.posterior().summary.mean[0])
    published = next(kind for kind, each in found.items() if each.publish)
    prior = f"({mean[0]:g}, {mean[1]:g}), {sd:.2f}"
    print(f"| {' | '.join([prior, *areas, f'{waldo:.3f}', published, *gaps, getdist_errors(run)])} |", flush=True)


def kids_coverage(run, fresh) -> None:
    maps = RunMaps(run)
    for place, region in enumerate(run.regions):
        recentred = [_coverages(maps, region, truth, fits.mean) for truth, fits in zip(RIDGE, fresh, strict=True)]
        critical = np.transpose([maps.of(region).at(region, RIDGE).corrected_radius(level) for level in LEVELS])
        radii = (radius(fits.tail[:, place]) for fits in fresh)
        neyman = [(own[:, None] <= each).mean(axis=0) for own, each in zip(radii, critical, strict=True)]
        found = maps.recentred(region)
        published = "recentred" if found.is_published else "neyman"
        print(
            f"| {', '.join(region)} | {published} | {found.size_ratios[0]:.2f} | {_gaps(recentred)} | {_gaps(neyman)} |"
        )


def kids_posteriors(count: int = _OBSERVED_SETS) -> list:
    """Of new data along the ridge, each fitted as observed data are."""
    text, posteriors = write_spread_kids(1).read_text().splitlines(), []
    lines = ['data.observed = "new.txt"' if line.startswith("data.observed") else line for line in text]
    Path("new.toml").write_text("\n".join(lines))
    sources = [kids_source(truth) for truth in RIDGE]
    for number in range(count):
        np.savetxt("new.txt", sources[number % len(RIDGE)](range(number, number + 1)).data[0])
        posteriors.append(fit_observed(plan_run(Path("new.toml"))))
    return posteriors


def kids_sizes(run, posteriors) -> None:
    maps, sizes = RunMaps(run), {}
    for posterior in posteriors:
        for each in neyman_regions(maps, posterior, run.regions, LEVELS).contours:
            sizes.setdefault((each.parameters, each.kind, each.level), []).append(each.outline.size)
    for region in run.regions:
        ratios = []
        for level in LEVELS:
            ours, theirs = (np.array(sizes[region, kind, level]) for kind in ("recentred", "neyman"))
            ratio = ours.mean() / theirs.mean()
            ratios.append(f"{ratio:.2f} +- {stats.sem(ours - ratio * theirs) / theirs.mean():.2f}")
        print(f"| {', '.join(region)} | {' / '.join(ratios)} |", flush=True)


def getdist_errors(run) -> str:
    """Of the areas that GetDist draws from the exported chain."""
    found = covertrack.contours(run, params=run.regions[0], levels=LEVELS)
    found.to_getdist("chain")
    with redirect_stdout(None):
        drawn = getdist_sizes("chain")
    return " / ".join(f"{size / each.outline.size - 1:+.1%}" for size, each in zip(drawn, found.published, strict=True))


if __name__ == "__main__":
    print("Example 3, whose exact 68% area is 0.143. Gaps are of coverage at 20 truths, in points, at 68% / 95%.\n")
    print(f"| Prior | Recentred | Neyman | Waldo | Publish | Gaps, joint | Gaps, p0 | GetDist |\n{'|---' * 8}|")
    for prior in PRIORS:
        with scratch():
            example_3(*prior)
    if KIDS.exists():
        with scratch():
            fits = fresh_kids_fits()
            print("\nKiDS-450. Neyman's gaps are at the true value of the other parameter, before its worst case.\n")
            print("| Marginal | Publish | Expected size ratio | Recentred | Neyman |\n|---|---|---|---|---|")
            for seed in _SEEDS:
                name = covertrack.run(write_spread_kids(KIDS_COUNT, seed), mirror=False).runs[0].name
                kids_coverage(stored_run(name, None), fits)
            print(f"\n| Marginal | Mean size over Neyman's, of {_OBSERVED_SETS} new data sets |\n|---|---|")
            kids_sizes(stored_run(name, None), kids_posteriors())
            print(f"\nGetDist's areas are off by {getdist_errors(stored_run(name, None))}.")
