import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.map_fitting import load_map
from covertrack.tracker.records.fits import Fits, standard_regions
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.records.runs import RunPlan
from covertrack.tracker.records.simulations import SimulationSet
from covertrack.tracker.running import runner
from covertrack.tracker.store import mocks, runs, schema, simulations, transfer
from covertrack.tracker.store.findings import load_findings, save_finding
from covertrack.tracker.store.opening import open_store
from support.experiments import PAPER_SCENARIOS, two_means
from support.faults import assert_sound, results, write_experiment


def sizes(store):
    """Rows in every table but those whose chunks may be cut elsewhere."""
    names = [name for name in schema.metadata.tables if not name.endswith("_chunks")]
    return {name: covertrack.sql(f"SELECT count(*) FROM {name}", store=store).rows() for name in names}


def test_everything_arrives_and_repeating_adds_nothing(cli):
    for count in (50, 100):
        covertrack.run(two_means(count, PAPER_SCENARIOS), store="a.db")
    covertrack.annotate("means/prior", tags={"paper": "yes"}, note="good", store="a.db")
    save_finding(open_store("a.db"), Finding("odds", "Of two", {}, {}, {"x": 1.0}, (3, 1)))
    source = Path("a.db").read_bytes()
    assert "gained 3 runs, 300 fits and 1 finding" in cli("db", "merge", "a.db").out
    assert "gained 0 runs, 0 fits and 0 findings" in cli("db", "merge", "a.db", "covertrack.db").out
    assert (results(), sizes(None)) == (results("a.db"), sizes("a.db"))
    assert covertrack.runs().rows() == covertrack.runs(store="a.db").rows()
    assert Path("a.db").read_bytes() == source
    assert_sound()


def test_scenarios_from_several_jobs_share_their_simulations_and_the_longer_run_wins():
    covertrack.run(two_means(40, PAPER_SCENARIOS[2:]))
    covertrack.run(two_means(90, PAPER_SCENARIOS[::2]), store="a.db")
    covertrack.run(two_means(90, PAPER_SCENARIOS[1:2]), store="b.db")
    save_finding(open_store("b.db"), Finding("odds", "Of one", {}, {}, {}, (1,)))
    covertrack.run(two_means(90, PAPER_SCENARIOS), store="whole.db")
    assert covertrack.merge(["a.db", "b.db"]).conflicts == []
    assert results() == results("whole.db")
    assert len({run.simulation_set_id for run in covertrack.runs()}) == 1
    assert load_findings(open_store())[0].finding.run_ids == (3,)


@pytest.mark.parametrize("simulator", [False, True])
def test_the_parts_of_a_job_array_merge_into_the_whole(cli, simulator):
    file = write_experiment(100, simulator=simulator)
    for part in (1, 2):
        outcome = cli("run", file, "--part", f"{part}/2", "--workers", 1, "--store", f"{part}.db", "--format", "json")
        assert [(row["state"], row["n"]) for row in outcome.json] == [("partial", 50)] * 2
    covertrack.merge("2.db")
    assert {(run.state, run.verdict) for run in covertrack.runs()} == {("partial", None)}
    assert covertrack.merge(["1.db", "2.db"]).conflicts == []
    assert_sound()
    covertrack.run(file, workers=1, store="whole.db")
    assert results() == results("whole.db")


@pytest.mark.parametrize("part", ["0/3", "4/3", "3", "a/b"])
def test_a_part_that_does_not_exist(cli, part):
    assert cli("run", write_experiment(10), "--part", part).status == 2
    assert not Path("covertrack.db").exists()


def test_a_map_of_fewer_fits_gives_way_and_is_no_conflict():
    for store, count in (("covertrack.db", 1000), ("short.db", 1000), ("long.db", 2000)):
        covertrack.run(two_means(simulations={"count": count, "truths": "spread"}), store=store)
    assert covertrack.merge(["long.db", "short.db"]).conflicts == []
    assert load_map(run := stored_run(1, None), run.parameters, run.regions) is not None
    assert results() == results("long.db")


def test_an_interrupted_merge_is_finished_by_repeating_it(monkeypatch):
    covertrack.run(two_means(100), store="a.db")
    add_fits = transfer.add_fits

    def then_interrupted(*arguments):
        add_fits(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transfer, "_FITS_PER_COMMIT", 30)
        patch.setattr(transfer, "add_fits", then_interrupted)
        covertrack.merge("a.db")
    assert [(run.state, run.n) for run in covertrack.runs()] == [("interrupted", 30)]
    assert_sound()
    covertrack.merge("a.db")
    assert results() == results("a.db")


@pytest.mark.parametrize(("factor", "is_conflict"), [(1 + 1e-13, False), (1.01, True)])
@pytest.mark.parametrize("what", ["simulations", "fits"])
def test_other_numbers_are_a_conflict_but_other_rounding_is_not(cli, monkeypatch, what, factor, is_conflict):
    covertrack.run(two_means(20))
    before = results()
    made_and_fitted = runner._made_and_fitted

    def on_another_processor(*task):
        made, fits = made_and_fitted(*task)
        if what == "fits":
            return made, replace(fits, tail=fits.tail * factor)
        return replace(made, data=made.data * factor), fits

    with monkeypatch.context() as patch:
        patch.setattr(runner, "_made_and_fitted", on_another_processor)
        covertrack.run(two_means(40, PAPER_SCENARIOS[what == "simulations" :][:1]), store="a.db")
    outcome = cli("db", "merge", "a.db")
    assert (outcome.status, f"different {what}" in outcome.out) == (is_conflict, is_conflict)
    assert (results() == before) == is_conflict


def test_names_tags_and_notes_are_never_overwritten():
    covertrack.run(two_means(20))
    shutil.copy("covertrack.db", "a.db")
    covertrack.annotate(1, tags={"paper": "yes"}, note="ours")
    covertrack.annotate(1, tags={"paper": "no", "new": "tag"}, note="theirs", store="a.db")
    covertrack.run(two_means(20, seed=2), store="a.db")
    tag, note, name = covertrack.merge("a.db").conflicts
    assert ("tag paper" in tag, "'theirs'" in note, "kept as run 2" in name) == (True, True, True)
    ours, theirs = covertrack.runs()
    assert (ours.current, ours.tags, ours.note) == (True, {"paper": "yes", "new": "tag"}, "ours")
    assert (theirs.current, theirs.n, theirs.state) == (False, 20, "complete")


def ingest(path, tails):
    """Mocks of one parameter, each known by its tail, which is also its truth."""
    store, regions = open_store(path, create=True), standard_regions(["a"])
    plan = RunPlan(
        experiment="e", scenario="s", identity="i", source="chains", parameters=("a",), regions=regions, truths="list"
    )
    fits = Fits.blank(["a"], regions, len(tails))
    fits.tail[:, 0] = tails
    with runs.working_on(store, plan, simulations.register_set(store, SimulationSet("i", ("a",), 0)), len(fits)) as run:
        mocks.add_mocks(store, run, [mocks.Mock("m", str(tail)) for tail in tails], np.c_[tails], fits)


def test_ingested_mocks_count_once_whatever_their_order():
    ingest("a.db", [0.1, 0.2])
    ingest("b.db", [0.3, 0.2, 0.4])
    for _ in range(2):
        assert covertrack.merge(["a.db", "b.db"]).conflicts == []
    assert covertrack.fits(1).fits.tail[:, 0].tolist() == [0.1, 0.2, 0.3, 0.4]
    assert covertrack.simulations(1).truths[:, 0].tolist() == [0.1, 0.2, 0.3, 0.4]
    assert [(run.state, run.verdict is not None) for run in covertrack.runs()] == [("complete", True)]
    assert_sound()


def test_a_missing_source_stops_the_merge_before_it_starts(cli):
    ingest("a.db", [0.1])
    assert [cli("db", "merge", *names).status for names in (["a.db", "absent.db"], ["covertrack.db"])] == [2, 2]
    assert not Path("covertrack.db").exists()
