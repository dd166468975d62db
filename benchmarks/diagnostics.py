"""TARP with its band beside the tarp package's bootstrap."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr

import numpy as np

import covertrack
from benchmarks.harness import Case, time_call


def tarp_with_band(n: int) -> Case:
    import tarp

    rng = np.random.default_rng(0)
    samples, truths = rng.standard_normal((2000, n, 6)), rng.standard_normal((n, 6))
    ours = time_call(lambda: covertrack.diagnose_samples(samples, truths, from_prior=True), repeats=3)
    with redirect_stderr(io.StringIO()):
        peer = time_call(lambda: tarp.get_tarp_coverage(samples, truths, bootstrap=True, norm=True))
    return Case(f"TARP and SBC with bands, {n:,} x 2,000 x 6", ours, "tarp, 100 bootstraps", peer, target=10)


def cases(quick: bool) -> Iterator[Case]:
    yield tarp_with_band(200 if quick else 1000)
