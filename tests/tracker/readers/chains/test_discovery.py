import os
from pathlib import Path

import pytest

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import chain_digest, find_chain, find_chains, read_chain

COBAYA = "# weight minuslogpost x\n1 2 3\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def found(paths):
    return [(source.label, len(source.files)) for source in find_chains(paths)]


def cosmosis(sampler, filename):
    return f"#s--x\tpost\n#sampler={sampler}\n## START_OF_PARAMS_INI\n## [output]\n## filename = {filename}\n1\t2\n"


def test_a_folder_a_glob_and_roots_name_the_same_chains():
    for mock in (1, 2, 10):
        write({f"m/mock_{mock}.{part}.txt": COBAYA for part in (1, 2)})
        write({f"m/mock_{mock}.{side}": "a: 1" for side in ("updated.yaml", "covmat", "log", "minimum.txt")})
    write({"m/truths.csv": "x\n1.5\n", "m/README.txt": "3 mocks", "m/plots/a.png": ""})
    expected = [("mock_1", 2), ("mock_2", 2), ("mock_10", 2)]
    assert found("m") == found(list(Path("m").iterdir())) == found("m/*.1.txt") == expected
    assert found(["m/mock_10", "m/mock_2", "m/mock_1", "m/mock_1.2.txt"]) == expected
    assert found("m/mock_1") == expected[:1]
    with pytest.raises(InputError, match="3 separate chains"):
        find_chain("m")


def test_failed_mocks_are_listed_so_that_they_count_as_failures():
    write({"m/1/c.1.txt": COBAYA, "m/1/data.txt": "1.5\n", "m/2/c.1.txt": "", "m/3/job.log": "killed"})
    good, *failed = find_chains("m")
    assert len(read_chain(good).weights) == 1 and len(failed) == 2
    assert len({chain_digest(source) for source in failed}) == 2
    for source in failed:
        with pytest.raises(InputError, match="sampler ran"):
            read_chain(source)


def test_numbered_files_are_one_run_only_where_the_sampler_says_so():
    for number in (1, 2):
        write({f"parallel/c_{number}.txt": cosmosis("metropolis", "out/c.txt")})
        write({f"serial/c_{number}.txt": cosmosis("metropolis", f"out/c_{number}.txt")})
        write({f"nested/c_{number}.txt": cosmosis("multinest", "out/c.txt")})
        write({f"stan/c_{number}.csv": f"# file = mock{number}.json\nlp__,x\n1.5,2\n"})
        write({f"getdist/c_{number}.txt": "1 2 3\n", f"getdist/c_{number}.paramnames": "x\n"})
        write({f"plain/c_{number}.csv": "x\n1.5\n"})
    assert found("parallel") == [("c", 2)]
    for folder in ("serial", "nested", "stan", "getdist", "plain"):
        assert found(folder) == found(f"{folder}/c") == [("c_1", 1), ("c_2", 1)]
    assert len(read_chain(["plain/c_1.csv", "plain/c_2.csv"]).weights) == 2


def test_a_mock_is_not_counted_twice():
    write({"m/c.1.txt": COBAYA, "m/c_polychord_raw/c.txt": "1 2 3\n", "m/c_polychord_raw/c.stats": ""})
    Path("m/loop").symlink_to(Path("m").resolve())
    assert found("m") == [("c", 1)]
    write({"m/c.post.bao.1.txt": COBAYA})
    with pytest.raises(InputError, match="count twice"):
        find_chains("m")


def test_the_digest_follows_content_and_not_names():
    other = COBAYA + "1 2 4\n"
    write({"a.1.txt": COBAYA, "a.2.txt": other, "b.3.txt": other, "b.7.txt": COBAYA, "c.1.txt": COBAYA})
    a, b, c = map(chain_digest, find_chains("."))
    assert a == b != c


def test_a_wrong_path_gets_a_suggestion():
    write({"chain.1.txt": COBAYA})
    with pytest.raises(InputError, match=r"Did you mean 'chain\.1\.txt'"):
        find_chains("chian.1.txt")


def test_a_folder_is_listed_once_however_many_files_are_named(monkeypatch):
    write({f"m/mock_{mock}.{part}.txt": COBAYA for mock in range(50) for part in (1, 2)})
    paths, listings, scandir = list(Path("m").iterdir()), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    assert len(find_chains(paths)) == 50 and len(listings) == 1
