import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covertrack.tracker.errors import InputError
from covertrack.tracker.models.shear.build import survey_of
from covertrack.tracker.models.shear.kind import ShearSettings
from covertrack.tracker.readers.shear.angular_bins import edges_from_spacing
from support.shear import DENSITIES, QUICK, Z, fits, nz_table, small_sacc, small_survey, two_point, write_kids450

VALUES = 1e-6 * np.arange(30.0)


def read(path, **keys):
    return survey_of(ShearSettings(**QUICK, release=path, **keys))


def read_fits(extensions, name="survey.fits", **keys):
    extensions.writeto(name, overwrite=True)
    return read(name, **keys)


def assert_is_the_small_survey(found, order):
    expected = small_survey()
    assert found.labels == tuple(np.array(expected.labels)[order])
    np.testing.assert_array_equal(found.observed, VALUES[order])
    np.testing.assert_allclose(found.covariance, expected.covariance[np.ix_(order, order)])
    np.testing.assert_allclose(found.edges, np.outer(expected.angles[order], [100**-0.1, 100**0.1]))
    means = np.trapezoid(Z * DENSITIES[:2], Z) / np.trapezoid(DENSITIES[:2], Z)
    np.testing.assert_allclose([each.mean for each in found.bins], means, atol=1e-3)


@pytest.mark.parametrize(
    "dialect",
    [
        {},
        {"names": ("xi_plus", "xi_minus"), "order": np.random.default_rng(1).permutation(30)},
        {"names": ("first", "second"), "unit": "deg", "per_arcmin": 1 / 60},
        {"unit": "rad", "per_arcmin": np.pi / 10800, "clustering": True},
    ],
)
def test_two_point_files_of_every_dialect_read_alike(dialect, caplog):
    extensions, order = two_point(VALUES, **dialect)
    assert_is_the_small_survey(read_fits(extensions, "survey.fits.gz"), order)
    assert ("GAMMAT" in caplog.text) == ("clustering" in dialect)


def with_edges(extensions, lower, upper, unit=None):
    for name in ("xip", "xim"):
        table, ends = extensions[name], {"ANGLEMIN": lower, "ANGLEMAX": upper}
        added = [fits.Column(key, "D", unit, array=each * table.data["ANG"]) for key, each in ends.items()]
        extensions[name] = fits.BinTableHDU.from_columns(table.columns + fits.ColDefs(added), table.header)
    return extensions


@pytest.mark.parametrize(("unit", "per_arcmin"), [(None, 1), ("deg", 1 / 60)])
def test_a_files_own_edges_come_before_its_spacing(unit, per_arcmin):
    survey = read_fits(with_edges(two_point(VALUES)[0], 0.9 * per_arcmin, 1.2 * per_arcmin, unit))
    np.testing.assert_allclose(survey.edges, np.outer(survey.angles, [0.9, 1.2]))


def test_edges_that_miss_their_angle_are_refused_unless_nothing_is_averaged():
    with pytest.raises(InputError, match=r"bin of xi\+ 1x1 3.17' runs from .*bin_average = false"):
        read_fits(with_edges(two_point(VALUES)[0], 54, 72))
    survey = read("survey.fits", bin_average=False)
    np.testing.assert_array_equal(survey.edges.T, [survey.angles] * 2)


def test_uneven_angles_stay_points_with_a_warning(caplog):
    extensions, _ = two_point(VALUES)
    extensions["xim"].data["ANG"][:] = np.tile([2, 5, 10, 20, 50], 3)
    survey = read_fits(extensions)
    np.testing.assert_array_equal(np.ptp(survey.edges, axis=1) == 0, survey.is_minus)
    assert "no edges for the angular bin of xi- 1x1 2'" in caplog.text


@given(st.floats(0.2, 0.9), st.integers(0, 1000), st.sampled_from(["centres", "rounded", "measured"]))
def test_edges_follow_from_centres_or_mean_separations_with_gaps(width, seed, quoted):
    rng, place = np.random.default_rng(seed), np.tile([0, 1, 2, 4, 5], 6)
    edges = rng.uniform(0.5, 3) * np.exp(width * np.column_stack([place, place + 1]))
    angles = np.sqrt(edges.prod(axis=1))
    if quoted == "rounded":
        angles = np.array([float(f"{each:.4g}") for each in angles])
    elif quoted == "measured":
        separations = np.sqrt(np.linspace(*edges.T**2, 2001)[1::2])
        angles = np.exp(np.log(separations).mean(axis=0) + rng.normal(0, 3e-4, 30))
    survey = replace(small_survey(), angles=angles, edges=np.full((30, 2), np.nan))
    np.testing.assert_allclose(edges_from_spacing(survey), edges, rtol=2e-3)


def test_sacc_files_give_edges_as_windows_or_tags():
    sacc = pytest.importorskip("sacc")
    content = sacc.Sacc()
    content.add_tracer("NZ", "all", Z, DENSITIES[0])
    content.add_data_point("galaxy_shear_xi_plus", ("all",) * 2, 1.0, theta=5.0, window=sacc.TopHatWindow(4.0, 7.0))
    content.add_data_point("galaxy_shear_xi_minus", ("all",) * 2, 1.0, theta=5.0, theta_min=3.0, theta_max=6.0)
    content.add_covariance(np.eye(2))
    content.save_fits("survey.sacc")
    assert read("survey.sacc").edges.tolist() == [[4, 7], [3, 6]]


def test_several_nz_tables_need_a_choice():
    extensions, _ = two_point(VALUES)
    extensions.append(nz_table("nz_other", DENSITIES[2:]))
    with pytest.raises(InputError, match=r'several.*nz = "nz_source"'):
        read_fits(extensions)
    assert read("survey.fits", nz="NZ_other").bins[0].mean == pytest.approx(0.8, abs=1e-3)
    with pytest.raises(InputError, match="Did you mean 'nz_other'"):
        read("survey.fits", nz="nz_othr")


def test_realisations_of_nz_are_its_bootstraps():
    extensions, _ = two_point(VALUES)
    extensions += [nz_table(f"nz_source_realisation_{n}", DENSITIES[n : n + 2]) for n in range(3)]
    np.testing.assert_array_equal(read_fits(extensions).bins[1].bootstraps[:, 1:-1], DENSITIES[1:])


def _fill(extension, column, value):
    extension.data[column][:] = value


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.pop("nz_source"), r"no n\(z\) of the source"),
        (lambda file: [file.pop("xip"), file.pop("xim")], r"holds GAMMAT, but the shear model predicts xi\+"),
        (lambda file: file.pop("COVMAT"), "named COVMAT"),
        (lambda file: file["COVMAT"].header.set("STRT_1", 17), "rows, but its block"),
        (lambda file: file["xip"].header.set("KERNEL_2", "nz_red"), "one sample"),
        (lambda file: file["xip"].columns.change_unit("ANG", "furlong"), "Set TUNIT4"),
        (lambda file: file["xip"].columns.change_unit("ANG", "deg"), "Check their unit"),
        (lambda file: _fill(file["xim"], "BIN1", 0), "count the bins from 1"),
        (lambda file: _fill(file["xim"], "BIN1", 3), "needs a column BIN3"),
        (lambda file: _fill(file["xim"], "VALUE", np.nan), "xi- 1x1 .* not finite"),
        (lambda file: _fill(file["nz_source"], "BIN2", 0), "BIN2: n.z. is empty"),
        (lambda file: file["COVMAT"].data.__setitem__((4, 5), 0), "not symmetric"),
    ],
)
def test_a_faulty_fits_file_is_told_its_fault(damage, message):
    extensions, _ = two_point(VALUES, clustering=True)
    extensions["COVMAT"].data[5, 4] = extensions["COVMAT"].data[4, 5] = extensions["COVMAT"].data[5, 5] / 2
    damage(extensions)
    with pytest.raises(InputError, match=message):
        read_fits(extensions)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("length", [0, 100, 8000, 14500])
def test_a_file_cut_short_is_bad_input(length):
    two_point(VALUES)[0].writeto("whole.fits")
    Path("part.fits").write_bytes(Path("whole.fits").read_bytes()[:length])
    with pytest.raises(InputError, match=r"part\.fits"):
        read("part.fits")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    two_point(VALUES)[0].writeto("survey.fits")
    monkeypatch.setitem(sys.modules, "astropy.io.fits", None)
    with pytest.raises(InputError, match=r"pip install '\.\[shear\]'"):
        read("survey.fits")


@pytest.mark.parametrize("save", ["save_fits", "save_hdf5"])
def test_sacc_files_keep_their_order_and_number_bins_by_redshift(save):
    order = np.random.default_rng(2).permutation(30)
    content, covariance = small_sacc(VALUES, order)
    getattr(content, save)("bare.sacc")
    with pytest.raises(InputError, match="no covariance"):
        read("bare.sacc")
    content.add_covariance(covariance)
    getattr(content, save)("survey.sacc")
    assert_is_the_small_survey(read("survey.sacc"), order)


def test_a_kids450_folder_is_read_however_its_files_were_saved(tmp_path):
    points, bootstraps = write_kids450(tmp_path / "kidsdata")
    resaved = tmp_path / "kidsdata/hendriknz/nz_z2_kids_boot3.dat"
    resaved.write_text("z,n\n\n" + resaved.read_text().replace(" ", ","), newline="\r\n")
    survey = read(tmp_path)
    pairs, is_minus, angles = zip(*points, strict=True)
    np.testing.assert_array_equal(np.c_[survey.pairs, survey.is_minus], np.c_[pairs, is_minus])
    np.testing.assert_allclose(survey.angles, angles, atol=1e-5)
    np.testing.assert_array_equal(survey.edges.T, [survey.angles] * 2)
    np.testing.assert_allclose(read(tmp_path, bin_average=True).edges[0], [0.5, 0.5 * 600 ** (1 / 9)])
    np.testing.assert_allclose([each.density[1:-1] for each in survey.bins], bootstraps.mean(axis=1))
    resaved.unlink()
    with pytest.raises(InputError, match=r"no nz_z2_kids_boot3\.dat"):
        read(tmp_path)


def test_a_point_is_kept_if_every_cut_that_applies_keeps_it():
    extensions, _ = two_point(VALUES)
    cuts = [{"statistic": "xi_minus", "keep": [10, 300]}, {"bins": [2, 1], "keep": [0, 30]}]
    whole, cut = read_fits(extensions), read("survey.fits", cuts=cuts)
    kept = ~(whole.is_minus & (whole.angles < 10)) & ~((whole.pairs.sum(axis=1) == 1) & (whole.angles > 30))
    assert cut.labels == tuple(np.array(whole.labels)[kept])
    np.testing.assert_array_equal(cut.covariance, whole.covariance[kept][:, kept])
    for bad, message in (({"bins": [1, 3], "keep": [1, 2]}, "matches no data"), ({"keep": [0, 1]}, "leave no data")):
        with pytest.raises(InputError, match=message):
            read("survey.fits", cuts=[bad])
