"""The diagnostics known from other tools, from each mock's summary: equal-tailed coverage, SBC and TARP."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.curves import curve_rows
from covertrack.analysis.coverage.health import Health
from covertrack.analysis.levels import (
    DEFAULT_CONFIDENCE,
    HEADLINE_LEVELS,
    checked_levels,
    coverage_cells,
    percent,
)
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table
from covertrack.analysis.stats.coverage import FALSE_ALARM_RATE
from covertrack.analysis.stats.ranks import LEVELS, RankCurve, RankTest, continuous, rank_curve
from covertrack.analysis.stored_run import stored_run
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.measurements import Curve
from covertrack.tracker.store.mocks import Mock
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Result):
    """The mocks' health, the coverage of each parameter's equal-tailed intervals, and the tests of ranks."""

    health: Health
    equal_tailed: tuple[Curve, ...]
    sbc: tuple[RankTest, ...]
    tarp: RankTest | None
    tests: tuple[RankTest, ...]


def _result(health: Health, curves: tuple[Curve, ...], sbc: tuple[RankTest, ...], tarp: RankTest | None) -> Diagnosis:
    def whole(test: RankTest) -> Row:
        return _test_row(test) | {"levels": LEVELS} | vars(test.curve)

    tests, rows = (*sbc, tarp) if tarp else sbc, [row for curve in curves for row in curve_rows(curve)]
    covers = f"The {percent(rows[0]['level'])} equal-tailed interval of {rows[0]['parameters'][0]} covers"
    flags = {flag: mask.sum() for flag, mask in health.flags.items()}
    return Diagnosis(
        words=f"{covers} {percent(rows[0]['coverage'])}.\n{_rank_verdict(tests)}\n{health.summary()}",
        content=[{"test": "equal-tailed"} | row for row in rows] + list(map(_test_row, tests)),
        shown=[
            Table([{"parameter": row["parameters"]} | coverage_cells(row) for row in rows], "Equal-tailed intervals"),
            Table([_test_row(test) for test in tests if test.verdict], "Ranks"),
            health.table(),
        ],
        json={"equal_tailed": rows, "sbc": list(map(whole, sbc)), "tarp": tarp and whole(tarp), "flags": flags},
        health=health,
        equal_tailed=curves,
        sbc=sbc,
        tarp=tarp,
        tests=tests,
    )


def _rank_verdict(tests: Sequence[RankTest]) -> str:
    if tests[0].verdict is None:
        return "SBC and TARP give no verdict: an exact posterior fails them unless truths come from its prior."
    for verdict, words in (("fails", "Not uniform"), ("undecided", "Undecided because of the failed fits")):
        if named := [_name(test) for test in tests if test.verdict == verdict]:
            return f"{words}: {'; '.join(named)}."
    curve = tests[0].curve
    hidden = 100 * (curve.upper - curve.lower).max() / 2
    return f"The ranks are uniform, though {curve.n:,} mocks could have missed a gap of {hidden:.1f} points."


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
    found = stored_run(run, store)
    return _diagnose(
        Health.of(found), found.measured, levels, found.truths_from_fitted_prior, found.has_one_calibration
    )


def diagnose_samples(
    samples: Any,
    truths: Any,
    *,
    names: Sequence[str] | None = None,
    mock_axis: int | None = None,
    weights: Any = None,
    from_prior: bool = False,
    references: Any = None,
    burn_in: float | None = None,
    levels: Sequence[float] = HEADLINE_LEVELS,
) -> Diagnosis:
    """`diagnose` for arrays as `ingest_samples` takes them. It draws no contour and stores nothing, so it is quick.

    Parameters
    ----------
    from_prior : the truths were drawn from the prior that the posteriors assume.
    references : TARP's point for each mock, for Euclidean distances. By default it is drawn around the posterior.
    burn_in : the fraction to drop from the start of each mock's samples. By default it is found; 0 keeps all.
    """
    from covertrack.tracker.ingest.arrays import InMemory
    from covertrack.tracker.ingest.measured import Measured
    from covertrack.tracker.ingest.mocks import MeasureJob
    from covertrack.tracker.ingest.planning import truth_mode
    from covertrack.tracker.markov.settling import checked_burn_in

    arrays = InMemory.of(samples, truths, names, mock_axis, weights, None)
    job = MeasureJob(Measured.of(list(arrays.truths), None, None), regions=())
    offered = arrays.offer(job.measured, checked_burn_in(burn_in), references=references)
    outcomes = {mock.label: job(mock) for mock in offered}
    fits = Fits.join([each.fits for each in outcomes.values()])
    mocks = [Mock(label, "", each.notes) for label, each in outcomes.items()]
    has_one_calibration = truth_mode(job.measured.truths(arrays.truths), from_prior) != "list"
    health = Health("the samples", np.arange(len(fits)), fits, mocks)
    return _diagnose(health, job.measured.parameters, levels, from_prior, has_one_calibration)


def diagnosis_figures(
    diagnosis: Diagnosis, labels: Mapping[str, str] | None = None, params: Sequence[str] | None = None
) -> dict[str, "Figure"]:
    """The figures "sbc" and "tarp" of what `diagnose` or `diagnose_samples` returned."""
    from covertrack.analysis.figures.diagnostics import rank_figures

    tests = [test for test in diagnosis.sbc if params is None or test.parameters[0] in params]
    return rank_figures(tests, diagnosis.tarp, labels or {})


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
        confidence = DEFAULT_CONFIDENCE
        curves.append(measuring.curve_of((name,), ordered, chosen, confidence, n_regions=len(cdfs), correct=correct))

    has_tarp = not np.isnan(fits.tarp).all()
    miss_rate, rng = FALSE_ALARM_RATE / (len(cdfs) + has_tarp), np.random.default_rng(0)

    def test(kind: str, names: tuple[str, ...], ranks: Floats) -> RankTest:
        known = continuous(ranks, fits.effective_samples, rng)[~np.isnan(ranks)]
        curve = rank_curve(known, miss_rate)
        verdict = _verdict(curve, known, len(ranks) - len(known), kind, miss_rate) if from_prior else None
        return RankTest(kind, names, ranks, curve, verdict)

    sbc = tuple(test("SBC", (name,), cdf) for name, cdf in cdfs.items())
    return _result(health, tuple(curves), sbc, test("TARP", tuple(parameters), fits.tarp) if has_tarp else None)


def _verdict(curve: RankCurve, known: Floats, n_failed: int, kind: str, miss_rate: float) -> str:
    """Failed fits are both left out and counted as misses, which for SBC lie at either end."""
    if n_failed:
        misses = np.resize([0.0, 1.0] if kind == "SBC" else [1.0], n_failed)
        if rank_curve(np.concatenate([known, misses]), miss_rate).is_uniform != curve.is_uniform:
            return "undecided"
    return "passes" if curve.is_uniform else "fails"
