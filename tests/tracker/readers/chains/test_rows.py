"""Faults of text chains in general, on both NumPy's and the compiled route."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import describe_chain, read_chain, rows
from covertrack.tracker.readers.chains.tokenizer import parse_lines

ROWS = "1 10 0.5 7\n2 11 1.5 8\n3 12 2.5 9\n"


@pytest.fixture(params=["numpy", "numpy in small pieces", "compiled", "compiled in small pieces"])
def route(request, monkeypatch):
    monkeypatch.setattr(rows, "BYTES_WORTH_COMPILING", np.inf if "numpy" in request.param else 0)
    if "pieces" in request.param:
        monkeypatch.setattr(rows, "CHUNK_BYTES", 7)


def getdist(text):
    Path("c.paramnames").write_text("a\nb\n")
    Path("c.txt").write_bytes(text.encode())
    return "c"


@pytest.mark.parametrize(("word", "value"), [("0.52-305", 0.52e-305), ("-0.1+101", -0.1e101), ("1.5D-3", 1.5e-3)])
def test_fortran_numbers(route, word, value):
    assert read_chain(getdist(f"{ROWS}1 9 {word} 1\n")).values[-1, 0] == value


@pytest.mark.parametrize("tail", ["4 1", "4 13 3.5 1.2e-0", "4 13 3.5 1.2e", "4 13 3.5 1", "4 13\n", "\0\0\0"])
def test_a_last_line_cut_short_is_dropped_and_reported(route, tail):
    samples = read_chain(getdist(ROWS * 200 + tail), parameters=["a"])
    assert len(samples.weights) == 600
    assert "cut short" in samples.notes[0]


@pytest.mark.parametrize(
    "remark", ["# a remark that\nwraps onto 2 lines\n", "# ranges\n 0.1 0.9\n", "four words of text\n"]
)
def test_a_wrapped_comment_is_not_a_sample(route, remark):
    samples = read_chain(getdist(ROWS + remark + ROWS))
    assert samples.weights.tolist() == [1, 2, 3] * 2
    assert "dropped" in samples.notes[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("4 13 3.5\n", "line 4: 3 fields where 4"),
        ("4 13 3.5 1 4 13 3.5 1\n", "line 4: 8 fields"),
        ("4 13 3.5 # 1\n", "line 4: 3 fields where 4"),
        ("4 13 3.5.1 1\n", "line 4, column 3"),
        ("4 13 ****** 1\n", "line 4, column 3"),
        ("4 13 nan 1\n", "'a' is NaN"),
        ("-4 13 3.5 1\n", "sample 4 has weight -4"),
        ("nan 13 3.5 1\n", "sample 4 has weight nan"),
    ],
)
def test_a_damaged_row_is_refused(route, line, message):
    with pytest.raises(InputError, match=message):
        read_chain(getdist(ROWS + line + ROWS), parameters=["a"])


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(" ", " \t ").replace("\n", "\t\n\n"),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(" ", ";").replace(".", ","),
        lambda text: "A title\n# 1 2 3 4\n" + text + "#4 1 2 3\n",
    ],
)
def test_a_chain_saved_again(route, change):
    samples = read_chain(getdist(change(ROWS)), parameters=["B", "a"])
    assert samples.names == ("B", "a")
    assert samples.values.tolist() == [[7, 0.5], [8, 1.5], [9, 2.5]]
    assert not samples.notes


def test_nan_without_weight_spoils_nothing(route):
    root = getdist(ROWS + "0 1e30 nan nan\n")
    samples = read_chain(root)
    assert samples.weights @ samples.values[:, 0] / 6 == pytest.approx(describe_chain(root).parameters[0].mean)


def tokenized(words, separator=None):
    data = np.frombuffer("".join(f"1{separator or ' '}{word}\n" for word in words).encode(), np.uint8)
    values, declined, _ = parse_lines(data, separator, 2, np.array([1]))
    return values[:, 0], declined


@pytest.mark.parametrize("form", ["%r", "%.18e", "%.7E", "%.25g", "%.6f"])
def test_the_tokenizer_rounds_exactly_as_python_does(form):
    rng = np.random.default_rng(3)
    powers = rng.integers(-4, 4, 20_000) if form == "%.6f" else rng.integers(-240, 240, 20_000)
    words = [form % value for value in (rng.normal(size=20_000) * 10.0**powers).tolist()]
    values, declined = tokenized([*words, "9007199254740993", "1e23", "0.0e+00"])
    assert np.array_equal(values[~declined], np.array([*map(float, words), 2.0**53, 1e23, 0])[~declined])
    assert declined.mean() < 0.02


@given(st.lists(st.text("0123456789+-.eE dx#,\t", max_size=8), min_size=1, max_size=50), st.sampled_from([None, ","]))
def test_the_tokenizer_accepts_only_what_python_does(words, separator):
    values, declined = tokenized(words, separator)
    assert len(values) == len(words)
    for word, value, refused in zip(words, values, declined, strict=True):
        assert refused or value == float(word)


def test_memory_follows_the_rows_kept_and_not_the_file(monkeypatch):
    monkeypatch.setattr(rows, "BYTES_WORTH_COMPILING", 0)
    values = 1e6 + np.random.default_rng(0).normal(size=(500, 60))
    np.savetxt("c.txt", np.column_stack([np.ones(500), np.ones(500), values]))
    Path("c.paramnames").write_text("".join(f"x{number}\n" for number in range(60)))
    read_chain("c")
    size = Path("c.txt").write_bytes(Path("c.txt").read_bytes() * 40)
    tracemalloc.start()
    summary, _ = describe_chain("c"), read_chain("c", parameters=["x3", "x50"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 8
    np.testing.assert_allclose([each.sd for each in summary.parameters], values.std(axis=0), rtol=1e-9)


def test_a_gzipped_chain_is_read_and_a_cut_one_refused(route):
    Path("c.txt.gz").write_bytes(gzip.compress(f"weight a b c\n{ROWS}".encode()))
    assert read_chain("c.txt.gz").weights.tolist() == [1, 2, 3]
    Path("c.txt.gz").write_bytes(Path("c.txt.gz").read_bytes()[:-12])
    with pytest.raises(InputError, match="cut short"):
        read_chain("c.txt.gz")


@pytest.mark.parametrize("rest", [" 0.5 0.2 0.1 0.7]\n", " 1 0.2 0.1 0.7\n 2 0.2 0.1 0.7\n 0.3]\n"])
@pytest.mark.parametrize("parameters", [["a"], ["b"], None])
def test_a_line_is_dropped_for_all_columns_or_for_none(route, rest, parameters):
    samples = read_chain(getdist(f"{ROWS}# R-1 = [1.2 3.4\n{rest}{ROWS}"), parameters=parameters)
    assert samples.weights.tolist() == [1, 2, 3] * 2
    assert "Line 5 " in samples.notes[0]


@pytest.mark.parametrize("separator", [None, ","])
def test_the_tokenizer_counts_the_fields_that_it_skips(separator):
    rng = np.random.default_rng(5)
    table = [rng.integers(10 ** rng.integers(1, 9, width)) for width in rng.choice([59, 60, 60, 61], 200)]
    text = "".join((separator or " ").join(map(str, row)) + "\n" for row in table)
    values, declined, _ = parse_lines(np.frombuffer(text.encode(), np.uint8), separator, 60, np.array([17, 18, 44]))
    assert declined.tolist() == [len(row) != 60 for row in table]
    assert values[~declined].tolist() == [row[[17, 18, 44]].tolist() for row in table if len(row) == 60]
