import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.transforms import Bbox
from PIL import Image

import covertrack
from covertrack.analysis.coverage.assessment import stored_runs
from covertrack.analysis.output.plotting import Drawing
from covertrack.analysis.runs.sweeps import sweeps_among
from support.experiments import assert_covers
from support.showcase import AWKWARD, TWO_SCENARIOS, unit_gaussian, words_in


def drawn(panel, label):
    return next(handle for handle, name in zip(*panel.get_legend_handles_labels(), strict=True) if name == label)


def radius_of(patch):
    distances = np.hypot(*(patch.get_path().vertices - 1.5).T)
    assert np.ptp(distances) < 0.02
    return distances.mean()


def radius(level):
    return np.sqrt(-2 * np.log(1 - level))


def assert_well_laid_out(figure):
    """Nothing is cut off, and panels, legend and title keep clear of each other."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [each.get_tightbbox(renderer) for each in (*figure.legends, *figure.texts)]
    boxes.append(Bbox.union([panel.get_tightbbox(renderer) for panel in figure.axes]))
    labels = [axis.label for panel in figure.axes for axis in (panel.xaxis, panel.yaxis) if axis.label.get_text()]
    for panel in figure.axes:
        low, high = panel.get_xlim()
        upright = [each for each in panel.get_xticklabels() if not each.get_rotation()]
        labels += [each for each in upright if low <= each.get_position()[0] <= high]
    label_boxes = [each.get_window_extent(renderer) for each in labels]
    assert all(box.count_overlaps(label_boxes) == 1 for box in label_boxes)
    for box in boxes:
        assert box.count_overlaps(boxes) == 1
        assert figure.bbox.padded(1).count_contains(box.corners()) == 4


def test_the_figures_show_the_closed_form(store):
    """With a quarter of the true covariance, the contour of level a covers 1 - (1 - a)^(1/4)."""
    figures = covertrack.figures(["unit/correct", "unit/scaled-0.25"], store=store)

    levels, coverage = drawn(figures["unit-comparison"].axes[0], "scaled-0.25").get_data()
    assert_covers(coverage, 1 - (1 - levels) ** 0.25, 1000)
    cut = drawn(figures["unit-scaled-0.25-calibration"].axes[0], f"68% covers {100 * coverage[68]:g}%")
    assert tuple(cut.get_xydata()[1]) == (0.68, coverage[68])

    _, biased = figures["unit-contours"].axes
    assert radius_of(drawn(biased, "nominal 68%, 95%")) == pytest.approx(radius(0.68) / 2, abs=0.01)
    assert radius_of(drawn(biased, "corrected 68%")) == pytest.approx(radius(0.68), abs=0.12)
    assert radius_of(drawn(biased, "nominal in 'correct'")) == pytest.approx(radius(0.68), abs=0.01)


def test_coverage_is_drawn_against_the_swept_value(store):
    ((name, figure),) = Drawing().sweeps_of(stored_runs("unit", store))
    scales, coverage = figure.axes[0].containers[0].lines[0].get_data()
    assert (name, list(scales)) == ("sweep-covariance_scale", [0.25, 0.5, 1, 2])
    assert_covers(coverage, 1 - 0.32 ** np.array(scales, dtype=float), 1000)
    assert_well_laid_out(figure)


def test_a_sweep_is_told_from_scenarios_that_merely_differ():
    def sweeps(*scenarios):
        runs = covertrack.run(unit_gaussian("a", scenarios, count=0)).runs
        return {each.key: {series.name: series.values for series in each.series} for each in sweeps_among(runs)}

    assert sweeps(*TWO_SCENARIOS) == {}
    assert sweeps({"name": "b", "sweep": {"bias.sigma": [0.2, 0.1], "bias.draw": [0, 1]}}) == {
        "bias.sigma": {"bias.draw = 0": (0.1, 0.2), "bias.draw = 1": (0.1, 0.2)}
    }
    assert sweeps({"name": "p", "sweep": {"priors.a.normal": [[0, 1], [0, 2], [0, 3]]}}) == {
        "priors.a.normal[1]": {"": (1, 2, 3)}
    }


@pytest.mark.parametrize(("n_parameters", "n_panels"), [(1, 1), (2, 1), (4, 10), (5, 5), (12, 6)])
def test_any_number_of_parameters_is_laid_out(n_parameters, n_panels):
    rng = np.random.default_rng(0)
    names = [f"cosmological_parameters--w_{place}" for place in range(n_parameters)]
    *mocks, observed = 1e-4 * rng.normal(size=(3, 200, n_parameters)) - 0.0123
    covertrack.ingest_samples(
        "e/" + "long name " * 15 + "x", mocks, [-0.0123] * n_parameters, names=names, observed=observed
    )
    calibration, contours, error = covertrack.figures("e").values()
    assert len(contours.axes) == n_panels
    for figure in (calibration, contours, error):
        assert_well_laid_out(figure)
    if n_parameters == 12:
        assert len(list(covertrack.figures("e", params=names[3:6]).values())[1].axes) == 6


def test_fifty_scenarios_stay_readable():
    scenarios = [{"name": "s", "sweep": {"covariance_scale": (np.arange(50, 0, -1) / 20).tolist()}}]
    runs = covertrack.run(unit_gaussian("a", scenarios, count=100, data={"covariance": np.eye(1)})).runs
    overlay, ranking = dict(Drawing().curves_of(runs)).values()
    assert overlay.axes[0].get_legend_handles_labels()[1] == ["s-2.5 (highest)", "s-0.05 (lowest)", "48 others"]
    lines = sorted((each.get_position()[1], each.get_text()) for each in ranking.axes[0].get_yticklabels())
    assert (len(lines), lines[0][1]) == (50, "s-0.05")
    assert_well_laid_out(overlay)
    assert_well_laid_out(ranking)


def test_names_stay_text_even_if_the_user_typesets_with_latex(store):
    with matplotlib.rc_context({"text.usetex": True}):
        figures = covertrack.figures(AWKWARD[0], store=store)
        last = {name.rpartition("-")[2]: figure for name, figure in figures.items()}
        words = {kind: words_in(last[kind]) for kind in ("comparison", "ranking", "contours", "calibration")}
    for kind in ("comparison", "ranking", "contours"):
        assert set(AWKWARD) <= set(words[kind])
    assert {"<b>x</b>/theta[0]", r"=1+1, $\Omega$"} <= set(words["calibration"])


def test_a_label_is_typeset_unless_it_is_broken():
    experiment = unit_gaussian("ab", TWO_SCENARIOS[:1], count=0)
    experiment["parameters"]["a"]["label"], experiment["parameters"]["b"]["label"] = r"$\Omega_m$", r"$\nosuch$"
    covertrack.run(experiment)
    words = words_in(covertrack.figures("unit")["unit-correct-contours"])
    assert r"$\nosuch$" in words
    assert r"$\Omega_m$" not in words


def test_plot_writes_each_format_and_the_same_bytes_again(cli, store, tmp_path):
    arguments = ("plot", "unit/correct", "--params", "a", "--levels", "0.6827", "--store", store)
    files = [tmp_path / each for each in cli(*arguments, "--format", "png,PDF,svg").out.split()]
    first = {file.name: file.read_bytes() for file in files}
    assert len(first) == 9
    assert min(Image.open(files[0]).size) > 600
    assert b"/Type3" not in first["unit-correct-contours.pdf"]
    assert b"corrected 68.3%" in first["unit-correct-contours.svg"]
    cli(*arguments, "--format", "pdf,svg")
    assert {file.name: file.read_bytes() for file in files} == first


def test_runs_over_many_truths_have_maps_and_are_marked_as_pooled(store):
    figures = covertrack.figures("spread/overconfident", store=store)
    assert {"neyman", "map", "check"} <= {name.rpartition("-")[2] for name in figures}
    assert figures["spread-overconfident-calibration"].axes[0].get_ylabel().endswith("(pooled)")
    assert "Neyman 68%" in figures["spread-overconfident-contours"].axes[0].get_legend_handles_labels()[1]


def test_a_finding_without_runs_is_drawn_by_its_number():
    covertrack.bound_table(store="covertrack.db")
    (figure,) = covertrack.figures(findings=[1]).values()
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("unit", "--format", "png,gif"), "not 'gif'"),
        (("unit", "--params", "a,c"), "does not measure 'c'"),
        (("unit", "--levels", "68"), "write 0.68"),
        (("unit", "--finding", "99"), "no finding 99"),
        ((), "Name an experiment"),
    ],
)
def test_bad_input_writes_nothing(cli, store, tmp_path, arguments, message):
    outcome = cli("plot", *arguments, "--store", store)
    assert outcome.status == 2
    assert message in outcome.err
    assert list(tmp_path.iterdir()) == []
