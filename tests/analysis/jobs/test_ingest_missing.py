"""Every row of a table of truths is one mock, whenever and from wherever its chain comes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.tracker.errors import InputError


def write_chains(folder, numbers, seed=0):
    Path(folder).mkdir(exist_ok=True)
    for number in numbers:
        values = np.random.default_rng([number, seed]).standard_normal(300)
        np.savetxt(f"{folder}/mock{number}.csv", values, header="a", comments="")


def write_truths(numbers, path="truths.csv", key="mock{}", step=0.1, more=""):
    Path(path).write_text("chain,a\n" + "".join(f"{key.format(each)},{step * each}\n" for each in numbers) + more)


def ingest(chains, truths="truths.csv", **options):
    """The number of mocks, and of failed ones."""
    run = covertrack.ingest("x/y", chains, truths=truths, workers=1, **options).run
    return run.n, run.n_failed


@pytest.mark.parametrize("step", [0, 0.1])
@pytest.mark.parametrize("key", ["mock{}", "{}", "mock{}.csv"])
def test_batches_fill_the_rows_and_no_mock_counts_twice(key, step):
    write_truths(range(7), key=key, step=step)
    write_chains("first", [0, 1])
    write_chains("second", [2, 3])
    assert ingest("first") == ingest("first") == (7, 5)
    assert ingest("second") == ingest("first") == (7, 3)
    write_chains("first", [4, 5])
    assert ingest("first") == ingest(["first", "second"]) == (7, 1)
    (failed,) = (row for row in covertrack.health("x/y").rows() if row["failure"])
    assert failed["mock"] == key.format(6) and "no chain" in failed["failure"]


def test_missing_mocks_count_as_misses_and_are_reported():
    write_truths(range(5), step=0)
    write_chains("mocks", range(3))
    result = covertrack.ingest("x/y", "mocks", truths="truths.csv")
    assert (result.added, result.known, result.to_json()["coverage"][0]["coverage"]) == (3, 0, 0.6)
    assert "Failed: 2 of the mocks, such as mock3" in result.summary()
    assert covertrack.ingest("x/y", "mocks", truths="truths.csv").run.id == result.run.id


def test_a_table_that_is_copied_extended_rekeyed_or_corrected_lists_the_same_mocks():
    write_truths(range(5))
    write_chains("first", [0, 1])
    write_chains("second", [2, 3])
    ingest("first")
    write_truths(range(5), step=0.2)
    assert ingest("second") == (5, 1)
    assert ingest("first") == (5, 1)
    write_truths(range(6), "longer.csv", step=0.2)
    assert ingest("second", "longer.csv") == (6, 2)
    write_truths(range(6), "numbered.csv", "{}", step=0.2)
    write_chains("second", [4])
    assert ingest("second", "numbered.csv") == (6, 1)


def test_rows_that_are_struck_out_go_but_those_of_an_earlier_batch_stay():
    write_truths(range(5))
    write_chains("first", [0, 1])
    ingest("first")
    write_truths(range(3))
    assert ingest("first") == (3, 1)
    write_truths(range(10, 13))
    write_chains("second", [10, 11])
    assert ingest("second") == (6, 2)


@pytest.mark.parametrize("steps", [(0, 0), (0.1, 0.2)])
def test_batches_with_tables_of_their_own_may_use_the_same_names(steps):
    for seed, (folder, numbers) in enumerate({"first": [1, 2, 3], "second": [1, 2, 4]}.items()):
        write_chains(folder, numbers, seed)
        write_truths(range(1, 5), f"{folder}/truths.csv", step=steps[seed])
    assert ingest("first", "first/truths.csv") == (4, 1)
    assert ingest("second", "second/truths.csv") == ingest("first", "first/truths.csv") == (8, 2)


def test_a_rerun_elsewhere_replaces_its_mock_unless_it_is_broken():
    write_truths(range(3))
    write_chains("first", range(3))
    Path("first/mock0.csv").write_text("")
    assert ingest("first") == (3, 1)
    before = covertrack.fits("x/y").fits.mean[:, 0]
    write_chains("again", range(3), seed=1)
    Path("again/mock2.csv").write_text("")
    assert ingest("again") == (3, 0)
    assert np.isin(before, covertrack.fits("x/y").fits.mean).tolist() == [False, False, True]


def test_chains_may_come_with_one_truth_before_or_after_the_table():
    write_truths(range(4), step=0)
    for number in range(3):
        write_chains(f"batch{number}", [number])
    ingest("batch0", None, truth={"a": 0.0})
    assert ingest("batch1") == (4, 2)
    assert ingest("batch2", None, truth={"a": 0.0}) == (4, 1)


@pytest.mark.parametrize("row", ["real,0.3", "real.csv,0.3"])
def test_the_observed_chains_row_is_no_mock(row):
    write_truths(range(3), more=row + "\n")
    write_chains("mocks", range(3))
    write_chains(".", [9])
    shutil.move("mock9.csv", "real.csv")
    assert ingest("mocks") == (4, 1)
    assert ingest("mocks", observed="real.csv") == ingest("mocks") == (3, 0)


def test_the_observed_chain_may_have_a_blank_row_or_a_mocks_number():
    write_chains("mocks", range(3))
    shutil.copy("mocks/mock2.csv", "year3.csv")
    write_truths(range(2), more="mock2,nan\n")
    assert ingest("mocks", observed="mocks/mock2.csv") == (2, 0)
    write_truths(range(3), key="{}")
    assert ingest("mocks", observed="mocks/mock2.csv") == (2, 0)
    write_truths(range(4), key="{}")
    assert ingest("mocks", observed="year3.csv") == (3, 1)


def test_a_missing_mock_listed_twice_is_refused():
    write_truths([0, 1, 1])
    write_chains("mocks", [0])
    with pytest.raises(InputError, match="lines 3 and 4 both name"):
        ingest("mocks")
