import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covertrack.tracker import limits
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.covariance import check_covariance
from covertrack.tracker.readers.tables import (
    read_arrays,
    read_covariance,
    read_matrix,
    read_square_matrix,
    read_table,
    read_vector,
)

MATRIX = [[1.5, -2e-12, 3], [4, 5.25, 6]]
COVARIANCE = 1e-12 * np.array([[4, 1, 0, 0.5], [1, 3, 0.2, 0], [0, 0.2, 2, 0], [0.5, 0, 0, 1]])


def saved(content, name="file.txt"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


@pytest.mark.parametrize(
    "text",
    [
        "  1.5  -2e-12 3\n4\t5.25 6",
        "\ufeff1.5,-2e-12,3\r\n4,5.25,6\r\n",
        "1.5, -2e-12, 3,\r4, 5.25, 6,\r,,,\r",
        "1,5;-2E-12;3\n\n4;5,25;6\n",
        "1,5 -2,0E-12 3\n4 5,25 6\n",
        "sep=;\nResults for 2024\n\na;b;c\n1.5;-2e-12;3\n4;5.25;6\n",
        '"a","b","c"\n"1.5","-2e-12","3"\n"4","5.25","6"\n',
        "# a remark, with commas; and more\n1.5 -2e-12 3 # first\n% more\n4 5.25 6\n",
        "1.5D0 -0.2d-11 3.\n4 5.25 0.6+001\n",
        "1.5\t\u22122e-12\t3\n4\t5.25\t\uff16\n",
        ",0,1,2\n0,1.5,-2e-12,3\n1,4,5.25,6\n",
        "0,1,2\n1.5,-2e-12,3.0\n4.0,5.25,6.0\n",
        "a,b,c\n-,km/s,-\n1.5,-2e-12,3\n4,5.25,6\n",
        "# \xe9chantillon\n1.5 -2e-12 3\n4 5.25 6\n".encode("latin-1"),
    ],
)
def test_a_matrix_as_people_save_it(text):
    assert read_matrix(saved(text)).tolist() == MATRIX


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n4 5\n6 7 8\n", "line 2: 2 fields where 3"),
        ("1 x 3\n4 5 6\n7 8 9\n", "line 1, column 2: 'x'"),
        ("NA\n1.5\n2.5\n", "line 1, column 1"),
        ("1.5,2\n#DIV/0!,3\n4.5,5\n", "line 2, column 1"),
        ("1.5 2\n3 nan\n", "line 2, column 2: 'nan' is not a finite"),
        ("a,b,c\n1.5,,3\n4,5,6\n", "line 2, column 2: the field is empty"),
        ("1,5\n2,25\n", "decimal comma, or two numbers"),
        ("1,234;5\n2,500;6\n", "decimals or thousands"),
        ("1_0 2\n3 4\n", "line 1, column 1"),
        ("a,b\n1.5,2\nTotal,2\n", "line 3: 'Total' sums up"),
        ("```\n1.5 2\n3 4\n```\n", "line 4: 1 fields where 2"),
        ("# nothing\n", "no rows"),
        ("1 2\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_place(text, message):
    with pytest.raises(InputError, match=f"file.txt.*{message}"):
        read_matrix(saved(text))


@given(
    st.lists(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3), min_size=1),
    st.sampled_from([" ", "\t", ",", ", ", ";"]),
    st.sampled_from(["", "# a b c\n", "A title\n\n"]),
)
def test_any_numbers_come_back_exactly(rows, separator, top):
    text = top + "".join(separator.join(map(repr, row)) + "\n" for row in rows)
    assert read_matrix(saved(text)).tolist() == rows


def test_vectors():
    assert read_vector(saved("1 2 3.5\n")).tolist() == read_vector(saved("xi\n1\n2\n3,5\n")).tolist() == [1, 2, 3.5]
    path = saved("# theta Xi kind\n1 0.5 plus\n2 0.25 minus\n")
    assert read_vector(path, 2).tolist() == read_vector(path, "xi").tolist() == [0.5, 0.25]
    for column, message in [(0, "count from 1 to 3"), ("thetta", "Did you mean 'theta'")]:
        with pytest.raises(InputError, match=message):
            read_vector(path, column)
    with pytest.raises(InputError, match="column = 2"):
        read_vector(saved("1 2\n3 4\n"))


def test_a_table_keeps_text_and_line_numbers():
    table = read_table(saved('Mock,Omega_m\n(name),(none)\n"a, b",0.3\n\nc,0.25\n'))
    assert (table.text("mock"), table.lines) == (("a, b", "c"), (3, 5))
    assert table.numbers("OMEGA_M").tolist() == [0.3, 0.25]
    assert table.is_numeric(2) and not table.is_numeric("Mock")
    with pytest.raises(InputError, match="both 'a'"):
        read_table(saved("a a\n1 2\n")).numbers("a")


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("keep", [lambda i, j: True, lambda i, j: i <= j, lambda i, j: i >= j and COVARIANCE[i, j]])
def test_covariance_from_triples(first, keep):
    rows = [(i + first, j + first, COVARIANCE[i, j]) for i, j in np.ndindex(4, 4) if keep(i, j)]
    np.savetxt("c.txt", rows[::-1])
    assert np.array_equal(read_covariance("c.txt", 4), COVARIANCE)


def test_covariance_dense_listed_packed_and_binary():
    np.savetxt("dense.txt", COVARIANCE)
    np.savetxt("list.txt.gz", [4, *COVARIANCE.ravel()])
    np.save("dense.npy", COVARIANCE)
    for name in ("dense.txt", "list.txt.gz", "dense.npy"):
        assert np.array_equal(read_covariance(name), COVARIANCE)
    assert read_covariance(saved("0.25\n")).tolist() == [[0.25]]
    with pytest.raises(InputError, match="4 x 4 matrix, but the data have 5"):
        read_covariance("dense.txt", 5)


def test_three_rows_of_three():
    assert read_covariance(saved("2 1 0\n1 2 0\n0 0 1\n"))[0].tolist() == [2, 1, 0]
    assert np.array_equal(read_covariance(saved("1 1 4\n2 2 5\n3 3 6\n")), np.diag([4, 5, 6]))
    both = saved("1 1 2\n1 2 2\n2 2 9\n")
    assert read_covariance(both, 2).tolist() == [[2, 2], [2, 9]]
    assert read_covariance(both, 3)[2].tolist() == [2, 2, 9]
    with pytest.raises(InputError, match="could be a 3 x 3"):
        read_covariance(both)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0.5], [0.4, 1]], r"not symmetric: entry \(1, 2\)"),
        ([[1, np.nan], [0, 1]], r"entry \(1, 2\)"),
        ([[1, 0], [0, 0]], "diagonal entry 2"),
        ([[1, 0, 0.9], [0, 1, 0.9], [0.9, 0.9, 1]], "from row 3"),
        ([[0.1, 0.1], [0.1, 0.1]], "from row 2"),
    ],
)
def test_what_is_no_covariance_is_refused_in_any_units(matrix, message, scale):
    with pytest.raises(InputError, match=message):
        check_covariance(scale * np.array(matrix), "C")


def test_rounding_and_mixed_units_are_accepted():
    result = check_covariance(np.array([[1e-20, 0.500001], [0.5, 1e20]]), "C")
    assert result[0, 1] == result[1, 0] == pytest.approx(0.5000005)
    assert read_square_matrix(saved("0.5 0.5\n0.5 0.5\n")).shape == (2, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1 1\n2 2 1\n1 2 0.1\n1 2 0.2\n", "two values for '1 2'"),
        ("1 1 1\n3 3 1\n", "no row '2 2 value'"),
        ("1 1 1\n1000000 1000000 1\n", "past the limit"),
        ("1 1 1\n1e300 1 1\n", "past the limit"),
        ("3\n1\n0\n0\n1\n", "starts with its size"),
    ],
)
def test_faulty_covariance_files(text, message):
    with pytest.raises(InputError, match=message):
        read_covariance(saved(text))


def test_pickles_are_never_loaded():
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", a=np.array([{}]))
    for read, name in ((read_matrix, "objects.npy"), (read_arrays, "objects.npz")):
        with pytest.raises(InputError, match="Python objects"):
            read(name)
    np.savez("good.npz", a=[1, 2], labels=["x"])
    assert {name: array.tolist() for name, array in read_arrays("good.npz").items()} == {"a": [1, 2]}


def test_sizes_are_refused_before_anything_is_unpacked(monkeypatch):
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("a.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    with pytest.raises(InputError, match="past the limit"):
        read_arrays("huge.npz")
    monkeypatch.setattr(limits, "TEXT_BYTES", limits.Limit(1000, "bytes", ""))
    with pytest.raises(InputError, match="past the limit"):
        read_matrix(saved(gzip.compress(b"1\n" * 5000), "long.txt.gz"))


def test_reading_loads_no_heavy_library():
    code = "import sys, covertrack.tracker.readers.tables, covertrack.tracker.readers.chains; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "numba", "scipy", "h5py"} & set(loaded)


def test_published_covariances(published):
    path = published / "kids450/kidsdata/xipmcutcov_kids_analytic_inc_m_blind1.dat"
    np.testing.assert_allclose(read_covariance(path, 130), np.loadtxt(path)[:, 2].reshape(130, 130), rtol=1e-9)
    assert read_covariance(published / "distances/union3_cov.txt").shape == (22, 22)
