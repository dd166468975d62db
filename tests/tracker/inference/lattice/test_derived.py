from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import covertrack
from covertrack.tracker.errors import FitError
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.inference.derived import DerivedFunction
from covertrack.tracker.inference.lattice.engine import LatticeEngine, fit_observed
from covertrack.tracker.inference.priors import LogUniform, Uniform
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets
from covertrack.tracker.records.fits import PER_FIT, PER_PARAMETER
from covertrack.tracker.store.fits import load_fits
from support.derived_posteriors import ALONE, PAIRS, linear, unit_noise, with_derived_truths
from support.experiments import assert_covers, two_means
from support.posteriors import PROBLEMS, Gaussian, measures_of

CASES = ALONE | PAIRS
# The benchmark runs these too.
SLOW = {
    "a parameter and a sum of 4",
    "a sum of 4 parameters",
    "a sum of 4 cut by an edge",
    "a parameter cut by an edge, and a sum of 4",
}


def assert_accurate(case, fits, data_sets):
    # A few simulations can have twice the error that all have in the mean.
    limits = {"credibility": 0.008 * len(case.region), "relative tail": 0.15}
    if len(case.region) == 1:
        limits |= {"cdf": 0.005} | ({} if case is ALONE["a ratio with a pole"] else {"mean": 0.01, "sd": 0.02})
    assert not fits.failures
    found = case.errors(fits, data_sets)
    assert {kind: found[kind] for kind, limit in limits.items() if not found[kind] < limit} == {}


def fit(problem, rules, n=16, paired=None, **changes):
    measures = measures_of(problem.prior, rules, paired)
    data_sets = replace(with_derived_truths(problem.simulate(n, seed=1), measures), **changes)
    return problem.engine(measures=measures).fit(data_sets), data_sets


@pytest.mark.parametrize("name", [name for name in CASES if name not in SLOW])
def test_marginals_match_closed_forms(name):
    case = CASES[name]
    data_sets = case.simulate(8, seed=2)
    fits, blank = case.engine().fit(data_sets), case.measures.blank(8)
    assert (fits.parameters, fits.regions, fits.derived) == (blank.parameters, blank.regions, blank.derived)
    assert_accurate(case, fits, data_sets)
    size = len(fits.free)
    expected = case.measures.derive(fits.best[:, :size])
    assert fits.best[:, size:] == pytest.approx(
        np.where(np.isfinite(expected), expected, np.nan), abs=1e-3, nan_ok=True
    )


@pytest.mark.parametrize(
    "name", ["across it", "a kink in a corner", "a parameter and a square", "two sums of 3 parameters"]
)
def test_a_lattice_of_its_own_is_as_accurate(name):
    data_sets = CASES[name].simulate(2, seed=3)
    assert_accurate(CASES[name], CASES[name].engine(n_pilots=1).fit(data_sets), data_sets)


@settings(max_examples=10)
@given(st.floats(-0.999, 0.999), st.floats(0, np.pi), st.floats(-20, 20))
def test_any_combination_of_gaussians_in_any_units(correlation, angle, log_unit):
    case = linear(Gaussian.correlated(2, correlation), 10**log_unit * np.array([np.cos(angle), np.sin(angle)]))
    data_sets = case.simulate(16, seed=1)
    assert_accurate(case, case.engine(n_pilots=32).fit(data_sets), data_sets)


@pytest.mark.parametrize("name", ["across it", "along and across a correlation of 0.999"])
def test_small_tails_keep_their_size(name):
    case, distances = CASES[name], np.array([2.8, 3.3, 3.7, 4.5, 9.0])
    across = np.array([1, 2]) * np.sqrt(0.002) / 2
    data_sets = replace(case.simulate(5, seed=1), data=np.outer(distances, across))
    fits = case.engine().fit(data_sets)
    tails = fits.tail[:, fits.regions.index(case.region)]
    assert tails == pytest.approx(stats.chi2.sf(distances**2, len(case.region)), rel=0.1, abs=1e-6)


@pytest.mark.parametrize("name", ["curved", "inside a disc", "unphysical region", "3 parameters, correlation 0.995"])
def test_a_shear_changes_no_credibility_and_no_number_of_the_free_parameters(name):
    fits, data_sets = fit(PROBLEMS[name], {"x": "2 * a + 1", "y": "b + 0.6 * a"}, paired=["a", "b", "y"])
    plain, tails = PROBLEMS[name].engine().fit(data_sets), dict(zip(fits.regions, fits.tail.T, strict=True))
    assert tails["x",] == pytest.approx(tails["a",], abs=0.005)
    assert tails["a", "y"] == pytest.approx(tails["a", "b"], abs=0.015)
    for region in [("a", "b"), ("a",), ("b",)]:
        np.testing.assert_array_equal(tails[region], plain.tail[:, plain.regions.index(region)])
    for field in PER_PARAMETER:
        np.testing.assert_array_equal(getattr(fits, field)[:, : len(fits.free)], getattr(plain, field))
    for field in PER_FIT:
        np.testing.assert_array_equal(getattr(fits, field), getattr(plain, field))


@pytest.mark.parametrize("kind", ["custom", "t", "scaled"])
def test_every_kind_of_likelihood(kind):
    problem = PROBLEMS["2 parameters, 1000 times narrower"]
    measures = measures_of(problem.prior, {"x": "-3 * b"})
    data_sets, likelihood = with_derived_truths(problem.simulate(88, seed=1), measures), problem.likelihood
    if kind == "custom":
        likelihood = CustomLikelihood(
            lambda theta, data: -np.log(np.cosh((theta - data).clip(-99, 99)) ** 4).sum(axis=1)
        )
    elif kind == "t":
        likelihood = replace(likelihood, n_mocks=40, redraw=True, form="t")
    else:
        data_sets = replace(data_sets, scales=np.random.default_rng(0).normal(1, 0.1, (88, 2)))
    fits = LatticeEngine(problem.prior, likelihood, measures, data_sets.take(slice(48))).fit(
        data_sets.take(slice(48, 88))
    )
    assert fits.tail[:, -1] == pytest.approx(fits.tail[:, -2], abs=0.01)
    assert fits.cdf[:, 2] == pytest.approx(1 - fits.cdf[:, 1], abs=0.002)
    assert fits.sd[:, 2] == pytest.approx(3 * fits.sd[:, 1], rel=0.005)


def test_a_function_is_evaluated_only_inside_the_prior_and_not_for_each_simulation():
    problem, sizes = unit_noise((2, 0), LogUniform(0.5, 9), constraint=lambda theta: theta[:, 1] < 2), []

    def function(theta):
        assert problem.prior.allows(theta).all()
        sizes.append(len(theta))
        return theta.sum(axis=1)

    measures = measures_of(problem.prior, {"x": DerivedFunction(function, ("a", "b"))})
    engine, data_sets = problem.engine(measures=measures), with_derived_truths(problem.simulate(64, seed=1), measures)
    data_sets = replace(data_sets, data=data_sets.data / 3 + [1.5, 0])
    first = engine.fit(data_sets)
    sizes.clear()
    np.testing.assert_array_equal(engine.fit(data_sets).tail, first.tail)
    assert sum(sizes) < 4


def test_the_derived_truth_need_not_follow_from_the_free_ones():
    truths = np.array([[-1.0], [-0.02], [0.02], [1], [np.inf], [np.nan]])
    fits, _ = fit(
        unit_noise((0.5, 0), Uniform(0, 30)), {"x": "2 * a"}, 6, data=np.tile([-1.0, 0], (6, 1)), derived_truths=truths
    )
    beyond = stats.norm.sf(1 + np.array([0.01, 0.5])) / stats.norm.sf(1)
    assert fits.tail[:5, -1] == pytest.approx([0, 0, *beyond, 0], abs=0.005)
    assert fits.cdf[:5, -1] == pytest.approx([0, 0, *(1 - beyond), 1], abs=0.005)
    assert list(fits.failures) == [5]
    assert fits.failures[5].startswith("x is not a number at the truth")


def test_a_pair_misses_a_truth_outside_the_prior():
    fits, _ = fit(unit_noise((-0.01, 0), Uniform(0, 30)), {"x": "a + b"}, paired=["a", "x"])
    assert fits.regions[0] == ("a", "x")
    assert (fits.tail[:, 0] == 0).all()
    assert (fits.tail[:, 2] > 0).all()


def test_a_value_that_is_not_finite_fails_only_the_fits_with_mass_there():
    problem, data = unit_noise((5, 0)), np.array([[2.0, 0], [6, 0]])
    fits, data_sets = fit(problem, {"x": "sqrt(a)"}, 2, data=data)
    assert list(fits.failures) == [0]
    assert fits.failures[0].startswith("x is not finite in part of the posterior")
    assert np.isnan(fits.tail[0]).all()
    assert fits.cdf[1, 2] == pytest.approx(stats.norm.cdf(-1), abs=0.002)
    with pytest.raises(FitError, match="x is not finite"):
        fit_observed(
            problem.prior, problem.likelihood, measures_of(problem.prior, {"x": "sqrt(a)"}), data_sets.take(slice(1))
        )


@pytest.mark.parametrize("rule", ["sin(1e5 * a^2)", "abs(a - 20) + a"], ids=["noise", "constant where the mass is"])
def test_a_parameter_without_a_density_to_find_fails(rule):
    fits, _ = fit(unit_noise((0.3,)), {"x": rule}, 2)
    assert fits.failed.all()
    assert all(reason.startswith("x ") for reason in fits.failures.values())


def test_moments_that_diverge_are_not_given():
    case = ALONE["a ratio with a pole"]
    fits = case.engine().fit(case.simulate(4, seed=2))
    assert np.isnan([fits.mean[:, 2], fits.sd[:, 2]]).all()
    assert np.isfinite(fits.tail).all()


def test_moments_that_lie_beyond_the_lattice_are_not_given():
    fits, data_sets = fit(unit_noise((0,)), {"x": "exp(a)", "y": "exp(8 * a)"})
    assert fits.sd[:, 1] == pytest.approx(stats.lognorm.std(1, scale=np.exp(data_sets.data[:, 0])), rel=0.01)
    assert np.isnan(fits.sd[:, 2]).all()
    assert fits.cdf[:, 2] == pytest.approx(fits.cdf[:, 0], abs=0.005)


@pytest.mark.parametrize(
    "name",
    [
        "across it",
        "an exponential",
        "a square",
        "a step at a constraint",
        "a product",
        "a parameter and a sum, correlation 0.999",
        "a parameter and an exponential, correlation 0.999",
        "two sums cut by an edge, with the truth on it",
        "a parameter cut by an edge, and a sum of 3",
    ],
)
def test_observed_densities_are_as_accurate(name):
    case = CASES[name]
    data_set, measures, size = case.simulate(1, seed=4), case.measures, len(case.region)
    posterior = fit_observed(case.problem.prior, case.problem.likelihood, measures, data_set)
    summary, density = posterior.summary, posterior.densities[case.region]
    assert list(posterior.densities) == list(measures.regions)
    assert np.isnan([*summary.tail[0], *summary.cdf[0]]).all()
    assert summary.best[:, len(summary.free) :] == pytest.approx(measures.derive(summary.best[:, : len(summary.free)]))
    tempered = (density.mass * (density.tails > 1e-3) / density.tails.clip(1e-3) ** 0.6).ravel()
    cells = np.random.default_rng(0).choice(len(tempered), 24, p=tempered / tempered.sum())
    exact = case.at(data_set.data[0], density.points.reshape(-1, size)[cells])[0]
    assert np.sqrt(np.mean((density.tails.ravel()[cells] - exact) ** 2)) < 0.005 * size
    assert density.tails.ravel()[cells] == pytest.approx(exact, rel=0.15)
    assert density.mass[density.tails < 0.05].sum() == pytest.approx(0.05, abs=0.01)


def test_a_run_covers_a_derived_parameter_and_extends_to_the_same_numbers(tmp_path):
    def fits_of(store, *counts):
        for count in counts:
            experiment = two_means(count, derived={"total": "p0 + 2 * p1"}, measure=["p0", "total"])
            (run,) = covertrack.run(experiment, store=store, mirror=False).runs
        return load_fits(run.store, run).fits

    whole, extended = fits_of(tmp_path / "whole.db", 2000), fits_of(tmp_path / "extended.db", 300, 2000)
    assert whole.regions == (("p0", "total"), ("p0",), ("total",))
    assert (whole.derived_truth == 1).all()
    for field in ("tail", *PER_PARAMETER):
        np.testing.assert_array_equal(getattr(extended, field), getattr(whole, field))
    assert whole.sd[:, 2] == pytest.approx(np.sqrt(5 / 50), rel=0.002)
    assert_covers((whole.tail > 0.32).mean(axis=0), 0.68, 2000)


def test_s8_of_kids450_agrees_with_direct_integration(published):
    folder, truth, n = published / "kids450", np.array([[0.2, 0.838]]), 200
    experiment = {
        "name": "kids450",
        "data": {"covariance": str(folder / "kidsdata" / "xipmcutcov_kids_analytic_inc_m_blind1.dat")},
        "model": {"kind": "table", "file": str(folder / "theory_table.npz")},
        "parameters": {
            "omega_m": {"prior": {"uniform": [0.09, 0.65]}, "truth": 0.2},
            "sigma8": {"prior": {"uniform": [0.37, 1.1]}, "truth": 0.838},
        },
        "derived": {"S8": "sigma8 * (omega_m / 0.3)^0.5"},
        "simulations": {"count": n},
    }
    engine = plan_run(experiment).engine
    likelihood, noise = engine.problem.likelihood, np.random.default_rng(0).standard_normal((n, 130))
    data = likelihood.model.predict(truth) + noise @ np.linalg.cholesky(likelihood.covariance).T
    data_sets = with_derived_truths(DataSets(data, np.arange(n), truth.repeat(n, axis=0)), engine.problem.measures)
    fits = engine.fitter(data_sets).fit(data_sets)

    # For each S8, the midpoint rule in ln omega_m, between the limits that the priors leave.
    s8, true_s8 = np.linspace(0.25, 1.25, 1001), data_sets.derived_truths[0, 0]
    low, high = np.log(np.maximum(0.3 * (s8 / 1.1) ** 2, 0.09)), np.log(np.minimum(0.3 * (s8 / 0.37) ** 2, 0.65))
    omega_m = np.exp(low + np.outer(np.arange(0.5, 80) / 80, high - low))
    points = np.stack([omega_m, s8 / np.sqrt(omega_m / 0.3)], axis=-1).reshape(-1, 2)
    predictions = (likelihood.model.predict(points) - likelihood.model.predict(truth)) @ likelihood.whitener.T
    likelihoods = np.exp(noise @ predictions.T - 0.5 * (predictions**2).sum(axis=1)).reshape(n, *omega_m.shape)
    fine = np.linspace(0.25, 1.25, 20001)
    lines = [np.interp(fine, s8, each) for each in (likelihoods * np.sqrt(omega_m)).sum(axis=1) * (high - low)]
    tails = np.array([each[each < np.interp(true_s8, fine, each)].sum() / each.sum() for each in lines])
    assert np.sqrt(np.mean((fits.tail[:, -1] - tails) ** 2)) < 0.003
    assert fits.tail[:, -1] == pytest.approx(tails, rel=0.1)
    assert fits.mean[:, -1] == pytest.approx([each @ fine / each.sum() for each in lines], abs=2e-4)
