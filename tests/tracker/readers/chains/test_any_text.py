"""In every text format, a chain with shuffled names, comments and damage gives its own samples or is refused."""

import gzip
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import read_chain, rows
from support.sampler_files import write

NAMES = ["omega_m", "w", "H0", "A_s", "tau", "x1"]
FORMATS = ["GetDist", "Cobaya", "CosmoSIS", "MontePython", "PolyChord", "MultiNest", "UltraNest", "Stan", "plain"]
REMARKS = ["# a remark\n", "\n", "# 1 2 3 4 5\n", "#\n", "# R-1 = [0.1 0.2\n{row}]\n", "# R-1 = [0.1\n{row}\n 0.3]\n"]
DAMAGE = {
    "none": lambda row, mark: row,
    "a field lost": lambda row, mark: row.partition(mark)[2],
    "a field gained": lambda row, mark: f"1{mark}{row}",
    "two rows run together": lambda row, mark: row.rstrip("\n") + row,
    "an overflow": lambda row, mark: row.rpartition(mark)[0] + f"{mark}*****\n",
    "a letter": lambda row, mark: row.replace(".", ".x", 2).replace(".x", ".", 1),
    "zeroed bytes": lambda row, mark: row[:9] + "\0" * 20 + row[29:],
    "a message": lambda row, mark: "slurmstepd: error: job cancelled\n" + row,
}


def layout_of(kind, names, rng):
    """The file of samples, the text above its rows, its columns, its separator and its footer."""
    usual, listed = ["weight", "density", *names], "\n".join(names)
    match kind:
        case "GetDist":
            # The header outranks the side file.
            has_header = rng.random() < 0.5
            write("c.paramnames", "\n".join(rng.permutation(names)) if has_header else listed)
            return "c_1.txt", f"# weight loglike {' '.join(names)}\n" * has_header, usual, " ", ""
        case "Cobaya":
            return "c.1.txt", f"# weight minuslogpost {' '.join(names)}\n", usual, "  ", ""
        case "CosmoSIS":
            top = "#" + "".join(f"s--{name}\t" for name in names) + "post\tweight\n#sampler=polychord\n"
            return "c.txt", top, [*names, "density", "weight"], "\t", "#log_z=-1\n#complete=1\n"
        case "MontePython":
            write("log.param", "".join(f"data.parameters['{name}'] = [0, -9, 9, 1, 1, 'cosmo']\n" for name in names))
            return "2020-01-01_10__1.txt", "", usual, "\t", ""
        case "PolyChord" | "MultiNest":
            write("c.paramnames", listed)
            write("c.stats" if kind == "PolyChord" else "cstats.dat", "")
            return "c.txt", "", usual, "   ", ""
        case "UltraNest":
            write("info/results.json", json.dumps({"paramnames": names}))
            return "chains/weighted_post.txt", f"weight logl {' '.join(names)}\n", usual, " ", ""
        case "Stan":
            return "c.csv", f"# model = m\nlp__,{','.join(names)}\n", ["density", *names], ",", "# Elapsed Time\n"
    columns, mark = rng.permutation(usual).tolist(), rng.choice([",", ";", "\t", " "])
    return "c.csv", mark.join(columns).replace("density", "log_prob") + "\n", columns, mark, ""


def outcome_of(kind, seed):
    rng = np.random.default_rng([seed, FORMATS.index(kind)])
    names, n = rng.permutation(NAMES)[: rng.integers(2, 7)].tolist(), int(rng.integers(25, 39))
    table = {name: rng.normal(size=n) for name in [*names, "density"]} | {"weight": rng.integers(1, 9, n)}
    path, top, columns, mark, footer = layout_of(kind, names, rng)
    form = rng.choice(["%.7e", "%.9f", "%.18E"])
    table = {name: np.array([float(form % each) for each in values]) for name, values in table.items()}
    body = [mark.join(form % table[name][row] for name in columns) + "\n" for row in range(n)]
    harm, hurt = rng.choice([*DAMAGE, "none", "cut"]), int(rng.integers(n))
    if harm == "cut":
        hurt, footer = n - 1, ""
        body[hurt] = body[hurt][: rng.integers(1, len(body[hurt]) - 1)]
    else:
        body[hurt] = DAMAGE[harm](body[hurt], mark)
    for row in rng.choice(np.arange(1, n), rng.integers(4), replace=False):
        body[row] = rng.choice(REMARKS).format(row=mark.join(["0.5"] * len(columns))) + body[row]
    data = (top + "".join(body) + footer).replace("\n", rng.choice(["\n", "\r\n"])).encode()
    is_packed = rng.random() < 0.3
    Path(write(path + ".gz" * is_packed, "")).write_bytes(gzip.compress(data) if is_packed else data)

    kept = set()
    for wanted in (rng.permutation(names).tolist(), [rng.choice(names)]):
        try:
            samples = read_chain(".", burn_in=0, parameters=wanted, allow_unfinished=True)
        except InputError:
            assert harm not in ("none", "cut"), seed
            return "refused"
        is_dropped = len(samples.weights) < n
        whole = np.delete(np.arange(n), [hurt] if is_dropped else [])
        assert np.array_equal(samples.values, np.column_stack([table[name][whole] for name in wanted])), (seed, harm)
        assert np.array_equal(samples.weights, table["weight"][whole] if "weight" in columns else np.ones(len(whole)))
        assert not is_dropped or (harm != "none" and re.search("dropped", " ".join(samples.notes))), seed
        kept.add(len(whole))
    assert len(kept) == 1, seed
    return "read"


@pytest.mark.parametrize("kind", FORMATS)
def test_the_right_samples_or_a_refusal(kind, tmp_path, monkeypatch):
    outcomes = Counter()
    for seed in range(24):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        monkeypatch.setattr(rows, "BYTES_WORTH_COMPILING", np.inf if seed % 2 else 0)
        outcomes[outcome_of(kind, seed)] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 2
