"""The observed data's fit, from a stored run or from a chain on disk."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from covertrack.analysis.bayes.chains import (
    Limits,
    check_known,
    laplace_of,
    with_evidence,
    with_limits,
)
from covertrack.analysis.bayes.missed_peaks import require_no_missed_peak
from covertrack.analysis.coverage.assessment import stored_runs
from covertrack.analysis.results.tables import printable
from covertrack.analysis.stored_run import RunsLike, StoredRun
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.inference.peak_values import BUNDLE, PeakValues
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.posterior import Evidence, Samples
from covertrack.tracker.store.arrays import load_bundle
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

_log = logging.getLogger(__name__)

Chains = Sequence[Path | str]


@dataclass(frozen=True)
class ObservedFit:
    """One model's fit. ``evidence`` leaves out ``log_normalisation``, which is 0 where unknown."""

    name: str
    samples: Samples
    evidence: Evidence | None
    log_normalisation: float = 0.0
    run: StoredRun | None = None
    densities: Mapping[Region, Density] = field(default_factory=dict)
    peak_values: PeakValues = field(default_factory=PeakValues)

    @property
    def has_priors(self) -> bool:
        """Whether its priors are on record, as they are not for samples made elsewhere."""
        return self.run is not None and self.run.has_priors

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.samples.names if name not in self.samples.derived)

    @property
    def fixed(self) -> dict[str, float]:
        return self.run.fixed if self.run else {}

    @property
    def least_chi2(self) -> float:
        """For a chain, that of its likeliest sample."""
        if math.isnan(self.peak_values.least_chi2) and self.samples.log_likelihood is not None:
            return -2 * float(self.samples.log_likelihood[self.samples.weights > 0].max())
        return self.peak_values.least_chi2

    def density(self, names: Sequence[str]) -> Density:
        """The marginal posterior of one or two parameters. They may come in either order."""
        for name in names:
            if name in self.fixed:
                raise InputError(f"{self.name} holds {name} fixed. Name a run that leaves it free.")
            if name not in self.samples.names:
                raise InputError(f"{self.name} has no parameter '{name}'. {suggestion(name, self.samples.names)}")
        for region in (tuple(names), tuple(reversed(names))):
            if region in self.densities:
                return self.densities[region]
        return density_of(self.samples, names)


def density_of(samples: Samples, names: Sequence[str]) -> Density:
    from covertrack.tracker.inference.samples.summary import posterior_of

    posterior = posterior_of(samples, names, [tuple(names)])
    if not posterior.densities:
        raise InputError(posterior.samples.notes[-1])
    return posterior.densities[tuple(names)]


def stored_fit(run: StoredRun) -> ObservedFit | None:
    if (posterior := run.posterior()) is None:
        return None
    summary, bundle = posterior.summary, load_bundle(run.store, run, BUNDLE)
    log_evidence, error, normalisation = (
        float(each[0]) for each in (summary.log_evidence, summary.log_evidence_error, summary.log_normalisation)
    )
    origin = posterior.samples.evidence.origin if posterior.samples.evidence else run.source
    return ObservedFit(
        run.title,
        posterior.samples,
        None if math.isnan(log_evidence) else Evidence(log_evidence, None if math.isnan(error) else error, origin),
        0.0 if math.isnan(normalisation) else normalisation,
        run,
        posterior.densities,
        PeakValues(**{name: value.item() for name, value in (bundle.arrays if bundle else {}).items()}),
    )


def observed_fits(
    runs: RunsLike, store: StoreLike, chains: Chains = (), burn_in: float | None = None, uniform: Limits | None = None
) -> list[ObservedFit]:
    """The fits of the runs, then of the chains. ``uniform`` gives the priors that chains do not record."""
    references = [runs] if isinstance(runs, RunLike) else list(runs)
    fits = []
    if references or not chains:
        for run in stored_runs(references, store):
            if (fit := stored_fit(run)) is None:
                raise InputError(f"{run.title} has no fit of observed data. Give [data] observed, and run it again.")
            fits.append(fit)
    fits += [_chain_fit(Path(path), burn_in) for path in ([chains] if isinstance(chains, str | Path) else chains)]
    fits = [
        fit if fit.has_priors else replace(fit, samples=with_limits(fit.samples, uniform or {}, fit.name))
        for fit in fits
    ]
    check_known(uniform or {}, [name for fit in fits for name in fit.samples.names])
    return fits


def _chain_fit(path: Path, burn_in: float | None) -> ObservedFit:
    from covertrack.tracker.readers.chains import read_chain

    samples = read_chain(path, burn_in=burn_in)
    if samples.failure:
        raise InputError(f"{path} cannot be used. {samples.failure}")
    for note in samples.notes:
        _log.warning("%s: %s", path, printable(note))
    return ObservedFit(str(path), samples, samples.evidence)


def with_evidences(fits: Iterable[ObservedFit], uniform: Limits | None) -> list[ObservedFit]:
    """With an estimate for each chain that has no evidence of its own."""
    estimated = []
    for fit in fits:
        if fit.evidence is None and not fit.has_priors:
            samples = with_evidence(fit.samples, fit.name, uniform)
            if samples.evidence is not None:
                peak_values = PeakValues(laplace=laplace_of(samples))
                fit = replace(fit, samples=samples, evidence=samples.evidence, peak_values=peak_values)
        estimated.append(fit)
    return estimated


def one_fit(
    run: RunLike | None,
    store: StoreLike,
    chain: Path | str | None = None,
    burn_in: float | None = None,
    uniform: Limits | None = None,
) -> ObservedFit:
    fits = observed_fits([] if run is None else [run], store, [] if chain is None else [chain], burn_in, uniform)
    if len(fits) > 1:
        raise InputError(f"That names {len(fits)} fits. Name one, such as '{fits[-1].name}'.")
    require_no_missed_peak([fits[0].run])
    return fits[0]


def run_ids(fits: Iterable[ObservedFit]) -> tuple[int, ...]:
    return tuple(fit.run.id for fit in fits if fit.run)


def sources_of(fits: Iterable[ObservedFit]) -> list[str]:
    """For the record. A chain's name carries a digest, so that a changed chain makes a new finding."""
    return [fit.name if fit.run else f"{fit.name} ({digest(fit.samples.values)[:12]})" for fit in fits]
