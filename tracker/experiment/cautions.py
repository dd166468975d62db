"""What must be said of a scenario before it is fitted, and the priors that no fit can weigh."""

from collections.abc import Iterator

from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.assumptions import Assumptions
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.inference.priors import Prior, share_kept
from covertrack.tracker.inference.scipy_prior import Scipy
from covertrack.tracker.records.emulation import Accuracy

_CUT_WORTH_A_NOTE = 1e-3


def notes_on(scenario: Scenario, assumptions: Assumptions, accuracy: Accuracy | None) -> Iterator[str]:
    prior = assumptions.prior
    if accuracy:
        yield accuracy.words
    if scenario.changes("keep", "drop") and not assumptions.is_cut:
        yield "The data cut leaves out no point."
    for name, each in zip(prior.parameters, prior.distributions, strict=True):
        if (cut := 1 - share_kept(each)) > _CUT_WORTH_A_NOTE:
            yield (
                f"The {each.name if isinstance(each, Scipy) else 'normal'} prior of {name} is cut to the model's "
                f"range, {each.low:g} to {each.high:g}, which removes {cut:.1%} of it."
            )


def check_poles(prior: Prior) -> None:
    for name, each in zip(prior.parameters, prior.distributions, strict=True):
        if isinstance(each, Scipy) and each.hard_poles:
            raise InputError(
                f"the {each.name} prior of {name} is infinite at {each.hard_poles[0]:g}, and a fit can weigh that only "
                f"at a lower end of 0. Give its quantile u a uniform prior, and use {each.name}.ppf(u) in the model."
            )
