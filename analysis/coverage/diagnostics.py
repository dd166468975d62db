"""The diagnostics known from other tools, from each mock's summary: equal-tailed coverage, SBC and TARP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.curves import curve_rows
from covertrack.analysis.coverage.health import FIELDS, Health
from covertrack.analysis.levels import (
    HEADLINE_LEVELS,
    checked_levels,
    optional_percent,
    percent,
    percent_interval,
)
from covertrack.analysis.results.result import Result, Row, Table
from covertrack.analysis.stats.coverage import FALSE_ALARM_RATE
from covertrack.analysis.stats.ranks import LEVELS, RankCurve, continuous, rank_curve
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import plain
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.measurements import Curve
from covertrack.tracker.store.mocks import load_mocks
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run


@dataclass(frozen=True)
class RankTest:
    """SBC of one parameter, or TARP of all.

    Attributes
    ----------
    ranks
        For each mock, the posterior mass below the truth, or nearer than it to TARP's reference; NaN if it failed.
    verdict
        "passes", "fails" or "undecided"; None unless the truths were drawn from the fitted prior.
    """

    test: str
    parameters: tuple[str, ...]
    ranks: Floats
    curve: RankCurve
    verdict: str | None


@dataclass(frozen=True)
class Diagnosis(Result):
    """The mocks' health, the coverage of each parameter's equal-tailed intervals, and the tests of ranks."""

    health: Health
    equal_tailed: tuple[Curve, ...]
    sbc: tuple[RankTest, ...]
    tarp: RankTest | None

    @property
    def tests(self) -> tuple[RankTest, ...]:
        return self.sbc if self.tarp is None else (*self.sbc, self.tarp)

    def summary(self) -> str:
        first = self.equal_tailed[0]
        covers = f"The {percent(first.levels[0])} equal-tailed interval of {first.parameters[0]} covers"
        return f"{covers} {percent(first.coverage[0])}.\n{self._rank_verdict()}\n{self.health.summary()}"

    def _rank_verdict(self) -> str:
        if self.tests[0].verdict is None:
            return "SBC and TARP give no verdict: an exact posterior fails them unless truths come from its prior."
        for verdict, words in (("fails", "Not uniform"), ("undecided", "Undecided because of the failed fits")):
            if named := [_name(test) for test in self.tests if test.verdict == verdict]:
                return f"{words}: {'; '.join(named)}."
        curve = self.tests[0].curve
        hidden = 100 * (curve.upper - curve.lower).max() / 2
        return f"The ranks are uniform, though {curve.n:,} mocks could have missed a gap of {hidden:.1f} points."

    def rows(self) -> list[Row]:
        return [{"test": "equal-tailed"} | row for row in self._interval_rows()] + list(map(_test_row, self.tests))

    def tables(self) -> list[Table]:
        intervals = [
            {
                "parameter": row["parameters"],
                "level": percent(row["level"]),
                "coverage": percent(row["coverage"]),
                "95% interval": percent_interval(row),
                "corrected level": optional_percent(row["corrected_level"]),
            }
            for row in self._interval_rows()
        ]
        tests = [_test_row(test) for test in self.tests if test.verdict]
        return [Table(intervals, "Equal-tailed intervals"), Table(tests, "Ranks"), *self.health.tables()]

    def to_json(self) -> Any:
        def whole(test: RankTest) -> Row:
            return _test_row(test) | {"levels": LEVELS} | vars(test.curve)

        return plain(
            {
                "equal_tailed": self._interval_rows(),
                "sbc": list(map(whole, self.sbc)),
                "tarp": self.tarp and whole(self.tarp),
                "flags": {flag: mask.sum() for flag, mask in self.health.flags.items()},
            }
        )

    def _interval_rows(self) -> list[Row]:
        return [row for curve in self.equal_tailed for row in curve_rows(curve)]


def _name(test: RankTest) -> str:
    return f"SBC of {test.parameters[0]}" if test.test == "SBC" else test.test


def _test_row(test: RankTest) -> Row:
    return {
        "test": test.test,
        "parameters": list(test.parameters),
        "n": test.curve.n,
        "largest_gap": test.curve.largest_gap,
        "verdict": test.verdict,
    }


def diagnose(run: RunLike, *, levels: Sequence[float] = HEADLINE_LEVELS, store: StoreLike = None) -> Diagnosis:
    """The health of a run's mocks, the coverage of equal-tailed intervals, SBC and TARP."""
    store = open_store(store)
    found = find_run(store, run)
    stored = measuring.fits_to_measure(store, found, (*FIELDS, "tarp"))
    health = Health(found.title, stored.simulations, stored.fits, load_mocks(store, found))
    measured = [region[0] for region in found.regions if len(region) == 1]
    return _diagnose(health, measured, levels, found.truths_from_fitted_prior, measuring.has_one_calibration(found))


def diagnose_samples(
    samples: Any,
    truths: Any,
    *,
    names: Sequence[str] | None = None,
    mock_axis: int | None = None,
    weights: Any = None,
    from_prior: bool = False,
    references: Any = None,
    levels: Sequence[float] = HEADLINE_LEVELS,
) -> Diagnosis:
    """`diagnose` for arrays as `ingest_samples` takes them. It draws no contour and stores nothing, so it is quick.

    Parameters
    ----------
    from_prior : the truths were drawn from the prior that the posteriors assume.
    references : TARP's point for each mock, for Euclidean distances. By default it is drawn around the posterior.
    """
    from covertrack.tracker.ingest.arrays import InMemory
    from covertrack.tracker.ingest.measured import Measured
    from covertrack.tracker.ingest.mocks import MeasureJob
    from covertrack.tracker.ingest.planning import truth_mode

    arrays = InMemory.of(samples, truths, names, mock_axis, weights, None)
    job = MeasureJob(Measured.of(arrays.names, None, None), regions=())
    fits = Fits.join([job(mock).fits for mock in arrays.offer(job.measured, references=references)])
    has_one_calibration = truth_mode(arrays.truths, from_prior) != "list"
    health = Health("the samples", np.arange(len(fits)), fits, [])
    return _diagnose(health, arrays.names, levels, from_prior, has_one_calibration)


def _diagnose(
    health: Health, parameters: Sequence[str], levels: Sequence[float], from_prior: bool, correct: bool
) -> Diagnosis:
    fits, chosen = health.fits, checked_levels(levels)
    if fits.failed.all():
        raise InputError(f"Every fit of {health.title} failed, the first because: {fits.failures[0]}")
    cdfs = {name: fits.cdf[:, fits.parameters.index(name)] for name in parameters}
    curves = []
    for name, cdf in cdfs.items():
        tails = 2 * np.minimum(cdf, 1 - cdf)
        ordered = np.sort(np.where(tails < fits.resolution, 1, 1 - tails))
        confidence = measuring.DEFAULT_CONFIDENCE
        curves.append(measuring.curve_of((name,), ordered, chosen, confidence, n_regions=len(cdfs), correct=correct))

    has_tarp = not np.isnan(fits.tarp).all()
    miss_rate, rng = FALSE_ALARM_RATE / (len(cdfs) + has_tarp), np.random.default_rng(0)

    def test(kind: str, names: tuple[str, ...], ranks: Floats) -> RankTest:
        known = continuous(ranks, fits.effective_samples, rng)[~np.isnan(ranks)]
        curve = rank_curve(known, miss_rate)
        verdict = _verdict(curve, known, len(ranks) - len(known), kind, miss_rate) if from_prior else None
        return RankTest(kind, names, ranks, curve, verdict)

    sbc = tuple(test("SBC", (name,), cdf) for name, cdf in cdfs.items())
    return Diagnosis(health, tuple(curves), sbc, test("TARP", tuple(parameters), fits.tarp) if has_tarp else None)


def _verdict(curve: RankCurve, known: Floats, n_failed: int, kind: str, miss_rate: float) -> str:
    """Failed fits are both left out and counted as misses, which for SBC lie at either end."""
    if n_failed:
        misses = np.resize([0.0, 1.0] if kind == "SBC" else [1.0], n_failed)
        if rank_curve(np.concatenate([known, misses]), miss_rate).is_uniform != curve.is_uniform:
            return "undecided"
    return "passes" if curve.is_uniform else "fails"
