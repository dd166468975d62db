import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covertrack.analysis.results.intervals import quoted
from covertrack.analysis.results.latex import symbol
from covertrack.analysis.results.tables import Table
from covertrack.analysis.stats.outlines import Contour, Outline


def interval(*ends, centre=None, bounds=(-np.inf, np.inf), name="S8", **more):
    outline = Outline(tuple(np.reshape(ends, (-1, 2, 1)).astype(float)))
    return Contour((name,), "corrected", 0.68, 0.7, outline, centre=centre, bounds=(bounds,), **more)


@pytest.mark.parametrize(
    ("contour", "text"),
    [
        (interval(0.75712, 0.81709, centre=0.78614), "S8 = 0.786^{+0.031}_{-0.029}"),
        (interval(-0.1, 0.0992, centre=-0.0004), "S8 = 0.00^{+0.10}_{-0.10}"),
        (interval(5840, 6230, centre=6012), "S8 = 6010^{+220}_{-170}"),
        (interval(2.071e-9, 2.134e-9, centre=2.1e-9), "S8 = (2.100^{+0.034}_{-0.029})e-9"),
        (interval(0, 0.1234, centre=0.05, bounds=(0, 5)), "S8 < 0.123"),
        (interval(0.6, 1, centre=0.8, bounds=(0, 1)), "S8 > 0.60"),
        (interval(0, 1, centre=0.8, bounds=(0, 1)), "S8 is unconstrained"),
        (interval(2, 2.5, -1, 0, centre=2.2), "S8 in [-1.00, 0.00] or [2.00, 2.50]"),
        (interval(1, 2, centre=1.5, open=True), "S8 in [1.00, 2.00] or beyond"),
        (interval(1, 1, 3, 3), "S8 in {1, 3}"),
        (interval(), "S8: no value is kept"),
    ],
)
def test_an_interval_is_rounded_by_its_errors(contour, text):
    assert quoted(contour) == text


@given(st.floats(-1e3, 1e3), st.floats(0.2, 5), st.floats(0.2, 5), st.integers(-12, 12))
def test_the_text_gives_the_ends_back(centre, below, above, power):
    centre, below, above = np.array([centre, below, above]) * 10.0**power
    text = quoted(interval(centre - below, centre + above, centre=centre))
    *digits, exponent = re.fullmatch(r"S8 = \(?(.+)\^\{\+(.+)\}_\{-(.+)\}(?:\)e(.+))?", text).groups()
    found = np.array(digits, dtype=float) * 10.0 ** int(exponent or 0)
    tolerance = 0.051 * max(min(below, above), (below + above) / 20)
    np.testing.assert_allclose(found, [centre, above, below], atol=tolerance, rtol=0)


def test_a_table_sets_the_interval_as_mathematics():
    formula = quoted(interval(2.071e-9, 2.134e-9, centre=2.1e-9, name="A_s"), {"A_s": r"$A_{\rm s}$"})
    assert formula.latex == r"$A_{\rm s} = (2.100^{+0.034}_{-0.029})\times10^{-9}$"
    table = Table([{"interval": formula}])
    assert formula.latex in table.to_latex()
    assert "A_s = (2.100" in table.to_text()


@pytest.mark.parametrize("label", [r"$\input{x}$", "$a$ & $b$", "$a}{$", "$a_$", "$^^5c$", "$5%$", "$$", r"\relax"])
def test_a_label_that_is_not_plain_mathematics_stays_text(label):
    written = symbol("omega_m", label)
    assert written == r"\mathrm{omega\_m}" or written.startswith(r"\mbox{")
    assert not re.search(r"\\(input|relax)|(?<!\\)[$%&^]", written)
