"""Noiseless fits against closed forms, and what is stored of them."""

import json
import tomllib
from itertools import product
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.integrate import quad

import covertrack
from covertrack.analysis.runs.selection import findings_about
from covertrack.analysis.shifts import cuts
from covertrack.analysis.shifts.fits import Fit
from covertrack.tracker.experiment.planning import plan_run
from support.described import ANGLE, BARYONS, COLUMNS, COVARIANCE, DESIGN, described
from support.linear_shifts import gaussian_fit, random_experiment, sigmas, worst_error

CLEAN, DIRTY = {"name": "clean"}, {"name": "baryons", "systematic": BARYONS}
FILE = """
[data]
covariance = "covariance.txt"
points = "points.csv"
[model]
kind = "linear"
design = "design.txt"
[parameters]
a = { prior.uniform = [-20, 20], truth = 1 }
b = { prior.uniform = [-20, 20], truth = 0 }
[[scenarios]]
name = "clean"
[[scenarios]]
name = "<b>$1"
drop = "24"
systematic = "baryons.txt\""""


def rows_of(answer, scenario):
    return {",".join(row["parameters"]): row for row in answer.rows() if row["run"].endswith(f"/{scenario}")}


def exact(kept=slice(None), systematic=BARYONS):
    """The pair's shift, and the product of the two sds."""
    shift, posterior = gaussian_fit(DESIGN, COVARIANCE, systematic, kept=kept)
    return sigmas(shift, posterior, [0, 1]), np.sqrt(np.diag(posterior).prod())


@pytest.fixture
def fits(monkeypatch):
    made, fit = [], Fit.of
    monkeypatch.setattr(Fit, "of", lambda planned: made.append(planned.scenario.name) or fit(planned))
    return made


@pytest.mark.parametrize("size", [2, 6], ids=["lattice", "sampler"])
def test_shifts_equal_the_closed_form(size):
    experiment, expected = random_experiment(size, seed=0)
    answer = covertrack.shifts(experiment)
    assert worst_error(answer.rows(), expected) < 0.02
    for name in ("moved", "cut"):
        bias = expected[f"linear/{name}", "p0", "p1"]["bias_sigma"]
        assert answer.largest_scales[name] * bias == pytest.approx(0.3, abs=0.02)
        assert answer.passes[name] == (bias <= 0.3)


def test_the_projection_effect_moves_the_mean_and_not_the_peak():
    def moment(power):
        return quad(lambda x: x**power * np.exp(-((x**3 - 1) ** 2) / 2), 0, 3)[0]

    mean = moment(1) / moment(0)
    experiment = {
        "name": "cube",
        "data": {"covariance": [[1.0]]},
        "model": {"kind": "python", "function": lambda theta: theta**3},
        "parameters": {"x": {"prior": {"uniform": [0, 3]}}},
    }
    with pytest.raises(covertrack.InputError, match="x has none"):
        covertrack.shifts(experiment)
    answer = covertrack.shifts(experiment, at={"x": 1})
    (row,) = answer.rows()
    assert row["offset_sigma"] == pytest.approx((mean - 1) / np.sqrt(moment(2) / moment(0) - mean**2), abs=0.01)
    assert row["peak_offset_sigma"] == pytest.approx(0, abs=0.01)
    assert "projection effect" in answer.summary()


def test_a_sweep_of_one_systematic_is_sized_by_one_further_fit(fits):
    points = {"angle": {"below": 3}}
    swept = {"name": "off", "systematic": {"points": points}, "sweep": {"systematic.offset": [0.1, 0.2, 0.4]}}
    answer = covertrack.shifts(described(CLEAN, swept))
    largest = 0.3 / exact(systematic=1.0 * (ANGLE < 3))[0]
    assert list(answer.largest_scales.values()) == pytest.approx(largest / np.array([0.1, 0.2, 0.4]), rel=0.01)
    assert [float(row["largest offset"]) for row in answer.tables()[1].rows] == pytest.approx([largest] * 3, rel=0.01)
    assert list(answer.passes.values()) == [True, True, False, False]
    assert len(fits) == 5


def test_fixed_and_derived_parameters_and_other_truths():
    scenarios = [CLEAN | {"fixed": {"b": 0}}, {"name": "free", "systematic": DESIGN[:, 1]}]
    scenarios += [{"name": "elsewhere", "truth": {"a": 2}}, {"name": "none", "fixed": {"a": 1, "b": 0}}]
    experiment = described(*scenarios, derived={"total": "a + b"})
    answer, posterior = covertrack.shifts(experiment, params=["b", "total"]), gaussian_fit(DESIGN, COVARIANCE, ANGLE)[1]
    free, elsewhere = rows_of(answer, "free"), rows_of(answer, "elsewhere")
    assert free["b"]["mean_shift_sigma"] == pytest.approx(posterior[1, 1] ** -0.5, abs=0.02)
    assert free["total"]["mean_shift_sigma"] == pytest.approx(posterior.sum() ** -0.5, abs=0.02)
    assert elsewhere["total"]["mean_shift_sigma"] == pytest.approx(posterior.sum() ** -0.5, abs=0.02)
    assert answer.passes == {"clean": True, "free": False, "elsewhere": True, "none": None}
    assert list(answer.largest_scales) == ["free"]
    assert list(answer.figures()) == ["shifts"]


def test_a_drawn_nuisance_is_at_its_centre_and_own_simulations_are_averaged():
    experiment = described(CLEAN, DIRTY)
    nuisance = {"b": {"prior": {"normal": [0.5, 0.1]}, "nuisance": True}}
    drawn = covertrack.shifts(experiment | {"parameters": experiment["parameters"] | nuisance})
    assert rows_of(drawn, "clean")["a"]["offset_sigma"] == pytest.approx(0, abs=0.005)
    noise = np.random.default_rng(0).standard_normal((50, len(ANGLE)))
    mocks = DESIGN[:, 0] + noise - noise.mean(axis=0) + BARYONS / 2
    averaged = covertrack.shifts(experiment | {"simulations": {"file": mocks}})
    assert rows_of(averaged, "clean")["a,b"]["offset_sigma"] == pytest.approx(exact()[0] / 2, abs=0.02)
    assert rows_of(averaged, "baryons")["a,b"]["mean_shift_sigma"] == pytest.approx(exact()[0], abs=0.02)
    assert "The mean of 50 of your simulations" in averaged.summary()


def test_the_cut_is_the_best_of_all_and_takes_one_round(fits):
    answer = covertrack.shifts(described(CLEAN, DIRTY), cut="baryons")
    kept = plan_run(described(answer.cut)).assumptions.kept
    others = (np.arange(24) % 6 >= np.repeat(depths, 6) for depths in product(range(5), repeat=4))
    assert exact(kept)[0] <= 0.3
    assert exact(kept)[1] == pytest.approx(min(size for shift, size in map(exact, others) if shift <= 0.3))
    assert all("below" in each["angle"] for each in answer.cut["drop"])
    assert answer.passes["baryons-cut"]
    assert fits.count("baryons-cut") <= 2


def test_a_systematic_at_large_scales_is_cut_there_and_lone_points_by_number():
    large = {"name": "psf", "systematic": 3.0 * (ANGLE == 32)}
    by_angle = covertrack.shifts(described(CLEAN, large), cut="psf", tolerance=0.01)
    assert [each["angle"] for each in by_angle.cut["drop"]] == [{"above": 20}] * 4
    plain = described(CLEAN, large, model={"kind": "linear", "design": DESIGN})
    assert covertrack.shifts(plain, cut="psf", tolerance=0.01).cut["drop"] == ["6, 12, 18, 24"]
    needless = covertrack.shifts(plain, cut="psf", tolerance=50)
    assert (needless.cut, "needs no cut" in needless.summary()) == (None, True)


def test_a_cut_is_confirmed_where_the_linear_model_is_wrong(monkeypatch):
    def predict(theta):
        return np.tanh(2 * theta - 2) * DESIGN[:, 0]

    experiment = described(CLEAN, DIRTY, model={"kind": "python", "function": predict})
    experiment["parameters"] = {"a": {"prior": {"uniform": [-1, 3]}, "truth": 1.2}}
    monkeypatch.setattr(cuts, "improved", reweighting := Mock(wraps=cuts.improved))
    cut = covertrack.shifts(experiment, cut="baryons").cut
    assert reweighting.called
    kept, grid = plan_run(experiment | {"scenarios": [cut]}).assumptions.kept, np.linspace(-1, 3, 4001)

    def moments(added):
        residuals = (predict(grid[:, None]) - predict(np.array([[1.2]])) - added)[:, kept]
        weights = np.exp(-np.vecdot(residuals @ np.linalg.inv(COVARIANCE[kept][:, kept]), residuals) / 2)
        return np.average(grid, weights=weights), np.sqrt(np.cov(grid, aweights=weights, ddof=0))

    (clean, _), (dirty, sd) = moments(0), moments(BARYONS)
    assert 0.2 < abs(dirty - clean) / sd <= 0.305


def test_from_a_file_to_a_saved_cut_a_figure_and_a_report(cli):
    for name, values in {"covariance": COVARIANCE, "design": DESIGN, "baryons": BARYONS}.items():
        np.savetxt(f"{name}.txt", values)
    table = [COLUMNS, *zip(*COLUMNS.values(), strict=True)]
    Path("points.csv").write_text("\n".join(",".join(map(str, row)) for row in table))
    Path("survey.toml").write_bytes(FILE.replace("\n", "\r\n").encode("utf-8-sig"))
    first = cli("shifts", "survey.toml", "--cut", "<b>$1", "--save", "survey.toml", "--format", "json").json
    saved = tomllib.loads(Path("survey.toml").read_text("utf-8-sig"))["scenarios"][-1]
    assert [saved] == tomllib.loads(first[-1]["scenario"])["scenarios"]
    assert (saved["name"], saved["drop"][0], saved["systematic"]["file"]) == ("<b>$1-cut", "24", "baryons.txt")
    assert cli("plot", "survey").out.strip().endswith("finding-1-shifts.png")
    page = Path(cli("report", "survey").out.strip()).read_text()
    assert ("<b>" in page, "[[scenarios]]" in page, "Shifts: shifts" in page) == (False, True, True)

    again = cli("shifts", "survey.toml", "--scenario", saved["name"], "--format", "json").json
    assert [row | {"scenario": None} for row in again[-3:]] == [row | {"scenario": None} for row in first[-3:]]
    assert again[-1]["passes"]
    assert len(json.loads(cli("findings", "--format", "json").out)) == 2


def test_a_later_run_shows_the_shifts_and_its_simulations_agree():
    experiment = described(CLEAN, DIRTY, simulations={"count": 400})
    noiseless, compared = rows_of(covertrack.shifts(experiment), "baryons"), covertrack.run(experiment)
    for name in "ab":
        expected = noiseless[name]["mean_shift_sigma"]
        assert compared.rows()[-1]["mean_shift_sigma"][name] == pytest.approx(expected, abs=0.01)
        assert compared.rows()[-1]["offset_sigma"][name] == pytest.approx(expected, abs=4 / np.sqrt(400))
    assert [each.finding.kind for each in findings_about(compared.runs)] == ["shifts"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": ["c"]}, "no parameter 'c'"),
        ({"tolerance": 0}, "must be above 0"),
        ({"cut": "barions"}, "Did you mean 'baryons'"),
        ({"cut": "clean"}, "no systematic to cut away"),
        ({"save": "cut.toml"}, "Only a cut can be saved"),
        ({"cut": "baryons", "save": "taken.toml"}, "already has a scenario 'baryons-cut'"),
        ({"cut": "baryons", "save": "inline.toml"}, "cannot be added"),
        ({"at": {"a": 30}}, "outside its prior"),
    ],
)
def test_bad_requests_are_refused_before_any_fit(options, message, fits):
    Path("taken.toml").write_text('[[scenarios]]\nname = "baryons-cut"')
    Path("inline.toml").write_text("scenarios = []")
    with pytest.raises(covertrack.InputError, match=message):
        covertrack.shifts(described(CLEAN, DIRTY), **options)
    assert not fits


def test_a_cut_of_the_nearest_supernovae_equals_a_sample_without_them():
    redshifts = np.geomspace(0.02, 1.2, 20)
    rows = (f"sn{z:.3f} {z} {z} 0 {24 + 5 * np.log10(z)} 0.05" for z in redshifts)
    Path("sn.txt").write_text("\n".join(["#name zcmb zhel dz mb dmb", *rows]))
    nearby = {"name": "nearby", "systematic": {"offset": 0.3, "points": {"redshift": {"below": 0.021}}}}

    def experiment(*scenarios, **sample):
        model = {"kind": "distances", "supernovae": {"table": "sn.txt"} | sample}
        parameters = {"omega_m": {"prior": {"uniform": [0.05, 0.9]}, "truth": 0.3}}
        return described(*scenarios, model=model, parameters=parameters, data={})

    answer = covertrack.shifts(experiment(CLEAN, nearby), cut="nearby", tolerance=0.05)
    (without,), cut = covertrack.shifts(experiment(CLEAN, z_min=0.021)).rows(), answer.rows()[-1]
    assert answer.cut["drop"] == [{"redshift": {"below": 0.022}}]
    assert (cut["n_data"], cut["mean"], cut["sd"]) == pytest.approx(
        (without["n_data"], without["mean"], without["sd"]), rel=1e-3
    )
    assert len({plan_run(experiment(each)).plan.observed_identity for each in (nearby, answer.cut)}) == 2
