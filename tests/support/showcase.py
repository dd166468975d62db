"""Experiments to draw, export and report, and a browser to look at them with."""

import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import covertrack
from covertrack.analysis.figures.style import image_of

AWKWARD = ("<b>x</b>", "=1+1", "a_b%", r"$\Omega$", "theta[0]")
TWO_SCENARIOS = ({"name": "correct"}, {"name": "overconfident", "covariance_scale": 0.5})

needs_chromium = pytest.mark.skipif(shutil.which("chromium") is None, reason="needs Chromium")


def unit_gaussian(names, scenarios=TWO_SCENARIOS, count=200, **changes):
    """Each parameter is measured once with unit noise, is truly 1, and was observed to be 1.5."""
    return {
        "name": "unit",
        "seed": 1,
        "data": {"covariance": np.eye(len(names)), "observed": np.full(len(names), 1.5)},
        "model": {"kind": "linear", "design": np.eye(len(names))},
        "parameters": {name: {"prior": {"uniform": [-11, 13]}, "truth": 1} for name in names},
        "simulations": {"count": count} if count else None,
        "scenarios": list(scenarios),
    } | changes


def run_awkward(store=None):
    """Every awkward name as a scenario, a tag and a note; some as experiment and parameters. The last covers least."""
    scenarios = [{"name": name, "covariance_scale": 0.8**place} for place, name in enumerate(AWKWARD)]
    runs = covertrack.run(unit_gaussian(AWKWARD[1::2], scenarios, name=AWKWARD[0]), mirror=False, store=store).runs
    tags = {name: name for name in AWKWARD}
    return covertrack.annotate(runs, tags=tags, note=" ".join(AWKWARD), store=store).runs


def words_in(figure):
    """As printed. Mathematics would come apart into single letters."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        svg = ElementTree.fromstring(image_of(figure, "svg"))
    return [each.text for each in svg.iter("{http://www.w3.org/2000/svg}text") if each.text]


@contextmanager
def browser_page():
    """A page, and the list of addresses that it asks for. No name resolves, so nothing leaves this machine."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    offline = [
        *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
        *("--no-first-run", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(60_000)
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        yield page, requested
