"""Cobaya's MCMC and nautilus, each on one of our emulators."""

from pathlib import Path

import numpy as np
import yaml

from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.likelihoods import bind


def _log_likelihood(planned: PlannedRun):
    fit = planned.assumptions
    return bind(fit.observed_likelihood, fit.observed_data_set(planned.observed))


def cobaya_chain(planned: PlannedRun, path: Path) -> int:
    """How often one chain, at Cobaya's default settings, reruns the slowest stage.

    Stand-ins keep the pipeline's three stages and their measured speeds, so that Cobaya blocks them as it would.
    """
    from cobaya import Likelihood, Theory, get_model, run

    info = yaml.safe_load(path.read_text()) | {"packages_path": str(path.parent / "packages")}
    names, log_likelihood, counted = planned.setup.parameters, _log_likelihood(planned), []
    tables = get_model(info).parameterization.sampled_params_info()
    slow, seconds = planned.setup.slow.slow, planned.setup.slow.walk.seconds
    middle = np.isin(names, ["As_1e9", "ns"])
    totals = [np.median(seconds[each]) for each in (slow, middle, ~slow & ~middle)]

    class Stage(Theory):
        params, needs, gives = {}, None, "transfers"

        def get_requirements(self):
            return [self.needs] if self.needs else []

        def get_can_provide(self):
            return [self.gives]

        def calculate(self, state, want_derived=True, **values):
            state[self.gives] = values | (self.provider.get_result(self.needs) if self.needs else {})
            counted.extend([] if self.needs else [1])

    class Power(Stage):
        needs, gives = "transfers", "power"

    class Emulated(Likelihood):
        def get_requirements(self):
            return ["power"]

        def logp(self, _derived=None, **values):
            values |= self.provider.get_result("power")
            return log_likelihood(np.array([[values[name] for name in names]]))[0]

    def stage(kind: type, own: np.ndarray, cost: float) -> dict:
        return {"external": kind, "input_params": np.array(names)[own].tolist(), "speed": 1 / cost}

    costs = -np.diff([*totals, 0])
    run(
        {
            "params": {
                name: {key: each for key, each in table.items() if key != "drop"} for name, table in tables.items()
            },
            "theory": {"transfers": stage(Stage, slow, costs[0]), "power": stage(Power, middle, costs[1])},
            "likelihood": {"emulated": stage(Emulated, ~slow & ~middle, costs[2])},
            "sampler": {"mcmc": {"measure_speeds": False, "seed": 1, "max_tries": 10**5}},
        }
    )
    return len(counted)


def nautilus_moments(planned: PlannedRun) -> tuple[np.ndarray, np.ndarray]:
    """The means and sds of the sampled parameters, and then of the measured derived ones."""
    from nautilus import Sampler

    prior = planned.assumptions.prior
    sampler = Sampler(
        prior.from_unit_cube,
        _log_likelihood(planned),
        n_dim=len(prior.parameters),
        n_live=1000,
        vectorized=True,
        seed=1,
    )
    sampler.run(n_eff=3000, discard_exploration=True)
    theta, log_weights, _ = sampler.posterior()
    weights = np.exp(log_weights - log_weights.max())
    mean, covariance = weighted_moments(np.hstack([theta, planned.measures.derive(theta)]), weights / weights.sum())
    return mean, np.sqrt(covariance.diagonal())
