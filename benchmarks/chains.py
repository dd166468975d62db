"""Ingesting chains, beside GetDist loading each one and testing the truth against its 2D density."""

import math
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

import covertrack
from benchmarks.harness import Case, Cost, scratch, time_call, time_command
from tests.support.mock_chains import write_getdist
from tests.support.shapes import tails_in_getdist_density

NAMES = [f"p{number}" for number in range(30)]
TRUTH = {"p0": 0.0, "p1": 0.0}


def write_chains(folder: str, n: int, rows: int = 10_000) -> list[str]:
    """Correlated chains with multiplicities. Each is the same rows after a first of its own, to be quick to write."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    values = lfilter([0.7], [1, -0.7], rng.standard_normal((rows, len(NAMES))), axis=0)
    height = -(values**2).sum(axis=1) / 2
    values[:, 1] += values[:, 0]
    write_getdist("pattern", values, NAMES, rng.geometric(0.3, rows), height)
    lines = Path("pattern_1.txt").read_text().splitlines(keepends=True)
    Path(folder).mkdir()
    for number in range(n):
        Path(folder, f"mock{number}_1.txt").write_text("".join(lines[number:] + lines[:number]))
        shutil.copy("pattern.paramnames", f"{folder}/mock{number}.paramnames")
    return [f"{folder}/mock{number}" for number in range(n)]


def with_getdist(roots: list[str]) -> None:
    import getdist

    getdist.chains.print_load_details = False
    for root in roots:
        density = getdist.loadMCSamples(f"./{root}", no_cache=True).get2DDensity(*TRUTH)
        tails_in_getdist_density(density, np.zeros((1, 2)))


def each_further_chain(n: int) -> Case:
    roots, names = write_chains("mocks", n), count()

    def ingest(chains: list[str]) -> None:
        covertrack.ingest(f"speed/{next(names)}", chains, truth=TRUTH, workers=1, mirror=False)

    ingest(roots[:5])
    few, many = (time_call(lambda chains=chains: ingest(chains), repeats=3) for chains in (roots[:5], roots))
    with_getdist(roots[:1])
    peer = time_call(lambda: with_getdist(roots[:10]), repeats=3)
    ours = Cost((many.seconds - few.seconds) / (n - 5))
    return Case("each further chain, 10,000 x 30, one core", ours, "GetDist", Cost(peer.seconds / 10), target=5)


def command(name: str, chains: str) -> Cost:
    return time_command("ingest", name, chains, "--truth", "p0=0,p1=0", "--no-mirror")


def cases(quick: bool) -> Iterator[Case]:
    with scratch():
        yield each_further_chain(30 if quick else 100)
    if quick:
        return
    with scratch():
        for n in (40, 400):
            write_chains(f"mocks{n}", n)
            yield Case(f"ingest {n} chains of 10,000 x 30", command(f"many/{n}", f"mocks{n}"))
            shutil.rmtree(f"mocks{n}")
    with scratch():
        (root,) = write_chains("large", 1, rows=100_000)
        text = Path(f"{root}_1.txt").read_bytes()
        with open(f"{root}_1.txt", "ab") as file:
            file.writelines([text] * math.ceil(2e9 / len(text)))
        yield Case("ingest one chain of 2 GB", command("large/chain", "large"))
