"""Which files are one run, and what must not count twice."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import chain_digest, find_chains, read_chain
from support.sampler_files import draws, lines, log_likelihood, write, write_cosmosis

LOG_PARAM = "data.parameters['a'] = [0, 0, 1, 1, 1, 'cosmo']\ndata.parameters['b'] = [0, 0, 2, 1, 1, 'cosmo']\n"
COBAYA = "# weight minuslogpost x\n1 2 3\n"


def rows(points):
    return lines(np.ones(len(points)), -log_likelihood(points), points)


def sizes(paths):
    return [len(source.files) for source in find_chains(paths)]


@pytest.mark.parametrize(
    ("name", "data", "chain_id"),
    [
        ("m-20210209080{mock}-{chain}-{chain}f{mock}q.csv", "/my data/{mock}.json", "{chain}"),
        ("m-2021020908000{mock}_{chain}.csv", "{mock}.json", "{chain}"),
        ("{letter}{mock}.csv", "{mock}.json", "{chain}"),
        ("{mock}{letter}.csv", "{mock}.json", "1 (Default)"),
        ("mock{mock}_{chain}.csv", "rewritten.json", "{chain}"),
        ("mock{mock}-202102090800-{chain}-{letter}.csv", "rewritten.json", "{chain}"),
        ("mock{mock}_{chain}.csv", " (Default)", "0 (Default)"),
    ],
)
def test_stans_chains_are_one_mock_however_they_are_named(name, data, chain_id):
    for mock in range(3):
        for chain, letter in enumerate("abcd", 1):
            top = f"# model = m\n# id = {chain_id}\n# file = {data}\n".format(mock=mock, chain=chain)
            write(name.format(mock=mock, chain=chain, letter=letter), f"{top}lp__,x\n-1.5,{mock}\n")
    write("diagnostics.csv", "# model = m\nlp__,x,p_x,g_x\n-1.5,7,7,7\n")
    found = [read_chain(source).values.ravel().tolist() for source in find_chains(".")]
    assert sorted(found) == [[mock] * 4 for mock in range(3)]


@pytest.mark.parametrize("pattern", ["m", "m/*", "m/**/*.txt", "m/*/*"])
def test_clusters_and_raw_files_are_part_of_their_run(pattern):
    for name in (
        "c.1.txt",
        "c.dead.txt",
        "c_clusters/c.1.txt",
        "c_clusters/c.2.txt",
        "c_polychord_raw/clusters/c_1.txt",
    ):
        write(f"m/0/{name}", COBAYA)
    paths = pattern if pattern == "m" else list(Path().glob(pattern))
    assert [source.root for source in find_chains(paths)] == [Path("m/0/c").absolute()]
    with pytest.raises(InputError, match="separate clusters"):
        read_chain("m/0/c_clusters")


def test_a_users_folder_of_clusters_is_searched():
    write("c.1.txt", COBAYA), write("galaxy_clusters/d.1.txt", COBAYA)
    assert sizes(".") == [1, 1]


def test_post_processed_copies_are_refused_beside_their_originals():
    for root in ("g/base", "g/base_post_BAO"):
        write(f"{root}_1.txt", "1 2 3\n"), write(f"{root}.paramnames", "x\n")
    write_cosmosis("c/old.txt", "metropolis", "p--a p--b post", [[1, 2, 3]])
    write_cosmosis("c/new.txt", "importance", "p--a p--b old_post post", [[1, 2, 3, 4]], top="#input=out/old.txt\n")
    for folder in "gc":
        with pytest.raises(InputError, match="count twice"):
            find_chains(folder)


def test_of_samplers_run_in_turn_the_last_posterior_counts():
    stages = {"a.maxlike": "maxlike", "a": "emcee", "b.emcee": "emcee", "b": "maxlike", "c": "polychord"}
    for root, sampler in (stages | {"c_boosted": "polychord"}).items():
        write_cosmosis(f"{root}.txt", sampler, "p--a p--b post", [[1, 2, 3]])
    assert [source.label for source in find_chains(".")] == ["a", "b.emcee", "c"]


def test_restarts_count_their_shared_rows_once():
    first, second, third = draws(30).reshape(3, 10, 2)
    write("log.param", LOG_PARAM)
    write("2020-01-01_10__1.txt", rows(first))
    write("2020-01-02_20__1.txt", rows(first) + rows(second))
    write("2020-01-03_20__1.txt", rows(first) + rows(third[:5]))
    write("2020-01-03_20__2.txt", rows(first[:1]) + rows(third[5:]))
    assert np.array_equal(read_chain(".").values, np.vstack([first, second, third[:5], first[:1], third[5:]]))


def test_montepythons_warm_up_ends_at_its_last_mark():
    points, mark = draws(30), "# After 5 accepted steps: update proposal \n"
    write("log.param", LOG_PARAM)
    write("2020-01-01_30__1.txt", rows(points[:5]) + mark + rows(points[5:12]) + mark + rows(points[12:]))
    for burn_in, start in ((None, 12), (0, 0), (0.1, 12), (0.5, 15)):
        assert np.array_equal(read_chain(".", burn_in=burn_in).values, points[start:])
    write("2020-01-01_30__1.txt", rows(points) + mark)
    with pytest.raises(InputError, match="only what its sampler marks as warm-up"):
        read_chain(".")


@pytest.mark.parametrize("line", ["data.command_line.temperature = 3.", "# MontePython.py run -o . -T 3 -N 9"])
def test_montepythons_temperature(line):
    points = [0.4, 0.9] + 3**0.5 * (draws(4000) - [0.4, 0.9])
    write("log.param", f"{LOG_PARAM}{line}\n")
    write("2020-01-01_30__1.txt", lines(np.ones(4000), -log_likelihood(points) / 3, points))
    samples = read_chain(".")
    assert np.cov(samples.values[:, 0], aweights=samples.weights) ** 0.5 == pytest.approx(0.08, rel=0.05)
    np.testing.assert_allclose(samples.log_likelihood, log_likelihood(points), atol=1e-12)


@pytest.mark.parametrize("converted", ["", "chain_NS__accepted.txt", "mode_1/chain_NS__accepted.txt"])
def test_montepythons_multinest_folder(converted):
    points = draws(50)
    write("m/log.param", LOG_PARAM)
    write("m/NS/m-.txt", lines(np.ones(50), -2 * log_likelihood(points), points[:, ::-1]))
    write("m/NS/m.paramnames", "b\na")
    write("m/NS/m-stats.dat", "Nested Sampling Global Log-Evidence :   -0.41E+01  +/-    0.1E+00\n")
    if converted:
        write(Path("m", converted).with_name("log.param"), LOG_PARAM), write(f"m/{converted}", rows(points))
    samples = read_chain("m", parameters=["a", "b"])
    assert np.array_equal(samples.values, points)
    assert (samples.evidence.log_evidence, samples.bounds) == (-4.1, {"a": (0, 1), "b": (0, 2)})


def test_a_gzipped_run_is_the_same_run():
    write("m/c.paramnames", "a\nb\n"), write("m/c_1.txt", rows(draws(9))), write("m/c_2.txt", rows(draws(9, 1)))
    shutil.copytree("m", "packed")
    for path in list(Path("packed").iterdir()):
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        if path.name != "c_2.txt":
            path.unlink()
    plain, packed = find_chains(".")
    assert chain_digest(plain) == chain_digest(packed)
    assert read_chain("packed/c").names == ("a", "b")
    assert np.array_equal(read_chain("packed/c_2.txt.gz").values, read_chain("m").values)
