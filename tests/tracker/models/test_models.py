import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import covertrack
from covertrack.tracker.expressions import Expression
from covertrack.tracker.models.table import TableSettings


def cubic(a, b):
    return np.stack(np.broadcast_arrays(a**3 - b, a * b**2, 1 + 0 * a), axis=-1)


def tabulated(**priors):
    return {
        "name": "table",
        "model": {"kind": "table", "file": "table.npz"},
        "parameters": {name: {"prior": prior} for name, prior in priors.items()},
    }


def test_a_table_is_exact_for_a_cubic_whatever_the_order_of_its_axes():
    a, b = np.array([2, 1.7, 1, 0.4, 0]), np.linspace(-1, 1, 7)
    np.savez("table.npz", a=a, b=b, theory=cubic(a[:, None], b))
    experiment = tabulated(b={"uniform": [-1, 1]}, a={"uniform": [0, 2]})
    assert covertrack.predict(experiment, {"a": 0.77, "b": -0.3}).prediction == pytest.approx(cubic(0.77, -0.3))


@given(st.integers(2, 12), st.integers(0, 100))
def test_a_table_is_scipys_spline(length, seed):
    rng = np.random.default_rng(seed)
    axis, theory = np.cumsum(rng.uniform(0.1, 1, length)), rng.standard_normal((length, 3))
    points = np.r_[axis[0], rng.uniform(axis[0], axis[-1], 20), axis[-1]]
    np.savez("table.npz", a=axis, theory=theory)
    model = TableSettings(kind="table", file="table.npz").build({"a": (axis[0], axis[-1])}).model
    predicted = model.predict(points[:, None])
    np.testing.assert_allclose(predicted, CubicSpline(axis, theory)(points), atol=1e-9)


def test_a_square_table_in_another_order_is_refused_as_ambiguous():
    axis = np.linspace(0, 1, 5)
    np.savez("table.npz", a=axis, b=axis, theory=cubic(axis[:, None], axis))
    with pytest.raises(covertrack.InputError, match="unclear which dimension"):
        covertrack.predict(tabulated(b={"uniform": [0, 1]}, a={"uniform": [0, 1]}), {"a": 0.5, "b": 0.5})


def test_a_normal_prior_is_cut_at_the_tables_edge_and_says_so():
    axis = np.linspace(0, 1, 5)
    np.savez("table.npz", a=axis, theory=axis[:, None])
    experiment = tabulated(a={"normal": [0, 0.2]}) | {"data": {"observed": [0.0], "covariance": [[1e6]]}}
    (run,) = covertrack.run(experiment).runs
    assert "removes 50.0%" in run.notes[0]
    summary = covertrack.posterior(run).summary
    assert summary.mean.item() == pytest.approx(0.2 * np.sqrt(2 / np.pi), abs=1e-3)
    assert summary.log_evidence.item() == pytest.approx(0, abs=0.005)


def test_predict_gives_chi2_under_the_true_covariance_or_a_scenarios(cli):
    covertrack.init("linear")
    true = cli("predict", "experiment.toml", "--at", "slope=0.4", "--format", "json").json
    assert true["prediction"] == pytest.approx(1 + 0.4 * np.arange(5))
    diagonal = covertrack.predict("experiment.toml", {"slope": 0.4}, scenario="correlations-ignored")
    assert diagonal.chi2 == pytest.approx(np.sum((diagonal.observed - diagonal.prediction) ** 2) / 0.04)
    scaled = covertrack.predict("experiment.toml", {"slope": 0.4}, scenario="scaled-0.8")
    assert scaled.chi2 == pytest.approx(true["chi2"] / 0.8)


@pytest.mark.parametrize("template", ["linear", "python", "table", "distances", "shear", "paper"])
def test_every_template_runs_and_can_be_repeated_from_its_record(template):
    file = covertrack.init(template, "here")
    text = file.read_text()
    file.write_text(text.replace("count = ", "count = 12 # "))
    runs = covertrack.run(file).runs
    assert {(run.state, run.n, run.n_failed) for run in runs} == {("complete", 12, 0)}
    file.unlink()
    assert covertrack.rerun(runs[-1], trust_code=True).is_exact


def test_init_overwrites_nothing():
    Path("theory.py").write_text("mine")
    with pytest.raises(covertrack.InputError, match="exists already"):
        covertrack.init("python")
    assert [path.name for path in Path().iterdir()] == ["theory.py"]


@pytest.mark.parametrize(
    ("text", "value"),
    [("a * (b / 2)^2", 12), ("-a + sqrt(b)", -1), ("'t[0]' ** 2", 4), ("0 < a < b and not_b > 0", True)],
)
def test_expressions(text, value):
    assert Expression(text)({"a": 3.0, "b": 4.0, "t[0]": 2.0, "not_b": 1.0}) == value


@pytest.mark.parametrize("text", ["open('x')", "a.real", "[a]", "lambda: a", "a +", "c", "a if a else a"])
def test_an_expression_is_only_arithmetic(text):
    with pytest.raises(covertrack.InputError):
        Expression(text).check(["a"])


def test_the_users_folder_is_on_the_path_only_while_their_code_runs():
    Path("slope.py").write_text("SLOPE = 3")
    Path("late.py").write_text("def predict(theta):\n    import slope\n    return slope.SLOPE * theta")
    before, parameters = list(sys.path), {"a": {"prior": {"uniform": [0, 2]}, "truth": 1}}
    experiment = {"name": "x", "model": {"kind": "python", "function": "late.py:predict"}, "parameters": parameters}
    assert covertrack.predict(experiment).prediction.tolist() == [3]
    assert sys.path == before
