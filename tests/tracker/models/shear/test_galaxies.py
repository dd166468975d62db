import pickle

import numpy as np
import pytest

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.shear import training
from covertrack.tracker.models.shear.build import exact_model
from covertrack.tracker.models.shear.kind import ShearSettings
from covertrack.tracker.models.shear.settings import RedshiftSettings
from support.shear import QUICK, SURVEY, chi2, pyccl_xi, small_survey

SMALL = ShearSettings(**QUICK, survey=SURVEY)
RANGES = {"dz_2": (-0.1, 0.1), "omega_m": (0.25, 0.35), "a_ia": (-3, 3), "eta_ia": (-4, 4)}
RANGES |= {"m_2": (-0.1, 0.1), "dz_1": (-0.1, 0.1), "m_1": (-0.1, 0.1)}
POINT = np.array([[0.043, 0.33, 2, -3, 0.08, -0.062, -0.1]])


def test_shifts_calibration_and_the_alignments_slope_agree_with_pyccl():
    survey, model = small_survey(), pickle.loads(pickle.dumps(SMALL.build(RANGES).model))
    lensed = pyccl_xi(survey, shift=(-0.062, 0.043), omega_m=0.33, a_ia=2, eta_ia=-3)
    expected = lensed * np.array([0.9, 1.08])[survey.pairs].prod(axis=1)
    assert chi2(model.predict(POINT)[0] - expected, survey.covariance) < 0.02
    without_one = np.where(np.eye(7, dtype=bool), 0, POINT)[[0, 2, 3, 4, 5, 6]]
    assert min(chi2(each - expected, survey.covariance) for each in model.predict(without_one)) > 0.2


def test_a_fixed_slope_has_its_own_pivot():
    built = ShearSettings(**QUICK, survey=SURVEY, cosmology={"a_ia": 2, "eta_ia": 3}, ia_pivot=0.3).build({})
    expected = pyccl_xi(small_survey(), a_ia=2, eta_ia=3, pivot=0.3)
    assert chi2(built.model.predict(np.empty((1, 0)))[0] - expected, built.covariance) < 0.02


def test_calibration_alone_scales_the_prediction():
    plain = SMALL.build({}).model.predict(np.empty((1, 0)))
    calibrated = SMALL.build({"m_2": (-0.1, 0.1)}).model.predict(np.array([[0.1], [0.0]]))
    np.testing.assert_allclose(calibrated / plain, [np.repeat([1, 1.1, 1.21], 10), np.ones(30)])


def test_a_shift_as_a_parameter_adds_to_a_scenarios():
    model = SMALL.build({"dz_1": (-0.1, 0.1)}).model
    moved = model.with_redshifts(RedshiftSettings(shift=(0.03, 0)), 0, 1).predict(np.array([[0.0123], [0.2]]))
    direct = SMALL.build({}).model.with_redshifts(RedshiftSettings(shift=(0.0423, 0)), 0, 1).predict(np.empty((1, 0)))
    np.testing.assert_allclose(moved[:1], direct, rtol=1e-4)
    assert np.isnan(moved[1]).any()


def test_the_exact_model_trains_nothing_and_agrees_with_the_emulator(monkeypatch):
    built = SMALL.build(RANGES)
    points = np.random.default_rng(0).uniform(*np.transpose(list(RANGES.values())), (70, 7))
    points[:, 1] = np.repeat([0.26, 0.31, 0.9], [35, 34, 1])
    monkeypatch.setattr("covertrack.tracker.models.shear.build.cached", None)
    exact = exact_model(small_survey(), built.model.space, SMALL).predict(points)
    emulated = built.model.predict(points)
    assert np.isnan([exact[-1], emulated[-1]]).all()
    assert max(chi2(each, built.covariance) for each in (exact - emulated)[:-1]) < 1e-3


def test_an_emulator_that_errs_once_the_galaxies_move_is_refused(monkeypatch):
    error = SMALL.build(RANGES).model.error
    monkeypatch.setattr(training, "LARGEST_ERROR", error)
    with pytest.raises(InputError, match="ranges of the shifts and alignments"):
        SMALL.build(RANGES)


def test_the_general_emulator_serves_from_five_cosmological_parameters_and_agrees_with_the_models_own():
    many = {"omega_m": (0.2, 0.4), "sigma8": (0.7, 0.9), "h": (0.6, 0.8), "n_s": (0.9, 1), "w0": (-1.2, -0.8)}
    assert SMALL.build(many).model.slow.tolist() == [True, False, True, False, True]
    parameters = {name: {"prior": {"uniform": many[name]}} for name in ("omega_m", "sigma8")}
    observed = SMALL.build({}).model.predict(np.empty((1, 0)))[0]
    for emulate in (False, True):
        model = QUICK | {"survey": SURVEY, "emulate": emulate}
        covertrack.run(
            {"name": f"{emulate}", "model": model, "parameters": parameters, "data": {"observed": observed}}, workers=1
        )
    own, general = (covertrack.show(f"{each}/default") for each in (False, True))
    assert general.run.metrics["emulator_is_trusted"] and "emulator_is_trusted" not in own.run.metrics
    assert abs((general.posterior.summary.mean - own.posterior.summary.mean) / own.posterior.summary.sd).max() < 0.02
