import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import jv

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.shear import training
from covertrack.tracker.models.shear.build import exact_model, survey_of
from covertrack.tracker.models.shear.cache import cached
from covertrack.tracker.models.shear.kind import ShearSettings
from covertrack.tracker.models.shear.redshifts import Sources, realise
from covertrack.tracker.models.shear.settings import Cosmology, RedshiftSettings
from covertrack.tracker.models.shear.space import ParameterCube
from support.shear import QUICK, SURVEY, chi2, pyccl_spectra, pyccl_xi, small_survey, write_kids450

SMALL = ShearSettings(**QUICK, survey=SURVEY)
PLANE = {"omega_m": (0.2, 0.4), "sigma8": (0.65, 0.95)}


@pytest.mark.parametrize(
    ("ranges", "point"),
    [
        (PLANE, (0.37, 0.69)),
        ({"a_ia": (-3, 3), "n_s": (0.9, 1.1), "h": (0.6, 0.75)}, (2, 1.07, 0.72)),
        ({"wa": (-1, 1), "w0": (-1.3, -0.8)}, (0.7, -1.1)),
        ({"a_ia": (-3, 3)}, (-1,)),
    ],
)
def test_predictions_agree_with_pyccl(ranges, point):
    built = SMALL.build(ranges)
    expected = pyccl_xi(small_survey(), **dict(zip(ranges, point, strict=True)))
    assert chi2(built.model.predict(np.array([point]))[0] - expected, built.covariance) < 0.02
    middle = built.model.predict(np.mean(list(ranges.values()), axis=1)[None])[0]
    assert chi2(middle - expected, built.covariance) > 0.5


def test_columns_describe_the_points_that_the_cuts_leave():
    built = ShearSettings(**QUICK, survey=SURVEY, cuts=[{"statistic": "xi_minus", "keep": [100, 200]}]).build({})
    rows = list(zip(*(built.columns[name] for name in ("statistic", "bin1", "bin2", "angle")), strict=True))
    assert len(rows) == len(built.covariance) == 18
    assert rows[6] == ("xi_plus", 1, 2, pytest.approx(2 * 100**0.1))
    assert rows[-1] == ("xi_minus", 2, 2, pytest.approx(2 * 100**0.9))


def test_camb_is_rescaled_and_tilted_as_if_called_anew():
    settings = ShearSettings(kind="shear", survey=SURVEY)
    built = settings.build({"S8": (0.7, 0.75), "n_s": (1.02, 1.04)})
    expected = pyccl_xi(survey_of(settings), transfer="camb", sigma8=0.72, n_s=1.03)
    assert chi2(built.model.predict(np.array([[0.72, 1.03]]))[0] - expected, built.covariance) < 0.02
    assert built.derived == {"sigma8": "S8 / (0.3 / 0.3)^0.5"}


@pytest.mark.parametrize("width", [1, 1.3])
def test_angles_that_differ_for_every_pair_are_interpolated(width):
    angles = small_survey().angles * np.random.default_rng(0).uniform(0.9, 1.1, 30)
    survey = replace(small_survey(), edges=np.outer(np.sqrt(angles) + 8, [1, width]))
    model = exact_model(survey, ParameterCube.of({}, Cosmology()), SMALL)
    assert len(model.transform) < 30
    np.testing.assert_allclose(model.predict(np.empty((1, 0)))[0], pyccl_xi(survey), rtol=5e-3)


def test_averages_over_the_bins_agree_with_pyccl():
    settings = ShearSettings(**QUICK, survey=SURVEY, bin_average=True)
    survey, averaged = survey_of(settings), settings.build({}).model.predict(np.empty((1, 0)))[0]
    np.testing.assert_allclose(np.unique(survey.edges), np.geomspace(2, 200, 6))
    assert chi2(averaged - pyccl_xi(survey), survey.covariance) < 0.02
    assert chi2(averaged - SMALL.build({}).model.predict(np.empty((1, 0)))[0], survey.covariance) > 2


def test_the_model_survives_pickling_and_ends_where_it_says():
    model = pickle.loads(pickle.dumps(SMALL.build({"wa": (-1, 1), "w0": (-1.3, -0.8)}).model))
    finite = np.isfinite(model.predict(np.array([[0, -1], [0.9, -0.8], [0, -2], [np.nan, -1]]))).all(axis=1)
    assert finite.tolist() == [True, False, False, False]


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_the_cube_maps_back_to_the_same_cosmology(fractions):
    ranges = {"S8": (0.5, 1.0), "wa": (-2, 0.5), "omega_m": (0.1, 0.5), "w0": (-2, -0.6)}
    space, (low, high) = ParameterCube.of(ranges, Cosmology()), np.transpose(list(ranges.values()))
    s8, wa, omega_m, w0 = point = low + (high - low) * fractions
    found = space.cosmology_at(space.to_cube(point[None])[0])
    expected = [s8 * (0.3 / omega_m) ** 0.5, wa, omega_m, w0]
    np.testing.assert_allclose([found.sigma8, found.wa, found.omega_m, found.w0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"sigma_8": (0.7, 0.9)}, "Did you mean 'sigma8'"),
        ({"sigma8": (0.7, 0.9), "S8": (0.7, 0.9)}, "Keep one"),
        ({"h": (60, 80)}, "h between 0.4 and 1"),
        ({"wa": (1.5, 2)}, r"w0 \+ wa < 0"),
        ({"dz_0": (-0.1, 0.1)}, "bins count from 1 to 2"),
        ({"m_1": (0.9, 1.1)}, "m_1 between -0.5 and 0.5"),
        ({"eta_ia": (-1, 1)}, "no effect while a_ia is 0"),
    ],
)
def test_parameters_that_the_model_lacks_are_refused(ranges, message):
    with pytest.raises(InputError, match=message):
        SMALL.build(ranges)


def test_an_emulator_that_fails_its_check_is_refused(monkeypatch):
    monkeypatch.setattr(training, "MOST_NODES", 2)
    with pytest.raises(InputError, match="Narrow the priors"):
        SMALL.build({"sigma8": (0.4, 1.2)})


def test_a_warm_build_computes_nothing(monkeypatch):
    before = SMALL.build(PLANE).model.predict(np.array([[0.3, 0.8]]))
    monkeypatch.setattr("covertrack.tracker.models.shear.model.line_of_sight", None)
    np.testing.assert_array_equal(SMALL.build(PLANE).model.predict(np.array([[0.3, 0.8]])), before)
    with pytest.raises(TypeError):
        ShearSettings(**QUICK, survey=SURVEY, cuts=[{"keep": [5, 200]}]).build(PLANE)


def test_the_cache_computes_once_in_a_race_and_again_after_damage(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("COVERTRACK_CACHE", str(tmp_path))
    calls = []

    def ask(_=None):
        return cached("test", (1, np.arange(3)), lambda: calls.append(1) or {"x": np.sort(np.arange(1e6))})["x"].sum()

    with ThreadPoolExecutor(4) as pool:
        (answer,) = set(pool.map(ask, range(4)))
    assert len(calls) == 1
    (path,) = tmp_path.glob("test/*.npz")
    content = path.read_bytes()
    for damaged in (b"", content[:1000], content[:5000] + b"\xff" + content[5001:]):
        path.write_bytes(damaged)
        assert ask() == ask() == answer
    assert len(calls) == 4
    monkeypatch.setenv("COVERTRACK_CACHE", str(path))
    assert ask() == answer
    assert "COVERTRACK_CACHE" in caplog.text


def test_the_synthetic_covariance_matches_direct_integration():
    survey, ell = small_survey(), np.arange(1.5, 2e4)
    coarse = np.geomspace(1, 2e4, 80)
    spectra = {pair: np.interp(ell, coarse, each) for pair, each in pyccl_spectra(survey, coarse)[1].items()}
    arcmin = np.pi / 10800
    area, noise, edges = 500 * (60 * arcmin) ** 2, 0.28**2 * arcmin**2 / 4, np.geomspace(2, 200, 6) * arcmin

    def window(order, place):
        theta = np.linspace(*edges[place : place + 2], 41)[1::2]
        return theta @ jv(order, np.outer(theta, ell)) / theta.sum()

    # xi+ of the cross pair at the third angle: with itself, and with xi- of the second bin at the fourth.
    own = spectra[0, 1] ** 2 + (spectra[0, 0] + noise) * (spectra[1, 1] + noise) - noise**2
    pairs_of_galaxies = 2 * noise**2 / (np.pi * area * (edges[3] ** 2 - edges[2] ** 2))
    other = 2 * spectra[0, 1] * (spectra[1, 1] + noise)
    integrals = np.array([own * window(0, 2), other * window(4, 3)]) @ (ell * window(0, 2)) / (2 * np.pi * area)
    np.testing.assert_allclose(survey.covariance[12, [12, 28]], np.add(integrals, [pairs_of_galaxies, 0]), rtol=0.02)


@pytest.mark.parametrize("shift", [0.06, -0.05])
def test_shifted_redshifts_agree_with_pyccl(shift):
    built, point = SMALL.build(PLANE), np.array([[0.3, 0.8]])
    moved = built.model.with_redshifts(RedshiftSettings(shift=shift), 0, 1).predict(point)[0]
    assert chi2(moved - pyccl_xi(small_survey(), shift=shift), built.covariance) < 0.02
    assert chi2(moved - built.model.predict(point)[0], built.covariance) > 5


def means_of(sources, count, **keys):
    draws = [realise(sources, RedshiftSettings(**keys), each, 1) for each in range(count)]
    return np.array([[np.average(z, weights=weights) for z, weights in each] for each in draws])


def test_the_four_forward_models(tmp_path):
    _, bootstraps = write_kids450(tmp_path / "kidsdata", n_bootstraps=60)
    bins = survey_of(ShearSettings(**QUICK, release="kidsdata")).bins
    sources, z = tuple(map(Sources, bins)), bins[0].z[1:-1]
    expected = (bootstraps @ z / bootstraps.sum(axis=-1)).T
    np.testing.assert_allclose(means_of(sources, 60, noise="bootstrap"), expected, atol=1e-3)
    poisson = means_of(sources, 400, noise="poisson")
    np.testing.assert_allclose(poisson.std(axis=0), expected.std(axis=0), rtol=0.3)
    np.testing.assert_array_equal(poisson[:3], means_of(sources, 3, noise="poisson"))
    counted = means_of(sources, 400, noise="poisson", galaxies=900)
    np.testing.assert_allclose(counted.std(axis=0), 0.15 / 30, rtol=0.15)
    for noise in ("bootstrap", "poisson"):
        held = means_of(sources, 5, noise=noise, hold_mean=True, shift=(0, 0.1, 0, 0))
        np.testing.assert_allclose(held - means_of(sources, 1), np.tile([0, 0.1, 0, 0], (5, 1)), atol=1e-12)


@pytest.mark.parametrize(
    ("keys", "message"), [({"noise": "bootstrap"}, "no bootstraps"), ({"shift": (0.1,) * 3}, "survey has 2 bins")]
)
def test_redshift_errors_that_a_survey_cannot_give_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        SMALL.build(PLANE).model.n_realisations(RedshiftSettings(**keys))


def test_a_shift_spoils_coverage_unless_the_fit_knows_of_it(cli):
    noisy = {"noise": "poisson", "galaxies": 1e6, "realisations": 20}
    experiment = {
        "name": "z",
        "model": QUICK | {"survey": SURVEY, "cosmology": {"omega_m": 0.3}},
        "parameters": {"sigma8": {"prior": {"uniform": [0.65, 0.95]}, "truth": 0.8}},
        "simulations": {"count": 150},
        "scenarios": [
            {"name": "correct"},
            {"name": "true-shift", "redshifts": {"shift": 0.1}},
            {"name": "assumed-shift", "redshifts": {"shift": 0.1, "where": "theory"}},
            {"name": "slight-noise", "redshifts": noisy},
        ],
    }
    answer = covertrack.redshift_errors(experiment, workers=1)
    coverage = [row["coverage"] for row in answer.rows() if row["level"] == 0.68]
    assert abs(coverage[0] - 0.68) < 0.15
    assert max(coverage[1:3]) < 0.3
    assert abs(coverage[3] - coverage[0]) < 0.03
    shifts = [run.metrics["best_fit_shift/sigma8"] for run in covertrack.compare("z").runs]
    assert shifts[1] > 0.02 > -0.02 > shifts[2]
    assert answer.rows()[3]["mean_z_shift"] == pytest.approx([0.1, 0.1])
    assert list(answer.figures()) == ["redshift-errors"]


@pytest.mark.parametrize(
    ("release", "point", "expected", "tolerance"),
    [
        ("kids450/kidsdata", (0.2, 0.838), 175.5, 0.3),
        ("kids450/kidsdata", (0.308, 0.83), 222.3, 0.3),
        ("kids1000/xipm_kids1000.fits", (0.3, 0.75), 327.3, 1.6),
    ],
)
def test_the_published_data_have_their_reference_chi2(published, release, point, expected, tolerance):
    ranges = {"omega_m": (point[0], point[0]), "sigma8": (0.74, 0.85)}
    built = ShearSettings(kind="shear", release=published / release, bin_average=False).build(ranges)
    found = chi2(built.model.predict(np.array([point]))[0] - built.observed, built.covariance)
    assert found == pytest.approx(expected, abs=tolerance)


def test_kids1000_is_averaged_over_its_nine_bins_by_default(published):
    settings = ShearSettings(**QUICK, release=published / "kids1000/xipm_kids1000.fits", cosmology={"sigma8": 0.75})
    survey, edges = survey_of(settings), np.geomspace(0.5, 300, 10)
    expected = pyccl_xi(replace(survey, edges=np.tile(np.c_[edges[:-1], edges[1:]], (30, 1))), sigma8=0.75)
    assert chi2(settings.build({}).model.predict(np.empty((1, 0)))[0] - expected, survey.covariance) < 0.05
