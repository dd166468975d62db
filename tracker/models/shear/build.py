"""From the ``[model]`` table to an emulator, with the survey's data."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.base import BuiltModel, Ranges
from covertrack.tracker.models.shear.cache import cached
from covertrack.tracker.models.shear.model import ExactShear, ShearModel
from covertrack.tracker.models.shear.projection import Kernels, PointIndex, RedshiftGrid, angular_transform
from covertrack.tracker.models.shear.redshifts import Galaxies, Sources
from covertrack.tracker.models.shear.settings import LARGEST_SHIFT, ScaleCut, ShearInputs
from covertrack.tracker.models.shear.space import ParameterCube
from covertrack.tracker.models.shear.spectra import METHOD_VERSION, library_versions
from covertrack.tracker.models.shear.synthetic import synthetic_survey
from covertrack.tracker.models.shear.training import Direct, error_with_windows, train
from covertrack.tracker.models.slow.model import SlowModel
from covertrack.tracker.readers.covariance import check_covariance
from covertrack.tracker.readers.shear.release import read_release
from covertrack.tracker.readers.shear.survey import ShearSurvey

# Alignments follow n(z) itself, where lensing follows its smooth double integral.
_CELLS_PER_E_FOLD, _CELLS_WITH_ALIGNMENTS = 14, 40
_ARCMIN_MODELLED = (0.1, 1000.0)
_LARGEST_ASYMMETRY = 0.05
_ROUNDING_OF_EDGES = 1.01
# With more cosmological parameters, interpolating over the whole prior takes more spectra than emulating posteriors.
_MOST_INTERPOLATED = 4
_OF_THE_TRANSFER = ("omega_m", "h", "omega_b", "w0", "wa")

_log = logging.getLogger(__name__)


def build_shear(settings: ShearInputs, ranges: Ranges, emulate: bool | None) -> BuiltModel:
    survey = survey_of(settings)
    space = ParameterCube.of(ranges, settings.cosmology, len(survey.bins))
    is_slow = len(space.axes) > _MOST_INTERPOLATED if emulate is None else emulate
    model = _slow_model(survey, space, settings) if is_slow else _interpolated(survey, space, settings)
    return BuiltModel(
        model,
        survey.observed,
        survey.covariance,
        space.domain,
        space.derived,
        survey.labels,
        survey.columns,
        data_file=_file_of(settings),
        identity=model.identity if isinstance(model, SlowModel) else None,
    )


def _file_of(settings: ShearInputs) -> Path | None:
    return settings.release if settings.release is not None and settings.release.is_file() else None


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
    # KiDS-450 was analysed at its bins' centres.
    is_averaged = _file_of(settings) is not None if settings.bin_average is None else settings.bin_average
    survey = _with_checked_edges(survey, source) if is_averaged else survey.at_points()
    return replace(survey, covariance=check_covariance(_symmetrised(survey.covariance), source))


def _with_checked_edges(survey: ShearSurvey, source: object) -> ShearSurvey:
    """A bin whose edges are unknown has no width."""
    if (unknown := np.isnan(survey.edges.sum(axis=1))).any():
        _log.warning(
            "%s gives no edges for the angular bin of %s, and they do not follow from an even spacing in logarithm. "
            "Such points are predicted at their quoted angles. Add the edges, or set bin_average = false.",
            source,
            survey.labels[unknown.argmax()],
        )
    edges = np.where(unknown[:, None], survey.at_points().edges, survey.edges)
    lower, upper = edges.T
    is_inside = (lower <= _ROUNDING_OF_EDGES * survey.angles) & (survey.angles <= _ROUNDING_OF_EDGES * upper)
    for point in np.flatnonzero(~(is_inside & (lower >= 0) & (lower <= upper) & np.isfinite(upper)))[:1]:
        raise InputError(
            f"{source}: the angular bin of {survey.labels[point]} runs from {lower[point]:.4g} to "
            f"{upper[point]:.4g} arcmin. Check the edges and their unit, or set bin_average = false."
        )
    return replace(survey, edges=edges)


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


def _galaxies(
    survey: ShearSurvey, space: ParameterCube
) -> tuple[RedshiftGrid, tuple[Sources, ...], tuple[Galaxies, ...]]:
    cells = _CELLS_WITH_ALIGNMENTS if any(space.range_of("a_ia")) else _CELLS_PER_E_FOLD
    grid = RedshiftGrid.up_to(max(each.z[-1] for each in survey.bins) + LARGEST_SHIFT, cells)
    sources = tuple(map(Sources, survey.bins))
    return grid, sources, tuple(each.galaxies(each.bin.density) for each in sources)


def exact_model(survey: ShearSurvey, space: ParameterCube, settings: ShearInputs) -> ExactShear:
    transform, layout = angular_transform(survey)
    return ExactShear(space, layout, *_galaxies(survey, space), settings.ia_pivot, settings.transfer, transform)


def _slow_model(survey: ShearSurvey, space: ParameterCube, settings: ShearInputs) -> SlowModel:
    version = digest(METHOD_VERSION, str(library_versions()), settings.transfer, dict(space.fixed), survey.labels)
    slow = np.array([name in _OF_THE_TRANSFER for name in space.domain])
    return SlowModel.of(exact_model(survey, space, settings), space.domain, lambda: version, slow | ~slow.any())


def _interpolated(survey: ShearSurvey, space: ParameterCube, settings: ShearInputs) -> ShearModel:
    grid, sources, galaxies = _galaxies(survey, space)
    shares = np.array([grid.share(*each) for each in galaxies])
    points = (survey.is_minus, survey.pairs, survey.edges, survey.covariance, survey.observed)
    arrays = cached(
        "shear",
        (METHOD_VERSION, library_versions(), settings.transfer, space.for_training(), grid.z, shares, *points),
        lambda: train(Direct(exact_model(survey, space, settings), survey.covariance), survey.observed),
    )
    kernels = Kernels(arrays["distance"], arrays["alignment"], arrays["correlation"])
    shared = (space, PointIndex(survey.pairs, arrays["mixing"]), grid, sources, galaxies, settings.ia_pivot)
    model = ShearModel(*shared, arrays["terms"], arrays["from_nodes"], kernels, float(arrays["error"]))
    if space.reshapes_windows:
        return replace(model, error=error_with_windows(model, arrays, survey.covariance))
    return model
