"""From the ``[model]`` table to an emulator, with the survey's data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.base import BuiltModel, Ranges
from covertrack.tracker.models.shear.cache import cached
from covertrack.tracker.models.shear.model import ShearModel
from covertrack.tracker.models.shear.projection import Kernels, PointIndex, RedshiftGrid
from covertrack.tracker.models.shear.redshifts import Sources
from covertrack.tracker.models.shear.settings import LARGEST_SHIFT, ScaleCut, ShearInputs, Transfer
from covertrack.tracker.models.shear.space import ParameterCube
from covertrack.tracker.models.shear.spectra import METHOD_VERSION, library_versions
from covertrack.tracker.models.shear.synthetic import synthetic_survey
from covertrack.tracker.models.shear.training import Direct, train
from covertrack.tracker.readers.covariance import check_covariance
from covertrack.tracker.readers.shear.release import read_release
from covertrack.tracker.readers.shear.survey import ShearSurvey

# Alignments follow n(z) itself, where lensing follows its smooth double integral.
_CELLS_PER_E_FOLD, _CELLS_WITH_ALIGNMENTS = 14, 40
_ARCMIN_MODELLED = (0.1, 1000.0)
_LARGEST_ASYMMETRY = 0.05


def build_shear(settings: ShearInputs, ranges: Ranges) -> BuiltModel:
    space = ParameterCube.of(ranges, settings.cosmology)
    survey = survey_of(settings)
    model = _emulator(survey, space, settings.transfer)
    return BuiltModel(
        model, survey.observed, survey.covariance, space.domain, space.derived, survey.labels, survey.columns
    )


def survey_of(settings: ShearInputs) -> ShearSurvey:
    """The release or the synthetic survey, after the scale cuts."""
    if settings.release is not None:
        survey = read_release(settings.release, settings.nz)
    else:
        assert settings.survey is not None
        ParameterCube.of({}, settings.cosmology)
        survey = synthetic_survey(settings.survey, settings.cosmology, settings.transfer)
    source = settings.release or "The synthetic survey"
    survey = _cut(survey, settings.cuts)
    limits.DATA_POINTS.check(len(survey.angles), source)
    smallest, largest = _ARCMIN_MODELLED
    if survey.angles.min() < smallest or survey.angles.max() > largest:
        raise InputError(
            f"{source} has angles from {survey.angles.min():.3g} to {survey.angles.max():.3g} arcmin, beyond the "
            f"model's. Check their unit, or add cuts = [{{ keep = [{smallest:g}, {largest:g}] }}]."
        )
    if survey.observed is not None and not (finite := np.isfinite(survey.observed)).all():
        raise InputError(f"{source}: the value of {survey.labels[finite.argmin()]} is not finite. Cut that point.")
    return replace(survey, covariance=check_covariance(_symmetrised(survey.covariance), source))


def _symmetrised(covariance: Floats) -> Floats:
    """Surveys integrate each element apart, so the two triangles differ: by 0.017 in KiDS-1000's correlations."""
    variances = np.diagonal(covariance)
    is_slight = (covariance - covariance.T) ** 2 <= _LARGEST_ASYMMETRY**2 * np.outer(variances, variances)
    return np.where(is_slight, (covariance + covariance.T) / 2, covariance)


def _cut(survey: ShearSurvey, cuts: Sequence[ScaleCut]) -> ShearSurvey:
    kept = np.ones(len(survey.angles), dtype=bool)
    for number, cut in enumerate(cuts, start=1):
        applies = np.ones_like(kept)
        if cut.statistic is not None:
            applies &= survey.is_minus == (cut.statistic == "xi_minus")
        if cut.bins is not None:
            applies &= (survey.pairs + 1 == sorted(cut.bins)).all(axis=1)
        if not applies.any():
            raise InputError(f"cut {number} matches no data point. The bins count from 1 to {len(survey.bins)}.")
        kept &= ~applies | ((survey.angles >= cut.keep[0]) & (survey.angles <= cut.keep[1]))
    if not kept.any():
        raise InputError(
            f"the cuts leave no data. Angles run from {survey.angles.min():.3g} to {survey.angles.max():.3g} arcmin."
        )
    return survey.take(kept)


def _emulator(survey: ShearSurvey, space: ParameterCube, transfer: Transfer) -> ShearModel:
    cells = _CELLS_WITH_ALIGNMENTS if any(space.range_of("a_ia")) else _CELLS_PER_E_FOLD
    grid = RedshiftGrid.up_to(max(each.z[-1] for each in survey.bins) + LARGEST_SHIFT, cells)
    sources = tuple(map(Sources, survey.bins))
    shares = np.array([each.shares(grid) for each in sources])
    points = (survey.is_minus, survey.pairs, survey.angles, survey.covariance, survey.observed)
    arrays = cached(
        "shear",
        (METHOD_VERSION, library_versions(), transfer, space, grid.z, shares, *points),
        lambda: train(Direct(survey, space, transfer, grid, shares), survey.observed),
    )
    kernels = Kernels(arrays["distance"], arrays["alignment"], arrays["correlation"])
    layout, error = PointIndex(survey.pairs, arrays["mixing"]), float(arrays["error"])
    return ShearModel(space, arrays["terms"], arrays["from_nodes"], kernels, layout, error, grid, sources, shares)
