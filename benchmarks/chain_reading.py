"""Reading chains and covariances, beside NumPy and GetDist."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from getdist import loadMCSamples

from benchmarks.harness import Case, time_call, time_command, time_python
from covertrack.tracker.readers.chains import ChainSource, chain_digest, find_chain, find_chains, read_chain
from covertrack.tracker.readers.tables import read_covariance

NAMES = [f"x{number}" for number in range(30)]
PAIR = ["x3", "x24"]


def write_chain(root: str, number_format: str, copies: int = 1) -> Path:
    """A GetDist chain of 10,000 rows and 30 parameters, repeated to reach a size."""
    rng = np.random.default_rng(1)
    values = rng.normal(size=(10_000, len(NAMES)))
    text = io.BytesIO()
    np.savetxt(text, np.column_stack([rng.integers(1, 9, len(values)), (values**2).sum(1) / 2, values]), number_format)
    Path(f"{root}.paramnames").write_text("\n".join(NAMES) + "\n")
    with (path := Path(f"{root}.txt")).open("wb") as file:
        file.writelines([text.getvalue()] * copies)
    return path


def read_pair(source: ChainSource) -> None:
    chain_digest(source)
    read_chain(source, parameters=PAIR)


def load_with_getdist(root: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        loadMCSamples(f"./{root}", no_cache=True, settings={"ignore_rows": 0})


def cases(quick: bool) -> Iterator[Case]:
    for root, number_format in (("padded", "%15.7e"), ("full-precision", "%.18e")):
        path = write_chain(root, number_format)
        ours = time_call(partial(read_pair, find_chain(path)), 15)
        name = f"Two parameters of a {root} 10,000 x 30 chain, with its digest"
        yield Case(name, ours, "loadtxt, 4 columns", time_call(partial(np.loadtxt, path, usecols=(0, 1, 5, 26)), 7))
        yield Case(name, ours, "GetDist's load", time_call(partial(load_with_getdist, root), 5), 5)
    load = "import sys, getdist; getdist.loadMCSamples(sys.argv[1], no_cache=True).getMeans()"
    peer = time_python("-c", load, "./padded", repeats=3)
    yield Case("`chain`, 10,000 x 30", time_command("chain", "padded", repeats=3), "GetDist", peer)

    megabytes = 200 if quick else 2048
    path = write_chain("large", "%15.7e", copies=round(megabytes / 4.88))
    yield Case(f"`chain`, {megabytes:,} MB", time_command("chain", path))
    read = f"import covertrack; covertrack.read_chain('{path}', parameters={PAIR})"
    yield Case(f"Two parameters of a {megabytes:,} MB chain", time_python("-c", read))

    for count in (100, 1000):
        (folder := Path(f"mocks{count}")).mkdir()
        for mock in range(count):
            (folder / f"mock_{mock}.paramnames").write_text("x\n")
            for part in range(1, 5):
                (folder / f"mock_{mock}_{part}.txt").write_text(f"1 2 {mock}\n")
        yield Case(f"Finding {count:,} chains of four files", time_call(partial(find_chains, folder), 3))

    i, j = np.indices((130, 130)).reshape(2, -1) + 1
    np.savetxt("covariance.txt", np.column_stack([i, j, 1e-12 * 0.5 ** abs(i - j)]), "%12d%12d%24.15E")
    yield Case("A 130 x 130 covariance as `i j value`", time_call(partial(read_covariance, "covariance.txt"), 5))
