import csv
import html
import re

import pytest

import covertrack
from covertrack.analysis.jobs.sync import mirror_of
from covertrack.analysis.results.latex import escaped
from support.mirrors import mlflow_rows
from support.showcase import AWKWARD, unit_gaussian, words_in


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_text_in_every_role_and_every_output(cli, monkeypatch, name):
    """As experiment, scenario, parameter, tag and note at once."""
    (run,) = covertrack.run(unit_gaussian([name], [{"name": name}], count=30, name=name)).runs
    covertrack.annotate(run, tags={name: name}, note=name)

    printed = cli("show", f"{name}/{name}").out
    assert f"{name}/{name} is run 1" in printed
    assert f"interval of {name} covers" in printed
    assert f"\n{name}\n" in printed
    assert re.search(f"tag {re.escape(name)} +{re.escape(name)}\n", printed)

    assert {name, f"{name}/{name}"} <= set(words_in(list(covertrack.figures(name).values())[1]))

    page = covertrack.report(name).read_text()
    cells = [html.unescape(each) for each in re.findall(r"<td[^>]*>([^<]*)</td>", page)]
    assert {name, f"{name} = {name}"} <= set(cells)
    assert "<b>" not in page

    as_csv, as_latex = (
        file.read_text() for file in covertrack.export(name, what="intervals", formats=["csv", "latex"])
    )
    mark = "'" if name.startswith("=") else ""
    assert list(csv.reader(as_csv.splitlines()))[1][:2] == [f"{mark}{name}/{name}", mark + name]
    assert f"\n{escaped(name)} & {escaped(name)} & " in as_latex

    monkeypatch.delenv("COVERTRACK_MIRROR")
    covertrack.sync()
    tables = "runs JOIN experiments USING (experiment_id) JOIN tags USING (run_uuid)"
    query = f"SELECT experiments.name, runs.name, value FROM {tables}"
    assert (name, name, name) in mlflow_rows(mirror_of(None), query)
