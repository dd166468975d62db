"""One mean, measured once with unit error bars by code that the tests write. Its coverage is known exactly."""

from pathlib import Path
from textwrap import dedent

import numpy as np
from scipy import stats

import covertrack
from support.experiments import assert_covers

GAUSSIAN = {"data": {"covariance": [[1.0]]}, "model": {"kind": "linear", "design": [[1.0]]}}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(str(text)))


def one_mean(count=20, simulator=None, simulations=(), **tables):
    settings = {"count": count, "simulator": simulator, **dict(simulations)} if count else None
    parameters = {"a": {"prior": {"uniform": [-30, 30]}, "truth": 0}}
    return {"name": "mean", "parameters": parameters, "simulations": settings} | GAUSSIAN | tables


def run(experiment, **options):
    return covertrack.run(experiment, **{"workers": 1, "mirror": False} | options).runs[0]


def data_of(stored):
    return covertrack.simulations(stored, store=stored.store).data[:, 0]


def error_bars(stored):
    return covertrack.fits(stored, store=stored.store).fits.sd[:, 0]


def assert_coverage(stored, error_bar_over_noise):
    tails = covertrack.fits(stored, store=stored.store).fits.tail[:, 0]
    assert_covers(np.mean(tails > 0.32), 2 * stats.norm.cdf(stats.norm.ppf(0.84) * error_bar_over_noise) - 1, stored.n)


def listed(stored):
    """The names of the inputs that `show` gives."""
    keys = [row["key"] for row in covertrack.show(stored, store=stored.store).rows()]
    return {Path(key.removeprefix("sha256 ")).name for key in keys if key.startswith("sha256 ")}
