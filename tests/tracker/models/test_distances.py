import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats

from covertrack.tracker.errors import InputError
from covertrack.tracker.models.distances.kind import DistancesSettings
from covertrack.tracker.models.distances.theory import PARAMETERS
from support.distances import BAO_ROWS, TRUTH, bao_value, magnitudes, write_bao

POINT = {"omega_m": 0.32, "h_rd": 98.0, "w0": -0.8, "wa": -0.6, "omega_k": 0.05}
QUANTITIES = ("DM_over_rs", "DH_over_rs", "DV_over_rs", "rs_over_DV", "DA_over_rs", "Hz_rs", "F_AP")


def build(names=PARAMETERS, **keys):
    return DistancesSettings(kind="distances", **keys).build(dict.fromkeys(names, (0, 1)))


def predict(built, point):
    return built.model.predict(np.array([list(point.values())]))[0]


def chi2(built, point):
    residual = built.observed - predict(built, point)
    return residual @ np.linalg.solve(built.covariance, residual)


class Sample:
    """Supernovae in no order, with correlated systematics."""

    def __init__(self, n, lowest=0.02):
        rng = np.random.default_rng(n)
        self.z = rng.permutation(np.geomspace(lowest, 2.2, n))
        self.zhel = self.z * (1 + 0.01 * rng.standard_normal(n))
        self.errors = rng.uniform(0.1, 0.3, n)
        modes = 0.02 * rng.standard_normal((n, 3))
        self.systematics = modes @ modes.T
        self.total = self.systematics + np.diag(self.errors**2)
        self.m = 24 + magnitudes(self.z, self.zhel, **TRUTH) + self.errors * rng.standard_normal(n)

    def write(self, header, row, matrix):
        columns = zip(self.z, self.zhel, self.m, self.errors, strict=True)
        rows = [row.format(z=z, zhel=zhel, m=m, error=error) for z, zhel, m, error in columns]
        Path("sn.txt").write_text("\n".join([header, *rows]))
        np.savetxt("sn.cov", np.r_[len(matrix), matrix.ravel()])
        return {"table": "sn.txt", "covariance": "sn.cov"}

    def chi2(self, point, kept=slice(None), covariance=None):
        precision = np.linalg.inv((self.total if covariance is None else covariance)[kept][:, kept])
        r = (self.m - magnitudes(self.z, self.zhel, **point))[kept]
        return r @ precision @ r - (precision @ r).sum() ** 2 / precision.sum()


LCPARAM = (
    "#name zcmb zhel dz mb dmb x1 dx1 color dcolor 3rdvar d3rdvar biascor",
    "sn {z} {zhel} 0.0 {m} {error} 0 0 0 0 0 0",
)


@given(st.floats(0.01, 0.99), st.floats(10, 1000), st.floats(-3, 1), st.floats(-3, 2), st.floats(-0.3, 0.3))
def test_every_quantity_matches_quadrature_over_the_priors(omega_m, h_rd, w0, wa, omega_k):
    # Keeps clear of universes that nearly bounce, where 1/E is singular.
    omega_k = float(np.clip(omega_k, -omega_m / 2, 1 - omega_m))
    point = dict(zip(PARAMETERS, (omega_m, h_rd, w0, wa, omega_k), strict=True))
    rows = [(z, quantity) for z in (0.1, 2.33) for quantity in QUANTITIES]
    expected = [bao_value(*row, **point) for row in rows]
    assert predict(build(bao=write_bao(rows=rows)), point) == pytest.approx(expected, rel=1e-6)


def test_parameters_come_in_any_order_and_default_to_lcdm():
    built = pickle.loads(pickle.dumps(build(("h_rd", "omega_m"), bao=write_bao())))
    theta = np.column_stack([np.full(1100, 101.0), np.linspace(0.2, 0.3, 1100)])
    assert built.model.predict(theta)[-1] == pytest.approx([bao_value(*row, **TRUTH) for row in BAO_ROWS])


@pytest.mark.parametrize("point", [(0.01, 100, -1, 0, -0.3), (0.3, -100, -1, 0, 0), (2, 100, 1, 2, 0)])
def test_unphysical_points_are_not_finite_and_leave_the_others_alone(point):
    predictions = build(bao=write_bao()).model.predict(np.array([point, list(POINT.values())], dtype=float))
    assert not np.isfinite(predictions[0]).any()
    assert np.isfinite(predictions[1]).all()


@pytest.mark.parametrize(
    ("header", "row", "matrix"),
    [
        (*LCPARAM, "systematics"),
        ("CID,IDSURVEY,zCMB,zHD,zHEL,MU,MUERR_FINAL", "1,10,0.5,{z},{zhel},{m},{error}", "systematics"),
        (
            "CID zHD zCMB zHEL m_b_corr m_b_corr_err_DIAG x1 mB",
            "2011fe {z} 0.5 {zhel} {m} {error} 1 20",
            "total",
        ),
    ],
    ids=["Pantheon and Union3", "DES-Y5", "Pantheon+"],
)
@pytest.mark.parametrize("n", [12, 150])
def test_supernova_releases(header, row, matrix, n):
    sample = Sample(n)
    built = build(supernovae=sample.write(header, row, getattr(sample, matrix)))
    assert chi2(built, POINT) == pytest.approx(sample.chi2(POINT), abs=1e-6)


def test_columns_describe_each_point():
    sample = Sample(4)
    columns = build(bao=write_bao(), supernovae=sample.write(*LCPARAM, sample.systematics)).columns
    farther = sample.z[sample.z > sample.z.min()]
    expected = [("bao", quantity, z) for z, quantity in BAO_ROWS] + [("supernovae", "magnitude", z) for z in farther]
    assert list(zip(columns["likelihood"], columns["statistic"], columns["redshift"], strict=True)) == expected


def test_a_large_sample_has_its_chi2_from_a_few_factors():
    sample = Sample(150)
    built = build(bao=write_bao(), supernovae=sample.write(*LCPARAM, sample.systematics))
    whitener = np.linalg.inv(np.linalg.cholesky(built.covariance))
    found = built.model.factors.chi2_against(built.observed, whitener)(np.array([list(POINT.values())]))
    assert found == pytest.approx([chi2(built, POINT)], abs=1e-7)


def test_the_likelihood_is_normalised_for_a_flat_offset_of_unit_density():
    sample = Sample(5)
    built = build(supernovae=sample.write(*LCPARAM, sample.systematics))
    offsets = np.linspace(22, 26, 4001)
    residuals = sample.m - magnitudes(sample.z, sample.zhel, **POINT) - offsets[:, None]
    integral = np.trapezoid(stats.multivariate_normal(cov=sample.total).pdf(residuals), offsets)
    found = stats.multivariate_normal(predict(built, POINT), built.covariance).pdf(built.observed)
    assert found == pytest.approx(integral, rel=1e-6)


def test_pantheon_plus_is_cut_at_low_redshift_unless_told_otherwise():
    sample = Sample(60, lowest=0.001)
    keys = sample.write("CID zHD zHEL m_b_corr", "sn {z} {zhel} {m}", sample.total)
    for cut, extra in ((0.01, {}), (0, {"z_min": 0}), (0.1, {"z_min": 0.1})):
        assert chi2(build(supernovae=keys | extra), POINT) == pytest.approx(sample.chi2(POINT, sample.z > cut))


PANTHEON_PLUS = ("CID zHD zHEL m_b_corr m_b_corr_err_DIAG", "sn {z} {zhel} {m} {error}")


def test_pantheon_plus_without_its_covariance_is_refused():
    sample = Sample(8)
    sample.write(*PANTHEON_PLUS, sample.total)
    with pytest.raises(InputError, match=r"for plots only.*STAT\+SYS"):
        build(supernovae={"table": "sn.txt"})


# The real release's matrix is about half of what its table's errors give.
@pytest.mark.parametrize(("scale", "message"), [(1, r"line \d+: the error is"), (0.48, "rank correlation")])
@pytest.mark.parametrize("n", [12, 150])
def test_a_table_in_another_order_than_its_matrix_is_refused(scale, message, n):
    sample = Sample(n)
    built = build(supernovae=sample.write(*PANTHEON_PLUS, scale * sample.total))
    assert chi2(built, POINT) == pytest.approx(sample.chi2(POINT) / scale)
    order = np.argsort(sample.z)
    with pytest.raises(InputError, match=message):
        build(supernovae=sample.write(*PANTHEON_PLUS, scale * sample.total[np.ix_(order, order)]))


def test_two_swapped_rows_are_found_beside_an_inverse_covariance():
    sample = Sample(40)
    sample.write("zHD zHEL MU MUERR", "{z} {zhel} {m} {error}", sample.total)
    order, ends = np.arange(40), [sample.errors.argmin(), sample.errors.argmax()]
    order[ends] = ends[::-1]
    np.savez("inverse.npz", cov=np.linalg.inv(sample.total[np.ix_(order, order)])[np.triu_indices(40)])
    with pytest.raises(InputError, match=f"line {ends[1] + 2}: .*matrix's order"):
        build(supernovae={"table": "sn.txt", "precision": "inverse.npz"})


def test_errors_are_neither_lost_nor_counted_twice():
    sample = Sample(20)
    with pytest.raises(InputError, match="Give the total covariance"):
        build(supernovae=sample.write(*PANTHEON_PLUS, sample.systematics + 1e-4 * np.eye(20)))
    keys = sample.write(*LCPARAM, sample.total)
    with pytest.raises(InputError, match="count twice"):
        build(supernovae=keys)
    assert chi2(build(supernovae=keys | {"add_errors": False}), POINT) == pytest.approx(sample.chi2(POINT))
    twice = sample.chi2(POINT, covariance=sample.total + np.diag(sample.errors**2))
    assert chi2(build(supernovae=keys | {"add_errors": True}), POINT) == pytest.approx(twice)


def test_des_dovekie_with_its_packed_inverse_covariance():
    sample = Sample(20)
    sample.write("VARNAMES: CID zHD zHEL MU MUERR", "SN: 1 {z} {zhel} {m} {error}", sample.total)
    np.savez("inverse.npz", nsn=[20], cov=np.linalg.inv(sample.total)[np.triu_indices(20)])
    built = build(supernovae={"table": "sn.txt", "precision": "inverse.npz"})
    assert chi2(built, POINT) == pytest.approx(sample.chi2(POINT))
    with pytest.raises(InputError, match="Give it as `precision`"):
        build(supernovae={"table": "sn.txt", "covariance": "inverse.npz"})


def test_errors_of_unknown_standing_must_be_declared():
    sample = Sample(8)
    keys = sample.write("z zhel mu muerr", "{z} {zhel} {m} {error}", sample.total)
    with pytest.raises(InputError, match="add_errors"):
        build(supernovae=keys)
    assert chi2(build(supernovae=keys | {"add_errors": False}), POINT) == pytest.approx(sample.chi2(POINT))
    alone = sample.chi2(POINT, covariance=np.diag(sample.errors**2))
    assert chi2(build(supernovae={"table": "sn.txt"}), POINT) == pytest.approx(alone)


def test_several_bao_releases_with_errors_a_fiducial_ruler_and_growth():
    Path("sixdf.txt").write_text("0.106 0.336 0.015 rs_over_DV\n")
    Path("boss.txt").write_text("0.38 1512.4 DM_over_rs\n0.38 81.2 bao_Hz_rs\n0.38 0.5 f_sigma8\n")
    Path("boss.cov").write_text("600 20 0.1\n20 5.6 0.01\n0.1 0.01 0.002\n")
    boss = {"mean": "boss.txt", "covariance": "boss.cov"}
    with pytest.raises(InputError, match=r"boss.txt, line 3: .*skip = \[\"f_sigma8\"\]"):
        build(bao=boss)
    boss["skip"] = ["f_sigma8"]
    with pytest.raises(InputError, match=r"boss.txt, line 1: .*rs_fid"):
        build(bao=boss)
    built = build(bao=[{"mean": "sixdf.txt"}, boss | {"rs_fid": 147.78}])
    rows = [(0.106, "rs_over_DV"), (0.38, "DM_over_rs"), (0.38, "Hz_rs")]
    expected = np.array([bao_value(*row, **POINT) for row in rows]) * [1, 147.78, 1 / 147.78]
    assert predict(built, POINT) == pytest.approx(expected)
    assert built.covariance == pytest.approx(np.array([[0.015**2, 0, 0], [0, 600, 20], [0, 20, 5.6]]))


def test_bao_columns_are_found_by_name():
    Path("bao.csv").write_text("tracer,Quantity,error,z,value\nLRG,D_M/r_d,0.2,0.5,13.5\n")
    built = build(bao={"mean": "bao.csv"})
    assert chi2(built, POINT) == pytest.approx(((13.5 - bao_value(0.5, "DM_over_rs", **POINT)) / 0.2) ** 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5 13.5 0.2\n", "a BAO row is"),
        ("0.5 13.5 DM_over_rs\n", "no column of errors"),
        ("0.5 13.5 -0.2 DM_over_rs\n", "line 1: the error -0.2 is negative"),
        ("0.5 13.5 0.2 DM_over_rs\n1090 94.3 0.03 DM_over_rs\n", "line 2: the redshift 1090"),
    ],
)
def test_bad_bao_files(text, message):
    Path("bao.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        build(bao={"mean": "bao.txt"})


@pytest.mark.parametrize(
    ("header", "row", "size", "message"),
    [
        (*LCPARAM, 4, "4 x 4 matrix, but .* has 5 rows"),
        ("zcmb mb x1", "{z} {m} 0.7", 5, "not yet standardised"),
        ("zcmb flux", "{z} {m}", 5, "no column of magnitudes"),
        ("zcmb mb dmb", "{z} {m} 0", 5, "not positive definite"),
    ],
)
def test_bad_supernova_files(header, row, size, message):
    with pytest.raises(InputError, match=message):
        build(supernovae=Sample(5).write(header, row, np.ones((size, size))))


def test_bad_parameters_and_settings():
    with pytest.raises(InputError, match="Did you mean 'omega_m'"):
        build(("Omega_m", "h_rd"), bao=write_bao())
    with pytest.raises(InputError, match="needs 'h_rd'"):
        build(("omega_m",), bao=write_bao())
    with pytest.raises(ValidationError, match="or both"):
        build()


def test_desi_and_union3_spot_checks(published):
    folder = published / "distances"
    expected = json.loads((folder / "expected.json").read_text())
    bao = build(bao={"mean": folder / "desi_dr2_bao_mean.txt", "covariance": folder / "desi_dr2_bao_cov.txt"})
    union3 = build(supernovae={"table": folder / "union3_lcparam.txt", "covariance": folder / "union3_cov.txt"})
    for check in expected["spot_checks"]:
        point = dict(zip(PARAMETERS, (0, 0, -1, 0, 0), strict=True))
        point |= {name.lower(): value for name, value in check["parameters"].items()}
        assert (chi2(bao, point), chi2(union3, point)) == pytest.approx((check["chi2_bao"], check["chi2_sn"]), abs=1e-4)
    normalisations = [-np.linalg.slogdet(2 * np.pi * each.covariance)[1] / 2 for each in (bao, union3)]
    assert normalisations == pytest.approx([6.5577, 52.8479], abs=1e-4)
