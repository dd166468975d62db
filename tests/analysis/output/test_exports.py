import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon

import covertrack
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import interval_text
from support.showcase import AWKWARD, TWO_SCENARIOS, unit_gaussian


def read(path):
    return pd.read_csv(path, engine="pyarrow")


def test_by_default_every_table_with_rows_is_written(cli, store):
    files = cli("export", "unit", "--format", "csv,json,latex", "--store", store).out.split()
    names = ("comparison", "coverage", "levels", "intervals", "contours", "differences")
    assert files == [f"export/unit-{name}.{suffix}" for name in names for suffix in ("csv", "json", "tex")]
    expected = covertrack.coverage("unit/scaled-2", store=store).to_pandas()
    as_json = pd.DataFrame(json.loads(Path("export/unit-coverage.json").read_text()))
    for table in (read("export/unit-coverage.csv"), as_json):
        own = table[table.run == "unit/scaled-2"]
        np.testing.assert_array_equal(own[["coverage", "corrected_level"]], expected[["coverage", "corrected_level"]])
    assert read("export/unit-differences.csv").values.tolist() == [
        [f"scaled-{scale}", "covariance_scale", scale, 1] for scale in (0.25, 0.5, 2)
    ]


def test_corrected_regions_are_those_of_the_true_covariance(store):
    intervals = covertrack.table("unit/scaled-0.25", "intervals", store=store).to_pandas()
    ends = intervals.set_index(["parameter", "kind", "level"])[["lower", "upper"]]
    np.testing.assert_allclose(ends.loc["a", "nominal", 0.95], [1.5 - 0.98, 1.5 + 0.98], atol=0.01)
    np.testing.assert_allclose(ends.loc["a", "corrected", 0.68], [0.5, 2.5], atol=0.12)

    (file,) = covertrack.export("unit/scaled-0.25", "contours.csv", store=store)
    vertices = read(file).query("kind == 'corrected' and level == 0.68")[["x", "y"]].to_numpy()
    draws = np.random.default_rng(0).normal(1.5, 1, (4000, 2))
    assert Polygon(vertices).contains_points(draws).mean() == pytest.approx(0.68, abs=0.06)


def test_a_run_over_many_truths_exports_its_neyman_regions(store):
    rows = covertrack.table("spread/overconfident", "intervals", store=store).rows()
    (neyman,) = (row for row in rows if (row["kind"], row["level"]) == ("neyman", 0.68))
    assert (neyman["lower"], neyman["upper"]) == pytest.approx((0.5, 2.5), abs=0.25)
    assert all(row["pooled"] for row in covertrack.table("spread", "levels", store=store).rows())


def test_fits_come_back_exactly(store):
    (file,) = covertrack.export("unit/scaled-2", what="fits", store=store)
    table, fits = read(file), covertrack.fits("unit/scaled-2", store=store).fits
    np.testing.assert_array_equal(table[["tail_a,b", "tail_a", "tail_b"]], fits.tail)
    np.testing.assert_array_equal(table[["mean_a", "mean_b"]], fits.mean)
    frame = covertrack.table("unit/scaled-2", "fits", store=store).to_pandas()
    np.testing.assert_array_equal(table.drop(columns="failure"), frame.drop(columns="failure"))


def test_a_failed_mock_keeps_its_row_and_its_reason(store):
    table = read(covertrack.export("ingested", what="fits", store=store)[0])
    assert table.failure.notna().tolist() == table.mean_x.isna().tolist() == [row == 3 for row in range(12)]
    assert table.mock.is_unique


def test_exported_simulations_and_truths_can_be_fitted_again(monkeypatch):
    monkeypatch.setattr("covertrack.analysis.stored_run._VALUES_PER_BLOCK", 64)
    covertrack.run(unit_gaussian("ab", TWO_SCENARIOS[:1], simulations={"count": 100, "truths": "prior"}))
    data, truths = covertrack.export("unit", what=["simulations", "truths"])
    again = {"file": data, "truths": {"file": truths}}
    covertrack.run(unit_gaussian("ab", TWO_SCENARIOS[:1], name="again", simulations=again))
    for field in ("data", "truths"):
        np.testing.assert_array_equal(*(getattr(covertrack.simulations(each), field) for each in ("unit", "again")))


def test_an_unfinished_run_exports_what_it_has(store):
    numbers = covertrack.fits("unfinished/correct", store=store).simulations
    fits, data = map(read, covertrack.export("unfinished/correct", what=["fits", "simulations"], store=store))
    assert numbers[0] > 0
    assert fits.simulation.tolist() == numbers.tolist()
    np.testing.assert_allclose(fits.mean_a, data.d1, atol=0.01)


def test_no_cell_of_a_csv_file_is_a_formula(cli, store):
    files = covertrack.export(AWKWARD[0], store=store)
    files += covertrack.export(f"{AWKWARD[0]}/{AWKWARD[1]}", what=["fits", "truths"], store=store)
    texts = [file.read_text() for file in files] + [cli("runs", "--format", "csv", "--store", store).out]
    cells = {cell for text in texts for line in csv.reader(text.splitlines()) for cell in line}
    assert not [cell for cell in cells if cell.startswith("=")]
    assert {"'=1+1", *AWKWARD[2:], " ".join(AWKWARD), "<b>x</b>/=1+1"} <= cells
    assert {file.parent for file in files} == {Path("export")}


def test_names_stay_text_in_the_terminal_and_in_a_notebook(cli, store):
    for command in ("runs", "compare"):
        printed = cli(command, AWKWARD[0], "--store", store).out
        assert all(f"{AWKWARD[0]}/{name} " in printed for name in AWKWARD)
    described = covertrack.show(f"{AWKWARD[0]}/{AWKWARD[2]}", store=store)
    assert " ".join(AWKWARD) in str(described)
    assert repr(described) == str(described)
    assert "<b>" not in described._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt; =1+1 a_b%" in described._repr_html_()
    assert "\x1b" not in str(Result(content=[{"\x1b[2J": "\x1b[2J"}], words="\x1b[2J"))


def test_a_notebook_shows_the_top_of_a_long_table():
    shown = Result(content=[{"n": number} for number in range(1200)])._repr_html_()
    assert shown.count("<tr>") == 202
    assert "and 1,000 more rows" in shown


def test_latex_escapes_names_and_sets_numbers():
    rows = [{"name": name, "x": x} for name, x in zip(AWKWARD, [-1.5, 2e-7, None, 3, 4], strict=True)]
    assert Result(content=rows).to_latex().splitlines() == [
        *(r"\begin{tabular}{lr}", r"\hline", r"name & x \\", r"\hline"),
        r"\textless{}b\textgreater{}x\textless{}/b\textgreater{} & $-$1.5 \\",
        r"=1+1 & 2$\times10^{-7}$ \\",
        r"a\_b\% & - \\",
        r"\$\textbackslash{}Omega\$ & 3 \\",
        r"theta{[}0{]} & 4 \\",
        *(r"\hline", r"\end{tabular}"),
    ]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_without_packages_and_prints_the_names(store):
    files = covertrack.export(AWKWARD[0], formats="latex", store=store)
    others = ["[1]", "*", r"\input{x}", "a & b # {c}", "~^|`\"'", "a--b", "Ωλ é", "line\nbreak"]
    Path("others.tex").write_text(Result(content=[{"name": name} for name in others]).to_latex())
    body = "".join(rf"\input{{{file}}}\newpage " for file in [*files, "others.tex"])
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\pdfpagewidth=40cm\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], check=True, capture_output=True)
    printed = subprocess.run(["pdftotext", "paper.pdf", "-"], check=True, capture_output=True, text=True).stdout
    # LaTeX draws an underscore as a rule.
    for name in (*(name.replace("_", " ") for name in AWKWARD), *others[:4], "a--b"):
        assert name in printed


@given(st.floats(-1e12, 1e12), st.floats(1e-12, 1e12))
def test_an_interval_is_written_finely_enough_for_its_width(low, width):
    high = low + max(width, 1e-10 * abs(low))
    assert [float(each) for each in interval_text([low, high]).split(" to ")] == pytest.approx(
        [low, high], rel=0, abs=0.0051 * (high - low)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("unit", "--what", "contour"), "Did you mean 'contours'?"),
        (("unit", "--format", "xlsx"), "no format 'xlsx'"),
        (("unit", "--what", "fits", "--format", "latex"), "CSV alone"),
        (("unit", "--what", "fits", "-o", "kept.csv"), "Name one"),
        (("unit", "--what", "levels,contours", "-o", "kept.csv"), "name a folder"),
        (("unit", "--format", "json", "-o", "kept.csv"), "name a folder"),
        (("unit", "--what", "levels,failures"), "no failures"),
        (("unit", "-o", "table.txt"), "end in .csv, .tex, .json"),
        (("observed/correct", "--what", "fits", "-o", "kept.csv"), "no fitted simulations"),
        (("ingested", "--what", "simulations", "-o", "kept.csv"), "fitted elsewhere"),
    ],
)
def test_bad_input_changes_no_file(cli, store, tmp_path, arguments, message):
    Path("kept.csv").write_text("kept")
    outcome = cli("export", *arguments, "--store", store)
    assert outcome.status == 2
    assert message in outcome.err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"kept.csv": "kept"}
