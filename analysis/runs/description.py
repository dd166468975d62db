"""Everything about one run."""

from dataclasses import dataclass, fields

import numpy as np

from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.curves import Coverage, coverage
from covertrack.analysis.coverage.region_words import region_text
from covertrack.analysis.coverage.regions import observed_regions
from covertrack.analysis.coverage.shortlist import shortlist
from covertrack.analysis.levels import HEADLINE_LEVELS, percent
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table
from covertrack.analysis.stats.outlines import KIND_NAMES
from covertrack.analysis.stored_run import StoredRun, cautions_about
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.fits import failure_counts
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike


@dataclass(frozen=True, kw_only=True)
class Description(Result):
    """A run's record, its calibration, its fit to the observed data, and why fits failed."""

    run: StoredRun
    coverage: Coverage | None
    posterior: Posterior | None
    failures: dict[str, int]


def show(run: RunLike, *, store: StoreLike = None) -> Description:
    """One run: its state, verdict, observed fit, failures, settings and provenance."""
    found = stored_run(run, store)
    calibration = coverage(found, levels=HEADLINE_LEVELS, store=found.store) if found.is_measurable else None
    posterior, failures = found.posterior(), failure_counts(found.store, found)
    observed = _observed_fit(posterior) if posterior else None
    rows = [{"key": key, "value": value} for key, value in _provenance(found).items()]
    record = {"run": found.name} | {each.name: getattr(found, each.name) for each in fields(Run)}
    return Description(
        words=_in_words(found, calibration, observed or {}),
        content=rows,
        shown=[
            *(calibration.tables() if calibration else ()),
            Table(_with_intervals(found, posterior) if posterior else [], "Observed data"),
            Table([{"fits": count, "reason": reason} for reason, count in failures.items()], "Failed fits"),
            Table(rows, "Settings and provenance"),
        ],
        json=record
        | {"assessment": vars(found.assessment)}
        | {"coverage": calibration.content if calibration else [], "observed": observed, "failures": failures},
        run=found,
        coverage=calibration,
        posterior=posterior,
        failures=failures,
    )


def _in_words(run: StoredRun, calibration: Coverage | None, fit: Row) -> str:
    lines = [f"{run.title} is run {run.id}: {run.state}, with {run.n:,} of {run.n_requested:,} simulations."]
    lines += [calibration.words] if calibration else cautions_about([run])
    numbers = {name: fit.get(key, np.nan) for name, key in (("chi2", "chi2"), ("ln Z", "log_evidence"))}
    if known := [f"{name} = {value:.2f}" for name, value in numbers.items() if not np.isnan(value)]:
        lines.append(f"The observed data have {' and '.join(known)}.")
    return "\n".join(filter(None, [*lines, run.error, *run.notes, run.note]))


def _provenance(run: StoredRun) -> Row:
    groups = {"tag": run.tags, "sha256": run.inputs, "version": run.versions}
    about = {f"{group} {key}": value for group, table in groups.items() for key, value in table.items()}
    settings = {key: value for key, value in run.settings.items() if value != []}
    return settings | {"engine": run.source, "created": run.created} | about


def _observed_fit(posterior: Posterior) -> Row:
    names = ("chi2", "log_evidence", "log_evidence_error", "log_normalisation")
    return {name: getattr(posterior.summary, name).item() for name in names} | {"parameters": _moments(posterior)}


def _moments(posterior: Posterior) -> list[Row]:
    summary, samples = posterior.summary, posterior.samples
    moments = zip(summary.parameters, summary.mean[0], summary.sd[0], summary.best[0], strict=True)
    rows = [{"name": name, "mean": mean, "sd": sd, "best": best} for name, mean, sd, best in moments]
    for name in samples.derived:
        if name not in summary.parameters:
            mean, variance = weighted_moments(samples.columns[name][:, None], samples.weights)
            rows.append({"name": name, "mean": mean.item(), "sd": variance.item() ** 0.5, "best": None})
    return rows


def _with_intervals(run: StoredRun, posterior: Posterior) -> list[Row]:
    # Each of many parameters would need a map of its own.
    offered = run.regions if run.has_one_calibration else shortlist(run)
    singles, level = [each for each in offered if len(each) == 1], HEADLINE_LEVELS[0]
    found = observed_regions(run, posterior, singles, [level])
    texts = {(*each.parameters, each.kind): region_text(each) for each in found.contours}
    corrected = "neyman" if found.of_kind("neyman") else "corrected"
    kinds = dict.fromkeys(["nominal", corrected, *(each.kind for each in found.published)])
    return [
        row | {f"{percent(level)} {KIND_NAMES[kind]}": texts.get((row["name"], kind)) for kind in kinds}
        for row in _moments(posterior)
    ]
