"""The diagnostics known from other tools, from each mock's summary: equal-tailed coverage, SBC and TARP."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.comparison import by_gap
from covertrack.analysis.coverage.curves import curve_rows
from covertrack.analysis.coverage.health import Health
from covertrack.analysis.coverage.mock_checks import Mocks
from covertrack.analysis.coverage.shortlist import FEW
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.levels import (
    DEFAULT_CONFIDENCE,
    HEADLINE_LEVELS,
    MOST_NAMED,
    checked_levels,
    coverage_cells,
    covers_text,
    marginal_name,
    names_text,
    percent,
)
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, filled, spelt_out
from covertrack.analysis.stats.coverage import CHECK_RATE, FALSE_ALARM_RATE, TESTED_LEVEL, rules_out_low_coverage
from covertrack.analysis.stats.ranks import LEVELS, RankCurve, RankTest, continuous, rank_curve
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import plain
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


def _result(
    health: Health,
    mocks: Mocks,
    obstacle: str,
    curves: tuple[Curve, ...],
    sbc: tuple[RankTest, ...],
    tarp: RankTest | None,
    all_marginals: bool,
) -> Diagnosis:
    def whole(test: RankTest) -> Row:
        return _test_row(test) | {"levels": LEVELS} | vars(test.curve)

    tests, rows = (*sbc, tarp) if tarp else sbc, [row for curve in curves for row in curve_rows(curve)]
    worst, *others = by_gap([row for row in rows if row["level"] == rows[0]["level"]])
    names = [row["parameters"][0] for row in (worst, *others)]
    shown = names if all_marginals else _worst_few(names, sbc)
    covers = f"The {percent(worst['level'])} equal-tailed interval of {worst['parameters'][0]} {covers_text(worst)}."
    flags = {flag: mask.sum() for flag, mask in health.flags.items()}
    learnt, data_p = [{"parameter": name} | vars(each) for name, each in mocks.learning().items()], mocks.data_p_value()
    data_test = None if data_p is None else {"p": data_p, "verdict": "fails" if data_p < CHECK_RATE else "passes"}
    lines = [obstacle, *mocks.remarks(data_p), covers, "" if obstacle else _rank_verdict(tests), health.summary()]
    if len(shown) < len(names):
        lines.append(
            f"The tables have the worst {len(shown)} of {len(names)} parameters. `--all`, JSON and CSV give all."
        )
    return Diagnosis(
        words="\n".join(filter(None, lines)),
        content=[{"test": "equal-tailed"} | row for row in rows]
        + list(map(_test_row, tests))
        + [{"test": "learning"} | row for row in learnt],
        shown=[
            *_tables(rows, tests, data_test, learnt, shown),
            health.table(),
        ],
        json={"equal_tailed": rows, "sbc": list(map(whole, sbc)), "tarp": tarp and whole(tarp), "flags": flags}
        | {"learning": learnt, "data_test": data_test, "obstacle": obstacle or None},
        health=health,
        equal_tailed=curves,
        sbc=sbc,
        tarp=tarp,
        tests=tests,
    )


def _worst_few(by_coverage: list[str], sbc: Sequence[RankTest]) -> list[str]:
    """Of many parameters, those whose ranks fail worst, then those whose intervals are furthest from their label."""
    failing = sorted((test for test in sbc if test.verdict == "fails"), key=lambda test: -test.curve.largest_gap)
    return list(dict.fromkeys([*(test.parameters[0] for test in failing[:FEW]), *by_coverage]))[:MOST_NAMED]


def _tables(
    rows: list[Row], tests: Sequence[RankTest], data_test: Row | None, learnt: list[Row], shown: list[str]
) -> list[Table]:
    intervals = [
        {"parameter": row["parameters"]} | coverage_cells(row) for row in rows if row["parameters"][0] in shown
    ]
    ranks = [
        _test_row(test) | {"parameters": marginal_name(test.parameters)}
        for test in tests
        if test.verdict and (test.test != "SBC" or test.parameters[0] in shown)
    ]
    learning = plain([spelt_out(row) for row in learnt if row["parameter"] in shown])
    return [
        Table(intervals, "Equal-tailed intervals"),
        Table(ranks + ([{"test": "data"} | data_test] if data_test else []), "Ranks"),
        filled(learning, "What the posteriors learn, from 0 for nothing to 1"),
    ]


def _rank_verdict(tests: Sequence[RankTest]) -> str:
    if tests[0].verdict is None:
        return "SBC and TARP give no verdict: an exact posterior fails them unless truths come from its prior."
    for verdict, words in (
        ("fails", "Not uniform"),
        ("undecided", "Undecided, for too few mocks or too many failed fits"),
    ):
        if named := [_name(test) for test in tests if test.verdict == verdict]:
            return f"{words}: {names_text(named, '; ')}."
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


def diagnose(
    run: RunLike, *, levels: Sequence[float] = HEADLINE_LEVELS, all_marginals: bool = False, store: StoreLike = None
) -> Diagnosis:
    """The health of a run's mocks, the coverage of equal-tailed intervals, SBC and TARP.

    The tables have the worst six parameters, unless ``all_marginals``. The rows always hold all.
    """
    found = stored_run(run, store)
    health = Health.of(found)
    mocks = Mocks.of(found, health.fits, VariedTruths.load(found, health.simulations))
    return _diagnose(health, mocks, found.assessment.obstacle, levels, found.has_one_calibration, all_marginals)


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
    fits, points = Fits.join([each.fits for each in outcomes.values()]), job.measured.truths(arrays.truths)
    noted = [Mock(label, "", each.notes) for label, each in outcomes.items()]
    health, mocks = Health("the samples", np.arange(len(fits)), fits, noted), Mocks.in_memory(fits, points, from_prior)
    return _diagnose(health, mocks, mocks.obstacle(), levels, truth_mode(points, from_prior) != "list")


def diagnosis_figures(
    diagnosis: Diagnosis, labels: Mapping[str, str] | None = None, params: Sequence[str] | None = None
) -> dict[str, "Figure"]:
    """The figures "sbc" and "tarp" of what `diagnose` or `diagnose_samples` returned."""
    from covertrack.analysis.figures.diagnostics import rank_figures

    tests = [test for test in diagnosis.sbc if params is None or test.parameters[0] in params]
    return rank_figures(tests, diagnosis.tarp, labels or {})


def _diagnose(
    health: Health, mocks: Mocks, obstacle: str, levels: Sequence[float], correct: bool, all_marginals: bool = False
) -> Diagnosis:
    fits, chosen, parameters = health.fits, checked_levels(levels), mocks.measured
    if fits.failed.all():
        raise InputError(f"Every fit of {health.title} failed, the first because: {fits.failures[0]}")
    cdfs = {name: fits.cdf[:, fits.parameters.index(name)] for name in parameters}
    curves = []
    for name, cdf in cdfs.items():
        tails = 2 * np.minimum(cdf, 1 - cdf)
        ordered = np.sort(np.where(tails < fits.resolution, 1, 1 - tails))
        curves.append(
            measuring.curve_of((name,), ordered, chosen, DEFAULT_CONFIDENCE, correct=correct and not obstacle)
        )
    has_tarp = not np.isnan(fits.tarp).all()
    miss_rate, rng = (FALSE_ALARM_RATE - 2 * CHECK_RATE) / (len(cdfs) + has_tarp), np.random.default_rng(0)

    def test(kind: str, names: tuple[str, ...], ranks: Floats) -> RankTest:
        known = continuous(ranks, fits.effective_samples, rng)[~np.isnan(ranks)]
        curve = rank_curve(known, miss_rate)
        verdict = _verdict(curve, known, len(ranks) - len(known), kind, miss_rate) if mocks.from_prior else None
        verdict = "undecided" if verdict and obstacle else verdict
        return RankTest(kind, names, ranks, curve, verdict)

    sbc = tuple(test("SBC", (name,), cdf) for name, cdf in cdfs.items())
    tarp = test("TARP", mocks.in_tarp, fits.tarp) if has_tarp else None
    return _result(health, mocks, obstacle, tuple(curves), sbc, tarp, all_marginals)


def _verdict(curve: RankCurve, known: Floats, n_failed: int, kind: str, miss_rate: float) -> str:
    """Failed fits are both left out and counted as misses, which for SBC lie at either end."""
    if n_failed:
        misses = np.resize([0.0, 1.0] if kind == "SBC" else [1.0], n_failed)
        if rank_curve(np.concatenate([known, misses]), miss_rate).is_uniform != curve.is_uniform:
            return "undecided"
    if not curve.is_uniform:
        return "fails"
    credibilities = abs(2 * known - 1) if kind == "SBC" else known
    return "passes" if rules_out_low_coverage((credibilities <= TESTED_LEVEL).sum(), len(known)) else "undecided"
