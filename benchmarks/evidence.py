"""The w0wa evidence of DESI DR2 and Union3, against nautilus on the same likelihood and prior.

python -m benchmarks.evidence [covertrack|nautilus]
"""

import sys
import time
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks import evidence_quadrature
from benchmarks.evidence_quadrature import FOLDER, example
from benchmarks.harness import Case, Cost, time_python

# By quadrature, with w0 + wa < 0.
LOG_EVIDENCE = -30.0166
_SHARE_ALLOWED = 15.5 / 20


def _planned():
    from covertrack.tracker.experiment.planning import plan_run

    return plan_run(example("models.toml"), "w0wa")


def with_covertrack() -> tuple[float, float]:
    from covertrack.tracker.running.fitting import fit_observed

    summary = fit_observed(_planned()).summary
    return summary.log_evidence[0], summary.log_evidence_error[0]


def with_nautilus() -> tuple[float, float]:
    """Vectorised, with half its default live points, and stopped at the precision asked of covertrack."""
    from nautilus import Sampler

    from covertrack.tracker.inference.likelihoods import bind

    planned = _planned()
    fit, prior = planned.assumptions, planned.assumptions.prior
    log_likelihood = bind(fit.observed_likelihood, fit.observed_data_set(planned.setup.observed))

    def within_constraint(theta: np.ndarray) -> np.ndarray:
        return np.where(prior.allows(theta), log_likelihood(theta), -np.inf)

    sampler = Sampler(prior.from_unit_cube, within_constraint, n_dim=4, n_live=1000, vectorized=True, seed=1)
    sampler.run(n_eff=2500)
    return sampler.log_z - np.log(_SHARE_ALLOWED), sampler.n_eff**-0.5


def cases(quick: bool) -> Iterator[Case]:
    """Whole processes, from reading the files to ln Z. A quick run leaves out nautilus and the example."""
    if FOLDER.is_dir():
        with chdir(Path(__file__).parents[1]):
            ours = time_python("-m", "benchmarks.evidence", "covertrack", repeats=3)
            peer = None if quick else time_python("-m", "benchmarks.evidence", "nautilus")
        yield Case("w0wa evidence of DESI DR2 + Union3, to 0.02", ours, "nautilus", peer, target=20)
        if not quick:
            with redirect_stdout(sys.stderr):
                seconds = evidence_quadrature.main()
            yield Case("False discoveries of w0wa: 10,000 simulations, two covariances", Cost(seconds))


def main(name: str = "covertrack") -> None:
    log_evidence, error = {"covertrack": with_covertrack, "nautilus": with_nautilus}[name]()
    print(f"{name}: ln Z = {log_evidence:.4f} +- {error:.4f} in {time.process_time():.1f} CPU seconds")
    if name == "covertrack" and not abs(log_evidence - LOG_EVIDENCE) < 0.02:
        sys.exit(f"That is not within 0.02 of {LOG_EVIDENCE}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
