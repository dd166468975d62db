from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.mock_files.matching import XI_PLUS, Row, rows_of_points
from covertrack.tracker.mock_files.writers import Copies
from covertrack.tracker.models.base import BuiltModel
from covertrack.tracker.models.shear.build import survey_of
from covertrack.tracker.models.shear.kind import ShearSettings
from support.shear import DENSITIES, QUICK, Z, fits, small_sacc, small_survey, two_point

VALUES = 1e-6 * np.arange(1.0, 31)
ORDER = np.random.default_rng(4).permutation(30)
CUTS = [{"statistic": "xi_minus", "keep": [10, 300]}]


def write_release(name):
    if name.startswith("survey"):
        dialect = {"names": ("first", "second"), "unit": "deg", "per_arcmin": 1 / 60, "clustering": True}
        two_point(VALUES, order=ORDER, **dialect)[0].writeto(name, checksum=True)
    else:
        content, covariance = small_sacc(VALUES, ORDER)
        content.add_covariance(covariance)
        (content.save_hdf5 if name.endswith("hdf5") else content.save_fits)(name)


def values_in(path):
    if path.suffix != ".fits":
        return pytest.importorskip("sacc").Sacc.load(str(path)).mean
    with fits.open(path, checksum=True) as extensions:
        return np.concatenate([extensions[name].data["VALUE"] for name in ("first", "second", "gammat")])


@pytest.mark.filterwarnings("error:Checksum", "error:Datasum", "ignore:.*masked element")
@pytest.mark.parametrize(
    ("name", "others"),
    [("survey.fits.gz", "3 of GAMMAT"), ("a.sacc", "1 of galaxy_density_xi"), ("a.hdf5", "1 of galaxy_density_xi")],
)
def test_copies_of_a_release_hold_the_mocks_and_no_real_value(name, others):
    write_release(name)
    parameters = {"m_1": {"prior": {"uniform": [-0.1, 0.1]}, "truth": 0}}
    model = QUICK | {"release": name, "cuts": CUTS}
    experiment = {"name": "mocks", "model": model, "parameters": parameters, "simulations": {"count": 2}}
    copies, texts = covertrack.simulate(experiment, "copies"), covertrack.simulate(experiment, "texts", text=True)
    real = survey_of(ShearSettings(**model))
    for number in range(2):
        mock = survey_of(ShearSettings(**model | {"release": copies.files[number]}))
        np.testing.assert_array_equal(mock.observed, np.loadtxt(texts.files[number]))
        np.testing.assert_array_equal(mock.covariance, real.covariance)
        assert mock.labels == real.labels
        assert np.isfinite(values_in(copies.files[number])).sum() == len(real.labels) == 24
    assert others in copies.summary()
    np.testing.assert_allclose(pd.read_csv("texts/points.csv")["angle"], real.angles)


def described(*points, observed=None):
    """A model with these points, as a pipeline's would describe them."""
    names = ("statistic", "bin1", "bin2", "angle")
    return BuiltModel(None, observed, columns=dict(zip(names, map(np.array, zip(*points, strict=True)), strict=True)))


def test_points_that_the_file_has_no_place_for_are_written_as_text():
    two_point(VALUES)[0].writeto("survey.fits")
    angle = small_survey().angles[1]
    points = ("xim", 2, 2, angle), ("DV_over_rs", np.nan, np.nan, np.nan), ("xip", 1, 2, 1.01 * angle)
    copies = Copies(Path("survey.fits"), described(*points))
    copies.write(np.array([1.0, 2.0, 3.0]), Path("mock"))
    assert (fits.getdata("mock.fits", "xim")["VALUE"][11], fits.getdata("mock.fits", "xip")["VALUE"][6]) == (1, 3)
    assert np.loadtxt("mock.txt").tolist() == [1, 2, 3]
    assert "no place for DV_over_rs" in copies.describe()


@pytest.mark.parametrize("step", [1, -1])
def test_a_sacc_files_lenses_come_first_and_count_by_redshift(step):
    sacc = pytest.importorskip("sacc")
    content = sacc.Sacc()
    for name, density in zip(("lens_b", "source_b", "lens_a", "source_a"), DENSITIES, strict=True):
        content.add_tracer("NZ", name, Z, density)
    for lens in ("lens_a", "lens_b"):
        content.add_data_point("galaxy_density_xi", (lens, lens), 0.5, theta=5.0)
        for source in ("source_a", "source_b"):
            content.add_data_point("galaxy_shearDensity_xi_t", (source, lens)[::step], 0.5, theta=5.0)
    content.save_fits("survey.sacc")
    points = ("gammat", 1, 2, 5.0), ("wtheta", 2, 2, 5.0)
    Copies(Path("survey.sacc"), described(*points)).write(np.array([1.0, 2.0]), Path("mock"))
    found = {frozenset(each.tracers): each.value for each in sacc.Sacc.load("mock.sacc").data if each.value > 0}
    assert found == {frozenset(["lens_b", "source_a"]): 1, frozenset(["lens_a"]): 2}


@pytest.mark.parametrize(
    ("built", "message"),
    [
        (None, "does not give its points' statistics"),
        (described(("wtheta", 1, 1, 20.0)), "holds XIM, XIP, but the model predicts wtheta"),
        (described(("xip", 1, 1, 21.0)), "no rows for xip of the bins 1 and 1 at 21"),
        (described(("xip", 1, 3, 20.0)), "no rows for xip of the bins 1 and 3"),
        (described(("xip", 1, 2, 20.0), ("xip", 2, 1, 20.0)), "only one row"),
        (
            described(("xip", 1, 1, 20.0), ("xip", 2, 2, 20.0), observed=VALUES[[22, 2]]),
            "number their bins differently",
        ),
    ],
)
def test_a_template_that_does_not_fit_the_model_is_refused(built, message):
    two_point(VALUES)[0].writeto("survey.fits")
    with pytest.raises(InputError, match=message):
        Copies(Path("survey.fits"), built)


def test_a_template_of_another_format_is_bad_input():
    Path("data.txt").write_text("1\n2\n")
    with pytest.raises(InputError, match="cannot be read as a two-point FITS file"):
        Copies(Path("data.txt"), None)


@given(st.permutations(range(24)), st.integers(1, 24))
def test_any_choice_of_points_finds_its_rows(order, n):
    rows = [
        Row(name, XI_PLUS if name == "xip" else None, bins, scale)
        for name in ("xip", "gammat")
        for bins in ((1, 1), (1, 2), (2, 1))
        for scale in (10, 10.1, 20, 40)
    ]
    columns = described(*((rows[place].name, *rows[place].bins, rows[place].scale) for place in order[:n])).columns
    assert rows_of_points(columns, rows, Path()).tolist() == order[:n]
