"""Everything about one run."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.curves import Coverage
from covertrack.analysis.coverage.regions import Contour, contours_of, region_text
from covertrack.analysis.levels import HEADLINE_LEVELS, percent
from covertrack.analysis.results.result import Result, Row, Table
from covertrack.tracker.digests import plain
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.fits import failure_counts
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run


@dataclass(frozen=True)
class Description(Result):
    """A run's record, its calibration, and its fit to the observed data."""

    run: Run
    coverage: Coverage | None
    posterior: Posterior | None
    intervals: tuple[Contour, ...]
    failures: dict[str, int]

    def summary(self) -> str:
        run = self.run
        lines = [f"{run.title} is run {run.id}: {run.state}, with {run.n:,} of {run.n_requested:,} simulations."]
        if self.coverage is not None:
            lines.append(self.coverage.summary())
        fit = self._observed_fit() if self.posterior else {}
        numbers = {name: fit.get(key, np.nan) for name, key in (("chi2", "chi2"), ("ln Z", "log_evidence"))}
        if known := [f"{name} = {value:.2f}" for name, value in numbers.items() if not np.isnan(value)]:
            lines.append(f"The observed data have {' and '.join(known)}.")
        return "\n".join(filter(None, [*lines, run.error, *run.notes, run.note]))

    def rows(self) -> list[Row]:
        return [{"key": key, "value": value} for key, value in self._provenance().items()]

    def tables(self) -> list[Table]:
        failures = [{"fits": count, "reason": reason} for reason, count in self.failures.items()]
        intervals = {(each.parameters[0], each.kind): region_text(each) for each in self.intervals}
        label = percent(HEADLINE_LEVELS[0])
        observed = [
            row | {f"{label} {kind}": intervals.get((row["name"], kind)) for kind in ("nominal", "corrected")}
            for row in self._observed_parameters()
        ]
        return [
            *(self.coverage.tables() if self.coverage else ()),
            Table(observed, "Observed data"),
            Table(failures, "Failed fits"),
            Table(self.rows(), "Settings and provenance"),
        ]

    def to_json(self) -> Any:
        observed = self.posterior and self._observed_fit() | {"parameters": self._observed_parameters()}
        rows = [row for row in self.coverage.rows() if row["level"] in HEADLINE_LEVELS] if self.coverage else []
        extra = {"coverage": rows, "observed": observed, "failures": self.failures}
        return plain({"run": self.run.name} | asdict(self.run) | extra)

    def _provenance(self) -> Row:
        run = self.run
        groups = {"tag": run.tags, "sha256": run.inputs, "version": run.versions}
        about = {f"{group} {key}": value for group, table in groups.items() for key, value in table.items()}
        settings = {key: value for key, value in run.settings.items() if value != []}
        return settings | {"engine": run.source, "created": run.created} | about

    def _observed_fit(self) -> Row:
        assert self.posterior is not None
        names = ("chi2", "log_evidence", "log_evidence_error", "log_normalisation")
        return {name: getattr(self.posterior.summary, name).item() for name in names}

    def _observed_parameters(self) -> list[Row]:
        if self.posterior is None:
            return []
        summary, samples = self.posterior.summary, self.posterior.samples
        moments = zip(summary.parameters, summary.mean[0], summary.sd[0], summary.best[0], strict=True)
        rows = [{"name": name, "mean": mean, "sd": sd, "best": best} for name, mean, sd, best in moments]
        for name in samples.derived:
            if name not in summary.parameters:
                mean, variance = weighted_moments(samples.values[:, [samples.names.index(name)]], samples.weights)
                rows.append({"name": name, "mean": mean.item(), "sd": variance.item() ** 0.5, "best": None})
        return rows


def show(run: RunLike, *, store: StoreLike = None) -> Description:
    """One run: its state, verdict, observed fit, failures, settings and provenance."""
    store = open_store(store)
    found = find_run(store, run)
    measurement = measuring.measurement_of(store, found) if measuring.is_measurable(found) else None
    posterior = load_posterior(store, found)
    intervals = [
        contour
        for region in (posterior.densities if posterior else ())
        if posterior and len(region) == 1
        for contour in contours_of(posterior, measurement, region, HEADLINE_LEVELS[:1])
    ]
    calibration = Coverage(found, measurement) if measurement else None
    return Description(found, calibration, posterior, tuple(intervals), failure_counts(store, found))
