"""The summary of a posterior that the importance sampler has drawn."""

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.draws import Draws
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets
from covertrack.tracker.inference.samples.marginal import Marginal, share_below
from covertrack.tracker.records.fits import Fits


def summary_of(draws: Draws, prior: Prior, measures: Measures, data_set: DataSets, height_of_truth: float, rng: np.random.Generator) -> Fits:
    """One row. Its best fit is only the highest of the points."""
    assert data_set.truths is not None
    if not isinstance(draws, Draws): raise FitError('emcee')
    fits, weights = measures.blank(1), draws.weights
    derived = measures.derive(draws.theta) if draws.derived is None else draws.derived
    for name, column in zip(measures.derived.rules, derived.T, strict=True):
        if not np.isfinite(column).all():
            raise FitError(f"{name} is not a finite number in some of the posterior")
    values = np.vstack([draws.theta.T, derived.T])
    truth = data_set.truths[0] if data_set.derived_truths is None else np.append(data_set.truths[0], data_set.derived_truths[0])
    fits.mean[0] = values @ weights
    offsets = values - fits.mean[0, :, None]
    fits.sd[0] = np.sqrt(np.square(offsets, out=offsets) @ weights)
    fits.cdf[0] = (values < truth[:, None]) @ weights
    fits.best[0] = values[:, draws.log_posterior.argmax()]
    bounds = np.vstack([prior.bounds, np.full((derived.shape[1], 2), [-np.inf, np.inf])])
    for column, region in enumerate(measures.regions):
        if region == fits.joint:
            fits.tail[0, column] = share_below(draws.log_posterior, weights, height_of_truth, rng)
        elif SLOW:
            rows = [measures.parameters.index(name) for name in region]
            fits.tail[0, column] = Marginal(values[rows], weights, draws.effective, bounds[rows]).tails(truth[rows, None], rng)[0]
    if data_set.references is not None:
        distances = np.square((np.vstack([data_set.truths, draws.theta]) - data_set.references[0]) / prior.widths).sum(axis=1)
        fits.tarp[0] = share_below(distances[1:], weights, distances[0], rng)
    fits.log_evidence[0], fits.log_evidence_error[0] = draws.log_evidence, draws.log_evidence_error
    fits.effective_samples[0], fits.resolution[0] = draws.effective, 1 / draws.effective
    return fits

SLOW = False
