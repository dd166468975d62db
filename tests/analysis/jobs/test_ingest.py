import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.ingest import recording
from covertrack.tracker.ingest.chains import ChainReader
from covertrack.tracker.store.arrays import has_posterior, load_posterior
from covertrack.tracker.store.fits import load_fits
from covertrack.tracker.store.opening import open_store
from covertrack.tracker.store.runs import find_run, list_runs
from support import mock_chains
from support.experiments import assert_covers, paper_coverage
from support.mock_chains import TRUTH, draw_data, exact_samples, exact_tail, write_getdist

DATA = draw_data(200)


def write_mocks(numbers, rows=500, folder="mocks"):
    for number in numbers:
        write_getdist(f"{folder}/mock{number}", exact_samples(DATA[number], rows, np.random.default_rng(number)))


def ingest(chains="mocks", run="survey/fiducial", **options):
    return covertrack.ingest(run, chains, **({} if "truths" in options else {"truth": TRUTH}) | options)


def fits_of(run="survey/fiducial"):
    store = open_store(None)
    return load_fits(store, find_run(store, run)).fits


def test_a_folder_of_chains_gives_the_known_coverage_and_a_corrected_contour(cli):
    write_mocks(range(120))
    write_getdist("mocks/real", exact_samples(DATA[-1], 20_000, np.random.default_rng(0)))
    result = cli(
        "ingest", "survey/fiducial", "mocks", "--truth", "a=1,b=0", "--observed", "mocks/real", "--format", "json"
    )
    assert (result.json["n"], result.json["verdict"]) == (120, "too narrow")
    rows = cli("coverage", "survey/fiducial", "--params", "a,b", "--levels", "0.68,0.95", "--format", "json").json
    assert_covers([row["coverage"] for row in rows], paper_coverage("prior", [0.68, 0.95]), 120)
    density = load_posterior(open_store(None), find_run(open_store(None), 1)).densities["a", "b"]
    area = density.volumes[1 - density.tails <= rows[0]["corrected_level"]].sum()
    assert area == pytest.approx(-2 * np.pi * mock_chains.VARIANCE * np.log(1 - rows[0]["corrected_level"]), rel=0.05)
    assert cli("show", "survey/fiducial").status == 0
    assert cli("db", "check").status == 0


@pytest.mark.parametrize("sampler", ["cobaya", "emcee"])
def test_real_samplers_give_each_mocks_known_credibility(sampler):
    data = DATA[exact_tail(DATA) > 0.15][:2]
    for number, each in enumerate(data):
        if sampler == "cobaya":
            mock_chains.run_cobaya(f"mocks/mock{number}", each, number, rows=600)
        else:
            mock_chains.run_emcee(f"mocks/mock{number}.h5", each, number, steps=500)
    ingest(burn_in=0.2, names=["a", "b"])
    fits = fits_of()
    assert (fits.effective_samples > 50).all()
    assert (fits.r_hat < 1.2).all()
    np.testing.assert_array_less(abs(fits.tail[:, 0] - exact_tail(data)), 2.5 / np.sqrt(fits.effective_samples))


def test_an_observed_cobaya_chain_with_normal_priors_has_its_evidence():
    write_mocks(range(3))
    mock_chains.run_cobaya("real/chain", DATA[0], 1, rows=3000)
    ingest(observed="real/chain", burn_in=0.1)
    variance = mock_chains.DATA_VARIANCE + mock_chains.PRIOR_VARIANCE
    exact = (
        np.log(mock_chains.DATA_VARIANCE / variance) - ((DATA[0] - mock_chains.PRIOR_MEAN) ** 2).sum() / 2 / variance
    )
    summary = covertrack.posterior(1).summary
    assert summary.log_evidence[0] == pytest.approx(exact, abs=4 * summary.log_evidence_error[0])


def test_later_chains_extend_the_run_and_the_same_chain_counts_once():
    write_mocks(range(3))
    ingest()
    write_mocks(range(3, 5), folder="later")
    shutil.copytree("mocks", "moved")
    shutil.copytree("later", "copy")
    result = ingest(["moved", "later", "copy"])
    assert (result.run.id, result.run.n, result.added, result.known) == (1, 5, 2, 5)
    assert (result.run.state, result.run.n_requested) == ("complete", 5)
    assert ingest("later").added == 0
    ingest(["mocks", "later"], run="survey/at-once", workers=1)
    np.testing.assert_array_equal(np.sort(fits_of().tail, axis=0), np.sort(fits_of("survey/at-once").tail, axis=0))


def test_processes_give_the_same_numbers(monkeypatch):
    write_mocks(range(4))
    ingest(workers=1)
    monkeypatch.setattr(recording, "_CONTOURS_FOR_PROCESSES", 0)
    ingest(run="survey/processes", workers=2)
    np.testing.assert_array_equal(fits_of().tail, fits_of("survey/processes").tail)


def test_an_interrupted_ingest_resumes(monkeypatch):
    write_mocks(range(6))
    commit = recording._commit

    def commit_two(store, run, batch, contents):
        commit(store, run, batch[:2], contents)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(recording, "_SECONDS_PER_COMMIT", 1e9)
        patch.setattr(recording, "_commit", commit_two)
        ingest()
    result = ingest()
    assert (result.run.id, result.run.n, result.added) == (1, 6, 4)


def test_a_chain_that_grew_or_was_mended_replaces_its_earlier_self():
    write_mocks(range(4))
    Path("mocks/mock1_1.txt").write_text("")
    write_getdist("real", exact_samples(DATA[-1], 500, np.random.default_rng(0)))
    assert ingest(observed="real").run.n_failed == 1
    write_mocks([1, 2], rows=900)
    result = ingest(["mocks/mock1", "mocks/mock2"])
    assert (result.run.id, result.run.n, result.run.n_failed, result.replaced) == (2, 4, 0, 2)
    np.testing.assert_allclose(fits_of().effective_samples > 600, [0, 0, 1, 1])
    assert (fits_of(1).failed == [0, 1, 0, 0]).all()
    assert has_posterior(open_store(None), result.run)
    assert ingest().run.id == 2


@pytest.mark.parametrize("weight", [1, 0.5])
def test_a_mock_that_lacked_its_names_is_mended_by_restoring_them(weight):
    write_mocks(range(3))
    # Without names, a file with fractional weights is not even known for GetDist's.
    write_getdist("mocks/mock1", exact_samples(DATA[1], 500, np.random.default_rng(1)), weights=np.full(500, weight))
    Path("mocks/mock1.paramnames").rename("names")
    assert ingest().run.n_failed == 1
    Path("names").rename("mocks/mock1.paramnames")
    result = ingest()
    assert (result.run.n, result.run.n_failed, result.replaced) == (3, 0, 1)


def test_edited_side_files_are_noticed_and_a_copy_without_them_counts_once():
    write_mocks(range(3))
    write_mocks([8], folder="real")
    ingest(observed="real")
    Path("mocks/mock0.ranges").write_text("a -5 5\n")
    Path("mocks/mock2.paramnames").write_text("b\na\n")
    result = ingest()
    assert (result.run.id, result.run.n, result.replaced) == (2, 3, 2)
    np.testing.assert_allclose(fits_of().mean[2], fits_of(1).mean[2, ::-1])
    shutil.copytree("mocks", "stripped", ignore=shutil.ignore_patterns("*.paramnames"))
    result = ingest(["mocks", "stripped"], observed="real")
    assert (result.run.id, result.run.n, result.added) == (2, 3, 0)
    Path("real/mock8.paramnames").write_text("b\na\n")
    assert ingest(observed="real").run.id == 3


def test_a_mock_that_failed_by_mishap_is_tried_again(monkeypatch):
    write_mocks(range(3))
    read = ChainReader.read

    def read_but_one(reader, source):
        if source.label == "mock1":
            raise InputError("The disk did not answer.")
        return read(reader, source)

    with monkeypatch.context() as patch:
        patch.setattr(ChainReader, "read", read_but_one)
        ingest()
        result = ingest()
        assert (result.run.id, result.run.n_failed) == (1, 1)
    result = ingest()
    assert (result.run.n, result.run.n_failed, result.replaced) == (3, 0, 1)


def test_the_observed_chain_may_come_later_and_another_makes_a_new_run():
    write_mocks(range(3))
    write_mocks([8, 9], folder="real")
    ingest()
    assert ingest(observed="real/mock8").run.id == 1
    assert ingest().run.settings["observed"].endswith("mock8")
    result = ingest("mocks/mock0", observed="real/mock9")
    assert (result.run.id, result.run.n) == (2, 3)


def test_other_settings_never_mix_with_earlier_mocks(caplog):
    write_mocks(range(3))
    ingest()
    assert ingest("mocks/mock0", burn_in=0.1).run.n == 1
    assert "stay apart, as run 1" in caplog.text
    assert ingest("mocks/mock0").run.n == 3


def test_each_broken_chain_is_a_failed_fit_with_its_reason():
    write_mocks(range(8))
    good = exact_samples(DATA[0], 500, np.random.default_rng(0))
    write_getdist("mocks/mock1", good[:1])
    write_getdist("mocks/mock2", np.where(np.arange(500)[:, None] == 9, np.nan, good))
    write_getdist("mocks/mock3", good, weights=np.exp(-30.0 * np.arange(500)))
    write_getdist("mocks/mock4", good * 2, names=("a", "c"))
    for number in (5, 6):
        Path(f"mocks/mock{number}_1.txt").write_text("# weight minuslogpost a b\n")
    result = ingest()
    assert (result.run.n, result.run.n_failed) == (8, 6)
    reasons = {row["mock"]: row["failure"] for row in covertrack.health("survey/fiducial").rows()}
    for name, reason in {
        "mock1": "size is 1,",
        "mock2": "NaN",
        "mock3": "size is 1,",
        "mock4": "no parameter 'b'",
    }.items():
        assert reason in reasons[name]
    assert reasons["mock0"] is reasons["mock7"] is None
    assert "failed: 6" in result.summary()
    assert ingest().added == 0


def test_derived_parameters_and_their_truths(cli):
    write_mocks(range(2), rows=4000)
    arguments = ("ingest", "survey/fiducial", "mocks", "--derived", "total = a + 2*b", "--observed", "mocks/mock1")
    assert cli(*arguments, "--truth", "a=1,b=0", "--params", "a,total").status == 0
    fits, mean = fits_of(), mock_chains.posterior_mean(DATA[0]) @ [1, 2]
    assert fits.regions == (("a", "total"), ("a",), ("total",))
    assert fits.cdf[0, 1] == pytest.approx(stats.norm.cdf(1, mean, (5 * mock_chains.VARIANCE) ** 0.5), abs=0.02)
    assert cli(*arguments, "--truth", "total=1").status == 0
    assert fits_of().cdf[0, 0] == fits.cdf[0, 1]


@pytest.mark.parametrize(
    "table",
    [
        "chain,a,b\nmock10,1,10\nmock1,1,1\nmock2,1,2\nmock3,1,3\n",
        ",chain,a,b\n0,mock10,1,10\n1,mock1,1,1\n2,mock2,1,2\n",
        "# Mock a b\n10 1 10\n2 1 2\n001 1 1\n",
        "a;b;where\r\n1;2;mocks/mock2_1.txt\r\n1;10;./mocks/mock10\r\n1;1;mock1_1.txt\r\n",
    ],
)
def test_a_table_is_matched_to_chains_by_name_or_number(table):
    for number in (1, 2, 10):
        write_getdist(
            f"mocks/mock{number}", np.random.default_rng(number).standard_normal((500, 2)) * 0.1 + [1, number]
        )
    Path("mocks/values.csv").write_text(table)
    assert ingest(truths="mocks/values.csv").run.truths == "list"
    np.testing.assert_allclose(fits_of().cdf[:3], 0.5, atol=0.1)
    assert fits_of().failed[3:].tolist() == [True] * table.count("mock3")


def test_folders_name_their_chains_and_a_corrected_truth_replaces_the_old():
    for number in (1, 2):
        write_getdist(f"mocks/run{number}/des_y3", exact_samples(DATA[number], 500, np.random.default_rng(number)))
    Path("truths.csv").write_text("chain,a,b\nrun1,1,0\nrun2,1,50\n")
    ingest(truths="truths.csv")
    Path("truths.csv").write_text("mock,a,b\n1,1,0\n2,1,0.2\n")
    result = ingest(truths="truths.csv")
    assert (result.run.n, result.replaced) == (2, 1)
    assert fits_of().cdf[1, 1] < 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a,b\n1,0\n1,0\n", "does not say which chain"),
        ("1 0\n1 0\n", "does not say which chain"),
        ("mock,a,b\n1,1,0\n2,1,0\n", "no row for the chain mock0"),
        ("chain,a,b\nmock0,1,0\nmock1,1,0\nmock0,1,1\n", "lines 2 and 4 both name"),
        ("chain,a,b\nmocks,1,0\n", "could mean mock0 or mock1"),
        ("chain,a,b\nmock0,1,0\nmock1,1,nan\n", "line 3"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(table, message):
    write_mocks(range(2), rows=30)
    Path("truths.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        ingest(truths="truths.csv")


def test_the_log_posterior_at_each_truth_gives_the_joint_credibility():
    rng, lines = np.random.default_rng(0), ["chain a b log_posterior"]
    for number in range(3):
        values = rng.standard_normal((3000, 5))
        write_getdist(f"mocks/mock{number}", values, "abcde", log_posterior=-(values**2).sum(axis=1) / 2)
        lines.append(f"mock{number} 0 0 {-1 - number}")
    Path("truths.txt").write_text("\n".join(lines) + "\n")
    assert ingest(truths="truths.txt").run.regions[:2] == (tuple("abcde"), ("a", "b"))
    np.testing.assert_allclose(fits_of().tail[:, 0], stats.chi2.sf([2, 4, 6], 5), atol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Give either one truth"),
        (["--truth", "a=1,bb=0"], "Did you mean 'b'"),
        (["--truth", "a=1", "--params", "b"], "'b' has no truth"),
        (["--truth", "a=1", "--burn-in", "30"], "write 0.3"),
        (["--truth", "a=1", "--from-prior"], "in a table"),
        (["--truth", "a=1", "--derived", "c=a+b"], "'c' has no truth"),
        (["--truth", "a=1", "--derived", "c=__import__('os')"], "not allowed"),
        (["--truth", "a=-1", "--derived", "c=sqrt(a)"], "not a finite number"),
        (["--truth", "a=1", "--derived", "c"], "NAME=EXPRESSION"),
        (["--truth", "a=1", "--observed", "nowhere"], "nowhere is not a file"),
        (["--truth", "a=1", "--observed", "short"], "short cannot be used"),
    ],
)
def test_bad_input_gets_one_message_and_makes_no_run(cli, options, message):
    write_mocks(range(2), rows=50)
    write_getdist("short", DATA[:3])
    outcome = cli("ingest", "survey/fiducial", "mocks", *options)
    assert outcome.status == 2
    assert message in outcome.err
    assert not list_runs(open_store(None, create=True))


def test_an_unfinished_nested_run_fails_and_burn_in_is_refused_for_nested_samples(published):
    finished, unfinished = published / "chains/multinest/birth", published / "chains/multinest/hazel"
    with pytest.raises(InputError, match="nested samples"):
        ingest(finished, truth={"x0": 0.0}, burn_in=0.3)
    result = ingest([finished, unfinished], truth={"x0": 0.0})
    assert (result.run.n, result.run.n_failed) == (2, 1)
