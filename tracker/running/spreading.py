"""Placing spread truths, which takes a fit of the observed data in each scenario."""

import logging
from dataclasses import replace
from weakref import WeakKeyDictionary

from threadpoolctl import threadpool_limits

from covertrack.tracker.errors import FitError
from covertrack.tracker.experiment.assumptions import Completion
from covertrack.tracker.experiment.following import Following
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.pull import Both, without_the_pull
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.simulating import Source
from covertrack.tracker.experiment.spread import MOST_IN_CELLS, Neighbourhood, Surroundings, Territory
from covertrack.tracker.experiment.truths import SpreadTruths
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.running.fitting import fit_observed

_log = logging.getLogger(__name__)
# An experiment's scenarios share their truths.
_territories: WeakKeyDictionary[Setup, dict[str, tuple[Territory, ...]]] = WeakKeyDictionary()


def placed_source(planned: PlannedRun) -> Source:
    """The run's source of simulations, ready to make them."""
    assert planned.source is not None
    if not isinstance(truths := planned.source.truths, SpreadTruths):
        return planned.source
    known = _territories.setdefault(planned.setup, {})
    if truths.identity not in known:
        setup = planned.setup.changed(simulations=None)
        known[truths.identity] = tuple(_territory(PlannedRun(setup, each), truths) for each in truths.scenarios)
    return replace(planned.source, truths=replace(truths, scenarios=(), territories=known[truths.identity]))


def _territory(planned: PlannedRun, truths: SpreadTruths) -> Territory:
    fit, surroundings = planned.assumptions, None
    try:
        with threadpool_limits(1, "blas"):
            surroundings = _surroundings(planned, truths)
    except FitError as error:
        _log.warning("The observed data could not be fitted, so truths are spread over the prior: %s", error)
    return Territory(
        fit.prior, fit.complete, Completion.of(planned.setup.parameters, truths.held).template, surroundings
    )


def _surroundings(planned: PlannedRun, truths: SpreadTruths) -> Surroundings | None:
    prior, measures = planned.assumptions.prior, planned.measures
    sampled = [name for name in measures.measured if name in prior.parameters]
    follows = truths.over_measured and bool(measures.measured)
    if not (follows or sampled):
        return None

    def around(samples: Samples) -> Surroundings:
        if follows:
            return Following.of(samples, prior, measures, truths.settled)
        return Neighbourhood.of(samples, prior, sampled)

    posterior = fit_observed(planned).samples
    reaches_data = truths.reaches_data and len(sampled) <= MOST_IN_CELLS
    if not reaches_data or (freed := without_the_pull(posterior, prior, sampled)) is None:
        return around(posterior)
    return Both(around(posterior), around(measures.derived.added_to(freed)))
