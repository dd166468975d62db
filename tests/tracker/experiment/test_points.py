"""Choosing data points for cuts and offsets."""

from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.analysis.runs.sweeps import sweeps_among
from covertrack.tracker.experiment.covariances import kept_points
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.experiment.points import Span, chosen, references_chosen
from covertrack.tracker.experiment.scenarios import Scenario
from support.described import ANGLE, BARYONS, PAIR, STATISTIC, described
from support.experiments import two_means

NUMBER, IS_MINUS = np.arange(len(ANGLE)) + 1, STATISTIC == "minus"
# Two BAO points, and three supernovae less one at z = 0.02.
DIFFERENCES = {
    "likelihood": np.array(["bao"] * 2 + ["supernovae"] * 3),
    "redshift": np.array([0.05, 1, 0.05, 0.3, 0.8]),
    "reference_redshift": np.array([np.nan] * 2 + [0.02] * 3),
}


def planned(**keys):
    return plan_run(described({"name": "it"} | keys))


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ({"angle": {"below": 4}}, ANGLE < 4),
        ({"angle": {"above": 4, "at_most": 16}}, (ANGLE > 4) & (ANGLE <= 16)),
        ({"angle": [2, 8], "statistic": "minus"}, (ANGLE >= 2) & (ANGLE <= 8) & IS_MINUS),
        ({"angle": 8}, ANGLE == 8),
        ({"bin": 2}, PAIR[:, 1] == 2),
        ({"bin2": [1]}, PAIR[:, 1] == 1),
        ({"bins": [2, 1]}, PAIR[:, 1] == 2),
        ({"label": "xi[minus] 1x? *"}, IS_MINUS),
        (["1-2", 5, {"statistic": "minus"}, {"angle": 32}], np.isin(NUMBER, [1, 2, 5]) | IS_MINUS | (ANGLE == 32)),
    ],
)
def test_the_same_selection_keeps_drops_and_offsets(points, expected):
    np.testing.assert_array_equal(planned(keep=points).assumptions.kept, np.flatnonzero(expected))
    np.testing.assert_array_equal(planned(drop=points).assumptions.kept, np.flatnonzero(~expected))
    clean = planned().source(range(2)).data
    for systematic, size in [({"offset": 0.04}, 0.04), ({"file": BARYONS, "scale": 2}, 2 * BARYONS)]:
        moved = planned(systematic=systematic | {"points": points}).source(range(2)).data
        np.testing.assert_allclose(moved - clean, [size * expected] * 2, atol=1e-12)


def test_limits_allow_for_single_precision_and_pass_over_points_without_the_scale():
    values = np.array([np.float32(0.1), np.float32(0.7), np.nan])
    assert Span(at_least=0.7).holds(values).tolist() == [False, True, False]
    assert not Span(above=0.1, below=0.7).holds(values).any()


def test_a_swept_cut_is_stored_repeated_and_found_as_a_sweep():
    swept = {"name": "cut", "drop": {"statistic": "minus"}, "sweep": {"drop.angle.below": [1, 3, 5]}}
    runs = covertrack.run(described(swept)).runs
    assert [run.scenario for run in runs] == ["cut-1", "cut-3", "cut-5"]
    assert len({run.simulation_set_id for run in runs}) == 1
    assert [bool(run.notes) for run in runs] == [True, False, False]
    assert [sweep.key for sweep in sweeps_among(runs)] == ["drop.angle.below"]
    assert covertrack.rerun(runs[1]).is_exact


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"drop": {"statistic": "minsu"}}, "no data point has the statistic 'minsu'. Did you mean 'minus'"),
        ({"drop": {"bin": 3}}, "no data point has bin = 3"),
        ({"drop": {"redshift": [0, 1]}}, "points have no redshift"),
        ({"drop": {"angel": 1}}, "Did you mean 'angle'"),
        ({"drop": {"angle": [8, 2]}}, "drop.angle: no value lies within"),
        ({"drop": {"angle": [1, 2, 4]}}, "is a range"),
        ({"drop": {}}, "say which points"),
        ({"drop": "xi*"}, "or give a table"),
        ({"keep": {"angle": {"above": 100}}}, "leaves no data"),
        ({"drop": "1-3", "sweep": {"drop.angle.below": [1, 2]}}, "make drop one table"),
        ({"systematic": {"offset": 1, "points": {"angle": {"below": 0.1}}}}, "moves no data point"),
        ({"systematic": {"offset": 1, "file": BARYONS}}, "give one of: file, offset"),
    ],
)
def test_a_selection_that_cannot_be_meant_is_refused(keys, message):
    with pytest.raises(covertrack.InputError, match=message):
        planned(**keys)


def test_a_model_without_columns_says_how_to_choose():
    with pytest.raises(covertrack.InputError, match=r"no angle\. Choose them by number"):
        plan_run(two_means(scenarios=[{"name": "it", "drop": {"angle": 1}}]))


def test_the_supernova_that_the_others_are_taken_from_is_offset_and_cut_by_its_redshift():
    def kept(**keys):
        positions, adrift = kept_points(Scenario(name="it", **keys), DIFFERENCES, 5)
        return positions.tolist(), positions[adrift].tolist()

    nearby = {"likelihood": "supernovae", "redshift": {"below": 0.1}}
    points = Scenario(name="it", drop=nearby).drop
    moves = chosen(points, DIFFERENCES, 5).astype(int) - references_chosen(points, DIFFERENCES, 5)
    assert moves.tolist() == [0, 0, 0, -1, -1]
    assert kept(drop={"likelihood": "supernovae"}) == kept(keep={"likelihood": "bao"}) == ([0, 1], [])
    assert kept(drop={"redshift": {"above": 0.5}}) == kept(keep="1, 3-4") == ([0, 2, 3], [])
    assert kept(drop=nearby) == ([0, 1, 3, 4], [3, 4])
    assert kept(keep={"redshift": [0.1, 2]}) == ([1, 3, 4], [3, 4])


def test_a_table_describes_the_points_of_any_model():
    def kept(table, drop):
        Path("points.csv").write_text(table)
        experiment = two_means(scenarios=[{"name": "it", "drop": drop}], n_data=4)
        experiment["data"]["points"] = "points.csv"
        return plan_run(experiment).assumptions.kept.tolist()

    table = "Statistic,bin1,angle,value\nxi,1,2.5,7\nxi,2,5,7\nxi,2,10,7\nbao,nan,nan,7\n"
    assert kept(table, {"angle": {"below": 6}}) == [2, 3]
    assert kept(table, [{"statistic": "bao"}, {"bin": 1}]) == [1, 2]
    from_pandas = "The angle of each point\n,statistic,angle,redshift\n0,DV,,0.3\n1,DV,,0.5\n2,xi,2.5,\n3,xi,5,\n"
    assert kept(from_pandas, [{"redshift": 0.3}, {"angle": 5}]) == [1, 2]
    assert kept("# label\na\nb\nc\nd\n", {"label": "c"}) == [0, 1, 3]
    assert kept("angle;n\n0,5;1\n1,5;1\n2,5;1\n3,5;1\n", {"angle": [1, 3]}) == [0, 3]
    faults = {"xi,1,": ("xi,0,", "bins count 1"), "2.5": ("2.5'", "is no number"), "xi,2,5,7\n": ("", "has 3 rows")}
    for right, (wrong, message) in faults.items():
        with pytest.raises(covertrack.InputError, match=message):
            kept(table.replace(right, wrong), "1")
