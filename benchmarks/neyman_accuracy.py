"""How well the Neyman regions cover at truths that were not used to build them. It takes a few minutes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import stats

import covertrack
from benchmarks.harness import scratch
from benchmarks.main_job import KIDS
from benchmarks.neyman import KIDS_COUNT, PRIOR_MEAN, write_spread_kids
from covertrack.analysis.coverage.measuring import credibilities
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.experiment.simulating import Source, source_of
from covertrack.tracker.experiment.truths import ListedTruths
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.running.fitting import fit_job
from covertrack.tracker.running.spreading import placed_source

LEVELS = (0.68, 0.95)
SEEDS = (1, 2, 3)
EXAMPLE = Path(__file__).parents[1] / "examples" / "every-truth" / "biased_prior.py"
_OMEGA_M = np.geomspace(0.13, 0.6, 20)
RIDGE = np.column_stack([_OMEGA_M, 0.67 * (_OMEGA_M / 0.3) ** -0.5])
_BLOCK = 2048
_FRESH = 16 * _BLOCK

# The true coverage of a credibility, for the number of a marginal and of a truth.
TrueCoverage = Callable[[int, int, float], float]


def _report(name: str, experiment: object, truths: np.ndarray, true_coverage: TrueCoverage) -> None:
    with scratch():
        (run,) = covertrack.run(experiment, mirror=False).runs
        errors = np.empty((len(truths), len(run.regions), len(LEVELS)))
        held = []
        for number, truth in enumerate(truths):
            rows = covertrack.coverage(
                run, levels=LEVELS, shrink=True, at=dict(zip(run.parameters, truth, strict=True))
            ).rows()
            for (region, step), row in zip(np.ndindex(errors.shape[1:]), rows, strict=True):
                errors[number, region, step] = true_coverage(region, number, row["corrected_level"]) - row["level"]
                held.append(row["lower"] <= true_coverage(region, number, row["level"]) <= row["upper"])
    largest = [" / ".join(f"{100 * each:.1f}" for each in region) for region in abs(errors).max(axis=0)]
    print(f"| {name} | {' | '.join(largest)} | {np.mean(held):.0%} |", flush=True)


def _example_3() -> None:
    from runpy import run_path

    truths = np.array([(p0, p1) for p0 in np.linspace(0.7, 1.4, 4) for p1 in np.linspace(-0.4, 0.4, 5)])

    def exact(region: int, number: int, credibility: float) -> float:
        offset = (PRIOR_MEAN - truths[number])[[[0, 1], [0], [1]][region]]
        return stats.ncx2.cdf(1.2 * stats.chi2.ppf(credibility, len(offset)), len(offset), 2 * offset @ offset)

    for seed in SEEDS:
        _report(f"Example 3, seed {seed}", run_path(str(EXAMPLE))["EXPERIMENT"] | {"seed": seed}, truths, exact)


def kids_source(truth: np.ndarray) -> Source:
    """Simulations at one truth, with a seed that no map is built from."""
    planned = plan_run(write_spread_kids(1, seed=99))
    return source_of(planned.setup, planned.scenario, ListedTruths(truth[None]))


def fresh_kids_fits() -> list[Fits]:
    """At each truth along the ridge."""
    planned, fresh = plan_run(write_spread_kids(1, seed=99)), []
    job = fit_job(planned, lambda: placed_source(planned)(range(256)))
    for number, source in enumerate(map(kids_source, RIDGE)):
        starts = range(number * _FRESH, (number + 1) * _FRESH, _BLOCK)
        fresh.append(Fits.join([job(source(range(start, start + _BLOCK))) for start in starts]))
    return fresh


def _kids() -> None:
    fresh = list(map(credibilities, fresh_kids_fits()))
    for seed in SEEDS:
        experiment = write_spread_kids(KIDS_COUNT, seed).resolve()
        _report(f"KiDS-450, seed {seed}", experiment, RIDGE, lambda region, at, c: np.mean(fresh[at][region] <= c))


if __name__ == "__main__":
    print("Largest error of coverage at 20 truths, in points, at 68% / 95%; and how many 95% intervals hold.\n")
    print("| Case | Joint | First parameter | Second parameter | Intervals |\n|---|---|---|---|---|")
    _example_3()
    if KIDS.exists():
        with scratch():
            _kids()
