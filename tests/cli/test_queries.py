import csv
import io
import subprocess
import sys

import pytest

import covertrack
from support.experiments import two_means

SCENARIOS = [{"name": "correct"}, {"name": "scaled", "sweep": {"covariance_scale": [0.3, 0.6, 3]}}]


@pytest.fixture
def _stored(_own_folder):
    covertrack.run(two_means(300, SCENARIOS, 10))


pytestmark = pytest.mark.usefixtures("_stored")


def names(cli, *arguments):
    return [row["run"].removeprefix("means/") for row in cli("runs", *arguments, "--format", "json").json]


def test_the_json_fields_that_programs_rely_on(cli):
    assert (
        cli("runs", "--format", "json").json[0].items()
        >= {"run": "means/correct", "state": "complete", "n": 300}.items()
    )
    (row,) = cli("coverage", "means/correct", "--params", "p1", "--levels", "0.68", "--format", "json").json
    assert (row["parameters"], row["level"], row["n"]) == (["p1"], 0.68, 300)
    assert row["lower"] < row["coverage"] < row["upper"]
    assert 0.68 <= row["corrected_level"] <= row["guaranteed_level"] < 1


@pytest.mark.parametrize(
    "command", ["runs", "show 2", "coverage 2", "compare means", "contours 2", "findings", "annotate 1 --note x"]
)
def test_every_query_prints_in_every_format(cli, command):
    table, as_csv = cli(*command.split()), cli(*command.split(), "--format", "csv")
    assert (table.status, table.err, as_csv.status) == (0, "", 0)
    assert table.out.strip()
    assert len({len(row) for row in csv.reader(io.StringIO(as_csv.out))}) <= 1
    assert cli(*command.split(), "--format", "json").json is not None


def test_runs_are_found_by_setting_metric_and_tag(cli):
    assert names(cli, "--where", "covariance_scale < 1") == ["scaled-0.3", "scaled-0.6"]
    assert names(cli, "--where", "verdict = too wide") == ["scaled-3"]
    assert names(cli, "--where", "scenario ~ sc*", "--sort", "-coverage_68") == ["scaled-3", "scaled-0.6", "scaled-0.3"]
    cli("annotate", "1", "3", "--tag", "paper=yes", "--note", "for figure 2")
    assert names(cli, "--where", "tag.paper=yes", "--where", "note = for figure 2") == ["correct", "scaled-0.6"]
    cli("annotate", "1", "--untag", "paper")
    assert names(cli, "--where", "tag.paper=yes") == ["scaled-0.6"]


def test_a_list_of_runs_can_be_compared():
    comparison = covertrack.compare(covertrack.runs(where="coverage_68 < 0.6"), levels=[0.68])
    assert [row["run"] for row in comparison.rows()] == ["means/scaled-0.3", "means/scaled-0.6"]


def test_the_store_is_named_by_option_or_environment(cli, monkeypatch):
    covertrack.run(two_means(3), store="other.db")
    assert names(cli, "--store", "other.db") == ["correct"]
    assert len(cli("--store", "other.db", "runs", "--format", "json").json) == 1
    monkeypatch.setenv("COVERTRACK_STORE", "other.db")
    assert names(cli) == ["correct"]
    assert len(names(cli, "--store", "covertrack.db")) == 4


def test_queries_load_nothing_heavy():
    script = (
        "import sys; from covertrack.cli.main import exit_status\n"
        "for command in ('runs', 'show 1', 'coverage 1', 'compare means'): assert not exit_status(command.split())\n"
        "heavy = {'mlflow', 'numba', 'matplotlib', 'pandas', 'alembic', 'scipy.stats'} & set(sys.modules)\n"
        "sys.exit(', '.join(heavy) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
